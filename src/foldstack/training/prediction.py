"""Applying kept fold models to new rows."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.core import mapped
from foldstack.core.files import digest
from foldstack.core.scripts import read_script
from foldstack.features.dataset import Dataset
from foldstack.features.generators.custom import custom_generators
from foldstack.features.views import View
from foldstack.folds.fold_file import ensure_folds
from foldstack.models.base import Model
from foldstack.parallel.jobs import Job
from foldstack.parallel.scheduler import Scheduler, Steps, Task
from foldstack.store.sources import features_file
from foldstack.training.cv import mean_prediction
from foldstack.training.datasets import Datasets, dataset_path, prediction_columns
from foldstack.training.fit import predict_saved
from foldstack.training.new_rows import NewRows
from foldstack.training.saved_models import Kept
from foldstack.training.spec import TrainSpec

MEMORY_PER_BYTE = 6  # of a job's packed model and its dataset


def stored_dataset(competition: Competition, kept: Kept) -> Dataset:
    """The features as the model saw them. They can be built again only from the very same data."""
    folder, record = competition.folder, kept.record
    path = dataset_path(folder, record["features_key"])
    try:
        data: Dataset = mapped.load(path)
        return data
    except Exception as fault:
        if record["data_key"] == competition.key and not kept.changed and folder.folds.exists():
            folds = ensure_folds(competition)
            model = Model(View.RAW if record["parameters"].get("view") == "raw" else None)
            recipe = TrainSpec(
                kept.name, model, None, kept.own_features(), tuple(record["drop"]), tuple(record["stack_on"])
            )
            if folds.key == record["folds_key"]:
                return Datasets(competition, folds).get(recipe)
        gone = ValueError(f"{path.relative_to(folder.root)} is gone, and the data has changed since it was made")
        raise kept.unusable(fault if path.exists() else gone) from None


class Predictor:
    """Models that share their features also share the work of making them for the new rows."""

    def __init__(self, competition: Competition, new: NewRows, scratch: Path) -> None:
        self.competition = competition
        self.new = new
        self.scratch = scratch
        self.predictions: dict[str, np.ndarray] = {}
        self._shared = read_script(competition.folder, features_file(competition.folder), "features").variables

    def run(self, models: list[Kept], scheduler: Scheduler) -> dict[str, np.ndarray]:
        waiting = list(models)

        def next_task() -> Task | None:
            ready = next((kept for kept in waiting if self.predictions.keys() >= set(kept.record["stack_on"])), None)
            if ready is None:
                return None
            waiting.remove(ready)
            return Task(ready.name, self._steps(ready, bool(scheduler.cards)), partial(self._receive, ready))

        scheduler.run(next_task, progress=lambda: len(self.predictions) / len(models))
        return self.predictions

    def _steps(self, kept: Kept, has_cards: bool) -> Steps:
        path = self.scratch / f"{kept.record['features_key']}.bin"
        data = mapped.made_once(path, lambda: self._with_new_rows(kept))
        generators = custom_generators(self._shared)
        jobs = [Job(predict_saved, path, (model.read_bytes(), generators)) for model in kept.models]
        for job in jobs:
            job.memory = MEMORY_PER_BYTE * (len(job.args[0]) + path.stat().st_size)
            job.wants_gpu = has_cards and "torch" in kept.record["versions"]  # trees predict fast enough on a core
        return mean_prediction(data, (yield jobs))

    def _receive(self, kept: Kept, outcome: Any) -> None:
        if isinstance(outcome, Exception):
            raise kept.unusable(outcome)
        self.predictions[kept.name] = outcome

    def _with_new_rows(self, kept: Kept) -> Dataset:
        data = stored_dataset(self.competition, kept)
        functions = [function for function in (self._shared.get("add_features"), kept.own_features()) if function]
        frame = self.new.with_features(self.competition, functions)
        for parent in kept.record["stack_on"]:
            frame = frame.assign(**prediction_columns(self.competition, parent, self.predictions[parent]))
        with kept.loading():
            content = pd.util.hash_pandas_object(frame).sum()  # a cluster's workers keep fold features by this key
            return data.with_new_rows(frame, digest(data.key, content))
