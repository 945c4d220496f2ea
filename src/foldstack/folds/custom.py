"""Folds that are read from a file, and the groups or order that they turn out to keep."""

from pathlib import Path

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.competition.ids import checked_ids, positions
from foldstack.competition.settings import MAX_FOLDS, Settings
from foldstack.core.errors import InputError, listed
from foldstack.folds.detection import as_times, may_be_time
from foldstack.folds.folds import NEVER_SCORED, Folds, SplitKind
from foldstack.folds.strategy import choose_split, with_structure
from foldstack.io.raw_table import RawTable


def own_fold_file(competition: Competition) -> Path:
    folder, name = competition.folder, str(competition.settings.folds)
    for path in (folder.root / name, folder.input / name):
        if path.is_file():
            return path
    raise InputError(
        f"folds is {name!r}, which is no file in {folder.root} or its input/. "
        f"Give a count such as {Settings.folds}, or a table of {competition.id_column!r} and 'fold'."
    )


def custom_folds(competition: Competition, labels: np.ndarray, reason: str) -> Folds:
    """The competitor's own folds. They count as time-ordered or grouped when they keep to such a column."""
    called_for, column, _ = choose_split(competition, SplitKind.AUTO, int(labels.max()) + 1)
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


def fold_column(sheet: RawTable) -> str | None:
    return sheet.find("fold") or sheet.find("kfold")


def read_labels(competition: Competition, path: Path) -> np.ndarray:
    """Each train row's fold in a file, joined by id and counted from 0."""
    sheet = RawTable.read(path)
    naming = competition.id_spec_in(sheet)
    others = [name for name in sheet.columns if naming and name not in naming.columns]
    column = fold_column(sheet) or (others[0] if len(others) == 1 else None)
    if naming is None or column is None:
        raise InputError(
            f"{path} has the columns {listed(sheet.columns)}. A fold file needs {competition.id_column!r} and 'fold'."
        )
    rows = positions(competition.train_ids, checked_ids(naming, sheet))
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
