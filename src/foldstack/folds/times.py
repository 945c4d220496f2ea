"""The ways in which a table writes time, and whether test comes after train."""

from collections import defaultdict
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd

from foldstack.core.serialization import stored_as
from foldstack.io.raw_table import to_mask
from foldstack.io.text import words_of

# Whole numbers that go on counting in test may be days or patients. Only the column's name can tell.
TIME_STEMS = ("time", "date", "hour", "day", "week", "month", "quarter", "year", "yyyy", "season", "period", "step")
TIME_WORDS = {"t", "d", "dt", "ts", "wk", "yr", "epoch", "era", "round", "tick", "minute", "second"}
EPOCH_WORDS = {"at", "created", "updated", "unix", "utc", "when", "stamp", "ds"}
PERIOD = r"\d{4}([-/._ ]?[QWM]|[-/._ ])\d{1,2}"  # 2024-Q1, 2024W07
MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
PART_WORDS = {
    **dict.fromkeys(("year", "yr", "yyyy"), "year"),
    **dict.fromkeys(("quarter", "qtr"), "quarter"),
    **dict.fromkeys(("month", "mon", "mo", "mnth", "mm"), "month"),
    **dict.fromkeys(("week", "wk", "weekofyear"), "week"),
    **dict.fromkeys(("day", "dd", "dayofmonth"), "day"),
    **dict.fromkeys(("hour", "hr"), "hour"),
    "minute": "minute",
}
PART_RANGES = {
    "year": (1000, 2999),
    "quarter": (1, 4),
    "month": (1, 12),
    "week": (0, 53),
    "day": (1, 31),
    "hour": (0, 24),
    "minute": (0, 59),
}
PART_CHAINS: tuple[tuple[str, ...], ...] = (
    ("year", "month", "day", "hour", "minute"),
    ("year", "week"),
    ("year", "quarter"),
)
DAY = 86_400
PART_SECONDS = {"week": 7 * DAY, "day": DAY, "hour": 3600, "minute": 60}
EPOCH_SECONDS = (1e8, 4e9)  # 1973 to 2096
MIN_EPOCH_SPAN = 30 * DAY
EPOCH_TICKS = (1, 10**3, 10**6, 10**9)  # per second
JOINER = " + "  # between the names of the columns that hold a time together

STRAY_SHARE = 0.01  # of test rows that may break the pattern
END_QUANTILE = 0.999  # where train ends, so that a few mistyped dates do not move it
MIN_LATER_SHARE = 0.25  # of a test period that begins inside train
MIN_TIMES = 3  # one to train on, and two to score


@stored_as("time_form")
class TimeForm(StrEnum):
    DATE = "date"
    EPOCH = "epoch"  # a count of seconds, or of their fractions, since 1970
    DIGITS = "digits"  # 20240131, 202401, or text such as 2024Q1
    PARTS = "parts"  # several columns, such as year, month and day
    COUNT = "count"  # a number with no place in the calendar


@stored_as("time_axis")
@dataclass(frozen=True)
class TimeAxis:
    """The columns that hold a row's time, and how to read them.

    Attributes:
        columns: Their names.
        form: How the time is written.
        units: For `PARTS`, what each column holds. For `DIGITS`, what follows the year.
        ticks: For `EPOCH`, the count per second.
    """

    columns: tuple[str, ...]
    form: TimeForm
    units: tuple[str, ...] = ()
    ticks: int = 1

    @property
    def name(self) -> str:
        return JOINER.join(self.columns)

    @property
    def is_calendar(self) -> bool:
        return self.form != TimeForm.COUNT

    def read(self, table: pd.DataFrame) -> np.ndarray:
        """Seconds since 1970 or, off the calendar, the number itself. NaN where a row has no time."""
        if self.form == TimeForm.PARTS:
            return _from_parts({unit: _part(table[name]) for unit, name in zip(self.units, self.columns, strict=True)})
        values = as_times(table[self.columns[0]])
        if values is None:
            return np.full(len(table), np.nan)
        if self.form != TimeForm.DIGITS:
            return values / self.ticks
        parts = {}
        for unit in reversed(self.units):
            values, parts[unit] = np.divmod(values, 100)
        return _from_parts({"year": values, **parts})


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


def time_axes(table: pd.DataFrame) -> list[TimeAxis]:
    """Every way in which the table may hold a time."""
    single = [column_axis(column) for _, column in table.items() if _may_be_time(column)]
    axes = [axis for axis in single if axis]
    dates = [axis.columns[0] for axis in axes if axis.form == TimeForm.DATE]
    return axes + _part_axes(table, dates)


def column_axis(column: pd.Series) -> TimeAxis | None:
    """How one column is read as a time, or None when it cannot be."""
    columns, times = (str(column.name),), as_times(column)
    if times is None or np.isnan(times).all():
        return None
    if column.dtype.kind == "M":
        return TimeAxis(columns, TimeForm.DATE)
    times = times[~np.isnan(times)]
    if ticks := _epoch_ticks(times):
        return TimeAxis(columns, TimeForm.EPOCH, ticks=ticks)
    if units := _digit_units(column, times):
        return TimeAxis(columns, TimeForm.DIGITS, units)
    return TimeAxis(columns, TimeForm.COUNT)


