"""From final predictions to the table, and the bytes, that the competition asks for."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.competition.competition import Competition
from foldstack.core.errors import InputError, listed
from foldstack.io.raw_table import to_mask
from foldstack.io.text import TEXT
from foldstack.metrics.base import Submits
from foldstack.metrics.target import Task


def submission_table(competition: Competition, predictions: np.ndarray, ids: pd.Index | None = None) -> pd.DataFrame:
    """The table to submit, with ids and labels as text and scores as floats.

    Args:
        competition: It gives the sample's header, ids and order.
        predictions: What the metric's decision rule returned, in the order of test or of `ids`.
        ids: Those of new rows, which take the place of the sample's.
    """
    sample = competition.sample
    predictions = np.asarray(predictions).reshape(len(predictions), -1)
    if ids is None:
        columns = dict(sample.given.items()) | _prediction_columns(competition, predictions[sample.rows])
        return pd.DataFrame({name: columns[name] for name in sample.header})
    id_name = sample.given.columns[0] if sample.given.shape[1] == 1 else competition.id_column
    return pd.DataFrame({id_name: pd.array(ids, dtype=TEXT), **_prediction_columns(competition, predictions)})


def _prediction_columns(competition: Competition, predictions: np.ndarray) -> dict[str, np.ndarray | pd.Series]:
    sample, submits = competition.sample, competition.metric.submits
    sources = dict(zip(sample.columns, sample.sources, strict=True))
    if submits == Submits.SCORES:
        scores = predictions.astype(np.float64)
        if sample.per_class and competition.target.task == Task.BINARY:
            scores = np.hstack([1 - scores, scores])
        return {name: scores[:, source] if source >= 0 else np.zeros(len(scores)) for name, source in sources.items()}
    if sample.per_class:
        return {name: (predictions[:, 0] == source).astype(np.int64) for name, source in sources.items()}
    spellings = pa.array(sample.spellings, pa.string())
    labels = [spellings.take(np.ascontiguousarray(column)) for column in predictions.T]
    if submits == Submits.TOP_K and len(sample.columns) == 1:
        labels = [pc.binary_join_element_wise(*labels, " ")]
    return {name: pd.Series(labels[source], dtype=TEXT) for name, source in sources.items()}


def check_submission(competition: Competition, table: pd.DataFrame) -> None:
    """Refuse a table that the competition would, such as one that a post-processing function has spoiled."""
    sample = competition.sample
    if tuple(table.columns) != sample.header:
        raise _submission_error(f"has the columns {listed(table.columns)}, but the sample has {listed(sample.header)}")
    if len(table) != len(sample.rows):
        raise _submission_error(f"has {len(table):,} rows, but the sample has {len(sample.rows):,}")
    for name in sample.header:
        cells = table[name].reset_index(drop=True)
        is_valid, problem = _validate_column(competition, name, cells)
        if not is_valid.all():
            row = int(is_valid.argmin())
            raise _submission_error(f"holds {str(cells[row])!r} in data row {row + 1}, column {name!r}, {problem}")


def _validate_column(competition: Competition, name: str, cells: pd.Series) -> tuple[np.ndarray, str]:
    """Which cells are valid, and what is wrong with the others."""
    sample, submits = competition.sample, competition.metric.submits
    if name not in sample.columns:
        return to_mask(cells.astype(TEXT) == sample.given[name]), "which is not the sample's id"
    if submits == Submits.SCORES or sample.per_class:
        numbers = pd.to_numeric(cells, errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)
        return np.isfinite(numbers), "which is no finite number"
    if submits == Submits.LABELS:
        return to_mask(cells.astype(TEXT).isin(sample.spellings)), "which is none of the classes"
    return to_mask(cells.astype(TEXT) != ""), "which names no class"


def _submission_error(problem: str) -> InputError:
    return InputError(f"The submission {problem}. If a postprocess function changes it, correct that function.")


def with_train_rows(competition: Competition, table: pd.DataFrame) -> pd.DataFrame:
    """The table for test, with any rows of train that the sample also lists, in the sample's order."""
    train_rows = competition.sample.train_rows
    if train_rows is None:
        return table
    test_places = np.setdiff1d(np.arange(len(table) + len(train_rows)), train_rows.index)
    train_rows = train_rows[list(table.columns)].astype(table.dtypes)
    return pd.concat([table.set_axis(test_places), train_rows]).sort_index().reset_index(drop=True)


def submission_bytes(competition: Competition, table: pd.DataFrame) -> bytes:
    """The file to submit, with the sample's encoding, and without a header if the sample has none."""
    sample = competition.sample
    content = csv_bytes(table, sample.has_header)
    if sample.encoding != "utf_8":
        with suppress(UnicodeEncodeError):  # text from a Unicode file may have no place in the code page
            return content.decode().encode(sample.encoding)
    return content


def csv_bytes(table: pd.DataFrame, header: bool = True) -> bytes:
    """Comma-separated UTF-8, with floats in the fewest digits that lose nothing.

    pandas takes several times as long, and Arrow's own writer quotes every string.
    """
    names = _csv_fields(pd.Series(table.columns, dtype=TEXT)).to_pylist()
    first_line = ",".join(names) + "\n" if header else ""
    columns = [_csv_fields(cells) for _, cells in table.items()]
    lines = pc.binary_join_element_wise(*columns, _scalar(",")).combine_chunks()
    body = pc.binary_join(pa.LargeListArray.from_arrays([0, len(lines)], lines), _scalar("\n"))[0]
    return b"".join([first_line.encode(), body.as_buffer(), b"\n"])


def _csv_fields(values: pd.Series) -> pa.ChunkedArray:
    """As text, quoted only where it must be."""
    cells = pa.table({"cells": values})["cells"].cast(pa.large_string()).fill_null("")
    if values.dtype.kind in "fiu":
        return cells
    needs_quotes = pc.match_substring_regex(cells, '[",\r\n]')
    if not pc.any(needs_quotes).as_py():
        return cells
    escaped = pc.replace_substring(cells, '"', '""')
    return pc.if_else(
        needs_quotes, pc.binary_join_element_wise(_scalar('"'), escaped, _scalar('"'), _scalar("")), cells
    )


def _scalar(text: str) -> pa.Scalar:
    return pa.scalar(text, pa.large_string())
