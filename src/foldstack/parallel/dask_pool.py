"""A pool of Dask workers. The client runs on a thread of its own, so that a slow network never holds up the clock.

Dask moves the data, the jobs and their results. Each job's worker is chosen here, because Dask's own choice could
fall on a newcomer with other library versions, or on a GPU that another worker of the same machine is using.
Dask does not move a job that is tied to a lost worker, so that is done here too.
"""

import asyncio
import logging
import threading
import time
import uuid
from collections.abc import Awaitable, Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.parallel import dask_worker
from foldstack.parallel.jobs import Job, JobResult, WorkerDied

CONNECT_TIMEOUT = 5.0  # seconds for the scheduler to answer, and again for its first worker
SILENCE_TIMEOUT = 30.0  # seconds without a scheduler or a worker that end a run
HEARTBEAT_SECONDS = 0.5
CALL_TIMEOUT = 2.0  # seconds for a call whose answer the run can do without
MAX_ATTEMPTS = 4  # as in Dask itself
VERSION_ADVICE = "Install the same Python and packages there as here; docs/cluster.md shows how."


@dataclass(eq=False)
class _RemoteWorker:
    address: str
    threads: int
    memory: float
    gpus: dict[str, str]  # the cluster's name for each -> the worker's own
    jobs: dict[Job, str | None] = field(default_factory=dict)  # each with its GPU
    lost: asyncio.Event = field(default_factory=asyncio.Event)

    def has_room(self, job: Job) -> bool:
        fits_in_memory = sum(other.memory for other in (job, *self.jobs)) <= self.memory
        return not self.jobs or (fits_in_memory and len(self.jobs) < self.threads)


