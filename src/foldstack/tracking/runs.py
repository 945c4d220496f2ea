"""What MLflow should hold: one run for each saved model, study and submission. Standard library only."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from foldstack.core.files import digest
from foldstack.core.fingerprint import GLOB, LISTING, SCRIPT, Fingerprint
from foldstack.core.folder import Folder
from foldstack.report.charts import bar_chart, learning_curves_chart, subsample_curve, trials_chart
from foldstack.report.leaderboard import Leaderboard, ModelEntry
from foldstack.report.records import (
    FinishedTrial,
    Study,
    Submission,
    finished_trials,
    is_number,
    read_importances,
    read_learning_curves,
    read_studies,
)
from foldstack.store.records import RECORD_FILE, SCRIPT_FILE, SOURCES_DIRECTORY, RunRecord
from foldstack.store.results import Result, list_history

# Each nested run costs as much to log as a model, and takes a row of the table's first page.
MAX_STACK_TRIALS, MAX_TUNING_TRIALS = 5, 20
MAX_INPUT_FILES = 50  # of those that a model read, as parameters
KINDS_WITH_FILES = ("model", "stack", "tuning")


@dataclass
class RunContent:
    parameters: dict[str, Any]
    metrics: dict[str, dict[int, float]]  # by name, then by step
    tags: dict[str, Any] = field(default_factory=dict)  # written once, so that the competitor may edit them
    files: dict[str, bytes] = field(default_factory=dict)
    children: list["RunSpec"] = field(default_factory=list)


@dataclass(frozen=True)
class RunSpec:
    kind: str
    name: str
    key: str  # the same for as long as the result exists
    created: str
    load_content: Callable[[], RunContent]  # called only for a run that has to be logged
    seconds: float = 0.0
    state: str | None = None  # current, stale or superseded
    is_comparable: bool = False  # scored by the present metric, on the present data and folds
    leaderboard_scores: tuple[float | None, ...] = ()

    @property
    def state_tags(self) -> dict[str, str]:
        tags = {"kind": self.kind, "comparable": str(self.is_comparable).lower()}
        return tags | {"state": self.state} if self.state else tags

    @property
    def revision(self) -> str:
        """Changes with all that can change after a run was logged."""
        return digest(self.name, self.state_tags, self.leaderboard_scores)


def list_runs(folder: Folder, leaderboard: Leaderboard, shared: Fingerprint) -> list[RunSpec]:
    """`shared` is what every current result depends on."""

    def is_comparable(metric: str | None, made_from: Fingerprint | None) -> bool:
        values = made_from.values if made_from else {}
        known = [name for name in ("data", "folds") if name in values and name in shared.values]
        return metric == leaderboard.metric and all(values[name] == shared.values[name] for name in known)

    runs = []
    for model in leaderboard.models:
        record = model.result.record
        if record:
            state = "stale" if model.result.stale else "current"
            runs.append(_model_run(model.result, record, state, is_comparable(record.metric, record.inputs)))
        elif model.result.is_external and model.cv_score is not None and leaderboard.stack:
            stack = leaderboard.stack
            runs.append(_external_run(model, stack.created, is_comparable(model.metric, stack.inputs)))
    for result in list_history(folder):
        if record := result.record:
            runs.append(_model_run(result, record, "superseded", is_comparable(record.metric, record.inputs)))
    runs += [_study_run(study) for study in read_studies(folder)]
    for submission in leaderboard.submissions:
        runs.append(_stack_run(submission, is_comparable(submission.record.metric, submission.record.inputs)))

    by_key: dict[str, RunSpec] = {}
    for run in runs:
        by_key.setdefault(run.key, run)  # a result that was restored by copying is also in the history
    return list(by_key.values())


def _key(
    kind: str,
    name: str,
    *,
    fingerprint: str | None = None,
    identity: object = None,
    created: str | None = None,
    metric: str | None = None,
    cv_score: float | None = None,
) -> str:
    """Databases hold these keys, so the formula is fixed. A new score makes a new run, as MLflow's cannot change."""
    return digest(kind, name, [fingerprint, identity, created, metric, cv_score])


