"""Fitting models in this process, with the functions that a worker runs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from helpers import Contest, split

from foldstack import load_competition
from foldstack.features.dataset import Dataset, FoldSpec, build_dataset
from foldstack.folds.fold_file import ensure_folds
from foldstack.models import as_model
from foldstack.parallel.jobs import WorkerContext
from foldstack.training.fit import FitSpec, fit_fold, predict_fold


@dataclass
class Problem:
    data: Dataset
    folder: Path
    test: pd.DataFrame  # with its answers

    @classmethod
    def of(cls, folder, table, metric, targets=("y",), **settings):
        train, test = split(table)
        sample = test[["id"]].assign(**{name: train[name].dropna().iloc[0] for name in targets})
        Contest(folder).write(train, test.drop(columns=list(targets)), sample)
        competition = load_competition(folder, metric=metric, **{"folds": 3} | settings)
        frame = pd.concat([competition.train, competition.test], ignore_index=True)
        return cls(build_dataset("key", competition, ensure_folds(competition), frame, True, None), folder, test)

    @property
    def worker(self):
        return WorkerContext(1, "cpu", self.folder / "scratch", print)

    def fit(self, model, fold=0, seeds=range(1), **spec):
        """One fold's result. An iterative model is truncated where its own curve is lowest."""
        result = fit_fold(self.worker, self.data, FitSpec(as_model(model), FoldSpec(fold), seeds, **spec))
        if result.valid is not None:
            return result
        best = [int(np.argmin(curve)) + 1 if curve else 1 for curve in result.curves]
        return predict_fold(self.worker, self.data, result, best, True)

    def valid_y(self, fold=0):
        return self.data.y[self.data.split(FoldSpec(fold))[1]]


def explained(y, predictions):
    """The share of variance; for probabilities, 1 minus the relative Brier score."""
    y = np.asarray(y, float).reshape(len(y), -1)
    if predictions.shape[1] > y.shape[1]:
        y = (y == np.arange(predictions.shape[1])).astype(float)
    return 1 - np.square(y - predictions).mean() / y.var(axis=0).mean()
