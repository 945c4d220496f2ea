"""The shared folds, and every split that is derived from them."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from foldstack.core.errors import InputError
from foldstack.core.serialization import stored_as
from foldstack.folds.forecast import Forecast
from foldstack.folds.splitters import grouped_split, stratified_split, time_split

NEVER_SCORED = -1  # the fold of a row that is only trained on
HOLDOUT_PARTS = 5  # an inner holdout is one of so many parts
MAX_HOLDOUT_SHARE = 1 / 3  # of a forecast's training rows


@stored_as("split_kind")
class SplitKind(StrEnum):
    """How the training rows are split into folds.

    Attributes:
        AUTO: Mirror how the test set differs from train, with one of the other three.
        STRATIFIED: Shuffle the rows, and balance the classes or the target's quantiles.
        GROUPED: Keep the rows of each group in one fold.
        TIME: Train each fold only on earlier rows.
    """

    AUTO = "auto"
    STRATIFIED = "stratified"
    GROUPED = "grouped"
    TIME = "time"


@dataclass(frozen=True)
class Split:
    """The split that `make_folds` is asked for. Its columns, the fold count and the seed are in competition.toml.

    Args:
        kind: A `SplitKind`. By default the folds mirror the test set.
    """

    kind: SplitKind = SplitKind.AUTO

    def __post_init__(self) -> None:
        if self.kind not in list(SplitKind):
            kinds = ", ".join(f"SplitKind.{kind.name}" for kind in SplitKind)
            raise InputError(f"{self.kind!r} is no kind of split. Give Split one of {kinds}.")


@stored_as("folds")
@dataclass(frozen=True, eq=False)
class Folds:
    """The cross-validation folds that every model, the tuning and the stack share.

    Attributes:
        labels: Each training row's fold, counted from 0, or -1 for a row that is never scored.
        kind: How the rows were split; never `SplitKind.AUTO`.
        column: The column of groups or times that the split follows, if any.
        groups: For grouped folds, each row's group as a code from 0.
        times: For time folds, each row's time as a number.
        key: A digest of the kind, labels, groups and times. Results are comparable when it is equal.
        reason: Why this split was chosen, as it is printed.
        strata: Each row's class or target quantile, which inner splits keep in balance.
        forecast: The series and time steps, when test continues them.
        steps: For a forecast, each row's time step; the last is 0.
        gap: For a forecast, the steps that are left out between a fold's training and validation rows.
    """

    labels: np.ndarray
    kind: SplitKind
    column: str | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    key: str = ""
    reason: str = ""
    strata: np.ndarray | None = None
    forecast: Forecast | None = None
    steps: np.ndarray | None = None
    gap: int = 0

    @property
    def count(self) -> int:
        """The number of folds."""
        return int(self.labels.max()) + 1

    @property
    def scored(self) -> np.ndarray:
        """A mask of the rows that are in some fold's validation set."""
        return self.labels != NEVER_SCORED

    def split(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """The positions of a fold's training rows, and of its validation rows."""
        is_training = self.labels < fold if self.kind == SplitKind.TIME else self.labels != fold
        validation = np.flatnonzero(self.labels == fold)
        return self._before_gap(np.flatnonzero(is_training), validation), validation

    def splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """`split` of every fold, for scikit-learn's `cv=`. The positions are those in `load_competition().train`."""
        return [self.split(fold) for fold in range(self.count)]

    def inner_holdout(self, fold: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """A fold's training rows, split into training and validation rows as the fold itself is."""
        rows, validation = self.split(fold)
        if self.steps is None:
            inner_folds = self.inner_split(rows, HOLDOUT_PARTS, seed)
            is_held_out = inner_folds == inner_folds.max()
        else:
            steps = self.steps[rows]
            block = np.ptp(self.steps[validation]) + 1
            is_held_out = steps > max(steps.max() - block, np.quantile(steps, 1 - MAX_HOLDOUT_SHARE))
        if is_held_out.all() or not is_held_out.any():
            return rows, rows
        return self._before_gap(rows[~is_held_out], rows[is_held_out]), rows[is_held_out]

    def _before_gap(self, training: np.ndarray, validation: np.ndarray) -> np.ndarray:
        if self.steps is None or not self.gap:
            return training
        steps = self.steps[training]
        last_step = self.steps[validation].min() - self.gap - 1
        return training[steps <= max(last_step, np.median(steps))]  # a long gap must not take most of the history

    def other_folds(self, fold: int) -> list[int]:
        """The folds whose scores may inform a choice that is scored on this one. With time folds, the earlier ones."""
        if self.kind == SplitKind.TIME:
            return list(range(fold))
        return [other for other in range(self.count) if other != fold]

    def inner_split(self, rows: np.ndarray, count: int, seed: int) -> np.ndarray:
        """Split some training rows again, keeping to the folds' groups or order.

        Args:
            rows: The positions of the rows.
            count: How many inner folds to make. Fewer groups or times than that give fewer.
            seed: For the shuffle.

        Returns:
            An inner fold from 0 for each of the rows.
        """
        if self.times is not None:
            inner_folds = time_split(self.times[rows], count, first_share=1 / count)
            if inner_folds.any():
                return inner_folds
        strata = np.zeros(len(rows), np.int64) if self.strata is None else self.strata[rows]
        if self.groups is not None:
            inner_folds = grouped_split(self.groups[rows], strata, count, seed)
            if inner_folds.any():
                return inner_folds
        return stratified_split(strata, count, seed)  # also for a single group or time, which cannot be kept whole

    def describe(self) -> str:
        """How many folds there are, of which kind and why, and what is forecast."""
        by_column = "" if self.column is None else f" by {self.column!r}"
        line = f"Folds: {self.count}, {self.kind}{by_column}, because {self.reason}."
        return line if self.forecast is None else f"{self.forecast.describe()}\n{line}"
