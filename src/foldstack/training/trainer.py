"""Turning what scripts ask for into jobs for the scheduler, and what comes back into saved results."""

import math
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from importlib.util import find_spec
from typing import Any, Self

import numpy as np

from foldstack.budget.costs import cost_model
from foldstack.competition.competition import Competition
from foldstack.core.console import say
from foldstack.core.errors import InputError, ModelSkipped
from foldstack.core.files import digest
from foldstack.core.fingerprint import Fingerprint, fingerprint_of
from foldstack.core.tracebacks import shortest_traceback
from foldstack.features.baselines import check_baseline
from foldstack.features.dataset import Dataset
from foldstack.features.generators.neighbours import check_neighbours, neighbour_seconds
from foldstack.features.generators.pool import pool_seconds
from foldstack.features.views import Table, View
from foldstack.folds.folds import Folds
from foldstack.models.base import FoldSize
from foldstack.parallel.jobs import Job, JobFailed
from foldstack.parallel.local_pool import LocalPool
from foldstack.parallel.options import ComputeOptions
from foldstack.parallel.scheduler import Batches, DeadlineExceeded, JobGroup, Scheduler
from foldstack.store.records import RunRecord
from foldstack.store.results import find_or_restore, prediction_files, shared_inputs, was_deleted
from foldstack.training.cv import CVOptions, CVResult, cross_validate, refit_share
from foldstack.training.datasets import Datasets
from foldstack.training.fit import fit_fold
from foldstack.training.fold_jobs import FoldJobs
from foldstack.training.nested_oof import NestedPredictions
from foldstack.training.saving import rescored, save_result, score_line, score_predictions
from foldstack.training.spec import TrainSpec

WORKER_BYTES = 300e6  # its imports
MAX_MEMORY_ESTIMATE = 2  # times the free memory; estimates are rough, so a smaller excess is tried
TEXT_SAMPLE_ROWS = 1000
OUT_OF_TIME = "the budget ran out; its finished folds are kept"
COSTLY_FEATURES = {View.NEIGHBOURS: neighbour_seconds, View.POOL: pool_seconds}
Record = dict[str, Any]  # what `train` returns


@dataclass
class TrainingQueue:
    """Models that wait to be trained. A subclass may add to them as others finish."""

    waiting: list[TrainSpec] = field(default_factory=list)

    def answer(self, spec: TrainSpec, record: Record | None) -> None:
        """It has been trained, was current, or was skipped as unsuited to the data."""

    def abandon(self, spec: TrainSpec) -> None:
        """It has failed, or there was no time for it."""


