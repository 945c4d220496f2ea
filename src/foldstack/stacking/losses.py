"""The smooth losses that fit and compare blends. They are less noisy than AUC, accuracy or F1, and never sort.

Arrays here and in the rest of the package are (outputs, rows), which keeps sums over the outputs fast.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldstack.core.serialization import stored_as
from foldstack.metrics.base import Metric
from foldstack.metrics.losses import Loss
from foldstack.metrics.target import Target, Task

MIN_PROBABILITY = 1e-7  # about what float32 can tell from 0 next to 1
MIN_NOISE = 1e-5  # of the standardised target, so that a perfect model divides by no zero
MAX_LOGIT = 60  # exp() of it is finite in float32
MAX_LOG_ODDS = 40  # between two classes
SMOOTHING = 0.1  # the share of the typical error over which the absolute loss is rounded
MIN_CURVATURE = 0.1  # far from 0 the true curvature of that loss vanishes, and Newton's steps would overshoot


@stored_as("squared_loss")
@dataclass(frozen=True)
class SquaredLoss:
    noise: Any = 1.0  # the typical error of each output, which makes the loss a negative log likelihood

    def inverse_link(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def per_row(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.square((predictions - y) / self.noise).sum(axis=0) / 2

    def gradient_and_hessian(self, predictions: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With respect to the scores, which are the predictions before the inverse link."""
        return (predictions - y) / self.noise**2, np.ones_like(y) / self.noise**2

    def as_likelihood(self, errors: np.ndarray) -> "SmoothLoss":
        """The loss to fit, scaled to these errors so that one penalty suits any amount of noise."""
        return replace(self, noise=np.sqrt(np.square(errors).mean(axis=1, keepdims=True)) + MIN_NOISE)


@stored_as("absolute_loss")
class AbsoluteLoss(SquaredLoss):
    def per_row(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.abs(predictions - y).sum(axis=0)

    def as_likelihood(self, errors: np.ndarray) -> "SmoothLoss":
        sizes = np.abs(errors)
        typical = np.maximum(np.median(sizes, axis=1), sizes.mean(axis=1) / 10)  # most errors may be exactly 0
        return PseudoHuberLoss(typical[:, None] + MIN_NOISE)


class PseudoHuberLoss(SquaredLoss):
    """The absolute loss with its corner rounded, so that Newton's method applies."""

    def per_row(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.sqrt(np.square((predictions - y) / self.noise) + SMOOTHING**2).sum(axis=0)

    def gradient_and_hessian(self, predictions: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = (predictions - y) / self.noise
        reciprocal = 1 / np.sqrt(np.square(errors) + SMOOTHING**2)
        hessian = reciprocal * (np.square(SMOOTHING * reciprocal) + MIN_CURVATURE)
        return errors * reciprocal / self.noise, hessian / self.noise**2


@stored_as("logistic_loss")
@dataclass(frozen=True)
class LogisticLoss:
    def inverse_link(self, scores: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(np.minimum(-scores, MAX_LOGIT)))

    def per_row(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -np.log(np.abs(1 - y - predictions) + MIN_PROBABILITY).sum(axis=0)

    def gradient_and_hessian(self, predictions: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return predictions - y, predictions * (1 - predictions)

    def as_likelihood(self, errors: np.ndarray) -> "SmoothLoss":
        return self


@stored_as("softmax_loss")
class SoftmaxLoss(LogisticLoss):
    """`gradient_and_hessian` gives the diagonal only. The full Hessian also has terms between classes."""

    def inverse_link(self, scores: np.ndarray) -> np.ndarray:
        odds = np.exp(np.maximum(scores - scores.max(axis=0), -MAX_LOG_ODDS))
        return odds / odds.sum(axis=0)

    def per_row(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -np.log((predictions * y).sum(axis=0) + MIN_PROBABILITY)


SmoothLoss = SquaredLoss | LogisticLoss


def smooth_loss(target: Target, metric: Metric) -> SmoothLoss:
    if target.task is Task.MULTICLASS:
        return SoftmaxLoss()
    if target.is_classification:
        return LogisticLoss()
    return AbsoluteLoss() if metric.loss is Loss.ABSOLUTE else SquaredLoss()
