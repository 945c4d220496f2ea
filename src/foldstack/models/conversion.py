"""From whatever a script gives to `train`, to a `Model`."""

import inspect
from typing import Any

from foldstack.core.errors import InputError
from foldstack.features.views import View
from foldstack.metrics.losses import Loss
from foldstack.models.base import Model, as_view
from foldstack.models.booster import Booster
from foldstack.models.catboost import CatBoost
from foldstack.models.lightgbm import LightGBM
from foldstack.models.wrappers import Estimator, Function, library_of
from foldstack.models.xgboost import XGBoost

# The defaults of each library's scikit-learn classes where they differ from ours, and its native categories.
_LIGHTGBM = LightGBM(
    View.PLAIN, n_estimators=100, subsample_freq=0, subsample_for_bin=200_000, categorical_feature="auto", min_columns=0
)
_XGBOOST = XGBoost(View.PLAIN, n_estimators=100, learning_rate=0.3, enable_categorical=True, min_columns=0)
_CATBOOST = CatBoost(View.PLAIN, iterations=1000, learning_rate=None, cat_features=())
LIBRARY_CLASSES: dict[tuple[str, str], Booster] = {
    ("lightgbm", "LGBMClassifier"): _LIGHTGBM,
    ("lightgbm", "LGBMRegressor"): _LIGHTGBM,
    ("xgboost", "XGBClassifier"): _XGBOOST,
    ("xgboost", "XGBRegressor"): _XGBOOST,
    ("catboost", "CatBoostClassifier"): _CATBOOST,
    ("catboost", "CatBoostRegressor"): _CATBOOST,
}

# What a `Model` subclass could define in version 0.1, and would now define in vain.
REMOVED_MEMBERS = {
    *("learns_in_steps", "fits_targets_together", "runs_unasked", "has_short_steps", "same_with_any_threads"),
    *("varies_with_seed", "is_booster", "promise", "promise_on", "seconds", "predicting", "memory", "with_effort"),
}
HOW_TO_UPGRADE = (
    "A family's fit(self, context) now takes a FitContext and returns FitResult(fitted), and its cost estimates "
    "belong in a CostModel. CHANGELOG.md lists each new name, and docs/extending.md has an example."
)


def as_model(model: Any, view: View | str | None = None) -> Model:
    """What `train` makes of its first argument.

    Args:
        model: A family from `foldstack.models`, an estimator or pipeline, or a function `(x, y, x_new)`.
        view: The form of the features, if not the model's own.
    """
    view = as_view(view)
    if isinstance(model, Model):
        _refuse_old_protocol(type(model))
        model = model.changed()
        model.view = view or model.view
        return model
    is_instance = not isinstance(model, type)
    if is_instance and hasattr(model, "fit"):
        return _as_booster(model, view) or Estimator(model, view)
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


def _as_booster(estimator: Any, view: View | None) -> Booster | None:
    """A booster's scikit-learn class as our family, which adds early stopping and native categories."""
    name = type(estimator).__name__
    booster = LIBRARY_CLASSES.get((library_of(estimator), name))
    if booster is None or (view and view.form not in (View.PLAIN, View.ENCODED)):
        return None
    parameters, defaults = estimator.get_params(), type(estimator)().get_params()
    if "text_features" in parameters or "embedding_features" in parameters:
        return None
    is_classifier = name.endswith("Classifier")
    if not is_classifier:
        booster = booster.changed(**{booster.names.objective: booster.objectives[Loss.SQUARED].name})
    booster = booster.changed(
        **{key: value for key, value in parameters.items() if repr(value) != repr(defaults.get(key))}
    )
    booster.view, booster.from_classifier = view or booster.view, is_classifier
    if isinstance(booster, LightGBM):
        booster.refuses_unknown_parameters = False
    return booster
