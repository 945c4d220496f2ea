"""From the saved predictions to the submission and its record."""

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from foldstack.competition.competition import Competition
from foldstack.competition.submission import submission_bytes
from foldstack.core import serialization
from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.file_log import FileLog, recording
from foldstack.core.files import bytes_digest, write_bytes
from foldstack.core.fingerprint import Fingerprint
from foldstack.core.provenance import git_commit, now
from foldstack.folds.folds import Folds
from foldstack.stacking.fitted import FittedStack, Postprocess, final_table
from foldstack.stacking.nested import Scorer, Selection, Stacker
from foldstack.stacking.search import SearchLimits, TrialBudget
from foldstack.stacking.space import Space
from foldstack.stacking.summary import describe_stack, models_table
from foldstack.store.predictions import Predictions, read_predictions, write_rows
from foldstack.store.results import Result
from foldstack.store.submissions import SubmissionRecord, save_submission

PLAUSIBLE_ERROR = 0.7  # of the reference's
NEAR_PERFECT = 1e-3


@dataclass(frozen=True)
class StackOptions:
    """The arguments of `stack`, which documents them. A space of None is an empty one."""

    space: dict[str, Any] | None = None
    trials: int = 10
    postprocess: Postprocess | None = None
    meta: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.trials, int) or self.trials < 0:
            raise InputError(f"The stack's trials must be a whole number from 0, not {self.trials!r}.")
        if not (self.postprocess is None or callable(self.postprocess)):
            raise InputError("The stack's postprocess must be a function from the submission table to a table.")


def fit_and_submit(
    competition: Competition,
    folds: Folds,
    results: list[Result],
    options: StackOptions,
    inputs: Fingerprint | None = None,
    limits: SearchLimits | None = None,
) -> SubmissionRecord:
    """Choose and fit the meta-model, write everything in submissions/, and print the outcome.

    Args:
        competition: The data and the metric.
        folds: Those on which the results were made.
        results: The candidates. Any that cannot be stacked is left out with a reason.
        options: What the competitor asked of the stack.
        inputs: What the submission is made from, to be saved in its record.
        limits: What a budget allows.
    """
    started, folder = time.monotonic(), competition.folder
    space = Space.parse({} if options.space is None else options.space, options.meta)
    budget = TrialBudget(space.filtered(lambda model: model.suits(competition)), options.trials, limits)
    saved = _read_stackable(competition, folds, results)
    scorer = Scorer(competition, folds)

    with threadpool_limits(1, "blas"):  # the matrices are small, and the bytes must not depend on the cores
        stacker = Stacker(competition, folds, saved.oof, budget)
        selection = stacker.fit()
        nested = stacker.nested_predictions()
        stack = FittedStack(
            names=saved.names,
            needs=_needed_models(saved, selection),
            scale=stacker.scale,
            blend=selection.blend,
            passthrough=stacker.passthrough,
            decision=scorer.fit_decision(nested, np.flatnonzero(folds.scored)),
            postprocess=None if options.postprocess is None else serialization.dumps(options.postprocess),
        )
        blended = stack.predict(dict(zip(saved.names, saved.test, strict=True)), competition.test)
        with recording(postprocess_log := FileLog(folder)):
            table = final_table(competition, stack.decision.apply(blended), options.postprocess, competition.test)
        scores = _scores(scorer, saved, nested)

    inputs = inputs and inputs.with_files(postprocess_log.files)
    content = submission_bytes(competition, table)
    weights = np.asarray(selection.blend.weights)
    record = SubmissionRecord(
        **scores,
        metric=competition.metric.name,
        greater_is_better=competition.metric.greater_is_better,
        models=saved.names,
        method=selection.meta_model.name,
        parameters=selection.meta_model.settings,
        weights=dict(zip(saved.names, (weights / (np.abs(weights).sum() or 1)).tolist(), strict=True)),
        left_out=saved.left_out,
        tuned=[name for name, run in saved.records.items() if run and run.tuned],
        trials=selection.trials,
        decision=stack.decision.describe(),
        cut=budget.cut,
        seconds=round(time.monotonic() - started, 2),
        created=now(),
        commit=git_commit(folder.root),
        id=bytes_digest(content),
        fingerprint=None if inputs is None else inputs.key,
        inputs=inputs,
    )
    stack_bytes = serialization.dumps(stack)
    folder.submission_record.unlink(missing_ok=True)  # so that a crash from here on never looks current
    write_bytes(folder.fitted_stack, stack_bytes)
    write_rows(folder.stack_oof, competition, competition.train_ids, nested)
    save_submission(folder, content, record)
    seconds = {name: run.seconds for name, run in saved.records.items() if run}
    say(f"{models_table(record, seconds)}\n{describe_stack(record)}\nWrote {folder.submission}")
    return record


