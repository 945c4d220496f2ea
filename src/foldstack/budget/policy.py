"""How a run's seconds are shared among the models, the other scripts, the stack and the report.

A run promises to end within its budget plus 5% and 2 s. The allowances below add up to less than that.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from foldstack.budget.costs import cost_model
from foldstack.core.errors import InputError
from foldstack.models.base import FoldSize, Model

# Past the budget: for a model that is nearly done, and for the last steps, rather than cutting them.
MODEL_GRACE_SECONDS, MODEL_GRACE_SHARE = 0.8, 0.02
STACK_GRACE_SECONDS, STACK_GRACE_SHARE = 0.7, 0.03
REPORT_GRACE_SECONDS = 0.7  # after the stack's

REPORT_SECONDS = 0.3
STANDALONE_SCRIPTS_SHARE = 0.4  # of the time that is left
MIN_SCRIPT_SECONDS = 0.5  # for a model's script to reach its end, even when its training ran past the budget

TUNING_WRAP_UP_SECONDS = 0.5
TUNING_EFFORTS = (1.0, 0.7, 0.5, 0.35)  # any lower, and the best settings are no longer those of the real model
TUNING_WANTED_TRIALS = 30  # in full, within the budget

REFIT_COST = 1.4  # a fit on all rows, in fold fits. The test prediction rests on it alone, so it must not be cut short
THREAD_SPEEDUP_EXPONENT = 0.6  # a booster on n threads is n ** this times as fast

# A fit that cannot be stopped between iterations is killed once the model's folds plainly cannot all end in time.
TIMEOUT_START_UP_SECONDS = 3
TIMEOUT_OVERRUN = 1.5  # of the seconds planned for the fit
TIMEOUT_SHARE, TIMEOUT_SHARE_OF_ONLY_MODEL = 0.4, 0.8  # of the most that a fit could have

# The stack on one core, measured.
STACK_FIXED_SECONDS, STACK_SECONDS_PER_MODEL, STACK_SECONDS_PER_ROW = 0.38, 0.008, 1e-6
STACK_SECONDS_PER_CELL, STACK_EXTRA_COLUMNS = 8e-8, 10
STACK_SECONDS_PER_OUTPUT_WEIGHT, STACK_MAX_OUTPUT_WEIGHTS, STACK_ROWS_AT_FULL_COST = 0.005, 90, 4000
STACK_SHARE_AFTER_SEARCH = 0.1  # running a little late is better than not searching
META_BOOSTER_FIXED_SECONDS, META_BOOSTER_SECONDS_PER_CELL, META_BOOSTER_SECONDS_PER_SEARCH_CELL = 2.5, 2e-5, 8e-5


@dataclass(frozen=True)
class StackSize:
    rows: int
    test_rows: int
    outputs: int
    models: int

    def seconds(self) -> float:
        """The whole last stage, without a booster as the meta-model."""
        models = max(1, self.models)
        cells = (self.rows + self.test_rows / 2) * self.outputs * (models + STACK_EXTRA_COLUMNS)
        seconds = STACK_FIXED_SECONDS + STACK_SECONDS_PER_MODEL * models
        seconds += STACK_SECONDS_PER_CELL * cells + STACK_SECONDS_PER_ROW * self.rows
        if self.outputs > 1:
            weights = min(self.outputs * models, STACK_MAX_OUTPUT_WEIGHTS)
            seconds += STACK_SECONDS_PER_OUTPUT_WEIGHT * weights * min(1, self.rows / STACK_ROWS_AT_FULL_COST)
        return seconds

    def booster_seconds(self, search_rows: int) -> float:
        """What that adds, if it wins in every fold."""
        searching = META_BOOSTER_SECONDS_PER_SEARCH_CELL * min(self.rows, search_rows)
        return META_BOOSTER_FIXED_SECONDS + self.outputs * (searching + META_BOOSTER_SECONDS_PER_CELL * self.rows)


@dataclass(frozen=True)
class Budget:
    """The seconds that a command has. Every deadline is a moment on `clock`."""

    seconds: float
    started: float
    clock: Callable[[], float] = time.monotonic

    def __post_init__(self) -> None:
        if not 0 < self.seconds < math.inf:
            raise InputError("--budget is a number of seconds above 0.")

    @property
    def end(self) -> float:
        return self.started + self.seconds

    def standalone_seconds(self) -> float:
        """For work of the competitor's that cannot be planned, because nothing is known of its cost."""
        return max(0, STANDALONE_SCRIPTS_SHARE * (self.end - self.clock()))

    def script_seconds(self) -> float:
        """For a model script's own code, before or after its call to `train`."""
        return max(MIN_SCRIPT_SECONDS, self.standalone_seconds())

    def training_deadline(self, stack: StackSize) -> float:
        return self.end - stack.seconds() - REPORT_SECONDS

    def stack_deadline(self, stack: StackSize) -> float:
        """A last model that ran late must not take the stack's time."""
        needed = self.clock() + stack.seconds() + REPORT_SECONDS
        latest = self.end + STACK_GRACE_SHARE * self.seconds
        return min(max(self.end, needed), latest) + STACK_GRACE_SECONDS

    def report_deadline(self, stack: StackSize) -> float:
        return self.stack_deadline(stack) + REPORT_GRACE_SECONDS

    def search_deadline(self, stack: StackSize) -> float:
        """When the stack's trials must stop."""
        return self.stack_deadline(stack) - STACK_SHARE_AFTER_SEARCH * stack.seconds()

    def affords_meta_booster(self, stack: StackSize, search_rows: int) -> bool:
        return self.clock() + stack.seconds() + stack.booster_seconds(search_rows) < self.stack_deadline(stack)

    def tuning_deadline(self) -> float:
        return self.end - TUNING_WRAP_UP_SECONDS


