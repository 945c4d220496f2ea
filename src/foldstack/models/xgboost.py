"""XGBoost, through its native interface."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from foldstack.core.errors import InputError
from foldstack.core.serialization import stored_as
from foldstack.features.views import View
from foldstack.metrics.losses import Loss
from foldstack.models.base import DEFAULT, EarlyStopping, FitContext, FitResult, given_arguments
from foldstack.models.booster import Booster, FittedBooster, Objective


class XGBoost(Booster):
    """Gradient-boosted trees from XGBoost. Early stopping chooses the number of rounds.

    Args:
        view: The form of the features; `View.ENCODED` by default.
        learning_rate: The shrinkage of each tree; 0.1 by default.
        n_estimators: An upper limit on the rounds.
        max_depth: The greatest depth of a tree.
        min_child_weight: The least sum of Hessians in a leaf.
        colsample_bytree: The share of columns that a tree sees.
        subsample: The share of rows that a tree sees.
        reg_lambda: The L2 penalty on leaf values.
        **parameters: Any other parameter of XGBoost, under any of its names.
    """

    library = "xgboost"
    uses_gpu = True
    objectives = {
        "binary": Objective("binary:logistic", "logloss"),
        "multiclass": Objective("multi:softprob", "mlogloss"),
        Loss.SQUARED: Objective("reg:squarederror", "rmse"),
        Loss.ABSOLUTE: Objective("reg:absoluteerror", "mae"),
    }

    def __init__(
        self,
        view: View | str | None = None,
        *,
        learning_rate: float = DEFAULT,
        n_estimators: int = DEFAULT,
        max_depth: int = DEFAULT,
        min_child_weight: float = DEFAULT,
        colsample_bytree: float = DEFAULT,
        subsample: float = DEFAULT,
        reg_lambda: float = DEFAULT,
        **parameters: Any,
    ) -> None:
        super().__init__(**given_arguments(locals()))

    def fit(self, context: FitContext) -> FitResult:
        import xgboost

        if context.device != "cpu" and not xgboost.build_info()["USE_CUDA"]:
            raise InputError("This XGBoost has no GPU support. Run: pip uninstall xgboost-cpu && pip install xgboost")
        objective = self.default_objective(context)
        defaults = {"objective": objective.name, "seed": context.seed, "max_bin": 256}
        fixed = {"eval_metric": objective.metric, "nthread": context.threads, "device": context.device}
        if context.n_classes > 2:
            fixed["num_class"] = context.n_classes
        parameters = defaults | self.library_parameters() | fixed

        train, valid = context.train, context.valid
        matrices: list[xgboost.DMatrix] = [
            xgboost.QuantileDMatrix(
                train.x, train.y, weight=train.weights, max_bin=parameters["max_bin"], nthread=context.threads
            )
        ]
        if valid:
            matrices.append(xgboost.DMatrix(valid.x, valid.y, weight=valid.weights, nthread=context.threads))
        booster = xgboost.Booster(parameters, matrices)
        stopping = EarlyStopping(context, self.patience)
        for iteration in range(self.max_rounds):
            booster.update(matrices[0], iteration)
            loss = float(booster.eval(matrices[1]).rpartition(":")[2]) if valid else None
            if stopping.should_stop(loss):
                break
        booster.set_param({"device": "cpu"})
        importances = np.zeros(train.x.shape[1])
        for name, gain in booster.get_score(importance_type="total_gain").items():
            importances[int(name.removeprefix("f"))] = gain
        return FitResult(FittedXGBoost(bytes(booster.save_raw("ubj"))), stopping, importances)

    def space(self, trial: Any) -> dict[str, Any]:
        return {
            "max_depth": trial.suggest_int("max_depth", 3, 10),
            "min_child_weight": trial.suggest_float("min_child_weight", 0.5, 30, log=True),
            "colsample_bytree": trial.suggest_float("colsample_bytree", 0.2, 0.9, step=0.05),
            "subsample": trial.suggest_float("subsample", 0.6, 1.0, step=0.05),
            "reg_lambda": trial.suggest_float("reg_lambda", 0.3, 30, log=True),
        }


@stored_as("xgboost")
@dataclass(frozen=True)
class FittedXGBoost(FittedBooster):
    ubj: bytes  # XGBoost's own model format

    def predict(self, x: Any) -> np.ndarray:
        import xgboost

        booster = xgboost.Booster(model_file=bytearray(self.ubj))
        return np.asarray(booster.inplace_predict(x, iteration_range=(0, self.rounds)))
