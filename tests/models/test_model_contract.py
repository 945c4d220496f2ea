"""Every family, as each shipped script sets it up, passes the same checks on every kind of target."""

import inspect
import runpy
from dataclasses import replace

import numpy as np
import optuna
import pandas as pd
import pytest
from fitting import Problem, explained
from helpers import rows
from sklearn.naive_bayes import GaussianNB

from foldstack import InputError, models
from foldstack.budget.costs import CostModel, cost_model, costs_of
from foldstack.core import serialization
from foldstack.core.folder import TEMPLATE
from foldstack.models import EarlyStopping, FitContext, Fitted, FoldSize, LightGBM, Model, as_model
from foldstack.models.base import LabelledRows
from foldstack.training.fit import predict_saved


def nearest_label(x, y, x_new):
    return y[np.abs(x_new.x1.to_numpy()[:, None] - x.x1.to_numpy()).argmin(axis=1)]


SCRIPTS = [runpy.run_path(str(path)) | {"name": path.stem[3:]} for path in sorted(TEMPLATE.glob("src/[0-4]?_*.py"))]
SHIPPED = {script["name"]: script["model"] for script in SCRIPTS if "model" in script}
# The transformer and the forecasters have their own tests.
MODELS = {name: model for name, model in SHIPPED.items() if model.runs_by_default and not model.forecasts_only}
FAMILIES = {type(model).__name__: model for model in reversed(MODELS.values())}
FAMILIES |= {"Estimator": as_model(GaussianNB()), "Function": as_model(nearest_label)}
STORED_AS_DATA = {"LightGBM", "XGBoost", "CatBoost", "Linear", "MLP", "GaussianProcess", "LocalGaussianProcess"}
TARGETS = {
    "auc": lambda t: t.x1 > 0,
    "accuracy": lambda t: np.where(t.index == 5, "rare", pd.cut(t.x1, [-9, -0.5, 0.5, 9], labels=list("abc"))),
    "r2": lambda t: 1000 + 50 * t.x1,
}
each_family = pytest.mark.parametrize("model", FAMILIES.values(), ids=FAMILIES)
binary_only = pytest.mark.parametrize("problem", ["auc"], indirect=True)


@pytest.fixture(scope="module", params=TARGETS)
def problem(request, tmp_path_factory):
    table = rows(500).assign(shop=np.resize(["a", "b", "c", "d", "e", ""], 500), x2=lambda t: t.x2.mask(t.x2 > 1))
    return Problem.of(tmp_path_factory.mktemp("contract"), table.assign(y=TARGETS[request.param]), request.param)


def test_no_family_is_left_out():
    exported = {name for name in models.__all__ if issubclass(type(getattr(models, name)), type)}
    families = {name for name in exported if issubclass(getattr(models, name), Model)}
    forecasters = {"SeasonalNaive", "ExponentialSmoothing", "GlobalBooster"}
    assert families - {"Model", "Transformer", *forecasters} == set(FAMILIES)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_a_shipped_script_learns(model, problem):
    result = problem.fit(model)
    assert result.test.shape == (100, len(problem.data.target.outputs))
    if result.valid.shape[1] > 1:
        assert np.allclose(result.test.sum(axis=1), 1)
        assert (result.valid.argmax(axis=1) == problem.valid_y()[:, 0]).mean() > 0.7
    else:
        assert explained(problem.valid_y(), result.valid) > 0.55


@each_family
@binary_only
def test_a_fit_is_repeatable_and_its_saved_model_predicts_the_same(model, problem):
    trial = optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).ask()
    model = cost_model(model.changed(**model.space(trial))).with_effort(0.3)
    before = dict(model.parameters)
    first, second = problem.fit(model), problem.fit(model)
    assert first.valid.tobytes() == second.valid.tobytes() and first.test.tobytes() == second.test.tobytes()
    assert model.parameters == before
    assert np.allclose(predict_saved(problem.worker, problem.data, first.model), first.test, atol=1e-6)
    if type(model).__name__ in STORED_AS_DATA:
        assert serialization.loads(first.model, allow_pickle=False).view == model.view


@pytest.mark.parametrize("name", [name for name, model in FAMILIES.items() if model.iterative])
@binary_only
def test_a_truncated_model_is_the_one_that_stopped_there(name, problem):
    model = FAMILIES[name]
    stopped_early = problem.fit(model)
    best = int(np.argmin(stopped_early.curves[0])) + 1
    fixed = problem.fit(model, iterations=[best])
    assert fixed.iterations == [best] and fixed.curves == [[]]
    assert np.allclose(fixed.test, stopped_early.test, atol=1e-6)


@pytest.mark.parametrize("name", [name for name, model in FAMILIES.items() if cost_model(model).interruptible])
@binary_only
def test_a_deadline_stops_an_interruptible_model(name, problem):
    result = problem.fit(FAMILIES[name], seconds=0)
    assert result.timed_out and result.iterations == [1]


