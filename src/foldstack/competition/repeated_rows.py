"""Train and test with several rows for each prediction, such as a row for each flat of an estate.

They become one row for each id. The columns that vary within an id are then aggregated like a side table.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from foldstack.competition.ids import is_unique, positions
from foldstack.io.raw_table import RawTable

MIN_ROWS_PER_ID = 1.2  # on average; fewer repeats are a mistake in the file


@dataclass(frozen=True)
class RepeatedRows:
    key: tuple[str]
    train: RawTable  # one row for each id, with the columns that do not vary within it
    test: RawTable
    sides: tuple[RawTable, RawTable]  # all rows, with the id and the other columns


def find_repeated_rows(
    train: RawTable, test: RawTable, sample: RawTable | None, given_id: str | None
) -> RepeatedRows | None:
    """None unless an id repeats in both files, and its rows differ in their features and not in the target."""
    name = _repeating_id(test, sample, given_id)
    if name is None or name not in train.frame.columns:
        return None
    ids, uniques = pd.factorize(train.text(name))
    if len(train) < MIN_ROWS_PER_ID * len(uniques):
        return None
    _, first = np.unique(ids, return_index=True)
    varying = [column for column in train.columns if not _repeats_first(train.text(column), first[ids])]
    aggregated = [column for column in varying if column in test.frame.columns]
    train_only = [column for column in train.columns if column not in test.frame.columns]
    asked = [column for column in train_only if sample is not None and sample.find(column)]
    if not aggregated or set(train_only) <= set(varying) or set(asked) & set(varying):
        return None
    train_side, test_side = (replace(table, frame=table.frame[[name, *aggregated]]) for table in (train, test))
    train, test = first_rows(train, name).without(varying), first_rows(test, name).without(aggregated)
    return RepeatedRows((name,), train, test, (train_side, test_side))


def first_rows(table: RawTable, id_column: str) -> RawTable:
    is_first = ~table.text(table.require(id_column, "id")).duplicated()
    return replace(table, frame=table.frame[is_first].reset_index(drop=True))


def _repeats_first(cells: pd.Series, first_row: np.ndarray) -> bool:
    codes, _ = pd.factorize(cells)
    return bool((codes == codes[first_row]).all())


def _repeating_id(test: RawTable, sample: RawTable | None, given_id: str | None) -> str | None:
    """The column of test that has each of the sample's ids several times."""
    if sample is None:
        name = test.find(given_id) if given_id else None
        return name if name and len(test) >= MIN_ROWS_PER_ID * test.text(name).nunique() else None
    if len(test) < MIN_ROWS_PER_ID * len(sample):
        return None
    asked = sample.text((given_id and sample.find(given_id)) or sample.columns[0])
    named = test.find(given_id or sample.columns[0])
    for name in [named] if named else test.columns:
        ids = test.text(name).drop_duplicates()
        if len(ids) == len(asked) and is_unique(asked) and positions(asked, ids).min() >= 0:
            return name
    return None
