"""The submission has the sample's header, ids and order, whatever its shape."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from helpers import rows, split
from hypothesis import given
from hypothesis import strategies as st

from foldstack import InputError, load_competition
from foldstack.competition.submission import check_submission, csv_bytes, submission_table


def submit(contest, labels, metric, answers, prediction):
    """Every test row gets the same prediction. Returns the first line under the header."""
    train, test = split(rows().assign(y=np.resize(labels, 500)))
    contest.write(train, test, test[["id"]][::-1].assign(**answers))
    found = load_competition(contest.folder, metric=metric)
    decided = found.metric.default_decision(found.target).apply(np.tile(prediction, (100, 1)))
    table = submission_table(found, decided)
    check_submission(found, table)
    header, first, *_ = csv_bytes(table).decode().splitlines()
    assert header == ",".join(["id", *answers])
    return first


@pytest.mark.parametrize(
    ("labels", "metric", "answers", "prediction", "line"),
    [
        ([0, 1], "auc", {"y": 0}, [0.123456789012], "499,0.123456789012"),
        ([False, True], "accuracy", {"y": False}, [0.9], "499,True"),
        (["a,b", "c"], "accuracy", {"y": "c"}, [0.1], '499,"a,b"'),
        ([0, 1], "logloss", {"p_1": 0, "p_0": 1}, [0.75], "499,0.75,0.25"),
        (["C", "CL", "D"], "logloss", {"S_D": 0, "S_C": 0, "S_CL": 0}, [0.5, 0.3, 0.2], "499,0.2,0.5,0.3"),
        ([1, 10, 11], "logloss", {"c11_p": 0, "c1_p": 0, "c10_p": 0}, [0.5, 0.3, 0.2], "499,0.2,0.5,0.3"),
        (["a", "b", "d"], "logloss", dict.fromkeys("abcd", 0), [0.5, 0.3, 0.2], "499,0.5,0.3,0,0.2"),
        (["a", "b", "c"], "accuracy", dict.fromkeys("abc", 0), [0.3, 0.5, 0.2], "499,0,1,0"),
        (["a", "b", "c"], "map@2", {"y": "a b"}, [0.2, 0.3, 0.5], "499,c b"),
        (["a x", "b", "c"], "map@2", {"y": "a_x b"}, [0.5, 0.2, 0.3], "499,a_x c"),
        (["a", "b", "c"], "map@2", {"first": "a", "second": "b"}, [0.2, 0.3, 0.5], "499,c,b"),
        ([3, 5, 8], "qwk", {"y": 5}, [7.1], "499,8"),
        ([1.5, 2.5], "rmse", {"price": 0}, [123456789.125], "499,123456789.125"),
    ],
)
def test_shapes(contest, labels, metric, answers, prediction, line):
    assert submit(contest, labels, metric, answers, prediction) == line


def test_a_sample_without_a_column_for_each_class_is_refused(contest):
    with pytest.raises(InputError, match=r"sample_submission\.csv.*3 classes"):
        submit(contest, ["a", "b", "c"], "logloss", {"y": "a"}, [0.5, 0.3, 0.2])


@pytest.mark.parametrize(
    ("answers", "options", "message"),
    [
        ({}, {}, "no column to predict beside 'id'"),
        ({}, {"target": "y"}, "no column to predict beside 'id'"),
        ({"y": 0, "Remarks": "checked"}, {}, "'Remarks'.*delete it"),
    ],
)
def test_a_sample_with_a_column_too_few_or_too_many_is_refused(contest, answers, options, message):
    train, test = split(rows())
    contest.write(train, test, test[["id"]].assign(**answers))
    with pytest.raises(InputError, match=f"sample_submission.csv.*{message}"):
        load_competition(contest.folder, metric="auc", **options)


def test_rows_follow_the_sample_or_the_given_ids_and_damage_is_caught(contest):
    train, test = split(rows())
    contest.write(train, test, pd.DataFrame({"y": 0, "Id": test.id}).sample(frac=1, random_state=0))
    found = load_competition(contest.folder, metric="rmse")
    table = submission_table(found, test[["id"]].to_numpy(float))
    assert list(table) == ["y", "Id"] and (table.y == table.Id.astype(float)).all()
    assert submission_table(found, np.ones((1, 1)), pd.Index(["new"])).to_dict("records") == [{"Id": "new", "y": 1}]
    for damaged in (table[1:], table[::-1], table[["Id", "y"]], table.assign(y=np.nan)):
        with pytest.raises(InputError, match="The submission"):
            check_submission(found, damaged)


@given(st.lists(st.tuples(st.text('a é,"\n', min_size=1), st.floats(allow_nan=False)), min_size=1))
def test_any_text_and_number_survives_writing(records):
    written = csv_bytes(pd.DataFrame(records, columns=["the, id", "y"]))
    header, *lines = csv.reader(io.StringIO(written.decode(), newline=""))
    assert header == ["the, id", "y"] and [(text, float(number)) for text, number in lines] == records
