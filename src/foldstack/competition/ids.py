"""A file's row ids, and finding one file's ids among another's."""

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

    def ids(self, sheet: RawTable) -> pd.Series:
        if not self.columns or not set(self.columns) <= set(sheet.columns):
            return row_numbers(len(sheet), self.first_number)
        first, *rest = (iso_days(sheet, name) if name in self.iso_dates else sheet.text(name) for name in self.columns)
        for piece in rest:
            first = first + self.separator + piece
        return first

    def describe(self) -> str:
        return self.separator.join(self.columns) or "row number"


def checked_ids(id_spec: IdSpec, sheet: RawTable) -> pd.Series:
    ids = id_spec.ids(sheet)
    fix = "Every row needs an id of its own: mend the row, or name another column with --id."
    if (blank := to_mask(ids == "")).any():
        raise InputError(f"{sheet.place(int(blank.argmax()), id_spec.describe())}: the id is blank. {fix}")
    if id_spec.columns and not is_unique(ids):
        row = int(to_mask(ids.duplicated()).argmax())
        first = int(to_mask(ids == ids.iloc[row]).argmax())
        place = sheet.place(row, id_spec.describe())
        raise InputError(f"{place}: the id {ids.iloc[row]!r} is repeated from data row {first + 1}. {fix}")
    return ids


def is_unique(ids: pd.Series) -> bool:
    cells = pa.array(ids)
    try:  # ids mostly count upward, which is far quicker to see than hashing millions of strings
        if (np.diff(np.asarray(cells.cast(pa.int64()))) > 0).all():
            return True
    except pa.ArrowInvalid:
        pass
    return len(pc.unique(cells)) == len(cells)


def positions(wanted: pd.Series | pd.Index, among: pd.Series | pd.Index) -> np.ndarray:
    """Where each wanted id lies, or -1. Ids are text; another spelling counts only where it is unambiguous."""
    wanted, among = (pd.Series(ids.array, dtype=TEXT) for ids in (wanted, among))
    if wanted.equals(among):
        return np.arange(len(among))
    found = exact_positions(wanted, among)
    for respell in (_plain_spelling, _as_moments):
        if (found >= 0).all():
            break
        ours, theirs = respell(wanted), respell(among)
        if (
            is_unique(theirs)
            and is_unique(ours)
            and ((again := exact_positions(ours, theirs)) >= 0).sum() > (found >= 0).sum()
        ):
            found = again
    return found


def exact_positions(wanted: pd.Series, among: pd.Series) -> np.ndarray:
    return np.asarray(pc.index_in(pa.array(wanted), value_set=pa.array(among)).fill_null(-1)).astype(np.int64)


def _plain_spelling(ids: pd.Series) -> pd.Series:
    """What is left after a spreadsheet has been over it: 007 and 7.0 are 7."""
    return ids.str.lower().str.replace(r"^0*(\d+)(?:[.,]0+)?$", r"\1", regex=True)


def _as_moments(ids: pd.Series) -> pd.Series:
    values = RawTable("the ids", ids.to_frame("id")).values("id")
    return values.astype("int64").astype(TEXT) if values.dtype.kind == "M" else ids


def iso_days(sheet: RawTable, column: str) -> pd.Series:
    days = pa.array(sheet.values(column)).cast(pa.date32(), safe=False)
    return pd.Series(days.cast(pa.string()).fill_null(""), dtype=TEXT)
