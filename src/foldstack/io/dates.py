"""Dates and times as they are written. Those with an offset become UTC.

The parser in pandas guesses the day's place cell by cell. Here each cell is read both ways, and the column decides.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.io.parsed import FIRST_CELLS, Convention, Parsed, parse_distinct
from foldstack.io.text import blank_to_null, rewritten

MONTHS = "january february march april may june july august september october november december"
MONTH_NUMBERS = {name[:length]: number for number, name in enumerate(MONTHS.split(), 1) for length in (3, 4, 9)}
# Each brings lower-case text closer to three parts with one mark between them.
REWRITES = (
    (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +", ""),
    (r"(\d)(st|nd|rd|th)\b( of)?", r"\1"),
    (r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일]", r"\1-\2-\3"),
    (r"^(\d\d?)([a-z]{3})(\d{4})", r"\1-\2-\3"),
    (r"^(\d{4})[-/](0[1-9]|1[0-2])$", r"\1-\2-01"),
    (r"^([a-z]{3,9})[- ](\d{4})$", r"1-\1-\2"),
)
PARTS = (
    r"^(?P<a>\d{4}|\d\d?|[a-z]{3,9})(?P<mark>[-/ ]|\. ?)(?P<b>\d\d?|[a-z]{3,9})(?:[-/ ]|[.,] ?)(?P<c>\d{4}|\d\d?)\.?"
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?)?$"
)
# What datetime64[ns] holds. Dates beyond it, such as 9999-12-31, stand for "none" and become missing.
FIRST_YEAR, LAST_YEAR = 1678, 2261
OUT_OF_RANGE = np.datetime64("1677-12-31", "ns")
NO_DATE = np.datetime64("NaT", "ns")


def may_be_date(cell: str) -> bool:
    return re.match(r"(\d{1,4}[-/. a-z年년]|[a-z]{3,9}[-/., ]).*\d", cell) is not None


def parse_dates(text: pa.ChunkedArray) -> Parsed:
    try:
        blank_to_null(text[:FIRST_CELLS]).cast(pa.timestamp("ns"))  # Arrow is slow to fail
        stamps = blank_to_null(text).cast(pa.timestamp("ns"))
    except pa.ArrowInvalid:
        return parse_distinct(text, _read)
    return Parsed(stamps.to_numpy(), len(stamps) - stamps.null_count)


def from_timestamps(stamps: pa.ChunkedArray) -> Parsed:
    moments = stamps.to_numpy()
    years = moments.astype("datetime64[Y]").astype(np.int64) + 1970
    values = np.where((years >= FIRST_YEAR) & (years <= LAST_YEAR), moments.astype("datetime64[ns]"), NO_DATE)
    return Parsed(values, len(stamps) - stamps.null_count)


def _read(words: pa.Array) -> dict[Convention, np.ndarray]:
    found = pc.extract_regex(rewritten(pc.utf8_lower(words), REWRITES), PARTS)
    parts = {field.name: part.fill_null("") for field, part in zip(found.type, found.flatten(), strict=True)}
    (a, a_named), (b, b_named), (c, _) = (_day_part(parts[name]) for name in "abc")
    a_size, b_size, c_size = (pc.binary_length(parts[name]).to_numpy() for name in "abc")
    dotted, spaced = _is(parts["mark"], ".") | _is(parts["mark"], ". "), _is(parts["mark"], " ")
    named = a_named | b_named
    year_first = (a_size == 4) & ~a_named
    # 1.2.10 is a version and 10 11 12 is a list.
    plausible = named | (~spaced & (~dotted | year_first | (c_size == 4) | ((a_size == 2) & (b_size == 2))))
    plausible &= np.where(year_first, c_size <= 2, c_size >= 2) & ~(a_named & b_named)
    year = np.where(year_first, a, np.where(c_size == 4, c, c + np.where(c < 69, 2000, 1900)))
    clock = _time_of_day(parts)
    readings = {}
    # Where dots part the numbers, the day comes first.
    month_first = a_named | (~b_named & ~year_first & (~dotted | (b > 12)))
    for convention, swap in ((Convention.DAY_FIRST, a_named), (Convention.MONTH_FIRST, month_first)):
        month, day = np.where(swap, a, b), np.where(year_first, c, np.where(swap, b, a))
        readings[convention] = np.where(plausible, _moments(year, month, day, clock), NO_DATE)
    return readings


def _is(part: pa.Array, word: str) -> np.ndarray:
    return pc.equal(part, word).to_numpy(zero_copy_only=False)


def _integers(part: pa.Array) -> np.ndarray:
    return pc.if_else(pc.ascii_is_decimal(part), part, "0").cast(pa.int64()).to_numpy()


def _day_part(part: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Its number, and whether it was a month's name."""
    places = pc.index_in(part, pa.array(list(MONTH_NUMBERS), part.type))
    months = pa.array(list(MONTH_NUMBERS.values())).take(places).fill_null(0).to_numpy()
    return months + _integers(part), months > 0


def _time_of_day(parts: dict[str, pa.Array]) -> np.ndarray:
    hour, minute, second = (_integers(parts[name]) for name in ("hour", "minute", "second"))
    valid = (hour <= 24) & (minute < 60) & (second <= 60)
    hour = np.where(_is(parts["half"], ""), hour, hour % 12 + 12 * _is(parts["half"], "pm"))
    offset = 60 * _integers(parts["zone_hours"]) + _integers(parts["zone_minutes"])
    minutes = 60 * hour + minute - np.where(_is(parts["sign"], "-"), -offset, offset)
    nanoseconds = (60 * minutes + second) * 10**9 + _integers(pc.utf8_rpad(parts["fraction"], 9, "0"))
    return np.where(valid, nanoseconds.astype("timedelta64[ns]"), np.timedelta64("NaT", "ns"))


def _moments(year: np.ndarray, month: np.ndarray, day: np.ndarray, clock: np.ndarray) -> np.ndarray:
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    exists = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    in_range = (year >= FIRST_YEAR) & (year <= LAST_YEAR)
    days = np.where(in_range, days, np.datetime64("1970-01-01"))
    return np.where(exists, np.where(in_range, days.astype("datetime64[ns]") + clock, OUT_OF_RANGE), NO_DATE)
