"""Every shipped script passes the same checks on every kind of target, through the real CV loop."""

import numpy as np
import pandas as pd
import pytest
from helpers import Contest, rows, split

from foldstack import InputError, load_competition
from foldstack.competition.fold_file import ensure_folds
from foldstack.compute.jobs import Context, Job
from foldstack.core.folder import TEMPLATE, Folder
from foldstack.core.scripts import numbered_scripts
from foldstack.features.dataset import build_dataset
from foldstack.models import LightGBM
from foldstack.training.cv import Terms, advised_steps, cross_validate
from foldstack.training.fold import FoldResult
from foldstack.training.lines import _Draw
from foldstack.training.recipe import is_model_script, make_recipe, read_recipe

SHIPPED = Folder(TEMPLATE)
RECIPES = [read_recipe(SHIPPED, path) for path in numbered_scripts(SHIPPED).values() if is_model_script(path)]
RECIPES = [recipe for recipe in RECIPES if recipe.model.runs_unasked()]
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
    context = Context(1, "cpu", competition.folder.cache, print)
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
    model = recipe.model.changed(**recipe.model.space(_Draw(np.random.default_rng(0)))).with_effort(0.3)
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
