"""Where the MLflow mirror lives, and whether the disk holds anything that it has not seen."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from foldstack.core.files import digest, write_record
from foldstack.core.folder import Folder
from foldstack.report import records

DATABASE = "mlflow.db"  # where a plain `mlflow ui` looks
VIEW = "foldstack"  # the saved columns and order of the table of runs
# MLflow reports usage and fetches a price list unless told not to.
OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}


def mlflow_is_installed() -> bool:
    return find_spec("mlflow") is not None


def mirror_is_on() -> bool:
    return os.environ.get("FOLDSTACK_MLFLOW") != "0" and mlflow_is_installed()


def own_tracking_uri() -> str | None:
    """The competitor's choice of server or database, in place of the folder's own."""
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def is_on_server(uri: str) -> bool:
    return uri.startswith(("http", "databricks"))


def artifacts_directory(folder: Folder) -> Path:
    return folder.root / "mlruns"


def disk_key(folder: Folder) -> str | None:
    """Changes with any record and with the place of the mirror. None when there is nothing to log."""
    key = records.records_key(folder)
    return key and digest(key, own_tracking_uri(), os.environ.get("MLFLOW_EXPERIMENT_NAME"))


def read_state(folder: Folder) -> dict[str, Any]:
    return records.record_or_empty(artifacts_directory(folder) / ".mirror.json")


def write_state(folder: Folder, name: str, experiment_id: str, synced: str | None) -> None:
    state = {"name": name, "experiment_id": experiment_id, "synced": synced}
    write_record(artifacts_directory(folder) / ".mirror.json", state)


def runs_page(folder: Folder) -> str:
    """Where in MLflow's UI the table is. Its home page opens in a mode that hides training runs."""
    experiment = read_state(folder).get("experiment_id", "0")
    return f"/#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey={VIEW}"


def is_behind(folder: Folder) -> bool:
    key = disk_key(folder)
    has_store = own_tracking_uri() or (folder.root / DATABASE).exists()
    return key is not None and (not has_store or key != read_state(folder).get("synced"))
