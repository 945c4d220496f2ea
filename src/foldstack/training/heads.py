"""One fit of a model, shielded from classes that its training rows lack."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from foldstack.models.protocol import Batch, Fitted, Lesson, Model

UNSEEN_CLASS = 1e-6


@dataclass
class Constant(Fitted):
    value: Any

    def predict(self, x: Any) -> np.ndarray:
        return np.tile(self.value, (x.shape[0], 1))


@dataclass(frozen=True)
class Head:
    fitted: Fitted
    outputs: list[int]  # the columns of the saved predictions that it fills
    classes: int
    seen: np.ndarray | None = None  # of a multiclass target: the classes that it was trained on

    def predict(self, x: Any, rows: int) -> np.ndarray:
        found = np.asarray(self.fitted.predict(x), float)
        if len(found) != rows:
            raise ValueError(f"the model returned {len(found)} predictions for {rows} rows")
        found = found.reshape(rows, -1)
        if self.classes > 2 and found.shape[1] == 1:  # labels
            found = (found == np.arange(self.classes)).astype(float)
        if self.classes == 2 and len(self.outputs) == 1 and found.shape[1] == 2:
            found = found[:, 1:]
        if self.classes and (found.min() < -1e-6 or found.max() > 1 + 1e-6):
            raise ValueError("the model must predict probabilities or labels, but gave values outside 0 to 1")
        if self.seen is None:
            return found
        found = np.hstack([1 - found, found]) if self.classes == 2 and found.shape[1] == 1 else found
        widened = np.full((rows, len(self.outputs)), UNSEEN_CLASS)
        widened[:, self.seen] = found
        return widened / widened.sum(axis=1, keepdims=True)


def fit_head(model: Model, lesson: Lesson, targets: list[int], is_multiclass: bool) -> Head:
    """Narrows the lesson to these targets, and renumbers the classes that are there."""
    outputs, seen = targets, None
    if is_multiclass:
        outputs, seen = list(range(lesson.classes)), np.unique(lesson.train.y).astype(int)
        lesson.classes = len(seen)
    lesson.train = _narrowed(lesson.train, targets, seen)
    lesson.watch = lesson.watch and _narrowed(lesson.watch, targets, seen)
    if (lesson.train.y == lesson.train.y[0]).all():
        return Head(Constant(1.0 if is_multiclass else lesson.train.y[0]), outputs, 0, seen)
    return Head(model.fit(lesson), outputs, lesson.classes, seen)


def _narrowed(batch: Batch, targets: list[int], seen: np.ndarray | None) -> Batch:
    y = np.ascontiguousarray(batch.y[:, targets[0] if len(targets) == 1 else targets])
    if seen is None:
        return Batch(batch.x, y, batch.weights)
    known = np.isin(y, seen)
    y = np.searchsorted(seen, y).clip(max=len(seen) - 1).astype(float)
    if known.all() or not known.any():
        return Batch(batch.x, y, batch.weights)
    return Batch(batch.x[known], y[known], None if batch.weights is None else batch.weights[known])
