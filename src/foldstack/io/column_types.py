"""Whether a column holds numbers, dates or strings, judged from its cells in every file."""

from dataclasses import replace
from enum import StrEnum

import numpy as np
import pandas as pd
import pyarrow as pa

from foldstack.core.errors import InputError, cell_place
from foldstack.core.serialization import stored_as
from foldstack.io.conventions import (
    FIRST_CELLS,
    LONG_COLUMN,
    MISSING_WORDS,
    Context,
    Convention,
    Parsed,
    choose_convention,
)
from foldstack.io.dates import NAT, OUT_OF_RANGE, from_timestamps, may_be_date, parse_dates, parse_with_format
from foldstack.io.numbers import all_integers, are_codes, may_be_number, parse_numbers
from foldstack.io.text import MAX_EXACT_INTEGER, to_arrow, trimmed_text

QUICK_LOOK_CELLS = 16
# A few invalid cells among many different values are typos, and are refused. More make a column of codes.
MAX_TYPOS = 5
MAX_TYPO_SHARE = 0.1
MAX_TYPO_SHARE_OF_MEASUREMENTS = 0.005  # decimals and dates are never codes, so they may have more than MAX_TYPOS
MANY_VALUES = 10


@stored_as("column_type")
class ColumnType(StrEnum):
    NUMBER = "number"
    DATE = "date"
    STRING = "string"


NUMBER, DATE, STRING = ColumnType.NUMBER, ColumnType.DATE, ColumnType.STRING
EXAMPLES = {NUMBER: "1234.5", DATE: "2024-01-31"}


# What the `types` setting may say, beside a date format.
DECLARED_TYPES: dict[str, ColumnType] = {
    **dict.fromkeys(["number", Convention.POINT, Convention.COMMA], NUMBER),
    **dict.fromkeys(["date", Convention.DAY_FIRST, Convention.MONTH_FIRST], DATE),
    **dict.fromkeys(["string", "category", "text"], STRING),
}


