import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize, nnls
from simulated import Simulation

from foldstack.stacking.families import hill_climb
from foldstack.stacking.inputs import Fold, Scale, spaced_sample
from foldstack.stacking.linear import LinearMetaModel, approximate, non_negative_minimum


@given(st.integers(0, 9999), st.integers(1, 40), st.sampled_from([1, 0.01]))
def test_the_non_negative_minimum_is_scipys(seed, models, difference):
    rng = np.random.default_rng(seed)
    columns, y = rng.normal(rng.normal(size=(80, 1)), difference, (80, models)), rng.normal(size=80)
    assert np.allclose(non_negative_minimum(columns.T @ columns, columns.T @ y), nnls(columns, y)[0], atol=1e-6)


@given(st.integers(0, 9999), st.integers(1, 20))
def test_climbing_is_never_worse_than_the_best_model(seed, models):
    errors = np.random.default_rng(seed).normal(0.3, 1, (models, 50))
    gram = errors @ errors.T
    weights = hill_climb(gram)
    assert weights.sum() == pytest.approx(1) and weights @ gram @ weights <= gram.diagonal().min() + 1e-9


@given(st.integers(0, 500), st.integers(1, 500))
def test_a_sample_repeats_no_row(count, most):
    assert len(set(spaced_sample(np.arange(count), most))) == min(count, most)


@pytest.mark.parametrize(
    "task, metric",
    [
        ("binary", "auc"),
        ("multiclass", "logloss"),
        ("multitarget", "rmse"),
        ("regression", "mae"),
        ("regression", "pinball@0.9"),
        ("regression", "pinball@0.02"),
    ],
)
def test_newton_on_a_sampled_hessian_reaches_the_minimum(contest, task, metric):
    simulation = Simulation(contest, task, metric, rows=3000, hidden=10)
    oof, rows = [simulation.model(noise) for noise in (0.5, 1)], np.arange(3000)
    fold = Fold.of_rows(simulation.competition, Scale.fit(simulation.competition, oof, rows), oof, rows, None)
    settings = LinearMetaModel(shrink=0.1, output_shrink=0.1, non_negative=False)
    approximation = approximate(settings, [fold])
    blend = approximation.minimum(settings, [fold])

    def loss(vector):
        return fold.total_loss(blend.with_vector(vector).predict(fold), approximation.loss)

    assert loss(blend.vector) < minimize(loss, blend.vector, method="Powell", options={"maxiter": 2}).fun + 0.5
