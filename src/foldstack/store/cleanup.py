"""Removing what no result needs any more, so that weeks of edits do not fill the disk."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from foldstack.core.folder import Folder
from foldstack.store.results import Result, read_run_record

HOUR = 3600
IN_USE = 12 * HOUR  # anything touched since then may belong to a run beside this one
WORTH_RESUMING = 14 * 24 * HOUR


def clean_up(folder: Folder, results: list[Result]) -> None:
    """All of it can be rebuilt; predictions, models and the history are never touched."""
    # An external result may be a copy that was set aside, which can still predict.
    records = (result.record or read_run_record(folder, result.path) for result in results)
    needed = {record.features_key for record in records if record}
    for path in folder.fitted_features.glob("*"):
        if path.name.partition(".")[0] not in needed:
            _remove_if_older(path, IN_USE)
    for path in folder.fold_features.glob("*"):
        _remove_if_older(path, WORTH_RESUMING if path.name.partition("-")[0] in needed else IN_USE)
    for directory in (folder.unfinished, folder.cache / "datasets", folder.cache / "digests"):
        for path in directory.glob("*"):
            _remove_if_older(path, WORTH_RESUMING)


def _remove_if_older(path: Path, seconds: float) -> None:
    with suppress(OSError):
        if time.time() - path.lstat().st_mtime <= seconds:
            return
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