@each_family
def test_costs_grow_with_rows_and_with_effort(model):
    costs, small = cost_model(model), FoldSize(2000, 1000, 20, 1)
    large = replace(small, rows=200_000)
    assert 0 < costs.seconds(small) < costs.seconds(large) and 0 < costs.memory(small) < costs.memory(large)
    assert cost_model(costs.with_effort(0.25)).seconds(large) <= costs.seconds(large)
    assert cost_model(costs.with_effort(4)).seconds(large) >= costs.seconds(large)
    assert costs.with_effort(1).parameters == model.parameters


@pytest.mark.parametrize("model", SHIPPED.values(), ids=SHIPPED)
def test_an_editor_can_complete_and_explain_a_scripts_arguments(model):
    family = next(parent for parent in type(model).__mro__ if "__init__" in vars(parent))
    arguments, documentation = inspect.signature(family).parameters, f"{family.__doc__}{family.__init__.__doc__}"
    assert set(model.parameters) <= set(arguments) or type(model) is models.RandomForest
    assert [name for name in arguments if f"{name}:" not in documentation] == []


def test_only_given_arguments_are_recorded_and_none_is_one_of_them():
    assert LightGBM(num_leaves=8, seed=1).describe() == {"view": "encoded", "num_leaves": 8, "seed": 1}
    assert models.RandomForest("plain", max_features=None).describe() == {"view": "plain", "max_features": None}


@binary_only
def test_a_rows_prediction_comes_from_a_model_that_never_saw_it(problem):
    assert not problem.fit(lambda x, y, x_new: x_new.x1.isin(x.x1).to_numpy(float)).valid.any()


@pytest.mark.parametrize("name", ["gbm", "svm", "catboost", "lgbm"])
def test_a_late_column_and_rows_that_weigh_nothing(tmp_path, name):
    table = rows(700).assign(day=np.arange(700) // 5, y=lambda t: pd.cut(t.x1, [-9, -0.5, 0.5, 9], labels=list("abc")))
    weightless = table.day.between(70, 100) | ((table.y == "c") & (table.day < 70))
    table = table.assign(x2=table.x2.where(table.day > 90), w=1 - weightless)
    problem = Problem.of(tmp_path, table, "accuracy", weight="w", folds=4)
    results = [problem.fit(MODELS[name], fold) for fold in range(problem.data.folds.count)]
    assert (results[-1].test.argmax(axis=1) == problem.test.y.cat.codes).mean() > 0.6


def test_early_stopping_waits_for_its_patience_and_ignores_a_creeping_loss():
    def iterations(losses, **context):
        stopping = EarlyStopping(FitContext(LabelledRows(None, np.empty(0)), **context), patience=3)
        return next(number for number, loss in enumerate(losses, 1) if stopping.should_stop(loss))

    assert iterations([5, 4, 4.5, 3, 3.1, 3.2, 3.3, 1]) == 7
    assert iterations([5, 4, *(4 - 1e-6 * np.arange(1, 50))]) == 5
    assert iterations([None] * 50, iterations=20) == 20


def test_a_family_gets_default_costs_until_it_registers_its_own():
    class Mine(Model):
        pass

    class MineToo(Mine):
        pass

    assert not cost_model(MineToo()).interruptible

    @costs_of(Mine)
    class MyCosts(CostModel):
        interruptible = True

    assert cost_model(MineToo()).interruptible


@binary_only
def test_a_family_written_for_the_earlier_protocol_is_told_how_to_upgrade(problem):
    class Renamed(Model):
        learns_in_steps = True

        def fit(self, lesson):
            return Fitted()

    class Unwrapped(Model):
        def fit(self, context):
            return Fitted()

    with pytest.raises(InputError, match=r"Renamed .*fit\(lesson\), learns_in_steps.*FitResult"):
        as_model(Renamed())
    with pytest.raises(InputError, match="Unwrapped.fit returned a Fitted.*FitResult"):
        problem.fit(Unwrapped())
    with pytest.raises(InputError, match="Lesson is now FitContext"):
        from foldstack.models import Lesson  # noqa: F401


@binary_only
@pytest.mark.parametrize("family", [LightGBM, models.XGBoost, models.CatBoost])
def test_an_automatic_learning_rate_rises_with_the_data(family, problem):
    def rate(count):
        return family(learning_rate="auto").for_data(replace(problem.data, y=np.zeros((count, 1)))).learning_rate

    assert family.auto_rate == rate(1000) == rate(100_000) < rate(4_000_000) <= rate(100_000_000) == 0.3
    assert family(learning_rate=0.01).for_data(problem.data).learning_rate == 0.01
    automatic, given = (problem.fit(family(learning_rate=each)) for each in ("auto", family.auto_rate))
    assert automatic.test.tobytes() == given.test.tobytes()
