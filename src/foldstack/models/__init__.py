"""The model families. Each takes its own library's parameters, and imports that library only when it must."""

from typing import TYPE_CHECKING

from foldstack.core.errors import InputError, ModelSkipped
from foldstack.features.views import View
from foldstack.models.base import EarlyStopping, FitContext, FitResult, Fitted, FoldSize, Model
from foldstack.models.catboost import CatBoost
from foldstack.models.conversion import HOW_TO_UPGRADE, as_model
from foldstack.models.forecasters import ExponentialSmoothing, GlobalBooster, SeasonalNaive
from foldstack.models.gaussian_process import GaussianProcess
from foldstack.models.lightgbm import LightGBM
from foldstack.models.linear import Linear
from foldstack.models.local_gaussian_process import LocalGaussianProcess
from foldstack.models.mlp import MLP
from foldstack.models.sklearn import KNN, SVM, AdaBoost, ExtraTrees, GradientBoosting, RandomForest, Tree
from foldstack.models.transformer import Transformer
from foldstack.models.wrappers import Estimator, Function
from foldstack.models.xgboost import XGBoost

__all__ = [
    "KNN",
    "MLP",
    "SVM",
    "AdaBoost",
    "CatBoost",
    "EarlyStopping",
    "Estimator",
    "ExponentialSmoothing",
    "ExtraTrees",
    "FitContext",
    "FitResult",
    "Fitted",
    "FoldSize",
    "Function",
    "GaussianProcess",
    "GlobalBooster",
    "GradientBoosting",
    "LightGBM",
    "Linear",
    "LocalGaussianProcess",
    "Model",
    "ModelSkipped",
    "RandomForest",
    "SeasonalNaive",
    "Transformer",
    "Tree",
    "View",
    "XGBoost",
    "as_model",
]


if not TYPE_CHECKING:  # where it would make every misspelt name look right

    def __getattr__(name: str) -> None:
        if name == "Lesson":
            raise InputError(f"foldstack.models.Lesson is now FitContext. {HOW_TO_UPGRADE}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
