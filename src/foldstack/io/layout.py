"""Where the table sits in a text file: its separator, and its header below any title rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

# Ties go to the earlier one: commas turn up inside cells (decimals, prose) far more often than the others.
SEPARATORS = ("\t", ";", ",", "|")
SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*[\r\n]', re.IGNORECASE)  # Excel's way to declare it
MAX_ROWS_EXAMINED = 60
MIN_ROWS_EXAMINED, ENOUGH_CELLS = 21, 20_000  # a wide table needs fewer rows
MAX_METADATA_ROWS = 7
NUMERAL = re.compile(r"[-+]?[\d.,]*\d")
csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True)
class Layout:
    separator: str
    header: list[str]  # as wide as the rows; "" for a column without a name
    header_lines: int  # lines up to and including the header
    padded_quotes: bool  # a space between the separator and an opening quote


@dataclass(frozen=True)
class Row:
    cells: list[str]
    last_line: int
    follows_blank_line: bool

    @property
    def n_filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def has_numbers(self) -> bool:
        return any(map(NUMERAL.fullmatch, self.cells))


def csv_reader(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def find_layout(head: str, has_header: bool = True) -> Layout | None:
    """The layout of a file that starts with this text, or None when it holds no row."""
    separator, rows = _find_separator(head)
    if not rows or not head.strip(" \r\n" + "".join(SEPARATORS)):
        return None
    width = _usual_width(rows)
    if not has_header:
        return Layout(separator, [f"column {number + 1}" for number in range(width)], rows[0].last_line - 1, False)
    header = _find_header(rows, width)
    names = header.cells + [""] * (width - len(header.cells))
    while len(names) > width and not names[-1]:
        names.pop()
    header_line = next(islice(io.StringIO(head, newline=""), header.last_line - 1, None))
    padded_quotes = f"{separator} " in header_line and re.search(rf'{re.escape(separator)} +"', head) is not None
    return Layout(separator, names, header.last_line, padded_quotes)


def _find_separator(head: str) -> tuple[str, list[Row]]:
    """The separator, and the first rows as it splits them."""
    if declared := SEPARATOR_LINE.match(head):
        return declared[1], _first_rows(head, declared[1])[1:]
    rows = {separator: _first_rows(head, separator) for separator in SEPARATORS if separator in head}
    scores = {separator: _consistency(rows[separator]) for separator in rows}
    if any(scores.values()):
        best = max(scores, key=scores.__getitem__)
        return best, rows[best]
    unused = "\t" if "," in head else ","  # the file has a single column
    return unused, _first_rows(head, unused)


def _first_rows(head: str, separator: str) -> list[Row]:
    reader = csv_reader(io.StringIO(head, newline=""), separator)
    rows: list[Row] = []
    follows_blank_line, n_cells = False, 0
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        if any(cells):
            rows.append(Row(cells, reader.line_num, follows_blank_line))
            n_cells += len(cells)
        follows_blank_line = not any(cells)
        if len(rows) == MAX_ROWS_EXAMINED or (n_cells > ENOUGH_CELLS and len(rows) >= MIN_ROWS_EXAMINED):
            break
    return rows


def _usual_width(rows: list[Row]) -> int:
    """The later half decides, since title rows may outnumber the rows of a short table."""
    return Counter(len(row.cells) for row in rows[len(rows) // 2 :]).most_common(1)[0][0]


def _consistency(rows: list[Row]) -> float:
    """The share of rows that a separator splits alike; 0 when it does not split the header."""
    if not rows:
        return 0
    width = _usual_width(rows)
    header = _find_header(rows, width)
    if len(header.cells) == 1:
        return 0
    widths = {width, len(header.cells)} - {1}
    return sum(len(row.cells) in widths for row in rows[rows.index(header) :]) / len(rows)


def _find_header(rows: list[Row], width: int) -> Row:
    most_filled = max(row.n_filled for row in rows if len(row.cells) == width)
    start = next((index for index, row in enumerate(rows) if not _is_title(row, most_filled)), 0)
    if most_filled <= 2:
        start = _skip_metadata(rows, start)
    if _has_two_header_rows(rows[start:]):
        start += 1
    # A row that starts with a number is data, so the row above it was the header after all, however short.
    if start and NUMERAL.fullmatch(rows[start].cells[0]):
        start -= 1
    return rows[start]


def _is_title(row: Row, most_filled: int) -> bool:
    n_names = row.n_filled if row.cells[0] else row.n_filled + 1  # pandas leaves its index column without a name
    if n_names >= most_filled:
        return False
    return row.cells[0].startswith("#") or n_names <= max(2, most_filled // 2)


def _has_two_header_rows(rows: list[Row]) -> bool:
    """Of two full rows of names above at least three of nothing but numbers, the first only groups the columns."""
    if len(rows) < 5:
        return False
    upper, lower, *body = rows
    if lower.n_filled < upper.n_filled or any(map(str.isdigit, "".join(lower.cells))):
        return False
    return all(NUMERAL.fullmatch(cell) for row in body for cell in row.cells)


def _skip_metadata(rows: list[Row], start: int) -> int:
    """Above two columns, 'Exported,2024-01-05' is as wide as a header. The blank line below tells them apart."""
    for index, (row, below) in enumerate(pairwise(rows[: MAX_METADATA_ROWS + 2])):
        if index > start and row.follows_blank_line and not row.has_numbers and not below.follows_blank_line:
            is_header = below.has_numbers and row.n_filled == below.n_filled
            return index if is_header else start
    return start
