"""Everything that a worker needs in order to fit any model on any fold."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.features.base import Columns, Featurizer
from foldstack.features.parents import Parents
from foldstack.features.scaling import Ramps, Scaler, sample_of
from foldstack.folds.folds import Folds
from foldstack.io.schema import Schema
from foldstack.metrics.base import Metric
from foldstack.metrics.target import Target

ALL_ROWS = -1
MAX_RAMPS = 280
TargetFeatures = Callable[[pd.DataFrame, pd.Series | pd.DataFrame, pd.DataFrame], pd.DataFrame]


class FoldSpec(NamedTuple):
    """Which rows a job trains on. A pilot validates inside its fold's training rows."""

    fold: int
    pilot: bool = False
    others: tuple[int, ...] = ()  # folds that are held out with it


@dataclass(frozen=True)
class Dataset:
    """Rows are train's, then the extra labelled ones, then test's, then any new ones."""

    key: str
    schema: Schema  # new rows are read with it, whatever the test file has become since
    target: Target
    metric: Metric
    folds: Folds
    seed: int
    y: np.ndarray
    weights: np.ndarray | None
    barred: np.ndarray  # (fold, extra row): it would leak into that fold
    featurizer: Featurizer
    columns: Columns
    scaler: Scaler
    ramps: Ramps
    with_blanks: np.ndarray
    rare_count: int  # numbers that are nearly always 0
    known_count: int  # rows that counts are taken over: all but the new ones
    asked: range  # the rows to predict
    frame: pd.DataFrame | None
    target_features: TargetFeatures | None
    parents: Parents | None = None

    @property
    def train_count(self) -> int:
        return len(self.folds.labels)

    def split(self, cut: FoldSpec) -> tuple[np.ndarray, np.ndarray]:
        if cut.fold == ALL_ROWS:
            return np.arange(len(self.y)), np.arange(0)
        train, valid = self.folds.split(cut.fold)
        if cut.pilot:
            blocks = self.folds.inner_split(train, 5, self.seed)
            last = blocks == blocks.max()
            return (train, train) if last.all() else (train[~last], train[last])
        held = [cut.fold, *cut.others]
        if cut.others:
            is_held = np.isin(self.folds.labels, held)
            train, valid = train[~is_held[train]], np.flatnonzero(is_held)
        return np.concatenate([train, self.train_count + np.flatnonzero(~self.barred[held].any(axis=0))]), valid

    def weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        """Rows that all weigh nothing count equally."""
        return None if self.weights is None or not self.weights[rows].any() else self.weights[rows]

    def blocks(self, rows: np.ndarray, count: int) -> np.ndarray:
        """An inner split of training rows that respects the folds' groups and order."""
        own = rows < self.train_count
        blocks = np.zeros(len(rows), int) if self.folds.times is not None else np.arange(len(rows)) % count
        blocks[own] = self.folds.inner_split(rows[own], count, self.seed)
        return blocks

    def asking_about(self, frame: pd.DataFrame, key: str) -> "Dataset":
        """The same dataset, with new rows to predict in place of test's."""
        return replace(
            self,
            key=key,
            columns=self.columns.followed_by(self.featurizer.transform(frame)),
            asked=range(self.known_count, self.known_count + len(frame)),
            frame=None if self.frame is None else pd.concat([self.frame, frame[list(self.frame)]], ignore_index=True),
            parents=self.parents and self.parents.followed_by(frame),
        )


def build_dataset(
    key: str,
    competition: Competition,
    folds: Folds,
    frame: pd.DataFrame,
    keep_frame: bool,
    target_features: TargetFeatures | None,
) -> Dataset:
    y, weights = _labels(competition)
    featurizer = Featurizer.fit(frame, len(y), competition.id_column, forecasting=folds.times is not None)
    columns = featurizer.transform(frame)
    sample = sample_of(columns.numbers)
    return Dataset(
        key=key,
        schema=competition.schema,
        target=competition.target,
        metric=competition.metric,
        folds=folds,
        seed=competition.settings.seed,
        y=y,
        weights=weights,
        barred=_barred_extra_rows(competition, folds),
        featurizer=featurizer,
        columns=columns,
        scaler=Scaler.fit(np.hstack([sample, sample_of(columns.summaries)])),
        ramps=Ramps.fit(sample, _ramps_per_column(len(y), sample.shape[1])),
        with_blanks=np.flatnonzero(np.isnan(sample).mean(axis=0) > 0.002),
        rare_count=int((np.count_nonzero(sample, axis=0) < 0.03 * len(sample)).sum()),
        known_count=len(frame),
        asked=range(len(y), len(frame)),
        frame=frame if keep_frame or target_features else None,
        target_features=target_features,
    )


def _ramps_per_column(rows: int, columns: int) -> int:
    """More rows can support finer steps. Two or three would only cost time."""
    count = min(int(np.clip(rows**0.5 / 8, 6, 26)), MAX_RAMPS // max(1, columns))
    return count if count > 3 else 0


def _labels(competition: Competition) -> tuple[np.ndarray, np.ndarray | None]:
    """Weights average 1 over train, so that a model's regularisation means the same with and without them."""
    weights = None if competition.weights is None else competition.weights / competition.weights.mean()
    if competition.extra_y is None:
        return competition.y, weights
    own = np.ones(len(competition.y)) if weights is None else weights
    extra = np.full(len(competition.extra_y), competition.settings.extra_weight)
    return np.concatenate([competition.y, competition.extra_y]), np.concatenate([own, extra])


def _barred_extra_rows(competition: Competition, folds: Folds) -> np.ndarray:
    """Extra rows that repeat a validation row, share its group, or do not come before it."""
    extra, train = competition.extra, competition.train
    if extra is None:
        return np.zeros((folds.count, 0), bool)
    shared = [column for column in extra if column != competition.id_column and extra[column].notna().any()]
    own_marks, extra_marks = _marks(train[shared]), _marks(extra[shared])
    barred = []
    for fold in range(folds.count):
        valid = folds.split(fold)[1]
        leaks = extra_marks.isin(own_marks.iloc[valid])
        if folds.column in shared:
            theirs, ours = extra[folds.column], train[folds.column].iloc[valid]
            leaks |= theirs.isin(ours) if folds.times is None else theirs >= ours.min()
        barred.append(leaks.to_numpy(bool))
    return np.array(barred)


def _marks(rows: pd.DataFrame) -> pd.Series:
    """Equal for copies of a row, also where one file wrote its fractions with fewer digits."""

    def coarse(values: pd.Series) -> np.ndarray:
        fraction, exponent = np.frexp(values.to_numpy())
        return np.where(values % 1 == 0, values, np.ldexp(np.round(fraction * 2**14), exponent - 14)) + 0.0

    columns = {name: coarse(values) if values.dtype.kind == "f" else values for name, values in rows.items()}
    return pd.util.hash_pandas_object(pd.DataFrame(columns), index=False)
