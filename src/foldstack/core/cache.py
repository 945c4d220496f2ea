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
    """The value in `path`, computed first if it is missing, damaged or stale."""
    return cached_with_fingerprint(folder, path, inputs, compute)[1]


def cached_with_fingerprint(
    folder: Folder, path: Path, inputs: Fingerprint, compute: Callable[[], T]
) -> tuple[Fingerprint, T]:
    """The fingerprint is `inputs` and the files that `compute` read. Of several processes, only the first computes."""
    with not_recording():
        entry = load_if_current(folder, path, inputs)
        if entry is None:
            with locked(path.with_suffix(".lock")):
                entry = load_if_current(folder, path, inputs) or _compute_and_save(folder, path, inputs, compute)
    record_files(entry[0].files)
    return entry


def load_if_current(folder: Folder, path: Path, inputs: Fingerprint) -> tuple[Fingerprint, Any] | None:
    with suppress(OSError, serialization.UnreadableError, TypeError):  # TypeError: fields of another release
        values, files, value = serialization.load(path)
        saved = Fingerprint(values, files)
        if saved.first_change(folder, inputs) is None:
            return saved, value
    return None


def save(path: Path, fingerprint: Fingerprint, value: object) -> None:
    serialization.dump((fingerprint.values, fingerprint.files, value), path)


def _compute_and_save(
    folder: Folder, path: Path, inputs: Fingerprint, compute: Callable[[], T]
) -> tuple[Fingerprint, T]:
    log = FileLog(folder)
    with recording(log):
        value = compute()
    fingerprint = inputs.with_files(log.files)
    with suppress(OSError):  # a full disk costs only the time to compute it again
        save(path, fingerprint, value)
    return fingerprint, value
