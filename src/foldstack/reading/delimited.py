"""From the bytes of a CSV or TSV file to columns of text."""

import csv
import io
import re
from itertools import islice

import pyarrow as pa
import pyarrow.csv
from charset_normalizer import from_bytes

from foldstack.core.errors import InputError
from foldstack.reading.layout import Layout, find_layout, split_rows

HEAD_BYTES = 2**20
BLOCK_BYTES, MAX_BLOCK_BYTES = 2**20, 2**30  # no row may be longer than a block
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
    return (content if text.encoding in ("ascii", "utf_8") else text.output()).removeprefix(b"\xef\xbb\xbf")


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
    """The rows below the header, in columns named by their place."""
    if not layout.padded_quotes:
        start = next(islice(LINE_END.finditer(content), layout.header_lines - 1, None)).end()
        try:
            cells = _parse(pa.py_buffer(content)[start:], layout, b'"' in content, BLOCK_BYTES)
        except pa.ArrowInvalid:
            pass  # the slow reader mends the rows, or names the line
        else:
            if not _ends_inside_quotes(cells, content):
                return cells
    return _parse(pa.py_buffer(_tidied(content, layout, name)), layout, True, MAX_BLOCK_BYTES)


def _parse(body: pa.Buffer, layout: Layout, quoted: bool, block_size: int) -> pa.Table:
    places = [str(place) for place in range(len(layout.header))]
    types = dict.fromkeys(places, pa.large_string())
    if not body.size:
        return pa.schema(types).empty_table()
    # Every block makes one chunk of every column, so wide files need large blocks.
    block_size = min(MAX_BLOCK_BYTES, max(block_size, len(places) * 2**15))
    return pyarrow.csv.read_csv(
        pa.BufferReader(body),
        pyarrow.csv.ReadOptions(column_names=places, block_size=block_size),
        pyarrow.csv.ParseOptions(delimiter=layout.separator, newlines_in_values=quoted),
        pyarrow.csv.ConvertOptions(column_types=types),
    )


def _ends_inside_quotes(cells: pa.Table, content: bytes) -> bool:
    """Arrow lets a quote that is never closed swallow the rest of the file."""
    last = cells.column(cells.num_columns - 1)[-1].as_py() if cells.num_rows else ""
    return bool(re.search("[\r\n]", last)) and not content[-4096:].rstrip().endswith(b'"')


def _tidied(content: bytes, layout: Layout, name: str) -> bytes:
    """The rows written again without blank lines, spare separators and the spaces before quotes."""
    width = len(layout.header)
    named = max(place for place, title in enumerate(layout.header, 1) if title)
    lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")
    reader = split_rows(islice(lines, layout.header_lines, None), layout.separator)
    tidy = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", newline="")
    writer = csv.writer(tidy, delimiter=layout.separator)
    next_line, line, last = layout.header_lines + 1, 0, ""
    for cells in reader:
        line, next_line = next_line, layout.header_lines + reader.line_num + 1
        if not any(map(str.strip, cells)):
            continue
        if len(cells) < named or any(map(str.strip, cells[width:])):
            raise InputError(
                f"{name}, line {line}: {len(cells)} fields where the header has {named}, in "
                f"{layout.separator.join(cells)[:60]!r}. Mend or delete the line; a value that holds "
                f"{layout.separator!r} or a line break needs double quotes around it."
            )
        writer.writerow(cells[:width] + [""] * (width - len(cells)))
        last = cells[-1]
    if re.search("[\r\n]", last) and not content[-4096:].rstrip().endswith(b'"'):
        raise InputError(
            f'{name}, line {line}: a quote opens and never closes. Close it, and write "" for one in text.'
        )
    tidy.flush()
    return tidy.buffer.getvalue()  # type: ignore[attr-defined]
