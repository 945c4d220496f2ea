"""Applying the competitor's feature functions: `add_features` in features.py, and a script's `features=`."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from foldstack.core.errors import InputError, suggestion
from foldstack.io.text import TEXT

AddFeatures = Callable[[pd.DataFrame], pd.DataFrame | None]
ORDER_CHECK_COLUMNS = 8
NUMERIC_OBJECTS = ("boolean", "integer", "floating", "mixed-integer-float")


def with_own_features(
    rows: pd.DataFrame, ids: pd.Series, functions: Sequence[AddFeatures], drop: Sequence[str]
) -> pd.DataFrame:
    """The rows after each function in turn, with every column as floats, dates or strings.

    Args:
        rows: The typed input columns.
        ids: The functions see these as a column, so that they can join on it. It is removed again if `rows` lacks it.
        functions: Each takes the frame, and returns it with more columns, or only new columns, or edits it in place.
        drop: Columns to remove at the end.
    """
    removed = set(drop)
    if functions and ids.name not in rows:
        rows = pd.concat([_as_numbers_if_possible(ids), rows], axis=1)
        removed.add(str(ids.name))
    for function in functions:
        rows = _apply(function, rows)
    for name in drop:
        if name not in rows:
            raise InputError(f"There is no feature {name!r} to drop.{suggestion(name, rows.columns)}")
    columns = {name: _with_standard_type(values) for name, values in rows.items() if name not in removed}
    return pd.DataFrame(columns, index=rows.index, copy=False)


def _as_numbers_if_possible(ids: pd.Series) -> pd.Series:
    try:
        numbers = pa.array(ids).cast(pa.float64())
    except pa.ArrowInvalid:
        return ids
    return pd.Series(numbers.to_numpy(zero_copy_only=False), name=ids.name)


def _apply(function: AddFeatures, rows: pd.DataFrame) -> pd.DataFrame:
    name = getattr(function, "__name__", "The features function")
    # Before pandas 3, a shallow copy would let an edit in place through.
    argument = rows.copy(deep=pd.__version__ < "3")
    result = function(argument)
    if result is None:
        result = argument
    if not isinstance(result, pd.DataFrame) or len(result) != len(rows):
        returned = f"{len(result):,} rows" if isinstance(result, pd.DataFrame) else type(result).__name__
        raise InputError(
            f"{name} got {len(rows):,} rows and returned {returned}. Join with how='left', on unique keys."
        )
    if result.index.dtype.kind == "i" and not result.index.is_monotonic_increasing:
        result = result.sort_index()
    result = result.reset_index(drop=True).rename(columns=str)
    if result.columns.has_duplicates:
        raise InputError(f"{name} returned the column {result.columns[result.columns.duplicated()][0]!r} twice.")
    kept = [column for column in rows if column in result]
    if not kept:
        return pd.concat([rows, result], axis=1)
    if any(_is_reordered(rows[column], result[column]) for column in kept[:ORDER_CHECK_COLUMNS]):
        raise InputError(f"{name} changed the order of the rows. Keep their index, or join with how='left'.")
    return result


def _is_reordered(before: pd.Series, after: pd.Series) -> bool:
    """The same values, in other places."""
    if before.equals(after):
        return False
    old, new = (pd.util.hash_pandas_object(values, index=False).to_numpy() for values in (before, after))
    return bool(old.sum() == new.sum() and (old != new).any())


def _with_standard_type(values: pd.Series) -> pd.Series:
    """As floats, dates or strings: the three types that input columns come in."""
    if isinstance(values.dtype, pd.CategoricalDtype) or values.dtype == object:
        is_numeric = pd.api.types.infer_dtype(values) in NUMERIC_OBJECTS
        values = values.astype("Float64") if is_numeric else values.astype(object).astype(TEXT)
    if values.dtype.kind == "m":
        return values.dt.total_seconds()
    if values.dtype.kind == "M":
        return values.dt.tz_localize(None).astype("datetime64[ns]")
    if values.dtype.kind not in "biuf":
        return values.astype(TEXT)
    numbers = values.to_numpy() if values.dtype == float else values.to_numpy(float, na_value=np.nan)
    if np.isinf(numbers).any():
        numbers = np.where(np.isinf(numbers), np.nan, numbers)
    return pd.Series(numbers, copy=False)
