"""Files as competition sites other than Kaggle ship them."""

from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from helpers import rows, split

from foldstack import load_competition
from foldstack.competition.submission import submission_bytes
from foldstack.core import serialization
from foldstack.stacking.fitted import final_table


def write(contest, settings="", **files):
    """Each keyword is a file's name, with a table or its bytes."""
    (contest.folder / "input").mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        content = content if isinstance(content, bytes) else content.to_csv(index=False).encode()
        (contest.folder / f"input/{name}.csv").write_bytes(content)
    (contest.folder / "competition.toml").write_text(settings, encoding="utf-8")


def submit(found):
    """The submission of a model that predicts the last class, or 1, where x1 is positive."""
    positive = (found.test[["x1"]].to_numpy() > 0).astype(float)
    predictions = np.hstack([1 - positive, 0 * positive, positive])[:, -len(found.target.outputs) :]
    decided = found.metric.default_decision(found.target).apply(predictions)
    return submission_bytes(found, final_table(found, decided, lambda table, rows: table, found.test))


@pytest.mark.parametrize(
    ("names", "columns", "settings"),
    [
        (("train_values", "train_labels", "test_values"), ["id", "y"], ""),
        (("training_set_features", "training_set_labels", "test_set_features"), ["y", "id"], ""),
        (("X_train", "y_train", "X_test"), ["y"], ""),
        (("train", "trainLabels", "test"), ["id", "y"], ""),
        (("train", "labels", "test"), ["id", "y"], ""),
        (("train", "outcome_2020", "test"), ["id", "y"], ""),
        (("train", "grades", "test"), ["id", "y"], 'labels = "grades.csv"'),
    ],
)
def test_labels_in_their_own_file(contest, names, columns, settings):
    train, test = split(rows())
    labels = train[columns][::-1] if "id" in columns else train[columns]
    files = dict(zip(names, (train.drop(columns="y"), labels, test.drop(columns="y")), strict=True))
    write(contest, settings, **files, y_test=test[["y"]], submission_format=test[["id"]].assign(y=0.5))
    found = load_competition(contest.folder)
    assert list(found.train) == ["x1", "x2"] and found.y[:, 0].tolist() == train.y.tolist()
    assert f"{names[1]}.csv" in found.describe()


def test_labels_without_a_header_or_for_only_some_rows(contest):
    train, test = split(rows())
    files = {"train": train.drop(columns="y"), "test": test.drop(columns="y")}
    write(contest, 'metric = "auc"', **files, labels=train.y.to_csv(index=False, header=False).encode())
    assert load_competition(contest.folder).y[:, 0].tolist() == train.y.tolist()
    write(contest, 'metric = "auc"', labels=train[["id", "y"]][::2])
    assert list(load_competition(contest.folder).train_ids) == list(map(str, train.id[::2]))


def test_a_file_named_labels_is_left_alone_when_train_has_the_target(contest):
    train, test = split(rows())
    contest.write(train, test, test[["id"]].assign(prediction=0.5))
    key = load_competition(contest.folder).key
    write(contest, labels=pd.DataFrame({"y": [0, 1], "name": ["no", "yes"]}), train_labels=train[["id"]].assign(z=1))
    assert load_competition(contest.folder).key == key


@pytest.mark.parametrize("ids", [np.arange(500) - 400, np.arange(500), [f"{n * 7919:x}z" for n in range(500)]])
@pytest.mark.parametrize("filler", [0, 0.5, ""])
def test_a_sample_without_a_header(contest, ids, filler):
    train, test = split(rows().assign(id=ids))
    sample = test[["id"]].assign(y=filler).to_csv(index=False, header=False).encode()
    write(contest, 'metric = "accuracy"', train=train, test=test.drop(columns="y"), sample_submit=sample)
    assert submit(load_competition(contest.folder)) == test[["id", "y"]].to_csv(index=False, header=False).encode()


