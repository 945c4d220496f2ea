"""Fitting one fold of one model and predicting with it, as a worker does."""

import math
import time
import warnings
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from importlib import import_module
from itertools import product
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from foldstack.core import serialization
from foldstack.core.serialization import stored_as
from foldstack.features.baselines import NO_BASELINE, Baseline
from foldstack.features.dataset import Dataset, FoldSpec, NestedOOF
from foldstack.features.fold_table import FoldSteps, FoldTable, fold_table
from foldstack.features.generators.base import Cached
from foldstack.features.views import View
from foldstack.metrics.target import Target, Task
from foldstack.models.base import SEED_STRIDE, EarlyStopping, FitContext, FitResult, LabelledRows, Model
from foldstack.models.input_columns import InputColumns
from foldstack.models.targets import TargetModel, fit_targets, target_groups
from foldstack.parallel.jobs import WorkerContext

__all__ = ["FitSpec", "FoldModel", "FoldResult", "fit_fold", "predict_fold", "predict_saved", "target_groups"]

HOLDOUT_PARTS = 8  # a model that needs a holdout gets one of this many parts of its training rows


@dataclass(frozen=True)
class FitSpec:
    """What to fit on one fold. A fold has a fit for each seed and, within that, for each of `target_groups`."""

    model: Model
    fold: FoldSpec
    seeds: range
    row_share: float = 1.0
    iterations: list[int] | None = None  # per fit; known beforehand, so that there is no validation set
    limits: list[int] | None = None  # per fit; where a deadline stopped it before, so that it can be repeated
    seconds: float = math.inf
    predicts_test: bool = True
    nested_oof: NestedOOF | None = None  # replaces the predictions of the models that it builds on
    pseudo_labels: np.ndarray | None = None  # predictions for test, from a fit that saw no more targets than this one
    generators: tuple[Any, ...] = ()  # the competitor's own feature generators


@stored_as("fold_model")
@dataclass(frozen=True)
class FoldModel:
    """What is saved of a fold."""

    fold: FoldSpec
    view: View
    feature_steps: FoldSteps
    models: list[TargetModel]
    baseline: Baseline = NO_BASELINE
    unscaled_parents: bool = False  # never in format 1
    repeat: int = 0

    def table(self, data: Dataset, generators: tuple[Any, ...], cached: Cached, steps: FoldSteps | None) -> FoldTable:
        """Its features. Without `steps` they are fitted, or taken from the cache."""
        return fold_table(
            data, self.fold, self.view, generators, cached, steps, self.baseline, self.unscaled_parents, self.repeat
        )

    def predict(self, table: FoldTable, rows: np.ndarray, device: str) -> np.ndarray:
        """The mean over the seeds, on the scale of the metric's transform."""
        x, n_outputs = table.take(rows), len(table.data.target.outputs)
        total, counts = np.zeros((len(rows), n_outputs)), np.zeros(n_outputs)
        for model in self.models:
            total[:, model.outputs] += replace(model, fitted=model.fitted.on_device(device)).predict(x)
            counts[model.outputs] += 1
        if not np.isfinite(total).all():
            raise ValueError("the model predicted NaN or infinity")
        if table.baseline_values is not None:
            return table.baseline_values.restore(total / counts, rows)
        return total / counts


@stored_as("fold_result")
@dataclass(frozen=True)
class FoldResult:
    model: bytes  # a serialised FoldModel, which the driver stores without loading it
    curves: list[list[float]] = field(default_factory=list)  # per fit, as are the iterations
    iterations: list[int] = field(default_factory=list)
    importances: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0
    timed_out: bool = False
    valid: np.ndarray | None = None  # None until the number of iterations has been chosen
    test: np.ndarray | None = None


