"""submission.json, and the history that keeps every submission. Standard library only."""

import time
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from foldstack.core.errors import InputError, suggestion
from foldstack.core.files import bytes_digest, read_record, read_record_or_empty, write_bytes, write_record
from foldstack.core.fingerprint import SCRIPT, Fingerprint, is_code
from foldstack.core.folder import LAST_STAGE, Folder
from foldstack.core.provenance import timestamp

MIN_ID_LENGTH = 4


@dataclass(frozen=True, kw_only=True)
class SubmissionRecord:
    """How good a submission is and what it is made of. The fields are the keys of submission.json."""

    cv_score: float  # nested
    fold_scores: list[float]
    metric: str
    metric_key: str | None = None  # as in a result's record
    greater_is_better: bool
    models: list[str]  # all that were stacked, whatever their weight
    method: str  # the meta-model's name
    parameters: dict[str, Any]  # its settings
    weights: dict[str, float]  # each model's share
    model_scores: dict[str, float]  # with a fitted decision rule, like the stack's
    best_single: str
    gain: float  # over the best single model; positive is better under any metric
    gain_error: float | None  # its standard error over the folds
    left_out: dict[str, str] = field(default_factory=dict)  # the reason, by name
    suspicious: list[str] = field(default_factory=list)  # stacked although they score implausibly well
    unknown_folds: list[str] = field(default_factory=list)  # external, and not known to be made on our folds
    unscored: dict[str, float] = field(default_factory=dict)  # submissions blended in after scoring, with their shares
    tuned: list[str] = field(default_factory=list)
    trials: list[dict[str, Any]] = field(default_factory=list)
    decision: str  # the decision rule, in words
    cut: list[str] = field(default_factory=list)  # what a budget left out
    seconds: float
    created: str
    commit: str | None = None
    id: str  # the digest of submission.csv
    fingerprint: str | None = None  # the key of `inputs`, except in format 1
    inputs: Fingerprint | None = None  # None where it is unknown, as in format 1

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "SubmissionRecord":
        """Raises TypeError if it is not whole. Unknown keys are ignored."""
        values = {each.name: stored[each.name] for each in fields(cls) if each.name in stored}
        if values.get("inputs") is not None:
            values["inputs"] = Fingerprint(**values["inputs"])
        return cls(**values)

    @classmethod
    def read(cls, path: Path) -> "SubmissionRecord":
        """Raises OSError if the file is missing, and InputError if it is damaged."""
        try:
            return cls.from_dict(read_record(path))
        except TypeError:
            raise InputError(f"{path} is not a whole record. Delete it, and run `foldstack stack`.") from None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def read_submission_record(path: Path) -> SubmissionRecord | None:
    """None if it is missing or damaged."""
    try:
        return SubmissionRecord.read(path)
    except (OSError, InputError):
        return None


def submission_history(folder: Folder) -> dict[Path, SubmissionRecord]:
    """Every submission's record by its path, oldest first. A damaged one is left out."""
    paths = sorted(folder.earlier_submissions.glob("[!.]*.json"))
    records = {path: record for path in paths if (record := read_submission_record(path))}
    # `created` has whole seconds, so the file's own time breaks a tie.
    in_order = sorted(records, key=lambda path: (timestamp(records[path].created), path.stat().st_mtime_ns))
    return {path: records[path] for path in in_order}


def is_stack_script_unchanged(folder: Folder) -> bool:
    """Whether the submission was made by a script, and that script and its imports are still as they were."""
    files = (read_record_or_empty(folder.submission_record).get("inputs") or {}).get("files", {})
    code = Fingerprint(files={name: content for name, content in files.items() if is_code(name)})
    return SCRIPT + LAST_STAGE in code.files and code.first_change(folder, Fingerprint()) is None


def save_submission(folder: Folder, content: bytes, record: SubmissionRecord) -> None:
    """The history is written first and the record last, so that a crash loses nothing and is noticed."""
    if folder.submission.exists():
        _copy_to_history(folder, folder.submission.read_bytes())  # it may have been edited by hand
    write_record(_copy_to_history(folder, content).with_suffix(".json"), record.to_dict())
    write_bytes(folder.submission, content)
    write_record(folder.submission_record, record.to_dict())


@dataclass(frozen=True)
class SavedSubmission:
    record: SubmissionRecord
    path: Path  # of its CSV file
    snapshot: Path | None  # None if it is older than snapshots

    @property
    def oof_path(self) -> Path | None:
        """Its nested out-of-fold predictions."""
        return Folder(self.snapshot).stack_oof if self.snapshot else None


def submission_names(folder: Folder) -> dict[str, str]:
    """The id of each named submission."""
    records = {
        path.name: read_record_or_empty(Folder(path).submission_record)
        for path in folder.named_submissions.glob("[!.]*")
    }
    return {name: record["id"] for name, record in sorted(records.items()) if "id" in record}


def find_submission(folder: Folder, name: str) -> SavedSubmission:
    """By its name, its file in the history, or the beginning of its id."""
    names = submission_names(folder)
    if name in names:
        named = Folder(folder.named_submissions / name)
        return SavedSubmission(SubmissionRecord.read(named.submission_record), named.submission, named.root)
    stem = Path(name).name.removesuffix(".csv")
    found = [
        path
        for path in sorted(folder.earlier_submissions.glob("[!.]*.json"))
        if stem == path.stem or (len(stem) >= MIN_ID_LENGTH and path.stem.rpartition("-")[2].startswith(stem))
    ]
    if len(found) != 1:
        fault = f"{name!r} begins the ids of several submissions." if found else f"There is no submission {name!r}."
        raise InputError(f"{fault}{suggestion(name, names)} `foldstack status` lists their names and ids.")
    snapshot = found[0].with_suffix("")
    record = SubmissionRecord.read(found[0])
    return SavedSubmission(record, found[0].with_suffix(".csv"), snapshot if snapshot.is_dir() else None)


def history_file(folder: Folder, submission_id: str) -> Path | None:
    return next(folder.earlier_submissions.glob(f"*-{submission_id}.csv"), None)


def _copy_to_history(folder: Folder, content: bytes) -> Path:
    """The path of the copy, which is made only once."""
    submission_id = bytes_digest(content)
    copy = history_file(folder, submission_id)
    if copy is None:
        copy = folder.earlier_submissions / f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{submission_id}.csv"
        write_bytes(copy, content)
    return copy
