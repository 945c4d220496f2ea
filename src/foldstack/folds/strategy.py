"""Choosing the kind of split, and making it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.core.errors import InputError
from foldstack.folds.duplicates import find_duplicates
from foldstack.folds.folds import Folds, Split, SplitKind
from foldstack.folds.groups import (
    Groups,
    find_group_column,
    group_codes,
    is_in_one_fold,
    is_timestamp,
    keep_some_whole,
    whole_groups,
)
from foldstack.folds.splitters import (
    grouped_split,
    stratified_grouped_split,
    stratified_split,
    target_strata,
)
from foldstack.folds.time_folds import find_time_axis, named_axis, time_labels, with_times

USUAL_FOLDS = 5
# On little data the score still rises steeply with the rows, and a fit is cheap. So each fold trains on more of them.
SMALL_DATA_FOLDS, SMALL_DATA_ROWS, SMALL_DATA_CELLS = 10, range(200, 3000), 300_000


class SplitChoice(NamedTuple):
    kind: SplitKind
    column: str | None
    reason: str
    whole_share: float = 1.0  # of the groups; the rows of the others are shuffled


def compute_folds(competition: Competition, split: Split, count: int) -> Folds:
    """`count` folds of the kind that is asked for, or fewer when there are too few groups or times."""
    kind, column, reason, whole_share = choose_split(competition, split.kind, count)
    if kind == SplitKind.TIME:
        labels, remark = time_labels(competition, str(column), count)
    elif kind == SplitKind.GROUPED:
        labels, remark = _group_labels(competition, column, whole_share, count)
    else:
        _check_enough_rows(len(competition.y), count)
        labels, remark = stratified_split(_strata(competition), count, competition.settings.seed), ""
    return with_structure(competition, labels, kind, column, reason + remark)


def default_fold_count(competition: Competition, split: Split) -> int:
    """Time and grouped folds stay few: more would reach further into the past, or hold too few groups each."""
    is_small = len(competition.y) in SMALL_DATA_ROWS and competition.train.size <= SMALL_DATA_CELLS
    if is_small and choose_split(competition, split.kind, USUAL_FOLDS).kind == SplitKind.STRATIFIED:
        return SMALL_DATA_FOLDS
    return USUAL_FOLDS


def _group_labels(
    competition: Competition, column: str | None, whole_share: float, count: int
) -> tuple[np.ndarray, str]:
    seed = competition.settings.seed
    groups = row_groups(competition, column)
    if whole_share < 1:
        groups = keep_some_whole(Groups(groups, whole_share), _subgroups(competition, column), seed)
    splitter = stratified_grouped_split if competition.target.is_classification else grouped_split
    labels = splitter(groups, _strata(competition), count, seed)
    if labels.max() < 1:
        raise InputError(f"The training file has too few groups in {column!r} to make two folds. Name another column.")
    return labels, "" if labels.max() + 1 == count else f"; there are too few groups for {count} folds"


def _check_enough_rows(row_count: int, fold_count: int) -> None:
    if row_count < 2 * fold_count:
        raise InputError(
            f"{fold_count} folds need {2 * fold_count} training rows with a target, and there are {row_count}. "
            "Check that the training file is whole, or ask for fewer with --folds."
        )


def choose_split(competition: Competition, kind: SplitKind, count: int) -> SplitChoice:
    """A column that the settings name comes before one that the test set points to, and time before groups."""
    if kind == SplitKind.STRATIFIED:
        return SplitChoice(SplitKind.STRATIFIED, None, "the first stage asks for that")
    allows_time = kind in (SplitKind.AUTO, SplitKind.TIME)
    allows_groups = kind in (SplitKind.AUTO, SplitKind.GROUPED)

    if allows_time and competition.time is not None:
        reason = "competition.toml sets time"
        if competition.group is not None:
            reason += ", which comes before group"
        return SplitChoice(SplitKind.TIME, str(competition.time.name), reason)
    if allows_groups and competition.group is not None:
        return SplitChoice(SplitKind.GROUPED, str(competition.group.name), "competition.toml sets group")

    if allows_time and (axis := find_time_axis(competition)):
        return SplitChoice(SplitKind.TIME, axis.name, "test comes after train")
    if allows_groups and (choice := _new_groups(competition, count) or _duplicates(competition)):
        return choice

    if kind == SplitKind.AUTO:
        return SplitChoice(SplitKind.STRATIFIED, None, "test is neither later than train nor largely new groups")
    setting = "time" if allows_time else "group"
    raise InputError(
        f"The first stage asks for {kind} folds, but the test file points to no column for them. "
        f"Name one with --{setting}, or as {setting} in competition.toml."
    )


def _new_groups(competition: Competition, count: int) -> SplitChoice | None:
    column = find_group_column(competition, count)
    if column is None:
        return None
    units = "days" if is_timestamp(competition.train[column.name]) else "values"
    reason = f"test holds only new {units} of it"
    if column.new_share < 1:
        reason = f"{_percent(column.new_share)} of test's rows have new {units} of it"
    if column.whole_share < 1:
        reason += f"; {_percent(column.whole_share)} of train's rows are held out as whole groups, to match"
    return SplitChoice(SplitKind.GROUPED, column.name, reason, column.whole_share)


def _duplicates(competition: Competition) -> SplitChoice | None:
    duplicates = find_duplicates(competition)
    if duplicates is None:
        return None
    copied_count = int((np.bincount(duplicates.codes)[duplicates.codes] > 1).sum())
    reason = f"{copied_count:,} training rows have a duplicate or near-duplicate in train"
    if duplicates.whole_share == 1:
        reason += " and test's rows seldom do; duplicates stay in one fold"
    else:
        reason += f" and test's rows less often do; {_percent(duplicates.whole_share)} stay in one fold, to match"
    return SplitChoice(SplitKind.GROUPED, None, reason, duplicates.whole_share)


def _percent(share: float) -> str:
    """Rounded down, so that nearly all never reads as all."""
    return f"{int(100 * share + 1e-9)}%"


def split_column(competition: Competition, name: str) -> pd.Series | None:
    """A column of train, or the one that the settings name as time or group, which test need not have."""
    for column in (competition.time, competition.group):
        if column is not None and column.name == name:
            return column
    if name not in competition.train and (axis := named_axis(competition, name)):
        return pd.Series(axis.read(competition.train), name=name)  # a time that is spread over several columns
    return competition.train.get(name)


def with_structure(
    competition: Competition, labels: np.ndarray, kind: SplitKind, column: str | None, reason: str
) -> Folds:
    """Folds that know the groups, times and strata which their inner splits must respect."""
    folds = Folds(labels, kind, column, reason=reason, strata=_strata(competition))
    if kind == SplitKind.TIME:
        return with_times(competition, folds)
    if kind == SplitKind.GROUPED:
        groups = row_groups(competition, column)
        if not is_in_one_fold(groups, labels).all():  # the folds mirror a test set that is only partly new
            subgroups = whole_groups(_subgroups(competition, column), labels, np.arange(len(labels)))
            groups = whole_groups(groups, labels, subgroups)
        return replace(folds, groups=groups)
    return folds


def _strata(competition: Competition) -> np.ndarray:
    return target_strata(competition.y, competition.target.is_classification)


def row_groups(competition: Competition, column: str | None) -> np.ndarray:
    """The column's groups or, without one, the sets of duplicates."""
    if column is not None:
        values = split_column(competition, column)
        assert values is not None
        return group_codes(values)
    duplicates = find_duplicates(competition)
    return np.arange(len(competition.train)) if duplicates is None else duplicates.codes


def _subgroups(competition: Competition, column: str | None) -> np.ndarray:
    """What stays together inside a group that is divided: duplicates, or nothing."""
    return np.arange(len(competition.train)) if column is None else row_groups(competition, None)
