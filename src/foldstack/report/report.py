"""Assembling submissions/report.html."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from foldstack.competition.competition import Competition
from foldstack.core.cache import load_if_current, save
from foldstack.core.console import format_difference, say, share
from foldstack.core.files import bytes_digest, write_bytes
from foldstack.core.fingerprint import GLOB, Fingerprint, file_name, files_now, fingerprint_of, library_code
from foldstack.folds.folds import Folds
from foldstack.report import data_sections, model_sections
from foldstack.report.data_checks import DeadlinePassed
from foldstack.report.data_warnings import features_keys
from foldstack.report.leaderboard import format_cell
from foldstack.report.markup import Markup, note, page, tag, warning
from foldstack.report.records import competition_name
from foldstack.report.report_data import ReportData
from foldstack.store.results import prediction_files

SECTIONS: dict[str, Callable[[ReportData], list[Markup]]] = {
    "Models": model_sections.models,
    "Stack": model_sections.stack,
    "Correlation": model_sections.correlation,
    "Importances": model_sections.importances,
    "Learning curves": model_sections.learning_curves,
    "Errors": data_sections.errors,
    "Train and test": data_sections.shift,
    "Leaks": data_sections.leaks,
    "Tuning": model_sections.tuning,
    "Submissions": model_sections.submissions,
}


def write_report(competition: Competition, folds: Folds, deadline: float | None = None, force: bool = False) -> None:
    """Does nothing when the report is current. Past the deadline, the sections that read rows are left out."""
    folder, data = competition.folder, ReportData(competition, folds, deadline)
    inputs, cache_path = _inputs(data), folder.cache / "report.bin"
    if not force and load_if_current(folder, cache_path, inputs):
        return
    sections, is_complete = {}, True
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # 0/0 is shown as a dash
        with suppress(DeadlinePassed):
            _ = data.checks  # first, since a leak matters more than any chart
        for heading, make_section in SECTIONS.items():
            try:
                parts = make_section(data)
            except DeadlinePassed:
                parts, is_complete = [note("The budget left no time for this. `foldstack report` adds it.")], False
            if parts:
                sections[heading] = parts
    content = page(competition_name(folder), _summary(data), sections).encode()
    write_bytes(folder.report, content)
    if is_complete:
        save(cache_path, inputs.with_files({file_name(folder, folder.report): bytes_digest(content)}), None)
    say(f"Wrote {folder.report}")


def _inputs(data: ReportData) -> Fingerprint:
    competition, folder = data.competition, data.competition.folder
    results = [model.result for model in data.leaderboard.models]
    files = files_now(folder, [f"{GLOB}{file_name(folder, folder.studies)}/*.json"])
    for result in results:
        if result.is_external:
            files |= prediction_files(folder, result.name)
    return fingerprint_of(
        files,
        library=library_code("report"),
        name=competition_name(folder),
        data=competition.key,
        metric=competition.metric.key,
        folds=data.folds.key,
        leaderboard=data.leaderboard.to_dict(),
        results=[result.record.fingerprint for result in results if result.record],
        features=features_keys(results),
    )


def _summary(data: ReportData) -> list[Markup]:
    description = note(f"{data.competition.describe()}\n{data.folds.describe()}")
    stack = data.leaderboard.stack
    if stack is None:
        return [description]
    score = tag("b", f"CV {stack.metric} {format_cell(stack.cv_score)}")
    direction = "higher" if stack.greater_is_better else "lower"
    models = "1 model" if len(stack.models) == 1 else f"{len(stack.models)} models"
    parts = [tag("p", score, f" ({direction} is better) from {models}", class_="headline")]
    if len(stack.models) > 1:
        format_gain = partial(format_difference, score=stack.cv_score)
        gain = f"{format_cell(stack.gain, format_gain)} ± {format_cell(stack.gain_error, format_gain)}"
        best = f"{stack.best_single}, {format_cell(stack.model_scores.get(stack.best_single))}"
        parts.append(tag("p", f"Gain over the best single model ({best}): {gain}"))
    for name, weight in stack.unscored.items():
        parts.append(warning(f"{share(weight)} of the submission is {name}, which the CV score does not cover."))
    if not data.has_stack_oof:
        parts.append(warning("The data, settings or models changed after this submission. Run `foldstack run`."))
    return [*parts, description]
