"""The report's sections on the rows: the stack's errors, the shift between train and test, and leakage."""

from collections.abc import Sequence

import numpy as np

from foldstack.competition.competition import Competition
from foldstack.metrics.base import Submits
from foldstack.metrics.decision_rules import DecisionRule, class_indices, confusion_matrix, default_label_rule
from foldstack.metrics.target import Task
from foldstack.report.charts import Series, heatmap, plot
from foldstack.report.data_checks import ROW_ORDER, ColumnChecks, check_deadline
from foldstack.report.data_warnings import (
    LARGE_SHIFT,
    MIN_ROWS,
    SHIFT_ADVICE,
    SMALL_SHIFT,
    column_shift_warnings,
    folds_follow_shift,
)
from foldstack.report.leaderboard import format_cell
from foldstack.report.markup import Markup, figures, html_table, note, tag, warning
from foldstack.report.report_data import ReportData, read_oof_rows
from foldstack.store.feature_samples import sample_rows

# These keep the report under a second on any data.
MAX_ROWS, MAX_CELLS, MAX_CELLS_FOR_RULE = 300_000, 1_500_000, 60_000
MAX_DOTS, MAX_CLASSES, MAX_TARGETS, MAX_COLUMNS = 1500, 20, 4, 8
CALIBRATION_BINS, HISTOGRAM_BINS = 10, 40
TOO_FEW_ROWS = "There are too few rows to tell."


