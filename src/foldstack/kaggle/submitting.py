"""Submitting, and reading the leaderboard's scores back. A tag in the message ties the two together."""

import re
from typing import Any

from foldstack.core.console import format_score, say, table
from foldstack.core.errors import InputError
from foldstack.core.files import file_digest, read_record, write_record
from foldstack.core.folder import Folder
from foldstack.kaggle.client import call, call_for_json
from foldstack.store.submissions import find_submission, submission_history

TAG = re.compile(r"\[foldstack (\w+)\]")
ACCEPTED = r"^(Submission ref: \d|Successfully submitted)"
PAGE_SIZE = 200  # the most that Kaggle lists at once


def current_submission(folder: Folder) -> dict[str, Any]:
    if not folder.submission_record.exists():
        raise InputError(f"{folder.submissions} holds no submission yet. Make one with `foldstack run`.")
    record = read_record(folder.submission_record)
    return {key: record[key] for key in ("id", "metric", "cv_score")}


def submit_file(folder: Folder, competition: str, note: str, name: str | None = None) -> None:
    """Submit submissions/submission.csv, or an earlier submission by its name or id."""
    saved = find_submission(folder, name) if name else None
    submission, path = (
        (saved.record.to_dict(), saved.path) if saved else (current_submission(folder), folder.submission)
    )
    if not path.exists() or not file_digest(path).startswith(submission["id"]):
        raise InputError(
            f"{path} is not the file that the stack wrote, so the CV score is not its own. "
            "Restore it with `foldstack stack`, or send your own file with `kaggle competitions submit`."
        )
    submit(competition, submission, note or name or "", [f"--file={path}"])


def submit(competition: str, submission: dict[str, Any] | None, note: str, source: list[str]) -> None:
    """Submit with the CV score and the submission's id in the message.

    Args:
        competition: its slug.
        submission: from `current_submission`, or None if there is no local one.
        note: the competitor's own words.
        source: the CLI's options that name the file or the kernel.
    """
    message = note or "foldstack"
    if submission is not None:
        score = format_score(submission["cv_score"])
        message = f"{note} CV {submission['metric']} {score} [foldstack {submission['id']}]".strip()
    call("competitions", "submit", competition, *source, f"--message={message}", "--quiet", success=ACCEPTED)
    say(f"Submitted to {competition}: {message}")
    say(f"For its score: foldstack kaggle scores --competition {competition}")


def fetch_scores(folder: Folder, competition: str) -> bool:
    """Print Kaggle's list beside the CV scores, and save it. True when any of it is this folder's."""
    cv_scores = {record.id: record.cv_score for record in submission_history(folder).values()}
    scores = read_record(folder.leaderboard)["scores"] if folder.leaderboard.exists() else {}
    rows = []
    for entry in _list_submissions(competition):
        tag = TAG.search(entry["description"] or "")
        name = tag[1] if tag else entry["fileName"]
        public, private = _number(entry["publicScore"]), _number(entry["privateScore"])
        # A resubmission that failed or is still waiting does not erase the score that the file already has.
        if name in cv_scores and (public is not None or private is not None):
            scores[name] = {"public": public, "private": private}
        date = (entry["date"] or "")[: len("YYYY-MM-DD hh:mm")]
        status = entry["status"].removeprefix("SubmissionStatus.").lower()
        cells = ["" if score is None else format_score(score) for score in (cv_scores.get(name), public, private)]
        rows.append([name, date, status, *cells])
    say(table(["submission", "date", "status", "CV", "public", "private"], rows) if rows else "No submissions yet.")
    if scores:
        write_record(folder.leaderboard, {"scores": scores})
    return bool(scores)


def _list_submissions(competition: str) -> list[dict[str, Any]]:
    """The oldest first."""
    arguments = "competitions", "submissions", competition, f"--page-size={PAGE_SIZE}"
    entries = call_for_json(*arguments, when_empty="No submissions found")
    return sorted(entries, key=lambda entry: entry["date"] or "")


def _number(score: str | None) -> float | None:
    return float(score) if score else None
