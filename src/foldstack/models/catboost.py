"""CatBoost, through its native interface."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
import pandas as pd

from foldstack.core.errors import InputError, ModelSkipped
from foldstack.core.serialization import stored_as
from foldstack.features.views import View
from foldstack.metrics.losses import Loss
from foldstack.models import booster
from foldstack.models.base import (
    DEFAULT,
    EarlyStopping,
    FitContext,
    FitResult,
    LabelledRows,
    asks_for_gpu,
    given_arguments,
    require_gpu,
)
from foldstack.models.booster import Booster, FittedBooster, Names, Objective
from foldstack.models.input_columns import find_levels, with_codes, without_columns

NOT_FOR_TRAINING = {
    *("min_columns", "cat_features", "class_names", "classes_count"),
    *("od_wait", "od_type", "od_pval", "best_model_min_trees", "eval_fraction", "eval_metric", "custom_metric"),
    *("verbose", "verbose_eval", "silent", "metric_period", "save_snapshot", "train_dir"),
}
PER_COLUMN_DEFAULTS = {"feature_weights": 1.0, "first_feature_use_penalties": 0.0, "per_object_feature_penalties": 0.0}
LOG_LINK_OBJECTIVES = ("Poisson", "Tweedie")
USUAL_AUTOMATIC_RATE = 0.03
UNKNOWN_CODE = -1


class CatBoost(Booster):
    """Gradient-boosted symmetric trees from CatBoost. Early stopping chooses the number of rounds.

    Args:
        view: The form of the features; `View.ENCODED` by default. With `View.PLAIN` CatBoost encodes categories itself.
        learning_rate: The shrinkage of each tree; 0.1 by default. "auto" is more on large data. With None,
            CatBoost chooses it.
        iterations: An upper limit on the rounds.
        depth: The depth of every tree.
        l2_leaf_reg: The L2 penalty on leaf values.
        random_strength: How much noise is added to the scores of splits.
        rsm: The share of columns that a split sees.
        border_count: The most thresholds per column.
        boosting_type: "Plain" or "Ordered".
        one_hot_max_size: A category with at most this many levels is one-hot encoded.
        max_ctr_complexity: The most categories that are combined into one.
        leaf_estimation_iterations: Newton steps per leaf.
        **parameters: Any other parameter of `CatBoostClassifier` or its regressor, under any of its names.
    """

    library = "catboost"
    auto_rate = 0.1
    names = Names(rounds="iterations", patience="od_wait", objective="loss_function", metric="eval_metric")
    objectives = {
        "binary": Objective("Logloss", "Logloss"),
        "multiclass": Objective("MultiClass", "MultiClass"),
        Loss.SQUARED: Objective("RMSE", "RMSE"),
        Loss.ABSOLUTE: Objective("MAE", "MAE"),
        Loss.QUANTILE: Objective("Quantile", "Quantile"),
    }
    class_objectives = ("Logloss", "MultiClass", "MultiClassOneVsAll")
    scale_free_objectives = ("RMSE", "MAE", "Quantile", "Expectile")
    shift_free_objectives = ("Huber", "LogCosh", "RMSEWithUncertainty")
    in_target_units = ("langevin", "posterior_sampling", "first_feature_use_penalties", "per_object_feature_penalties")

    def __init__(
        self,
        view: View | str | None = None,
        *,
        learning_rate: float | Literal["auto"] | None = DEFAULT,
        iterations: int = DEFAULT,
        depth: int = DEFAULT,
        l2_leaf_reg: float = DEFAULT,
        random_strength: float = DEFAULT,
        rsm: float = DEFAULT,
        border_count: int = DEFAULT,
        boosting_type: str = DEFAULT,
        one_hot_max_size: int = DEFAULT,
        max_ctr_complexity: int = DEFAULT,
        leaf_estimation_iterations: int = DEFAULT,
        **parameters: Any,
    ) -> None:
        super().__init__(**given_arguments(locals()))

    @classmethod
    def aliases(cls, names: Iterable[str]) -> dict[str, str]:
        from catboost.core import _process_synonyms_groups

        main = {}
        for name in names:
            probe = {"loss_function" if name == "objective" else name: True}
            _process_synonyms_groups(probe)
            (main[name],) = probe
        return main

    @property
    def chooses_its_rate(self) -> bool:
        return "learning_rate" in self.parameters and "learning_rate" not in self.settings

    @property
    def learning_rate(self) -> float:
        return USUAL_AUTOMATIC_RATE if self.chooses_its_rate else super().learning_rate

    @property
    def uses_gpu(self) -> bool:  # type: ignore[override]
        return self.settings.get("task_type") != "CPU"

    def fit(self, context: FitContext) -> FitResult:
        import catboost

        settings = self.settings
        if "text_features" in settings or "embedding_features" in settings:
            raise InputError("For text_features, train catboost.CatBoostClassifier itself, which gets the raw columns.")
        if asks_for_gpu(settings):
            require_gpu(context)
        on_gpu = self.uses_gpu and context.device != "cpu"
        parameters = self._training_parameters(context, on_gpu)
        ignored = _name_columns(parameters, context)
        categorical, levels = self._categorical(context)

        def pool(rows: LabelledRows) -> Any:
            x = without_columns(_with_codes(rows.x, levels), ignored)
            return catboost.Pool(_as_frame(x, categorical), rows.y, categorical, weight=rows.weights, thread_count=1)

        model, stopping = catboost.CatBoost(parameters), EarlyStopping(context, self.patience)
        callback = _StoppingCallback(stopping, parameters["eval_metric"], float(context.target_scale))
        try:
            model.fit(
                pool(context.train),
                eval_set=pool(context.valid) if context.valid else None,
                callbacks=None if on_gpu else [callback],
            )
        except catboost.CatBoostError as error:
            if "either constant or ignored" in str(error):
                raise ModelSkipped("no feature varies in a fold's training rows") from None
            raise
        if on_gpu:
            stopping.curve = [callback.loss(score) for score in callback.scores(model.evals_result_)]
            stopping.iterations = model.tree_count_
        importances = model.get_feature_importance(type="PredictionValuesChange", thread_count=1)
        fitted = replace(FittedCatBoost.of(model, categorical, context.n_classes), levels=levels)
        return FitResult(fitted, stopping, np.nan_to_num(importances))

    def _training_parameters(self, context: FitContext, on_gpu: bool) -> dict[str, Any]:
        settings = self.settings
        needs_hessian = "monotone_constraints" in settings or settings.get("leaf_estimation_method") == "Newton"
        usual = self.default_objective(context, needs_hessian).name
        if usual == "Quantile":
            usual += f":alpha={context.quantile}"
        defaults: dict[str, Any] = {"loss_function": usual}
        if not self.chooses_its_rate:
            defaults["learning_rate"] = booster.LEARNING_RATE
        parameters = defaults | {name: value for name, value in settings.items() if name not in NOT_FOR_TRAINING}
        objective = parameters["loss_function"]
        # CatBoost scores raw outputs, so our metric suits only an objective whose link is the usual one.
        has_other_link = isinstance(objective, str) and (context.n_classes or objective.startswith(LOG_LINK_OBJECTIVES))
        parameters["eval_metric"] = self.stopping_metric or (objective if has_other_link else usual)
        if "class_weights" in settings:
            given = settings["class_weights"]
            if "class_names" in settings and not isinstance(given, dict):
                given = dict(zip(settings["class_names"], given, strict=True))
            parameters["class_weights"] = context.class_weights(given).tolist()
        # The rate that CatBoost chooses depends on the number of rounds, so that must not differ between fits.
        keeps_limit = self.chooses_its_rate and not on_gpu
        parameters |= {
            "iterations": self.max_rounds if keeps_limit else context.iterations or self.max_rounds,
            "random_seed": context.seed_from(settings.get("random_seed")),
            "use_best_model": False,
            "thread_count": context.threads,
            "allow_writing_files": False,
            "logging_level": "Silent",
        }
        if on_gpu:  # which has no column sampling and takes no callbacks
            parameters.pop("rsm", None)
            parameters["task_type"] = "GPU"
            parameters["devices"] = context.device.partition(":")[2]
            parameters["metric_period"] = 1
            parameters["early_stopping_rounds"] = int(self.patience)
        return parameters

    def _categorical(self, context: FitContext) -> tuple[list[int], dict[int, np.ndarray]]:
        """The categorical columns, and the levels of those that are numbers and so need codes."""
        given = self.settings.get("cat_features")
        if given is None:
            return [column for column, size in context.categories.items() if size > booster.FEW_CATEGORY_LEVELS], {}
        numbers = set(context.columns.positions(given, "cat_features")) - context.categories.keys()
        return sorted({*context.categories, *numbers}), find_levels(context.train.x, numbers)

    def space(self, trial: Any) -> dict[str, Any]:
        return {
            "depth": trial.suggest_int("depth", 4, 8),
            "l2_leaf_reg": trial.suggest_float("l2_leaf_reg", 1, 20, log=True),
            "random_strength": trial.suggest_float("random_strength", 0.1, 3, log=True),
            "rsm": trial.suggest_float("rsm", 0.2, 0.8, step=0.1),
        }


def _name_columns(parameters: dict[str, Any], context: FitContext) -> list[int]:
    """Rewrite the parameters that refer to the input's columns. Returns the columns that the model must ignore."""
    columns = context.columns
    ignored = columns.dependent(parameters.pop("ignored_features", ()), "ignored_features")
    for name, default in PER_COLUMN_DEFAULTS.items():
        if name in parameters:
            parameters[name] = columns.per_column(parameters[name], name, default)
    if "per_float_feature_quantization" in parameters:
        given = parameters["per_float_feature_quantization"]
        rules = [rule.split(":", 1) for rule in ([given] if isinstance(given, str) else given)]
        parameters["per_float_feature_quantization"] = [
            f"{position}:{options}"
            for reference, options in rules
            for position in columns.positions([reference], "per_float_feature_quantization")
        ]
    if "monotone_constraints" in parameters:
        given = parameters["monotone_constraints"]
        parameters["monotone_constraints"], derived = columns.monotone(given, "monotone_constraints")
        ignored += derived
    return ignored


