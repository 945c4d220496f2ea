"""Removing what no result needs any more, so that weeks of edits do not fill the disk."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from foldstack.core.folder import Folder
from foldstack.store.results import Result

HOUR = 3600
IN_USE = 12 * HOUR  # anything touched since then may belong to a run beside this one
WORTH_RESUMING = 14 * 24 * HOUR


def tidy(folder: Folder, results: list[Result]) -> None:
    """All of it can be rebuilt; predictions and the history are never touched."""
    needed = {(result.record or {}).get("features_key") for result in results}
    for path in folder.fitted_features.glob("*"):
        if path.stem not in needed:
            _remove_if_older(path, IN_USE)
    for path in (folder.cache / "folds").glob("*"):
        _remove_if_older(path, IN_USE if path.stem.partition("-")[0] not in needed else WORTH_RESUMING)
    for path in folder.unfinished.glob("*"):
        _remove_if_older(path, WORTH_RESUMING)


def _remove_if_older(path: Path, seconds: float) -> None:
    with suppress(OSError):
        if time.time() - path.stat().st_mtime > seconds:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
