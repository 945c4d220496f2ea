"""Statistics of the rows of a side table that belong to each row of train or test.

The side table is sorted by key and time, so that each row's part of it is one range. A statistic is then the value
of a running sum, minimum or maximum at the range's end, and no later row can affect it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.core.serialization import stored_as
from foldstack.io.text import TEXT, as_text, to_arrow, words_of

MIN_CATEGORY_ROWS = 10  # a tree cannot split on a category that fewer rows of train have
MIN_CATEGORY_SHARE = 0.001
MAX_CATEGORIES = 200  # of one column
MAX_CATEGORY_CELLS = 20_000_000  # rows of train times categories of one column, which bounds the memory


@stored_as("aggregate")
@dataclass(frozen=True)
class Aggregate:
    """A statistic of `column` (of the rows, for count), over all rows or those where `by` holds `category`."""

    statistic: str  # value, last, count, sum, mean, std, min, max, nunique, or age: the time since the last row
    column: str = ""
    by: str = ""
    category: str = ""

    def name(self, table: str) -> str:
        parts = [table, self.column, "" if self.statistic == "value" else self.statistic, self.by, self.category]
        return "_".join(part for part in parts if part)


def key_codes(rows: pd.DataFrame, side: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """A number for each key of `rows`, in both tables of key columns. It is -1 for a missing or unknown key."""
    codes = None
    for position in range(rows.shape[1]):
        ours, theirs = _factorize(to_arrow(rows.iloc[:, position]), to_arrow(side.iloc[:, position]))
        if codes is not None:
            size = ours.max() + 1
            ours, theirs = _factorize(_pairs(codes[0], ours, size), _pairs(codes[1], theirs, size))
        codes = ours, theirs
    assert codes is not None
    return codes


def _factorize(ours: pa.Array, theirs: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    uniques = ours.unique().drop_null()
    ours, theirs = (pc.index_in(values.cast(uniques.type), uniques).fill_null(-1) for values in (ours, theirs))
    return np.asarray(ours, np.int64), np.asarray(theirs, np.int64)


def _pairs(first: np.ndarray, second: np.ndarray, size: int) -> pa.Array:
    return pa.array(first * size + second, mask=(first < 0) | (second < 0))


class Windows:
    """For each row, the range of a side table's rows that have its key.

    Args:
        keys: The rows' key columns.
        side: The side table, typed.
        side_keys: The names of its key columns.
        side_time: Its column that orders the rows of a key, if any.
        cutoffs: For each row, the time from which the side table's rows are left out.
    """

    def __init__(
        self, keys: pd.DataFrame, side: pd.DataFrame, side_keys: list[str], side_time: str, cutoffs: pd.Series | None
    ) -> None:
        codes, side_codes = key_codes(keys, side[side_keys])
        self.side, self.side_time, self.cutoffs = side, side_time, cutoffs
        is_used = side_codes >= 0
        if cutoffs is not None:
            is_used &= side[side_time].notna().to_numpy()
        order = np.flatnonzero(is_used)
        if side_time:
            order = order[np.argsort(side[side_time].to_numpy()[order], kind="stable")]
        self.order = order[np.argsort(side_codes[order], kind="stable")]
        self.groups = side_codes[self.order]
        self.start = np.searchsorted(self.groups, codes, "left")
        self.end = np.searchsorted(self.groups, codes, "right")
        if cutoffs is not None:
            self.end = np.where(cutoffs.isna(), self.start, self._end_before(codes, cutoffs.to_numpy()))
        self._factorized: dict[str, tuple[np.ndarray, pd.Index]] = {}

    def _end_before(self, codes: np.ndarray, cutoffs: np.ndarray) -> np.ndarray:
        """Key and time become one ascending integer, so that one search finds every end."""
        times, ranks = np.unique(cutoffs, return_inverse=True)
        side_ranks = np.searchsorted(times, self._values(self.side_time), "right")
        size = len(times) + 1
        return np.searchsorted(self.groups * size + side_ranks, codes * size + ranks, "right")

    def propose(self, columns: list[str]) -> Iterator[Aggregate]:
        """The aggregates that suit these columns of the side table."""
        yield Aggregate("count")
        if self.cutoffs is not None:
            yield Aggregate("age")
        varying = [name for name in columns if not self._is_constant_per_key(name)]
        yield from (Aggregate("value", name) for name in columns if name not in varying)
        categorical = [name for name in varying if self.side[name].dtype == TEXT or "id" in words_of(name)]
        numeric = [name for name in varying if name not in categorical and self.side[name].dtype.kind == "f"]
        amounts = [name for name in numeric if name != self.side_time]
        for name in varying:
            if name in categorical:
                yield from self._propose_for_categories(name, amounts[0] if len(amounts) == 1 else "")
            elif name in amounts:
                yield from (Aggregate(statistic, name) for statistic in ("sum", "mean", "std", "min", "max"))
            elif self.cutoffs is None:
                yield from (Aggregate(statistic, name) for statistic in ("min", "max"))
            if self.side_time and (name in amounts or name in categorical):
                yield Aggregate("last", name)

    def _propose_for_categories(self, name: str, amount: str) -> Iterator[Aggregate]:
        yield Aggregate("nunique", name)
        codes, categories = self._codes(name)
        firsts = self._first_occurrences(name)
        rows_per_key = np.bincount(self.groups[self.start[self.end > self.start]], minlength=self.groups[-1] + 1)
        n_rows = np.bincount(codes[firsts], rows_per_key[self.groups[firsts]], len(categories))
        common = np.argsort(-n_rows, kind="stable")[: min(MAX_CATEGORIES, MAX_CATEGORY_CELLS // len(self.start))]
        is_pivot = len(firsts) == np.count_nonzero(codes >= 0)  # each key has a category once, so a count adds little
        for code in common[n_rows[common] >= max(MIN_CATEGORY_ROWS, MIN_CATEGORY_SHARE * len(self.start))]:
            if amount:
                yield Aggregate("sum", amount, name, categories[code])
            if not (amount and is_pivot):
                yield Aggregate("count", "", name, categories[code])

    def compute(self, aggregate: Aggregate) -> pd.Series:
        statistic, name = aggregate.statistic, aggregate.column
        if statistic == "age":
            assert self.cutoffs is not None
            age = self.cutoffs.reset_index(drop=True) - self.compute(Aggregate("last", self.side_time))
            return age / pd.Timedelta(days=1) if age.dtype.kind == "m" else age
        if statistic == "nunique":
            return pd.Series(self._count(self._first_occurrences(name)))
        rows = self._rows_of(aggregate.by, aggregate.category) if aggregate.by else np.arange(len(self.order))
        if statistic == "count":
            return pd.Series(self._count(rows))
        rows = rows[self.side[name].notna().to_numpy()[self.order[rows]]]
        values = self.side[name].iloc[self.order[rows]].reset_index(drop=True)
        if statistic in ("value", "last"):
            return self._at_end(rows, values)
        by_key = values.groupby(self.groups[rows], sort=False)
        if statistic in ("min", "max"):
            return self._at_end(rows, by_key.cummin() if statistic == "min" else by_key.cummax())
        if statistic == "std":
            return self._std(rows, values - by_key.transform("first"))  # centered, or a large offset swamps it
        total = self._at_end(rows, by_key.cumsum())
        return total.fillna(0) if statistic == "sum" else total / self._count(rows)

    def _std(self, rows: np.ndarray, values: pd.Series) -> pd.Series:
        count = self._count(rows)
        sums = (part.groupby(self.groups[rows], sort=False).cumsum() for part in (values, values**2))
        mean, mean_square = (self._at_end(rows, running) / count for running in sums)
        return np.sqrt((mean_square - mean**2).clip(lower=0))

    def _count(self, rows: np.ndarray) -> np.ndarray:
        """`rows` are ascending positions in the sorted side table."""
        return (np.searchsorted(rows, self.end) - np.searchsorted(rows, self.start)).astype(np.float64)

    def _at_end(self, rows: np.ndarray, values: pd.Series) -> pd.Series:
        """The value at the last of `rows` in each range, or missing."""
        last = np.searchsorted(rows, self.end) - 1
        last[last < np.searchsorted(rows, self.start)] = -1
        return pd.Series(values.array.take(last, allow_fill=True), dtype=values.dtype)

    def _values(self, name: str) -> np.ndarray:
        return self.side[name].to_numpy()[self.order]

    def _codes(self, name: str) -> tuple[np.ndarray, pd.Index]:
        """Each sorted row's category, or -1, and the categories as text."""
        if name not in self._factorized:
            codes, uniques = pd.factorize(self.side[name])
            self._factorized[name] = codes[self.order].astype(np.int32), pd.Index(as_text(pd.Series(uniques)))
        return self._factorized[name]

    def _rows_of(self, name: str, category: str) -> np.ndarray:
        codes, categories = self._codes(name)
        (code,) = categories.get_indexer([category])
        return np.flatnonzero(codes == code) if code >= 0 else np.empty(0, int)

    def _first_occurrences(self, name: str) -> np.ndarray:
        """The rows in which a key has a category for the first time."""
        codes, categories = self._codes(name)
        is_repeat = pd.Series(self.groups * (len(categories) + 1) + codes).duplicated().to_numpy()
        return np.flatnonzero(~is_repeat & (codes >= 0))

    def _is_constant_per_key(self, name: str) -> bool:
        column = self.side[name]
        values = self._codes(name)[0] if column.dtype == TEXT else self._values(name)
        is_missing = pd.isna(values)
        is_same = (values[1:] == values[:-1]) | (is_missing[1:] & is_missing[:-1])
        return bool((is_same | (np.diff(self.groups) != 0)).all())
