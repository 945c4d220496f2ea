"""One queue over the jobs of all tasks, kept within the cores, the memory, the GPUs and the deadline."""

import math
import pickle
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from foldstack.core.console import progress_bar
from foldstack.core.errors import ModelSkipped
from foldstack.parallel.jobs import Job, JobResult, OutOfMemory, Pool, WorkerDied
from foldstack.parallel.local_pool import LocalPool

T = TypeVar("T")
Batches = Generator[list[Job], list[Any], T]  # yields batches of jobs, and is sent their results

POLL_SECONDS = 0.2
MAX_QUEUED_JOBS = 50  # waiting for a GPU; with more, no further task is taken on
MIN_SECONDS_FOR_THREADS = 1.0  # in a shorter job, threads mostly wait for each other


class DeadlineExceeded(Exception):
    """A task was stopped for lack of time."""


@dataclass(eq=False)
class JobGroup:
    """A task for the scheduler: batches of jobs, each of which may depend on the results of those before it."""

    name: str
    batches: Batches[Any]
    on_end: Callable[[Any], None]  # gets what `batches` returns, or an exception
    job_timeout: float = math.inf  # seconds; one job that takes longer stops the whole group
    before_start: Callable[[Job, int], None] = lambda job, lanes: None  # with how many such jobs can run at once
    batch: list[Job] = field(default_factory=list)
    results: dict[Job, Any] = field(default_factory=dict)  # of the present batch
    longest_job: float = 0.0
    batches_done: int = 0

    @property
    def unfinished(self) -> list[Job]:
        return [job for job in self.batch if job not in self.results]


class Scheduler:
    """Runs job groups on a pool. `gpus` are the devices that jobs may take, one job each."""

    def __init__(self, pool: Pool, gpus: list[str], clock: Callable[[], float] = time.monotonic) -> None:
        self.pool = pool
        self.gpus = gpus
        self.clock = clock
        self.groups: list[JobGroup] = []
        self._started_at: dict[Job, float] = {}  # the running jobs
        self._retried: set[Job] = set()
        self._ended: list[tuple[JobGroup, Any]] = []

    def run(
        self,
        next_group: Callable[[], JobGroup | None],
        deadline: Callable[[], float] = lambda: math.inf,
        progress: Callable[[], float] = lambda: 0,
    ) -> None:
        """Until nothing is left. `next_group` is asked whenever a core would idle, and so chooses late."""
        with progress_bar() as show_progress:
            while True:
                self._start_jobs(next_group if self.clock() < deadline() else lambda: None)
                if self._ended:  # only now, so that the workers are busy while results are saved
                    group, outcome = self._ended.pop(0)
                    group.on_end(outcome)
                    continue
                if not self.groups:
                    return
                timeout = min(POLL_SECONDS, max(0, deadline() - self.clock()))
                for job, result in self.pool.finished(timeout):
                    self._receive(job, result)
                self._stop_late_groups(deadline())
                show_progress(progress(), ", ".join(map(self._describe, self.groups[:3])))

    @property
    def is_local(self) -> bool:
        return isinstance(self.pool, LocalPool)

    def seconds_running(self, job: Job) -> float:
        return self.clock() - self._started_at[job] if job in self._started_at else 0.0

    def _start_jobs(self, next_group: Callable[[], JobGroup | None]) -> None:
        running = self._started_at
        while (free_cores := self.pool.cores - sum(job.threads for job in running)) > 0:
            queued = [job for group in self.groups for job in group.unfinished if job not in running]
            free_gpus = [gpu for gpu in self.gpus if all(job.device != gpu for job in running)]
            startable = [job for job in queued if free_gpus or not job.wants_gpu]
            if len(startable) <= 1 and len(queued) < MAX_QUEUED_JOBS and (group := next_group()):
                self.groups.append(group)
                self._advance(group, None)
                continue
            if not startable:
                return
            job = startable[0]
            if len(queued) == 1 and self._should_take_all_cores(job):
                job.threads = self.pool.cores
            has_memory = job.memory + sum(other.memory for other in running) <= self.pool.memory
            if running and not (has_memory and job.threads <= free_cores):
                return
            job.device = free_gpus[0] if job.wants_gpu else "cpu"
            lanes = len(self.gpus) if job.wants_gpu else max(1, self.pool.cores // job.threads)
            self._group_of(job).before_start(job, lanes)
            running[job] = self.clock()
            self.pool.start(job)

    def _should_take_all_cores(self, last_job: Job) -> bool:
        """The very last job would otherwise run alone on one core. It waits for its fellows, which are nearly done."""
        if len(self.groups) > 1 or not last_job.thread_invariant or last_job.threads > 1:
            return False
        group = self.groups[0]
        return group.longest_job > MIN_SECONDS_FOR_THREADS and len(group.batch) % self.pool.cores == 1

    def _receive(self, job: Job, result: JobResult) -> None:
        if job not in self._started_at:  # its group has just ended
            return
        group, ran_alone = self._group_of(job), len(self._started_at) == 1
        seconds = self.clock() - self._started_at.pop(job)
        is_hopeless = job in self._retried or (ran_alone and isinstance(result, OutOfMemory))
        if isinstance(result, WorkerDied) and not is_hopeless:
            self._retried.add(job)
            job.memory = self.pool.memory  # the likeliest cause, so it is tried once more on its own
        elif isinstance(result, OutOfMemory):
            self._end(group, ModelSkipped(str(result)))
        elif isinstance(result, Exception):
            self._end(group, result)
        else:
            group.longest_job = max(group.longest_job, seconds)
            group.results[job], job.files_read = pickle.loads(result)
            job.on_result(group.results[job])
            if not group.unfinished:
                group.batches_done += 1
                self._advance(group, [group.results[job] for job in group.batch])

    def _advance(self, group: JobGroup, results: Any) -> None:
        try:
            group.batch, group.results, group.longest_job = group.batches.send(results), {}, 0.0
            assert group.batch
        except StopIteration as stop:
            self._end(group, stop.value)

    def _stop_late_groups(self, deadline: float) -> None:
        for group in list(self.groups):
            if self.clock() >= deadline or any(self.seconds_running(job) > group.job_timeout for job in group.batch):
                self._end(group, DeadlineExceeded())

    def _end(self, group: JobGroup, outcome: Any) -> None:
        for job in group.batch:
            if self._started_at.pop(job, None) is not None:
                self.pool.stop(job)
        self.groups.remove(group)
        self._ended.append((group, outcome))

    def _group_of(self, job: Job) -> JobGroup:
        return next(group for group in self.groups if job in group.batch)

    def _describe(self, group: JobGroup) -> str:
        notes = "".join(f" ({self.pool.notes[job]})" for job in group.batch if job in self.pool.notes)
        return f"{group.name} {len(group.results)}/{len(group.batch)}{notes}"