def errors(data: ReportData) -> list[Markup]:
    if not data.has_stack_oof:
        return []
    check_deadline(data.deadline)
    competition, target = data.competition, data.competition.target
    rows = data.sample_scored_rows(min(MAX_ROWS, MAX_CELLS // len(target.outputs)))
    predictions = read_oof_rows(competition.folder.stack_oof, target.outputs, rows)
    is_predicted = np.isfinite(predictions).all(axis=1)
    rows, predictions = rows[is_predicted], predictions[is_predicted]
    if not len(rows):
        return []
    about = f"The stack's out-of-fold predictions for {len(rows):,} rows, each counted once."
    if len(target.names) > MAX_TARGETS:
        about += f" Charts show the first {MAX_TARGETS} of {len(target.names)} targets."
    y = competition.y[rows]
    if target.task in (Task.REGRESSION, Task.MULTITARGET):
        return [note(about), *_residual_charts(competition, y, predictions)]
    rule = _decision_rule(competition, rows, predictions)
    charts = _confusion_charts(competition, y, rule.apply(predictions))
    charts["Calibration"] = _calibration_chart(competition, y, predictions)
    return [note(f"{about} Labels by {rule.describe()}."), figures(charts)]


def _decision_rule(competition: Competition, rows: np.ndarray, predictions: np.ndarray) -> DecisionRule:
    """Fitted again, because the saved stack may hold a pickle, which only `predict` loads."""
    if competition.metric.submits is not Submits.LABELS:
        return default_label_rule(competition.target)
    sample = sample_rows(len(rows), MAX_CELLS_FOR_RULE // predictions.shape[1])
    rows, predictions = rows[sample], predictions[sample]
    weights = None if competition.weights is None else competition.weights[rows]
    return competition.metric.fit_decision(competition.target, competition.y[rows], predictions, weights)


def _confusion_charts(competition: Competition, y: np.ndarray, labels: np.ndarray) -> dict[str, Markup]:
    target = competition.target
    matrices = []
    for column in range(len(target.names)):
        is_labelled = ~np.isnan(y[:, column])
        true = class_indices(target, y[is_labelled, column])
        matrices.append(confusion_matrix(true, labels[is_labelled, column], len(target.classes), None))
    charts = {
        f"Confusion: {name}": _confusion_chart(target.classes, matrix)
        for name, matrix in zip(target.names[:MAX_TARGETS], matrices, strict=False)
    }
    if target.task is Task.MULTILABEL:
        rows = [_precision_recall(name, matrix, 1) for name, matrix in zip(target.names, matrices, strict=True)]
    else:
        rows = [_precision_recall(name, matrices[0], index) for index, name in enumerate(target.classes)]
    charts["Precision and recall"] = html_table(["class", "rows", "precision", "recall"], rows)
    return charts


def _confusion_chart(classes: Sequence[str], matrix: np.ndarray) -> Markup:
    support = matrix.sum(axis=1)
    most_errors_first = np.argsort(matrix.diagonal() - support, kind="stable")
    shown = np.sort(most_errors_first[:MAX_CLASSES])
    caption = "Rows are true, columns predicted."
    if len(shown) < len(classes):
        caption += f" The {len(shown)} of {len(classes)} classes with the most errors."
    counts = matrix[np.ix_(shown, shown)]
    shades = counts / np.maximum(support[shown, None], 1)
    texts = [[f"{count:,.0f}" for count in row] for row in counts]
    return tag("div", heatmap([classes[index] for index in shown], shades.tolist(), texts), note(caption))


def _precision_recall(name: str, matrix: np.ndarray, index: int) -> list[str]:
    correct, support, predicted = matrix[index, index], matrix[index].sum(), matrix[:, index].sum()
    rates = [format_cell(correct / total, "{:.3f}".format) for total in (predicted, support)]
    return [name, f"{support:,.0f}", *rates]


def _calibration_chart(competition: Competition, y: np.ndarray, predictions: np.ndarray) -> Markup:
    target = competition.target
    x_label, y_label = "predicted probability", "observed share"
    if target.task is Task.MULTICLASS:
        y = predictions.argmax(axis=1, keepdims=True) == y
        predictions = predictions.max(axis=1, keepdims=True)
        x_label, y_label = "probability of the likeliest class", "share where it is right"
    elif target.task is Task.ORDINAL:
        x_label, y_label = "predicted level", "mean true level"
    series = []
    for name, observed, predicted in _labelled_targets(target.names, y, predictions):
        edges = np.quantile(predicted, np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1])
        _, bins, sizes = np.unique(np.searchsorted(edges, predicted), return_inverse=True, return_counts=True)
        mean_predicted, mean_observed = np.bincount(bins, predicted) / sizes, np.bincount(bins, observed) / sizes
        series.append(Series(mean_predicted.tolist(), mean_observed.tolist(), name if len(target.names) > 1 else ""))
    return plot(series, x_label, y_label, guide_slope=1)


def _residual_charts(competition: Competition, y: np.ndarray, predictions: np.ndarray) -> list[Markup]:
    transform = competition.metric.transform
    scale = "" if transform.name == "identity" else f" ({transform.name})"
    residual_label = f"true minus predicted{scale}"
    y, predictions = transform.forward(y), transform.forward(predictions)
    parts = []
    for name, true, predicted in _labelled_targets(competition.target.names, y, predictions):
        residuals = true - predicted
        sample = sample_rows(len(residuals), MAX_DOTS)
        scatter = Series(predicted[sample].tolist(), residuals[sample].tolist(), is_scatter=True)
        low, high = np.quantile(residuals, [0.005, 0.995])
        counts, edges = np.histogram(residuals, np.linspace(low, high, HISTOGRAM_BINS + 1))
        outline = Series(edges.repeat(2).tolist(), [0, *counts.repeat(2).tolist(), 0])
        charts = {
            f"Residuals: {name}": plot([scatter], f"predicted{scale}", residual_label, guide_slope=0),
            "The middle 99% of residuals": plot([outline], residual_label, "rows"),
        }
        parts.append(figures(charts))
    return parts


def _labelled_targets(
    names: Sequence[str], y: np.ndarray, predictions: np.ndarray
) -> list[tuple[str, np.ndarray, np.ndarray]]:
    """The name, true values and predictions of each target that is shown, in the rows that have that target."""
    targets = []
    for column, name in enumerate(names[:MAX_TARGETS]):
        is_labelled = np.isfinite(y[:, column])
        if is_labelled.any():
            targets.append((name, y[is_labelled, column], predictions[is_labelled, column]))
    return targets


def shift(data: ReportData) -> list[Markup]:
    if data.checks is None or len(data.competition.test) < MIN_ROWS:
        return [note(TOO_FEW_ROWS)]
    checks, own_features = data.checks.input_columns, data.checks.own_features
    lines = column_shift_warnings(checks, data.folds, is_own=False)
    aucs = dict(checks.column_aucs)
    for own in own_features:
        lines += column_shift_warnings(own, data.folds, is_own=True)
        aucs |= {_own_label(name): auc for name, auc in own.column_aucs.items()}
    most_shifted = sorted(aucs, key=lambda name: -aucs[name])[:MAX_COLUMNS]
    return [
        _shift_verdict(checks, data),
        *map(warning, dict.fromkeys(lines)),
        note(
            f"Adversarial validation by naive Bayes on binned columns, cross-fitted on up to {checks.rows:,} rows "
            "of each file. It does not see a difference that shows only in a combination of columns."
        ),
        html_table(["column", "AUC alone"], [[name, f"{aucs[name]:.3f}"] for name in most_shifted]),
    ]


def _shift_verdict(checks: ColumnChecks, data: ReportData) -> Markup:
    found = f"Telling test rows from train rows by the input's columns reaches an AUC of {checks.adversarial_auc:.2f}"
    if checks.adversarial_auc < SMALL_SHIFT:
        return tag("p", f"{found}, where 0.50 is a guess. They look alike.")
    if checks.adversarial_auc < LARGE_SHIFT:
        return tag("p", f"{found}, where 0.50 is a guess. They differ somewhat.")
    if folds_follow_shift(checks, data.folds):
        return tag("p", f"{found}. They differ in {data.folds.column!r}, and the folds are already split by it.")
    return warning(f"{found}. {SHIFT_ADVICE}")


def leaks(data: ReportData) -> list[Markup]:
    if data.checks is None:
        return [note(TOO_FEW_ROWS)]
    checks = data.checks.input_columns
    scores, reasons = dict(checks.target_scores), dict(checks.leaks)
    for own in data.checks.own_features:
        scores |= {_own_label(name): score for name, score in own.target_scores.items() if name != ROW_ORDER}
        reasons |= {_own_label(name): reason for name, reason in own.leaks.items() if name != ROW_ORDER}
    ranked = sorted(scores, key=lambda name: (name not in reasons, -scores[name]))
    rows = [[name, f"{scores[name]:.3f}", reasons.get(name, "")] for name in ranked[: max(MAX_COLUMNS, len(reasons))]]
    if reasons:
        verdict = warning("Check that the marked columns mean the same in test, and were known before the target was.")
    else:
        verdict = tag("p", "No column looks like a leak.")
    return [
        verdict,
        note(f"How well each column predicts the target on its own, cross-fitted on up to {checks.rows:,} rows."),
        html_table(["column", f"{checks.measure} alone", ""], rows, has_remarks=True),
    ]


def _own_label(name: str) -> str:
    return f"{name} (your feature)"
