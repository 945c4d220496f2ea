"""Saved records as they are displayed. One that is missing or damaged is only left out. Standard library only."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeGuard

from foldstack.core.files import read_record_or_empty
from foldstack.core.folder import Folder
from foldstack.core.provenance import timestamp
from foldstack.store.records import CURVES_FILE, IMPORTANCES_FILE
from foldstack.store.submissions import SubmissionRecord, submission_history, submission_names


@dataclass(frozen=True)
class Submission:
    record: SubmissionRecord
    file: str  # from the competition's folder
    public_score: float | None
    private_score: float | None
    is_current: bool  # it is submissions/submission.csv
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class FinishedTrial:
    number: int
    value: float
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Study:
    name: str
    metric: str
    greater_is_better: bool
    cv_score: float | None
    parameters: dict[str, Any]
    created: str
    trials: list[FinishedTrial]


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and math.isfinite(value)


def competition_name(folder: Folder) -> str:
    return folder.root.name.lstrip(".") or "competition"


def read_submissions(folder: Folder, current: SubmissionRecord | None) -> list[Submission]:
    """Oldest first."""
    leaderboard_scores = read_record_or_empty(folder.leaderboard).get("scores", {})
    ids_by_name, submissions = submission_names(folder), []
    for path, record in submission_history(folder).items():
        file = path.with_suffix(".csv").relative_to(folder.root).as_posix()
        scores = leaderboard_scores.get(record.id, {})
        is_current = current is not None and record.id == current.id
        names = tuple(name for name, its_id in ids_by_name.items() if its_id == record.id)
        submissions.append(Submission(record, file, scores.get("public"), scores.get("private"), is_current, names))
    return submissions


def read_studies(folder: Folder) -> list[Study]:
    """Oldest first."""
    studies = []
    for path in sorted(folder.studies.glob("[!.]*.json")):
        stored = read_record_or_empty(path)
        with suppress(KeyError):
            study = Study(
                name=stored["name"],
                metric=stored["metric"],
                greater_is_better=stored["greater_is_better"],
                cv_score=stored["cv_score"],
                parameters=stored.get("parameters", {}),
                created=stored["created"],
                trials=finished_trials(stored["trials"]),
            )
            studies.append(study)
    return sorted(studies, key=lambda study: timestamp(study.created))


def finished_trials(trials: list[dict[str, Any]]) -> list[FinishedTrial]:
    """Those that ran on every fold."""
    return [
        FinishedTrial(trial["number"], trial["value"], trial.get("parameters") or {})
        for trial in trials
        if is_number(trial.get("value")) and trial.get("state", "COMPLETE") == "COMPLETE"
    ]


def read_importances(directory: Path) -> dict[str, float]:
    """A model's importances, as shares by original column."""
    shares = read_record_or_empty(directory / IMPORTANCES_FILE).get("importances") or {}
    return {name: share for name, share in shares.items() if is_number(share)}


def read_learning_curves(directory: Path) -> tuple[list[list[float]], list[int]]:
    """For each fold, the validation loss at each step, and the number of steps that the model kept."""
    stored = read_record_or_empty(directory / CURVES_FILE)
    curves, steps_kept = [], []
    for curve, steps in zip(stored.get("curves", []), stored.get("rounds", []), strict=False):
        if curve:
            curves.append([loss if is_number(loss) else math.nan for loss in curve])
            steps_kept.append(min(max(steps, 1), len(curve)))
    return curves, steps_kept
