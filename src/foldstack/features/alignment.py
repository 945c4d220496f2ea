"""Keeping the competitor's features the same in prediction as in training.

A feature function sees all rows together, so new rows can change its result for every row: a new category shifts
`cat.codes`, and counts and z-scores drift. The training rows show such a change, and often how to undo it.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from foldstack.core.console import say
from foldstack.core.errors import InputError, listed
from foldstack.features.dataset import Dataset
from foldstack.features.extractors import Extractor

FLOAT32_ERROR = 2e-7  # relative; the dataset holds its numbers in float32
TOLERANCE = 1e-6  # standard deviations
MAX_DRIFT = 0.1  # the mean change, in standard deviations
MIN_AGREEMENT = 0.9  # the share of training rows that an inexact lookup must restore
MIN_REPEATED = 0.3  # with fewer repeated values, a lookup would fit any change, and cover few new rows


def align_with_training(
    data: Dataset, frame: pd.DataFrame, train: pd.DataFrame, side_tables_changed: bool = False
) -> pd.DataFrame:
    """The frame, with each changed feature translated back to the values that it had in training.

    Args:
        data: The dataset that the model was trained on.
        frame: The competitor's features, computed again on train's rows, then the extra, test and new rows.
        train: The input columns of train, which tell the competitor's columns from the others.
        side_tables_changed: Other values are then to be expected, and only shifted codes are translated.

    Raises:
        InputError: A feature has changed in a way that cannot be undone.
    """
    if len(train) != data.train_count:
        return frame  # another training file: there is nothing to compare
    changed = _changed_columns(data, frame)
    inputs = {column for column in train if column in frame and frame[column].iloc[: len(train)].equals(train[column])}
    changed_inputs = inputs & changed.keys()
    if len(changed_inputs) > len(inputs) / 2:
        return frame  # another training file of the same length
    expects_changes = side_tables_changed or bool(changed_inputs)

    keys = [frame[column] for column in frame if column not in changed]
    restored, refused = {}, []
    for column, old in changed.items():
        if column in inputs or (expects_changes and not _are_shifted_codes(old, frame[column])):
            continue
        values = None if old is None else _restore(old, frame[column], keys)
        if values is None:
            refused.append(column)
        else:
            restored[column] = values
    if refused and not expects_changes:
        raise InputError(
            f"With the new rows, your feature code gives other values of {listed(refused)} for the training rows than "
            "the models were trained on. Make each row's value independent of the other rows and of chance (a fixed "
            "mapping, fixed bin edges, a seed), or remove the feature; then `foldstack run` trains again."
        )
    if not restored:
        return frame
    say(f"With the new rows, your features {listed(restored)} changed for known rows too, and were mapped back.")
    return frame.assign(**restored)


def _changed_columns(data: Dataset, frame: pd.DataFrame) -> dict[str, pd.Series | None]:
    """Each with its values for the training rows in training, or None if only parts of those were kept."""
    changed: dict[str, pd.Series | None] = {}
    for extractor, stored in _stored_values(data):
        column = extractor.column
        if column in frame and not _is_same(stored, extractor, frame[column].iloc[: data.train_count]):
            changed.setdefault(column, stored if extractor.is_whole_column else None)
    return changed


def _are_shifted_codes(old: pd.Series | None, new: pd.Series) -> bool:
    """Numbers counted from about 0, which have kept their order."""
    if old is None or not old.dtype.kind == new.dtype.kind == "f":
        return False
    are_codes = (old % 1 == 0).all() and old.min() >= -1 and old.max() < 2 * old.nunique()
    return bool(are_codes) and old.rank().equals(new.iloc[: len(old)].rank())


def _stored_values(data: Dataset) -> Iterator[tuple[Extractor, pd.Series]]:
    """What the dataset knows of train's columns, the most exact form first."""
    rows = slice(data.train_count)
    if data.frame is not None:
        for column, values in data.frame.iloc[rows].items():
            yield Extractor(str(column)), values
        return
    for position, categorical in enumerate(data.preprocessor.categoricals):
        yield categorical.extractor, pd.Series(categorical.levels.take(data.base.codes[rows, position]))
    encoded = {categorical.extractor for categorical in data.preprocessor.categoricals}
    for position, extractor in enumerate(data.preprocessor.numbers):
        if extractor not in encoded:
            values = data.preprocessor.number_ranges[position].inverse(data.base.numbers[rows, position])
            yield extractor, pd.Series(values)


