"""Uploading an exported kernel, and before it the models that it reads."""

import json
import re
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.files import read_record, write_record
from foldstack.kaggle.client import KaggleError, NotFoundError, call, call_for_json
from foldstack.kaggle.code_file import FIRST_LINE
from foldstack.kaggle.export import ARCHIVE_NAME, DATASET_SUBTITLE, ExportFolder
from foldstack.kaggle.submitting import submit

T = TypeVar("T")

PUSHED = r"^Kernel version (\d+ )?successfully pushed"
POLL_SECONDS = 5
DATASET_TIMEOUT = 1800  # seconds for Kaggle to process an upload
LOOKUP_ATTEMPTS = 3
MAX_FAILED_POLLS = 12  # in a row; a new dataset may not be found at first
PUSH_AGAIN = "The kernel was not pushed. Push again."
RENAME_ADVICE = "Nothing was uploaded. Export again with another name, such as --name my-second-try, and push that."


@dataclass(frozen=True)
class _DatasetState:
    status: str
    version: int


def push(export: ExportFolder) -> None:
    """Upload the export and start its kernel. What Kaggle already has under these names must be foldstack's own."""
    record = export.read_record()
    _check_kernel_is_ours(read_record(export.metadata))
    if export.dataset_metadata.exists():
        _push_dataset(export)
    output = call("kernels", "push", f"--path={export.root}", success=PUSHED)
    say(output)
    version = re.findall(PUSHED, output, re.MULTILINE)[0]
    if version:
        write_record(export.record, record | {"version": int(version)})
        path = shlex.quote(str(export.root))
        say(f"In a code competition, once it has run: foldstack kaggle submit --kernel {path}")


def submit_kernel(export: ExportFolder, note: str) -> None:
    """Submit the version that was last pushed to a code competition."""
    record = export.read_record()
    if record["version"] is None:
        raise InputError(
            f"The kernel in {export.root} has not been pushed since its export. Run `foldstack kaggle push`."
        )
    kernel = read_record(export.metadata)["id"]
    source = [f"--kernel={kernel}", f"--version={record['version']}", "--file=submission.csv"]
    submit(record["competition"], record["submission"], note, source)


def _check_kernel_is_ours(metadata: dict[str, Any]) -> None:
    kernel = metadata["id"]
    existing = _look_up(_fetch_kernel, kernel)
    if existing is None:
        return
    code, is_private = existing
    if not code.startswith(FIRST_LINE):
        raise InputError(f"Kaggle has a kernel {kernel} that foldstack did not create. {RENAME_ADVICE}")
    if metadata.get("is_private", True) and not is_private:
        raise InputError(f"The kernel {kernel} has been made public, and this export is private. {RENAME_ADVICE}")


def _check_dataset_is_ours(dataset: str, info: dict[str, Any]) -> None:
    """A new version replaces the dataset's files, and is as public as the dataset."""
    files = _look_up(_file_names, dataset) or []
    # A dataset whose first upload failed has no files to tell by.
    is_ours = all(map(ARCHIVE_NAME.fullmatch, files)) if files else info.get("subtitle") == DATASET_SUBTITLE
    if not is_ours:
        raise InputError(f"Kaggle has a dataset {dataset} with files that foldstack did not upload. {RENAME_ADVICE}")
    if not info.get("isPrivate"):
        raise InputError(f"The dataset {dataset} is public, and the models hold training data. {RENAME_ADVICE}")


def _push_dataset(export: ExportFolder) -> None:
    dataset = read_record(export.dataset_metadata)["id"]
    info = _look_up(_fetch_dataset_info, dataset)
    before = None
    if info is not None:
        _check_dataset_is_ours(dataset, info)
        before = _look_up(_dataset_state, dataset)
    say(f"Uploading the models as the private dataset {dataset}.")
    verb = ["create"] if info is None else ["version", "--message=foldstack models"]
    call("datasets", *verb, f"--path={export.dataset}", "--quiet", success="is being created")
    _wait_for_new_version(dataset, before or _DatasetState("absent", -1), {path.name for path in export.archives()})


def _wait_for_new_version(dataset: str, before: _DatasetState, files: set[str]) -> None:
    """For a while after an upload, Kaggle still describes the previous version, which a kernel would then get."""
    deadline = time.monotonic() + DATASET_TIMEOUT
    failed_polls = 0
    while time.monotonic() < deadline:
        try:
            state = _dataset_state(dataset)
            if state.status == "ready" and state.version > before.version and files <= set(_file_names(dataset)):
                return
        except KaggleError:
            failed_polls += 1
            if failed_polls == MAX_FAILED_POLLS:
                raise
        else:
            failed_polls = 0
            if state.status in ("failed", "deleted") and state != before:
                raise KaggleError(f"{dataset} is {state.status} on Kaggle, so the kernel was not pushed. Push again.")
        time.sleep(POLL_SECONDS)
    raise KaggleError(f"Kaggle has not finished processing {dataset}. {PUSH_AGAIN}")


def _look_up(fetch: Callable[[str], T], name: str) -> T | None:
    """None only when Kaggle says that there is no such thing. No answer is an error, not an absence."""
    attempts = 0
    while True:
        try:
            return fetch(name)
        except NotFoundError:
            return None
        except KaggleError:
            attempts += 1
            if attempts == LOOKUP_ATTEMPTS:
                raise
        time.sleep(POLL_SECONDS)


def _fetch_kernel(kernel: str) -> tuple[str, bool]:
    """Its code, and whether it is private."""
    with TemporaryDirectory() as directory:
        call("kernels", "pull", kernel, f"--path={directory}", "--metadata", success="downloaded to")
        metadata = json.loads(Path(directory, "kernel-metadata.json").read_bytes())
        return Path(directory, metadata["code_file"]).read_text(encoding="utf-8"), bool(metadata["is_private"])


def _fetch_dataset_info(dataset: str) -> dict[str, Any]:
    with TemporaryDirectory() as directory:
        call("datasets", "metadata", dataset, f"--path={directory}", success="^Downloaded metadata")
        content = json.loads(Path(directory, "dataset-metadata.json").read_bytes())
    info: dict[str, Any] = content.get("info", content)
    return info


def _dataset_state(dataset: str) -> _DatasetState:
    answer = call_for_json("datasets", "status", dataset)
    return _DatasetState(answer["status"], answer["current_version_number"] or 0)


def _file_names(dataset: str) -> list[str]:
    return [file["name"] for file in call_for_json("datasets", "files", dataset, when_empty="No files found")]
