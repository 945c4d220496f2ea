"""More labelled rows, from the file that the `extra` setting names."""

import numpy as np
import pandas as pd

from foldstack.competition.targets import encode_target, is_labelled
from foldstack.core.errors import InputError, listed, suggestion
from foldstack.io.cells import TEXT
from foldstack.io.raw_table import RawTable
from foldstack.io.schema import Schema
from foldstack.io.sources import Source
from foldstack.metrics.builtin import Metric
from foldstack.metrics.target import Target


def read_extra(source: Source, schema: Schema, target: Target, metric: Metric) -> tuple[pd.DataFrame, np.ndarray]:
    """The features and `y` of its rows that have a target. A feature that it lacks is missing."""
    sheet = RawTable.read(source).spelled_like([*schema.kinds, *target.names])
    place = f"{sheet.name}, the extra data,"
    for name in target.names:
        if name not in sheet.columns:
            hint = suggestion(name, sheet.columns)
            raise InputError(f"{place} has no column {name!r}.{hint} Name its target as the training file does.")
    lacking = [name for name in schema.kinds if name not in sheet.frame.columns]
    if len(lacking) == len(schema.kinds):
        raise InputError(f"{place} has none of the features {listed(lacking)}. Rename its columns.")
    y = encode_target(sheet, target, metric)
    kept = is_labelled(y)
    if not kept.any():
        raise InputError(f"{place} has no row with a target. Remove extra from competition.toml.")
    cells = sheet.frame.assign(**dict.fromkeys(lacking, pd.Series("", sheet.frame.index, TEXT)))
    # Renumbered only afterwards, so that a refusal names the row as it is in the file.
    return schema.convert(cells[kept], sheet.name).reset_index(drop=True), y[kept]
