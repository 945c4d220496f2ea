"""The last stage: from the saved predictions to the submission."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from foldstack.budget.policy import Budget, StackSize
from foldstack.commands.reporting import Reporter
from foldstack.competition.competition import Competition
from foldstack.competition.loading import load_competition
from foldstack.core import serialization
from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.files import file_digest, locked
from foldstack.core.fingerprint import GLOB, Fingerprint, files_now, fingerprint_of, library_code
from foldstack.core.folder import LAST_STAGE, Folder
from foldstack.core.scripts import Arguments, ScriptRun, calling_script, stage
from foldstack.folds.fold_file import ensure_folds
from foldstack.folds.folds import Folds
from foldstack.stacking.fitted import Postprocess
from foldstack.stacking.search import SearchLimits, search_rows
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
    unscored: dict[str, float] | None = None,
) -> dict[str, Any]:
    """Fit a meta-model on every saved prediction, and write the submission.

    Args:
        space: Optuna distributions over the meta-model's settings. By default those of src/90_stack.py.
        trials: How many of them to try.
        postprocess: A function that changes the submission's table before it is written.
        folder: The competition's folder. By default the one above the script, or the working directory.
        meta: A meta-model or any scikit-learn estimator, to use in place of the search.
        unscored: Submissions in oof/NAME/test.csv to blend in, with their shares, as in {"public": 0.3}.

    Returns:
        The content of submissions/submission.json, with the nested CV score as `cv_score`.
    """
    competition, script = load_competition(folder), calling_script()
    home, folds = competition.folder, ensure_folds(competition)
    is_last_stage = script is not None and script.path.resolve() == _script_path(home).resolve()
    if space is None and not is_last_stage:
        space = script_arguments(home)["space"]
    options = StackOptions(space, trials, postprocess, meta, unscored)
    with Reporter(home) as reporter:
        reporter.start_tracking()
        with _lock(home):
            results = current_results(competition, folds)
            inputs = (
                _inputs(competition, folds, results).with_files(script.log.files) if script and is_last_stage else None
            )
            record = fit_and_submit(competition, folds, results, options, inputs)
        reporter.finish(competition, folds)
    return record.to_dict()


def stack_command(folder: str | Path | None = None, **settings: Any) -> None:
    """`foldstack stack`."""
    competition = load_competition(folder, **settings)
    folds = ensure_folds(competition)
    with Reporter(competition.folder) as reporter:
        last_stage(competition, folds, before_fitting=reporter.start_tracking)
        reporter.finish(competition, folds)


def last_stage(
    competition: Competition,
    folds: Folds,
    budget: Budget | None = None,
    cut: list[str] | None = None,
    before_fitting: Callable[[], None] = lambda: None,
) -> SubmissionRecord:
    """Run the stack's script, unless the submission is current. To repeat a run with a budget, give its `cut`."""
    folder, cut = competition.folder, cut or []
    with _lock(folder):
        results = current_results(competition, folds)
        record = _current_submission(folder, _inputs(competition, folds, results))
    if record and (budget or record.cut == cut):
        say(f"{describe_stack(record)}\nNothing has changed since {folder.submission} was written.")
        return record

    before_fitting()
    run, records = ScriptRun(folder, _script_path(folder), "stack"), []

    def perform(arguments: Arguments) -> dict[str, Any]:
        options = StackOptions(**{name: value for name, value in arguments.items() if name != "folder"})
        with _lock(folder):
            results = current_results(competition, folds)  # the script may have saved some
            size = stack_size(competition, sum(not result.stale for result in results))
            limits = _limits(budget, size) if budget else SearchLimits.from_cut(cut)
            inputs = _inputs(competition, folds, results).with_files(run.module.log.files)
            records.append(fit_and_submit(competition, folds, results, options, inputs, limits))
        return records[-1].to_dict()

    if run.serve(perform) is None:
        raise _never_calls_stack(run)
    return records[-1]


def script_arguments(folder: Folder) -> Arguments:
    """What the stack's script passes to `stack`."""
    run = ScriptRun(folder, _script_path(folder), "stack")
    arguments = run.start()
    run.stop()
    if arguments is None:
        raise _never_calls_stack(run)
    return arguments


def stack_size(competition: Competition, models: int) -> StackSize:
    return StackSize(len(competition.y), len(competition.test_ids), len(competition.target.outputs), models)


def _limits(budget: Budget, size: StackSize) -> SearchLimits:
    affords_booster = budget.affords_meta_booster(size, search_rows(size.outputs, size.models))
    return SearchLimits(budget.search_deadline(size), skip_slow=not affords_booster)


def _inputs(competition: Competition, folds: Folds, results: list[Result]) -> Fingerprint:
    """All but the script's own files."""
    settings = competition.settings
    return fingerprint_of(
        files_now(competition.folder, (f"{GLOB}oof/*/oof.*", f"{GLOB}oof/*/test.*")),
        competition=competition.inputs.key,
        folds=folds.key,
        chosen=(settings.exclude, settings.trust),
        results=[(result.name, result.stale, result.record and result.record.fingerprint) for result in results],
        library=library_code("stacking"),
    )


def _current_submission(folder: Folder, inputs: Fingerprint) -> SubmissionRecord | None:
    try:
        record = SubmissionRecord.read(folder.submission_record)
        is_intact = record.id == file_digest(folder.submission) and folder.stack_oof.exists()
        is_intact = is_intact and serialization.is_intact(folder.fitted_stack.read_bytes())
    except (OSError, InputError):
        return None
    return record if is_intact and record.inputs and not record.inputs.first_change(folder, inputs) else None


def _script_path(folder: Folder) -> Path:
    path = folder.script(LAST_STAGE)
    assert path is not None
    return path


def _never_calls_stack(run: ScriptRun) -> InputError:
    return InputError(f"{run.module.path.name} never calls stack(). End it with that call, as in stack(space).")


def _lock(folder: Folder) -> AbstractContextManager[None]:
    return locked(folder.oof / ".stack.lock")
