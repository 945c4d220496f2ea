"""A column read under both of two conventions, until the evidence of all the files chooses one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.core.serialization import stored_as
from foldstack.io.text import distinct

# Missing among numbers and dates. In a column of words they stay words.
MISSING_WORDS = {
    *("", "na", "n/a", "n.a.", "nan", "-nan", "nat", "<na>", "null", "(null)", "none", "nil", "\\n"),
    *("missing", "unknown", "not available", "undefined", "(blank)", "-", "--", "---", "–", "—", "?", "."),
    *("#n/a", "#na", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"),
}
MISSING = pa.array(MISSING_WORDS, pa.large_string())
# A long column's first cells are tried alone, before all of them.
LONG_COLUMN, FIRST_CELLS = 5_000, 200


@stored_as("convention")
class Convention(StrEnum):
    POINT = "decimal point"
    COMMA = "decimal comma"
    DAY_FIRST = "day first"
    MONTH_FIRST = "month first"


@dataclass
class Parsed:
    values: np.ndarray  # under the first convention, where a cell fits both
    filled: int  # cells that hold a value
    junk: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # rows that fit neither convention
    proven: frozenset[Convention] = frozenset()  # conventions that some cell needs
    readings: dict[Convention, np.ndarray] = field(default_factory=dict)  # only when some cell fits both, differently

    @property
    def first_unsure_row(self) -> int:
        one, other = self.readings.values()
        return int(np.argmax((one != other) & ~np.isnan(one)))


def missing_to_null(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(pc.is_in(pc.ascii_lower(text), MISSING), None, text)


def parse_distinct(text: pa.ChunkedArray, read: Callable[[pa.Array], dict[Convention, np.ndarray]]) -> Parsed:
    """`read` gives each convention's values, NaN or NaT where a cell does not fit it."""
    words, places = distinct(text)
    rows = places.to_numpy()
    (first, one), (second, other) = read(words).items()
    fits_one, fits_other = ~np.isnan(one), ~np.isnan(other)
    fits = fits_one | fits_other
    missing = pc.is_in(pc.ascii_lower(words), MISSING).to_numpy(zero_copy_only=False)
    needs = {first: fits_one & ~fits_other, second: fits_other & ~fits_one}
    parsed = Parsed(
        values=np.where(fits_one, one, other)[rows],
        filled=int(fits[rows].sum()),
        junk=np.flatnonzero((~fits & ~missing)[rows]),
        proven=frozenset(convention for convention, cells in needs.items() if cells.any()),
    )
    if (fits_one & fits_other & (one != other)).any():
        parsed.readings = {first: parsed.values, second: np.where(fits_other, other, one)[rows]}
    return parsed
