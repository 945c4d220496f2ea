"""An input file as it was read, with the look-ups and error places that settling a competition needs."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from foldstack.core.errors import InputError, cell_place, listed, suggestion
from foldstack.io.cells import TEXT, as_text
from foldstack.io.names import find_name, match_columns
from foldstack.io.schema import infer_and_convert, to_numbers
from foldstack.io.sources import Source
from foldstack.io.tables import read_table

# Fewer than a column of numbers allows for, since "none" or "unknown" may well be a class.
GAP_WORDS = ["", "na", "n/a", "#n/a", "nan", "null", "<na>", "?"]
NUMERAL = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"


def flags(mask: pd.Series) -> np.ndarray:
    return mask.to_numpy(dtype=bool, na_value=False)


def numbered(count: int, start: int = 0) -> pd.Series:
    return as_text(pd.Series(np.arange(start, start + count)))


@dataclass(frozen=True)
class RawTable:
    name: str
    frame: pd.DataFrame

    @classmethod
    def read(cls, source: Source | Path) -> "RawTable":
        return cls(source.name, read_table(source if isinstance(source, Source) else Source(source)))

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    def spelled_like(self, names: Iterable[str]) -> "RawTable":
        return RawTable(self.name, match_columns(self.frame, names))

    def without(self, columns: list[str]) -> "RawTable":
        return RawTable(self.name, self.frame.drop(columns=columns)) if columns else self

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
        return as_text(self.frame[column])

    def typed(self, columns: list[str]) -> pd.DataFrame:
        """As floats, dates or text, judged from this file alone."""
        _, (frame,) = infer_and_convert([(self.name, self.frame)], columns)
        return frame

    def values(self, column: str) -> pd.Series:
        return self.typed([column])[column]

    def holds_dates(self, column: str) -> bool:
        return self.values(column).dtype.kind == "M"

    def numbers(self, column: str, purpose: str) -> np.ndarray:
        """The column as floats with NaN for blanks, refusing one that holds anything else."""
        try:
            return to_numbers(self.frame, column, self.name)
        except InputError as fault:
            raise InputError(f"{fault} {purpose}") from None

    def is_blank(self, column: str) -> bool:
        cells = self.frame[column]
        if len(cells) and any(map(str.isdigit, str(cells.iloc[0]))):  # settles most columns at once
            return False
        return all(flags(as_text(part).str.lower().isin(GAP_WORDS)).all() for part in (cells.iloc[:100], cells))

    def place(self, row: int, column: str) -> str:
        return cell_place(self.name, row, column)
