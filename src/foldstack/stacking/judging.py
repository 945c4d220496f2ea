"""Scores in the competition's own metric: the stack's, each model's, and the difference."""

from dataclasses import dataclass

import numpy as np

from foldstack.competition.competition import Competition
from foldstack.folds.folds import Folds
from foldstack.metrics.builtin import Submits
from foldstack.metrics.decision_rules import Decision
from foldstack.stacking.nesting import cross_fit, merged
from foldstack.store.predictions import Predictions

PLAUSIBLE_ERROR = 0.7  # of the reference's
NEAR_PERFECT = 1e-3


@dataclass(frozen=True)
class Decided:
    """A decision rule whose labels are already known."""

    labels: np.ndarray

    def apply(self, predictions: np.ndarray) -> np.ndarray:
        return self.labels

    def describe(self) -> str:
        return "each fold's own rule"


@dataclass(frozen=True)
class Judge:
    competition: Competition
    folds: Folds

    def decision(self, predictions: np.ndarray, rows: np.ndarray) -> Decision:
        competition = self.competition
        if not len(rows) or competition.metric.submits != Submits.LABELS:
            return competition.metric.plain_decision(competition.target)
        return competition.metric.fit_decision(
            competition.target, competition.y[rows], predictions[rows], self._weights(rows)
        )

    def labels(self, predictions: np.ndarray) -> np.ndarray | None:
        """Each fold's by the rule fitted to its advisers, for a metric that scores labels."""
        if self.competition.metric.submits != Submits.LABELS:
            return None
        folds = merged(self.folds)

        def fit(advisers: list[int]) -> Decision:
            return self.decision(predictions, np.flatnonzero(np.isin(folds.labels, advisers)))

        labels = np.zeros(self.competition.y.shape, dtype=int)
        for rows, decision in cross_fit(folds, fit):
            labels[rows] = decision.apply(predictions[rows])
        return labels

    def score(self, predictions: np.ndarray, labels: np.ndarray | None, rows: np.ndarray) -> float:
        competition, decision = self.competition, None if labels is None else Decided(labels[rows])
        y, predictions = competition.y.take(rows, axis=0), predictions.take(rows, axis=0)
        return competition.metric.score(competition.target, y, predictions, self._weights(rows), decision)

    def nested_scores(self, predictions: np.ndarray) -> tuple[float, list[float]]:
        """Overall and by fold."""
        labels, folds = self.labels(predictions), self.folds
        by_fold = [self.score(predictions, labels, np.flatnonzero(folds.labels == k)) for k in range(folds.count)]
        return self.score(predictions, labels, np.flatnonzero(folds.scored)), by_fold

    def model_scores(self, saved: Predictions) -> dict[str, float]:
        """By the plain decision rule, as in each model's own record."""
        rows, scores = np.flatnonzero(self.folds.scored), {}
        for name, oof in zip(saved.names, saved.oof, strict=True):
            record = saved.records[name] or {}
            known = record.get("metric_key") == self.competition.metric.key and record.get("cv_score") is not None
            scores[name] = record["cv_score"] if known else self.score(oof, None, rows)
        return scores

    def error(self, score: float) -> float:
        return 1 - score if self.competition.metric.greater_is_better else score

    def suspicious(self, saved: Predictions, scores: dict[str, float]) -> list[str]:
        """Those made elsewhere that far outdo the best one trained here, or failing that every other one."""
        errors = {name: self.error(score) for name, score in scores.items()}
        own = [errors[name] for name in saved.names if saved.records[name]]

        def bar(name: str) -> float:
            reference = own or [error for other, error in errors.items() if other != name]
            return PLAUSIBLE_ERROR * min(reference) if reference else NEAR_PERFECT

        return [name for name in saved.names if not saved.records[name] and -1e-9 <= errors[name] < bar(name)]

    def _weights(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.competition.weights is None else self.competition.weights[rows]
