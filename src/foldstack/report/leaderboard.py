"""The models and submissions as plain data, for `status` and the report. Standard library only."""

from collections.abc import Callable

from foldstack.core.console import format_score, share
from foldstack.core.folder import Folder
from foldstack.report import records
from foldstack.report.records import Record, is_number
from foldstack.store.results import Result

SUBMISSION_FIELDS = ("id", "file", "created", "metric", "cv_score", "public", "private", "method", "models")


def standings(folder: Folder, results: list[Result]) -> Record:
    """Models come best first, once a stack has said which way is better."""
    stack = records.record_or_empty(folder.submission_record)
    models = [_model(result, stack) for result in results]
    if "greater_is_better" in stack:
        sign = -1 if stack["greater_is_better"] else 1
        models.sort(key=lambda model: (model["stale"], model["cv_score"] is None, sign * (model["cv_score"] or 0)))
    submissions = [
        {name: record.get(name) for name in SUBMISSION_FIELDS} | {"current": _is_same(record, stack)}
        for record in records.submissions(folder)
    ]
    metric = stack.get("metric") or next((model["metric"] for model in models if model["metric"]), None)
    superseded = len(records.superseded_paths(folder))
    return {"metric": metric, "models": models, "submissions": submissions, "superseded": superseded}


def _is_same(record: Record, stack: Record) -> bool:
    return all(record.get(name) == stack.get(name) for name in ("id", "created"))


def _model(result: Result, stack: Record) -> Record:
    record = result.record.to_dict() if result.record else {}
    stacked = result.name in stack.get("models", ()) and records.created(record) <= records.created(stack)
    score, metric, fold_scores = record.get("cv_score"), record.get("metric"), record.get("fold_scores") or []
    if stacked and metric != stack.get("metric"):  # made elsewhere, or saved under another metric
        score, metric, fold_scores = stack.get("model_scores", {}).get(result.name), stack.get("metric"), []
    return {
        "name": result.name,
        "metric": metric,
        "cv_score": score if is_number(score) else None,
        "fold_scores": [score for score in fold_scores if is_number(score)],
        "seconds": record.get("seconds"),
        "weight": stack.get("weights", {}).get(result.name, 0.0) if stacked else None,
        "stale": result.stale is not None,
        "stale_reason": result.stale,
        "variant": record.get("derived"),
        "tuned": bool(record.get("tuned")),
        "made_elsewhere": result.record is None,
        "suspicious": stacked and result.name in stack.get("suspicious", ()),
        "left_out": stack.get("left_out", {}).get(result.name),
    }


def _remarks(model: Record, metric: str | None) -> str:
    said = {
        f"stale: {model['stale_reason']}": model["stale"],
        f"left out of the last stack: {model['left_out']}": model["left_out"] and not model["stale"],
        f"variant: {model['variant']}": model["variant"],
        "tuned": model["tuned"],
        "made elsewhere": model["made_elsewhere"],
        "suspiciously good": model["suspicious"],
        f"scored by {model['metric']}": model["metric"] not in {None, metric},
        "not stacked yet": model["weight"] is None and not model["stale"] and not model["left_out"],
    }
    return "; ".join(remark for remark, applies in said.items() if applies)


def shown(value: float | None, layout: Callable[[float], str] = format_score) -> str:
    """A cell, with a dash for what is not known."""
    return layout(value) if value is not None and is_number(value) else "-"


def model_rows(found: Record) -> tuple[list[str], list[list[str]]]:
    """A table of the standings, whose last column is remarks."""
    rows = [
        [
            model["name"],
            shown(model["cv_score"]),
            shown(model["seconds"], "{:.1f}".format),
            shown(model["weight"], share),
            _remarks(model, found["metric"]),
        ]
        for model in found["models"]
    ]
    return ["model", f"CV {found['metric'] or 'score'}", "seconds", "weight", ""], rows


def submission_rows(submissions: list[Record]) -> tuple[list[str], list[list[str]]]:
    """A table, newest first, with a leaderboard's column once it has a score."""
    scores = ["cv_score", *(side for side in ("public", "private") if any(is_number(s[side]) for s in submissions))]
    rows = [
        [
            each["file"].rpartition("/")[2],
            str(each["metric"]),
            *(shown(each[name]) for name in scores),
            str(len(each["models"] or ())),
            f"{each['method']}{' (current)' * each['current']}",
        ]
        for each in reversed(submissions)
    ]
    return ["submission", "metric", "CV", *scores[1:], "models", "method"], rows
