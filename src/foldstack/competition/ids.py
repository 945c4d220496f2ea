"""A file's row ids, and finding one file's ids among another's."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.core.errors import InputError
from foldstack.core.serialization import stored_as
from foldstack.io.raw_table import RawTable, row_numbers, to_mask
from foldstack.io.text import TEXT


@stored_as("id_spec")
@dataclass(frozen=True)
class IdSpec:
    """How a file's rows get their ids: from one column, from several joined, or else from row numbers."""

    columns: tuple[str, ...] = ()
    separator: str = "_"
    iso_dates: tuple[str, ...] = ()  # joined as 2012-11-02, however the file spells them
    first_number: int = 0

    def applies_to(self, table: RawTable) -> bool:
        return set(self.columns) <= set(table.columns)

    def ids(self, table: RawTable) -> pd.Series:
        """As text. A table that lacks the columns gets row numbers."""
        if not self.columns or not self.applies_to(table):
            return row_numbers(len(table), self.first_number)
        ids, *rest = (iso_dates(table, name) if name in self.iso_dates else table.text(name) for name in self.columns)
        for part in rest:
            ids = ids + self.separator + part
        return ids

    def describe(self) -> str:
        return self.separator.join(self.columns) or "row number"


def checked_ids(id_spec: IdSpec, table: RawTable, other_fix: str = "name the right column with --id") -> pd.Series:
    """The table's ids. A blank or repeated one is refused, with `other_fix` as part of the advice."""
    ids = id_spec.ids(table)
    fix = f"Every row needs an id of its own: correct or delete the row, or {other_fix}."
    is_blank = to_mask(ids == "")
    if is_blank.any():
        raise InputError(f"{table.place(int(is_blank.argmax()), id_spec.describe())}: the id is blank. {fix}")
    if id_spec.columns and not is_unique(ids):
        row = int(to_mask(ids.duplicated()).argmax())
        first_row = int(to_mask(ids == ids.iloc[row]).argmax())
        place = table.place(row, id_spec.describe())
        raise InputError(
            f"{place}: the id {ids.iloc[row]!r} is repeated from data row {table.frame.index[first_row] + 1}. {fix}"
        )
    return ids


def is_unique(ids: pd.Series) -> bool:
    cells = pa.array(ids)
    with suppress(pa.ArrowInvalid):  # ids mostly count upward, which is far quicker to see than hashing the strings
        if (np.diff(np.asarray(cells.cast(pa.int64()))) > 0).all():
            return True
    return len(pc.unique(cells)) == len(cells)


def positions(wanted: pd.Series | pd.Index, among: pd.Series | pd.Index) -> np.ndarray:
    """Where each wanted id lies, or -1. Ids are text; another spelling counts only where it is unambiguous."""
    wanted, among = pd.Series(wanted.array, dtype=TEXT), pd.Series(among.array, dtype=TEXT)
    if wanted.equals(among):
        return np.arange(len(among))
    found = exact_positions(wanted, among)
    for normalize in (_without_padding_zeros, _as_timestamps):
        if (found >= 0).all():
            break
        normalized_wanted, normalized_among = normalize(wanted), normalize(among)
        if is_unique(normalized_among) and is_unique(normalized_wanted):
            retried = exact_positions(normalized_wanted, normalized_among)
            if (retried >= 0).sum() > (found >= 0).sum():
                found = retried
    return found


def exact_positions(wanted: pd.Series, among: pd.Series) -> np.ndarray:
    return np.asarray(pc.index_in(pa.array(wanted), value_set=pa.array(among)).fill_null(-1)).astype(np.int64)


def _without_padding_zeros(ids: pd.Series) -> pd.Series:
    """What is left after a spreadsheet has been over it: 007 and 7.0 are 7."""
    return ids.str.lower().str.replace(r"^0*(\d+)(?:[.,]0+)?$", r"\1", regex=True)


def _as_timestamps(ids: pd.Series) -> pd.Series:
    values = RawTable("the ids", ids.to_frame("id")).values("id")
    return values.astype("int64").astype(TEXT) if values.dtype.kind == "M" else ids


def iso_dates(table: RawTable, column: str) -> pd.Series:
    days = pa.array(table.values(column)).cast(pa.date32(), safe=False)
    return pd.Series(days.cast(pa.string()).fill_null(""), dtype=TEXT)
