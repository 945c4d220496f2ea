"""Logistic or ridge regression on the signals, by Newton's method.

All outputs share one weight per model. The leading models get more: each output may depart from their weights, and
their probabilities enter beside their logits, which bends their calibration. Around one fit, each fold's loss is close
to a quadratic, so that other settings and other sets of folds cost one small solve and no pass over the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foldstack.stacking.batches import Batch, Fold, best_models
from foldstack.stacking.curvature import hessian
from foldstack.stacking.losses import Logistic, SmoothLoss
from foldstack.stacking.solvers import non_negative_minimum
from foldstack.stacking.space import Settings

MOST_DEPARTURES = 90
MOST_BENDS = 16
BEND_SHRINK = 0.2  # of `shrink`, since probabilities span less than logits
LEVEL_SHRINK = 2.0  # on the intercepts and the sum of the weights: just enough for rare classes and separable data
MOST_STEPS = 15
CLOSE_ENOUGH = 1.0  # in log likelihood over all rows; the step that gains less is still taken


@dataclass(frozen=True)
class Linear:
    shared: np.ndarray  # (models,)
    bends: np.ndarray  # (bent,)
    own: np.ndarray  # (outputs, leaders + 1), the intercept last
    bent: np.ndarray
    leaders: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        weights = np.tile(self.shared, (len(self.own), 1))
        weights[:, self.leaders] += self.own[:, :-1]
        return weights

    @property
    def usage(self) -> np.ndarray:
        usage = np.abs(self.weights).mean(axis=0)
        usage[self.bent] += np.abs(self.bends) / 10  # about the mean slope of a probability by its logit
        return usage

    @property
    def vector(self) -> np.ndarray:
        return np.concatenate([self.shared, self.bends, self.own.ravel()])

    def at(self, vector: np.ndarray) -> "Linear":
        models, first_own = len(self.shared), len(vector) - self.own.size
        own = vector[first_own:].reshape(self.own.shape)
        return Linear(vector[:models], vector[models:first_own], own, self.bent, self.leaders)

    def scores(self, batch: Batch) -> np.ndarray:
        weights, intercepts = self.weights.astype(np.float32), self.own[:, -1:].astype(np.float32)
        scores = (weights[:, None] @ batch.signals)[:, 0] + intercepts
        for model, bend in zip(self.bent, self.bends.tolist(), strict=True):
            scores += bend * batch.values[:, model]
        return scores

    def apply(self, batch: Batch) -> np.ndarray:
        return batch.scale.loss.link(self.scores(batch))


@dataclass(frozen=True)
class Expansion:
    """Each fold's loss near one blend: v @ matrix @ v / 2 - vector @ v, for a blend's vector v."""

    around: Linear
    loss: SmoothLoss
    quadratics: dict[Fold, tuple[np.ndarray, np.ndarray]]

    def fit(self, settings: Settings, folds: Sequence[Fold]) -> Linear:
        matrix, vector = self.penalised(settings, folds)
        around, models = self.around, len(self.around.shared)
        kept = np.zeros(models, dtype=bool)
        kept[best_models(folds, settings.keep)] = True
        shared = np.flatnonzero(kept)
        own = models + np.flatnonzero([*kept[around.bent], *[*kept[around.leaders], True] * len(around.own)])
        # All but the shared weights are unconstrained, so they can be solved for and taken out.
        across = matrix[own][:, shared]
        solved = np.linalg.solve(matrix[own][:, own], np.column_stack([across, vector[own]]))
        reduced = across.T @ solved
        solve = non_negative_minimum if settings.non_negative else np.linalg.solve
        best = np.zeros(len(vector))
        best[shared] = solve(matrix[shared][:, shared] - reduced[:, :-1], vector[shared] - reduced[:, -1])
        best[own] = solved[:, -1] - solved[:, :-1] @ best[shared]
        return around.at(best)

    def penalised(self, settings: Settings, folds: Sequence[Fold]) -> tuple[np.ndarray, np.ndarray]:
        matrix, vector = _prior(self.around, settings, folds)
        for fold in folds:
            matrix += self.quadratics[fold][0]
            vector += self.quadratics[fold][1]
        return matrix, vector


def _prior(blend: Linear, settings: Settings, folds: Sequence[Fold]) -> tuple[np.ndarray, np.ndarray]:
    """Pulls the kept models' weights towards each other, their sum towards 1, and the other terms towards 0."""
    own = np.full(blend.own.shape, float(settings.output_shrink))
    own[:, -1] = LEVEL_SHRINK
    models, bends = len(blend.shared), np.full(len(blend.bends), BEND_SHRINK * settings.shrink)
    matrix = np.diag(np.concatenate([np.full(models, settings.shrink), bends, own.ravel()]))
    matrix[:models, :models] += LEVEL_SHRINK - settings.shrink / len(best_models(folds, settings.keep))
    return matrix, np.concatenate([np.full(models, LEVEL_SHRINK), np.zeros(len(matrix) - models)])


