"""The competitor's generators: objects with `fit(rows, y)` and `transform(rows)`, and `add_target_features`.

They are cross-fitted here, so that they cannot leak however they are written. Nothing of theirs is saved: `predict`
fits them again on the same training rows.
"""

import copy
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from foldstack.core import serialization
from foldstack.core.errors import InputError, listed
from foldstack.core.files import bytes_digest
from foldstack.core.serialization import stored_as
from foldstack.features.dataset import Dataset
from foldstack.features.generators.base import FeatureGenerator, Generated, TrainingFold
from foldstack.features.generators.lags import LAG_FUNCTION, CustomLags
from foldstack.features.preprocessing import Feature
from foldstack.features.scaling import Float32Range, to_float32
from foldstack.features.views import View

TARGET_FUNCTION = "add_target_features"


def custom_generators(variables: Mapping[str, Any], of_script: Sequence[Any] = ()) -> tuple[FeatureGenerator, ...]:
    """The generators of one model.

    Args:
        variables: Those of features.py, whose `add_target_features`, `add_lag_features` and `generators` all
            models get.
        of_script: What the script passed as `train(model, generators=...)`.
    """
    given = [*_as_list(variables.get("generators")), *_as_list(of_script)]
    ready = [each for each in given if isinstance(each, FeatureGenerator)]
    given = [each for each in given if not isinstance(each, FeatureGenerator)]
    if variables.get(LAG_FUNCTION):
        ready.append(CustomLags(variables[LAG_FUNCTION]))
    for transformer in given:
        _check(transformer)
    if variables.get(TARGET_FUNCTION):
        given.insert(0, _TargetFunction(variables[TARGET_FUNCTION]))
    return (*(CustomGenerator(transformer, index) for index, transformer in enumerate(given)), *ready)


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _check(transformer: Any) -> None:
    if isinstance(transformer, type):
        name = transformer.__name__
        raise InputError(f"generators holds the class {name}. Give an instance of it, as in generators=[{name}()].")
    if not (hasattr(transformer, "fit") and hasattr(transformer, "transform")):
        name = getattr(transformer, "__name__", type(transformer).__name__)
        raise InputError(f"generators holds {name}, which needs the methods fit(rows, y) and transform(rows).")


