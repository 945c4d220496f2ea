"""The shared folds, and every split that is derived from them."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from foldstack.core.errors import InputError
from foldstack.core.serialization import stored_as
from foldstack.folds.splitters import deal_groups, deal_rows, time_blocks

NEVER_SCORED = -1


@stored_as("split_kind")
class SplitKind(StrEnum):
    AUTO = "auto"
    STRATIFIED = "stratified"
    GROUPED = "grouped"
    TIME = "time"


@dataclass(frozen=True)
class Split:
    """What the first stage asks for. The columns, the count and the seed are in competition.toml."""

    kind: SplitKind = SplitKind.AUTO

    def __post_init__(self) -> None:
        if self.kind not in list(SplitKind):
            kinds = ", ".join(f"SplitKind.{kind.name}" for kind in SplitKind)
            raise InputError(f"{self.kind!r} is no kind of split. Give Split one of {kinds}.")


@stored_as("folds")
@dataclass(frozen=True, eq=False)
class Folds:
    labels: np.ndarray
    kind: SplitKind
    column: str | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    key: str = ""
    reason: str = ""
    strata: np.ndarray | None = None  # what inner splits keep in balance

    @property
    def count(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def scored(self) -> np.ndarray:
        return self.labels != NEVER_SCORED

    def split(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the rows that a fold trains on, and of those it is scored on."""
        trains = self.labels < fold if self.kind == SplitKind.TIME else self.labels != fold
        return np.flatnonzero(trains), np.flatnonzero(self.labels == fold)

    def other_folds(self, fold: int) -> list[int]:
        """The folds whose scores may inform a choice that is then judged on this one."""
        return [other for other in range(fold if self.kind == SplitKind.TIME else self.count) if other != fold]

    def inner_split(self, rows: np.ndarray, count: int, seed: int) -> np.ndarray:
        """A part from 0 to count - 1 for each of these rows. Fewer groups or times than that give fewer parts."""
        if self.times is not None:
            parts = time_blocks(self.times[rows], count, first_share=1 / count)
            if parts.any():
                return parts
        strata = (np.zeros_like(self.labels) if self.strata is None else self.strata)[rows]
        if self.groups is not None:
            parts = deal_groups(self.groups[rows], strata, count, seed)
            if parts.any():
                return parts
        return deal_rows(strata, count, seed)  # also for a single group or moment, which has no border to respect

    def describe(self) -> str:
        by = "" if self.column is None else f" by {self.column!r}"
        return f"Folds: {self.count}, {self.kind}{by}, because {self.reason}."
