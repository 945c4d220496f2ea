"""The competitor's own features: those in features.py, and those of one script."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from foldstack.core.errors import InputError, suggestion
from foldstack.io.text import TEXT

AddFeatures = Callable[[pd.DataFrame], pd.DataFrame | None]


def with_own_features(
    rows: pd.DataFrame, ids: pd.Series, functions: Sequence[AddFeatures], drop: Sequence[str]
) -> pd.DataFrame:
    """The functions see the id, so that they can join on it; a numeric one is taken away again."""
    lent = [str(ids.name)] if ids.name not in rows and functions else []
    if lent:
        with suppress(pa.ArrowInvalid):
            ids = pd.Series(pa.array(ids).cast(pa.float64()).to_numpy(zero_copy_only=False), name=ids.name)
        rows = pd.concat([ids, rows], axis=1)
    for function in functions:
        rows = _applied(function, rows)
    for name in drop:
        if name not in rows:
            raise InputError(f"There is no feature {name!r} to drop.{suggestion(name, rows.columns)}")
    kept = {name: _typed(values) for name, values in rows.items() if name not in (*lent, *drop)}
    return pd.DataFrame(kept, index=rows.index, copy=False)


def _applied(function: AddFeatures, rows: pd.DataFrame) -> pd.DataFrame:
    name = getattr(function, "__name__", "The features function")
    # Before pandas 3, a shallow copy would let an edit in place through.
    given = rows.copy(deep=pd.__version__ < "3")
    made = function(given)
    made = given if made is None else made
    if not isinstance(made, pd.DataFrame) or len(made) != len(rows):
        got = f"{len(made):,} rows" if isinstance(made, pd.DataFrame) else type(made).__name__
        raise InputError(f"{name} got {len(rows):,} rows and returned {got}. Join with how='left', on unique keys.")
    made = made.sort_index() if made.index.dtype.kind == "i" and not made.index.is_monotonic_increasing else made
    made = made.reset_index(drop=True).rename(columns=str)
    if made.columns.has_duplicates:
        raise InputError(f"{name} returned the column {made.columns[made.columns.duplicated()][0]!r} twice.")
    shared = [column for column in rows if column in made]
    if any(_is_reordered(rows[column], made[column]) for column in shared[:8]):
        raise InputError(f"{name} changed the order of the rows. Keep their index, or join with how='left'.")
    return made if shared else pd.concat([rows, made], axis=1)


def _is_reordered(before: pd.Series, after: pd.Series) -> bool:
    if before.equals(after):
        return False
    old, new = (pd.util.hash_pandas_object(part, index=False).to_numpy() for part in (before, after))
    return bool(old.sum() == new.sum() and (old != new).any())


def _typed(values: pd.Series) -> pd.Series:
    """As floats, dates or text: the three kinds that input columns come in."""
    if isinstance(values.dtype, pd.CategoricalDtype) or values.dtype == object:
        numbers = pd.api.types.infer_dtype(values) in ("boolean", "integer", "floating", "mixed-integer-float")
        values = values.astype("Float64") if numbers else values.astype(object).astype(TEXT)
    if values.dtype.kind == "m":
        return values.dt.total_seconds()
    if values.dtype.kind == "M":
        return values.dt.tz_localize(None).astype("datetime64[ns]")
    if values.dtype.kind in "biuf":
        array = values.to_numpy(float, na_value=np.nan) if values.dtype != float else values.to_numpy()
        return pd.Series(np.where(np.isinf(array), np.nan, array) if np.isinf(array).any() else array, copy=False)
    return values if isinstance(values.dtype, pd.StringDtype) else values.astype(TEXT)
