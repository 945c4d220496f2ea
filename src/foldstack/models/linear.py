"""Logistic or ridge regression, along a path from strong to weak regularisation."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from foldstack.core.serialization import stored_as
from foldstack.features.baselines import AUTO_BASELINE
from foldstack.features.views import View
from foldstack.models.base import (
    DEFAULT,
    EarlyStopping,
    FitContext,
    FitResult,
    Fitted,
    Model,
    given_arguments,
    probabilities,
)

Coefficients = tuple[np.ndarray, np.ndarray]  # weights (outputs, columns) and intercepts (outputs,)
# A sparse row is about ten times shorter than a standardised one, so its best C may lie far past a list's end.
SPARSE_PATH_EXTENSION = (3, 10, 30)
IMPORTANCE_ROWS = 2000


class Linear(Model):
    """Logistic regression for classes, ridge regression for values.

    Args:
        view: The form of the features; `View.SPARSE` by default.
        C: The inverse of the regularisation strength (ridge's alpha is 1 / C). Given several values, each fold
            takes the one that did best on the other folds, from quick, approximate fits. With sparse features
            the path goes on to 3, 10 and 30 times the largest value, while the loss still falls.
        **parameters: Any other parameter of scikit-learn's `LogisticRegression` or `Ridge`.
    """

    view = View.SPARSE
    iterative = True
    baseline = AUTO_BASELINE

    def __init__(
        self, view: View | str | None = None, *, C: float | Sequence[float] = DEFAULT, **parameters: Any
    ) -> None:
        super().__init__(**given_arguments(locals()))

    @property
    def standardises_target(self) -> bool:  # type: ignore[override]
        return bool(self.parameters.get("fit_intercept", True))

    def fit(self, context: FitContext) -> FitResult:
        path: list[Coefficients] = []
        fitted, stopping = FittedLinear(path, context.n_classes), EarlyStopping(context, patience=1)
        with warnings.catch_warnings():
            # The next value on the path carries on from where this one stopped.
            warnings.filterwarnings("ignore", message=".*(converge|ill-conditioned)")
            for coefficients in self._regularisation_path(context):
                path.append(coefficients)
                if stopping.should_stop(context.validation_loss(fitted.predict)):
                    break
        sample = context.train.x[:IMPORTANCE_ROWS]
        magnitudes = np.asarray(abs(sample).mean(axis=0)).ravel() if sparse.issparse(sample) else np.std(sample, axis=0)
        weights, _ = path[-1]
        return FitResult(fitted, stopping, np.abs(weights).mean(axis=0) * np.asarray(magnitudes))

    def _regularisation_path(self, context: FitContext) -> Iterator[Coefficients]:
        from sklearn.linear_model import LogisticRegression, Ridge

        x, y, weights = context.train.x, context.train.y, context.train.weights
        values = sorted(np.atleast_1d(self.parameters.get("C", 1.0)))
        is_path, is_sparse = len(values) > 1, sparse.issparse(x)
        if is_path and is_sparse:
            values += [factor * values[-1] for factor in SPARSE_PATH_EXTENSION]
        settings = {name: value for name, value in self.parameters.items() if name not in ("C", "n_jobs")}
        settings["random_state"] = context.seed_from(settings.get("random_state"))
        if not context.n_classes:
            for c in values:
                yield _coefficients([Ridge(**{"alpha": 1 / c} | settings).fit(x, y, weights)])
            return

        if isinstance(settings.get("class_weight"), dict):
            weights = context.train.with_class_weights(context.class_weights(settings.pop("class_weight"))).weights
        if is_path and is_sparse and settings.keys().isdisjoint({"solver", "penalty", "l1_ratio"}):
            # With more columns than rows, the dual problem is much the quicker.
            settings = {"solver": "liblinear", "dual": True, "tol": 0.1, "max_iter": 30} | settings
        elif is_path:
            settings = {"warm_start": True, "max_iter": 40, "tol": 3e-4} | settings
        is_one_vs_rest = settings.get("solver") == "liblinear" and context.n_classes > 2
        targets = [y == label for label in range(context.n_classes)] if is_one_vs_rest else [y]
        fits = [LogisticRegression(**settings) for _ in targets]
        for c in values:
            yield _coefficients(
                [fit.set_params(C=c).fit(x, target, weights) for fit, target in zip(fits, targets, strict=True)]
            )

    def space(self, trial: Any) -> dict[str, Any]:
        return {"C": trial.suggest_float("C", 1e-3, 100, log=True)}


def _coefficients(fits: list[Any]) -> Coefficients:
    return np.vstack([fit.coef_ for fit in fits]).astype(np.float32), np.hstack([fit.intercept_ for fit in fits])


@stored_as("linear")
@dataclass(frozen=True)
class FittedLinear(Fitted):
    path: list[Coefficients]  # the last is the one that predicts
    n_classes: int

    def truncated(self, iterations: int) -> Self:
        return replace(self, path=self.path[:iterations][-1:])

    def predict(self, x: Any) -> np.ndarray:
        weights, intercepts = self.path[-1]
        outputs = np.asarray(x @ weights.T.astype(float)) + intercepts
        return probabilities(outputs, self.n_classes) if self.n_classes else outputs
