"""Every shipped script passes the same checks on every kind of target, through the real CV loop."""

import numpy as np
import pandas as pd
import pytest
from helpers import Contest, rows, split
from hypothesis import given
from hypothesis import strategies as st

from foldstack import InputError, load_competition
from foldstack.budget.costs import cost_model
from foldstack.core.folder import TEMPLATE, Folder
from foldstack.core.scripts import numbered_scripts
from foldstack.features.dataset import build_dataset
from foldstack.folds.fold_file import ensure_folds
from foldstack.metrics.losses import Loss
from foldstack.models import GaussianProcess, LightGBM
from foldstack.models.base import FitContext, LabelledRows
from foldstack.parallel.jobs import Job, WorkerContext
from foldstack.training.cv import Terms, advised_steps, cross_validate, is_starved
from foldstack.training.fit import FoldResult
from foldstack.training.lines import _Draw
from foldstack.training.spec import is_model_script, make_recipe, read_recipe

SHIPPED = Folder(TEMPLATE)
RECIPES = [read_recipe(SHIPPED, path) for path in numbered_scripts(SHIPPED).values() if is_model_script(path)]
RECIPES = [recipe for recipe in RECIPES if recipe.model.runs_by_default]
TARGETS = {
    "auc": lambda t: t.x1 > 0,
    "accuracy": lambda t: np.where(t.index == 5, "rare", pd.cut(t.x1, [-9, -0.5, 0.5, 9], labels=list("abc"))),
    "r2": lambda t: 1000 + 50 * t.x1,
}


@pytest.fixture(scope="module", params=TARGETS)
def problem(request, tmp_path_factory):
    contest = Contest(tmp_path_factory.mktemp("contract"))
    table = rows(500).assign(shop=np.resize(["a", "b", "c", "d", "e", ""], 500), x2=lambda t: t.x2.mask(t.x2 > 1))
    contest.write(*split(table.assign(y=TARGETS[request.param])))
    competition = load_competition(contest.folder, metric=request.param, folds=3)
    frame = pd.concat([competition.train, competition.test], ignore_index=True)
    return competition, build_dataset("key", competition, ensure_folds(competition), frame, True, None)