def _with_codes(x: Any, levels: dict[int, np.ndarray]) -> Any:
    return with_codes(x, levels, UNKNOWN_CODE)


def _as_frame(x: Any, categorical: list[int]) -> Any:
    """CatBoost takes no floats in a categorical column."""
    return pd.DataFrame(x).astype(dict.fromkeys(categorical, np.int32)) if categorical else x


@dataclass
class _StoppingCallback:
    stopping: EarlyStopping
    metric: Any  # a name, or the competitor's object
    target_scale: float

    def __post_init__(self) -> None:
        from catboost.core import is_maximizable_metric

        is_object = hasattr(self.metric, "get_final_error")
        self.name = type(self.metric).__name__ if is_object else str(self.metric)
        self.greater_is_better = self.metric.is_max_optimal() if is_object else is_maximizable_metric(self.name)

    def scores(self, metrics: dict[str, dict[str, list[float]]]) -> list[float]:
        """CatBoost reports the objective too, in no fixed order, and may spell a metric's options its own way."""
        curves = metrics.get("validation", {})
        namesakes = (curve for name, curve in curves.items() if name.partition(":")[0] == self.name.partition(":")[0])
        return curves.get(self.name) or next(namesakes, [])

    def loss(self, score: float) -> float:
        return booster.as_loss(score, self.greater_is_better) * self.target_scale

    def after_iteration(self, info: Any) -> bool:
        """Returns whether to go on."""
        scores = self.scores(info.metrics)
        return not self.stopping.should_stop(self.loss(scores[-1]) if scores else None)


