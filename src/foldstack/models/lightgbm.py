"""LightGBM, through its native interface."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

import numpy as np

from foldstack.core.errors import InputError, suggestion
from foldstack.core.serialization import stored_as
from foldstack.features.preprocessing import FEW_LEVELS
from foldstack.features.views import View
from foldstack.metrics.losses import Loss
from foldstack.models import booster
from foldstack.models.base import (
    DEFAULT,
    EarlyStopping,
    FitContext,
    FitResult,
    asks_for_gpu,
    given_arguments,
    probabilities,
    require_gpu,
)
from foldstack.models.booster import Booster, FittedBooster, Names, Objective
from foldstack.models.input_columns import find_levels, split_list, with_codes, without_columns

MIN_SPARSE_COLUMNS = 200  # only past this many does skipping zeros pay
TREES_IN_CACHE = 32
NOT_FOR_TRAINING = {
    *("min_columns", "num_iterations", "early_stopping_round", "categorical_feature"),
    *("class_weight", "importance_type", "silent", "verbose_eval"),  # of the scikit-learn classes
}
PER_COLUMN_DEFAULTS = {"feature_contri": 1.0, "cegb_penalty_feature_lazy": 0.0, "cegb_penalty_feature_coupled": 0.0}
PLAIN_CLASS_OBJECTIVES = ("binary", "multiclass", "softmax")
ONE_VS_ALL_OBJECTIVES = ("multiclassova", "multiclass_ova", "ova", "ovr")


class LightGBM(Booster):
    """Gradient-boosted trees from LightGBM. Early stopping chooses the number of rounds.

    Args:
        view: The form of the features; `View.ENCODED` by default.
        learning_rate: The shrinkage of each tree; 0.1 by default. "auto" is 0.05, or more on large data.
        n_estimators: An upper limit on the rounds.
        num_leaves: The most leaves in a tree.
        max_depth: The greatest depth of a tree, or -1 for no limit.
        min_data_in_leaf: The fewest rows in a leaf.
        feature_fraction: The share of columns that a tree sees.
        bagging_fraction: The share of rows that a tree sees.
        lambda_l2: The L2 penalty on leaf values.
        path_smooth: Pulls small leaves towards their parents.
        extra_trees: Try one random threshold per column.
        max_bin: The most bins per column.
        min_columns: `feature_fraction` is raised until it covers this many of the input's columns; 3 by default.
        **parameters: Any other parameter of LightGBM or of `LGBMClassifier`, under any of its names.
    """

    library = "lightgbm"
    names = Names(rounds="num_iterations", patience="early_stopping_round", objective="objective", metric="metric")
    objectives = {
        "binary": Objective("binary", "binary_logloss"),
        "multiclass": Objective("multiclass", "multi_logloss"),
        Loss.SQUARED: Objective("l2", "l2", is_squared=True),
        Loss.ABSOLUTE: Objective("l1", "l1"),
        Loss.QUANTILE: Objective("quantile", "quantile"),
    }
    class_objectives = (*PLAIN_CLASS_OBJECTIVES, *ONE_VS_ALL_OBJECTIVES)
    scale_free_objectives = (
        *("regression", "regression_l2", "l2", "mean_squared_error", "mse", "l2_root", "root_mean_squared_error"),
        *("rmse", "regression_l1", "l1", "mean_absolute_error", "mae", "quantile"),
    )
    shift_free_objectives = ("huber", "fair")
    in_target_units = ("lambda_l1", "min_gain_to_split", "max_delta_step", "cegb_penalty_split")
    refuses_unknown_parameters = True  # LightGBM would pass over a misspelt name without a word

    def __init__(
        self,
        view: View | str | None = None,
        *,
        learning_rate: float | Literal["auto"] = DEFAULT,
        n_estimators: int = DEFAULT,
        num_leaves: int = DEFAULT,
        max_depth: int = DEFAULT,
        min_data_in_leaf: int = DEFAULT,
        feature_fraction: float = DEFAULT,
        bagging_fraction: float = DEFAULT,
        lambda_l2: float = DEFAULT,
        path_smooth: float = DEFAULT,
        extra_trees: bool = DEFAULT,
        max_bin: int = DEFAULT,
        min_columns: int = DEFAULT,
        **parameters: Any,
    ) -> None:
        super().__init__(**given_arguments(locals()))

    @classmethod
    def aliases(cls, names: Iterable[str]) -> dict[str, str]:
        return {name: _main_names()[name] for name in names if name in _main_names()}

    @property
    def iterative(self) -> bool:  # type: ignore[override]
        """DART rescales its earlier trees at each round, so it cannot be truncated."""
        return self.settings.get("boosting") != "dart"

    @property
    def uses_gpu(self) -> bool:  # type: ignore[override]
        """Only on request, since the usual builds have no support for it."""
        return asks_for_gpu(self.settings)

    @property
    def stopping_metric(self) -> Any:
        metric = super().stopping_metric
        metrics = split_list(metric) if isinstance(metric, str) else list(metric or ())
        return next((name for name in metrics if name.lower() not in ("none", "null", "na", "custom")), None)

    def notes(self, is_weighted: bool) -> list[str]:
        unknown = [] if self.refuses_unknown_parameters else self._unknown_parameters()
        return [f"{_no_such_parameter(name)} It is ignored." for name in unknown]

    def _unknown_parameters(self) -> list[str]:
        return [name for name in self.parameters if name not in _main_names() and name not in NOT_FOR_TRAINING]

    def fit(self, context: FitContext) -> FitResult:
        import lightgbm

        if self.refuses_unknown_parameters and self._unknown_parameters():
            raise InputError(_no_such_parameter(self._unknown_parameters()[0]))
        if self.uses_gpu:
            require_gpu(context)
        context, settings = self._with_class_weights(context), self.settings
        needs_hessian = bool(settings.get("monotone_constraints") or settings.get("linear_tree"))
        objective = self.default_objective(context, needs_hessian)
        parameters = self._training_parameters(context, objective)
        custom_objective = None
        if callable(parameters["objective"]):
            custom_objective = booster.weighted_objective(parameters["objective"])
            parameters["objective"] = "none"
        ignored = _name_columns(parameters, context)
        categorical, levels = self._categorical(context)

        train, valid = context.train, context.valid
        x = without_columns(with_codes(train.x, levels), ignored)
        data = lightgbm.Dataset(x, train.y, weight=train.weights, categorical_feature=categorical, params=parameters)
        model = lightgbm.Booster(parameters, data)
        if valid:
            valid_data = data.create_valid(with_codes(valid.x, levels), valid.y, valid.weights, params=parameters)
            model.add_valid(valid_data, "valid")

        def own_metric(predictions: np.ndarray, _: Any) -> tuple[str, Any, bool]:
            if custom_objective and context.n_classes:
                predictions = probabilities(predictions, context.n_classes)
            return "loss", context.validation_loss(lambda _: predictions), False

        follows_script = self.stopping_metric is not None

        def validation_loss() -> float:
            if parameters["metric"] == "none":
                return model.eval_valid(own_metric)[0][2]
            _, _, score, greater_is_better = model.eval_valid()[0][:4]
            if follows_script:
                return booster.as_loss(score, greater_is_better)
            return booster.in_target_units(score, objective, context)

        stopping = EarlyStopping(context, self.patience)
        for _ in range(self.max_rounds):
            model.update(fobj=custom_objective)
            if stopping.should_stop(validation_loss() if valid else None):
                break
        is_plain_sum = parameters["objective"] in (objective.name, "none") and parameters.get("boosting") != "rf"
        is_plain_sum &= settings.keys().isdisjoint({"sigmoid", "reg_sqrt"})
        fitted = FittedLightGBM(model.model_to_string(), context.n_classes, is_plain_sum, levels=levels)
        return FitResult(fitted, stopping, model.feature_importance("gain"))

    def _training_parameters(self, context: FitContext, objective: Objective) -> dict[str, Any]:
        settings = self.settings
        defaults = {
            "learning_rate": booster.LEARNING_RATE,
            "deterministic": True,
            "force_col_wise": not settings.get("force_row_wise"),
            "bin_construct_sample_cnt": 30_000,
            "is_enable_sparse": context.train.x.shape[1] > MIN_SPARSE_COLUMNS,
            "bagging_freq": 0 if self._uses_goss else 1,  # without it, bagging_fraction does nothing
        }
        left_out = {*NOT_FOR_TRAINING, *self._unknown_parameters()}
        parameters = defaults | {name: value for name, value in settings.items() if name not in left_out}
        # The script's word for the log loss may be for another number of classes than this fold has.
        interchangeable = PLAIN_CLASS_OBJECTIVES if context.n_classes > 2 else self.class_objectives
        if "objective" not in settings or settings["objective"] in interchangeable:
            parameters |= {"objective": objective.name, "metric": objective.metric}
            if objective.name == "quantile":
                parameters["alpha"] = context.quantile
        else:
            parameters["metric"] = "none"
        parameters["metric"] = self.stopping_metric or parameters["metric"]
        for name in ("seed", *(name for name in settings if name.endswith("_seed"))):
            parameters[name] = context.seed_from(settings.get(name))
        parameters["feature_fraction"] = self.column_share("feature_fraction", context)
        trees_per_round = context.n_classes if context.n_classes > 2 else 1
        return parameters | {"num_class": trees_per_round, "num_threads": context.threads, "verbosity": -1}

    @property
    def _uses_goss(self) -> bool:
        return "goss" in (self.settings.get("boosting"), self.settings.get("data_sample_strategy"))

    def _with_class_weights(self, context: FitContext) -> FitContext:
        """The validation rows are weighted as the training rows are, or the loss would rise from the first round."""
        settings, train, valid = self.settings, context.train, context.valid
        if not context.n_classes:
            return context
        counts = np.bincount(train.y.astype(int), minlength=context.n_classes)
        given, weights = settings.get("class_weight"), np.ones(context.n_classes)
        if given is not None:
            weights = counts.mean() / counts if isinstance(given, str) else context.class_weights(given)
            train = train.with_class_weights(weights)
        if context.n_classes == 2:  # LightGBM applies these itself, to the training rows only
            weights = weights * [settings.get("neg_bagging_fraction", 1), settings.get("pos_bagging_fraction", 1)]
            weights[1] *= counts[0] / counts[1] if settings.get("is_unbalance") else settings.get("scale_pos_weight", 1)
        if valid and (weights != 1).any():
            valid = valid.with_class_weights(weights)
        return replace(context, train=train, valid=valid)

    def _categorical(self, context: FitContext) -> tuple[list[int], dict[int, np.ndarray]]:
        """The categorical columns, and the levels of those that are numbers and so need codes."""
        given = self.settings.get("categorical_feature")
        if given is None:  # many levels would overfit
            suitable = range(booster.FEW_CATEGORY_LEVELS + 1, FEW_LEVELS + 2)
            return [column for column, size in context.categories.items() if size in suitable], {}
        if isinstance(given, str):
            given = [] if given == "auto" else split_list(given)
        numbers = set(context.columns.positions(given, "categorical_feature")) - context.categories.keys()
        return sorted({*context.categories, *numbers}), find_levels(context.train.x, numbers)

    def space(self, trial: Any) -> dict[str, Any]:
        space = {
            "num_leaves": trial.suggest_int("num_leaves", 6, 128, log=True),
            "min_data_in_leaf": trial.suggest_int("min_data_in_leaf", 3, 120, log=True),
            "feature_fraction": trial.suggest_float("feature_fraction", 0.15, 0.8, step=0.05),
            "bagging_fraction": trial.suggest_float("bagging_fraction", 0.6, 1.0, step=0.05),
            "lambda_l2": trial.suggest_float("lambda_l2", 0.1, 30, log=True),
            "path_smooth": trial.suggest_float("path_smooth", 1, 100, log=True),
            "extra_trees": trial.suggest_categorical("extra_trees", [False, True]),
        }
        if self._uses_goss:  # which samples the rows itself
            del space["bagging_fraction"]
        return space


@cache
def _main_names() -> dict[str, str]:
    import lightgbm

    known = lightgbm.basic._ConfigAliases._get_all_param_aliases()
    return {alias: name for name, aliases in known.items() for alias in aliases}


def _no_such_parameter(name: str) -> str:
    hint = suggestion(name, _main_names().values()) or suggestion(name, _main_names())
    return f"LightGBM has no parameter {name!r}.{hint}"


def _name_columns(parameters: dict[str, Any], context: FitContext) -> list[int]:
    """Rewrite the parameters that refer to the input's columns. Returns the columns that the model must ignore."""
    columns, ignored = context.columns, list[int]()
    for name, default in (PER_COLUMN_DEFAULTS | {"max_bin_by_feature": parameters.get("max_bin", 255)}).items():
        if name in parameters:
            parameters[name] = columns.per_column(parameters[name], name, default)
    if "interaction_constraints" in parameters:
        given = parameters["interaction_constraints"]
        parameters["interaction_constraints"] = columns.groups(given, "interaction_constraints")
    if "monotone_constraints" in parameters:
        given = parameters["monotone_constraints"]
        parameters["monotone_constraints"], ignored = columns.monotone(given, "monotone_constraints")
    return ignored


@stored_as("lightgbm")
@dataclass(frozen=True)
class FittedLightGBM(FittedBooster):
    text: str  # LightGBM's own model format
    n_classes: int
    is_plain_sum: bool  # the prediction is the sum of the trees, through a sigmoid or softmax if there are classes

    def predict(self, x: Any) -> np.ndarray:
        import lightgbm

        model, x = lightgbm.Booster(model_str=self.text), with_codes(x, self.levels)
        if not self.is_plain_sum:
            predictions = np.asarray(model.predict(x, num_iteration=self.rounds))
            return predictions.clip(0, 1) if self.n_classes else predictions  # the objective may be a regression
        # A few trees at a time stay in the processor's cache, which is twice as fast. Each pass reads the rows again.
        rounds = self.rounds or model.current_iteration()
        trees_per_pass = max(TREES_IN_CACHE, x.shape[1] // 2)
        step = max(1, trees_per_pass // model.num_model_per_iteration())
        passes = ((first, min(step, rounds - first)) for first in range(0, rounds, step))
        total: Any = sum(np.asarray(model.predict(x, first, count, raw_score=True)) for first, count in passes)
        return probabilities(total, self.n_classes) if self.n_classes else total
