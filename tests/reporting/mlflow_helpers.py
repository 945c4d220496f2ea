"""Reading what was logged, and serving it on loopback."""

import socket
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from foldstack.tracking.process import log_to_mlflow


def sync(folder, force=False):
    log_to_mlflow(folder, wait=True, force=force)


def client_of(folder):
    from mlflow import MlflowClient
    from sqlalchemy import URL

    return MlflowClient(URL.create("sqlite", database=str(folder.root / "mlflow.db")).render_as_string())


def runs_of(client):
    """Best first."""
    (experiment,) = [each for each in client.search_experiments() if each.name != "Default"]
    return client.search_runs([experiment.experiment_id], order_by=["metrics.cv_score DESC"])


def artifacts(run):
    return Path(unquote(urlsplit(run.info.artifact_uri).path))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until_listening(server, port):
    def is_listening():
        assert server.poll() is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    wait_for(is_listening)


def wait_for(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("it never happened")
