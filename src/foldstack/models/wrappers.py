"""Any scikit-learn-style estimator, or plain function, as a model."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from foldstack.core.errors import InputError
from foldstack.core.serialization import stored_as
from foldstack.features.views import View
from foldstack.models.base import FitContext, FitResult, Fitted, Model, probabilities

COLUMN_SELECTORS = {"ColumnTransformer", "TableVectorizer"}  # a pipeline with one of these wants the raw columns
MAX_ORDINAL_LEVELS = 100  # a classifier may be fitted to a numeric target with at most this many values
LOGITS_PER_MARGIN = 2  # a fixed link for a classifier with no probabilities: calibrating is the stack's job

# What a `Model` subclass could define in version 0.1, and would now define in vain.
REMOVED_MEMBERS = {
    *("learns_in_steps", "fits_targets_together", "runs_unasked", "has_short_steps", "same_with_any_threads"),
    *("varies_with_seed", "is_booster", "promise", "promise_on", "seconds", "predicting", "memory", "with_effort"),
}
HOW_TO_UPGRADE = (
    "A family's fit(self, context) now takes a FitContext and returns FitResult(fitted), and its cost estimates "
    "belong in a CostModel. CHANGELOG.md lists each new name, and docs/extending.md has an example."
)


def as_model(model: Any, view: View | None = None) -> Model:
    """What `train` makes of its first argument.

    Args:
        model: A family from `foldstack.models`, an estimator or pipeline, or a function `(x, y, x_new)`.
        view: The form of the features, if not the model's own.
    """
    if isinstance(model, Model):
        _refuse_old_protocol(type(model))
        model = model.changed()
        model.view = view or model.view
        return model
    is_instance = not isinstance(model, type)
    if is_instance and hasattr(model, "fit"):
        return Estimator(model, view)
    if is_instance and callable(model):
        return Function(model, view)
    raise InputError(f"{model!r} is no model. Give an estimator with fit and predict, or a function (x, y, x_new).")


def _refuse_old_protocol(family: type[Model]) -> None:
    outdated = sorted(name for name in REMOVED_MEMBERS if hasattr(family, name))
    if "lesson" in inspect.signature(family.fit).parameters:
        outdated.insert(0, "fit(lesson)")
    if outdated:
        raise InputError(
            f"{family.__name__} is written for an earlier Model protocol ({', '.join(outdated)}). {HOW_TO_UPGRADE}"
        )


class Estimator(Model):
    """A scikit-learn-style estimator or pipeline.

    Args:
        estimator: Anything with `fit` and `predict` or `predict_proba`. Each fit gets a clone.
        view: By default a numeric DataFrame with no blanks, or the raw one if it holds a `ColumnTransformer`.
        **parameters: Passed to the clone's `set_params`.
    """

    def __init__(self, estimator: Any, view: View | str | None = None, **parameters: Any) -> None:
        self.estimator = estimator
        parts = {type(value).__name__ for value in self._estimator_parameters().values()}
        default_view = View.RAW if parts & COLUMN_SELECTORS else View.FRAME
        super().__init__(view or default_view, **parameters)

    def fit(self, context: FitContext) -> FitResult:
        from sklearn.base import clone

        estimator = clone(self.estimator, safe=False)
        own = self._estimator_parameters()
        seeds = {name: context.seed for name, value in own.items() if name.endswith("random_state") and value is None}
        if seeds or self.parameters:
            estimator.set_params(**seeds | self.parameters)
        return fit_estimator(estimator, context)

    def describe(self) -> dict[str, Any]:
        plain = (str, int, float, bool, type(None))
        own = {name: value for name, value in self._estimator_parameters().items() if isinstance(value, plain)}
        steps = [step for _, step in getattr(self.estimator, "steps", [("", self.estimator)])]
        return {"estimator": " > ".join(type(step).__name__ for step in steps)} | own | super().describe()

    def _estimator_parameters(self) -> dict[str, Any]:
        return self.estimator.get_params() if hasattr(self.estimator, "get_params") else {}


def fit_estimator(estimator: Any, context: FitContext) -> FitResult:
    """Fit the estimator in place."""
    train = context.train
    step_name, final = estimator.steps[-1] if hasattr(estimator, "steps") else ("", estimator)
    if not context.n_classes and hasattr(final, "predict_proba") and len(np.unique(train.y)) > MAX_ORDINAL_LEVELS:
        raise InputError(f"{type(final).__name__} is a classifier, but the target is a number. Use a regressor.")
    y = train.y.astype(int) if context.n_classes else train.y
    if train.weights is not None and "sample_weight" in inspect.signature(final.fit).parameters:
        estimator.fit(train.x, y, **{f"{step_name}__sample_weight".removeprefix("__"): train.weights})
    else:
        estimator.fit(train.x, y)
    importances = getattr(final, "feature_importances_", None)
    if importances is None and hasattr(final, "coef_"):
        importances = np.asarray(abs(final.coef_)).reshape(-1, final.coef_.shape[-1]).mean(axis=0)
    return FitResult(FittedEstimator(estimator, context.n_classes), importances=importances)


@stored_as("estimator")
@dataclass(frozen=True)
class FittedEstimator(Fitted):
    estimator: Any
    n_classes: int

    def predict(self, x: Any) -> np.ndarray:
        if hasattr(self.estimator, "predict_proba"):
            predicted = np.asarray(self.estimator.predict_proba(x))
            return predicted if self.n_classes else predicted @ self.estimator.classes_  # an ordinal's expected level
        if self.n_classes and hasattr(self.estimator, "decision_function"):
            return probabilities(LOGITS_PER_MARGIN * self.estimator.decision_function(x), self.n_classes)
        return np.asarray(self.estimator.predict(x))


class Function(Model):
    """A function that fits and predicts in one call.

    Args:
        function: Takes `(x, y, x_new)` and returns the predictions for `x_new`. It is also given `sample_weight`
            and `seed`, if it has parameters of those names.
        view: The form of the features; `View.FRAME` by default.
        **parameters: Passed to the function.
    """

    view = View.FRAME
    library = "numpy"

    def __init__(self, function: Callable[..., Any], view: View | str | None = None, **parameters: Any) -> None:
        super().__init__(view, **parameters)
        self.function = function

    def fit(self, context: FitContext) -> FitResult:
        train = context.train
        y = train.y.astype(int) if context.n_classes else train.y
        offered = {"sample_weight": train.weights, "seed": context.seed}
        accepted = inspect.signature(self.function).parameters
        extras = {name: value for name, value in offered.items() if name in accepted}
        return FitResult(FittedFunction(partial(self.function, train.x, y, **extras, **self.parameters)))


@stored_as("function")
@dataclass(frozen=True)
class FittedFunction(Fitted):
    call: Callable[[Any], Any]  # the competitor's function, with all its arguments but `x_new`

    def predict(self, x: Any) -> np.ndarray:
        return np.asarray(self.call(x))
