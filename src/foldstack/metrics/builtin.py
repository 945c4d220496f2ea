"""A metric is one record. `METRICS` holds the built-in ones."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from typing import Any

import numpy as np

from foldstack.core.errors import InputError, suggestion
from foldstack.core.folder import Folder
from foldstack.metrics import confusion, formulas
from foldstack.metrics.decision_rules import Decision, TopK, Unchanged, class_indices, plain_labels
from foldstack.metrics.formulas import Weights
from foldstack.metrics.losses import IDENTITY, LOG1P, SIGNED_LOG1P, Loss, Transform
from foldstack.metrics.rule_fitting import Objective, fit_labels
from foldstack.metrics.target import Target, Task


class Submits(StrEnum):
    SCORES = "scores"
    LABELS = "labels"
    TOP_K = "top-k"


@dataclass(frozen=True)
class Metric:
    name: str
    # Of confusion matrices where labels are submitted, else of (y, predictions, weights).
    formula: Callable[..., Any] = field(compare=False)
    greater_is_better: bool
    tasks: tuple[Task, ...]
    submits: Submits = Submits.SCORES
    loss: Loss = Loss.LOG
    transform: Transform = IDENTITY
    top_k: int = 0
    aliases: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """Changes whenever the scores could."""
        return self.name

    def require(self, task: Task) -> None:
        if task not in self.tasks:
            suited = [metric.name for metric in METRICS if task in metric.tasks]
            nearest = "".join(f" Did you mean {name!r}?" for name in suited if name.endswith(f"_{self.name}"))
            raise InputError(
                f"The metric {self.name} cannot score a {task} target.{nearest} "
                f"Set --metric to one of: {', '.join(suited)}."
            )

    def check(self, target: Target, y: np.ndarray, weights: Weights = None) -> None:
        """Refuse, before any training, a formula that fails on this target. No built-in one does."""

    def score(
        self,
        target: Target,
        y: np.ndarray,
        predictions: np.ndarray,
        weights: Weights = None,
        decision: Decision | None = None,
    ) -> float:
        """In the metric's own units. With no decision, labels come from the plain rule."""
        assert y.shape == (len(predictions), len(target.names)) and predictions.shape[1:] == (len(target.outputs),)
        if self.submits is not Submits.LABELS:
            return float(self.formula(y, predictions, weights))
        labels = (decision or self.plain_decision(target)).apply(predictions)
        columns = zip(class_indices(target, y).T, labels.T, strict=True)
        classes = max(len(target.classes), len(target.levels), 2)
        matrices = np.stack([confusion.tally(truth, label, classes, weights) for truth, label in columns])
        return float(self._of_confusion(target)(matrices).mean())

    def plain_decision(self, target: Target) -> Decision:
        if self.submits is Submits.LABELS:
            return plain_labels(target)
        return TopK(min(self.top_k, len(target.classes))) if self.submits is Submits.TOP_K else Unchanged()

    def fit_decision(self, target: Target, y: np.ndarray, predictions: np.ndarray, weights: Weights = None) -> Decision:
        if self.submits is not Submits.LABELS:
            return self.plain_decision(target)
        formula, sign = self._of_confusion(target), 1 if self.greater_is_better else -1
        return fit_labels(lambda matrices: sign * formula(matrices), target, y, predictions, weights)

    def _of_confusion(self, target: Target) -> Objective:
        # The classes of a multi-label target are its columns, so the mean over them is already the macro mean.
        return confusion.f1 if self.formula is confusion.macro_f1 and target.task is Task.MULTILABEL else self.formula


YES_OR_NO = (Task.BINARY, Task.MULTILABEL)
CLASSES = (Task.BINARY, Task.MULTICLASS, Task.MULTILABEL)
VALUES = (Task.REGRESSION, Task.MULTITARGET)

