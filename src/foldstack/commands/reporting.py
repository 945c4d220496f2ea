"""Showing what a command left on disk. A failure to do so cannot fail the command."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.folder import Folder
from foldstack.core.user_code import find_folder
from foldstack.io.discovery import has_inputs
from foldstack.store.results import list_results, shared_inputs

if TYPE_CHECKING:
    from foldstack.competition.competition import Competition
    from foldstack.folds.folds import Folds


def update_report(competition: "Competition", folds: "Folds", deadline: float | None = None) -> None:
    """What does not fit by `deadline` is left to the next command."""
    from foldstack.report.report import write_report

    with _never_fatal("The report was not written"):
        write_report(competition, folds, deadline)


def warn_about_data(competition: "Competition", folds: "Folds") -> None:
    """Print any new leak or shift, for a command that writes no report."""
    from foldstack.report.data_warnings import check_data

    with _never_fatal("The data was not checked for leaks"):
        check_data(competition, folds, list_results(competition.folder, shared_inputs(competition, folds)))


@contextmanager
def _never_fatal(failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        say(f"{failure} ({error!r}). Results are saved; `foldstack report` tries again.")


def folder_to_show(given: str | Path | Folder | None) -> Folder:
    """The competition's folder, or its demo when nothing else has been run there."""
    folder = find_folder(given)
    if not folder.root.is_dir():
        raise InputError(f"There is no folder {folder.root}. Give the competition's folder with --dir.")
    demo = folder.demo
    if demo.folds.exists() and not folder.folds.exists() and not has_inputs(folder):
        print(f"There is nothing in {folder.input}, so this shows the demo.", file=sys.stderr)
        return demo
    return folder
