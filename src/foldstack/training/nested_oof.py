"""Nested out-of-fold predictions, which keep the CV score of a model that builds on others free of leakage.

A parent's saved prediction for a training row came from a fit that saw the validation fold's targets, and a flexible
model reads them back out of it. So each parent is fitted again without every pair of folds, and a fold trains on
predictions that saw neither their own row nor that fold. Time folds need none of this: nothing there sees the future.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

import numpy as np

from foldstack.core.files import digest, read_record_or_empty
from foldstack.features.dataset import Dataset, FoldSpec, NestedOOF
from foldstack.parallel.jobs import WorkerContext
from foldstack.parallel.scheduler import Batches
from foldstack.store.records import CURVES_FILE, RunRecord
from foldstack.store.results import list_results, prediction_files, shared_inputs
from foldstack.training.datasets import Datasets, prediction_columns
from foldstack.training.fit import FitSpec, FoldResult, fit_fold, target_groups
from foldstack.training.fold_jobs import FoldJobs
from foldstack.training.saved_models import spec_for_refitting
from foldstack.training.spec import TrainSpec

MAX_BLOCKS = 5  # more folds are left out several at a time, so that a parent never costs more than ten fits
MIN_BLOCKS = 3  # without two of two folds there is nothing to fit on
Pair = tuple[int, int]


class NestedPredictions:
    """For one model. `jobs_for` gives the jobs of a parent."""

    def __init__(self, spec: TrainSpec, datasets: Datasets, jobs_for: Callable[[TrainSpec], FoldJobs]) -> None:
        self.spec = spec
        self.datasets = datasets
        self.jobs_for = jobs_for
        self.folds = folds = datasets.folds
        self.block_count = min(MAX_BLOCKS, folds.count)
        self.blocks = np.where(folds.scored, folds.labels % self.block_count, -1)
        self.wanted = range(folds.count) if spec.only_fold is None else [spec.only_fold]
        wanted_blocks = {fold % self.block_count for fold in self.wanted}
        self.pairs = [pair for pair in combinations(range(self.block_count), 2) if wanted_blocks.intersection(pair)]

    def by_fold(self) -> Batches[dict[int, NestedOOF]]:
        """For each fold's training rows."""
        if not self.spec.stack_on or self.folds.times is not None or self.block_count < MIN_BLOCKS:
            return {}
        by_pair = yield from self._without_pairs(self.spec.stack_on)
        by_fold: dict[int, NestedOOF] = {fold: {} for fold in self.wanted}
        for fold, columns in by_fold.items():
            for pair in self.pairs:
                if fold % self.block_count not in pair:
                    continue
                for name, values in by_pair[pair].items():
                    is_given = ~np.isnan(values) & (self.folds.labels != fold)
                    columns[name] = np.where(is_given, values, columns.get(name, np.nan))
        return by_fold

    def _without_pairs(self, names: tuple[str, ...]) -> Batches[dict[Pair, NestedOOF]]:
        """These models' predictions for the rows of each pair of blocks, from a fit that saw neither block."""
        competition = self.datasets.competition
        results = list_results(competition.folder, shared_inputs(competition, self.folds))
        found: dict[Pair, NestedOOF] = {pair: {} for pair in self.pairs}
        for record in (result.record for result in results if result.name in names):
            parent = spec_for_refitting(competition.folder, record) if record else None
            if record is None or parent is None:  # external, so its saved predictions must do
                continue
            its_inputs = yield from self._without_pairs(parent.stack_on)
            fits = yield from self._fit(parent, record, its_inputs)
            transform = competition.metric.transform
            for pair, fit in zip(self.pairs, fits, strict=True):
                assert fit.valid is not None
                predictions = np.full((len(self.blocks), fit.valid.shape[1]), np.nan)
                predictions[np.isin(self.blocks, pair)] = transform.inverse(fit.valid)
                found[pair] |= prediction_columns(record.name, competition.target.outputs, transform, predictions)
        return found

    def _fit(self, parent: TrainSpec, record: RunRecord, inputs: dict[Pair, NestedOOF]) -> Batches[list[FoldResult]]:
        folder, data = self.datasets.competition.folder, self.datasets.get(parent).data
        rounds = read_record_or_empty(folder.oof / record.name / CURVES_FILE).get("rounds")
        fit_count = len(target_groups(parent.model, data.y))
        iterations = [round(float(np.mean(rounds)))] * fit_count if rounds else None
        jobs = replace(self.jobs_for(parent), checkpoints=folder.fold_features)  # all its children share them
        identity = record.fingerprint, prediction_files(folder, record.name)
        fits = []
        for pair in self.pairs:
            first, *others = (fold for fold in range(self.folds.count) if fold % self.block_count in pair)
            fit_spec = FitSpec(
                model=parent.model,
                fold=FoldSpec(first, also_held_out=tuple(others)),
                seeds=range(1),
                row_share=record.variant.row_share,
                iterations=iterations,
                predicts_test=False,
                nested_oof=inputs[pair],
                generators=self.datasets.shared.generators(parent.generators),
            )
            fits.append(jobs.fit(f"{data.key}-{digest(identity, pair)}-nested", fit_spec, _fit_for_predictions))
        return (yield from jobs.run(fits))


def _fit_for_predictions(context: WorkerContext, data: Dataset, spec: FitSpec) -> FoldResult:
    return replace(fit_fold(context, data, spec), model=b"")