_of_scores = partial(Metric, tasks=CLASSES, greater_is_better=False)
_of_labels = partial(Metric, tasks=CLASSES, greater_is_better=True, submits=Submits.LABELS)
_of_values = partial(Metric, tasks=VALUES, greater_is_better=False, loss=Loss.SQUARED)

# Names match in any letter case and with any punctuation, and with or without "score" at the end.
METRICS = (
    _of_scores("auc", formulas.auc, greater_is_better=True, aliases=("roc_auc", "auc_roc", "auroc", "roc_auc_ovr")),
    _of_scores("logloss", formulas.logloss, aliases=("cross_entropy", "mlogloss", "multi_logloss", "binary_logloss")),
    _of_scores("brier", formulas.brier, aliases=("brier_score_loss",)),
    _of_labels("accuracy", confusion.accuracy, aliases=("acc", "categorization_accuracy")),
    _of_labels("balanced_accuracy", confusion.balanced_accuracy, aliases=("balanced_acc", "macro_recall")),
    _of_labels("f1", confusion.f1, tasks=YES_OR_NO, aliases=("binary_f1",)),
    _of_labels("macro_f1", confusion.macro_f1, aliases=("f1_macro",)),
    _of_labels("mcc", confusion.mcc, aliases=("matthews", "matthews_corrcoef", "matthews_correlation_coefficient")),
    _of_labels(
        "qwk",
        confusion.qwk,
        tasks=(Task.ORDINAL,),
        loss=Loss.SQUARED,
        aliases=("quadratic_kappa", "quadratic_weighted_kappa"),
    ),
    Metric("map@K", formulas.map_at, greater_is_better=True, tasks=(Task.MULTICLASS,), submits=Submits.TOP_K),
    _of_values("rmse", formulas.rmse, aliases=("root_mean_squared_error", "mcrmse")),
    _of_values("mse", formulas.mse, aliases=("mean_squared_error",)),
    _of_values("rmsle", formulas.rmsle, transform=LOG1P, aliases=("root_mean_squared_log_error",)),
    _of_values("mae", formulas.mae, loss=Loss.ABSOLUTE, aliases=("mean_absolute_error",)),
    _of_values("medae", formulas.medae, loss=Loss.ABSOLUTE, aliases=("median_absolute_error",)),
    _of_values("r2", formulas.r2, greater_is_better=True, aliases=("r_squared",)),
    _of_values(
        "mape", formulas.mape, loss=Loss.ABSOLUTE, transform=SIGNED_LOG1P, aliases=("mean_absolute_percentage_error",)
    ),
    _of_values("smape", formulas.smape, loss=Loss.ABSOLUTE, transform=SIGNED_LOG1P),
)


def find_metric(name: str, folder: Folder) -> Metric:
    """A built-in metric, or the competitor's own as "module:function"."""
    if ":" not in name and not name.endswith(".py"):
        return built_in(name)
    from foldstack.metrics.custom import load_own_metric  # which builds on this module

    return load_own_metric(name, folder)


def built_in(name: str) -> Metric:
    by_spelling = {spelling: metric for metric in METRICS for spelling in (metric.name, *metric.aliases)}
    by_letters = {_letters(spelling): metric for spelling, metric in by_spelling.items()}
    stem, at, count = name.partition("@")
    found = by_letters.get(_letters(f"{stem}@K" if at else name))
    if found is None:
        raise InputError(
            f"Unknown metric {name!r}.{suggestion(name, by_spelling)} Set --metric to one of: "
            f"{', '.join(metric.name for metric in METRICS)}; or to your own function in src/, as my_metric:score."
        )
    if found.submits is not Submits.TOP_K:
        return found
    if not count.strip().isdecimal() or (k := int(count)) < 1:
        raise InputError(f"The metric {name!r} needs the number of guesses per row, as in --metric map@3.")
    return replace(found, name=found.name.replace("K", str(k)), top_k=k, formula=partial(found.formula, k=k))


def _letters(name: str) -> str:
    return re.sub(r"[\s_^-]", "", name.lower()).removesuffix("score")