def _is_same(stored: pd.Series, extractor: Extractor, column: pd.Series) -> bool:
    try:
        values = extractor.extract(column)
    except (AttributeError, TypeError, ValueError):  # the column has another type now
        return False
    return bool(_agrees(stored, values).all())


def _agrees(old: pd.Series, new: pd.Series) -> np.ndarray:
    both_missing = old.isna().to_numpy() & new.isna().to_numpy()
    if old.dtype.kind != new.dtype.kind:
        return both_missing
    if old.dtype.kind != "f":
        return both_missing | (old == new).to_numpy(bool, na_value=False)
    return np.isclose(new, old, rtol=FLOAT32_ERROR, atol=TOLERANCE * np.nan_to_num(old.std()), equal_nan=True)


def _restore(old: pd.Series, new: pd.Series, keys: list[pd.Series]) -> pd.Series | None:
    """`old` has the training rows, and `new` all rows. The exact ways are tried first."""
    count = len(old)
    if _is_linear_in(old, new.iloc[:count]):  # z-scores, min-max scaling
        return _rescaled(old, new)
    by_value = _translated(old, new) if _repeats(new.iloc[:count]) else None
    if by_value is not None and _agrees(old, by_value.iloc[:count]).all():  # category codes
        return by_value
    for key in keys:  # counts or means by another column
        if _repeats(key.iloc[:count]) and _determines(key.iloc[:count], old) and _determines(key, new):
            by_key, is_known = _lookup(old, key)
            return by_key.where(is_known, new)
    if old.dtype.kind == new.dtype.kind == "f":  # ranks, or a few changed rows
        closest = min((new, _rescaled(old, new)), key=lambda values: _drift(old, values.iloc[:count]))
        if _drift(old, closest.iloc[:count]) <= MAX_DRIFT:
            return closest
    if by_value is not None and _agrees(old, by_value.iloc[:count]).mean() >= MIN_AGREEMENT:  # quantile bins
        return by_value
    return None


def _is_linear_in(old: pd.Series, new: pd.Series) -> bool:
    """Whole numbers are left to a lookup: they may be codes, whose gaps mean nothing."""
    if not old.dtype.kind == new.dtype.kind == "f" or (old.dropna() % 1 == 0).all():
        return False
    return _drift(old, _rescaled(old, new)) <= TOLERANCE


def _rescaled(old: pd.Series, new: pd.Series) -> pd.Series:
    """So that the training rows have their old mean and standard deviation."""
    in_train = new.iloc[: len(old)]
    return (new - in_train.mean()) * (old.std() / (in_train.std() or 1)) + old.mean()


def _drift(old: pd.Series, new: pd.Series) -> float:
    """The mean change in standard deviations. A large one, or a value that appears or disappears, counts as 1."""
    changes = ((old - new).abs() / (old.std() or 1)).clip(upper=1).fillna(1)
    return float(changes.mask(old.isna() & new.isna(), 0).mean())


def _repeats(values: pd.Series) -> bool:
    return bool(values.dropna().duplicated(keep=False).mean() >= MIN_REPEATED)


def _determines(key: pd.Series, values: pd.Series) -> bool:
    key_codes, distinct = pd.factorize(key, use_na_sentinel=False)
    value_codes, _ = pd.factorize(values, use_na_sentinel=False)
    by_key = np.empty(len(distinct), int)
    by_key[key_codes] = value_codes
    return bool((by_key[key_codes] == value_codes).all())


def _translated(old: pd.Series, new: pd.Series) -> pd.Series:
    """A value that no training row has now is kept, unless it meant something else in training."""
    translated, is_known = _lookup(old, new)
    if old.dtype.kind != new.dtype.kind:
        return translated
    return translated.where(is_known, new.mask(new.isin(old)))


def _lookup(old: pd.Series, key: pd.Series) -> tuple[pd.Series, np.ndarray]:
    """For each row, the commonest old value among the training rows with its key; and whether there are any."""
    key_codes, distinct_keys = pd.factorize(key, use_na_sentinel=False)
    old_codes, old_values = pd.factorize(old, use_na_sentinel=False)
    pairs = pd.DataFrame({"key": key_codes[: len(old)], "old": old_codes})
    commonest = pairs.value_counts().reset_index().drop_duplicates("key")
    by_key = np.full(len(distinct_keys), -1)
    by_key[commonest["key"]] = commonest["old"]
    codes = by_key[key_codes]
    return pd.Series(old_values.array.take(codes, allow_fill=True), key.index, old.dtype), codes >= 0
