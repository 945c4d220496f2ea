"""The models and submissions as plain data, for `status`, the report and MLflow. Standard library only."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from foldstack.core.console import format_score, share
from foldstack.core.folder import Folder
from foldstack.core.provenance import timestamp
from foldstack.report.records import Submission, is_number, read_submissions
from foldstack.store.results import PresentState, Result, list_results
from foldstack.store.submissions import SubmissionRecord, read_submission_record

Table = tuple[list[str], list[list[str]]]  # a header and rows


@dataclass(frozen=True)
class ModelEntry:
    result: Result
    metric: str | None
    cv_score: float | None
    fold_scores: list[float]
    stack_score: float | None  # as the last stack scored it: with a fitted decision rule, if the metric has one
    weight: float | None  # None unless the last stack saw this very result
    is_suspicious: bool
    left_out: str | None  # why the last stack did without it

    @property
    def name(self) -> str:
        return self.result.name

    def to_dict(self) -> dict[str, Any]:
        record = self.result.record
        return {
            "name": self.name,
            "metric": self.metric,
            "cv_score": self.cv_score,
            "fold_scores": self.fold_scores,
            "cv_score_fitted_rule": self.stack_score,
            "seconds": record.seconds if record else None,
            "weight": self.weight,
            "stale": self.result.stale is not None,
            "stale_reason": self.result.stale,
            "variant": record.variant.describe() if record else None,
            "tuned": record.tuned if record else False,
            "made_elsewhere": self.result.is_external,  # the key that released programs read
            "suspicious": self.is_suspicious,
            "left_out": self.left_out,
        }


@dataclass(frozen=True)
class Leaderboard:
    metric: str | None
    greater_is_better: bool | None
    models: list[ModelEntry]  # best first
    submissions: list[Submission]  # oldest first
    stack: SubmissionRecord | None  # of the current submission

    def to_dict(self) -> dict[str, Any]:
        return {
            "metric": self.metric,
            "models": [model.to_dict() for model in self.models],
            "submissions": [_submission_dict(submission) for submission in self.submissions],
        }

    def models_table(self) -> Table:
        """Its last column is remarks."""
        models = self.models
        records = [model.result.record for model in models]
        columns = {
            "model": [model.name for model in models],
            f"CV {self.metric or 'score'}": [format_cell(model.cv_score) for model in models],
            "fitted rule": [format_cell(model.stack_score) for model in models],
            "seconds": [f"{record.seconds:.1f}" if record else "-" for record in records],
            "weight": [format_cell(model.weight, share) for model in models],
            "": ["; ".join(_remarks(model, self.metric)) for model in models],
        }
        if all(model.stack_score in (None, model.cv_score) for model in models):
            del columns["fitted rule"]
        return _as_table(columns)

    def submissions_table(self) -> Table:
        """Newest first. The columns of names and of leaderboard scores appear once there are any."""
        submissions = self.submissions[::-1]
        records = [submission.record for submission in submissions]
        columns = {
            "submission": [submission.file.rpartition("/")[2] for submission in submissions],
            "name": [", ".join(submission.names) or "-" for submission in submissions],
            "metric": [record.metric for record in records],
            "CV": [format_cell(record.cv_score) for record in records],
            "public": [format_cell(submission.public_score) for submission in submissions],
            "private": [format_cell(submission.private_score) for submission in submissions],
            "models": [str(len(record.models)) for record in records],
            "method": [_method(submission) for submission in submissions],
        }
        for optional in ("name", "public", "private"):
            if set(columns[optional]) == {"-"}:
                del columns[optional]
        return _as_table(columns)


def load_leaderboard(folder: Folder, present: PresentState) -> Leaderboard:
    stack = read_submission_record(folder.submission_record)
    metric, greater_is_better = present.metric, present.greater_is_better
    if metric is None and stack:  # the input cannot be read
        metric, greater_is_better = stack.metric, stack.greater_is_better
    models = [_model_entry(result, stack, metric) for result in list_results(folder, present.shared)]
    metric = metric or next((model.metric for model in models if model.metric), None)

    def rank(model: ModelEntry) -> tuple[bool, bool, bool, float]:
        score = model.stack_score or model.cv_score or 0
        loss = -score if greater_is_better else score
        return model.result.stale is not None, model.metric != metric, model.cv_score is None, loss

    if greater_is_better is not None:
        models.sort(key=rank)
    return Leaderboard(metric, greater_is_better, models, read_submissions(folder, stack), stack)


def format_cell(value: float | None, formatter: Callable[[float], str] = format_score) -> str:
    """With a dash for what is not known."""
    return formatter(value) if is_number(value) else "-"


def _as_table(columns: dict[str, list[str]]) -> Table:
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def _method(submission: Submission) -> str:
    record = submission.record
    parts = [record.method, *(f"{share(weight)} {name}, unscored" for name, weight in record.unscored.items())]
    text = " + ".join(parts)
    return f"{text} (current)" if submission.is_current else text


def _model_entry(result: Result, stack: SubmissionRecord | None, present_metric: str | None) -> ModelEntry:
    name, record = result.name, result.record
    metric, cv_score, fold_scores = (record.metric, record.cv_score, record.fold_scores) if record else (None, None, [])
    weight, stack_score, is_suspicious, left_out = None, None, False, None
    is_newer_than_stack = stack is None or (record is not None and timestamp(record.created) > timestamp(stack.created))
    if stack and not is_newer_than_stack:
        left_out, is_suspicious = stack.left_out.get(name), name in stack.suspicious
        if name in stack.models:
            weight = stack.weights.get(name, 0.0)
            if stack.metric == present_metric:
                stack_score = stack.model_scores.get(name)
            if metric not in (stack.metric, present_metric) or record is None:  # rescored by the stack, or external
                metric, cv_score, fold_scores = stack.metric, stack.model_scores.get(name), []
    return ModelEntry(
        result=result,
        metric=metric,
        cv_score=cv_score if is_number(cv_score) else None,
        fold_scores=[score for score in fold_scores if is_number(score)],
        stack_score=stack_score if is_number(stack_score) else None,
        weight=weight,
        is_suspicious=is_suspicious,
        left_out=left_out,
    )


def _submission_dict(submission: Submission) -> dict[str, Any]:
    record = submission.record
    return {
        "id": record.id,
        "names": list(submission.names),
        "file": submission.file,
        "created": record.created,
        "metric": record.metric,
        "cv_score": record.cv_score,
        "public": submission.public_score,
        "private": submission.private_score,
        "method": record.method,
        "models": record.models,
        "unscored": record.unscored,
        "current": submission.is_current,
    }


def _remarks(model: ModelEntry, metric: str | None) -> list[str]:
    result, record = model.result, model.result.record
    remarks = []
    if result.stale:
        remarks.append(f"stale: {result.stale}")
    elif model.left_out:
        remarks.append(f"left out of the last stack: {model.left_out}")
    elif model.weight is None:
        remarks.append("not stacked yet")
    if record and record.variant.describe():
        remarks.append(f"variant: {record.variant.describe()}")
    if record and record.tuned:
        remarks.append("tuned")
    if result.is_external:
        remarks.append("external")
    if model.is_suspicious:
        remarks.append("suspiciously good")
    if model.metric not in (None, metric):
        remarks.append(f"scored by {model.metric}")
    return remarks
