"""Submitting, and reading the leaderboard's scores back. A tag in the message ties the two together."""

import json
import re
from typing import Any

from foldstack.core.console import format_score, say, table
from foldstack.core.errors import InputError
from foldstack.core.files import file_digest, read_record, write_record
from foldstack.core.folder import Folder
from foldstack.kaggle.client import call
from foldstack.kaggle.layout import Export

TAG = re.compile(r"\[foldstack (\w+)\]")
ACCEPTED = r"^(Submission ref: \d|Successfully submitted)"
PAGE_SIZE = 200  # the most that Kaggle lists at once


def current_submission(folder: Folder) -> dict[str, Any]:
    if not folder.submission_record.exists():
        raise InputError(f"{folder.submissions} holds no submission yet. Make one with `foldstack run`.")
    record = read_record(folder.submission_record)
    return {key: record[key] for key in ("id", "metric", "cv_score")}


def submit_file(folder: Folder, competition: str, note: str) -> None:
    submission = current_submission(folder)
    if not folder.submission.exists() or not file_digest(folder.submission).startswith(submission["id"]):
        raise InputError(
            f"{folder.submission} is not the file that the stack wrote, so the CV score is not its own. "
            "Restore it with `foldstack stack`, or send your own file with `kaggle competitions submit`."
        )
    _submit(competition, _message(submission, note), f"--file={folder.submission}")


def submit_kernel(out: Export, note: str) -> None:
    record = out.read()
    if record["version"] is None:
        raise InputError(f"The kernel in {out.root} has not been pushed since its export. Run `foldstack kaggle push`.")
    source = f"--kernel={read_record(out.metadata)['id']}", f"--version={record['version']}", "--file=submission.csv"
    _submit(record["competition"], _message(record["submission"], note), *source)


def _message(submission: dict[str, Any] | None, note: str) -> str:
    if submission is None:
        return note or "foldstack"
    score = format_score(submission["cv_score"])
    return f"{note} CV {submission['metric']} {score} [foldstack {submission['id']}]".strip()


def _submit(competition: str, message: str, *source: str) -> None:
    call("competitions", "submit", competition, *source, f"--message={message}", "--quiet", success=ACCEPTED)
    say(f"Submitted to {competition}: {message}")
    say(f"For its score: foldstack kaggle scores --competition {competition}")


def fetch_scores(folder: Folder, competition: str) -> bool:
    """Print Kaggle's list beside the CV scores, and save it. True when any of it is this folder's."""
    cv_scores = {
        record["id"]: record["cv_score"] for record in map(read_record, folder.earlier_submissions.glob("*.json"))
    }
    scores = read_record(folder.leaderboard)["scores"] if folder.leaderboard.exists() else {}
    rows = []
    for entry in sorted(_listed(competition), key=lambda entry: entry["date"] or ""):
        tag = TAG.search(entry["description"] or "")
        name = tag[1] if tag else entry["fileName"]
        cv_score, public, private = cv_scores.get(name), _number(entry["publicScore"]), _number(entry["privateScore"])
        # A resubmission that failed or is still waiting does not erase the score that the file already has.
        if cv_score is not None and (public is not None or private is not None):
            scores[name] = {"public": public, "private": private}
        shown = ["" if score is None else format_score(score) for score in (cv_score, public, private)]
        rows.append([name, (entry["date"] or "")[:16], entry["status"].rpartition(".")[2].lower(), *shown])
    say(table(["submission", "date", "status", "CV", "public", "private"], rows) if rows else "No submissions yet.")
    if scores:
        write_record(folder.leaderboard, {"scores": scores})
    return bool(scores)


def _listed(competition: str) -> list[dict[str, Any]]:
    options = "--format=json", f"--page-size={PAGE_SIZE}"
    said = call("competitions", "submissions", competition, *options, success=r"^(\[$|No submissions found)")
    return json.loads(said[found.start() :]) if (found := re.search(r"^\[$", said, re.MULTILINE)) else []


def _number(score: str | None) -> float | None:
    return float(score) if score else None
