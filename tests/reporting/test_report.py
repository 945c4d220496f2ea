import json
import re
import subprocess
import sys
import time
from html import escape

import numpy as np
import pandas as pd
import pytest
from helpers import rows, split

from foldstack import load_competition, save_predictions, stack, train
from foldstack.commands.report import report
from foldstack.commands.reporting import update_report
from foldstack.core.folder import Folder
from foldstack.folds.fold_file import ensure_folds
from foldstack.models import Linear
from foldstack.report.report import write_report


@pytest.fixture(autouse=True)
def no_mlflow(monkeypatch):
    monkeypatch.setenv("FOLDSTACK_MLFLOW", "0")


def stacked(contest, table, metric, sample=None, **options):
    """A submission from two noisy copies of the truth, so that nothing is trained."""
    labelled, test = split(table)
    contest.write(labelled, test.drop(columns="z", errors="ignore"), sample)
    competition, rng = load_competition(contest.folder, metric=metric, **options), np.random.default_rng(0)
    target, truth = competition.target, np.nan_to_num(competition.y)
    if target.task == "multiclass":
        truth = np.eye(len(target.classes))[truth[:, 0].astype(int)]
    for name in ("first", "second"):
        oof = truth + rng.random(truth.shape) * 1.5 * (1 if target.is_classification else truth.std(axis=0))
        if target.is_classification:
            oof /= oof.sum(1, keepdims=True) if target.task == "multiclass" else 2.5
        save_predictions(name, oof, oof[:100], contest.folder)
    stack(trials=0, folder=contest.folder)
    return competition.folder.report.read_text()


def headings(page):
    return set(re.findall("<h2>(.*?)</h2>", page))


BASE = rows(700)
TWO_TARGETS = pd.DataFrame({"id": BASE.id[-100:], "y": 0, "z": 0})
TASKS = {
    "f1": (BASE, None, "precision"),
    "accuracy": (BASE.assign(y=[f"<i>반{n % 30}" for n in range(700)]), None, "The 20 of 30 classes"),
    "qwk": (BASE.assign(y=BASE.id % 3 * 2 + 1), None, "cut points"),
    "logloss": (BASE.assign(z=BASE.id % 2), TWO_TARGETS, "Confusion: z"),
    "rmsle": (BASE.assign(y=np.exp(BASE.x1)), None, "predicted (log1p)"),
    "mse": (BASE.assign(y=BASE.x1, z=BASE.x2.where(BASE.id % 3 > 0)), TWO_TARGETS, "Residuals: z"),
    "auc": (BASE.assign(z=(BASE.id % 2).where(BASE.id % 3 > 0)), TWO_TARGETS, "Confusion: z"),
    "rmse": (BASE.assign(y=BASE.x1 * 1e-12), None, "e-12<"),
    "mae": (BASE.assign(y=BASE.x1 * 1e9, z=BASE.x2), TWO_TARGETS, "Residuals: z"),
}


@pytest.mark.parametrize("metric", TASKS)
def test_every_task_gets_its_sections(contest, metric):
    table, sample, expected = TASKS[metric]
    page = stacked(contest, table, metric, sample)
    assert headings(page) == {"Models", "Stack", "Correlation", "Errors", "Train and test", "Leaks", "Submissions"}
    assert expected in page and "<i>" not in page and not re.search(r"\bnan\b", page)


