"""What models are trained on: a loss, and a transform of the target."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from foldstack.core.serialization import stored_as
from foldstack.metrics import formulas

LARGEST_LOG = 80.0  # a wild prediction stays finite in float32


@stored_as("loss")
class Loss(StrEnum):
    LOG = "log"
    SQUARED = "squared"
    ABSOLUTE = "absolute"


def training_loss(loss: Loss, y: np.ndarray, predictions: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Lower is better. No transform is applied: pass both arrays on the same scale."""
    formula = {Loss.LOG: formulas.logloss, Loss.SQUARED: formulas.mse, Loss.ABSOLUTE: formulas.mae}[loss]
    return formula(y.reshape(len(y), -1), predictions.reshape(len(y), -1), weights)


@dataclass(frozen=True)
class Transform:
    name: str
    forward: Callable[[np.ndarray], np.ndarray]
    inverse: Callable[[np.ndarray], np.ndarray]


def _expm1(values: np.ndarray) -> np.ndarray:
    return np.expm1(np.clip(values, 0, LARGEST_LOG))


def _signed_log1p(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.log1p(np.abs(values))


def _signed_expm1(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * _expm1(np.abs(values))


IDENTITY = Transform("identity", np.asarray, np.asarray)
LOG1P = Transform("log1p", formulas.clipped_log1p, _expm1)
# Percentage errors are close to absolute errors in logs, and unlike RMSLE they allow negative targets.
SIGNED_LOG1P = Transform("signed_log1p", _signed_log1p, _signed_expm1)
