"""Any scikit-learn-style estimator, or plain function, as a model."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from foldstack.core.serialization import stored_as
from foldstack.features.views import View
from foldstack.models.base import FitContext, FitResult, Fitted, Model, asks_for_gpu, probabilities, require_gpu

COLUMN_SELECTORS = {"ColumnTransformer", "TableVectorizer"}  # a pipeline with one of these wants the raw columns
LOGITS_PER_MARGIN = 2  # a fixed link for a classifier with no probabilities: calibrating is the stack's job
SEED_NAMES = ("random_state", "random_seed", "seed")
THREAD_NAMES = ("n_jobs", "nthread", "num_threads", "thread_count")
LARGE_OFFSET = 1000  # in standard deviations of the target; past this, float32 would blur it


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
        picks_its_columns = parts & COLUMN_SELECTORS or self._estimator_parameters().get("text_features")
        super().__init__(view or (View.RAW if picks_its_columns else View.FRAME), **parameters)

    @property
    def fits_classes(self) -> bool:  # type: ignore[override]
        return hasattr(_final_step(self.estimator), "predict_proba")

    @property
    def uses_gpu(self) -> bool:  # type: ignore[override]
        return asks_for_gpu(self._estimator_parameters() | self.parameters)

    def notes(self, is_weighted: bool) -> list[str]:
        if is_weighted and weight_argument(self.estimator) is None:
            return [unweighted_note(f"this {type(_final_step(self.estimator)).__name__}")]
        return []

    def fit(self, context: FitContext) -> FitResult:
        from sklearn.base import clone

        if self.uses_gpu:
            require_gpu(context)
        estimator = clone(self.estimator, safe=False)
        if self.parameters:
            estimator.set_params(**self.parameters)
        if hasattr(estimator, "get_params"):
            _set_seeds_and_threads(estimator, context)
        train = context.train
        if not context.n_classes and abs(train.y.mean()) > LARGE_OFFSET * train.y.std() and View.RAW not in self.view:
            # Many estimators cast y to the type of x.
            result = fit_estimator(estimator, replace(context, train=replace(train, x=train.x.astype(float))))
            return replace(result, fitted=FittedEstimator(estimator, context.n_classes, in_float64=True))
        return fit_estimator(estimator, context)

    def describe(self) -> dict[str, Any]:
        plain = (str, int, float, bool, type(None))
        own = {name: value for name, value in self._estimator_parameters().items() if isinstance(value, plain)}
        steps = [step for _, step in getattr(self.estimator, "steps", [("", self.estimator)])]
        return {"estimator": " > ".join(type(step).__name__ for step in steps)} | own | super().describe()

    def _estimator_parameters(self) -> dict[str, Any]:
        return self.estimator.get_params() if hasattr(self.estimator, "get_params") else {}


def library_of(estimator: Any) -> str:
    return type(estimator).__module__.partition(".")[0]


def unweighted_note(learner: str) -> str:
    return f"{learner} takes no row weights, so every row counts equally in its training."


def weight_argument(estimator: Any) -> str | None:
    """The keyword of `fit` that takes row weights to every learner inside the estimator, if there is one."""
    if hasattr(estimator, "steps"):
        name, final = estimator.steps[-1]
        argument = weight_argument(final)
        return argument and f"{name}__{argument}"
    arguments = inspect.signature(estimator.fit).parameters
    members = getattr(estimator, "estimators", None)  # of a voting or stacking ensemble
    if isinstance(members, list):
        learners = [member for _, member in members if member != "drop"]
        learners += filter(None, [getattr(estimator, "final_estimator", None)])
        return "sample_weight" if all(weight_argument(learner) == "sample_weight" for learner in learners) else None
    if "sample_weight" in arguments:
        return "sample_weight"
    classes = {parent.__name__ for parent in type(estimator).__mro__}
    if classes & {"BaseSearchCV", "RFE"}:  # these pass their keywords on
        return weight_argument(estimator.estimator)
    if "TransformedTargetRegressor" in classes:
        return "sample_weight" if estimator.regressor is None else weight_argument(estimator.regressor)
    return None


def _final_step(estimator: Any) -> Any:
    return _final_step(estimator.steps[-1][1]) if hasattr(estimator, "steps") else estimator


def _set_seeds_and_threads(estimator: Any, context: FitContext) -> None:
    """So that a script's own seed does not defeat `seeds=N`, nor its `n_jobs=-1` defeat `--jobs`."""
    parameters, changes = estimator.get_params(), {}
    for key, value in parameters.items():
        name = key.rpartition("__")[2]
        if name == "random_state" or (name in SEED_NAMES and isinstance(value, int)):
            changes[key] = context.seed_from(value)
        elif name in THREAD_NAMES and value is not None:
            changes[key] = context.threads
    if changes:
        estimator.set_params(**changes)
    for part in (estimator, *parameters.values()):  # the boosters take every core unless told otherwise
        if library_of(part) in ("lightgbm", "xgboost") and hasattr(part, "n_jobs"):
            part.set_params(n_jobs=context.threads)
        elif library_of(part) == "catboost" and hasattr(part, "set_params"):
            part.set_params(thread_count=context.threads, allow_writing_files=False)
            if part.get_params().keys().isdisjoint(SEED_NAMES):
                part.set_params(random_seed=context.seed)


