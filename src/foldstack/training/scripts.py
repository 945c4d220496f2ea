"""The numbered scripts of one run.

Every script runs from top to bottom, and means what it means alone. Those that call `train` do so inside the run, so
that their models share the workers and the budget. The others are standalone: each is a process that can be stopped.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from foldstack.core.errors import InputError, suggestion
from foldstack.core.folder import FIRST_STAGE, LAST_STAGE, Folder
from foldstack.core.scripts import Arguments, ScriptRun, ScriptTimeout
from foldstack.parallel.scheduler import DeadlineExceeded
from foldstack.training.model_script import model_script_run, trains_inside_a_run
from foldstack.training.spec import TrainSpec
from foldstack.training.trainer import Record, Trainer, TrainingQueue


@dataclass(frozen=True)
class Scripts:
    """By name, in order of number."""

    models: dict[str, Path]
    preparations: dict[str, Path]  # standalone, and numbered before the first stage
    standalone: dict[str, Path]
    is_chosen: bool  # with --models

    @classmethod
    def find(cls, folder: Folder, wanted: list[str] | None) -> "Scripts":
        scripts = folder.scripts()
        names = list(scripts)
        early = names[: names.index(FIRST_STAGE)] if FIRST_STAGE in scripts else []
        scripts = {name: path for name, path in scripts.items() if name not in (FIRST_STAGE, LAST_STAGE)}
        if wanted is not None:
            chosen = {_known_name(name, scripts) for given in wanted for name in given.split(",")}
            scripts = {name: path for name, path in scripts.items() if name in chosen}
        models = {name: path for name, path in scripts.items() if trains_inside_a_run(path)}
        others = {name: path for name, path in scripts.items() if name not in models}
        return cls(
            models=models,
            preparations={name: path for name, path in others.items() if name in early},
            standalone={name: path for name, path in others.items() if name not in early},
            is_chosen=wanted is not None,
        )


def _known_name(given: str, scripts: dict[str, Path]) -> str:
    """By name, or as the file is called."""
    for name, path in scripts.items():
        if Path(given).name in (name, path.stem, path.name):
            return name
    hint = suggestion(given.partition("-")[0], scripts)  # a budget's variant is named after its script
    raise InputError(f"There is no script for the model {given!r}.{hint} There are: {', '.join(scripts)}.")


class ScriptQueue(TrainingQueue):
    """Scripts that wait in their call to `train`. Each goes on once it is answered, and may then ask for more."""

    def __init__(self, folder: Folder, scripts: Scripts, timeout: Callable[[], float] = lambda: math.inf) -> None:
        """`timeout` gives the seconds that a script's own code may take before its next call."""
        super().__init__()
        self.folder = folder
        self.scripts = scripts
        self.asked: list[TrainSpec] = []  # everything so far
        self.failures: dict[str, Exception] = {}  # by script, until the trainer takes them over
        self.expand: Callable[[TrainSpec], list[TrainSpec]] = lambda spec: [spec]
        self.trainer: Trainer | None = None
        self._timeout = timeout
        self._device = "cpu"
        self._started: set[str] = set()
        self._paused: dict[str, tuple[str, ScriptRun]] = {}  # by the model that it waits for

    def start(self, exclude: tuple[str, ...], device: str) -> None:
        self._device = device
        for name in self.scripts.models:
            if self.scripts.is_chosen or name not in exclude:
                self._start(name)

    def report_to(self, trainer: Trainer) -> None:
        """A script may make the folds, so the trainer comes only after they have all started."""
        self.trainer = trainer
        for name, fault in self.failures.items():
            trainer.fail(name, fault)
        if trainer.folds.forecast is None and not self.scripts.is_chosen:  # not worth a line in every other run
            for spec in [spec for spec in self.asked if spec.model.forecasts_only]:
                self.abandon(spec)
                self.asked.remove(spec)
                self.waiting[:] = [other for other in self.waiting if other.base_name != spec.name]

    def answer(self, spec: TrainSpec, record: Record | None) -> None:
        if paused := self._paused.pop(spec.base_name, None):
            name, run = paused
            self._advance(name, run, lambda: run.resume(record, self._timeout()))

    def abandon(self, spec: TrainSpec) -> None:
        if paused := self._paused.pop(spec.base_name, None):
            self._advance(*paused, paused[1].stop)

    def close(self) -> None:
        for spec in self.asked:
            self.abandon(spec)

    def _start(self, name: str) -> None:
        if name not in self._started:
            self._started.add(name)
            run = model_script_run(self.folder, self.scripts.models[name])
            self._advance(name, run, lambda: run.start(self._timeout()))

    def _advance(self, name: str, run: ScriptRun, step: Callable[[], Arguments | None]) -> None:
        try:
            if (arguments := step()) is not None:
                self._enqueue(name, run, arguments)
        except Exception as fault:
            run.stop()
            self.failures[name] = (
                DeadlineExceeded("its own code takes too long") if isinstance(fault, ScriptTimeout) else fault
            )
            if self.trainer:
                self.trainer.fail(name, self.failures[name])

    def _enqueue(self, name: str, run: ScriptRun, arguments: Arguments) -> None:
        spec = TrainSpec.from_arguments(arguments, run.module)
        if not self.scripts.is_chosen and (spec.only_fold is not None or not spec.model.runs_by_default):
            run.stop()
            return
        if arguments["device"] not in ("cpu", self._device):
            raise InputError(
                f"it asks for device={arguments['device']!r}. Give the run --device {arguments['device']}."
            )
        for other in self.asked:
            if other.name == spec.name and other.script and other.script.path != run.module.path:
                raise InputError(f"{other.script.path.name} also trains a model named {spec.name!r}. Rename one.")
        self._paused[spec.name] = name, run
        self.asked.append(spec)
        self.waiting += self.expand(spec)
        for parent in spec.parents:  # one that is excluded from the stack is still trained for those that build on it
            if parent in self.scripts.models:
                self._start(parent)
