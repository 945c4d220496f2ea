"""Everything that a worker needs in order to fit any model on any fold. All of it is stored as data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.core.files import digest
from foldstack.core.serialization import stored_as
from foldstack.features.extra_rows import ExtraRows, place_extra_rows
from foldstack.features.preprocessing import BaseFeatures, FeatureKind, Preprocessor
from foldstack.features.scaling import Float32Range, PiecewiseLinearEncoder, Scaler, subsample, to_float32
from foldstack.folds.duplicates import later_copies
from foldstack.folds.folds import Folds
from foldstack.forecasting.history import Timeline
from foldstack.io.schema import Schema
from foldstack.metrics.losses import Loss, Transform
from foldstack.metrics.target import Target

ALL_ROWS = -1
NESTED_PARTS = 5  # of a fold's training rows, for `FoldSpec.nested_part`
MIN_BINS, MAX_BINS, MAX_TOTAL_BINS = 6, 26, 280  # of the piecewise-linear encoding
MIN_MISSING_SHARE = 0.002  # for a missing-value indicator
MAX_SPARSE_SHARE = 0.03  # of non-zeros
# A statistic over all earlier rows would know more than a row's forecast origin allows. Lags take their place.
NOT_IN_FORECASTS = {FeatureKind.TARGET_ENCODING, FeatureKind.TEXT_SCORE, FeatureKind.INTERACTIONS, FeatureKind.FORMULAS}

NestedOOF = dict[str, np.ndarray]  # by column of parent predictions: a value per train row, or NaN for the saved one


@stored_as("fold_spec")
@dataclass(frozen=True)
class FoldSpec:
    """Which rows a fit trains and validates on."""

    fold: int  # or ALL_ROWS
    inner_holdout: bool = False  # validate on a part of the fold's training rows
    also_held_out: tuple[int, ...] = ()  # further folds that join the validation set
    nested_part: int | None = None  # validate on this part of the fold's training rows, and never see the fold

    @property
    def held_out(self) -> list[int]:
        return [self.fold, *self.also_held_out]

    @property
    def key(self) -> str:
        return digest(self.held_out, self.inner_holdout, self.nested_part)


@stored_as("parent_predictions")
@dataclass(frozen=True)
class ParentPredictions:
    """Other models' predictions as features. They are kept apart, because each fold trains on its own version."""

    names: list[str]
    values: np.ndarray  # for every row of the dataset
    scaler: Scaler
    ranges: list[Float32Range]