def comes_later(train_times: np.ndarray, test_times: np.ndarray, may_overlap: bool) -> bool:
    """Whether test comes after train. With `may_overlap`, it may begin anywhere in train's later half."""
    if np.isnan(train_times).mean() > 0.5 or np.isnan(test_times).mean() > 0.5:
        return False
    middle, end = np.nanquantile(train_times, [0.5, END_QUANTILE], method="higher")
    test_times = test_times[~np.isnan(test_times)]
    # Even without an overlap, test may begin on the day that train ends.
    start, later_share = (middle, MIN_LATER_SHARE) if may_overlap else (end, 0.5)
    if (test_times < start).mean() > STRAY_SHARE or (test_times > end).mean() < later_share:
        return False
    return count_times(train_times) >= MIN_TIMES


def count_times(times: np.ndarray) -> int:
    return len(pd.unique(times[~np.isnan(times)]))


def _may_be_time(column: pd.Series) -> bool:
    """Dates and text may be. A number must be named like a time, or look like an epoch time."""
    if column.dtype.kind != "f":
        return True
    words = words_of(str(column.name))
    if any(word in TIME_WORDS or word.startswith(TIME_STEMS) for word in words):
        return True
    first = column.iloc[:100].dropna().to_numpy()
    ticks = _epoch_ticks(first) if len(first) else None
    if not ticks:
        return False
    if EPOCH_WORDS & set(words) or not (first / ticks % 60).any():
        return True
    # An id of that size counts up in small steps, or repeats.
    is_spread_out = column.max() - column.min() > MIN_EPOCH_SPAN * ticks and column.nunique() > column.count() / 2
    return bool(is_spread_out and "id" not in words)


def _epoch_ticks(times: np.ndarray) -> int | None:
    low, high = EPOCH_SECONDS
    return next((ticks for ticks in EPOCH_TICKS if low * ticks <= times.min() and times.max() <= high * ticks), None)


def _digit_units(column: pd.Series, times: np.ndarray) -> tuple[str, ...]:
    """What the digits after the year stand for, or nothing when these are not a year and more."""
    if column.dtype.kind != "f" and "Q" in column.dropna().iloc[0]:
        return ("quarter",)
    if _is_part("year", times // 10_000) and _is_part("month", times // 100 % 100) and _is_part("day", times % 100):
        return ("month", "day")
    if _is_part("year", times // 100):
        return next(((unit,) for unit in ("month", "week") if _is_part(unit, times % 100)), ())
    return ()


def _part_axes(table: pd.DataFrame, date_columns: list[str]) -> list[TimeAxis]:
    """Columns such as sale_year and sale_month, which differ only in the unit's word; or a date and an hour."""
    families: defaultdict[frozenset[str], dict[str, str]] = defaultdict(dict)
    for name in map(str, table.columns):
        words = words_of(name)
        units = [PART_WORDS[word] for word in words if word in PART_WORDS]
        if not units or units == ["day", "week"] or table[name].dtype.kind == "M":
            continue
        if _is_part(units[0], _part(table[name])):
            stem = frozenset(words) - {*PART_WORDS, "of", "no", "num", "number"}
            families[stem].setdefault(units[0], name)

    axes = []
    for family in families.values():
        chains = [(family, chain) for chain in PART_CHAINS]
        chains += [(family | {"date": name}, ("date", "hour", "minute")) for name in date_columns]
        for columns, chain in chains:
            length = next((place for place, unit in enumerate(chain) if unit not in columns), len(chain))
            if length > 1:
                names = tuple(columns[unit] for unit in chain[:length])
                axes.append(TimeAxis(names, TimeForm.PARTS, chain[:length]))
    return axes


def _is_part(unit: str, values: np.ndarray) -> bool:
    low, high = PART_RANGES[unit]
    known = values[~np.isnan(values)]
    return bool(len(known) and low <= known.min() and known.max() <= high and not (known % 1).any())


def _part(column: pd.Series) -> np.ndarray:
    """As numbers, also where months are written by name."""
    if column.dtype.kind in "fM":
        return np.asarray(as_times(column))
    codes, names = pd.factorize(column)
    months = {name: number for number, name in enumerate(MONTH_NAMES, 1)}
    return np.array([*(months.get(name[:3].lower(), np.nan) for name in names), np.nan])[codes]


def _from_parts(parts: dict[str, np.ndarray]) -> np.ndarray:
    if "date" in parts:
        seconds = parts["date"] // DAY * DAY
    else:
        months = 12 * (parts["year"] - 1970) + (parts.get("month", 1) - 1) + 3 * (parts.get("quarter", 1) - 1)
        starts = np.nan_to_num(months).astype(np.int64).astype("datetime64[M]").astype("datetime64[s]")
        seconds = np.where(np.isnan(months), np.nan, starts.astype(np.int64))
    if "week" in parts:  # ISO weeks begin on Mondays, the first of them by 4 January; day 0 was a Thursday
        fourth = seconds // DAY + 3
        seconds = (fourth - (fourth + 3) % 7) * DAY
    for unit, length in PART_SECONDS.items():
        if unit in parts:
            first = 1 if unit in ("week", "day") else 0
            seconds = seconds + (parts[unit] - first) * length
    return seconds
