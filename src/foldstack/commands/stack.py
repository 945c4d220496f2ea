"""The last stage: from the saved predictions to the submission."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from foldstack.budget.policy import Budget, StackSize
from foldstack.commands.reporting import update_report
from foldstack.competition.competition import Competition
from foldstack.competition.loading import load_competition
from foldstack.core import serialization
from foldstack.core.console import say
from foldstack.core.errors import InputError, listed, suggestion
from foldstack.core.files import ends_like_parquet, file_digest, locked
from foldstack.core.fingerprint import GLOB, Fingerprint, files_now, fingerprint_of, library_code
from foldstack.core.folder import LAST_STAGE, Folder
from foldstack.core.scripts import Arguments, ScriptRun, calling_script, stage
from foldstack.core.user_code import UserModule
from foldstack.evaluation.verdicts import submission_verdict
from foldstack.folds.fold_file import ensure_folds
from foldstack.folds.folds import Folds
from foldstack.stacking.fitted import Postprocess
from foldstack.stacking.search import SearchLimits, search_rows
from foldstack.stacking.submit import StackOptions, fit_and_submit
from foldstack.stacking.summary import describe_stack
from foldstack.store.results import Result, current_results, shared_inputs
from foldstack.store.snapshots import check_name, name_submission, snapshot_submission
from foldstack.store.submissions import SubmissionRecord
from foldstack.tracking.process import logged_afterwards


@stage
def stack(
    space: dict[str, Any] | None = None,
    trials: int = StackOptions.trials,
    postprocess: Postprocess | None = None,
    folder: str | Path | Folder | None = None,
    meta: Any = None,
    unscored: dict[str, float] | None = None,
    name: str | None = None,
    models: Sequence[str] | None = None,
) -> dict[str, Any]:
    """Fit a meta-model on every saved prediction, and write the submission.

    Args:
        space: Optuna distributions over the meta-model's settings. By default those of src/90_stack.py.
        trials: How many of them to try.
        postprocess: A function that changes the submission's table before it is written.
        folder: The competition's folder. By default the one above the script, or the working directory.
        meta: A meta-model or any scikit-learn estimator, to use in place of the search.
        unscored: Submissions in oof/NAME/test.csv to blend in, with their shares, as in {"public": 0.3}.
        name: A name for the submission, by which to compare, submit or restore it later.
        models: Stack only these results.

    Returns:
        The content of submissions/submission.json, with the nested CV score as `cv_score`.
    """
    arguments = dict(locals())
    competition, script = load_competition(folder), calling_script()
    home, folds = competition.folder, ensure_folds(competition)
    is_last_stage = script is not None and script.path.resolve() == _script_path(home).resolve()
    if space is None and not is_last_stage:
        arguments["space"] = script_arguments(home)["space"]
    with logged_afterwards(home):
        record = _submit(competition, folds, arguments, script if is_last_stage else None, SearchLimits)
        update_report(competition, folds)
    return record.to_dict()


def stack_command(
    folder: str | Path | None = None, name: str | None = None, models: list[str] | None = None, **settings: Any
) -> None:
    """`foldstack stack`."""
    competition = load_competition(folder, **settings)
    folds = ensure_folds(competition)
    models = models and [model for given in models for model in given.split(",")]
    with logged_afterwards(competition.folder):
        last_stage(competition, folds, name=name, models=models)
        update_report(competition, folds)


def last_stage(
    competition: Competition,
    folds: Folds,
    budget: Budget | None = None,
    cut: list[str] | None = None,
    name: str | None = None,
    models: list[str] | None = None,
) -> SubmissionRecord:
    """Run the stack's script, unless the submission is current. To repeat a run with a budget, give its `cut`."""
    folder, cut = competition.folder, cut or []
    check_name(name)
    with locked(folder.stack_lock):
        results = current_results(competition, folds)
        record = _current_submission(folder, _inputs(competition, folds, results, models))
        # A search that a budget cut short is made up for, unless it is that very submission which is to be named.
        if record and (budget or name or record.cut == cut):
            say(f"{describe_stack(record)}\nNothing has changed since {folder.submission} was written.")
            name_submission(folder, name, record, results)
            return record

    def limits() -> SearchLimits:
        if budget is None:
            return SearchLimits.from_cut(cut)
        size = stack_size(competition, sum(not result.stale for result in results))
        affords_booster = budget.affords_meta_booster(size, search_rows(size.outputs, size.models))
        return SearchLimits(budget.search_deadline(size), skip_slow=not affords_booster)

    def perform(arguments: Arguments) -> dict[str, Any]:
        given = {"name": name or arguments["name"], "models": models or arguments["models"]}
        records.append(_submit(competition, folds, arguments | given, run.module, limits, models))
        return records[-1].to_dict()

    run = ScriptRun(folder, _script_path(folder), "stack")
    records: list[SubmissionRecord] = []
    if run.serve(perform) is None:
        raise _never_calls_stack(run)
    return records[-1]


def _submit(
    competition: Competition,
    folds: Folds,
    arguments: Arguments,
    script: UserModule | None,
    limits: Callable[[], SearchLimits],
    models_option: list[str] | None = None,
) -> SubmissionRecord:
    """One call to `stack`. Only a submission that the stack's `script` made can later count as current."""
    folder = competition.folder
    options = StackOptions(**{field.name: arguments[field.name] for field in fields(StackOptions)})
    check_name(arguments["name"])
    with locked(folder.stack_lock):
        results = current_results(competition, folds)
        if script:
            inputs = _inputs(competition, folds, results, models_option).with_files(script.log.files)
        else:  # too little to ever count as current, but it says which scores this one can be compared with
            inputs = shared_inputs(competition, folds)
        chosen = _chosen(results, arguments["models"])
        with submission_verdict(competition, folds):
            record = fit_and_submit(competition, folds, chosen, options, inputs, limits())
        snapshot_submission(folder, record, results)
        name_submission(folder, arguments["name"], record, results)
    return record


def _chosen(results: list[Result], names: Sequence[str] | None) -> list[Result]:
    if names is None:
        return results
    names, known = [names] if isinstance(names, str) else names, [result.name for result in results]
    for name in names:
        if name not in known:
            raise InputError(
                f"There is no result {name!r} to stack.{suggestion(name, known)} There are: {listed(known, 30)}."
            )
    return [result for result in results if result.name in names]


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


def _inputs(
    competition: Competition, folds: Folds, results: list[Result], models_option: list[str] | None
) -> Fingerprint:
    """All but the script's own files."""
    settings = competition.settings
    return fingerprint_of(
        files_now(competition.folder, (f"{GLOB}oof/*/oof.*", f"{GLOB}oof/*/test.*")),
        competition=competition.inputs.key,
        data=competition.key,
        folds=folds.key,
        chosen=(settings.exclude, settings.trust, models_option),
        results=[(result.name, result.stale, result.record and result.record.fingerprint) for result in results],
        library=library_code("stacking"),
    )


def _current_submission(folder: Folder, inputs: Fingerprint) -> SubmissionRecord | None:
    try:
        record = SubmissionRecord.read(folder.submission_record)
        is_intact = record.id == file_digest(folder.submission) and ends_like_parquet(folder.stack_oof)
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
