"""The last stage: from the saved predictions to the submission."""

from collections.abc import Sequence
from dataclasses import replace
from inspect import signature
from pathlib import Path
from typing import Any

from foldstack import __version__
from foldstack.commands.reporting import Reporter
from foldstack.competition.competition import Competition
from foldstack.competition.loading import load_competition
from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.files import file_digest, locked, stamp
from foldstack.core.fingerprint import Fingerprint, fingerprint_of
from foldstack.core.folder import Folder
from foldstack.core.scripts import LAST_STAGE, NUMBERED, read_script, stage, stage_script
from foldstack.folds.fold_file import ensure_folds
from foldstack.folds.folds import Folds
from foldstack.stacking.fitted import Postprocess
from foldstack.stacking.planning import booster_fits, finishing_seconds
from foldstack.stacking.search import SearchLimits
from foldstack.stacking.submit import StackOptions, fit_and_submit
from foldstack.stacking.summary import describe_stack
from foldstack.store.results import Result, current_results
from foldstack.store.submissions import SubmissionRecord


@stage
def stack(
    space: dict[str, Any] | None = None,
    trials: int = StackOptions.trials,
    postprocess: Postprocess | None = None,
    folder: str | Path | Folder | None = None,
    meta: Any = None,
) -> dict[str, Any]:
    """Stack every saved prediction, write the submission and return its record. The default space is the script's."""
    request = StackOptions(space, trials, postprocess, meta)
    competition = load_competition(folder)
    folds = ensure_folds(competition)
    if space is None:
        request = replace(request, space=_script_request(competition.folder).space)
    with Reporter(competition.folder) as reporter:
        reporter.start_tracking()
        with locked(competition.folder.oof / ".stack.lock"):
            record = fit_and_submit(competition, folds, current_results(competition, folds), request)
        reporter.finish(competition, folds)
    return record.to_dict()


def last_stage(
    competition: Competition, folds: Folds, deadline: float | None = None, cut: Sequence[str] = ()
) -> dict[str, Any]:
    """The stack as its script asks for it, unless the submission is current.

    `deadline` is a time.monotonic(). To repeat a run that had one, give its record's `cut` instead.
    """
    folder = competition.folder
    with locked(folder.oof / ".stack.lock"):
        results = current_results(competition, folds)
        fingerprint = _fingerprint(competition, folds, results)
        record = _current_record(folder, fingerprint)
        if record and (deadline is not None or record.cut == list(cut)):
            say(f"{describe_stack(record)}\nNothing has changed since {folder.submission} was written.")
            return record.to_dict()
        limits = SearchLimits.from_cut(cut)
        if deadline is not None:
            n_models = sum(not result.stale for result in results)
            skip_slow = not booster_fits(competition, n_models, deadline)
            limits = SearchLimits(deadline - finishing_seconds(competition, n_models), skip_slow)
        return fit_and_submit(competition, folds, results, _script_request(folder), fingerprint, limits).to_dict()


def _script_request(folder: Folder) -> StackOptions:
    script = stage_script(folder, LAST_STAGE)
    reading = read_script(folder, script)
    try:
        arguments = signature(stack).bind(*reading.args, **reading.kwargs).arguments
        arguments.pop("folder", None)
        return StackOptions(**arguments)
    except TypeError:
        raise InputError(f"{script.name} must call stack(space, trials=..., postprocess=...).") from None


def _fingerprint(competition: Competition, folds: Folds, results: list[Result]) -> Fingerprint:
    folder = competition.folder
    modules = [path for path in sorted(folder.src.glob("*.py")) if not NUMBERED.fullmatch(path.name)]
    code = [file_digest(path) for path in (stage_script(folder, LAST_STAGE), *modules)]
    files = [
        (result.name, result.stale, [stamp(path) for path in sorted(result.path.glob("*.*"))]) for result in results
    ]
    settings = competition.stamp, competition.metric.key, competition.settings.exclude
    return fingerprint_of(stack=[__version__, settings, folds.key, code, files])


def _current_record(folder: Folder, fingerprint: Fingerprint) -> SubmissionRecord | None:
    try:
        record = SubmissionRecord.read(folder.submission_record)
        intact = record.id == file_digest(folder.submission) and folder.fitted_stack.exists()
    except (OSError, InputError):
        return None
    return record if intact and record.inputs == fingerprint else None
