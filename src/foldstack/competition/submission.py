"""From decided predictions to the table, and the bytes, that the competition asks for."""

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


def submission_table(competition: Competition, decided: np.ndarray, ids: pd.Index | None = None) -> pd.DataFrame:
    """Ids and labels are text, scores are floats. `decided` is in the order of test, or of the given ids."""
    sample = competition.sample
    decided = np.asarray(decided).reshape(len(decided), -1)
    if ids is None:
        answers = dict(zip(sample.columns, _answers(competition, decided[sample.rows]), strict=True))
        return pd.DataFrame({name: answers[name] if name in answers else sample.given[name] for name in sample.header})
    id_name = sample.given.columns[0] if sample.given.shape[1] == 1 else competition.id_column
    answers = dict(zip(sample.columns, _answers(competition, decided), strict=True))
    return pd.DataFrame({id_name: pd.array(ids, dtype=TEXT), **answers})


def _answers(competition: Competition, decided: np.ndarray) -> list[np.ndarray | pd.Series]:
    sample, submits = competition.sample, competition.metric.submits
    if submits == Submits.SCORES:
        scores = decided.astype(np.float64)
        if sample.per_class and competition.target.task == Task.BINARY:
            scores = np.hstack([1 - scores, scores])
        return [scores[:, source] if source >= 0 else np.zeros(len(scores)) for source in sample.sources]
    if sample.per_class:
        return [(decided[:, 0] == source).astype(np.int64) for source in sample.sources]
    labels = [pa.array(sample.spellings, pa.string()).take(np.ascontiguousarray(column)) for column in decided.T]
    if submits == Submits.TOP_K and len(sample.columns) == 1:
        labels = [pc.binary_join_element_wise(*labels, " ")]
    return [pd.Series(labels[source], dtype=TEXT) for source in sample.sources]


def check_submission(competition: Competition, table: pd.DataFrame) -> None:
    """Refuse a table that the competition would, such as one that a post-processing function has spoiled."""
    sample = competition.sample

    def refuse(fault: str) -> InputError:
        return InputError(f"The submission {fault}. If a postprocess function changes it, mend that function.")

    if tuple(table.columns) != sample.header:
        raise refuse(f"has the columns {listed(table.columns)}, but the sample has {listed(sample.header)}")
    if len(table) != len(sample.rows):
        raise refuse(f"has {len(table):,} rows, but the sample has {len(sample.rows):,}")
    for name in sample.header:
        cells = table[name].reset_index(drop=True)
        if name not in sample.columns:
            wrong, fault = ~to_mask(cells.astype(TEXT) == sample.given[name]), "which is not the sample's id"
        elif competition.metric.submits == Submits.SCORES or sample.per_class:
            numbers = pd.to_numeric(cells, errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)
            wrong, fault = ~np.isfinite(numbers), "which is no finite number"
        elif competition.metric.submits == Submits.LABELS:
            wrong, fault = ~to_mask(cells.astype(TEXT).isin(sample.spellings)), "which is none of the classes"
        else:
            wrong, fault = ~to_mask(cells.astype(TEXT) != ""), "which names no class"
        if wrong.any():
            row = int(wrong.argmax())
            raise refuse(f"holds {str(cells[row])!r} in data row {row + 1}, column {name!r}, {fault}")


def submission_bytes(competition: Competition, table: pd.DataFrame) -> bytes:
    """The file to submit."""
    return csv_bytes(table)


def csv_bytes(table: pd.DataFrame) -> bytes:
    """Comma-separated UTF-8, quoted only where it must be, with floats in the fewest digits that lose nothing."""
    text = pa.large_string()
    comma, newline, quote, nothing = (pa.scalar(mark, text) for mark in (",", "\n", '"', ""))

    def fields(values: pd.Series) -> pa.ChunkedArray:
        cells = pa.table({"cells": values})["cells"].cast(text).fill_null("")
        if values.dtype.kind in "fiu" or not pc.any(special := pc.match_substring_regex(cells, '[",\r\n]')).as_py():
            return cells
        quoted = pc.binary_join_element_wise(quote, pc.replace_substring(cells, '"', '""'), quote, nothing)
        return pc.if_else(special, quoted, cells)

    header = ",".join(fields(pd.Series(table.columns, dtype=TEXT)).to_pylist())
    lines = pc.binary_join_element_wise(*(fields(cells) for _, cells in table.items()), comma).combine_chunks()
    body = pc.binary_join(pa.LargeListArray.from_arrays([0, len(lines)], lines), newline)[0]
    return b"".join([header.encode(), b"\n", body.as_buffer(), b"\n"])
