"""Nested out-of-fold predictions, which keep the CV score of a model that builds on others free of leakage.

A parent's saved prediction for a training row came from a fit that saw the validation fold's targets, and a flexible
model reads them back out of it. So each parent is fitted again without every pair of folds, and a fold trains on
predictions that saw neither their own row nor that fold. Time folds need none of this: nothing there sees the future.

Pseudo-labels would pass on the validation targets in the same way, so each fit gets them from a fit on its own split.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

import numpy as np

from foldstack.core.errors import InputError
from foldstack.core.files import digest, read_record_or_empty
from foldstack.features.dataset import ALL_ROWS, NESTED_PARTS, Dataset, FoldSpec, NestedOOF
from foldstack.parallel.jobs import WorkerContext
from foldstack.parallel.scheduler import Batches
from foldstack.store.records import CURVES_FILE, RunRecord
from foldstack.store.results import prediction_files
from foldstack.training.datasets import Datasets, prediction_columns
from foldstack.training.fit import FitSpec, FoldResult, fit_fold, target_groups
from foldstack.training.fold_jobs import FoldJobs
from foldstack.training.saved_models import spec_for_refitting
from foldstack.training.spec import TrainSpec

MAX_BLOCKS = 5  # more folds are left out several at a time, so that a parent never costs more than ten fits


class NestedPredictions:
    """For one model. `jobs_for` gives the jobs of a parent."""

    def __init__(self, spec: TrainSpec, datasets: Datasets, jobs_for: Callable[[TrainSpec], FoldJobs]) -> None:
        self.spec = spec
        self.datasets = datasets
        self.jobs_for = jobs_for
        self.folder = datasets.competition.folder
        self.folds = datasets.folds
        self.wanted = range(self.folds.count) if spec.only_fold is None else [spec.only_fold]

    def by_fold(self) -> Batches[dict[int, NestedOOF]]:
        """For each fold's training rows."""
        if not self.spec.stack_on or self.folds.times is not None:
            return {}
        by_split = yield from self._parent_columns(self.spec, self._splits())
        return {fold: self._for_training_rows(by_split, fold) for fold in self.wanted}

    def pseudo_labels(self, refits: bool) -> Batches[dict[int, np.ndarray]]:
        """Predictions for test's rows by fold, and with `refits` also for the fit on all rows."""
        numbers = [*self.wanted, ALL_ROWS] if refits else self.wanted
        by_split = yield from self._pseudo_labels(self.spec, [FoldSpec(number) for number in numbers])
        return {split.fold: predictions for split, predictions in by_split.items()}

    def _pseudo_labels(self, child: TrainSpec, splits: list[FoldSpec]) -> Batches[dict[FoldSpec, np.ndarray]]:
        if not child.pseudo:
            return {}
        record = self.datasets.parent_result(child, child.pseudo).record
        if record is None:
            raise InputError(
                f"pseudo needs each fold's fit of {child.pseudo}, which is external. Name a model that is trained here."
            )
        if child.stack_on or record.stack_on:
            raise InputError(
                f"pseudo would leak, since {child.name if child.stack_on else record.name} builds on other models, "
                "whose predictions for test saw every fold. Use pseudo on a model at the first level, with the name of "
                "another one, and build on that."
            )
        parent = self._specification(record)
        transform = self.datasets.get(parent).data.transform
        labels = {}
        for split, fit in zip(splits, (yield from self._fit(parent, record, splits, predicts_test=True)), strict=True):
            assert fit.test is not None
            labels[split] = transform.inverse(fit.test)
        return labels

    def _for_training_rows(self, by_split: dict[FoldSpec, NestedOOF], fold: int) -> NestedOOF:
        columns: NestedOOF = {}
        for split in (split for split in by_split if fold in split.held_out):
            for name, values in by_split[split].items():
                is_given = ~np.isnan(values) & (self.folds.labels != fold)
                columns[name] = np.where(is_given, values, columns.get(name, np.nan))
        return columns

    def _splits(self) -> list[FoldSpec]:
        """Those that hold out a wanted fold validate, between them, on all of its training rows."""
        folds, splits = self.folds, []
        if folds.count == 2:  # without a pair of them there is nothing to fit on
            for fold in self.wanted:
                parts = folds.inner_split(folds.split(fold)[0], NESTED_PARTS, self.datasets.competition.settings.seed)
                splits += [FoldSpec(fold, nested_part=int(part)) for part in np.unique(parts)]
            return splits
        block_count = min(MAX_BLOCKS, folds.count)
        for pair in combinations(range(block_count), 2):
            first, *others = (fold for fold in range(folds.count) if fold % block_count in pair)
            splits.append(FoldSpec(first, also_held_out=tuple(others)))
        return [split for split in splits if set(split.held_out).intersection(self.wanted)]

    def _parent_columns(self, child: TrainSpec, splits: list[FoldSpec]) -> Batches[dict[FoldSpec, NestedOOF]]:
        """The predictions of its parents for each split's validation rows, from a fit on that split."""
        found: dict[FoldSpec, NestedOOF] = {split: {} for split in splits}
        for name in self.datasets.get(child).data.among_parents(child.stack_on):
            record = self.datasets.parent_result(child, name).record
            if record is None:  # external and trusted, so its saved predictions must do
                continue
            parent = self._specification(record)
            data = self.datasets.get(parent).data
            for split, fit in zip(splits, (yield from self._fit(parent, record, splits)), strict=True):
                assert fit.valid is not None
                predictions = np.full((data.train_count, fit.valid.shape[1]), np.nan)
                predictions[data.split(split)[1]] = data.transform.inverse(fit.valid)
                transform = self.datasets.get(child).data.transform
                found[split] |= prediction_columns(name, data.target.outputs, transform, predictions)
        return found

    def _specification(self, record: RunRecord) -> TrainSpec:
        if parent := spec_for_refitting(self.folder, record):
            return parent
        raise InputError(
            f"{self.spec.name} needs {record.name} fitted again, whose model has no script and does not load here. "
            f"Delete oof/{record.name} and train it again here."
        )

    def _fit(
        self, parent: TrainSpec, record: RunRecord, splits: list[FoldSpec], predicts_test: bool = False
    ) -> Batches[list[FoldResult]]:
        its_labels = yield from self._pseudo_labels(parent, splits)
        its_columns = yield from self._parent_columns(parent, splits)
        if self.folds.count == 2:  # the other parts of a fold's training rows must not see the fold either
            its_columns = {split: self._for_training_rows(its_columns, split.fold) for split in splits}
        data = self.datasets.get(parent).data
        rounds = read_record_or_empty(self.folder.oof / record.name / CURVES_FILE).get("rounds")
        fit_count = len(target_groups(parent.model, data.y))
        iterations = [round(float(np.mean(rounds)))] * fit_count if rounds else None
        jobs = replace(self.jobs_for(parent), checkpoints=self.folder.fold_features)  # all its children share them
        identity = record.fingerprint, prediction_files(self.folder, record.name), predicts_test
        fits = []
        for split in splits:
            fit_spec = FitSpec(
                model=parent.model,
                fold=split,
                seeds=range(1),
                row_share=record.variant.row_share,
                iterations=iterations,
                predicts_test=predicts_test,
                nested_oof=its_columns[split],
                pseudo_labels=its_labels.get(split),
                generators=self.datasets.shared.generators(parent.generators),
            )
            fits.append(jobs.fit(f"{data.key}-{digest(identity, split.key)}-nested", fit_spec, _fit_for_predictions))
        return (yield from jobs.run(fits))


def _fit_for_predictions(context: WorkerContext, data: Dataset, spec: FitSpec) -> FoldResult:
    return replace(fit_fold(context, data, spec), model=b"")
