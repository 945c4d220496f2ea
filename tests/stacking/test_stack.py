import json
import time
from dataclasses import replace

import numpy as np
import pytest
from helpers import Contest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from simulated import Simulation, sigmoid

from foldstack import InputError, load_competition, load_predictions
from foldstack.budget.policy import Budget
from foldstack.commands.stack import last_stage
from foldstack.stacking import quick_blend
from foldstack.stacking.families import BUILT_IN
from foldstack.stacking.fitted import load_stack
from foldstack.stacking.nested import Stacker
from foldstack.stacking.scores import Scores
from foldstack.stacking.search import TrialBudget
from foldstack.stacking.space import Space

FAMILIES = [model.name for model in BUILT_IN]
EVERY_FAMILY = Space.parse({"family": CategoricalDistribution(FAMILIES), "shrink": FloatDistribution(1, 99)})


def run(simulation, call=None, budget=None):
    if call:
        (simulation.folder / "src").mkdir(exist_ok=True)
        imports = "from foldstack import stack\nfrom foldstack.stacking import Family\n"
        (simulation.folder / "src/90_stack.py").write_text(imports + call)
    return last_stage(simulation.competition, simulation.folds, budget).to_dict()


def saved_stack(simulation):
    return load_stack(simulation.competition.folder)


def blended(simulation, rows=slice(None)):
    stack, saved = saved_stack(simulation), load_predictions(simulation.folder)
    predictions = {name: saved.test[saved.names.index(name)][rows] for name in stack.needs}
    return stack.predict(predictions, simulation.competition.test.iloc[rows])


@pytest.mark.parametrize(
    "task, metric",
    [
        ("binary", "auc"),
        ("binary", "f1"),
        ("multiclass", "logloss"),
        ("multiclass", "accuracy"),
        ("multiclass", "map@3"),
        ("multilabel", "auc"),
        ("ordinal", "qwk"),
        ("regression", "mae"),
        ("binary", "gini"),
        ("binary", "average_precision"),
        ("binary", "balanced_logloss"),
        ("multilabel", "micro_f1"),
        ("regression", "spearman"),
        ("regression", "gini"),
        ("skewed", "rmsle"),
        ("skewed", "mape"),
        ("multitarget", "rmse"),
    ],
)
def test_the_stack_beats_every_model_on_hidden_rows(contest, task, metric):
    simulation = Simulation(contest, task, metric, hidden=4000)
    models = simulation.save_models()
    record = run(simulation)
    assert record["models"] == ["m0", "m1", "m2", "m3"] and record["best_single"] != "m3"
    assert record["gain"] > 0 and record["weights"]["m0"] > 3 * record["weights"]["m3"]
    assert simulation.hidden_error(blended(simulation)) < min(map(simulation.hidden_error, models))
    assert simulation.submission().id.tolist() == simulation.test.id.tolist()


def test_the_booster_finds_which_model_to_trust_where(contest):
    simulation = Simulation(contest, "regression", "rmse", rows=3000)
    left = simulation.table[["x"]].to_numpy() < 0
    simulation.save("left", np.where(left, simulation.model(0.1), simulation.model(1)))
    simulation.save("right", np.where(left, simulation.model(1), simulation.model(0.1)))
    run(simulation, "stack({'family': Family.LINEAR}, trials=1)")
    linear = simulation.hidden_error(blended(simulation))
    assert run(simulation, "stack({'family': Family.BOOSTER, 'passthrough': True}, trials=1)")["method"] == "booster"
    assert simulation.hidden_error(blended(simulation)) < 0.95 * linear
    assert np.allclose(blended(simulation, [5]), simulation.submission().y[5])


