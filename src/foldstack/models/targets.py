"""Between the competition's targets and a family: which targets share a fit, their scale, and their classes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldstack.core.errors import InputError
from foldstack.core.serialization import stored_as
from foldstack.metrics.losses import Loss
from foldstack.models.base import FitContext, FitResult, Fitted, LabelledRows, Model
from foldstack.models.conversion import HOW_TO_UPGRADE

UNSEEN_CLASS_PROBABILITY = 1e-6
PROBABILITY_TOLERANCE = 1e-6
MAX_ORDINAL_LEVELS = 100  # a classifier may be fitted to a numeric target with at most this many values
UNVALIDATED_ITERATIONS = 100  # where no validation row has this target


def target_groups(model: Model, y: np.ndarray) -> list[list[int]]:
    """The columns of `y` that each fit learns. Targets share a fit only if the same rows have them."""
    groups: dict[int | bytes, list[int]] = {}
    for column in range(y.shape[1]):
        key = np.isnan(y[:, column]).tobytes() if model.multi_output else column
        groups.setdefault(key, []).append(column)
    return list(groups.values())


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
    levels: np.ndarray | None = None  # of a numeric target that was fitted as classes

    def predict(self, x: Any) -> np.ndarray:
        """A column for each of `outputs`."""
        predictions, rows = np.asarray(self.fitted.predict(x), float), x.shape[0]
        if len(predictions) != rows:
            raise ValueError(f"the model returned {len(predictions)} predictions for {rows} rows")
        predictions = predictions.reshape(rows, -1)
        if not self.n_classes:
            predictions = predictions * self.scale + self.offset
        elif self.levels is not None:
            return self._per_class(predictions) @ self.levels[:, None]
        elif self.seen_classes is not None:
            predictions = self._per_class(predictions)
        else:
            predictions = _checked_probabilities(predictions)[:, -len(self.outputs) :]
        if self.seen_classes is None:
            return predictions
        all_classes = np.full((rows, len(self.outputs)), UNSEEN_CLASS_PROBABILITY)
        all_classes[:, self.seen_classes] = predictions
        return all_classes / all_classes.sum(axis=1, keepdims=True)

    def _per_class(self, predictions: np.ndarray) -> np.ndarray:
        """A column of probabilities for each class that the fit saw."""
        if predictions.shape[1] > 1:
            return _checked_probabilities(predictions) / predictions.sum(axis=1, keepdims=True)
        if self.n_classes == 2:
            return _checked_probabilities(np.hstack([1 - predictions, predictions]))
        is_label = predictions == np.arange(self.n_classes)
        if not is_label.any(axis=1).all():
            raise ValueError("the model must predict a probability for each class or a label, but gave other values")
        return is_label.astype(float)


def _checked_probabilities(predictions: np.ndarray) -> np.ndarray:
    if predictions.min() < -PROBABILITY_TOLERANCE or predictions.max() > 1 + PROBABILITY_TOLERANCE:
        raise ValueError("the model must predict probabilities or labels, but gave values outside 0 to 1")
    return predictions


def fit_targets(
    model: Model, context: FitContext, targets: list[int], is_multiclass: bool
) -> tuple[TargetModel, FitResult]:
    """Fit on these columns of the context's `y`, and on the rows that have them."""
    outputs = list(range(context.n_classes)) if is_multiclass else targets
    context = _with_targets(context, targets)
    y = context.train.y
    seen_classes = np.unique(y).astype(int) if is_multiclass else None
    if not len(y) or (y == y[0]).all():
        value = y[0] if len(y) else np.zeros(len(targets))
        constant = Constant(1.0 if is_multiclass else value)
        return TargetModel(constant, outputs, 0, seen_classes), FitResult(constant)

    offset: float | np.ndarray = 0.0
    scale: float | np.ndarray = 1.0
    levels = None
    if seen_classes is not None:
        context = replace(_as_classes(context, seen_classes), seen_classes=seen_classes.tolist())
    elif not context.n_classes and model.fits_classes:
        levels = _ordinal_levels(model, y)
        context = replace(_as_classes(context, levels), loss=Loss.LOG, class_labels=list(map(str, levels)))
    elif not context.n_classes and (model.standardises_target or model.centres_target):
        offset = y.mean(axis=0)
        if model.standardises_target:
            scale = np.where(np.ptp(y, axis=0) > 0, y.std(axis=0), 1.0)
        context = _standardised(context, offset, scale)
    result = model.fit(context)
    if not isinstance(result, FitResult):
        raise InputError(f"{type(model).__name__}.fit returned a {type(result).__name__}. {HOW_TO_UPGRADE}")
    return TargetModel(result.fitted, outputs, context.n_classes, seen_classes, offset, scale, levels), result


def _with_targets(context: FitContext, targets: list[int]) -> FitContext:
    def labelled(rows: LabelledRows) -> LabelledRows:
        y = rows.y[:, targets[0]] if len(targets) == 1 else rows.y[:, targets]
        has_target = ~np.isnan(rows.y[:, targets[0]])
        rows = replace(rows, y=np.ascontiguousarray(y))
        return rows if has_target.all() else rows.take(has_target)

    train, valid = labelled(context.train), context.valid and labelled(context.valid)
    if valid and not len(valid.y):
        return replace(context, train=train, valid=None, iterations=context.iterations or UNVALIDATED_ITERATIONS)
    return replace(context, train=train, valid=valid)


def _standardised(context: FitContext, offset: Any, scale: Any) -> FitContext:
    def standardised(rows: LabelledRows) -> LabelledRows:
        # Rounded, so that the same target in other units gives the very same numbers, and ties break the same way.
        return replace(rows, y=((rows.y - offset) / scale).astype(np.float32).astype(float))

    valid = context.valid and standardised(context.valid)
    return replace(context, train=standardised(context.train), valid=valid, target_scale=scale)


def _ordinal_levels(model: Model, y: np.ndarray) -> np.ndarray:
    levels = np.unique(y)
    if len(levels) > MAX_ORDINAL_LEVELS:
        name = type(getattr(model, "estimator", model)).__name__
        raise InputError(f"This {name} is a classifier, but the target is a number. Use a regressor.")
    return levels


def _as_classes(context: FitContext, classes: np.ndarray) -> FitContext:
    valid = context.valid and _renumbered(context.valid, classes)
    return replace(context, train=_renumbered(context.train, classes), valid=valid, n_classes=len(classes))


def _renumbered(rows: LabelledRows, classes: np.ndarray) -> LabelledRows:
    """With these classes numbered from 0. Rows of other classes are left out, unless none would remain."""
    is_known = np.isin(rows.y, classes)
    rows = replace(rows, y=np.searchsorted(classes, rows.y).clip(max=len(classes) - 1).astype(float))
    return rows if is_known.all() or not is_known.any() else rows.take(is_known)
