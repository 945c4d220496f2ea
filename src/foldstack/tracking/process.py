"""The one background process that imports MLflow, which takes seconds. Both of its ends are here.

The command sends requests down a pipe. When the pipe closes, however the command ended, the process ends too, unless
it has been told to detach.
"""

import gc
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

from foldstack.core.fingerprint import Fingerprint
from foldstack.core.folder import PACKAGE, Folder
from foldstack.store.results import PresentState
from foldstack.tracking.state import NO_TELEMETRY, custom_tracking_uri

SYNC, SYNC_AND_EXIT, DETACH = b"s", b"e", b"d"
MAX_DETACHED_SECONDS = 60  # enough for a thousand runs; the next command logs the rest
DEFAULT_VARIABLES = {
    # MLflow's own defaults would hold up a finished run for minutes when a server is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    # MLflow imports NumPy, whose threads would spin on the cores that the models need.
    "OPENBLAS_NUM_THREADS": "1",
    "PYDANTIC_DISABLE_PLUGINS": "1",  # looking for them reads the metadata of every installed package
}


def module_command(module: str, *arguments: str) -> tuple[list[str], dict[str, str]]:
    """The command line and the environment that run one of our modules, even if foldstack is not installed."""
    search_path = os.pathsep.join(filter(None, [str(PACKAGE.parent), os.environ.get("PYTHONPATH")]))
    environment = DEFAULT_VARIABLES | dict(os.environ) | NO_TELEMETRY | {"PYTHONPATH": search_path}
    return [sys.executable, "-P", "-m", module, *arguments], environment


class TrackingProcess:
    """The command's end. It must end with `stop` or `detach`."""

    def __init__(self, folder: Folder, present: PresentState) -> None:
        """It is told the `present` state, so that it never has to read the data."""
        arguments = str(folder.root.absolute()), json.dumps(asdict(present))
        command, environment = module_command("foldstack.tracking.process", *arguments)
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=self._output, stderr=self._output, bufsize=0, env=environment
        )

    def request_sync(self) -> None:
        self._send(SYNC)

    def wait(self, deadline: float | None) -> str | None:
        """Let it log what is left and exit. Returns why it did not, or None."""
        self._send(SYNC_AND_EXIT)
        timeout = None if deadline is None else max(0.0, deadline - time.monotonic())
        try:
            status = self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            return "no time was left"
        if status == 0:
            return None
        self._output.seek(0)
        lines = self._output.read().decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else f"its process ended with status {status}"

    def detach(self) -> None:
        """Let it log what is left and exit, even after this process has."""
        self._send(DETACH + SYNC_AND_EXIT)
        self._close_files()
        Thread(target=self._process.wait, daemon=True).start()  # or a notebook would collect zombie processes

    def stop(self) -> None:
        """Safe at any moment: a run that was half logged is completed by the next sync."""
        self._process.kill()
        self._process.wait()
        self._close_files()

    def _send(self, request: bytes) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # it has failed, and `wait` says why
            self._process.stdin.write(request)

    def _close_files(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        self._output.close()


def _serve(folder: Folder, present: PresentState) -> None:
    """The background process's end."""
    requests: SimpleQueue[bytes] = SimpleQueue()
    Thread(target=_read_requests, args=(folder, requests), daemon=True).start()
    if not custom_tracking_uri():
        os.chdir(folder.root)

    gc.disable()  # imports make many objects and little garbage
    from foldstack.tracking.sync import Tracker

    tracker = Tracker(folder, present)
    gc.freeze()
    gc.enable()

    pending = b""
    while SYNC_AND_EXIT not in pending:
        pending = requests.get()
        while not requests.empty():
            pending += requests.get()
        tracker.sync()


def _read_requests(folder: Folder, requests: "SimpleQueue[bytes]") -> None:
    is_detached = False
    while request := os.read(sys.stdin.fileno(), 4096):
        is_detached = is_detached or DETACH in request
        requests.put(request)
    if is_detached:
        deadline = time.monotonic() + MAX_DETACHED_SECONDS
        while time.monotonic() < deadline and folder.oof.is_dir():  # a deleted folder must not come back
            time.sleep(0.02)
    os._exit(1)


if __name__ == "__main__":
    try:
        given = json.loads(sys.argv[2])
        _serve(Folder(Path(sys.argv[1])), PresentState(Fingerprint(**given.pop("shared")), **given))
    except Exception as error:
        message = " ".join(str(error).split())[:200]
        print(f"\n{type(error).__name__}: {message}", file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # everything is committed, and unloading MLflow takes a while
