"""`foldstack report`: rebuild submissions/report.html from what is saved."""

from pathlib import Path

from foldstack.commands.reporting import Reporter, folder_to_show
from foldstack.competition.loading import load_competition
from foldstack.core.folder import Folder
from foldstack.folds.fold_file import ensure_folds
from foldstack.report.report import write_report


def report(folder: str | Path | Folder | None = None) -> None:
    folder = folder_to_show(folder)
    competition = load_competition(folder)
    folds = ensure_folds(competition)
    with Reporter(folder) as reporter:
        reporter.log_results()
        write_report(competition, folds, force=True)
        reporter.wait_for_tracking()
