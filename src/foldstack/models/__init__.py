"""The model families. Each takes its own library's parameters, and imports that library only to fit."""

from foldstack.features.views import View
from foldstack.models.base import FitContext, Fitted, Model
from foldstack.models.catboost import CatBoost
from foldstack.models.gaussian_process import GaussianProcess
from foldstack.models.lightgbm import LightGBM
from foldstack.models.linear import Linear
from foldstack.models.mlp import MLP
from foldstack.models.sklearn import KNN, SVM, AdaBoost, ExtraTrees, GradientBoosting, RandomForest, Tree
from foldstack.models.transformer import Transformer
from foldstack.models.wrappers import Estimator, Function, as_model
from foldstack.models.xgboost import XGBoost

__all__ = [
    "KNN",
    "MLP",
    "SVM",
    "AdaBoost",
    "CatBoost",
    "Estimator",
    "ExtraTrees",
    "Fitted",
    "Function",
    "GaussianProcess",
    "GradientBoosting",
    "FitContext",
    "LightGBM",
    "Linear",
    "Model",
    "RandomForest",
    "Transformer",
    "Tree",
    "View",
    "XGBoost",
    "as_model",
]
