"""A run's clock: how its seconds are parted among the models, the other scripts, the stack and the report."""

import math
import time
from dataclasses import dataclass

from foldstack.commands.reporting import Reporter
from foldstack.competition.competition import Competition
from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.stacking.planning import estimate_seconds
from foldstack.store.results import Result, current_results
from foldstack.training.plan_file import read_plan, write_plan
from foldstack.training.planner import Planner
from foldstack.training.portfolio import Portfolio
from foldstack.training.spec import TrainSpec
from foldstack.training.trainer import Trainer

PUBLISHING_SECONDS = 0.3
# By how much the last steps may pass the budget rather than be cut. The promise is 2 s and 5%.
OVERTIME, LATE_SHARE = 1.4, 0.03
AFFORDS_MLFLOW = 12  # with a smaller budget, MLflow starts only once the first model is safe
FOR_OTHER_SCRIPTS = 0.4  # of the time that is left


@dataclass(frozen=True)
class Budget:
    """Moments are on time.monotonic()."""

    seconds: float
    started: float

    def __post_init__(self) -> None:
        if not 0 < self.seconds < math.inf:
            raise InputError("--budget is a number of seconds above 0.")

    @property
    def end(self) -> float:
        return self.started + self.seconds

    def for_other_scripts(self) -> float:
        return FOR_OTHER_SCRIPTS * (self.end - time.monotonic())

    def spend(self, trainer: Trainer, reporter: Reporter, portfolio: Portfolio, recipes: list[TrainSpec]) -> None:
        """A budget that was already spent here goes only to scripts that are new or changed."""
        competition, plan = trainer.competition, read_plan(trainer.competition.folder)
        current = {result.name for result in current_results(competition, trainer.folds) if not result.stale}
        known = {recipe.name for recipe in recipes if plan["scripts"].get(recipe.name) == trainer.fingerprint(recipe)}
        is_intact = all(name in current for name, entry in plan["models"].items() if entry["script"] in known)
        is_rerun = bool(known and current) and is_intact and self.seconds <= plan["budget"]
        for recipe in recipes:
            trainer.is_current(recipe)  # which restores it from the history, if it is there
        if is_rerun:
            recipes = [recipe for recipe in recipes if recipe.name not in known | trainer.records.keys()]
            say(f"A budget of {plan['budget']:g} s was already spent here; a larger one builds on it.")

        def plan_until(end: float) -> None:
            if recipes:
                if self.seconds >= AFFORDS_MLFLOW:
                    reporter.start_tracking()
                saved = current_results(competition, trainer.folds)
                planner = Planner(trainer, saved, lambda models: end - _reserve(competition, models))
                planner.spend(recipes, follow_up=not is_rerun)

        if portfolio.others_to_run(trainer):
            plan_until(self.end - self.for_other_scripts())
            portfolio.run_others(trainer, self.end - _reserve(competition, len(current) + len(trainer.records) + 1))
        plan_until(self.end)

    def closing_times(self, competition: Competition, models: int) -> tuple[float, float]:
        """For the stack, and for the report and MLflow. A last model that ran late must not take their time."""
        needed = time.monotonic() + _reserve(competition, models)
        end = min(max(self.end, needed), self.end + LATE_SHARE * self.seconds)
        return end + OVERTIME / 2, end + OVERTIME

    def note_as_spent(self, trainer: Trainer, recipes: list[TrainSpec], results: list[Result], cuts: list[str]) -> None:
        folder = trainer.competition.folder
        plan = read_plan(folder)
        scripts = {recipe.name: trainer.fingerprint(recipe) for recipe in recipes if recipe.name not in trainer.failed}
        spent = max(self.seconds, plan["budget"]) if plan["scripts"].items() & scripts.items() else self.seconds
        write_plan(folder, spent, plan["scripts"] | scripts, results, cuts)


def _reserve(competition: Competition, models: int) -> float:
    sizes = len(competition.y), len(competition.target.outputs), max(1, models), len(competition.test_ids)
    return estimate_seconds(*sizes) + PUBLISHING_SECONDS
