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

    def per_output(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.square((predictions - y) / self.noise) / 2

    def gradient_and_hessian(self, predictions: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With respect to the scores, which are the predictions before the inverse link."""
        return (predictions - y) / self.noise**2, np.ones_like(y) / self.noise**2

    def as_likelihood(self, errors: list[np.ndarray]) -> "SmoothLoss":
        """The loss to fit, scaled to each output's errors so that one penalty suits any amount of noise."""
        noise = np.array([np.sqrt(np.square(of_output).mean()) for of_output in errors])
        return replace(self, noise=noise[:, None] + MIN_NOISE)


@stored_as("absolute_loss")
@dataclass(frozen=True)
class AbsoluteLoss(SquaredLoss):
    """Twice the pinball loss, which at the median is the absolute error."""

    quantile: float = 0.5

    @property
    def tilt(self) -> float:
        return 1 - 2 * self.quantile

    def per_output(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        errors = predictions - y
        return np.abs(errors) + self.tilt * errors

    def as_likelihood(self, errors: list[np.ndarray]) -> "SmoothLoss":
        # The mean steps in where most errors are exactly 0.
        noise = np.array([max(np.median(sizes), sizes.mean() / 10) for sizes in map(np.abs, errors)])
        return PseudoHuberLoss(noise[:, None] + MIN_NOISE, self.quantile)


class PseudoHuberLoss(AbsoluteLoss):
    """With its corner rounded, so that Newton's method applies."""

    def per_output(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        errors = (predictions - y) / self.noise
        return np.sqrt(np.square(errors) + SMOOTHING**2) + self.tilt * errors

    def gradient_and_hessian(self, predictions: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = (predictions - y) / self.noise
        reciprocal = 1 / np.sqrt(np.square(errors) + SMOOTHING**2)
        # Far from the median, few rows lie on the side that holds the minimum in place.
        min_curvature = MIN_CURVATURE * (1 - self.tilt**2)
        hessian = reciprocal * (np.square(SMOOTHING * reciprocal) + min_curvature)
        return (errors * reciprocal + self.tilt) / self.noise, hessian / self.noise**2


@stored_as("logistic_loss")
@dataclass(frozen=True)
class LogisticLoss:
    def inverse_link(self, scores: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(np.minimum(-scores, MAX_LOGIT)))

    def per_output(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -np.log(np.abs(1 - y - predictions) + MIN_PROBABILITY)

    def gradient_and_hessian(self, predictions: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return predictions - y, predictions * (1 - predictions)

    def as_likelihood(self, errors: list[np.ndarray]) -> "SmoothLoss":
        return self


@stored_as("softmax_loss")
class SoftmaxLoss(LogisticLoss):
    """`gradient_and_hessian` gives the diagonal only. The full Hessian also has terms between classes."""

    def inverse_link(self, scores: np.ndarray) -> np.ndarray:
        odds = np.exp(np.maximum(scores - scores.max(axis=0), -MAX_LOG_ODDS))
        return odds / odds.sum(axis=0)

    def per_output(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -np.log((predictions * y).sum(axis=0, keepdims=True) + MIN_PROBABILITY)


SmoothLoss = SquaredLoss | LogisticLoss


def smooth_loss(target: Target, metric: Metric) -> SmoothLoss:
    if target.task is Task.MULTICLASS:
        return SoftmaxLoss()
    if target.is_classification:
        return LogisticLoss()
    if metric.loss in (Loss.ABSOLUTE, Loss.QUANTILE):
        return AbsoluteLoss(quantile=metric.quantile)
    return SquaredLoss()
