"""A real Dask scheduler and workers on 127.0.0.1, each in a folder of its own. The benchmark uses it too."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np

from foldstack.core import serialization

# Its class exists nowhere but in this script. A fit leaves a mark, and waits while there is a file `hold`.
OWN_MODEL = """
import os, pathlib, time
import numpy as np, psutil

class Ridge:
    def fit(self, x, y):
        signals = pathlib.Path({signals!r})
        dask_worker = psutil.Process(os.getppid()).ppid()
        (signals / f"fit-{{dask_worker}}-{{os.getpid()}}-{{os.environ['OMP_NUM_THREADS']}}").touch()
        while (signals / "hold").exists():
            time.sleep(0.05)
        x = np.asarray(x, float)
        self.slopes = np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ (y - 0.5))
        return self

    def predict_proba(self, x):
        chance = 1 / (1 + np.exp(-4 * np.asarray(x, float) @ self.slopes))
        return np.column_stack([1 - chance, chance])

    def predict(self, x):
        return self.predict_proba(x).argmax(axis=1)

model = Ridge()
"""


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return found


def write_data(folder):
    serialization.dump(np.arange(100_000), folder / "data.bin")
    return folder / "data.bin"


def results_of(pool, *jobs):
    results = {}
    for job in jobs:
        pool.start(job)
    until(lambda: results.update(pool.finished(0.1)) or len(results) == len(jobs))
    return [results[job] for job in jobs]


class Loopback:
    def __init__(self, home, protocol="tcp"):
        self.home, self.processes = home, []
        self.options = ["--host", "127.0.0.1", "--protocol", protocol, "--dashboard-address", "127.0.0.1:0"]
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", "address.json")
        until(lambda: "address" in self._announced())
        self.address = self._announced()["address"]

    def add_workers(self, count=1, **variables):
        options = self.address, "--nthreads", "1", "--no-nanny"
        workers = [self._start("worker", *options, "--local-directory", ".", **variables) for _ in range(count)]
        until(lambda: all("Registered to" in (worker.folder / "log").read_text() for worker in workers))
        return workers

    def leftovers(self):
        return [path for one in self.processes if one.poll() is None for path in one.folder.rglob("foldstack-*")]

    def end(self, process):
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            self.end(process)

    def _announced(self):
        with suppress(OSError, ValueError):
            return json.loads((self.scheduler.folder / "address.json").read_bytes())
        return {}

    def _start(self, verb, *options, **variables):
        folder = self.home / f"{verb}{len(self.processes)}"
        folder.mkdir(parents=True)
        line = [sys.executable, "-m", "dask", verb, *options, *self.options, "--no-dashboard"]
        with (folder / "log").open("w") as log:
            settings = {"cwd": folder, "env": os.environ | variables, "start_new_session": True}
            process = subprocess.Popen(line, stdout=log, stderr=log, **settings)
        process.folder = folder
        self.processes.append(process)
        return process


def unpack(result):
    """What the job's function returned."""
    return pickle.loads(result)[0]
