"""Opening MLflow's store and finding the competition's experiment in it, through MLflow's public API."""

import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Experiment, Param, Run, RunTag, ViewType

from foldstack.core.folder import Folder
from foldstack.tracking.state import (
    DATABASE,
    artifacts_directory,
    database_is_as_last_synced,
    is_server,
    tracking_uri,
)

OUR_EXPERIMENT_TAG = "foldstack"
FORMER_NAME_TAG = "foldstack.former_name"
COPY_OF_TAG = "foldstack.copy_of"
PARENT_TAG = "mlflow.parentRunId"


@contextmanager
def open_client(folder: Folder, database: sqlite3.Connection | None) -> Iterator[MlflowClient]:
    """`database` is the folder's own, locked; None stands for the one that MLFLOW_TRACKING_URI names.

    The lock would keep MLflow out too, so it works on a copy, which is written back in one transaction. An interrupted
    sync or migration therefore leaves the database as it was.
    """
    if database is None:
        yield MlflowClient(tracking_uri())
        return
    with tempfile.TemporaryDirectory() as directory, closing(sqlite3.connect(Path(directory, DATABASE))) as copy:
        database.backup(copy)
        uri = f"sqlite:///{directory}/{DATABASE}"
        if not database_is_as_last_synced(folder):
            _create_or_upgrade(folder, database, copy, uri)
        client = MlflowClient(uri)
        for experiment in client.search_experiments():
            is_ours = OUR_EXPERIMENT_TAG in experiment.tags
            if is_ours and experiment.artifact_location != artifacts_directory(folder).as_uri():
                _relocate(client, folder, experiment, save=lambda: copy.backup(database))
        yield client
        copy.backup(database)


def _create_or_upgrade(folder: Folder, database: sqlite3.Connection, copy: sqlite3.Connection, uri: str) -> None:
    """Migrate the `copy` at `uri`. If that changes it, the original is kept in a file of its own."""
    from mlflow import db

    is_new = not copy.execute("SELECT 1 FROM sqlite_master").fetchall()
    before = _data_version(copy)
    db.commands.main(["upgrade", uri], standalone_mode=False)
    if not is_new and _data_version(copy) != before:
        with closing(sqlite3.connect(_unused_backup_path(folder))) as backup:
            database.backup(backup)
        copy.backup(database)  # at once, or each sync that fails later would keep another


def _data_version(connection: sqlite3.Connection) -> int:
    """Changes when another connection writes."""
    return int(connection.execute("PRAGMA data_version").fetchone()[0])


def _unused_backup_path(folder: Folder) -> Path:
    name = f"{DATABASE}-before-{mlflow.__version__}"
    paths = (folder.root / (name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(path for path in paths if not path.exists())


def find_experiment(client: MlflowClient, folder: Folder, name: str) -> Experiment:
    """Creates it if need be. A deleted experiment keeps its name, so its successor gets a number."""
    experiment, candidate, number = client.get_experiment_by_name(name), name, 1
    while experiment is not None and experiment.lifecycle_stage != "active":
        number += 1
        candidate = f"{name} ({number})"
        experiment = client.get_experiment_by_name(candidate)
    if experiment is not None:
        return experiment
    # A server keeps artifacts where it likes; a bare database would put them in the working directory.
    location = None if is_server(tracking_uri()) else artifacts_directory(folder).as_uri()
    tags = {OUR_EXPERIMENT_TAG: "true", "mlflow.experimentKind": "custom_model_development"}
    return client.get_experiment(client.create_experiment(candidate, location, tags))


def all_runs(client: MlflowClient, experiment_id: str) -> list[Run]:
    """Also the deleted ones."""
    runs: list[Run] = []
    token = None
    while True:
        page = client.search_runs([experiment_id], run_view_type=ViewType.ALL, page_token=token)
        runs += page
        token = page.token
        if not token:
            return runs


def log_files(client: MlflowClient, run_id: str, files: dict[str, bytes]) -> None:
    """`files` has each file's content by its relative path."""
    if not files:
        return
    with tempfile.TemporaryDirectory() as directory:
        for name, content in files.items():
            path = Path(directory, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        client.log_artifacts(run_id, directory)


def _relocate(client: MlflowClient, folder: Folder, old: Experiment, save: Callable[[], None]) -> None:
    """After the folder has moved, replace the experiment by a copy whose files are in the new place.

    MLflow stores absolute paths to the files, and has no call that changes them. If this is interrupted, the next
    call goes on where it stopped.
    """
    name = old.tags.get(FORMER_NAME_TAG, old.name)
    client.set_experiment_tag(old.experiment_id, FORMER_NAME_TAG, name)
    client.rename_experiment(old.experiment_id, f"{name} (experiment {old.experiment_id}, before the folder moved)")
    new_id = find_experiment(client, folder, name).experiment_id
    for key, value in old.tags.items():
        if key != FORMER_NAME_TAG:
            client.set_experiment_tag(new_id, key, value)

    copies = {run.data.tags.get(COPY_OF_TAG): run for run in all_runs(client, new_id)}
    runs = all_runs(client, old.experiment_id)
    for run in runs:
        info = run.info
        if info.run_id not in copies:
            copies[info.run_id] = client.create_run(new_id, info.start_time, {COPY_OF_TAG: info.run_id}, info.run_name)
    save()  # the new ids, before any files are moved to them
    for run in runs:
        if copies[run.info.run_id].info.lifecycle_stage == "active":
            _copy_run(client, folder, run, copies)
    client.delete_experiment(old.experiment_id)


def _copy_run(client: MlflowClient, folder: Folder, run: Run, copies: dict[str | None, Run]) -> None:
    """With all that the competitor has added to it, such as notes, tags and files."""
    old_id = run.info.run_id
    new_id = copies[old_id].info.run_id
    tags = run.data.tags | {COPY_OF_TAG: old_id}
    if PARENT_TAG in tags and tags[PARENT_TAG] in copies:
        tags[PARENT_TAG] = copies[tags[PARENT_TAG]].info.run_id
    client.log_batch(
        new_id,
        metrics=[point for key in run.data.metrics for point in client.get_metric_history(old_id, key)],
        params=[Param(key, value) for key, value in run.data.params.items()],
        tags=[RunTag(key, value) for key, value in tags.items()],
    )
    with suppress(FileNotFoundError):
        (artifacts_directory(folder) / old_id).rename(artifacts_directory(folder) / new_id)
    client.set_terminated(new_id, run.info.status, run.info.end_time)
    if run.info.lifecycle_stage != "active":
        client.delete_run(new_id)
