"""The options of `train`, extra data and the competitor's own features."""

import shutil
import time

import numpy as np
import pandas as pd
import pytest
from helpers import rows, split
from workflow_helpers import RIDGE, finish, read, saved, train_scripts, write

import foldstack
from foldstack import InputError
from foldstack.folds.fold_file import ensure_folds
from foldstack.parallel.options import ComputeOptions
from foldstack.training.budgeted import BudgetedTraining
from foldstack.training.scripts import ScriptQueue, Scripts
from foldstack.training.trainer import Trainer

PLAIN = f"{RIDGE}from foldstack import View\n"
NEAREST = """
import numpy as np
from foldstack import View, train

def model(x, y, x_new):
    return y[np.abs(x_new[:, None] - x).sum(axis=2).argmin(axis=1)]

train(model, view=View.PLAIN)
"""


def regression(contest, y=None, settings="", count=400, **columns):
    table = rows(count).assign(**columns)
    noise = np.random.default_rng(1).normal(size=count)
    table["y"] = noise if y is None else y(table) + 0.1 * noise
    train, test = split(table)
    contest.write(train, test)
    write(contest, "competition.toml", f'metric = "r2"\n{settings}')
    return train


def scripts(contest, **calls):
    for name, call in calls.items():
        write(contest, f"src/20_{name}.py", f"{PLAIN}{call}")


def test_seeds_refit_and_one_fold(contest):
    train = regression(contest, lambda table: table["x1"])
    noisy = "def model(x, y, x_new, seed): return np.random.default_rng(seed).normal(size=len(x_new))\n"
    counts = "def model(x, y, x_new): return np.full(len(x_new), len(x))\n"
    scripts(
        contest,
        one=f"{noisy}train(model, view=View.PLAIN)",
        nine=f"{noisy}train(model, view=View.PLAIN, seeds=9)",
        whole=f"{counts}train(model, view=View.PLAIN, refit=True)",
        full="train(model, view=View.PLAIN)",
        idea="train(model, view=View.PLAIN, only_fold=2)",
    )
    records = train_scripts(contest, "one", "nine", "whole", "full", "idea")
    assert saved(contest, "nine").std() == pytest.approx(saved(contest, "one").std() / 3, rel=0.2)
    assert (saved(contest, "whole", "test") == len(train)).all() and (saved(contest, "whole") < len(train)).all()
    assert records["idea"]["cv_score"] == pytest.approx(records["full"]["fold_scores"][2])
    assert "idea" not in finish(contest)["models"] and not (contest.folder / "oof/idea").exists()


def test_one_fold_leaves_the_scripts_full_result_in_place(contest):
    regression(contest, lambda table: table["x1"])
    scripts(contest, ridge="train(model, view=View.PLAIN)")
    before = train_scripts(contest)["ridge"]
    scripts(contest, ridge="train(model, view=View.PLAIN, only_fold=0)")
    train_scripts(contest, "ridge")
    scripts(contest, ridge="train(model, view=View.PLAIN)")
    assert train_scripts(contest)["ridge"]["created"] == before["created"]


def test_postprocess_changes_the_submission_and_may_not_spoil_it(contest):
    regression(contest, lambda table: table["x1"])
    scripts(contest, ridge="train(model, view=View.PLAIN)")
    train_scripts(contest)
    script = "from foldstack import stack\nstack(trials=0, postprocess=lambda table: {})"
    write(contest, "src/90_stack.py", script.format("table.assign(y=table['y'].clip(0))"))
    finish(contest)
    good = read(contest.folder / "submissions/submission.csv")
    assert good["y"].astype(float).min() == 0
    write(contest, "src/90_stack.py", script.format("table[1:]"))
    with pytest.raises(InputError, match="postprocess"):
        finish(contest)
    assert read(contest.folder / "submissions/submission.csv").equals(good)


