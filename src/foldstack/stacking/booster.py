"""A small LightGBM that corrects the linear blend, for when the best weights differ from row to row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldstack.core.libraries import import_library
from foldstack.stacking.batches import Batch, Fold
from foldstack.stacking.linear import Linear
from foldstack.stacking.losses import SmoothLoss

MOST_MODELS = 10
ROUNDS = 30
PARAMETERS = {
    "learning_rate": 0.15,
    "num_leaves": 10,
    "min_data_in_leaf": 100,
    "lambda_l2": 100.0,
    "feature_fraction": 0.5,
    "max_bin": 63,
    "bin_construct_sample_cnt": 5000,
    "num_threads": 1,
    "force_col_wise": True,
    "feature_pre_filter": False,
    "verbosity": -1,
}


@dataclass(frozen=True)
class Boosted:
    base: Linear
    passthrough: bool
    trees: str = ""  # as LightGBM writes them

    @property
    def usage(self) -> np.ndarray:
        return self.base.usage

    def apply(self, batch: Batch) -> np.ndarray:
        scores = self.base.scores(batch)
        trees = import_library("lightgbm").Booster(model_str=self.trees)
        corrections = trees.predict(self.table(batch), raw_score=True, num_threads=1)
        return batch.scale.loss.link(scores + corrections.reshape(scores.shape))

    def table(self, batch: Batch) -> np.ndarray:
        """A line per output and row, so that one set of trees serves any number of classes."""
        outputs, _, rows = batch.values.shape
        models = np.argsort(-self.usage, kind="stable")[: min(MOST_MODELS, np.count_nonzero(self.usage))]
        blended = self.base.apply(batch)[:, None]
        departures = batch.signals[:, models] - batch.scale.signals(np.repeat(blended, len(self.usage), 1))[:, models]
        columns = [blended, departures, np.arange(outputs, dtype=np.float32)[:, None, None]]
        if self.passthrough:
            columns.append(batch.features.T[None])
        table = np.concatenate([np.broadcast_to(part, (outputs, part.shape[1], rows)) for part in columns], axis=1)
        return table.swapaxes(1, 2).reshape(outputs * rows, -1)


def fit_booster(base: Linear, loss: SmoothLoss, passthrough: bool, folds: Sequence[Fold]) -> Boosted:
    lightgbm = import_library("lightgbm")
    untrained = Boosted(base, passthrough)
    scores = [base.scores(fold) for fold in folds]
    ends = np.cumsum([each.size for each in scores])[:-1]

    def objective(corrections: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
        derivatives = [
            np.stack(loss.slopes(loss.link(start + part.reshape(start.shape)), fold.y)) * fold.weights
            for fold, start, part in zip(folds, scores, np.split(corrections.astype(np.float32), ends), strict=True)
        ]
        slopes, curvatures = np.hstack([each.reshape(2, -1) for each in derivatives])
        return slopes, curvatures

    table = np.vstack([untrained.table(fold) for fold in folds])
    data = lightgbm.Dataset(table, np.zeros(len(table)))
    if (table != table[0]).any():
        trees = lightgbm.train(PARAMETERS | {"objective": objective}, data, ROUNDS)
    else:  # LightGBM refuses our objective when no column varies
        trees = lightgbm.train(PARAMETERS, data, 1)
    return Boosted(base, passthrough, trees.model_to_string())
