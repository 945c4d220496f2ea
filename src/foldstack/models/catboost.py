"""CatBoost, through its native interface."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from foldstack.core.errors import ModelSkipped
from foldstack.core.serialization import stored_as
from foldstack.features.views import View
from foldstack.metrics.losses import Loss
from foldstack.models.base import DEFAULT, EarlyStopping, FitContext, FitResult, LabelledRows, given_arguments
from foldstack.models.booster import Booster, FittedBooster, Objective


class CatBoost(Booster):
    """Gradient-boosted symmetric trees from CatBoost. Early stopping chooses the number of rounds.

    Args:
        view: The form of the features; `View.ENCODED` by default. With `View.PLAIN` CatBoost encodes categories itself.
        learning_rate: The shrinkage of each tree; 0.1 by default.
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
        **parameters: Any other parameter of CatBoost, under any of its names.
    """

    library = "catboost"
    uses_gpu = True
    objectives = {
        "binary": Objective("Logloss", "Logloss"),
        "multiclass": Objective("MultiClass", "MultiClass"),
        Loss.SQUARED: Objective("RMSE", "RMSE"),
        Loss.ABSOLUTE: Objective("MAE", "MAE"),
    }

    def __init__(
        self,
        view: View | str | None = None,
        *,
        learning_rate: float = DEFAULT,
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

    def fit(self, context: FitContext) -> FitResult:
        import catboost

        objective, on_gpu = self.default_objective(context), context.device != "cpu"
        defaults = {"loss_function": objective.name, "random_seed": context.seed}
        fixed = {
            "eval_metric": objective.metric,
            "iterations": context.iterations or self.max_rounds,
            "use_best_model": False,
            "thread_count": context.threads,
            "allow_writing_files": False,
            "logging_level": "Silent",
        }
        parameters = defaults | self.library_parameters() | fixed
        if on_gpu:  # which has no column sampling and takes no callbacks
            parameters.pop("rsm", None)
            parameters["task_type"] = "GPU"
            parameters["devices"] = context.device.partition(":")[2]
            parameters["early_stopping_rounds"] = int(self.patience)
        categorical = [column for column, levels in context.categories.items() if levels > 3]

        def pool(rows: LabelledRows) -> Any:
            x = _with_integer_codes(rows.x, categorical)
            return catboost.Pool(x, rows.y, categorical, weight=rows.weights, thread_count=1)

        booster, stopping = catboost.CatBoost(parameters), EarlyStopping(context, self.patience)
        try:
            booster.fit(
                pool(context.train),
                eval_set=pool(context.valid) if context.valid else None,
                callbacks=None if on_gpu else [_StoppingCallback(stopping)],
            )
        except catboost.CatBoostError as error:
            if "either constant or ignored" in str(error):
                raise ModelSkipped("no feature varies in a fold's training rows") from None
            raise
        if on_gpu:
            stopping.curve = booster.evals_result_.get("validation", {}).get(objective.metric, [])
            stopping.iterations = booster.tree_count_
        importances = booster.get_feature_importance(type="PredictionValuesChange", thread_count=1)
        fitted = FittedCatBoost.of(booster, categorical, context.n_classes)
        return FitResult(fitted, stopping, np.nan_to_num(importances))

    def space(self, trial: Any) -> dict[str, Any]:
        return {
            "depth": trial.suggest_int("depth", 4, 8),
            "l2_leaf_reg": trial.suggest_float("l2_leaf_reg", 1, 20, log=True),
            "random_strength": trial.suggest_float("random_strength", 0.1, 3, log=True),
            "rsm": trial.suggest_float("rsm", 0.2, 0.8, step=0.1),
        }


def _with_integer_codes(x: Any, categorical: list[int]) -> Any:
    """CatBoost takes no floats in a categorical column."""
    return pd.DataFrame(x).astype(dict.fromkeys(categorical, np.int32)) if categorical else x


@dataclass
class _StoppingCallback:
    stopping: EarlyStopping

    def after_iteration(self, info: Any) -> bool:
        """Returns whether to go on."""
        curves = info.metrics.get("validation")
        return not self.stopping.should_stop(next(iter(curves.values()))[-1] if curves else None)


@stored_as("catboost")
@dataclass(frozen=True)
class FittedCatBoost(FittedBooster):
    cbm: bytes  # CatBoost's own model format
    categorical: list[int]  # columns
    prediction_type: str

    @classmethod
    def of(cls, booster: Any, categorical: list[int], n_classes: int) -> "FittedCatBoost":
        if n_classes:
            prediction_type = "Probability"
        elif str(booster.get_param("loss_function")).startswith(("Poisson", "Tweedie")):
            prediction_type = "Exponent"
        else:
            prediction_type = "RawFormulaVal"
        with TemporaryDirectory() as folder:
            path = Path(folder, "model.cbm")
            booster.save_model(str(path))
            return cls(path.read_bytes(), categorical, prediction_type)

    def predict(self, x: Any) -> np.ndarray:
        import catboost

        booster = catboost.CatBoost().load_model(blob=self.cbm)
        x = _with_integer_codes(x, self.categorical)
        predictions = np.asarray(booster.predict(x, self.prediction_type, ntree_end=self.rounds, thread_count=1))
        return predictions[:, 1] if predictions.shape[1:] == (2,) else predictions
