"""A pool of worker processes on this machine. Unlike the usual pools, it can stop one job and spare the rest."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path

import numpy as np

from foldstack.parallel.fork_server import CAN_FORK_AFTER_IMPORTS, WORKER_VARIABLES, ForkServer, take_server
from foldstack.parallel.jobs import OUT_OF_MEMORY, Job, JobResult, OutOfMemory, WorkerDied, perform
from foldstack.parallel.machine import free_memory, gpu_variables, usable_memory
from foldstack.parallel.processes import kill_group

MIN_FREE_MEMORY = 300e6  # bytes; below this the system would soon pick a process to kill


class Worker:
    """A process that runs one job at a time.

    Args:
        server: forks it.
        preloads: modules that it has imported before its first job.
        device: "cpu", or the one GPU that it sees, such as "cuda:1".
        reads_stdin: give it the driver's standard input, so that `breakpoint()` works in a job.
    """

    def __init__(self, server: ForkServer, preloads: Sequence[str], device: str, reads_stdin: bool = False) -> None:
        self.device = device
        self.note: str | None = None  # the running job's last progress report
        self._server = server
        self._pid: int | None = None  # the first thing that it sends
        self.connection, theirs = Pipe()
        kill_reader, self._kill_pipe = Pipe(duplex=False)
        preloads = [__name__, *preloads]
        with theirs, kill_reader, Path(os.devnull).open() as no_input:
            stdin = sys.__stdin__ if reads_stdin and sys.__stdin__ and not sys.__stdin__.closed else no_input
            shared_preloads = preloads if CAN_FORK_AFTER_IMPORTS and device == "cpu" else []
            server.fork(shared_preloads, [theirs.fileno(), kill_reader.fileno(), stdin.fileno()])
        # The script may have changed these since the server started.
        self._send((Path.cwd(), os.environ | WORKER_VARIABLES | gpu_variables(device), preloads))

    def start(self, payload: bytes, data: Path, scratch: Path) -> None:
        """The arguments are those of `perform`."""
        self.note = None
        self._send((payload, data, scratch))

    def poll(self) -> JobResult | None:
        """The result of its job, or None while that runs. A `WorkerDied` means that the worker is stopped."""
        try:
            while self.connection.poll():
                message = self.connection.recv()
                if isinstance(message, int):
                    self._pid = message
                elif isinstance(message, str):
                    self.note = message
                else:
                    return message
        except (EOFError, OSError):
            return WorkerDied(f"its worker died with status {self.stop()}")
        return None

    def stop(self) -> int | None:
        """Kill it and its children, and return its exit status. One that is not yet forked is not waited for."""
        if self.connection.closed:
            return None
        with suppress(EOFError, OSError):
            if self._pid is None and self.connection.poll():
                self._pid = self.connection.recv()
        if self._pid is not None:
            kill_group(self._pid)
        self.connection.close()
        self._kill_pipe.close()
        return None if self._pid is None else self._server.wait(self._pid)

    def _send(self, message: object) -> None:
        with suppress(ConnectionError):  # it has died, which `poll` reports
            self.connection.send(message)


def serve(driver: Connection) -> None:
    """The worker's side: run jobs until it is killed."""
    np.random.seed()  # or all workers would continue the server's random numbers
    while True:
        payload, data, scratch = driver.recv()
        result = perform(payload, data, scratch, driver.send)
        with suppress(OSError, ValueError):
            sys.stdout.flush()  # what the job printed would be lost when the worker is killed
        driver.send(result)


class WorkerCache:
    """Idle workers, and the fork servers that make more.

    Args:
        preloads: the modules that the first jobs need. They are imported once for all workers.
        reads_stdin: as for `Worker`.
    """

    def __init__(self, preloads: Sequence[str] = (), reads_stdin: bool = False) -> None:
        self.idle: list[Worker] = []
        self._preloads = preloads
        self._reads_stdin = reads_stdin
        self._servers: dict[str, ForkServer] = {}  # by device

    def take(self, device: str) -> Worker:
        """The idle worker that was used last, and so has imported the most, else a new one."""
        for worker in reversed(self.idle):
            if worker.device == device:
                self.idle.remove(worker)
                return worker
        return self.new(device)

    def new(self, device: str) -> Worker:
        if device not in self._servers:
            # A GPU's server imports nothing, since a library may initialise CUDA when it is imported.
            self._servers[device] = take_server() if device == "cpu" else ForkServer()
        return Worker(self._servers[device], self._preloads, device, self._reads_stdin)

    def close(self) -> None:
        while self.idle:
            self.idle.pop().stop()
        while self._servers:
            self._servers.popitem()[1].close()


class LocalPool:
    """The `Pool` of this machine. It must be closed.

    Args:
        cores: how many cores its jobs may use at once.
        scratch: a folder for what the workers compute once and share.
        preloads: the modules that the first jobs need. They are imported once for all workers.
    """

    def __init__(self, cores: int, scratch: Path, preloads: Sequence[str] = ()) -> None:
        self.cores = cores
        self.memory = usable_memory()
        self.notes: dict[Job, str] = {}
        self._scratch = scratch
        self._workers = WorkerCache(preloads, reads_stdin=cores == 1)
        self._busy: dict[Job, Worker] = {}

    def warm_up(self, count: int) -> None:
        """Have `count` workers ready, so that their imports overlap with building the features."""
        while len(self._workers.idle) + len(self._busy) < min(count, self.cores):
            self._workers.idle.append(self._workers.new("cpu"))

    def start(self, job: Job) -> None:
        payload = job.packed()
        self._busy[job] = self._workers.take(job.device)
        self._busy[job].start(payload, job.data, self._scratch)

    def finished(self, timeout: float) -> list[tuple[Job, JobResult]]:
        wait([worker.connection for worker in self._busy.values()], timeout)
        results: list[tuple[Job, JobResult]] = []
        for job, worker in list(self._busy.items()):
            result = worker.poll()
            if result is not None:
                results.append((job, result))
                del self._busy[job]
                if not isinstance(result, WorkerDied):
                    self._workers.idle.append(worker)
        if self._busy and is_out_of_memory():
            newest = next(reversed(self._busy))  # the least work is lost
            self.stop(newest)
            results.append((newest, OutOfMemory(OUT_OF_MEMORY)))
        self.notes = {job: worker.note for job, worker in self._busy.items() if worker.note}
        return results

    def stop(self, job: Job) -> None:
        self.notes.pop(job, None)
        if job in self._busy:  # it may have ended in the same instant as the job that failed
            self._busy.pop(job).stop()

    def close(self) -> None:
        for job in list(self._busy):
            self.stop(job)
        self._workers.close()


def is_out_of_memory() -> bool:
    return free_memory() < MIN_FREE_MEMORY
