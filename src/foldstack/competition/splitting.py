"""Choosing the kind of split and making it, or taking it from a file."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.competition.dealing import deal_groups, deal_rows, strata_of, time_blocks
from foldstack.competition.detection import as_times, is_of_moments, later_column, may_be_time, new_group_column
from foldstack.competition.folds import NEVER_SCORED, Folds, Split, SplitKind
from foldstack.competition.ids import Naming, checked_ids, positions
from foldstack.competition.settings import MAX_FOLDS, Settings
from foldstack.competition.sheet import Sheet
from foldstack.core.errors import InputError, listed

FIRST_BLOCK_SHARE = 0.4  # trains the first time fold; with less, its score says little about a model of all the rows


def make_split(competition: Competition, split: Split) -> Folds:
    count, seed = competition.settings.folds, competition.settings.seed
    if isinstance(count, str):
        path = own_fold_file(competition)
        return adopt(competition, read_labels(competition, path), f"they come from {path.name}")
    kind, column, reason = _choose(competition, split.kind, count)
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


def check_fold_settings(competition: Competition) -> None:
    make_split(competition, Split())


def _choose(competition: Competition, kind: SplitKind, count: int) -> tuple[SplitKind, str | None, str]:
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
    folds = Folds(
        labels, kind, column, reason=reason, strata=strata_of(competition.y, competition.target.is_classification)
    )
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


def adopt(competition: Competition, labels: np.ndarray, reason: str) -> Folds:
    """The competitor's own folds. They count as time-ordered or grouped when they keep to such a column."""
    called_for, column, _ = _choose(competition, SplitKind.AUTO, int(labels.max()) + 1)
    candidates = [(called_for, column)] if column else []
    if competition.group is not None:
        candidates.append((SplitKind.GROUPED, str(competition.group.name)))
    if labels.min() == NEVER_SCORED:  # as time folds have; the competitor may know of an order that test does not show
        dated = (name for name, values in competition.train.items() if may_be_time(values) and values.count())
        candidates += [(SplitKind.TIME, name) for name in dated if as_times(competition.train[name]) is not None]
    for kind, name in candidates:
        if _keeps_to_structure(folds := with_structure(competition, labels, kind, name, reason)):
            return folds
    if column:
        reason += f"; beware that they are not the {called_for} folds which {column!r} calls for"
    return with_structure(competition, labels, SplitKind.STRATIFIED, None, reason)


def _keeps_to_structure(folds: Folds) -> bool:
    if folds.times is not None:
        spans = pd.Series(folds.times).groupby(folds.labels).agg(["min", "max"])
        return not folds.scored.all() and bool((spans["max"].to_numpy()[:-1] <= spans["min"].to_numpy()[1:]).all())
    assert folds.groups is not None
    of_group = np.empty(folds.groups.max() + 1, np.int64)
    of_group[folds.groups] = folds.labels
    return bool((of_group[folds.groups] == folds.labels).all())


def own_fold_file(competition: Competition) -> Path:
    folder, name = competition.folder, str(competition.settings.folds)
    for path in (folder.root / name, folder.input / name):
        if path.is_file():
            return path
    raise InputError(
        f"folds is {name!r}, which is no file in {folder.root} or its input/. "
        f"Give a count such as {Settings.folds}, or a table of {competition.id_column!r} and 'fold'."
    )


def read_labels(competition: Competition, path: Path) -> np.ndarray:
    """Each train row's fold in a file, joined by id and counted from 0."""
    sheet = Sheet.read(path)
    id_name = sheet.find(competition.id_column) or sheet.find("id")
    others = [name for name in sheet.columns if name != id_name]
    column = sheet.find("fold") or sheet.find("kfold") or (others[0] if len(others) == 1 else None)
    joins = set(competition.naming.columns) <= set(sheet.columns)
    if column is None or not (id_name or joins):
        raise InputError(
            f"{path} has the columns {listed(sheet.columns)}. A fold file needs {competition.id_column!r} and 'fold'."
        )
    rows = positions(competition.train_ids, checked_ids(Naming((id_name,)) if id_name else competition.naming, sheet))
    if (lacking := np.flatnonzero(rows < 0)).size:
        raise InputError(
            f"{path} has no fold for {len(lacking):,} training rows, such as the id "
            f"{competition.train_ids[lacking[0]]!r}. Add them, or delete the file to have new folds made."
        )
    fix = f"A fold is a whole number from 0, or {NEVER_SCORED} for a row that is never scored."
    numbers = sheet.numbers(column, fix)[rows]
    if (wrong := ~((numbers % 1 == 0) & (numbers >= NEVER_SCORED))).any():
        row = int(rows[wrong.argmax()])
        raise InputError(f"{sheet.place(row, column)}: {sheet.text(column).iloc[row]!r} is no fold. {fix}")
    used = np.unique(numbers[numbers >= 0])
    if not 2 <= len(used) <= MAX_FOLDS:
        raise InputError(f"{path}, column {column!r}: {len(used)} different folds. Use from 2 to {MAX_FOLDS}.")
    return np.where(numbers < 0, NEVER_SCORED, np.searchsorted(used, numbers))
