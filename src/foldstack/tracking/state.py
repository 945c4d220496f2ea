"""Where MLflow's store is, and whether it is up to date with the disk. Standard library only."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from importlib.util import find_spec
from pathlib import Path

from foldstack.core.files import digest, read_record, read_record_or_empty, stamp, write_record
from foldstack.core.fingerprint import Fingerprint, fingerprint_of
from foldstack.core.folder import Folder
from foldstack.report.leaderboard import load_leaderboard
from foldstack.store.results import PresentState
from foldstack.tracking.runs import RunSpec, list_runs

DATABASE = "mlflow.db"  # where a plain `mlflow ui` looks
HOST = "127.0.0.1"  # the UI has no password
STATE_FILE = ".mirror.json"  # as the first release named it
VIEW_NAME = "foldstack"  # of the saved columns, order and filter of the table of runs
# MLflow reports usage and fetches a price list unless told not to.
NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}


@dataclass(frozen=True)
class TrackingState:
    name: str | None = None  # of the experiment, remembered so that a renamed folder keeps it
    experiment_id: str = "0"
    view: dict[str, object] | None = None
    inputs: dict[str, str] | None = None  # the values of the last complete sync's fingerprint


@dataclass(frozen=True)
class SyncRequest:
    """The latest command's call for a sync."""

    present: PresentState  # so that the background process never has to read the data
    time_ns: int  # tells it from the one before


def mlflow_is_installed() -> bool:
    return find_spec("mlflow") is not None


def tracking_is_on() -> bool:
    return os.environ.get("FOLDSTACK_MLFLOW") != "0" and mlflow_is_installed()


def custom_tracking_uri() -> str | None:
    """The competitor's choice of server or database, in place of the folder's own."""
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def tracking_uri() -> str:
    """The default is relative to the competition's folder, and so needs no escaping, whatever that is called."""
    return custom_tracking_uri() or f"sqlite:///{DATABASE}"


def is_server(uri: str) -> bool:
    return uri.startswith(("http", "databricks"))


def artifacts_directory(folder: Folder) -> Path:
    return folder.root / "mlruns"


def failure_path(folder: Folder) -> Path:
    """Why the last sync failed, until a command has said so."""
    return artifacts_directory(folder) / ".failure.txt"


def request_path(folder: Folder) -> Path:
    return artifacts_directory(folder) / ".request.json"


def write_request(folder: Folder, present: PresentState) -> None:
    write_record(request_path(folder), asdict(SyncRequest(present, time.time_ns())))


def read_request(folder: Folder) -> SyncRequest:
    stored = read_record(request_path(folder))
    shared = Fingerprint(**stored["present"].pop("shared"))
    return SyncRequest(PresentState(shared, **stored["present"]), stored["time_ns"])


def read_state(folder: Folder) -> TrackingState:
    stored = read_record_or_empty(artifacts_directory(folder) / STATE_FILE)
    return TrackingState(**{each.name: stored[each.name] for each in fields(TrackingState) if each.name in stored})


def write_state(folder: Folder, state: TrackingState) -> None:
    write_record(artifacts_directory(folder) / STATE_FILE, asdict(state))


def sync_inputs(folder: Folder, runs: Sequence[RunSpec]) -> Fingerprint:
    """What a sync depends on: the runs, where they go, and that nobody else has changed the database."""
    destination = [custom_tracking_uri(), os.environ.get("MLFLOW_EXPERIMENT_NAME"), str(folder.root.absolute())]
    revisions = [(run.key, run.revision) for run in runs]
    return fingerprint_of(runs=revisions, destination=destination, database=_database_stamp(folder))


def is_up_to_date(folder: Folder, present: PresentState) -> bool:
    runs = list_runs(folder, load_leaderboard(folder, present), present.shared)
    synced = read_state(folder).inputs
    has_nothing_to_log = not runs and synced is None
    return has_nothing_to_log or Fingerprint(synced or {}).first_change(folder, sync_inputs(folder, runs)) is None


def database_is_as_last_synced(folder: Folder) -> bool:
    """If so, its schema is also the one that the installed MLflow expects."""
    return (read_state(folder).inputs or {}).get("database") == _database_stamp(folder)


def runs_page(folder: Folder) -> str:
    """Where in MLflow's UI the table is. Its home page opens in a mode that hides training runs."""
    page = f"/#/experiments/{read_state(folder).experiment_id}/runs?workflowType=machine_learning"
    return f"{page}&viewStateShareKey={VIEW_NAME}" if is_server(tracking_uri()) else page  # ours opens on that view


def _database_stamp(folder: Folder) -> str:
    """Changes when the folder's database is written to, and when MLflow is upgraded."""
    spec = find_spec("mlflow")
    if custom_tracking_uri() or spec is None or spec.origin is None:
        return ""
    with suppress(FileNotFoundError):
        return digest([stamp(folder.root / DATABASE), stamp(Path(spec.origin))])
    return "missing"
