"""The last stage: from the saved predictions to the submission."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from foldstack import __version__
from foldstack.commands.reporting import Reporter
from foldstack.competition.competition import Competition
from foldstack.competition.loading import load_competition
from foldstack.competition.submission import csv_bytes
from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.files import digest, file_digest, locked, read_record, stamp, write_bytes
from foldstack.core.folder import Folder
from foldstack.core.packing import pack
from foldstack.core.provenance import git_commit, now
from foldstack.core.scripts import LAST_STAGE, NUMBERED, read_script, stage, stage_script
from foldstack.folds.fold_file import ensure_folds
from foldstack.folds.folds import Folds
from foldstack.stacking.allowance import BOOSTER, Allowance
from foldstack.stacking.fitted import FittedStack
from foldstack.stacking.judging import Judge
from foldstack.stacking.nesting import Stacker
from foldstack.stacking.planning import booster_fits, finishing_seconds, suited_space
from foldstack.stacking.space import Space
from foldstack.stacking.submissions import final_table, save_submission, submission_id
from foldstack.stacking.summary import models_table, summarise, verdict
from foldstack.store.predictions import Predictions, read_predictions, write_rows
from foldstack.store.results import Result, current_results

Postprocess = Callable[..., pd.DataFrame]


@dataclass(frozen=True)
class Request:
    """The arguments of `stack`."""

    space: dict[str, Any] | None = None
    trials: int = 10
    postprocess: Postprocess | None = None
    folder: object = None

    def __post_init__(self) -> None:
        if not isinstance(self.trials, int) or self.trials < 0:
            raise InputError(f"The stack's trials must be a whole number from 0, not {self.trials!r}.")
        if not (self.postprocess is None or callable(self.postprocess)):
            raise InputError("The stack's postprocess must be a function from the submission table to a table.")


@stage
def stack(
    space: dict[str, Any] | None = None,
    trials: int = Request.trials,
    postprocess: Postprocess | None = None,
    folder: str | Path | Folder | None = None,
) -> dict[str, Any]:
    """Stack every saved prediction, write the submission and return its record. The default space is the script's."""
    request = Request(space, trials, postprocess)
    competition = load_competition(folder)
    folds = ensure_folds(competition)
    with Reporter(competition.folder) as reporter:
        reporter.start_tracking()
        with locked(competition.folder.oof / ".stack.lock"):
            record = _submit(competition, folds, current_results(competition, folds), request)
        reporter.finish(competition, folds)
    return record


def last_stage(
    competition: Competition, folds: Folds, deadline: float | None = None, cut: Sequence[str] = ()
) -> dict[str, Any]:
    """The stack as its script asks for it, unless the submission is current.

    `deadline` is a time.monotonic(). To repeat a run that had one, give its record's `cut` instead.
    """
    folder = competition.folder
    with locked(folder.oof / ".stack.lock"):
        results = current_results(competition, folds)
        fingerprint = _fingerprint(competition, folds, results)
        record = _current_record(folder, fingerprint)
        if record and (deadline is not None or record["cut"] == list(cut)):
            say(f"{verdict(record)}\nNothing has changed since {folder.submission} was written.")
            return record
        return _submit(competition, folds, results, _script_request(folder), deadline, cut, fingerprint)


def _submit(
    competition: Competition,
    folds: Folds,
    results: list[Result],
    request: Request,
    deadline: float | None = None,
    cut: Sequence[str] = (),
    fingerprint: str | None = None,
) -> dict[str, Any]:
    started, folder = time.monotonic(), competition.folder
    space = Space.checked(_script_request(folder).space or {} if request.space is None else request.space)
    saved = _read_some(competition, folds, results)
    if deadline is not None:
        cut = [] if booster_fits(competition, len(saved.names), deadline) else [BOOSTER]
        deadline -= finishing_seconds(competition, len(saved.names))
    allowance = Allowance(suited_space(space, competition), request.trials, deadline, cut)
    judge = Judge(competition, folds)
    with threadpool_limits(1, "blas"):  # the matrices are small, and the bytes must not depend on the cores
        stacker = Stacker(competition, folds, saved.oof, allowance)
        choice, nested = stacker.final(), stacker.nested_predictions()
        used = (name for name, usage in zip(saved.names, choice.blend.usage, strict=True) if usage)
        needs = {name: (saved.records[name] or {}).get("fingerprint") for name in used}
        decision = judge.decision(nested, np.flatnonzero(folds.scored))
        fitted = FittedStack(
            saved.names, needs, stacker.scale, choice.blend, stacker.passthrough, decision, request.postprocess
        )
        blended = fitted.predict(dict(zip(saved.names, saved.test, strict=True)), competition.test)
        content = csv_bytes(final_table(competition, fitted, blended, competition.test))
        record = summarise(judge, saved, choice, nested)
    record |= {
        "decision": decision.describe(),
        "cut": allowance.cut,
        "seconds": round(time.monotonic() - started, 2),
        "created": now(),
        "commit": git_commit(folder.root),
        "fingerprint": fingerprint,
        "id": submission_id(content),
    }
    folder.submission_record.unlink(missing_ok=True)  # so that a crash from here on never looks current
    write_bytes(folder.fitted_stack, pack(fitted))
    write_rows(folder.stack_oof, competition, competition.train_ids, nested)
    save_submission(folder, content, record)
    say(f"{models_table(record, saved)}\n{verdict(record)}\nWrote {folder.submission}")
    return record


def _read_some(competition: Competition, folds: Folds, results: list[Result]) -> Predictions:
    saved = read_predictions(competition, folds, results)
    if not saved.names:
        reasons = "".join(f" Left out {name}: {reason}." for name, reason in saved.left_out.items())
        raise InputError(
            f"There is nothing to stack in {competition.folder.oof}.{reasons} Train a model with `foldstack run`."
        )
    return saved


def _script_request(folder: Folder) -> Request:
    script = stage_script(folder, LAST_STAGE)
    reading = read_script(folder, script)
    try:
        return Request(*reading.args, **reading.kwargs)
    except TypeError:
        raise InputError(f"{script.name} must call stack(space, trials=..., postprocess=...).") from None


def _fingerprint(competition: Competition, folds: Folds, results: list[Result]) -> str:
    folder = competition.folder
    modules = [path for path in sorted(folder.src.glob("*.py")) if not NUMBERED.fullmatch(path.name)]
    code = [file_digest(path) for path in (stage_script(folder, LAST_STAGE), *modules)]
    files = [
        (result.name, result.stale, [stamp(path) for path in sorted(result.path.glob("*.*"))]) for result in results
    ]
    settings = competition.stamp, competition.metric.key, competition.settings.exclude
    return digest(__version__, settings, folds.key, code, files)


def _current_record(folder: Folder, fingerprint: str) -> dict[str, Any] | None:
    try:
        record = read_record(folder.submission_record)
        intact = record.get("id") == file_digest(folder.submission) and folder.fitted_stack.exists()
    except (OSError, InputError):
        return None
    return record if intact and record.get("fingerprint") == fingerprint else None