class ColumnTypeError(InputError):
    """Cells that the `types` setting can settle. `choices` are the values for it that would."""

    def __init__(self, message: str, column: str = "", choices: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.column, self.choices = column, choices


class AmbiguousValueError(ColumnTypeError):
    """A cell such as 01/02/2024, which nothing settles."""


def declared_type(declared: str) -> ColumnType:
    return DATE if "%" in declared else DECLARED_TYPES[declared]


class RawColumn:
    """A column's cells in one file."""

    def __init__(self, file: str, cells: pd.Series) -> None:
        self.file = file
        self.cells = cells
        self.values = to_arrow(cells)
        self._is_trimmed = False

    def text(self) -> pa.ChunkedArray:
        if self._is_trimmed:
            return self.values
        # The copy is not kept: one of every column would double the memory.
        text = trimmed_text(self.values)
        self._is_trimmed = text.equals(self.values)
        return self.values if self._is_trimmed else text

    def parse(self, column_type: ColumnType) -> Parsed:
        stored = self.values.type
        if column_type is DATE:
            if pa.types.is_timestamp(stored) or pa.types.is_date(stored):
                return from_timestamps(self.values)
            return parse_dates(self.text())
        if pa.types.is_floating(stored) or pa.types.is_integer(stored) or pa.types.is_boolean(stored):
            numbers = self.values.cast(pa.float64(), safe=False)
            return Parsed(numbers.to_numpy(), n_valid=len(numbers) - numbers.null_count)
        return parse_numbers(self.text(), self.cells.attrs.get("separator"))

    def parse_as(self, declared: str) -> Parsed:
        """As the `types` setting says. Invalid cells become missing."""
        if "%" in declared and not pa.types.is_temporal(self.values.type):
            return parse_with_format(self.text(), declared)
        parsed = self.parse(declared_type(declared))
        for convention, values in parsed.readings.items():
            if convention == declared:
                return replace(parsed, values=values, readings={})
        return parsed

    def parse_strictly(self, column_type: ColumnType, reason: str = "") -> Parsed:
        parsed = self.parse(column_type)
        if parsed.n_invalid:
            raise self.invalid_cell_error(column_type, parsed, reason)
        return parsed

    def final_values(self, parsed: Parsed, context: Context) -> np.ndarray:
        """Under the convention that the evidence supports. Infinities and dates out of range become missing."""
        values = parsed.values
        if parsed.readings:
            convention = choose_convention(parsed, context)
            if convention is None:
                raise self._ambiguity_error(parsed)
            values = parsed.readings[convention]
        if values.dtype.kind == "M":
            return np.where(values == OUT_OF_RANGE, NAT, values)
        if np.isinf(values).any():
            return np.where(np.isinf(values), np.nan, values)
        return np.require(values, requirements="W")  # Arrow's memory is read-only, and the user may edit the table

    def may_be(self, column_type: ColumnType) -> bool:
        """A look at the first cells, which spares most strings a full parse."""
        may_be_valid = may_be_number if column_type is NUMBER else may_be_date
        cells = [cell.lower() for cell in trimmed_text(self.values[:QUICK_LOOK_CELLS]).to_pylist()]
        if sum(cell not in MISSING_WORDS and not may_be_valid(cell) for cell in cells) > MAX_TYPOS:
            return False
        if len(self.cells) <= LONG_COLUMN:
            return True
        return RawColumn(self.file, self.cells.iloc[:FIRST_CELLS]).parse(column_type).n_invalid <= MAX_TYPOS

    def holds_codes(self, numbers: Parsed) -> bool:
        if pa.types.is_floating(self.values.type):
            return False
        if pa.types.is_integer(self.values.type) and (abs(numbers.values) < MAX_EXACT_INTEGER).all():
            return False
        return all_integers(numbers.values) and are_codes(self.text(), numbers.values)

    def is_empty(self) -> bool:
        return self.text().unique().to_pylist() in ([""], [])

    def invalid_cell_error(self, column_type: ColumnType, parsed: Parsed, reason: str) -> InputError:
        count = f" ({parsed.n_invalid:,} such cells)" if parsed.n_invalid > 1 else ""
        return ColumnTypeError(
            f"{self._quote(int(parsed.invalid_rows[0]))} is not a {column_type}{count}{reason}. "
            f"Write it like {EXAMPLES[column_type]}, or leave the cell empty.",
            str(self.cells.name),
            (STRING, column_type) if parsed.n_valid else (STRING,),
        )

    def _ambiguity_error(self, parsed: Parsed) -> InputError:
        row = parsed.first_ambiguous_row
        first, second = (values[row] for values in parsed.readings.values())
        fix = "numbers without thousands separators, like 1234.5"
        if parsed.values.dtype.kind == "M":
            first, second = first.astype("datetime64[D]"), second.astype("datetime64[D]")
            fix = "dates as year-month-day (2024-01-31)"
        return AmbiguousValueError(
            f"{self._quote(row)} could be {first} or {second}, and the other values do not settle it. "
            f"Write the column's {fix}.",
            str(self.cells.name),
            tuple(parsed.readings),
        )

    def _quote(self, row: int) -> str:
        cell = trimmed_text(self.values[row : row + 1])[0].as_py()
        return f"{cell_place(self.file, self.cells.index[row], str(self.cells.name))}: {cell[:40]!r}"


def parse_declared(columns: list[RawColumn], declared: str) -> tuple[ColumnType, list[Parsed]]:
    """Like `infer_type`, for a column whose type the user has set."""
    column_type = declared_type(declared)
    if column_type is STRING:
        return STRING, []
    parsed = [column.parse_as(declared) for column in columns]
    if parsed[0].n_invalid and not parsed[0].n_valid:
        raise InputError(
            f"{columns[0]._quote(int(parsed[0].invalid_rows[0]))} cannot be read as {declared!r}, nor can any other "
            "cell of the column. Correct or remove its entry in types, in competition.toml."
        )
    return column_type, parsed


def infer_type(columns: list[RawColumn]) -> tuple[ColumnType, list[Parsed]]:
    """The type of one column in all files, train first, with its parsed cells unless they are strings."""
    for column_type in (NUMBER, DATE):
        if not columns[0].may_be(column_type):
            continue
        parsed = [column.parse(column_type) for column in columns]
        if column_type is NUMBER and any(map(RawColumn.holds_codes, columns, parsed)):
            break
        if _has_type(column_type, columns, parsed):
            return column_type, parsed
    _check_no_later_file_has_numbers(columns)
    return STRING, []


def _has_type(column_type: ColumnType, columns: list[RawColumn], parsed: list[Parsed]) -> bool:
    """The first file that fills the column decides, and the later ones must agree."""
    filled = [
        (column, cells) for column, cells in zip(columns, parsed, strict=True) if cells.n_valid or cells.n_invalid
    ]
    if not filled:
        return all(column.is_empty() for column in columns)
    first, first_cells = filled[0]
    if first_cells.n_invalid:
        if _are_typos(column_type, first_cells):
            raise first.invalid_cell_error(column_type, first_cells, ", though the rest of the column is")
        return False
    for column, cells in filled[1:]:
        if column_type is NUMBER and not cells.n_valid and not column.parse(DATE).n_invalid:
            # A spreadsheet that lost the date format has written its day counts.
            raise first.invalid_cell_error(DATE, first.parse(DATE), f", though the column holds dates in {column.file}")
        if cells.n_invalid:
            reason = f", though the column holds {column_type}s in {first.file}"
            raise column.invalid_cell_error(column_type, cells, reason)
    return True


def _check_no_later_file_has_numbers(columns: list[RawColumn]) -> None:
    """'12 kg' in train and 12 in test share no value, so a model would learn nothing that it could use."""
    first, *later = columns
    for column in later:
        if not column.may_be(NUMBER):
            continue
        numbers = column.parse(NUMBER)
        if numbers.n_invalid or not _has_many_values(numbers):
            continue
        in_first = first.parse(NUMBER)
        if in_first.n_invalid > in_first.n_valid:
            raise first.invalid_cell_error(NUMBER, in_first, f", though the column holds numbers in {column.file}")


def _are_typos(column_type: ColumnType, parsed: Parsed) -> bool:
    limit: float = MAX_TYPOS
    if column_type is DATE or not all_integers(parsed.values):
        limit = max(limit, MAX_TYPO_SHARE_OF_MEASUREMENTS * parsed.n_valid)
    return parsed.n_invalid <= min(limit, MAX_TYPO_SHARE * parsed.n_valid) and _has_many_values(parsed)


def _has_many_values(parsed: Parsed) -> bool:
    return len(pd.unique(parsed.values[~np.isnan(parsed.values)])) > MANY_VALUES
