"""LightGBM, through its native interface."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from foldstack.core.errors import InputError, suggestion
from foldstack.core.serialization import stored_as
from foldstack.features.preprocessing import FEW_LEVELS
from foldstack.features.views import View
from foldstack.metrics.losses import Loss
from foldstack.models.base import DEFAULT, EarlyStopping, FitContext, FitResult, given_arguments, probabilities
from foldstack.models.booster import Booster, FittedBooster, Objective

MIN_SPARSE_COLUMNS = 200  # only past this many does skipping zeros pay
TREES_IN_CACHE = 32


class LightGBM(Booster):
    """Gradient-boosted trees from LightGBM. Early stopping chooses the number of rounds.

    Args:
        view: The form of the features; `View.ENCODED` by default.
        learning_rate: The shrinkage of each tree; 0.1 by default.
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
        **parameters: Any other parameter of LightGBM, under any of its names.
    """

    library = "lightgbm"
    objectives = {
        "binary": Objective("binary", "binary_logloss"),
        "multiclass": Objective("multiclass", "multi_logloss"),
        Loss.SQUARED: Objective("l2", "l2"),
        Loss.ABSOLUTE: Objective("l1", "l1"),
    }

    def __init__(
        self,
        view: View | str | None = None,
        *,
        learning_rate: float = DEFAULT,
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
        **parameters: Any,
    ) -> None:
        super().__init__(**given_arguments(locals()))

    def fit(self, context: FitContext) -> FitResult:
        import lightgbm

        train, valid = context.train, context.valid
        objective = self.default_objective(context)
        defaults = {
            "objective": objective.name,
            "seed": context.seed,
            "verbosity": -1,
            "bagging_freq": 1,  # without it, bagging_fraction does nothing
            "deterministic": True,
            "force_col_wise": True,
            "bin_construct_sample_cnt": 30_000,
            "is_enable_sparse": train.x.shape[1] > MIN_SPARSE_COLUMNS,
        }
        given = _under_main_names(self.library_parameters())
        trees_per_round = context.n_classes if context.n_classes > 2 else 1
        fixed = {"metric": objective.metric, "num_threads": context.threads, "num_class": trees_per_round}
        parameters = defaults | given | fixed

        categorical = [column for column, levels in context.categories.items() if 3 < levels <= FEW_LEVELS + 1]
        data = lightgbm.Dataset(
            train.x, train.y, weight=train.weights, categorical_feature=categorical, params=parameters
        )
        booster = lightgbm.Booster(parameters, data)
        if valid:
            booster.add_valid(data.create_valid(valid.x, valid.y, weight=valid.weights, params=parameters), "valid")
        stopping = EarlyStopping(context, self.patience)
        for _ in range(self.max_rounds):
            booster.update()
            if stopping.should_stop(booster.eval_valid()[0][2] if valid else None):
                break
        is_plain_sum = given.keys().isdisjoint({"objective", "boosting", "sigmoid", "reg_sqrt"})
        fitted = FittedLightGBM(booster.model_to_string(), context.n_classes, is_plain_sum)
        return FitResult(fitted, stopping, booster.feature_importance("gain"))

    def space(self, trial: Any) -> dict[str, Any]:
        return {
            "num_leaves": trial.suggest_int("num_leaves", 6, 128, log=True),
            "min_data_in_leaf": trial.suggest_int("min_data_in_leaf", 3, 120, log=True),
            "feature_fraction": trial.suggest_float("feature_fraction", 0.15, 0.8, step=0.05),
            "bagging_fraction": trial.suggest_float("bagging_fraction", 0.6, 1.0, step=0.05),
            "lambda_l2": trial.suggest_float("lambda_l2", 0.1, 30, log=True),
            "path_smooth": trial.suggest_float("path_smooth", 1, 100, log=True),
            "extra_trees": trial.suggest_categorical("extra_trees", [False, True]),
        }


def _under_main_names(parameters: dict[str, Any]) -> dict[str, Any]:
    """LightGBM would pass over a misspelt name, and prefer our defaults to an alias, without a word."""
    import lightgbm

    known = lightgbm.basic._ConfigAliases._get_all_param_aliases()
    main = {alias: name for name, aliases in known.items() for alias in aliases}
    for name in parameters.keys() - main.keys():
        hint = suggestion(name, main.values()) or suggestion(name, main)
        raise InputError(f"LightGBM has no parameter {name!r}.{hint}")
    return {main[name]: value for name, value in parameters.items()}


@stored_as("lightgbm")
@dataclass(frozen=True)
class FittedLightGBM(FittedBooster):
    text: str  # LightGBM's own model format
    n_classes: int
    is_plain_sum: bool  # the prediction is the sum of the trees, through a sigmoid or softmax if there are classes

    def predict(self, x: Any) -> np.ndarray:
        import lightgbm

        booster = lightgbm.Booster(model_str=self.text)
        if not self.is_plain_sum:
            return np.asarray(booster.predict(x, num_iteration=self.rounds))
        # A few trees at a time stay in the processor's cache, which is twice as fast. Each pass reads the rows again.
        rounds = self.rounds or booster.current_iteration()
        trees_per_pass = max(TREES_IN_CACHE, x.shape[1] // 2)
        step = max(1, trees_per_pass // booster.num_model_per_iteration())
        passes = ((first, min(step, rounds - first)) for first in range(0, rounds, step))
        total: Any = sum(np.asarray(booster.predict(x, first, count, raw_score=True)) for first, count in passes)
        return probabilities(total, self.n_classes) if self.n_classes else total
