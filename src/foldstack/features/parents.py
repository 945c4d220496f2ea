"""Other models' predictions as features. They are kept apart, because each fold trains on its own version of them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from foldstack.features.scaling import Scaler

NestedOOF = dict[str, np.ndarray]  # by column: a value per train row, or NaN to keep the saved one


@dataclass(frozen=True)
class Parents:
    names: list[str]
    values: np.ndarray  # a row for every row of the dataset
    scaler: Scaler

    @classmethod
    def of(cls, columns: dict[str, np.ndarray]) -> "Parents":
        values = np.stack(list(columns.values()), axis=1, dtype=np.float32)
        return cls(list(columns), values, Scaler.fit(values))

    def followed_by(self, frame: pd.DataFrame) -> "Parents":
        return replace(self, values=np.vstack([self.values, frame[self.names].to_numpy(np.float32)]))

    def with_stand_ins(self, stand_ins: NestedOOF) -> "Parents":
        values = self.values.copy()
        for name, given in stand_ins.items():
            np.copyto(values[: len(given), self.names.index(name)], given, where=~np.isnan(given))
        return replace(self, values=values)