def fit_fold(context: WorkerContext, data: Dataset, spec: FitSpec) -> FoldResult:
    """Fit, and predict too unless the number of iterations has yet to be chosen: `predict_fold` then follows."""
    import_module(spec.model.library)  # neither this nor the shared features count as the model's time
    data, spec = data.with_nested_oof(spec.nested_oof), replace(spec, model=spec.model.for_data(data))
    baseline, unscaled_parents = spec.model.usable_baseline, spec.model.unscaled_parents
    repeat = spec.seeds[-1]
    table = fold_table(
        data, spec.fold, spec.model.view, spec.generators, context.cached, None, baseline, unscaled_parents, repeat
    )
    start = time.monotonic()
    stops_early = spec.model.iterative and spec.iterations is None
    with _thread_limit(context):
        models, results = _fit_all(context, table, spec, stops_early)
        model = FoldModel(spec.fold, spec.model.view, table.steps, models, table.baseline, unscaled_parents, repeat)
        valid, test = (None, None) if stops_early else _predict(context, table, model, spec.predicts_test)
    stoppings: list[EarlyStopping | None] = [result.stopping for result in results]
    return FoldResult(
        model=serialization.dumps(model),
        curves=[stopping.curve if stopping else [] for stopping in stoppings],
        iterations=[stopping.iterations if stopping else 0 for stopping in stoppings],
        importances=_importances(table, results),
        seconds=time.monotonic() - start,
        timed_out=any(stopping.timed_out for stopping in stoppings if stopping),
        valid=valid,
        test=test,
    )


def predict_fold(
    context: WorkerContext,
    data: Dataset,
    fit: FoldResult,
    iterations: list[int],
    predicts_test: bool,
    generators: tuple[Any, ...] = (),
) -> FoldResult:
    """Truncate an early-stopped fold to the iterations that were chosen for it, and predict."""
    model: FoldModel = serialization.loads(fit.model, allow_pickle=True)
    table = model.table(data, generators, context.cached, None)
    start = time.monotonic()
    pairs = zip(model.models, iterations, strict=True)
    model = replace(model, models=[replace(each, fitted=each.fitted.truncated(count)) for each, count in pairs])
    with _thread_limit(context):
        valid, test = _predict(context, table, model, predicts_test)
    saved = serialization.dumps(model)
    return replace(fit, model=saved, valid=valid, test=test, seconds=fit.seconds + time.monotonic() - start)


def predict_saved(
    context: WorkerContext, data: Dataset, model_bytes: bytes, generators: tuple[Any, ...] = ()
) -> np.ndarray:
    """A saved fold model's predictions for the dataset's new rows."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the driver names the library versions that differ, once
        model: FoldModel = serialization.loads(model_bytes, allow_pickle=True)
    table = model.table(data, generators, context.cached, model.feature_steps)
    return model.predict(table, np.asarray(data.test_rows), context.device)


def _fit_all(
    context: WorkerContext, table: FoldTable, spec: FitSpec, stops_early: bool
) -> tuple[list[TargetModel], list[FitResult]]:
    """The fits of a fold, each with an equal share of its time."""
    data = table.data
    start, seconds = time.monotonic(), min(spec.seconds, context.time_slice.seconds())
    train_rows, valid_rows = _training_rows(table, spec), data.split(spec.fold)[1]
    if spec.model.needs_holdout:
        train_rows, valid_rows = _split_holdout(data, train_rows)
    shared = FitContext(
        train=_labelled(table, train_rows) if spec.pseudo_labels is None else _with_test_rows(table, train_rows, spec),
        valid=_labelled(table, valid_rows) if stops_early or spec.model.needs_holdout else None,
        n_classes=len(data.target.classes) if data.target.is_classification else 0,
        loss=data.loss,
        quantile=data.quantile,
        categories=table.categories,
        columns=InputColumns.of(table),
        class_labels=data.target.classes,
        threads=context.threads,
        device=context.device,
        report_progress=lambda note: context.report_progress(f"fold {spec.fold.fold + 1}/{data.folds.count} {note}"),
    )
    fits = list(product(spec.seeds, target_groups(spec.model, data.y)))
    iterations = spec.iterations or spec.limits or [0] * len(fits)
    models, results = [], []
    for index, (seed, targets) in enumerate(fits):
        fit_context = replace(
            shared,
            seed=_fit_seed(data, spec.fold, seed),
            repeat=seed,
            iterations=iterations[index] or None,
            deadline=start + seconds * (index + 1) / len(fits),
        )
        model, result = fit_targets(spec.model, fit_context, targets, data.target.task is Task.MULTICLASS)
        models.append(model)
        results.append(result)
    return models, results


def _training_rows(table: FoldTable, spec: FitSpec) -> np.ndarray:
    data, baseline = table.data, table.baseline_values
    rows = data.split(spec.fold)[0]
    if baseline is not None and baseline.is_learnable[rows].any():
        rows = rows[baseline.is_learnable[rows]]
    if spec.row_share < 1:
        rows = rows[np.random.default_rng(spec.seeds[0]).random(len(rows)) < spec.row_share]
    weights = data.weights_of(rows)
    return rows if weights is None else rows[weights > 0]  # or a class could be there in name only


def _split_holdout(data: Dataset, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The holdout keeps to the folds' groups, is the latest part in time, and has no extra rows."""
    parts = data.inner_folds(rows, HOLDOUT_PARTS)
    is_own = rows < data.train_count
    is_holdout = is_own & (parts == parts[is_own].max())
    return (rows, rows) if is_holdout.all() else (rows[~is_holdout], rows[is_holdout])


