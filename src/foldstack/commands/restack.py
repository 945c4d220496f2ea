"""`foldstack stack`: the last stage on its own."""

from pathlib import Path
from typing import Any

from foldstack.commands.reporting import Reporter
from foldstack.commands.stack import last_stage
from foldstack.competition.loading import load_competition
from foldstack.folds.fold_file import ensure_folds


def restack(folder: str | Path | None = None, **settings: Any) -> None:
    competition = load_competition(folder, **settings)
    folds = ensure_folds(competition)
    with Reporter(competition.folder) as reporter:
        last_stage(competition, folds)
        reporter.finish(competition, folds)
