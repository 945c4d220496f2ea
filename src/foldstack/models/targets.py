"""Between the competition's targets and a family: which targets share a fit, their scale, and their classes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldstack.core.errors import InputError
from foldstack.core.serialization import stored_as
from foldstack.models.base import FitContext, FitResult, Fitted, LabelledRows, Model
from foldstack.models.wrappers import HOW_TO_UPGRADE

UNSEEN_CLASS_PROBABILITY = 1e-6
PROBABILITY_TOLERANCE = 1e-6


def target_groups(model: Model, y: np.ndarray) -> list[list[int]]:
    """The columns of `y` that each fit learns."""
    columns = list(range(y.shape[1]))
    return [columns] if model.multi_output else [[column] for column in columns]


@stored_as("constant")
@dataclass(frozen=True)
class Constant(Fitted):
    """For a target that does not vary in the training rows."""

    value: Any

    def predict(self, x: Any) -> np.ndarray:
        return np.tile(self.value, (x.shape[0], 1))

    def truncated(self, iterations: int) -> Fitted:
        return self


@stored_as("target_model")
@dataclass(frozen=True)
class TargetModel:
    """A fitted model, and how its predictions map to the competition's outputs."""

    fitted: Fitted
    outputs: list[int]  # the columns of the saved predictions that it fills
    n_classes: int  # that the fit saw; 0 for regression and for a `Constant`
    seen_classes: np.ndarray | None = None  # of a multiclass target
    offset: float | np.ndarray = 0.0  # the fit learned (y - offset) / scale
    scale: float | np.ndarray = 1.0

    def predict(self, x: Any) -> np.ndarray:
        """A column for each of `outputs`."""
        predictions, rows = np.asarray(self.fitted.predict(x), float), x.shape[0]
        if len(predictions) != rows:
            raise ValueError(f"the model returned {len(predictions)} predictions for {rows} rows")
        predictions = predictions.reshape(rows, -1)
        predictions = self._as_probabilities(predictions) if self.n_classes else predictions * self.scale + self.offset
        if self.seen_classes is None:
            return predictions
        all_classes = np.full((rows, len(self.outputs)), UNSEEN_CLASS_PROBABILITY)
        all_classes[:, self.seen_classes] = predictions
        return all_classes / all_classes.sum(axis=1, keepdims=True)

    def _as_probabilities(self, predictions: np.ndarray) -> np.ndarray:
        """A column per class of a multiclass target, else the probability of class 1."""
        columns = predictions.shape[1]
        if self.n_classes > 2 and columns == 1:  # labels
            return (predictions == np.arange(self.n_classes)).astype(float)
        if predictions.min() < -PROBABILITY_TOLERANCE or predictions.max() > 1 + PROBABILITY_TOLERANCE:
            raise ValueError("the model must predict probabilities or labels, but gave values outside 0 to 1")
        if self.n_classes == 2 and len(self.outputs) == 1:
            return predictions[:, -1:]
        if self.seen_classes is not None and columns == 1:
            return np.hstack([1 - predictions, predictions])
        return predictions


def fit_targets(
    model: Model, context: FitContext, targets: list[int], is_multiclass: bool
) -> tuple[TargetModel, FitResult]:
    """Fit on these columns of the context's `y`."""
    train = _with_targets(context.train, targets)
    valid = context.valid and _with_targets(context.valid, targets)
    outputs, n_classes, seen_classes = targets, context.n_classes, None
    if is_multiclass:
        seen_classes = np.unique(train.y).astype(int)
        outputs, n_classes = list(range(n_classes)), len(seen_classes)
        train, valid = _renumbered(train, seen_classes), valid and _renumbered(valid, seen_classes)
    if (train.y == train.y[0]).all():
        constant = Constant(1.0 if is_multiclass else train.y[0])
        return TargetModel(constant, outputs, 0, seen_classes), FitResult(constant)

    offset, scale = 0.0, 1.0
    if model.standardises_target and not n_classes:
        offset, scale = train.y.mean(axis=0), train.y.std(axis=0) + 1e-12
        train = replace(train, y=(train.y - offset) / scale)
        valid = valid and replace(valid, y=(valid.y - offset) / scale)
    result = model.fit(replace(context, train=train, valid=valid, n_classes=n_classes, target_scale=scale))
    if not isinstance(result, FitResult):
        raise InputError(f"{type(model).__name__}.fit returned a {type(result).__name__}. {HOW_TO_UPGRADE}")
    return TargetModel(result.fitted, outputs, n_classes, seen_classes, offset, scale), result


def _with_targets(rows: LabelledRows, targets: list[int]) -> LabelledRows:
    y = rows.y[:, targets[0]] if len(targets) == 1 else rows.y[:, targets]
    return replace(rows, y=np.ascontiguousarray(y))


def _renumbered(rows: LabelledRows, classes: np.ndarray) -> LabelledRows:
    """With these classes numbered from 0. Rows of other classes are left out, unless none would remain."""
    is_known = np.isin(rows.y, classes)
    rows = replace(rows, y=np.searchsorted(classes, rows.y).clip(max=len(classes) - 1).astype(float))
    return rows if is_known.all() or not is_known.any() else rows.take(is_known)
