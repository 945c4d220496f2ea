"""The whole job: folds, models, the competitor's other scripts, the stack."""

import math
import time
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from foldstack.commands.publishing import Publisher
from foldstack.commands.stack import last_stage
from foldstack.competition.competition import Competition
from foldstack.competition.demo import demo_folder
from foldstack.competition.fold_file import first_stage
from foldstack.competition.loading import load_competition
from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.folder import Folder
from foldstack.core.scripts import find_folder
from foldstack.reading.inputs import has_inputs
from foldstack.stacking import estimate_seconds
from foldstack.store.results import current_results, restore_variants
from foldstack.training.fallback import discard_prior, save_prior
from foldstack.training.plan_file import planned_recipes, read_plan, write_plan
from foldstack.training.planner import Planner
from foldstack.training.portfolio import Portfolio
from foldstack.training.recipe import Recipe
from foldstack.training.tidying import tidy
from foldstack.training.trainer import Trainer, Where

PUBLISHING_SECONDS = 0.3
OVERTIME = 1.4  # seconds by which the last steps may pass the budget rather than be cut; the promise is 2 and 5%
LATE_SHARE = 0.03
AFFORDS_MLFLOW = 12  # with a smaller budget, MLflow starts only once the first model is safe
FOR_OTHER_SCRIPTS = 0.4  # of the time that is left


def run(
    folder: str | Path | Folder | None = None,
    *,
    budget: float | None = None,
    models: list[str] | None = None,
    repeat: bool = False,
    jobs: int | None = None,
    device: str = "cpu",
    scheduler: str | None = None,
    started: float | None = None,
    **settings: Any,
) -> int:
    """Returns 1 if a script failed, else 0. `settings` are keys of competition.toml; `started` is time.monotonic()."""
    if budget is not None and (repeat or not 0 < budget < math.inf):
        raise InputError("--budget is a number of seconds above 0, and does not go with --repeat, which has no clock.")
    deadline = None if budget is None else (started or time.monotonic()) + budget
    where, home = Where(jobs, device, scheduler), _own_or_demo(find_folder(folder))
    portfolio = Portfolio(home, models)
    portfolio.run_preparations(_share_of(deadline))
    competition = load_competition(home, **settings)
    say(competition.describe())
    folds = first_stage(competition)

    with Publisher(home) as publisher, Trainer(competition, folds, where, publisher.update) as trainer:
        recipes = portfolio.recipes(trainer)
        discard_prior(home)
        current_results(competition, folds)  # which frees the names of superseded variants
        restore_variants(competition, folds)
        with threadpool_limits(1):  # the cores belong to the workers
            if budget is None or deadline is None:
                recipes = planned_recipes(home, recipes) if repeat else recipes
                if not all(map(trainer.is_current, recipes)):
                    publisher.warm_up()
                trainer.train_all(recipes)
                portfolio.run_others(trainer, None)
            else:
                _spend(trainer, publisher, portfolio, recipes, budget, deadline)
        trainer.close()
        results = current_results(competition, folds)
        if all(result.stale for result in results):
            if trainer.failed:
                return _summary(trainer)
            if budget is not None:
                save_prior(trainer)
        if budget and deadline:  # a last model that ran late must not take the stack's time
            needed = time.monotonic() + _reserve(competition, len(results))
            deadline = min(max(deadline, needed), deadline + LATE_SHARE * budget)
        plan = read_plan(home)
        stack_deadline = deadline and deadline + OVERTIME / 2
        record = last_stage(competition, folds, stack_deadline, plan["stack_cuts"] if repeat else ())
        if budget is not None:
            scripts = {
                recipe.name: trainer.fingerprint(recipe) for recipe in recipes if recipe.name not in trainer.failed
            }
            spent = max(budget, plan["budget"]) if plan["scripts"].items() & scripts.items() else budget
            write_plan(home, spent, plan["scripts"] | scripts, results, record["cut"])
        publisher.finish(competition, folds, deadline and deadline + OVERTIME)
        tidy(home, results)
    return _summary(trainer)


def _spend(
    trainer: Trainer,
    publisher: Publisher,
    portfolio: Portfolio,
    recipes: list[Recipe],
    budget: float,
    deadline: float,
) -> None:
    """A budget that was already spent here goes only to scripts that are new or changed."""
    competition, plan = trainer.competition, read_plan(trainer.competition.folder)
    current = {result.name for result in current_results(competition, trainer.folds) if not result.stale}
    known = {recipe.name for recipe in recipes if plan["scripts"].get(recipe.name) == trainer.fingerprint(recipe)}
    is_intact = all(name in current for name, entry in plan["models"].items() if entry["script"] in known)
    is_rerun = bool(known and current) and is_intact and budget <= plan["budget"]
    for recipe in recipes:
        trainer.is_current(recipe)  # which restores it from the history, if it is there
    if is_rerun:
        recipes = [recipe for recipe in recipes if recipe.name not in known | trainer.records.keys()]
        say(f"A budget of {plan['budget']:g} s was already spent here; a larger one builds on it.")

    def plan_until(end: float) -> None:
        if recipes:
            if budget >= AFFORDS_MLFLOW:
                publisher.warm_up()
            saved = current_results(competition, trainer.folds)
            Planner(trainer, saved, lambda models: end - _reserve(competition, models)).spend(recipes, not is_rerun)

    if portfolio.others_to_run(trainer):
        plan_until(deadline - FOR_OTHER_SCRIPTS * (deadline - time.monotonic()))
        portfolio.run_others(trainer, deadline - _reserve(competition, len(current) + len(trainer.records) + 1))
    plan_until(deadline)


def _reserve(competition: Competition, models: int) -> float:
    sizes = len(competition.y), len(competition.target.outputs), max(1, models), len(competition.test_ids)
    return estimate_seconds(*sizes) + PUBLISHING_SECONDS


def _share_of(deadline: float | None) -> float | None:
    return deadline and time.monotonic() + FOR_OTHER_SCRIPTS * (deadline - time.monotonic())


def _own_or_demo(folder: Folder) -> Folder:
    if not folder.root.is_dir():
        raise InputError(f"There is no folder {folder.root}. Check --dir, or make one with `foldstack init`.")
    if has_inputs(folder):
        return folder
    demo = demo_folder(folder)
    say(f"There is nothing in {folder.input}, so this is a demo on made-up data, in {demo.root.name}/.")
    say("For your own competition, put its train, test and sample submission files there and run again.")
    return demo


def _summary(trainer: Trainer) -> int:
    if trainer.failed:
        say(f"FAILED: {', '.join(trainer.failed)}. The cause is printed above.")
    return int(bool(trainer.failed))
