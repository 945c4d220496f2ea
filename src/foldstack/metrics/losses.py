"""What models are trained on: a loss, and a transform of the target.

Formulas take (y, predictions, weights), where y and predictions are 2-D, and average over the target's columns. They
are not scikit-learn's, which are slow to import and validate their input on each of a search's many calls.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial

import numpy as np

from foldstack.core.serialization import stored_as

Weights = np.ndarray | None
Formula = Callable[[np.ndarray, np.ndarray, Weights], float]

MIN_PROBABILITY = 1e-15  # Kaggle's clip
MAX_LOG = 80.0  # a wild prediction stays finite in float32
SMALL_QUANTILE = 0.01  # of the target's sizes; the very smallest may be an outlier
PURE_LOG_FACTOR = 1000  # log1p(x) is log(x) to a thousandth when x is this large


@stored_as("loss")
class Loss(StrEnum):
    LOG = "log"
    SQUARED = "squared"
    ABSOLUTE = "absolute"
    QUANTILE = "quantile"  # the pinball loss, at the metric's `quantile`


def training_loss(
    loss: Loss, y: np.ndarray, predictions: np.ndarray, weights: Weights = None, quantile: float = 0.5
) -> float:
    """Lower is better. No transform is applied: pass both arrays on the same scale."""
    formulas: dict[Loss, Formula] = {
        Loss.LOG: log_loss,
        Loss.SQUARED: mean_squared_error,
        Loss.ABSOLUTE: mean_absolute_error,
        Loss.QUANTILE: partial(pinball_loss, quantile=quantile),
    }
    return score_known_cells(formulas[loss], y.reshape(len(y), -1), predictions.reshape(len(y), -1), weights)


def score_known_cells(formula: Formula, y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    """Where a row lacks one of several targets, each column is scored on the rows that have it."""
    is_known = ~np.isnan(y)
    if is_known.all():
        return float(formula(y, predictions, weights))
    scores = []
    for column, rows in enumerate(is_known.T):
        row_weights = None if weights is None else weights[rows]
        if rows.any() and (row_weights is None or row_weights.any()):
            scores.append(formula(y[rows, column, None], predictions[rows, column, None], row_weights))
    return mean_of_defined(scores)


def mean_of_defined(scores: Iterable[float]) -> float:
    """Without the NaNs, and NaN if that is all of them."""
    defined = [score for score in scores if not np.isnan(score)]
    return float(np.mean(defined)) if defined else np.nan


def log_loss(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    if is_multiclass(y, predictions):
        row_sums = np.einsum("rc->r", predictions, dtype=np.float64)[:, None]
        likelihoods = true_class_probability(y, predictions) / np.maximum(row_sums, MIN_PROBABILITY)
    else:
        likelihoods = np.abs(1 - y - np.clip(predictions, 0, 1))
    return weighted_mean(-np.log(np.maximum(likelihoods, MIN_PROBABILITY)), weights)


def mean_squared_error(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    return weighted_mean(np.square(y - predictions), weights)


def mean_absolute_error(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    return weighted_mean(np.abs(y - predictions), weights)


def pinball_loss(y: np.ndarray, predictions: np.ndarray, weights: Weights, quantile: float) -> float:
    residuals = y - predictions
    return weighted_mean(np.maximum(quantile * residuals, (quantile - 1) * residuals), weights)


def is_multiclass(y: np.ndarray, predictions: np.ndarray) -> bool:
    return bool(predictions.shape[1] > y.shape[1])


def true_class_probability(y: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    return np.take_along_axis(probabilities, y.astype(np.intp), axis=1).astype(np.float64)


def midranks(values: np.ndarray, weights: Weights) -> np.ndarray:
    """For each value, the weight of the smaller ones plus half that of the equal ones."""
    _, position = np.unique(values, return_inverse=True)
    totals = np.bincount(position, weights)
    return (totals.cumsum() - totals / 2)[position]


def column_means(values: np.ndarray, weights: Weights) -> np.ndarray:
    if weights is None:
        return values.mean(axis=0, dtype=np.float64)
    return np.einsum("r,rc->c", weights, values, dtype=np.float64) / weights.sum(dtype=np.float64)


def weighted_mean(values: np.ndarray, weights: Weights) -> float:
    return float(column_means(values, weights).mean())


@stored_as("target_transform")
@dataclass(frozen=True)
class Transform:
    """A monotonic transform of the target, in whose scale the models and the stack are fitted.

    Args:
        name: "identity", "log1p" (negative values count as 0) or "signed_log1p".
        unit: The target is divided by this before a logarithm is taken.
    """

    name: str
    unit: float = 1.0

    def for_target(self, y: np.ndarray) -> "Transform":
        """With a unit taken from the target, so that its own unit does not matter. RMSLE fixes the unit of log1p."""
        if self.name != "signed_log1p":
            return self
        units = []
        for column in y.T:
            known = column[~np.isnan(column)]
            if known.any():
                small = np.quantile(np.abs(known[known != 0]), SMALL_QUANTILE)
                # Next to a pure logarithm, zeros and values of the other sign would be far outliers.
                has_one_sign = known.min() > 0 or known.max() < 0
                units.append(small / PURE_LOG_FACTOR if has_one_sign else small)
        return replace(self, unit=float(min(units, default=1.0)))

    def forward(self, values: np.ndarray) -> np.ndarray:
        if self.name == "identity":
            return np.asarray(values)
        scaled = values / self.unit
        if self.name == "log1p":
            return np.log1p(np.maximum(scaled, 0))
        return np.sign(scaled) * np.log1p(np.abs(scaled))

    def inverse(self, values: np.ndarray) -> np.ndarray:
        if self.name == "identity":
            return np.asarray(values)
        if self.name == "log1p":
            return self.unit * np.expm1(np.clip(values, 0, MAX_LOG))
        return self.unit * np.sign(values) * np.expm1(np.minimum(np.abs(values), MAX_LOG))


IDENTITY = Transform("identity")
LOG1P = Transform("log1p")
# Percentage errors are close to absolute errors in logs, and unlike RMSLE they allow negative targets.
SIGNED_LOG1P = Transform("signed_log1p")
