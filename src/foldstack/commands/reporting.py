"""Showing what a command left on disk, in MLflow and in the report. Neither can fail the command."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.folder import Folder
from foldstack.core.user_code import find_folder
from foldstack.io.discovery import has_inputs
from foldstack.report.leaderboard import load_leaderboard
from foldstack.store.results import PresentState, list_results, present_state, shared_inputs
from foldstack.tracking.process import TrackingProcess
from foldstack.tracking.runs import list_runs
from foldstack.tracking.state import is_up_to_date, tracking_is_on

if TYPE_CHECKING:
    from foldstack.competition.competition import Competition
    from foldstack.folds.folds import Folds


class Reporter:
    """A context manager around a command's work.

    `finish` waits for MLflow. Leaving the block without it does not: the logging then ends in the background, or is
    stopped if an exception is on its way.
    """

    def __init__(self, folder: Folder, force_tracking: bool = False) -> None:
        """`force_tracking` logs even under FOLDSTACK_MLFLOW=0."""
        self._folder = folder
        self._is_tracking = force_tracking or tracking_is_on()
        self._process: TrackingProcess | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        try:
            if exception_type is None and self._is_tracking and self._is_behind():
                self.start_tracking()
                if self._process:
                    self._process.detach()
                    self._process = None
        finally:
            self._stop_tracking()

    def start_tracking(self) -> None:
        """Call once it is certain that results will come: MLflow then starts up while they are computed."""
        if self._is_tracking and self._process is None:
            try:
                self._process = TrackingProcess(self._folder, self._present)
            except OSError as error:
                self._give_up(str(error))

    def log_results(self) -> None:
        """There may be new results on disk. Never waits."""
        if self._is_tracking and self._process is None and self._is_behind():
            self.start_tracking()
        if self._process:
            self._process.request_sync()

    def check_data(self, competition: "Competition", folds: "Folds") -> None:
        """Print any new leak or shift, for a command that writes no report."""
        from foldstack.report.data_warnings import check_data

        with _never_fatal("The data was not checked for leaks"):
            check_data(competition, folds, list_results(self._folder, shared_inputs(competition, folds)))

    def finish(
        self, competition: "Competition", folds: "Folds", deadline: float | None = None, report: bool = True
    ) -> None:
        """Write the report and wait for MLflow. What does not fit by `deadline` is left to the next command."""
        self.log_results()
        if report:
            from foldstack.report.report import write_report

            with _never_fatal("The report was not written"):
                write_report(competition, folds, deadline)
        self.wait_for_tracking(deadline)

    def wait_for_tracking(self, deadline: float | None = None, force: bool = False) -> None:
        """With `force`, MLflow is compared with the disk even if nothing seems to have changed."""
        if self._is_tracking and (force or self._is_behind()):
            self.start_tracking()
            reason = self._process.wait(deadline) if self._process else None
            if reason:
                self._give_up(reason)
        self._stop_tracking()

    @cached_property
    def _present(self) -> PresentState:
        return present_state(self._folder)

    def _is_behind(self) -> bool:
        runs = list_runs(self._folder, load_leaderboard(self._folder, self._present), self._present.shared)
        return not is_up_to_date(self._folder, runs)

    def _give_up(self, reason: str) -> None:
        self._stop_tracking()
        say(f"MLflow is behind ({reason}). Results are saved; the next command or `foldstack ui` catches it up.")

    def _stop_tracking(self) -> None:
        self._is_tracking = False
        if self._process:
            self._process.stop()
            self._process = None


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