def test_class_columns_without_a_header_are_in_sort_order(contest):
    train, test = split(rows().assign(y=np.resize(["c", "a", "b"], 500)))
    sample = test[["id"]].assign(a=0.3, b=0.3, c=0.3).to_csv(index=False, header=False).encode()
    write(contest, train=train, test=test.drop(columns="y"), sample_submit=sample)
    first = b"400,0,0,1" if test.x1.iloc[0] > 0 else b"400,1,0,0"
    assert submit(load_competition(contest.folder)).splitlines()[0] == first


@pytest.mark.parametrize("header", ["id,y", "ID,Prediction", "y,id"])
def test_a_sample_that_is_only_a_header(contest, header):
    train, test = split(rows())
    write(contest, 'metric = "accuracy"', train=train, test=test.drop(columns="y"), sample=header.encode())
    expected = test[["y", "id"] if header == "y,id" else ["id", "y"]].set_axis(header.split(","), axis=1)
    assert submit(load_competition(contest.folder)) == expected.to_csv(index=False).encode()


@pytest.mark.parametrize("metric", ["accuracy", "auc", "rmse", "qwk"])
def test_a_sample_that_also_lists_the_rows_of_train(contest, metric):
    table = rows().sample(frac=1, random_state=0)
    contest.write(*split(rows()), table[["id"]].assign(y=0))
    found = load_competition(contest.folder, metric=metric)
    assert submit(found) == table[["id", "y"]].to_csv(index=False).encode()
    stored = [getattr(found, each.name) for each in fields(found) if each.name in {"sample", "schema", "id_spec"}]
    assert len(serialization.loads(serialization.dumps(stored, allow_pickle=False))) == 3


@pytest.mark.parametrize("separator", [" x ", " X ", "_and_", "@"])
@pytest.mark.parametrize("id_name", ["unique_id", "ID"])
def test_an_id_joined_by_a_word_from_columns_that_repeat(contest, separator, id_name):
    table = rows().assign(uniqueid=lambda t: "u_" + (t.id // 2).astype(str), country=np.resize(["Mali", "Chad"], 500))
    expected = pd.DataFrame({id_name: table.uniqueid + separator + table.country, "y": table.y})
    contest.write(*split(table.drop(columns="id")), expected.assign(y=0))
    assert submit(load_competition(contest.folder, metric="accuracy")) == expected.to_csv(index=False).encode()


def test_yes_and_no_are_written_as_the_sample_writes_them(contest):
    train, test = split(rows())
    contest.write(train.assign(y=train.y.map({0: "No", 1: "Yes"})), test, test[["id"]].assign(y=0))
    assert submit(load_competition(contest.folder, metric="accuracy")) == test[["id", "y"]].to_csv(index=False).encode()


@pytest.mark.parametrize("sample_is_ascii", [False, True])
@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", "кошка собака"),
        ("koi8_r", "кошка собака"),
        ("cp866", "кошка собака"),
        ("shift_jis", "ねこ いぬ"),
        ("shift_jis", "女 男"),
        ("euc_jp", "ねこ いぬ"),
        ("gbk", "猫 狗"),
        ("big5", "正面 負面"),
        ("cp949", "고양이 강아지"),
        ("cp1250", "Łódź Kraków"),
        ("cp1252", "thé café"),
        ("cp1253", "γάτα σκύλος"),
        ("cp1254", "Muğla İzmir"),
        ("cp1255", "חתול כלב"),
        ("cp1256", "قطة كلب"),
        ("cp874", "แมว สุนัข"),
    ],
)
def test_labels_come_back_in_their_code_page(contest, encoding, words, sample_is_ascii):
    train, test = split(rows(300).assign(y=lambda t: np.array(words.split())[t.y]))
    sample = test[["id"]].assign(y="" if sample_is_ascii else train.y[0])
    files = {"train": train, "test": test.drop(columns="y"), "sample": sample}
    write(contest, **{name: table.to_csv(index=False).encode(encoding) for name, table in files.items()})
    lines = submit(load_competition(contest.folder, metric="accuracy")).decode(encoding).splitlines()
    assert {line.split(",")[1] for line in lines[1:]} == set(words.split())


