"""Keeping extra labelled rows out of the folds that they would leak into."""

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.folds.folds import Folds

COMPARED_BITS = 14  # of a fraction: about four digits


def leak_mask(competition: Competition, folds: Folds) -> np.ndarray:
    """(fold, extra row): whether it repeats a validation row, shares its group, or does not come before it."""
    extra, train = competition.extra, competition.train
    if extra is None:
        return np.zeros((folds.count, 0), bool)
    shared = [column for column in extra if column != competition.id_column and extra[column].notna().any()]
    train_hashes, extra_hashes = _row_hashes(train[shared]), _row_hashes(extra[shared])
    mask = np.zeros((folds.count, len(extra)), bool)
    for fold in range(folds.count):
        _, valid = folds.split(fold)
        leaks = extra_hashes.isin(train_hashes.iloc[valid])
        if folds.column in shared:
            in_extra, in_validation = extra[folds.column], train[folds.column].iloc[valid]
            leaks |= in_extra.isin(in_validation) if folds.times is None else in_extra >= in_validation.min()
        mask[fold] = leaks.to_numpy(bool)
    return mask


def _row_hashes(rows: pd.DataFrame) -> pd.Series:
    """Equal for copies of a row, also where one file wrote its fractions with fewer digits."""
    columns = {name: _rounded(values) if values.dtype.kind == "f" else values for name, values in rows.items()}
    return pd.util.hash_pandas_object(pd.DataFrame(columns), index=False)


def _rounded(values: pd.Series) -> np.ndarray:
    mantissa, exponent = np.frexp(values.to_numpy())
    rounded = np.ldexp(np.round(mantissa * 2**COMPARED_BITS), exponent - COMPARED_BITS)
    return np.where(values % 1 == 0, values, rounded) + 0.0  # adding 0 turns -0 into 0
