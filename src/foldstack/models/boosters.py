"""LightGBM, XGBoost and CatBoost, through their native interfaces."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from foldstack.core.errors import InputError, Unsuited, suggestion
from foldstack.core.libraries import import_library
from foldstack.models.protocol import Fitted, Lesson, Model, Size, rounded
from foldstack.scoring.losses import Loss

MAX_ROUNDS = 20_000
ROUND_NAMES = ("n_estimators", "num_boost_round", "num_iterations", "num_round", "num_rounds", "iterations")
FEW_LEVELS = 33


class Booster(Model):
    is_booster = True
    learns_in_steps = True
    has_short_steps = True
    objectives: ClassVar[tuple[Any, Any, Any, Any]]  # binary, multiclass, squared, absolute
    fastest_rate: ClassVar[float] = 0.3

    @property
    def rate(self) -> float:
        return float(self.parameters.get("learning_rate", self.parameters.get("eta", 0.1)))

    @property
    def patience(self) -> float:
        return float(self.parameters.get("early_stopping_rounds") or 6 + 1.6 / self.rate)

    @property
    def max_rounds(self) -> int:
        return int(next((self.parameters[name] for name in ROUND_NAMES if name in self.parameters), MAX_ROUNDS))

    def library_parameters(self) -> dict[str, Any]:
        ours = {*ROUND_NAMES, "early_stopping_rounds", "eta"}
        return {name: value for name, value in self.parameters.items() if name not in ours} | {
            "learning_rate": self.rate
        }

    def objective(self, lesson: Lesson) -> Any:
        return self.objectives[int(lesson.classes > 2) if lesson.classes else 2 + (lesson.loss is Loss.ABSOLUTE)]

    def promise_on(self, size: Size) -> float:
        """It costs a tree per class, so with many classes a second buys less of it."""
        return float(self.promise / size.outputs**0.2)

    def expected_rounds(self, size: Size) -> float:
        """More rows support more rounds, and so do small trees and features that leave more to be learned."""
        leaves = self.parameters.get("num_leaves") or 2 ** (self.parameters.get("max_depth") or 5)
        distance = (5 + 0.25 * size.rows ** (1 / 3)) * (32 / leaves) ** 0.7 * (1 if self.view.is_encoded else 1.4)
        return float(min(self.max_rounds, self.patience + distance / self.rate))

    def predicting(self, size: Size) -> float:
        """A test set larger than train can take as long as the fit did."""
        return super().predicting(size) + 0.45 * max(0, size.asked / size.rows - 0.8)

    def binning_seconds(self, size: Size) -> float:
        return size.columns * (7e-8 * size.rows + 6e-4)

    def with_effort(self, effort: float) -> Self:
        rate = min(max(self.rate / effort, min(self.rate, 0.008)), max(self.rate, self.fastest_rate))
        return self if rate == self.rate else self.changed(learning_rate=rounded(rate))


class LightGBM(Booster):
    library = "lightgbm"
    promise = 10
    same_with_any_threads = True
    objectives = (("binary", "binary_logloss"), ("multiclass", "multi_logloss"), ("l2", "l2"), ("l1", "l1"))

    def fit(self, lesson: Lesson) -> Fitted:
        lightgbm = import_library(self.library)
        objective, metric = self.objective(lesson)
        parameters = {"objective": objective, "seed": lesson.seed, "verbosity": -1, "bagging_freq": 1}
        parameters |= {"deterministic": True, "force_col_wise": True, "bin_construct_sample_cnt": 30_000}
        parameters |= _under_main_names(self.library_parameters())
        parameters |= {"metric": metric, "num_threads": lesson.threads, "num_class": _columns(lesson)}
        categories = [column for column, levels in lesson.categories.items() if 3 < levels <= FEW_LEVELS]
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
        return _LightGBMFit(booster.model_to_string(), booster.feature_importance("gain"))

    def seconds(self, size: Size) -> float:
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


def _columns(lesson: Lesson) -> int:
    return lesson.classes if lesson.classes > 2 else 1


@dataclass
class _LightGBMFit(Fitted):
    text: str
    importances: np.ndarray | None
    rounds: int | None = None

    def keep(self, steps: int) -> None:
        self.rounds = steps

    def predict(self, x: Any) -> np.ndarray:
        booster = import_library("lightgbm").Booster(model_str=self.text)
        return np.asarray(booster.predict(x, num_iteration=self.rounds))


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

    def fit(self, lesson: Lesson) -> Fitted:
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

    def seconds(self, size: Size) -> float:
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
class _XGBoostFit(Fitted):
    raw: bytes
    importances: np.ndarray | None
    rounds: int = 0

    def keep(self, steps: int) -> None:
        self.rounds = steps

    def predict(self, x: Any) -> np.ndarray:
        import xgboost

        booster = xgboost.Booster(model_file=bytearray(self.raw))
        return np.asarray(booster.inplace_predict(x, iteration_range=(0, self.rounds)))


class CatBoost(Booster):
    library = "catboost"
    uses_gpu = True
    promise = 6
    same_with_any_threads = True
    objectives = ("Logloss", "MultiClass", "RMSE", "MAE")
    fastest_rate = 0.4

    def fit(self, lesson: Lesson) -> Fitted:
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
                raise Unsuited("no feature varies in a fold's training rows") from None
            raise
        if on_gpu:
            lesson.curve, lesson.taken = (
                booster.evals_result_.get("validation", {}).get(objective, []),
                booster.tree_count_,
            )
        importances = booster.get_feature_importance(type="PredictionValuesChange", thread_count=1)
        return _CatBoostFit(booster, categories, lesson.classes, np.nan_to_num(importances))

    def expected_rounds(self, size: Size) -> float:
        return min(self.max_rounds, 2 * super().expected_rounds(size))

    def seconds(self, size: Size) -> float:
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
    lesson: Lesson
    patience: float

    def after_iteration(self, info: Any) -> bool:
        curves = info.metrics.get("validation")
        return not self.lesson.enough(next(iter(curves.values()))[-1] if curves else None, self.patience)


@dataclass
class _CatBoostFit(Fitted):
    booster: Any
    categories: list[int]
    classes: int
    importances: np.ndarray | None
    rounds: int = 0

    def keep(self, steps: int) -> None:
        self.rounds = steps

    def predict(self, x: Any) -> np.ndarray:
        logged = str(self.booster.get_param("loss_function")).startswith(("Poisson", "Tweedie"))
        kind = "Probability" if self.classes else "Exponent" if logged else "RawFormulaVal"
        found = self.booster.predict(_with_codes(x, self.categories), kind, ntree_end=self.rounds, thread_count=1)
        return np.asarray(found[:, 1] if self.classes == 2 else found)
