"""Handing what a command left on disk to the background process that logs it, since MLflow takes seconds to import."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Thread

from foldstack.core.console import say
from foldstack.core.folder import PACKAGE, Folder
from foldstack.store.results import present_state
from foldstack.tracking.state import (
    DATABASE,
    NO_TELEMETRY,
    custom_tracking_uri,
    failure_path,
    is_up_to_date,
    tracking_is_on,
    write_request,
)

DEFAULT_VARIABLES = {
    # MLflow's own defaults would go on trying for minutes when a server is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    # MLflow imports NumPy, whose threads would spin on the cores that the next command needs.
    "OPENBLAS_NUM_THREADS": "1",
    "PYDANTIC_DISABLE_PLUGINS": "1",  # looking for them reads the metadata of every installed package
}


@contextmanager
def logged_afterwards(folder: Folder) -> Iterator[None]:
    """Around a command's work, so that MLflow takes no core from it. After Ctrl-C, the next command logs it."""
    try:
        yield
    except Exception:
        log_to_mlflow(folder)
        raise
    log_to_mlflow(folder)


def log_to_mlflow(folder: Folder, wait: bool = False, force: bool = False) -> None:
    """Bring MLflow up to date with the disk. A failure costs one line: now with `wait`, else in the next call.

    With `force`, they are compared even if nothing seems to have changed, and under FOLDSTACK_MLFLOW=0.
    """
    if not (force or tracking_is_on()):
        return
    try:
        present = present_state(folder)
        if not force and is_up_to_date(folder, present):
            return
        if not wait:
            _say_last_failure(folder)
        write_request(folder, present)
        process = _start(folder, force)
        if not wait:
            Thread(target=process.wait, daemon=True).start()  # or a notebook would collect zombie processes
        elif process.wait() != 0 and not _say_last_failure(folder):
            _say_behind(f"its process ended with status {process.returncode}")
    except OSError as error:
        _say_behind(str(error))


def module_command(module: str, *arguments: str) -> tuple[list[str], dict[str, str]]:
    """The command line and the environment that run one of our modules, even if foldstack is not installed."""
    search_path = os.pathsep.join(filter(None, [str(PACKAGE.parent), os.environ.get("PYTHONPATH")]))
    environment = DEFAULT_VARIABLES | dict(os.environ) | NO_TELEMETRY | {"PYTHONPATH": search_path}
    return [sys.executable, "-P", "-m", module, *arguments], environment


def _start(folder: Folder, force: bool) -> "subprocess.Popen[bytes]":
    """Returns once the folder's database is locked, so that whatever reads it next waits for the new runs."""
    root = folder.root.absolute()
    database = "" if custom_tracking_uri() else str(root / DATABASE)
    command, environment = module_command("foldstack.tracking.background", str(root), database, "force" * force)
    # In a session of its own, it survives the terminal and a Ctrl-C that is meant for the next command.
    process = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=environment,
        start_new_session=True,
    )
    assert process.stdout
    with process.stdout as pipe:
        pipe.read()
    return process


def _say_last_failure(folder: Folder) -> bool:
    """Whether there was one. Each is said once."""
    with suppress(FileNotFoundError):
        reason = failure_path(folder).read_text(errors="replace")
        failure_path(folder).unlink()
        _say_behind(reason)
        return True
    return False


def _say_behind(reason: str) -> None:
    say(f"MLflow is behind ({reason}). Results are saved; the next command or `foldstack ui` catches it up.")
