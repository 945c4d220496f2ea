"""A file as a table of untyped cells, without what spreadsheets and pandas add around the data."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.core.errors import InputError, cell_place, listed, suggestion
from foldstack.io import delimited
from foldstack.io.column_types import AmbiguousValueError
from foldstack.io.decoding import UNICODE, to_utf8
from foldstack.io.schema import infer_and_convert, to_numbers
from foldstack.io.sources import Source, unpack
from foldstack.io.text import PADDING, TEXT, all_match, as_text, find_name, match_columns, trimmed_text

# Missing in any column. Fewer than a column of numbers allows for, since "none" or "unknown" may well be a class.
NA_WORDS = ["", "na", "n/a", "#n/a", "nan", "null", "<na>", "?"]
NUMERAL = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
MAX_COLUMNS = 100_000
UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__")
TOTAL = re.compile(r"(grand )?totals?:?|sum", re.IGNORECASE)
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def to_mask(condition: pd.Series) -> np.ndarray:
    """A nullable boolean column as a NumPy mask, False where it is missing."""
    return condition.to_numpy(dtype=bool, na_value=False)


def row_numbers(count: int, start: int = 0) -> pd.Series:
    return as_text(pd.Series(np.arange(start, start + count)))


@dataclass(frozen=True)
class RawTable:
    """A file's name, for error messages, and its cells as `read_table` gives them."""

    name: str
    frame: pd.DataFrame
    types: dict[str, str] = field(default_factory=dict)  # those that the user has set
    has_header: bool = True  # otherwise the columns are named 'column 1' and so on

    @classmethod
    def read(
        cls, source: Source | Path, code_page: str | None = None, has_header: bool = True, allow_empty: bool = False
    ) -> "RawTable":
        """`code_page` is for a file that is not Unicode. Without it, that is detected."""
        source = source if isinstance(source, Source) else Source(source)
        return cls(source.name, read_table(source, code_page, has_header, allow_empty), has_header=has_header)

    @property
    def encoding(self) -> str:
        return self.frame.attrs.get("encoding", "ascii")

    @property
    def code_page(self) -> str | None:
        return None if self.encoding in UNICODE else self.encoding

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    def match_columns(self, names: Iterable[str]) -> "RawTable":
        return replace(self, frame=match_columns(self.frame, names))

    def renamed(self, names: dict[str, str]) -> "RawTable":
        return replace(self, frame=self.frame.rename(columns=names))

    def with_columns(self, columns: pd.DataFrame) -> "RawTable":
        frame = pd.concat([self.frame, columns], axis=1)
        frame.attrs = self.frame.attrs
        return replace(self, frame=frame)

    def without(self, columns: list[str]) -> "RawTable":
        return replace(self, frame=self.frame.drop(columns=columns)) if columns else self

    def find(self, name: str) -> str | None:
        return find_name(name, self.frame.columns)

    def require(self, name: str, key: str) -> str:
        """The column that a setting names."""
        column = self.find(name)
        if column is None:
            hint = suggestion(name, self.columns) or f" It has {listed(self.columns)}."
            raise InputError(
                f"{self.name} has no column {name!r}.{hint} Correct --{key}, or {key} in competition.toml."
            )
        return column

    def verbatim(self, column: str) -> pd.Series:
        """As text, with any padding."""
        cells = self.frame[column]
        return cells.astype(TEXT).fillna("") if isinstance(cells.dtype, pd.StringDtype) else self.text(column)

    def text(self, column: str) -> pd.Series:
        return as_text(self.frame[column])

    def typed(self, columns: list[str]) -> pd.DataFrame:
        """As floats, dates or text, judged from this file alone."""
        _, (frame,) = infer_and_convert([(self.name, self.frame)], columns, self.types)
        return frame

    def values(self, column: str) -> pd.Series:
        return self.typed([column])[column]

    def holds_dates(self, column: str) -> bool:
        return self.values(column).dtype.kind == "M"

    def numbers(self, column: str, advice: str) -> np.ndarray:
        """The column as floats with NaN for blanks, refusing one that holds anything else."""
        try:
            return to_numbers(self.frame, column, self.name, self.types.get(column))
        except AmbiguousValueError:
            raise
        except InputError as error:
            raise InputError(f"{error} {advice}") from None

    def is_blank(self, column: str) -> bool:
        cells = self.frame[column]
        if len(cells) and any(map(str.isdigit, str(cells.iloc[0]))):  # settles most columns at once
            return False
        return all(to_mask(as_text(part).str.lower().isin(NA_WORDS)).all() for part in (cells.iloc[:100], cells))

    def place(self, row: int, column: str) -> str:
        return cell_place(self.name, self.frame.index[row], column)


