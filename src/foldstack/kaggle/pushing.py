"""Uploading an exported kernel, and before it the models that it reads."""

import re
import shlex
import time

from foldstack.core.console import say
from foldstack.core.files import read_record, write_record
from foldstack.kaggle.client import KaggleFailure, call
from foldstack.kaggle.layout import Export

PUSHED = r"^Kernel version (\d+ )?successfully pushed"
PATIENCE, PAUSE = 1800, 5  # seconds, while Kaggle processes a dataset


def push(out: Export) -> None:
    record = out.read()
    if out.dataset_metadata.exists():
        _push_dataset(out)
    said = call("kernels", "push", f"--path={out.root}", success=PUSHED)
    say(said)
    if version := re.findall(PUSHED, said, re.MULTILINE)[0]:
        write_record(out.record, record | {"version": int(version)})
        say(f"In a code competition, once it has run: foldstack kaggle submit --kernel {shlex.quote(str(out.root))}")


def _push_dataset(out: Export) -> None:
    dataset = read_record(out.dataset_metadata)["id"]
    say(f"Uploading the models as the private dataset {dataset}.")
    verb = ("version", "--message=foldstack models") if _exists(dataset) else ("create",)
    call("datasets", *verb, f"--path={out.dataset}", "--quiet", success="is being created")
    # A kernel that is pushed sooner starts without the dataset, or with its earlier version.
    deadline = time.monotonic() + PATIENCE
    while (status := _status(dataset)) != "ready":
        if status in {"failed", "deleted"} or time.monotonic() > deadline:
            raise KaggleFailure(f"Kaggle reports {dataset} as {status}, so the kernel was not pushed. Push again.")
        time.sleep(PAUSE)


def _status(dataset: str) -> str:
    return call("datasets", "status", dataset)


def _exists(dataset: str) -> bool:
    try:
        _status(dataset)
    except KaggleFailure:  # any other cause shows again when the dataset is created
        return False
    return True
