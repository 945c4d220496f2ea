"""A metric is one record: a formula, and the properties from which training, tuning and stacking follow."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import numpy as np

from foldstack.metrics.decision_rules import (
    DecisionRule,
    NoRule,
    TopK,
    confusion_matrices,
    default_label_rule,
)
from foldstack.metrics.losses import IDENTITY, Loss, Transform, Weights, score_known_cells
from foldstack.metrics.rule_fitting import Objective, fit_label_rule
from foldstack.metrics.target import Target, Task


class Submits(StrEnum):
    SCORES = "scores"  # probabilities or values
    LABELS = "labels"
    TOP_K = "top-k"


class Average(StrEnum):
    """How a metric of labels combines the columns of a multi-label target."""

    MACRO = "macro"  # the mean of their scores
    WEIGHTED = "weighted"  # by their positives
    MICRO = "micro"  # one score of all their cells


@dataclass(frozen=True)
class Metric:
    """How a competition is scored.

    Args:
        name: As `--metric` takes it.
        formula: A function of (y, predictions, weights), or of confusion matrices if labels are submitted.
        greater_is_better: The direction.
        tasks: The kinds of target that it can score.
        submits: What the submission holds.
        loss: What models train on.
        quantile: The quantile of `Loss.QUANTILE`.
        transform: The scale of the target on which that loss is taken.
        top_k: The number of guesses per row, for `Submits.TOP_K`.
        is_rank_based: Whether only the order of the predictions matters, so that averaging ranks makes sense.
        is_noisy: Whether a few rows decide the score, so that tuning is better done on the loss.
        multilabel_formula: Scores each column of a multi-label target, if `formula` does not.
        average: How those columns are combined.
        weighting: A function of (y, weights) that gives the row weights, for a metric that counts rows unequally.
        aliases: Other spellings of the name.
    """

    name: str
    formula: Callable[..., Any] = field(compare=False)
    greater_is_better: bool
    tasks: tuple[Task, ...]
    submits: Submits = Submits.SCORES
    loss: Loss = Loss.LOG
    quantile: float = 0.5
    transform: Transform = IDENTITY
    top_k: int = 0
    is_rank_based: bool = False
    is_noisy: bool = False
    multilabel_formula: Objective | None = field(default=None, compare=False)
    average: Average = Average.MACRO
    weighting: Callable[[np.ndarray, Weights], Weights] | None = field(default=None, compare=False)
    aliases: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """Changes whenever the scores could."""
        return self.name

    @property
    def training_key(self) -> list[Any]:
        """What trained models depend on. Between metrics that share it, nothing is retrained."""
        if self.loss is Loss.QUANTILE:
            return [self.loss, self.transform.name, self.quantile]
        return [self.loss, self.transform.name]

    @property
    def sign(self) -> int:
        """Multiplies a score so that greater is better."""
        return 1 if self.greater_is_better else -1

    @property
    def is_vectorised(self) -> bool:
        """Whether many decision rules are scored in one call, which makes fitting one quick."""
        return True

    @property
    def is_smooth(self) -> bool:
        """Whether slightly better predictions reliably get a slightly better score."""
        return self.submits is Submits.SCORES and not self.is_noisy

    def for_target(self, target: Target, y: np.ndarray) -> "Metric":
        """With what depends on the data filled in."""
        loss = Loss.LOG if target.is_classification else self.loss
        return replace(self, loss=loss, transform=self.transform.for_target(y))

    def row_weights(self, y: np.ndarray, weights: Weights) -> Weights:
        """What models and the stack are fitted with, from the competitor's own weights."""
        return weights if self.weighting is None else self.weighting(y, weights)

    def check(self, target: Target, y: np.ndarray, weights: Weights = None) -> None:
        """Refuse, before any training, a formula that fails on this target. No built-in one does."""

    def score(
        self,
        target: Target,
        y: np.ndarray,
        predictions: np.ndarray,
        weights: Weights = None,
        decision: DecisionRule | None = None,
    ) -> float:
        """The score in the metric's own units.

        Args:
            target: What is predicted.
            y: The true values or class indices, (rows, targets). A NaN is not scored.
            predictions: Probabilities or values, (rows, outputs).
            weights: One per row, or None.
            decision: Turns predictions into labels. By default 0.5, the likeliest class or the nearest level.
        """
        assert y.shape == (len(predictions), len(target.names)) and predictions.shape[1:] == (len(target.outputs),)
        if self.submits is not Submits.LABELS:
            return score_known_cells(self.formula, y, predictions, weights)
        labels = (decision or self.default_decision(target)).apply(predictions)
        matrices = confusion_matrices(target, y, labels, weights)
        if self.average is Average.MICRO:
            matrices = matrices.sum(axis=0, keepdims=True)
        scores = self._confusion_formula(target)(matrices)
        if self.average is Average.WEIGHTED and target.task is Task.MULTILABEL:
            column_weights = matrices[:, 1].sum(axis=1)
        else:
            column_weights = matrices.any(axis=(1, 2))
        return float(np.average(scores, weights=column_weights)) if column_weights.any() else 0.0

    def default_decision(self, target: Target) -> DecisionRule:
        """The rule that needs no fitting."""
        if self.submits is Submits.LABELS:
            return default_label_rule(target)
        if self.submits is Submits.TOP_K:
            return TopK(min(self.top_k, len(target.classes)))
        return NoRule()

    def fit_decision(
        self, target: Target, y: np.ndarray, predictions: np.ndarray, weights: Weights = None
    ) -> DecisionRule:
        """The rule that should score best on new rows. The arguments are those of `score`."""
        if self.submits is not Submits.LABELS or len(y) == 0:
            return self.default_decision(target)
        formula = self._confusion_formula(target)
        sign, is_pooled = self.sign, self.average is Average.MICRO
        return fit_label_rule(lambda matrices: sign * formula(matrices), target, y, predictions, weights, is_pooled)

    def _confusion_formula(self, target: Target) -> Objective:
        if target.task is Task.MULTILABEL and self.multilabel_formula:
            return self.multilabel_formula
        return self.formula
