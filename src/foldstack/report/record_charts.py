"""The charts that need only saved records, shared by the report and MLflow."""

from itertools import accumulate

from foldstack.report.charts import Series, bar_chart, plot
from foldstack.report.markup import Markup
from foldstack.report.records import Record, largest_first, scored_trials

MOST_BARS = 25
MOST_STEPS = 60


def shares_chart(shares: dict[str, float]) -> Markup:
    return bar_chart(largest_first({name: share for name, share in shares.items() if share}, MOST_BARS))


def thinned(curve: list[float]) -> dict[int, float]:
    """Evenly spaced steps, with the first and the last."""
    steps = {round(share * (len(curve) - 1) / (MOST_STEPS - 1)) for share in range(MOST_STEPS)}
    return {step: curve[step] for step in sorted(steps)}


def curves_chart(curves: list[list[float]]) -> Markup:
    series = [Series("", list(points), list(points.values())) for points in map(thinned, curves)]
    return plot(series, "step", "validation loss", width=350, height=220)


def is_maximised(record: Record) -> bool:
    """A study's trials hold the metric. A stack's hold a loss, whatever the metric is."""
    return "method" not in record and bool(record.get("greater_is_better"))


def ranked_trials(record: Record) -> list[Record]:
    """Best first."""
    return sorted(scored_trials(record), key=lambda trial: trial["value"], reverse=is_maximised(record))


def trials_chart(record: Record) -> Markup:
    trials = scored_trials(record)
    numbers, values = [trial["number"] for trial in trials], [trial["value"] for trial in trials]
    best = list(accumulate(values, max if is_maximised(record) else min))
    series = [Series("trials", numbers, values, dots=True), Series("best so far", numbers, best)]
    return plot(series, "trial", "loss" if "method" in record else record["metric"])
