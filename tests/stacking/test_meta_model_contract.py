"""What every meta-model must do: the built-in ones, scikit-learn's estimators and the manual's example."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import Contest
from optuna.distributions import CategoricalDistribution
from simulated import Simulation
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from foldstack import InputError, load_competition, load_predictions, stack
from foldstack.core.serialization import dumps, loads
from foldstack.stacking import MeanBlend, MetaModel
from foldstack.stacking.families import BUILT_IN
from foldstack.stacking.fitted import FittedStack, load_stack
from foldstack.stacking.nested import Stacker
from foldstack.stacking.search import TrialBudget
from foldstack.stacking.space import Space

TASKS = {"binary": "auc", "multiclass": "logloss", "multilabel": "logloss", "regression": "mae", "multitarget": "rmse"}
CLASSIFIERS = [LogisticRegression(), RidgeClassifier()]
REGRESSORS = [make_pipeline(StandardScaler(), Ridge()), ExtraTreesRegressor(5, min_samples_leaf=10)]


def example(name):
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    return re.search(rf"```python\n(# src/{name}\n.*?)```", page, re.DOTALL)[1]


def example_meta_model():
    variables = {"__name__": "example"}
    exec(example("90_stack.py"), variables)
    return variables["InverseLoss"]()


@pytest.fixture(scope="module", params=TASKS)
def simulation(request, tmp_path_factory):
    columns = {"word": np.resize(["a", "b", None], 900), "day": np.resize(pd.date_range("2020", periods=7), 900)}
    contest = Contest(tmp_path_factory.mktemp(request.param))
    simulation = Simulation(contest, request.param, TASKS[request.param], 600, 300, columns, folds=2)
    simulation.models = simulation.save_models((1, 1, 1))
    return simulation


def fit(simulation, saved, meta, y=None):
    competition = simulation.competition if y is None else replace(simulation.competition, y=y)
    stacker = Stacker(competition, simulation.folds, saved.oof, TrialBudget(Space.parse({}, meta), 0))
    blend, decision = stacker.fit().blend, competition.metric.default_decision(competition.target)
    needs = {name: None for name, weight in zip(saved.names, blend.weights, strict=True) if weight}
    return FittedStack(saved.names, needs, stacker.scale, blend, stacker.passthrough, decision, None)


@pytest.mark.parametrize(
    "meta", [*BUILT_IN, *CLASSIFIERS, *REGRESSORS, example_meta_model()], ids=lambda meta: type(meta).__name__
)
def test_the_contract(simulation, meta):
    saved, test, target = (
        load_predictions(simulation.folder),
        simulation.competition.test,
        simulation.competition.target,
    )
    if meta in CLASSIFIERS and not target.is_classification:
        with pytest.raises(InputError, match="is a classifier"):
            fit(simulation, saved, meta)
        return
    fitted = fit(simulation, saved, meta)
    predictions = dict(zip(saved.names, saved.test, strict=True))
    blended = fitted.predict(predictions, test)

    assert blended.shape == (len(test), len(target.outputs))
    if target.is_classification:
        assert blended.min() >= 0 and blended.max() <= 1
    if target.task == "multiclass":
        assert np.allclose(blended.sum(axis=1), 1)
    constant = np.tile(blended.mean(axis=0), (len(test), 1))
    assert simulation.hidden_error(blended) < simulation.hidden_error(constant)
    if meta in BUILT_IN:
        assert simulation.hidden_error(blended) < 1.05 * max(map(simulation.hidden_error, simulation.models))

    alone = fitted.predict({name: values[7:8] for name, values in predictions.items()}, test[7:8])
    assert np.allclose(alone, blended[7], atol=1e-6)
    assert np.allclose(fit(simulation, saved, meta).predict(predictions, test), blended, rtol=1e-9)
    is_estimator = not isinstance(meta, MetaModel)
    restored = loads(dumps(fitted, allow_pickle=is_estimator), allow_pickle=is_estimator)
    assert np.array_equal(restored.predict(predictions, test), fitted.predict(predictions, test))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("meta", [*BUILT_IN, Ridge(), example_meta_model()], ids=lambda meta: type(meta).__name__)
@pytest.mark.parametrize("simulation", ["multilabel", "multitarget"], indirect=True)
@pytest.mark.parametrize("n_known", [0, 150])
def test_missing_targets_are_masked(simulation, meta, n_known):
    saved, y = load_predictions(simulation.folder), simulation.competition.y.copy()
    y[n_known:, 0] = np.nan

    def blended():
        fitted = fit(simulation, saved, meta, y)
        return fitted.predict(dict(zip(saved.names, saved.test, strict=True)), simulation.competition.test)

    before = blended()
    assert simulation.hidden_error(before) < 1.05 * max(map(simulation.hidden_error, simulation.models))
    if simulation.competition.target.is_classification and getattr(meta, "name", "") not in ("rank mean", "booster"):
        saved.oof[0, n_known:, 0] = 1 - saved.oof[0, n_known:, 0]
        assert np.allclose(blended(), before, atol=0.01)


def test_an_estimator_gets_the_nested_score_and_is_what_is_submitted(contest):
    simulation = Simulation(contest, rows=600, hidden=100)
    simulation.save_models()
    record = stack(meta=LogisticRegression(C=10), folder=simulation.folder)
    saved, y = load_predictions(simulation.folder), simulation.train.y
    x, nested = saved.oof[:, :, 0].T.astype(float), np.empty(600)
    for fold in range(simulation.folds.count):
        train, valid = simulation.folds.split(fold)
        nested[valid] = LogisticRegression(C=10).fit(x[train], y[train]).predict_proba(x[valid])[:, 1]
    competition = simulation.competition
    assert record["cv_score"] == pytest.approx(
        competition.metric.score(competition.target, competition.y, nested[:, None]), abs=1e-4
    )
    expected = LogisticRegression(C=10).fit(x, y).predict_proba(saved.test[:, :, 0].T)[:, 1]
    assert np.allclose(simulation.submission().y, expected, atol=1e-3)
    assert record["method"] == "LogisticRegression" and record["weights"]["m0"] > record["weights"]["m3"]


def test_an_estimator_that_memorises_scores_noise_at_chance(contest):
    simulation = Simulation(contest, rows=1000, hidden=10)
    for number in range(3):
        simulation.save(f"guess{number}", simulation.rng.random((1010, 1)))
    assert simulation.stack(meta=KNeighborsRegressor(1))["cv_score"] < 0.55


def test_row_weights_reach_an_estimator_or_it_is_refused(contest):
    heavy = np.arange(2500) % 2 == 0
    simulation = Simulation(contest, "regression", "rmse", columns={"w": np.where(heavy, 50, 1)}, weight="w")
    for name, rows in {"heavy": heavy, "light": ~heavy}.items():
        simulation.save(name, np.where(rows[:, None], simulation.model(0.1), simulation.model(1)))
    assert simulation.stack(meta=make_pipeline(StandardScaler(), Ridge()))["weights"]["heavy"] > 0.85
    with pytest.raises(InputError, match="takes no sample_weight"):
        simulation.stack(meta=KNeighborsRegressor())


def test_the_manuals_metric_and_meta_model_run_from_src(contest):
    simulation = Simulation(contest, rows=600, hidden=100)
    simulation.save_models()
    (simulation.folder / "src").mkdir()
    for name in ("f2.py", "90_stack.py"):
        (simulation.folder / "src" / name).write_text(example(name))
    done = contest.cli("stack", "--metric", "f2:score")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Stack: InverseLoss" in done.stdout and "Nested CV f2:score" in done.stdout
    (threshold,) = load_stack(simulation.competition.folder).decision.values
    assert threshold < 0.35  # F2 favours recall


def test_a_metric_like_auc_gets_the_rank_mean_too(contest):
    simulation = Simulation(contest, rows=300, hidden=10)
    simulation.save_models()
    (simulation.folder / "src").mkdir()
    (simulation.folder / "src/mine.py").write_text(
        "from sklearn.metrics import roc_auc_score\nfrom foldstack import metric\n"
        "score = metric(like='auc')(lambda y, p: roc_auc_score(y, p, max_fpr=0.5))"
    )
    for name, is_tried in {"mine:score": True, "logloss": False}.items():
        load_competition(simulation.folder, metric=name)
        trials = stack(folder=simulation.folder)["trials"]
        assert any(trial["parameters"]["family"] == "rank mean" for trial in trials) == is_tried


@dataclass(frozen=True)
class OneModel(MetaModel):
    which: int = 3

    def fit(self, train):
        return MeanBlend(np.eye(4)[self.which])


def test_the_fields_of_a_custom_meta_model_are_searched(contest):
    simulation = Simulation(contest, rows=3000, hidden=10)
    simulation.save_models()
    record = simulation.stack({"which": CategoricalDistribution([3, 0])}, meta=OneModel())
    assert record["parameters"] == {"which": 0} and record["weights"]["m0"] == 1


class WrongShape(OneModel):
    def fit(self, train):
        return MeanBlend(np.full((2, 4), 0.25))


@pytest.mark.parametrize(
    "meta, complaint", [(Ridge, "instance"), ("ridge", "Family.LINEAR"), (WrongShape(), "outputs, rows")]
)
def test_a_wrong_meta_model_is_explained(contest, meta, complaint):
    simulation = Simulation(contest, rows=200, hidden=10)
    simulation.save_models()
    with pytest.raises(InputError, match=complaint):
        simulation.stack(meta=meta)
