"""Going back to an earlier submission."""

from pathlib import Path

from foldstack.core.console import say
from foldstack.core.errors import InputError, listed
from foldstack.core.files import locked
from foldstack.core.folder import Folder
from foldstack.core.user_code import find_folder
from foldstack.store.results import list_results
from foldstack.store.snapshots import restore_snapshot
from foldstack.store.submissions import find_submission


def restore(name: str, folder: str | Path | Folder | None = None) -> str:
    """Put the scripts, features, settings, folds and results back as they were for a submission, with that submission.

    What is there now is kept first, so a restore can be undone.

    Args:
        name: The submission's name or id, or the name that an earlier restore returned.
        folder: The competition's folder. By default the working directory.

    Returns:
        The name under which the present state was kept.
    """
    home = find_folder(folder)
    is_backup = name in {path.name for path in home.backups.glob("[!.]*")}
    snapshot = home.backups / name if is_backup else find_submission(home, name).snapshot
    if snapshot is None:
        raise InputError(f"The code behind {name} was not kept; its file is {find_submission(home, name).path}.")
    with locked(home.stack_lock):
        backup, lost = restore_snapshot(home, snapshot)
    say(f"Restored {name}. To get back what was here, edits included: foldstack restore {backup.name}")
    if lost:
        say(f"The predictions of {listed(lost)} have been deleted since. `foldstack run` trains those with a script.")
    for result in list_results(home):
        if result.stale:
            say(f"{result.name} is stale: {result.stale}.")
    return backup.name