def _model_run(result: Result, record: RunRecord, state: str, is_comparable: bool) -> RunSpec:
    score: dict[str, Any] = {"metric": record.metric, "cv_score": record.cv_score}
    key = _key("model", result.name, fingerprint=record.fingerprint, created=record.created, **score)
    content = partial(_model_content, result.path, record)
    return RunSpec("model", result.name, key, record.created, content, record.seconds, state, is_comparable)


def _model_content(directory: Path, record: RunRecord) -> RunContent:
    options = {"stack_on": ", ".join(record.stack_on), "drop": ", ".join(record.drop)}
    parameters = {name: value for name, value in options.items() if value} | record.parameters
    content = RunContent(
        parameters=_input_parameters(record) | parameters | {"cv_metric": record.metric},
        metrics=_single_metrics(cv_score=record.cv_score, seconds=record.seconds) | _fold_metrics(record.fold_scores),
        tags={
            "family": record.family,
            "tuned": record.tuned,
            "mlflow.note.content": record.variant.describe(),
            "mlflow.source.name": record.script,
            "mlflow.source.git.commit": record.commit,
        },
    )
    curves, steps_kept = read_learning_curves(directory)
    if curves:
        content.metrics["validation_loss"] = subsample_curve(_mean_curve(curves, steps_kept))
        content.files["learning_curves.svg"] = learning_curves_chart(curves).encode()
    if importances := read_importances(directory):
        content.files["importances.svg"] = bar_chart(importances).encode()
    content.files |= _source_files(directory, record)
    return content


def _source_files(directory: Path, record: RunRecord) -> dict[str, bytes]:
    """Without the leading folders, because Compare shows only the files at the top."""
    src = directory / SOURCES_DIRECTORY / "src"
    paths = {path.relative_to(src).as_posix(): path for path in src.rglob("*.py") if path.name != record.script}
    paths |= {name: directory / name for name in (SCRIPT_FILE, RECORD_FILE)}
    files = {}
    for name, path in paths.items():
        with suppress(FileNotFoundError):
            files[name] = path.read_bytes()
    return files


def _input_parameters(record: RunRecord) -> dict[str, Any]:
    """The digests of what a result was made from, so that Compare shows which of them differ between two runs."""
    values = record.inputs.values | {"features": record.features_key}
    parameters: dict[str, Any] = {f"input.{name}": value for name, value in values.items()}
    for name, content in list(record.inputs.files.items())[:MAX_INPUT_FILES]:
        if content and not name.startswith((GLOB, LISTING)):
            label = "script" if name.startswith(SCRIPT) else name.removeprefix("src/")
            parameters[f"file.{label}"] = content
    return parameters


def _mean_curve(curves: list[list[float]], steps_kept: list[int]) -> list[float]:
    """Each fold's curve stays at the step that its model kept, so the last point is the loss of those models."""
    return [
        fmean(curve[min(step, kept - 1)] for curve, kept in zip(curves, steps_kept, strict=True))
        for step in range(max(steps_kept))
    ]


def _external_run(model: ModelEntry, created: str, is_comparable: bool) -> RunSpec:
    """External predictions have no record, only the score that the stack gave them."""
    key = _key("elsewhere", model.name, metric=model.metric, cv_score=model.cv_score)
    content = partial(RunContent, {"cv_metric": model.metric}, _single_metrics(cv_score=model.cv_score))
    return RunSpec("external", model.name, key, created, content, state="current", is_comparable=is_comparable)


