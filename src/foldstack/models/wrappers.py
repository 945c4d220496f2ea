"""Any scikit-learn-style estimator, or plain function, as a model."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldstack.core.errors import InputError
from foldstack.features.views import View
from foldstack.models.base import Batch, FitContext, Fitted, Model
from foldstack.models.links import chances

PICK_THEIR_OWN_COLUMNS = {"ColumnTransformer", "TableVectorizer"}


def as_model(model: Any, view: View | None = None) -> Model:
    if isinstance(model, Model):
        model = model.changed()
        model.view = view or model.view
        return model
    if hasattr(model, "fit") and not isinstance(model, type):
        return Estimator(model, view)
    if inspect.isfunction(model) or callable(model) and not isinstance(model, type):
        return Function(model, view)
    raise InputError(f"{model!r} is no model. Give an estimator with fit and predict, or a function (x, y, x_new).")


class Estimator(Model):
    """It gets a numeric DataFrame with no blanks, or the raw one if it starts with a ColumnTransformer."""

    promise = 7  # the competitor added it for a reason

    def __init__(self, estimator: Any, view: View | None = None, **parameters: Any) -> None:
        self.estimator = estimator
        kinds = {type(part).__name__ for part in self._settings().values()}
        super().__init__(view or (View.RAW if kinds & PICK_THEIR_OWN_COLUMNS else View.FRAME), **parameters)

    def fit(self, lesson: FitContext) -> Fitted:
        from sklearn.base import clone

        estimator = clone(self.estimator, safe=False)
        unseeded = (name for name, value in self._settings().items() if name.endswith("random_state") and value is None)
        if settings := dict.fromkeys(unseeded, lesson.seed) | self.parameters:
            estimator.set_params(**settings)
        return fit_estimator(estimator, lesson)

    def describe(self) -> dict[str, Any]:
        simple = (str, int, float, bool, type(None))
        settings = {name: value for name, value in self._settings().items() if isinstance(value, simple)}
        steps = [step for _, step in getattr(self.estimator, "steps", [("", self.estimator)])]
        return {"estimator": " > ".join(type(step).__name__ for step in steps)} | settings | super().describe()

    def _settings(self) -> dict[str, Any]:
        return self.estimator.get_params() if hasattr(self.estimator, "get_params") else {}


def fit_estimator(estimator: Any, lesson: FitContext) -> "EstimatorFit":
    train = lesson.train
    name, last = estimator.steps[-1] if hasattr(estimator, "steps") else ("", estimator)
    if not lesson.classes and hasattr(last, "predict_proba") and len(np.unique(train.y)) > 100:
        raise InputError(f"{type(last).__name__} is a classifier, but the target is a number. Use a regressor.")
    y = train.y.astype(int) if lesson.classes else train.y
    if train.weights is not None and "sample_weight" in inspect.signature(last.fit).parameters:
        estimator.fit(train.x, y, **{f"{name}__sample_weight".removeprefix("__"): train.weights})
    else:
        estimator.fit(train.x, y)
    importances = getattr(last, "feature_importances_", None)
    if importances is None and hasattr(last, "coef_"):
        importances = np.asarray(abs(last.coef_)).reshape(-1, last.coef_.shape[-1]).mean(axis=0)
    return EstimatorFit(estimator, lesson.classes, importances)


@dataclass
class EstimatorFit(Fitted):
    estimator: Any
    classes: int
    importances: np.ndarray | None = None

    def predict(self, x: Any) -> np.ndarray:
        if hasattr(self.estimator, "predict_proba"):
            found = np.asarray(self.estimator.predict_proba(x))
            return found if self.classes else found @ self.estimator.classes_  # an ordinal target's expected level
        if self.classes and hasattr(self.estimator, "decision_function"):
            return chances(2 * self.estimator.decision_function(x), self.classes)
        return np.asarray(self.estimator.predict(x))


class Function(Model):
    """`function(x, y, x_new)` fits and predicts in one go. It gets `sample_weight` too, if it asks for it."""

    view = View.FRAME
    library = "numpy"
    promise = 7

    def __init__(self, function: Callable[..., Any], view: View | None = None, **parameters: Any) -> None:
        super().__init__(view, **parameters)
        self.function = function

    def fit(self, lesson: FitContext) -> Fitted:
        return _Deferred(self, lesson.train, lesson.classes, lesson.seed)


@dataclass
class _Deferred(Fitted):
    model: Function
    train: Batch
    classes: int
    seed: int

    def predict(self, x: Any) -> np.ndarray:
        function, y = self.model.function, self.train.y.astype(int) if self.classes else self.train.y
        offered = {"sample_weight": self.train.weights, "seed": self.seed}
        wanted = {name: value for name, value in offered.items() if name in inspect.signature(function).parameters}
        return np.asarray(function(self.train.x, y, x, **wanted, **self.model.parameters))
