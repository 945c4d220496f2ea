"""The smooth losses that fit and compare blends. They are less noisy than AUC, accuracy or F1, and never sort.

Arrays here and in the rest of the package are (outputs, rows), which keeps sums over the outputs fast.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldstack.metrics.losses import Loss
from foldstack.metrics.target import Target, Task

TINY = 1e-7
CORNER = 0.1  # how much of the typical error the absolute loss is rounded over


@dataclass(frozen=True)
class Squared:
    noise: Any = 1.0  # the typical error of each output, which makes the loss a likelihood

    def link(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def per_row(self, values: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.square((values - y) / self.noise).sum(axis=0) / 2

    def slopes(self, values: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and second derivatives by the scores."""
        return (values - y) / self.noise**2, np.ones_like(y) / self.noise**2

    def scaled_to(self, errors: np.ndarray) -> "SmoothLoss":
        return replace(self, noise=np.sqrt(np.square(errors).mean(axis=1, keepdims=True)) + 1e-5)


class Absolute(Squared):
    def per_row(self, values: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.abs(values - y).sum(axis=0)

    def scaled_to(self, errors: np.ndarray) -> "SmoothLoss":
        sizes = np.abs(errors)
        typical = np.maximum(np.median(sizes, axis=1), sizes.mean(axis=1) / 10)
        return RoundedAbsolute(typical[:, None] + 1e-5)


class RoundedAbsolute(Squared):
    def per_row(self, values: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.sqrt(np.square((values - y) / self.noise) + CORNER**2).sum(axis=0)

    def slopes(self, values: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = (values - y) / self.noise
        inverse = 1 / np.sqrt(np.square(errors) + CORNER**2)
        # Far from the corner the true curvature vanishes, and Newton's steps would overshoot.
        curvature = inverse * (np.square(CORNER * inverse) + 0.1)
        return errors * inverse / self.noise, curvature / self.noise**2


@dataclass(frozen=True)
class Logistic:
    def link(self, scores: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(np.minimum(-scores, 60)))

    def per_row(self, values: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -np.log(np.abs(1 - y - values) + TINY).sum(axis=0)

    def slopes(self, values: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return values - y, values * (1 - values)

    def scaled_to(self, errors: np.ndarray) -> "SmoothLoss":
        return self


class Softmax(Logistic):
    """Its classes compete, so its Hessian also has terms between outputs."""

    def link(self, scores: np.ndarray) -> np.ndarray:
        odds = np.exp(np.maximum(scores - scores.max(axis=0), -40))
        return odds / odds.sum(axis=0)

    def per_row(self, values: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -np.log((values * y).sum(axis=0) + TINY)


SmoothLoss = Squared | Logistic


def smooth_loss(target: Target, loss: Loss) -> SmoothLoss:
    if target.is_classification:
        return Softmax() if target.task == Task.MULTICLASS else Logistic()
    return Absolute() if loss == Loss.ABSOLUTE else Squared()
