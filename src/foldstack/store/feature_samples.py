"""A sample of the rows of the competitor's own features, kept for the checks for leakage and shift."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.core import serialization
from foldstack.core.folder import Folder

# Rows of each file. A wide table gets fewer, which keeps the checks under a second for most tables.
MAX_ROWS, MIN_ROWS, MAX_CELLS = 10_000, 600, 500_000


@serialization.stored_as("feature_sample")
@dataclass(frozen=True, eq=False)
class FeatureSample:
    train_rows: np.ndarray  # the positions in train of the table's first rows; the others are from test
    table: pd.DataFrame


def sample_rows(count: int, size: int) -> np.ndarray:
    """At most `size` of the positions below `count`, in order, and the same at every call."""
    if count <= size:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, size, replace=False, shuffle=False))


def sample_features(train: pd.DataFrame, test: pd.DataFrame) -> FeatureSample:
    size = int(np.clip(MAX_CELLS // max(train.shape[1], 1), MIN_ROWS, MAX_ROWS))
    train_rows, test_rows = sample_rows(len(train), size), sample_rows(len(test), size)
    return FeatureSample(train_rows, pd.concat([train.take(train_rows), test.take(test_rows)], ignore_index=True))


def save_feature_sample(competition: Competition, features_key: str, frame: pd.DataFrame) -> None:
    """Of the columns that the competitor's functions added or changed. `frame` begins with train and ends with test."""
    train, test = frame.iloc[: len(competition.train)], frame.iloc[len(frame) - len(competition.test) :]
    rows = sample_rows(len(train), MIN_ROWS)
    before, after = competition.train.take(rows), train.take(rows)
    names = [name for name in frame if name not in before or not _same_values(before[name], after[name])]
    if names:
        with suppress(OSError):  # a full disk should not fail a model for the sake of a check
            serialization.dump(
                sample_features(train[names], test[names]), sample_path(competition.folder, features_key)
            )


def load_feature_sample(folder: Folder, features_key: str) -> FeatureSample | None:
    try:
        sample: FeatureSample = serialization.load(sample_path(folder, features_key))
    except (OSError, serialization.UnreadableError):
        return None
    return sample


def sample_path(folder: Folder, features_key: str) -> Path:
    return folder.fitted_features / f"{features_key}.sample"


def _same_values(before: pd.Series, after: pd.Series) -> bool:
    is_same_kind = before.dtype.kind == after.dtype.kind
    return is_same_kind and before.equals(after.astype(before.dtype))
