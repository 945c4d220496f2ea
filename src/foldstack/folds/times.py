"""Does test come after train? Then each validation set must come after its training rows."""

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
END_QUANTILE = 0.999  # where train ends, so that a few mistyped dates do not move it
MIN_TIMES = 3  # one to train on, and two to score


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
