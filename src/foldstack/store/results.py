"""The folders under oof/: which are current, and the history of those that no longer are.

It imports no data library for as long as the input files are unchanged.
"""

import sys
import time
from contextlib import AbstractContextManager, redirect_stdout
from dataclasses import dataclass, replace
from glob import escape
from pathlib import Path
from typing import TYPE_CHECKING

from foldstack.competition.keys import known_keys
from foldstack.competition.settings import read_settings
from foldstack.core.console import say
from foldstack.core.errors import InputError, NewerFormatError
from foldstack.core.file_log import record_files
from foldstack.core.files import (
    FORMAT,
    digest,
    file_digest,
    locked,
    read_record,
    read_record_or_empty,
    stamp,
    write_record,
)
from foldstack.core.fingerprint import (
    GLOB,
    LISTING,
    MEMO_BYTES,
    Change,
    Files,
    Fingerprint,
    content_digest,
    files_now,
    fingerprint_of,
)
from foldstack.core.folder import Folder
from foldstack.store.migration.records import is_own_format_1_result, upgrade_run_record
from foldstack.store.records import MODELS_DIRECTORY, PREDICTION_FILES, RECORD_FILE, RunRecord

if TYPE_CHECKING:
    from foldstack.competition.competition import Competition
    from foldstack.folds.folds import Folds

# Such a result stays where it is, left out of the stack, until those settings come back or a new result replaces it.
OTHER_SETTINGS = {
    "data": "it was made for other rows, targets or weights",
    "folds": "it was made on other folds",
    "seed": "it was made with another seed",
}
ALL_RESULTS = f"{LISTING}oof"


@dataclass(frozen=True)
class Result:
    """One folder of predictions."""

    name: str
    path: Path
    record: RunRecord | None  # None for external predictions, and when the record is damaged
    stale: str | None = None  # why it cannot be stacked
    superseded: bool = False  # stale through an edit or damage, so it belongs in the history

    @property
    def is_external(self) -> bool:
        return self.record is None and self.stale is None


def shared_inputs(competition: "Competition", folds: "Folds") -> Fingerprint:
    """What every result depends on."""
    return fingerprint_of(data=competition.key, folds=folds.key, seed=str(competition.settings.seed))


@dataclass(frozen=True)
class PresentState:
    """What a command that has not loaded the data can know."""

    shared: Fingerprint  # as from `shared_inputs`, without the values that are unknown
    metric: str | None = None
    metric_key: str | None = None
    greater_is_better: bool | None = None
    unchecked: str | None = None  # why some are unknown

    @classmethod
    def of(cls, competition: "Competition", folds: "Folds") -> "PresentState":
        metric = competition.metric
        return cls(shared_inputs(competition, folds), metric.name, metric.key, metric.greater_is_better)


def present_state(folder: Folder) -> PresentState:
    """It reads the data only if the input, the settings or the folds have changed."""
    values: dict[str, str] = {}
    try:
        seed = values["seed"] = str(read_settings(folder).seed)
        if not folder.folds.exists():
            return PresentState(Fingerprint(values))
        if keys := known_keys(folder):
            shared = fingerprint_of(data=keys.data, folds=keys.folds, seed=seed)
            return PresentState(shared, keys.metric, keys.metric_key, keys.greater_is_better)

        from foldstack.competition.loading import load_competition
        from foldstack.folds.fold_file import ensure_folds

        with redirect_stdout(sys.stderr):  # keeps --json clean
            competition = load_competition(folder)
            values = {"data": competition.key} | values
            return PresentState.of(competition, ensure_folds(competition))
    except InputError as mistake:
        return PresentState(Fingerprint(values), unchecked=str(mistake))


def prediction_files(folder: Folder, name: str) -> Files:
    """What a model that builds on this result depends on."""
    return files_now(folder, (f"{GLOB}oof/{escape(name)}/{part}.*" for part in ("oof", "test")))


