"""What settings add to the training rows: sample weights, and extra rows from other files."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition, ExtraFile
from foldstack.competition.side_tables import join_extra_rows, with_joined_columns
from foldstack.competition.targets import encode_target, is_labelled
from foldstack.core.errors import InputError, listed, suggestion
from foldstack.core.file_log import not_recording, record_file
from foldstack.core.folder import Folder
from foldstack.core.user_code import load_function, working_in
from foldstack.io.discovery import find_source
from foldstack.io.raw_table import RawTable
from foldstack.io.sources import Source
from foldstack.io.text import TEXT, blank_to_null, find_categories, match_categories, to_arrow, to_series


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


def with_extra_files(competition: Competition, names: Sequence[str], weight: float) -> Competition:
    """With these files' rows after the extra rows that it has. A file that it has already only gets this weight."""
    if not names:
        return competition
    with not_recording():  # the other files in input/ are no concern of a result
        files = {find_source(competition.folder, file.name): file for file in competition.extra_files}
        sources = {find_source(competition.folder, name): name for name in names}
    for source, name in sources.items():
        record_file(source.path)
        files[source] = _read_extra_file(competition, source, name, weight)
    return replace(competition, extra_files=tuple(files.values()))


def _read_extra_file(competition: Competition, source: Source, given_name: str, weight: float) -> ExtraFile:
    """Its rows that have a target. A feature that it lacks is missing."""
    schema, target = competition.schema, competition.target
    table = RawTable.read(source, competition.code_page).match_columns([*schema.types, *target.names])
    place = f"{table.name}, the extra data,"
    for name in target.names:
        if name not in table.columns:
            hint = suggestion(name, table.columns)
            raise InputError(f"{place} has no column {name!r}.{hint} Name its target as the training file does.")
    missing = [name for name in schema.types if name not in table.frame.columns]
    if missing and len(missing) == len(schema.types):
        raise InputError(f"{place} has none of the features {listed(missing)}. Rename its columns.")
    y = encode_target(table, target, competition.metric)
    labelled = is_labelled(y)
    if not labelled.any():
        raise InputError(f"{place} has no row with a target. Remove extra, or this file from its list.")
    cells = table.frame.assign(**dict.fromkeys(missing, pd.Series("", table.frame.index, TEXT)))
    # Renumbered only afterwards, so that a refusal names the row as it is in the file.
    features = schema.convert(cells[labelled], table.name).reset_index(drop=True)
    table = replace(table, frame=table.frame[labelled])
    features = with_joined_columns(features, join_extra_rows(competition, table))
    group, time = (_column_like(column, table, features) for column in (competition.group, competition.time))
    return ExtraFile(given_name, features, y[labelled], weight, group, time)


def _column_like(column: pd.Series | None, table: RawTable, features: pd.DataFrame) -> pd.Series | None:
    """The file's values of train's group or time column, or None if it has none that can be compared with those."""
    name = None if column is None else table.find(str(column.name))
    if column is None or name is None:
        return None
    if column.name in features:
        return features[column.name]
    if column.dtype == TEXT:
        text = match_categories(to_arrow(table.text(name)), find_categories(to_arrow(column).drop_null()))
        return to_series(blank_to_null(text), name=column.name)
    values = table.values(name)
    return values.reset_index(drop=True).rename(column.name) if values.dtype == column.dtype else None
