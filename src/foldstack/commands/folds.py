"""The first stage, as 01_folds.py calls it."""

from pathlib import Path

from foldstack.competition.loading import load_competition
from foldstack.core.console import say
from foldstack.core.folder import Folder
from foldstack.core.scripts import stage
from foldstack.folds.fold_file import ensure_folds, update_folds
from foldstack.folds.folds import Folds, Split


@stage
def make_folds(split: Split | None = None, folder: str | Path | Folder | None = None) -> Folds:
    """Write oof/folds.csv, unless it is current or your own, and return the folds.

    Args:
        split: The kind of split. By default the folds mirror the test set.
        folder: The competition's folder. By default the one above the script, or the working directory.
    """
    competition = load_competition(folder)
    say(competition.describe())
    return update_folds(competition, split)


def load_folds(folder: str | Path | Folder | None = None) -> Folds:
    """The folds that the models share, made first if there are none.

    Args:
        folder: The competition's folder. By default the one above the script, or the working directory.

    Returns:
        Folds whose `labels` has each training row's fold (-1 for a row that is never scored), and whose
        `split(fold)` gives the positions of that fold's training and validation rows. `splits()` lists them all,
        for scikit-learn's `cv=`.
    """
    return ensure_folds(load_competition(folder))
