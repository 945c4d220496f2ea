"""`foldstack ui`: MLflow's own interface on loopback, after catching it up with the disk."""

import os
import socket
import sys
from pathlib import Path

from foldstack.commands.reporting import Reporter, folder_to_show
from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.folder import Folder
from foldstack.tracking.state import (
    DATABASE,
    OFFLINE,
    is_on_server,
    mlflow_is_installed,
    own_tracking_uri,
    runs_page,
)

HOST = "127.0.0.1"
TRACKING_ONLY = {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # a pool of processes that tracking never uses
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    # On finding `docker` the server asks its daemon for containers to remove, and it offers to run
    # the coding agents that it finds. Neither has a switch.
    "PATH": "",
    "PYTHONWARNINGS": "ignore",
}


def ui(folder: str | Path | Folder | None = None, port: int = 5000) -> None:
    """Becomes the server, so that Ctrl-C or a signal reaches it directly."""
    folder = folder_to_show(folder)
    if not mlflow_is_installed():
        raise InputError("MLflow is not installed. Run `pip install mlflow`, or read submissions/report.html.")
    with Reporter(folder, always=True) as reporter:
        reporter.log_results()

    uri = own_tracking_uri()
    if uri and is_on_server(uri):
        say(f"The runs are on the server that MLFLOW_TRACKING_URI names, at {runs_page(folder)}")
        return
    if not uri:
        if not (folder.root / DATABASE).exists():
            raise InputError(f"{folder.root} has no runs to show. Start with `foldstack run`.")
        os.chdir(folder.root)
    _require_free(port)
    say(f"MLflow is starting, and Ctrl-C stops it. In a few seconds, open\n  http://{HOST}:{port}{runs_page(folder)}")
    options = ["--host", HOST, "--port", str(port), "--workers", "1", "--uvicorn-opts", "--log-level warning"]
    # Not an argument, which others can see: it may hold a password.
    store = dict.fromkeys(("MLFLOW_BACKEND_STORE_URI", "MLFLOW_REGISTRY_STORE_URI"), uri or f"sqlite:///{DATABASE}")
    command = [sys.executable, "-P", "-m", "mlflow", "server", *options]
    os.execve(sys.executable, command, dict(os.environ) | OFFLINE | TRACKING_ONLY | store)


def _require_free(port: int) -> None:
    if not 0 < port < 65536:
        raise InputError(f"--port {port} is not a port. Choose one from 1024 to 65535.")
    try:
        socket.create_server((HOST, port)).close()
    except OSError as fault:
        reason = os.strerror(fault.errno or 0).lower()
        raise InputError(f"Cannot serve on port {port}: {reason}. Choose another with --port.") from None
