"""Rules that turn predictions into what is submitted. `rule_fitting.py` chooses their numbers."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np

from foldstack.core.serialization import stored_as
from foldstack.metrics.losses import Weights
from foldstack.metrics.target import Target, Task

MAX_VALUES_SHOWN = 10


class DecisionRule(Protocol):
    def apply(self, predictions: np.ndarray) -> np.ndarray:
        """The predictions themselves, class indices (rows, targets), or the top class indices (rows, k)."""

    def describe(self) -> str: ...


@stored_as("no_rule")
@dataclass(frozen=True)
class NoRule:
    def apply(self, predictions: np.ndarray) -> np.ndarray:
        return predictions

    def describe(self) -> str:
        return "predictions as they are"


@stored_as("thresholds")
@dataclass(frozen=True)
class Thresholds:
    values: tuple[float, ...]  # one per label

    def apply(self, predictions: np.ndarray) -> np.ndarray:
        return (predictions > np.array(self.values)).astype(np.intp)

    def describe(self) -> str:
        noun = "threshold" if len(self.values) == 1 else "thresholds"
        return f"{noun} {_format_values(self.values)}"


@stored_as("class_weights")
@dataclass(frozen=True)
class ClassWeights:
    values: tuple[float, ...]  # multiply the probabilities before the largest is taken

    def apply(self, predictions: np.ndarray) -> np.ndarray:
        if not self._is_uniform:
            predictions = predictions * np.array(self.values, np.float32)
        return predictions.argmax(axis=1, keepdims=True)

    def describe(self) -> str:
        return "the likeliest class" if self._is_uniform else f"class weights {_format_values(self.values)}"

    @property
    def _is_uniform(self) -> bool:
        return len(set(self.values)) == 1


@stored_as("cut_points")
@dataclass(frozen=True)
class CutPoints:
    values: tuple[float, ...]  # ascending, one between each two levels

    def apply(self, predictions: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.values, predictions)

    def describe(self) -> str:
        return f"cut points {_format_values(self.values)}"


@stored_as("top_k")
@dataclass(frozen=True)
class TopK:
    k: int

    def apply(self, predictions: np.ndarray) -> np.ndarray:
        return np.argsort(-predictions, axis=1, kind="stable")[:, : self.k]

    def describe(self) -> str:
        return f"the {self.k} likeliest classes"


def default_label_rule(target: Target) -> Thresholds | ClassWeights | CutPoints:
    """0.5, the likeliest class, or the nearest level."""
    if target.task is Task.MULTICLASS:
        return ClassWeights((1.0,) * len(target.classes))
    if target.task is Task.ORDINAL:
        return CutPoints(tuple((low + high) / 2 for low, high in pairwise(target.levels)))
    return Thresholds((0.5,) * len(target.names))


def class_indices(target: Target, y: np.ndarray) -> np.ndarray:
    """-1 where a row lacks a target."""
    if target.task is Task.ORDINAL:
        return default_label_rule(target).apply(y)
    return np.nan_to_num(y, nan=-1).astype(np.intp)


def confusion_matrix(true: np.ndarray, predicted: np.ndarray, n_classes: int, weights: Weights) -> np.ndarray:
    """The weight of the rows by (true class, predicted class). A row whose true class is -1 is not counted."""
    if (true < 0).any():
        is_known = true >= 0
        true, predicted = true[is_known], predicted[is_known]
        weights = None if weights is None else weights[is_known]
    cells = np.bincount(true * n_classes + predicted, weights, minlength=n_classes * n_classes)
    return cells.reshape(n_classes, n_classes).astype(np.float64)


def confusion_matrices(target: Target, y: np.ndarray, labels: np.ndarray, weights: Weights) -> np.ndarray:
    """One for each column of the target."""
    n_classes = max(len(target.classes), len(target.levels), 2)
    columns = zip(class_indices(target, y).T, labels.T, strict=True)
    return np.stack([confusion_matrix(true, predicted, n_classes, weights) for true, predicted in columns])


def _format_values(values: tuple[float, ...]) -> str:
    shown = ", ".join(f"{value:.4g}" for value in values[:MAX_VALUES_SHOWN])
    if len(values) > MAX_VALUES_SHOWN:
        return f"{shown} and {len(values) - MAX_VALUES_SHOWN} more"
    return shown