@stored_as("catboost")
@dataclass(frozen=True)
class FittedCatBoost(FittedBooster):
    cbm: bytes  # CatBoost's own model format
    categorical: list[int]  # columns
    prediction_type: str
    n_classes: int = 0

    @classmethod
    def of(cls, model: Any, categorical: list[int], n_classes: int) -> "FittedCatBoost":
        from catboost.core import is_regression_objective

        objective = model.get_param("loss_function")
        is_regression = isinstance(objective, str) and is_regression_objective(objective)
        if is_regression and objective.startswith(LOG_LINK_OBJECTIVES):
            prediction_type = "Exponent"
        else:
            prediction_type = "Probability" if n_classes and not is_regression else "RawFormulaVal"
        with TemporaryDirectory() as folder:
            path = Path(folder, "model.cbm")
            model.save_model(str(path))
            return cls(path.read_bytes(), categorical, prediction_type, n_classes)

    def predict(self, x: Any) -> np.ndarray:
        import catboost

        model = catboost.CatBoost().load_model(blob=self.cbm)
        x = _as_frame(_with_codes(x, self.levels), self.categorical)
        predictions = np.asarray(model.predict(x, self.prediction_type, ntree_end=self.rounds, thread_count=1))
        if self.prediction_type == "Probability":
            return predictions[:, 1] if self.n_classes == 2 else predictions
        if predictions.ndim > 1:  # RMSEWithUncertainty adds a variance
            predictions = predictions[:, 0]
        return predictions.clip(0, 1) if self.n_classes == 2 else predictions
