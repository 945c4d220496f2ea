"""A pool of worker processes on this machine. Unlike the usual pools, it can stop one job and spare the rest."""

from collections.abc import Sequence
from multiprocessing.connection import Pipe, wait
from pathlib import Path

from foldstack.parallel.jobs import Job, JobResult, WorkerDied
from foldstack.parallel.machine import free_memory, only_card
from foldstack.parallel.processes import end_child, start_child

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
# Without these, glibc hands every large temporary array back to the system and faults it in again.
KEEP_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(2**27), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
LAST_RESERVE = 300e6  # bytes; below this the system would soon pick a process to kill


class OutOfMemory(WorkerDied):
    pass


class _Worker:
    def __init__(self, scratch: Path, preloads: Sequence[str], device: str = "cpu") -> None:
        self.device = device
        self.connection, theirs = Pipe()
        variables = ONE_THREAD | KEEP_HEAP | only_card(device)
        with theirs:
            arguments = (str(theirs.fileno()), str(scratch), *preloads)
            self.process = start_child(
                "foldstack.parallel.worker", *arguments, variables=variables, pass_fds=[theirs.fileno()]
            )

    def end(self) -> None:
        end_child(self.process)
        self.connection.close()


class LocalPool:
    def __init__(self, cores: int, scratch: Path, preloads: Sequence[str] = ()) -> None:
        self.cores = cores
        self.memory = 0.8 * free_memory()
        self.notes: dict[Job, str] = {}
        self._recipe = scratch, preloads
        self._idle: list[_Worker] = []
        self._busy: dict[Job, _Worker] = {}

    def warm_up(self, count: int) -> None:
        """Let workers do their imports while the features are built."""
        self._idle += [
            _Worker(*self._recipe) for _ in range(min(count, self.cores) - len(self._idle) - len(self._busy))
        ]

    def start(self, job: Job) -> None:
        message = job.packed(), job.data
        suited = [place for place, worker in enumerate(self._idle) if worker.device == job.device]
        worker = self._busy[job] = self._idle.pop(suited[-1]) if suited else _Worker(*self._recipe, job.device)
        try:
            worker.connection.send(message)
        except ConnectionError:
            worker.process.kill()  # `finished` reports it

    def finished(self, timeout: float) -> list[tuple[Job, JobResult]]:
        ready = wait([worker.connection for worker in self._busy.values()], timeout)
        endings: list[tuple[Job, JobResult]] = []
        for job, worker in list(self._busy.items()):
            if worker.connection not in ready:
                continue
            try:
                message = worker.connection.recv()
            except (EOFError, OSError):
                self.stop(job)
                endings.append((job, WorkerDied(f"its worker died with status {worker.process.returncode}")))
                continue
            if isinstance(message, str):
                self.notes[job] = message
            else:
                self.notes.pop(job, None)
                self._idle.append(self._busy.pop(job))
                endings.append((job, message))
        if self._busy and free_memory() < LAST_RESERVE:
            youngest = next(reversed(self._busy))
            self.stop(youngest)
            endings.append((youngest, OutOfMemory("it needs more memory than there is")))
        return endings

    def stop(self, job: Job) -> None:
        self.notes.pop(job, None)
        if worker := self._busy.pop(job, None):  # it may have ended in the same instant as the job that failed
            worker.end()

    def close(self) -> None:
        for worker in (*self._idle, *self._busy.values()):
            worker.end()
        self._idle, self._busy = [], {}