def record_loaded(folder: Folder, names: list[str]) -> None:
    """The competitor's code has loaded every prediction, so what it makes depends on them, and on which there are."""
    record_files(files_now(folder, [ALL_RESULTS]))
    for name in names:
        record_files(prediction_files(folder, name))


def without_own_result(files: Files, name: str) -> Files:
    """A script that loads every prediction also loads its own earlier ones, which must not outdate its next."""
    own = (f"{GLOB}oof/{escape(name)}/", f"oof/{name}/")
    return {file: content for file, content in files.items() if file != ALL_RESULTS and not file.startswith(own)}


def list_results(folder: Folder, shared: Fingerprint | None = None) -> list[Result]:
    """Every folder in oof/, by name. Nothing is moved."""
    shared = shared or present_state(folder).shared
    paths = sorted((path for path in folder.oof.glob("[!.]*") if path.is_dir()), key=lambda path: path.name)
    results = {path.name: _examine(folder, path, shared) for path in paths}
    while orphans := _with_stale_parents(results):
        results |= orphans
    return list(results.values())


def list_history(folder: Folder) -> list[Result]:
    """The trained results that were superseded, oldest first for each name."""
    found = []
    for path in sorted(folder.history.glob(f"*/*/{RECORD_FILE}")):
        if record := read_run_record(folder, path.parent):
            found.append(Result(path.parent.parent.name, path.parent, record, "it was superseded", superseded=True))
    return found


def current_results(competition: "Competition", folds: "Folds") -> list[Result]:
    """`list_results`, once superseded results have gone to the history and any that are current again are back."""
    folder, shared = competition.folder, shared_inputs(competition, folds)
    with _lock(folder):
        folder.note_shipped_in_use()
        results = list_results(folder, shared)
        _claim(folder, results)
        for reason in dict.fromkeys(result.stale for result in results if result.superseded):
            names = [result.name for result in results if result.superseded and result.stale == reason]
            _move_all_to_history(folder, names, reason)
        results = [result for result in results if not result.superseded]
        while _restore_any(folder, shared, results):  # one that is back may be the parent of another
            results = list_results(folder, shared)
    return results


def find_or_restore(folder: Folder, name: str, inputs: Fingerprint) -> RunRecord | None:
    """The record of oof/NAME if it was made from these inputs, or can be brought back from the history."""
    with _lock(folder):
        record = _matching(folder, folder.oof / name, name, inputs)
        if record is None and _restore(folder, name, inputs):
            record = read_run_record(folder, folder.oof / name)
        return record


def install(folder: Folder, name: str, finished: Path, is_external: bool = False) -> None:
    """Make a finished folder oof/NAME in one step. What was there goes to the history."""
    with _lock(folder):
        _install(folder, name, finished)
        if is_external:  # although it has a record
            (folder.installed / name).unlink(missing_ok=True)


def set_aside(folder: Folder, keep: set[str], retrain: set[str]) -> None:
    """Move all other results to the history. None that is current there comes back unasked, as if it were deleted."""
    with _lock(folder):
        shared = present_state(folder).shared
        if others := [result.name for result in list_results(folder, shared) if result.name not in keep]:
            _move_all_to_history(folder, others)
        for earlier in folder.history.glob("*/"):
            is_current = any(_matching(folder, path, earlier.name, shared) for path in earlier.iterdir())
            if earlier.name not in keep and (is_current or earlier.name in retrain):
                write_record(folder.installed / earlier.name, {})


def predictions_digest(folder: Folder, path: Path) -> str:
    """Identifies the predictions in a result's folder, wherever that has moved. A large file is not read."""
    files = sorted(file for part in ("oof", "test") for file in path.glob(f"{part}.*"))
    if record := read_run_record(folder, path):
        return digest(record.fingerprint, record.created, [file.stat().st_size for file in files])
    return digest([stamp(file)[:3] if file.stat().st_size > MEMO_BYTES else file_digest(file) for file in files])


