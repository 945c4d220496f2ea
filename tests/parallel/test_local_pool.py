import os
import signal
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import psutil
import pytest
from loopback import results_of, unpack, until, write_data

from foldstack.parallel import fork_server
from foldstack.parallel.jobs import Job, WorkerDied
from foldstack.parallel.local_pool import LocalPool


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def pool(data):
    with closing(LocalPool(2, data.parent, ["colorsys", "no_such_module"])) as pool:
        yield pool


def values_of(pool, data, *functions):
    return [unpack(result) for result in results_of(pool, *(Job(function, data, ()) for function in functions))]


def is_gone(pid):
    try:
        process = psutil.Process(pid)
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1  # others end after the first
    except psutil.NoSuchProcess:
        return True


def test_workers_share_one_servers_imports_but_not_its_random_numbers(pool, data):
    describe = lambda *_: (os.getppid(), "colorsys" in sys.modules, os.getpid(), np.random.rand())  # noqa: E731
    first, second = values_of(pool, data, describe, describe)
    assert first[:2] == second[:2] and first[0] != os.getpid() and first[1]
    assert first[2] != second[2] and first[3] != second[3]


def test_stopping_a_job_kills_its_children_and_spares_the_others(pool, data, tmp_path):
    def start_child_and_hang(context, _):
        context.report_progress(f"{os.getpid()} {subprocess.Popen(['sleep', '600']).pid}")
        time.sleep(600)

    def wait_for_signal(*_):
        while not (tmp_path / "go").exists():
            time.sleep(0.01)
        return "spared"

    stopped, spared = Job(start_child_and_hang, data, ()), Job(wait_for_signal, data, ())
    pool.start(stopped)
    pool.start(spared)
    pids = until(lambda: pool.finished(0.1) or pool.notes.get(stopped)).split()
    pool.stop(stopped)
    until(lambda: all(is_gone(int(pid)) for pid in pids))
    (tmp_path / "go").touch()
    [(job, result)] = until(lambda: pool.finished(0.1))
    assert job is spared and unpack(result) == "spared"
    pool.stop(spared)  # which has just ended


def test_a_dead_worker_is_reported_with_its_status_and_a_dead_server_is_replaced(pool, data):
    (died,) = results_of(pool, Job(lambda *_: os._exit(3), data, ()))
    assert isinstance(died, WorkerDied) and "status 3" in str(died)
    (server,) = values_of(pool, data, lambda *_: os.getppid())
    os.kill(server, signal.SIGKILL)
    until(lambda: is_gone(server))
    assert values_of(pool, data, *[lambda _, values: values[7]] * 3) == [7, 7, 7]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere each worker imports for itself")
def test_a_pool_takes_over_the_early_server_and_does_not_wait_for_its_guesses(data, tmp_path, monkeypatch):
    (tmp_path / "blocks.py").write_text(f"import os, time\nwhile not os.path.exists('{tmp_path}/go'): time.sleep(0.01)")
    (tmp_path / "never_ends.py").write_text("import time; time.sleep(600)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    fork_server.stop_early_workers()
    before = set(psutil.Process().children())
    fork_server.start_workers_early(["blocks", "never_ends"])
    (server,) = set(psutil.Process().children()) - before
    monkeypatch.setenv("SET_LATER", "yes")
    monkeypatch.chdir(tmp_path)
    with closing(LocalPool(1, tmp_path)) as pool:
        too_early = Job(print, data, ())
        pool.start(too_early)
        pool.stop(too_early)
        (tmp_path / "go").touch()
        found = values_of(pool, data, lambda *_: (os.getppid(), os.environ["SET_LATER"], os.getcwd()))  # noqa: PTH109
    assert found == [(server.pid, "yes", str(tmp_path))] and not server.is_running()


DRIVER = """
import pathlib, sys
from foldstack.parallel.fork_server import start_workers_early
start_workers_early(["numpy"])
assert "numpy" not in sys.modules
from foldstack.parallel.jobs import Job
from foldstack.parallel.local_pool import LocalPool

def job(context, data):
    secret = 41
    breakpoint()
    context.report_progress("hanging")
    sum(range(10**14))  # holds the interpreter

pool = LocalPool(1, pathlib.Path())
pool.start(Job(job, pathlib.Path(sys.argv[1]), ()))
while not pool.notes:
    assert not pool.finished(0.1)
start_workers_early(["numpy"])
print("ready", flush=True)
pool.finished(600)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a job that holds the interpreter runs to its end")
def test_one_worker_can_be_debugged_and_nothing_outlives_a_killed_driver(data, tmp_path):
    (tmp_path / "driver.py").write_text(DRIVER)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, tmp_path / "driver.py", data], **pipes) as driver:
        print("p secret + 1\nlist\nc", file=driver.stdin, flush=True)
        output = ""
        for line in driver.stdout:
            output += line
            if line.endswith("ready\n"):
                break
        descendants = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()
    assert "(Pdb) 42" in output and "secret = 41" in output and len(descendants) >= 2
    until(lambda: all(is_gone(process.pid) for process in descendants))
