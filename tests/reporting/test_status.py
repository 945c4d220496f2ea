import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import Contest, rows, split
from saved_records import save_submission

from foldstack import load_competition, status, train
from foldstack.commands.stack import stack_command
from foldstack.commands.status import status_command
from foldstack.core.folder import Folder
from foldstack.models import Linear
from foldstack.store.submissions import submission_history

SCRIPT = """from foldstack import train
from foldstack.models import LightGBM

model = LightGBM(num_leaves=8)

if __name__ == "__main__":
    train(model)
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    contest = Contest(tmp_path_factory.mktemp("status") / "contest")
    contest.write(*split(rows()))
    (contest.folder / "src").mkdir()
    (contest.folder / "src/02_small.py").write_text(SCRIPT)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FOLDSTACK_MLFLOW", "0")
        done = contest.cli("run", "--metric", "auc", "--jobs", "1")
    assert done.returncode == 0, done.stderr
    return contest


@pytest.fixture
def copy(finished, folder):
    shutil.copytree(finished.folder, folder.root)
    return folder


def listed(folder, capsys):
    status_command(folder, as_json=True)
    return json.loads(capsys.readouterr().out)


def test_it_lists_models_and_submissions_without_a_data_library(finished):
    line = [sys.executable, "-X", "importtime", "-m", "foldstack", "status", "--dir", finished.folder]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert re.search(r"^small +[\d.]+ +[\d.]+ +100\.0%$", done.stdout, re.MULTILINE) and "(current)" in done.stdout
    assert not re.search(r"\| +(numpy|pandas|pyarrow|mlflow)$", done.stderr, re.MULTILINE)


def test_python_gets_the_same_data_and_prints_nothing(finished, capsys):
    found = status(finished.folder)
    assert capsys.readouterr().out == "" and found == listed(finished.folder, capsys)
    assert list(found) == ["metric", "models", "submissions", "superseded", "unchecked"]


def test_an_edit_shows_as_stale_and_moves_nothing(copy, capsys):
    (copy.src / "02_small.py").write_text(SCRIPT.replace("=8", "=9"))
    (model,) = listed(copy, capsys)["models"]
    assert model["stale"] and "has changed" in model["stale_reason"] and (copy.oof / "small").exists()


def test_changed_data_shows_as_stale(copy, capsys):
    Contest(copy.root).write(*split(rows(600)))
    found = listed(copy, capsys)
    assert found["models"][0]["stale"] and found["unchecked"]


def test_leaderboard_scores_tuned_marks_and_the_history_show(copy, capsys):
    (submission,) = listed(copy, capsys)["submissions"]
    copy.leaderboard.write_text(json.dumps({"scores": {submission["id"]: {"public": 0.43219, "private": None}}}))
    shutil.copytree(copy.oof / "small", copy.history / "small/earlier")
    record = copy.oof / "small/run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"tuned": True}))
    status_command(copy)
    said = capsys.readouterr().out
    assert re.search(f"{submission['cv_score']:.5f} +0.43219", said)
    assert "tuned" in said and "1 superseded result " in said and "private" not in said


def test_run_status_and_the_report_write_a_weight_alike(copy):
    copy.submission_record.unlink()
    contest = Contest(copy.root)
    for text in (contest.cli("stack").stdout, contest.cli("status").stdout, copy.report.read_text()):
        assert "100.0%" in text and "100%<" not in text


def test_a_variant_says_how_it_differs_from_its_script(copy, capsys):
    record = copy.oof / "small/run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"variant": {"seed": 2}}))
    status_command(copy)
    assert "variant: seed +2" in capsys.readouterr().out


def test_the_report_of_one_model_shows_it_once(finished):
    page = Folder(finished.folder).report.read_text()
    assert "from 1 model<" in page and "small alone" in page and "All models" not in page


def test_with_nothing_in_input_it_shows_the_demo(finished, tmp_path, capsys):
    shutil.copytree(finished.folder, tmp_path / ".demo")
    assert [model["name"] for model in listed(tmp_path, capsys)["models"]] == ["small"]


def test_an_empty_folder_is_told_how_to_start_and_stays_empty(tmp_path, capsys):
    status_command(Folder(tmp_path))
    assert "foldstack run" in capsys.readouterr().out and not any(tmp_path.iterdir())


def test_results_and_errors_reach_an_ascii_console(contest, monkeypatch):
    table = rows().assign(y=lambda t: np.where(t.x1 + np.sin(77 * t.id) > 0, "고양이", "café"))
    contest.write(*split(table.assign(누수=table.y).rename(columns={"x2": "größe"})))
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("PYTHONIOENCODING", raising=False)
    done = contest.cli("run", "--metric", "accuracy", "--models", "linear", "--jobs", "1")
    assert done.returncode == 0 and r"'\ub204\uc218'" in done.stdout, done.stderr
    assert "고양이" in Folder(contest.folder).submission.read_text(encoding="utf-8")
    assert "누수" in Folder(contest.folder).report.read_text(encoding="utf-8")
    refused = contest.cli("stack", "--group", "grosse")
    assert refused.returncode == 2 and "Traceback" not in refused.stderr and refused.stderr.isascii()


def test_a_metric_of_labels_shows_each_model_with_its_fitted_rule_and_a_submission_its_name(contest, capsys):
    contest.write(*split(rows().assign(y=lambda t: (t.x1 + 2 * np.sin(77 * t.id) > 1.8).astype(int))))
    load_competition(contest.folder, metric="f1")
    train(Linear(), name="linear", folder=contest.folder, jobs=1)
    stack_command(contest.folder, name="first_try")
    folder = Folder(contest.folder)
    (model,), (submission,) = status(folder)["models"], status(folder)["submissions"]
    fitted = json.loads(folder.submission_record.read_text())["model_scores"]["linear"]
    assert model["cv_score_fitted_rule"] == fitted > model["cv_score"] and submission["names"] == ["first_try"]
    capsys.readouterr()
    status_command(folder)
    for text in (capsys.readouterr().out, folder.report.read_text()):
        assert re.search(f"{model['cv_score']:.5f}.{{,12}}{fitted:.5f}", text) and "first_try" in text


def test_submissions_are_in_the_order_in_which_they_were_made_in_any_time_zone(folder):
    save_submission(folder, "a_later", 0.8, created="2027-01-02T09:00:00-05:00")
    save_submission(folder, "b_earlier", 0.7, created="2027-01-02T12:00:00+01:00")
    assert [record.id for record in submission_history(folder).values()] == ["b_earlier", "a_later"]
