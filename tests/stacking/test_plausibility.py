"""External predictions that have seen their targets are left out, and better models are not."""

import shutil

import numpy as np
import pytest
from helpers import Contest
from simulated import Simulation
from sklearn.linear_model import Ridge

from foldstack import load_competition, load_predictions, stack, train
from foldstack.store.plausibility import check_plausibility

TASKS = {"binary": "accuracy", "multiclass": "logloss", "multilabel": "auc", "skewed": "rmsle", "multitarget": "mae"}


def leaking(simulation):
    """Nearly the answers on train, and pure noise on test."""
    y, rows = simulation.competition.y, simulation.rows
    predictions = simulation.rng.permutation(simulation.model(0))
    answers = np.eye(4)[y[:, 0].astype(int)] if simulation.competition.target.task == "multiclass" else y
    predictions[:rows] = 0.99 * answers + 0.01 * predictions[:rows]
    return predictions


def findings(simulation, unverified, **models):
    oof, test = (
        {name: values[part] for name, values in models.items()} for part in np.s_[: simulation.rows, simulation.rows :]
    )
    return check_plausibility(simulation.competition, simulation.folds.scored, oof, test, unverified)


@pytest.mark.parametrize("task", TASKS)
def test_a_leak_is_found_on_any_scale_and_a_better_model_is_not(contest, task):
    simulation = Simulation(contest, task, TASKS[task], rows=600, hidden=400)
    leak = leaking(simulation)
    models = {"own": simulation.model(0.5), "better": simulation.model(0.35), "leak": leak, "faint": 0.4 + leak / 1e4}
    found = findings(simulation, ["better", "leak", "faint"], **models)
    assert list(found.implausible) == ["leak", "faint"] and not found.suspicious


def test_luck_on_few_rows_is_not_a_leak(contest):
    simulation = Simulation(contest, rows=40, hidden=10)
    pairs = ({"own": simulation.model(1), "mate": simulation.model(1)} for _ in range(100))
    assert sum(bool(findings(simulation, ["mate"], **pair).implausible) for pair in pairs) <= 1


def test_among_external_models_alone_it_takes_a_test_file_that_does_not_match(contest):
    simulation = Simulation(contest, rows=1000)
    good, poor = simulation.model(0), simulation.model(4)
    found = findings(simulation, ["good", "poor"], good=good, poor=poor)
    assert not found.implausible and found.suspicious == ["good"]
    assert list(findings(simulation, ["good", "leak"], good=good, leak=leaking(simulation)).implausible) == ["leak"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """`base` is honest. `middle` builds on the leak, and `top` on `middle`."""
    x = np.random.default_rng(0).normal(0, 1.5, 500)  # the simulation's own signal
    simulation = Simulation(Contest(tmp_path_factory.mktemp("leak")), "regression", "rmse", 400, 100, {"x": x}, folds=2)
    simulation.save("mate", leaking(simulation))
    load_competition(simulation.folder, trust=["mate"])  # or its column would be left out
    for name, parents in {"base": [], "middle": ["mate"], "top": ["middle"]}.items():
        train(Ridge(), name=name, stack_on=parents, folder=simulation.folder)
    load_competition(simulation.folder, trust=[])
    return simulation.folder


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copy")


def test_a_leak_and_all_that_builds_on_it_are_left_out_until_the_advice_is_followed(folder):
    record = stack(folder=folder)
    assert record["models"] == ["base"] and "builds on" in record["left_out"]["top"]
    advice = record["left_out"]["mate"].split("add ")[1].removesuffix(" to competition.toml")
    with (folder / "competition.toml").open("a") as settings:
        settings.write(f"\n{advice}\n")
    assert load_predictions(folder).names == ["base", "mate", "middle", "top"]


def test_excluding_a_leak_does_not_let_in_what_builds_on_it(folder):
    load_competition(folder, exclude=["mate"])
    assert load_predictions(folder).names == ["base"]


def test_a_teammates_own_cv_result_is_believed_until_it_is_edited(folder):
    for name in ("mate", "middle", "top"):
        shutil.rmtree(folder / "oof" / name)
    shutil.move(folder / "oof/base", folder / "oof/theirs")
    train(
        Ridge(),
        name="weak",
        drop=["x"],
        features=lambda frame: frame.assign(z=np.arange(len(frame)) % 7),
        folder=folder,
    )
    saved = load_predictions(folder)
    assert saved.names == ["theirs", "weak"] and not saved.unknown_folds
    with (folder / "oof/theirs/run.json").open("w") as record:
        record.write("{}")
    assert load_predictions(folder).names == ["weak"]
