"""Child processes that never outlive this one, even after `kill -9`."""

import fcntl
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from foldstack.core.folder import PACKAGE


def start_child(module: str, *arguments: str, variables: dict[str, str] | None = None, **options: Any) -> Any:
    """In a group of its own, so that its own children end with it. It must call `end_with_parent`."""
    # The library may not be installed: scripts find it beside themselves.
    code = f"import sys; sys.path.insert(0, sys.argv.pop(1)); from {module} import main; main(*sys.argv[1:])"
    line = [sys.executable, "-P", "-c", code, str(PACKAGE.parent), *arguments]
    environment = os.environ | (variables or {})
    return subprocess.Popen(line, stdin=subprocess.PIPE, env=environment, start_new_session=True, **options)


def end_child(child: "subprocess.Popen[bytes]") -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    child.communicate()


def end_with_parent() -> None:
    """Standard input is a pipe from the parent, which the system closes however the parent ends."""
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if sys.platform == "linux":  # the kernel then does it, even while native code holds the interpreter
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def wait() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=wait, daemon=True).start()


def run_script(script: Path, directory: Path, deadline: float | None) -> int | None:
    """Its exit status, or None when it was stopped."""
    child = start_child(__name__, str(script), cwd=directory)
    try:
        return int(child.wait(None if deadline is None else max(0, deadline - time.monotonic())))
    except subprocess.TimeoutExpired:
        return None
    finally:
        end_child(child)


def main(script: str) -> None:
    end_with_parent()
    sys.path.insert(0, str(Path(script).parent))
    sys.argv = [script]
    runpy.run_path(script, run_name="__main__")
