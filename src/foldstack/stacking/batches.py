"""Rows laid out for blending, with the sums that all trials share computed once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from foldstack.competition.competition import Competition
from foldstack.stacking.losses import Absolute
from foldstack.stacking.scales import KNOTS, Models, Scale


@dataclass(eq=False)
class Batch:
    scale: Scale
    values: np.ndarray  # (outputs, models, rows)
    read_features: Callable[[], np.ndarray]  # deferred, since few blends pass the features through
    _ranks: dict[int, np.ndarray] = field(default_factory=dict, init=False)

    @cached_property
    def signals(self) -> np.ndarray:
        return self.scale.signals(self.values)

    @cached_property
    def features(self) -> np.ndarray:
        return self.read_features()

    def ranks(self, model: int) -> np.ndarray:
        """By stored quantiles, so that a row's rank does not depend on the rows that come with it."""
        if model not in self._ranks:
            self._ranks[model] = np.interp(self.values[:, model], self.scale.quantiles[model], KNOTS)
        return self._ranks[model]


@dataclass(eq=False)
class Fold(Batch):
    """A batch whose targets are known."""

    y: np.ndarray  # (outputs, rows)
    weights: np.ndarray

    @cached_property
    def model_losses(self) -> np.ndarray:
        per_row = self.scale.loss.per_row
        return np.array([per_row(model, self.y) @ self.weights for model in self.values.swapaxes(0, 1)], dtype=float)

    @cached_property
    def error_gram(self) -> np.ndarray:
        """The squared error of a mean with weights w is w @ error_gram @ w."""
        gram = np.zeros((self.values.shape[1],) * 2)
        for values, y in zip(self.values, self.y, strict=True):
            errors, weights = values - y, self.weights
            if isinstance(self.scale.loss, Absolute):  # a square over its own size is the absolute error
                sizes = np.abs(errors).mean(axis=0)
                weights = weights / (sizes + sizes.mean() / 20 + 1e-9)
            errors *= np.sqrt(weights)
            gram += errors @ errors.T
        return gram

    @cached_property
    def leverage(self) -> np.ndarray:
        """Rows on which the models disagree say the most about their weights."""
        disagreement = sum(signals.var(axis=0) for signals in self.signals)
        return 1 + disagreement / (np.mean(disagreement) + 1e-12)


class Blend(Protocol):
    """A fitted meta-model."""

    @property
    def usage(self) -> np.ndarray:
        """How much it leans on each model, in any unit. Zero means that it can do without."""

    def apply(self, batch: Batch) -> np.ndarray:
        """Values, (outputs, rows)."""


def gather(scale: Scale, predictions: Models, rows: np.ndarray) -> np.ndarray:
    values = np.empty((len(scale.centre), len(predictions), len(rows)), dtype=np.float32)
    for number, model in enumerate(predictions):
        values[:, number] = scale.values(model.take(rows, axis=0))
    return values


def make_fold(
    competition: Competition, scale: Scale, oof: Models, rows: np.ndarray, read_features: Callable[[], np.ndarray]
) -> Fold:
    given = competition.weights
    weights = np.ones(len(rows)) if given is None else given[rows] / given.mean()
    y = scale.targets(competition.y[rows])
    return Fold(scale, gather(scale, oof, rows), read_features, y, weights.astype(np.float32))


def best_models(folds: Sequence[Fold], share: float) -> np.ndarray:
    """That share of the models, at least one, the best first."""
    losses = np.sum([fold.model_losses for fold in folds], axis=0)
    return np.argsort(losses, kind="stable")[: max(1, round(share * len(losses)))]
