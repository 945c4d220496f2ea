"""CatBoost, through its native interface."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from foldstack.core.errors import ModelSkipped
from foldstack.models.base import FitContext, Fitted, FoldSize
from foldstack.models.booster import Booster, BoosterFit


class CatBoost(Booster):
    library = "catboost"
    uses_gpu = True
    promise = 6
    same_with_any_threads = True
    objectives = ("Logloss", "MultiClass", "RMSE", "MAE")
    fastest_rate = 0.4

    def fit(self, lesson: FitContext) -> Fitted:
        import catboost

        objective, on_gpu = self.objective(lesson), lesson.device != "cpu"
        parameters = {"loss_function": objective, "random_seed": lesson.seed} | self.library_parameters()
        parameters |= {"eval_metric": objective, "iterations": lesson.steps or self.max_rounds, "use_best_model": False}
        parameters |= {"thread_count": lesson.threads, "allow_writing_files": False, "logging_level": "Silent"}
        if on_gpu:  # which has no column sampling and takes no callbacks
            parameters = {name: value for name, value in parameters.items() if name != "rsm"} | {"task_type": "GPU"}
            parameters |= {"early_stopping_rounds": int(self.patience), "devices": lesson.device.partition(":")[2]}
        categories = [column for column, levels in lesson.categories.items() if levels > 3]
        train, *watched = (
            catboost.Pool(_with_codes(part.x, categories), part.y, categories, weight=part.weights, thread_count=1)
            for part in (lesson.train, lesson.watch)
            if part
        )
        booster = catboost.CatBoost(parameters)
        callbacks = None if on_gpu else [_CatBoostWatcher(lesson, self.patience)]
        try:
            booster.fit(train, eval_set=watched or None, callbacks=callbacks)
        except catboost.CatBoostError as fault:
            if "either constant or ignored" in str(fault):
                raise ModelSkipped("no feature varies in a fold's training rows") from None
            raise
        if on_gpu:
            lesson.curve, lesson.taken = (
                booster.evals_result_.get("validation", {}).get(objective, []),
                booster.tree_count_,
            )
        importances = booster.get_feature_importance(type="PredictionValuesChange", thread_count=1)
        return _CatBoostFit(booster, categories, lesson.classes, np.nan_to_num(importances))

    def expected_rounds(self, size: FoldSize) -> float:
        return min(self.max_rounds, 2 * super().expected_rounds(size))

    def seconds(self, size: FoldSize) -> float:
        depth, columns = self.parameters.get("depth", 6), size.columns * self.parameters.get("rsm", 1)
        per_round = 1e-9 * size.rows * (90 + 1.5 * columns * depth) / size.outputs**0.4
        per_round += 2**depth * columns * (4e-7 if size.outputs == 1 else 1.5e-6)
        return float(0.1 + self.binning_seconds(size) + self.expected_rounds(size) * size.outputs * per_round)

    def space(self, trial: Any) -> dict[str, Any]:
        return {
            "depth": trial.suggest_int("depth", 4, 8),
            "l2_leaf_reg": trial.suggest_float("l2_leaf_reg", 1, 20, log=True),
            "random_strength": trial.suggest_float("random_strength", 0.1, 3, log=True),
            "rsm": trial.suggest_float("rsm", 0.2, 0.8, step=0.1),
        }


def _with_codes(x: Any, categories: list[int]) -> Any:
    """CatBoost takes no floats in a categorical column."""
    return pd.DataFrame(x).astype(dict.fromkeys(categories, np.int32)) if categories else x


@dataclass
class _CatBoostWatcher:
    lesson: FitContext
    patience: float

    def after_iteration(self, info: Any) -> bool:
        curves = info.metrics.get("validation")
        return not self.lesson.enough(next(iter(curves.values()))[-1] if curves else None, self.patience)


@dataclass
class _CatBoostFit(BoosterFit):
    booster: Any
    categories: list[int]
    classes: int
    importances: np.ndarray | None

    def predict(self, x: Any) -> np.ndarray:
        logged = str(self.booster.get_param("loss_function")).startswith(("Poisson", "Tweedie"))
        kind = "Probability" if self.classes else "Exponent" if logged else "RawFormulaVal"
        found = self.booster.predict(_with_codes(x, self.categories), kind, ntree_end=self.rounds, thread_count=1)
        return np.asarray(found[:, 1] if self.classes == 2 else found)
