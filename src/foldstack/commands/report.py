"""`foldstack report`: rebuild submissions/report.html from what is saved."""

from pathlib import Path

from foldstack.commands.reporting import folder_to_show
from foldstack.competition.loading import load_competition
from foldstack.core.folder import Folder
from foldstack.folds.fold_file import ensure_folds
from foldstack.report.report import write_report
from foldstack.tracking.process import log_to_mlflow


def report(folder: str | Path | Folder | None = None, waits_for_mlflow: bool = True) -> None:
    folder = folder_to_show(folder)
    competition = load_competition(folder)
    write_report(competition, ensure_folds(competition), force=True)
    log_to_mlflow(folder, wait=waits_for_mlflow)
