"""The advice in a refusal works when it is followed."""

import re

import numpy as np
import pandas as pd
import pytest
import tomlkit
from helpers import rows, split

from foldstack import InputError, load_competition

TRAIN, TEST = split(rows(300))
TEST = TEST.drop(columns="y")
SAMPLE = TEST[["id"]].assign(y=0)
VALUES, LABELS = TRAIN.drop(columns="y"), TRAIN[["id", "y"]]
DAYS = pd.date_range("2024-01-01", periods=10).strftime("%d/%m/%Y")
QUOTED = None  # the advice is a line for competition.toml, which is copied from the message


def both(**columns):
    return {
        name: table.assign(**{column: np.resize(cells, len(table)) for column, cells in columns.items()})
        for name, table in {"train": TRAIN, "test": TEST}.items()
    }


def with_target(values):
    return {"train": TRAIN.assign(y=np.resize(values, 200))}


# What differs from a sound competition, words of the advice, and the change that follows it.
# A key in capitals is a setting, and any other is a file. None removes either.
CASES = {
    "no train": ({"train": None, "data": TRAIN}, 'train = "FILE"', {"TRAIN": "data.csv"}),
    "two trains": ({"train": None, "train_a": TRAIN, "train_b": TRAIN}, r'train = "[^"]+"', QUOTED),
    "two samples": ({"sample": None, "submit_a": SAMPLE, "submit_b": SAMPLE}, r'sample = "[^"]+"', QUOTED),
    "two label files": ({"train": VALUES, "labels_a": LABELS, "labels_b": LABELS}, r'labels = "[^"]+"', QUOTED),
    "no labels": ({"train": VALUES, "grades": LABELS}, "name it as labels", {"LABELS": "grades.csv"}),
    "labels as train": (
        {"train": None, "train_values": VALUES, "train_labels": LABELS, "TRAIN": "train_labels.csv"},
        'features as train, and set labels = "train_labels.csv"',
        {"TRAIN": "train_values.csv", "LABELS": "train_labels.csv"},
    ),
    "needless labels": ({"labels": LABELS, "LABELS": "labels"}, "Remove labels", {"LABELS": None}),
    "unpaired labels": ({"train": VALUES, "labels": LABELS[["y"]][5:]}, "an id column", {"labels": LABELS[5:]}),
    "code page": ({"train": TRAIN.assign(note="Ť").to_csv().encode("cp1250")}, r'encoding = "\w+"', QUOTED),
    "ambiguous date": (both(day=DAYS), r"types = \{.*?\}", QUOTED),
    "ambiguous time": ({"train": both(day=DAYS)["train"], "TIME": "day"}, r"types = \{.*?\}", QUOTED),
    "ambiguous target": (
        {"train": TRAIN.assign(x1=1, x2=2, y=["1,234", "2,345"] * 100).to_csv(sep="\t").encode()}
        | {"METRIC": "rmse"},
        r"types = \{.*?\}",
        QUOTED,
    ),
    "typo": (both(**{'the "size"': ["big", *range(199)]}), r"types = \{.*?\}", QUOTED),
    "word in test": ({"test": TEST.assign(x1=["few", *TEST.x1[1:]])}, r"(?<=or )\{.*?\}", {"TYPES": {"x1": "number"}}),
    "wrong type": (both(city=["Ulm"]) | {"TYPES": {"city": "date"}}, "remove its entry", {"TYPES": None}),
    "misspelled type": ({"TYPES": {"x11": "number"}}, "Did you mean 'x1'", {"TYPES": {"x1": "number"}}),
    "placeholders": ({"test": TEST.assign(x1=0, x2=0)}, "real in types", {"TYPES": {"x1": "number"}}),
    "no such class": ({"POSITIVE": "yes"}, "one of the classes: '0', '1'", {"POSITIVE": "1"}),
    "no classes": ({"POSITIVE": "1", "METRIC": "rmse"}, "Remove positive", {"POSITIVE": None}),
    "no metric": ({"METRIC": None}, "--metric, for example auc", {"METRIC": "auc"}),
    "quantity": (with_target(np.arange(50) / 7), "--metric rmse", {"METRIC": "rmse"}),
    "words": (with_target(["a", "b"]) | {"METRIC": "rmse"}, "--metric accuracy", {"METRIC": "accuracy"}),
    "negative": (with_target([1, -2, 3]) | {"METRIC": "rmsle"}, "--metric rmse", {"METRIC": "rmse"}),
    "unordered": (with_target(list("ab") + ["cc"]) | {"METRIC": "qwk"}, "rank", with_target(["1 a", "2 b", "3 cc"])),
    "classes": (with_target(list("abc")), "a metric of labels, such as accuracy", {"METRIC": "accuracy"}),
    "no sample": ({"sample": None, "train": TRAIN.assign(z=1)}, "--target", {"TARGET": "y"}),
    "headerless": (
        {"sample": SAMPLE.to_csv(header=False, index=False).encode(), "train": TRAIN.assign(label=1)},
        "--target",
        {"TARGET": "y"},
    ),
    "no id": ({"sample": None} | both(key=range(200), id=[1]) | {"ID": "id"}, "--id", {"ID": "key"}),
    "repeated id": ({"train": TRAIN.assign(id=TRAIN.id // 2)}, "delete the column", {"train": TRAIN.iloc[:, 1:]}),
    "foreign ids": (
        {"sample": pd.DataFrame({"key": TEST.id.map("k{}".format), "y": 0})},
        "add those ids to test.csv",
        {"test": TEST.assign(key=TEST.id.map("k{}".format))},
    ),
    "renamed feature": ({"test": TEST.rename(columns={"x1": "xx1"})}, "one name in both", {"test": TEST}),
    "lost feature": (
        {"test": TEST.drop(columns="x2")[:5], "sample": SAMPLE[:5]},
        "delete it from train.csv",
        {"train": TRAIN.drop(columns="x2")},
    ),
    "spare sample column": ({"sample": SAMPLE.assign(note="a")}, "delete it", {"sample": SAMPLE}),
    "unlabelled extra": ({"more": TRAIN.assign(y=""), "EXTRA": "more"}, "Remove extra", {"EXTRA": None}),
    "word in extra": (
        {"more": TRAIN.assign(x1=["few", *TRAIN.x1[1:]]), "EXTRA": "more"},
        r"types = \{.*?\}",
        QUOTED,
    ),
}  # fmt: skip


def load(folder, state, line=""):
    settings = {key.lower(): value for key, value in state.items() if key.isupper() and value is not None}
    (folder / "input").mkdir(parents=True)
    (folder / "competition.toml").write_text(f"{line}\n{tomlkit.dumps(settings)}")
    for name, content in state.items():
        if not name.isupper() and content is not None:
            content = content if isinstance(content, bytes) else content.to_csv(index=False).encode()
            (folder / f"input/{name}.csv").write_bytes(content)
    return load_competition(folder)


@pytest.mark.parametrize("case", CASES)
def test_following_the_advice_ends_the_refusal(tmp_path, case):
    fault, advice, change = CASES[case]
    state = {"train": TRAIN, "test": TEST, "sample": SAMPLE, "METRIC": "auc"} | fault
    with pytest.raises(InputError, match=advice) as refusal:
        load(tmp_path / "before", state)
    line = re.search(advice, str(refusal.value))[0] if change is QUOTED else ""
    found = load(tmp_path / "after", state | (change or {}), line)
    assert found.target.names == ("y",) and "x1" in found.train
