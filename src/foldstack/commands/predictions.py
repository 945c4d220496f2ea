"""Saving and loading predictions from Python, for models that are trained elsewhere."""

import re
import tempfile
from pathlib import Path
from typing import Any

from foldstack.competition.loading import load_competition
from foldstack.core.errors import InputError
from foldstack.core.file_log import not_recording
from foldstack.core.folder import Folder
from foldstack.folds.fold_file import ensure_folds
from foldstack.store.external import with_ids
from foldstack.store.predictions import PredictionReader, Predictions, read_predictions, write_predictions
from foldstack.store.records import RECORD_FILE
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
    """Add a model that was trained elsewhere to the stack, and return its folder.

    Args:
        name: That of its folder in oof/. Earlier predictions of that name go to the history.
        oof: Its out-of-fold predictions. A table with the id column is joined on it; anything else is in train's order.
        test: Its test predictions, likewise.
        folder: The competition's folder. By default the one above the script, or the working directory.
    """
    competition = load_competition(folder)
    home, folds = competition.folder, ensure_folds(competition)
    if not re.fullmatch(r"\w[\w .+-]*", name) or (home.oof / name).is_file():
        raise InputError(f"{name!r} cannot name a folder in oof/. Use letters, digits, spaces and . _ + -")
    directory = home.oof / name
    if (directory / RECORD_FILE).exists():
        raise InputError(f"{directory} belongs to a model script. Save these predictions under another name.")
    with tempfile.TemporaryDirectory(dir=home.oof, prefix=".saving-") as scratch:
        draft = Path(scratch, name)
        draft.mkdir()
        for part, given, ids in (("oof", oof, competition.train_ids), ("test", test, competition.test_ids)):
            with_ids(competition, part, given, ids).to_parquet(draft / f"{part}.parquet", index=False)
        reader = PredictionReader(competition, folds)
        try:
            oof, test = reader.read(Result(name, draft, None, None))
        except InputError as fault:
            raise InputError(f"The predictions for {name!r} were not saved: {fault}") from None
        write_predictions(draft, competition, oof, test, folds if reader.on_our_folds else None)
        install(home, name, draft)
    return directory