def is_whole(folder: Folder, path: Path) -> bool:
    """Whether every file of a result is there and undamaged."""
    record = read_run_record(folder, path)
    return record is None or (
        all((path / name).exists() for name in record.outputs) and not _damage(folder, path, record)
    )


def was_deleted(folder: Folder, name: str) -> bool:
    """Whether the competitor removed oof/NAME, which asks for a fresh start."""
    return (folder.installed / name).exists() and not (folder.oof / name).exists()


def read_run_record(folder: Folder, path: Path) -> RunRecord | None:
    """The record in a result's folder, in the present format; None if there is none of ours, or it is damaged."""
    try:
        stored = upgrade_run_record(folder, path, read_record(path / RECORD_FILE))
        return RunRecord.from_dict(stored)
    except (OSError, InputError, KeyError, TypeError, AttributeError):
        return None


def checksum(folder: Folder, path: Path) -> str:
    """For RunRecord.outputs. Models are too large to hash at every command, and check themselves when loaded."""
    return str(path.stat().st_size) if path.parent.name == MODELS_DIRECTORY else content_digest(folder, path)


def _examine(folder: Folder, path: Path, shared: Fingerprint) -> Result:
    name, record = path.name, read_run_record(folder, path)
    if record is None:
        return _without_record(folder, path)
    is_ours = record.name == name and _was_trained_here(folder, record)
    changes = record.inputs.changes(folder, shared)
    for change in changes:
        if not change.is_file and (is_ours or change.name != "seed"):
            return Result(name, path, record, OTHER_SETTINGS[change.name])
    reason = _explain(changes[0], record) if changes else _damage(folder, path, record, PREDICTION_FILES)
    if is_ours:
        return Result(name, path, record, reason, superseded=reason is not None)
    # A teammate's result, or a copy that was set aside, counts as ours only if our script would make the same.
    is_the_same_as_ours = record.name == name and record.script is not None and reason is None
    return Result(name, path, record if is_the_same_as_ours else None)


def _without_record(folder: Folder, path: Path) -> Result:
    try:
        is_damaged = "fingerprint" in read_record(path / RECORD_FILE)  # or else it is someone else's run.json
    except OSError:
        is_damaged = False
    except InputError as fault:
        if isinstance(fault, NewerFormatError) or not (folder.installed / path.name).exists():
            return Result(path.name, path, None, str(fault).rstrip("."))
        is_damaged = True
    if is_damaged and (folder.installed / path.name).exists():
        return Result(path.name, path, None, f"its {RECORD_FILE} is damaged", superseded=True)
    noted = read_record_or_empty(folder.script_note(path.name)).get("files", {})
    if noted and not folder.script(path.name) and prediction_files(folder, path.name).items() <= noted.items():
        return Result(path.name, path, None, "the script was deleted", superseded=True)
    return Result(path.name, path, None)


def parent_of_change(change: Change, record: RunRecord) -> str | None:
    """The model that it builds on, if the change is to that one's predictions."""
    return next((name for name in record.parents if change.name.startswith(f"{GLOB}oof/{escape(name)}/")), None)


def _explain(change: Change, record: RunRecord) -> str:
    parent = parent_of_change(change, record)
    return f"{parent}, which it builds on, has changed" if parent else str(change)


def _damage(folder: Folder, path: Path, record: RunRecord, required: tuple[str, ...] | None = None) -> str | None:
    """Among the `required` files; by default among all, except that the models may all have been deleted for room."""
    for name in required or record.outputs:
        file, expected = path / name, record.outputs.get(name)
        if not file.exists():
            if name in PREDICTION_FILES or any((path / model).exists() for model in record.model_files):
                return f"its {name} is gone"
        elif expected and checksum(folder, file) != expected:
            return f"its {name} is damaged or was edited"
    return None


