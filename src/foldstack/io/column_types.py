"""What one column holds, judged from its cells in every file."""

from enum import StrEnum

import numpy as np
import pandas as pd
import pyarrow as pa

from foldstack.core.errors import InputError, cell_place
from foldstack.core.serialization import stored_as
from foldstack.io.dates import from_timestamps, may_be_date, parse_dates
from foldstack.io.numbers import EXACT_INTEGERS, is_code, is_whole, may_be_number, parse_numbers
from foldstack.io.parsed import FIRST_CELLS, LONG_COLUMN, MISSING_WORDS, Parsed
from foldstack.io.text import to_arrow, trimmed_text

GLANCE = 16
MOST_SLIPS = 5
MANY_VALUES = 10


@stored_as("column_type")
class ColumnType(StrEnum):
    NUMBER = "number"
    DATE = "date"
    STRING = "string"


EXAMPLES = {ColumnType.NUMBER: "1234.5", ColumnType.DATE: "2024-01-31"}


class Column:
    """One file's part of a column."""

    def __init__(self, file: str, cells: pd.Series) -> None:
        self.file, self.cells, self.values = file, cells, to_arrow(cells)
        self._is_trimmed = False

    def text(self) -> pa.ChunkedArray:
        if self._is_trimmed:
            return self.values
        # The copy is not kept: one of every column would double the memory.
        text = trimmed_text(self.values)
        self._is_trimmed = text.equals(self.values)
        return self.values if self._is_trimmed else text

    def parse(self, kind: ColumnType) -> Parsed:
        stored = self.values.type
        if kind is ColumnType.DATE:
            dated = pa.types.is_timestamp(stored) or pa.types.is_date(stored)
            return from_timestamps(self.values) if dated else parse_dates(self.text())
        if pa.types.is_floating(stored) or pa.types.is_integer(stored) or pa.types.is_boolean(stored):
            numbers = self.values.cast(pa.float64(), safe=False)
            return Parsed(numbers.to_numpy(), len(numbers) - numbers.null_count)
        return parse_numbers(self.text())

    def parse_strictly(self, kind: ColumnType, reason: str = "") -> Parsed:
        parsed = self.parse(kind)
        if len(parsed.junk):
            raise self.not_a(kind, parsed, reason)
        return parsed

    def could_be(self, kind: ColumnType) -> bool:
        """A cheap look at the first cells, which spares most text a full parse."""
        may_be = may_be_number if kind is ColumnType.NUMBER else may_be_date
        cells = (cell.lower() for cell in trimmed_text(self.values[:GLANCE]).to_pylist())
        if sum(cell not in MISSING_WORDS and not may_be(cell) for cell in cells) > MOST_SLIPS:
            return False
        if len(self.cells) <= LONG_COLUMN:
            return True
        return len(Column(self.file, self.cells.iloc[:FIRST_CELLS]).parse(kind).junk) <= MOST_SLIPS

    def holds_codes(self, parsed: Parsed) -> bool:
        stored = self.values.type
        if pa.types.is_floating(stored) or (
            pa.types.is_integer(stored) and (abs(parsed.values) < EXACT_INTEGERS).all()
        ):
            return False
        return is_whole(parsed.values) and is_code(self.text(), parsed.values)

    def place(self, row: int) -> str:
        cell = trimmed_text(self.values[row : row + 1])[0].as_py()
        return f"{cell_place(self.file, self.cells.index[row], str(self.cells.name))}: {cell[:40]!r}"

    def not_a(self, kind: ColumnType, parsed: Parsed, reason: str) -> InputError:
        more = f" ({len(parsed.junk):,} such cells)" if len(parsed.junk) > 1 else ""
        return InputError(
            f"{self.place(int(parsed.junk[0]))} is not a {kind}{more}{reason}. "
            f"Write it like {EXAMPLES[kind]}, or leave the cell empty."
        )


def shared_kind(parts: list[Column]) -> tuple[ColumnType, list[Parsed]]:
    """The kind that all files share, with their parsed cells unless it is text. The first file leads."""
    for kind in (ColumnType.NUMBER, ColumnType.DATE):
        if parts[0].could_be(kind):
            parsed = [part.parse(kind) for part in parts]
            if kind is ColumnType.NUMBER and any(map(Column.holds_codes, parts, parsed)):
                break
            if _fits(kind, parts, parsed):
                return kind, parsed
    _refuse_if_only_later_files_are_numbers(parts)
    return ColumnType.STRING, []


def _fits(kind: ColumnType, parts: list[Column], parsed: list[Parsed]) -> bool:
    # A file that leaves the column blank says nothing about it.
    telling = [(part, one) for part, one in zip(parts, parsed, strict=True) if one.filled or len(one.junk)]
    if not telling:
        return all(part.text().unique().to_pylist() in ([""], []) for part in parts)
    leader, lead = telling[0]
    if len(lead.junk):
        if _are_slips(kind, lead):
            raise leader.not_a(kind, lead, ", though the rest of the column is")
        return False
    for part, one in telling[1:]:
        if kind is ColumnType.NUMBER and not one.filled and not len(part.parse(ColumnType.DATE).junk):
            # A spreadsheet that lost the date format has written its day counts.
            raise leader.not_a(
                ColumnType.DATE, leader.parse(ColumnType.DATE), f", though the column holds dates in {part.file}"
            )
        if len(one.junk):
            raise part.not_a(kind, one, f", though the column holds {kind}s in {leader.file}")
    return True


def _refuse_if_only_later_files_are_numbers(parts: list[Column]) -> None:
    """'12 kg' in train and 12 in test share no value, so a model would learn nothing that it could use."""
    for part in parts[1:]:
        if (
            part.could_be(ColumnType.NUMBER)
            and not len((later := part.parse(ColumnType.NUMBER)).junk)
            and _is_varied(later)
        ):
            first = parts[0].parse(ColumnType.NUMBER)
            if len(first.junk) > first.filled:
                raise parts[0].not_a(ColumnType.NUMBER, first, f", though the column holds numbers in {part.file}")


def _are_slips(kind: ColumnType, parsed: Parsed) -> bool:
    """A few odd cells among many different values. More of them make a column of codes, such as tickets."""
    measured = kind is ColumnType.DATE or not is_whole(parsed.values)
    most = max(MOST_SLIPS, parsed.filled / 200 if measured else 0)
    return len(parsed.junk) <= min(most, parsed.filled / 10) and _is_varied(parsed)


def _is_varied(parsed: Parsed) -> bool:
    return len(pd.unique(parsed.values[~np.isnan(parsed.values)])) > MANY_VALUES
