"""Where the table sits in a text file: its separator, and its header below any title rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

# Ties go to the earlier one: commas turn up inside cells (decimals, prose) far more often than the others.
SEPARATORS = ("\t", ";", ",", "|")
ROWS_EXAMINED = 60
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
    after_gap: bool

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def has_numbers(self) -> bool:
        return any(map(NUMERAL.fullmatch, self.cells))


def split_rows(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def find_layout(head: str) -> Layout | None:
    """The layout of a file that starts with this text, or None when it holds no row."""
    declared = re.match(r'"?sep=(.)"?[,;\t]*[\r\n]', head, re.IGNORECASE)
    candidates = [declared[1]] if declared else [mark for mark in SEPARATORS if mark in head] or [","]
    tried = {mark: _first_rows(head, mark)[bool(declared) :] for mark in candidates}
    separator = max(tried, key=lambda mark: _agreement(tried[mark]))
    if not declared and not _agreement(tried[separator]):
        separator = "," if "," not in head else "\t"  # a single column
        tried[separator] = _first_rows(head, separator)
    rows = tried[separator]
    if not rows or not head.strip(" \r\n" + "".join(SEPARATORS)):
        return None
    width = _usual_width(rows)
    header = _header(rows, width)
    names = header.cells + [""] * (width - len(header.cells))
    while len(names) > width and not names[-1]:
        names.pop()
    padded = re.search(rf'{re.escape(separator)} +"', head) is not None
    return Layout(separator, names, header.last_line, padded and f"{separator} " in _line(head, header.last_line))


def _line(head: str, number: int) -> str:
    return next(islice(io.StringIO(head, newline=""), number - 1, None))


def _first_rows(head: str, separator: str) -> list[Row]:
    reader = split_rows(io.StringIO(head, newline=""), separator)
    rows: list[Row] = []
    after_gap, cells_seen = False, 0
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        if any(cells):
            rows.append(Row(cells, reader.line_num, after_gap))
            cells_seen += len(cells)
        after_gap = not any(cells)
        if len(rows) == ROWS_EXAMINED or (cells_seen > 20_000 and len(rows) > 20):
            break
    return rows


def _usual_width(rows: list[Row]) -> int:
    """The later half decides, since title rows may outnumber the rows of a short table."""
    return Counter(len(row.cells) for row in rows[len(rows) // 2 :]).most_common(1)[0][0]


def _agreement(rows: list[Row]) -> float:
    """The share of rows that a separator splits alike; none when it leaves the header whole."""
    if not rows:
        return 0
    width = _usual_width(rows)
    header = _header(rows, width)
    if len(header.cells) == 1:
        return 0
    widths = {width, len(header.cells)} - {1}
    return sum(len(row.cells) in widths for row in rows[rows.index(header) :]) / len(rows)


def _header(rows: list[Row], width: int) -> Row:
    fullest = max(row.filled for row in rows if len(row.cells) == width)
    start = next((place for place, row in enumerate(rows) if not _is_title(row, fullest)), 0)
    if fullest <= 2:
        start = _after_metadata(rows, start)
    if _is_upper_header(rows[start:]):
        start += 1
    # A row that starts with a number is data, so the row above it was the header after all, however short.
    if start and NUMERAL.fullmatch(rows[start].cells[0]):
        start -= 1
    return rows[start]


def _is_title(row: Row, fullest: int) -> bool:
    named = row.filled + (not row.cells[0])  # pandas leaves its index column without a name
    comment = row.cells[0].startswith("#") and named < fullest
    return comment or (named < fullest and named <= max(2, fullest // 2))


def _is_upper_header(rows: list[Row]) -> bool:
    """Of two full rows of names above nothing but numbers, the first only groups the columns."""
    if len(rows) < 5 or rows[1].filled < rows[0].filled or any(map(str.isdigit, "".join(rows[1].cells))):
        return False
    return all(NUMERAL.fullmatch(cell) for row in rows[2:] for cell in row.cells)


def _after_metadata(rows: list[Row], start: int) -> int:
    """Above two columns, 'Exported,2024-01-05' is as wide as a header. The gap below such rows tells them apart."""
    for place, (row, below) in enumerate(zip(rows[:8], rows[1:], strict=False)):
        if place > start and row.after_gap and not row.has_numbers and not below.after_gap:
            is_header = all(map(NUMERAL.fullmatch, below.cells[:1])) or below.has_numbers
            return place if is_header and row.filled == below.filled else start
    return start
