"""Logistic or ridge regression, along a path from strong to weak regularisation."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from foldstack.features.views import View
from foldstack.models.base import FitContext, Fitted, FoldSize, Model
from foldstack.models.links import chances

Coefficients = tuple[np.ndarray, np.ndarray]  # (outputs, columns) and (outputs,)
# A sparse row is about ten times shorter than a standardised one, so it needs a larger C.
SPARSE_C_FACTOR = 30


class Linear(Model):
    """`C` is one value or several; ridge uses alpha = 1 / C. Other parameters go to scikit-learn."""

    view = View.SPARSE
    learns_in_steps = True
    varies_with_seed = False
    promise = 3

    def fit(self, lesson: FitContext) -> Fitted:
        fitted = _LinearFit([], lesson.classes)
        with warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", message=".*(converge|ill-conditioned)"
            )  # the next value on the path carries on
            for coefficients in self._path(lesson):
                fitted.path.append(coefficients)
                if lesson.enough(lesson.watched_loss(fitted.predict), patience=1):
                    break
        sample = lesson.train.x[:2000]
        typical = np.asarray(abs(sample).mean(axis=0)).ravel() if sparse.issparse(sample) else np.std(sample, axis=0)
        fitted.importances = np.abs(fitted.path[-1][0]).mean(axis=0) * np.asarray(typical)
        return fitted

    def _path(self, lesson: FitContext) -> Iterator[Coefficients]:
        from sklearn.linear_model import LogisticRegression, Ridge

        x, y, weights = lesson.train.x, lesson.train.y, lesson.train.weights
        others = {name: value for name, value in self.parameters.items() if name != "C"}
        warm = LogisticRegression(**{"warm_start": True, "max_iter": 40, "tol": 3e-4} | others)
        for c in np.sort(np.atleast_1d(self.parameters.get("C", 1.0))) * (SPARSE_C_FACTOR if sparse.issparse(x) else 1):
            if not lesson.classes:
                fits = [Ridge(**{"alpha": 1 / c} | others).fit(x, y, weights)]
            elif sparse.issparse(x):  # with more columns than rows, the dual problem is much the quicker
                settings = {"solver": "liblinear", "dual": True, "tol": 0.1, "max_iter": 30} | others
                positives = range(lesson.classes) if lesson.classes > 2 else [1]
                fits = [
                    LogisticRegression(C=c, random_state=lesson.seed, **settings).fit(x, y == positive, weights)
                    for positive in positives
                ]
            else:
                fits = [warm.set_params(C=c).fit(x, y, weights)]
            yield np.vstack([fit.coef_ for fit in fits]).astype(np.float32), np.hstack([fit.intercept_ for fit in fits])

    def seconds(self, size: FoldSize) -> float:
        if size.terms:
            return 0.05 + 2e-7 * size.rows * (size.terms + size.columns / 3 + 20) * size.outputs
        return 0.02 + 1.2e-7 * size.rows * size.columns * size.outputs**0.5

    def space(self, trial: Any) -> dict[str, Any]:
        return {"C": trial.suggest_float("C", 1e-3, 10, log=True)}


@dataclass
class _LinearFit(Fitted):
    path: list[Coefficients]
    classes: int

    def keep(self, steps: int) -> None:
        self.path = self.path[:steps][-1:]

    def predict(self, x: Any) -> np.ndarray:
        slopes, intercepts = self.path[-1]
        scores = np.asarray(x @ slopes.T.astype(float)) + intercepts
        return chances(scores, self.classes) if self.classes else scores
