"""The submission's record: how good the stack is and what it is made of, as data and as text."""

import math
from typing import Any

import numpy as np

from foldstack.core.console import format_score, share, table
from foldstack.metrics.decision_rules import Unchanged
from foldstack.stacking.judging import Judge
from foldstack.stacking.nesting import Choice
from foldstack.store.predictions import Predictions

MOST_SHOWN = 40


def summarise(judge: Judge, saved: Predictions, choice: Choice, nested: np.ndarray) -> dict[str, Any]:
    metric = judge.competition.metric
    cv_score, fold_scores = judge.nested_scores(nested)
    model_scores = judge.model_scores(saved)
    best = min(saved.names, key=lambda name: judge.error(model_scores[name]))
    # With a fitted decision rule of its own, so that the gain is the blend's and not the rule's.
    best_score, best_fold_scores = judge.nested_scores(saved.oof[saved.names.index(best)])
    gains = [gain for gain in np.subtract(fold_scores, best_fold_scores) if math.isfinite(gain)]
    usage = choice.blend.usage
    return {
        "cv_score": cv_score,
        "fold_scores": fold_scores,
        "metric": metric.name,
        "greater_is_better": metric.greater_is_better,
        "models": saved.names,
        "method": str(choice.settings.family),
        "parameters": choice.settings.parameters(),
        "weights": dict(zip(saved.names, (usage / (usage.sum() or 1)).tolist(), strict=True)),
        "model_scores": model_scores,
        "best_single": best,
        "gain": judge.error(best_score) - judge.error(cv_score),
        "gain_error": float(np.std(gains, ddof=1) / np.sqrt(len(gains))) if len(gains) > 1 else None,
        "left_out": saved.left_out,
        "suspicious": judge.suspicious(saved, model_scores),
        "tuned": [name for name, record in saved.records.items() if record and record.get("tuned")],
        "trials": choice.trials,
    }


def models_table(record: dict[str, Any], saved: Predictions) -> str:
    scores, weights = record["model_scores"], record["weights"]
    ranked = sorted(scores, key=scores.get, reverse=record["greater_is_better"])
    heaviest = sorted(ranked, key=weights.get, reverse=True)[:MOST_SHOWN]
    rows = []
    for name in filter(heaviest.__contains__, ranked):
        seconds = (saved.records[name] or {}).get("seconds")
        label = name + " (tuned on these folds)" * (name in record["tuned"])
        rows.append(
            [label, format_score(scores[name]), "-" if seconds is None else f"{seconds:.1f}", share(weights[name])]
        )
    rest = f"\nand {len(ranked) - len(rows)} more, in submission.json" * (len(ranked) > len(rows))
    return table(["model", f"CV {record['metric']}", "seconds", "weight"], rows) + rest


def verdict(record: dict[str, Any]) -> str:
    rule = record["decision"]
    submitted = rule if rule == Unchanged().describe() else f"labels by {rule}"
    return "\n".join(
        [
            *(f"Left out {name}: {reason}." for name, reason in record["left_out"].items()),
            *(
                f"{name} scores implausibly well. It is stacked, but check that each row was predicted out of fold."
                for name in record["suspicious"]
            ),
            *(f"For lack of time the stack cut {part}." for part in record["cut"]),
            f"Stack: {record['method']}, submitting {submitted}. Nested CV {record['metric']} "
            f"{format_score(record['cv_score'])}{_comparison(record)}.",
        ]
    )


def _comparison(record: dict[str, Any]) -> str:
    gain, error = record["gain"], record["gain_error"]
    if len(record["models"]) == 1 or not (gain or error):
        return ""
    size = format_score(abs(gain)) + ("" if error is None else f" ± {format_score(error)}")
    against = f"a gain of {size} on" if gain >= 0 else f"{size} worse than"
    return f", {against} the best single model, {record['best_single']}"