def expand_shared(settings: Settings, folds: Sequence[Fold], steps: int = MOST_STEPS) -> Expansion:
    """Around the fit of shared weights and intercepts alone, starting from the mean of the three best models."""
    outputs, models, _ = folds[0].values.shape
    best = best_models(folds, 1)[: min(3, (models + 1) // 2)]
    none = best[:0]
    start = Linear(np.bincount(best, minlength=models) / len(best), np.zeros(0), np.zeros((outputs, 1)), none, none)
    loss = folds[0].scale.loss.scaled_to(np.hstack([start.apply(fold) - fold.y for fold in folds]))
    return descend(start, loss, settings, folds, steps)


def expand(settings: Settings, folds: Sequence[Fold]) -> Expansion:
    """Around the whole fit to these folds."""
    outputs = len(folds[0].y)
    bends = MOST_BENDS if isinstance(folds[0].scale.loss, Logistic) else 0
    departures = MOST_DEPARTURES // outputs if outputs > 1 else 0
    if not bends and not departures:
        return expand_shared(settings, folds)
    first = expand_shared(settings, folds, steps=2)  # enough to show which models lead
    leading = np.argsort(-first.around.usage, kind="stable")
    bent, leaders = leading[:bends], leading[:departures]
    own = np.column_stack([np.zeros((outputs, len(leaders))), first.around.own])
    return descend(Linear(first.around.shared, np.zeros(len(bent)), own, bent, leaders), first.loss, settings, folds)


def descend(
    blend: Linear, loss: SmoothLoss, settings: Settings, folds: Sequence[Fold], steps: int = MOST_STEPS
) -> Expansion:
    """Newton's steps, halved while they do not help, until the expansion's own minimum is as good as exact."""
    prior_matrix, prior_vector = _prior(blend, settings, folds)

    def measure(blend: Linear) -> tuple[float, list[np.ndarray]]:
        values, vector = [blend.apply(fold) for fold in folds], blend.vector
        rows = (loss.per_row(each, fold.y) * fold.weights for each, fold in zip(values, folds, strict=True))
        return sum(each.sum(dtype=float) for each in rows) + vector @ (prior_matrix @ vector / 2 - prior_vector), values

    objective, values = measure(blend)
    for remaining in reversed(range(steps)):
        quadratics = {fold: _quadratic(blend, loss, fold, each) for fold, each in zip(folds, values, strict=True)}
        expansion = Expansion(blend, loss, quadratics)
        step = expansion.fit(settings, folds).vector - blend.vector
        if not remaining or step @ expansion.penalised(settings, folds)[0] @ step / 2 < CLOSE_ENOUGH:
            break
        for length in (1, 1 / 2, 1 / 4, 1 / 16, 1 / 64):
            candidate = blend.at(blend.vector + length * step)
            reached, values = measure(candidate)
            if reached < objective:
                break
        else:
            break
        blend, objective = candidate, reached
    return expansion


def _quadratic(blend: Linear, loss: SmoothLoss, fold: Fold, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    slopes, curvatures = loss.slopes(values, fold.y)
    slopes *= fold.weights
    by_output = (fold.signals @ slopes[:, :, None])[:, :, 0].astype(float)
    own = np.column_stack([by_output[:, blend.leaders], slopes.sum(axis=1, dtype=float)])
    bends = [np.einsum("kr,kr", fold.values[:, model], slopes) for model in blend.bent]
    matrix = hessian(fold, blend.bent, blend.leaders, values, curvatures)
    return matrix, matrix @ blend.vector - np.concatenate([by_output.sum(axis=0), bends, own.ravel()])
