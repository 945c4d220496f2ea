"""The code, settings, folds and results behind each submission, and putting them back.

A snapshot is a directory laid out like the competition's folder. Results are large and stay in oof/ or its history, so
it only lists them; that of a named submission also copies them, and outlives their deletion.
"""

import re
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from foldstack.competition.settings import read_settings
from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.files import read_record_or_empty, write_bytes, write_record
from foldstack.core.fingerprint import Fingerprint
from foldstack.core.folder import PACKAGE, Folder
from foldstack.store.results import Result, install, is_whole, list_results, predictions_digest, set_aside
from foldstack.store.submissions import SubmissionRecord, history_file

MANIFEST = "snapshot.json"
MAX_SIDE_FILE_BYTES = 1_000_000  # of one that the code reads, such as a file of parameters


def check_name(name: str | None) -> None:
    if name is not None and not re.fullmatch(r"\w[\w.+-]{0,99}", str(name)):
        raise InputError(f"{name!r} cannot name a submission. Use letters, digits and . _ + -")


def snapshot_submission(folder: Folder, record: SubmissionRecord, results: list[Result]) -> None:
    """Beside the submission's copy in the history."""
    copy = history_file(folder, record.id)
    if copy:
        _write(folder, copy.with_suffix(""), results, record)


def name_submission(folder: Folder, name: str | None, record: SubmissionRecord, results: list[Result]) -> None:
    if name is None:
        return
    directory = folder.named_submissions / str(name)
    taken_by = read_record_or_empty(Folder(directory).submission_record).get("id", record.id)
    if taken_by != record.id:
        raise InputError(f"The name {name!r} belongs to another submission. Choose another, or delete {directory}.")
    _write(folder, directory, results, record, copies_results=True)
    say(f"Kept as {name}, with its code and results. To come back to it: foldstack restore {name}")


def restore_snapshot(folder: Folder, snapshot: Path) -> tuple[Path, list[str]]:
    """Returns the snapshot that holds what was there before, and the results that could not be found."""
    manifest = read_record_or_empty(snapshot / MANIFEST)
    files, wanted = manifest.get("files", []), manifest.get("results", {})
    has_its_files = all((snapshot / name).is_file() for name in files)
    if not (manifest and has_its_files and all(map(_is_inside, [*files, *wanted]))):
        raise InputError(f"{snapshot} is damaged, so nothing was restored.")

    present = list_results(folder, Fingerprint())  # runs none of the present code, which may be broken
    backup = folder.backups / f"before-{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns() // 10**6 % 1000:03}"
    _write(folder, backup, present, None, also=files)

    for path in _own_files(folder):
        path.unlink()
    for name in files:
        write_bytes(folder.root / name, (snapshot / name).read_bytes())
    lost = [
        name for name in wanted if not _bring_back(folder, snapshot, name, wanted[name], name in manifest["external"])
    ]
    set_aside(folder, keep=set(wanted) - set(lost), retrain=set(lost))
    return backup, lost


def _write(
    folder: Folder,
    directory: Path,
    results: list[Result],
    record: SubmissionRecord | None,
    copies_results: bool = False,
    also: Iterable[str] = (),
) -> None:
    paths = {*_own_files(folder), *_side_files(folder, results, record), *(folder.root / name for name in also)}
    names = sorted(path.relative_to(folder.root).as_posix() for path in paths if path.is_file())
    directory.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".saving-", dir=directory.parent) as scratch:
        draft = Path(scratch, "snapshot")
        for name in names:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder.root / name, draft / name)
        for result in results if copies_results else ():
            shutil.copytree(result.path, Folder(draft).oof / result.name)
        digests = {result.name: predictions_digest(folder, result.path) for result in results}
        external = [result.name for result in results if result.is_external]
        write_record(draft / MANIFEST, {"files": names, "results": digests, "external": external})
        if directory.exists():
            directory.rename(Path(scratch, "replaced"))
        draft.rename(directory)


def _own_files(folder: Folder) -> list[Path]:
    """Those that a restore replaces as a whole."""
    code = [path for path in folder.src.rglob("*.py") if path.relative_to(folder.src).parts[0] != PACKAGE.name]
    state = [folder.settings, folder.folds, folder.folds.with_suffix(".json"), folder.plan, folder.shipped_in_use]
    submission = [folder.submission, folder.submission_record, folder.fitted_stack, folder.stack_oof]
    return [path for path in (*code, *state, *submission) if path.is_file()]


def _side_files(folder: Folder, results: list[Result], record: SubmissionRecord | None) -> list[Path]:
    read = {name for result in results if result.record for name in result.record.inputs.files}
    with suppress(InputError):  # a restore may be the way out of broken settings
        if isinstance(fold_file := read_settings(folder).folds, str):
            read.add(fold_file)
    read.update(record.inputs.files if record and record.inputs else ())
    paths = [folder.root / name for name in read if _is_inside(name) and not name.startswith("oof/")]
    return [path for path in paths if path.is_file() and path.stat().st_size <= MAX_SIDE_FILE_BYTES]


def _is_inside(name: str) -> bool:
    """In the competition's folder, and not in input/, which is never written to."""
    parts = Path(name).parts
    return not Path(name).is_absolute() and ".." not in parts and parts[0] != "input"


def _bring_back(folder: Folder, snapshot: Path, name: str, digest: str, is_external: bool) -> bool:
    present, copy = folder.oof / name, Folder(snapshot).oof / name
    places = [present, *sorted(folder.history.joinpath(name).glob("*"), reverse=True), copy]
    found = [path for path in places if path.is_dir() and predictions_digest(folder, path) == digest]
    if not found:
        return False
    path = next((path for path in found if is_whole(folder, path)), found[0])
    if path == present:
        return True
    if path != copy:
        install(folder, name, path, is_external)
        return True
    with TemporaryDirectory(prefix=".restoring-", dir=folder.oof) as scratch:
        install(folder, name, shutil.copytree(copy, Path(scratch, name)), is_external)
    return True
