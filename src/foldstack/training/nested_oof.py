"""Keeping the CV score of a model that builds on others honest.

A parent's saved prediction for a training row came from a fit that saw the validation fold's targets, and a flexible
model reads them back out of it. So each parent is fitted again without every pair of folds, and a fold trains on
predictions that saw neither their own row nor that fold. Time folds need none of this: nothing there sees the future.
"""

from collections.abc import Generator
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from foldstack.competition.competition import Competition
from foldstack.core.files import digest, read_record
from foldstack.core.packing import unpack
from foldstack.features.dataset import Dataset, FoldSpec, NestedOOF
from foldstack.folds.folds import Folds
from foldstack.parallel.jobs import Job, WorkerContext
from foldstack.store.results import RECORD
from foldstack.training.datasets import Datasets, dataset_path, prediction_columns
from foldstack.training.fit import FitSpec, FoldResult, fit_fold
from foldstack.training.prediction import stored_dataset
from foldstack.training.saved_models import Kept
from foldstack.training.saving import KEPT_RECIPE
from foldstack.training.spec import TrainSpec

MOST_BLOCKS = 5  # more folds are left out several at a time, so that a parent never costs more than ten fits
Pair = tuple[int, int]


class Levels:
    def __init__(self, competition: Competition, folds: Folds, recipe: TrainSpec, pattern: Job, has_gpu: bool) -> None:
        self.competition = competition
        self.folds = folds
        self.recipe = recipe
        self.pattern = pattern
        self.has_gpu = has_gpu
        self.count = min(MOST_BLOCKS, folds.count)
        self.blocks = np.where(folds.scored, folds.labels % self.count, -1)
        self.wanted = range(folds.count) if recipe.only_fold is None else [recipe.only_fold]
        pairs = combinations(range(self.count), 2)
        self.pairs = [pair for pair in pairs if any(fold % self.count in pair for fold in self.wanted)]

    def stand_ins(self) -> Generator[list[Job], list[Any], dict[int, NestedOOF]]:
        """For each fold's training rows."""
        if self.folds.times is not None or self.count < 3:  # without two of two folds there is nothing to fit on
            return {}
        by_pair = yield from self._without_pairs(self.recipe.stack_on)
        by_fold: dict[int, NestedOOF] = {fold: {} for fold in self.wanted}
        for fold, columns in by_fold.items():
            for pair in (pair for pair in self.pairs if fold % self.count in pair):
                for name, values in self._spread(pair, by_pair[pair]).items():
                    values[self.folds.labels == fold] = np.nan
                    columns[name] = np.where(np.isnan(values), columns.get(name, values), values)
        return by_fold

    def _without_pairs(self, names: tuple[str, ...]) -> Generator[list[Job], list[Any], dict[Pair, NestedOOF]]:
        """These models' predictions for the rows of each pair of blocks, from a fit that saw neither block."""
        found: dict[Pair, NestedOOF] = {pair: {} for pair in self.pairs}
        for name in names:
            path = self.competition.folder.oof / name
            if not (path / KEPT_RECIPE).exists():  # made elsewhere, so its saved predictions must do
                continue
            kept = Kept(name, path, read_record(path / RECORD), [])
            inputs = yield from self._without_pairs(tuple(kept.record["stack_on"]))
            data = stored_dataset(self.competition, kept)
            jobs = [self._job(kept, data, pair, self._spread(pair, inputs[pair])) for pair in self.pairs]
            for pair, fit in zip(self.pairs, (yield jobs), strict=True):
                found[pair] |= prediction_columns(self.competition, name, data.transform.inverse(fit.valid))
        return found

    def _spread(self, pair: Pair, columns: NestedOOF) -> NestedOOF:
        """From a value per row of the pair to one per train row."""
        spread = {name: np.full(len(self.blocks), np.nan, np.float32) for name in columns}
        for name, values in columns.items():
            spread[name][np.isin(self.blocks, pair)] = values
        return spread

    def _job(self, kept: Kept, data: Dataset, pair: Pair, stand_ins: NestedOOF) -> Job:
        folder, record = self.competition.folder, kept.record
        model, steps = unpack((kept.path / KEPT_RECIPE).read_bytes())
        first, *others = (fold for fold in range(self.folds.count) if fold % self.count in pair)
        order = FitSpec(model, FoldSpec(first, also_held_out=tuple(others)), range(1), record["variant"]["row_share"])
        order = replace(order, generators=Datasets(self.competition, self.folds).generators)
        fixed = [round(float(np.mean(steps)))] * len(data.target.names) if steps else None
        return replace(
            self.pattern,
            function=_held_out,
            data=dataset_path(folder, data.key),
            args=(replace(order, iterations=fixed, predicts_test=False, nested_oof=stand_ins),),
            wants_gpu=model.uses_gpu and self.has_gpu,
            may_widen=False,
            checkpoint=folder.cache / "folds" / f"{data.key}-{digest(record['fingerprint'], pair)}-held-out.bin",
        )


def _held_out(context: WorkerContext, data: Dataset, order: FitSpec) -> FoldResult:
    """Only its predictions are wanted."""
    return replace(fit_fold(context, data, order), model=b"")