def fit_estimator(estimator: Any, context: FitContext) -> FitResult:
    """Fit the estimator in place."""
    train, final = context.train, _final_step(estimator)
    if context.n_classes and isinstance(getattr(final, "class_weight", None), dict):
        final.class_weight = dict(enumerate(context.class_weights(final.class_weight)))
    y = train.y.astype(int) if context.n_classes else train.y
    argument = None if train.weights is None else weight_argument(estimator)
    estimator.fit(train.x, y, **({argument: train.weights} if argument else {}))
    importances = getattr(final, "feature_importances_", None)
    if importances is None and hasattr(final, "coef_"):
        importances = np.asarray(abs(final.coef_)).reshape(-1, final.coef_.shape[-1]).mean(axis=0)
    return FitResult(FittedEstimator(estimator, context.n_classes), importances=importances)


@stored_as("estimator")
@dataclass(frozen=True)
class FittedEstimator(Fitted):
    estimator: Any
    n_classes: int
    in_float64: bool = False

    def predict(self, x: Any) -> np.ndarray:
        if self.in_float64:
            x = x.astype(float)
        if hasattr(self.estimator, "predict_proba"):
            predicted = np.asarray(self.estimator.predict_proba(x))
            return predicted if self.n_classes else predicted @ self.estimator.classes_  # format 1's ordinal targets
        if self.n_classes and hasattr(self.estimator, "decision_function"):
            return probabilities(LOGITS_PER_MARGIN * self.estimator.decision_function(x), self.n_classes)
        return np.asarray(self.estimator.predict(x))


class Function(Model):
    """A function that fits and predicts in one call.

    Args:
        function: Takes `(x, y, x_new)` and returns the predictions for `x_new`. If it has parameters of these names,
            it is also given `sample_weight`, `seed`, and a holdout from its training rows to stop early on:
            `x_valid`, `y_valid` and `valid_weight`.
        view: The form of the features; `View.FRAME` by default.
        **parameters: Passed to the function.
    """

    view = View.FRAME
    library = "numpy"

    def __init__(self, function: Callable[..., Any], view: View | str | None = None, **parameters: Any) -> None:
        super().__init__(view, **parameters)
        self.function = function

    @property
    def needs_holdout(self) -> bool:  # type: ignore[override]
        return self._accepts("x_valid")

    @property
    def unscaled_parents(self) -> bool:
        """It picks them by name, to compute with. An estimator needs all the columns of a frame on one scale."""
        return super().unscaled_parents or self.view.form is View.FRAME

    def notes(self, is_weighted: bool) -> list[str]:
        if is_weighted and not self._accepts("sample_weight"):
            return [f"{unweighted_note('this function')} Give it a sample_weight parameter."]
        return []

    def fit(self, context: FitContext) -> FitResult:
        train, valid = context.train, context.valid
        dtype = int if context.n_classes else float
        offered = {"sample_weight": train.weights, "seed": context.seed_from(self.parameters.get("seed"))}
        if self.needs_holdout:
            valid = valid or train  # no row of the holdout has this target
            offered |= {"x_valid": valid.x, "y_valid": valid.y.astype(dtype), "valid_weight": valid.weights}
        keywords = self.parameters | {name: value for name, value in offered.items() if self._accepts(name)}
        return FitResult(FittedFunction(partial(self.function, train.x, train.y.astype(dtype), **keywords)))

    def _accepts(self, name: str) -> bool:
        return name in inspect.signature(self.function).parameters


@stored_as("function")
@dataclass(frozen=True)
class FittedFunction(Fitted):
    call: Callable[[Any], Any]  # the competitor's function, with all its arguments but `x_new`

    def predict(self, x: Any) -> np.ndarray:
        return np.asarray(self.call(x))
