"""Showing what a command left on disk: the MLflow mirror and the report. Neither can fail the command."""

import sys
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Self

from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.folder import Folder
from foldstack.core.user_code import find_folder
from foldstack.io.discovery import has_inputs
from foldstack.tracking.process import MirrorProcess
from foldstack.tracking.state import is_behind, mirror_is_on

if TYPE_CHECKING:
    from foldstack.competition.competition import Competition
    from foldstack.folds.folds import Folds


class Reporter:
    """Leaving the block without `finish` still waits for MLflow, unless an exception is on its way."""

    def __init__(self, folder: Folder, always: bool = False) -> None:
        """`always` mirrors even under FOLDSTACK_MLFLOW=0."""
        self._folder = folder
        self._wanted = always or mirror_is_on()
        self._mirror: MirrorProcess | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None) -> None:
        try:
            if kind is None:
                self._drain(None)
        finally:
            if self._mirror:
                self._mirror.stop()

    def start_tracking(self) -> None:
        """Call once it is certain that results will come: MLflow then starts up while models train."""
        if self._wanted and not self._mirror:
            try:
                self._mirror = MirrorProcess(self._folder)
            except OSError as fault:
                self._wanted = False
                _say_behind(str(fault))

    def log_results(self) -> None:
        """There may be new results on disk. Never blocks."""
        if self._wanted and not self._mirror and is_behind(self._folder):
            self.start_tracking()
        if self._mirror:
            self._mirror.request()

    def finish(
        self, competition: "Competition", folds: "Folds", deadline: float | None = None, report: bool = True
    ) -> None:
        """`deadline` is a time.monotonic(). What does not fit is left to the next command."""
        self.log_results()
        if report:
            try:
                from foldstack.report.report import write_report

                write_report(competition, folds, deadline)
            except Exception as fault:
                say(f"The report was not written ({fault!r}). Results are saved; `foldstack report` tries again.")
        self._drain(deadline)

    def _drain(self, deadline: float | None) -> None:
        self.log_results()
        self._wanted = False
        if self._mirror:
            if is_behind(self._folder) and (reason := self._mirror.drain(deadline)):
                _say_behind(reason)
            self._mirror.stop()
            self._mirror = None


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


def _say_behind(reason: str) -> None:
    say(f"MLflow is behind ({reason}). Results are saved; the next command or `foldstack ui` catches it up.")
