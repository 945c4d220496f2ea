"""Does test hold only later times, or only new groups, than train? Then so must each fold."""

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.io.raw_table import to_mask
from foldstack.io.text import words_of

# Whole numbers that go on counting in test may be days or patients. Only the column's name can tell.
TIME_STEMS = ("time", "date", "hour", "day", "week", "month", "quarter", "year", "yyyy", "season", "period", "step")
TIME_WORDS = {"t", "d", "dt", "ts", "wk", "yr", "epoch", "era", "round", "tick", "minute", "second"}
PERIOD = r"\d{4}([-/._ ]?[QWM]|[-/._ ])\d{1,2}"  # 2024-Q1, 2024W07
STRAY_SHARE = 0.01  # of test rows that may break the pattern
FEWEST_TEST_ROWS = 10  # fewer may all be new or late by chance
PROBE_ROWS = 20_000


def as_times(column: pd.Series) -> np.ndarray | None:
    """Floats in the order of time with NaN for blanks, or None when the column has no such order."""
    if column.dtype.kind == "M":
        microseconds = column.to_numpy().astype("datetime64[us]").astype(np.float64)
        return np.where(column.isna(), np.nan, microseconds / 1e6)
    if column.dtype.kind == "f":
        return column.to_numpy()
    if not to_mask(column.iloc[:100].dropna().str.fullmatch(PERIOD)).all():
        return None
    codes, periods = pd.factorize(column)
    if not all(periods.str.fullmatch(PERIOD)):
        return None
    times = [int(period[:4]) * 100 + int(period[4:].lstrip("-/._ QWM")) for period in periods]
    return np.array([*times, np.nan])[codes]  # a blank has the code -1


def later_column(competition: Competition) -> str | None:
    """The column on which test comes after train: a date if there is one, and the finest."""
    found = {}
    for name in competition.train.columns:
        train, test = competition.train[name], competition.test[name]
        if not may_be_time(train):
            continue
        before, after = as_times(train), as_times(test)
        if before is None or after is None or np.isnan(before).mean() > 0.5 or np.isnan(after).mean() > 0.5:
            continue
        end, after = np.nanquantile(before, 0.999, method="higher"), after[~np.isnan(after)]
        # Test may begin on the day that train ends.
        if (after < end).mean() <= STRAY_SHARE and (after > end).mean() >= 0.5 and (count := train.nunique()) >= 3:
            found[name] = (train.dtype.kind == "M", count)
    return max(found, key=found.__getitem__, default=None)


def may_be_time(column: pd.Series) -> bool:
    words = words_of(str(column.name))
    return column.dtype.kind != "f" or any(word in TIME_WORDS or word.startswith(TIME_STEMS) for word in words)


def new_group_column(competition: Competition, count: int) -> str | None:
    """The column whose values repeat in train and never turn up in test."""
    train, test = competition.train, competition.test
    found = {name: groups for name in train.columns if (groups := _new_groups(train[name], test[name]))}

    # Of nested groups the coarsest keeps the others whole too. But a plain number, or a handful of values,
    # may be a mere attribute of the real group that is new in test by chance.
    def rank(name: str) -> tuple[bool, bool, int]:
        is_plain_number = train[name].dtype.kind == "f" and not {"id", "code", "group"} & set(words_of(name))
        return is_plain_number, found[name] < count, abs(found[name] - count)

    return min(found, key=rank, default=None)


def is_of_moments(column: pd.Series) -> bool:
    """Dates with a time of day that seldom repeats. Their groups are their days."""
    return column.dtype.kind == "M" and column.nunique() > max(column.count() / 2, column.dt.normalize().nunique())


def _new_groups(train: pd.Series, test: pd.Series) -> int:
    """How many groups the column has in train, or 0 when it is no such column."""
    if is_of_moments(train):
        train, test = train.dt.normalize(), test.dt.normalize()
    if train.dtype.kind == "f" and np.isin(test.to_numpy(), train.to_numpy()[:5]).mean() > STRAY_SHARE:
        return 0  # which spares a wide table of to_mask and counts the rest
    for rows in (PROBE_ROWS, None):  # a glance rules out nearly every other column
        ours, theirs = _comparable(train.iloc[:rows]), _comparable(test.iloc[:rows])
        if train.dtype.kind == "f" and (ours % 1).any():
            return 0
        sizes = ours.value_counts()
        if (sizes.index.get_indexer(theirs) >= 0).sum() > STRAY_SHARE * len(theirs):
            return 0
    if len(theirs) < max(FEWEST_TEST_ROWS, len(test) / 2) or len(sizes) < 2:
        return 0
    # Had test been drawn at random, about this share of it would have values that train has too.
    repeating_share = sizes[sizes > 1].sum() / len(train)
    return len(sizes) if repeating_share >= 0.5 and sizes.max() <= 0.9 * len(train) else 0


def _comparable(column: pd.Series) -> pd.Series:
    return column.dropna() if column.dtype.kind in "fM" else column.dropna().str.lower()