def test_rows_that_time_folds_never_score_are_left_out(contest):
    page = stacked(contest, BASE.assign(day=BASE.id // 7), "accuracy", time="day")
    scored = ensure_folds(load_competition(contest.folder)).scored.sum()
    assert scored < 600 and f"predictions for {scored} rows" in page


@pytest.mark.parametrize("options", [{"time": "day"}, {"group": "day"}, {"group": "shop"}])
def test_a_shift_is_a_warning_unless_the_folds_follow_it(contest, options):
    page = stacked(contest, BASE.assign(day=BASE.id // 7, shop=BASE.id % 20), "auc", **options)
    assert ("CV can mislead" in page) == ("shop" in options.values())


def test_it_is_rewritten_only_after_a_change_or_a_cut(contest):
    stacked(contest, BASE, "auc")
    competition = load_competition(contest.folder)
    folds, folder = ensure_folds(competition), competition.folder
    written = folder.report.stat().st_mtime_ns
    write_report(competition, folds)
    assert folder.report.stat().st_mtime_ns == written

    identity = json.loads(folder.submission_record.read_text())["id"]
    folder.leaderboard.write_text(json.dumps({"scores": {identity: {"public": 0.43219, "private": None}}}))
    write_report(competition, folds, deadline=time.monotonic())
    assert "0.43219" in folder.report.read_text() and "no time" in folder.report.read_text()
    write_report(competition, folds)
    assert "no time" not in folder.report.read_text()


def test_its_failure_is_one_line_and_keeps_the_submission(contest, capsys):
    stacked(contest, BASE, "auc")
    competition = load_competition(contest.folder)
    competition.folder.report.unlink()
    competition.folder.report.mkdir()
    capsys.readouterr()
    update_report(competition, ensure_folds(competition))
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("The report was not written") and competition.folder.submission.exists()


def test_a_cut_file_of_the_stacks_predictions_costs_only_its_section(contest):
    stacked(contest, BASE, "auc")
    competition = load_competition(contest.folder)
    folder = competition.folder
    folder.stack_oof.write_bytes(folder.stack_oof.read_bytes()[:200])
    write_report(competition, ensure_folds(competition), force=True)
    assert "Models" in headings(folder.report.read_text()) and "Run `foldstack run`" in folder.report.read_text()


def test_a_submission_for_other_data_is_not_described_as_current(contest):
    stacked(contest, BASE, "auc")
    contest.write(*split(rows(900)))
    Folder(contest.folder).folds.unlink()
    report(contest.folder)
    page = Folder(contest.folder).report.read_text()
    assert "changed after this submission" in page and "Errors" not in headings(page)


def test_it_checks_the_data_before_any_model_and_imports_no_heavy_library(contest):
    contest.write(*split(BASE.assign(**{"<leak>": BASE.y})))
    load_competition(contest.folder, metric="auc")
    line = [sys.executable, "-X", "importtime", "-m", "foldstack", "report", "--dir", contest.folder]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert not re.search(r"\| +(sklearn|matplotlib|lightgbm|mlflow|optuna)$", done.stderr, re.MULTILINE)
    assert re.search(f"{escape('<leak>')}.{{,40}}predicts the target", Folder(contest.folder).report.read_text())


def test_a_leak_and_a_shift_are_said_in_a_line_each_and_only_once(contest, capsys):
    labelled, test = split(BASE.assign(x1=BASE.x1 + 2 * BASE.x2, leak=BASE.y))
    contest.write(labelled, test.assign(x2=test.x2 + 5))
    load_competition(contest.folder, metric="auc")
    report(contest.folder)
    leak, shift = [line for line in capsys.readouterr().out.splitlines() if line.startswith(("Possible", "Shift"))]
    assert "leak in the column 'leak'" in leak and "most in 'x2'" in shift
    report(contest.folder)
    assert capsys.readouterr().out.splitlines() == [f"Wrote {Folder(contest.folder).report}"]


def test_the_competitors_own_features_are_checked_too(contest, capsys):
    table = BASE.assign(x1=BASE.x1 + 2 * BASE.x2)
    contest.write(*split(table))
    load_competition(contest.folder, metric="auc")
    (contest.folder / "src").mkdir()
    (contest.folder / "src/features.py").write_text(
        "def add_features(rows):\n    return rows.assign(lag=rows.x2.where(rows.index < 600), fine=2 * rows.x1)\n"
    )
    y = table.y.to_numpy()
    train(Linear(), name="mine", features=lambda rows: rows.assign(x2=y), folder=contest.folder, jobs=1)
    said = capsys.readouterr().out
    assert "leak in your feature 'x2'" in said and "'lag', mostly blank in test" in said and "fine" not in said
    report(contest.folder)
    assert "leak" not in capsys.readouterr().out.replace(str(contest.folder), "")
    page = Folder(contest.folder).report.read_text()
    assert re.search(r"x2 \(your feature\).{,40}predicts the target", page) and "lag (your feature)" in page