def test_the_encoding_setting_leaves_unicode_files_alone(contest):
    train, test = split(rows().assign(y=lambda t: np.array(["Kraków", "Łódź"])[t.y]))
    files = {"test": test.drop(columns="y"), "sample": test[["id"]].assign(y="Łódź")}
    write(contest, 'encoding = "Windows-1250"', train=train.to_csv(index=False).encode("cp1250"), **files)
    assert submit(load_competition(contest.folder)) == test[["id", "y"]].to_csv(index=False).encode()


@pytest.mark.parametrize(
    ("labels", "constant", "settings", "positive"),
    [
        (["Default", "Paid"], 0.2, "", "Default"),
        (["Default", "Paid"], 0.17, "", "Default"),
        (["Default", "Paid"], 0.8, "", "Paid"),
        (["Default", "Paid"], 0.5, "", "Paid"),
        ([0, 1], 0.2, "", "1"),
        (["Default", "Paid"], 0.2, 'positive = "paid"', "Paid"),
        ([0, 1], 0.5, "positive = 0", "0"),
        ([False, True], 0.5, "positive = false", "False"),
    ],
)
def test_the_positive_class(contest, labels, constant, settings, positive):
    train, test = split(rows().assign(y=np.resize(labels + labels[1:] * 3, 500)))
    write(contest, settings, train=train, test=test.drop(columns="y"), sample=test[["id"]].assign(y=constant))
    found = load_competition(contest.folder)
    assert found.target.classes[1] == positive
    assert found.y[:, 0].tolist() == (train.y.astype(str) == positive).tolist()


RNG = np.random.default_rng(0)
COUNTS, DAYS = RNG.poisson(3, 400), pd.date_range("2024-01-01", periods=400)


@pytest.mark.parametrize(
    ("in_train", "in_test"),
    [
        (COUNTS, 0),
        (COUNTS, -999),
        (COUNTS, "hidden"),
        (COUNTS, [0] * 98 + [3, 4]),
        (COUNTS, [""] * 98 + [3, 4]),
        (COUNTS % 2, 0),
        (RNG.normal(size=400), 0.123),
        (RNG.choice(["won", "lost"], 400), "Unknown"),
        (DAYS, "1900-01-01"),
    ],
)
def test_a_placeholder_in_test_is_no_feature_unless_it_has_a_type(contest, in_train, in_test):
    train, test = split(rows())
    contest.write(train.assign(outcome=in_train), test.assign(outcome=in_test))
    found = load_competition(contest.folder, metric="auc")
    assert list(found.train) == list(found.test) == ["x1", "x2"] and "never a feature: 'outcome'" in found.describe()
    assert "outcome" in load_competition(contest.folder, types={"outcome": "string"}).train


@pytest.mark.parametrize(
    ("name", "in_train", "in_test", "test_rows"),
    [
        ("flag", COUNTS > 6, False, 100),
        ("visits", COUNTS, 0, 10),
        ("visits", COUNTS, 3, 100),
        ("year", 2015 + COUNTS, 2031, 100),
        ("weekday", COUNTS % 7, 0, 100),
        ("store_id", COUNTS, 0, 100),
        ("machine", np.arange(400) // 100, 0, 100),
        ("city", RNG.choice(["Ulm", "Bonn"], 400), "Kiel", 100),
        ("sale", np.arange(400) % 20 % 2, 0, 100),  # one value for each date
        ("start", DAYS, "2025-06-01", 100),
    ],
)
def test_a_feature_that_is_rightly_constant_in_test_is_kept(contest, name, in_train, in_test, test_rows):
    train, test = split(rows(400 + test_rows).assign(date=lambda t: DAYS[t.id % 20]), test_rows)
    contest.write(train.assign(**{name: in_train}), test.assign(**{name: in_test}))
    assert name in load_competition(contest.folder, metric="auc").train
