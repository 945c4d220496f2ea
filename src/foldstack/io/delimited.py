"""From the bytes of a CSV or TSV file to columns of text."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from foldstack.core.errors import InputError
from foldstack.io.layout import Layout, csv_reader, find_layout

HEAD_BYTES = 2**20
BLOCK_BYTES, MAX_BLOCK_BYTES = 2**20, 2**30  # no row may be longer than a block
BLOCK_BYTES_PER_COLUMN = 2**15
LINE_END = re.compile(rb"\r\n|\r|\n|\Z")
# Lines that each have every field may, by chance, be one quoted value. Not if it would hold this many separators.
MIN_SWALLOWED_SEPARATORS = 3


def read_layout(content: bytes, name: str, has_header: bool = True) -> Layout:
    first_line = LINE_END.search(content)
    assert first_line
    head = content[: HEAD_BYTES + 4 * first_line.end()].decode(errors="ignore")
    layout = find_layout(head, has_header)
    if layout is None:
        raise InputError(f"{name} is empty. Download or save it again, with a header line and its rows.")
    if "\0" in "".join(layout.header):
        raise InputError(f"{name} has binary data in its header. Save it as CSV in UTF-8.")
    return layout


def read_cells(content: bytes, layout: Layout, name: str) -> pa.Table:
    """The rows below the header, in columns named by their position."""
    has_quotes = b'"' in content
    header_ends = [line_end.end() for line_end in islice(LINE_END.finditer(content), layout.header_lines)]
    body = pa.py_buffer(content)[max(header_ends, default=0) :]
    cells = None
    if not layout.padded_quotes:
        with suppress(pa.ArrowInvalid):  # the slow reader then repairs the rows, or names the line
            cells = _parse(body, layout, has_quotes)
    if has_quotes and (cells is None or _line_count(content) > layout.header_lines + cells.num_rows):
        if layout.separator != "\t":  # only in a TSV is a stray quote usual
            _check_quotes(content, layout, name)
        if (by_line := _parse_with_bare_quotes(body, layout, cells)) is not None:
            return by_line
        if layout.separator == "\t":
            _check_quotes(content, layout, name)
    if cells is None:
        return _parse(pa.py_buffer(_rewrite_rows(content, layout, name)), layout, True, MAX_BLOCK_BYTES)
    return cells


def _parse_with_bare_quotes(body: pa.Buffer, layout: Layout, quoted: pa.Table | None) -> pa.Table | None:
    """A row for each line, if every line has every field and reading quotes as such (`quoted`) loses rows."""
    try:
        cells = _parse(body, layout, has_quotes=False)
    except pa.ArrowInvalid:
        return None
    separators_per_line = len(layout.header) - 1
    if quoted is None:
        are_bare = layout.separator == "\t"
    else:
        swallowed = (cells.num_rows - quoted.num_rows) * separators_per_line
        are_bare = swallowed >= (1 if layout.separator == "\t" else MIN_SWALLOWED_SEPARATORS)
    if not are_bare:
        return None
    unquoted = [pc.replace_substring_regex(column, '^"([^"]*)"$', r"\1") for column in cells.columns]
    return pa.table(unquoted, names=cells.column_names)


def _parse(body: pa.Buffer, layout: Layout, has_quotes: bool, block_size: int = BLOCK_BYTES) -> pa.Table:
    names = [str(index) for index in range(len(layout.header))]
    types = dict.fromkeys(names, pa.large_string())
    if not body.size:
        return pa.schema(types).empty_table()
    # Every block makes one chunk of every column, so wide files need large blocks.
    block_size = min(MAX_BLOCK_BYTES, max(block_size, len(names) * BLOCK_BYTES_PER_COLUMN))
    return pyarrow.csv.read_csv(
        pa.BufferReader(body),
        pyarrow.csv.ReadOptions(column_names=names, block_size=block_size),
        pyarrow.csv.ParseOptions(
            delimiter=layout.separator, quote_char='"' if has_quotes else False, newlines_in_values=has_quotes
        ),
        pyarrow.csv.ConvertOptions(column_types=types),
    )


def _line_count(content: bytes) -> int:
    """Up to the last line that is not blank."""
    tail = content[-4096:]
    end = len(content) - len(tail) + len(tail.rstrip())
    return 1 + (content.count(b"\n", 0, end) or content.count(b"\r", 0, end))


def _body_lines(content: bytes, layout: Layout) -> Iterator[str]:
    return islice(io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline=""), layout.header_lines, None)


def _check_quotes(content: bytes, layout: Layout, name: str) -> None:
    """A stray quote swallows the rows up to the next one, and Arrow does not notice."""
    reader = csv_reader(_body_lines(content, layout), layout.separator, strict=True)
    while True:
        line = reader.line_num + 1
        try:
            next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if reader.line_num > line or "end of data" in str(error):
                raise InputError(
                    f"{name}, line {layout.header_lines + line}: a double quote opens a value and does not close it. "
                    'Close it, and write "" for a quote inside a value.'
                ) from None


def _rewrite_rows(content: bytes, layout: Layout, name: str) -> bytes:
    """The rows written again without blank lines, spare separators and the spaces before quotes."""
    width = len(layout.header)
    n_named = max(number for number, title in enumerate(layout.header, 1) if title)
    reader = csv_reader(_body_lines(content, layout), layout.separator)
    rewritten = io.BytesIO()
    writer = csv.writer(codecs.getwriter("utf-8")(rewritten), delimiter=layout.separator)
    next_line = layout.header_lines + 1
    for cells in reader:
        line, next_line = next_line, layout.header_lines + reader.line_num + 1
        if not any(map(str.strip, cells)):
            continue
        if len(cells) < n_named or any(map(str.strip, cells[width:])):
            raise InputError(
                f"{name}, line {line}: the header has {n_named} fields and this row has {len(cells)}: "
                f"{layout.separator.join(cells)[:60]!r}. Correct or delete the line; a value that holds "
                f"{layout.separator!r} or a line break needs double quotes around it."
            )
        writer.writerow(cells[:width] + [""] * (width - len(cells)))
    return rewritten.getvalue()
