"""What models cost on this machine: each family's estimate, corrected by the fits that have finished."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean

from foldstack.budget.candidates import Candidate
from foldstack.features.views import View

NEGLIGIBLE_SECONDS = 0.05  # added to both sides of a ratio, so that timer noise corrects nothing
RECENT_RESULTS = 2  # of a script, from which its correction comes
MIN_REMAINING_SHARE = 0.1  # of a job that has already run for longer than expected
TIMED_OUT_FACTOR = 1.3  # a model that the budget stopped early would have taken longer
COSTLY_VIEWS = View.NEIGHBOURS | View.POOL
FURTHER_ROUND_SHARE = 0.5  # of the first search for a pool of features
# Before the first fit: the workers' imports, and each fold's target encodings.
IMPORT_SECONDS = 0.8
ENCODING_FIXED_SECONDS, ENCODING_SECONDS_PER_ROW = 0.1, 2e-6
SELECTION_SECONDS_PER_ROW, SELECTION_MAX_ROWS = 8e-6, 50_000


@dataclass(eq=False)
class Measurement:
    """One model that was started, in this run or an earlier one. Costs are core-seconds for all its folds."""

    candidate: Candidate
    estimate: float
    measured: float | None = None
    is_from_this_run: bool = False
    shared_seconds: float = 0  # for the features that it is the first to need


@dataclass(frozen=True)
class Progress:
    """Of a model that is being trained."""

    elapsed: float
    unfinished_fits: list[float]  # the seconds that each has run for; a refit that is still to come is among them
    unpredicted_share: float  # of the folds


@dataclass
class CostEstimator:
    measurements: list[Measurement] = field(default_factory=list)

    def correction(self, candidate: Candidate) -> float:
        """Measured over estimated: from this script if it has run, else its family, else all boosters or all others."""
        log_ratios = defaultdict(list)
        for each in self.measurements:
            if each.measured:
                ratio = (each.measured + NEGLIGIBLE_SECONDS) / (each.estimate + NEGLIGIBLE_SECONDS)
                for group in _groups(each.candidate):
                    log_ratios[group].append(math.log(ratio))
        of_script, of_family, of_kind = (log_ratios[group] for group in _groups(candidate))
        return math.exp(fmean(of_script[-RECENT_RESULTS:] or of_family or [0, *of_kind]))

    def as_written(self, candidate: Candidate) -> float:
        return candidate.estimate() * self.correction(candidate)

    def shared_seconds(self, candidate: Candidate) -> float:
        """For costly features, unless another model has already paid for them."""
        view = candidate.model.view
        sharing = [each.candidate for each in self.measurements if each.candidate.model.view & view & COSTLY_VIEWS]
        if not sharing:
            return candidate.size.shared_seconds
        searches_further = View.POOL in view and candidate.started >= max(other.started for other in sharing)
        return FURTHER_ROUND_SHARE * candidate.size.shared_seconds if searches_further else 0

    def start_up_seconds(self, candidate: Candidate, cores: int) -> float:
        if any(each.is_from_this_run and each.measured for each in self.measurements):
            return 0
        rows = candidate.size.rows
        per_fold = ENCODING_FIXED_SECONDS + ENCODING_SECONDS_PER_ROW * rows
        per_fold += SELECTION_SECONDS_PER_ROW * min(rows, SELECTION_MAX_ROWS)
        return IMPORT_SECONDS + per_fold * math.ceil(candidate.jobs / cores)

    def remaining(self, measurement: Measurement, progress: Progress, cores: int) -> float:
        """Core-seconds that a model under way still needs."""
        candidate = measurement.candidate
        total = measurement.measured or measurement.estimate * self.correction(candidate)
        predict_share = candidate.cost.predict_share(candidate.size)
        predicting = total * predict_share / (1 + predict_share)
        per_fit = (total - predicting) / candidate.jobs
        seconds = sum(max(MIN_REMAINING_SHARE * per_fit, per_fit - spent) for spent in progress.unfinished_fits)
        seconds += predicting * progress.unpredicted_share
        return seconds + max(0, measurement.shared_seconds - progress.elapsed * cores)


def _groups(candidate: Candidate) -> list[tuple[str, object]]:
    return [("script", candidate.name), ("family", candidate.family), ("kind", candidate.cost.is_booster)]
