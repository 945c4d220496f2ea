"""The report's sections on the data itself."""

from foldstack.report.evidence import Evidence
from foldstack.report.markup import Markup, html_table, tag
from foldstack.report.page import note, warning, with_remarks

ALIKE, APART = 0.6, 0.8  # AUC
FEWEST_ROWS = 50
MOST_LISTED = 8


def shift(evidence: Evidence) -> list[Markup]:
    if min(len(evidence.competition.train), len(evidence.competition.test)) < FEWEST_ROWS:
        return [note("There are too few rows to tell.")]
    checks = evidence.columns
    found = f"Telling test rows from train rows reaches an AUC of {checks.shift:.2f}"
    if checks.shift < ALIKE:
        verdict = tag("p", f"{found}, where 0.50 is a guess. They look alike.")
    elif checks.shift < APART:
        verdict = tag("p", f"{found}, where 0.50 is a guess. They differ somewhat.")
    elif checks.shifts.get(column := evidence.folds.column or "", 0) >= APART:
        verdict = tag("p", f"{found}. They differ in {column!r}, and the folds are already split by it.")
    else:
        verdict = warning(f"{found}. CV can mislead unless the folds differ in the same way: see --group and --time.")
    first = sorted(checks.shifts.items(), key=lambda item: -item[1])[:MOST_LISTED]
    return [
        verdict,
        note(
            f"Adversarial validation by naive Bayes on binned columns, cross-fitted on up to {checks.rows:,} rows "
            "of each file. It does not see a difference that shows only in a combination of columns."
        ),
        html_table(["column", "AUC alone"], [[name, f"{auc:.3f}"] for name, auc in first]),
    ]


def leaks(evidence: Evidence) -> list[Markup]:
    if len(evidence.competition.train) < FEWEST_ROWS:
        return [note("There are too few rows to tell.")]
    checks = evidence.columns
    ranked = sorted(checks.strengths, key=lambda name: (name not in checks.suspects, -checks.strengths[name]))
    rows = [
        [name, f"{checks.strengths[name]:.3f}", checks.suspects.get(name, "")]
        for name in ranked[: max(MOST_LISTED, len(checks.suspects))]
    ]
    return [
        warning("Check that the marked columns mean the same in test, and were known before the target was.")
        if checks.suspects
        else tag("p", "No column looks like a leak."),
        note(f"How well each column predicts the target on its own, cross-fitted on {checks.rows:,} rows."),
        with_remarks(html_table(["column", f"{checks.measure} alone", ""], rows)),
    ]