def _read_stackable(competition: Competition, folds: Folds, results: list[Result]) -> Predictions:
    saved = read_predictions(competition, folds, results)
    if not saved.names:
        reasons = "".join(f" Left out {name}: {reason}." for name, reason in saved.left_out.items())
        raise InputError(
            f"There is nothing to stack in {competition.folder.oof}.{reasons} Train a model with `foldstack run`."
        )
    return saved


def _needed_models(saved: Predictions, selection: Selection) -> dict[str, str | None]:
    if np.shape(selection.blend.weights) != (len(saved.names),):
        raise InputError(f"The meta-model {selection.meta_model.name} must give `weights` one number for each model.")
    needs = {}
    for name, weight in zip(saved.names, selection.blend.weights, strict=True):
        if weight != 0:
            run = saved.records[name]
            needs[name] = run.fingerprint if run else None
    return needs


def _scores(scorer: Scorer, saved: Predictions, nested: np.ndarray) -> dict[str, Any]:
    """The fields of the record that say how good the stack and its models are."""
    sign = 1 if scorer.competition.metric.greater_is_better else -1
    cv_score, fold_scores = scorer.nested_scores(nested)
    model_scores = _model_scores(scorer, saved)
    best = max(saved.names, key=lambda name: sign * model_scores[name])
    # With a fitted decision rule of its own, so that the gain is the blend's and not the rule's.
    best_score, best_fold_scores = scorer.nested_scores(saved.oof[saved.names.index(best)])
    differences = [difference for difference in np.subtract(fold_scores, best_fold_scores) if math.isfinite(difference)]
    gain_error = float(np.std(differences, ddof=1) / np.sqrt(len(differences))) if len(differences) > 1 else None
    return {
        "cv_score": cv_score,
        "fold_scores": fold_scores,
        "model_scores": model_scores,
        "best_single": best,
        "gain": sign * (cv_score - best_score),
        "gain_error": gain_error,
        "suspicious": _implausible(saved, model_scores, scorer.competition.metric.greater_is_better),
    }


def _model_scores(scorer: Scorer, saved: Predictions) -> dict[str, float]:
    """By the default decision rule, as in each model's own record."""
    rows, scores = np.flatnonzero(scorer.folds.scored), {}
    for name, oof in zip(saved.names, saved.oof, strict=True):
        run = saved.records[name]
        if run and run.metric_key == scorer.competition.metric.key and run.cv_score is not None:
            scores[name] = run.cv_score
        else:
            scores[name] = scorer.score(oof, rows)
    return scores


def _implausible(saved: Predictions, scores: dict[str, float], greater_is_better: bool) -> list[str]:
    """External predictions that far outdo the best model trained here, or failing that every other one."""
    errors = {name: 1 - score if greater_is_better else score for name, score in scores.items()}
    own = [errors[name] for name in saved.names if saved.records[name]]

    def lowest_plausible(name: str) -> float:
        reference = own or [error for other, error in errors.items() if other != name]
        return PLAUSIBLE_ERROR * min(reference) if reference else NEAR_PERFECT

    return [name for name in saved.names if not saved.records[name] and -1e-9 <= errors[name] < lowest_plausible(name)]
