"""The real CLI against a stand-in. Kaggle's live service is never called."""

import json
import sqlite3
import sys
from contextlib import closing

import pytest

from foldstack.core.errors import InputError
from foldstack.kaggle.client import call

EXPORT = ("kaggle", "export", "--competition", "toy-cup", "--owner", "ada")
DOWNLOAD = ("kaggle", "download", "--competition", "toy-cup")
SUBMIT = ("kaggle", "submit", "--competition", "toy-cup")
SCORES = ("kaggle", "scores", "--competition", "toy-cup")


def said(done, status=0):
    text = done.stdout + done.stderr
    assert done.returncode == status and "Traceback" not in text, text
    return text


def inputs(contest):
    return sorted(path.name for path in (contest.folder / "input").iterdir())


def test_download_unzips_into_input_and_overwrites_nothing(contest, kaggle):
    kaggle.files = {"train.csv": "id,y\n1,0\n", "test.csv": "id\n2\n"}
    said(contest.cli(*DOWNLOAD))
    assert inputs(contest) == ["test.csv", "train.csv"]

    kaggle.files |= {"train.csv": "id,y\n1,1\n", "stores.csv": "store\n1\n"}
    assert "train.csv differs" in said(contest.cli(*DOWNLOAD), 2)
    assert (contest.folder / "input/train.csv").read_text() == "id,y\n1,0\n"
    assert inputs(contest) == ["test.csv", "train.csv"]


def test_a_refused_download_gives_kaggles_reason(contest, kaggle):
    kaggle.replies["DownloadDataFiles"] = {"code": 403, "message": "Accept the rules first"}
    assert "Accept the rules first" in said(contest.cli(*DOWNLOAD), 1)
    assert inputs(contest) == []


def test_without_an_account_the_cli_explains_how_to_sign_in(contest, kaggle, monkeypatch):
    monkeypatch.delenv("KAGGLE_KEY")
    assert "uthenticat" in said(contest.cli(*SCORES), 1)
    assert not kaggle.calls


def test_without_the_cli_the_message_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with pytest.raises(InputError, match="pip install kaggle"):
        call("--version")


def test_export_push_and_submit_a_kernel(trained, kaggle):
    said(trained.cli(*EXPORT))
    assert "not been pushed" in said(trained.cli("kaggle", "submit", "--kernel", "kernel"), 2)
    assert not kaggle.calls

    said(trained.cli("kaggle", "push"))
    [kernel] = kaggle.calls["SaveKernel"]
    assert kernel["text"] == (trained.folder / "kernel/kernel.py").read_text()
    assert kernel["isPrivate"] and not kernel.get("enableInternet")
    assert kernel["competitionDataSources"] == ["toy-cup"]

    said(trained.cli("kaggle", "submit", "--kernel", "kernel"))
    [entry] = kaggle.calls["CreateCodeSubmission"]
    assert (entry["kernelOwner"], entry["kernelSlug"], entry["kernelVersion"]) == ("ada", "toy-cup-foldstack", 1)
    assert "CV auc 0." in entry["submissionDescription"]


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ({"error": "Maximum batch session count reached"}, "Maximum batch"),
        ({"versionNumber": 1, "invalidCompetitionSources": ["toy-cup"]}, "not valid competition"),
    ],
)
def test_a_push_that_fails_with_exit_status_0_is_a_failure(contest, kaggle, reply, reason):
    said(contest.cli(*EXPORT))
    kaggle.replies["SaveKernel"] = reply
    assert reason in said(contest.cli("kaggle", "push"), 1)


def test_models_go_up_as_a_private_dataset_and_then_as_new_versions(trained, kaggle):
    said(trained.cli(*EXPORT, "--inference"))
    said(trained.cli("kaggle", "push"))
    [archive] = (trained.folder / "kernel/models").glob("*.bin")
    assert kaggle.uploads == [archive.read_bytes()]
    assert kaggle.calls["CreateDataset"][0]["isPrivate"]
    assert kaggle.calls["SaveKernel"][0]["datasetDataSources"] == ["ada/toy-cup-models"]

    kaggle.replies["CreateDatasetVersion"] = {"status": "Error", "error": "Quota exceeded"}
    assert "Quota exceeded" in said(trained.cli("kaggle", "push"), 1)
    del kaggle.replies["CreateDatasetVersion"]
    kaggle.replies["GetDatasetStatus"] = {"status": "FAILED"}
    assert "kernel was not pushed" in said(trained.cli("kaggle", "push"), 1)
    assert len(kaggle.calls["SaveKernel"]) == 1


def test_a_score_comes_back_to_status_the_report_and_mlflow(trained, kaggle, monkeypatch):
    monkeypatch.delenv("FOLDSTACK_MLFLOW")
    assert "No submissions yet" in said(trained.cli(*SCORES))
    said(trained.cli(*SUBMIT, "--message=-k $(first) try"))
    assert kaggle.uploads == [(trained.folder / "submissions/submission.csv").read_bytes()]
    record = json.loads((trained.folder / "submissions/submission.json").read_text())
    assert kaggle.submissions[0]["description"].startswith(f"-k $(first) try CV auc {record['cv_score']:.5f}")

    scored = kaggle.submissions[0] | {"status": "COMPLETE", "publicScore": "0.81234"}
    failed_again = kaggle.submissions[0] | {"status": "ERROR", "date": "2027-01-03T10:00:00Z"}
    teammate = {"fileName": "theirs.csv", "status": "COMPLETE", "publicScore": "0.7", "date": "2027-01-01T10:00:00Z"}
    kaggle.submissions = [failed_again, scored, teammate]
    listing = said(trained.cli(*SCORES))
    assert all(word in listing for word in ("0.81234", "theirs.csv", "error", f"{record['cv_score']:.5f}"))
    assert "0.81234" in said(trained.cli("status"))
    assert "0.81234" in (trained.folder / "submissions/report.html").read_text()
    with closing(sqlite3.connect(trained.folder / "mlflow.db")) as database:
        assert database.execute("select 1 from metrics where value = 0.81234").fetchall()


@pytest.mark.parametrize(
    ("replies", "reason"),
    [
        ({"CreateSubmission": {"message": "Submissions are closed"}}, "Submissions are closed"),
        ({"CreateSubmission": {"code": 400, "message": "Daily allowance used"}}, "Daily allowance used"),
        ({"upload": 403}, "Could not submit"),
    ],
)
def test_a_refused_submission_is_a_failure(trained, kaggle, replies, reason):
    kaggle.replies = replies
    assert reason in said(trained.cli(*SUBMIT), 1)


def test_an_edited_submission_is_not_sent_under_the_stacks_score(trained, kaggle):
    with (trained.folder / "submissions/submission.csv").open("a") as file:
        file.write("999,0.5\n")
    assert "not the file that the stack wrote" in said(trained.cli(*SUBMIT), 2)
    assert not kaggle.calls
