"""Working out the id, targets, task and features from the files."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import rows, split

from foldstack import InputError, load_competition, read_input
from foldstack.competition.loading import read_new_rows
from foldstack.core.folder import Folder
from foldstack.core.user_code import working_in


def load(contest, train, test, sample=None, **options):
    contest.write(train, test, sample)
    return load_competition(contest.folder, **{"metric": "auc"} | options)


def refusal(contest, train, test, sample=None, **options):
    with pytest.raises(InputError) as caught:
        load(contest, train, test, sample, **options)
    return str(caught.value)


def labelled(*labels):
    return split(rows().assign(y=np.resize(np.array(labels, dtype=object), 500)))


def test_the_plain_case(contest):
    train, test = split(rows())
    found = load(contest, train, test)
    assert (found.id_column, found.target.names, found.target.task) == ("id", ("y",), "binary")
    assert list(found.train) == list(found.test) == ["x1", "x2"]
    assert list(found.train_ids[:2]) == ["0", "1"] and (found.y[:, 0] == train.y).all()


@pytest.mark.parametrize("header", [("ID", "Y"), ("id", "Prediction"), ("RowName", "Prediction")])
def test_the_sample_may_name_its_columns_otherwise(contest, header):
    train, test = split(rows())
    found = load(contest, train, test, pd.DataFrame(dict(zip(header, (test.id, 0), strict=True))))
    assert (found.id_column, found.target.names, list(found.train)) == ("id", ("y",), ["x1", "x2"])


@pytest.mark.parametrize("first", [0, 1])
def test_files_without_ids_use_row_numbers_that_fit_the_sample(contest, first):
    train, test = split(rows().drop(columns="id"))
    found = load(contest, train, test, pd.DataFrame({"ImageId": np.arange(100)[::-1] + first, "Label": 0}))
    assert found.test_ids[0] == found.train_ids[0] == str(first)
    assert list(found.sample.rows) == list(range(100))[::-1]


def test_train_and_test_may_name_their_ids_apart_and_overlap(contest):
    train, test = split(rows())
    test = test.drop(columns="id").assign(test_id=range(100))
    train = train.assign(id=train.id * 2).rename(columns={"id": "train_id"})
    found = load(contest, train, test, test[["test_id"]].assign(p=0))
    assert list(found.train_ids[:2]) == ["0", "2"] and found.target.names == ("y",)


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%m/%d/%Y"])
def test_a_sample_id_of_joined_columns(contest, spelling):
    days = pd.date_range("2024-01-01", periods=20)
    grid = pd.MultiIndex.from_product([days, range(5), range(5)], names=["day", "store", "dept"]).to_frame(index=False)
    ids = grid.dept.astype(str) + "_" + grid.store.astype(str) + "_" + grid.day.astype(str)
    train, test = split(grid.assign(day=grid.day.dt.strftime(spelling), y=rows().y))
    found = load(contest, train, test, pd.DataFrame({"Id": ids[400:], "y": 0}))
    assert list(found.test_ids) == list(ids[400:]) and list(found.train_ids) == list(ids[:400])
    assert list(found.train) == ["day", "store", "dept"]


def test_a_sample_with_two_id_columns(contest):
    train, test = split(rows().assign(shop=lambda t: t.id // 10, item=lambda t: t.id % 10).drop(columns="id"))
    found = load(contest, train, test, test[["shop", "item", "y"]][::-1])
    assert list(found.sample.rows) == list(range(100))[::-1]


@pytest.mark.parametrize("spelling", ["%m/%d/%Y %H:%M", "%d/%m/%Y %H:%M", "%d.%m.%Y %H:%M:%S"])
def test_date_ids_match_across_spellings_and_stay_features(contest, spelling):
    train, test = split(rows().assign(id=pd.date_range("2024-01-01", periods=500, freq="12h")))
    found = load(contest, train, test, pd.DataFrame({"id": test.id.dt.strftime(spelling)[::-1], "y": 0}))
    assert list(found.sample.rows) == list(range(100))[::-1] and found.train["id"].dtype.kind == "M"


def test_leading_zeros_tell_ids_apart_but_may_be_lost_where_they_do_not(contest):
    train, test = split(rows())
    padded = test.assign(id=test.id.map("{:05}".format))
    found = load(contest, train, padded, test[["id", "y"]])
    assert found.test_ids[0] == "00400" and "id" not in found.train
    padded["id"] = ["7", "07", "007", *padded.id[3:]]
    assert list(load(contest, train, padded, padded[["id", "y"]][::-1]).sample.rows[-3:]) == [2, 1, 0]


def test_a_text_id_is_a_column_but_a_second_row_counter_is_not(contest):
    found = load(contest, *split(rows().assign(row_id=range(500), id=lambda t: t.id.map("a_{}".format))))
    assert list(found.train) == ["id", "x1", "x2"]


def test_no_sample(contest):
    train, test = split(rows().assign(later=1.5))
    test = test.drop(columns="later")
    assert "--target" in refusal(contest, train, test, False)
    assert load(contest, train, test, False, target="y").sample.header == ("id", "y")


@pytest.mark.parametrize("filler", ["", "?", 0])
def test_a_target_column_in_test_is_no_feature(contest, filler):
    train, test = (part.rename(columns={"y": "sold"}) for part in split(rows()))
    found = load(contest, train, test.assign(sold=filler), test[["id"]].assign(sold=0))
    assert found.target.names == ("sold",) and list(found.train) == ["x1", "x2"]


def test_columns_that_only_train_has_are_named_and_never_features(contest):
    train, test = split(rows().assign(leak=lambda t: t.y, x3=lambda t: t.y))
    found = load(contest, train, test.drop(columns="leak").assign(x3=""))
    assert list(found.train) == ["x1", "x2"] and "'leak', 'x3'" in found.describe()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda test: test.rename(columns={"height": "heigth"}), "'heigth'"),
        (lambda test: test.rename(columns={"height": "size"}), "'size'"),
        (lambda test: test.drop(columns="x2"), "'x2'"),
        (lambda test: test[["id"]], "'x1'"),
    ],
)
def test_a_missing_feature_is_refused(contest, change, named):
    train, test = split(rows().assign(height=1.5))
    said = refusal(contest, train, change(test))
    assert "test.csv" in said and named in said


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["1", "0", "1.0", "0", "1", "NA"], ("0", "1")),
        (["True", "TRUE", "True", "False"], ("False", "True")),
        (["yes", "no"], ("no", "yes")),
        (["fraud", "not fraud"], ("not fraud", "fraud")),
        (["happy", "unhappy"], ("unhappy", "happy")),
        (["10", "9", "-1"], ("-1", "9", "10")),
        (["None", "NA", "EU", ""], ("EU", "NA", "None")),
    ],
)
def test_classes(contest, labels, classes):
    assert load(contest, *labelled(*labels), metric="accuracy").target.classes == classes


def test_the_samples_column_may_name_the_positive_class(contest):
    train, test = labelled("cat", "dog")
    assert load(contest, train, test, test[["id"]].assign(is_cat=0.5)).target.classes == ("dog", "cat")


def test_ordinal_levels(contest):
    assert load(contest, *labelled(8, 3, 5), metric="qwk").y[:3, 0].tolist() == [8, 3, 5]
    assert load(contest, *labelled("High", "Low", "Medium"), metric="qwk").target.classes == ("Low", "Medium", "High")
    assert "order" in refusal(contest, *labelled("pear", "fig", "plum"), metric="qwk")


def test_the_metric_decides_the_task(contest):
    train, test = labelled(1, 2, 3)
    tasks = [load(contest, train, test, metric=metric).target.task for metric in ("rmse", "accuracy", "qwk", "map@2")]
    assert tasks == ["regression", "multiclass", "ordinal", "multiclass"]


def test_several_targets(contest):
    train, test = split(rows().assign(z=lambda t: (t.x2 > 0).astype(int)))
    files = train, test.drop(columns="z"), test[["id"]].assign(Z=0.5, Y=0.5)
    assert load(contest, *files).target.task == "multi-label"
    found = load(contest, *files, metric="rmse")
    assert found.target.task == "multi-target" and (found.y == train[["z", "y"]].to_numpy()).all()


@pytest.mark.parametrize(
    ("labels", "answers", "metric"),
    [
        ([0, 1], {"y": 0.5}, "auc"),
        (["no", "yes"], {"y": 0.5}, "auc"),
        (["no", "yes"], {"y": "no"}, "accuracy"),
        (["a", "b", "c"], {"a": 1, "b": 0, "c": 0}, "logloss"),
        (["a", "b", "c"], {"y": "a b"}, "map@2"),
        (np.arange(50) / 7, {"y": 0}, "rmse"),
        ([0, 1], {"y": 0}, None),
        ([1, 2, 3], {"y": 2}, None),
    ],
)
def test_without_a_metric_only_an_obvious_one_is_taken(contest, labels, answers, metric):
    train, test = labelled(*labels)
    files = train, test, test[["id"]].assign(**answers)
    if metric:
        assert load(contest, *files, metric=None).metric.name == metric
    else:
        assert "--metric" in refusal(contest, *files, metric=None)


@pytest.mark.parametrize("metric", ["rmse", "auc"])
def test_a_row_that_lacks_one_target_is_kept_for_the_others(contest, metric):
    train, test = split(rows().assign(z=lambda t: (t.x2 > 0).astype(int).where(t.id % 4 == 1)))
    train["y"] = train.y.where(train.id > 0)
    found = load(contest, train, test.drop(columns="z"), test[["id"]].assign(y=0.5, z=0.5), metric=metric)
    np.testing.assert_array_equal(found.y, train[["y", "z"]][1:])


def test_rows_without_a_target_are_left_out(contest):
    found = load(contest, *labelled(1.5, "", 2.5, "NA"), metric="rmse")
    assert len(found.train) == len(found.y) == 200 and list(found.train_ids[:2]) == ["0", "2"]


@pytest.mark.parametrize(
    ("labels", "metric", "words"),
    [
        ([1], "auc", "constant"),
        ([2.5], "rmse", "constant"),
        ([1, -2, 3], "rmsle", "data row 2"),
        (["a", "b"], "rmse", "--metric"),
        (["a", "b", "c"], "f1", "macro_f1"),
        (np.arange(50) / 7, "auc", "rmse"),
    ],
)
def test_a_target_that_cannot_be_learned_or_scored_is_refused(contest, labels, metric, words):
    said = refusal(contest, *labelled(*labels), metric=metric)
    assert "train.csv" in said and words in said


def test_a_negative_target_is_refused_under_a_metric_like_rmsle(contest):
    (contest.folder / "src").mkdir(parents=True)
    (contest.folder / "src/mine.py").write_text(
        'from foldstack import metric\n@metric(like="rmsle")\ndef score(y, p):\n    return abs(y - p).mean()'
    )
    assert "-2 is negative" in refusal(contest, *labelled(1, -2, 3), metric="mine:score")


def test_the_class_limit(contest):
    table = rows(3000)
    assert len(load(contest, *split(table.assign(y=table.id % 1000)), metric="accuracy").target.classes) == 1000
    assert "1,000" in refusal(contest, *split(table.assign(y=table.id % 1001)), metric="accuracy")


@pytest.mark.parametrize("name", ["train", "test", "sample_submission"])
def test_repeated_ids_are_refused_by_file_and_row(contest, name):
    train, test = split(rows())
    files = {"train": train, "test": test, "sample_submission": test[["id", "y"]].copy()}
    files[name].iloc[6, 0] = files[name].iloc[2, 0]
    assert f"{name}.csv, data row 7" in refusal(contest, *files.values())


def test_a_sample_id_that_test_lacks_is_refused(contest):
    train, test = split(rows())
    assert "98765" in refusal(contest, train, test, pd.DataFrame({"id": [*test.id[1:], 98765], "y": 0}))


def test_weights_from_a_column(contest):
    train, test = split(rows().assign(w=lambda t: t.id % 3))
    found = load(contest, train, test.drop(columns="w"), weight="w")
    assert (found.weights == train.w).all() and "w" not in found.train
    assert "data row 1" in refusal(contest, train.assign(w=-1), test)


def test_weights_from_a_function_follow_its_edits(contest, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    script = contest.folder / "src/weights.py"
    script.parent.mkdir(parents=True)
    train, test = split(rows().assign(holiday=lambda t: t.id % 2 == 1))
    contest.write(train, test)
    keys = set()
    for factor in (4, 8):
        script.write_text(f"def holidays(train):\n    return 1 + {factor} * train.holiday\n")
        found = load_competition(contest.folder, metric="mae", weight="weights:holidays")
        assert found.weights[:2].tolist() == [1, 1 + factor]
        keys.add(found.key)
    assert len(keys) == 2


def test_extra_rows_take_trains_columns_and_labels(contest):
    contest.write(*labelled("no", "yes"))
    (contest.folder / "input/original.csv").write_text("X1,other,Y\n0.5,a,1\n0.7,b,\n0.9,c,NO\n")
    found = load_competition(contest.folder, metric="auc", extra="original.csv")
    assert found.extra.x1.tolist() == [0.5, 0.9] and found.extra.x2.isna().all()
    assert list(found.extra.dtypes) == list(found.train.dtypes) and found.extra_y[:, 0].tolist() == [1, 0]


def test_extra_rows_have_the_group_and_time_that_test_lacks(contest):
    train, test = split(rows().assign(site=np.resize(["Ulm", "Bonn", "Jena", "Kiel", "Hof"], 500), week=lambda t: t.id))
    contest.write(train, test.drop(columns=["site", "week"]))
    (contest.folder / "input/more.csv").write_text("x1,Site,week,y\n1,BONN,7,1\n2,Ulm,8,\n3,,9,0\n")
    (contest.folder / "competition.toml").write_text('metric = "auc"\nextra = "more"\ngroup = "site"\ntime = "week"')
    found = load_competition(contest.folder)
    assert found.extra_files[0].group.tolist() == ["Bonn", pd.NA] and found.extra_files[0].time.tolist() == [7, 9]


def test_one_stands_for_yes_in_extra_rows_even_where_no_is_the_positive_class(contest):
    train, test = labelled("no", "yes")
    contest.write(train, test, test[["id"]].assign(y_no=0.5))
    (contest.folder / "input/original.csv").write_text("x1,y\n0.5,1\n0.7,yes\n0.9,0\n")
    found = load_competition(contest.folder, metric="auc", extra="original.csv")
    assert [found.target.classes[int(index)] for index in found.extra_y[:, 0]] == ["yes", "yes", "no"]


def test_a_fault_in_extra_rows_is_named_by_its_row_in_the_file(contest):
    contest.write(*split(rows()))
    (contest.folder / "input/original.csv").write_text("x1,y\n0.5,\n0.7,1\nabc,0\n")
    with pytest.raises(InputError, match="original.csv, data row 3, column 'x1'"):
        load_competition(contest.folder, metric="auc", extra="original.csv")


def test_the_key_follows_the_content_not_the_file_or_the_metrics_name(contest):
    train, test = split(rows().assign(town=np.resize(["a", "", "bc"], 500)))
    key = load(contest, train, test).key
    assert load_competition(contest.folder, metric="accuracy", seed=3).key == key
    (contest.folder / "input/train.csv").unlink()
    train.to_parquet(contest.folder / "input/train.parquet")
    assert load_competition(contest.folder).key == key
    train.assign(town=np.resize(["ab", "", "c"], 400)).to_parquet(contest.folder / "input/train.parquet")
    assert load_competition(contest.folder).key != key


def test_side_tables_and_new_rows_are_typed_like_train(contest, tmp_path):
    train, test = split(rows())
    found = load(contest, train, test)
    (contest.folder / "input/shops.csv").write_text("shop,opened\n1,2020-01-31\n")
    with working_in(Folder(contest.folder)):
        assert [dtype.kind for dtype in read_input("shops").dtypes] == ["f", "M"]
    test[["x2", "id", "x1"]][:1].to_csv(tmp_path / "new.csv", index=False)
    ids, table = read_new_rows(found, tmp_path / "new.csv", found.schema)
    assert list(ids) == ["400"] and table.equals(found.test[:1])
    test[["id", "x1"]].to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(InputError, match=r"new\.csv lacks the feature 'x2'"):
        read_new_rows(found, tmp_path / "new.csv", found.schema)


def test_the_first_stage_needs_no_model_library_and_status_no_data_library(contest):
    contest.write(*split(rows()))
    (contest.folder / "competition.toml").write_text('metric = "auc"\n')
    for code in (
        "import foldstack; foldstack.make_folds(); assert not {'sklearn', 'scipy'} & set(sys.modules)",
        "from foldstack.competition.keys import *; from pathlib import Path;"
        "assert known_keys(Folder(Path.cwd())) and 'numpy' not in sys.modules",
    ):
        subprocess.run([sys.executable, "-c", f"import sys; {code}"], cwd=contest.folder, check=True)


def test_each_file_may_be_saved_in_its_own_way(contest):
    train, test = split(rows().assign(y=lambda t: (t.x1 * 10).round(1), town=np.resize(["Köln", "Rom"], 500)))
    plain = load(contest, train.round(2), test.round(2), metric="rmse")
    inputs = contest.folder / "input"
    train.round(2).to_csv(inputs / "train.csv", sep=";", decimal=",", encoding="utf-8-sig", index=False)
    (inputs / "test.csv").unlink()
    test.round(2).drop(columns="y").rename(columns=str.upper).astype({"TOWN": "category"}).to_parquet(
        inputs / "test.pq"
    )
    test[["id", "y"]].astype(float).to_csv(inputs / "sample_submission.csv", sep="\t", encoding="utf-16", index=False)
    found = load_competition(contest.folder)
    assert found.key == plain.key and found.sample.given["id"][0] == "400.0"


def test_train_and_test_may_share_a_file_name(contest):
    plain = load(contest, *split(rows()))
    for role in ("train", "test"):
        (contest.folder / "input" / role).mkdir()
        (contest.folder / f"input/{role}.csv").rename(contest.folder / f"input/{role}/data.csv")
    assert load_competition(contest.folder, train="train/data.csv", test="test/data.csv").key == plain.key


def test_a_single_test_row(contest):
    train, test = split(rows().assign(day=pd.date_range("2024-01-01", periods=500)[::-1]), 1)
    found = load(contest, train, test.assign(x2=""))
    assert list(found.test) == ["x1", "x2", "day"] and list(found.test_ids) == ["499"]