@pytest.mark.parametrize("timed", [False, True])
def test_a_folds_own_targets_reach_neither_its_blend_nor_its_decision_rule(contest, timed):
    options = {"columns": {"day": np.arange(700) // 5}, "time": "day"} if timed else {}
    simulation = Simulation(contest, "binary", "f1", rows=600, hidden=100, **options)
    simulation.save_models((1, 1, 9, 9))  # the plain mean, which ignores the targets, must not win
    folds, oof = simulation.folds, load_predictions(simulation.folder).oof
    fold = folds.labels == 3
    unseen = folds.labels >= 3 if timed else fold

    def outcome(y):
        competition = replace(simulation.competition, y=y)
        space = EVERY_FAMILY.filtered(lambda model: not model.is_slow)
        return Stacker(competition, folds, oof, TrialBudget(space, 8)).nested_predictions(), competition

    y = simulation.competition.y
    (before, original), (after, changed) = outcome(y), outcome(np.where(unseen[:, None], 1 - y, y))
    assert np.array_equal(before[fold], after[fold])
    assert np.array_equal(Scores(original, folds, before).labels[fold], Scores(changed, folds, before).labels[fold])
    assert not np.allclose(before[folds.labels == 4], after[folds.labels == 4])  # the change itself was felt
    assert np.array_equal(np.isnan(before[:, 0]), ~folds.scored)


def test_useless_models_score_at_chance(contest):
    simulation = Simulation(contest, rows=1000, hidden=10)
    for number in range(50):
        simulation.save(f"guess{number}", simulation.rng.random((1010, 1)))
    record = run(simulation)
    assert record["cv_score"] < 0.535 < max(record["model_scores"].values())


def test_sixty_near_duplicates_on_few_rows_do_not_overfit(contest):
    simulation = Simulation(contest, "binary", "logloss", rows=1000, hidden=5000)
    common = simulation.signal + simulation.rng.normal(0, 0.5, simulation.signal.shape)
    models = [simulation.save(f"m{n}", sigmoid(simulation.rng.normal(common, n % 3 / 10))) for n in range(60)]
    run(simulation)
    assert simulation.hidden_error(blended(simulation)) < 1.005 * simulation.hidden_error(np.mean(models, axis=0))


def test_a_model_that_needs_no_help_is_submitted_alone(contest):
    simulation = Simulation(contest, "regression", "rmse")
    exact = simulation.save("exact", simulation.model(0))
    simulation.save("poor", simulation.model(5))
    assert run(simulation)["method"] == "best single"
    assert list(saved_stack(simulation).needs) == ["exact"]
    assert np.allclose(simulation.submission().y, exact[simulation.rows :, 0])


@pytest.mark.parametrize("task, metric", [("binary", "logloss"), ("multiclass", "logloss"), ("regression", "mae")])
def test_constant_hard_and_wild_models_do_no_harm(contest, task, metric):
    simulation = Simulation(contest, task, metric)
    good = simulation.save("good", simulation.model(0.5))
    simulation.save("twin", good)
    simulation.save("constant", np.full_like(good, good.mean()))
    simulation.save("hard", simulation.model(2).round() if task != "regression" else simulation.model(1e7))
    run(simulation)
    assert simulation.hidden_error(blended(simulation)) < 1.01 * simulation.hidden_error(good)


def test_row_weights_decide_which_model_counts(contest):
    heavy = np.arange(2500) % 2 == 0
    simulation = Simulation(contest, "regression", "mae", columns={"w": np.where(heavy, 50, 1)}, weight="w")
    for name, rows in {"heavy": heavy, "light": ~heavy}.items():
        simulation.save(name, np.where(rows[:, None], simulation.model(0.1), simulation.model(1)))
    assert run(simulation)["weights"]["heavy"] > 0.85


def test_many_folds_are_all_scored(contest):
    simulation = Simulation(contest, folds=25)
    simulation.save_models()
    assert len(run(simulation, "stack(trials=1, space={})")["fold_scores"]) == 25


def test_a_rerun_changes_nothing_and_a_refit_gives_the_same_bytes(contest):
    simulation = Simulation(contest)
    simulation.save_models()
    folder = simulation.competition.folder
    first, written = run(simulation), folder.submission.stat().st_mtime_ns
    assert run(simulation)["id"] == first["id"] and folder.submission.stat().st_mtime_ns == written
    folder.submission.unlink()
    assert run(simulation)["id"] == first["id"] and folder.submission.exists()


def test_no_submission_is_lost(contest):
    simulation = Simulation(contest)
    simulation.save_models()
    folder = simulation.competition.folder
    run(simulation)
    earlier = folder.submission.read_bytes()
    folder.submission.write_bytes(b"edited by hand")
    simulation.save("new", simulation.model(0.5))
    record = run(simulation)
    kept = {path.read_bytes() for path in folder.earlier_submissions.glob("*.csv")}
    assert kept == {earlier, b"edited by hand", folder.submission.read_bytes()}
    assert json.loads(next(folder.earlier_submissions.glob(f"*{record['id']}.json")).read_text())["models"][-1] == "new"


def test_a_missed_deadline_still_submits_and_a_later_run_makes_up_for_it(contest):
    simulation = Simulation(contest)
    simulation.save_models()
    late = run(simulation, budget=Budget(1, started=time.monotonic() - 9))
    assert late["cut"] == ["its trials after number 0"] and late["gain"] > 0 and len(simulation.submission()) == 1000
    full = run(simulation)
    assert full["cut"] == [] and len(full["trials"]) == 10
    assert last_stage(simulation.competition, simulation.folds, cut=late["cut"]).cv_score == late["cv_score"]
    assert len(last_stage(simulation.competition, simulation.folds, cut=["its trials after number 3"]).trials) == 3


def test_excluded_models_are_named_and_nothing_at_all_is_refused(contest):
    simulation = Simulation(contest)
    simulation.save_models((1, 1))
    run(simulation)
    simulation.competition = load_competition(simulation.folder, exclude=["m0"])
    record = run(simulation)
    assert record["models"] == ["m1"] and list(record["left_out"]) == ["m0"]
    simulation.competition = load_competition(simulation.folder, exclude=["m0", "m1"])
    with pytest.raises(InputError, match="nothing to stack.*m0"):
        run(simulation)


def test_an_implausible_model_is_called_out_and_stacked(contest, capsys):
    simulation = Simulation(contest)
    simulation.save_models()
    simulation.save("leak", 0.1 + 0.8 * simulation.table[["y"]].to_numpy())
    record = run(simulation)
    assert record["suspicious"] == ["leak"] and record["cv_score"] > 0.99
    assert "leak scores implausibly well" in capsys.readouterr().out


def test_postprocess_sees_the_test_rows_and_is_checked(contest):
    simulation = Simulation(contest)
    simulation.save_models()
    run(simulation, "stack({}, 1, lambda table, rows: table.assign(y=rows.x))")
    assert np.allclose(simulation.submission().y, simulation.test.x)
    for function, complaint in {"table[1:]": "999 rows", "None": "return table"}.items():
        with pytest.raises(InputError, match=complaint):
            run(simulation, f"stack({{}}, 1, postprocess=lambda table: {function})")
    assert np.allclose(simulation.submission().y, simulation.test.x)


@pytest.mark.parametrize(
    "space, complaint",
    [({"shrnk": 1}, "Did you mean 'shrink'"), ({"keep": 5}, "at most 1"), ({"family": "lasso"}, "Family.LINEAR")],
)
def test_a_mistake_in_the_space_is_explained(space, complaint):
    with pytest.raises(InputError, match=complaint):
        Space.parse(space)


def test_trials_stay_inside_an_edited_space(contest):
    simulation = Simulation(contest)
    simulation.save_models()
    space = Space.parse({"shrink": IntDistribution(500, 600), "non_negative": False, "keep": 0.5})
    oof = load_predictions(simulation.folder).oof
    for trial in Stacker(simulation.competition, simulation.folds, oof, TrialBudget(space, 5)).fit().trials:
        tried = trial["parameters"]
        assert 500 <= tried["shrink"] <= 600 and tried["non_negative"] is False and tried["keep"] == 0.5


def test_the_quick_blend_rewards_a_model_that_adds_something(contest):
    simulation = Simulation(contest, "skewed", "rmsle")
    first, second, useless = (simulation.model(noise)[: simulation.rows] for noise in (1, 1, 9))
    alone, _ = quick_blend(simulation.competition, simulation.folds, [first])
    together, shares = quick_blend(simulation.competition, simulation.folds, [first, second, useless])
    assert together < 0.8 * alone and shares.sum() == pytest.approx(1) and 0 <= shares[2] < 0.05


def test_the_stack_predicts_the_quantile_that_pinball_scores(contest):
    simulation = Simulation(contest, "regression", "pinball@0.9", hidden=4000)
    simulation.save_models()
    run(simulation)
    assert (simulation.test.y.to_numpy() < simulation.submission().y).mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize(
    "task, metric, units, offset",
    [
        ("regression", "rmse", [1e-12], 0),
        ("regression", "mae", [1e25], 0),
        ("regression", "r2", [0.3], 1.7e9),
        ("skewed", "mape", [1e-9], 0),
        ("multitarget", "r2", [1e-8, 1e8], 0),
    ],
)
def test_the_unit_and_offset_of_the_target_do_not_matter(tmp_path, task, metric, units, offset):
    plain = Simulation(Contest(tmp_path / "plain"), task, metric, rows=600, hidden=100)
    moved = Simulation(Contest(tmp_path / "moved"), task, metric, rows=600, hidden=100, unit=units, offset=offset)
    for number, predictions in enumerate(plain.save_models()):
        moved.save(f"m{number}", predictions * units + offset)
    assert run(moved)["weights"] == pytest.approx(run(plain)["weights"], abs=1e-3)
    expected, found = (each.submission().iloc[:, 1:].to_numpy() for each in (plain, moved))
    assert (np.abs((found - offset) / units - expected) < 1e-3 * expected.std(axis=0)).all()
