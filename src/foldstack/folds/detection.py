"""Does test hold only later times, or only new groups, than train? Then so must each validation set."""

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.io.raw_table import to_mask
from foldstack.io.text import words_of

# Whole numbers that go on counting in test may be days or patients. Only the column's name can tell.
TIME_STEMS = ("time", "date", "hour", "day", "week", "month", "quarter", "year", "yyyy", "season", "period", "step")
TIME_WORDS = {"t", "d", "dt", "ts", "wk", "yr", "epoch", "era", "round", "tick", "minute", "second"}
GROUP_WORDS = {"id", "code", "group"}
PERIOD = r"\d{4}([-/._ ]?[QWM]|[-/._ ])\d{1,2}"  # 2024-Q1, 2024W07
STRAY_SHARE = 0.01  # of test rows that may break the pattern
END_QUANTILE = 0.999  # where train ends, so that a few mistyped dates do not move it
MIN_TIMES = 3  # one to train on, and two to score
MIN_TEST_ROWS = 10  # fewer may all be new by chance
MAX_GROUP_SHARE = 0.9  # a column that is nearly constant is no group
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


def may_be_time(column: pd.Series) -> bool:
    """Dates and text may be. A number must be named like a time."""
    if column.dtype.kind != "f":
        return True
    return any(word in TIME_WORDS or word.startswith(TIME_STEMS) for word in words_of(str(column.name)))


def find_time_column(competition: Competition) -> str | None:
    """The column on which test comes after train: a date if there is one, and the finest."""
    ranks = {}
    for name in competition.train.columns:
        train, test = competition.train[name], competition.test[name]
        if may_be_time(train) and _test_comes_later(train, test) and train.nunique() >= MIN_TIMES:
            ranks[name] = (train.dtype.kind == "M", train.nunique())
    return max(ranks, key=ranks.__getitem__, default=None)


def _test_comes_later(train: pd.Series, test: pd.Series) -> bool:
    train_times, test_times = as_times(train), as_times(test)
    if train_times is None or test_times is None:
        return False
    if np.isnan(train_times).mean() > 0.5 or np.isnan(test_times).mean() > 0.5:
        return False
    end = np.nanquantile(train_times, END_QUANTILE, method="higher")
    test_times = test_times[~np.isnan(test_times)]
    # Test may begin on the day that train ends.
    return bool((test_times < end).mean() <= STRAY_SHARE and (test_times > end).mean() >= 0.5)


def find_group_column(competition: Competition, fold_count: int) -> str | None:
    """The column whose values repeat in train and never turn up in test."""
    ranks = {}
    for name in competition.train.columns:
        train, test = competition.train[name], competition.test[name]
        group_count = _count_groups(train, test)
        if not group_count:
            continue
        # Of nested groups the coarsest keeps the others whole too. But a plain number, or a handful of values,
        # may be a mere attribute of the real group that is new in test by chance.
        is_plain_number = train.dtype.kind == "f" and not GROUP_WORDS & set(words_of(name))
        ranks[name] = (is_plain_number, group_count < fold_count, abs(group_count - fold_count))
    return min(ranks, key=ranks.__getitem__, default=None)


def is_timestamp(column: pd.Series) -> bool:
    """Dates with a time of day that seldom repeats. Their groups are their days."""
    return column.dtype.kind == "M" and column.nunique() > max(column.count() / 2, column.dt.normalize().nunique())


def _count_groups(train: pd.Series, test: pd.Series) -> int:
    """How many groups the column has in train, or 0 when test is not made of new ones."""
    if is_timestamp(train):
        train, test = train.dt.normalize(), test.dt.normalize()
    is_number = train.dtype.kind == "f"
    if is_number and np.isin(test.to_numpy(), train.to_numpy()[:5]).mean() > STRAY_SHARE:
        return 0  # a cheap way out for a wide table of flags and counts
    for row_count in (PROBE_ROWS, None):  # the first rows rule out nearly every other column
        train_values, test_values = _comparable(train.iloc[:row_count]), _comparable(test.iloc[:row_count])
        if is_number and (train_values % 1).any():
            return 0
        sizes = train_values.value_counts()
        is_known = sizes.index.get_indexer(test_values) >= 0
        if is_known.sum() > STRAY_SHARE * len(test_values):
            return 0
    if len(test_values) < max(MIN_TEST_ROWS, len(test) / 2) or len(sizes) < 2:
        return 0
    # Had test been drawn at random, about this share of it would have values that train has too.
    repeating_share = sizes[sizes > 1].sum() / len(train)
    if repeating_share < 0.5 or sizes.max() > MAX_GROUP_SHARE * len(train):
        return 0
    return len(sizes)


def _comparable(column: pd.Series) -> pd.Series:
    return column.dropna() if column.dtype.kind in "fM" else column.dropna().str.lower()
