"""Keeping a regression's blend near the median model on rows that are unlike any training row.

There, linear models and nets extrapolate while trees do not. Cross-validation cannot tell which to believe, since it
has seen no such row, and one wild prediction can decide a squared error.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foldstack.core.serialization import stored_as
from foldstack.stacking.inputs import Batch, Fold
from foldstack.stacking.meta_model import Blend

MIN_MODELS = 5  # for a median that means something
QUANTILE = 0.99  # of the blend's distance from the median, on the training rows
WIDENINGS = (1, 1.5, 2.5, 5)
MAX_COST = 0.002  # of the training loss. A limit that costs more cuts what the best models know, and is widened.


@stored_as("clipped_blend")
@dataclass(frozen=True)
class ClippedBlend:
    base: Blend
    median_of: np.ndarray  # the positions of the models
    limits: np.ndarray  # (outputs, 1), on the distance from their median

    @property
    def weights(self) -> np.ndarray:
        return self.base.weights

    def predict(self, batch: Batch) -> np.ndarray:
        median = np.median(batch.values[:, self.median_of], axis=1)
        return np.clip(self.base.predict(batch), median - self.limits, median + self.limits)


def clipped(blend: Blend, folds: Sequence[Fold], median_of: np.ndarray) -> Blend:
    """With the tightest limit that costs next to nothing on these folds, if there is one."""
    if len(median_of) < MIN_MODELS:
        return blend
    predictions = [blend.predict(fold) for fold in folds]
    medians = [np.median(fold.values[:, median_of], axis=1) for fold in folds]
    usual = np.quantile(np.abs(np.hstack(predictions) - np.hstack(medians)), QUANTILE, axis=1, keepdims=True)

    def loss(limits: np.ndarray | float) -> float:
        by_fold = zip(folds, predictions, medians, strict=True)
        return sum(
            fold.total_loss(np.clip(values, median - limits, median + limits)) for fold, values, median in by_fold
        )

    max_loss = (1 + MAX_COST) * loss(np.inf)
    for widening in WIDENINGS:
        if loss(widening * usual) <= max_loss:
            return ClippedBlend(blend, median_of, widening * usual)
    return blend
