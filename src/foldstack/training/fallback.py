"""A submission for a budget in which no model could finish."""

import shutil

import numpy as np

from foldstack.core.console import say
from foldstack.core.folder import Folder
from foldstack.metrics.target import Task
from foldstack.models.wrappers import as_model
from foldstack.store.results import result_identity
from foldstack.training.cv import Outcome
from foldstack.training.saving import save_result
from foldstack.training.spec import TrainSpec
from foldstack.training.trainer import Trainer

PRIOR = "prior"


def discard_prior(folder: Folder) -> None:
    """It stands in for real models only until the next run."""
    path = folder.oof / PRIOR
    if result_identity(path) == PRIOR:
        shutil.rmtree(path)


def save_prior(trainer: Trainer) -> None:
    """Predict each training fold's mean."""
    competition, folds = trainer.competition, trainer.folds
    transform, outputs = competition.metric.transform, len(competition.target.outputs)
    y = transform.forward(competition.y)

    def mean(rows: np.ndarray) -> np.ndarray:
        if competition.target.task is Task.MULTICLASS:
            return np.bincount(y[rows, 0].astype(int), minlength=outputs) / len(rows)
        return transform.inverse(y[rows].mean(axis=0))

    oof = np.full((len(y), outputs), np.nan)
    for fold in range(folds.count):
        train, valid = folds.split(fold)
        oof[valid] = mean(train)
    test = np.tile(mean(np.arange(len(y))), (len(competition.test_ids), 1))
    keys = {"data_key": competition.key, "folds_key": folds.key, "sources": trainer.datasets.sources.of(None)}
    outcome = Outcome(oof, test, [], [], [], {}, 0.0, {})
    save_result(competition, folds, TrainSpec(PRIOR, as_model(mean)), outcome, keys | {"fingerprint": PRIOR})
    say("No model finished within the budget, so the submission holds only the target's mean. Give it more time.")