class _TargetFunction:
    """`add_target_features(known, y, rows)` as a transformer."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def fit(self, rows: pd.DataFrame, y: Any) -> None:
        self.known, self.y = rows, y

    def transform(self, rows: pd.DataFrame) -> Any:
        return self.function(self.known, self.y, rows)


@stored_as("custom_features")
@dataclass(frozen=True)
class CustomFeatures:
    generator: int  # its index among the model's custom generators
    names: list[str]
    ranges: list[Float32Range]

    def describe(self, data: Dataset) -> list[Feature]:
        return [Feature(name, (name,), is_original=True) for name in self.names]

    def transform(self, fold: TrainingFold, rows: np.ndarray) -> np.ndarray:
        if self.generator >= len(fold.custom_generators):
            raise ValueError(f"the generator that made {listed(self.names)} is gone")
        generator = fold.custom_generators[self.generator]
        assert isinstance(generator, CustomGenerator)
        columns = generator.fit_predict(fold, np.ones(len(fold.rows), bool), rows)
        return to_float32(_in_order(columns, self.names).T, self.ranges, len(rows))


class CustomGenerator(FeatureGenerator):
    """Wraps one of the competitor's transformers. One that sets `uses_target = False` is fitted once, without `y`."""

    def __init__(self, transformer: Any, index: int) -> None:
        self.transformer = transformer
        self.index = index
        self.name = TARGET_FUNCTION if isinstance(transformer, _TargetFunction) else type(transformer).__name__
        self.uses_target = getattr(transformer, "uses_target", True)
        self._content = bytes_digest(serialization.dumps(transformer))

    @property
    def key(self) -> str:
        return f"custom{self.index}-{self._content}"

    def is_used(self, data: Dataset, view: View) -> bool:
        return True

    def fit_transform(self, fold: TrainingFold) -> list[Generated]:
        names, values = self.cross_fit(fold)
        ranges = [Float32Range.fit(column[fold.rows]) for column in values.T]
        return [(CustomFeatures(self.index, names, ranges), to_float32(values.T, ranges, len(values)))]

    def cross_fit(self, fold: TrainingFold) -> tuple[list[str], np.ndarray]:
        """The names of its columns, and their values for every row of the dataset."""
        names: list[str] = []

        def fit_predict(is_fitted: np.ndarray, rows: np.ndarray) -> np.ndarray:
            columns = self.fit_predict(fold, is_fitted, rows)
            if not names:
                names.extend(columns)
            return _in_order(columns, names)

        if self.uses_target:
            values = fold.cross_fit(fit_predict)
        else:
            values = fit_predict(np.ones(len(fold.rows), bool), np.arange(fold.data.row_count))
        return names, values

    def fit_predict(self, fold: TrainingFold, is_fitted: np.ndarray, rows: np.ndarray) -> pd.DataFrame:
        """Fit a fresh copy on the training rows in the mask, and transform `rows`."""
        frame = fold.data.frame
        assert frame is not None
        known, wanted = frame.iloc[fold.rows[is_fitted]], frame.iloc[rows]
        y = pd.DataFrame(fold.y[is_fitted], known.index, list(fold.data.target.names)).squeeze(axis="columns")
        index = wanted.index  # the transformer may reorder its argument in place
        transformer = _seeded_copy(self.transformer, fold.data.seed)
        with _global_seed(fold.data.seed):
            transformer.fit(known, y if self.uses_target else None)
            return self._matched_by_index(transformer.transform(wanted), index)

    def _matched_by_index(self, result: Any, index: pd.Index) -> pd.DataFrame:
        columns = pd.DataFrame(result.toarray() if sparse.issparse(result) else result)
        if len(columns) != len(index):
            raise InputError(f"{self.name} got {len(index):,} rows and returned {len(columns):,}. Return one for each.")
        columns.columns = [name if isinstance(name, str) else f"{self.name}_{name}" for name in columns]
        if columns.columns.has_duplicates:
            raise InputError(f"{self.name} returned {listed(columns.columns[columns.columns.duplicated()])} twice.")
        not_numeric = [name for name, dtype in columns.dtypes.items() if dtype.kind not in "biuf"]
        if not_numeric:
            raise InputError(f"{self.name} must return only new numeric columns, but returned {listed(not_numeric)}.")
        if columns.index.is_unique and columns.index.isin(index).all():
            return columns.loc[index]
        columns = columns.sort_index()
        is_renumbered = columns.index.equals(pd.RangeIndex(len(index)))  # as by a merge, or for an array
        if not is_renumbered:
            raise InputError(f"{self.name} returned rows with another index than it got. Keep the index of `rows`.")
        return columns


def _in_order(columns: pd.DataFrame, names: list[str]) -> np.ndarray:
    """A column that one fit lacks, such as that of a rare level, is missing for its rows."""
    values = columns.reindex(columns=names).to_numpy(float, na_value=np.nan)
    return np.where(np.isinf(values), np.nan, values)


def _seeded_copy(transformer: Any, seed: int) -> Any:
    """Seeded, so that `predict` gets the same fit again."""
    transformer = copy.deepcopy(transformer)
    if hasattr(transformer, "get_params"):
        parameters = transformer.get_params()
        unset = [name for name, value in parameters.items() if name.endswith("random_state") and value is None]
        transformer.set_params(**dict.fromkeys(unset, seed))
    return transformer


@contextmanager
def _global_seed(seed: int) -> Iterator[None]:
    numpy_state, python_state = np.random.get_state(), random.getstate()
    np.random.seed(seed % 2**32)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
