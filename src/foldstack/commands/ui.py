"""`foldstack ui`: MLflow's own interface on loopback, after catching it up with the disk."""

import os
import socket
from pathlib import Path

from foldstack.commands.reporting import folder_to_show
from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.folder import Folder
from foldstack.tracking.process import log_to_mlflow, module_command
from foldstack.tracking.state import (
    DATABASE,
    HOST,
    custom_tracking_uri,
    is_server,
    mlflow_is_installed,
    runs_page,
    tracking_uri,
)

TRACKING_ONLY = {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # a pool of processes that tracking never uses
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    # On finding `docker` the server asks its daemon for containers to remove, and it offers to run
    # the coding agents that it finds. Neither has a switch.
    "PATH": "",
    "PYTHONWARNINGS": "ignore",
}


def ui(folder: str | Path | Folder | None = None, port: int = 5000) -> None:
    """This process becomes the server, so that Ctrl-C or a signal reaches it directly."""
    folder = folder_to_show(folder)
    if not mlflow_is_installed():
        raise InputError("MLflow is not installed. Run `pip install mlflow`, or read submissions/report.html.")
    if not custom_tracking_uri() and not folder.oof.exists() and not (folder.root / DATABASE).exists():
        raise InputError(f"{folder.root} has no runs to show. Start with `foldstack run`.")
    if not is_server(tracking_uri()):
        _require_free(port)
    log_to_mlflow(folder, wait=True, force=True)
    if is_server(tracking_uri()):
        say(f"The runs are on the server that MLFLOW_TRACKING_URI names, at {runs_page(folder)}")
        return

    say(f"MLflow is starting, and Ctrl-C stops it. In a few seconds, open\n  http://{HOST}:{port}{runs_page(folder)}")
    command, environment = module_command("foldstack.tracking.server", str(folder.root.absolute()), str(port))
    if not custom_tracking_uri():
        os.chdir(folder.root)
    # The address is no argument, which other users could see: it may hold a password.
    os.execve(command[0], command, environment | TRACKING_ONLY | {"MLFLOW_TRACKING_URI": tracking_uri()})


def _require_free(port: int) -> None:
    if not 0 < port < 65536:
        raise InputError(f"--port {port} is not a port. Choose one from 1024 to 65535.")
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise InputError(f"Cannot serve on port {port}: {reason}. Choose another with --port.") from None
