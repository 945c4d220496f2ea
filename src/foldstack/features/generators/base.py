"""The protocol of a feature generator, and the training fold that it is fitted on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from foldstack.core.serialization import stored_as
from foldstack.features.dataset import Dataset, FoldSpec
from foldstack.features.preprocessing import Feature
from foldstack.features.views import View
from foldstack.forecasting.history import History
from foldstack.forecasting.statistics import Statistics
from foldstack.metrics.target import Task

# An encoding costs a column per target or class, and there must be room for a few encodings.
MAX_ENCODED_COLUMNS, MIN_ENCODINGS = 36, 3
MAX_ENCODED_TARGETS = MAX_ENCODED_COLUMNS // MIN_ENCODINGS
INNER_FOLDS = 8
INNER_TIME_FOLDS = 12  # the first has no past to learn from, so it should be small

Cached = Callable[[str, Callable[[], Any]], Any]


def uncached(key: str, compute: Callable[[], Any]) -> Any:
    return compute()


class FeatureStep(Protocol):
    """A fitted feature: a `@stored_as` dataclass, which saved models keep.

    Its fields hold every choice and parameter, so that a later release can fit differently without changing what it
    computes. Large tables, such as a mean per level, are not stored: `transform` takes them from the training rows.
    """

    def describe(self, data: Dataset) -> list[Feature]:
        """An entry per column."""

    def transform(self, fold: "TrainingFold", rows: np.ndarray) -> np.ndarray:
        """The columns for rows that are not among the fold's training rows."""


Generated = tuple[FeatureStep, np.ndarray]  # with its columns for every row of the dataset


class FeatureGenerator(ABC):
    """Chooses and fits feature steps on one training fold."""

    position = 100  # generators' columns come in this order

    @property
    def key(self) -> str:
        """Tells its results from other generators' in the cache."""
        return type(self).__name__

    def key_for(self, fold: "TrainingFold") -> str:
        """For a generator whose results also depend on `fold.repeat`."""
        return self.key

    def is_used(self, data: Dataset, view: View) -> bool:
        return view.is_encoded and data.timeline is None  # a forecast has its lags instead

    @abstractmethod
    def fit_transform(self, fold: "TrainingFold") -> list[Generated]:
        """No training row's value may depend on its own target: see `TrainingFold.cross_fit`."""


@stored_as("encoded_target")
@dataclass(frozen=True)
class EncodedTarget:
    """What a target statistic is taken of: one target, or the indicator of one class of a multiclass target."""

    column: int
    class_index: int | None = None
    mean: float = 0.0  # a numeric target is standardised, so that its unit and offset make no difference
    std: float = 1.0

    def suffix(self, data: Dataset) -> str:
        """Tells apart the columns of one step."""
        if self.class_index is not None:
            return f"_class{self.class_index}"
        return f"_{data.target.names[self.column]}" if len(data.target.names) > 1 else ""


@dataclass
class TrainingFold:
    """The training rows of one fold. Generators take the target from here, and so never see a validation row's."""

    data: Dataset
    spec: FoldSpec
    custom_generators: Sequence[FeatureGenerator] = ()
    cached: Cached = uncached
    repeat: int = 0  # counts the model's further seeds

    @property
    def key(self) -> str:
        return f"{self.data.key}-{self.spec.key}"

    @cached_property
    def rows(self) -> np.ndarray:
        """Their positions in the dataset."""
        return self.data.split(self.spec)[0]

    @cached_property
    def other_rows(self) -> np.ndarray:
        """Validation, test and new rows."""
        return np.setdiff1d(np.arange(self.data.row_count), self.rows, assume_unique=True)

    @cached_property
    def y(self) -> np.ndarray:
        """In the target's own units."""
        return self.data.y[self.rows]

    @cached_property
    def weights(self) -> np.ndarray:
        weights = self.data.weights_of(self.rows)
        return np.ones(len(self.rows)) if weights is None else weights

    @cached_property
    def targets(self) -> list[EncodedTarget]:
        """The first targets, or the commonest classes."""
        if self.data.target.task is Task.MULTICLASS:
            commonest_first = np.argsort(-np.bincount(self.y[:, 0].astype(int)), kind="stable")
            return [EncodedTarget(0, int(index)) for index in commonest_first[:MAX_ENCODED_TARGETS]]
        targets = []
        for column, values in enumerate(self._transformed_y.T[:MAX_ENCODED_TARGETS]):
            known = values[~np.isnan(values)]
            if self.data.target.is_classification or not len(known):
                targets.append(EncodedTarget(column))
            else:
                targets.append(EncodedTarget(column, None, float(known.mean()), float(known.std()) or 1.0))
        return targets

    def target_values(self, targets: list[EncodedTarget]) -> np.ndarray:
        """A column for each, after the metric's transform. A row that lacks a target gets its mean."""
        if self.data.target.task is Task.MULTICLASS:
            return (self.y == [target.class_index for target in targets]).astype(np.float32)
        values = self._transformed_y.take([target.column for target in targets], axis=1)
        for column, target in zip(values.T, targets, strict=True):
            column -= target.mean
            column /= target.std
            is_missing = np.isnan(column)
            if is_missing.any():
                column[is_missing] = 0 if is_missing.all() else column[~is_missing].mean()
        return values

    def target_weights(self, target: EncodedTarget) -> np.ndarray:
        """`weights`, but 0 for the rows that lack this target, unless no weight would be left."""
        is_missing = np.isnan(self.y[:, target.column])
        if not is_missing.any() or not self.weights[~is_missing].any():
            return self.weights
        return np.where(is_missing, 0, self.weights)

    @cached_property
    def _transformed_y(self) -> np.ndarray:
        return self.data.transform.forward(self.y)

    def history(self, column: int, is_transformed: bool = True) -> History:
        """In a forecast: what each row of the dataset may know of one target."""
        assert self.data.timeline is not None
        y = self._transformed_y if is_transformed else self.y
        return self.data.timeline.history(self.rows, y[:, column].astype(float), self.data.seed)

    @cached_property
    def statistics(self) -> list[Statistics]:
        """In a forecast: those of each target's history."""
        is_logged = self.data.transform.name != "identity"
        return [Statistics(self.history(column), is_logged) for column in range(self.y.shape[1])]

    @property
    def is_time_ordered(self) -> bool:
        return self.data.folds.times is not None

    @cached_property
    def inner_folds(self) -> np.ndarray:
        """For each training row. With time folds they count upward in time."""
        return self.data.inner_folds(self.rows, INNER_TIME_FOLDS if self.is_time_ordered else INNER_FOLDS)

    def inner_splits(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Masks over the training rows: those to fit on, and those to transform."""
        for inner_fold in range(self.inner_folds.max() + 1):
            is_held_out = self.inner_folds == inner_fold
            is_fitted = self.inner_folds < inner_fold if self.is_time_ordered else ~is_held_out
            if is_fitted.any() and is_held_out.any():
                yield is_fitted, is_held_out

    def cross_fit(self, fit_predict: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """Values for every row of the dataset, none of which was made from the row's own target or group.

        `fit_predict(is_fitted, rows)` fits on the training rows in the mask, and returns a matrix for `rows`. With
        time folds, the earliest rows have no past and get NaN.
        """
        for_others = fit_predict(np.ones(len(self.rows), bool), self.other_rows)
        values = np.full((self.data.row_count, for_others.shape[1]), np.nan, for_others.dtype)
        values[self.other_rows] = for_others
        for is_fitted, is_held_out in self.inner_splits():
            rows = self.rows[is_held_out]
            values[rows] = fit_predict(is_fitted, rows)
        return values
