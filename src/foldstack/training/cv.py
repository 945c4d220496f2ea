"""The one CV loop. It yields batches of jobs and is sent their results, wherever they ran."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from foldstack.core.files import digest
from foldstack.features.dataset import ALL_ROWS, Dataset, FoldSpec, NestedOOF
from foldstack.parallel.jobs import Job
from foldstack.training.fit import FitSpec, FoldResult, fit_fold, predict_fold
from foldstack.training.spec import TrainSpec

# A fold that stopped this far short of its advised steps is fitted again: its own labels chose that stop.
TOO_SHORT = 1.6
# A fold that the clock stopped where the others still had this much of their best loss would mislead the stack.
STARVED = 1.15


@dataclass(frozen=True)
class Outcome:
    oof: np.ndarray  # in the target's own units; NaN where a row was not scored
    test: np.ndarray
    kept: list[bytes]  # the models whose mean is the test prediction
    curves: list[list[float]]
    steps: list[int]
    importances: dict[str, float]
    seconds: float
    limits: dict[str, list[int]]  # where the clock stopped a fit


@dataclass(frozen=True)
class Terms:
    """On what terms a recipe's jobs run."""

    job: Job  # the pattern for them all: data, threads, memory
    checkpoints: Path | None = None
    seconds: float = np.inf  # for each fit
    predicts_test: bool = True
    may_give_up: bool = False  # there are other models, so none is better than one with a starved fold
    carry_on: Callable[[FoldResult], bool] | None = None  # asked after the first fold
    stand_ins: Callable[[], Generator[list[Job], list[Any], dict[int, NestedOOF]]] | None = None  # see levels.py
    generators: tuple[Any, ...] = ()


def cross_validate(recipe: TrainSpec, data: Dataset, terms: Terms) -> Generator[list[Job], list[Any], Outcome | None]:
    """None when `carry_on` said no, or it gave up."""
    folds = list(range(data.folds.count)) if recipe.only_fold is None else [recipe.only_fold]
    cuts = [FoldSpec(fold) for fold in folds]
    advisers = {cut: [FoldSpec(other) for other in data.folds.other_folds(cut.fold) if other in folds] for cut in cuts}
    if recipe.model.iterative:
        advisers = {cut: others or [FoldSpec(cut.fold, inner_holdout=True)] for cut, others in advisers.items()}
    first_round = cuts + [other for others in advisers.values() for other in others if other.inner_holdout]
    refits = terms.predicts_test and needs_refit(recipe, data)
    limits: dict[str, list[int]] = {}
    stand_ins = (yield from terms.stand_ins()) if terms.stand_ins else {}

    def job(function: Callable[..., Any], label: str, *args: Any) -> Job:
        checkpoint = terms.checkpoints and terms.checkpoints / f"{label}.bin"
        return replace(terms.job, function=function, args=args, checkpoint=checkpoint)

    def fit(cut: FoldSpec, steps: list[int] | None = None) -> Job:
        seeds = range(recipe.variant.seed * recipe.seeds, (recipe.variant.seed + 1) * recipe.seeds)
        label = _label(cut, steps)
        limit = recipe.variant.limits.get(label)
        order = FitSpec(recipe.model, cut, seeds, recipe.variant.row_share, steps and (limit or steps), limit)
        order = replace(order, nested_oof=stand_ins.get(cut.fold), generators=terms.generators)
        predicts_test = terms.predicts_test and (cut.fold == ALL_ROWS or not refits)
        seconds = terms.seconds * (1.3 if cut.fold == ALL_ROWS else 1)
        return job(fit_fold, f"{label}-{digest(steps)}", replace(order, seconds=seconds, predicts_test=predicts_test))

    def run(jobs: dict[FoldSpec, Job]) -> Generator[list[Job], list[Any], dict[FoldSpec, FoldResult]]:
        results = dict(zip(jobs, (yield list(jobs.values())), strict=True)) if jobs else {}
        for cut, result in results.items():
            if result.timed_out and jobs[cut].function is fit_fold:
                limits[_label(cut, jobs[cut].args[0].iterations)] = result.iterations
        return results

    fits: dict[FoldSpec, FoldResult] = {}
    if terms.carry_on:
        fits = yield from run({cuts[0]: fit(cuts[0])})
        if not terms.carry_on(fits[cuts[0]]):
            return None
    fits |= yield from run({cut: fit(cut) for cut in first_round if cut not in fits})
    if terms.may_give_up and any(is_starved(fits[cut], [fits[other] for other in advisers[cut]]) for cut in cuts):
        return None

    steps = {cut: advised_steps([fits[other] for other in advisers[cut]]) for cut in cuts if fits[cut].valid is None}
    second_round = {}
    if refits:
        second_round[FoldSpec(ALL_ROWS)] = fit(
            FoldSpec(ALL_ROWS), advised_steps([fits[cut] for cut in cuts]) if steps else None
        )
    for cut, advised in steps.items():
        taken = fits[cut].iterations
        if not fits[cut].timed_out and _label(cut, None) not in recipe.variant.limits and _far_short(taken, advised):
            second_round[cut] = fit(cut, advised)
        else:
            steps[cut] = list(map(min, advised, taken))
            finishing = job(
                predict_fold, "", fits[cut], steps[cut], terms.predicts_test and not refits, terms.generators
            )
            second_round[cut] = replace(finishing, checkpoint=None, wants_gpu=False, may_widen=False)
    final = fits | (yield from run(second_round))

    oof = np.full((data.train_count, len(data.target.outputs)), np.nan)
    for cut in cuts:
        oof[data.split(cut)[1]] = final[cut].valid
    voters = [final[FoldSpec(ALL_ROWS)]] if refits else [final[cut] for cut in cuts]
    names = {name for cut in cuts for name in fits[cut].importances}
    importances = {name: float(np.mean([fits[cut].importances.get(name, 0) for cut in cuts])) for name in sorted(names)}
    return Outcome(
        oof=data.transform.inverse(oof),
        test=mean_prediction(data, [voter.test for voter in voters if voter.test is not None]),
        kept=[voter.model for voter in voters],
        curves=[fits[cut].curves[0] for cut in steps],
        steps=[advised[0] for advised in steps.values()],
        importances=dict(sorted(importances.items(), key=lambda item: -item[1])),
        seconds=sum(result.seconds for result in final.values()),
        limits=limits,
    )


