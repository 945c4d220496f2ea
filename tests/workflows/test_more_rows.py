"""Extra rows for one model, and pseudo-labels."""

import numpy as np
import pandas as pd
import pytest
from helpers import rows, split
from test_recipes import NEAREST, PRYING, regression, scripts
from workflow_helpers import finish, saved, train_scripts, write

import foldstack
from foldstack import InputError

WEIGHT = """
def model(x, y, x_new, sample_weight=None):
    return np.full(len(x_new), len(x) if sample_weight is None else sample_weight.sum())
"""


def add_file(contest, name, table):
    table.drop(columns="id").to_csv(contest.folder / "input" / name, index=False)


def test_each_model_has_its_own_extra_rows_and_weights(contest):
    regression(contest, settings='extra = ["a.csv", "b.csv"]\nextra_weight = 0.5\n')
    for seed, (name, count) in enumerate({"a.csv": 10, "b.csv": 30, "c.csv": 100, "d.csv": 7}.items()):
        add_file(contest, name, rows(count, seed + 5))
    options = {
        "shared": "",
        "none": "extra=False",
        "more": "extra=['c.csv', 'd']",
        "light": "extra=['a', 'c.csv'], extra_weight=0.1",
    }
    scripts(contest, **{name: f"{WEIGHT}train(model, refit=True, {given})" for name, given in options.items()})
    first = train_scripts(contest)
    assert [saved(contest, name, "test")[0, 0] - 300 for name in options] == pytest.approx([20, 0, 127, 26])
    assert {len(saved(contest, name)) for name in options} == {300}

    write(contest, "input/unrelated.csv", "a,b\n1,2\n")
    add_file(contest, "d.csv", rows(7, 8).assign(y=5))
    second = train_scripts(contest)
    assert [name for name in first if first[name]["fingerprint"] != second[name]["fingerprint"]] == ["more"]
    assert second["more"]["features_key"] != first["more"]["features_key"]


@pytest.mark.parametrize("shift", [0, 0.002])  # the second is the control: no longer the same rows
def test_copies_of_validation_rows_are_found_in_files_with_different_columns(contest, shift):
    train = regression(contest)
    add_file(contest, "whole.csv", rows(20, 5))
    add_file(contest, "part.csv", train.drop(columns="x2").assign(x1=train["x1"] + shift / 10))
    nearest = NEAREST.replace("view=View.PLAIN", "view=View.PLAIN, drop='x2', extra=['whole.csv', 'part.csv']")
    write(contest, "src/20_nearest.py", nearest)
    assert (train_scripts(contest)["nearest"]["cv_score"] > 0) == bool(shift)


def test_a_model_with_extra_rows_gets_side_tables_and_can_be_built_on_and_predict(contest):
    sizes = pd.DataFrame({"shop": range(50), "size": np.random.default_rng(2).normal(size=50)})
    regression(contest, lambda table: table["shop"].map(sizes["size"]), "folds = 3\n", shop=np.arange(400) * 7 % 50)
    sizes.to_csv(contest.folder / "input/shops.csv", index=False)
    key = foldstack.load_competition(contest.folder).key
    add_file(contest, "more.csv", rows(50, 5).assign(shop=sizes["shop"], y=sizes["size"]))
    assert foldstack.load_competition(contest.folder).key == key
    counted = "features=lambda rows: rows.assign(n=rows.groupby('shop')['x1'].transform('rank'))"
    scripts(
        contest,
        base=f"train(model, view=View.PLAIN, extra='more.csv', {counted})",
        top="train(model, view=View.PLAIN, stack_on='base')",
    )
    assert train_scripts(contest)["top"]["cv_score"] > 0.9
    extra = foldstack.load_features("base", view=foldstack.View.RAW, folder=contest.folder).loc["extra"]
    np.testing.assert_allclose(extra["shops_size"], sizes["size"])
    finish(contest)
    again = foldstack.predict(contest.folder / "input/test.csv", folder=contest.folder, jobs=1)
    np.testing.assert_allclose(again["y"], pd.read_csv(contest.folder / "submissions/submission.csv")["y"], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extra": "absent.csv"}, "no table 'absent.csv'"),
        ({"extra": "test.csv"}, "has no column 'y'"),
        ({"extra": True}, "name of a file"),
        ({"extra": rows(3)}, "name of a file"),
        ({"extra_weight": 2}, "Add extra="),
        ({"extra": "a.csv", "extra_weight": 0}, "above 0"),
    ],
)
def test_mistakes_are_refused(contest, options, message):
    regression(contest)
    with pytest.raises(InputError, match=message):
        foldstack.train(lambda x, y, x_new: 0, name="wrong", folder=contest.folder, jobs=1, **options)


