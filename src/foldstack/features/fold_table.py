"""One fold's table: the shared features, plus those that generators fit on the fold's training rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from foldstack.core import serialization
from foldstack.core.files import bytes_digest
from foldstack.core.serialization import stored_as
from foldstack.features.baselines import NO_BASELINE, Baseline, BaselineValues, baseline_values, fit_baseline
from foldstack.features.dataset import Dataset, FoldSpec, ParentPredictions
from foldstack.features.generators import BUILT_IN
from foldstack.features.generators.base import Cached, FeatureGenerator, FeatureStep, TrainingFold, uncached
from foldstack.features.generators.screening import Screening
from foldstack.features.preprocessing import Feature
from foldstack.features.scaling import Scaler, subsample
from foldstack.features.views import FeatureBlock, Table, View


@stored_as("feature_steps")
@dataclass(frozen=True)
class FittedSteps:
    """What one generator fitted on one fold."""

    steps: list[FeatureStep]
    scaler: Scaler


FoldSteps = tuple[FittedSteps, ...]


@dataclass(frozen=True)
class FoldTable(Table):
    """A table, with the steps that a saved model keeps in order to make the same columns for new rows."""

    steps: FoldSteps = ()
    baseline: Baseline = NO_BASELINE
    baseline_values: BaselineValues | None = None


def fold_table(
    data: Dataset,
    spec: FoldSpec,
    view: View,
    generators: Sequence[FeatureGenerator] = (),
    cached: Cached = uncached,
    steps: FoldSteps | None = None,
    baseline: Baseline = NO_BASELINE,
    unscaled_parents: bool = False,
    repeat: int = 0,
) -> FoldTable:
    """The features of one fold.

    Args:
        data: The dataset, with any new rows.
        spec: Says which rows the generators are fitted on.
        view: The form that the model asks for.
        generators: The competitor's, from `custom_generators`. The view decides which built-in ones are used.
        cached: `cached(key, compute)` shares each generator's work between models and workers.
        steps: Those of a saved model. Nothing is then selected or fitted, and only rows outside the training rows
            get values.
        baseline: What the model learns the difference from.
        unscaled_parents: Give other models' predictions in the target's units, not transformed or standardised.
        repeat: Counts the model's further seeds, for each of which `View.POOL` searches one more round.
    """
    fold = TrainingFold(data, spec, generators, cached, repeat)
    results = []
    if steps is None:
        for generator in (*BUILT_IN, *generators):
            if generator.is_used(data, view):
                results.append(cached(f"{fold.key}-{generator.key_for(fold)}", partial(_fit, generator, fold)))
    else:
        for fitted in steps:
            key = bytes_digest(serialization.dumps(fitted.steps))
            results.append((fitted, cached(f"{fold.key}-{key}", partial(_transform, fitted.steps, fold))))

    blocks = []
    for fitted, values in results:
        features = [feature for step in fitted.steps for feature in step.describe(data)]
        blocks.append(FeatureBlock(features, values, fitted.scaler))
    if data.parents is not None:
        blocks.append(_parent_block(fold, data.parents, view, unscaled_parents))
    baseline = fit_baseline(fold, baseline)
    fitted_steps = tuple(fitted for fitted, _ in results)
    screenings = [step for fitted in fitted_steps for step in fitted.steps if isinstance(step, Screening)]
    dropped = frozenset(column for screening in screenings for column in screening.dropped)
    return FoldTable(data, view, blocks, dropped, fitted_steps, baseline, baseline_values(fold, baseline))


def _parent_block(fold: TrainingFold, parents: ParentPredictions, view: View, unscaled: bool) -> FeatureBlock:
    features = [Feature(name, (name,), is_original=True) for name in parents.names]
    if not unscaled:
        return FeatureBlock(features, parents.values, parents.scaler)
    transform = fold.data.transform
    if view.form not in (View.RAW, View.FRAME) and transform.name == "identity":
        return FeatureBlock(features, parents.values, None)  # like any number in an array, shifted only if extreme
    columns = [each.inverse(column) for each, column in zip(parents.ranges, parents.values.T, strict=True)]
    values = transform.inverse(np.column_stack(columns))
    if view.is_scaled:  # which has no missing values
        values = np.where(np.isnan(values), np.nanmean(values[fold.rows], axis=0), values)
    return FeatureBlock(features, values, None)


def _fit(generator: FeatureGenerator, fold: TrainingFold) -> tuple[FittedSteps, np.ndarray]:
    generated = generator.fit_transform(fold)
    values = _side_by_side([columns for _, columns in generated], fold.data.row_count)
    return FittedSteps([step for step, _ in generated], Scaler.fit(values[subsample(fold.rows)])), values


def _transform(steps: list[FeatureStep], fold: TrainingFold) -> np.ndarray:
    rows = fold.other_rows
    transformed = _side_by_side([step.transform(fold, rows) for step in steps], len(rows))
    values = np.full((fold.data.row_count, transformed.shape[1]), np.nan, np.float32)
    values[rows] = transformed
    return values


def _side_by_side(matrices: list[np.ndarray], row_count: int) -> np.ndarray:
    return np.hstack([np.empty((row_count, 0)), *matrices], dtype=np.float32)
