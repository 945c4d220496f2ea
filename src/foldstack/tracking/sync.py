"""Bringing MLflow up to date with the disk. Logging a run again changes nothing, so a sync can be cut anywhere."""

import json
import os
import re
import tempfile
from pathlib import Path

from mlflow.entities import Metric, Param, RunTag, ViewType

from foldstack.core.files import locked
from foldstack.core.folder import Folder
from foldstack.report.records import record_or_empty, title
from foldstack.tracking.client import find_experiment, open_client
from foldstack.tracking.runs import Run, runs_on_disk
from foldstack.tracking.state import VIEW, artifacts_directory, disk_key, read_state, write_state

KEY, REVISION = "foldstack.key", "foldstack.revision"
LONGEST_NAME, LONGEST_VALUE = 250, 6000


class Mirror:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.lock = artifacts_directory(folder) / ".lock"
        with locked(self.lock):
            self.client = open_client(folder)
            # The name is remembered, so that a renamed folder keeps its experiment.
            self.name = read_state(folder).get("name") or title(folder)
            experiment = find_experiment(self.client, folder, os.environ.get("MLFLOW_EXPERIMENT_NAME") or self.name)
        self.experiment_id = experiment.experiment_id
        self.synced: str | None = None
        self.logged: dict[str, tuple[str, str | None]] = {}  # key -> MLflow's run id, revision
        self.deleted: set[str] = set()
        self.view: dict[str, object] = {}

    def sync(self) -> None:
        with locked(self.lock):
            key = disk_key(self.folder)
            undisturbed = self.synced is not None and read_state(self.folder).get("synced") == self.synced
            if undisturbed and key == self.synced:
                return
            if not undisturbed:
                self._read_logged()
            write_state(self.folder, self.name, self.experiment_id, None)
            for run in runs_on_disk(self.folder):
                self._log(run)
            self._save_view()
            write_state(self.folder, self.name, self.experiment_id, key)
            self.synced = key

    def _save_view(self) -> None:
        """The table hides every metric until it is asked for."""
        shown = ("cv_score", "fold_std", "seconds", "public_score")
        view: dict[str, object] = {"selectedColumns": [*(f"metrics.`{name}`" for name in shown), "tags.`state`"]}
        if stack := record_or_empty(self.folder.submission_record):
            view |= {"orderByKey": "metrics.`cv_score`", "orderByAsc": not stack.get("greater_is_better")}
            view["searchFilter"] = "tags.kind != 'trial'"  # a sorted table does not nest them
        if view != self.view:
            self.client.set_experiment_tag(self.experiment_id, f"mlflow.sharedViewState.{VIEW}", json.dumps(view))
            self.view = view

    def _read_logged(self) -> None:
        page = None
        while page is None or page.token:
            page = self.client.search_runs(
                [self.experiment_id], run_view_type=ViewType.ALL, page_token=page.token if page else None
            )
            for run in page:
                if key := run.data.tags.get(KEY):
                    self.logged[key] = run.info.run_id, run.data.tags.get(REVISION)
                    if run.info.lifecycle_stage != "active":
                        self.deleted.add(key)

    def _log(self, run: Run, parent: str | None = None) -> None:
        run_id, revision = self.logged.get(run.key, (None, None))
        if revision == run.revision or run.key in self.deleted:
            return
        if run_id is None:
            tags = {KEY: run.key} | ({"mlflow.parentRunId": parent} if parent else {})
            run_id = self.client.create_run(self.experiment_id, run.started, tags, run.name).info.run_id
        details = run.details()
        parameters = {_legal(name): str(value)[:LONGEST_VALUE] for name, value in details.parameters.items()}
        self.client.log_batch(
            run_id,
            [
                Metric(name, value, run.ended, step)
                for name, series in details.metrics.items()
                for step, value in series.items()
            ],
            [Param(name, value) for name, value in parameters.items()],
            [RunTag(name, str(value)[:LONGEST_VALUE]) for name, value in run.tags.items() if value],
        )
        self._log_files(run_id, details.files)
        for child in details.children:
            self._log(child, run_id)
        self.client.set_terminated(run_id, end_time=run.ended)
        self.client.set_tag(run_id, REVISION, run.revision)  # last: it says that the run is complete
        self.logged[run.key] = run_id, run.revision

    def _log_files(self, run_id: str, files: dict[str, bytes]) -> None:
        if files:
            with tempfile.TemporaryDirectory() as directory:
                for name, content in files.items():
                    Path(directory, name).write_bytes(content)
                self.client.log_artifacts(run_id, directory)


def _legal(name: str) -> str:
    """MLflow refuses most punctuation in a name, and any name that could be read as another path."""
    return re.sub(r"[^\w .-]|^\.+", "_", str(name))[:LONGEST_NAME] or "_"
