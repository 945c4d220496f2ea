"""One process imports the libraries once, and forks the workers. Importing this needs only the standard library.

multiprocessing has a fork server too, but it imports `__main__` again, which would rerun an unguarded script.
The server computes nothing itself: a process that has used OpenMP or CUDA cannot be forked safely.
"""

import atexit
import gc
import os
import sys
import threading
import traceback
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle
from typing import NoReturn

from foldstack.parallel.processes import ask_kernel_to_kill_on_close, end_child, end_when_closed, start_child

WORKER_VARIABLES = {
    # A job that may use more threads raises the limit itself.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    # Without these, glibc hands every large temporary array back to the system and faults it in again.
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
}
WORKER_MODULE = "foldstack.parallel.local_pool"
CAN_FORK_AFTER_IMPORTS = sys.platform == "linux"  # macOS's system libraries start threads when they are loaded

# An import cannot be interrupted, so the longest is made in steps, with a look for requests after each.
SKLEARN_STEPS = ("scipy.sparse", "scipy.special", "scipy.optimize", "scipy.stats", "sklearn")
NEED_SKLEARN = {"sklearn", "lightgbm", "xgboost"}


class ForkServer:
    """The driver's side of the server. Several threads may use it.

    Args:
        guesses: modules to import, in this order, for as long as no worker has been asked for.
    """

    def __init__(self, guesses: Sequence[str] = ()) -> None:
        self._lock = threading.Lock()
        self._start(guesses)

    def fork(self, preloads: Sequence[str], pipes: Sequence[int]) -> None:
        """Ask for a worker, without waiting for it.

        Args:
            preloads: modules that the server imports first, if it has not yet.
            pipes: the worker's connection, a pipe whose closing kills it, and its standard input.
        """
        with self._lock:
            if self._process.poll() is not None:  # the system may kill it when memory runs out
                self._connection.close()
                end_child(self._process)
                self._start(())
            with suppress(OSError):  # the worker's connection then closes, which reports it as dead
                self._connection.send(list(preloads))
                for pipe in pipes:
                    send_handle(self._connection, pipe, self._process.pid)

    def wait(self, pid: int) -> int | None:
        """The exit status of a worker that has ended or been killed, if the server still knows it."""
        with self._lock, suppress(EOFError, OSError):
            self._connection.send(pid)
            status: int | None = self._connection.recv()
            return status
        return None

    def close(self) -> None:
        if not self._connection.closed:
            self._connection.close()
            end_child(self._process)

    def _start(self, guesses: Sequence[str]) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            pipe = theirs.fileno()
            self._process = start_child(__name__, str(pipe), *guesses, variables=WORKER_VARIABLES, pass_fds=[pipe])


_early_servers: list[ForkServer] = []  # at most one


def start_workers_early(preloads: Sequence[str] = ("foldstack.training.fit", "lightgbm")) -> None:
    """Begin the workers' imports now, so that they overlap with the driver's own start-up.

    The next local pool takes over the server. One that is never used ends with this process.

    Args:
        preloads: the modules that the jobs will probably need, the likeliest first.
    """
    if CAN_FORK_AFTER_IMPORTS and not _early_servers and len(os.sched_getaffinity(0)) > 1:
        _early_servers.append(ForkServer(preloads))


def take_server() -> ForkServer:
    """The server that was started early, else a new one. The caller closes it."""
    return _early_servers.pop() if _early_servers else ForkServer()


@atexit.register
def stop_early_workers() -> None:
    """End a server that was started early and never used."""
    while _early_servers:
        _early_servers.pop().close()


def main(descriptor: str, *guesses: str) -> None:
    """The server's side. A request is a list of modules, to fork a worker, or a process id, to wait for one."""
    ask_kernel_to_kill_on_close(0)  # it must start no thread; elsewhere, the closed connection ends it
    gc.disable()  # imports make no garbage, and scanning for it is a fifth of their time
    driver = Connection(int(descriptor))
    for module in _in_steps(guesses):
        if driver.poll():
            break
        _preload([module])
    with suppress(EOFError, OSError):
        while True:
            request = driver.recv()
            if isinstance(request, int):
                driver.send(_exit_status(request))
            else:
                _fork_worker(driver, request)


def _in_steps(modules: Sequence[str]) -> list[str]:
    steps: list[str] = []
    for module in modules:
        if module.partition(".")[0] in NEED_SKLEARN:
            steps += SKLEARN_STEPS
        steps.append(module)
    return steps


def _preload(modules: Sequence[str]) -> None:
    for module in modules:
        with suppress(Exception):  # the job that needs it will say what is wrong
            import_module(module)


def _exit_status(pid: int) -> int | None:
    try:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    except ChildProcessError:  # an earlier server forked it
        return None


def _fork_worker(driver: Connection, preloads: list[str]) -> None:
    connection, kill_pipe, stdin = pipes = [recv_handle(driver) for _ in range(3)]
    _preload(preloads)
    gc.freeze()  # or a collection in the worker would copy every shared page
    sys.stdout.flush()
    if os.fork() == 0:
        driver.close()
        _become_worker(connection, kill_pipe, stdin)
    for pipe in pipes:
        os.close(pipe)


def _become_worker(descriptor: int, kill_pipe: int, stdin: int) -> NoReturn:
    try:
        os.setsid()
        os.dup2(stdin, 0)
        os.set_inheritable(descriptor, False)
        end_when_closed(kill_pipe)
        driver = Connection(descriptor)
        driver.send(os.getpid())
        directory, variables, preloads = driver.recv()
        os.chdir(directory)
        os.environ.clear()
        os.environ.update(variables)
        _preload(preloads)
        gc.freeze()
        gc.enable()
        import_module(WORKER_MODULE).serve(driver)
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
