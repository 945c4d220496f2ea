"""The blends that average: one model, all alike, by weight, by hill climbing and by rank."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foldstack.stacking.batches import Batch, Fold, best_models
from foldstack.stacking.losses import Softmax
from foldstack.stacking.scales import KNOTS
from foldstack.stacking.solvers import climb, non_negative_minimum
from foldstack.stacking.space import Family, Settings


@dataclass(frozen=True)
class Mean:
    usage: np.ndarray

    def apply(self, batch: Batch) -> np.ndarray:
        return self.usage.astype(np.float32) @ batch.values


class Median(Mean):
    """For rows that nothing comes before: it needs no target, and one bad model cannot spoil it."""

    def apply(self, batch: Batch) -> np.ndarray:
        return _normalised(batch, np.median(batch.values, axis=1))


class RankMean(Mean):
    """The mean rank is mapped back through the models' quantiles, so that it can be scored like a prediction."""

    def apply(self, batch: Batch) -> np.ndarray:
        ranks = sum(self.usage[model] * batch.ranks(model) for model in np.flatnonzero(self.usage).tolist())
        return _normalised(batch, np.interp(ranks, KNOTS, self.usage @ batch.scale.quantiles))


def _normalised(batch: Batch, values: np.ndarray) -> np.ndarray:
    if isinstance(batch.scale.loss, Softmax):
        return (values + 1e-9) / (values + 1e-9).sum(axis=0)
    return values


def fit_mean(settings: Settings, folds: Sequence[Fold]) -> Mean:
    kept = best_models(folds, 0 if settings.family == Family.BEST_SINGLE else settings.keep)
    weights = np.zeros(folds[0].values.shape[1])
    weights[kept] = 1
    if settings.family in (Family.WEIGHTED_MEAN, Family.HILL_CLIMBING):
        gram = np.sum([fold.error_gram for fold in folds], axis=0)[kept][:, kept]
        if settings.family == Family.HILL_CLIMBING:
            weights[kept] = climb(gram)
        else:
            noise = gram.diagonal().min() / sum(fold.y.shape[1] for fold in folds) + 1e-9
            weights[kept] = non_negative_minimum(gram / noise + settings.shrink * np.eye(len(kept)), weights[kept])
    return (RankMean if settings.family == Family.RANK_MEAN else Mean)(weights / weights.sum())
