import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest
from helpers import rows, split
from mlflow_helpers import free_port, wait_until_listening

from foldstack import load_competition, stack, status, train
from foldstack.commands.ui import ui
from foldstack.core.errors import InputError
from foldstack.models import LightGBM

# Compare's tables are not all HTML tables, so a row is found by its place on the page.
TEXTS_TO_THE_RIGHT = """label => {
  const place = label.getBoundingClientRect(), middle = (place.top + place.bottom) / 2;
  return [...document.querySelectorAll("body *")].filter(element => {
    const box = element.getBoundingClientRect();
    return !element.children.length && element.innerText && box.left > place.right
      && box.top < middle && middle < box.bottom;
  }).map(element => element.innerText.trim());
}"""


@contextmanager
def serving(folder):
    """`foldstack ui`, and the address that it prints."""
    port = free_port()
    line = [sys.executable, "-m", "foldstack", "ui", "--dir", folder, "--port", str(port)]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(line.strip() for line in server.stdout if "http://" in line)
            wait_until_listening(server, port)
            yield address
        finally:
            server.terminate()


def column(tab, name):
    """The cells of a column of MLflow's table, from the top."""
    cells = tab.locator(f'.ag-row .ag-cell[col-id*="{name}"]')
    cells.first.wait_for()
    found = cells.evaluate_all(
        "cells => cells.map(cell => [+cell.parentElement.getAttribute('row-index'), cell.innerText])"
    )
    return [text.strip().splitlines()[-1] for _, text in sorted(found)]  # a name comes after its colour


def test_a_weeks_work_in_the_real_mlflow_ui(tab, contest, monkeypatch):
    folder, features = contest.folder, contest.folder / "src/features.py"
    contest.write(*split(rows().assign(x1=lambda table: table.x1 + np.sin(77 * table.id))))
    load_competition(folder, metric="accuracy")

    def train_and_stack(name, **options):
        train(LightGBM(n_estimators=30), name=name, folder=folder, jobs=1, **options)
        stack(trials=0, folder=folder)

    train_and_stack("deleted")
    with monkeypatch.context() as patch:
        patch.delenv("FOLDSTACK_MLFLOW")
        train_and_stack("lgbm")
    shutil.rmtree(folder / "oof/deleted")
    shutil.rmtree(folder / "mlruns")
    load_competition(folder, metric="logloss")
    train_and_stack("lgbm")
    features.parent.mkdir(exist_ok=True)
    features.write_text("def add_features(rows):\n    return rows.assign(difference=rows.x1.abs() - rows.x2)\n")
    train_and_stack("lgbm")
    found = status(folder)

    tab.route("**/assistant/**", lambda route: route.abort())  # no part of tracking
    tab.set_viewport_size({"width": 1400, "height": 3000})  # so that all of Compare is drawn
    with serving(folder) as address:
        tab.goto(address)
        table = [column(tab, name) for name in ("Run Name", "cv_score", "state")]
        names, scores, states = table
        assert set(column(tab, "cv_metric")) == {"logloss"} and scores == sorted(scores, key=float)
        assert sorted(states) == ["current", "current", "superseded", "superseded"]
        current = {name for name, state in zip(names, states, strict=True) if state == "current"}
        assert current == {"lgbm", *(f"stack {each['id'][:8]}" for each in found["submissions"] if each["current"])}
        tab.reload()
        assert [column(tab, name) for name in ("Run Name", "cv_score", "state")] == table

        for position in (0, 1):
            tab.get_by_role("row").filter(has_text="lgbm").locator(".ag-checkbox-input").nth(position).check()
        tab.get_by_role("button", name="Compare").click()
        tab.get_by_text("validation_loss", exact=True).wait_for()

        def compared(name):
            return tuple(tab.get_by_text(name, exact=True).last.evaluate(TEXTS_TO_THE_RIGHT))

        assert len(set(compared("file.features.py"))) == 2 and compared("n_estimators") == ("30", "30")
        log_losses = pytest.approx(list(map(float, compared("cv_score"))), abs=2e-3)
        for series in ("fold_score", "validation_loss"):
            assert list(map(float, compared(series))) == log_losses
        run_ids = compared("Run ID:")
        tab.go_back()
        assert [column(tab, name) for name in ("Run Name", "cv_score", "state")] == table

        edited = run_ids[[state for name, state in zip(names, states, strict=True) if name == "lgbm"].index("current")]
        tab.goto(f"{address.partition('?')[0]}/{edited}/artifacts/features.py")
        tab.get_by_text("difference").first.wait_for()

        connection = HTTPConnection(urlsplit(address).netloc)
        connection.request("GET", "/", headers={"Host": "another.example"})  # as after DNS rebinding
        assert connection.getresponse().status == 403
        connection.close()
    assert tab.elsewhere == []


def test_the_report_loads_offline_with_names_as_text_and_reads_on_a_phone(tab, contest, monkeypatch):
    monkeypatch.setenv("FOLDSTACK_MLFLOW", "0")
    hostile, labels = "<img src=x onerror=alert(1)>", ["</svg><script>x</script>", "고양이"]
    alike = [f"customer_lifetime_value_over_{days}_days_in_the_main_currency" for days in (30, 90)]
    table = rows().assign(**{name: lambda t, k=k: t.x1 + t.x2**k for k, name in enumerate(alike, 1)})
    table = table.assign(x1=table.x1 - table.x2).rename(columns={"x1": hostile, "x2": "나이"})
    contest.write(*split(table.assign(y=[labels[y] for y in table.y])))
    done = contest.cli("run", "--metric", "accuracy", "--models", "lgbm", "linear", "--jobs", "1")
    assert done.returncode == 0, done.stderr

    tab.goto((contest.folder / "submissions/report.html").as_uri())
    assert {"Correlation", "Importances", "Learning curves", "Errors"} < set(tab.locator("h2").all_inner_texts())
    assert tab.locator("#importances").get_by_text(hostile).first.is_visible()
    assert all(tab.locator("#errors table").get_by_text(label).first.is_visible() for label in labels)
    assert tab.locator("img, script").count() == 0
    assert tab.errors == [] and tab.elsewhere == []

    tab.set_viewport_size({"width": 375, "height": 800})
    assert tab.evaluate("document.documentElement.scrollWidth") <= 375
    sizes = "all => all.map(t => parseFloat(getComputedStyle(t).fontSize) * t.ownerSVGElement.getScreenCTM().a)"
    assert min(tab.locator("svg text").evaluate_all(sizes)) >= 11
    drawn = tab.locator("#importances svg").first.locator("text").evaluate_all("all => all.map(t => t.firstChild.data)")
    assert len({label for label in drawn if label.startswith("customer")}) == 2


def test_ui_refuses_an_empty_folder_and_a_taken_port(folder, mlflow_on, monkeypatch):
    monkeypatch.setattr(os, "execve", None)
    folder.root.mkdir()
    monkeypatch.chdir(folder.root)
    with pytest.raises(InputError, match="no runs"):
        ui(folder)
    (folder.root / "mlflow.db").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="--port"):
        ui(folder, taken.getsockname()[1])
