import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import split

import foldstack
from foldstack import InputError


def measure(contest, name="a", folder=None):
    found = foldstack.importance(name, folder=folder or contest.folder, jobs=1)
    return found, [each["column"] for each in found["columns"] if each["useful"]]


@pytest.fixture
def train(contest, monkeypatch):
    monkeypatch.setattr("foldstack.report.report.write_report", lambda *args, **kwargs: None)
    return lambda: foldstack.run(contest.folder, jobs=1)


def test_own_features_are_ranked_and_the_advice_works(contest, write, train, table, tmp_path, monkeypatch):
    write("features.py", 'def add_features(rows):\n    return rows.assign(own=rows["weak"] + 1, flat=0.0)')
    write("02_a.py", 'train(model, drop=["weak"])')
    train()
    with monkeypatch.context() as patch:
        patch.delattr("foldstack.evaluation.importance.fit_folds")  # the saved fold models will do
        found, useful = measure(contest)
    assert useful == ["strong", "own"] and found["drop"] == ["weak", "useless", "flat"]

    # A copy's models are not unpickled but fitted again, to the same result.
    assert measure(contest, folder=shutil.copytree(contest.folder, tmp_path / "copy"))[0] == found

    table[:50].assign(strong=table["strong"] + 0.01).to_csv(contest.folder / "input/more.csv", index=False)
    write("02_a.py", f"train(model, drop={found['drop']}, refit=True, extra='more.csv')")
    with pytest.raises(InputError, match="a is not current"):
        measure(contest)
    train()
    assert foldstack.compare("a", folder=contest.folder)["verdict"] != "worse"
    assert json.loads(contest.cli("importance", "a", "--json", "--jobs", 1).stdout)["drop"] == found["drop"]


def test_copies_that_stand_in_for_each_other_are_not_all_dropped(contest, write, train, table):
    contest.write(*split(table.assign(copy=table["strong"], again=table["strong"])))
    median = 'lambda x, y, new: 2 * new[["strong", "copy", "again"]].median(axis=1) + new["weak"] / 2'
    write("02_a.py", f"train({median}, view=View.RAW)")
    train()
    found, useful = measure(contest)
    assert useful == ["weak"] and "useless" in found["drop"]
    assert len({"strong", "copy", "again"} - set(found["drop"])) == 2


def test_a_wide_table_under_a_metric_of_labels(contest, write, train, table):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(len(table), 130))).add_prefix("n")
    contest.write(*split(table.assign(y=(table["y"] > 0).astype(int)).join(noise)))
    (contest.folder / "competition.toml").write_text('metric = "accuracy"\n')
    write("02_a.py", 'train(lambda x, y, new: 1 / (1 + np.exp(-3 * new["strong"] - new["weak"])), view=View.RAW)')
    train()
    found, useful = measure(contest)
    assert (found["metric"], useful, len(found["drop"])) == ("logloss", ["strong", "weak"], 131)


def test_a_forecast_and_a_model_that_builds_on_another(contest, write, train, table):
    table = table.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(table["id"] // 5, "D"))
    table = table.assign(shop=[f"s{row % 5}" for row in range(len(table))], y=table["y"] + 3 * (table["id"] % 5))
    contest.write(*split(table, hidden=50))
    write("02_a.py")
    write("03_b.py", 'train(model, view=View.PLAIN, stack_on=["a"], drop=["strong"])')
    train()
    found, useful = measure(contest)
    assert {"strong", "weak"} <= set(useful) and "useless" not in useful and "day" not in found["drop"]
    assert {each["column"] for each in measure(contest, "b")[0]["columns"]} == {"useless", "weak", "day", "shop"}
    with pytest.raises(InputError, match="time folds do not allow"):
        foldstack.compare("a", "b", repeats=1, folder=contest.folder)
