"""Bringing MLflow up to date with the disk. Logging a run again changes nothing, so a sync can be cut anywhere."""

import json
import os
import re
import socket
import sqlite3
from dataclasses import dataclass, field, replace

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from foldstack.core.files import digest
from foldstack.core.folder import Folder
from foldstack.core.provenance import timestamp
from foldstack.report.leaderboard import Leaderboard, load_leaderboard
from foldstack.report.records import competition_name
from foldstack.store.results import PresentState
from foldstack.tracking.database import PARENT_TAG, all_runs, find_experiment, log_files, open_client
from foldstack.tracking.runs import KINDS_WITH_FILES, RunSpec, list_runs
from foldstack.tracking.state import (
    VIEW_NAME,
    TrackingState,
    artifacts_directory,
    custom_tracking_uri,
    is_server,
    read_state,
    sync_inputs,
    tracking_uri,
    write_state,
)

KEY_TAG, REVISION_TAG, FOLDER_TAG = "foldstack.key", "foldstack.revision", "foldstack.folder"
NOT_ON_DISK = "not on disk"  # as a revision
MAX_NAME_LENGTH, MAX_VALUE_LENGTH = 250, 6000  # MLflow's limits
TABLE_METRICS = ("cv_score", "fold_std", "seconds", "public_score")


@dataclass
class LoggedRun:
    """What MLflow already holds of a run."""

    run_id: str
    tags: dict[str, str]
    parameter_names: set[str] = field(default_factory=set)
    is_deleted: bool = False  # by the competitor, in MLflow


def sync(folder: Folder, present: PresentState, database: sqlite3.Connection | None) -> None:
    """`database` is as for `open_client`. The caller keeps other syncs of this folder out."""
    earlier = read_state(folder)
    name = earlier.name or competition_name(folder)
    with open_client(folder, database) as client:
        write_state(folder, replace(earlier, inputs={}))  # until it is complete
        experiment_id = find_experiment(client, folder, os.environ.get("MLFLOW_EXPERIMENT_NAME") or name).experiment_id
        leaderboard = load_leaderboard(folder, present)
        runs, view = list_runs(folder, leaderboard, present.shared), _table_view(leaderboard)
        ExperimentLog(folder, client, experiment_id).update(runs)
        client.set_experiment_tag(experiment_id, f"mlflow.sharedViewState.{VIEW_NAME}", json.dumps(view))
    write_state(folder, TrackingState(name, experiment_id, view, sync_inputs(folder, runs).values))


class ExperimentLog:
    """One competition's runs in MLflow."""

    def __init__(self, folder: Folder, client: MlflowClient, experiment_id: str) -> None:
        self.folder = folder
        self.client = client
        self.experiment_id = experiment_id
        self.folder_id = digest(socket.gethostname(), str(folder.root))
        self.logged: dict[str, LoggedRun] = {}  # by key
        for run in all_runs(client, experiment_id):
            if key := run.data.tags.get(KEY_TAG):
                is_deleted = run.info.lifecycle_stage != "active"
                self.logged[key] = LoggedRun(run.info.run_id, dict(run.data.tags), set(run.data.params), is_deleted)

    def update(self, runs: list[RunSpec]) -> None:
        for run in runs:
            self._log(run)
        self._mark_missing(runs)

    def _log(self, run: RunSpec, parent_id: str | None = None) -> None:
        logged = self.logged.get(run.key)
        if logged and (logged.is_deleted or self._is_complete(logged, run)):
            return
        end_time = 1000 * timestamp(run.created)
        if logged is None:
            tags = {KEY_TAG: run.key, FOLDER_TAG: self.folder_id, "mlflow.source.type": "LOCAL"}
            if parent_id:
                tags[PARENT_TAG] = parent_id
            created = self.client.create_run(self.experiment_id, end_time - round(1000 * run.seconds), tags, run.name)
            logged = self.logged[run.key] = LoggedRun(created.info.run_id, dict(created.data.tags))
        elif run.kind == "stack" and logged.tags.get("mlflow.runName", "").partition(" ")[0] == run.kind:
            # Its submission may have been named since. A run that was renamed in MLflow keeps that name.
            self._set_tags(logged, {"mlflow.runName": run.name})

        content = run.load_content()
        metrics = [
            Metric(name, value, end_time, step)
            for name, series in content.metrics.items()
            for step, value in series.items()
        ]
        parameters = {_valid_name(name): _valid_value(value) for name, value in content.parameters.items()}
        new_parameters = [Param(name, parameters[name]) for name in parameters.keys() - logged.parameter_names]
        tags = {name: _valid_value(value) for name, value in content.tags.items() if value and name not in logged.tags}
        tags |= run.state_tags
        self.client.log_batch(logged.run_id, metrics, new_parameters, [RunTag(*tag) for tag in tags.items()])
        logged.parameter_names.update(parameters)
        logged.tags |= tags
        log_files(self.client, logged.run_id, content.files)
        for child in content.children:
            self._log(child, logged.run_id)
        self.client.set_terminated(logged.run_id, end_time=end_time)
        self._set_tags(logged, {REVISION_TAG: run.revision})  # last, since it says that the run is complete

    def _is_complete(self, logged: LoggedRun, run: RunSpec) -> bool:
        has_local_files = run.kind in KINDS_WITH_FILES and not is_server(tracking_uri())
        if has_local_files and not (artifacts_directory(self.folder) / logged.run_id).exists():
            return False
        return logged.tags.get(REVISION_TAG) == run.revision

    def _mark_missing(self, runs: list[RunSpec]) -> None:
        """A run whose result has left the disk stays in MLflow, but is no longer current."""
        keys, names = {run.key for run in runs}, {run.name for run in runs}
        for key, logged in self.logged.items():
            tags = logged.tags
            is_teammates = bool(custom_tracking_uri()) and tags.get(FOLDER_TAG) != self.folder_id
            if key in keys or is_teammates or logged.is_deleted or PARENT_TAG in tags:
                continue
            if tags.get(REVISION_TAG) != NOT_ON_DISK:
                state = "superseded" if tags.get("mlflow.runName") in names else "deleted"
                self._set_tags(logged, {"state": state, "comparable": "false", REVISION_TAG: NOT_ON_DISK})

    def _set_tags(self, logged: LoggedRun, tags: dict[str, str]) -> None:
        for name, value in tags.items():
            self.client.set_tag(logged.run_id, name, value)
        logged.tags |= tags


def _table_view(leaderboard: Leaderboard) -> dict[str, object]:
    """MLflow's table hides every metric until it is asked for."""
    columns = [f"metrics.`{name}`" for name in TABLE_METRICS]
    view: dict[str, object] = {
        "selectedColumns": [*columns, "params.`cv_metric`", "tags.`state`"],
        "searchFilter": "tags.comparable = 'true'",
    }
    if leaderboard.greater_is_better is not None:
        view |= {"orderByKey": "metrics.`cv_score`", "orderByAsc": not leaderboard.greater_is_better}
    return view


def _valid_name(name: str) -> str:
    """MLflow refuses most punctuation in a name, and any name that could be read as another path."""
    return re.sub(r"[^\w .-]|^\.+", "_", str(name))[:MAX_NAME_LENGTH] or "_"


def _valid_value(value: object) -> str:
    return str(value)[:MAX_VALUE_LENGTH]
