"""LightGBM, through its native interface."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldstack.core.errors import InputError, suggestion
from foldstack.core.libraries import import_library
from foldstack.features.base import FEW_LEVELS
from foldstack.models.base import FitContext, Fitted, FoldSize
from foldstack.models.booster import Booster, BoosterFit
from foldstack.models.links import chances

WIDE = 200  # columns; only past this does skipping zeros pay
TREES_IN_CACHE = 32


class LightGBM(Booster):
    library = "lightgbm"
    promise = 10
    same_with_any_threads = True
    objectives = (("binary", "binary_logloss"), ("multiclass", "multi_logloss"), ("l2", "l2"), ("l1", "l1"))

    def fit(self, lesson: FitContext) -> Fitted:
        lightgbm = import_library(self.library)
        objective, metric = self.objective(lesson)
        parameters = {"objective": objective, "seed": lesson.seed, "verbosity": -1, "bagging_freq": 1}
        parameters |= {"deterministic": True, "force_col_wise": True, "bin_construct_sample_cnt": 30_000}
        parameters |= {"is_enable_sparse": lesson.train.x.shape[1] > WIDE}
        parameters |= (given := _under_main_names(self.library_parameters()))
        parameters |= {"metric": metric, "num_threads": lesson.threads, "num_class": _columns(lesson)}
        categories = [column for column, levels in lesson.categories.items() if 3 < levels <= FEW_LEVELS + 1]
        train, watch = lesson.train, lesson.watch
        data = lightgbm.Dataset(
            train.x, train.y, weight=train.weights, categorical_feature=categories, params=parameters
        )
        booster = lightgbm.Booster(parameters, data)
        if watch:
            booster.add_valid(data.create_valid(watch.x, watch.y, weight=watch.weights, params=parameters), "watch")
        for _ in range(self.max_rounds):
            booster.update()
            if lesson.enough(booster.eval_valid()[0][2] if watch else None, self.patience):
                break
        is_plain_sum = given.keys().isdisjoint({"objective", "boosting", "sigmoid", "reg_sqrt"})
        return _LightGBMFit(booster.model_to_string(), lesson.classes, is_plain_sum, booster.feature_importance("gain"))

    def seconds(self, size: FoldSize) -> float:
        leaves = self.parameters.get("num_leaves", 31)
        size = replace(size, columns=size.columns - int(0.85 * size.rare_columns))  # it bundles them, and skips zeros
        columns = size.columns * self.parameters.get("feature_fraction", 1)
        per_tree = 1e-9 * (size.rows * (35 + 0.9 * columns * np.log2(leaves)) + 9 * size.asked * np.log2(leaves))
        per_tree += 1e-6 * leaves * (6 + 1.6 * columns)
        return float(self.binning_seconds(size) + self.expected_rounds(size) * size.outputs * per_tree)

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
    known = import_library("lightgbm").basic._ConfigAliases._get_all_param_aliases()
    main = {alias: name for name, aliases in known.items() for alias in aliases}
    for name in parameters.keys() - main.keys():
        raise InputError(
            f"LightGBM has no parameter {name!r}.{suggestion(name, main.values()) or suggestion(name, main)}"
        )
    return {main[name]: value for name, value in parameters.items()}


def _columns(lesson: FitContext) -> int:
    return lesson.classes if lesson.classes > 2 else 1


@dataclass
class _LightGBMFit(BoosterFit):
    text: str
    classes: int
    is_plain_sum: bool  # of its trees, under the usual link
    importances: np.ndarray | None

    def predict(self, x: Any) -> np.ndarray:
        booster = import_library("lightgbm").Booster(model_str=self.text)
        if not self.is_plain_sum:
            return np.asarray(booster.predict(x, num_iteration=self.rounds))
        # A few trees at a time stay in the processor's cache, which is twice as fast. Each pass reads the rows again.
        rounds = self.rounds or booster.current_iteration()
        step = max(1, max(TREES_IN_CACHE, x.shape[1] // 2) // booster.num_model_per_iteration())
        passes = ((first, min(step, rounds - first)) for first in range(0, rounds, step))
        scores = np.asarray(sum(booster.predict(x, first, count, raw_score=True) for first, count in passes))
        return chances(scores, self.classes) if self.classes else scores
