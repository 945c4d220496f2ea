"""Running a study's trials through the CV loop, several at a time."""

import math
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from foldstack.budget.costs import cost_model
from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.files import digest
from foldstack.features.dataset import FoldSpec
from foldstack.metrics.base import Metric
from foldstack.metrics.classification import brier
from foldstack.metrics.losses import Loss, training_loss
from foldstack.models.base import FoldSize, Model
from foldstack.parallel.scheduler import OutOfTime, Scheduler, Task
from foldstack.training.cv import cross_validate
from foldstack.training.fit import FoldResult
from foldstack.training.saving import scores_of
from foldstack.training.spec import TrainSpec
from foldstack.training.trainer import Trainer
from foldstack.tuning.study import COMPLETE, FAIL, PRUNED, Study, Trial

EFFORTS = (1.0, 0.7, 0.5, 0.35)  # any lower, and the best settings are no longer those of the real model
WANTED_TRIALS = 30  # in full, within the budget
SURVIVORS = 0.4  # the share of trials that go on after their first fold
TRIALS_BEFORE_PRUNING = 3
MOST_FAILURES = 5  # before any proposal has worked


def smooth_stand_in(metric: Metric, model: Model) -> Callable[..., float] | None:
    """For a metric that moves in jumps, where a search would chase the rows that happen to flip."""
    if metric.is_smooth:
        return None
    # A tree's or k-NN's exact zeros would swamp the log loss, and the bluntest model would win.
    return brier if metric.loss is Loss.LOG and not model.iterative else partial(training_loss, metric.loss)


def search_effort(model: Model, size: FoldSize, searched: set[str], core_seconds: float) -> float:
    """Lower than 1 where that buys enough trials, and leaves the searched parameters alone."""
    cheapest = cost_model(model).with_effort(EFFORTS[-1]).parameters
    changed = {name for name, value in cheapest.items() if model.parameters.get(name) != value}
    if not changed or changed & searched:
        return 1.0
    affordable = (
        e for e in EFFORTS if WANTED_TRIALS * cost_model(cost_model(model).with_effort(e)).seconds(size) <= core_seconds
    )
    return next(affordable, EFFORTS[-1])


class Tuner:
    def __init__(self, trainer: Trainer, recipe: TrainSpec, size: FoldSize, study: Study) -> None:
        self.trainer = trainer
        self.recipe = recipe
        self.size = size
        self.study = study
        self.data = trainer.datasets.get(recipe)
        self.running: dict[int, Trial] = {}
        self.is_used_up = False

    def run(self, scheduler: Scheduler, trials: float, deadline: float) -> None:
        width, done, start = scheduler.pool.cores // 2 + 2, self.study.trials, time.monotonic()

        def next_task() -> Task | None:
            number = next(number for number in count() if number not in done and number not in self.running)
            # With no clock, a trial waits for exactly those `width` before it, so that timing decides nothing.
            horizon = number - width if deadline == math.inf else math.inf
            is_full = len(self.running) >= width or deadline == math.inf and any(n <= horizon for n in self.running)
            if is_full or number >= trials or self.is_used_up:
                return None
            shown = [trial for earlier, trial in sorted(done.items()) if earlier <= horizon]
            trial = self.study.propose(number, shown, self._is_new)
            self.is_used_up = trial is None
            return None if trial is None else self._task(trial, shown)

        def progress() -> float:
            return max(len(done) / trials, (time.monotonic() - start) / max(1e-3, deadline - start))

        scheduler.run(next_task, lambda: deadline, progress)

    def _is_new(self, parameters: dict[str, Any]) -> bool:
        written, others = self.recipe.model.parameters, (*self.study.trials.values(), *self.running.values())
        return repr(written | parameters) not in {repr(written | other.parameters) for other in others}

    def _task(self, trial: Trial, shown: list[Trial]) -> Task:
        model = cost_model(self.recipe.model).with_effort(self.study.about["effort"]).changed(**trial.parameters)
        recipe = replace(self.recipe, model=model, seeds=1)
        rivals = [other.first_loss for other in shown if other.first_loss is not None]
        bar = np.quantile(rivals, SURVIVORS) if trial.number and len(rivals) >= TRIALS_BEFORE_PRUNING else math.inf

        def carry_on(first: FoldResult) -> bool:
            trial.first_loss = self._first_loss(first)
            return trial.first_loss is None or trial.first_loss <= bar

        label = digest(self.study.path.name, self.study.about["effort"], trial.suggested)
        checkpoints = self.trainer.competition.folder.unfinished / label
        terms = self.trainer.terms(recipe, self.size, checkpoints=checkpoints, predicts_test=False, carry_on=carry_on)
        self.running[trial.number] = trial
        steps = cross_validate(recipe, self.data, terms)
        return Task(f"trial {trial.number}", steps, partial(self._finish, trial, checkpoints))

    def _first_loss(self, first: FoldResult) -> float | None:
        """A model that learns in steps has no predictions yet, as its steps are chosen from the other folds."""
        if first.valid is None:
            lowest = [min(curve) for curve in first.curves if curve]
            loss = float(np.mean(lowest)) if lowest else math.nan
        else:
            rows = self.data.split(FoldSpec(self.recipe.only_fold or 0))[1]
            loss = self._loss(rows, self.data.transform.inverse(first.valid))
        return loss if math.isfinite(loss) else None

    def _finish(self, trial: Trial, checkpoints: Path, outcome: Any) -> None:
        del self.running[trial.number]
        if isinstance(outcome, OutOfTime):
            return
        if isinstance(outcome, Exception):
            self._failed(trial, outcome)
        elif outcome is None:
            trial.state = PRUNED
        else:
            self._score(trial, outcome.oof)
        self.study.add(trial)
        shutil.rmtree(checkpoints, ignore_errors=True)
        if trial.value is not None and (self.study.best is trial or trial.number == 0):
            settings = ", ".join(f"{name}={value!r}" for name, value in trial.parameters.items())
            say(f"trial {trial.number}: {self.study.describe(trial)} with {settings or 'the script as it is'}")

    def _score(self, trial: Trial, oof: np.ndarray) -> None:
        competition, rows = self.trainer.competition, np.flatnonzero(~np.isnan(oof[:, 0]))
        loss, value = self._loss(rows, oof[rows]), scores_of(competition, self.trainer.folds, oof)["cv_score"]
        if value is not None and math.isfinite(loss):
            trial.state, trial.loss, trial.value = COMPLETE, loss, value

    def _loss(self, rows: np.ndarray, predictions: np.ndarray) -> float:
        competition, metric = self.trainer.competition, self.trainer.competition.metric
        y, weights = competition.y[rows], None if competition.weights is None else competition.weights[rows]
        if stand_in := smooth_stand_in(metric, self.recipe.model):
            return stand_in(metric.transform.forward(y), metric.transform.forward(predictions), weights)
        return metric.score(competition.target, y, predictions, weights) * (-1 if metric.greater_is_better else 1)

    def _failed(self, trial: Trial, fault: Exception) -> None:
        """One corner of a space may fail. The script itself, a misspelt name or the whole space may not."""
        states = [other.state for other in self.study.trials.values() if other.number]
        is_hopeless = len(states) >= MOST_FAILURES - 1 and set(states) == {FAIL}
        if trial.number == 0 or isinstance(fault, InputError) or is_hopeless:
            raise fault
        trial.first_loss = None
        say(f"trial {trial.number} failed with {trial.parameters}: {str(fault).strip().splitlines()[-1]}")