def model_grace(training_seconds: float) -> float:
    return MODEL_GRACE_SECONDS + MODEL_GRACE_SHARE * training_seconds


def time_share(fits_left: int, fits: int, lanes: int, refits_later: int, predict_share: float) -> float:
    """The share of a model's remaining time for the fit that starts now, so that the later ones get theirs.

    Args:
        fits_left: The unfinished fits of this batch, this one included.
        fits: All the fits of this batch.
        lanes: How many run at once.
        refits_later: Fits on all rows that come after this batch.
        predict_share: How long a fit's predictions take, as a share of the fit.
    """
    waves_left, waves = math.ceil(fits_left / lanes), math.ceil(fits / lanes)
    return 1 / max(1, waves_left + REFIT_COST * refits_later + predict_share * waves)


def fit_timeout(planned_seconds: float, seconds_left: float, fits: int, cores: int, is_only_model: bool) -> float:
    most = seconds_left * min(1, cores / fits)
    if is_only_model:
        return TIMEOUT_START_UP_SECONDS + TIMEOUT_SHARE_OF_ONLY_MODEL * most
    return TIMEOUT_START_UP_SECONDS + max(TIMEOUT_OVERRUN * planned_seconds, TIMEOUT_SHARE * most)


def search_effort(model: Model, size: FoldSize, searched: set[str], core_seconds: float) -> float:
    """For tuning: lower than 1 where that buys enough trials, and leaves the searched parameters alone."""
    cost = cost_model(model)
    cheapest = cost.with_effort(TUNING_EFFORTS[-1]).parameters
    changed = {name for name, value in cheapest.items() if model.parameters.get(name) != value}
    if not changed or changed & searched:
        return 1.0
    for effort in TUNING_EFFORTS:
        if TUNING_WANTED_TRIALS * cost_model(cost.with_effort(effort)).seconds(size) <= core_seconds:
            return effort
    return TUNING_EFFORTS[-1]
