"""Saving a notebook's DataFrames as a competition's input files."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from foldstack.core.errors import InputError
from foldstack.core.files import write_bytes
from foldstack.core.folder import Folder
from foldstack.io.discovery import list_sources

STEMS = {"train": "train", "test": "test", "sample": "sample_submission"}
OUR_MARK = {b"written_by": b"foldstack.init"}  # in the file's metadata; only such a file may be replaced


def save_frames(folder: Folder, frames: dict[str, Any]) -> None:
    """Write the frames, keyed by train, test or sample, to input/ as Parquet. If one is refused, none is written."""
    sources = list_sources(folder)
    contents = {}
    for role, frame in frames.items():
        if not isinstance(frame, pd.DataFrame):
            raise InputError(f"{role} must be a pandas DataFrame, not a {type(frame).__name__}.")
        path = folder.input / f"{STEMS[role]}.parquet"
        for source in sources:
            if source.stem == STEMS[role] and not (source.path == path and _is_ours(path)):
                raise InputError(f"{source.path} is already there. Leave out {role}=, or name another folder.")
        contents[path] = _as_parquet(role, frame)
    for path, content in contents.items():
        if not path.exists() or path.read_bytes() != content:
            write_bytes(path, content)


def _is_ours(path: Path) -> bool:
    with suppress(pa.ArrowException, OSError):
        return OUR_MARK.items() <= (pq.read_schema(path).metadata or {}).items()
    return False


def _as_parquet(role: str, frame: pd.DataFrame) -> bytes:
    index_names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if index_names:
        frame = frame.reset_index(index_names)
    columns = {}
    for name, column in frame.items():
        if str(name) in columns:
            raise InputError(f"{role} has two columns called {name!r}. Rename or drop one.")
        columns[str(name)] = _as_arrow(column)
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns, metadata=OUR_MARK), sink)
    return bytes(sink.getvalue())


def _as_arrow(column: pd.Series) -> pa.Array:
    """Mixed types, and pandas' own such as intervals, become the text that a CSV file would hold."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    with suppress(pa.ArrowException, OverflowError, TypeError):
        values = pa.array(column)
        if not isinstance(values.type, pa.BaseExtensionType) and not pa.types.is_nested(values.type):
            return values
    return pa.array(column.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)
