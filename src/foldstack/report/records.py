"""Reading the saved records for display. One that is missing or damaged is only left out."""

import math
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from foldstack.core.errors import InputError
from foldstack.core.files import digest, read_record, stamp
from foldstack.core.folder import Folder

Record = dict[str, Any]


def record_or_empty(path: Path) -> Record:
    try:
        return read_record(path)
    except (OSError, InputError):
        return {}


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def created(record: Record) -> int:
    """In whole seconds since 1970; 0 when the record does not say."""
    try:
        return int(datetime.fromisoformat(record["created"]).timestamp())
    except (KeyError, TypeError, ValueError):
        return 0


def title(folder: Folder) -> str:
    return folder.root.name.lstrip(".") or "competition"


def model_paths(folder: Folder) -> list[Path]:
    return sorted(folder.oof.glob("[!.]*/run.json"))


def superseded_paths(folder: Folder) -> list[Path]:
    return sorted(folder.history.glob("*/*/run.json"))


def tuning_paths(folder: Folder) -> list[Path]:
    return sorted(folder.studies.glob("[!.]*.json"))


def submission_paths(folder: Folder) -> list[Path]:
    return sorted(folder.earlier_submissions.glob("[!.]*.json"))


def records_key(folder: Folder) -> str | None:
    """Changes with any record and with the folder's place, without reading one. None when there are none."""
    paths = [*model_paths(folder), *superseded_paths(folder), *tuning_paths(folder), *submission_paths(folder)]
    stamps = []
    for path in (*paths, folder.leaderboard):
        with suppress(FileNotFoundError):  # a run may be moving it
            stamps.append((str(path), stamp(path)))
    return digest(stamps) if stamps else None


def submissions(folder: Folder) -> list[Record]:
    """Every submission's record, oldest first, with its file and its leaderboard scores."""
    board = record_or_empty(folder.leaderboard).get("scores", {})
    found = []
    for path in submission_paths(folder):
        if record := record_or_empty(path):
            scores = board.get(record.get("id"), {})
            file = str(path.with_suffix(".csv").relative_to(folder.root))
            found.append(record | {"file": file, "public": scores.get("public"), "private": scores.get("private")})
    return sorted(found, key=created)


def importances(directory: Path) -> dict[str, float]:
    """A model's shares by original column, largest first."""
    shares = record_or_empty(directory / "importances.json").get("importances") or {}
    return largest_first({name: share for name, share in shares.items() if is_number(share)})


def curves(directory: Path) -> list[list[float]]:
    """A model's validation loss per fold and step."""
    found = record_or_empty(directory / "curves.json").get("curves") or []
    return [[loss if is_number(loss) else math.nan for loss in curve] for curve in found if curve]


def scored_trials(record: Record) -> list[Record]:
    """Those that ran on every fold."""
    trials = record.get("trials") or []
    return [trial for trial in trials if is_number(trial.get("value")) and trial.get("state", "COMPLETE") == "COMPLETE"]


def largest_first(values: dict[str, float], count: int | None = None) -> dict[str, float]:
    return dict(sorted(values.items(), key=lambda item: -abs(item[1]))[:count])
