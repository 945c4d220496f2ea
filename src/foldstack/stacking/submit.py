"""From the saved predictions to the submission and its record."""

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
from foldstack.metrics.base import Submits
from foldstack.metrics.decision_rules import DecisionRule
from foldstack.stacking.families import BestSingle, MeanBlend
from foldstack.stacking.fitted import FittedStack, Postprocess, final_table
from foldstack.stacking.nested import Selection, Stacker
from foldstack.stacking.outliers import ClippedBlend
from foldstack.stacking.scores import Scores, mean_and_error, score_models, with_fallback
from foldstack.stacking.search import SearchLimits, TrialBudget
from foldstack.stacking.space import Space
from foldstack.stacking.summary import describe_stack, models_table
from foldstack.stacking.unscored import blend_unscored, check_shares, read_unscored
from foldstack.store.predictions import Predictions, read_predictions, write_rows
from foldstack.store.results import Result
from foldstack.store.submissions import SubmissionRecord, save_submission


@dataclass(frozen=True)
class StackOptions:
    """The arguments of `stack`, which documents them. A space of None is an empty one."""

    space: dict[str, Any] | None = None
    trials: int = 10
    postprocess: Postprocess | None = None
    meta: Any = None
    unscored: dict[str, float] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.trials, int) or self.trials < 0:
            raise InputError(f"The stack's trials must be a whole number from 0, not {self.trials!r}.")
        if not (self.postprocess is None or callable(self.postprocess)):
            raise InputError("The stack's postprocess must be a function from the submission table to a table.")
        if self.unscored is not None:
            check_shares(self.unscored)


@dataclass(frozen=True)
class Outcome:
    """The meta-model and the decision rule to submit with, and how they compare with the models."""

    selection: Selection
    decision: DecisionRule
    nested: Scores
    model_scores: dict[str, float]
    best_single: str
    gain: float
    gain_error: float | None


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
    budget = TrialBudget(space.suited_to(competition, folds), options.trials, limits)
    shares = {
        name: share for name, share in (options.unscored or {}).items() if name not in competition.settings.exclude
    }
    submissions = {name: read_unscored(competition, folds, results, name) for name in shares}
    saved = _read_stackable(competition, folds, [result for result in results if result.name not in shares])

    with threadpool_limits(1, "blas"):  # the matrices are small, and the bytes must not depend on the cores
        trained_here = [position for position, name in enumerate(saved.names) if saved.records[name]]
        stacker = Stacker(competition, folds, saved.oof, budget, trained_here)
        outcome = _fit_and_score(competition, folds, saved, stacker, may_fall_back=not space.is_fixed)
        selection, nested = outcome.selection, outcome.nested
        stack = FittedStack(
            names=saved.names,
            needs=_needed_models(saved, selection) | dict.fromkeys(shares),
            scale=stacker.scale,
            blend=selection.blend,
            passthrough=stacker.passthrough,
            decision=outcome.decision,
            postprocess=None if options.postprocess is None else serialization.dumps(options.postprocess),
        )
        blended = stack.predict(dict(zip(saved.names, saved.test, strict=True)), competition.test)
    if shares:
        blended = blend_unscored(competition, blended, submissions, shares)
    with recording(postprocess_log := FileLog(folder)):
        table = final_table(competition, stack.decision.apply(blended), options.postprocess, competition.test)
    inputs = inputs and inputs.with_files(postprocess_log.files)

    content = submission_bytes(competition, table)
    weights = np.asarray(selection.blend.weights)
    record = SubmissionRecord(
        cv_score=nested.overall,
        fold_scores=nested.by_fold,
        model_scores=outcome.model_scores,
        best_single=outcome.best_single,
        gain=outcome.gain,
        gain_error=outcome.gain_error,
        suspicious=saved.suspicious,
        unknown_folds=saved.unknown_folds,
        unscored=shares,
        metric=competition.metric.name,
        metric_key=competition.metric.key,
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
    write_rows(folder.stack_oof, competition, competition.train_ids, nested.predictions)
    save_submission(folder, content, record)
    seconds = {name: run.seconds for name, run in saved.records.items() if run}
    table_of_models = models_table(record, seconds, has_fitted_rule=competition.metric.submits is Submits.LABELS)
    say(f"{table_of_models}\n{describe_stack(record)}\nWrote {folder.submission}")
    return record


def _fit_and_score(
    competition: Competition, folds: Folds, saved: Predictions, stacker: Stacker, may_fall_back: bool
) -> Outcome:
    sign, selection = competition.metric.sign, stacker.fit()
    nested = Scores(competition, folds, stacker.nested_predictions())
    models = score_models(nested, saved, stacker.ranking)
    model_scores = _overall_scores(competition, saved, models)
    best = max(saved.names, key=lambda name: sign * model_scores[name])
    single = None
    if may_fall_back and sign * nested.overall < sign * model_scores[best]:
        nested, single = with_fallback(nested, models)
    if single is not None:
        selection = Selection(BestSingle(), MeanBlend(np.eye(len(models))[single]), selection.trials)
    submitted = nested if single is None else models[single]
    decision = submitted.fit_rule(np.flatnonzero(folds.scored))
    gain = sign * (nested.overall - model_scores[best])
    _, gain_error = mean_and_error(nested.gains_over(models[saved.names.index(best)]))
    return Outcome(selection, decision, nested, model_scores, best, gain, gain_error)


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
    in_median = selection.blend.median_of if isinstance(selection.blend, ClippedBlend) else ()
    for position, (name, weight) in enumerate(zip(saved.names, selection.blend.weights, strict=True)):
        if weight != 0 or position in in_median:
            run = saved.records[name]
            needs[name] = run.fingerprint if run else None
    return needs


def _overall_scores(competition: Competition, saved: Predictions, models: list[Scores]) -> dict[str, float]:
    """A model's own record has its score, unless a decision rule is fitted or the metric has changed."""
    metric, scores = competition.metric, {}
    for (name, run), model in zip(saved.records.items(), models, strict=True):
        if run and run.cv_score is not None and run.metric_key == metric.key and metric.submits is not Submits.LABELS:
            scores[name] = run.cv_score
        else:
            scores[name] = model.overall
    return scores
