"""The two things that can be compared, results and submissions: finding them by name, and scoring them."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from foldstack.core.errors import InputError, suggestion
from foldstack.core.folder import Folder
from foldstack.evaluation.paired import PairedTest, Scored
from foldstack.metrics.base import Submits
from foldstack.stacking.inputs import spaced_sample
from foldstack.stacking.scores import Scores
from foldstack.store.predictions import read_one
from foldstack.store.records import PREDICTION_FILES, RunRecord
from foldstack.store.results import OTHER_SETTINGS, Result, checksum, read_run_record, shared_inputs
from foldstack.store.submissions import (
    SubmissionRecord,
    find_submission,
    read_submission_record,
    submission_history,
    submission_names,
)

OOF_FILE = PREDICTION_FILES[0]
CURRENT_SUBMISSION = "submission"
RESULT_PREFIX, SUBMISSION_PREFIX = "oof/", "submissions/"
MAX_RULE_ROWS = 20_000  # for a decision rule that serves only the standard error


class NotComparable(InputError):
    """Its message says why, to follow "because"."""


@dataclass(frozen=True)
class Saved:
    """A result, in oof/ or its history, or a submission."""

    name: str  # as `find` takes it
    oof_path: Path | None
    record: RunRecord | SubmissionRecord | None  # None for external predictions

    @classmethod
    def of_result(cls, folder: Folder, name: str, directory: Path) -> "Saved":
        return cls(name, directory / OOF_FILE, read_run_record(folder, directory))

    @property
    def is_submission(self) -> bool:
        return isinstance(self.record, SubmissionRecord)

    def predictions(self, test: PairedTest) -> np.ndarray:
        """Out of fold, in the order of train. Raises NotComparable."""
        competition, record, path = test.competition, self.record, self.oof_path
        if path is None or (record and record.inputs is None):
            raise NotComparable("it is from an earlier version, which kept too little")
        present = shared_inputs(competition, test.folds).values
        for key in ("data", "folds"):
            if record and record.inputs and record.inputs.values.get(key) != present[key]:
                raise NotComparable(OTHER_SETTINGS[key])
        try:
            if record is None:
                return read_one(competition, test.folds, Result(self.name, path.parent, None))[0]
            expected = record.outputs.get(OOF_FILE) if isinstance(record, RunRecord) else None
            if expected and checksum(competition.folder, path) != expected:
                raise NotComparable(f"its {path.name} is damaged or was edited")
            # We wrote it for these very rows, so the join on ids, which costs more than the comparison, can be spared.
            table = pq.ParquetFile(path).read(list(competition.target.outputs))
            predictions = np.column_stack([table[name].to_numpy() for name in competition.target.outputs])
        except (OSError, KeyError, pa.ArrowException):
            raise NotComparable(f"its {path.name} is gone or damaged") from None
        except InputError as fault:
            raise NotComparable(str(fault).rstrip(".")) from None
        if len(predictions) != len(competition.y):
            raise NotComparable(f"its {path.name} was edited")
        return predictions

    def scored(self, test: PairedTest, fits_rule: bool = False, predictions: np.ndarray | None = None) -> Scored:
        """With `fits_rule`, labels come from a fitted decision rule, as in a submission's score."""
        competition, record = test.competition, self.record
        predictions = self.predictions(test) if predictions is None else predictions
        known = (
            (record.cv_score, record.fold_scores) if record and record.metric_key == competition.metric.key else None
        )
        if not fits_rule or competition.metric.submits is not Submits.LABELS:
            return test.scored(predictions, known)
        nested = Scores(competition, test.folds, predictions)
        if not (known and self.is_submission):
            known = nested.overall, nested.by_fold
        return test.scored(predictions, known, nested.fit_rule(spaced_sample(test.rows, MAX_RULE_ROWS)))


def find(folder: Folder, name: str) -> Saved:
    """A result's name, or a submission's name or id. NAME~1 is the one before it, and so on."""
    base, steps_back = _parse(name)
    results = {path.name for directory in (folder.oof, folder.history) for path in directory.glob("[!.]*/")}
    submissions = {CURRENT_SUBMISSION, *submission_names(folder)}
    if base in results and base in submissions:
        both = f"{RESULT_PREFIX}{name} or {SUBMISSION_PREFIX}{name}"
        raise InputError(f"{base!r} names both a result and a submission. Say which: {both}.")
    if (result := base.removeprefix(RESULT_PREFIX).rstrip("/")) in results:
        versions = [folder.oof / result, *earlier_results(folder, result)]
        _check_has(base, steps_back, len(versions) - 1, "result")
        if not versions[steps_back].is_dir():
            raise InputError(f"{result} has no result now. Train it, or give {base}~1 for the last that it had.")
        return Saved.of_result(folder, name, versions[steps_back])
    try:
        latest = _submission(folder, base.removeprefix(SUBMISSION_PREFIX))
    except InputError:
        hint = suggestion(base, results | submissions)
        raise InputError(
            f"{base!r} names no single result or submission.{hint} `foldstack status` lists them."
        ) from None
    if steps_back:
        earlier = _earlier_submissions(folder, latest)
        _check_has(base, steps_back, len(earlier), "submission")
        latest = _submission(folder, earlier[steps_back - 1])
    return Saved(name, latest.oof_path, latest.record)


def previous_name(name: str) -> str:
    base, steps_back = _parse(name)
    return f"{base}~{steps_back + 1}"


def earlier_results(folder: Folder, name: str) -> list[Path]:
    """Their folders in the history, the last to be replaced first."""
    return sorted((folder.history / name).glob("[!.]*/"), reverse=True)


def current_submission(folder: Folder) -> Saved | None:
    record = read_submission_record(folder.submission_record)
    return Saved(CURRENT_SUBMISSION, folder.stack_oof, record) if record else None


def _parse(name: str) -> tuple[str, int]:
    match = re.fullmatch(r"(.+)~(\d+)", name)
    return (match[1], int(match[2])) if match else (name, 0)


def _submission(folder: Folder, name: str) -> Saved:
    if name in (CURRENT_SUBMISSION, folder.submission.name) and (current := current_submission(folder)):
        return current
    found = find_submission(folder, name)
    return Saved(name, found.oof_path, found.record)


def _earlier_submissions(folder: Folder, submission: Saved) -> list[str]:
    """Their ids, the last to be made first."""
    assert isinstance(submission.record, SubmissionRecord)
    ids = [record.id for record in reversed(submission_history(folder).values())]
    return ids[ids.index(submission.record.id) + 1 :] if submission.record.id in ids else []


def _check_has(name: str, steps_back: int, earlier: int, kind: str) -> None:
    if steps_back and not earlier:
        raise InputError(f"{name} has no earlier {kind}. Name two things to compare.")
    if steps_back > earlier:
        raise InputError(f"There is no {name}~{steps_back}. The earliest {kind} is {name}~{earlier}.")
