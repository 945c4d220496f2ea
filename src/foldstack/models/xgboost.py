"""XGBoost, through its native interface."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from foldstack.core.errors import InputError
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
    probabilities,
    require_gpu,
)
from foldstack.models.booster import Booster, FittedBooster, Names, Objective
from foldstack.models.input_columns import find_levels, with_codes, without_columns

ALIASES = {  # XGBoost declares them in C++, and has no way to list them
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
    "random_state": "seed",
    "n_jobs": "nthread",
    **dict.fromkeys(["num_boost_round", "num_round", "num_rounds", "num_iterations", "iterations"], "n_estimators"),
}
NOT_FOR_TRAINING = {
    *("min_columns", "n_estimators", "early_stopping_rounds", "eval_metric", "callbacks", "importance_type"),
    *("enable_categorical", "feature_types", "feature_weights", "missing", "num_class"),
    *("use_label_encoder", "silent", "verbose", "predictor", "gpu_id"),  # from earlier versions
}
LOG_LOSS_OBJECTIVES = ("binary:logistic", "binary:logitraw", "multi:softprob", "multi:softmax")  # all train alike
GREATER_IS_BETTER = ("auc", "aucpr", "pre", "map", "ndcg")


class XGBoost(Booster):
    """Gradient-boosted trees from XGBoost. Early stopping chooses the number of rounds.

    Args:
        view: The form of the features; `View.ENCODED` by default.
        learning_rate: The shrinkage of each tree; 0.1 by default. "auto" is 0.05, or more on large data.
        n_estimators: An upper limit on the rounds.
        max_depth: The greatest depth of a tree.
        min_child_weight: The least sum of Hessians in a leaf.
        colsample_bytree: The share of columns that a tree sees.
        subsample: The share of rows that a tree sees.
        reg_lambda: The L2 penalty on leaf values.
        min_columns: `colsample_bytree` is raised until it covers this many of the input's columns; 3 by default.
        **parameters: Any other parameter of XGBoost or of `XGBClassifier`, under any of its names.
    """

    library = "xgboost"
    names = Names(rounds="n_estimators", patience="early_stopping_rounds", objective="objective", metric="eval_metric")
    objectives = {
        "binary": Objective("binary:logistic", "logloss"),
        "multiclass": Objective("multi:softprob", "mlogloss"),
        Loss.SQUARED: Objective("reg:squarederror", "rmse"),
        Loss.ABSOLUTE: Objective("reg:absoluteerror", "mae"),
        Loss.QUANTILE: Objective("reg:quantileerror", "quantile"),
    }
    class_objectives = ("multi:softprob", "multi:softmax")
    scale_free_objectives = ("reg:squarederror", "reg:linear", "reg:absoluteerror", "reg:quantileerror")
    shift_free_objectives = ("reg:pseudohubererror",)
    in_target_units = ("reg_alpha", "gamma", "max_delta_step")

    def __init__(
        self,
        view: View | str | None = None,
        *,
        learning_rate: float | Literal["auto"] = DEFAULT,
        n_estimators: int = DEFAULT,
        max_depth: int = DEFAULT,
        min_child_weight: float = DEFAULT,
        colsample_bytree: float = DEFAULT,
        subsample: float = DEFAULT,
        reg_lambda: float = DEFAULT,
        min_columns: int = DEFAULT,
        **parameters: Any,
    ) -> None:
        super().__init__(**given_arguments(locals()))

    @classmethod
    def aliases(cls, names: Iterable[str]) -> dict[str, str]:
        return {name: ALIASES[name] for name in names if name in ALIASES}

    @property
    def settings(self) -> dict[str, Any]:
        """An `EarlyStopping` callback is another way to give the patience."""
        settings = super().settings
        stopping_callbacks = [callback for callback in settings.get("callbacks", ()) if _is_early_stopping(callback)]
        if stopping_callbacks:
            settings["early_stopping_rounds"] = stopping_callbacks[0].rounds
        return settings

    @property
    def iterative(self) -> bool:  # type: ignore[override]
        """DART rescales its earlier trees and gblinear has none, so neither can be truncated."""
        return self.settings.get("booster") != "gblinear" and not self._is_dart

    @property
    def _is_dart(self) -> bool:
        """In later versions its parameters alone turn it on."""
        settings = self.settings
        return bool(settings.get("booster") == "dart" or settings.get("rate_drop") or settings.get("one_drop"))

    @property
    def uses_gpu(self) -> bool:  # type: ignore[override]
        settings = self.settings
        return asks_for_gpu(settings) or (settings.get("device") != "cpu" and settings.get("tree_method") != "exact")

    @property
    def stopping_metric(self) -> Any:
        metric = super().stopping_metric
        return metric[-1] if isinstance(metric, list | tuple) and metric else metric

    def fit(self, context: FitContext) -> FitResult:
        import xgboost

        settings = self.settings
        if asks_for_gpu(settings):
            require_gpu(context)
        if not self.uses_gpu:
            context = replace(context, device="cpu")
        if context.device != "cpu" and not xgboost.build_info()["USE_CUDA"]:
            raise InputError("This XGBoost has no GPU support. Run: pip uninstall xgboost-cpu && pip install xgboost")
        if context.valid and context.n_classes == 2 and "scale_pos_weight" in settings:
            # Weighted as the training rows are, or the loss would rise from the first round.
            weights = np.array([1, settings["scale_pos_weight"]])
            context = replace(context, valid=context.valid.with_class_weights(weights))
        is_linear = settings.get("booster") == "gblinear"
        objective = self.default_objective(context, needs_hessian=is_linear or "monotone_constraints" in settings)
        parameters = self._training_parameters(context, objective)
        ignored = _name_columns(parameters, context)
        is_histogram = not is_linear and parameters.get("tree_method", "auto") in ("auto", "hist")
        has_categories = not is_linear and parameters.get("tree_method") != "exact"
        fitted = FittedXGBoost(
            b"",
            n_classes=context.n_classes,
            is_linear=is_linear,
            min_version=_version() if self._is_dart else (),
            predicts_logits=parameters["objective"].startswith("rank:") and context.n_classes > 0,
            missing=settings.get("missing", math.nan),
            levels=find_levels(context.train.x, self._categorical(context)) if has_categories else {},
        )

        def matrix(rows: LabelledRows, kind: Any = xgboost.DMatrix, **options: Any) -> Any:
            return fitted.matrix(rows.x, kind, label=rows.y, weight=rows.weights, nthread=context.threads, **options)

        options = {"kind": xgboost.QuantileDMatrix, "max_bin": parameters.get("max_bin")} if is_histogram else {}
        if "feature_weights" in settings:
            options["feature_weights"] = context.columns.per_column(settings["feature_weights"], "feature_weights", 1)
        train = matrix(replace(context.train, x=without_columns(context.train.x, ignored)), **options)
        valid: Any = matrix(context.valid) if context.valid else None
        metric, stopping = self.stopping_metric, EarlyStopping(context, self.patience)

        def validation_loss(model: Any) -> float | None:
            if callable(metric):
                weights = {"sample_weight": valid.get_weight()} if valid.get_weight().size else {}
                return float(metric(valid.get_label(), model.predict(valid), **weights))
            if "eval_metric" not in parameters:
                return context.validation_loss(lambda _: fitted.link(model.predict(valid)))
            score = float(model.eval(valid).rpartition(":")[2])
            if metric:
                return booster.as_loss(score, metric.partition("@")[0].rstrip("-") in GREATER_IS_BETTER)
            return booster.in_target_units(score, objective, context)

        callbacks = [callback for callback in settings.get("callbacks", ()) if not _is_early_stopping(callback)]
        callbacks.append(
            _after_each_round(lambda model: stopping.should_stop(validation_loss(model) if valid else None))
        )
        custom = booster.weighted_objective(settings["objective"]) if callable(settings.get("objective")) else None
        model = xgboost.train(parameters, train, self.max_rounds, obj=custom, callbacks=callbacks, verbose_eval=False)
        model.set_param({"device": "cpu"})
        return FitResult(replace(fitted, ubj=bytes(model.save_raw("ubj"))), stopping, _importances(model, is_linear))

    def _training_parameters(self, context: FitContext, objective: Objective) -> dict[str, Any]:
        settings = self.settings
        parameters = {name: value for name, value in settings.items() if name not in NOT_FOR_TRAINING}
        given = settings.get("objective")
        if given is None or (context.n_classes and given in LOG_LOSS_OBJECTIVES):
            parameters["objective"] = objective.name
            parameters["eval_metric"] = objective.metric
            if objective.name == "reg:quantileerror":
                parameters["quantile_alpha"] = context.quantile
        elif callable(given):  # the named objective then gives only the link
            parameters["objective"] = self.default_objective(context, needs_hessian=True).name
        if isinstance(self.stopping_metric, str):
            parameters["eval_metric"] = self.stopping_metric
        if context.n_classes > 2:
            parameters["num_class"] = context.n_classes
        if parameters.get("tree_method") == "gpu_hist":  # its name before XGBoost 2
            parameters["tree_method"] = "hist"
        if settings.get("booster") != "gblinear":
            parameters.setdefault("learning_rate", booster.LEARNING_RATE)
            parameters["colsample_bytree"] = self.column_share("colsample_bytree", context)
        seed = context.seed_from(settings.get("seed"))
        return parameters | {"seed": seed, "nthread": context.threads, "device": context.device}

    def _categorical(self, context: FitContext) -> list[int]:
        settings = self.settings
        if "feature_types" in settings:
            types = context.columns.by_name(settings["feature_types"], "feature_types")
            named = context.columns.positions([name for name, kind in types.items() if kind == "c"], "feature_types")
            return sorted({*context.categories, *named})
        return list(context.categories) if settings.get("enable_categorical") else []

    def space(self, trial: Any) -> dict[str, Any]:
        if self.settings.get("booster") == "gblinear":
            return {"reg_lambda": trial.suggest_float("reg_lambda", 1e-5, 1, log=True)}
        return {
            "max_depth": trial.suggest_int("max_depth", 3, 10),
            "min_child_weight": trial.suggest_float("min_child_weight", 0.5, 30, log=True),
            "colsample_bytree": trial.suggest_float("colsample_bytree", 0.2, 0.9, step=0.05),
            "subsample": trial.suggest_float("subsample", 0.6, 1.0, step=0.05),
            "reg_lambda": trial.suggest_float("reg_lambda", 0.3, 30, log=True),
        }


def _version() -> tuple[int, ...]:
    import xgboost

    return tuple(int(part) for part in xgboost.__version__.split(".")[:2])


def _is_early_stopping(callback: Any) -> bool:
    return type(callback).__name__ == "EarlyStopping"


def _after_each_round(should_stop: Callable[[Any], bool]) -> Any:
    from xgboost.callback import TrainingCallback

    class Callback(TrainingCallback):
        def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
            return should_stop(model)

    return Callback()


def _name_columns(parameters: dict[str, Any], context: FitContext) -> list[int]:
    """Rewrite the parameters that refer to the input's columns. Returns the columns that the model must ignore."""
    if "interaction_constraints" in parameters:
        groups = context.columns.groups(parameters["interaction_constraints"], "interaction_constraints")
        parameters["interaction_constraints"] = str(groups)
    if "monotone_constraints" not in parameters:
        return []
    directions, ignored = context.columns.monotone(parameters["monotone_constraints"], "monotone_constraints")
    parameters["monotone_constraints"] = tuple(directions)
    return ignored