def outcome_of(recipe, competition, data):
    context = WorkerContext(1, "cpu", competition.folder.cache, print)
    steps, results = cross_validate(recipe, data, Terms(Job(print, None, ()))), None
    while True:
        try:
            jobs = steps.send(results)
        except StopIteration as stop:
            return stop.value
        results = [job.function(context, data, *job.args) for job in jobs]


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.name)
def test_a_shipped_script_learns(recipe, problem):
    competition, data = problem
    outcome = outcome_of(recipe, competition, data)
    assert competition.metric.score(competition.target, competition.y, outcome.oof) > 0.55
    assert outcome.test.shape == (100, len(competition.target.outputs))
    if competition.metric.name == "accuracy":
        assert np.allclose(outcome.test.sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("recipe", {type(r.model): r for r in RECIPES}.values(), ids=lambda recipe: recipe.name)
@pytest.mark.parametrize("problem", ["auc"], indirect=True)
def test_settings_from_a_familys_space_train_to_the_same_bytes_twice(recipe, problem):
    model = cost_model(recipe.model.changed(**recipe.model.space(_Draw(np.random.default_rng(0))))).with_effort(0.3)
    first, second = (outcome_of(make_recipe(None, model, "drawn"), *problem) for _ in range(2))
    assert first.oof.tobytes() == second.oof.tobytes() and first.test.tobytes() == second.test.tobytes()


@pytest.mark.parametrize("problem", ["auc"], indirect=True)
def test_a_misspelt_lightgbm_parameter_is_refused(problem):
    with pytest.raises(InputError, match="Did you mean .num_lea"):
        outcome_of(make_recipe(None, LightGBM(num_leafs=9), "typo"), *problem)


@pytest.mark.parametrize("problem", ["auc"], indirect=True)
def test_a_rows_prediction_comes_from_a_model_that_never_saw_it(problem):
    def recalls(x, y, x_new):
        return x_new.x1.isin(x.x1).to_numpy(float)

    assert not outcome_of(make_recipe(None, recalls, "recalls"), *problem).oof.any()


@pytest.mark.parametrize("name", ["gbm", "svm", "catboost", "lgbm"])
def test_a_late_column_and_rows_that_weigh_nothing(contest, name):
    table = rows(700).assign(day=np.arange(700) // 5, y=lambda t: pd.cut(t.x1, [-9, -0.5, 0.5, 9], labels=list("abc")))
    weightless = table.day.between(70, 100) | ((table.y == "c") & (table.day < 70))
    contest.write(*split(table.assign(x2=table.x2.where(table.day > 90), w=1 - weightless)))
    competition = load_competition(contest.folder, metric="accuracy", weight="w", folds=4)
    frame = pd.concat([competition.train, competition.test], ignore_index=True)
    data = build_dataset("key", competition, ensure_folds(competition), frame, True, None)
    outcome = outcome_of(next(recipe for recipe in RECIPES if recipe.name == name), competition, data)
    assert (outcome.test.argmax(axis=1) == table.y.cat.codes[600:]).mean() > 0.6


def test_steps_come_from_the_mean_of_the_advisers_curves():
    advisers = [FoldResult(b"", [[5, 3, 4]]), FoldResult(b"", [[5, 4, 2, 3, 6]])]
    assert advised_steps(advisers) == [3]


def test_one_creeping_curve_does_not_outvote_the_others():
    stopped, creeping = FoldResult(b"", [[5, 3, 4]]), FoldResult(b"", [list(np.linspace(5, 0, 5000))])
    assert advised_steps([stopped, stopped, stopped, creeping]) == [2]


@pytest.mark.parametrize("problem", ["r2"], indirect=True)
def test_a_gaussian_process_finds_the_column_that_matters(problem):
    outcome = outcome_of(make_recipe(None, GaussianProcess(), "process"), *problem)
    assert outcome.importances["x1"] > 0.7
    assert np.abs(outcome.oof - problem[0].y).mean() < 2  # of a spread of 50


@given(st.integers(0, 1000), st.integers(2, 40), st.sampled_from([0, 2, 3]), st.sampled_from([0, 1, 30]))
def test_a_gaussian_process_takes_few_rows_and_equal_ones(seed, count, classes, spread):
    rng = np.random.default_rng(seed)
    x = (rng.integers(0, 2, (count, 3)) * spread).astype(np.float32)
    y = np.arange(count) % classes if classes else rng.normal(size=count)
    context = FitContext(LabelledRows(x, y.astype(float), None), None, classes, Loss.SQUARED, {}, seed, iterations=1)
    found = GaussianProcess(updates=8).fit(context).fitted.predict(x)
    assert np.isfinite(found).all() and (not classes or 0 < found.min() <= found.max() < 1)


def test_only_a_fold_that_the_clock_stopped_far_too_soon_is_starved():
    advisers = [FoldResult(b"", [[9, 5, 2.1, 2, 2.2]])]
    assert is_starved(FoldResult(b"", iterations=[2], timed_out=True), advisers)
    assert not is_starved(FoldResult(b"", iterations=[3], timed_out=True), advisers)
    assert not is_starved(FoldResult(b"", iterations=[2]), advisers)


@given(st.integers(0, 1000), st.sampled_from([0, 2, 3]), st.integers(1, 70), st.sampled_from([1, 500]))
def test_lightgbm_predicts_in_passes_what_its_library_predicts_at_once(seed, classes, rounds, smallest_leaf):
    import lightgbm

    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(80, 3)), np.arange(80) % classes if classes else rng.normal(size=80)
    context = FitContext(LabelledRows(x, y, None), None, classes, Loss.SQUARED, {}, seed)
    fitted = LightGBM(n_estimators=70, min_data_in_leaf=smallest_leaf).fit(context).fitted.truncated(rounds)
    assert np.allclose(fitted.predict(x), lightgbm.Booster(model_str=fitted.text).predict(x, num_iteration=rounds))