def test_pseudo_labels_score_noise_at_chance_at_every_level(contest):
    train, test = split(rows(2400).assign(y=np.random.default_rng(1).integers(0, 2, 2400)), hidden=1600)
    contest.write(train, test)
    write(contest, "competition.toml", 'metric = "auc"\nfolds = 3\n')
    for name, option in {"first": "", "second": "pseudo='first'", "third": "pseudo='second'"}.items():
        write(contest, f"src/20_{name}.py", NEAREST.replace("view=View.PLAIN", f"view=View.PLAIN, {option}"))
    scripts(contest, above=PRYING.replace("PARENT", "second"))
    records = train_scripts(contest)
    assert all(abs(record["cv_score"] - 0.5) < 0.06 for record in records.values()) and len(records) == 4

    # The control: labels from all the folds' models, on rows that are moved too far to be recognised as test's.
    add_file(contest, "labelled.csv", (test + 0.002).assign(y=saved(contest, "first", "test").round()))
    write(contest, "src/20_leaky.py", NEAREST.replace("view=View.PLAIN", "view=View.PLAIN, extra='labelled.csv'"))
    assert train_scripts(contest, "leaky")["leaky"]["cv_score"] > 0.6


def test_each_fit_gets_the_labels_of_the_same_fold_and_follows_a_change(contest):
    regression(contest, settings="folds = 3\n")
    mean = "def model(x, y, x_new): return np.full(len(x_new), y.mean())\ntrain(model, refit=True)"
    last = "def model(x, y, x_new): return np.full(len(x_new), y[-100:].mean())\ntrain(model, pseudo='mean'{})"
    scripts(contest, mean=mean, last=last.format(""), whole=last.format(", refit=True"))
    train_scripts(contest)
    np.testing.assert_allclose(saved(contest, "last"), saved(contest, "mean"))
    np.testing.assert_allclose(saved(contest, "whole", "test"), saved(contest, "mean", "test"))

    scripts(contest, mean=mean.replace("y.mean()", "y.std()"))
    train_scripts(contest, "mean")
    assert finish(contest)["models"] == ["mean"]
    train_scripts(contest, "last")
    np.testing.assert_allclose(saved(contest, "last"), saved(contest, "mean"))


def test_pseudo_labels_keep_the_share_of_each_class(contest):
    table = rows(3300).assign(y=np.resize(list("aaaaaabbbc"), 3300))
    contest.write(*split(table, hidden=3000))
    write(contest, "competition.toml", 'metric = "accuracy"\nfolds = 2\n')
    shares = "def model(x, y, x_new): return np.tile(np.bincount(y) / len(y), (len(x_new), 1))\ntrain(model{})"
    scripts(contest, first=shares.format(""), second=shares.format(", pseudo='first'"))
    train_scripts(contest)
    np.testing.assert_allclose(saved(contest, "second", "test")[0], [0.6, 0.3, 0.1], atol=0.03)


def test_pseudo_labels_that_would_leak_are_refused(contest):
    train = regression(contest, settings="folds = 2\n")
    foldstack.save_predictions("given", train["x1"].to_numpy(), np.zeros(100), contest.folder)
    scripts(contest, base="train(model)", top="train(model, stack_on='base')")
    train_scripts(contest)
    for options, message in [
        ({"pseudo": "given"}, "external"),
        ({"pseudo": "top"}, "top builds on"),
        ({"pseudo": "base", "stack_on": "base"}, "wrong builds on"),
        ({"pseudo": "bass"}, "Did you mean"),
    ]:
        with pytest.raises(InputError, match=message):
            foldstack.train(lambda x, y, x_new: 0, name="wrong", folder=contest.folder, jobs=1, **options)
