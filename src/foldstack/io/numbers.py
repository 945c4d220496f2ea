"""Numbers as they are written: decimal points or commas, grouped thousands, currency, percent, true and false."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.io.conventions import (
    FIRST_CELLS,
    LONG_COLUMN,
    Convention,
    Parsed,
    Readings,
    missing_to_null,
    parse_both_ways,
)
from foldstack.io.text import MAX_EXACT_INTEGER, all_match, any_match, blank_to_null, is_ascii, replace_all

NUMBER_WORDS = {
    **dict.fromkeys(("true", "wahr", "vrai", "verdadero"), 1.0),
    **dict.fromkeys(("false", "falsch", "faux", "falso"), 0.0),
    **dict.fromkeys(("inf", "+inf", "-inf", "infinity", "+infinity", "-infinity", "∞", "-∞"), np.inf),
}
SIGNS_AND_UNITS = (
    (r"[−–]", "-"),
    (r"^'| ?[$€£¥₹₩%] ?", ""),
    (r"^\((.*)\)$|^([\d.,' ]+)-$", r"-\1\2"),  # accountants write -12 as (12) or 12-
    (r"^\+", ""),
)
THOUSANDS_OR_DECIMAL = r"^-?[1-9]\d{0,2}\.\d{3}$"
INTEGER_LIST = r"^(0|[1-9]\d*),(0|[1-9]\d*)$"
MAX_DIFFERENT_LISTS = 10  # between semicolons, a column with more holds decimals


def may_be_number(cell: str) -> bool:
    """A quick test of a lower-case cell: it has no letter but an exponent's."""
    return cell in NUMBER_WORDS or not re.search(r"[^\W\de]", cell)


def parse_numbers(text: pa.ChunkedArray, separator: str | None = None) -> Parsed:
    """`separator` is that of the file's fields."""
    values = _cast_to_float(text)
    if values is None or _points_may_group_thousands(text, values):
        parsed = parse_both_ways(text, _read_numbers)
        parsed.may_be_lists = Convention.COMMA in parsed.evidence and _may_be_lists(text, separator)
        return parsed
    evidence = frozenset([] if all_integers(values) else [Convention.POINT])
    return Parsed(values, n_valid=int((~np.isnan(values)).sum()), evidence=evidence)


def all_integers(values: np.ndarray) -> bool:
    """Missing values aside."""
    return not (values > np.floor(values)).any()


def are_codes(text: pa.ChunkedArray, values: np.ndarray) -> bool:
    """Whether digits would lose something as numbers: 007 beside 7, or more of them than a float holds."""
    is_huge = np.abs(values) >= MAX_EXACT_INTEGER
    has_leading_zero = pc.and_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 1))
    if not is_huge.any() and not pc.any(has_leading_zero).as_py():
        return False
    is_digits = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-")).to_numpy()
    if is_huge[is_digits].sum() > is_digits.sum() / 2:
        return True
    return pc.count_distinct(text.filter(is_digits)).as_py() > len(np.unique(values[is_digits]))


def _may_be_lists(text: pa.ChunkedArray, separator: str | None) -> bool:
    """No list of codes is written like 3,05 or -2,5 or 1.234,5."""
    with_comma = text.filter(pc.match_substring(text, ",")).unique()
    if separator == ";" and len(with_comma) > MAX_DIFFERENT_LISTS:
        return False
    return all_match(with_comma, INTEGER_LIST)


def _cast_to_float(text: pa.ChunkedArray) -> np.ndarray | None:
    """The fast path, for plain numbers."""
    for with_nulls in (blank_to_null, missing_to_null):
        with suppress(pa.ArrowInvalid):
            if len(text) > LONG_COLUMN:
                with_nulls(text[:FIRST_CELLS]).cast(pa.float64())
            return with_nulls(text).cast(pa.float64()).to_numpy()
    return None


def _points_may_group_thousands(text: pa.ChunkedArray, values: np.ndarray) -> bool:
    """Whether every cell with a point looks like 1.234. The first cells settle most columns."""
    if any("." in cell and not re.match(THOUSANDS_OR_DECIMAL, cell) for cell in text[:10].to_pylist()):
        return False
    if (np.abs(values) >= 1000).any():
        return False
    with_point = text.filter(pc.match_substring(text, "."))
    return len(with_point) > 0 and all_match(with_point, THOUSANDS_OR_DECIMAL)


def _read_numbers(cells: pa.Array) -> Readings:
    if not is_ascii(cells):
        cells = pc.utf8_normalize(cells, "NFKC")  # full-width digits, and every kind of space
    word_index = pc.index_in(pc.utf8_lower(cells), pa.array(list(NUMBER_WORDS), cells.type))
    word_values = pa.array(list(NUMBER_WORDS.values())).take(word_index)
    is_percent = pc.ends_with(cells, "%")
    if any_match(cells, r"[^\d.,a-zA-Z-]|\d-$"):
        cells = replace_all(cells, SIGNS_AND_UNITS)
    readings = {}
    for convention, decimal, thousands in ((Convention.POINT, r"\.", ","), (Convention.COMMA, ",", r"\.")):
        values = _read_digits(cells, decimal, thousands)
        values = pc.if_else(is_percent, pc.divide(values, 100.0), values)
        readings[convention] = pc.coalesce(values, word_values).to_numpy(zero_copy_only=False)
    return readings


def _read_digits(cells: pa.Array, decimal: str, thousands: str) -> pa.Array:
    """`decimal` and `thousands` are patterns. A cell that does not fit them is null."""
    grouping = f"[{thousands} '’]"
    integer = rf"\d+|[1-9]\d{{0,2}}({grouping}\d{{3}})+"
    if thousands == ",":
        integer += r"|[1-9]\d?(,\d\d)+,\d{3}"  # India: 12,34,567
    fits = pc.match_substring_regex(cells, rf"^-?(({integer})({decimal}\d*)?|{decimal}\d+)([eE][-+]?\d+)?$")
    ungrouped = pc.replace_substring_regex(pc.if_else(fits, cells, None), grouping, "")
    return pc.replace_substring(ungrouped, ",", ".").cast(pa.float64())
