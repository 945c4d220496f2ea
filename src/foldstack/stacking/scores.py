"""Scores in the competition's own metric: the stack's, each model's, and whether one model would do better alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldstack.competition.competition import Competition
from foldstack.folds.folds import Folds
from foldstack.metrics.base import Submits
from foldstack.metrics.decision_rules import DecisionRule
from foldstack.stacking.nested import merged_folds, nested_splits, rows_by_fold
from foldstack.store.predictions import Predictions

# Fitting each model's own decision rule must not take longer than the stack itself.
MIN_OWN_RULES = 3
MAX_OWN_RULES = 10
OWN_RULE_CELLS = 600_000  # of out-of-fold predictions, over all those models
MIN_FOLDS_TO_OVERRULE = 3  # two gains are too often alike by chance, and then look certain

FoldRules = list[tuple[np.ndarray, DecisionRule]]  # some rows, with a rule that was fitted without them


@dataclass(frozen=True)
class _KnownLabels:
    """Stands in for a decision rule where each fold has had its own."""

    labels: np.ndarray

    def apply(self, predictions: np.ndarray) -> np.ndarray:
        return self.labels

    def describe(self) -> str:
        return "each fold's own rule"


@dataclass(frozen=True, eq=False)
class Scores:
    """Those of one set of out-of-fold predictions, (rows, outputs), under decision rules fitted on other rows."""

    competition: Competition
    folds: Folds
    predictions: np.ndarray
    borrowed_rules: FoldRules | None = None

    @cached_property
    def overall(self) -> float:
        return self._score(np.flatnonzero(self.folds.scored))

    @cached_property
    def by_fold(self) -> list[float]:
        return [self._score(rows) for rows in rows_by_fold(self.folds)]

    @cached_property
    def rules(self) -> FoldRules:
        if self.borrowed_rules is not None:
            return self.borrowed_rules
        splits = nested_splits(merged_folds(self.folds))
        return [(split.rows, self.fit_rule(split.training_rows)) for split in splits]

    @cached_property
    def labels(self) -> np.ndarray | None:
        """None for a metric that does not score labels."""
        if self.competition.metric.submits is not Submits.LABELS:
            return None
        labels = np.zeros(self.competition.y.shape, dtype=np.int32)
        for rows, rule in self.rules:
            labels[rows] = rule.apply(self.predictions[rows])
        return labels

    def fit_rule(self, rows: np.ndarray) -> DecisionRule:
        metric, target = self.competition.metric, self.competition.target
        return metric.fit_decision(target, self.competition.y[rows], self.predictions[rows], self._weights(rows))

    def gains_over(self, other: "Scores") -> np.ndarray:
        """By fold; positive is better. NaN where a fold has no score."""
        return self.competition.metric.sign * np.subtract(self.by_fold, other.by_fold)

    def _score(self, rows: np.ndarray) -> float:
        metric, target = self.competition.metric, self.competition.target
        decision = None if self.labels is None else _KnownLabels(self.labels[rows])
        y, predictions = self.competition.y.take(rows, axis=0), self.predictions.take(rows, axis=0)
        return metric.score(target, y, predictions, self._weights(rows), decision)

    def _weights(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.competition.weights is None else self.competition.weights[rows]


def score_models(stack: Scores, saved: Predictions, ranking: np.ndarray) -> list[Scores]:
    """Under a metric of labels, the first models in `ranking` get rules of their own, and any others the stack's."""
    competition, folds = stack.competition, stack.folds
    if competition.metric.submits is not Submits.LABELS:
        return [Scores(competition, folds, oof) for oof in saved.oof]
    affordable = OWN_RULE_CELLS // stack.predictions.size if competition.metric.is_vectorised else 0
    with_own_rules = ranking[: np.clip(affordable, MIN_OWN_RULES, MAX_OWN_RULES)]
    return [
        Scores(competition, folds, oof, None if model in with_own_rules else stack.rules)
        for model, oof in enumerate(saved.oof)
    ]


def mean_and_error(gains: np.ndarray) -> tuple[float, float | None]:
    """Over the folds that have a score. One fold gives no standard error."""
    gains = gains[np.isfinite(gains)]
    if len(gains) < 2:
        return float(gains.sum()), None
    return float(gains.mean()), float(gains.std(ddof=1) / np.sqrt(len(gains)))


def better_single_model(stack: Scores, models: list[Scores], fold_numbers: list[int]) -> int | None:
    """The model that beats the stack on these folds by more than the best of so many would by luck, if any."""
    if len(fold_numbers) < MIN_FOLDS_TO_OVERRULE:
        return None
    gains = [mean_and_error(model.gains_over(stack)[fold_numbers]) for model in models]
    best = max(range(len(models)), key=lambda model: gains[model][0])
    gain, standard_error = gains[best]
    if standard_error is None or gain <= (1 + np.log(len(models)) / 2) * standard_error:
        return None
    return best


def with_fallback(stack: Scores, models: list[Scores]) -> tuple[Scores, int | None]:
    """The search compares blends by a smooth loss. Where the metric itself disagrees, a single model takes over.

    Returns:
        The nested scores, for which each fold decides by the other folds alone, and the model to submit, if any.
    """
    folds, predictions = stack.folds, stack.predictions.copy()
    for number, rows in enumerate(rows_by_fold(folds)):
        model = better_single_model(stack, models, folds.other_folds(number))
        if model is not None:
            predictions[rows] = models[model].predictions[rows]
    final = better_single_model(stack, models, list(range(folds.count)))
    if np.array_equal(predictions, stack.predictions, equal_nan=True):
        return stack, final
    return Scores(stack.competition, folds, predictions), final
