import json
import re
import shutil
import subprocess
import sys

import pytest
from helpers import Contest, rows, split

from foldstack.commands.status import status
from foldstack.core.folder import Folder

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
    status(folder, as_json=True)
    return json.loads(capsys.readouterr().out)


def test_it_lists_models_and_submissions_without_a_data_library(finished):
    line = [sys.executable, "-X", "importtime", "-m", "foldstack", "status", "--dir", finished.folder]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert re.search(r"^small +[\d.]+ +[\d.]+ +100\.0%$", done.stdout, re.MULTILINE) and "(current)" in done.stdout
    assert not re.search(r"\| +(numpy|pandas|pyarrow|mlflow)$", done.stderr, re.MULTILINE)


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
    status(copy)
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
    record.write_text(json.dumps(json.loads(record.read_text()) | {"derived": "cut short by the clock"}))
    status(copy)
    assert "variant: cut short by the clock" in capsys.readouterr().out


def test_the_report_of_one_model_shows_it_once(finished):
    page = Folder(finished.folder).report.read_text()
    assert "from 1 model<" in page and "small alone" in page and "All models" not in page


def test_with_nothing_in_input_it_shows_the_demo(finished, tmp_path, capsys):
    shutil.copytree(finished.folder, tmp_path / ".demo")
    assert [model["name"] for model in listed(tmp_path, capsys)["models"]] == ["small"]


def test_an_empty_folder_is_told_how_to_start_and_stays_empty(tmp_path, capsys):
    status(Folder(tmp_path))
    assert "foldstack run" in capsys.readouterr().out and not any(tmp_path.iterdir())
