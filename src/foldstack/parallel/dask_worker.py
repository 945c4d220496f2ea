"""What runs inside a Dask worker. Jobs go on to the same child processes as in a local run, so they can be stopped."""

import platform
import shutil
import tempfile
import threading
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foldstack.core.errors import InputError
from foldstack.core.files import digest, file_digest
from foldstack.core.folder import PACKAGE
from foldstack.core.provenance import installed_version
from foldstack.parallel.jobs import Job, JobResult, perform
from foldstack.parallel.local_pool import LocalPool
from foldstack.parallel.machine import free_memory, gpu_devices, gpu_variables

LIBRARIES = (
    "numpy",
    "pandas",
    "pyarrow",
    "scipy",
    "sklearn",
    "lightgbm",
    "xgboost",
    "catboost",
    "torch",
    "transformers",
)
LEASE = 60.0  # seconds without word from the driver, after which its files and processes go
TICK = 0.2


def versions(with_libraries: bool = True) -> dict[str, str]:
    """All that must be the same on both sides for a pickle to load and a model to predict the same."""
    modules = ("distributed", "cloudpickle", *(LIBRARIES if with_libraries else ()))
    found = {name: version.partition("+")[0] for name in modules if (version := installed_version(name))}
    found["Python"] = ".".join(platform.python_version_tuple()[:2])
    code = [file_digest(path) for path in sorted(PACKAGE.glob("*/*.py"))]
    return found | {"foldstack": f"with code {digest(code)[:8]}"}


def offer(dask_worker: Any) -> dict[str, Any]:
    """Cards are keyed so that two workers on one machine name the same card alike."""
    try:
        cards = {f"{platform.node()} {gpu_variables(card)}": card for card in gpu_devices("cuda")}
    except InputError:
        cards = {}
    memory = min(0.8 * free_memory(), dask_worker.memory_manager.memory_limit or float("inf"))
    return {"versions": versions(), "slots": dask_worker.state.nthreads, "memory": memory, "cards": cards}


@dataclass(eq=False)
class _Parcel(Job):
    """A job that the driver packed. Only the child process unpacks it."""

    content: bytes = b""

    def packed(self) -> bytes:
        return self.content


class _Site:
    """One run's files and processes on this worker."""

    def __init__(self, directory: str) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="foldstack-", dir=directory))
        self.idle: defaultdict[str, list[LocalPool]] = defaultdict(list)  # by device, each with one process
        self.notes: dict[str, str] = {}
        self.lease: threading.Timer | None = None


_sites: dict[str, _Site] = {}
_lock = threading.RLock()


def check_in(run: str, dask_worker: Any) -> dict[str, str]:
    """Renews the run's lease, and returns what its jobs last told."""
    with _lock:
        site = _sites[run] = _sites.get(run) or _Site(dask_worker.local_directory)
        if site.lease:
            site.lease.cancel()
        site.lease = threading.Timer(LEASE, leave, [run])
        site.lease.daemon = True
        site.lease.start()
        return dict(site.notes)


def leave(run: str) -> None:
    with _lock:
        site = _sites.pop(run, None)
    if site:
        if site.lease:
            site.lease.cancel()
        for pools in site.idle.values():
            for pool in pools:
                pool.close()
        shutil.rmtree(site.scratch, ignore_errors=True)


def holds(run: str, name: str, dask_worker: Any) -> bool:
    check_in(run, dask_worker)
    return (_sites[run].scratch / name).exists()


def receive(run: str, name: str, offset: int, piece: bytes, is_last: bool, dask_worker: Any) -> None:
    path = _sites[run].scratch / name
    partial = path.with_suffix(".partial")
    with partial.open("r+b" if offset else "wb") as file:
        file.seek(offset)
        file.write(piece)
    if is_last:
        partial.replace(path)
        dask_worker.log_event("foldstack", {"received": name, "bytes": offset + len(piece)})


def work(run: str, key: str, content: bytes, name: str, device: str) -> JobResult | None:
    """The Dask task, under that key. None when it was cancelled, or the data has gone with a lapsed lease."""
    from distributed import get_worker

    task = get_worker().state.tasks[key]
    with _lock:
        site = _sites.get(run)
        if site is None or not (site.scratch / name).exists():
            return None
        pool = site.idle[device].pop() if site.idle[device] else LocalPool(1, site.scratch)
    job = _Parcel(perform, site.scratch / name, (), device=device, content=content)
    try:
        pool.start(job)
        while task.state == "executing" and _sites.get(run) is site:
            for _, ending in pool.finished(TICK):
                return ending
            if job in pool.notes:
                site.notes[key] = pool.notes[job]
        pool.stop(job)
        return None
    finally:
        with _lock:
            site.notes.pop(key, None)
            site.idle[device].append(pool)
            if _sites.get(run) is not site:
                pool.close()
