"""The one cross-validation loop. It yields batches of jobs and is sent their results, wherever they ran.

An iterative model is first fitted with early stopping on each validation fold. The iteration that a fold keeps is then
chosen from the *other* folds' curves, since its own best one would make its score optimistic.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from foldstack.budget.policy import REFIT_COST
from foldstack.core.files import digest
from foldstack.features.dataset import ALL_ROWS, Dataset, FoldSpec, NestedOOF
from foldstack.folds.folds import Folds
from foldstack.parallel.scheduler import Batches
from foldstack.training.fit import FitSpec, FoldResult
from foldstack.training.fold_jobs import FoldJob, FoldJobs
from foldstack.training.spec import TrainSpec

# A fold that stopped this many times short of the chosen iteration is fitted again: its own labels chose that stop.
MAX_SHORTFALL = 1.6
# A fold that timed out where the others still had this multiple of their best loss would mislead the stack.
UNDERTRAINED_LOSS_RATIO = 1.15
MIN_REFIT_PROGRESS = 0.8  # of its iterations; with less, the fold models predict test alone if they can
REFIT = FoldSpec(ALL_ROWS)


@dataclass(frozen=True)
class CVOptions:
    generators: tuple[Any, ...] = ()  # the competitor's
    nested_oof: dict[int, NestedOOF] = field(default_factory=dict)  # by fold, for a model that builds on others
    pseudo_labels: dict[int, np.ndarray] = field(default_factory=dict)  # by fold; see FitSpec
    seconds_per_fit: float = math.inf
    predicts_test: bool = True
    drop_if_undertrained: bool = False  # there are other models, so none is better than a misleading one
    should_continue: Callable[[FoldResult], bool] | None = None  # asked after the first fold, for pruning


@dataclass(frozen=True)
class CVResult:
    oof: np.ndarray  # in the target's own units; NaN where a row was not scored
    test: np.ndarray
    models: list[bytes]  # whose mean is the test prediction; a refit comes last
    curves: list[list[float]]
    iterations: list[int]
    importances: dict[str, float]
    seconds: float
    limits: dict[str, list[int]]  # the iterations at which fits timed out
    refit_share: float = 0


def cross_validate(spec: TrainSpec, data: Dataset, jobs: FoldJobs, options: CVOptions) -> Batches[CVResult | None]:
    """None when it was pruned, or dropped as undertrained."""
    numbers = range(data.folds.count) if spec.only_fold is None else [spec.only_fold]
    folds = [FoldSpec(number) for number in numbers]
    references = {fold: _reference_folds(spec, data.folds, fold, folds) for fold in folds}
    holdouts = [other for others in references.values() for other in others if other.inner_holdout]
    share = refit_share(spec, data.folds) if options.predicts_test else 0
    fitter = _Fitter(spec, jobs, options, folds_predict_test=options.predicts_test and share < 1)

    fits: dict[FoldSpec, FoldResult] = {}
    if options.should_continue:
        fits = yield from fitter.run({folds[0]: fitter.fit(folds[0])})
        if not options.should_continue(fits[folds[0]]):
            return None
    fits |= yield from fitter.run({fold: fitter.fit(fold) for fold in folds + holdouts if fold not in fits})
    reference_fits = {fold: [fits[other] for other in references[fold]] for fold in folds}
    if options.drop_if_undertrained and any(is_undertrained(fits[fold], reference_fits[fold]) for fold in folds):
        return None

    early_stopped = [fold for fold in folds if fits[fold].valid is None]
    iterations, second_pass = {}, {}
    refit_iterations = best_iterations([fits[fold] for fold in early_stopped])
    if share:
        second_pass[REFIT] = fitter.fit(REFIT, refit_iterations or None)
    for fold in early_stopped:
        iterations[fold], second_pass[fold] = fitter.finish(fold, fits[fold], best_iterations(reference_fits[fold]))
    final = fits | (yield from fitter.run(second_pass))
    if 0 < share < 1 and _fell_short(final[REFIT], refit_iterations):
        share = 0

    oof = np.full((data.train_count, len(data.target.outputs)), np.nan)
    for fold in folds:
        oof[data.split(fold)[1]] = final[fold].valid
    test_fits = [final[fold] for fold in folds] if share < 1 else []
    if share:
        test_fits.append(final[REFIT])
    return CVResult(
        oof=data.transform.inverse(oof),
        test=mean_prediction(data, [fit.test for fit in test_fits if fit.test is not None], share),
        models=[fit.model for fit in test_fits],
        curves=[fits[fold].curves[0] for fold in early_stopped],
        iterations=[iterations[fold][0] for fold in early_stopped],
        importances=_mean_importances([fits[fold] for fold in folds]),
        seconds=sum(fit.seconds for fit in final.values()),
        limits=fitter.limits,
        refit_share=share,
    )


def refit_share(spec: TrainSpec, folds: Folds) -> float:
    """Of the test prediction. With time folds it is all, since no fold's model has seen the most recent rows."""
    return 1.0 if folds.times is not None else float(spec.refit)


