"""The built-in metrics of regression. To add one, write its formula and add a record to `METRICS` below.

A formula takes (y, predictions, weights), where y and predictions are 2-D, and averages over the target's columns.
"""

from functools import partial

import numpy as np

from foldstack.metrics.base import Metric
from foldstack.metrics.losses import (
    LOG1P,
    SIGNED_LOG1P,
    Loss,
    Weights,
    column_means,
    mean_absolute_error,
    mean_squared_error,
    weighted_mean,
)
from foldstack.metrics.target import Task

REGRESSION_TASKS = (Task.REGRESSION, Task.MULTITARGET)
EPSILON = float(np.finfo(np.float64).eps)


def rmse(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    return float(np.sqrt(column_means(np.square(y - predictions), weights)).mean())


def rmsle(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    return rmse(LOG1P.forward(y), LOG1P.forward(predictions), weights)


def median_absolute_error(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    errors = np.abs(y - predictions)
    if weights is None:
        return float(np.median(errors, axis=0).mean())
    return float(np.mean([_weighted_median(column, weights) for column in errors.T]))


def _weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order], dtype=np.float64)
    # The two differ when exactly half the weight lies on each side.
    middle = cumulative.searchsorted(cumulative[-1] / 2 * np.array([1 - 1e-12, 1 + 1e-12]))
    return float(values[order[middle]].mean())


def r2(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    squared_error = column_means(np.square(y - predictions), weights)
    variance = column_means(np.square(y - column_means(y, weights)), weights)
    varies = (variance > 0) & (np.ptp(y, axis=0) > 0)
    # A constant column scores 1 if predicted exactly and 0 otherwise, as in scikit-learn.
    unexplained = np.divide(squared_error, variance, out=np.sign(squared_error), where=varies)
    return float(1 - unexplained.mean())


def mape(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    """A fraction, as in scikit-learn."""
    return weighted_mean(np.abs(y - predictions) / np.maximum(np.abs(y), EPSILON), weights)


def smape(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    """From 0 to 200, as on Kaggle. Predicting 0 for 0 is no error."""
    sizes = np.maximum(np.abs(y) + np.abs(predictions), EPSILON)
    return 200 * weighted_mean(np.abs(y - predictions) / sizes, weights)


_squared = partial(Metric, tasks=REGRESSION_TASKS, greater_is_better=False, loss=Loss.SQUARED)
_absolute = partial(Metric, tasks=REGRESSION_TASKS, greater_is_better=False, loss=Loss.ABSOLUTE)

METRICS = (
    _squared("rmse", rmse, aliases=("root_mean_squared_error", "mcrmse")),
    _squared("mse", mean_squared_error, aliases=("mean_squared_error",)),
    _squared("rmsle", rmsle, transform=LOG1P, aliases=("root_mean_squared_log_error",)),
    _absolute("mae", mean_absolute_error, aliases=("mean_absolute_error",)),
    _absolute("medae", median_absolute_error, is_noisy=True, aliases=("median_absolute_error",)),
    _squared("r2", r2, greater_is_better=True, aliases=("r_squared",)),
    _absolute("mape", mape, transform=SIGNED_LOG1P, aliases=("mean_absolute_percentage_error",)),
    _absolute("smape", smape, transform=SIGNED_LOG1P),
)