def _importances(model: Any, is_linear: bool) -> np.ndarray | None:
    if is_linear:  # its weights are in each column's own units
        return None
    gains = model.get_score(importance_type="total_gain")
    names = model.feature_names or [f"f{column}" for column in range(model.num_features())]
    return np.array([gains.get(name, 0.0) for name in names])


@stored_as("xgboost")
@dataclass(frozen=True)
class FittedXGBoost(FittedBooster):
    ubj: bytes  # XGBoost's own model format
    n_classes: int = 0
    is_linear: bool = False
    min_version: tuple[int, ...] = ()  # XGBoost 3.2 loads the DART models of 3.4, and silently predicts wrongly
    predicts_logits: bool = False
    missing: float = math.nan

    def predict(self, x: Any) -> np.ndarray:
        import xgboost

        if _version() < self.min_version:
            raise ValueError(f"its DART model needs XGBoost {'.'.join(map(str, self.min_version))} or later")
        model = xgboost.Booster(model_file=bytearray(self.ubj))
        if self.is_linear:
            return self.link(model.predict(self.matrix(x, xgboost.DMatrix)))
        x = with_codes(x, self.levels)
        return self.link(model.inplace_predict(x, iteration_range=(0, self.rounds), missing=self.missing))

    def matrix(self, x: Any, kind: Any, **options: Any) -> Any:
        """A `DMatrix` or `QuantileDMatrix`."""
        if self.levels:
            options["feature_types"] = ["c" if column in self.levels else "q" for column in range(x.shape[1])]
        return kind(with_codes(x, self.levels), missing=self.missing, enable_categorical=True, **options)

    def link(self, predictions: np.ndarray) -> np.ndarray:
        if self.predicts_logits:
            return probabilities(predictions, self.n_classes)
        return predictions.clip(0, 1) if self.n_classes else predictions  # the objective may be a regression
