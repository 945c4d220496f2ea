import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from xml.etree import ElementTree

import psutil
import pytest
from helpers import Contest, rows, split
from mlflow_helpers import artifacts, client_of, free_port, runs_of, sync, wait_for, wait_until_listening
from saved_records import CREATED, save_model, save_submission, trials

from foldstack import load_competition, status, train
from foldstack.commands.ui import TRACKING_ONLY
from foldstack.core.files import digest, write_record
from foldstack.core.fingerprint import Fingerprint
from foldstack.core.folder import Folder
from foldstack.models import Linear
from foldstack.store.results import PresentState, present_state
from foldstack.tracking.background import lock_database
from foldstack.tracking.process import log_to_mlflow, logged_afterwards
from foldstack.tracking.state import NO_TELEMETRY, failure_path

pytestmark = pytest.mark.usefixtures("mlflow_on")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("tracking") / "first name")
    save_model(folder, "lgbm", 0.8, parameters={"map@3[x]": "v" * 7000, "../up": None, "depth": 4})
    save_model(folder, "xgb", 0.7, fold_scores=[0.7, float("nan")])
    save_submission(folder, "abc", 0.9, trials=trials(40))
    study = {"name": "xgb", "metric": "map@3", "cv_score": 0.75, "trials": trials(23), "created": CREATED}
    write_record(folder.oof / ".tuning/xgb-1.json", study | {"greater_is_better": True})
    (folder.oof / "teammate").mkdir()
    (folder.oof / "broken").mkdir()
    (folder.oof / "broken/run.json").write_text("{")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        sync(folder, force=True)
    return folder


@pytest.fixture
def sync_here(folder, monkeypatch):
    """A sync in this process, which has imported MLflow already."""
    from foldstack.tracking import sync

    def sync_here(inputs=None):
        monkeypatch.chdir(folder.root)
        with closing(lock_database(folder.root / "mlflow.db", 5)) as database:
            sync.sync(folder, PresentState(inputs) if inputs else present_state(folder), database)
        return client_of(folder)

    return sync_here


def states(client):
    return {(run.info.run_name, run.data.metrics["cv_score"]): run.data.tags["state"] for run in runs_of(client)}


def test_runs_share_metric_names_and_carry_their_details(original):
    client = client_of(original)
    stack, lgbm, study, xgb, mate, *nested = runs_of(client)
    assert [run.info.run_name for run in (stack, lgbm, study, xgb)] == ["stack abc", "lgbm", "tune xgb", "xgb"]
    assert {run.info.status for run in (stack, lgbm, study, xgb, mate, *nested)} == {"FINISHED"}
    assert (mate.info.run_name, mate.data.tags["kind"], mate.data.metrics) == (
        "teammate",
        "external",
        {"cv_score": 0.6},
    )
    assert lgbm.data.params["depth"] == "4" and lgbm.data.params["cv_metric"] == "map@3"
    assert lgbm.data.tags["mlflow.source.git.commit"].startswith("ab12")
    assert lgbm.data.metrics["seconds"] == 2.5
    assert (artifacts(lgbm) / "script.py").read_text() == "model = None\n"
    assert "<b>&" in "".join(ElementTree.parse(artifacts(lgbm) / "importances.svg").getroot().itertext())

    for parent, best in ((stack, range(35, 40)), (study, range(20))):  # the lowest losses, the highest scores
        children = {run.info.run_name for run in nested if run.data.tags["mlflow.parentRunId"] == parent.info.run_id}
        assert children == {f"trial {number}" for number in best}
    assert not any("cv_score" in run.data.metrics for run in nested)


def test_a_series_ends_on_its_result_which_the_table_shows(original):
    client = client_of(original)
    stack, lgbm, study, *_ = runs_of(client)

    def history(run, name):
        return {point.step: point.value for point in client.get_metric_history(run.info.run_id, name)}

    assert history(lgbm, "fold_score") == pytest.approx({0: 0.79, 1: 0.81, 2: 0.8})
    assert lgbm.data.metrics["fold_score"] == pytest.approx(0.8)
    assert lgbm.data.metrics["validation_loss"] == 0.25 and max(history(lgbm, "validation_loss")) == 299
    assert (stack.data.metrics["trials"], study.data.metrics["trials"]) == (1 / 40, 1)
    assert len(history(stack, "trials")) == 41


