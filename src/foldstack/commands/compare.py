"""Is one result or submission better than another?"""

from pathlib import Path
from typing import Any

from foldstack.competition.loading import load_competition
from foldstack.core.console import format_score, say
from foldstack.core.errors import InputError
from foldstack.core.folder import Folder
from foldstack.evaluation.paired import Difference, PairedTest, Scored, finite_or_none
from foldstack.evaluation.retraining import check_can_retrain, further_runs, reshuffled
from foldstack.evaluation.saved import NotComparable, Saved, find, previous_name
from foldstack.folds.fold_file import ensure_folds
from foldstack.parallel.options import ComputeOptions


def compare(
    a: str,
    b: str | None = None,
    *,
    seeds: int = 0,
    repeats: int = 0,
    folder: str | Path | Folder | None = None,
    jobs: int | None = None,
    device: str = "cpu",
    scheduler: str | None = None,
) -> dict[str, Any]:
    """Say whether B is better than A, from their out-of-fold predictions. No saved result is changed.

    Args:
        a: A result's name, a submission's name or id, or "submission" for the present one. NAME~1 is the one before.
        b: Likewise. Without it, `a` is compared with the one before it.
        seeds: Train both so many more times, with other seeds.
        repeats: Train both so many more times, with other seeds and on reshuffled folds.
        folder: The competition's folder. By default the working directory.
        jobs: The cores to use. By default all.
        device: "cuda" moves a model that can to the GPU.
        scheduler: The address of a Dask scheduler to train on.

    Returns:
        `difference` (B minus A, in the metric's units), its `standard_error`, and the `verdict` on B: "better",
        "worse" or "noise". Also `confirmed_by`, the loss that settled a close call, if any; `a`, `b`, `score_a`,
        `score_b`, `metric`, and `runs`, the number that are averaged.
    """
    if min(seeds, repeats) < 0:
        raise InputError("--seeds and --repeats count further trainings, from 0.")
    competition = load_competition(folder)
    home, folds = competition.folder, ensure_folds(competition)
    sides = [find(home, name) for name in ((previous_name(a), a) if b is None else (a, b))]
    test, fits_rule = PairedTest(competition, folds), any(side.is_submission for side in sides)
    runs = [[_scored(test, side, fits_rule)] for side in sides]

    if splits := [folds] * seeds + reshuffled(competition, folds, repeats):
        compute = ComputeOptions(jobs, device, scheduler)
        for side in sides:
            check_can_retrain(home, side, on_other_folds=repeats > 0)
        for side, its_runs in zip(sides, runs, strict=True):
            for split, oof in zip(splits, further_runs(competition, side, splits, compute), strict=True):
                its_runs.append(PairedTest(competition, split).scored(oof))
                say(f"{side.name}, run {len(its_runs)} of {len(splits) + 1}: {format_score(its_runs[-1].score)}")

    difference = test.compare(*runs)
    say(_describe(sides[0].name, sides[1].name, competition.metric.name, difference))
    return {
        "a": sides[0].name,
        "b": sides[1].name,
        "metric": competition.metric.name,
        "score_a": finite_or_none(difference.before),
        "score_b": finite_or_none(difference.after),
        "difference": finite_or_none(difference.value),
        "standard_error": finite_or_none(difference.standard_error),
        "verdict": difference.verdict.value,
        "confirmed_by": difference.confirmed_by,
        "runs": len(splits) + 1,
    }


def _scored(test: PairedTest, saved: Saved, fits_rule: bool) -> Scored:
    try:
        return saved.scored(test, fits_rule)
    except NotComparable as reason:
        raise InputError(f"{saved.name} cannot be compared, because {reason}. Name another.") from None


def _describe(a: str, b: str, metric: str, difference: Difference) -> str:
    scores = f"{a}: {metric} {format_score(difference.before)}\n{b}: {metric} {format_score(difference.after)}"
    return f"{scores}\n{b} minus {a}: {difference}"
