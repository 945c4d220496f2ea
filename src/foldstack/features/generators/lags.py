"""The features of a forecast: statistics of the target as known at each row's origin, and the competitor's own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.core import serialization
from foldstack.core.console import say
from foldstack.core.errors import InputError, listed
from foldstack.core.files import bytes_digest
from foldstack.core.serialization import stored_as
from foldstack.features.dataset import Dataset
from foldstack.features.generators.base import FeatureGenerator, Generated, TrainingFold
from foldstack.features.preprocessing import Feature, FeatureKind
from foldstack.features.views import View
from foldstack.folds.folds import Folds
from foldstack.forecasting.statistics import calendar_features

LAG_FUNCTION = "add_lag_features"
MAX_VANISHING_SHARE = 0.25  # of the rows that may be blank in test beyond those in validation
MIN_TEST_ROWS = 5
MIN_KNOWN_SHARE = 0.1  # of the training rows, for a column to be kept
MAX_LAGGED_TARGETS = 4  # each costs some fifty columns; further targets have only their baseline


@stored_as("lag_features")
@dataclass(frozen=True)
class LagFeatures:
    names: list[str]
    sources: list[str]

    def describe(self, data: Dataset) -> list[Feature]:
        return [Feature(name, (source,)) for name, source in zip(self.names, self.sources, strict=True)]

    def transform(self, fold: TrainingFold, rows: np.ndarray) -> np.ndarray:
        columns = {name: values for name, _, values in _lag_columns(fold, rows)}
        return np.stack([columns[name] for name in self.names]).T


class Lags(FeatureGenerator):
    def is_used(self, data: Dataset, view: View) -> bool:
        return data.timeline is not None and View.RAW not in view and data.preprocessor.makes(FeatureKind.LAGS)

    def fit_transform(self, fold: TrainingFold) -> list[Generated]:
        """With little more than a year of history, test has a year-ago value that few training rows can teach."""
        names, sources, columns = [], [], []
        for name, source, values in _lag_columns(fold, np.arange(fold.data.row_count)):
            if np.mean(~np.isnan(values[fold.rows])) >= MIN_KNOWN_SHARE:
                names.append(name)
                sources.append(source)
                columns.append(values)
        return [(LagFeatures(names, sources), np.stack(columns).T)]


def _lag_columns(fold: TrainingFold, rows: np.ndarray) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each one's name, what it is made from, and its values."""
    assert fold.data.timeline is not None
    calendar = [*calendar_features(fold.data.timeline), ("horizon", fold.statistics[0].history.horizon)]
    for name, values in calendar:
        yield f"({name})", "(calendar)", values[rows].astype(np.float32)
    for target, statistics in zip(fold.data.target.names[:MAX_LAGGED_TARGETS], fold.statistics, strict=False):
        if len(rows) < fold.data.row_count:  # for all rows, the baseline shares what is computed here
            statistics = statistics.take(rows)
        for name, values in statistics.features():
            yield f"({target} {name})", f"(history of {target})", values.astype(np.float32)


@stored_as("custom_lag_features")
@dataclass(frozen=True)
class CustomLagFeatures:
    names: list[str]

    def describe(self, data: Dataset) -> list[Feature]:
        return [Feature(name, (name,), is_original=True) for name in self.names]

    def transform(self, fold: TrainingFold, rows: np.ndarray) -> np.ndarray:
        for generator in fold.custom_generators:
            if isinstance(generator, CustomLags):
                return generator.columns(fold, rows)[self.names].to_numpy()
        raise ValueError(f"the {LAG_FUNCTION} that made {listed(self.names)} is gone")


class CustomLags(FeatureGenerator):
    """`add_lag_features(rows, history)` of features.py. The history keeps it from seeing past a row's origin."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._content = bytes_digest(serialization.dumps(function))

    @property
    def key(self) -> str:
        return f"lags-{self._content}"

    def is_used(self, data: Dataset, view: View) -> bool:
        if data.timeline is None:
            raise InputError(
                f"{LAG_FUNCTION} needs a forecast: a numeric target, series at regular time steps, and a test set that "
                "continues them. Remove the function, or use add_target_features."
            )
        return True

    def fit_transform(self, fold: TrainingFold) -> list[Generated]:
        columns = self.columns(fold, np.arange(fold.data.row_count))
        return [(CustomLagFeatures(list(columns)), columns.to_numpy())]

    def columns(self, fold: TrainingFold, rows: np.ndarray) -> pd.DataFrame:
        frame, targets = fold.data.frame, fold.data.target.names
        assert frame is not None
        parts = []
        for column, target in enumerate(targets):
            history = fold.history(column, is_transformed=False).take(rows)
            part = _checked(self.function(frame.iloc[rows].reset_index(drop=True), history), list(frame), len(rows))
            parts.append(part.add_suffix(f"_{target}") if len(targets) > 1 else part)
        return pd.concat(parts, axis=1)


def _checked(result: Any, given_columns: list[str], row_count: int) -> pd.DataFrame:
    """The new columns, in the order of the rows."""
    fault = f"{LAG_FUNCTION} must return numeric columns with a value for each row, as in {{'lag_7': history.lag(7)}}."
    try:
        columns = pd.DataFrame(result).drop(columns=given_columns, errors="ignore").sort_index().astype(np.float32)
    except (TypeError, ValueError):
        raise InputError(fault) from None
    if not columns.index.equals(pd.RangeIndex(row_count)):
        raise InputError(fault)
    return columns.rename(columns=str).replace([np.inf, -np.inf], np.nan)


def without_vanishing_columns(frame: pd.DataFrame, competition: Competition, folds: Folds) -> pd.DataFrame:
    """With time folds, leave out and name the columns that are filled in train and largely blank in test.

    A lag that is shorter than the horizon is one. Every validation row has it, so the CV score cannot tell.
    """
    if folds.times is None or len(competition.test) < MIN_TEST_ROWS:
        return frame
    blank_in_validation = frame.iloc[np.flatnonzero(folds.scored)].isna().mean()
    blank_in_test = frame.iloc[-len(competition.test) :].isna().mean()
    vanishing = blank_in_test[blank_in_test - blank_in_validation > MAX_VANISHING_SHARE]
    if vanishing.empty or len(vanishing) == frame.shape[1]:
        return frame
    advice = f" For lags of the target, use {LAG_FUNCTION} in features.py." if folds.forecast else ""
    say(
        f"Filled in train but blank in {vanishing.min():.0%} or more of test, so left out: "
        f"{listed(vanishing.index)}.{advice}"
    )
    return frame.drop(columns=vanishing.index)


GENERATOR = Lags()