@stored_as("dataset")
@dataclass(frozen=True)
class Dataset:
    """Rows are train's, then the extra labelled ones, then test's, then any new ones."""

    key: str
    schema: Schema  # new rows are read with it, whatever the test file has become since
    target: Target
    loss: Loss
    transform: Transform  # models learn `transform.forward(y)`
    folds: Folds
    seed: int
    y: np.ndarray
    weights: np.ndarray | None
    extra: ExtraRows
    columns: list[str]  # the input's and the competitor's, in their order
    preprocessor: Preprocessor
    base: BaseFeatures
    scaler: Scaler  # of the numbers and summaries
    piecewise: PiecewiseLinearEncoder
    numbers_with_missing: np.ndarray
    sparse_column_count: int  # numbers that are nearly always 0
    known_count: int  # the rows that counts are taken over: all but the new ones
    test_rows: range  # the rows to predict
    frame: pd.DataFrame | None  # for View.RAW and the competitor's generators
    parents: ParentPredictions | None = None
    duplicate_rows: np.ndarray | None = None  # all but the first of each set of copies in train
    quantile: float = 0.5  # of a quantile loss
    id_column: str = ""
    numbered_names: bool = False  # models of format 1 were fitted on columns named `city`, `city#1`, ...
    timeline: Timeline | None = None  # of a forecast
    pairs_must_repeat: bool = False  # to get columns in View.ONE_HOT; for older models they had to be few

    @property
    def train_count(self) -> int:
        return len(self.folds.labels)

    @property
    def row_count(self) -> int:
        return len(self.base.numbers)

    @property
    def text_columns(self) -> list[str]:
        return list(dict.fromkeys(tfidf.ngrams.column for tfidf in self.preprocessor.texts))

    def among_parents(self, names: Sequence[str]) -> tuple[str, ...]:
        """Those of these models whose predictions are features."""
        columns = [] if self.parents is None else self.parents.names
        return tuple(name for name in names if f"oof:{name}:{self.target.outputs[0]}" in columns)

    def split(self, spec: FoldSpec) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the training rows, and of the validation rows."""
        if spec.fold == ALL_ROWS:
            usable_extra = self.train_count + np.flatnonzero(~self.extra.in_test)
            return np.concatenate([np.arange(self.train_count), usable_extra]), np.arange(0)
        if spec.inner_holdout:
            return self.folds.inner_holdout(spec.fold, self.seed)
        train, valid = self.folds.split(spec.fold)
        if spec.also_held_out:
            is_held_out = np.isin(self.folds.labels, spec.held_out)
            train, valid = train[~is_held_out[train]], np.flatnonzero(is_held_out)
        safe_extra = np.flatnonzero(~self.extra.leak_mask[spec.held_out].any(axis=0))
        train = np.concatenate([train, self.train_count + safe_extra])
        if spec.nested_part is None:
            return train, valid
        is_in_part = self.inner_folds(train, NESTED_PARTS) == spec.nested_part
        return train[~is_in_part], train[is_in_part & (train < self.train_count)]

    def inner_folds(self, rows: np.ndarray, count: int) -> np.ndarray:
        """An inner fold for each of these training rows, which respects the folds' groups and time order."""
        is_train = rows < self.train_count
        by_row = np.full(len(self.y), -1)
        by_row[rows[is_train]] = self.folds.inner_split(rows[is_train], count, self.seed)
        # An extra row joins its anchor. Without one it counts as the earliest, or is spread with its own group.
        anchors = self.extra.anchors
        inherited = np.where(anchors >= 0, by_row[anchors], -1)
        otherwise = self.extra.groups % count if self.folds.times is None else 0
        by_row[self.train_count :] = np.where(inherited >= 0, inherited, otherwise)
        return by_row[rows]

    def weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        """Rows that all weigh nothing count equally."""
        if self.weights is None or not self.weights[rows].any():
            return None
        return self.weights[rows]

    def with_new_rows(self, frame: pd.DataFrame, key: str, as_read: pd.DataFrame | None = None) -> "Dataset":
        """The same dataset, with these rows to predict in place of test's. `frame` also has any parent predictions.

        A forecast takes the series and times from the rows `as_read`, since feature functions may have changed them.
        """
        data = replace(
            self,
            key=key,
            base=self.base.append(self.preprocessor.transform(frame)),
            test_rows=range(self.known_count, self.known_count + len(frame)),
        )
        if self.frame is not None:
            data = replace(data, frame=pd.concat([self.frame, frame[list(self.frame)]], ignore_index=True))
        if self.timeline is not None:
            data = replace(data, timeline=self.timeline.append(frame if as_read is None else as_read))
        if self.parents is not None:
            added = to_float32(frame[self.parents.names].to_numpy().T, self.parents.ranges, len(frame))
            values = np.vstack([self.parents.values, added])
            data = replace(data, parents=replace(self.parents, values=values))
        return data

    def with_nested_oof(self, nested: NestedOOF | None) -> "Dataset":
        """With parent predictions for the training rows that never saw one fold's validation rows."""
        if self.parents is None or not nested:
            return self
        values = self.parents.values.copy()
        for name, predictions in nested.items():
            position = self.parents.names.index(name)
            column = values[: len(predictions), position]
            np.copyto(column, self.parents.ranges[position].transform(predictions), where=~np.isnan(predictions))
        return replace(self, parents=replace(self.parents, values=values))


