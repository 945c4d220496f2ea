"""An input file as it was read, with the look-ups and error places that settling a competition needs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from foldstack.core.errors import InputError, suggestion
from foldstack.reading.cells import TEXT
from foldstack.reading.inputs import Source
from foldstack.reading.schema import Kind, infer_and_convert, to_numbers
from foldstack.reading.tables import as_text, match_columns, read_table

# Fewer than a column of numbers allows for, since "none" or "unknown" may well be a class.
GAP_WORDS = ["", "na", "n/a", "#n/a", "nan", "null", "<na>", "?"]
NUMERAL = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"


def loose(name: str) -> str:
    """A name without its case, spacing and underscores."""
    return re.sub(r"[\s_]+", "", name).casefold()


def find_name(name: str, known: Iterable[str]) -> str | None:
    """The name itself, or else the only one that differs from it in case or spacing alone."""
    alike = [other for other in known if loose(other) == loose(name)]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def words_of(name: str) -> list[str]:
    return [word.casefold() for word in re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*", name)]


def listed(names: Iterable[object], most: int = 6) -> str:
    shown = [repr(str(name)) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def flags(mask: pd.Series) -> np.ndarray:
    return mask.to_numpy(dtype=bool, na_value=False)


def numbered(count: int, start: int = 0) -> pd.Series:
    return as_text(pd.Series(np.arange(start, start + count))).astype(TEXT)


@dataclass(frozen=True)
class Sheet:
    name: str
    frame: pd.DataFrame

    @classmethod
    def read(cls, source: Source | Path) -> "Sheet":
        sheet = cls(source.name, read_table(source))
        if not len(sheet):
            raise InputError(f"{sheet.name} has a header and no rows. Download or save it again.")
        return sheet

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    def spelled_like(self, names: Iterable[str]) -> "Sheet":
        return Sheet(self.name, match_columns(self.frame, names))

    def without(self, columns: list[str]) -> "Sheet":
        return Sheet(self.name, self.frame.drop(columns=columns)) if columns else self

    def find(self, name: str) -> str | None:
        return find_name(name, self.frame.columns)

    def need(self, name: str, key: str) -> str:
        """The column that a setting names."""
        if (column := self.find(name)) is None:
            hint = suggestion(name, self.columns) or f" It has {listed(self.columns)}."
            raise InputError(
                f"{self.name} has no column {name!r}.{hint} Correct --{key}, or {key} in competition.toml."
            )
        return column

    def written(self, column: str) -> pd.Series:
        cells = self.frame[column]
        return cells.astype(TEXT).fillna("") if isinstance(cells.dtype, pd.StringDtype) else self.text(column)

    def text(self, column: str) -> pd.Series:
        return as_text(self.frame[column]).astype(TEXT)

    def typed(self, column: str) -> tuple[Kind, pd.Series]:
        schema, (frame,) = infer_and_convert({self.name: self.frame}, [column])
        return schema.kinds[column], frame[column]

    def numbers(self, column: str, purpose: str) -> np.ndarray:
        """The column as floats with NaN for blanks, refusing one that holds anything else."""
        try:
            return to_numbers(self.frame, column, self.name)
        except InputError as fault:
            raise InputError(f"{fault} {purpose}") from None

    def is_blank(self, column: str) -> bool:
        cells = self.frame[column]  # the first cell nearly always settles it
        return all(
            flags(as_text(part).str.lower().isin(GAP_WORDS)).all()
            for part in (cells.iloc[:1], cells.iloc[:1000], cells)
        )

    def place(self, row: int, column: str) -> str:
        return f"{self.name}, data row {row + 1}, column {column!r}"
