"""Row weights, from a column of train or from the competitor's function of it."""

import numpy as np
import pandas as pd

from foldstack.core.errors import InputError
from foldstack.core.folder import Folder
from foldstack.core.own_functions import load_function
from foldstack.core.scripts import working_in
from foldstack.io.raw_table import RawTable


def row_weights(folder: Folder, weight: str, train: RawTable, features: pd.DataFrame, kept: np.ndarray) -> np.ndarray:
    """The weights of the rows that are kept."""
    if train.find(weight) or ":" not in weight:
        source = train.need(weight, "weight")
        weights = train.numbers(source, "Mend the cell, or name another column with --weight.")
    else:
        others = [name for name in train.columns if name not in features.columns]
        whole = pd.concat([features, train.typed(others)], axis=1)
        source, weights = weight, _call_weight_function(folder, weight, whole[train.columns])
    if (wrong := kept & ~(np.isfinite(weights) & (weights >= 0))).any():
        row = int(wrong.argmax())
        raise InputError(f"{train.place(row, source)}: the weight is {weights[row]:g}. Make it a number, 0 or more.")
    if not weights[kept].any():
        raise InputError(f"{train.name}, column {source!r}: every weight is 0. Name another column with --weight.")
    return weights[kept]


def _call_weight_function(folder: Folder, weight: str, train: pd.DataFrame) -> np.ndarray:
    function = load_function(folder, "weight", weight)
    with working_in(folder):
        weights = np.asarray(function.call(train), dtype=np.float64)
    if weights.shape != (len(train),):
        raise InputError(f"{weight} gave the shape {weights.shape}. Return one weight for each of {len(train)} rows.")
    return weights
