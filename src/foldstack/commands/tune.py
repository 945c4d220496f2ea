"""Searching one model's hyperparameters, and writing the best as a new script."""

import math
import shlex
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from foldstack.budget.costs import cost_model
from foldstack.budget.policy import Budget, search_effort
from foldstack.competition.loading import load_competition
from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.files import digest, locked
from foldstack.core.folder import Folder, script_name
from foldstack.core.user_code import find_folder, user_modules_hidden
from foldstack.folds.fold_file import ensure_folds
from foldstack.parallel.options import ComputeOptions
from foldstack.store.migration.records import format_1_fingerprint
from foldstack.tracking.process import logged_afterwards
from foldstack.training.model_script import read_spec
from foldstack.training.scripts import Scripts
from foldstack.training.spec import TrainSpec
from foldstack.training.trainer import Trainer
from foldstack.tuning.script_writer import write_tuned_script
from foldstack.tuning.study import COMPLETE, FAIL, PRUNED, Space, Study, ask
from foldstack.tuning.tuner import Tuner

DEFAULT_TRIALS = 30


def tune(
    name: str,
    folder: str | Path | Folder | None = None,
    budget: float | None = None,
    trials: int | None = None,
    jobs: int | None = None,
    device: str = "cpu",
    scheduler: str | None = None,
    started: float | None = None,
    **settings: Any,
) -> dict[str, Any] | None:
    """Search one script's hyperparameters with Optuna, and write the best as a new script.

    Args:
        name: The script's name without its number, such as "lgbm".
        folder: The competition's folder. By default the working directory.
        budget: Seconds for this call.
        trials: Trials to reach, counting those of earlier calls. With neither this nor a budget, 30.
        jobs: The cores to use. By default all.
        device: "cuda" moves a model that can to the GPU.
        scheduler: The address of a Dask scheduler to train on.
        started: The `time.monotonic()` from which the budget counts. By default now.
        **settings: Keys of competition.toml, such as `metric`. They are saved there.

    Returns:
        The study's record, with the new `script` or None. None if the budget went on waiting for the same study.
    """
    limit = None if budget is None else Budget(budget, started or time.monotonic())
    if trials is not None and trials < 2:
        raise InputError("--trials must be 2 or more, as the first trial is the script as it is.")
    deadline = limit.tuning_deadline() if limit else math.inf
    home, compute = find_folder(folder), ComputeOptions(jobs, device, scheduler)
    spec = _read_script(home, name)
    space = _space(spec)
    first_trial, example = ask(space, 0, [])
    if not first_trial.params:
        raise InputError(
            f"There is nothing to search for {spec.name}. Add to its script, above the call to train:\n"
            'def space(trial):\n    return {"max_depth": trial.suggest_int("max_depth", 2, 12)}'
        )
    competition = load_competition(home, **settings)
    folds, metric = ensure_folds(competition), competition.metric

    with user_modules_hidden(home), logged_afterwards(home), Trainer(competition, folds, compute) as trainer:
        workers = trainer.start(spec, side_by_side=2)
        if not (size := trainer.size(spec)):
            raise InputError(f"{spec.name} cannot be tuned here, for the reason above.")
        spec = replace(spec, model=spec.model.for_data(trainer.datasets.get(spec).data))
        path = _study_path(trainer, spec, (metric.key, repr(first_trial.distributions), example))
        with _own_turn(path.with_name(f".{path.stem}.lock"), deadline) as is_our_turn, threadpool_limits(1):
            if not is_our_turn:
                return None
            core_seconds = (budget or math.inf) * workers.pool.cores / folds.count
            about = {"name": spec.name, "metric": metric.name, "greater_is_better": metric.greater_is_better}
            about["effort"] = search_effort(spec.model, size, set(example), core_seconds)
            study = Study(path, space, competition.settings.seed, about)
            _announce(spec, study, list(example))
            Tuner(trainer, spec, study).run(workers, trials or (math.inf if budget else DEFAULT_TRIALS), deadline)
            trainer.close()
            script = _conclude(home, spec, study)
    return study.record() | {"script": script}


