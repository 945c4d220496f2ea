"""Spending a budget where it buys the most.

Whenever a core would idle, every script bids for the time that is left: an untried one by its family's
promise, a tried one by its weight in a quick blend. The best bid starts, at the effort that its share buys.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from foldstack.compute.scheduler import Task
from foldstack.core.console import say
from foldstack.models.protocol import Model
from foldstack.stacking import quick_blend
from foldstack.store.predictions import read_predictions
from foldstack.store.results import Result
from foldstack.training.allocation import Bid, allocate
from foldstack.training.cv import Outcome, needs_refit
from foldstack.training.lines import Line
from foldstack.training.recipe import Recipe
from foldstack.training.trainer import Trainer

TOTAL_PROMISE = 45  # about what the shipped scripts add up to, which puts promise on the scale of blend weights
REPEAT_DISCOUNT = 0.6  # for each earlier script of the same family
FOLLOW_UP = 0.7
OVERRUN = 1.8  # a fit is stopped at this multiple of its share
PATIENCE, SMALL_GAIN = 12, 1e-4  # it stops once this many models have together gained less than this share
MAX_MODELS = 80
GRACE_SECONDS, GRACE_SHARE = 0.8, 0.02  # for a model that is nearly done; within the promise of 2 s and 5%


@dataclass
class _Started:
    line: Line
    guess: float
    at: float
    shared: float = 0
    task: Task | None = None
    seconds: float | None = None  # measured, for all folds

    def measured(self) -> float | None:
        if self.seconds is None and self.task and self.task.results:
            fits = list(self.task.results.values())
            return fmean(fit.seconds * (1.15 if fit.valid is None else 1) for fit in fits) * self.line.fits
        return self.seconds


class Planner:
    def __init__(self, trainer: Trainer, results: list[Result], stop_at: Callable[[int], float]) -> None:
        """`stop_at(models)` is when training must end if the stack is to have time for that many."""
        self.trainer = trainer
        self.stop_at = stop_at
        self.lines: dict[str, Line] = {}
        self.history: list[_Started] = []
        self.losses: list[float] = []
        self.shares: dict[str, float] = {}
        self._results = [result for result in results if result.record and not result.stale]
        self._waiting: list[Recipe] = []
        saved = read_predictions(trainer.competition, trainer.folds, results)
        self._oofs = dict(zip(saved.names, saved.oof, strict=True))

    def spend(self, recipes: list[Recipe], follow_up: bool = True) -> None:
        start, first = time.monotonic(), max(recipes, key=lambda recipe: recipe.model.promise)
        self.scheduler = self.trainer.start(first, min(len(recipes), 4))
        self._waiting, self._follows_up = list(recipes), follow_up
        self._blend()
        grace = GRACE_SECONDS + GRACE_SHARE * (self._deadline() - start)
        self.scheduler.run(
            self._next_task,
            lambda: self._deadline() + grace,
            lambda: (time.monotonic() - start) / max(1e-3, self._deadline() - start),
        )
        untried = [name for name, line in self.lines.items() if not line.started and not line.closed]
        if untried := untried + [recipe.name for recipe in self._waiting]:
            say(f"Skipped, as not worth their time in this budget: {', '.join(untried)}.")
        if follow_up and self._has_stalled():
            say(f"Stopped early: the last {PATIENCE} models added nothing.")

    def _deadline(self) -> float:
        return self.stop_at(len(self._oofs) + len(self.scheduler.tasks))

    def _open_lines(self) -> None:
        trainer = self.trainer
        for recipe in [recipe for recipe in self._waiting if set(recipe.stack_on) <= self._oofs.keys()]:
            self._waiting.remove(recipe)
            if not (size := trainer.size(recipe)):
                continue
            fits = trainer.folds.count + needs_refit(recipe, trainer.datasets.get(recipe))
            targets = 1 if recipe.model.fits_targets_together else len(trainer.competition.target.names)
            line = self.lines[recipe.name] = Line(recipe, size, fits, targets * recipe.seeds)
            for result in self._results:
                self._recall(line, result)

    def _recall(self, line: Line, result: Result) -> None:
        """Build on what earlier runs trained."""
        record = result.record or {}
        if result.name != line.recipe.name and not (record["derived"] and result.name.startswith(line.recipe.name)):
            return
        if record["sources"] == self.trainer.datasets.sources.of(line.recipe.script):
            variant = record["variant"]
            guess = line.guess(line.recipe.model.changed(**variant["parameters"]), variant["row_share"])
            line.results.append(result.name)
            line.started = max(line.started, variant["seed"] + 1)
            line.top_effort = max(line.top_effort, guess / line.guess(line.recipe.model))
            self.history.append(_Started(line, guess, 0, seconds=record["seconds"]))

    def _correction(self, line: Line) -> float:
        """Measured over guessed cost: from this script if it has run, else its family, else all models."""
        logs = defaultdict(list)
        for started in self.history:
            if measured := started.measured():
                ratio = math.log((measured + 0.05) / (started.guess + 0.05))
                for group in (started.line.recipe.name, (started.line.family,), started.line.recipe.model.is_booster):
                    logs[group].append(ratio)
        known = logs[line.recipe.name][-2:] or logs[(line.family,)]
        return math.exp(fmean(known) if known else fmean([0, *logs[line.recipe.model.is_booster]]))

    def _values(self) -> dict[str, float]:
        family_share: Counter[str] = Counter()
        for line in self.lines.values():
            family_share.update({line.family: sum(self.shares.get(name, 0) for name in line.results)})
        tried = {line.family for line in self.lines.values() if line.results}
        trust = len(self.shares) / (len(self.shares) + 4)  # one model alone has all the weight, good or not
        values, earlier = {}, Counter[str]()
        for name, line in self.lines.items():
            promise = line.promise / TOTAL_PROMISE
            if line.aptness <= 1:
                promise *= REPEAT_DISCOUNT ** earlier[line.family]
                earlier[line.family] += 1
            if not line.started:
                is_telling = line.family in tried and len(tried) > 1
                values[name] = promise * (0.35 + 2 * family_share[line.family] if is_telling else 1)
            elif self._follows_up and line.results and line.has_more and not self._has_stalled():
                share = sum(self.shares.get(result, 0) for result in line.results)
                values[name] = FOLLOW_UP * trust * (share + 0.1 * promise) / (line.started**0.7 + 2 * line.running)
        return {name: value for name, value in values.items() if not self.lines[name].closed}

    def _next_task(self) -> Task | None:
        self._open_lines()
        values, now = self._values(), time.monotonic()
        left, cores = self._deadline() - now - self._start_up(), self.scheduler.pool.cores
        capacity = 0.96 * left * cores - self._outstanding()
        for line in self.lines.values():
            needed = line.guess(line.recipe.model) * self._correction(line) * line.least_effort
            line.is_stuck |= bool(line.results) and needed > 0.6 * capacity
        menus = {name: self._menu(self.lines[name], left) for name in values}
        bids = {name: self._bid(self.lines[name], values[name], menus[name]) for name in values if menus[name]}
        shares = allocate(bids, capacity)
        if not shares:
            return self._last_resort(values, min(capacity, left * self.trainer.folds.count))
        name = max(shares, key=lambda name: values[name] * (1 if self.lines[name].started else 4))
        affordable = [option for option in menus[name] if option[0] <= shares[name] * 1.15] or menus[name][:1]
        cost, model = affordable[-1]
        seconds = min(OVERRUN * max(cost, shares[name], capacity * values[name] / sum(values.values())), capacity)
        seconds -= self._shared(self.lines[name])
        return self._start(self.lines[name], model, 1.0, seconds) or self._next_task()

    def _menu(self, line: Line, left: float) -> list[tuple[float, Model]]:
        """What the line could train next, by cost, as far as each fold can end in time."""
        correction = self._correction(line)
        costs = {line.guess(model) * correction + self._shared(line): model for model in line.options().values()}
        lanes = len(self.scheduler.cards) if line.size.on_gpu else self.scheduler.pool.cores / self.trainer.threads
        waves = math.ceil(line.fits / lanes)
        speed = self.trainer.threads**0.6 if line.recipe.model.is_booster else 1
        return [(cost, costs[cost]) for cost in sorted(costs) if cost / line.fits / speed * waves < 0.9 * left]

    def _shared(self, line: Line) -> float:
        is_paid = any(other.started and other.size.shared_seconds for other in self.lines.values())
        return 0 if is_paid else line.size.shared_seconds

    def _bid(self, line: Line, value: float, menu: list[tuple[float, Model]]) -> Bid:
        """Only a family's first model is worth running with much less effort than its script asks for."""
        full = line.guess(line.recipe.model) * self._correction(line)
        kin = [other for other in self.lines.values() if other.family == line.family]
        is_first = line is max(kin, key=lambda other: other.aptness) and not line.started
        least = self._shared(line) + full * (0 if is_first else line.least_effort if line.started else 0.4)
        return Bid(value, min(max(menu[0][0], least), max(least, menu[-1][0])), max(least, menu[-1][0]))

    def _last_resort(self, values: dict[str, float], capacity: float) -> Task | None:
        """When nothing fits and nothing is trained, a quick and promising model learns from some of the rows."""
        if self._oofs or not values or any(line.running for line in self.lines.values()):
            return None
        quickest = {name: next(iter(self.lines[name].options().values())) for name in values}
        costs = {name: self.lines[name].guess(quickest[name]) + self._shared(self.lines[name]) for name in values}
        name = max(values, key=lambda name: values[name] ** 2 / costs[name])
        line, model = self.lines[name], quickest[name]
        shares = (2.0**-halvings for halvings in range(12) if line.size.rows >> halvings > 200 or not halvings)
        row_share = 1.0
        for row_share in shares:
            if line.guess(model, row_share) < 0.5 * capacity:
                break
        return self._start(line, model, row_share, max(0.6 * capacity, 0.1))

    def _start(self, line: Line, model: Model, row_share: float, seconds: float) -> Task | None:
        recipe, guess = line.variant(model, row_share), line.guess(model, row_share)
        started = _Started(line, guess, time.monotonic(), self._shared(line))
        per_fit = seconds / line.fits
        task = self.trainer.task(recipe, per_fit, partial(self._finished, started))
        if task is None:
            line.closed = True
            return None
        started.task = task = replace(task, job_limit=self._job_limit(line, per_fit), end_by=self._deadline())
        line.started, line.running = line.started + 1, line.running + 1
        line.top_effort = max(line.top_effort, guess / line.guess(line.recipe.model))
        self.history.append(started)
        return task

    def _job_limit(self, line: Line, per_fit: float) -> float:
        """A model that heeds no clock is stopped once its folds plainly cannot all end in time."""
        if line.recipe.model.learns_in_steps and line.recipe.model.library != "sklearn":
            return math.inf
        left = self._deadline() - time.monotonic()
        fair = left * min(1, self.scheduler.pool.cores / line.fits)
        return 3 + line.size.shared_seconds + (0.8 * fair if len(self.lines) == 1 else max(1.5 * per_fit, 0.4 * fair))

    def _finished(self, started: _Started, name: str, outcome: Any) -> None:
        line = started.line
        line.running -= 1
        started.task = None
        if not isinstance(outcome, Outcome):
            line.closed = True
            return
        started.seconds = outcome.seconds * (1.3 if outcome.limits else 1)
        line.results.append(name)
        if name not in self.trainer.competition.settings.exclude:
            self._oofs[name] = outcome.oof.astype(np.float32)
            self._blend()

    def _blend(self) -> None:
        if self._oofs:
            loss, shares = quick_blend(self.trainer.competition, self.trainer.folds, list(self._oofs.values()))
            self.losses.append(loss)
            self.shares = dict(zip(self._oofs, shares, strict=True))

    def _has_stalled(self) -> bool:
        if len(self.losses) <= PATIENCE + len(self.lines) / 2:
            return False
        return len(self.losses) >= MAX_MODELS or min(self.losses[-PATIENCE:]) > self.losses[-PATIENCE - 1] * (
            1 - SMALL_GAIN
        )

    def _start_up(self) -> float:
        """Seconds before any fit is under way: imports, and each fold's target encodings."""
        if any(started.at and started.measured() for started in self.history) or not self.lines:
            return 0
        line = next(iter(self.lines.values()))
        encoding = 0.1 + 8e-6 * min(line.size.rows, 50_000) + 2e-6 * line.size.rows
        return 0.8 + encoding * math.ceil(line.fits / self.scheduler.pool.cores)

    def _outstanding(self) -> float:
        """Core-seconds that the tasks under way still need."""
        now, total = time.monotonic(), 0.0
        for started in self.history:
            if task := started.task:
                cost = started.measured() or started.guess * self._correction(started.line)
                finishing = any(job.checkpoint is None for job in task.batch)
                per_job = cost / started.line.fits * (0.15 if finishing else 1)
                unfinished = [job for job in task.batch if job not in task.results]
                total += sum(
                    max(0.1 * per_job, per_job - now + self.scheduler.running.get(job, now)) for job in unfinished
                )
                total += 0 if finishing else 0.12 * cost
                total += max(0, started.shared - (now - started.at) * self.scheduler.pool.cores)
        return total
