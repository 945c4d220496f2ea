"""The folders under oof/: which are current, and the history of those that no longer are. Standard library only."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.files import digest, file_digest, locked, read_record
from foldstack.core.folder import Folder
from foldstack.store.sources import Sources

if TYPE_CHECKING:
    from foldstack.competition.competition import Competition
    from foldstack.folds.folds import Folds

RECORD = "run.json"


@dataclass(frozen=True)
class Result:
    name: str
    path: Path
    record: dict[str, Any] | None  # None for predictions made elsewhere
    stale: str | None = None
    superseded: bool = False  # stale through an edit, rather than through other data or folds


def list_results(folder: Folder, data_key: str | None, folds_key: str | None) -> list[Result]:
    sources = Sources(folder)
    paths = sorted((path for path in folder.oof.glob("[!.]*") if path.is_dir()), key=lambda path: path.name)
    results = {path.name: _judged(path, path.name, data_key, folds_key, sources) for path in paths}
    while orphans := [result for result in results.values() if not result.stale and _lost_parent(result, results)]:
        for result in orphans:
            reason = f"{_lost_parent(result, results)}, which it builds on, has changed"
            results[result.name] = replace(result, stale=reason, superseded=True)
    return list(results.values())


def current_results(competition: "Competition", folds: "Folds") -> list[Result]:
    """The same, once those that an edit superseded have gone to the history."""
    folder = competition.folder
    with locked(_lock(folder)):
        results = list_results(folder, competition.key, folds.key)
        for result in results:
            if result.superseded:
                say(f"{result.name}: {result.stale}; its result moves to {folder.history.relative_to(folder.root)}.")
                _retire(folder, result.path)
    return [result for result in results if not result.superseded]


def result_identity(path: Path) -> str | None:
    """What a model that builds on this result must find unchanged."""
    if (path / RECORD).exists():
        return _fingerprint(path)
    return digest([file_digest(file) for file in sorted(path.glob("*.*")) if file.is_file()]) if path.is_dir() else None


def install(folder: Folder, name: str, finished: Path) -> None:
    """Make a finished folder oof/NAME in one step. What was there goes to the history."""
    with locked(_lock(folder)):
        if (folder.oof / name).exists():
            _retire(folder, folder.oof / name)
        finished.rename(folder.oof / name)


def find_or_restore(folder: Folder, name: str, fingerprint: str) -> bool:
    """Whether oof/NAME now has this fingerprint. Undoing an edit brings its result back untrained."""
    if _fingerprint(folder.oof / name) == fingerprint:
        return True
    earlier = folder.history / name
    for path in sorted(earlier.iterdir(), reverse=True) if earlier.is_dir() else ():
        if _fingerprint(path) == fingerprint:
            install(folder, name, path)
            say(f"{name}: restored from the history.")
            return True
    return False


def restore_variants(competition: "Competition", folds: "Folds") -> None:
    """Undoing an edit also brings back what the planner had derived from that script."""
    folder, sources = competition.folder, Sources(competition.folder)
    for path in sorted(folder.history.glob(f"*/*/{RECORD}"), reverse=True):
        name = path.parent.parent.name
        result = _judged(path.parent, name, competition.key, folds.key, sources)
        is_variant = result.record and result.record.get("derived") and sources.find(result.record["script"])
        if is_variant and not result.stale and not (folder.oof / name).exists():
            install(folder, name, path.parent)


def _judged(path: Path, name: str, data_key: str | None, folds_key: str | None, sources: Sources) -> Result:
    if not (path / RECORD).exists():
        return Result(name, path, None)
    try:
        record = read_record(path / RECORD)
    except InputError as fault:
        return Result(name, path, {}, str(fault))
    if "fingerprint" not in record:  # a run.json of someone else's making
        return Result(name, path, None)
    if data_key not in (None, record.get("data_key")):
        return Result(name, path, record, "it was made for other rows, targets or weights")
    if folds_key not in (None, record.get("folds_key")):
        return Result(name, path, record, "it was made on other folds")
    if record.get("name") != name:  # copied or renamed in order to keep it
        return Result(name, path, record)
    script = sources.find(record["script"]) if record.get("script") else None
    now, then = sources.of(script), record.get("sources", {})
    if changed := [source for source in now if now[source] != then.get(source)]:
        return Result(name, path, record, f"{changed[-1]} has changed", superseded=True)
    return Result(name, path, record)


def _lost_parent(result: Result, results: dict[str, Result]) -> str | None:
    for name, identity in (result.record or {}).get("parents", {}).items():
        if name not in results or results[name].stale or result_identity(results[name].path) != identity:
            return str(name)
    return None


def _fingerprint(path: Path) -> str | None:
    """None unless the result is whole."""
    try:
        whole = (path / "oof.parquet").exists() and (path / "test.parquet").exists()
        return read_record(path / RECORD).get("fingerprint") if whole else None
    except (FileNotFoundError, NotADirectoryError, InputError):
        return None


def _retire(folder: Folder, path: Path) -> None:
    destination = folder.history / path.name / f"{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns() % 10**9:09}"
    destination.parent.mkdir(parents=True, exist_ok=True)
    path.rename(destination)


def _lock(folder: Folder) -> Path:
    return folder.cache / "results.lock"
