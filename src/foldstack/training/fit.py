"""One fold of one model, as a worker runs it."""

import time
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from foldstack.core.files import digest
from foldstack.core.libraries import import_library
from foldstack.core.packing import pack, unpack
from foldstack.features.dataset import Dataset, FoldSpec
from foldstack.features.fold_features import JOINED, FoldFeatures, encoded_features, own_target_features
from foldstack.features.neighbours import neighbour_features
from foldstack.features.parents import NestedOOF
from foldstack.features.selection import Selection
from foldstack.features.views import Table, View
from foldstack.metrics.target import Task
from foldstack.models.base import Batch, FitContext, Fitted, Model
from foldstack.parallel.jobs import WorkerContext


@dataclass(frozen=True)
class FitSpec:
    """Which fit to make. Steps and limits have an entry per head."""

    model: Model
    cut: FoldSpec
    seeds: range
    row_share: float = 1.0
    steps: list[int] | None = None  # known beforehand, so that nothing is watched
    limits: list[int] | None = None
    seconds: float = np.inf
    predicts_test: bool = True
    stand_ins: NestedOOF | None = None  # for the predictions of the models that it builds on


@dataclass(frozen=True)
class FoldModel:
    """What is kept of a fold: a head per seed, and per target unless the model fits them together."""

    cut: FoldSpec
    view: View
    selection: Selection | None
    heads: "list[Head]"

    def predict(self, table: Table, rows: np.ndarray) -> np.ndarray:
        """In the space that the model was trained in."""
        x, outputs = table.take(rows), len(table.data.target.outputs)
        total, votes = np.zeros((len(rows), outputs)), np.zeros(outputs)
        for head in self.heads:
            total[:, head.outputs] += head.predict(x, len(rows))
            votes[head.outputs] += 1
        if not np.isfinite(total).all():
            raise ValueError("the model predicted NaN or infinity")
        return total / votes


@dataclass(frozen=True)
class FoldResult:
    kept: bytes  # a packed FoldModel, which the driver stores without importing its library
    curves: list[list[float]] = field(default_factory=list)
    taken: list[int] = field(default_factory=list)
    importances: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0
    is_repeatable: bool = True  # False when the clock stopped it
    valid: np.ndarray | None = None  # None until the steps have been chosen
    test: np.ndarray | None = None


def fit_fold(context: WorkerContext, data: Dataset, order: FitSpec) -> FoldResult:
    model = order.model
    import_library(model.library)  # neither this nor the shared features count as the model's time
    if data.parents and order.stand_ins:
        data = replace(data, parents=data.parents.with_stand_ins(order.stand_ins))
    table = fold_table(context, data, order.cut, model.view)
    start, seconds = time.monotonic(), min(order.seconds, context.time_slice.seconds())
    train_rows, valid_rows = data.split(order.cut)
    if order.row_share < 1:
        train_rows = train_rows[np.random.default_rng(order.seeds[0]).random(len(train_rows)) < order.row_share]
    if (weights := data.weights_of(train_rows)) is not None:
        train_rows = train_rows[weights > 0]  # or a class could be there in name only
    is_watched = model.learns_in_steps and order.steps is None
    train, watch = _batch(table, train_rows), _batch(table, valid_rows) if is_watched else None
    classes = len(data.target.classes) if data.target.is_classification else 0

    count = len(data.target.names)
    targets = [list(range(count))] if model.fits_targets_together else [[target] for target in range(count)]
    plan = [(seed, columns) for seed in order.seeds for columns in targets]
    heads, lessons = [], []
    with threadpool_limits(context.threads) if context.threads > 1 else nullcontext():
        for place, (seed, columns) in enumerate(plan):
            lesson = FitContext(
                train, watch, classes, data.metric.loss, table.categories, seed=_seed(data, order.cut, seed)
            )
            lesson.threads, lesson.device = context.threads, context.device
            lesson.tell = lambda note: context.report_progress(f"fold {order.cut.fold + 1}/{data.folds.count} {note}")
            lesson.steps = (order.steps or order.limits or [0] * len(plan))[place] or None
            lesson.stop_at = start + seconds * (place + 1) / len(plan)
            heads.append(fit_head(model, lesson, columns, data.target.task is Task.MULTICLASS))
            lessons.append(lesson)
        del train, watch
        kept = FoldModel(
            order.cut, model.view, next((part.selection for part in table.fitted if part.selection), None), heads
        )
        result = FoldResult(
            kept=b"",
            curves=[lesson.curve for lesson in lessons],
            taken=[lesson.taken for lesson in lessons],
            importances=_importances(table, [head.fitted for head in heads]),
            is_repeatable=not any(lesson.out_of_time for lesson in lessons),
        )
        del lessons, lesson
        if not is_watched:
            result = _with_predictions(result, kept, table, order.predicts_test)
    return replace(result, kept=pack(kept), seconds=time.monotonic() - start)


