"""`foldstack ui`: MLflow's own interface on loopback, after catching it up with the disk."""

import os
import socket
import sys
from pathlib import Path

from foldstack.commands.publishing import Publisher
from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.folder import Folder
from foldstack.core.scripts import find_folder
from foldstack.reporting.mirror_state import DATABASE, OFFLINE, is_on_server, mlflow_is_installed, own_tracking_uri

HOST = "127.0.0.1"
# By default the server also starts a pool of processes for background jobs, which tracking never uses.
NO_JOBS = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}


def ui(folder: str | Path | Folder | None = None, port: int = 5000) -> None:
    """Becomes the server, so that Ctrl-C or a signal reaches it directly."""
    folder = find_folder(folder)
    if not mlflow_is_installed():
        raise InputError("MLflow is not installed. Run `pip install mlflow`, or read submissions/report.html.")
    with Publisher(folder, always=True):
        pass

    uri = own_tracking_uri()
    if uri and is_on_server(uri):
        say("The runs are on the server that MLFLOW_TRACKING_URI names. Open that in a browser.")
        return
    if not uri:
        if not (folder.root / DATABASE).exists():
            raise InputError(f"{folder.root} has no runs to show. Start with `foldstack run`.")
        os.chdir(folder.root)
    _require_free(port)
    say(f"Starting MLflow at http://{HOST}:{port} (Ctrl-C stops it).")
    options = ["--host", HOST, "--port", str(port), "--workers", "1", "--uvicorn-opts", "--log-level warning"]
    store = {"MLFLOW_BACKEND_STORE_URI": uri or f"sqlite:///{DATABASE}"}  # not an argument: it may hold a password
    command = [sys.executable, "-P", "-m", "mlflow", "server", *options]
    os.execve(sys.executable, command, dict(os.environ) | OFFLINE | NO_JOBS | store)


def _require_free(port: int) -> None:
    if not 0 < port < 65536:
        raise InputError(f"--port {port} is not a port. Choose one from 1024 to 65535.")
    try:
        socket.create_server((HOST, port)).close()
    except OSError as fault:
        reason = os.strerror(fault.errno or 0).lower()
        raise InputError(f"Cannot serve on port {port}: {reason}. Choose another with --port.") from None
