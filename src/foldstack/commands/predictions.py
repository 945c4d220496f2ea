"""Saving and loading predictions from Python, for models that are trained elsewhere."""

import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.competition.loading import load_competition
from foldstack.core.errors import InputError
from foldstack.core.file_log import not_recording
from foldstack.core.folder import Folder
from foldstack.folds.fold_file import ensure_folds
from foldstack.store.predictions import Predictions, read_one, read_predictions, write_predictions
from foldstack.store.results import Result, install, record_loaded


def load_predictions(folder: str | Path | Folder | None = None) -> Predictions:
    """Everything that the stack would read, in the row order of the competition's train and test.

    Args:
        folder: The competition's folder. By default the one above the script, or the working directory.
    """
    competition = load_competition(folder)
    folds = ensure_folds(competition)
    with not_recording():
        saved = read_predictions(competition, folds)
    record_loaded(competition.folder, saved.names)
    return saved


@not_recording()
def save_predictions(name: str, oof: Any, test: Any, folder: str | Path | Folder | None = None) -> Path:
    """Save external predictions for the stack, and return their folder.

    Args:
        name: That of their folder in oof/.
        oof: Out-of-fold predictions: a table with the id column, or else anything in the order of train.
        test: Test predictions, likewise.
        folder: The competition's folder. By default the one above the script, or the working directory.
    """
    competition = load_competition(folder)
    home, folds = competition.folder, ensure_folds(competition)
    if not re.fullmatch(r"\w[\w .+-]*", name) or (home.oof / name).is_file():
        raise InputError(f"{name!r} cannot name a folder in oof/. Use letters, digits, spaces and . _ + -")
    directory = home.oof / name
    if (directory / "run.json").exists():
        raise InputError(f"{directory} belongs to a model script. Save these predictions under another name.")
    with tempfile.TemporaryDirectory(dir=home.oof, prefix=".saving-") as scratch:
        draft = Path(scratch, name)
        draft.mkdir()
        _table(competition, "oof", oof, competition.train_ids).to_parquet(draft / "oof.parquet", index=False)
        _table(competition, "test", test, competition.test_ids).to_parquet(draft / "test.parquet", index=False)
        try:
            write_predictions(draft, competition, *read_one(competition, folds, Result(name, draft, None, None)))
        except InputError as fault:
            raise InputError(f"The predictions for {name!r} were not saved: {fault}") from None
        install(home, name, draft)
    return directory


def _table(competition: Competition, part: str, given: Any, ids: pd.Index) -> pd.DataFrame:
    id_column, target = competition.id_column, competition.target
    named = isinstance(given, pd.DataFrame) and not isinstance(given.columns, pd.RangeIndex)
    table = pd.DataFrame(given).rename(columns=str)
    table = table.reset_index(drop=table.index.name != id_column)
    if id_column not in table:
        if len(table) != len(ids):
            raise InputError(
                f"{part} has {len(table):,} rows, not {len(ids):,}. Add an {id_column!r} column to join on."
            )
        for names in (target.outputs, target.classes):
            if not named and table.shape[1] == len(names):
                table, named = table.set_axis(list(names), axis=1), True
        table.insert(0, id_column, np.asarray(ids))
    return table
