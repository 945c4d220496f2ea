"""The report's sections on the models and their stack. Each returns its parts, or none when it has nothing to show."""

import math
from collections import Counter
from contextlib import suppress

import numpy as np

from foldstack.report.charts import bar_chart, heatmap, learning_curves_chart, strip_plot, trials_chart
from foldstack.report.data_checks import until
from foldstack.report.leaderboard import format_cell
from foldstack.report.markup import Markup, figures, html_table, note, tag
from foldstack.report.records import finished_trials, read_importances, read_learning_curves, read_studies
from foldstack.report.report_data import ReportData, read_oof_rows
from foldstack.store.predictions import read_one
from foldstack.store.results import Result

MAX_LEARNING_CURVES, MAX_STUDIES = 6, 6
CORRELATION_MODELS, CORRELATION_ROWS, CORRELATION_OUTPUTS = 16, 10_000, 8


def models(data: ReportData) -> list[Markup]:
    entries = data.leaderboard.models
    if not entries:
        return [note("No current models. `foldstack run` trains them.")]
    # One scale for all, set by the better half so that one poor model does not squash the others.
    better_half = [model for model in entries[: len(entries) // 2 + 3] if not model.result.stale]
    scores = [score for model in better_half for score in model.fold_scores]
    low, high = min(scores, default=0), max(scores, default=0)

    header, rows = data.leaderboard.models_table()
    split = header.index("seconds")
    header = [*header[:split], "fold std", f"folds, {format_cell(low)} to {format_cell(high)}", *header[split:]]
    rows_with_folds = []
    for model, row in zip(entries, rows, strict=True):
        fold_std = float(np.std(model.fold_scores)) if model.fold_scores else None
        dots = "" if model.result.stale else strip_plot(model.fold_scores, low, high)
        rows_with_folds.append([*row[:split], format_cell(fold_std), dots, *row[split:]])
    parts = [html_table(header, rows_with_folds, has_remarks=True)]
    if "fitted rule" in header:
        parts.append(note("CV and the folds use the default decision rule. The stack is scored with a fitted one."))
    return parts


def stack(data: ReportData) -> list[Markup]:
    record = data.leaderboard.stack
    if record is None:
        return []
    charts = {"Each model's weight": bar_chart(record.weights)}
    losses = {trial.number: trial.value for trial in finished_trials(record.trials)}
    if losses:
        charts["Optuna's search"] = trials_chart(losses, "loss", maximize=False)
    parameters = ", ".join(f"{name} = {_format_parameter(value)}" for name, value in record.parameters.items())
    return [
        *(note(f"For lack of time the stack cut {part}.") for part in record.cut),
        note(f"Method: {record.method}. Decision rule: {record.decision}.\n{parameters}"),
        figures(charts),
    ]


def _format_parameter(value: object) -> str:
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def correlation(data: ReportData) -> list[Markup]:
    rows = data.sample_scored_rows(CORRELATION_ROWS)
    centred = {}
    for model in until(data.deadline, data.leading_models[:CORRELATION_MODELS]):
        with suppress(OSError, ValueError, LookupError):  # the stack says what is wrong with a file
            values = data.competition.metric.transform.forward(_sample_oof(data, model.result, rows))
            centred[model.name] = np.nan_to_num(values - np.nanmean(values, axis=0)).ravel()
    if len(centred) < 2:
        return []
    matrix = np.corrcoef(list(centred.values()))
    palest = min(float(np.nan_to_num(matrix, nan=1).min()), 0.999)
    shades = (matrix - palest) / (1 - palest)
    texts = [[format_cell(value, "{:.3f}".format) for value in row] for row in matrix.tolist()]
    return [
        note(
            f"Between the out-of-fold predictions of the {len(centred)} leading models, on {len(rows):,} rows. "
            "A good model with pale cells adds the most to a stack."
        ),
        tag("figure", heatmap(list(centred), shades.tolist(), texts)),
    ]


def _sample_oof(data: ReportData, result: Result, rows: np.ndarray) -> np.ndarray:
    outputs = data.competition.target.outputs
    stride = math.ceil(len(outputs) / CORRELATION_OUTPUTS)
    if result.is_external:
        oof, _ = read_one(data.competition, data.folds, result)
        return oof[rows, ::stride].astype(np.float64)
    return read_oof_rows(result.path / "oof.parquet", outputs[::stride], rows)


def importances(data: ReportData) -> list[Markup]:
    shares = {model.name: read_importances(model.result.path) for model in data.leading_models}
    weights = {model.name: model.weight or 0.0 for model in data.leading_models if shares[model.name]}
    if not weights:
        return []
    caption = "All models, by their weight in the stack"
    if not any(weights.values()):
        caption, weights = "The mean of all models", dict.fromkeys(weights, 1.0)
    total_weight = sum(weights.values())
    mean_shares: Counter[str] = Counter()
    for name, weight in weights.items():
        mean_shares.update({column: share * weight / total_weight for column, share in shares[name].items()})

    leader = next(iter(weights))
    charts = {caption: bar_chart(dict(mean_shares)), f"{leader} alone": bar_chart(shares[leader])}
    if len(set(charts.values())) == 1:
        del charts[caption]
    return [note("A feature that is derived from a column counts for that column."), figures(charts)]


def learning_curves(data: ReportData) -> list[Markup]:
    charts = {}
    for model in data.leading_models:
        curves, _ = read_learning_curves(model.result.path)
        if curves:
            charts[model.name] = learning_curves_chart(curves)
        if len(charts) == MAX_LEARNING_CURVES:
            break
    return [note("One line per fold."), figures(charts)] if charts else []


def tuning(data: ReportData) -> list[Markup]:
    studies = [study for study in read_studies(data.competition.folder) if study.trials]
    if not studies:
        return []
    charts = {}
    for study in studies[-MAX_STUDIES:]:
        scores = {trial.number: trial.value for trial in study.trials}
        caption = f"{study.name}: {study.metric} {format_cell(study.cv_score)}"
        charts[caption] = trials_chart(scores, study.metric, maximize=study.greater_is_better)
    return [note("Finished trials. The best was chosen on these folds, so its score is optimistic."), figures(charts)]


def submissions(data: ReportData) -> list[Markup]:
    if not data.leaderboard.submissions:
        return []
    return [html_table(*data.leaderboard.submissions_table(), has_remarks=True)]
