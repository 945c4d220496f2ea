"""What MLflow should hold: one run per saved model, study and submission. Standard library only."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from foldstack.core.files import digest
from foldstack.core.folder import Folder
from foldstack.report import records
from foldstack.report.record_charts import curves_chart, ranked_trials, shares_chart, thinned, trials_chart
from foldstack.report.records import Record, is_number

# Each nested run costs as much to log as a model, and takes a row of the table's first page.
NESTED_TRIALS = {"stack": 5, "tuning": 20}
SINGLE_METRICS = {
    "cv_score": "cv_score",
    "seconds": "seconds",
    "gain": "gain",
    "public": "public_score",
    "private": "private_score",
}


@dataclass
class Details:
    parameters: dict[str, Any]
    metrics: dict[str, dict[int, float]]  # name -> step -> value
    files: dict[str, bytes] = field(default_factory=dict)
    children: list["Run"] = field(default_factory=list)


@dataclass(frozen=True)
class Run:
    key: str  # the same for as long as the result exists
    revision: str  # changes with what can change later, such as a leaderboard score
    name: str
    started: int  # milliseconds
    ended: int
    tags: dict[str, Any]
    details: Callable[[], Details]  # read only for a run that is not logged yet


def runs_on_disk(folder: Folder) -> Iterator[Run]:
    trained, seen = set(), set()
    for state, paths in (("current", records.model_paths(folder)), ("superseded", records.superseded_paths(folder))):
        for path in paths:
            record = records.record_or_empty(path)
            if "fingerprint" not in record:  # damaged, or of someone else's making
                continue
            name = path.parent.name if state == "current" else path.parent.parent.name
            run = _run("model", name, record, partial(_model_details, path.parent, record), state)
            trained.add(name)
            if run.key not in seen:  # a result restored by copying is in both places
                seen.add(run.key)
                yield run
    for record in filter(None, map(records.record_or_empty, records.tuning_paths(folder))):
        yield _run("tuning", f"tune {record.get('name')}", record, partial(_search_details, "tuning", record))
    for record in records.submissions(folder):
        yield _run("stack", "stack", record, partial(_search_details, "stack", record))
    yield from _made_elsewhere(records.record_or_empty(folder.submission_record), trained)


def _made_elsewhere(stack: Record, trained: set[str]) -> Iterator[Run]:
    """Such predictions have no record, only the score that the stack gave them."""
    when = records.created(stack) * 1000
    for name, score in stack.get("model_scores", {}).items():
        if name not in trained:
            record = {"metric": stack["metric"], "cv_score": score}
            yield replace(_run("elsewhere", name, record, partial(_common_details, record)), started=when, ended=when)


def _run(kind: str, name: str, record: Record, details: Callable[[], Details], state: str | None = None) -> Run:
    ended = records.created(record) * 1000
    seconds = record["seconds"] if is_number(record.get("seconds")) else 0
    tags = {
        "kind": kind,
        "state": state,
        "family": record.get("family"),
        "tuned": kind == "tuning" or bool(record.get("tuned")),
        "submission": record.get("file"),
        "mlflow.note.content": record.get("derived"),
        "mlflow.source.type": "LOCAL",
        "mlflow.source.name": record.get("script"),
        "mlflow.source.git.commit": record.get("commit"),
    }
    # A study that is resumed or a model that is scored afresh becomes a new run: parameters cannot change.
    key = digest(kind, name, [record.get(part) for part in ("fingerprint", "id", "created", "metric", "cv_score")])
    revision = digest(state, record.get("public"), record.get("private"))
    return Run(key, revision, name, ended - round(seconds * 1000), ended, tags, details)


def _common_details(record: Record) -> Details:
    """The same names for every kind of run, so that the table sorts and compares them."""
    metrics = {name: {0: float(record[key])} for key, name in SINGLE_METRICS.items() if is_number(record.get(key))}
    if folds := {fold: score for fold, score in enumerate(record.get("fold_scores") or []) if is_number(score)}:
        metrics |= {"fold_score": folds, "fold_std": {0: pstdev(folds.values())}}
    return Details((record.get("parameters") or {}) | {"cv_metric": record.get("metric")}, metrics)


def _model_details(directory: Path, record: Record) -> Details:
    details = _common_details(record)
    if curves := records.curves(directory):
        mean = [fmean(losses) for losses in zip(*curves, strict=False)]
        details.metrics["validation_loss"] = thinned(mean)
        details.files["learning_curves.svg"] = curves_chart(curves).encode()
    if shares := records.importances(directory):
        details.files["importances.svg"] = shares_chart(shares).encode()
    for name in ("script.py", "run.json"):
        with suppress(FileNotFoundError):
            details.files[name] = (directory / name).read_bytes()
    return details


def _search_details(kind: str, record: Record) -> Details:
    details = _common_details(record)
    details.parameters |= {key: record[key] for key in ("method", "decision", "models") if record.get(key)}
    if weights := record.get("weights"):
        details.files["weights.svg"] = shares_chart(weights).encode()
    if trials := ranked_trials(record):
        details.metrics["trials"] = {trial["number"]: trial["value"] for trial in trials}
        details.files["trials.svg"] = trials_chart(record).encode()
    for trial in trials[: NESTED_TRIALS[kind]]:
        # No cv_score: a trial's value is flattered by the search, and must not outrank a model in the table.
        logged = partial(Details, trial.get("parameters") or {}, {"objective": {0: trial["value"]}})
        identity = {"created": record.get("created"), "id": [kind, *map(record.get, ("name", "id", "cv_score"))]}
        details.children.append(_run("trial", f"trial {trial['number']}", identity, logged))
    return details
