"""Values that are costly to compute, kept on disk for as long as their fingerprint is current."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from foldstack.core import serialization
from foldstack.core.file_log import FileLog, not_recording, record_files, recording
from foldstack.core.files import locked
from foldstack.core.fingerprint import Fingerprint
from foldstack.core.folder import Folder

T = TypeVar("T")


def cached(folder: Folder, path: Path, inputs: Fingerprint, compute: Callable[[], T]) -> T:
    """The value in `path`, computed first if it is missing, damaged or stale.

    Files that `compute` reads join its fingerprint. Of several processes, the first computes and the others wait.
    """
    with not_recording():
        entry = _load_if_current(folder, path, inputs)
        if entry is None:
            with locked(path.with_suffix(".lock")):
                entry = _load_if_current(folder, path, inputs) or _compute_and_store(folder, path, inputs, compute)
    fingerprint, value = entry
    record_files(fingerprint.files)
    return value


def _load_if_current(folder: Folder, path: Path, inputs: Fingerprint) -> tuple[Fingerprint, Any] | None:
    with suppress(OSError, serialization.UnreadableError, TypeError):  # TypeError: fields of another release
        values, files, value = serialization.load(path)
        saved = Fingerprint(values, files)
        if saved.first_change(folder, inputs) is None:
            return saved, value
    return None


def _compute_and_store(
    folder: Folder, path: Path, inputs: Fingerprint, compute: Callable[[], T]
) -> tuple[Fingerprint, T]:
    log = FileLog(folder)
    with recording(log):
        value = compute()
    fingerprint = inputs.with_files(log.files)
    with suppress(OSError):  # a full disk costs only the time to compute it again
        serialization.dump((fingerprint.values, fingerprint.files, value), path)
    return fingerprint, value
