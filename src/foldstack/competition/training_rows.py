"""What settings add to the training rows: sample weights, and extra rows from another file."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from foldstack.competition.targets import encode_target, is_labelled
from foldstack.core.errors import InputError, listed, suggestion
from foldstack.core.folder import Folder
from foldstack.core.user_code import load_function, working_in
from foldstack.io.raw_table import RawTable
from foldstack.io.schema import Schema
from foldstack.io.sources import Source
from foldstack.io.text import TEXT, blank_to_null, find_categories, match_categories, to_arrow, to_series
from foldstack.metrics.base import Metric
from foldstack.metrics.target import Target


def sample_weights(
    folder: Folder, weight: str, train: RawTable, features: pd.DataFrame, labelled: np.ndarray
) -> np.ndarray:
    """Of the labelled rows. `weight` is a column of train, or the name of the user's function of train."""
    if train.find(weight) or ":" not in weight:
        source = train.require(weight, "weight")
        weights = train.numbers(source, "Correct the cell, or name another column with --weight.")
    else:
        others = [name for name in train.columns if name not in features.columns]
        typed = pd.concat([features, train.typed(others)], axis=1)
        source, weights = weight, _call_weight_function(folder, weight, typed[train.columns])
    is_invalid = labelled & ~(np.isfinite(weights) & (weights >= 0))
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise InputError(f"{train.place(row, source)}: the weight is {weights[row]:g}. Make it a number, 0 or more.")
    if not weights[labelled].any():
        raise InputError(f"{train.name}, column {source!r}: every weight is 0. Name another column with --weight.")
    return weights[labelled]


def _call_weight_function(folder: Folder, weight: str, train: pd.DataFrame) -> np.ndarray:
    function = load_function(folder, "weight", weight)
    with working_in(folder):
        weights = np.asarray(function.call(train), dtype=np.float64)
    if weights.shape != (len(train),):
        raise InputError(f"{weight} gave the shape {weights.shape}. Return one weight for each of {len(train)} rows.")
    return weights


@dataclass(frozen=True)
class ExtraRows:
    cells: RawTable  # its labelled rows
    features: pd.DataFrame
    y: np.ndarray

    def column_like(self, column: pd.Series | None) -> pd.Series | None:
        """Its values of train's group or time column, or None if it has none that can be compared with those."""
        name = None if column is None else self.cells.find(str(column.name))
        if column is None or name is None:
            return None
        if column.name in self.features:
            return self.features[column.name]
        if column.dtype == TEXT:
            text = match_categories(to_arrow(self.cells.text(name)), find_categories(to_arrow(column).drop_null()))
            return to_series(blank_to_null(text), name=column.name)
        values = self.cells.values(name)
        return values.reset_index(drop=True).rename(column.name) if values.dtype == column.dtype else None


def read_extra_rows(
    source: Source, schema: Schema, target: Target, metric: Metric, code_page: str | None = None
) -> ExtraRows:
    """The features and `y` of its rows that have a target. A feature that it lacks is missing."""
    table = RawTable.read(source, code_page).match_columns([*schema.types, *target.names])
    place = f"{table.name}, the extra data,"
    for name in target.names:
        if name not in table.columns:
            hint = suggestion(name, table.columns)
            raise InputError(f"{place} has no column {name!r}.{hint} Name its target as the training file does.")
    missing = [name for name in schema.types if name not in table.frame.columns]
    if missing and len(missing) == len(schema.types):
        raise InputError(f"{place} has none of the features {listed(missing)}. Rename its columns.")
    y = encode_target(table, target, metric)
    labelled = is_labelled(y)
    if not labelled.any():
        raise InputError(f"{place} has no row with a target. Remove extra from competition.toml.")
    cells = table.frame.assign(**dict.fromkeys(missing, pd.Series("", table.frame.index, TEXT)))
    # Renumbered only afterwards, so that a refusal names the row as it is in the file.
    features = schema.convert(cells[labelled], table.name).reset_index(drop=True)
    return ExtraRows(replace(table, frame=table.frame[labelled]), features, y[labelled])
