"""A small LightGBM that corrects the linear blend, for when the best weights differ from row to row.

`benchmarks/meta_models.py` measures what it gains.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from foldstack.competition.competition import Competition
from foldstack.core.serialization import stored_as
from foldstack.stacking.inputs import Batch, TrainingSet
from foldstack.stacking.linear import LinearBlend, LinearMetaModel, search_approximation
from foldstack.stacking.meta_model import MetaModel

MIN_ROWS = 10_000  # with fewer, trees find only noise in the linear blend's residuals
MAX_OUTPUTS = 20  # its table has a line per row and output
MAX_MODELS = 10
N_ROUNDS = 30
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


@stored_as("boosted_blend")
@dataclass(frozen=True)
class BoostedBlend:
    base: LinearBlend
    passthrough: bool
    trees: str  # as LightGBM writes them

    @property
    def weights(self) -> np.ndarray:
        return self.base.weights

    def predict(self, batch: Batch) -> np.ndarray:
        scores = self.base.decision_function(batch)
        import lightgbm

        booster = lightgbm.Booster(model_str=self.trees)
        corrections = booster.predict(_table(self.base, batch, self.passthrough), raw_score=True, num_threads=1)
        return batch.scale.loss.inverse_link(scores + np.reshape(corrections, scores.shape))


@dataclass(frozen=True)
class BoosterMetaModel(MetaModel):
    name = "booster"
    is_slow = True
    passthrough: bool = False

    def fit(self, train: TrainingSet) -> BoostedBlend:
        approximation = search_approximation(train)
        if not train.is_trial:
            approximation = approximation.refined(LinearMetaModel(), train.folds)
        base, loss = approximation.minimum(LinearMetaModel(), train.folds), approximation.loss
        base_scores = [base.decision_function(fold) for fold in train.folds]
        fold_ends = np.cumsum([scores.size for scores in base_scores])[:-1]

        def objective(corrections: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
            by_fold = np.split(corrections.astype(np.float32), fold_ends)
            gradients, hessians = [], []
            for fold, scores, correction in zip(train.folds, base_scores, by_fold, strict=True):
                predictions = loss.inverse_link(scores + correction.reshape(scores.shape))
                gradient, hessian = fold.gradient_and_hessian(predictions, loss)
                gradients.append(gradient.ravel())
                hessians.append(hessian.ravel())
            return np.concatenate(gradients), np.concatenate(hessians)

        import lightgbm

        table = np.vstack([_table(base, fold, self.passthrough) for fold in train.folds])
        dataset = lightgbm.Dataset(table, np.zeros(len(table)))
        if (table != table[0]).any():
            booster = lightgbm.train(PARAMETERS | {"objective": objective}, dataset, N_ROUNDS)
        else:  # LightGBM refuses a custom objective when no column varies
            booster = lightgbm.train(PARAMETERS, dataset, 1)
        return BoostedBlend(base, self.passthrough, booster.model_to_string())

    def first_trials(self) -> list[MetaModel]:
        return [BoosterMetaModel(passthrough=True)]

    def suits(self, competition: Competition) -> bool:
        return len(competition.y) >= MIN_ROWS and len(competition.target.outputs) <= MAX_OUTPUTS


def _table(base: LinearBlend, batch: Batch, passthrough: bool) -> np.ndarray:
    """A line per output and row, so that one set of trees serves any number of classes.

    Its columns are the linear blend, how far each of the main models departs from it, and the output's number.
    """
    n_outputs, n_models, n_rows = batch.values.shape
    main_models = np.argsort(-base.weights, kind="stable")[: min(MAX_MODELS, np.count_nonzero(base.weights))]
    blended = base.predict(batch)[:, None]
    blended_logits = batch.scale.logits(np.repeat(blended, n_models, axis=1))  # with each model's own floor
    departures = batch.logits[:, main_models] - blended_logits[:, main_models]
    parts = [blended, departures, np.arange(n_outputs, dtype=np.float32)[:, None, None]]
    if passthrough:
        parts.append(batch.features.T[None])
    table = np.concatenate([np.broadcast_to(part, (n_outputs, part.shape[1], n_rows)) for part in parts], axis=1)
    return table.swapaxes(1, 2).reshape(n_outputs * n_rows, -1)
