"""Choosing the kind of split, and making it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.core.errors import InputError, listed
from foldstack.folds.detection import as_times, is_of_moments, later_column, new_group_column
from foldstack.folds.folds import Folds, Split, SplitKind
from foldstack.folds.splitters import deal_groups, deal_rows, strata_of, time_blocks

FIRST_BLOCK_SHARE = 0.4  # trains the first time fold; with less, its score says little about a model of all the rows


def compute_folds(competition: Competition, split: Split, count: int) -> Folds:
    seed = competition.settings.seed
    kind, column, reason = choose_split(competition, split.kind, count)
    folds = with_structure(competition, np.empty(0), kind, column, reason)
    assert folds.strata is not None
    if folds.times is not None:
        labels, units = time_blocks(folds.times, count + 1, FIRST_BLOCK_SHARE) - 1, "different times"
    elif folds.groups is not None:
        labels, units = deal_groups(folds.groups, folds.strata, count, seed), "groups"
    else:
        if len(competition.y) < 2 * count:
            raise InputError(
                f"{count} folds need {2 * count} training rows with a target, and there are {len(competition.y)}. "
                "Check that the training file is whole, or ask for fewer with --folds."
            )
        labels, units = deal_rows(folds.strata, count, seed), "rows"
    if labels.max() < 1:
        raise InputError(f"The training file has too few {units} in {column!r} to make two folds. Name another column.")
    if labels.max() + 1 < count:
        reason += f"; there are too few {units} for {count} folds"
    return replace(folds, labels=labels, reason=reason)


def choose_split(competition: Competition, kind: SplitKind, count: int) -> tuple[SplitKind, str | None, str]:
    """The kind, its column, and the reason."""
    by_time, by_group = (kind in (SplitKind.AUTO, wanted) for wanted in (SplitKind.TIME, SplitKind.GROUPED))
    if by_time and competition.time is not None:
        beside = "" if competition.group is None else ", which comes before group"
        return SplitKind.TIME, str(competition.time.name), f"competition.toml sets time{beside}"
    if by_group and competition.group is not None:
        return SplitKind.GROUPED, str(competition.group.name), "competition.toml sets group"
    if by_time and (column := later_column(competition)):
        return SplitKind.TIME, column, "test comes after train"
    if by_group and (column := new_group_column(competition, count)):
        units = "days" if is_of_moments(competition.train[column]) else "values"
        return SplitKind.GROUPED, column, f"test holds only new {units} of it"
    if kind == SplitKind.AUTO:
        return SplitKind.STRATIFIED, None, "test holds neither new groups nor later times"
    if kind == SplitKind.STRATIFIED:
        return SplitKind.STRATIFIED, None, "the first stage asks for that"
    key = "time" if by_time else "group"
    raise InputError(
        f"The first stage asks for {kind} folds, but the test file points to no column for them. "
        f"Name one with --{key}, or as {key} in competition.toml."
    )


def split_column(competition: Competition, name: str) -> pd.Series | None:
    named = (column for column in (competition.time, competition.group) if column is not None and column.name == name)
    return next(named, competition.train.get(name))


def with_structure(
    competition: Competition, labels: np.ndarray, kind: SplitKind, column: str | None, reason: str
) -> Folds:
    """Folds that know the groups, times and strata which their inner splits must respect."""
    strata = strata_of(competition.y, competition.target.is_classification)
    folds = Folds(labels, kind, column, reason=reason, strata=strata)
    if column is None:
        return folds
    values = split_column(competition, column)
    assert values is not None
    if kind == SplitKind.GROUPED:
        groups, known = pd.factorize(values.dt.normalize() if is_of_moments(values) else values)
        blank = groups < 0  # nothing ties such rows to one another
        return replace(folds, groups=np.where(blank, len(known) + np.cumsum(blank) - 1, groups))
    times = as_times(values)
    if times is None or np.isnan(times).all():
        raise InputError(
            f"The training file's column {column!r} holds neither dates nor numbers ({listed(values.iloc[:3])}), so it "
            "cannot order the folds. Write it as dates, or name another column with --time."
        )
    return replace(folds, times=np.nan_to_num(times, nan=np.nanmin(times)))  # an undated row is never scored
