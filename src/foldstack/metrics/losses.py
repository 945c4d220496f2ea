"""What models are trained on: a loss, and a transform of the target.

Formulas take (y, predictions, weights), where y and predictions are 2-D, and average over the target's columns. They
are not scikit-learn's, which are slow to import and validate their input on each of a search's many calls.
"""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from foldstack.core.serialization import stored_as

Weights = np.ndarray | None

MIN_PROBABILITY = 1e-15  # Kaggle's clip
MAX_LOG = 80.0  # a wild prediction stays finite in float32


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
    y, predictions = y.reshape(len(y), -1), predictions.reshape(len(y), -1)
    if loss is Loss.QUANTILE:
        return pinball_loss(y, predictions, weights, quantile)
    formula = {Loss.LOG: log_loss, Loss.SQUARED: mean_squared_error, Loss.ABSOLUTE: mean_absolute_error}[loss]
    return formula(y, predictions, weights)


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