def _read_script(folder: Folder, name: str) -> TrainSpec:
    paths = list(Scripts.find(folder, [name]).models.values())
    spec = read_spec(folder, paths[0]) if len(paths) == 1 else None
    if spec is None:
        raise InputError(f"Only one script that ends on train(model) can be tuned; {name} is none.")
    return spec


def _space(spec: TrainSpec) -> Space:
    def built_in(trial: Any) -> dict[str, Any]:
        """In three digits, so that the script reads well."""
        found = spec.model.space(trial).items()
        return {name: float(f"{value:.3g}") if isinstance(value, float) else value for name, value in found}

    if not (spec.space is None or callable(spec.space)):
        raise InputError(f"In the script of {spec.name}, space must be a function: def space(trial): return {{...}}")
    return spec.space or built_in


def _study_path(trainer: Trainer, spec: TrainSpec, search: tuple[Any, ...]) -> Path:
    """A change to anything that the trials depend on starts a new study."""
    folder, inputs = trainer.competition.folder, trainer.known_inputs(spec).with_files(trainer.datasets.get(spec).files)
    of_format_1 = format_1_fingerprint(folder, inputs, spec.family, spec.parameters())
    earlier = folder.studies / f"{spec.name}-{digest(of_format_1, *search)}.json"
    return earlier if earlier.exists() else folder.studies / f"{spec.name}-{digest(inputs.key, *search)}.json"


@contextmanager
def _own_turn(lock: Path, deadline: float) -> Iterator[bool]:
    """A second command on the same study waits for the first, and then goes on from its trials."""
    with ExitStack() as held:
        is_held = False
        with suppress(TimeoutError):
            held.enter_context(locked(lock, timeout=0))
            is_held = True
        if not is_held:
            say("Another command is running this study. Waiting for it, within the budget.")
            with suppress(TimeoutError):
                held.enter_context(locked(lock, -1 if deadline == math.inf else max(0, deadline - time.monotonic())))
                is_held = True
        yield is_held


def _shortcuts(spec: TrainSpec, study: Study) -> str:
    """The settings that make a trial quicker than the script."""
    quicker = cost_model(spec.model).with_effort(study.about["effort"]).parameters.items()
    return ", ".join(f"{name}={value}" for name, value in quicker if spec.model.parameters.get(name) != value)


def _announce(spec: TrainSpec, study: Study, searched: list[str]) -> None:
    resumed = f", after {len(study.trials)} saved trials" if study.trials else ""
    say(f"Tuning {', '.join(searched)} of {spec.name}{resumed}.")
    if shortcuts := _shortcuts(spec, study):
        say(f"Trials use {shortcuts} for speed; the new script will not.")


def _conclude(folder: Folder, spec: TrainSpec, study: Study) -> Path | None:
    assert spec.script
    file_name = spec.script.path.name
    states, best, own = Counter(trial.state for trial in study.trials.values()), study.best, study.trials.get(0)
    say(f"Trials: {states[COMPLETE]} complete, {states[PRUNED]} pruned, {states[FAIL]} failed.")
    if best is None or own is None or own.state != COMPLETE or len(study.trials) == 1:
        say(f"Too few trials finished to compare any with {file_name}. Run this again to go on from them.")
        return None
    if best is own:
        say(f"None beat {file_name}, so there is no new script. More trials go on from these.")
        return None
    gain = f"{study.describe(best)} against {study.describe(own)}"
    if shortcuts := _shortcuts(spec, study):  # or the scores would seem to contradict the script's saved one
        gain += f", both with {shortcuts}"
    path, is_new = write_tuned_script(folder, spec, best.parameters, f"Tuned from {file_name}: {gain}.")
    say(f"Best: trial {best.number}, {gain}. It was chosen on these folds, so the gain is optimistic.")
    say(f"Wrote {path}" if is_new else f"{path} has these settings already.")
    say(f"To train and stack it: foldstack run --models {shlex.quote(script_name(path))}")
    return path
