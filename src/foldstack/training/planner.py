"""Spending a budget where it buys the most.

Whenever a core would idle, every script bids for the time that is left: an untried one by its family's
promise, a tried one by its weight in a quick blend. The best bid starts, at the effort that its share buys.
"""

import math
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from foldstack.budget.costs import cost_model
from foldstack.core.console import say
from foldstack.core.scripts import shipped_scripts
from foldstack.models.base import Model
from foldstack.parallel.scheduler import Task
from foldstack.stacking import quick_blend
from foldstack.store.predictions import read_predictions
from foldstack.store.results import Result
from foldstack.training.allocation import Bid, allocate
from foldstack.training.costs import Costs, Entry
from foldstack.training.cv import Outcome, needs_refit
from foldstack.training.lines import Line
from foldstack.training.spec import TrainSpec
from foldstack.training.trainer import Trainer

TOTAL_PROMISE = 50  # about what the shipped scripts add up to, which puts promise on the scale of blend weights
REPEAT_DISCOUNT = 0.6  # for each earlier script of the same family
FOLLOW_UP = 0.7
UNTRIED_FIRST = 4  # what a new script shows can steer the rest of the budget
OVERRUN = 1.8  # a fit is stopped at this multiple of its share
PATIENCE, SMALL_GAIN = 12, 1e-4  # it stops once this many models have together gained less than this share
MAX_MODELS = 80
FEWEST_ROWS = 200
STRONG = 0.5  # of the best bid
REFIT = 1.4  # in fold fits; the test prediction rests on it alone, so it must not be what the clock cuts
GRACE_SECONDS, GRACE_SHARE = 0.8, 0.02  # for a model that is nearly done; within the promise of 2 s and 5%