def needs_refit(recipe: TrainSpec, data: Dataset) -> bool:
    """With time folds, no fold's model has seen the most recent rows."""
    return recipe.refit or data.folds.times is not None


def mean_prediction(data: Dataset, predictions: list[np.ndarray]) -> np.ndarray:
    return data.transform.inverse(reduce(np.add, predictions) / len(predictions)).astype(np.float32)


def advised_steps(advisers: list[FoldResult]) -> list[int]:
    """For each head, the best step on the advisers' mean curve. A fold's own curve would flatter its score."""
    steps = []
    for curves in zip(*(adviser.curves for adviser in advisers), strict=True):
        # Only as far as half of them went: beyond that, one creeping curve would outvote the others.
        length = sorted(map(len, curves))[len(curves) // 2]
        padded = [np.pad(curve, (0, length), "edge")[:length] for curve in curves if curve and length]
        steps.append(int(np.argmin(np.mean(padded, axis=0))) + 1 if padded else 1)
    return steps


def is_starved(fit: FoldResult, advisers: list[FoldResult]) -> bool:
    heads = (head for adviser in advisers for head in zip(adviser.curves, fit.iterations, strict=True))
    return fit.timed_out and any(min(curve[:taken]) > STARVED * min(curve) for curve, taken in heads if curve and taken)


def _far_short(taken: list[int], advised: list[int]) -> bool:
    return any(0 < TOO_SHORT * have < wanted for have, wanted in zip(taken, advised, strict=True))


def _label(cut: FoldSpec, steps: list[int] | None) -> str:
    name = "all" if cut.fold == ALL_ROWS else f"{'pilot' if cut.inner_holdout else 'fold'}{cut.fold}"
    return f"{name}-fixed" if steps else name
