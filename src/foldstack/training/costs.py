"""What models cost on this machine: each family's guess, corrected by the fits that have finished."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean

from foldstack.budget.costs import cost_model
from foldstack.parallel.scheduler import Scheduler, Task
from foldstack.training.lines import Line


@dataclass
class Entry:
    """One model that was started, in this run or an earlier one. Costs are core-seconds for all its folds."""

    line: Line
    guess: float
    started_at: float | None = None
    shared: float = 0  # for the features that it is the first to need
    task: Task | None = None
    seconds: float | None = None

    def measured(self) -> float | None:
        if self.seconds is None and self.task and self.task.results:
            fits, later = self.task.results.values(), self.line.predicting
            return fmean(fit.seconds * (1 + later * (fit.valid is None)) for fit in fits) * self.line.fits
        return self.seconds


@dataclass
class Costs:
    entries: list[Entry] = field(default_factory=list)

    def correction(self, line: Line) -> float:
        """Measured over guessed: from this script if it has run, else its family, else all boosters or all others."""
        logs = defaultdict(list)
        for entry in self.entries:
            if measured := entry.measured():
                for group in _groups(entry.line):
                    logs[group].append(math.log((measured + 0.05) / (entry.guess + 0.05)))
        script, family, kind = (logs[group] for group in _groups(line))
        return math.exp(fmean(script[-2:] or family or [0, *kind]))

    def as_written(self, line: Line) -> float:
        return line.guess(line.recipe.model) * self.correction(line)

    def shared(self, line: Line) -> float:
        is_paid = any(entry.line.size.shared_seconds for entry in self.entries)
        return 0 if is_paid else line.size.shared_seconds

    def start_up(self, line: Line, cores: int) -> float:
        """Seconds before any fit is under way: imports, and each fold's target encodings."""
        if any(entry.started_at and entry.measured() for entry in self.entries):
            return 0
        encoding = 0.1 + 8e-6 * min(line.size.rows, 50_000) + 2e-6 * line.size.rows
        return 0.8 + encoding * math.ceil(line.fits / cores)

    def outstanding(self, scheduler: Scheduler) -> float:
        """Core-seconds that the tasks under way still need."""
        now, total = time.monotonic(), 0.0
        for entry in self.entries:
            if not (entry.task and entry.started_at):
                continue
            cost = entry.measured() or entry.guess * self.correction(entry.line)
            is_predicting = any(job.checkpoint is None for job in entry.task.batch)
            predicting = cost * entry.line.predicting / (1 + entry.line.predicting)
            per_job = (predicting if is_predicting else cost) / entry.line.fits
            spent = [now - scheduler.running.get(job, now) for job in entry.task.batch if job not in entry.task.results]
            total += sum(max(0.1 * per_job, per_job - seconds) for seconds in spent)
            total += 0 if is_predicting else predicting
            total += max(0, entry.shared - (now - entry.started_at) * scheduler.pool.cores)
        return total


def _groups(line: Line) -> tuple[tuple[str, object], ...]:
    return ("script", line.recipe.name), ("family", line.family), ("kind", cost_model(line.recipe.model).is_booster)
