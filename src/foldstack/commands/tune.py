"""Searching one model's parameters, and writing the best as a new script."""

import fcntl
import math
import shlex
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from foldstack.budget.costs import cost_model
from foldstack.commands.reporting import Reporter
from foldstack.competition.loading import load_competition
from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.files import digest
from foldstack.core.folder import Folder
from foldstack.core.scripts import find_folder, script_name
from foldstack.folds.fold_file import ensure_folds
from foldstack.training.portfolio import Portfolio
from foldstack.training.spec import TrainSpec, read_recipe
from foldstack.training.trainer import ComputeOptions, Trainer
from foldstack.tuning.script_writer import write_tuned_script
from foldstack.tuning.study import COMPLETE, FAIL, PRUNED, Space, Study, ask
from foldstack.tuning.tuner import Tuner, search_effort

TRIALS = 30
FINISHING_SECONDS = 0.5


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
    """The study's record, with the new `script` or None. `trials` counts those of earlier calls too.

    None if the budget went on waiting for the same study in another process. `started` is time.monotonic().
    """
    if budget is not None and not 0 < budget < math.inf:
        raise InputError("--budget is a number of seconds above 0.")
    if trials is not None and trials < 2:
        raise InputError("--trials must be 2 or more, as the first trial is the script as it is.")
    deadline = math.inf if budget is None else (started or time.monotonic()) + budget - FINISHING_SECONDS
    home, where = find_folder(folder), ComputeOptions(jobs, device, scheduler)
    recipe = _recipe(home, name)
    space = _space(recipe)
    probe, example = ask(space, 0, [])
    if not probe.params:
        raise InputError(
            f"There is nothing to search for {recipe.name}. Add to its script, above the call to train:\n"
            'def space(trial):\n    return {"max_depth": trial.suggest_int("max_depth", 2, 12)}'
        )
    competition = load_competition(home, **settings)
    folds, metric = ensure_folds(competition), competition.metric

    with Reporter(home) as reporter, Trainer(competition, folds, where) as trainer, threadpool_limits(1):
        key = digest(trainer.fingerprint(recipe), metric.key, repr(probe.distributions), example)
        path = home.studies / f"{recipe.name}-{key}.json"
        with _own_turn(path.with_name(f".{path.stem}.lock"), deadline) as is_ours:
            if not is_ours:
                return None
            queue = trainer.start(recipe, side_by_side=2)
            if not (size := trainer.size(recipe)):
                raise InputError(f"{recipe.name} cannot be tuned here, for the reason above.")
            core_seconds = (budget or math.inf) * queue.pool.cores / folds.count
            about = {"name": recipe.name, "metric": metric.name, "greater_is_better": metric.greater_is_better}
            about["effort"] = search_effort(recipe.model, size, set(example), core_seconds)
            study = Study(path, space, competition.settings.seed, about)
            _announce(recipe, study, list(example))
            reporter.start_tracking()
            Tuner(trainer, recipe, size, study).run(queue, trials or (math.inf if budget else TRIALS), deadline)
            trainer.close()
            script = _conclude(home, recipe, study)
        reporter.finish(competition, folds, None if budget is None else deadline + 1, report=False)
    return study.record() | {"script": script}


def _recipe(folder: Folder, name: str) -> TrainSpec:
    scripts = list(Portfolio(folder, [name]).models.values())
    if len(scripts) != 1:
        raise InputError(f"Only one script that assigns `model` and ends on train(model) can be tuned; {name} is none.")
    return read_recipe(folder, scripts[0])


def _space(recipe: TrainSpec) -> Space:
    def built_in(trial: Any) -> dict[str, Any]:
        """In three digits, so that the script reads well."""
        found = recipe.model.space(trial).items()
        return {name: float(f"{value:.3g}") if isinstance(value, float) else value for name, value in found}

    if not (recipe.space is None or callable(recipe.space)):
        raise InputError(f"In the script of {recipe.name}, space must be a function: def space(trial): return {{...}}")
    return recipe.space or built_in


@contextmanager
def _own_turn(path: Path, deadline: float) -> Iterator[bool]:
    """A second command on the same study waits for the first, and then goes on from its trials."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:

        def is_free() -> bool:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            return True

        if not is_free():
            say("Another command is running this study. Waiting for it, within the budget.")
        while not is_free() and time.monotonic() < deadline:
            time.sleep(0.2)
        yield is_free()


def _shortcuts(recipe: TrainSpec, study: Study) -> str:
    """The settings that make a trial quicker than the script."""
    quicker = cost_model(recipe.model).with_effort(study.about["effort"]).parameters.items()
    return ", ".join(f"{name}={value}" for name, value in quicker if recipe.model.parameters.get(name) != value)


def _announce(recipe: TrainSpec, study: Study, searched: list[str]) -> None:
    resumed = f", after {len(study.trials)} saved trials" if study.trials else ""
    say(f"Tuning {', '.join(searched)} of {recipe.name}{resumed}.")
    if shortcuts := _shortcuts(recipe, study):
        say(f"Trials use {shortcuts} for speed; the new script will not.")


def _conclude(folder: Folder, recipe: TrainSpec, study: Study) -> Path | None:
    assert recipe.script
    states, best, own = Counter(trial.state for trial in study.trials.values()), study.best, study.trials.get(0)
    say(f"Trials: {states[COMPLETE]} complete, {states[PRUNED]} pruned, {states[FAIL]} failed.")
    if best is None or own is None or own.state != COMPLETE or len(study.trials) == 1:
        say(f"Too few trials finished to compare any with {recipe.script.name}. Run this again to go on from them.")
        return None
    if best is own:
        say(f"None beat {recipe.script.name}, so there is no new script. More trials go on from these.")
        return None
    gain = f"{study.describe(best)} against {study.describe(own)}"
    if shortcuts := _shortcuts(recipe, study):  # or the scores would seem to contradict the script's saved one
        gain += f", both with {shortcuts}"
    path, is_new = write_tuned_script(folder, recipe, best.parameters, f"Tuned from {recipe.script.name}: {gain}.")
    say(f"Best: trial {best.number}, {gain}. It was chosen on these folds, so the gain is flattered.")
    say(f"Wrote {path}" if is_new else f"{path} has these settings already.")
    say(f"To train and stack it: foldstack run --models {shlex.quote(script_name(path))}")
    return path
