"""Rules that turn predictions into what is submitted. `fitting.py` chooses their numbers."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np

from foldstack.metrics.target import Target, Task

MOST_SHOWN = 10


class Decision(Protocol):
    def apply(self, predictions: np.ndarray) -> np.ndarray:
        """The predictions themselves, class indices (rows, targets), or the top class indices (rows, k)."""

    def describe(self) -> str: ...


@dataclass(frozen=True)
class Unchanged:
    def apply(self, predictions: np.ndarray) -> np.ndarray:
        return predictions

    def describe(self) -> str:
        return "predictions as they are"


@dataclass(frozen=True)
class Thresholds:
    values: tuple[float, ...]  # one per label

    def apply(self, predictions: np.ndarray) -> np.ndarray:
        return (predictions > np.array(self.values)).astype(np.intp)

    def describe(self) -> str:
        return f"threshold{'s' * (len(self.values) > 1)} {_listed(self.values)}"


@dataclass(frozen=True)
class ClassWeights:
    values: tuple[float, ...]

    def apply(self, predictions: np.ndarray) -> np.ndarray:
        weighted = predictions if self._equal else predictions * np.array(self.values, np.float32)
        return weighted.argmax(axis=1, keepdims=True)

    def describe(self) -> str:
        return "the likeliest class" if self._equal else f"class weights {_listed(self.values)}"

    @property
    def _equal(self) -> bool:
        return len(set(self.values)) == 1


@dataclass(frozen=True)
class CutPoints:
    values: tuple[float, ...]  # ascending, one between each two levels

    def apply(self, predictions: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.values, predictions)

    def describe(self) -> str:
        return f"cut points {_listed(self.values)}"


@dataclass(frozen=True)
class TopK:
    k: int

    def apply(self, predictions: np.ndarray) -> np.ndarray:
        return np.argsort(-predictions, axis=1, kind="stable")[:, : self.k]

    def describe(self) -> str:
        return f"the {self.k} likeliest classes"


def plain_labels(target: Target) -> Thresholds | ClassWeights | CutPoints:
    """0.5, the likeliest class, or the nearest level."""
    if target.task is Task.MULTICLASS:
        return ClassWeights((1.0,) * len(target.classes))
    if target.task is Task.ORDINAL:
        return CutPoints(tuple((low + high) / 2 for low, high in pairwise(target.levels)))
    return Thresholds((0.5,) * len(target.names))


def class_indices(target: Target, y: np.ndarray) -> np.ndarray:
    return plain_labels(target).apply(y) if target.task is Task.ORDINAL else y.astype(np.intp)


def _listed(values: tuple[float, ...]) -> str:
    shown = ", ".join(f"{value:.4g}" for value in values[:MOST_SHOWN])
    return shown if len(values) <= MOST_SHOWN else f"{shown} and {len(values) - MOST_SHOWN} more"
