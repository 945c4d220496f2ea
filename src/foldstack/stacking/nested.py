"""Fitting the stack, and scoring it on rows that took no part in its search, its fit or its decision rule."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from foldstack.competition.competition import Competition
from foldstack.core.errors import InputError
from foldstack.folds.folds import Folds
from foldstack.metrics.base import Submits
from foldstack.metrics.decision_rules import DecisionRule
from foldstack.stacking.families import MedianBlend, PlainMean
from foldstack.stacking.inputs import Fold, Passthrough, Scale, spaced_sample
from foldstack.stacking.meta_model import Blend, MetaModel
from foldstack.stacking.search import Search, TrialBudget, search_rows

MAX_FOLDS = 10  # the work grows with their square, so neighbours are merged beyond this


@dataclass(frozen=True)
class Selection:
    """What one search chose and fitted."""

    meta_model: MetaModel
    blend: Blend
    trials: list[dict[str, Any]]


class Stacker:
    """Searches and fits the meta-model on out-of-fold predictions, (models, rows, outputs)."""

    def __init__(self, competition: Competition, folds: Folds, oof: np.ndarray, budget: TrialBudget) -> None:
        self._competition, self._folds, self._oof, self._budget = competition, _merged(folds), oof, budget
        self.scale = Scale.fit(competition, oof, np.flatnonzero(folds.scored))
        self.passthrough = Passthrough.fit(competition.train)
        self._rows = _rows_by_fold(self._folds)
        self._whole_folds = [self._fold(rows) for rows in self._rows]
        max_rows = search_rows(n_outputs=oof.shape[2], n_models=len(oof)) // len(self._rows)
        self._samples = [
            whole if len(rows) <= max_rows else self._fold(spaced_sample(rows, max_rows))
            for whole, rows in zip(self._whole_folds, self._rows, strict=True)
        ]
        self._unsampled_share = max(0, 1 - max_rows * len(self._rows) / int(folds.scored.sum()))

    def fit(self) -> Selection:
        """On all the folds."""
        return self.select(list(range(self._folds.count)))

    def nested_predictions(self) -> np.ndarray:
        """Each fold's by a search and a fit on the other folds. NaN for the rows that are never scored."""
        predictions = np.full(self._oof.shape[1:], np.nan)
        for number, (rows, fold) in enumerate(zip(self._rows, self._whole_folds, strict=True)):
            selection = self.select(self._folds.other_folds(number))
            values = np.asarray(selection.blend.predict(fold))
            if values.shape != fold.y.shape or not np.isfinite(values).all():
                raise InputError(
                    f"The meta-model {selection.meta_model.name} predicted an array of shape {values.shape}. "
                    f"Make it return finite numbers of shape (outputs, rows), here {fold.y.shape}."
                )
            predictions[rows] = self.scale.to_predictions(values)
        return predictions

    def select(self, fold_numbers: list[int]) -> Selection:
        if not fold_numbers:
            return Selection(PlainMean(), MedianBlend(np.ones(len(self._oof))), [])
        samples = {number: self._samples[number] for number in fold_numbers}
        search = Search(samples, self._folds.other_folds, self._budget.space, self._unsampled_share)
        meta_model = search.choose(self._budget.trials(), self._competition.settings.seed)
        blend = search.fit(meta_model, [self._whole_folds[number] for number in fold_numbers])
        return Selection(meta_model, blend, search.trials)

    def _fold(self, rows: np.ndarray) -> Fold:
        read_features = partial(self.passthrough.encode, self._competition.train, rows)
        return Fold.of_rows(self._competition, self.scale, self._oof, rows, read_features)


@dataclass(frozen=True)
class _KnownLabels:
    """Stands in for a decision rule where each fold has had its own."""

    labels: np.ndarray

    def apply(self, predictions: np.ndarray) -> np.ndarray:
        return self.labels

    def describe(self) -> str:
        return "each fold's own rule"


@dataclass(frozen=True)
class Scorer:
    """Scores out-of-fold predictions, (rows, outputs), in the competition's own metric."""

    competition: Competition
    folds: Folds

    def fit_decision(self, predictions: np.ndarray, rows: np.ndarray) -> DecisionRule:
        metric, target = self.competition.metric, self.competition.target
        return metric.fit_decision(target, self.competition.y[rows], predictions[rows], self._weights(rows))

    def nested_labels(self, predictions: np.ndarray) -> np.ndarray | None:
        """Each fold's by the rule fitted to the other folds. None for a metric that does not score labels."""
        if self.competition.metric.submits is not Submits.LABELS:
            return None
        folds = _merged(self.folds)
        labels = np.zeros(self.competition.y.shape, dtype=int)
        for number, rows in enumerate(_rows_by_fold(folds)):
            other_rows = np.flatnonzero(np.isin(folds.labels, folds.other_folds(number)))
            labels[rows] = self.fit_decision(predictions, other_rows).apply(predictions[rows])
        return labels

    def nested_scores(self, predictions: np.ndarray) -> tuple[float, list[float]]:
        """Overall and by fold, with the nested decision rule."""
        labels = self.nested_labels(predictions)
        by_fold = [self.score(predictions, rows, labels) for rows in _rows_by_fold(self.folds)]
        return self.score(predictions, np.flatnonzero(self.folds.scored), labels), by_fold

    def score(self, predictions: np.ndarray, rows: np.ndarray, labels: np.ndarray | None = None) -> float:
        """Without labels, by the default decision rule."""
        metric, target = self.competition.metric, self.competition.target
        decision = None if labels is None else _KnownLabels(labels[rows])
        y = self.competition.y.take(rows, axis=0)
        return metric.score(target, y, predictions.take(rows, axis=0), self._weights(rows), decision)

    def _weights(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.competition.weights is None else self.competition.weights[rows]


def _rows_by_fold(folds: Folds) -> list[np.ndarray]:
    return [np.flatnonzero(folds.labels == number) for number in range(folds.count)]


def _merged(folds: Folds) -> Folds:
    if folds.count <= MAX_FOLDS:
        return folds
    return replace(folds, labels=np.where(folds.scored, folds.labels * MAX_FOLDS // folds.count, folds.labels))