def test_extra_rows_are_weighted_and_never_scored(contest):
    train = regression(contest, settings='folds = 5\nextra = "original.csv"\nextra_weight = 0.25\n')
    rows(120, seed=5).assign(y=10.0).drop(columns=["id", "x2"]).to_csv(
        contest.folder / "input/original.csv", index=False
    )
    mean = "def model(x, y, x_new, sample_weight): return np.full(len(x_new), np.average(y, weights=sample_weight))\n"
    scripts(contest, mean=f"{mean}train(model, view=View.PLAIN, refit=True)")
    train_scripts(contest)
    assert len(saved(contest, "mean")) == len(train)
    assert saved(contest, "mean").mean() == pytest.approx((0.8 * train["y"].sum() + 300) / (240 + 30), abs=0.01)
    assert saved(contest, "mean", "test")[0] == pytest.approx((train["y"].sum() + 300) / (300 + 30), abs=1e-4)


@pytest.mark.parametrize(
    ("change", "leaks"),
    [
        (lambda copy: copy.assign(id=copy["id"] + 9000), False),
        (lambda copy: copy.drop(columns=["id", "x2"]), False),
        (lambda copy: copy.astype({"x1": "float32"}).round({"x2": 9}), False),
        (lambda copy: copy.assign(x1=copy["x1"] + 0.002), True),  # the control: no longer the same rows
    ],
)
def test_extra_rows_that_repeat_a_validation_row_do_not_leak(contest, change, leaks):
    train = regression(contest, settings='extra = "original.csv"\n')
    change(train).to_csv(contest.folder / "input/original.csv", index=False)
    write(contest, "src/20_nearest.py", NEAREST)
    assert (train_scripts(contest)["nearest"]["cv_score"] > 0) == leaks


def test_a_side_table_is_joined_and_a_change_to_it_is_noticed(contest):
    sizes = pd.DataFrame({"shop": range(200), "size": np.random.default_rng(2).normal(size=200)})
    regression(contest, lambda table: table["shop"].map(sizes["size"]), shop=np.arange(400) * 7 % 200)
    sizes.to_csv(contest.folder / "input/shops.csv", index=False)
    join = "def add_features(rows): return rows.merge(foldstack.read_input('shops.csv'), on='shop', how='left')"
    write(contest, "src/features.py", f"import foldstack\n{join}")
    scripts(contest, ridge="train(model, view=View.PLAIN)")
    first = train_scripts(contest)["ridge"]
    assert first["cv_score"] > 0.9
    write(contest, "input/unrelated.csv", "a,b\n1,2\n")
    assert train_scripts(contest)["ridge"]["fingerprint"] == first["fingerprint"]
    sizes.assign(size=sizes["size"].to_numpy()[::-1]).to_csv(contest.folder / "input/shops.csv", index=False)
    assert train_scripts(contest)["ridge"]["cv_score"] < 0.2


@pytest.mark.parametrize("has_signal", [True, False])
def test_target_features_learn_what_is_there_and_nothing_else(contest, has_signal):
    effects = np.random.default_rng(2).normal(size=40)
    regression(contest, (lambda table: effects[table["shop"]]) if has_signal else None, shop=np.arange(400) % 40)
    features = """
    def add_target_features(known, y, rows):
        by_shop, by_row = (rows[name].map(y.groupby(known[name]).mean()).fillna(0) for name in ("shop", "x1"))
        return {"by_shop": by_shop, "by_row": by_row}
    """
    write(contest, "src/features.py", features)
    scripts(contest, ridge="train(model, view=View.PLAIN)")
    score = train_scripts(contest)["ridge"]["cv_score"]
    assert score > 0.8 if has_signal else score < 0.05


def test_a_scripts_own_features_touch_only_its_model(contest):
    regression(contest, lambda table: table["x1"] * table["x2"] + table["x1"])
    product = "features=lambda rows: rows.assign(both=rows['x1'] * rows['x2'])"
    call = "train(model, view=View.PLAIN, {})"
    scripts(contest, plain=call.format(""), more=call.format(product), less=call.format("drop='x1'"))
    first = train_scripts(contest)
    assert first["less"]["cv_score"] < 0.1 < first["plain"]["cv_score"] < 0.9 < first["more"]["cv_score"]
    scripts(contest, more=call.format(product.replace("*", "+")))
    second = train_scripts(contest)
    assert [name for name in first if first[name]["fingerprint"] != second[name]["fingerprint"]] == ["more"]


