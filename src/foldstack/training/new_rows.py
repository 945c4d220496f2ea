"""Rows to predict, and their place among the rows that the competitor's functions saw in training."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.competition.ids import positions
from foldstack.competition.loading import read_new_rows
from foldstack.features.custom import AddFeatures
from foldstack.io.raw_table import RawTable, row_numbers
from foldstack.io.schema import Schema
from foldstack.training.datasets import own_frame


@dataclass(frozen=True)
class NewRows:
    ids: pd.Index
    rows: pd.DataFrame
    places: np.ndarray  # in test, or -1

    @classmethod
    def read(cls, competition: Competition, path: Path, schema: Schema) -> "NewRows":
        ids, rows = read_new_rows(competition, path, schema)
        if _has_ids(competition, path, ids):
            return cls(ids, rows, positions(ids, competition.test_ids))
        shared = [column for column in rows if column in competition.test]
        return cls(ids, rows, _marks(competition.test[shared]).get_indexer(_marks(rows[shared])))

    def with_features(self, competition: Competition, functions: list[AddFeatures]) -> pd.DataFrame:
        """A count or a lag depends on the other rows, so a row of test takes its own place and others come last."""
        count, is_known = len(competition.test), self.places >= 0
        places = np.where(is_known, self.places, count + np.cumsum(~is_known) - 1)
        order = np.arange(count + (~is_known).sum())
        order[places] = count + np.arange(len(places))
        test = pd.concat([competition.test, self.rows], ignore_index=True).iloc[order]
        frame = own_frame(competition, test, competition.test_ids.append(self.ids[~is_known]), functions, ())
        return frame.iloc[len(frame) - len(test) + places].reset_index(drop=True)


def _has_ids(competition: Competition, path: Path, ids: pd.Index) -> bool:
    """Row numbers, which stand in for a missing id column, say nothing of which row is which."""
    naming = competition.id_spec
    if not naming.columns or list(ids) != list(row_numbers(len(ids), naming.first_number)):
        return bool(naming.columns)
    return all(map(RawTable.read(path).find, naming.columns))


def _marks(rows: pd.DataFrame) -> pd.MultiIndex:
    """Each row's content, and how many earlier rows have the same."""
    content = pd.util.hash_pandas_object(rows, index=False)
    return pd.MultiIndex.from_arrays([content, content.groupby(content).cumcount()])
