"""What the console says about a stack."""

from foldstack.core.console import format_difference, format_score, share, table
from foldstack.core.errors import listed
from foldstack.metrics.decision_rules import NoRule
from foldstack.store.submissions import SubmissionRecord

MAX_MODELS_SHOWN = 40


def models_table(record: SubmissionRecord, seconds: dict[str, float], has_fitted_rule: bool) -> str:
    """The models with the most weight, the best first. `seconds` is the training time of those trained here."""
    ranked = sorted(record.models, key=record.model_scores.__getitem__, reverse=record.greater_is_better)
    heaviest = sorted(ranked, key=record.weights.__getitem__, reverse=True)[:MAX_MODELS_SHOWN]
    rows = []
    for name in ranked:
        if name in heaviest:
            label = f"{name} (tuned on these folds)" if name in record.tuned else name
            time = "-" if seconds.get(name) is None else f"{seconds[name]:.1f}"
            rows.append([label, format_score(record.model_scores[name]), time, share(record.weights[name])])
    heading = f"CV {record.metric}, fitted rule" if has_fitted_rule else f"CV {record.metric}"
    text = table(["model", heading, "seconds", "weight"], rows)
    if len(ranked) > len(rows):
        text += f"\nand {len(ranked) - len(rows)} more, in submission.json"
    return text


def describe_stack(record: SubmissionRecord) -> str:
    """What was left out, what was chosen, and how it scores."""
    lines = [f"Left out {name}: {reason}." for name, reason in record.left_out.items()]
    for name in record.suspicious:
        lines.append(f"{name} scores implausibly well. It is stacked, but check that it was predicted out of fold.")
    if record.unknown_folds:
        lines.append(
            f"No fold column in {listed(record.unknown_folds)}. Unless made on our folds, the score is optimistic."
        )
    lines += [f"For lack of time the stack cut {part}." for part in record.cut]
    submitted = record.decision if record.decision == NoRule().describe() else f"labels by {record.decision}"
    score = f"Nested CV {record.metric} {format_score(record.cv_score)}"
    lines.append(f"Stack: {record.method}, submitting {submitted}. {score}{_comparison(record)}.")
    for name, weight in record.unscored.items():
        lines.append(f"Unscored: {share(weight)} of the submission is {name}, which the CV score does not cover.")
    return "\n".join(lines)


def _comparison(record: SubmissionRecord) -> str:
    if len(record.models) == 1 or not (record.gain or record.gain_error):
        return ""
    size = format_difference(abs(record.gain), record.cv_score)
    if record.gain_error is not None:
        size += f" ± {format_difference(record.gain_error, record.cv_score)}"
    difference = f"a gain of {size} on" if record.gain >= 0 else f"{size} worse than"
    return f", {difference} the best single model, {record.best_single}"
