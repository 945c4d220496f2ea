"""Child processes that never outlive this one, even after `kill -9`. Standard library only."""

import fcntl
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from foldstack.core.folder import PACKAGE


def start_child(module: str, *arguments: str, variables: dict[str, str] | None = None, **options: Any) -> Any:
    """Run `module.main(*arguments)` in a new process group, so that its own children can be ended with it.

    `variables` are added to the environment, and `options` go to `subprocess.Popen`.
    The child must call `end_with_parent`.
    """
    # The library may not be installed: scripts find it beside themselves.
    code = f"import sys; sys.path.insert(0, sys.argv.pop(1)); from {module} import main; main(*sys.argv[1:])"
    command = [sys.executable, "-P", "-c", code, str(PACKAGE.parent), *arguments]
    environment = os.environ | (variables or {})
    return subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, start_new_session=True, **options)


def end_child(child: "subprocess.Popen[bytes]") -> None:
    kill_group(child.pid)
    child.communicate()


def kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS raises the latter for a group of zombies
        os.killpg(pid, signal.SIGKILL)


def end_with_parent() -> None:
    """Standard input is a pipe from the parent, which the system closes however the parent ends."""
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    end_when_closed(pipe)


def end_when_closed(pipe: int) -> None:
    """Kill this process group as soon as the writing end of `pipe` is closed."""
    ask_kernel_to_kill_on_close(pipe)

    def wait() -> None:
        os.read(pipe, 1)
        kill_group(0)

    threading.Thread(target=wait, daemon=True).start()


def ask_kernel_to_kill_on_close(pipe: int) -> None:
    """Linux only. It needs no thread, and works even while native code holds the interpreter."""
    if sys.platform == "linux":
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
