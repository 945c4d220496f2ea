"""A pool of Dask workers. The client runs on a thread of its own, so that a slow network never holds up the clock."""

import asyncio
import itertools
import logging
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.parallel import dask_worker as outpost
from foldstack.parallel.jobs import Job, JobResult, WorkerDied

CONNECTING = 5.0  # seconds for the scheduler to answer, and again for its first worker
SILENCE = 30.0  # seconds without a scheduler or a worker that end a run
BEAT = 0.5
PIECE_BYTES = 2**24
ATTEMPTS = 4
SAME_PACKAGES = "Install the same Python and packages there as here; docs/cluster.md shows how."


@dataclass(eq=False)
class _Worker:
    address: str
    slots: int
    memory: float
    cards: dict[str, str]  # the cluster's name for each -> its own
    jobs: dict[Job, str | None] = field(default_factory=dict)  # with their cards
    sending: asyncio.Lock = field(default_factory=asyncio.Lock)
    gone: asyncio.Event = field(default_factory=asyncio.Event)

    def has_room(self, job: Job) -> bool:
        fits = sum(other.memory for other in (job, *self.jobs)) <= self.memory
        return not self.jobs or (fits and len(self.jobs) < self.slots)


class DaskPool:
    """`cores`, `memory` and `cards` follow the workers as they come and go."""

    def __init__(self, address: str, device: str = "cpu") -> None:
        if find_spec("distributed") is None:
            raise InputError("--scheduler needs Dask, which is not installed; `pip install 'foldstack[dask]'` adds it.")
        self.address, self.device = address, device
        self.cores, self.memory = 0, 0.0
        self.gpus: list[str] = []
        self.notes: dict[Job, str] = {}
        self._run = uuid.uuid4().hex
        self._client: Any = None
        self._watcher: Future[Any] = Future()
        self._workers: dict[str, _Worker] = {}  # by id: one that restarts may get the same address
        self._refused: set[str] = set()
        self._jobs: dict[Job, Future[JobResult]] = {}
        self._keys: dict[str, Job] = {}
        self._numbers = itertools.count()
        self._room = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        try:
            self._spawn(self._connect()).result()
        except BaseException:
            self.close()
            raise
        self._watcher = self._spawn(self._watch())
        say(f"Cluster: {len(self._workers)} worker(s), {self.cores} job(s) at a time, {len(self.gpus)} GPU(s) in use.")

    def start(self, job: Job) -> None:
        self._jobs[job] = self._spawn(self._see_through(job, job.packed()))

    def finished(self, timeout: float) -> list[tuple[Job, JobResult]]:
        wait([self._watcher, *self._jobs.values()], timeout, FIRST_COMPLETED)
        if self._watcher.done():
            self._watcher.result()
        return [(job, self._jobs.pop(job).result()) for job, future in list(self._jobs.items()) if future.done()]

    def stop(self, job: Job) -> None:
        if future := self._jobs.pop(job, None):
            future.cancel()

    def close(self) -> None:
        self._spawn(self._leave()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _spawn(self, coroutine: Any) -> "Future[Any]":
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    async def _connect(self) -> None:
        import distributed

        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # it logs, as tracebacks, what we report
        try:
            self._client = distributed.Client(self.address, asynchronous=True, set_as_default=False, timeout=CONNECTING)
            await asyncio.wait_for(self._client, 2 * CONNECTING)
        except Exception as fault:
            cause = str(fault.__cause__ or fault) or "timed out"
            raise InputError(
                f"No Dask scheduler answered at {self.address} ({cause}). Check that it runs, "
                "and its address and any TLS certificates; docs/cluster.md shows how to start one."
            ) from None
        await _check("The scheduler", self._client.run_on_scheduler(outpost.versions, False))
        with suppress(TimeoutError):
            await self._client.wait_for_workers(1, CONNECTING)
        await self._census(is_first=True)
        if not self._workers:
            raise InputError(f"The scheduler has no workers. Start some with `dask worker {self.address}`, then rerun.")
        if self.device != "cpu" and not self.gpus:
            raise InputError("--device cuda needs a worker with an NVIDIA GPU, and none has one. Leave it out.")

    async def _census(self, is_first: bool = False) -> None:
        """Who is there. An unfit worker is an error at the start; later it only gets no jobs."""
        listing = await asyncio.wait_for(self._client.scheduler.identity(n_workers=-1), SILENCE)
        present = {f"{address} {entry['local_directory']}": address for address, entry in listing["workers"].items()}
        for name in self._workers.keys() - present.keys():
            self._workers.pop(name).gone.set()

        async def admit(name: str, address: str) -> None:
            offer = asyncio.ensure_future(self._call(address, outpost.offer))
            try:
                found = await _check(f"The worker {address}", offer, "versions")
                self._workers[name] = _Worker(address, found["slots"], found["memory"], found["cards"])
            except InputError as mistake:
                if is_first:
                    raise
                self._refused.add(name)
                say(f"{mistake} It gets no jobs.")

        new = present.keys() - self._workers.keys() - self._refused
        await asyncio.gather(*(admit(name, present[name]) for name in new))
        if workers := list(self._workers.values()):
            self.cores, self.memory = sum(one.slots for one in workers), sum(one.memory for one in workers)
            if self.device != "cpu":
                self.gpus[:] = sorted({card for one in workers for card in one.cards}) or self.gpus
        self._room.set()

    async def _watch(self) -> None:
        """Ends only by raising."""
        staffed_at = time.monotonic()
        while True:
            try:
                await self._census()
            except (OSError, AttributeError):  # a client that has lost its scheduler sets it to None
                raise ConnectionError(f"the Dask scheduler at {self.address} stopped answering") from None
            if any(self.device == "cpu" or worker.cards for worker in self._workers.values()):
                staffed_at = time.monotonic()
            elif time.monotonic() > staffed_at + SILENCE:
                raise ConnectionError(f"the Dask cluster has had no worker that can do the jobs for {SILENCE:.0f} s")
            told = await self._call_all(outpost.check_in)
            notes = {key: note for some in told if isinstance(some, dict) for key, note in some.items()}
            self.notes.update({job: notes[key] for key, job in self._keys.items() if key in notes})
            await asyncio.sleep(BEAT)

    async def _see_through(self, job: Job, packed: bytes) -> JobResult:
        """A job whose worker is lost goes to another."""
        for _ in range(ATTEMPTS):
            worker = await self._place(job)
            attempt = asyncio.ensure_future(self._attempt(worker, job, packed))
            loss = asyncio.ensure_future(worker.gone.wait())
            try:
                await asyncio.wait([attempt, loss], return_when=FIRST_COMPLETED)
                with suppress(Exception, asyncio.CancelledError):  # it has not ended, or the way to it has failed
                    if ending := attempt.result():
                        return ending
                await asyncio.wait([loss], timeout=4 * BEAT)  # the next census tells whether it is still there
            finally:
                attempt.cancel()
                loss.cancel()
                del worker.jobs[job]
                self._room.set()
        failed = attempt.exception() if attempt.done() and not attempt.cancelled() else None
        return WorkerDied(
            f"{ATTEMPTS} Dask workers in turn were lost while they ran it{f': {failed!r}' * bool(failed)}"
        )

    async def _place(self, job: Job) -> _Worker:
        while True:
            taken = {card for worker in self._workers.values() for card in worker.jobs.values()}
            for worker in sorted(self._workers.values(), key=lambda one: (len(one.jobs) / one.slots, -one.memory)):
                card = next((card for card in worker.cards if card not in taken), None) if job.wants_gpu else None
                if worker.has_room(job) and (card or not job.wants_gpu):
                    worker.jobs[job] = card
                    return worker
            self._room.clear()
            await self._room.wait()

    async def _attempt(self, worker: _Worker, job: Job, packed: bytes) -> JobResult | None:
        card, key = worker.jobs[job], f"foldstack-{self._run}-{next(self._numbers)}"
        await self._send(worker, job.data)
        # Dask would take an argument that equals a key for a dependency, so they travel inside the function.
        arguments = self._run, key, packed, job.data.name, worker.cards[card] if card else "cpu"
        future = self._client.submit(partial(outpost.work, *arguments), key=key, workers=[worker.address])
        self._keys[key] = job
        try:
            ending: JobResult | None = await future
            return ending
        finally:
            future.release()  # which stops it, if it still runs
            del self._keys[key]
            self.notes.pop(job, None)

    async def _send(self, worker: _Worker, path: Path) -> None:
        async with worker.sending:
            if await self._call(worker.address, outpost.holds, self._run, path.name):
                return
            size = path.stat().st_size
            with path.open("rb") as file:
                for offset in range(0, size, PIECE_BYTES):
                    piece = offset, file.read(PIECE_BYTES), offset + PIECE_BYTES >= size
                    await self._call(worker.address, outpost.receive, self._run, path.name, *piece)

    async def _call(self, address: str, function: Callable[..., Any], *args: Any) -> Any:
        """Through the scheduler, which is the only machine that the driver must reach."""
        return (await self._client.run(function, *args, workers=[address]))[address]

    async def _call_all(self, function: Callable[..., Any]) -> list[Any]:
        calls = (self._call(worker.address, function, self._run) for worker in self._workers.values())
        return await asyncio.gather(*(asyncio.wait_for(call, 4 * BEAT) for call in calls), return_exceptions=True)

    async def _leave(self) -> None:
        """Workers that miss this clean up when their lease ends."""
        for future in (*self._jobs.values(), self._watcher):
            future.cancel()
        await asyncio.sleep(0.01)
        await self._call_all(outpost.leave)
        with suppress(Exception):
            await asyncio.wait_for(self._client.close(), 4 * BEAT)


async def _check(who: str, asking: Any, part: str | None = None) -> Any:
    """The answer to a call into foldstack on another machine, if its versions are ours."""
    try:
        answer = await asyncio.wait_for(asking, SILENCE)
    except OSError:
        raise InputError(f"{who} does not answer. Restart it.") from None
    except Exception as fault:
        raise InputError(f"{who} lacks foldstack, or this version of it ({fault!r}). {SAME_PACKAGES}") from None
    ours, theirs = outpost.versions(), answer[part] if part else answer
    for name in sorted(ours.keys() & theirs.keys()):
        if ours[name] != theirs[name]:
            raise InputError(f"{who} has {name} {theirs[name]}, but here it is {ours[name]}. {SAME_PACKAGES}")
    return answer
