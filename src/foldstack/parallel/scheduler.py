"""One queue over the jobs of all tasks, kept within the cores, the memory, the cards and the deadline."""

import math
import time
from collections import Counter
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any

from foldstack.core.console import progress_bar
from foldstack.core.errors import ModelSkipped
from foldstack.core.files import write_bytes
from foldstack.core.packing import unpack
from foldstack.parallel.jobs import Job, JobResult, Pool, TimeSlice, WorkerDied
from foldstack.parallel.local_pool import OutOfMemory

TICK = 0.2  # seconds between looks at the clock and the memory
WORTH_WIDENING = 1.0  # seconds; in a shorter job, threads mostly wait for each other
Steps = Generator[list[Job], list[Any], Any]


class OutOfTime(Exception):
    pass


@dataclass(eq=False)
class Task:
    """`steps` yields batches of jobs and is sent their results. `on_end` gets what it returns, or an exception."""

    name: str
    steps: Steps
    on_end: Callable[[Any], None]
    job_limit: float = math.inf  # seconds after which one job shows that the task cannot finish
    end_by: float = math.inf  # on time.monotonic(); its jobs are asked to wind up in time for that
    later_fits: float = 0  # fits, one after another, that must have their time after the first batch
    predicting: float = 0  # the share of each fit's time that its predictions will take
    batch: list[Job] = field(default_factory=list)
    results: dict[Job, Any] = field(default_factory=dict)


class Scheduler:
    def __init__(self, pool: Pool, cards: list[str]) -> None:
        self.pool = pool
        self.cards = cards
        self.tasks: list[Task] = []
        self.running: dict[Job, float] = {}  # since when
        self._deaths: Counter[Job] = Counter()
        self._ended: list[tuple[Task, Any]] = []

    def run(
        self,
        next_task: Callable[[], Task | None],
        deadline: Callable[[], float] = lambda: math.inf,
        progress: Callable[[], float] = lambda: 0,
    ) -> None:
        """`next_task` is asked whenever a core would idle, so that it can choose with the latest news."""
        with progress_bar(1) as bar:
            while True:
                self._fill(next_task if time.monotonic() < deadline() else lambda: None)
                if self._ended:  # only now, so that the workers are busy while results are saved
                    task, outcome = self._ended.pop(0)
                    task.on_end(outcome)
                elif not self.tasks:
                    return
                else:
                    for job, ending in self.pool.finished(min(TICK, max(0, deadline() - time.monotonic()))):
                        self._receive(job, ending)
                    self._stop_late(deadline())
                    bar.n = min(1, progress())
                    bar.set_description_str(", ".join(map(self._describe, self.tasks[:3])))

    def _fill(self, next_task: Callable[[], Task | None]) -> None:
        while (free := self.pool.cores - sum(job.threads for job in self.running)) > 0:
            waiting = [job for task in self.tasks for job in task.batch if job not in (*self.running, *task.results)]
            cards = [card for card in self.cards if card not in {job.device for job in self.running}]
            startable = [job for job in waiting if cards or not job.wants_gpu]
            if len(startable) <= 1 and len(waiting) < 50 and (task := next_task()):
                self.tasks.append(task)
                self._advance(task, None)
                continue
            if not startable:
                return
            job = startable[0]
            if len(waiting) == 1 and job.may_widen and len(self.tasks) == 1 and len(self.running) < self.pool.cores:
                self._widen(job)
            fits = job.threads <= free and sum(other.memory for other in (job, *self.running)) <= self.pool.memory
            if self.running and not fits:
                return
            job.device = cards[0] if job.wants_gpu else "cpu"
            job.turn = self._turn(job)
            self.running[job] = time.monotonic()
            self.pool.start(job)

    def _turn(self, job: Job) -> TimeSlice:
        """So that the rest of its batch, and the batch after it, have theirs."""
        task = next(task for task in self.tasks if job in task.batch)
        lanes = len(self.cards) if job.wants_gpu else max(1, self.pool.cores // job.threads)
        fits = [other for other in task.batch if other.checkpoint]  # the others only predict
        waves, waves_left = (math.ceil(len(jobs) / lanes) for jobs in (fits, set(fits) - task.results.keys()))
        turns = waves_left + task.later_fits + task.predicting * waves
        return TimeSlice(task.end_by - time.monotonic() + time.time(), 1 / max(1, turns))

    def _widen(self, job: Job) -> None:
        """An odd job out takes every core, once its fellows, which are about to finish, have done so."""
        task = self.tasks[0]
        is_long = any(getattr(result, "seconds", 0) > WORTH_WIDENING for result in task.results.values())
        if is_long and job.threads == 1 and len(task.batch) % self.pool.cores == 1:
            job.threads = self.pool.cores

    def _receive(self, job: Job, ending: JobResult) -> None:
        alone = len(self.running) == 1
        if self.running.pop(job, None) is None:
            return
        task = next(task for task in self.tasks if job in task.batch)
        if isinstance(ending, WorkerDied) and not self._deaths[job] and not (alone and type(ending) is OutOfMemory):
            self._deaths[job] += 1
            job.memory = self.pool.memory  # the likeliest cause, so it is tried once more on its own
        elif isinstance(ending, Exception):
            self._end(task, ModelSkipped(str(ending)) if isinstance(ending, OutOfMemory) else ending)
        else:
            task.results[job] = result = unpack(ending)
            if job.checkpoint and not getattr(result, "timed_out", False):
                write_bytes(job.checkpoint, ending)
            if len(task.results) == len(task.batch):
                self._advance(task, [task.results[job] for job in task.batch])

    def _advance(self, task: Task, results: Any) -> None:
        if task.batch:
            task.later_fits = 0
        try:
            task.batch = task.steps.send(results)
        except StopIteration as stop:
            self._end(task, stop.value)
            return
        saved = [job for job in task.batch if job.checkpoint and job.checkpoint.exists()]
        task.results = {job: unpack(job.checkpoint.read_bytes()) for job in saved if job.checkpoint}
        if len(task.results) == len(task.batch):
            self._advance(task, [task.results[job] for job in task.batch])

    def _stop_late(self, deadline: float) -> None:
        now = time.monotonic()
        for task in list(self.tasks):
            if now >= deadline or any(now - self.running.get(job, now) > task.job_limit for job in task.batch):
                self._end(task, OutOfTime())

    def _end(self, task: Task, outcome: Any) -> None:
        for job in task.batch:
            if self.running.pop(job, None) is not None:
                self.pool.stop(job)
        self.tasks.remove(task)
        self._ended.append((task, outcome))

    def _describe(self, task: Task) -> str:
        notes = "".join(f" ({self.pool.notes[job]})" for job in task.batch if job in self.pool.notes)
        return f"{task.name} {len(task.results)}/{len(task.batch)}{notes}"
