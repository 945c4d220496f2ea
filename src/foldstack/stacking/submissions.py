"""The submission's table, and the files that keep it and every one before it."""

import hashlib
import inspect
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.competition.submission import check_submission, submission_table
from foldstack.core.errors import InputError
from foldstack.core.files import write_bytes, write_record
from foldstack.core.folder import Folder
from foldstack.core.scripts import working_in
from foldstack.stacking.fitted import FittedStack


def final_table(
    competition: Competition, stack: FittedStack, blended: np.ndarray, rows: pd.DataFrame, ids: pd.Index | None = None
) -> pd.DataFrame:
    """After the decision rule and the competitor's function. Without ids, `rows` is test, and the sample is checked."""
    table = submission_table(competition, stack.decision.apply(blended), ids)
    if stack.postprocess:
        rows = rows.iloc[competition.sample.rows] if ids is None else rows.copy()
        with working_in(competition.folder):
            table = _postprocessed(stack.postprocess, table, rows.reset_index(drop=True))
    if ids is None:
        check_submission(competition, table)
    return table


def _postprocessed(function: Callable[..., pd.DataFrame], table: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    parameters = inspect.signature(function).parameters.values()
    required = [
        p for p in parameters if p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]
    changed = function(table, rows) if len(required) > 1 else function(table)
    if not isinstance(changed, pd.DataFrame):
        raise InputError(f"The postprocess function returned {type(changed).__name__}. End it with `return table`.")
    return changed


def submission_id(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]  # the same as its file's digest


def save_submission(folder: Folder, content: bytes, record: dict[str, Any]) -> None:
    """The history is written first and the record last, so that a crash loses nothing and is noticed."""
    if folder.submission.exists():
        _keep(folder, folder.submission.read_bytes())  # it may have been edited by hand
    write_record(folder.earlier_submissions / f"{_keep(folder, content)}.json", record)
    write_bytes(folder.submission, content)
    write_record(folder.submission_record, record)


def _keep(folder: Folder, content: bytes) -> str:
    """The name of its copy in the history."""
    name = submission_id(content)
    for copy in folder.earlier_submissions.glob(f"*-{name}.csv"):
        return copy.stem
    name = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{name}"
    write_bytes(folder.earlier_submissions / f"{name}.csv", content)
    return name
