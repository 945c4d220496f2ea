"""One schema for train, test and new rows: each column's kind, and the spelling of its categories."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from foldstack.core.errors import InputError, listed, suggestion
from foldstack.core.serialization import stored_as
from foldstack.io.column_types import Column, ColumnType, shared_kind
from foldstack.io.conventions import Evidence, chosen_values, proven_by
from foldstack.io.numbers import is_whole
from foldstack.io.parsed import Parsed
from foldstack.io.text import blank_to_null, composed, match_columns, respelled, to_series, vocabulary


@stored_as("schema")
@dataclass
class Schema:
    types: dict[str, ColumnType] = field(default_factory=dict)
    categories: dict[str, pa.Array | None] = field(default_factory=dict)
    # What settles a new file whose own values do not, such as a single row.
    conventions: Evidence = frozenset()
    is_integer: dict[str, bool] = field(default_factory=dict)  # whether a column has only whole numbers, if sure

    def convert(self, table: pd.DataFrame, file_name: str) -> pd.DataFrame:
        parts = _columns(table, file_name, list(self.types))
        parsed = {
            name: parts[name].parse_strictly(kind, f", though the column holds {kind}s in the training data")
            for name, kind in self.types.items()
            if kind is not ColumnType.STRING
        }
        return self._typed(parts, parsed, table.index)

    def _learn(self, name: str, results: list[Parsed]) -> None:
        self.conventions |= proven_by(results)
        if self.types[name] is ColumnType.NUMBER:
            sure = [result.values for result in results if not result.readings]
            if not all(map(is_whole, sure)):
                self.is_integer[name] = False
            elif any((np.abs(values) >= 1000).any() for values in sure):  # small counts prove nothing
                self.is_integer[name] = True

    def _typed(self, parts: dict[str, Column], parsed: dict[str, Parsed], index: pd.Index) -> pd.DataFrame:
        in_file = proven_by(parsed.values())
        typed = {}
        for name, part in parts.items():
            if name in parsed:
                typed[name] = chosen_values(
                    part, parsed.pop(name), in_file, self.conventions, self.is_integer.get(name)
                )
                continue
            text = composed(part.text())
            if name not in self.categories:  # the first file sets the spellings
                self.categories[name] = vocabulary(text)
            typed[name] = to_series(blank_to_null(respelled(text, self.categories[name]))).array
        return pd.DataFrame(typed, index=index, copy=False)


def infer_and_convert(tables: list[tuple[str, pd.DataFrame]], columns: list[str]) -> tuple[Schema, list[pd.DataFrame]]:
    """`tables` are the files' names and cells, train first."""
    files = [_columns(table, file_name, columns) for file_name, table in tables]
    parsed: list[dict[str, Parsed]] = [{} for _ in files]
    schema = Schema()
    for name in columns:
        schema.types[name], results = shared_kind([parts[name] for parts in files])
        for of_file, result in zip(parsed, results, strict=False):
            of_file[name] = result
        schema._learn(name, results)
    return schema, list(map(schema._typed, files, parsed, (table.index for _, table in tables)))


def to_numbers(table: pd.DataFrame, column: str, file_name: str) -> np.ndarray:
    """One column as float64, NaN where missing. Any other cell that is no number is refused by its row."""
    part = Column(file_name, table[column])
    parsed = part.parse_strictly(ColumnType.NUMBER)
    in_file: Evidence = frozenset()
    if parsed.readings and not parsed.proven:
        others = (Column(file_name, table[name].iloc[:1000]).parse(ColumnType.NUMBER) for name in table.columns)
        in_file = proven_by(other for other in others if not len(other.junk))
    return chosen_values(part, parsed, in_file, frozenset(), None).copy()


def _columns(table: pd.DataFrame, file_name: str, wanted: list[str]) -> dict[str, Column]:
    table = match_columns(table, wanted)
    if lacking := [name for name in wanted if name not in table.columns]:
        hint = suggestion(lacking[0], set(table.columns) - set(wanted))
        raise InputError(
            f"{file_name} lacks the feature {listed(lacking)}.{hint} Add it to the header, blank if unknown."
        )
    return {name: Column(file_name, table[name]) for name in wanted}
