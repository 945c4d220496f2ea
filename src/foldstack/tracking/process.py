"""The one background process that imports MLflow, seen from the command that owns it."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress

from foldstack.core.folder import PACKAGE, Folder
from foldstack.tracking.state import OFFLINE

SYNC, LAST_SYNC = b"s", b"l"
# MLflow's own defaults would hold a finished run for minutes when a server is down.
IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "15"}


class MirrorProcess:
    """Requests go down a pipe. Its closing, however this process ends, also ends the mirror."""

    def __init__(self, folder: Folder) -> None:
        search_path = os.pathsep.join(filter(None, [str(PACKAGE.parent), os.environ.get("PYTHONPATH")]))
        self._resources = ExitStack()
        self._output = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._process = self._resources.enter_context(
            subprocess.Popen(
                [sys.executable, "-P", "-m", "foldstack.tracking.main", str(folder.root.absolute())],
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=self._output,
                bufsize=0,
                env=IMPATIENT | dict(os.environ) | OFFLINE | {"PYTHONPATH": search_path},
            )
        )

    def request(self, kind: bytes = SYNC) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # it failed, and `drain` says why
            self._process.stdin.write(kind)

    def drain(self, deadline: float | None) -> str | None:
        """Let it log what is left and end. Returns why it did not, or None."""
        self.request(LAST_SYNC)
        try:
            status = self._process.wait(None if deadline is None else max(0.0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            return "no time was left"
        if status == 0:
            return None
        self._output.seek(0)
        lines = self._output.read().decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else f"its process ended with status {status}"

    def stop(self) -> None:
        """Safe at any moment: a run that was half logged is completed by the next sync."""
        self._process.kill()
        self._resources.close()
