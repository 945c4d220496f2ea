"""Turning recipes into tasks for the scheduler, and their outcomes into saved results."""

import math
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from foldstack.budget.costs import cost_model
from foldstack.competition.competition import Competition
from foldstack.core.console import format_score, say
from foldstack.core.errors import InputError, ModelSkipped
from foldstack.core.files import digest
from foldstack.core.packing import pack
from foldstack.core.tracebacks import shortest_traceback
from foldstack.features.dataset import Dataset
from foldstack.features.generators.neighbours import check_neighbours, neighbour_seconds
from foldstack.features.views import Table, View
from foldstack.folds.folds import Folds
from foldstack.models.base import FoldSize
from foldstack.parallel.jobs import Job, JobFailed
from foldstack.parallel.local_pool import LocalPool
from foldstack.parallel.machine import gpu_devices, usable_cores
from foldstack.parallel.scheduler import OutOfTime, Scheduler, Task
from foldstack.store.results import find_or_restore
from foldstack.training.cv import Outcome, Terms, cross_validate
from foldstack.training.datasets import Datasets, dataset_path
from foldstack.training.fit import fit_fold
from foldstack.training.nested_oof import Levels
from foldstack.training.saving import current_record, parameters_of, save_result, scores_of
from foldstack.training.spec import TrainSpec

WORKER_BYTES = 300e6  # its imports


@dataclass(frozen=True)
class ComputeOptions:
    """Where this run computes."""

    jobs: int | None = None
    device: str = "cpu"
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise InputError(f"--jobs is the number of cores to use, from 1; {self.jobs} is none.")
        if self.scheduler is None:
            gpu_devices(self.device)

    def scheduler_for(self, scratch: Path, preloads: list[str]) -> Scheduler:
        """Its pool must be closed. The arguments are for workers on this machine."""
        if self.scheduler:
            from foldstack.parallel.dask_pool import DaskPool

            cluster = DaskPool(self.scheduler, self.device)
            return Scheduler(cluster, cluster.gpus)
        return Scheduler(LocalPool(self.jobs or usable_cores(), scratch, preloads), gpu_devices(self.device))


