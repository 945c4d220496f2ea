"""XGBoost, through its native interface."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from foldstack.core.errors import InputError
from foldstack.models.base import FitContext, Fitted, FoldSize
from foldstack.models.booster import Booster, BoosterFit


class XGBoost(Booster):
    library = "xgboost"
    uses_gpu = True
    promise = 4
    objectives = (
        ("binary:logistic", "logloss"),
        ("multi:softprob", "mlogloss"),
        ("reg:squarederror", "rmse"),
        ("reg:absoluteerror", "mae"),
    )

    def fit(self, lesson: FitContext) -> Fitted:
        import xgboost

        if lesson.device != "cpu" and not xgboost.build_info()["USE_CUDA"]:
            raise InputError("This XGBoost has no GPU support. Run: pip uninstall xgboost-cpu && pip install xgboost")
        objective, metric = self.objective(lesson)
        parameters = {"objective": objective, "seed": lesson.seed, "max_bin": 256} | self.library_parameters()
        parameters |= {"eval_metric": metric, "nthread": lesson.threads, "device": lesson.device}
        parameters |= {"num_class": lesson.classes} if lesson.classes > 2 else {}
        train, watch = lesson.train, lesson.watch
        binning = {"max_bin": parameters["max_bin"], "nthread": lesson.threads}
        data = xgboost.QuantileDMatrix(train.x, train.y, weight=train.weights, **binning)
        watched = [xgboost.DMatrix(watch.x, watch.y, weight=watch.weights, nthread=lesson.threads)] if watch else []
        booster = xgboost.Booster(parameters, [data, *watched])
        for step in range(self.max_rounds):
            booster.update(data, step)
            loss = float(booster.eval(watched[0]).rpartition(":")[2]) if watch else None
            if lesson.enough(loss, self.patience):
                break
        booster.set_param({"device": "cpu"})
        importances = np.zeros(train.x.shape[1])
        for name, gain in booster.get_score(importance_type="total_gain").items():
            importances[int(name[1:])] = gain
        return _XGBoostFit(bytes(booster.save_raw()), importances)

    def seconds(self, size: FoldSize) -> float:
        depth = self.parameters.get("max_depth", 6) or 8
        columns = size.columns * self.parameters.get("colsample_bytree", 1)
        per_tree = 1e-9 * (size.rows * (50 + 0.5 * size.columns * depth) + 4 * size.asked * depth)
        per_tree += 1e-6 * min(2**depth, size.rows / 100) * (4 + 2 * columns)
        return float(self.binning_seconds(size) + self.expected_rounds(size) * size.outputs * per_tree)

    def space(self, trial: Any) -> dict[str, Any]:
        return {
            "max_depth": trial.suggest_int("max_depth", 3, 10),
            "min_child_weight": trial.suggest_float("min_child_weight", 0.5, 30, log=True),
            "colsample_bytree": trial.suggest_float("colsample_bytree", 0.2, 0.9, step=0.05),
            "subsample": trial.suggest_float("subsample", 0.6, 1.0, step=0.05),
            "reg_lambda": trial.suggest_float("reg_lambda", 0.3, 30, log=True),
        }


@dataclass
class _XGBoostFit(BoosterFit):
    raw: bytes
    importances: np.ndarray | None

    def predict(self, x: Any) -> np.ndarray:
        import xgboost

        booster = xgboost.Booster(model_file=bytearray(self.raw))
        return np.asarray(booster.inplace_predict(x, iteration_range=(0, self.rounds)))
