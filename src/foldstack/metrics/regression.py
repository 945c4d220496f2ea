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
    mean_of_defined,
    mean_squared_error,
    midranks,
    pinball_loss,
    score_known_cells,
    weighted_mean,
)
from foldstack.metrics.target import Task

REGRESSION_TASKS = (Task.REGRESSION, Task.MULTITARGET)


def rmse(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    return float(np.sqrt(column_means(np.square(y - predictions), weights)).mean())


def rmsle(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    return rmse(LOG1P.forward(y), LOG1P.forward(predictions), weights)


def msle(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    return mean_squared_error(LOG1P.forward(y), LOG1P.forward(predictions), weights)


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
    """A fraction, as in scikit-learn. A target of 0 has no percentage error, and is skipped."""

    def of_nonzero(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
        return weighted_mean(np.abs((y - predictions) / y), weights)

    return score_known_cells(of_nonzero, np.where(y == 0, np.nan, y), predictions, weights)


def nonzero_weights(y: np.ndarray, weights: Weights) -> Weights:
    """No weight for the rows that MAPE skips, which would draw the predictions towards 0."""
    is_scored = np.nan_to_num(y).any(axis=1)
    if is_scored.all():
        return weights
    return is_scored.astype(float) if weights is None else weights * is_scored


def smape(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    """From 0 to 200, as on Kaggle. Predicting 0 for 0 is no error."""
    sizes = np.abs(y) + np.abs(predictions)
    errors = np.divide(np.abs(y - predictions), sizes, out=np.zeros(sizes.shape), where=sizes > 0)
    return 200 * weighted_mean(errors, weights)


def pearson(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    """A constant prediction scores 0. A constant target has no correlation, and is skipped."""
    correlations = []
    for true, predicted in zip(y.T, predictions.T, strict=True):
        if np.ptp(true) == 0:
            continue
        if np.ptp(predicted) == 0:
            correlations.append(0.0)
            continue
        deviations = np.sqrt(_covariance(true, true, weights)) * np.sqrt(_covariance(predicted, predicted, weights))
        correlations.append(_covariance(true, predicted, weights) / deviations if deviations else 0.0)
    return mean_of_defined(correlations)


def spearman(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    y_ranks = np.column_stack([midranks(column, weights) for column in y.T])
    predicted_ranks = np.column_stack([midranks(column, weights) for column in predictions.T])
    return pearson(y_ranks, predicted_ranks, weights)


def gini(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    """Normalised: the area of the Lorenz curve in the predicted order, over that in the true order.

    For a target of 0 and 1 it is 2 * AUC - 1. A constant target is skipped.
    """
    ratios = []
    for true, predicted in zip(y.T, predictions.T, strict=True):
        best = _covariance(true, midranks(true, weights), weights)
        if np.ptp(true) > 0 and best > 0:
            ratios.append(_covariance(true, midranks(predicted, weights), weights) / best)
    return mean_of_defined(ratios)


def _covariance(first: np.ndarray, second: np.ndarray, weights: Weights) -> float:
    pair = np.column_stack([first, second])
    deviations = pair - column_means(pair, weights)
    return weighted_mean(deviations.prod(axis=1, keepdims=True), weights)


_squared = partial(Metric, tasks=REGRESSION_TASKS, greater_is_better=False, loss=Loss.SQUARED)
_absolute = partial(Metric, tasks=REGRESSION_TASKS, greater_is_better=False, loss=Loss.ABSOLUTE)

METRICS = (
    _squared("rmse", rmse, aliases=("root_mean_squared_error", "mcrmse", "mean_columnwise_rmse")),
    _squared("mse", mean_squared_error, aliases=("mean_squared_error",)),
    _squared("rmsle", rmsle, transform=LOG1P, aliases=("root_mean_squared_log_error",)),
    _squared("msle", msle, transform=LOG1P, aliases=("mean_squared_log_error",)),
    _absolute("mae", mean_absolute_error, aliases=("mean_absolute_error",)),
    _absolute("medae", median_absolute_error, is_noisy=True, aliases=("median_absolute_error",)),
    _squared("r2", r2, greater_is_better=True, aliases=("r_squared",)),
    _absolute(
        "mape", mape, transform=SIGNED_LOG1P, weighting=nonzero_weights, aliases=("mean_absolute_percentage_error",)
    ),
    _absolute("smape", smape, transform=SIGNED_LOG1P),
    _absolute(
        "pinball@Q",
        pinball_loss,
        loss=Loss.QUANTILE,
        aliases=("pinball_loss@Q", "mean_pinball_loss@Q", "quantile@Q", "quantile_loss@Q"),
    ),
    _squared("pearson", pearson, greater_is_better=True, aliases=("pearsonr", "pearson_correlation")),
    _squared(
        "spearman", spearman, greater_is_better=True, is_rank_based=True, aliases=("spearmanr", "spearman_correlation")
    ),
    _squared(
        "gini",
        gini,
        tasks=(Task.BINARY, *REGRESSION_TASKS),
        greater_is_better=True,
        is_rank_based=True,
        aliases=("normalized_gini", "normalised_gini", "gini_coefficient"),
    ),
)