def test_a_second_level_sees_its_parent_and_stays_honest_on_noise(contest):
    regression(contest, count=1100)
    write(contest, "src/20_nearest.py", NEAREST)
    echo = "def model(x, y, x_new): return x_new['oof:nearest:y']\n"
    scripts(
        contest,
        echo=f"{echo}train(model, view=View.RAW, stack_on='nearest')",
        above="train(model, view=View.PLAIN, stack_on=['nearest', 'echo'])",
    )
    records = train_scripts(contest)
    for part in ("oof", "test"):
        np.testing.assert_allclose(saved(contest, "echo", part), saved(contest, "nearest", part), rtol=1e-6)
    assert records["above"]["cv_score"] < 0.02 and finish(contest)["cv_score"] < 0.02

    write(contest, "src/20_nearest.py", NEAREST.replace("argmin", "argmax"))
    train_scripts(contest, "nearest")
    assert finish(contest)["models"] == ["nearest"]


@pytest.mark.parametrize("metric", ["rmse", "rmsle"])
def test_parents_columns_are_in_the_targets_units(contest, metric):
    regression(contest, lambda table: 1000 * np.exp(table["x1"]))
    write(contest, "competition.toml", f'metric = "{metric}"\nfolds = 3')
    write(contest, "src/20_nearest.py", NEAREST)
    to_fitted_scale = "np.log1p" if metric == "rmsle" else ""
    echo = f"def model(x, y, x_new): return {to_fitted_scale}(x_new['oof:nearest:y'])\n"
    scripts(contest, echo=f"{echo}train(model, stack_on='nearest')")
    train_scripts(contest)
    np.testing.assert_allclose(saved(contest, "echo"), saved(contest, "nearest"), rtol=1e-5)
    expected = saved(contest, "nearest", "test")[:, 0]
    for view in (None, foldstack.View.RAW, foldstack.View.ENCODED, foldstack.View.SCALED):
        column = foldstack.load_features("echo", view=view, folder=contest.folder).loc["test", "oof:nearest:y"]
        assert np.allclose(column, expected, rtol=1e-5) == (view is not foldstack.View.SCALED)

    foldstack.load_competition(contest.folder, exclude=["nearest"])
    finish(contest)
    again = foldstack.predict(contest.folder / "input/test.csv", folder=contest.folder, jobs=1)
    np.testing.assert_allclose(again["y"], pd.read_csv(contest.folder / "submissions/submission.csv")["y"], rtol=1e-5)


def test_ids_are_text_everywhere_and_the_folds_suit_scikit_learn(contest):
    from sklearn.dummy import DummyRegressor
    from sklearn.model_selection import cross_val_predict

    regression(contest, settings="folds = 3\n", id=[f"{number:04}" for number in range(400)])
    scripts(contest, mean="def model(x, y, x_new): return np.full(len(x_new), y.mean())\ntrain(model)")
    train_scripts(contest)
    competition, folds = foldstack.load_competition(contest.folder), foldstack.load_folds(contest.folder)
    theirs = cross_val_predict(DummyRegressor(), competition.train, competition.y[:, 0], cv=folds.splits())
    np.testing.assert_allclose(theirs, saved(contest, "mean")[:, 0])

    finish(contest)
    features = foldstack.load_features(fold=None, folder=contest.folder)
    oof, test = (pd.read_parquet(contest.folder / f"oof/mean/{part}.parquet")["id"] for part in ("oof", "test"))
    fold_file = pd.read_csv(contest.folder / "oof/folds.csv", dtype={"id": str})["id"]
    predicted = foldstack.predict(contest.folder / "input/test.csv", folder=contest.folder, jobs=1)["id"]
    for ids in (competition.train_ids, features.loc["train"].index, oof, fold_file):
        assert list(ids) == [f"{number:04}" for number in range(300)]
    for ids in (competition.test_ids, features.loc["test"].index, test, predicted):
        assert list(ids) == [f"{number:04}" for number in range(300, 400)]


