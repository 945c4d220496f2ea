"""The arithmetic that is written by hand, against finite differences and the libraries."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import huber, log_softmax

from foldstack.metrics.losses import Loss
from foldstack.models import MLP, FitContext, GaussianProcess, LightGBM, LocalGaussianProcess, mlp, optimisers
from foldstack.models.base import LabelledRows
from foldstack.models.gaussian_process import MIN_NOISE, Kernel

LOSSES = {
    (0, Loss.SQUARED): lambda outputs, y: (outputs - y) ** 2 / 2,
    (0, Loss.ABSOLUTE): lambda outputs, y: huber(mlp.HUBER_DELTA, outputs - y) / mlp.HUBER_DELTA,
    (2, Loss.LOG): lambda outputs, y: np.logaddexp(0, outputs) - y * outputs,
    (3, Loss.LOG): lambda outputs, y: -y * log_softmax(outputs, axis=1),
}


def finite_differences(function, point, step=1e-6):
    return np.array(
        [(function(point + move) - function(point - move)) / (2 * step) for move in step * np.eye(len(point))]
    )


@pytest.mark.parametrize("dropout", [0, 0.3])
@pytest.mark.parametrize(("n_classes", "loss"), LOSSES)
def test_the_nets_gradient(n_classes, loss, dropout):
    rng, sizes = np.random.default_rng(0), (4, 6, 5, 3)
    x, row_weights = rng.normal(size=(9, 4)).astype(np.float32), rng.uniform(0.2, 2, 9)
    targets = (np.eye(3)[np.arange(9) % 3] if n_classes else rng.normal(0, 0.3, (9, 3))).astype(np.float32)
    network = mlp.Network(sizes, dropout, dropout, len(x), rng)
    network.weights += rng.normal(0, 0.2, len(network.weights))  # biases of 0 would put some units on the ReLU's kink
    network.scales[:] = rng.uniform(0.5, 2, network.scales.shape)

    def forward():
        network.rng = np.random.default_rng(1)  # the same dropout masks each time
        return network.forward(x.copy())

    def mean_loss(weights):
        network.layers = mlp._layers(weights, sizes)
        return (LOSSES[n_classes, loss](forward(), targets).sum(axis=1) * row_weights).mean()

    context = FitContext(LabelledRows(x, targets), n_classes=n_classes, loss=loss)
    network.backward(mlp.loss_gradient(forward(), targets, row_weights, context))
    expected = finite_differences(mean_loss, network.weights.astype(float))
    assert np.abs(expected).max() > 0.01
    assert np.allclose(network.gradient, expected, atol=1e-5)

    def loss_with_scales(scales):
        network.scales = scales[:, None]
        return mean_loss(network.weights.astype(float))

    expected = finite_differences(loss_with_scales, network.scales[:, 0].astype(float))
    assert np.allclose(network.scale_gradient[:, 0], expected, atol=1e-5)


@given(st.integers(0, 1000), st.integers(1, 40), st.integers(1, 40), st.sampled_from([1e-6, 1, 1e4]))
def test_muons_update_has_the_gradients_directions_and_singular_values_near_one(seed, height, width, unit):
    rng, rank = np.random.default_rng(seed), min(height, width)
    left, right = (np.linalg.qr(rng.normal(size=(size, rank)))[0] for size in (height, width))
    gradient = (unit * left * rng.uniform(0.1, 1, rank)) @ right.T
    in_its_basis = left.T @ optimisers.orthogonalised(gradient.astype(np.float32)) @ right
    assert np.allclose(in_its_basis, np.diag(in_its_basis.diagonal()), atol=0.01)
    assert np.allclose(in_its_basis.diagonal(), 1, atol=0.35)


def test_scaled_inputs_let_the_net_ignore_useless_columns():
    x = np.random.default_rng(0).normal(size=(1500, 60)).astype(np.float32)
    y, errors = (x[:, 0] * x[:, 1]).astype(float), []
    for scale_inputs in (False, True):
        model = MLP(hidden=(32, 32), learning_rate=0.02, optimiser="muon", scale_inputs=scale_inputs)
        fitted = model.fit(FitContext(LabelledRows(x[:1000], y[:1000]))).fitted
        errors.append(np.square(fitted.predict(x[1000:])[:, 0] - y[1000:]).mean())
    assert errors[1] < min(errors[0] / 2, 0.2)


def test_the_optimiser_is_adamw():
    rng, rate, decay = np.random.default_rng(0), 0.01, 0.3
    expected, first, second = rng.normal(size=20), 0, 0
    optimiser = optimisers.AdamW(expected.astype(np.float32), decay)
    for update, gradient in enumerate(rng.normal(size=(100, 20)), 1):
        first = optimisers.BETA_1 * first + (1 - optimisers.BETA_1) * gradient
        second = optimisers.BETA_2 * second + (1 - optimisers.BETA_2) * gradient**2
        step = first / (1 - optimisers.BETA_1**update) / np.sqrt(second / (1 - optimisers.BETA_2**update))
        expected = expected * (1 - rate * decay) - rate * step
        optimiser.step(gradient.astype(np.float32), rate)
    assert np.allclose(optimiser.weights, expected, atol=1e-4)


@pytest.mark.parametrize(("family", "slope"), [(GaussianProcess, 1), (LocalGaussianProcess, 0)])
def test_the_gaussian_process_gradient(family, slope):
    rng = np.random.default_rng(0)
    x, targets, logs = rng.normal(size=(30, 3)), rng.normal(size=(30, 2)), np.array([-1, 0, 0.3, -0.5])

    def log_likelihood(logs):
        distance = np.linalg.norm((x[:, None] - x) * np.exp(logs[:-1]), axis=2)
        covariance = (1 + slope * distance) * np.exp(-distance) + (np.exp(logs[-1]) + MIN_NOISE) * np.eye(len(x))
        variance = (targets * np.linalg.solve(covariance, targets)).mean()
        return -(len(x) * np.log(variance) + np.linalg.slogdet(covariance)[1]) / 2

    gradient = Kernel.from_logs(logs).likelihood_gradient(x, targets, family().covariance)
    assert np.allclose(gradient, finite_differences(log_likelihood, logs), rtol=1e-2, atol=1e-4)


def test_a_gaussian_process_finds_the_column_that_matters():
    x = np.random.default_rng(0).normal(size=(400, 4)).astype(np.float32)
    result = GaussianProcess().fit(FitContext(LabelledRows(x[:300], x[:300, 1].astype(float))))
    assert result.importances[1] > 0.7 * result.importances.sum()
    assert np.abs(result.fitted.predict(x[300:])[:, 0] - x[300:, 1]).mean() < 0.04


def test_local_gaussian_processes_follow_finer_detail_and_join_up():
    x = np.random.default_rng(0).uniform(-1, 1, (4500, 3)).astype(np.float32)
    y = (np.sin(14 * x[:, 0]) * np.sin(14 * x[:, 1])).astype(float)
    context = FitContext(LabelledRows(x[:4000], y[:4000]))
    local, coarse = (
        model.fit(context).fitted for model in (LocalGaussianProcess(region_rows=200), GaussianProcess(centres=200))
    )
    errors = [np.abs(fitted.predict(x[4000:])[:, 0] - y[4000:]).mean() for fitted in (local, coarse)]
    assert len(local.regions) > 50 and errors[0] < min(errors[1] / 2, 0.05)
    assert np.allclose(local.predict(x[4000:])[7], local.predict(x[4007:4008])[0], atol=1e-6)


@pytest.mark.parametrize("model", [GaussianProcess(updates=8), LocalGaussianProcess(region_rows=4, updates=8)])
@given(st.integers(0, 1000), st.integers(2, 40), st.sampled_from([0, 2, 3]), st.sampled_from([0, 1, 30]))
def test_a_gaussian_process_takes_few_rows_and_equal_ones(model, seed, count, n_classes, spread):
    rng = np.random.default_rng(seed)
    x = (rng.integers(0, 2, (count, 3)) * spread).astype(np.float32)
    y = np.arange(count) % n_classes if n_classes else rng.normal(size=count)
    context = FitContext(LabelledRows(x, y.astype(float)), n_classes=n_classes, seed=seed, iterations=1)
    predictions = model.fit(context).fitted.predict(x)
    assert np.isfinite(predictions).all() and (not n_classes or 0 < predictions.min() <= predictions.max() < 1)


@given(st.integers(0, 1000), st.sampled_from([0, 2, 3]), st.integers(1, 70), st.sampled_from([1, 500]))
def test_lightgbm_predicts_in_passes_what_its_library_predicts_at_once(seed, n_classes, rounds, smallest_leaf):
    import lightgbm

    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(80, 3)), np.arange(80) % n_classes if n_classes else rng.normal(size=80)
    context = FitContext(LabelledRows(x, y), n_classes=n_classes, seed=seed)
    fitted = LightGBM(n_estimators=70, min_data_in_leaf=smallest_leaf).fit(context).fitted.truncated(rounds)
    assert np.allclose(fitted.predict(x), lightgbm.Booster(model_str=fitted.text).predict(x, num_iteration=rounds))