def mean_prediction(data: Dataset, predictions: list[np.ndarray], refit_share: float) -> np.ndarray:
    """If `refit_share` is above 0, the last is the refit's."""
    of_folds = predictions[:-1] if 0 < refit_share < 1 else predictions
    mean = reduce(np.add, of_folds) / len(of_folds)
    if 0 < refit_share < 1:
        mean += refit_share * (predictions[-1] - mean)
    return data.transform.inverse(mean)


def best_iterations(fits: list[FoldResult]) -> list[int]:
    """For each seed and target, the best iteration on the mean of these fits' curves."""
    best = []
    for curves in zip(*(fit.curves for fit in fits), strict=True):
        # Only as far as half of them went: beyond that, one creeping curve would outvote the others.
        length = sorted(map(len, curves))[len(curves) // 2]
        padded = [np.pad(curve, (0, length), "edge")[:length] for curve in curves if curve and length]
        best.append(int(np.argmin(np.mean(padded, axis=0))) + 1 if padded else 1)
    return best


def is_undertrained(fit: FoldResult, references: list[FoldResult]) -> bool:
    if not fit.timed_out:
        return False
    for reference in references:
        for curve, reached in zip(reference.curves, fit.iterations, strict=True):
            if curve and reached and min(curve[:reached]) > UNDERTRAINED_LOSS_RATIO * min(curve):
                return True
    return False


def _fell_short(refit: FoldResult, wanted: list[int]) -> bool:
    """No CV score would show that the budget left it undertrained."""
    return any(
        0 < reached < MIN_REFIT_PROGRESS * count for reached, count in zip(refit.iterations, wanted, strict=False)
    )


def _reference_folds(spec: TrainSpec, all_folds: Folds, fold: FoldSpec, fitted: list[FoldSpec]) -> list[FoldSpec]:
    """Those whose curves choose this fold's iteration. With none, a holdout from its own training rows does."""
    others = [FoldSpec(number) for number in all_folds.other_folds(fold.fold) if FoldSpec(number) in fitted]
    if spec.model.iterative and not others:
        return [FoldSpec(fold.fold, inner_holdout=True)]
    return others


def _mean_importances(fits: list[FoldResult]) -> dict[str, float]:
    names = sorted({name for fit in fits for name in fit.importances})
    means = {name: float(np.mean([fit.importances.get(name, 0) for fit in fits])) for name in names}
    return dict(sorted(means.items(), key=lambda item: -item[1]))


@dataclass
class _Fitter:
    """Makes and runs one model's jobs, and notes where the budget stopped any."""

    spec: TrainSpec
    jobs: FoldJobs
    options: CVOptions
    folds_predict_test: bool
    limits: dict[str, list[int]] = field(default_factory=dict)

    def fit(self, fold: FoldSpec, iterations: list[int] | None = None) -> FoldJob:
        """With early stopping, unless the iterations are given."""
        spec, label = self.spec, _label(fold, iterations)
        first_seed = spec.variant.seed * spec.seeds
        limits = spec.variant.limits.get(label)  # when a run with a budget is repeated
        fit_spec = FitSpec(
            model=spec.model,
            fold=fold,
            seeds=range(first_seed, first_seed + spec.seeds),
            row_share=spec.variant.row_share,
            iterations=(limits or iterations) if iterations else None,
            limits=limits,
            seconds=self.options.seconds_per_fit * (REFIT_COST if fold == REFIT else 1),
            predicts_test=fold == REFIT or self.folds_predict_test,
            nested_oof=self.options.nested_oof.get(fold.fold),
            pseudo_labels=self.options.pseudo_labels.get(fold.fold),
            generators=self.options.generators,
        )
        return self.jobs.fit(f"{label}-{digest(iterations)}", fit_spec)

    def finish(self, fold: FoldSpec, fit: FoldResult, chosen: list[int]) -> tuple[list[int], FoldJob]:
        """The iterations that an early-stopped fit keeps, and the job that predicts with them."""
        was_limited = fit.timed_out or _label(fold, None) in self.spec.variant.limits
        pairs = list(zip(fit.iterations, chosen, strict=True))
        if not was_limited and any(0 < MAX_SHORTFALL * reached < wanted for reached, wanted in pairs):
            return chosen, self.fit(fold, chosen)
        kept = [min(pair) for pair in pairs]
        return kept, self.jobs.predict(fit, kept, self.folds_predict_test, self.options.generators)

    def run(self, jobs: dict[FoldSpec, FoldJob]) -> Batches[dict[FoldSpec, FoldResult]]:
        results = dict(zip(jobs, (yield from self.jobs.run(list(jobs.values()))), strict=True))
        for fold, result in results.items():
            first_argument = jobs[fold].job.args[0]
            if result.timed_out and isinstance(first_argument, FitSpec):
                self.limits[_label(fold, first_argument.iterations)] = result.iterations
        return results


def _label(fold: FoldSpec, iterations: list[int] | None) -> str:
    """Names a fit in Variant.limits, which is stored."""
    prefix = "pilot" if fold.inner_holdout else "fold"
    name = "all" if fold == REFIT else f"{prefix}{fold.fold}"
    return f"{name}-fixed" if iterations else name
