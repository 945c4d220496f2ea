"""Dates and times as they are written. Those with an offset become UTC; those with a zone's name keep their clock.

Arrow parses ISO dates. For the others, pandas either takes one format for a whole column or guesses the day's place
cell by cell. Here each cell is read both ways, and the column decides.
"""

import datetime
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.io.conventions import FIRST_CELLS, Convention, Parsed, Readings, is_missing, parse_both_ways
from foldstack.io.text import any_match, blank_to_null, replace_all

MONTHS = "january february march april may june july august september october november december"
MONTH_NUMBERS = {name[:length]: number for number, name in enumerate(MONTHS.split(), 1) for length in (3, 4, 9)}
# Each brings a lower-case date closer to three fields with one separator between them.
SIMPLIFICATIONS = (
    (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +", ""),
    (r"(\d)(st|nd|rd|th)\b( of)?", r"\1"),
    (r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일]", r"\1-\2-\3"),
    (r"^(\d\d?)([a-z]{3})(\d{4})", r"\1-\2-\3"),
    (r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3"),
    (r"^(\d{4})[-/](0[1-9]|1[0-2])$", r"\1-\2-01"),
    (r"^([a-z]{3,9})[- ](\d{4})$", r"1-\1-\2"),
)
DATE = (
    r"(?P<first>\d{4}|\d\d?|[a-z]{3,9})(?P<separator>[-/ ]|\. ?)"
    r"(?P<middle>\d\d?|[a-z]{3,9})(?:[-/ ]|[.,] ?)(?P<last>\d{4}|\d\d?)\.?"
)
TIME = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)? ?(?P<am_pm>[ap]m\b)?"
ZONE_NAME = r"z|utc|msk|[a-z]{1,3}t|[a-z]+(?:/[a-z_]+)+"  # such as EDT, CEST or America/New_York
ZONE = rf"(?:{ZONE_NAME})?(?:(?P<sign>[-+])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?"
DATE_AND_TIME = rf"^{DATE}(?:(?:t|,? +){TIME} ?{ZONE})?$"

CENTURY_PIVOT = 69  # as in POSIX: 68 is 2068, and 69 is 1969
BIRTH = r"birth|born|(?<![a-z])dob(?![a-z])"
# What datetime64[ns] holds. Dates beyond it, such as 9999-12-31, stand for "none": they are valid, but become missing.
FIRST_YEAR, LAST_YEAR = 1678, 2261
OUT_OF_RANGE = np.datetime64("1677-12-31", "ns")
NAT = np.datetime64("NaT", "ns")


def may_be_date(cell: str) -> bool:
    """A quick test of a lower-case cell."""
    return re.match(r"(\d{1,4}[-/. a-z年년]|[a-z]{3,9}[-/., ]).*\d", cell) is not None


def parse_dates(text: pa.ChunkedArray) -> Parsed:
    try:
        blank_to_null(text[:FIRST_CELLS]).cast(pa.timestamp("ns"))
        timestamps = blank_to_null(text).cast(pa.timestamp("ns"))
    except pa.ArrowInvalid:
        parsed = parse_both_ways(text, _read_dates)
        is_dated = ~np.isnat(parsed.values) & (parsed.values != OUT_OF_RANGE)
        parsed.has_short_years = not any_match(text.filter(is_dated), r"(^|[^\d+:])\d{4}")
        return parsed
    return Parsed(timestamps.to_numpy(), n_valid=len(timestamps) - timestamps.null_count)


def parse_with_format(text: pa.ChunkedArray, date_format: str) -> Parsed:
    """`date_format` is one of strptime's."""
    dates = pd.to_datetime(text.to_pandas(), format=date_format, errors="coerce", utc=True)
    parsed = from_timestamps(pa.chunked_array([pa.array(dates.dt.tz_localize(None))]))
    parsed.invalid_rows = np.flatnonzero(dates.isna().to_numpy() & ~is_missing(text).to_numpy())
    parsed.has_short_years = "%y" in date_format
    return parsed


def last_year_of_century(name: str, dates: np.ndarray) -> int | None:
    """For dates that were written with two-digit years: the year after which they belong a century earlier, if any.

    It is chosen to keep the column's years together: 45 to 99 and 00 to 02 are 1945 to 2002, but 95 to 45 end in 2045.
    """
    years = np.unique(years_of(dates[~np.isnat(dates) & (dates != OUT_OF_RANGE)]))
    this_year = datetime.date.today().year
    if not len(years) or years[-1] <= this_year:
        return None
    gaps = np.diff(years, append=years[0] + 100)
    gaps[years < 2000] = 0
    last_year = int(years[gaps == gaps.max()][-1])
    if re.search(BIRTH, name.lower()):
        last_year = min(last_year, this_year)
    return last_year if last_year < years[-1] else None


def move_back_a_century(dates: np.ndarray, last_year: int) -> np.ndarray:
    is_later = ~np.isnat(dates) & (years_of(dates) > last_year)
    moved = dates.copy()
    moved[is_later] = (pd.DatetimeIndex(dates[is_later]) - pd.DateOffset(years=100)).to_numpy()
    return moved


def from_timestamps(timestamps: pa.ChunkedArray) -> Parsed:
    dates = timestamps.to_numpy()
    values = np.where(_is_in_range(years_of(dates)), dates.astype("datetime64[ns]"), NAT)
    return Parsed(values, n_valid=len(timestamps) - timestamps.null_count)


def years_of(dates: np.ndarray) -> np.ndarray:
    return dates.astype("datetime64[Y]").astype(np.int64) + 1970


def _is_in_range(years: np.ndarray) -> np.ndarray:
    return (years >= FIRST_YEAR) & (years <= LAST_YEAR)


class _Field:
    """One of a date's three fields, for every cell."""

    def __init__(self, text: pa.Array) -> None:
        month_index = pc.index_in(text, pa.array(list(MONTH_NUMBERS), text.type))
        month = pa.array(list(MONTH_NUMBERS.values())).take(month_index).fill_null(0).to_numpy()
        self.value = month + _integers(text)
        self.is_month_name = month > 0
        self.length = pc.binary_length(text).to_numpy()


def _read_dates(cells: pa.Array) -> Readings:
    matches = pc.extract_regex(replace_all(pc.utf8_lower(cells), SIMPLIFICATIONS), DATE_AND_TIME)
    groups = {group.name: text.fill_null("") for group, text in zip(matches.type, matches.flatten(), strict=True)}
    first, middle, last = _Field(groups["first"]), _Field(groups["middle"]), _Field(groups["last"])
    is_year_first = (first.length == 4) & ~first.is_month_name
    has_dots = _equals(groups["separator"], ".") | _equals(groups["separator"], ". ")

    # 1.2.10 is a version, and 10 11 12 is a list.
    is_padded = (first.length == 2) & (middle.length == 2)
    is_version = has_dots & ~is_year_first & (last.length != 4) & ~is_padded
    is_list = _equals(groups["separator"], " ")
    is_date = np.where(first.is_month_name | middle.is_month_name, True, ~is_version & ~is_list)
    is_date &= ~(first.is_month_name & middle.is_month_name)
    is_date &= np.where(is_year_first, last.length <= 2, last.length >= 2)

    century = np.where(last.value < CENTURY_PIVOT, 2000, 1900)
    year = np.select([is_year_first, last.length == 4], [first.value, last.value], century + last.value)
    time_of_day = _time_of_day(groups)
    # Where dots separate the numbers, the day comes first unless it cannot.
    may_be_month_first = ~middle.is_month_name & ~is_year_first & (~has_dots | (middle.value > 12))
    orders = {
        Convention.DAY_FIRST: first.is_month_name,
        Convention.MONTH_FIRST: first.is_month_name | may_be_month_first,
    }
    readings = {}
    for convention, is_month_first in orders.items():
        month = np.where(is_month_first, first.value, middle.value)
        day = np.select([is_year_first, is_month_first], [last.value, middle.value], first.value)
        readings[convention] = np.where(is_date, _assemble(year, month, day, time_of_day), NAT)
    return readings


def _equals(text: pa.Array, value: str) -> np.ndarray:
    return pc.equal(text, value).to_numpy(zero_copy_only=False)


def _integers(text: pa.Array) -> np.ndarray:
    """0 where the text is not digits."""
    return pc.if_else(pc.ascii_is_decimal(text), text, "0").cast(pa.int64()).to_numpy()


def _time_of_day(groups: dict[str, pa.Array]) -> np.ndarray:
    hour, minute, second = (_integers(groups[name]) for name in ("hour", "minute", "second"))
    is_valid = (hour <= 24) & (minute < 60) & (second <= 60)
    hour = np.select(
        [_equals(groups["am_pm"], "am"), _equals(groups["am_pm"], "pm")], [hour % 12, hour % 12 + 12], hour
    )
    offset = 60 * _integers(groups["zone_hours"]) + _integers(groups["zone_minutes"])
    minutes = 60 * hour + minute - np.where(_equals(groups["sign"], "-"), -offset, offset)
    nanoseconds = (60 * minutes + second) * 10**9 + _integers(pc.utf8_rpad(groups["fraction"], 9, "0"))
    return np.where(is_valid, nanoseconds.astype("timedelta64[ns]"), np.timedelta64("NaT", "ns"))


def _assemble(year: np.ndarray, month: np.ndarray, day: np.ndarray, time_of_day: np.ndarray) -> np.ndarray:
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    exists = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    in_range = _is_in_range(year)
    timestamps = np.where(in_range, days, np.datetime64("1970-01-01")).astype("datetime64[ns]") + time_of_day
    return np.select([~exists, ~in_range], [NAT, OUT_OF_RANGE], timestamps)
