"""From the bytes of a CSV or TSV file to columns of text."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import pyarrow as pa
import pyarrow.csv
from charset_normalizer import from_bytes

from foldstack.core.errors import InputError
from foldstack.io.layout import Layout, csv_reader, find_layout

HEAD_BYTES = 2**20
BLOCK_BYTES, MAX_BLOCK_BYTES = 2**20, 2**30  # no row may be longer than a block
BLOCK_BYTES_PER_COLUMN = 2**15
LINE_END = re.compile(rb"\r\n|\r|\n|\Z")
# Left open, the choice for a table of numbers with a few accents often falls on a DOS or an Asian code page.
ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252", "cp949"]


def to_utf8(content: bytes, name: str) -> bytes:
    # Tables look like noise to the library's test for prose, so that gets a few letters. Every byte must still decode.
    text = from_bytes(
        content, steps=1, chunk_size=4, threshold=1.0, cp_isolation=ENCODINGS, preemptive_behaviour=False
    ).best()
    if text is None:
        raise InputError(f"{name} is not text in a known encoding. Save it as CSV in UTF-8.")
    return text.output()


def read_layout(content: bytes, name: str) -> Layout:
    first_line = LINE_END.search(content)
    assert first_line
    head = content[: HEAD_BYTES + 4 * first_line.end()].decode(errors="ignore")
    layout = find_layout(head)
    if layout is None:
        raise InputError(f"{name} is empty. Download or save it again, with a header line and its rows.")
    if "\0" in "".join(layout.header):
        raise InputError(f"{name} has binary data in its header. Save it as CSV in UTF-8.")
    return layout


def read_cells(content: bytes, layout: Layout, name: str) -> pa.Table:
    """The rows below the header, in columns named by their position."""
    has_quotes = b'"' in content
    if not layout.padded_quotes:
        start = next(islice(LINE_END.finditer(content), layout.header_lines - 1, None)).end()
        with suppress(pa.ArrowInvalid):  # the slow reader then repairs the rows, or names the line
            cells = _parse(pa.py_buffer(content)[start:], layout, has_quotes, BLOCK_BYTES)
            if has_quotes and _line_count(content) > layout.header_lines + cells.num_rows:
                _check_quotes(content, layout, name)
            return cells
    if has_quotes:
        _check_quotes(content, layout, name)
    return _parse(pa.py_buffer(_rewrite_rows(content, layout, name)), layout, True, MAX_BLOCK_BYTES)


def _parse(body: pa.Buffer, layout: Layout, has_quotes: bool, block_size: int) -> pa.Table:
    names = [str(index) for index in range(len(layout.header))]
    types = dict.fromkeys(names, pa.large_string())
    if not body.size:
        return pa.schema(types).empty_table()
    # Every block makes one chunk of every column, so wide files need large blocks.
    block_size = min(MAX_BLOCK_BYTES, max(block_size, len(names) * BLOCK_BYTES_PER_COLUMN))
    return pyarrow.csv.read_csv(
        pa.BufferReader(body),
        pyarrow.csv.ReadOptions(column_names=names, block_size=block_size),
        pyarrow.csv.ParseOptions(delimiter=layout.separator, newlines_in_values=has_quotes),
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
