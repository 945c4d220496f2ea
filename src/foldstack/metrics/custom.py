"""The competitor's own metric: a function in src/, marked with `@metric`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from foldstack.core.errors import InputError
from foldstack.core.files import digest, file_digest
from foldstack.core.folder import Folder
from foldstack.core.own_functions import explained, load_function
from foldstack.metrics.builtin import Metric, Submits, built_in
from foldstack.metrics.decision_rules import Decision
from foldstack.metrics.formulas import Weights
from foldstack.metrics.rule_fitting import Objective
from foldstack.metrics.target import Target, Task

Function = TypeVar("Function", bound=Callable[..., Any])

MARK = "foldstack_metric"
STAND_IN_ROWS = 5_000  # for a confusion matrix, when the function takes no weights
HOW_TO_MARK = (
    'Write `from foldstack import metric` and put a line such as `@metric(like="mae")` above the function, '
    "naming the nearest built-in metric."
)


def metric(like: str, greater_is_better: bool | None = None) -> Callable[[Function], Function]:
    """Mark `function(y_true, y_pred[, sample_weight])` as a metric.

    The built-in metric `like` gives it its tasks, training loss, target transform, kind of submission and,
    unless `greater_is_better` is given, its direction.
    """
    if not isinstance(like, str):
        raise InputError(f"@metric needs to know which metric this is like. {HOW_TO_MARK}")
    if greater_is_better not in (None, True, False):
        raise InputError(f"@metric takes greater_is_better=True or False, not {greater_is_better!r}.")
    model = built_in(like)

    def mark(function: Function) -> Function:
        setattr(function, MARK, (model.name, greater_is_better))
        return function

    return mark


@dataclass(frozen=True, kw_only=True)
class OwnMetric(Metric):
    """Its `formula` is the competitor's function."""

    path: Path
    code_digest: str  # of its file, and of those that the file imports
    takes_weights: bool
    needs_weights: bool  # sample_weight has no default
    direction_is_stated: bool

    @property
    def key(self) -> str:
        return f"{self.name}:{self.code_digest}"

    def check(self, target: Target, y: np.ndarray, weights: Weights = None) -> None:
        """Call the function on right answers and on shuffled ones: until then, a borrowed direction is a guess."""
        right = y
        if target.is_classification:
            hits = y == (np.arange(len(target.classes)) if target.task is Task.MULTICLASS else 1)
            right = 0.9 * hits + 0.1 / len(target.classes)
        decided = self.plain_decision(target).apply(right)
        with np.errstate(all="ignore"):
            best = self._score(target, y, decided, weights)
            shuffled = self._score(target, y, np.random.default_rng(0).permutation(decided), weights)
        is_unclear = np.isnan(best - shuffled) or np.isclose(best, shuffled, rtol=1e-9, atol=0)
        if not self.direction_is_stated and not is_unclear and (best > shuffled) != self.greater_is_better:
            raise InputError(
                f"{self._place} gives {best:.4g} for right answers and {shuffled:.4g} for shuffled ones, the opposite "
                f"direction to the metric it is like. Add greater_is_better={best > shuffled} to its @metric line."
            )

    def score(
        self,
        target: Target,
        y: np.ndarray,
        predictions: np.ndarray,
        weights: Weights = None,
        decision: Decision | None = None,
    ) -> float:
        value = self._score(target, y, (decision or self.plain_decision(target)).apply(predictions), weights)
        if not np.isfinite(value):
            raise InputError(f"{self._place} returned {value} for {len(y):,} rows. Make it return a finite number.")
        return value

    def _score(self, target: Target, y: np.ndarray, decided: np.ndarray, weights: Weights) -> float:
        """Hand the function arrays as scikit-learn would: 1-D for one target, whole numbers for classes."""
        if weights is not None and not self.takes_weights:
            raise InputError(
                f"{self._place} has no sample_weight parameter, but the rows have weights. "
                "Add sample_weight=None to it, or remove `weight` from competition.toml."
            )
        if target.task is Task.ORDINAL:
            decided = np.array(target.levels)[decided]
        elif target.is_classification:
            y = y.astype(np.intp)
        if len(target.names) == 1:
            y = y[:, 0]
            if decided.shape[1] == 1 and self.submits is not Submits.TOP_K:
                decided = decided[:, 0]
        # Copies, since a function that clips in place would otherwise change the saved predictions.
        y, decided = y.copy(), decided.astype(np.float64 if decided.dtype.kind == "f" else np.intp)
        if weights is None and self.needs_weights:
            weights = np.ones(len(y))
        keywords = {} if weights is None else {"sample_weight": weights.copy()}
        try:
            value = self.formula(y, decided, **keywords)
        except Exception as fault:
            raise InputError(f"{self._place} failed{explained(fault, self.path)}. Mend it.") from fault
        if np.ndim(value) != 0 or np.asarray(value).dtype.kind not in "fiub":
            raise InputError(f"{self._place} returned a {type(value).__name__}. Make it return one number.")
        return float(value)

    def _of_confusion(self, target: Target) -> Objective:
        """Fit the decision rule to the function itself, on stand-in rows that have the given confusion matrix."""

        def of_one(matrix: np.ndarray) -> float:
            cells = np.maximum(matrix, 0).ravel()
            if self.takes_weights:
                rows = np.flatnonzero(cells)
            else:
                rows = np.repeat(np.arange(len(cells)), np.rint(cells / cells.sum() * STAND_IN_ROWS).astype(np.intp))
            truth, labels = (np.tile(part[:, None], len(target.names)) for part in np.divmod(rows, len(matrix)))
            y = np.array(target.levels)[truth] if target.task is Task.ORDINAL else truth
            return self._score(target, y, labels, cells[rows] if self.takes_weights else None)

        def of_each(matrices: np.ndarray) -> np.ndarray:
            flat = matrices.reshape(-1, *matrices.shape[-2:])
            with np.errstate(all="ignore"):
                values = np.array([of_one(matrix) if matrix.any() else np.nan for matrix in flat])
            # An extreme candidate, such as one that predicts no positives, may have no score: count it as worst.
            finite = values[np.isfinite(values)]
            worst = (finite.min() if self.greater_is_better else finite.max()) if len(finite) else 0
            return np.where(np.isfinite(values), values, worst).reshape(matrices.shape[:-2])

        return of_each

    @property
    def _place(self) -> str:
        return f"The metric {self.name.partition(':')[2]} in {self.path}"


def load_own_metric(name: str, folder: Folder) -> OwnMetric:
    function = load_function(folder, "metric", name)
    if not hasattr(function.call, MARK):
        raise InputError(f"{function.path}: nothing says which task and direction {function.name} has. {HOW_TO_MARK}")
    like, direction = getattr(function.call, MARK)
    model = built_in(like)
    weights = inspect.signature(function.call).parameters.get("sample_weight")
    return OwnMetric(
        name=function.name,
        formula=function.call,
        greater_is_better=model.greater_is_better if direction is None else direction,
        tasks=model.tasks,
        submits=model.submits,
        loss=model.loss,
        transform=model.transform,
        top_k=model.top_k,
        path=function.path,
        code_digest=digest([file_digest(file) for file in (function.path, *function.imported)]),
        takes_weights=weights is not None,
        needs_weights=weights is not None and weights.default is weights.empty,
        direction_is_stated=direction is not None,
    )