class DaskPool:
    """The `Pool` of a cluster. `cores`, `memory` and `gpus` follow the workers as they come and go.

    Args:
        address: the Dask scheduler's, such as tcp://host:8786.
        device: "cuda" to use the workers' GPUs.
    """

    def __init__(self, address: str, device: str = "cpu") -> None:
        if find_spec("distributed") is None:
            raise InputError("--scheduler needs Dask, which is not installed. `pip install distributed` adds it.")
        self.address = address
        self.cores = 0
        self.memory = 0.0
        self.gpus: list[str] = []  # changed in place, so that a scheduler that holds it sees the change
        self.notes: dict[Job, str] = {}
        self._uses_gpus = device != "cpu"
        self._run_id = uuid.uuid4().hex
        self._client: Any = None
        self._monitor: Future[Any] = Future()
        self._workers: dict[str, _RemoteWorker] = {}  # by id: one that restarts may get the same address
        self._rejected: set[str] = set()
        self._running: dict[Job, Future[JobResult]] = {}
        self._jobs_by_key: dict[str, Job] = {}
        self._uploads: dict[Path, Any] = {}  # Dask futures
        self._upload_lock = asyncio.Lock()
        self._room_changed = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        try:
            self._in_background(self._connect()).result()
        except BaseException:
            self.close()
            raise
        self._monitor = self._in_background(self._monitor_workers())
        say(f"Cluster: {len(self._workers)} worker(s), {self.cores} job(s) at a time, {len(self.gpus)} GPU(s) in use.")

    def start(self, job: Job) -> None:
        self._running[job] = self._in_background(self._run_with_retries(job, job.packed()))

    def finished(self, timeout: float) -> list[tuple[Job, JobResult]]:
        wait([self._monitor, *self._running.values()], timeout, FIRST_COMPLETED)
        if self._monitor.done():
            self._monitor.result()  # raises what ended it
        done = [job for job, future in self._running.items() if future.done()]
        return [(job, self._running.pop(job).result()) for job in done]

    def stop(self, job: Job) -> None:
        if job in self._running:
            self._running.pop(job).cancel()

    def close(self) -> None:
        for future in (*self._running.values(), self._monitor):
            future.cancel()
        self._in_background(self._disconnect()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _in_background(self, coroutine: Any) -> "Future[Any]":
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    async def _connect(self) -> None:
        from distributed import Client

        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # it logs, as tracebacks, what we report
        try:
            self._client = Client(self.address, asynchronous=True, set_as_default=False, timeout=CONNECT_TIMEOUT)
            await asyncio.wait_for(self._client, 2 * CONNECT_TIMEOUT)
        except Exception as error:
            cause = str(error.__cause__ or error) or "timed out"
            raise InputError(
                f"No Dask scheduler answered at {self.address} ({cause}). Check that it runs, "
                "and its address and any TLS certificates; docs/cluster.md shows how to start one."
            ) from None
        versions = await _answer("The scheduler", self._client.run_on_scheduler(dask_worker.versions, False))
        _check_versions("The scheduler", versions)
        with suppress(TimeoutError):
            await self._client.wait_for_workers(1, CONNECT_TIMEOUT)
        rejections = await self._update_workers()
        if rejections:
            raise rejections[0]
        if not self._workers:
            raise InputError(f"The scheduler has no workers. Start some with `dask worker {self.address}`, then rerun.")
        if self._uses_gpus and not self.gpus:
            raise InputError("--device cuda needs a worker with an NVIDIA GPU, and none has one. Leave it out.")

    async def _disconnect(self) -> None:
        """A worker that misses this cleans up once the heartbeats have stopped."""
        await asyncio.sleep(0.01)  # lets the cancelled jobs release their tasks
        await self._call_all(dask_worker.close_run)
        with suppress(Exception):
            await asyncio.wait_for(self._client.close(), CALL_TIMEOUT)

    async def _monitor_workers(self) -> None:
        """Ends only by raising."""
        last_usable = time.monotonic()
        while True:
            try:
                for rejection in await self._update_workers():
                    say(f"{rejection} It gets no jobs.")
            except (OSError, AttributeError):  # a client that has lost its scheduler sets it to None
                raise ConnectionError(f"the Dask scheduler at {self.address} stopped answering") from None
            if any(worker.gpus or not self._uses_gpus for worker in self._workers.values()):
                last_usable = time.monotonic()
            elif time.monotonic() > last_usable + SILENCE_TIMEOUT:
                raise ConnectionError(f"the Dask cluster has had no usable worker for {SILENCE_TIMEOUT:.0f} s")
            for notes in await self._call_all(dask_worker.heartbeat):
                self.notes |= {job: notes[key] for key, job in self._jobs_by_key.items() if key in notes}
            await asyncio.sleep(HEARTBEAT_SECONDS)

    async def _update_workers(self) -> list[InputError]:
        """Drop the lost workers and add the new ones. Returns the reason for each new one that cannot be used."""
        listing = await asyncio.wait_for(self._client.scheduler.identity(n_workers=-1), SILENCE_TIMEOUT)
        present = {f"{address} {entry['local_directory']}": address for address, entry in listing["workers"].items()}
        for worker_id in self._workers.keys() - present.keys():
            self._workers.pop(worker_id).lost.set()
        new = present.keys() - self._workers.keys() - self._rejected
        errors = await asyncio.gather(*(self._add_worker(worker_id, present[worker_id]) for worker_id in new))

        workers = self._workers.values()
        gpus = sorted({gpu for worker in workers for gpu in worker.gpus})
        if workers:  # otherwise the last numbers stay, and the jobs wait for a newcomer
            self.cores = sum(worker.threads for worker in workers)
            self.memory = sum(worker.memory for worker in workers)
        if gpus and self._uses_gpus:
            self.gpus[:] = gpus
        self._room_changed.set()
        return [error for error in errors if error]

    async def _add_worker(self, worker_id: str, address: str) -> InputError | None:
        name = f"The worker {address}"
        try:
            _check_versions(name, await _answer(name, self._call(address, dask_worker.versions)))
            resources = await _answer(name, self._call(address, dask_worker.resources))
            await _answer(name, self._call(address, dask_worker.heartbeat, self._run_id))
        except InputError as error:
            self._rejected.add(worker_id)
            return error
        self._workers[worker_id] = _RemoteWorker(address, *resources)
        return None

    async def _run_with_retries(self, job: Job, payload: bytes) -> JobResult:
        cause = ""
        for _ in range(MAX_ATTEMPTS):
            worker = await self._place(job)
            attempt = asyncio.ensure_future(self._run_on(worker, job, payload))
            loss = asyncio.ensure_future(worker.lost.wait())
            try:
                await asyncio.wait([attempt, loss], return_when=FIRST_COMPLETED)
                if attempt.done() and not attempt.cancelled():
                    if attempt.exception():
                        cause = f": {attempt.exception()!r}"
                    elif (result := attempt.result()) is not None:
                        return result
                await asyncio.wait([loss], timeout=CALL_TIMEOUT)  # so that a lost worker is not chosen again
            finally:
                attempt.cancel()
                loss.cancel()
                del worker.jobs[job]
                self._room_changed.set()
        return WorkerDied(f"{MAX_ATTEMPTS} Dask workers in turn were lost while they ran it{cause}")

    async def _place(self, job: Job) -> _RemoteWorker:
        """Reserve room on the least busy worker that has it, and a GPU if the job wants one."""
        while True:
            taken = {gpu for worker in self._workers.values() for gpu in worker.jobs.values()}
            for worker in sorted(self._workers.values(), key=lambda one: (len(one.jobs) / one.threads, -one.memory)):
                free_gpus = [gpu for gpu in worker.gpus if gpu not in taken]
                if worker.has_room(job) and (free_gpus or not job.wants_gpu):
                    worker.jobs[job] = free_gpus[0] if job.wants_gpu else None
                    return worker
            self._room_changed.clear()
            await self._room_changed.wait()

    async def _run_on(self, worker: _RemoteWorker, job: Job, payload: bytes) -> JobResult | None:
        gpu = worker.jobs[job]
        device = worker.gpus[gpu] if gpu else "cpu"
        data = await self._upload(job.data, worker)
        key = f"foldstack-{uuid.uuid4().hex}"
        # Dask would take an argument that equals a key for a dependency, so they travel inside the function.
        task = partial(dask_worker.run_job, self._run_id, key, payload, device)
        future = self._client.submit(task, data, key=key, workers=[worker.address])
        self._jobs_by_key[key] = job
        try:
            result: JobResult | None = await future
            return result
        finally:
            future.release()  # which stops it, if it still runs
            del self._jobs_by_key[key]
            self.notes.pop(job, None)

    async def _upload(self, path: Path, worker: _RemoteWorker) -> Any:
        """Once, unless every worker with a copy is lost. The other workers fetch it from each other."""
        async with self._upload_lock:
            if path not in self._uploads or self._uploads[path].status != "finished":
                data = dask_worker.DataFile.open(path)
                self._uploads[path] = await self._client.scatter(data, [worker.address], direct=False, hash=False)
            return self._uploads[path]

    async def _call(self, address: str, function: Callable[..., Any], *args: Any) -> Any:
        """Through the scheduler, which is the only machine that the driver must reach."""
        return (await self._client.run(function, *args, workers=[address]))[address]

    async def _call_all(self, function: Callable[..., Any]) -> list[Any]:
        """The answers of the workers that give one in time."""
        calls = [self._call(worker.address, function, self._run_id) for worker in self._workers.values()]
        answers = await asyncio.gather(
            *(asyncio.wait_for(call, CALL_TIMEOUT) for call in calls), return_exceptions=True
        )
        return [answer for answer in answers if not isinstance(answer, BaseException)]


async def _answer(machine: str, call: Awaitable[Any]) -> Any:
    """The result of a call into foldstack on another machine."""
    try:
        return await asyncio.wait_for(call, SILENCE_TIMEOUT)
    except OSError:
        raise InputError(f"{machine} does not answer. Restart it.") from None
    except Exception as error:
        raise InputError(f"{machine} lacks foldstack, or this version of it ({error!r}). {VERSION_ADVICE}") from None


def _check_versions(machine: str, theirs: dict[str, str]) -> None:
    ours = dask_worker.versions()
    for name in sorted(ours.keys() & theirs.keys()):
        if ours[name] != theirs[name]:
            raise InputError(f"{machine} has {name} {theirs[name]}, but here it is {ours[name]}. {VERSION_ADVICE}")
