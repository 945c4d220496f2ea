"""The report's sections on the models and their stack."""

from collections import Counter
from contextlib import suppress

import numpy as np

from foldstack.report import records
from foldstack.report.charts import heatmap, strip
from foldstack.report.evidence import Evidence, read_rows
from foldstack.report.leaderboard import model_rows, shown, submission_rows
from foldstack.report.limits import before
from foldstack.report.markup import Markup, html_table
from foldstack.report.page import figures, note, with_remarks
from foldstack.report.record_charts import curves_chart, shares_chart, trials_chart
from foldstack.store.predictions import read_one

MOST_CORRELATED, MOST_CURVES, MOST_STUDIES = 16, 6, 6
CORRELATED_ROWS, CORRELATED_OUTPUTS = 10_000, 8


def models(evidence: Evidence) -> list[Markup]:
    found = evidence.standings["models"]
    if not found:
        return [note("No current models. `foldstack run` trains them.")]
    # One scale for all, set by the better half so that one poor model does not squash the others.
    scale = [score for model in found[: len(found) // 2 + 3] if not model["stale"] for score in model["fold_scores"]]
    low, high = min(scale, default=0), max(scale, default=0)
    header, rows = model_rows(evidence.standings)
    header[2:2] = "fold std", f"folds, {shown(low)} to {shown(high)}"
    for row, model in zip(rows, found, strict=True):
        scores = model["fold_scores"]
        row[2:2] = shown(float(np.std(scores)) if scores else None), "" if model["stale"] else strip(scores, low, high)
    return [with_remarks(html_table(header, rows))]


def stack(evidence: Evidence) -> list[Markup]:
    record = evidence.stack
    if not record:
        return []
    charts = {"Each model's weight": shares_chart(record.get("weights", {}))}
    if records.scored_trials(record):
        charts["Optuna's search"] = trials_chart(record)
    chosen = (record.get("parameters") or {}).items()
    settings = ", ".join(f"{name} = {f'{value:.5g}' if isinstance(value, float) else value}" for name, value in chosen)
    cuts = [note(f"For lack of time the stack cut {part}.") for part in record.get("cut", ())]
    return [
        *cuts,
        note(f"Method: {record['method']}. Decision rule: {record.get('decision')}.\n{settings}"),
        figures(charts),
    ]


def correlation(evidence: Evidence) -> list[Markup]:
    rows, centred = evidence.scored_rows(CORRELATED_ROWS), {}
    for model in before(evidence.deadline, evidence.leaders[:MOST_CORRELATED]):
        with suppress(OSError, ValueError, LookupError):  # the stack says what is wrong with a file
            values = evidence.competition.metric.transform.forward(_sampled_oof(evidence, model["name"], rows))
            centred[model["name"]] = (values - values.mean(0)).ravel()
    if len(centred) < 2:
        return []
    matrix = np.corrcoef(list(centred.values()))
    lowest = min(float(np.nan_to_num(matrix, nan=1).min()), 0.999)
    texts = [[shown(value, "{:.3f}".format) for value in row] for row in matrix.tolist()]
    return [
        note(
            f"Between the out-of-fold predictions of the {len(centred)} leading models, on {len(rows):,} rows. "
            "A good model with pale cells adds the most to a stack."
        ),
        heatmap(list(centred), ((matrix - lowest) / (1 - lowest)).tolist(), texts),
    ]


def _sampled_oof(evidence: Evidence, name: str, rows: np.ndarray) -> np.ndarray:
    result, outputs = evidence.results[name], evidence.competition.target.outputs
    some = slice(None, None, -(-len(outputs) // CORRELATED_OUTPUTS))
    if result.record is None:
        return read_one(evidence.competition, evidence.folds, result)[0][rows, some]
    return read_rows(result.path / "oof.parquet", outputs[some], rows)


def importances(evidence: Evidence) -> list[Markup]:
    found = [
        (model, shares)
        for model in evidence.leaders
        if (shares := records.importances(evidence.results[model["name"]].path))
    ]
    if not found:
        return []
    weighted = sum(model["weight"] or 0 for model, _ in found)
    total: Counter[str] = Counter()
    for model, shares in found:
        weight = (model["weight"] or 0) / weighted if weighted else 1 / len(found)
        total.update({name: weight * share for name, share in shares.items()})
    first, first_shares = found[0]
    mean = "All models, by their weight in the stack" if weighted else "The mean of all models"
    together, alone = shares_chart(dict(total)), shares_chart(first_shares)
    charts = ({} if together == alone else {mean: together}) | {f"{first['name']} alone": alone}
    return [note("A feature that is derived from a column counts for that column."), figures(charts)]


def learning_curves(evidence: Evidence) -> list[Markup]:
    charts: dict[str, Markup] = {}
    for model in evidence.leaders:
        if len(charts) < MOST_CURVES and (curves := records.curves(evidence.results[model["name"]].path)):
            charts[model["name"]] = curves_chart(curves)
    return [note("One line per fold."), figures(charts)] if charts else []


def tuning(evidence: Evidence) -> list[Markup]:
    studies = map(records.record_or_empty, records.tuning_paths(evidence.competition.folder))
    latest = sorted(filter(records.scored_trials, studies), key=records.created)[-MOST_STUDIES:]
    charts = {f"{study['name']}: {study['metric']} {shown(study['cv_score'])}": trials_chart(study) for study in latest}
    return (
        [note("Finished trials. The best was chosen on these folds, so its score is flattered."), figures(charts)]
        if charts
        else []
    )


def submissions(evidence: Evidence) -> list[Markup]:
    found = evidence.standings["submissions"]
    return [with_remarks(html_table(*submission_rows(found)))] if found else []
