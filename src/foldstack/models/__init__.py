"""The model families. Each takes its own library's parameters, and imports that library only to fit."""

from foldstack.features.views import View
from foldstack.models.cat_boost import CatBoost
from foldstack.models.classic import KNN, SVM, AdaBoost, ExtraTrees, GradientBoosting, RandomForest, Tree
from foldstack.models.gaussian_process import GaussianProcess
from foldstack.models.light_gbm import LightGBM
from foldstack.models.linear import Linear
from foldstack.models.mlp import MLP
from foldstack.models.protocol import Fitted, Lesson, Model
from foldstack.models.transformer import Transformer
from foldstack.models.wrappers import Estimator, Function, as_model
from foldstack.models.xg_boost import XGBoost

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
    "Lesson",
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
