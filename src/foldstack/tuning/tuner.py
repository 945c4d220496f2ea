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
from foldstack.models.base import Model
from foldstack.parallel.scheduler import DeadlineExceeded, JobGroup, Scheduler
from foldstack.training.cv import CVOptions, CVResult
from foldstack.training.fit import FoldResult
from foldstack.training.saving import score_predictions
from foldstack.training.spec import TrainSpec
from foldstack.training.trainer import Trainer
from foldstack.tuning.study import COMPLETE, FAIL, PRUNED, Study, Trial

UNPRUNED_SHARE = 0.4  # of the trials, which go on after their first fold
TRIALS_BEFORE_PRUNING = 3
MAX_FAILURES = 5  # before any proposal has worked


def surrogate_loss(metric: Metric, model: Model) -> Callable[..., float] | None:
    """For a metric that moves in jumps, where a search would chase the rows that happen to flip."""
    if metric.is_smooth:
        return None
    if metric.loss is Loss.LOG and not model.iterative:
        return brier  # a tree's or k-NN's exact zeros would swamp the log loss, and the bluntest model would win
    return partial(training_loss, metric.loss, quantile=metric.quantile)


class Tuner:
    def __init__(self, trainer: Trainer, spec: TrainSpec, study: Study) -> None:
        self.trainer = trainer
        self.spec = spec
        self.study = study
        self.data = trainer.datasets.get(spec).data
        self.running: dict[int, Trial] = {}
        self.is_space_exhausted = False

    def run(self, scheduler: Scheduler, trials: float, deadline: float) -> None:
        parallel_trials, started = scheduler.pool.cores // 2 + 2, time.monotonic()

        def progress() -> float:
            return max(len(self.study.trials) / trials, (time.monotonic() - started) / max(1e-3, deadline - started))

        next_trial = partial(self._next_trial, trials, parallel_trials, is_deterministic=deadline == math.inf)
        scheduler.run(next_trial, lambda: deadline, progress)

    def _next_trial(self, trials: float, parallel_trials: int, is_deterministic: bool) -> JobGroup | None:
        finished = self.study.trials
        number = next(number for number in count() if number not in finished and number not in self.running)
        if len(self.running) >= parallel_trials or number >= trials or self.is_space_exhausted:
            return None
        # So that timing decides nothing, a trial then sees exactly those that cannot run beside it.
        last_seen = number - parallel_trials if is_deterministic else math.inf
        if is_deterministic and any(other <= last_seen for other in self.running):
            return None
        history = [trial for earlier, trial in sorted(finished.items()) if earlier <= last_seen]
        trial = self.study.propose(number, history, self._is_new)
        self.is_space_exhausted = trial is None
        return None if trial is None else self._job_group(trial, history)

    def _is_new(self, parameters: dict[str, Any]) -> bool:
        model, others = self.spec.model, (*self.study.trials.values(), *self.running.values())
        tried = {repr(model.changed(**other.parameters).parameters) for other in others}
        return repr(model.changed(**parameters).parameters) not in tried

    def _job_group(self, trial: Trial, history: list[Trial]) -> JobGroup:
        effort = self.study.about["effort"]
        spec = replace(
            self.spec, model=cost_model(self.spec.model).with_effort(effort).changed(**trial.parameters), seeds=1
        )
        first_losses = [other.first_loss for other in history if other.first_loss is not None]
        can_prune = trial.number > 0 and len(first_losses) >= TRIALS_BEFORE_PRUNING
        threshold = np.quantile(first_losses, UNPRUNED_SHARE) if can_prune else math.inf

        def should_continue(first: FoldResult) -> bool:
            trial.first_loss = self._first_loss(first)
            return trial.first_loss is None or trial.first_loss <= threshold

        jobs = self.trainer.fold_jobs(spec, digest(self.study.path.name, effort, trial.suggested))
        batches = self.trainer.cross_validate(
            spec, jobs, CVOptions(predicts_test=False, should_continue=should_continue)
        )
        self.running[trial.number] = trial
        return JobGroup(f"trial {trial.number}", batches, partial(self._finish, trial, jobs.checkpoints))

    def _first_loss(self, first: FoldResult) -> float | None:
        """An iterative model has no predictions yet, as its iteration is chosen from the other folds."""
        if first.valid is None:
            lowest = [min(curve) for curve in first.curves if curve]
            loss = float(np.mean(lowest)) if lowest else math.nan
        else:
            rows = self.data.split(FoldSpec(self.spec.only_fold or 0))[1]
            loss = self._loss(rows, self.data.transform.inverse(first.valid))
        return loss if math.isfinite(loss) else None

    def _finish(self, trial: Trial, checkpoints: Path, outcome: CVResult | Exception | None) -> None:
        del self.running[trial.number]
        if isinstance(outcome, DeadlineExceeded):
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
        rows = np.flatnonzero(~np.isnan(oof[:, 0]))
        loss = self._loss(rows, oof[rows])
        value = score_predictions(self.trainer.competition, self.trainer.folds, oof).cv_score
        if value is not None and math.isfinite(loss):
            trial.state, trial.loss, trial.value = COMPLETE, loss, value

    def _loss(self, rows: np.ndarray, predictions: np.ndarray) -> float:
        competition, metric = self.trainer.competition, self.trainer.competition.metric
        y, weights = competition.y[rows], None if competition.weights is None else competition.weights[rows]
        if surrogate := surrogate_loss(metric, self.spec.model):
            return surrogate(metric.transform.forward(y), metric.transform.forward(predictions), weights)
        score = metric.score(competition.target, y, predictions, weights)
        return -score if metric.greater_is_better else score

    def _failed(self, trial: Trial, fault: Exception) -> None:
        """One corner of a space may fail. The script itself, a misspelt name or the whole space may not."""
        states = [other.state for other in self.study.trials.values() if other.number]
        is_hopeless = len(states) >= MAX_FAILURES - 1 and set(states) == {FAIL}
        if trial.number == 0 or isinstance(fault, InputError) or is_hopeless:
            raise fault
        trial.first_loss = None
        say(f"trial {trial.number} failed with {trial.parameters}: {str(fault).strip().splitlines()[-1]}")
