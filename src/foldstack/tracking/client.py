"""Opening MLflow's store and finding the competition's experiment in it."""

import os
import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Experiment

from foldstack.core.folder import Folder
from foldstack.tracking.state import DATABASE, artifacts_directory, is_on_server, own_tracking_uri

OURS = "foldstack"  # the tag of an experiment that the mirror made


def open_client(folder: Folder) -> MlflowClient:
    if uri := own_tracking_uri():
        return MlflowClient(uri)
    os.chdir(folder.root)  # a relative address needs no escaping, whatever the folder is called
    if not Path(DATABASE).exists():
        _create_database()
    _follow_move(folder)
    return MlflowClient(f"sqlite:///{DATABASE}")


def _create_database() -> None:
    """Under another name, because MLflow cannot open a database whose migrations were cut short."""
    draft = Path(f"{DATABASE}-draft")
    for leftover in Path().glob(f"{DATABASE}-*"):
        leftover.unlink()
    MlflowClient(f"sqlite:///{draft}")
    draft.replace(DATABASE)


def _follow_move(folder: Folder) -> None:
    """MLflow stores absolute artifact addresses, and has no call that changes them."""
    here = artifacts_directory(folder).as_uri()
    with closing(sqlite3.connect(DATABASE, timeout=20)) as database, database:
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'experiment_tags'").fetchone():
            return
        moved = database.execute(
            "SELECT experiment_id FROM experiments JOIN experiment_tags USING (experiment_id)"
            " WHERE key = ? AND artifact_location != ?",
            (OURS, here),
        ).fetchall()
        for (experiment,) in moved:
            database.execute("UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", (here, experiment))
            database.execute(
                "UPDATE runs SET artifact_uri = ? || '/' || run_uuid || '/artifacts' WHERE experiment_id = ?",
                (here, experiment),
            )


def find_experiment(client: MlflowClient, folder: Folder, name: str) -> Experiment:
    """A deleted experiment keeps its name, so its successor gets a number."""
    # A server keeps artifacts where it likes; a bare database would put them in the working directory.
    location = None if is_on_server(client.tracking_uri) else artifacts_directory(folder).as_uri()
    tags = {OURS: "mirror", "mlflow.experimentKind": "custom_model_development"}
    for number in count(1):
        candidate = name if number == 1 else f"{name} ({number})"
        experiment = client.get_experiment_by_name(candidate)
        if experiment is None:
            return client.get_experiment(client.create_experiment(candidate, location, tags))
        if experiment.lifecycle_stage == "active":
            return experiment
    raise AssertionError
