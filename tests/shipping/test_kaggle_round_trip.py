"""The real CLI against a stand-in. Kaggle's live service is never called."""

import json
import sqlite3
import sys
from contextlib import closing

import pytest
from kaggle_stand_in import Dataset

from foldstack.commands.kaggle import kaggle as kaggle_command
from foldstack.core.errors import InputError
from foldstack.kaggle.client import call
from foldstack.kaggle.code_file import FIRST_LINE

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


def test_the_cli_beside_python_comes_first_and_an_old_or_missing_one_is_refused(tmp_path, monkeypatch):
    def install(folder, version):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "kaggle").write_text(f"#!/bin/sh\necho Kaggle API {version} {folder}\n")
        (tmp_path / folder / "kaggle").chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}/new:{tmp_path}/old")
    monkeypatch.setattr(sys, "executable", str(tmp_path / "venv/python"))
    monkeypatch.setattr("foldstack.kaggle.client.installed_version", lambda _: "2.2.5")
    with pytest.raises(InputError, match="pip install 'kaggle>="):
        call("--version")
    install("old", "1.7.4.5")
    with pytest.raises(InputError, match="old/kaggle is 1.7.4.5"):
        call("--version")
    install("new", "2.10.0")
    assert call("--version").endswith("new")
    install("venv", "2.2.5")
    assert call("--version").endswith("venv")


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


@pytest.fixture
def exported(trained, monkeypatch):
    """Exports an inference kernel, and returns a function that runs a verb in this process."""
    monkeypatch.setattr("foldstack.kaggle.push.POLL_SECONDS", 0)

    def command(verb, **options):
        if verb == "export":
            options |= {"competition": "toy-cup", "owner": "ada", "inference": True}
        kaggle_command(verb, trained.folder, **options)

    command("export")
    return command


OUTAGE = {"code": 503, "message": "Try later"}
EARLIER_MODELS = [f"models-{'0' * 16}.bin"]


def test_the_kernel_waits_for_the_new_version_of_its_models_through_failed_polls(trained, exported, kaggle):
    [archive] = (trained.folder / "kernel/models").glob("*.bin")
    kaggle.datasets["toy-cup-models"] = Dataset(EARLIER_MODELS)
    kaggle.kernels["toy-cup-inference"] = {"text": f"{FIRST_LINE}\nof last week", "isPrivate": True}
    kaggle.replies = {"GetDatasetMetadata": [OUTAGE], "GetDatasetStatus": [None, OUTAGE]}
    exported("push")
    assert [kernel["mounted"] for kernel in kaggle.calls["SaveKernel"]] == [[archive.name]]
    assert "CreateDataset" not in kaggle.calls


@pytest.mark.parametrize(
    ("replies", "reason"),
    [
        ({"CreateDatasetVersion": {"status": "Error", "error": "Quota exceeded"}}, "Quota exceeded"),
        ({"GetDatasetStatus": [None, {"status": "FAILED"}]}, "kernel was not pushed"),
        ({"GetKernel": OUTAGE}, "Try later"),
    ],
)
def test_the_kernel_is_not_pushed_after_a_failure(exported, kaggle, replies, reason):
    kaggle.datasets["toy-cup-models"], kaggle.replies = Dataset(EARLIER_MODELS), replies
    with pytest.raises(SystemExit, match=reason):
        exported("push")
    assert not kaggle.kernels


def test_nothing_public_or_of_someone_elses_making_is_written_over(trained, exported, kaggle):
    for kernel, dataset, reason in [
        ({"text": "print('mine')", "isPrivate": True}, None, "did not create"),
        ({"text": FIRST_LINE, "isPrivate": False}, None, "made public"),
        (None, Dataset([*EARLIER_MODELS, "weights.pt"]), "did not upload"),
        (None, Dataset(EARLIER_MODELS, is_private=False), "is public"),
    ]:
        kaggle.kernels = {"toy-cup-inference": kernel} if kernel else {}
        kaggle.datasets = {"toy-cup-models": dataset} if dataset else {}
        with pytest.raises(InputError, match=f"{reason}.* --name"):
            exported("push")
        assert not kaggle.uploads and "SaveKernel" not in kaggle.calls

    exported("export", name="second")  # as the refusals advise
    exported("push")
    [archive] = (trained.folder / "kernel/models").glob("*.bin")
    assert kaggle.uploads == [archive.read_bytes()] and kaggle.datasets["second-models"].is_private
    assert kaggle.kernels["second-inference"]["datasetDataSources"] == ["ada/second-models"]
    assert kaggle.kernels["second-inference"]["text"].startswith(FIRST_LINE)


def test_a_named_submission_is_sent_whatever_came_after_it(trained, kaggle):
    said(trained.cli("stack", "--name", "first"))
    submission = trained.folder / "submissions/submission.csv"
    named = submission.read_bytes()
    submission.write_text("id,y\n")
    said(trained.cli(*SUBMIT, "--name", "first"))
    assert kaggle.uploads == [named]
    assert kaggle.submissions[0]["description"].startswith("first CV auc")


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
    for stray in ("._copied-from-a-mac.json", "damaged.json"):
        (trained.folder / "submissions/history" / stray).write_text("{")
    listing = said(trained.cli(*SCORES))
    assert all(word in listing for word in ("0.81234", "theirs.csv", "error", f"{record['cv_score']:.5f}"))
    assert "0.81234" in said(trained.cli("status"))
    assert "0.81234" in (trained.folder / "submissions/report.html").read_text()
    with closing(sqlite3.connect(trained.folder / "mlflow.db", timeout=120)) as database:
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
