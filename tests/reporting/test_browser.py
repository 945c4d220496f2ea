import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pytest
from helpers import rows, split
from saved_records import save_model, save_submission

from foldstack.commands.ui import ui
from foldstack.core.errors import InputError


@contextmanager
def serving(folder):
    """`foldstack ui`, and the address that it prints."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    line = [sys.executable, "-m", "foldstack", "ui", "--dir", folder.root, "--port", str(port)]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(line.strip() for line in server.stdout if "http://" in line)
            while server.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.2)
            yield address
        finally:
            server.terminate()


def test_two_runs_are_compared_in_the_real_mlflow_ui(tab, folder, mlflow_on):
    save_model(folder, "lgbm", 0.8125)
    save_model(folder, "xgb", 0.75)
    save_submission(folder, "abc", 0.9)
    tab.route("**/assistant/**", lambda route: route.abort())  # no part of tracking
    with serving(folder) as address:
        tab.goto(address)
        for name in ("lgbm", "xgb"):
            tab.get_by_role("row").filter(has_text=name).locator(".ag-checkbox-input").check()
        assert tab.get_by_text("0.8125", exact=True).is_visible()
        assert tab.get_by_text("trial 39").count() == 0
        tab.get_by_role("button", name="Compare").click()
        tab.get_by_text("Comparing 2 Runs").first.wait_for()
        for text in ("learning_rate", "0.08125", "0.075", "cv_score", "0.813", "0.75"):
            tab.get_by_text(text, exact=True).filter(visible=True).first.wait_for()
    assert tab.elsewhere == []


def test_the_report_loads_offline_with_names_as_text(tab, contest, monkeypatch):
    monkeypatch.setenv("FOLDSTACK_MLFLOW", "0")
    column, labels = "<img src=x onerror=alert(1)>", ["</svg><script>x</script>", "고양이"]
    table = rows().rename(columns={"x1": column, "x2": "나이"})
    contest.write(*split(table.assign(y=[labels[y] for y in table.y])))
    done = contest.cli("run", "--metric", "accuracy", "--models", "lgbm", "linear", "--jobs", "1")
    assert done.returncode == 0, done.stderr

    tab.goto((contest.folder / "submissions/report.html").as_uri())
    assert {"Correlation", "Importances", "Learning curves", "Errors"} < set(tab.locator("h2").all_inner_texts())
    assert tab.locator("#importances").get_by_text(column).first.is_visible()
    assert all(tab.locator("#errors table").get_by_text(label).first.is_visible() for label in labels)
    assert tab.locator("img, script").count() == 0
    assert tab.errors == [] and tab.elsewhere == []


def test_ui_refuses_an_empty_folder_and_a_taken_port(folder, mlflow_on, monkeypatch):
    monkeypatch.setattr(os, "execve", None)
    folder.root.mkdir()
    monkeypatch.chdir(folder.root)
    with pytest.raises(InputError, match="no runs"):
        ui(folder)
    (folder.root / "mlflow.db").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="--port"):
        ui(folder, taken.getsockname()[1])
