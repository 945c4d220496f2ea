import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import unquote, urlsplit
from xml.etree import ElementTree

import pytest
from saved_records import CREATED, save_model, save_submission, trials

from foldstack.commands.reporting import Reporter
from foldstack.core.files import write_record
from foldstack.core.folder import Folder
from foldstack.tracking.state import is_behind

pytestmark = pytest.mark.usefixtures("mlflow_on")

PUBLISH = """
import sys, pathlib
from foldstack.commands.reporting import Reporter
from foldstack.core.folder import Folder
with Reporter(Folder(pathlib.Path(sys.argv[1]))) as reporter:
    reporter.log_results()
    print(reporter._mirror._process.pid, flush=True)
    sys.stdin.read()
"""


def publish(folder):
    with Reporter(folder):
        pass


def client_of(folder):
    from mlflow import MlflowClient
    from sqlalchemy import URL

    return MlflowClient(URL.create("sqlite", database=str(folder.root / "mlflow.db")).render_as_string())


def runs_of(client):
    (experiment,) = [each for each in client.search_experiments() if each.name != "Default"]
    return client.search_runs([experiment.experiment_id], order_by=["metrics.cv_score DESC"])


def artifacts(run):
    return Path(unquote(urlsplit(run.info.artifact_uri).path))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("mirror") / "first name")
    save_model(folder, "lgbm", 0.8, parameters={"map@3[x]": "v" * 7000, "../up": None, "depth": 4})
    save_model(folder, "xgb", 0.7, fold_scores=[0.7, float("nan")])
    save_submission(folder, "abc", 0.9)
    study = {"name": "xgb", "metric": "map@3", "cv_score": 0.75, "trials": trials(23), "created": CREATED}
    study["greater_is_better"] = True
    write_record(folder.oof / ".tuning/xgb-1.json", study)
    (folder.oof / "broken").mkdir()
    (folder.oof / "broken/run.json").write_text("{")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        with Reporter(folder, always=True):
            pass
    return folder


@pytest.fixture
def moved(original, folder):
    shutil.copytree(original.root, folder.root)
    return folder


def test_runs_share_metric_names_and_carry_their_details(original):
    client = client_of(original)
    stack, lgbm, study, xgb, mate, *nested = runs_of(client)
    assert [run.info.run_name for run in (stack, lgbm, study, xgb)] == ["stack", "lgbm", "tune xgb", "xgb"]
    assert {run.info.status for run in (stack, lgbm, study, xgb, mate, *nested)} == {"FINISHED"}
    assert (mate.info.run_name, mate.data.metrics) == ("teammate", {"cv_score": 0.6})
    assert lgbm.data.params["depth"] == "4" and lgbm.data.params["cv_metric"] == "map@3"
    assert lgbm.data.tags["mlflow.source.git.commit"].startswith("ab12")
    assert lgbm.data.metrics["seconds"] == 2.5
    assert [each.value for each in client.get_metric_history(lgbm.info.run_id, "fold_score")] == [0.79, 0.81]
    assert max(each.step for each in client.get_metric_history(lgbm.info.run_id, "validation_loss")) == 499
    assert (artifacts(lgbm) / "script.py").read_text() == "model = None\n"
    assert "<b>&" in "".join(ElementTree.parse(artifacts(lgbm) / "importances.svg").getroot().itertext())

    for parent, best in ((stack, range(35, 40)), (study, range(20))):  # the lowest losses, the highest scores
        children = {run.info.run_name for run in nested if run.data.tags["mlflow.parentRunId"] == parent.info.run_id}
        assert children == {f"trial {number}" for number in best}
    assert len(client.get_metric_history(stack.info.run_id, "trials")) == 40
    assert not any("cv_score" in run.data.metrics for run in nested)


def test_nothing_starts_when_nothing_is_new_or_mlflow_is_off(original, folder, monkeypatch, capsys):
    monkeypatch.setattr(subprocess, "Popen", None)
    publish(original)
    publish(folder)
    save_model(folder, "lgbm", 0.8)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "mlflow", None)
        publish(folder)
    monkeypatch.setenv("FOLDSTACK_MLFLOW", "0")
    publish(folder)
    assert capsys.readouterr().out == ""


def test_a_renamed_folder_keeps_its_runs_and_follows_later_changes(moved):
    client = client_of(moved)
    before = runs_of(client)
    client.delete_run(before[3].info.run_id)  # xgb
    (moved.history / "lgbm").mkdir(parents=True)
    (moved.oof / "lgbm").rename(moved.history / "lgbm/earlier")
    save_model(moved, "lgbm", 0.85)
    write_record(moved.leaderboard, {"scores": {"abc": {"public": 0.88, "private": None}}})
    publish(moved)

    stack, new, old, *_ = after = runs_of(client)
    assert len(after) == len(before) and "xgb" not in [run.info.run_name for run in after]
    assert stack.data.metrics["public_score"] == 0.88
    assert len(client.get_metric_history(stack.info.run_id, "cv_score")) == 1
    assert (new.data.tags["state"], old.data.tags["state"]) == ("current", "superseded")
    for run in (new, old):
        assert artifacts(run).is_relative_to(moved.root) and (artifacts(run) / "script.py").exists()


def test_a_deleted_experiment_gets_a_successor(moved):
    client = client_of(moved)
    runs_before = runs_of(client)
    client.delete_experiment(client.get_experiment_by_name("first name").experiment_id)
    publish(moved)
    assert len(client.search_runs([client.get_experiment_by_name("first name (2)").experiment_id])) == len(runs_before)


def test_the_tracking_uri_is_honoured(folder, tmp_path, monkeypatch):
    save_model(folder, "lgbm", 0.8)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")
    publish(folder)
    assert [run.info.run_name for run in runs_of(client_of(Folder(tmp_path)))] == ["lgbm"]
    assert not (folder.root / "mlflow.db").exists()


def test_a_server_that_is_down_costs_one_line(folder, monkeypatch, capfd):
    save_model(folder, "lgbm", 0.8)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))  # ours, and not listening
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{reserved.getsockname()[1]}")
        publish(folder)
    (line,) = "".join(capfd.readouterr()).splitlines()
    assert line.startswith("MLflow is behind (MlflowException") and is_behind(folder)


def test_a_deadline_leaves_the_rest_to_the_next_command(folder, capsys):
    save_model(folder, "lgbm", 0.8)
    with Reporter(folder) as reporter:
        reporter.finish(None, None, deadline=time.monotonic(), report=False)
    assert capsys.readouterr().out.count("no time was left") == 1 and is_behind(folder)


def test_a_killed_command_takes_its_mirror_along_and_two_more_log_each_run_once(folder):
    def start():
        line = [sys.executable, "-c", PUBLISH, str(folder.root)]
        return subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    for number in range(12):
        save_model(folder, f"model{number}", 0.5 + number / 100)
    with start() as killed:
        mirror = killed.stdout.readline().strip()
        wait_for(lambda: any(folder.root.glob("mlruns/*/artifacts")))
        os.kill(killed.pid, signal.SIGKILL)
    state = ["ps", "-o", "stat=", "-p", mirror]
    wait_for(lambda: subprocess.run(state, capture_output=True, text=True).stdout.strip()[:1] in {"", "Z"})

    save_model(folder, "late", 0.4)
    with start() as first, start() as second:
        first.stdin.close()
        second.stdin.close()
        assert (first.wait(), second.wait()) == (0, 0)
    runs = runs_of(client_of(folder))
    assert len(runs) == 13 and all(run.info.status == "FINISHED" and run.data.metrics for run in runs)


def wait_for(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("it never happened")
