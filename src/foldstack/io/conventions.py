"""1,234 and 01/02/2024 can each be read in two ways. A column is parsed both ways, until evidence chooses one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.core.serialization import stored_as
from foldstack.io.text import factorize

# These are missing among numbers and dates. In a column of strings they are categories.
MISSING_WORDS = {
    *("", "na", "n/a", "n.a.", "nan", "-nan", "nat", "<na>", "null", "(null)", "none", "nil", "\\n"),
    *("missing", "unknown", "not available", "undefined", "(blank)", "-", "--", "---", "–", "—", "?", "."),
    *("#n/a", "#na", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"),
}
_MISSING_WORDS = pa.array(MISSING_WORDS, pa.large_string())
# Arrow is slow to fail, so the first cells of a long column are tried alone, before all of them.
LONG_COLUMN, FIRST_CELLS = 5_000, 200


@stored_as("convention")
class Convention(StrEnum):
    POINT = "decimal point"
    COMMA = "decimal comma"
    DAY_FIRST = "day first"
    MONTH_FIRST = "month first"


Evidence = frozenset[Convention]
Readings = dict[Convention, np.ndarray]  # the values under each convention, NaN or NaT where a cell does not fit it


@dataclass
class Parsed:
    """One file's column as numbers or as dates."""

    values: np.ndarray  # under the first convention, where a cell fits both
    n_valid: int
    invalid_rows: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # neither missing nor valid
    evidence: Evidence = frozenset()  # the conventions that some cell needs
    readings: Readings = field(default_factory=dict)  # only when some cell fits both, with different values
    may_be_lists: bool = False  # 1,2 may be two codes, so it is no evidence about other columns
    has_short_years: bool = False

    @property
    def n_invalid(self) -> int:
        return len(self.invalid_rows)

    @property
    def first_ambiguous_row(self) -> int:
        first, second = self.readings.values()
        return int(np.argmax((first != second) & ~np.isnan(first)))


def is_missing(text: pa.ChunkedArray | pa.Array) -> pa.ChunkedArray | pa.Array:
    return pc.is_in(pc.ascii_lower(text), _MISSING_WORDS)


def missing_to_null(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(is_missing(text), None, text)


def parse_both_ways(text: pa.ChunkedArray, read: Callable[[pa.Array], Readings]) -> Parsed:
    """`read` gets each different cell once."""
    uniques, codes = factorize(text)
    rows = codes.to_numpy()
    (first, first_values), (second, second_values) = read(uniques).items()
    fits_first, fits_second = ~np.isnan(first_values), ~np.isnan(second_values)
    is_valid = fits_first | fits_second
    is_invalid = ~is_valid & ~is_missing(uniques).to_numpy(zero_copy_only=False)
    fits_only = {first: fits_first & ~fits_second, second: fits_second & ~fits_first}
    parsed = Parsed(
        values=np.where(fits_first, first_values, second_values)[rows],
        n_valid=int(is_valid[rows].sum()),
        invalid_rows=np.flatnonzero(is_invalid[rows]),
        evidence=frozenset(convention for convention, cells in fits_only.items() if cells.any()),
    )
    if (fits_first & fits_second & (first_values != second_values)).any():
        parsed.readings = {first: parsed.values, second: np.where(fits_second, second_values, first_values)[rows]}
    return parsed


def evidence_of(columns: Iterable[Parsed]) -> Evidence:
    return frozenset().union(*(parsed.evidence for parsed in columns if not parsed.may_be_lists))


@dataclass(frozen=True)
class Context:
    """What is known beyond a column's own cells."""

    same_file: Evidence
    all_files: Evidence
    separator: str | None
    has_comma_lists: bool = False  # whether the file has columns that may be lists or decimals
    is_integer: bool | None = None  # whether the same column holds only integers in the files that leave no doubt


def choose_convention(parsed: Parsed, context: Context) -> Convention | None:
    """The nearest evidence decides: the column, then its file, then the other files. None if nothing does."""
    if parsed.evidence:
        clues = [parsed.evidence]
    elif Convention.DAY_FIRST in parsed.readings:
        clues = [context.same_file, context.all_files]
    else:
        clues = [context.same_file, *_number_clues(parsed, context), context.all_files]
        if context.has_comma_lists and context.separator == ";":  # which is how decimal commas are saved
            clues.append(frozenset([Convention.COMMA]))
    for clue in clues:
        supported = [convention for convention in parsed.readings if convention in clue]
        if len(supported) == 1:
            return supported[0]
    return None


def _number_clues(parsed: Parsed, context: Context) -> list[Evidence]:
    row = parsed.first_ambiguous_row
    as_decimal, as_thousands = sorted(parsed.readings, key=lambda convention: abs(parsed.readings[convention][row]))
    if context.is_integer is not None:
        return [frozenset([as_thousands if context.is_integer else as_decimal])]
    # 1.234 is a decimal unless something says otherwise, and 1,234 is thousands where commas separate the fields.
    if as_decimal is Convention.POINT or context.separator == ",":
        return [frozenset([Convention.POINT])]
    return []