class Trainer:
    """Use it in a `with` block. Workers start only once there is something to train."""

    def __init__(
        self, competition: Competition, folds: Folds, where: ComputeOptions, on_saved: Callable[[], None] = lambda: None
    ) -> None:
        self.competition = competition
        self.folds = folds
        self.where = where
        self.datasets = Datasets(competition, folds)
        self.records: dict[str, dict[str, Any]] = {}
        self.failed: dict[str, Exception] = {}
        self.skipped: dict[str, str] = {}
        self.threads = 1
        self._on_saved = on_saved
        self._announces = True
        self._scheduler: Scheduler | None = None

    def __enter__(self) -> "Trainer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._scheduler:
            self._scheduler.pool.close()
            self._scheduler = None

    def start(self, first: TrainSpec, side_by_side: int) -> Scheduler:
        """Jobs get several threads only when that many models' folds would leave cores idle."""
        if self._scheduler is None:
            preloads = ["foldstack.training.fit", *["lightgbm"] * first.model.view.is_encoded, first.model.library]
            self._scheduler = self.where.scheduler_for(self.competition.folder.cache / "folds", preloads)
            if isinstance(pool := self._scheduler.pool, LocalPool):
                self.threads = max(1, pool.cores // (self.folds.count * side_by_side))
                pool.warm_up(1 if self._scheduler.cards else self.folds.count)
        return self._scheduler

    def train_all(self, recipes: list[TrainSpec], announce_failures: bool = True) -> None:
        """Each in full, unless its saved result is current. One that builds on others waits for them."""
        self._announces = announce_failures
        waiting = [recipe for recipe in recipes if recipe.stack_on or not self.is_current(recipe)]
        if not waiting:
            return
        scheduler, total, running = self.start(waiting[0], len(recipes)), len(waiting), set[str]()

        def next_task() -> Task | None:
            while recipe := next(filter(is_ready, waiting), None):
                waiting.remove(recipe)
                if not self.is_current(recipe) and (task := self.task(recipe, partial(finished, recipe))):
                    running.add(recipe.name)
                    return task
            return None

        def is_ready(recipe: TrainSpec) -> bool:
            return running.union(other.name for other in waiting).isdisjoint(recipe.stack_on)

        def finished(recipe: TrainSpec, *_: object) -> None:
            running.remove(recipe.name)

        def progress() -> float:
            partly = sum(len(task.results) / len(task.batch) for task in scheduler.tasks)
            return (total - len(waiting) - len(running) + partly) / total

        scheduler.run(next_task, progress=progress)
        for recipe in waiting:
            self.fail(recipe.name, InputError("its stack_on goes round in a circle."))

    def fingerprint(self, recipe: TrainSpec) -> str:
        code = self.datasets.sources.of(recipe.script)
        unscripted = None if recipe.script else pack((recipe.model, recipe.features)).hex()
        shared = self.competition.key, self.folds.key, self.competition.settings.seed
        model = type(recipe.model).__name__, parameters_of(recipe), vars(recipe.variant)
        return digest(shared, code, unscripted, model, self.datasets.parents(recipe))

    def is_current(self, recipe: TrainSpec) -> bool:
        folder = self.competition.folder
        if recipe.only_fold is not None or not find_or_restore(folder, recipe.name, self.fingerprint(recipe)):
            return False
        try:
            self.records[recipe.name] = current_record(self.competition, self.folds, folder.oof / recipe.name)
        except InputError:
            return False
        return True

    def size(self, recipe: TrainSpec) -> FoldSize | None:
        """One fold's work, or None when the model cannot be trained here, which it then says."""
        try:
            if find_spec(recipe.model.library) is None and not self.where.scheduler:
                raise recipe.model.missing_library(recipe.model.library)
            data = self.datasets.get(recipe)
            held_out = int(self.folds.scored.sum()) // self.folds.count
            rows = int((len(data.y) - held_out) * recipe.variant.row_share)
            table = Table(data, recipe.model.view, [])
            outputs = len(data.target.classes) if len(data.target.outputs) > len(data.target.names) else 1
            size = FoldSize(
                rows=rows,
                predicted_rows=held_out + len(data.test_rows),
                columns=table.expected_width,
                outputs=outputs,
                sparse_entries=table.sparse_entries,
                rare_columns=data.sparse_column_count,
                has_classes=data.target.is_classification,
                has_text=table.has_text,
                text_bytes=_text_bytes(data),
                on_gpu=self.where.device != "cpu" and recipe.model.uses_gpu,
            )
            if View.NEIGHBOURS in recipe.model.view:
                check_neighbours(data)
                size = replace(size, shared_seconds=neighbour_seconds(data))
            recipe.model.check(size)
            if self._scheduler and cost_model(recipe.model).memory(size) > 2 * self._scheduler.pool.memory:
                raise ModelSkipped(
                    f"one fold needs about {cost_model(recipe.model).memory(size) / 1e9:.0f} GB of memory"
                )
            return size
        except ModelSkipped as reason:
            self.fail(recipe.name, reason)
        except Exception as fault:
            if isinstance(fault, OSError) or not (recipe.features or recipe.drop or recipe.stack_on):
                raise  # it would befall every model
            self.fail(recipe.name, fault)
        return None

    def terms(self, recipe: TrainSpec, size: FoldSize, **terms: Any) -> Terms:
        model, key = recipe.model, self.datasets.key(recipe)
        assert self._scheduler
        job = Job(fit_fold, dataset_path(self.competition.folder, key), (), self.threads)
        job.memory = WORKER_BYTES + cost_model(model).memory(size)
        job.wants_gpu = model.uses_gpu and bool(self._scheduler.cards)
        job.may_widen = cost_model(model).thread_invariant and not self.where.scheduler
        if recipe.stack_on:
            levels = Levels(self.competition, self.folds, recipe, job, bool(self._scheduler.cards))
            terms["stand_ins"] = levels.stand_ins
        return Terms(job, generators=self.datasets.generators, **terms)

    def task(
        self, recipe: TrainSpec, then: Callable[[str, Any], None], seconds: float = math.inf, may_give_up: bool = False
    ) -> Task | None:
        """`then` is given the name of the result, and the Outcome or an exception. For the rest, see Terms."""
        if not (size := self.size(recipe)):
            return None
        if recipe.only_fold not in (None, *range(self.folds.count)):
            raise InputError(f"only_fold counts from 0 to {self.folds.count - 1}; there is no fold {recipe.only_fold}.")
        identity = self._identity(recipe)
        checkpoints = self.competition.folder.unfinished / digest(identity, recipe.only_fold)
        terms = self.terms(recipe, size, checkpoints=checkpoints, seconds=seconds, may_give_up=may_give_up)
        terms = replace(terms, predicts_test=recipe.only_fold is None)

        def on_end(outcome: Any) -> None:
            name, outcome = recipe.name, outcome or OutOfTime()
            if isinstance(outcome, Exception):
                self.fail(name, outcome)
            else:
                name = self._save(recipe, outcome, identity, checkpoints)
            then(name, outcome)

        return Task(recipe.name, cross_validate(recipe, self.datasets.get(recipe), terms), on_end)

    def fail(self, name: str, fault: Exception) -> None:
        if isinstance(fault, OutOfTime | ModelSkipped):
            self.skipped[name] = str(fault) or "the budget cut it; its finished folds are kept"
            say(f"{name}: left out, because {self.skipped[name]}.")
            return
        twin = next((other for other, earlier in self.failed.items() if str(earlier) == str(fault)), None)
        self.failed[name] = fault
        ours = isinstance(fault, InputError | JobFailed)
        if self._announces and twin and ours:
            say(f"{name}: FAILED in the same way as {twin}.")
        elif self._announces:
            say(f"{name}: FAILED: {(str(fault) if ours else shortest_traceback(fault)).strip()}")

    def _identity(self, recipe: TrainSpec) -> dict[str, Any]:
        return {
            "fingerprint": self.fingerprint(recipe),
            "data_key": self.competition.key,
            "folds_key": self.folds.key,
            "features_key": self.datasets.key(recipe),
            "sources": self.datasets.sources.of(recipe.script),
            "parents": self.datasets.parents(recipe),
        }

    def _save(self, recipe: TrainSpec, outcome: Outcome, identity: dict[str, Any], checkpoints: Path) -> str:
        if outcome.limits and outcome.limits != recipe.variant.limits:
            recipe = recipe.derived(f"{recipe.name}-cut", replace(recipe.variant, limits=outcome.limits))
            identity = identity | {"fingerprint": self.fingerprint(recipe)}
        if recipe.only_fold is None:
            record = save_result(self.competition, self.folds, recipe, outcome, identity)
        else:
            record = scores_of(self.competition, self.folds, outcome.oof)
        self.records[recipe.name] = record
        shutil.rmtree(checkpoints, ignore_errors=True)
        say(score_line(recipe.name, record) + f" in {outcome.seconds:.1f} s")
        self._on_saved()
        return recipe.name


def _text_bytes(data: Dataset) -> float:
    if data.frame is None:
        return 0
    sample = data.frame.iloc[:: max(1, len(data.frame) // 1000)]
    columns = set(data.text_columns)
    return sum(len(text.encode()) for column in columns for text in sample[column].dropna()) / len(sample)


def score_line(name: str, record: dict[str, Any]) -> str:
    overall, *by_fold = (
        "-" if score is None else format_score(score) for score in (record["cv_score"], *record["fold_scores"])
    )
    return f"{name}: {record['metric']} {overall} (folds {' '.join(by_fold)})"
