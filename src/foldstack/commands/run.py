"""The whole job: folds, models, the competitor's other scripts, the stack."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from foldstack.budget.plan import Plan
from foldstack.budget.policy import Budget
from foldstack.commands.reporting import update_report
from foldstack.commands.stack import last_stage, stack_size
from foldstack.competition.demo import demo_folder
from foldstack.competition.loading import load_competition
from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.folder import Folder
from foldstack.core.user_code import find_folder, user_modules_hidden
from foldstack.evaluation.verdicts import RetrainVerdicts
from foldstack.folds.fold_file import ensure_folds, first_stage
from foldstack.io.discovery import has_inputs
from foldstack.models.base import Model
from foldstack.parallel.jobs import JobFailed
from foldstack.parallel.options import ComputeOptions
from foldstack.parallel.scheduler import DeadlineExceeded
from foldstack.store.cleanup import clean_up
from foldstack.store.results import current_results, list_results, shared_inputs
from foldstack.tracking.process import logged_afterwards
from foldstack.training import standalone
from foldstack.training.budgeted import BudgetedTraining
from foldstack.training.scripts import ScriptQueue, Scripts
from foldstack.training.spec import TrainSpec
from foldstack.training.trainer import Trainer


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
    """Make the folds, train every script that is new or changed, stack, and write the submission.

    Args:
        folder: The competition's folder. By default the working directory.
        budget: Seconds for everything. Without one, every script is trained in full.
        models: The scripts to train, by name. The stack still reads every saved prediction.
        repeat: Train exactly what runs with a budget chose before.
        jobs: The cores to use. By default all.
        device: "cuda" moves the models that can to the GPU.
        scheduler: The address of a Dask scheduler to train on.
        started: The `time.monotonic()` from which the budget counts. By default now.
        **settings: Keys of competition.toml, such as `metric`. They are saved there.

    Returns:
        The exit status: 1 if a script failed or no model finished, else 0.
    """
    if budget is not None and repeat:
        raise InputError("--budget does not go with --repeat, which has no time limit.")
    limit = None if budget is None else Budget(budget, started or time.monotonic())
    compute, home = ComputeOptions(jobs, device, scheduler), _own_or_demo(find_folder(folder))
    scripts = Scripts.find(home, models)
    _prepare_input(home, scripts, compute, limit)
    competition = load_competition(home, **settings)
    say(competition.describe())
    first_stage(competition)

    queue = ScriptQueue(home, scripts, limit.script_seconds if limit else lambda: math.inf)
    plan = Plan.read(home)
    if repeat:
        queue.expand = lambda spec: _planned_variants(plan, spec)
        if not plan.models:
            raise InputError(f"There is no {home.plan} to repeat. A run with --budget writes it.")
    with user_modules_hidden(home), logged_afterwards(home):
        queue.start(competition.settings.exclude, device)
        folds = ensure_folds(competition)  # a script may have made others
        verdicts = RetrainVerdicts(competition, folds)
        with Trainer(competition, folds, compute, on_scored=verdicts.after_training) as trainer:
            queue.report_to(trainer)
            training = _Training(trainer, queue)
            with threadpool_limits(1):  # the cores belong to the workers
                training.within(limit, plan) if limit else training.in_full()
        queue.close()
        verdicts.summarise()

        results = current_results(competition, folds)
        if all(result.stale for result in results) and (trainer.failed or trainer.skipped or limit):
            return _no_model_finished(trainer, limit)
        record = last_stage(competition, folds, limit, plan.stack_cuts if repeat else None)
        if limit:
            plan.after_run(limit.seconds, training.script_keys(), results, record.cut).write(home)
        update_report(
            competition, folds, limit.report_deadline(stack_size(competition, len(results))) if limit else None
        )
        clean_up(home, results)
    if trainer.failed:
        say(_failures(trainer))
    return 1 if trainer.failed else 0


@dataclass
class _Training:
    trainer: Trainer
    queue: ScriptQueue

    def in_full(self) -> None:
        self._update_results()
        self.trainer.train_all(self.queue)
        self._run_standalone_scripts(None)

    def within(self, budget: Budget, plan: Plan) -> None:
        """A budget that was already spent here goes only to scripts that are new or changed."""
        trainer, current = self.trainer, self._update_results()
        was_spent = plan.was_spent(budget.seconds, self.script_keys(), current)
        if was_spent:
            say(f"A budget of {plan.budget:g} s was already spent here; a larger one builds on it.")

        def is_wanted(spec: TrainSpec) -> bool:
            if not was_spent:
                return spec.name not in trainer.failed
            return spec.name not in trainer.records and plan.scripts.get(spec.name) != trainer.known_inputs(spec).key

        def deadline(models: int) -> float:
            return budget.training_deadline(stack_size(trainer.competition, models))

        def train(reserved: float) -> None:
            BudgetedTraining(
                trainer, self.queue, lambda models: deadline(models) - reserved, is_wanted, not was_spent
            ).run()

        if self._standalone_scripts_due():
            train(reserved=budget.standalone_seconds())
            self._run_standalone_scripts(deadline(len(current) + len(trainer.records) + 1))
        train(reserved=0)

    def script_keys(self) -> dict[str, str]:
        specs = [spec for spec in self.queue.asked if spec.name not in self.trainer.failed]
        return {spec.name: self.trainer.known_inputs(spec).key for spec in specs}

    def _update_results(self) -> set[str]:
        """The names of the current ones. A features.py that fails stops the run before any moves to the history."""
        competition, datasets = self.trainer.competition, self.trainer.datasets
        shared_code = datasets.shared.module.log.files
        for result in list_results(competition.folder, shared_inputs(competition, self.trainer.folds)):
            if result.superseded and result.record and not shared_code.items() <= result.record.inputs.files.items():
                datasets.get(TrainSpec("", Model()))
                break
        return {result.name for result in current_results(competition, self.trainer.folds) if not result.stale}

    def _standalone_scripts_due(self) -> dict[str, Path]:
        competition, folds = self.trainer.competition, self.trainer.folds
        scripts, shared = self.queue.scripts.standalone, shared_inputs(competition, folds)
        return {
            name: path
            for name, path in scripts.items()
            if not standalone.is_up_to_date(competition.folder, path, shared)
        }

    def _run_standalone_scripts(self, deadline: float | None) -> None:
        trainer, folder = self.trainer, self.trainer.competition.folder
        shared = shared_inputs(trainer.competition, trainer.folds)
        for name, path in self.queue.scripts.standalone.items():
            if standalone.is_up_to_date(folder, path, shared):  # asked only now, since it may read an earlier one's
                continue
            say(f"Running {path.name}")
            timeout = None if deadline is None else deadline - time.monotonic()
            status = standalone.run_standalone(folder, path, trainer.compute.as_arguments(), timeout)
            if status is None:
                trainer.fail(name, DeadlineExceeded("the budget ran out"))
            elif status:
                trainer.fail(name, JobFailed(f"{path.name} ended with status {status}"))
            else:
                standalone.note_as_run(folder, path, shared)


def _own_or_demo(folder: Folder) -> Folder:
    if not folder.root.is_dir():
        raise InputError(f"There is no folder {folder.root}. Check --dir, or make one with `foldstack init`.")
    if has_inputs(folder):
        return folder
    demo = demo_folder(folder)
    say(f"There is nothing in {folder.input}, so this is a demo on made-up data, in {demo.root.name}/.")
    say("For your own competition, put its train, test and sample submission files there and run again.")
    return demo


def _prepare_input(folder: Folder, scripts: Scripts, compute: ComputeOptions, budget: Budget | None) -> None:
    for path in scripts.preparations.values():
        timeout = budget.standalone_seconds() if budget else None
        status = standalone.run_standalone(folder, path, compute.as_arguments(), timeout)
        if status != 0:
            ending = "was stopped by the budget" if status is None else f"ended with status {status}"
            raise InputError(f"{path.name}, which prepares the input, {ending}. Mend it, or run it by hand.")


def _planned_variants(plan: Plan, spec: TrainSpec) -> list[TrainSpec]:
    return [spec.as_variant(name, each.variant) for name, each in plan.models.items() if each.base_name == spec.name]


def _failures(trainer: Trainer) -> str:
    return f"FAILED: {', '.join(trainer.failed)}. The cause is printed above."


def _no_model_finished(trainer: Trainer, budget: Budget | None) -> int:
    if trainer.failed:
        reason = _failures(trainer)
    elif budget and (trainer.ran_out_of_time or not trainer.skipped):
        reason = f"The budget of {budget.seconds:g} s is too short; give a larger one."
    else:
        reason = "Each was skipped for the reason above."
    has_submission = trainer.competition.folder.submission.exists()
    say(f"No model finished, so {'the submission stays as it was' if has_submission else 'there is no submission'}.")
    say(reason)
    return 1
