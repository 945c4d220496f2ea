"""The standard error is checked against the spread of many simulated experiments."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy.special import expit

from foldstack.evaluation.paired import PairedTest, with_error
from foldstack.folds.folds import Folds, SplitKind
from foldstack.metrics.builtin import built_in
from foldstack.metrics.target import Target, Task

ROWS, TRIALS = 1500, 100
NUMBER, BINARY = Target(Task.REGRESSION, ("y",)), Target(Task.BINARY, ("y",), ("0", "1"))
SHUFFLED = Folds(np.arange(ROWS) % 5, SplitKind.STRATIFIED)
GROUPS = np.arange(ROWS) % 30
GROUPED = Folds(GROUPS % 5, SplitKind.GROUPED, groups=GROUPS)
TIMES = np.arange(ROWS) // 75
BY_TIME = Folds(TIMES // 4, SplitKind.TIME, times=TIMES.astype(float))


@dataclass
class Labelled:
    """What a comparison reads of a competition."""

    metric: object
    target: Target
    y: np.ndarray
    weights: np.ndarray | None


def compare(metric, target, y, a, b, folds=SHUFFLED, weights=None):
    metric = built_in(metric) if isinstance(metric, str) else metric
    y, a, b = (np.reshape(values, (len(y), -1)).astype(float) for values in (y, a, b))
    test = PairedTest(Labelled(metric, target, y, weights), folds)
    return test.compare([test.scored(a)], [test.scored(b)])


def assert_calibrated(experiment):
    found = [experiment(np.random.default_rng(seed)) for seed in range(TRIALS)]
    typical_error = np.sqrt(np.mean([each.standard_error**2 for each in found]))
    assert 0.8 < typical_error / np.std([each.value for each in found]) < 1.75
    assert np.mean([each.verdict != "noise" for each in found]) <= 0.1


@pytest.mark.parametrize("metric", ["auc", "logloss", "f1", "accuracy"])
def test_equally_good_classifiers(metric):
    def experiment(rng):
        signal = rng.normal(size=ROWS) - 1.5
        a, b = 1 / (1 + np.exp(-signal - 0.5 * rng.normal(size=(2, ROWS))))
        return compare(metric, BINARY, signal + rng.logistic(size=ROWS) > 0, a, b)

    assert_calibrated(experiment)


def test_uneven_weights_and_missing_targets():
    def experiment(rng):
        y, a, b = rng.normal(size=(3, ROWS, 2))
        y[rng.random(ROWS) < 0.3, 1] = np.nan
        return compare("mae", Target(Task.MULTITARGET, ("u", "v")), y, a, b, weights=rng.lognormal(0, 1, ROWS))

    assert_calibrated(experiment)


@pytest.mark.parametrize(("folds", "clusters"), [(GROUPED, GROUPS), (BY_TIME, TIMES)], ids=["groups", "times"])
def test_rows_that_share_their_error(folds, clusters):
    def experiment(rng):
        y, a, b = rng.normal(size=(3, 30))[:, clusters] + 0.1 * rng.normal(size=(3, ROWS))
        return compare("rmse", NUMBER, y, a, b, folds)

    assert_calibrated(experiment)


def test_training_randomness_that_moves_a_whole_fit():
    def experiment(rng):
        quality = rng.uniform(0.5, 1.5, size=(2, 5))[:, SHUFFLED.labels]
        return compare("mae", NUMBER, np.zeros(ROWS), *(quality * rng.normal(size=(2, ROWS))))

    assert_calibrated(experiment)


def test_a_metric_that_is_a_total():
    total = replace(built_in("mae"), formula=lambda y, predictions, weights: np.abs(y - predictions).sum())
    assert_calibrated(lambda rng: compare(total, NUMBER, *rng.normal(size=(3, ROWS))))


def test_many_rows_are_sampled_for_the_same_standard_error():
    y, a, b = np.random.default_rng(0).normal(size=(3, 600_000))
    found = compare("mse", NUMBER, y, a, b, Folds(np.arange(len(y)) % 5, SplitKind.STRATIFIED))
    assert 0.7 < found.standard_error / (np.std((y - a) ** 2 - (y - b) ** 2) / len(y) ** 0.5) < 1.6


@pytest.mark.parametrize("metric", ["rmse", "r2"])
def test_the_verdict_follows_the_metrics_direction(metric):
    y, noise = np.random.default_rng(0).normal(size=(2, ROWS))
    assert compare(metric, NUMBER, y, y + noise, y + 0.8 * noise).verdict == "better"
    assert compare(metric, NUMBER, y, y + 0.8 * noise, y + noise).verdict == "worse"
    assert compare(metric, NUMBER, y, y + noise, y + (1 - 1e-7) * noise).verdict == "noise"  # reliable, but negligible
    assert compare(metric, NUMBER, y, y + noise, y + noise).verdict == "noise"


def test_the_loss_settles_a_close_call_only_in_the_metrics_direction():
    found = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        strong, weak = rng.normal(size=(2, ROWS)) * [[2], [0.6]]
        y, without, full = strong + weak + rng.logistic(size=ROWS) > 0, expit(strong), expit(strong + weak)
        found.append(compare("accuracy", BINARY, y, without, full))
        overconfident = compare("accuracy", BINARY, y, without, expit(9 * (strong + weak)))
        assert overconfident.value == found[-1].value
        assert overconfident.confirmed_by is None or overconfident.value < 0
    settled = [each for each in found if each.confirmed_by == "logloss"]
    assert len(settled) >= 4 and all(each.verdict == "better" and each.value > each.standard_error for each in settled)


def test_a_single_time_gives_no_verdict():
    y, noise = np.random.default_rng(0).normal(size=(2, ROWS))
    found = compare("rmse", NUMBER, y, y + noise, y, Folds(np.zeros(ROWS, int), SplitKind.TIME, times=np.ones(ROWS)))
    assert str(found).endswith("± unknown, noise")


def test_two_digits_of_the_standard_error_are_shown():
    assert with_error(0.0012345, 0.000456) == "+0.00123 ± 0.00046"
    assert with_error(-12345.6, 456) == "-12346 ± 456"
