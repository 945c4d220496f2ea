"""Assembling submissions/report.html."""

import warnings
from collections.abc import Callable
from contextlib import suppress

from foldstack import __version__
from foldstack.competition.competition import Competition
from foldstack.core.console import say
from foldstack.core.files import digest, stamp, write_bytes
from foldstack.folds.folds import Folds
from foldstack.report import data_sections, error_sections, model_sections
from foldstack.report.evidence import Evidence
from foldstack.report.leaderboard import shown
from foldstack.report.limits import OutOfTime
from foldstack.report.markup import Markup, tag
from foldstack.report.page import note, page, warning
from foldstack.report.records import records_key, title

SECTIONS: dict[str, Callable[[Evidence], list[Markup]]] = {
    "Models": model_sections.models,
    "Stack": model_sections.stack,
    "Correlation": model_sections.correlation,
    "Importances": model_sections.importances,
    "Learning curves": model_sections.learning_curves,
    "Errors": error_sections.errors,
    "Train and test": data_sections.shift,
    "Leaks": data_sections.leaks,
    "Tuning": model_sections.tuning,
    "Submissions": model_sections.submissions,
}


def write_report(competition: Competition, folds: Folds, deadline: float | None = None, always: bool = False) -> None:
    """Does nothing when nothing changed. Past the deadline, the sections that read rows are left out."""
    evidence, path = Evidence(competition, folds, deadline), competition.folder.report
    seal = f"<!-- {_key(evidence)} -->\n".encode()
    with suppress(FileNotFoundError):
        if not always and path.read_bytes().endswith(seal):
            return
    sections = {}
    for name, section in SECTIONS.items():
        try:
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # 0/0 is shown as a dash
                if parts := section(evidence):
                    sections[name] = parts
        except OutOfTime:
            sections[name], seal = [note("The budget left no time for this. `foldstack report` adds it.")], b""
    write_bytes(path, page(title(competition.folder), _opening(evidence), sections).encode() + seal)
    say(f"Wrote {path}")


def _key(evidence: Evidence) -> str:
    competition = evidence.competition
    elsewhere = [result.path for result in evidence.results.values() if result.record is None]
    return digest(
        __version__,
        competition.key,
        competition.metric.key,
        evidence.folds.key,
        evidence.standings,
        records_key(competition.folder),
        [stamp(file) for directory in elsewhere for file in sorted(directory.glob("*"))],
    )


def _opening(evidence: Evidence) -> list[Markup]:
    stack, parts = evidence.stack, []
    if stack:
        direction = "higher" if stack["greater_is_better"] else "lower"
        score = tag("b", f"CV {stack['metric']} {shown(stack['cv_score'])}")
        count = len(stack["models"])
        about = f" ({direction} is better) from {count} model{'s' * (count > 1)}"
        parts.append(tag("p", score, about, class_="headline"))
        if stack.get("best_single") and count > 1:
            gain = f"{shown(stack.get('gain'))} ± {shown(stack.get('gain_error'))}"
            parts.append(tag("p", f"Gain over the best single model ({stack['best_single']}): {gain}"))
        if not evidence.stack_is_current:
            parts.append(warning("The data, settings or models changed after this submission. Run `foldstack run`."))
    return [*parts, note(f"{evidence.competition.describe()}\n{evidence.folds.describe()}")]
