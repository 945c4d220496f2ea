"""The report's section on where the stack's out-of-fold predictions go wrong."""

from collections.abc import Sequence

import numpy as np

from foldstack.competition.competition import Competition
from foldstack.metrics.base import Submits
from foldstack.metrics.decision_rules import DecisionRule, class_indices, confusion_matrix, default_label_rule
from foldstack.metrics.target import Task
from foldstack.report.charts import Series, heatmap, plot
from foldstack.report.evidence import Evidence, read_rows
from foldstack.report.leaderboard import shown
from foldstack.report.limits import check_time, sample_rows
from foldstack.report.markup import Markup, html_table
from foldstack.report.page import figures, note

MOST_CELLS, CELLS_FOR_RULE, MOST_DOTS = 1_500_000, 60_000, 1500
MOST_CLASSES, MOST_TARGETS = 20, 4


def errors(evidence: Evidence) -> list[Markup]:
    if not evidence.stack_is_current:
        return []
    check_time(evidence.deadline)
    competition, target = evidence.competition, evidence.competition.target
    rows = evidence.scored_rows(MOST_CELLS // max(len(target.outputs), 5))
    predictions = read_rows(evidence.stack_oof, target.outputs, rows)
    known = np.isfinite(predictions).all(1)
    rows, predictions = rows[known], predictions[known]
    if not len(rows):
        return []
    y = competition.y[rows]
    about = f"The stack's out-of-fold predictions for {len(rows):,} rows, each counted once."
    if len(target.names) > MOST_TARGETS:
        about += f" Charts show the first {MOST_TARGETS} of {len(target.names)} targets."
    if target.task in {Task.REGRESSION, Task.MULTITARGET}:
        return [note(about), *_residuals(competition, y, predictions)]

    decision = _decision(competition, rows, predictions)
    truth, labels = class_indices(target, y), decision.apply(predictions)
    matrices = [confusion_matrix(*pair, len(target.classes), None) for pair in zip(truth.T, labels.T, strict=True)]
    charts = {
        f"Confusion: {name}": _confusion(target.classes, matrix)
        for name, matrix in zip(target.names[:MOST_TARGETS], matrices, strict=False)
    }
    if target.task is Task.MULTILABEL:
        counts = [(matrix[1].sum(), matrix[:, 1].sum(), matrix[1, 1]) for matrix in matrices]
        charts["Precision and recall"] = _precision_recall(target.names, *np.transpose(counts))
    else:
        (matrix,) = matrices
        charts["Precision and recall"] = _precision_recall(
            target.classes, matrix.sum(1), matrix.sum(0), matrix.diagonal()
        )
    charts["Calibration"] = _calibration(competition, y, predictions)
    return [note(f"{about} Labels by {decision.describe()}."), figures(charts)]


def _decision(competition: Competition, rows: np.ndarray, predictions: np.ndarray) -> DecisionRule:
    """Fitted afresh: unpacking the stack's own rule would import its meta-model's library."""
    if competition.metric.submits is not Submits.LABELS:
        return default_label_rule(competition.target)
    some = sample_rows(len(rows), CELLS_FOR_RULE // predictions.shape[1])
    weights = None if competition.weights is None else competition.weights[rows[some]]
    return competition.metric.fit_decision(competition.target, competition.y[rows[some]], predictions[some], weights)


def _confusion(classes: Sequence[str], matrix: np.ndarray) -> Markup:
    actual, caption = matrix.sum(1), "Rows are true, columns predicted."
    kept = np.sort(np.argsort(matrix.diagonal() - actual, kind="stable")[:MOST_CLASSES])
    if len(kept) < len(classes):
        caption += f" The {len(kept)} of {len(classes)} classes with the most errors."
    counts = matrix[np.ix_(kept, kept)]
    texts = [[f"{count:,.0f}" for count in row] for row in counts]
    return heatmap(
        [classes[index] for index in kept], (counts / np.maximum(actual[kept, None], 1)).tolist(), texts, caption
    )


def _precision_recall(names: Sequence[str], actual: np.ndarray, predicted: np.ndarray, right: np.ndarray) -> Markup:
    columns = zip(names, actual, right / predicted, right / actual, strict=True)
    rows = [
        [name, f"{count:,.0f}", *(shown(rate, "{:.3f}".format) for rate in rates)] for name, count, *rates in columns
    ]
    return html_table(["class", "rows", "precision", "recall"], rows)


def _calibration(competition: Competition, y: np.ndarray, predictions: np.ndarray) -> Markup:
    target, axes = competition.target, ("predicted probability", "observed share")
    if target.task is Task.MULTICLASS:
        predictions, y = predictions.max(1, keepdims=True), predictions.argmax(1, keepdims=True) == y
        axes = ("probability of the likeliest class", "share where it is right")
    elif target.task is Task.ORDINAL:
        axes = ("predicted level", "mean true level")
    series = []
    for name, predicted, observed in zip(target.names[:MOST_TARGETS], predictions.T, y.T, strict=False):
        tenths = np.unique(np.quantile(predicted, np.linspace(0, 1, 11)[1:-1]))
        tenth = np.unique(np.searchsorted(tenths, predicted), return_inverse=True)[1]
        xs, ys = ((np.bincount(tenth, values) / np.bincount(tenth)).tolist() for values in (predicted, observed))
        series.append(Series(name if len(target.names) > 1 else "", xs, ys))
    return plot(series, *axes, width=400, slope=1)


def _residuals(competition: Competition, y: np.ndarray, predictions: np.ndarray) -> list[Markup]:
    transform, dots = competition.metric.transform, sample_rows(len(y), MOST_DOTS)
    scale = "" if transform.name == "identity" else f" ({transform.name})"
    parts = []
    for name, actual, predicted in zip(
        competition.target.names[:MOST_TARGETS], transform.forward(y).T, transform.forward(predictions).T, strict=False
    ):
        residuals = actual - predicted
        counts, edges = np.histogram(residuals, 40, tuple(np.quantile(residuals, [0.005, 0.995])))
        scatter = Series("", predicted[dots].tolist(), residuals[dots].tolist(), dots=True)
        steps = Series("", edges.repeat(2).tolist(), [0, *counts.repeat(2).tolist(), 0])
        gap = f"true minus predicted{scale}"
        charts = {
            f"Residuals: {name}": plot([scatter], f"predicted{scale}", gap, slope=0),
            "The middle 99% of residuals": plot([steps], gap, "rows"),
        }
        parts.append(figures(charts))
    return parts
