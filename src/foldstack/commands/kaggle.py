"""`foldstack kaggle`: download, export, push, submit and scores."""

import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from foldstack.commands.report import report
from foldstack.competition.loading import load_competition
from foldstack.competition.settings import read_settings
from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.folder import Folder
from foldstack.core.scripts import find_folder
from foldstack.io.discovery import has_inputs
from foldstack.kaggle.client import KaggleFailure
from foldstack.kaggle.download import download
from foldstack.kaggle.export import export
from foldstack.kaggle.layout import Export
from foldstack.kaggle.pushing import push
from foldstack.kaggle.runtime import Job
from foldstack.kaggle.submitting import fetch_scores, submit_file, submit_kernel
from foldstack.store.results import list_results
from foldstack.training.portfolio import Portfolio


def kaggle(verb: str, folder: str | None = None, **options: Any) -> None:
    verbs: dict[str, Callable[..., None]]
    verbs = {"download": download, "export": _export, "push": _push, "submit": _submit, "scores": _scores}
    try:
        verbs[verb](find_folder(folder), **options)
    except KaggleFailure as failure:
        sys.exit(f"error: {failure}")


def _export(
    folder: Folder,
    competition: str,
    owner: str,
    out: str | None = None,
    inference: bool = False,
    budget: float | None = None,
    models: list[str] | None = None,
    device: str = "cpu",
    datasets: Sequence[str] = (),
) -> None:
    options = [f"--budget={budget}"] if budget else []
    options += ["--device=cuda"] if device == "cuda" else []
    options += ["--models", *models] if models else []
    if inference and options:
        raise InputError("--inference trains nothing. Leave out --budget, --models and --device.")
    # Whatever would stop the run on Kaggle should stop the export, where it is quick to mend.
    scripts, settings = Portfolio(folder, models), read_settings(folder)
    if has_inputs(folder):
        load_competition(folder)
    elif settings.metric is None:
        say(f"{folder.settings} names no metric, so the kernel will stop unless the sample submission decides it.")
    for file in (settings.extra, settings.folds):
        if isinstance(file, str) and not datasets:
            say(f"A kernel carries no data. Unless {file} is the competition's own, attach it with --datasets.")
    elsewhere = {result.name for result in list_results(folder, None, None) if result.record is None}
    if not inference and (missed := sorted(elsewhere - {*settings.exclude, *scripts.others})):
        say(f"A kernel carries no saved predictions, so its stack will lack {', '.join(missed)}.")

    kernel = _kernel(folder, out)
    export(folder, kernel, owner, Job(competition, tuple(options), tuple(datasets)), inference)
    say(f"To upload and run it: foldstack kaggle push {shlex.quote(str(kernel.root))}")


def _push(folder: Folder, kernel: str | None = None) -> None:
    push(_kernel(folder, kernel))


def _submit(folder: Folder, competition: str = "", kernel: str | None = None, message: str = "") -> None:
    if kernel is None:
        submit_file(folder, competition, message)
    else:
        submit_kernel(_kernel(folder, kernel), message)


def _scores(folder: Folder, competition: str) -> None:
    if fetch_scores(folder, competition):
        report(folder)


def _kernel(folder: Folder, given: str | None) -> Export:
    return Export(Path(given).expanduser().resolve() if given else folder.root / "kernel")