def test_runs_keep_the_keys_that_the_first_release_gave_them(original):
    stack, lgbm, study, _, mate, *nested = runs_of(client_of(original))
    fingerprint = json.loads((original.oof / "lgbm/run.json").read_text())["fingerprint"]
    trial = next(run for run in nested if run.info.run_name == "trial 39")
    for run, key in [
        (lgbm, digest("model", "lgbm", [fingerprint, None, CREATED, "map@3", 0.8])),
        (stack, digest("stack", "stack", [None, "abc", CREATED, "map@3", 0.9])),
        (study, digest("tuning", "tune xgb", [None, None, CREATED, "map@3", 0.75])),
        (mate, digest("elsewhere", "teammate", [None, None, None, "map@3", 0.6])),
        (trial, digest("trial", "trial 39", [None, ["stack", None, "abc", 0.9], CREATED, None, None])),
    ]:
        assert run.data.tags["foldstack.key"] == key


def test_nothing_starts_when_nothing_is_new_or_mlflow_is_off(original, folder, monkeypatch, capsys):
    monkeypatch.setattr(subprocess, "Popen", None)
    sync(original)
    sync(folder)
    save_model(folder, "lgbm", 0.8)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "mlflow", None)
        sync(folder)
    monkeypatch.setenv("FOLDSTACK_MLFLOW", "0")
    sync(folder)
    assert capsys.readouterr().out == ""


def test_a_moved_folder_keeps_its_runs_with_their_notes_and_follows_later_changes(original, folder, sync_here):
    shutil.copytree(original.root, folder.root)
    client = client_of(folder)
    before = runs_of(client)
    client.delete_run(before[3].info.run_id)  # xgb
    client.set_tag(before[1].info.run_id, "mlflow.note.content", "my best so far")
    client.create_run(before[1].info.experiment_id, run_name="my own run")
    save_model(folder, "lgbm", 0.85)
    write_record(folder.leaderboard, {"scores": {"abc": {"public": 0.88, "private": None}}})
    client = sync_here()

    stack, new, old, *_ = after = runs_of(client)
    names = sorted(run.info.run_name for run in after)
    assert names == sorted(["lgbm", "my own run", *(run.info.run_name for run in before if run is not before[3])])
    assert client.get_experiment(stack.info.experiment_id).name == "first name"
    assert stack.data.metrics["public_score"] == 0.88
    assert len(client.get_metric_history(stack.info.run_id, "cv_score")) == 1
    assert sum(run.data.tags.get("mlflow.parentRunId") == stack.info.run_id for run in after) == 5
    assert (new.data.tags["state"], old.data.tags["state"]) == ("current", "superseded")
    assert old.data.tags["mlflow.note.content"] == "my best so far"
    for run in (new, old):
        assert artifacts(run).is_relative_to(folder.root) and (artifacts(run) / "script.py").exists()
    assert (artifacts(before[1]) / "script.py").exists()  # in the folder that this one was copied from


def test_only_what_status_calls_current_is_current_and_only_like_scores_are_comparable(folder, sync_here):
    def made_on(folds):
        return Fingerprint({"seed": "0", "folds": folds})

    save_model(folder, "kept", 0.1, inputs=made_on("new"))
    save_model(folder, "edited", 0.2, inputs=made_on("new"))
    save_model(folder, "deleted", 0.3, inputs=made_on("new"))
    save_model(folder, "old_folds", 0.4, inputs=made_on("old"))
    save_model(folder, "rescored", 0.5, metric="logloss", inputs=made_on("new"))
    save_submission(folder, "first", 0.6)
    sync_here(made_on("old"))

    save_model(folder, "edited", 0.25, inputs=made_on("new"))
    shutil.rmtree(folder.oof / "deleted")
    record = json.loads((folder.oof / "rescored/run.json").read_text())
    write_record(folder.oof / "rescored/run.json", record | {"metric": "map@3", "cv_score": 0.55})
    save_submission(folder, "second", 0.7)
    client = sync_here(made_on("new"))
    assert states(client) == {
        ("kept", 0.1): "current",
        ("edited", 0.2): "superseded",
        ("edited", 0.25): "current",
        ("deleted", 0.3): "deleted",
        ("old_folds", 0.4): "stale",
        ("rescored", 0.5): "superseded",
        ("rescored", 0.55): "current",
        ("stack first", 0.6): "superseded",
        ("stack second", 0.7): "current",
    }
    comparable = [run.data.metrics["cv_score"] for run in runs_of(client) if run.data.tags["comparable"] == "true"]
    assert comparable == [0.7, 0.6, 0.55, 0.25, 0.2, 0.1]
    assert [each["id"] for each in status(folder)["submissions"] if each["current"]] == ["second"]