def _labelled(table: FoldTable, rows: np.ndarray) -> LabelledRows:
    return _as_model_input(table, rows, table.data.y[rows], table.data.weights_of(rows))


def _with_test_rows(table: FoldTable, rows: np.ndarray, spec: FitSpec) -> LabelledRows:
    """Only the model sees pseudo-labels. Target-based features come from the real labels, as they will for new rows."""
    assert spec.pseudo_labels is not None
    data, rng = table.data, np.random.default_rng(_fit_seed(table.data, spec.fold, spec.seeds[0]))
    is_used = rng.random(len(data.test_rows)) < spec.row_share
    labels = _as_labels(spec.pseudo_labels[is_used], data.y[rows], data.target, spec.model.fits_classes, rng)
    weights = data.weights_of(rows)
    if weights is not None:
        weights = np.concatenate([weights, np.ones(len(labels))])
    all_rows = np.concatenate([rows, np.asarray(data.test_rows)[is_used]])
    return _as_model_input(table, all_rows, np.concatenate([data.y[rows], labels]), weights)


def _as_labels(
    predictions: np.ndarray, known: np.ndarray, target: Target, needs_levels: bool, rng: np.random.Generator
) -> np.ndarray:
    """Like the `known` targets. Classes are drawn, since always the likeliest would make the model overconfident."""
    if target.task is Task.MULTICLASS:
        is_beyond = predictions.cumsum(axis=1)[:, :-1] < rng.random((len(predictions), 1))
        return is_beyond.sum(axis=1, keepdims=True).astype(float)
    if target.is_classification:
        return (rng.random(predictions.shape) < predictions).astype(float)
    labels = np.full(predictions.shape, np.nan)
    for column, values in enumerate(known.T):
        levels = np.unique(values[~np.isnan(values)])
        if needs_levels and len(levels):
            labels[:, column] = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, predictions[:, column])]
        elif len(levels):
            labels[:, column] = predictions[:, column].clip(levels[0], levels[-1])
    return labels


def _as_model_input(table: FoldTable, rows: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> LabelledRows:
    data, baseline = table.data, table.baseline_values
    y = data.transform.forward(y)
    if baseline is not None:
        y, weights = baseline.residuals(y, rows), baseline.reweighted(weights, rows, data.loss)
    return LabelledRows(table.take(rows), y, weights)


def _fit_seed(data: Dataset, fold: FoldSpec, seed: int) -> int:
    """Folds get different seeds, since the mean of their test predictions then has less noise."""
    return (data.seed + SEED_STRIDE * seed + fold.fold + 1) % 2**31


def _thread_limit(context: WorkerContext) -> AbstractContextManager[Any]:
    """A worker starts with one thread, and looking for the thread pools takes a while."""
    return threadpool_limits(context.threads) if context.threads > 1 else nullcontext()


def _predict(
    context: WorkerContext, table: FoldTable, model: FoldModel, predicts_test: bool
) -> tuple[np.ndarray, np.ndarray]:
    """For the validation rows and the test rows, in one call, since a function model trains anew at each."""
    valid_rows = table.data.split(model.fold)[1]
    test_rows = table.data.test_rows if predicts_test else range(0)
    rows = np.concatenate([valid_rows, np.arange(test_rows.start, test_rows.stop)])
    predictions = model.predict(table, rows, context.device)
    return predictions[: len(valid_rows)], predictions[len(valid_rows) :]


def _importances(table: FoldTable, results: list[FitResult]) -> dict[str, float]:
    """The mean share of each original column. A feature made from several counts for each of them equally."""
    given = [np.asarray(result.importances, float) for result in results if result.importances is not None]
    shares = [values / values.sum() for values in given if len(values) == len(table.features) and values.sum() > 0]
    if not shares:
        return {}
    return table.sum_by_source(np.mean(shares, axis=0))
