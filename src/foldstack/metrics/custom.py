"""The competitor's own metric: a function in src/, marked with `@metric`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from foldstack.core.errors import InputError
from foldstack.core.files import digest
from foldstack.core.folder import Folder
from foldstack.core.user_code import explained, load_function
from foldstack.metrics.base import Metric, Submits
from foldstack.metrics.builtin import built_in
from foldstack.metrics.decision_rules import DecisionRule
from foldstack.metrics.losses import Weights
from foldstack.metrics.rule_fitting import Objective
from foldstack.metrics.target import Target, Task

Function = TypeVar("Function", bound=Callable[..., Any])

MARK = "foldstack_metric"
N_SYNTHETIC_ROWS = 5_000  # to reproduce a confusion matrix, when the function takes no weights
HOW_TO_MARK = (
    'Write `from foldstack import metric` and put a line such as `@metric(like="mae")` above the function, '
    "naming the nearest built-in metric."
)


def metric(like: str, greater_is_better: bool | None = None) -> Callable[[Function], Function]:
    """Mark `function(y_true, y_pred[, sample_weight])` as a metric.

    Args:
        like: The built-in metric whose properties it takes: tasks, training loss, target transform, kind of
            submission, and how it is tuned and stacked.
        greater_is_better: Its direction, where that differs from the built-in metric's.
    """
    if not isinstance(like, str):
        raise InputError(f"@metric needs to know which metric this is like. {HOW_TO_MARK}")
    if greater_is_better not in (None, True, False):
        raise InputError(f"@metric takes greater_is_better=True or False, not {greater_is_better!r}.")
    template = built_in(like)

    def mark(function: Function) -> Function:
        setattr(function, MARK, (template.name, greater_is_better))
        return function

    return mark


@dataclass(frozen=True, kw_only=True)
class CustomMetric(Metric):
    """Its `formula` is the competitor's function."""

    path: Path
    code_digest: str  # of its file, and of those that the file imports
    takes_weights: bool
    needs_weights: bool  # sample_weight has no default
    direction_is_stated: bool

    @property
    def key(self) -> str:
        return f"{self.name}:{self.code_digest}"

    @property
    def is_vectorised(self) -> bool:
        return False

    def check(self, target: Target, y: np.ndarray, weights: Weights = None) -> None:
        """Call the function on right answers and on shuffled ones: until then, a borrowed direction is a guess."""
        if weights is not None and not self.takes_weights:
            raise InputError(
                f"{self._place} has no sample_weight parameter, but the rows have weights. "
                "Add sample_weight=None to it, or remove `weight` from competition.toml."
            )
        is_complete = _is_complete(y)
        if not is_complete.any():
            raise InputError(
                f"{self._place} is given the rows that have every target, and there are none. Use a built-in metric."
            )
        y, weights = y[is_complete], None if weights is None else weights[is_complete]
        right_answers = self.default_decision(target).apply(_confident_predictions(target, y))
        shuffled_answers = np.random.default_rng(0).permutation(right_answers)
        with np.errstate(all="ignore"):
            right = self._call(target, y, right_answers, weights)
            shuffled = self._call(target, y, shuffled_answers, weights)
        is_unclear = np.isnan(right - shuffled) or np.isclose(right, shuffled, rtol=1e-9, atol=0)
        if self.direction_is_stated or is_unclear:
            return
        if (right > shuffled) != self.greater_is_better:
            raise InputError(
                f"{self._place} gives {right:.4g} for right answers and {shuffled:.4g} for shuffled ones, the opposite "
                f"direction to the metric it is like. Add greater_is_better={right > shuffled} to its @metric line."
            )

    def score(
        self,
        target: Target,
        y: np.ndarray,
        predictions: np.ndarray,
        weights: Weights = None,
        decision: DecisionRule | None = None,
    ) -> float:
        submitted = (decision or self.default_decision(target)).apply(predictions)
        value = self._call(target, y, submitted, weights)
        if not np.isfinite(value) and _is_complete(y).any():
            raise InputError(f"{self._place} returned {value} for {len(y):,} rows. Make it return a finite number.")
        return value

    def _call(self, target: Target, y: np.ndarray, submitted: np.ndarray, weights: Weights) -> float:
        """The function may combine the columns in any way, so it gets only the rows that have every target."""
        is_complete = _is_complete(y)
        if not is_complete.any():
            return np.nan
        y, submitted = y[is_complete], submitted[is_complete]
        weights = weights[is_complete] if weights is not None and self.takes_weights else None
        if weights is None and self.needs_weights:
            weights = np.ones(len(y))
        keywords = {} if weights is None else {"sample_weight": weights}
        y_true, y_pred = self._as_in_scikit_learn(target, y, submitted)
        try:
            value = self.formula(y_true, y_pred, **keywords)
        except Exception as fault:
            raise InputError(f"{self._place} failed{explained(fault, self.path)}. Mend it.") from fault
        if np.ndim(value) != 0 or np.asarray(value).dtype.kind not in "fiub":
            raise InputError(f"{self._place} returned a {type(value).__name__}. Make it return one number.")
        return float(value)

    def _as_in_scikit_learn(
        self, target: Target, y: np.ndarray, submitted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """1-D for one target, and integers for classes. They are copies, since a function may clip in place."""
        if target.task is Task.ORDINAL:
            submitted = np.array(target.levels)[submitted]
        elif target.is_classification:
            y = y.astype(np.intp)
        if len(target.names) == 1:
            y = y[:, 0]
            if submitted.shape[1] == 1 and self.submits is not Submits.TOP_K:
                submitted = submitted[:, 0]
        return y.copy(), submitted.astype(np.float64 if submitted.dtype.kind == "f" else np.intp)

    def _confusion_formula(self, target: Target) -> Objective:
        """So that the decision rule is fitted to the function itself."""

        def score_each(matrices: np.ndarray) -> np.ndarray:
            flat = matrices.reshape(-1, *matrices.shape[-2:])
            with np.errstate(all="ignore"):
                scores = np.array([self._score_confusion_matrix(target, matrix) for matrix in flat])
            # An extreme candidate, such as one that predicts no positives, may have no score: count it as the worst.
            is_finite = np.isfinite(scores)
            worst_of = min if self.greater_is_better else max
            scores[~is_finite] = worst_of(scores[is_finite], default=0)
            return scores.reshape(matrices.shape[:-2])

        return score_each

    def _score_confusion_matrix(self, target: Target, matrix: np.ndarray) -> float:
        """Call the function on synthetic rows that have this confusion matrix."""
        if not matrix.any():
            return np.nan
        counts = np.maximum(matrix, 0).ravel()
        if self.takes_weights:
            cells = np.flatnonzero(counts)
            weights = counts[cells]
        else:
            repeats = np.rint(counts / counts.sum() * N_SYNTHETIC_ROWS).astype(np.intp)
            cells = np.repeat(np.arange(len(counts)), repeats)
            weights = None
        y, predicted = np.divmod(np.tile(cells[:, None], len(target.names)), len(matrix))
        if target.task is Task.ORDINAL:
            y = np.array(target.levels)[y]
        return self._call(target, y, predicted, weights)

    @property
    def _place(self) -> str:
        return f"The metric {self.name.partition(':')[2]} in {self.path}"


def _is_complete(y: np.ndarray) -> np.ndarray:
    return ~np.isnan(y).any(axis=1)


def _confident_predictions(target: Target, y: np.ndarray) -> np.ndarray:
    """Right on every row, but with no probability of 0, whose logarithm a function may take."""
    if not target.is_classification:
        return y
    positive_classes = np.arange(len(target.classes)) if target.task is Task.MULTICLASS else 1
    return 0.9 * (y == positive_classes) + 0.1 / len(target.classes)


def load_custom_metric(name: str, folder: Folder) -> CustomMetric:
    """`name` is "module:function". Every property that the function does not state is that of the metric it is like."""
    function = load_function(folder, "metric", name)
    if not hasattr(function.call, MARK):
        raise InputError(f"{function.path}: nothing says which task and direction {function.name} has. {HOW_TO_MARK}")
    like, greater_is_better = getattr(function.call, MARK)
    template = built_in(like)
    properties = {field.name: getattr(template, field.name) for field in fields(template)}
    properties.update(name=function.name, formula=function.call, aliases=())
    if greater_is_better is not None:
        properties["greater_is_better"] = greater_is_better
    sample_weight = inspect.signature(function.call).parameters.get("sample_weight")
    return CustomMetric(
        **properties,
        path=function.path,
        code_digest=digest(function.files),
        takes_weights=sample_weight is not None,
        needs_weights=sample_weight is not None and sample_weight.default is sample_weight.empty,
        direction_is_stated=greater_is_better is not None,
    )
