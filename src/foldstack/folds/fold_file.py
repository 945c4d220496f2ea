"""oof/folds.csv: made when absent, replaced only by the first stage, and never when the competitor wrote it."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from foldstack.competition.caching import cached
from foldstack.competition.competition import Competition, values_digest
from foldstack.competition.stamps import remember_keys
from foldstack.competition.submission import csv_bytes
from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.files import digest, file_digest, locked, read_record, replacing, stamp, write_record
from foldstack.core.folder import Folder
from foldstack.core.scripts import FIRST_STAGE, read_script, stage_script
from foldstack.folds.custom import custom_folds, own_fold_file, read_labels
from foldstack.folds.folds import Folds, Split, SplitKind
from foldstack.folds.strategy import compute_folds, split_column, with_structure

RUN_FIRST_STAGE = "Run `foldstack run` or src/01_folds.py to make them anew"


def ensure_folds(competition: Competition) -> Folds:
    """The folds on disk. When there are none, the first stage makes them."""
    folder = competition.folder
    with _lock(folder):
        record = _record(folder)
        folds = _read(competition, record) if folder.folds.exists() else None
    if folds is None:
        return first_stage(competition)
    if record and record["settings"] != _fold_settings(competition):
        say(f"The folds were made under other settings, and are kept. {RUN_FIRST_STAGE}.")
    return folds


def first_stage(competition: Competition, split: Split | None = None) -> Folds:
    """The folds that the data, the settings and the split call for. Prints them in one line."""
    split = split or _script_split(competition.folder)
    with _lock(competition.folder):
        folds = _first_stage(competition, split)
    say(folds.describe())
    return folds


def wanted_folds(competition: Competition, split: Split) -> Folds:
    """Dealt, or read from the file that the settings name. Nothing is written."""
    if isinstance(count := competition.settings.folds, int):
        return compute_folds(competition, split, count)
    path = own_fold_file(competition)
    return custom_folds(competition, read_labels(competition, path), f"they come from {path.name}")


def _lock(folder: Folder) -> AbstractContextManager[None]:
    return locked(folder.oof / ".folds.lock")


def _first_stage(competition: Competition, split: Split) -> Folds:
    folder = competition.folder
    record = _record(folder)
    recipe = {"data_key": competition.key, "settings": _fold_settings(competition), "split": str(split.kind)}
    by_hand = folder.folds.exists() and record is None
    names_a_file = isinstance(competition.settings.folds, str) and own_fold_file(competition) != folder.folds
    if (by_hand and not names_a_file) or (record and recipe.items() <= record.items()):
        return _read(competition, record)
    made = wanted_folds(competition, split)
    _write(competition, made, recipe)
    return _kept(competition, lambda: made)


def _script_split(folder: Folder) -> Split:
    path = stage_script(folder, FIRST_STAGE)
    reading = read_script(folder, path)
    split = (reading.args[0] if reading.args else reading.kwargs.get("split")) or Split()
    if not isinstance(split, Split):
        raise InputError(f"{path.name} gives make_folds {split!r}. Give it a Split, such as Split(SplitKind.TIME).")
    return split


def _fold_settings(competition: Competition) -> str:
    settings = competition.settings
    own = file_digest(own_fold_file(competition)) if isinstance(settings.folds, str) else settings.folds
    # The data's key does not cover a group or time column that only train has.
    values = [values_digest(column) for column in (competition.group, competition.time)]
    return digest(own, settings.seed, settings.group, settings.time, values)


def _record_path(folder: Folder) -> Path:
    return folder.folds.with_suffix(".json")


def _record(folder: Folder) -> dict[str, Any] | None:
    """How the fold file was made; None when it was not made here, or has been edited since."""
    if not (folder.folds.exists() and _record_path(folder).exists()):
        return None
    record = read_record(_record_path(folder))
    return record if record.get("file") == file_digest(folder.folds) else None


def _write(competition: Competition, folds: Folds, recipe: dict[str, str]) -> None:
    folder = competition.folder
    table = pd.DataFrame({"id": competition.train_ids, "fold": folds.labels})
    content = csv_bytes(table.set_axis([competition.id_column, "fold"], axis=1))
    if folder.folds.exists() and folder.folds.read_bytes() != content:
        earlier = folder.history / f"folds-{time.strftime('%Y%m%d-%H%M%S')}-{file_digest(folder.folds)[:6]}.csv"
        earlier.parent.mkdir(exist_ok=True)
        folder.folds.replace(earlier)
        say(f"The folds have changed. The earlier ones are in {earlier.relative_to(folder.root)}.")
    made = {"kind": folds.kind, "column": folds.column, "reason": folds.reason}
    # The record lands first, so that a crash never leaves a file of ours that looks hand-written.
    with replacing(folder.folds) as draft:
        draft.write_bytes(content)
        write_record(_record_path(folder), recipe | made | {"file": file_digest(draft)})


def _read(competition: Competition, record: dict[str, Any] | None) -> Folds:
    return _kept(competition, lambda: _parsed(competition, record))


def _parsed(competition: Competition, record: dict[str, Any] | None) -> Folds:
    path = competition.folder.folds
    if record is None:
        reason = "oof/folds.csv is your own (delete it to have them made)"
        return custom_folds(competition, read_labels(competition, path), reason)
    try:
        labels = read_labels(competition, path)
    except InputError:
        raise InputError(f"{path} was made for other training rows. {RUN_FIRST_STAGE}.") from None
    if record["column"] is not None and split_column(competition, record["column"]) is None:
        raise InputError(f"{path} was made by {record['column']!r}, which is gone. {RUN_FIRST_STAGE}.")
    return with_structure(competition, labels, SplitKind(record["kind"]), record["column"], record["reason"])


def _kept(competition: Competition, make: Callable[[], Folds]) -> Folds:
    """The fold file's folds with their key, made only when the file or the input has changed."""
    folder = competition.folder
    folds = cached(folder, "folds", (competition.stamp, stamp(folder.folds)), lambda: _keyed(make()))
    remember_keys(folder, competition.stamp, competition.key, folds.key)
    return folds


def _keyed(folds: Folds) -> Folds:
    parts = [values_digest(part) for part in (folds.labels, folds.groups, folds.times)]
    return replace(folds, key=digest(folds.kind, parts))