def _with_stale_parents(results: dict[str, Result]) -> dict[str, Result]:
    orphans = {}
    for name, result in results.items():
        parents = result.record.parents if result.record and not result.stale else ()
        if stale := [parent for parent in parents if parent in results and results[parent].stale]:
            orphans[name] = replace(result, stale=f"{stale[0]}, which it builds on, has changed", superseded=True)
    return orphans


def _was_trained_here(folder: Folder, record: RunRecord) -> bool:
    if not folder.installed.exists():
        return is_own_format_1_result(folder, record)
    note = folder.installed / record.name
    return note.exists() and read_record_or_empty(note).get("fingerprint", record.fingerprint) == record.fingerprint


def _claim(folder: Folder, results: list[Result]) -> None:
    """Note as ours those that have no note yet: results of format 1, and a teammate's that equal ours."""
    ours = [
        (result, record)
        for result in results
        if (record := result.record) and record.name == result.name
        if not result.stale or _was_trained_here(folder, record)
    ]
    folder.installed.mkdir(parents=True, exist_ok=True)
    for result, record in ours:
        if read_record_or_empty(folder.installed / result.name).get("fingerprint") != record.fingerprint:
            write_record(folder.installed / result.name, {"fingerprint": record.fingerprint})
        if not result.stale and read_record_or_empty(result.path / RECORD_FILE).get("format") != FORMAT:
            write_record(result.path / RECORD_FILE, record.to_dict())


def _matching(folder: Folder, path: Path, name: str, inputs: Fingerprint) -> RunRecord | None:
    record = read_run_record(folder, path)
    if record is None or record.name != name or record.inputs.first_change(folder, inputs):
        return None
    return None if _damage(folder, path, record) else record


def _restore_any(folder: Folder, shared: Fingerprint, results: list[Result]) -> bool:
    current = {result.name for result in results if not result.stale}
    names = sorted(path.name for path in folder.history.glob("*") if path.is_dir())
    restored = [name for name in names if name not in current and _restore(folder, name, shared)]
    return bool(restored)


def _restore(folder: Folder, name: str, inputs: Fingerprint) -> bool:
    earlier = folder.history / name
    if was_deleted(folder, name) or not earlier.is_dir():
        return False
    for path in sorted(earlier.iterdir(), reverse=True):
        if _matching(folder, path, name, inputs):
            _install(folder, name, path)
            say(f"{name}: restored from the history.")
            return True
    return False


def _install(folder: Folder, name: str, finished: Path) -> None:
    destination, record = folder.oof / name, read_run_record(folder, finished)
    if not folder.installed.exists():
        _claim(folder, list_results(folder, Fingerprint()))
    if destination.exists():
        replaced = read_run_record(folder, destination)
        if not (replaced and _was_trained_here(folder, replaced)):
            say(f"{name}: the predictions that were in oof/{name} move to {folder.history.relative_to(folder.root)}.")
        _move_to_history(folder, name)
    # The note comes first: a crash in between then costs a fresh start, rather than disowning the result.
    if record:
        write_record(folder.installed / name, {"fingerprint": record.fingerprint})
    else:
        (folder.installed / name).unlink(missing_ok=True)
    finished.rename(destination)


def _move_all_to_history(folder: Folder, names: list[str], reason: str | None = None) -> None:
    """With one line on the console."""
    why = f"{reason}; " if reason else ""
    what = "its result moves" if len(names) == 1 else "their results move"
    say(f"{', '.join(names)}: {why}{what} to {folder.history.relative_to(folder.root)}.")
    for name in names:
        _move_to_history(folder, name)


def _move_to_history(folder: Folder, name: str) -> None:
    now = time.time_ns()
    moment = f"{time.strftime('%Y%m%d-%H%M%S', time.localtime(now // 10**9))}-{now % 10**9:09}"
    (folder.history / name).mkdir(parents=True, exist_ok=True)
    (folder.oof / name).rename(folder.history / name / moment)
    (folder.installed / name).unlink(missing_ok=True)


def _lock(folder: Folder) -> AbstractContextManager[None]:
    return locked(folder.cache / "results.lock")