def read_table(
    source: Source, code_page: str | None = None, has_header: bool = True, allow_empty: bool = False
) -> pd.DataFrame:
    """CSV cells stay text, exactly as written. Parquet keeps its types."""
    name, content = source.name, unpack(source)
    attrs = {}
    if content.startswith(WORKBOOK_SIGNATURES):
        raise InputError(f"{name} is a workbook or an archive, not a table. Save the sheet as CSV, or unpack it.")
    if _is_parquet(content, name):
        cells = _read_parquet(content, name)
        header = cells.column_names
    else:
        content, encoding = to_utf8(content, name, code_page)
        layout = delimited.read_layout(content, name, has_header)
        _check_width(len(layout.header), name)
        header = layout.header
        attrs = {"encoding": encoding, "separator": layout.separator}  # the separator is a clue to what "1,234" means
        cells = _without_total_row(_without_blank_rows(delimited.read_cells(content, layout, name)))
    if not cells.num_rows and not allow_empty:
        raise InputError(f"{name} has a header and no rows. Download or save it again.")
    table = _to_pandas(_with_header(cells, header, name))
    table.attrs = attrs
    return table


def read_header(source: Source, code_page: str | None = None) -> list[str]:
    """The names of a table's columns. Of a text file, only the start is read."""
    head = unpack(source, limit=delimited.HEAD_BYTES)
    if len(head) < delimited.HEAD_BYTES or _is_parquet(head, source.name) or b"\0" in head:
        return list(read_table(source, code_page).columns)
    whole_lines = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]
    header = delimited.read_layout(to_utf8(whole_lines, source.name, code_page)[0], source.name).header
    return [name.strip(PADDING) for name in header if name]


def _is_parquet(content: bytes, name: str) -> bool:
    return content.startswith(b"PAR1\x15") or re.search(r"\.(parquet|pq)\b", name.lower()) is not None


def _check_width(columns: int, name: str) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{name} has {columns:,} columns; the limit is {MAX_COLUMNS:,}. Keep the ones that matter.")


def _read_parquet(content: bytes, name: str) -> pa.Table:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
        _check_width(file.metadata.num_columns, name)
        return _with_range_index(file.read())
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{name} is not a readable Parquet file ({error}). Download or save it again.") from None


def _with_range_index(cells: pa.Table) -> pa.Table:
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
    ends_with_total = len(first) > 1 and TOTAL.fullmatch(first[-1].as_py().strip())
    if ends_with_total and all_match(first[:-1], r"\d|^\s*$"):
        return cells.slice(0, len(first) - 1)
    return cells


def _with_header(cells: pa.Table, header: list[str], name: str) -> pa.Table:
    positions: dict[str, int] = {}
    for position, written in enumerate(header):
        title = unicodedata.normalize("NFC", written.strip(PADDING))
        if UNNAMED.fullmatch(title):
            text = trimmed_text(cells.column(position))
            may_be_index = not positions or title != ""  # it comes first, or pandas has named it
            if _is_empty(text) or (may_be_index and _is_row_counter(text)):
                continue
            if 0 < position == len(header) - 1 and not title:
                row = pc.index(pc.not_equal(text, ""), True).as_py()
                raise InputError(
                    f"{name}, data row {row + 1}: {text[row].as_py()[:40]!r} is in column {position + 1}, "
                    "which has no name. Name it in the header, or put quotes around a value that holds the separator."
                )
            title = f"column {position + 1}"
        if title in positions:
            raise InputError(
                f"{name}: the header has {title!r} twice, as columns {positions[title] + 1} and {position + 1}. "
                "Rename or delete one."
            )
        positions[title] = position
    if not positions:
        raise InputError(f"{name} has no named column. Add a header line.")
    return cells.select(list(positions.values())).rename_columns(list(positions))


def _is_empty(text: pa.ChunkedArray) -> bool:
    return not pc.max(pc.binary_length(text)).as_py()


def _is_row_counter(text: pa.ChunkedArray) -> bool:
    """What pandas writes as its index, also after rows were shuffled, dropped or joined."""
    return bool(pc.all(pc.ascii_is_decimal(text)).as_py())
