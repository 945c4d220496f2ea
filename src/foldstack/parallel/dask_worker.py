"""What runs inside a Dask worker. Jobs go on to the same child processes as in a local run, so they can be stopped.

Dask fills in any argument called `dask_worker`.
"""

import math
import platform
import shutil
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from foldstack.core.errors import InputError
from foldstack.core.files import digest, file_digest, replacing
from foldstack.core.folder import PACKAGE
from foldstack.core.provenance import installed_version
from foldstack.parallel.jobs import OUT_OF_MEMORY, JobResult, OutOfMemory, WorkerDied
from foldstack.parallel.local_pool import Worker, WorkerCache, is_out_of_memory
from foldstack.parallel.machine import gpu_devices, gpu_variables, usable_memory

TRANSPORT_LIBRARIES = ("distributed", "cloudpickle")
DATA_LIBRARIES = ("numpy", "pandas", "pyarrow", "scipy")
MODEL_LIBRARIES = ("sklearn", "lightgbm", "xgboost", "catboost", "torch", "transformers")
DRIVER_TIMEOUT = 60.0  # seconds without a heartbeat from the driver, after which its files and processes go
POLL_SECONDS = 0.2


def versions(runs_jobs: bool = True) -> dict[str, str]:
    """All that must be the same on both sides for a pickle to load and a model to predict the same."""
    modules = TRANSPORT_LIBRARIES + DATA_LIBRARIES + MODEL_LIBRARIES if runs_jobs else TRANSPORT_LIBRARIES
    installed = {module: installed_version(module) for module in modules}
    found = {module: version.partition("+")[0] for module, version in installed.items() if version}
    found["Python"] = ".".join(platform.python_version_tuple()[:2])
    code = [file_digest(path) for path in sorted(PACKAGE.rglob("*.py")) if PACKAGE / "template" not in path.parents]
    found["foldstack"] = f"with code {digest(code)[:8]}"
    return found


def resources(dask_worker: Any) -> tuple[int, float, dict[str, str]]:
    """Its threads, its memory, and its GPUs by a name that is the same for all workers on this machine."""
    try:
        gpus = {f"{platform.node()} {gpu_variables(device)}": device for device in gpu_devices("cuda")}
    except InputError:
        gpus = {}
    memory = min(usable_memory(), dask_worker.memory_manager.memory_limit or math.inf)
    return dask_worker.state.nthreads, memory, gpus


@dataclass
class DataFile:
    """A job's data file, as a value that Dask copies to the workers that need it."""

    name: str
    content: np.ndarray

    @classmethod
    def open(cls, path: Path) -> "DataFile":
        return cls(path.name, np.asarray(np.memmap(path, np.uint8, "r")))

    def store_in(self, folder: Path) -> Path:
        path = folder / self.name
        if not path.exists():
            with replacing(path) as temporary:
                self.content.tofile(temporary)
        self.content = DataFile.open(path).content  # so that Dask and the jobs share one copy in memory
        return path


class _Run:
    """One driver's files and processes on this worker."""

    def __init__(self, directory: str) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="foldstack-", dir=directory))
        self.workers = WorkerCache()
        self.busy: dict[str, Worker] = {}  # by task key
        self.timer: threading.Timer | None = None
        self.lock = threading.Lock()  # held to write data, or to take or return a worker
        self.is_closed = False

    def close(self) -> None:
        with self.lock:
            self.is_closed = True
            self.workers.close()
            shutil.rmtree(self.scratch, ignore_errors=True)


_runs: dict[str, _Run] = {}
_runs_lock = threading.Lock()


def heartbeat(run_id: str, dask_worker: Any) -> dict[str, str]:
    """Keep the run open, and return the last progress report of each of its jobs."""
    run = _keep_open(run_id, dask_worker.local_directory)
    return {key: worker.note for key, worker in list(run.busy.items()) if worker.note}


def close_run(run_id: str) -> None:
    with _runs_lock:
        run = _runs.pop(run_id, None)
    if run and run.timer:
        run.timer.cancel()
        run.close()


def _keep_open(run_id: str, directory: str) -> _Run:
    with _runs_lock:
        if run_id not in _runs:
            _runs[run_id] = _Run(directory)
        run = _runs[run_id]
        if run.timer:
            run.timer.cancel()
        run.timer = threading.Timer(DRIVER_TIMEOUT, close_run, [run_id])
        run.timer.daemon = True
        run.timer.start()
        return run


def run_job(run_id: str, key: str, payload: bytes, device: str, data: DataFile) -> JobResult | None:
    """The Dask task under that key. None when it was cancelled, or its run was closed."""
    from distributed import get_worker

    task = get_worker().state.tasks[key]
    run = _runs.get(run_id)
    if run is None:
        return None
    with run.lock:
        if run.is_closed:
            return None
        path = data.store_in(run.scratch)
        worker = run.busy[key] = run.workers.take(device)
    result = None
    try:
        worker.start(payload, path, run.scratch)
        while result is None and task.state == "executing" and not run.is_closed:
            worker.connection.poll(POLL_SECONDS)
            result = worker.poll()
            if result is None and is_out_of_memory():
                result = OutOfMemory(OUT_OF_MEMORY)
        return result
    finally:
        with run.lock:
            del run.busy[key]
            if result is None or isinstance(result, WorkerDied) or run.is_closed:
                worker.stop()
            else:
                run.workers.idle.append(worker)
