"""Choosing the kind of split, and making it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.core.errors import InputError, listed
from foldstack.folds.detection import as_times, find_group_column, find_time_column, is_timestamp
from foldstack.folds.folds import Folds, Split, SplitKind
from foldstack.folds.splitters import grouped_split, stratified_split, target_strata, time_split

FIRST_BLOCK_SHARE = 0.4  # trains the first time fold; with less, its score says little about a model of all the rows


class SplitChoice(NamedTuple):
    kind: SplitKind
    column: str | None
    reason: str


def compute_folds(competition: Competition, split: Split, count: int) -> Folds:
    """`count` folds of the kind that is asked for, or fewer when there are too few groups or times."""
    seed = competition.settings.seed
    kind, column, reason = choose_split(competition, split.kind, count)
    folds = with_structure(competition, np.empty(0), kind, column, reason)
    assert folds.strata is not None
    if folds.times is not None:
        units = "different times"
        labels = time_split(folds.times, count + 1, FIRST_BLOCK_SHARE) - 1  # the first block is never scored
    elif folds.groups is not None:
        units = "groups"
        labels = grouped_split(folds.groups, folds.strata, count, seed)
    else:
        units = "rows"
        _check_enough_rows(len(competition.y), count)
        labels = stratified_split(folds.strata, count, seed)

    made_count = labels.max() + 1
    if made_count < 2:
        raise InputError(f"The training file has too few {units} in {column!r} to make two folds. Name another column.")
    if made_count < count:
        reason += f"; there are too few {units} for {count} folds"
    return replace(folds, labels=labels, reason=reason)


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

    if allows_time and (column := find_time_column(competition)):
        return SplitChoice(SplitKind.TIME, column, "test comes after train")
    if allows_groups and (column := find_group_column(competition, count)):
        units = "days" if is_timestamp(competition.train[column]) else "values"
        return SplitChoice(SplitKind.GROUPED, column, f"test holds only new {units} of it")

    if kind == SplitKind.AUTO:
        return SplitChoice(SplitKind.STRATIFIED, None, "test holds neither new groups nor later times")
    setting = "time" if allows_time else "group"
    raise InputError(
        f"The first stage asks for {kind} folds, but the test file points to no column for them. "
        f"Name one with --{setting}, or as {setting} in competition.toml."
    )


def split_column(competition: Competition, name: str) -> pd.Series | None:
    """A column of train, or the one that the settings name as time or group, which test need not have."""
    for column in (competition.time, competition.group):
        if column is not None and column.name == name:
            return column
    return competition.train.get(name)


def with_structure(
    competition: Competition, labels: np.ndarray, kind: SplitKind, column: str | None, reason: str
) -> Folds:
    """Folds that know the groups, times and strata which their inner splits must respect."""
    strata = target_strata(competition.y, competition.target.is_classification)
    folds = Folds(labels, kind, column, reason=reason, strata=strata)
    if column is None:
        return folds
    values = split_column(competition, column)
    assert values is not None
    if kind == SplitKind.GROUPED:
        return replace(folds, groups=_group_codes(values))
    return replace(folds, times=_row_times(values))


def _group_codes(values: pd.Series) -> np.ndarray:
    if is_timestamp(values):
        values = values.dt.normalize()
    codes, distinct = pd.factorize(values)
    is_blank = codes < 0  # nothing ties such rows to one another, so each is a group of its own
    codes[is_blank] = len(distinct) + np.arange(is_blank.sum())
    return codes


def _row_times(values: pd.Series) -> np.ndarray:
    times = as_times(values)
    if times is None or np.isnan(times).all():
        raise InputError(
            f"The training file's column {values.name!r} holds neither dates nor numbers ({listed(values.iloc[:3])}), "
            "so it cannot order the folds. Write it as dates, or name another column with --time."
        )
    return np.nan_to_num(times, nan=np.nanmin(times))  # an undated row counts as earliest, and is never scored