def _study_run(study: Study) -> RunSpec:
    """Not comparable: its score is optimistic, and may come from cheaper settings than the script's."""
    name = f"tune {study.name}"
    key = _key("tuning", name, created=study.created, metric=study.metric, cv_score=study.cv_score)

    def load_content() -> RunContent:
        parameters = study.parameters | {"cv_metric": study.metric}
        content = RunContent(parameters, _single_metrics(cv_score=study.cv_score), {"tuned": True})
        _add_trial_history(content, study.trials, study.metric, study.greater_is_better)
        ranked = sorted(study.trials, key=lambda trial: trial.value, reverse=study.greater_is_better)
        parent = ["tuning", study.name, None, study.cv_score]
        content.children = [_trial_run(trial, parent, study.created) for trial in ranked[:MAX_TUNING_TRIALS]]
        return content

    return RunSpec("tuning", name, key, study.created, load_content)


def _stack_run(submission: Submission, is_comparable: bool) -> RunSpec:
    record = submission.record
    score: dict[str, Any] = {"metric": record.metric, "cv_score": record.cv_score}
    return RunSpec(
        kind="stack",
        name=f"stack {', '.join(submission.names) or record.id[:8]}",
        key=_key("stack", "stack", fingerprint=record.fingerprint, identity=record.id, created=record.created, **score),
        created=record.created,
        load_content=partial(_stack_content, submission),
        seconds=record.seconds,
        state="current" if submission.is_current else "superseded",
        is_comparable=is_comparable,
        leaderboard_scores=(submission.public_score, submission.private_score),
    )


def _stack_content(submission: Submission) -> RunContent:
    record = submission.record
    choices = {"cv_metric": record.metric, "method": record.method, "decision": record.decision}
    if record.unscored:
        choices["unscored"] = str(record.unscored)
    scores = _single_metrics(
        cv_score=record.cv_score,
        seconds=record.seconds,
        gain=record.gain,
        public_score=submission.public_score,
        private_score=submission.private_score,
    )
    content = RunContent(
        parameters=record.parameters | choices | {"models": record.models},
        metrics=scores | _fold_metrics(record.fold_scores),
        tags={"submission": submission.file, "tuned": bool(record.tuned), "mlflow.source.git.commit": record.commit},
        files={"weights.svg": bar_chart(record.weights).encode()},
    )
    trials = finished_trials(record.trials)
    _add_trial_history(content, trials, "loss", maximize=False)
    ranked = sorted(trials, key=lambda trial: trial.value)
    parent = ["stack", None, record.id, record.cv_score]
    content.children = [_trial_run(trial, parent, record.created) for trial in ranked[:MAX_STACK_TRIALS]]
    return content


def _trial_run(trial: FinishedTrial, parent: Sequence[object], created: str) -> RunSpec:
    """It has no cv_score: a trial's value is optimistic, and must not outrank a model in the table."""
    name = f"trial {trial.number}"
    content = partial(RunContent, trial.parameters, _single_metrics(objective=trial.value))
    return RunSpec("trial", name, _key("trial", name, identity=parent, created=created), created, content)


def _add_trial_history(content: RunContent, trials: list[FinishedTrial], objective: str, maximize: bool) -> None:
    values = {trial.number: trial.value for trial in trials}
    if values:
        content.metrics["trials"] = _ending_with(values, max(values.values()) if maximize else min(values.values()))
        content.files["trials.svg"] = trials_chart(values, objective, maximize).encode()


def _single_metrics(**values: float | None) -> dict[str, dict[int, float]]:
    return {name: {0: float(value)} for name, value in values.items() if is_number(value)}


def _fold_metrics(fold_scores: Sequence[float | None]) -> dict[str, dict[int, float]]:
    scores = {fold: score for fold, score in enumerate(fold_scores) if is_number(score)}
    if not scores:
        return {}
    return {"fold_score": _ending_with(scores, fmean(scores.values())), "fold_std": {0: pstdev(scores.values())}}


def _ending_with(series: dict[int, float], result: float) -> dict[int, float]:
    """MLflow's table shows the last point of a series, so that should be the result."""
    return series | {max(series) + 1: result}