def test_own_features_and_stack_on_show_as_different_parameters(folder, sync_here, monkeypatch):
    monkeypatch.setenv("FOLDSTACK_MLFLOW", "0")
    Contest(folder.root).write(*split(rows()))
    load_competition(folder, metric="auc")
    train(Linear(), name="base", folder=folder, jobs=1)
    for options in [{}, {"features": lambda table: table.assign(z=table.x1 * table.x2)}, {"stack_on": ["base"]}]:
        train(Linear(), name="top", folder=folder, jobs=1, **options)
    parameters = [run.data.params for run in runs_of(sync_here()) if run.info.run_name == "top"]
    assert len({json.dumps(each, sort_keys=True) for each in parameters}) == 3
    assert [each["stack_on"] for each in parameters if "stack_on" in each] == ["base"]


def test_deleted_files_and_a_deleted_experiment_are_rebuilt_from_the_disk(folder, sync_here):
    save_model(folder, "lgbm", 0.8)
    sync_here()
    shutil.rmtree(folder.root / "mlruns")
    client = sync_here()
    (run,) = runs_of(client)
    assert (artifacts(run) / "script.py").exists()

    client.delete_experiment(run.info.experiment_id)
    sync(folder)  # nothing has changed in oof/, and it still notices
    (successor,) = runs_of(client)
    assert client.get_experiment(successor.info.experiment_id).name == f"{folder.root.name} (2)"
    assert (artifacts(successor) / "script.py").exists()


def test_a_database_of_an_older_mlflow_is_upgraded_and_a_copy_is_kept(folder, sync_here):
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config
    from mlflow.store.tracking.dbmodels.initial_models import Base
    from sqlalchemy import URL, create_engine

    save_model(folder, "lgbm", 0.8)
    (folder.root / "mlflow.db-backup").write_text("precious")
    engine = create_engine(URL.create("sqlite", database=str(folder.root / "mlflow.db")))
    Base.metadata.create_all(engine)
    config = _get_alembic_config("sqlite://")
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "acf3f17fdcc7")  # a schema from years ago
        columns = "experiment_id, name, artifact_location, lifecycle_stage"
        connection.exec_driver_sql(f"INSERT INTO experiments ({columns}) VALUES (0, 'Default', 'x', 'active')")
        connection.exec_driver_sql("INSERT INTO experiment_tags VALUES ('note', 'mine', 0)")
    engine.dispose()

    client = sync_here()
    assert client.get_experiment("0").tags["note"] == "mine" and len(runs_of(client)) == 1
    client.set_experiment_tag("0", "note", "edited")
    sync_here()
    (copy,) = folder.root.glob("mlflow.db-before-*")
    with closing(sqlite3.connect(copy)) as old:
        assert old.execute("SELECT * FROM alembic_version").fetchall() == [("acf3f17fdcc7",)]
    assert (folder.root / "mlflow.db-backup").read_text() == "precious"


def test_a_real_server_gets_runs_and_files_and_a_teammates_runs_stay_current(folder, tmp_path, original, monkeypatch):
    from mlflow import MlflowClient

    shutil.copy(original.root / "mlflow.db", tmp_path / "server.db")  # which saves creating the tables
    port = free_port()
    options = ["--backend-store-uri", "sqlite:///server.db", "--host", "127.0.0.1", "--port", str(port)]
    line = [sys.executable, "-m", "mlflow", "server", *options, "--workers", "1"]
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with subprocess.Popen(line, cwd=tmp_path, env=os.environ | NO_TELEMETRY | TRACKING_ONLY) as server:
        try:
            monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
            monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "team")
            teammate = Folder(tmp_path / "teammate")
            save_model(folder, "lgbm", 0.8)
            save_model(teammate, "xgb", 0.7)
            wait_until_listening(server, port)
            sync(teammate)
            sync(folder)
            client = MlflowClient()
            runs = client.search_runs([client.get_experiment_by_name("team").experiment_id], order_by=["run_name"])
            assert [(run.info.run_name, run.data.tags["state"]) for run in runs] == [
                ("lgbm", "current"),
                ("xgb", "current"),
            ]
            assert "script.py" in [file.path for file in client.list_artifacts(runs[0].info.run_id)]
        finally:
            server.terminate()
    assert list(tmp_path.glob("mlartifacts/**/script.py")) and not (folder.root / "mlflow.db").exists()