class Trainer:
    """Use it in a `with` block. Workers start only once there is something to train."""

    def __init__(
        self,
        competition: Competition,
        folds: Folds,
        compute: ComputeOptions,
        announces_failures: bool = True,
        on_scored: Callable[[RunRecord, np.ndarray], None] = lambda record, oof: None,
    ) -> None:
        self.competition = competition
        self.folds = folds
        self.compute = compute
        self.datasets = Datasets(competition, folds)
        self.records: dict[str, Record] = {}
        self.failed: dict[str, Exception] = {}
        self.skipped: dict[str, str] = {}
        self.ran_out_of_time = False
        self.threads = 1
        self._notes: set[str] = set()
        self._on_scored = on_scored
        self._announces_failures = announces_failures
        self._scheduler: Scheduler | None = None

    def __enter__(self) -> Self:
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
            for_encoding = ["lightgbm"] if first.model.view.is_encoded else []
            preloads = [fit_fold.__module__, *for_encoding, first.model.library]
            self._scheduler = self.compute.open_scheduler(self.competition.folder.fold_features, preloads)
            if isinstance(pool := self._scheduler.pool, LocalPool):
                self.threads = max(1, pool.cores // (self.folds.count * side_by_side))
                pool.warm_up(1 if self._scheduler.gpus else self.folds.count)
        return self._scheduler

    def known_inputs(self, spec: TrainSpec) -> Fingerprint:
        """What its result depends on, as far as is known before training. Files that it then reads are added."""
        files = self.datasets.known_files(spec) | (spec.script.files if spec.script else {})
        if spec.pseudo:
            files |= prediction_files(self.competition.folder, spec.pseudo)
        return fingerprint_of(files, **shared_inputs(self.competition, self.folds).values, model=self._model_key(spec))

    def _model_key(self, spec: TrainSpec) -> str:
        trusted = self.datasets.trusted_parents(spec)
        return digest(spec.model_key(), trusted) if trusted else spec.model_key()

    def is_current(self, spec: TrainSpec) -> bool:
        """Whether it has a saved result, or one in the history, which is then restored."""
        if spec.only_fold is not None:
            return False
        record = find_or_restore(self.competition.folder, spec.name, self.known_inputs(spec))
        if record:
            self.records[spec.name] = rescored(self.competition, self.folds, record).to_dict()
        return record is not None

    def train_all(self, queue: TrainingQueue) -> None:
        """Each in full, unless its saved result is current. One that builds on others waits for them."""
        running: list[TrainSpec] = []
        started = 0

        def next_to_train() -> TrainSpec | None:
            while spec := _first_ready(queue.waiting, running, self.records):
                if not self.is_current(spec):
                    return spec
                queue.waiting.remove(spec)
                self.report_back(queue, spec)
            return None

        def next_group() -> JobGroup | None:
            nonlocal started
            while spec := next_to_train():
                queue.waiting.remove(spec)
                if group := self.job_group(spec, finished):
                    running.append(spec)
                    started += 1
                    return group
                self.report_back(queue, spec)
            return None

        def finished(spec: TrainSpec, name: str, outcome: CVResult | Exception) -> None:
            running.remove(spec)
            self.report_back(queue, spec)

        def progress() -> float:
            partly = sum(len(group.results) / len(group.batch) for group in scheduler.groups)
            return (started - len(running) + partly) / max(1, started + len(queue.waiting))

        side_by_side = len(queue.waiting)
        if first := next_to_train():
            scheduler = self.start(first, side_by_side)
            scheduler.run(next_group, progress=progress)
        for spec in queue.waiting:
            self.fail(spec.name, InputError("its stack_on or pseudo goes round in a circle."))

    def report_back(self, queue: TrainingQueue, spec: TrainSpec, name: str | None = None) -> None:
        """`name` is that of its result, if it differs."""
        record = self.records.get(name or spec.name)
        if record is None and (spec.name in self.failed or self.skipped.get(spec.name) == OUT_OF_TIME):
            queue.abandon(spec)
        else:
            queue.answer(spec, record)

    def size(self, spec: TrainSpec) -> FoldSize | None:
        """One fold's work, or None when the model cannot be trained here, which it then says."""
        try:
            if spec.model.forecasts_only and self.folds.forecast is None:
                raise ModelSkipped("the data is no forecast")
            if find_spec(spec.model.library) is None and not self.compute.scheduler:
                raise spec.model.missing_library(spec.model.library)
            data = self.datasets.get(spec, afresh=was_deleted(self.competition.folder, spec.name)).data
            size = _fold_size(spec, data, on_gpu=self.compute.device != "cpu" and spec.model.uses_gpu)
            spec.model.check(size)
            check_baseline(data, spec.model.baseline)
            self._check_external_parents(spec, data)
            memory = cost_model(spec.model).memory(size)
            if self._scheduler and memory > MAX_MEMORY_ESTIMATE * self._scheduler.pool.memory:
                raise ModelSkipped(f"one fold needs about {memory / 1e9:.0f} GB of memory")
            is_weighted = data.weights is not None and data.weights.min() < data.weights.max()
            self._say_notes(spec, spec.model.notes(is_weighted))
            return size
        except ModelSkipped as reason:
            self.fail(spec.name, reason)
        except Exception as fault:
            if not (spec.has_own_features or spec.drop or spec.parents or spec.extra or spec.model.baseline.is_named):
                raise  # it would befall every model
            self.fail(spec.name, fault)
        return None

    def fold_jobs(self, spec: TrainSpec, checkpoint_key: str = "") -> FoldJobs:
        assert self._scheduler
        folder, built, cost = self.competition.folder, self.datasets.get(spec), cost_model(spec.model)
        is_local, wants_gpu = self._scheduler.is_local, spec.model.uses_gpu and bool(self._scheduler.gpus)
        template = Job(
            function=fit_fold,
            data=built.path,
            args=(),
            threads=self.threads,
            memory=WORKER_BYTES + cost.memory(_fold_size(spec, built.data, wants_gpu)),
            wants_gpu=wants_gpu,
            thread_invariant=cost.thread_invariant and is_local,
            folder=folder if is_local else None,
        )
        return FoldJobs(folder, template, folder.unfinished / digest(checkpoint_key, built.data.key, spec.only_fold))

    def cross_validate(self, spec: TrainSpec, jobs: FoldJobs, options: CVOptions) -> Batches[CVResult | None]:
        parents = NestedPredictions(spec, self.datasets, self.fold_jobs)
        pseudo_labels = yield from parents.pseudo_labels(
            refits=options.predicts_test and refit_share(spec, self.folds) > 0
        )
        nested, generators = (yield from parents.by_fold()), self.datasets.shared.generators(spec.generators)
        options = replace(options, nested_oof=nested, pseudo_labels=pseudo_labels, generators=generators)
        return (yield from cross_validate(spec, self.datasets.get(spec).data, jobs, options))

    def job_group(
        self,
        spec: TrainSpec,
        then: Callable[[TrainSpec, str, CVResult | Exception], None],
        seconds_per_fit: float = math.inf,
        drop_if_undertrained: bool = False,
    ) -> JobGroup | None:
        """None if it is skipped or fails at once. Else `then` is called at the end, with the name of the result."""
        if spec.only_fold not in (None, *range(self.folds.count)):
            raise InputError(f"only_fold counts from 0 to {self.folds.count - 1}; there is no fold {spec.only_fold}.")
        if not self.size(spec):
            return None
        inputs = self.known_inputs(spec).with_files(self.datasets.get(spec).files)
        jobs, features_key = self.fold_jobs(spec, inputs.key), self.datasets.get(spec).data.key
        options = CVOptions(
            seconds_per_fit=seconds_per_fit,
            predicts_test=spec.only_fold is None,
            drop_if_undertrained=drop_if_undertrained,
        )

        def on_end(outcome: CVResult | Exception | None) -> None:
            name, outcome = spec.name, outcome or DeadlineExceeded()
            if isinstance(outcome, Exception):
                self.fail(name, outcome)
            else:
                name = self._save(spec, outcome, inputs.with_files(jobs.files_read), features_key)
                shutil.rmtree(jobs.checkpoints, ignore_errors=True)
            then(spec, name, outcome)

        return JobGroup(spec.name, self.cross_validate(spec, jobs, options), on_end)

    def fail(self, name: str, fault: Exception) -> None:
        if isinstance(fault, DeadlineExceeded | ModelSkipped):
            self.ran_out_of_time |= isinstance(fault, DeadlineExceeded)
            self.skipped[name] = str(fault) or OUT_OF_TIME
            say(f"{name}: skipped, because {self.skipped[name]}.")
            return
        same = [other for other, earlier in self.failed.items() if str(earlier) == str(fault)]
        self.failed[name] = fault
        if not self._announces_failures:
            return
        if not isinstance(fault, InputError | JobFailed):
            say(f"{name}: FAILED: {shortest_traceback(fault).strip()}")
        elif same:
            say(f"{name}: FAILED in the same way as {same[0]}.")
        else:
            say(f"{name}: FAILED: {str(fault).strip()}")

    def _check_external_parents(self, spec: TrainSpec, data: Dataset) -> None:
        for name in spec.stack_on:
            if not data.among_parents([name]):
                reason = (
                    f"{name} is external, so it cannot be fitted again without each validation fold, whose targets "
                    f'it would leak. The stack still uses it. To accept an optimistic CV score, add trust = ["{name}"] '
                    "to competition.toml."
                )
                if name == spec.model.baseline.model:
                    raise InputError(f"its baseline {reason}")
                self._say_notes(spec, [f"trains without the predictions of {name}. {reason}"])
            elif self.folds.times is None and self.datasets.parent_result(spec, name).is_external:
                self._say_notes(spec, [f"its CV score may be optimistic, because it builds on the external {name}."])

    def _say_notes(self, spec: TrainSpec, notes: list[str]) -> None:
        for note in notes:
            line = f"{spec.name}: {note}"
            if line not in self._notes:
                self._notes.add(line)
                say(line)

    def _save(self, spec: TrainSpec, result: CVResult, inputs: Fingerprint, features_key: str) -> str:
        if result.limits and result.limits != spec.variant.limits:
            spec = spec.as_variant(f"{spec.name}-cut", replace(spec.variant, limits=result.limits))
            inputs = Fingerprint(inputs.values | {"model": self._model_key(spec)}, inputs.files)
        if spec.only_fold is None:
            sources = self.datasets.sources(spec, inputs)
            as_trained = replace(spec, stack_on=self.datasets.get(spec).data.among_parents(spec.stack_on))
            record = save_result(self.competition, self.folds, as_trained, result, inputs, features_key, sources)
            self.records[spec.name] = record.to_dict()
            say(f"{score_line(spec.name, record)} in {result.seconds:.1f} s")
            self._on_scored(record, result.oof)
        else:
            scores = score_predictions(self.competition, self.folds, result.oof)
            self.records[spec.name] = asdict(scores)
            say(f"{score_line(spec.name, scores)} in {result.seconds:.1f} s")
        return spec.name


def _first_ready(waiting: list[TrainSpec], running: list[TrainSpec], done: dict[str, Record]) -> TrainSpec | None:
    """A parent that no script has asked for yet may still come, from a script that trains several in turn."""
    pending = {spec.name for spec in (*waiting, *running)}
    ready = [spec for spec in waiting if pending.isdisjoint(spec.parents)]
    certain = [spec for spec in ready if done.keys() >= set(spec.parents)]
    candidates = certain or ([] if running else ready)
    return candidates[0] if candidates else None


def _fold_size(spec: TrainSpec, data: Dataset, on_gpu: bool) -> FoldSize:
    view, target = spec.model.view, data.target
    table = Table(data, view)
    if View.NEIGHBOURS in view:
        check_neighbours(data)
    if View.POOL in view and data.timeline is not None:
        raise ModelSkipped("a forecast has its lags in place of a pool of features")
    held_out = int(data.folds.scored.sum()) // data.folds.count
    pseudo_labelled = len(data.test_rows) if spec.pseudo else 0
    return FoldSize(
        rows=int((len(data.y) + pseudo_labelled - held_out) * spec.variant.row_share),
        predicted_rows=held_out + len(data.test_rows),
        columns=table.expected_width,
        outputs=len(target.classes) if len(target.outputs) > len(target.names) else 1,
        sparse_entries=table.sparse_entries,
        rare_columns=data.sparse_column_count,
        has_classes=target.is_classification,
        has_text=table.has_text,
        shared_seconds=sum(seconds(data) for joined, seconds in COSTLY_FEATURES.items() if joined in view),
        text_bytes=_text_bytes_per_row(data),
        on_gpu=on_gpu,
    )


def _text_bytes_per_row(data: Dataset) -> float:
    if data.frame is None:
        return 0
    sample = data.frame.iloc[:: max(1, len(data.frame) // TEXT_SAMPLE_ROWS)]
    return sum(len(text.encode()) for column in data.text_columns for text in sample[column].dropna()) / len(sample)
