"""`foldstack kaggle`: download, export, push, submit and scores."""

import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from foldstack.competition.loading import load_competition
from foldstack.competition.settings import read_settings
from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.folder import Folder
from foldstack.core.user_code import find_folder
from foldstack.io.discovery import has_inputs
from foldstack.kaggle.client import KaggleError, download
from foldstack.kaggle.export import ExportFolder, export
from foldstack.kaggle.push import push, submit_kernel
from foldstack.kaggle.runtime import KernelConfig
from foldstack.kaggle.submitting import fetch_scores, submit_file
from foldstack.store.results import list_results
from foldstack.training.scripts import Scripts


def kaggle(verb: str, folder: str | None = None, **options: Any) -> None:
    verbs: dict[str, Callable[..., None]]
    verbs = {"download": download, "export": _export, "push": _push, "submit": _submit, "scores": _scores}
    try:
        verbs[verb](find_folder(folder), **options)
    except KaggleError as error:
        sys.exit(f"error: {error}")


def _export(
    folder: Folder,
    competition: str,
    owner: str,
    name: str | None = None,
    out: str | None = None,
    inference: bool = False,
    budget: float | None = None,
    models: list[str] | None = None,
    device: str = "cpu",
    datasets: Sequence[str] = (),
) -> None:
    options = []
    if budget:
        options.append(f"--budget={budget}")
    if device == "cuda":
        options.append("--device=cuda")
    if models:
        options += ["--models", *models]
    if inference and options:
        raise InputError("--inference trains nothing. Leave out --budget, --models and --device.")
    # Whatever would stop the run on Kaggle should stop the export, where it is quick to mend.
    scripts, settings = Scripts.find(folder, models), read_settings(folder)
    if has_inputs(folder):
        load_competition(folder)
    elif settings.metric is None:
        say(f"{folder.settings} names no metric, so the kernel will stop unless the sample submission decides it.")
    results = list_results(folder)
    own_extra = [file for result in results if result.record for file in result.record.extra or ()]
    for file in dict.fromkeys((*settings.extra, *own_extra, settings.folds)):
        if isinstance(file, str) and not datasets:
            say(f"A kernel carries no data. Unless {file} is the competition's own, attach it with --datasets.")
    external = {result.name for result in results if result.is_external}
    missed = sorted(external - {*settings.exclude, *scripts.standalone})
    if missed and not inference:
        say(f"A kernel carries no saved predictions, so its stack will lack {', '.join(missed)}.")

    kernel = _export_folder(folder, out)
    config = KernelConfig(competition, tuple(options), tuple(datasets))
    export(folder, kernel, config, owner, name or competition, inference)
    say(f"To upload and run it: foldstack kaggle push {shlex.quote(str(kernel.root))}")


def _push(folder: Folder, kernel: str | None = None) -> None:
    push(_export_folder(folder, kernel))


def _submit(
    folder: Folder, competition: str = "", kernel: str | None = None, message: str = "", name: str | None = None
) -> None:
    if kernel and name:
        raise InputError("--name picks a submission's file, so it does not go with --kernel.")
    if kernel is None:
        submit_file(folder, competition, message, name)
    else:
        submit_kernel(_export_folder(folder, kernel), message)


def _scores(folder: Folder, competition: str) -> None:
    if fetch_scores(folder, competition):
        from foldstack.commands.report import report

        report(folder, waits_for_mlflow=False)


def _export_folder(folder: Folder, given: str | None) -> ExportFolder:
    return ExportFolder(Path(given).expanduser().resolve() if given else folder.root / "kernel")