def predict_fold(
    context: WorkerContext, data: Dataset, fit: FoldResult, steps: list[int], predicts_test: bool
) -> FoldResult:
    """Take a watched fit back to the steps that were chosen for it, and predict."""
    kept: FoldModel = unpack(fit.kept)
    table, start = fold_table(context, data, kept.cut, kept.view), time.monotonic()
    for head, count in zip(kept.heads, steps, strict=True):
        head.fitted.keep(count)
    with threadpool_limits(context.threads) if context.threads > 1 else nullcontext():
        result = _with_predictions(fit, kept, table, predicts_test)
    return replace(result, kept=pack(kept), seconds=fit.seconds + time.monotonic() - start)


def fold_table(
    context: WorkerContext, data: Dataset, cut: FoldSpec, view: View, selection: Selection | None = None
) -> Table:
    key, fitted = f"{data.key}-{digest(cut, selection)}", []
    if view.is_encoded:
        fitted.append(context.cached(f"{key}-encoded", lambda: encoded_features(data, cut, selection)))
    if View.NEIGHBOURS in view:
        fitted.append(context.cached(f"{key}-near", lambda: neighbour_features(data, cut, context.cached)))
    if data.target_features:
        fitted.append(context.cached(f"{key}-own", lambda: own_target_features(data, cut)))
    if data.parents:
        fitted.append(FoldFeatures(data.parents.values, data.parents.names, data.parents.scaler))
    return Table(data, view, fitted)


def _seed(data: Dataset, cut: FoldSpec, seed: int) -> int:
    """Folds get different seeds, since the mean of their test predictions then has less noise."""
    return (data.seed + 1009 * seed + cut.fold + 1) % 2**31


def _batch(table: Table, rows: np.ndarray) -> Batch:
    data = table.data
    return Batch(table.take(rows), data.metric.transform.forward(data.y[rows]), data.weights_of(rows))


def _with_predictions(result: FoldResult, kept: FoldModel, table: Table, predicts_test: bool) -> FoldResult:
    valid_rows = table.data.split(kept.cut)[1]
    asked = table.data.asked if predicts_test else range(0)
    predictions = kept.predict(table, np.concatenate([valid_rows, np.arange(asked.start, asked.stop)]))
    return replace(result, valid=predictions[: len(valid_rows)], test=predictions[len(valid_rows) :])


def _importances(table: Table, fits: list[Fitted]) -> dict[str, float]:
    """Under the original names. A feature made from several columns counts for each of them equally."""
    origins = table.origins
    given = [fit.importances for fit in fits if fit.importances is not None and len(fit.importances) == len(origins)]
    shares = [np.asarray(values, float) / np.sum(values) for values in given if np.sum(values) > 0]
    if not shares:
        return {}
    codes, distinct = pd.factorize(np.array(origins, object))
    originals = {
        part.column for part in (*table.data.featurizer.numbers, *(key.part for key in table.data.featurizer.keys))
    }
    totals: Counter[str] = Counter()
    for origin, share in zip(distinct, np.bincount(codes, np.mean(shares, axis=0)), strict=True):
        names = [origin] if origin in originals else origin.split(JOINED)
        totals.update(dict.fromkeys(names, share / len(names)))
    return dict(totals)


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


def fit_head(model: Model, lesson: FitContext, targets: list[int], is_multiclass: bool) -> Head:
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
