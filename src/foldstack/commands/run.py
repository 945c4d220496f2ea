"""The whole job: folds, models, the competitor's other scripts, the stack."""

import time
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from foldstack.commands.budget import Budget
from foldstack.commands.reporting import Reporter
from foldstack.commands.stack import last_stage
from foldstack.competition.demo import demo_folder
from foldstack.competition.loading import load_competition
from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.folder import Folder
from foldstack.core.scripts import find_folder
from foldstack.folds.fold_file import first_stage
from foldstack.io.discovery import has_inputs
from foldstack.store.cleanup import tidy
from foldstack.store.results import current_results, restore_variants
from foldstack.training.fallback import discard_prior, save_prior
from foldstack.training.plan_file import planned_recipes, read_plan
from foldstack.training.portfolio import Portfolio
from foldstack.training.trainer import ComputeOptions, Trainer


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
    if budget is not None and repeat:
        raise InputError("--budget does not go with --repeat, which has no clock.")
    clock = None if budget is None else Budget(budget, started or time.monotonic())
    where, home = ComputeOptions(jobs, device, scheduler), _own_or_demo(find_folder(folder))
    portfolio = Portfolio(home, models)
    portfolio.run_preparations(time.monotonic() + clock.for_other_scripts() if clock else None)
    competition = load_competition(home, **settings)
    say(competition.describe())
    folds = first_stage(competition)

    with Reporter(home) as reporter, Trainer(competition, folds, where, reporter.log_results) as trainer:
        recipes = portfolio.recipes(trainer)
        discard_prior(home)
        current_results(competition, folds)  # which frees the names of superseded variants
        restore_variants(competition, folds)
        with threadpool_limits(1):  # the cores belong to the workers
            if clock:
                clock.spend(trainer, reporter, portfolio, recipes)
            else:
                recipes = planned_recipes(home, recipes) if repeat else recipes
                if not all(map(trainer.is_current, recipes)):
                    reporter.start_tracking()
                trainer.train_all(recipes)
                portfolio.run_others(trainer, None)
        trainer.close()
        results = current_results(competition, folds)
        if all(result.stale for result in results):
            if trainer.failed:
                return _summary(trainer)
            if clock:
                save_prior(trainer)
        stack_by, publish_by = clock.closing_times(competition, len(results)) if clock else (None, None)
        record = last_stage(competition, folds, stack_by, read_plan(home)["stack_cuts"] if repeat else ())
        if clock:
            clock.note_as_spent(trainer, recipes, results, record["cut"])
        reporter.finish(competition, folds, publish_by)
        tidy(home, results)
    return _summary(trainer)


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
