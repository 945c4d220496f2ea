"""One schema for train, test and new rows: each column's type, and the spelling of its categories."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from foldstack.core.errors import InputError, listed, suggestion
from foldstack.core.serialization import stored_as
from foldstack.io.column_types import NUMBER, STRING, ColumnType, RawColumn, infer_type
from foldstack.io.conventions import Context, Evidence, Parsed, evidence_of
from foldstack.io.numbers import all_integers
from foldstack.io.text import (
    blank_to_null,
    find_categories,
    match_categories,
    match_columns,
    normalize_unicode,
    to_series,
)

EVIDENCE_ROWS = 1000  # of the other columns, when one column is read alone


@stored_as("schema")
@dataclass
class Schema:
    """How the cells of a file become typed columns.

    Attributes:
        types: Each column's type, in the order of the typed table.
        categories: For each string column, its categories as train spells them; None for free text.
        conventions: The conventions that train and test show. They settle a file whose own values do not.
        is_integer: Whether a number column holds only integers, where train or test leaves no doubt.
    """

    types: dict[str, ColumnType] = field(default_factory=dict)
    categories: dict[str, pa.Array | None] = field(default_factory=dict)
    conventions: Evidence = frozenset()
    is_integer: dict[str, bool] = field(default_factory=dict)

    def convert(self, table: pd.DataFrame, file_name: str) -> pd.DataFrame:
        """The schema's columns of `table`, typed. A cell that does not fit is refused, by `file_name` and its row."""
        columns = _raw_columns(table, file_name, list(self.types))
        parsed = {}
        for name, column_type in self.types.items():
            if column_type is not STRING:
                reason = f", though the column holds {column_type}s in the training data"
                parsed[name] = columns[name].parse_strictly(column_type, reason)
        return self._typed_table(table, columns, parsed)

    def _fit_column(self, name: str, columns: list[RawColumn]) -> list[Parsed]:
        self.types[name], parsed = infer_type(columns)
        self.conventions |= evidence_of(parsed)
        if self.types[name] is NUMBER:
            unambiguous = [cells.values for cells in parsed if not cells.readings]
            if not all(map(all_integers, unambiguous)):
                self.is_integer[name] = False
            elif any((np.abs(values) >= 1000).any() for values in unambiguous):  # small counts prove nothing
                self.is_integer[name] = True
        return parsed

    def _typed_table(
        self, table: pd.DataFrame, columns: dict[str, RawColumn], parsed: dict[str, Parsed]
    ) -> pd.DataFrame:
        """Empties `parsed` as it goes, to free the memory."""
        same_file = evidence_of(parsed.values())
        typed = {}
        for name, column in columns.items():
            if name in parsed:
                context = Context(same_file, self.conventions, table.attrs.get("separator"), self.is_integer.get(name))
                typed[name] = column.final_values(parsed.pop(name), context)
            else:
                text = normalize_unicode(column.text())
                if name not in self.categories:  # the first file sets the spellings
                    self.categories[name] = find_categories(text)
                typed[name] = to_series(blank_to_null(match_categories(text, self.categories[name]))).array
        return pd.DataFrame(typed, index=table.index, copy=False)


def infer_and_convert(files: list[tuple[str, pd.DataFrame]], names: list[str]) -> tuple[Schema, list[pd.DataFrame]]:
    """The schema of the named columns, and each file typed by it. `files` are names and cells, train first."""
    columns_by_file = [_raw_columns(table, file_name, names) for file_name, table in files]
    parsed_by_file: list[dict[str, Parsed]] = [{} for _ in files]
    schema = Schema()
    for name in names:
        for file, parsed in enumerate(schema._fit_column(name, [columns[name] for columns in columns_by_file])):
            parsed_by_file[file][name] = parsed
    tables = [table for _, table in files]
    return schema, list(map(schema._typed_table, tables, columns_by_file, parsed_by_file))


def to_numbers(table: pd.DataFrame, name: str, file_name: str) -> np.ndarray:
    """One column as float64, NaN where missing. Any other cell that is no number is refused by its row."""
    column = RawColumn(file_name, table[name])
    parsed = column.parse_strictly(NUMBER)
    same_file: Evidence = frozenset()
    if parsed.readings and not parsed.evidence:
        others = [RawColumn(file_name, cells).parse(NUMBER) for _, cells in table.iloc[:EVIDENCE_ROWS].items()]
        same_file = evidence_of(other for other in others if not other.n_invalid)
    return column.final_values(parsed, Context(same_file, frozenset(), table.attrs.get("separator"))).copy()


def _raw_columns(table: pd.DataFrame, file_name: str, names: list[str]) -> dict[str, RawColumn]:
    table = match_columns(table, names)
    missing = [name for name in names if name not in table.columns]
    if missing:
        hint = suggestion(missing[0], set(table.columns) - set(names))
        raise InputError(
            f"{file_name} lacks the feature {listed(missing)}.{hint} Add it to the header, blank if unknown."
        )
    return {name: RawColumn(file_name, table[name]) for name in names}
