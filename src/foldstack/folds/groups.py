"""Does test hold new groups? Then so must each validation set, in the same share."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.io.text import words_of

GROUP_WORDS = {"id", "code", "group"}
MIN_NEW_SHARE = 0.2  # with fewer new groups in test, shuffled folds are close enough
ALL_NEW_SHARE = 0.9  # from here on, every group is kept whole
SHARE_TOLERANCE = 0.02  # columns whose shares of new values are this close count as equal
MIN_TEST_ROWS = 10  # fewer may all be new by chance
MAX_GROUP_SHARE = 0.9  # a column that is nearly constant is no group
MIN_Z_SCORE = 4  # strict, because every column is tested
PROBE_ROWS = 20_000


class Groups(NamedTuple):
    """Rows that belong together, and how many of the groups must stay whole for the folds to mirror test."""

    codes: np.ndarray
    whole_share: float = 1.0


class GroupColumn(NamedTuple):
    name: str
    group_count: int
    new_share: float  # of test's rows
    whole_share: float


def find_group_column(competition: Competition, fold_count: int) -> GroupColumn | None:
    """The column whose values repeat in train, and are new in test far more often than chance would have it."""

    def rank(column: GroupColumn) -> tuple[bool, bool, int]:
        # Of nested groups the coarsest keeps the others whole too. But a plain number, or a handful of values,
        # may be a mere attribute of the real group that is new in test by chance.
        is_number = competition.train[column.name].dtype.kind == "f"
        is_plain_number = is_number and not GROUP_WORDS & set(words_of(column.name))
        return is_plain_number, column.group_count < fold_count, abs(column.group_count - fold_count)

    found = [_as_group_column(competition.train[name], competition.test[name]) for name in competition.train.columns]
    columns = [column for column in found if column]
    if not columns:
        return None
    # An attribute of the real group is new in test less often than the group itself.
    highest_share = max(column.new_share for column in columns)
    return min((column for column in columns if column.new_share >= highest_share - SHARE_TOLERANCE), key=rank)


def _as_group_column(train: pd.Series, test: pd.Series) -> GroupColumn | None:
    if is_timestamp(train):
        train, test = train.dt.normalize(), test.dt.normalize()
    if train.dtype.kind == "f" and (train.iloc[:PROBE_ROWS].dropna() % 1).any():
        return None
    for row_count in (PROBE_ROWS, None):  # the first rows rule out nearly every other column
        train_values = _comparable(train.iloc[:row_count])
        test_values = _comparable(test.iloc[:: max(1, len(test) // PROBE_ROWS)])
        sizes = train_values.value_counts()
        is_new = sizes.index.get_indexer(test_values) < 0
        if not len(is_new) or is_new.mean() < MIN_NEW_SHARE:
            return None
    if test.count() < max(MIN_TEST_ROWS, len(test) / 2) or len(sizes) < 2:
        return None
    # Had test been drawn at random, about this share of it would have values that train has too.
    repeating_share = sizes[sizes > 1].sum() / len(train)
    if repeating_share < 0.5 or sizes.max() > MAX_GROUP_SHARE * len(train):
        return None

    new_share, chance_share = float(is_new.mean()), float((sizes == 1).sum() / len(train_values))
    whole_share = excess_share(new_share, chance_share)
    if whole_share < 1:
        is_placeholder = test_values[is_new].nunique() == 1
        if is_placeholder or whole_share < MIN_NEW_SHARE:
            return None
        if not is_significant(new_share, len(is_new), chance_share, len(train_values)):
            return None
    return GroupColumn(str(train.name), len(sizes), new_share, whole_share)


def excess_share(new_share: float, chance_share: float) -> float:
    """The share of groups to keep whole, so that `new_share` of validation rows are new where chance gives less."""
    share = (new_share - chance_share) / (1 - chance_share)
    return 1.0 if share >= ALL_NEW_SHARE else float(share)


def is_significant(higher: float, higher_count: int, lower: float, lower_count: int) -> bool:
    """A one-sided z-test of two shares, each measured on so many rows."""
    pooled = (higher * higher_count + lower * lower_count) / (higher_count + lower_count)
    variance = pooled * (1 - pooled) * (1 / higher_count + 1 / lower_count)
    return bool(higher - lower > MIN_Z_SCORE * np.sqrt(variance))


def is_timestamp(column: pd.Series) -> bool:
    """Dates with a time of day that seldom repeats. Their groups are their days."""
    return column.dtype.kind == "M" and column.nunique() > max(column.count() / 2, column.dt.normalize().nunique())


def group_codes(values: pd.Series) -> np.ndarray:
    """Each row's group, counted from 0."""
    if is_timestamp(values):
        values = values.dt.normalize()
    codes, distinct = pd.factorize(values)
    is_blank = codes < 0  # nothing ties such rows to one another, so each is a group of its own
    codes[is_blank] = len(distinct) + np.arange(is_blank.sum())
    return codes


def keep_some_whole(groups: Groups, finer: np.ndarray, seed: int) -> np.ndarray:
    """Codes in which a random `whole_share` of the rows keep their groups, and the others have the `finer` ones."""
    if groups.whole_share == 1:
        return groups.codes
    sizes = np.bincount(groups.codes)
    order = np.random.default_rng(seed).permutation(len(sizes))
    share_at_middle = (np.cumsum(sizes[order]) - sizes[order] / 2) / sizes.sum()
    is_whole = np.empty(len(sizes), bool)
    is_whole[order] = share_at_middle < groups.whole_share
    return _merged(groups.codes, is_whole, finer)


def whole_groups(codes: np.ndarray, labels: np.ndarray, finer: np.ndarray) -> np.ndarray:
    """Codes in which the groups that these folds divide are replaced by the `finer` ones."""
    is_whole = is_in_one_fold(codes, labels)
    return codes if is_whole.all() else _merged(codes, is_whole, finer)


def is_in_one_fold(codes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A mask over the groups."""
    some_fold = np.empty(codes.max() + 1, np.int64)
    some_fold[codes] = labels
    return np.bincount(codes, some_fold[codes] != labels) == 0


def _merged(codes: np.ndarray, is_whole: np.ndarray, finer: np.ndarray) -> np.ndarray:
    return pd.factorize(np.where(is_whole[codes], codes, len(is_whole) + finer))[0]


def _comparable(column: pd.Series) -> pd.Series:
    return column.dropna() if column.dtype.kind in "fM" else column.dropna().str.lower()