def build_dataset(
    key: str,
    competition: Competition,
    folds: Folds,
    frame: pd.DataFrame,
    keep_frame: bool,
    parent_predictions: dict[str, np.ndarray] | None = None,
    skipped: frozenset[FeatureKind] = frozenset(),
) -> Dataset:
    """Fit the features that never see the target.

    Args:
        key: Names the dataset in caches.
        competition: Gives the target, the weights and the metric's loss.
        folds: The shared folds.
        frame: Train's rows, the extra ones and test's, with the competitor's features.
        keep_frame: Needed for `View.RAW`, and for the competitor's generators.
        parent_predictions: Further columns by name, with a value for each row of `frame`.
        skipped: The kinds of automatic feature to do without.
    """
    y, weights = _labels_and_weights(competition)
    preprocessor = _preprocessor(frame, folds, skipped)
    duplicates = later_copies(competition) if folds.groups is not None else None
    base = preprocessor.fit_transform(frame, len(y), competition.id_column, folds.times is not None, duplicates)
    sample = subsample(base.numbers)
    parents = None
    if parent_predictions:
        ranges = [Float32Range.fit(column) for column in parent_predictions.values()]
        values = to_float32(parent_predictions.values(), ranges, len(frame))
        parents = ParentPredictions(list(parent_predictions), values, Scaler.fit(values), ranges)
    return Dataset(
        key=key,
        schema=competition.schema,
        target=competition.target,
        loss=competition.metric.loss,
        transform=competition.metric.transform,
        folds=folds,
        seed=competition.settings.seed,
        y=y,
        weights=weights,
        extra=place_extra_rows(competition, folds),
        columns=list(frame),
        preprocessor=preprocessor,
        base=base,
        scaler=Scaler.fit(np.hstack([sample, subsample(base.summaries)])),
        piecewise=PiecewiseLinearEncoder.fit(sample, _bins_per_column(len(y), sample.shape[1])),
        numbers_with_missing=np.flatnonzero(np.isnan(sample).mean(axis=0) > MIN_MISSING_SHARE),
        sparse_column_count=int((np.count_nonzero(sample, axis=0) < MAX_SPARSE_SHARE * len(sample)).sum()),
        known_count=len(frame),
        test_rows=range(len(y), len(frame)),
        frame=frame if keep_frame else None,
        parents=parents,
        duplicate_rows=duplicates,
        quantile=competition.metric.quantile,
        id_column=competition.id_column,
        pairs_must_repeat=True,
        timeline=_timeline(competition, folds),
    )


def _preprocessor(frame: pd.DataFrame, folds: Folds, skipped: frozenset[FeatureKind]) -> Preprocessor:
    if folds.forecast is None:
        return Preprocessor(skipped=skipped)
    # Given the elapsed time, a tree takes all of the future for the last period. The lags carry the trend instead.
    dates = tuple(name for name in frame.select_dtypes("datetime") if name in folds.forecast.axis.columns)
    return Preprocessor(skipped=skipped | NOT_IN_FORECASTS, cyclic_dates=() if FeatureKind.LAGS in skipped else dates)


def _timeline(competition: Competition, folds: Folds) -> Timeline | None:
    if folds.forecast is None:
        return None
    timeline = Timeline.of(folds.forecast, competition.train)
    if competition.extra is not None:
        timeline = timeline.append(competition.extra)
    return timeline.append(competition.test)


def _bins_per_column(row_count: int, column_count: int) -> int:
    """More rows can support finer bins. Two or three would only cost time."""
    supported = int(np.clip(row_count**0.5 / 8, MIN_BINS, MAX_BINS))
    count = min(supported, MAX_TOTAL_BINS // max(1, column_count))
    return count if count > 3 else 0


def _labels_and_weights(competition: Competition) -> tuple[np.ndarray, np.ndarray | None]:
    """Weights average 1 over train, so that a model's regularisation means the same with and without them."""
    weights = None if competition.weights is None else competition.weights / competition.weights.mean()
    if competition.extra_y is None:
        return competition.y, weights
    train_weights = np.ones(len(competition.y)) if weights is None else weights
    extra_weights = [np.full(len(file.y), file.weight) for file in competition.extra_files]
    return np.concatenate([competition.y, competition.extra_y]), np.concatenate([train_weights, *extra_weights])