def test_a_database_that_the_tracking_uri_names_is_used(folder, tmp_path, monkeypatch):
    save_model(folder, "lgbm", 0.8)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")
    sync(folder)
    assert [run.info.run_name for run in runs_of(client_of(Folder(tmp_path)))] == ["lgbm"]
    assert not (folder.root / "mlflow.db").exists()


def test_a_server_that_is_down_costs_one_line_each_time(folder, monkeypatch, capfd):
    save_model(folder, "lgbm", 0.8)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))  # ours, and not listening
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{reserved.getsockname()[1]}")
        sync(folder)
        (line,) = "".join(capfd.readouterr()).splitlines()
        assert line.startswith("MLflow is behind (MlflowException")
        log_to_mlflow(folder)
        wait_for(failure_path(folder).exists)
        assert capfd.readouterr().out == ""  # that command had returned by then
        process = start_logging(folder)
        process.kill()
    assert capfd.readouterr().out.count("MLflow is behind (MlflowException") == 1


def start_logging(folder):
    """The background process."""
    before = psutil.Process().children()
    log_to_mlflow(folder)
    (process,) = set(psutil.Process().children()) - set(before)
    return process


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def finished_runs(folder):
    """As any program would read them, without asking foldstack."""
    with closing(sqlite3.connect(folder.root / "mlflow.db", timeout=120)) as database:
        return sorted(name for (name,) in database.execute("SELECT name FROM runs WHERE status = 'FINISHED'"))


def test_a_command_does_not_wait_and_the_next_reader_of_the_database_does(folder):
    save_model(folder, "first", 0.8)
    first = start_logging(folder)
    first.suspend()
    impatient = sqlite3.connect(folder.root / "mlflow.db", timeout=0)
    with closing(impatient), pytest.raises(sqlite3.OperationalError, match="locked"):
        impatient.execute("SELECT * FROM sqlite_master")
    save_model(folder, "second", 0.7)
    second = start_logging(folder)
    second.suspend()  # so the first must log both before it lets a reader in
    first.resume()
    assert finished_runs(folder) == ["first", "second"]
    second.resume()
    wait_for(lambda: has_ended(first) and has_ended(second))
    assert finished_runs(folder) == ["first", "second"] and not failure_path(folder).exists()


def test_logging_that_was_killed_is_completed_by_the_next_command_even_if_that_fails(folder):
    names = sorted(f"model{number}" for number in range(12))
    for name in names:
        save_model(folder, name, 0.5)
    killed = start_logging(folder)
    wait_for(lambda: any(folder.root.glob("mlruns/*/artifacts")))
    killed.kill()
    with pytest.raises(ZeroDivisionError), logged_afterwards(folder):
        _ = 1 / 0
    assert finished_runs(folder) == names


def test_a_folder_that_is_deleted_meanwhile_does_not_come_back(folder):
    save_model(folder, "lgbm", 0.8)
    process = start_logging(folder)
    process.suspend()
    shutil.rmtree(folder.root)
    process.resume()
    wait_for(lambda: has_ended(process))
    assert not folder.root.exists()


def test_a_move_whose_sync_is_interrupted_loses_no_files(original, folder, sync_here, monkeypatch):
    shutil.copytree(original.root, folder.root)
    run_id = runs_of(client_of(folder))[1].info.run_id
    (folder.root / "mlruns" / run_id / "artifacts/mine.txt").write_text("precious")
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr("foldstack.tracking.sync.load_leaderboard", None)
        sync_here()
    assert (artifacts(runs_of(sync_here())[1]) / "mine.txt").read_text() == "precious"
