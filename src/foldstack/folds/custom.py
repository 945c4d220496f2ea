"""Folds that are read from a file, and the groups or order that they turn out to follow."""

from pathlib import Path

import numpy as np

from foldstack.competition.competition import Competition
from foldstack.competition.ids import checked_ids, positions
from foldstack.competition.settings import MAX_FOLDS
from foldstack.core.errors import InputError, listed
from foldstack.folds.folds import NEVER_SCORED, Folds, SplitKind
from foldstack.folds.groups import is_in_one_fold
from foldstack.folds.strategy import choose_split, row_groups, with_structure
from foldstack.folds.time_folds import is_time_ordered
from foldstack.folds.times import time_axes
from foldstack.io.raw_table import RawTable


def own_fold_file(competition: Competition) -> Path:
    folder, name = competition.folder, str(competition.settings.folds)
    if path := folder.own_fold_file(name):
        return path
    raise InputError(
        f"folds is {name!r}, which is no file in {folder.root} or its input/. "
        f"Give a count such as 5, or a table of {competition.id_column!r} and 'fold'."
    )


def custom_folds(competition: Competition, labels: np.ndarray, reason: str) -> Folds:
    """The competitor's own folds. They count as time-ordered or grouped when they follow such a column."""
    expected = choose_split(competition, SplitKind.AUTO, int(labels.max()) + 1)
    candidates = []
    if expected.kind != SplitKind.STRATIFIED:
        candidates.append((expected.kind, expected.column))
    if competition.group is not None:
        candidates.append((SplitKind.GROUPED, str(competition.group.name)))
    if labels.min() == NEVER_SCORED:  # as in time folds; the competitor may know of an order that test does not show
        candidates += [(SplitKind.TIME, axis.name) for axis in time_axes(competition.train)]

    for kind, column in candidates:
        folds = with_structure(competition, labels, kind, column, reason)
        if _follows_its_column(competition, folds):
            return folds
    if expected.column:
        reason += f"; beware that they are not the {expected.kind} folds which {expected.column!r} calls for"
    elif expected.kind == SplitKind.GROUPED:
        reason += "; beware that they do not keep duplicate rows together"
    return with_structure(competition, labels, SplitKind.STRATIFIED, None, reason)


def _follows_its_column(competition: Competition, folds: Folds) -> bool:
    if folds.times is not None:
        return is_time_ordered(folds.times, folds.labels)
    return bool(is_in_one_fold(row_groups(competition, folds.column), folds.labels).all())


def fold_column(table: RawTable) -> str | None:
    return table.find("fold") or table.find("kfold")


def read_labels(competition: Competition, path: Path) -> np.ndarray:
    """Each train row's fold in a file, joined by id and counted from 0."""
    table = RawTable.read(path)
    id_spec = competition.id_spec_in(table)
    others = [name for name in table.columns if id_spec and name not in id_spec.columns]
    column = fold_column(table)
    if column is None and len(others) == 1:
        column = others[0]
    if id_spec is None or column is None:
        raise InputError(
            f"{path} has the columns {listed(table.columns)}. A fold file needs {competition.id_column!r} and 'fold'."
        )
    rows = positions(competition.train_ids, checked_ids(id_spec, table))
    lacking = np.flatnonzero(rows < 0)
    if lacking.size:
        raise InputError(
            f"{path} has no fold for {len(lacking):,} training rows, such as the id "
            f"{competition.train_ids[lacking[0]]!r}. Add them, or delete the file to have new folds made."
        )
    fix = f"A fold is a whole number from 0, or {NEVER_SCORED} for a row that is never scored."
    numbers = table.numbers(column, fix)[rows]
    is_fold = (numbers % 1 == 0) & (numbers >= NEVER_SCORED)
    if not is_fold.all():
        row = int(rows[is_fold.argmin()])
        raise InputError(f"{table.place(row, column)}: {table.text(column).iloc[row]!r} is no fold. {fix}")
    used = np.unique(numbers[numbers >= 0])
    is_holdout = len(used) == 1 and (numbers == NEVER_SCORED).any()
    if not (is_holdout or 2 <= len(used) <= MAX_FOLDS):
        raise InputError(f"{path}, column {column!r}: {len(used)} different folds. Use from 2 to {MAX_FOLDS}.")
    return np.where(numbers < 0, NEVER_SCORED, np.searchsorted(used, numbers))
