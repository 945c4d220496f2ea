"""The original columns as plain numbers, for the booster."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldstack.stacking.scales import evenly

MOST_COLUMNS = 40
MOST_LEVELS = 60
SAMPLE_ROWS = 5000


@dataclass(frozen=True)
class Passthrough:
    levels: dict[str, list[str] | None]  # a text column's commonest values; None for a number or date

    @classmethod
    def fitted(cls, train: pd.DataFrame) -> "Passthrough":
        sample = train.iloc[evenly(np.arange(len(train)), SAMPLE_ROWS), :MOST_COLUMNS]
        return cls(
            {
                str(name): None if column.dtype.kind in "fM" else column.value_counts().index[:MOST_LEVELS].tolist()
                for name, column in sample.items()
            }
        )

    def encode(self, table: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
        encoded = np.empty((len(rows), len(self.levels)), dtype=np.float32)
        for place, (name, levels) in enumerate(self.levels.items()):
            column = table[name].iloc[rows]
            if levels is not None:
                encoded[:, place] = pd.Index(levels, dtype=object).get_indexer(column.astype(object))
            elif column.dtype.kind == "M":
                encoded[:, place] = (column - pd.Timestamp("2000")) / pd.Timedelta(days=1)
            else:
                encoded[:, place] = column.clip(-1e38, 1e38)
        return encoded
