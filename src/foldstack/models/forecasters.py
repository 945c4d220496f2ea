"""The families for forecasts. Each is skipped when the data is none."""

import numpy as np

from foldstack.features.baselines import Baseline, Method
from foldstack.features.views import View
from foldstack.models.base import FitContext, FitResult, Model
from foldstack.models.lightgbm import LightGBM
from foldstack.models.targets import Constant


class LocalForecaster(Model):
    """A method that forecasts each series from its own past. It is its baseline, and learns nothing on top."""

    view = View.PLAIN
    library = "numpy"
    forecasts_only = True

    def __init__(self) -> None:
        super().__init__()

    def fit(self, context: FitContext) -> FitResult:
        return FitResult(Constant(np.zeros(1)))


class SeasonalNaive(LocalForecaster):
    """The value a year earlier, or else a week or a day earlier, or else the last one."""

    baseline = Baseline(Method.SEASONAL_NAIVE)


class ExponentialSmoothing(LocalForecaster):
    """Seasonal indices and Holt's damped trend, with the smoothing parameters that suit each series."""

    baseline = Baseline(Method.SMOOTHING)


class GlobalBooster(LightGBM):
    """One `LightGBM` for all series, which takes the same arguments. It corrects `ExponentialSmoothing`."""

    baseline = Baseline(Method.SMOOTHING)
    forecasts_only = True