class Planner:
    def __init__(self, trainer: Trainer, results: list[Result], stop_at: Callable[[int], float]) -> None:
        """`stop_at(models)` is when training must end if the stack is to have time for that many."""
        self.trainer = trainer
        self.stop_at = stop_at
        self.lines: dict[str, Line] = {}
        self.costs = Costs()
        self.losses: list[float] = []
        self.shares: dict[str, float] = {}
        self._results = [result for result in results if result.record and not result.stale]
        self._waiting: list[TrainSpec] = []
        saved = read_predictions(trainer.competition, trainer.folds, results)
        self._oofs = dict(zip(saved.names, saved.oof, strict=True))

    def spend(self, recipes: list[TrainSpec], follow_up: bool = True) -> None:
        start, first = time.monotonic(), max(recipes, key=lambda recipe: cost_model(recipe.model).priority())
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
        for recipe in self._waiting:
            say(f"{recipe.name}: left out, because {', '.join(recipe.stack_on)} must first be trained as written.")
        if untried:
            say(f"Skipped, as not worth their time in this budget: {', '.join(untried)}. --models trains any.")
        if follow_up and self._oofs and not self._values():
            reason = "more would add next to nothing" if len(self.losses) < MAX_MODELS else "one run trains no more"
            say(f"Stopped early at {len(self._oofs)} models: {reason}.")

    def _deadline(self) -> float:
        return self.stop_at(len(self._oofs) + len(self.scheduler.tasks))

    def _open_lines(self) -> None:
        trainer = self.trainer
        for recipe in [
            recipe for recipe in self._waiting if set(recipe.stack_on) <= trainer.records.keys() | self._oofs.keys()
        ]:
            self._waiting.remove(recipe)
            if not (size := trainer.size(recipe)):
                continue
            fits = trainer.folds.count + needs_refit(recipe, trainer.datasets.get(recipe))
            targets = 1 if recipe.model.multi_output else len(trainer.competition.target.names)
            line = Line(recipe, size, fits, targets * recipe.seeds, is_own=recipe.name not in shipped_scripts())
            self.lines[recipe.name] = line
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
            self.costs.entries.append(Entry(line, guess, seconds=record["seconds"]))

    def _values(self) -> dict[str, float]:
        family_share: Counter[str] = Counter()
        for line in self.lines.values():
            family_share.update({line.family: sum(self.shares.get(name, 0) for name in line.results)})
        tried = {line.family for line in self.lines.values() if line.results}
        trust = len(self.shares) / (len(self.shares) + 4)  # one model alone has all the weight, good or not
        values, earlier = {}, Counter[str]()
        for name, line in sorted(self.lines.items(), key=lambda item: -item[1].aptness):
            promise = line.promise / TOTAL_PROMISE * (1 if line.is_own else REPEAT_DISCOUNT ** earlier[line.family])
            earlier[line.family] += not line.is_own
            if not line.started:
                is_telling = line.family in tried and len(tried) > 1
                values[name] = promise * (0.35 + 2 * family_share[line.family] if is_telling else 1)
            elif self._follows_up and line.results and line.has_more and not self._has_stalled():
                share = sum(self.shares.get(result, 0) for result in line.results)
                values[name] = FOLLOW_UP * trust * (share + 0.1 * promise) / (line.started**0.7 + 2 * line.running)
        return {name: value for name, value in values.items() if not self.lines[name].closed}

    def _next_task(self) -> Task | None:
        self._open_lines()
        values, cores = self._values(), self.scheduler.pool.cores
        if not values:
            return None
        left = self._deadline() - time.monotonic() - self.costs.start_up(self.lines[next(iter(values))], cores)
        capacity = 0.96 * left * cores - self.costs.outstanding(self.scheduler)
        for line in self.lines.values():
            needed = self.costs.as_written(line) * line.least_effort
            line.is_stuck |= bool(line.results) and needed > 0.6 * capacity
        menus = {name: self._menu(self.lines[name], left) for name in values}
        bids = {name: self._bid(self.lines[name], values[name], menus[name]) for name in values if menus[name]}
        shares = allocate(bids, capacity)
        if not self._oofs and not any(line.running for line in self.lines.values()):
            # Fewer rows would not make costly features any cheaper.
            best = max(values, key=lambda name: (not self.costs.shared(self.lines[name]), values[name]))
            if max((values[name] for name in shares), default=0) < STRONG * values[best]:
                return self._on_some_rows(self.lines[best], min(capacity, left * self.trainer.folds.count))
        if not shares:
            return None
        name = max(shares, key=lambda name: values[name] * (1 if self.lines[name].started else UNTRIED_FIRST))
        affordable = [option for option in menus[name] if option[0] <= shares[name] * 1.15] or menus[name][:1]
        cost, model = affordable[-1]
        seconds = min(OVERRUN * max(cost, shares[name], capacity * values[name] / sum(values.values())), capacity)
        seconds -= self.costs.shared(self.lines[name])
        return self._start(self.lines[name], model, 1.0, seconds) or self._next_task()

    def _menu(self, line: Line, left: float) -> list[tuple[float, Model]]:
        """What the line could train next, by cost, as far as each fold can end in time."""
        correction = self.costs.correction(line)
        costs = {line.guess(model) * correction + self.costs.shared(line): model for model in line.options().values()}
        lanes = len(self.scheduler.cards) if line.size.on_gpu else self.scheduler.pool.cores / self.trainer.threads
        waves = math.ceil(line.fits / lanes)
        speed = self.trainer.threads**0.6 if cost_model(line.recipe.model).is_booster else 1
        return [(cost, costs[cost]) for cost in sorted(costs) if cost / line.fits / speed * waves < 0.9 * left]

    def _bid(self, line: Line, value: float, menu: list[tuple[float, Model]]) -> Bid:
        """Only a family's first script, or the competitor's, is worth running at a small part of its effort."""
        full = self.costs.as_written(line)
        kin = [other for other in self.lines.values() if other.family == line.family]
        is_first = (line.is_own or line is max(kin, key=lambda other: other.aptness)) and not line.started
        least = self.costs.shared(line) + full * (0 if is_first else line.least_effort if line.started else 0.4)
        return Bid(value, max(least, menu[0][0]), max(least, menu[-1][0]))

    def _on_some_rows(self, line: Line, capacity: float) -> Task | None:
        """A strong model on a share of the rows beats a weak one on them all."""
        model = next(iter(line.options().values()))
        row_share = 1.0
        while line.guess(model, row_share) > capacity / 2 and line.size.rows * row_share > 2 * FEWEST_ROWS:
            if line.guess(model, row_share / 2) > 0.85 * line.guess(model, row_share):
                break  # the rest is predicting, which fewer rows do not shorten
            row_share /= 2
        return self._start(line, model, row_share, max(0.6 * capacity, 0.1)) or self._next_task()

    def _start(self, line: Line, model: Model, row_share: float, seconds: float) -> Task | None:
        recipe, guess = line.variant(model, row_share), line.guess(model, row_share)
        started = Entry(line, guess, time.monotonic(), self.costs.shared(line))
        per_fit = seconds / line.fits
        task = self.trainer.task(recipe, partial(self._finished, started), per_fit, may_give_up=bool(self._oofs))
        if task is None:
            line.closed = True
            return None
        task.job_limit, task.end_by = self._job_limit(line, per_fit), self._deadline()
        task.later_fits, task.predicting = REFIT * (line.fits - self.trainer.folds.count), line.predicting
        started.task = task
        line.started, line.running = line.started + 1, line.running + 1
        line.top_effort = max(line.top_effort, guess / line.guess(line.recipe.model))
        self.costs.entries.append(started)
        return task

    def _job_limit(self, line: Line, per_fit: float) -> float:
        """A model that heeds no clock is stopped once its folds plainly cannot all end in time."""
        if cost_model(line.recipe.model).interruptible:
            return math.inf
        left = self._deadline() - time.monotonic()
        fair = left * min(1, self.scheduler.pool.cores / line.fits)
        return 3 + line.size.shared_seconds + (0.8 * fair if len(self.lines) == 1 else max(1.5 * per_fit, 0.4 * fair))

    def _finished(self, started: Entry, name: str, outcome: Any) -> None:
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
        before, *since = self.losses[-PATIENCE - 1 :]
        return len(self.losses) >= MAX_MODELS or min(since) > before * (1 - SMALL_GAIN)
