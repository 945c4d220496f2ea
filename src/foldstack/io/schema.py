"""One schema for train, test and new rows: each column's type, and the spelling of its categories."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from foldstack.core.errors import InputError, listed, suggestion
from foldstack.core.serialization import stored_as
from foldstack.io.column_types import NUMBER, STRING, ColumnType, RawColumn, declared_type, infer_type, parse_declared
from foldstack.io.conventions import Context, Evidence, Parsed, evidence_of
from foldstack.io.dates import last_year_of_century, move_back_a_century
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
        declared: The types that the user has set. In those columns, a cell that does not fit is missing.
        last_years: For a column with two-digit years, the latest year that they stand for, where that is not 2068.
    """

    types: dict[str, ColumnType] = field(default_factory=dict)
    categories: dict[str, pa.Array | None] = field(default_factory=dict)
    conventions: Evidence = frozenset()
    is_integer: dict[str, bool] = field(default_factory=dict)
    declared: dict[str, str] = field(default_factory=dict)
    last_years: dict[str, int] = field(default_factory=dict)

    def convert(self, table: pd.DataFrame, file_name: str) -> pd.DataFrame:
        """The schema's columns of `table`, typed. A cell that does not fit is refused, by `file_name` and its row."""
        columns = _raw_columns(table, file_name, list(self.types))
        parsed = {}
        for name, column_type in self.types.items():
            if column_type is STRING:
                continue
            if name in self.declared:
                parsed[name] = columns[name].parse_as(self.declared[name])
            else:
                reason = f", though the column holds {column_type}s in the training data"
                parsed[name] = columns[name].parse_strictly(column_type, reason)
        return self._typed_table(table, columns, parsed)

    def subset(self, names: list[str]) -> "Schema":
        """The schema of those columns that are among `names`."""
        return replace(self, types={name: kind for name, kind in self.types.items() if name in names})

    def _fit_column(self, name: str, columns: list[RawColumn]) -> list[Parsed]:
        declared = self.declared.get(name)
        self.types[name], parsed = parse_declared(columns, declared) if declared else infer_type(columns)
        if any(cells.has_short_years for cells in parsed):
            last_year = last_year_of_century(name, np.concatenate([cells.values for cells in parsed]))
            if last_year is not None:
                self.last_years[name] = last_year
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
        context = _file_context(table, list(parsed.values()), self.conventions)
        typed = {}
        for name, column in columns.items():
            if name in parsed:
                cells = parsed.pop(name)
                typed[name] = column.final_values(cells, replace(context, is_integer=self.is_integer.get(name)))
                if cells.has_short_years and name in self.last_years:
                    typed[name] = move_back_a_century(typed[name], self.last_years[name])
            else:
                text = normalize_unicode(column.text())
                if name not in self.categories:  # the first file sets the spellings
                    self.categories[name] = find_categories(text)
                typed[name] = to_series(blank_to_null(match_categories(text, self.categories[name]))).array
        return pd.DataFrame(typed, index=table.index, copy=False)


def infer_and_convert(
    files: list[tuple[str, pd.DataFrame]], names: list[str], declared: dict[str, str] | None = None
) -> tuple[Schema, list[pd.DataFrame]]:
    """The schema of the named columns, and each file typed by it. `files` are names and cells, train first."""
    columns_by_file = [_raw_columns(table, file_name, names) for file_name, table in files]
    parsed_by_file: list[dict[str, Parsed]] = [{} for _ in files]
    schema = Schema(declared=dict(declared or {}))
    for name in names:
        for file, parsed in enumerate(schema._fit_column(name, [columns[name] for columns in columns_by_file])):
            parsed_by_file[file][name] = parsed
    tables = [table for _, table in files]
    return schema, list(map(schema._typed_table, tables, columns_by_file, parsed_by_file))


def to_numbers(table: pd.DataFrame, name: str, file_name: str, declared: str | None = None) -> np.ndarray:
    """One column as float64, NaN where missing. Any other cell that is no number is refused by its row."""
    column = RawColumn(file_name, table[name])
    if declared and declared_type(declared) is NUMBER:
        parsed = column.parse_as(declared)
    else:
        parsed = column.parse_strictly(NUMBER)
    others = []
    if parsed.readings and not parsed.evidence:
        others = [RawColumn(file_name, cells).parse(NUMBER) for _, cells in table.iloc[:EVIDENCE_ROWS].items()]
    context = _file_context(table, [other for other in others if not other.n_invalid], frozenset())
    return column.final_values(parsed, context).copy()


def _file_context(table: pd.DataFrame, columns: list[Parsed], all_files: Evidence) -> Context:
    has_comma_lists = any(column.may_be_lists for column in columns)
    return Context(evidence_of(columns), all_files, table.attrs.get("separator"), has_comma_lists)


def _raw_columns(table: pd.DataFrame, file_name: str, names: list[str]) -> dict[str, RawColumn]:
    table = match_columns(table, names)
    missing = [name for name in names if name not in table.columns]
    if missing:
        hint = suggestion(missing[0], set(table.columns) - set(names))
        raise InputError(
            f"{file_name} lacks the feature {listed(missing)}.{hint} Add it to the header, blank if unknown."
        )
    return {name: RawColumn(file_name, table[name]) for name in names}
