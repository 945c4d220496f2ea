"""A file as a table with a clean header, without what spreadsheets and pandas add around the data."""

import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.core.errors import InputError
from foldstack.io import delimited
from foldstack.io.cells import PADDING, TEXT, trimmed_text
from foldstack.io.sources import Source, unpack

MAX_COLUMNS = 100_000
UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__")
TOTAL = re.compile(r"(grand )?totals?:?|sum", re.IGNORECASE)
WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_table(source: Source) -> pd.DataFrame:
    """CSV cells stay text, exactly as written. Parquet keeps its types."""
    name, content = source.name, unpack(source)
    separator = None
    if content.startswith(WORKBOOK_MARKS):
        raise InputError(f"{name} is a workbook or an archive, not a table. Save the sheet as CSV, or unpack it.")
    if content.startswith(b"PAR1\x15") or re.search(r"\.(parquet|pq)\b", name.lower()):
        cells = _read_parquet(content, name)
        header = cells.column_names
    else:
        content = delimited.to_utf8(content, name)
        layout = delimited.read_layout(content, name)
        _check_width(len(layout.header), name)
        header, separator = layout.header, layout.separator
        cells = _without_total_row(_without_blank_rows(delimited.read_cells(content, layout, name)))
    if not cells.num_rows:
        raise InputError(f"{name} has a header and no rows. Download or save it again.")
    table = _to_pandas(_named(cells, header, name))
    table.attrs["separator"] = separator  # a clue to what "1,234" means
    return table


def _check_width(columns: int, name: str) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{name} has {columns:,} columns; the limit is {MAX_COLUMNS:,}. Keep the ones that matter.")


def _read_parquet(content: bytes, name: str) -> pa.Table:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
        _check_width(file.metadata.num_columns, name)
        return _with_named_range(file.read())
    except (pa.ArrowException, OSError) as fault:
        raise InputError(f"{name} is not a readable Parquet file ({fault}). Download or save it again.") from None


def _with_named_range(cells: pa.Table) -> pa.Table:
    """pandas stores an index that counts upward, such as an id, as a note and not as a column."""
    for index in (cells.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] and index["name"] not in cells.column_names:
            values = np.arange(index["start"], index["stop"], index["step"])
            if len(values) == cells.num_rows:
                cells = cells.add_column(0, str(index["name"]), pa.array(values))
    return cells


def _to_pandas(cells: pa.Table) -> pd.DataFrame:
    types = {pa.string(): TEXT, pa.large_string(): TEXT}
    if any(column.null_count and column.type == pa.int64() for column in cells.itercolumns()):
        types[pa.int64()] = pd.Int64Dtype()  # as floats, long integers would run together
    return cells.to_pandas(types_mapper=types.get, ignore_metadata=True)


def _without_blank_rows(cells: pa.Table) -> pa.Table:
    blank = None
    for column in cells.itercolumns():
        empty = pc.equal(pc.binary_length(trimmed_text(column)), 0)
        blank = empty if blank is None else pc.and_(blank, empty)
        if not pc.any(blank).as_py():
            return cells
    return cells.filter(pc.invert(blank))


def _without_total_row(cells: pa.Table) -> pa.Table:
    """Drop a last row labelled Total, where the label cannot be one more value of a column of words."""
    first = cells.column(0)
    labelled = len(first) > 1 and TOTAL.fullmatch(first[-1].as_py().strip())
    if labelled and pc.all(pc.match_substring_regex(first[:-1], r"\d|^\s*$")).as_py():
        return cells.slice(0, len(first) - 1)
    return cells


def _named(cells: pa.Table, header: list[str], name: str) -> pa.Table:
    places: dict[str, int] = {}
    for place, written in enumerate(header):
        title = unicodedata.normalize("NFC", written.strip(PADDING))
        if UNNAMED.fullmatch(title):
            text = trimmed_text(cells.column(place))
            if _is_empty(text) or ((not places or title) and _is_row_counter(text)):
                continue
            if place == len(header) - 1 and place and not title:
                row = pc.index(pc.not_equal(text, ""), True).as_py()
                raise InputError(
                    f"{name}, data row {row + 1}: {text[row].as_py()[:40]!r} is in column {place + 1}, "
                    "which has no name. Name it in the header, or put quotes around a value that holds the separator."
                )
            title = f"column {place + 1}"
        if title in places:
            raise InputError(
                f"{name}: the header has {title!r} twice, as columns {places[title] + 1} and {place + 1}. "
                "Rename or delete one."
            )
        places[title] = place
    if not places:
        raise InputError(f"{name} has no named column. Add a header line.")
    return cells.select(list(places.values())).rename_columns(list(places))


def _is_empty(text: pa.ChunkedArray) -> bool:
    return pc.max(pc.binary_length(text)).as_py() == 0


def _is_row_counter(text: pa.ChunkedArray) -> bool:
    """What pandas writes as its index, also after rows were shuffled, dropped or joined."""
    return bool(pc.all(pc.ascii_is_decimal(text)).as_py())