def test_training_from_python_keeps_its_features_for_new_rows(contest):
    regression(contest, lambda table: table["x1"] ** 2)

    def model(x, y, x_new):
        return x_new["square"]

    def features(rows):
        return rows.assign(square=rows["x1"] ** 2)

    foldstack.train(model, name="square", view=foldstack.View.RAW, features=features, folder=contest.folder, jobs=1)
    finish(contest)
    new = write(contest, "new.csv", "id,x1,x2\nfresh,3,0\n")
    assert foldstack.predict(new, folder=contest.folder, jobs=1)["y"][0] == pytest.approx(9, abs=0.3)


# A row's nearest training row often has that very row as its own nearest, so its prediction holds the row's target.
PRYING = """
def model(x, y, x_new):
    ours, theirs = (part[["x1", "x2"]].to_numpy() for part in (x, x_new))
    return x["oof:PARENT:y"].to_numpy()[np.abs(theirs[:, None] - ours).sum(axis=2).argmin(axis=1)]

train(model, view=View.RAW, stack_on="PARENT")
"""


@pytest.mark.parametrize("folds", [2, 3, 7])
def test_upper_levels_cannot_read_a_validation_target_out_of_their_parents(contest, folds):
    regression(contest, settings=f"folds = {folds}\ntrust = ['given']\n", count=900)
    write(contest, "src/20_nearest.py", NEAREST)
    echo = "def model(x, y, x_new): return x_new['oof:nearest:y']\ntrain(model, view=View.RAW, stack_on='nearest')"
    scripts(contest, echo=echo, second=PRYING.replace("PARENT", "nearest"), third=PRYING.replace("PARENT", "echo"))
    train_scripts(contest)
    # The control: the same predictions from elsewhere, where there is no model to fit again.
    shutil.copytree(
        contest.folder / "oof/nearest", contest.folder / "oof/given", ignore=shutil.ignore_patterns("[!ot]*")
    )
    scripts(contest, leaky=PRYING.replace("PARENT", "given"))
    train_scripts(contest, "leaky")
    y = foldstack.load_competition(contest.folder).y[:, 0]
    second, third, leaky = (np.corrcoef(saved(contest, name)[:, 0], y)[0, 1] for name in ("second", "third", "leaky"))
    assert max(second, third) < 0.12 and leaky > 0.3


def test_external_predictions_are_a_feature_only_once_they_are_trusted(contest, capsys):
    train = regression(contest, settings="folds = 2\n")
    foldstack.save_predictions("given", train["x1"].to_numpy(), np.zeros(100), contest.folder)
    has_column = "def model(x, y, x_new): return np.full(len(x_new), 'oof:given:y' in x)\n"
    scripts(contest, top=f"{has_column}train(model, view=View.RAW, stack_on='given')")
    assert train_scripts(contest)["top"]["stack_on"] == [] and not saved(contest, "top").any()
    advice = capsys.readouterr().out.split(" add ")[1].split(" to competition.toml")[0]
    with pytest.raises(InputError, match="its baseline given is external"):
        foldstack.train(lambda x, y, x_new: 0, name="rest", baseline="given", folder=contest.folder, jobs=1)

    settings = (contest.folder / "competition.toml").read_text()
    write(contest, "competition.toml", settings + advice)
    assert train_scripts(contest)["top"]["stack_on"] == ["given"] and saved(contest, "top").all()
    assert "optimistic" in capsys.readouterr().out
    write(contest, "competition.toml", settings)
    assert train_scripts(contest)["top"]["stack_on"] == []


def test_a_run_with_a_budget_reaches_the_second_level(contest):
    regression(contest, lambda table: table["x1"], settings="folds = 3\n")
    scripts(contest, first="train(model, view=View.PLAIN)", second="train(model, view=View.PLAIN, stack_on='first')")
    competition = foldstack.load_competition(contest.folder)
    queue = ScriptQueue(competition.folder, Scripts.find(competition.folder, None))
    queue.start((), "cpu")
    with Trainer(competition, ensure_folds(competition), ComputeOptions(jobs=1)) as trainer:
        end = time.monotonic() + 60
        training = BudgetedTraining(trainer, queue, lambda _: 0 if "second" in trainer.records else end, bool, False)
        training.run()
    assert trainer.records["second"]["cv_score"] > 0.9
