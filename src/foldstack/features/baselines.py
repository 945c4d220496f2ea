"""Baselines: a model learns only what they leave unexplained, since trees cannot extrapolate a level or a trend."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from typing import Any

import numpy as np

from foldstack.core.errors import InputError
from foldstack.core.serialization import stored_as
from foldstack.features.dataset import Dataset
from foldstack.features.generators.base import FeatureGenerator, Generated, TrainingFold
from foldstack.features.views import View
from foldstack.forecasting.history import first_known
from foldstack.forecasting.shocks import chance_bias, find_shocks, training_weights
from foldstack.metrics.losses import Loss

MIN_NEW_SERIES_SHARE = 0.01  # of test's rows; with fewer, the first row of each series is only noise to learn from


@stored_as("baseline_method")
class Method(StrEnum):
    AUTO = "auto"  # FORECAST if the data is one and that beats the mean, else NONE
    NONE = "none"
    FORECAST = "forecast"
    SEASONAL_NAIVE = "seasonal_naive"
    SMOOTHING = "smoothing"
    FUNCTION = "function"  # the `BaselineFunction` among the model's generators
    MODEL = "model"  # the predictions of a model that it builds on


@stored_as("baseline")
@dataclass(frozen=True)
class Baseline:
    """What a model learns the difference from. `model` names the other model, for `Method.MODEL`."""

    method: Method
    model: str | None = None

    @property
    def is_named(self) -> bool:
        return self.method not in (Method.AUTO, Method.NONE)


AUTO_BASELINE, NO_BASELINE = Baseline(Method.AUTO), Baseline(Method.NONE)


@dataclass(frozen=True)
class BaselineValues:
    """For every row of the dataset, on the scale of the metric's transform. A model learns (y - offsets) / scales."""

    offsets: np.ndarray  # a column per target
    scales: np.ndarray  # about 1; above it for a large series
    is_learnable: np.ndarray
    shocks: np.ndarray  # taken off what it learns; 0 outside the training rows
    weights: np.ndarray  # a number per row; 1 outside the training rows

    @classmethod
    def of(cls, offsets: np.ndarray, scales: np.ndarray, is_learnable: np.ndarray) -> "BaselineValues":
        return cls(offsets, scales, is_learnable, np.zeros_like(offsets), np.ones(len(offsets)))

    def residuals(self, y: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.asarray((y - self.offsets[rows]) / self.scales[rows] - self.shocks[rows])

    def reweighted(self, weights: np.ndarray | None, rows: np.ndarray, loss: Loss) -> np.ndarray | None:
        """With these weights, the loss of the residuals is that of the target, apart from `self.weights`."""
        factors = self.weights[rows] * (self.scales[rows] ** (2 if loss is Loss.SQUARED else 1)).mean(axis=1)
        if (factors == 1).all():
            return weights
        return np.asarray(factors / factors.mean() * (1 if weights is None else weights))

    def restore(self, predictions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.offsets[rows] + self.scales[rows] * predictions)


class BaselineFunction(FeatureGenerator):
    """The competitor's `function(rows)` or `function(rows, history)`. It travels with the generators, and adds none."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def is_used(self, data: Dataset, view: View) -> bool:
        return False

    def fit_transform(self, fold: TrainingFold) -> list[Generated]:
        return []

    def values(self, fold: TrainingFold) -> np.ndarray:
        data, target_count = fold.data, fold.y.shape[1]
        assert data.frame is not None
        parameters = inspect.signature(self.function).parameters.values()
        if sum(parameter.default is parameter.empty for parameter in parameters) < 2:
            results = [self.function(data.frame.copy())]
        elif data.timeline is None:
            raise InputError("The baseline takes a history, but the data is no forecast. Let it take only the rows.")
        else:
            histories = (fold.history(column, is_transformed=False) for column in range(target_count))
            results = [self.function(data.frame.copy(), history) for history in histories]
        fault = "The baseline must return a number for each row and target, in the target's own units."
        try:
            values = np.column_stack([_in_row_order(result) for result in results]).astype(float)
        except (TypeError, ValueError):
            raise InputError(fault) from None
        if values.shape != (data.row_count, target_count):
            raise InputError(fault)
        return data.transform.forward(np.where(np.isfinite(values), values, np.nan))


def check_baseline(data: Dataset, baseline: Baseline) -> None:
    """Refuse one that the data cannot have."""
    if not baseline.is_named:
        return
    if data.target.is_classification:
        raise InputError("baseline needs a numeric target. Give it as a feature instead, with features= or stack_on=.")
    if data.timeline is None and baseline.method not in (Method.FUNCTION, Method.MODEL):
        raise InputError(f"the baseline {baseline.method} needs a forecast. Give a function of the rows instead.")


def fit_baseline(fold: TrainingFold, baseline: Baseline) -> Baseline:
    """Settles `Method.AUTO`."""
    if baseline.method is not Method.AUTO:
        return baseline
    if fold.data.timeline is None:
        return NO_BASELINE
    forecasts = _forecasts(fold)
    y = fold.data.transform.forward(fold.y)[forecasts["has_history"][fold.rows]]
    offsets = forecasts[Method.FORECAST][fold.rows][forecasts["has_history"][fold.rows]]
    is_useful = len(y) and (_spreads(y - offsets) < _spreads(y)).any()
    return Baseline(Method.FORECAST) if is_useful else NO_BASELINE


def _spreads(values: np.ndarray) -> np.ndarray:
    """Two measures of each column. One shock can decide the variance, and many zeros the median absolute deviation."""
    deviations = np.abs(values - np.nanmedian(values, axis=0))
    return np.array([np.nanvar(values, axis=0), np.nanmedian(deviations, axis=0)])


def baseline_values(fold: TrainingFold, baseline: Baseline) -> BaselineValues | None:
    """Where a function or another model gives no value, a forecast's own baseline stands in, or else the mean."""
    if baseline.method is Method.NONE:
        return None
    data = fold.data
    mean = np.tile(np.nanmean(data.transform.forward(fold.y), axis=0), (data.row_count, 1))
    if data.timeline is None:
        offsets = first_known(_given_values(fold, baseline), mean)
        return BaselineValues.of(offsets, np.ones_like(mean), np.ones(data.row_count, bool))

    forecasts = _forecasts(fold)
    offsets = forecasts[baseline.method] if baseline.method in forecasts else _given_values(fold, baseline)
    is_learnable = forecasts["has_history"]
    if np.mean(~is_learnable[len(data.y) : data.known_count]) >= MIN_NEW_SERIES_SHARE:
        is_learnable = ~np.isnan(forecasts[Method.FORECAST][:, 0])
    scales = forecasts["scale"] / forecasts["scale"][fold.rows].mean(axis=0)
    values = BaselineValues.of(first_known(offsets, forecasts[Method.FORECAST], mean), scales, is_learnable)
    # What a cruder baseline misses is there to be learnt, and a quantile must cover the shocks too.
    if baseline.method not in (Method.FORECAST, Method.SMOOTHING) or data.loss is Loss.QUANTILE:
        return values
    found = fold.cached(f"{fold.key}-shocks-{baseline.method}", partial(_shocks_and_weights, fold, values))
    return replace(values, shocks=found["shocks"], weights=found["weights"])


def _shocks_and_weights(fold: TrainingFold, values: BaselineValues) -> dict[str, np.ndarray]:
    data, is_learnable = fold.data, values.is_learnable[fold.rows]
    rows = fold.rows[is_learnable]
    history = fold.statistics[0].history.take(rows)
    errors = values.residuals(data.transform.forward(fold.y)[is_learnable], rows)
    shocks = np.column_stack([find_shocks(history, of_target) for of_target in errors.T])
    removed, weights = values.shocks.copy(), values.weights.copy()
    weights[rows] = np.mean([training_weights(history, of_target) for of_target in shocks.T], axis=0)
    covariates = set(data.columns) - {data.id_column, *history.forecast.axis.columns, *history.forecast.keys}
    if not covariates:  # one such as a price may explain a shock
        removed[rows] = shocks + np.column_stack([chance_bias(history, of_target) for of_target in errors.T])
    return {"shocks": removed, "weights": weights}


def _given_values(fold: TrainingFold, baseline: Baseline) -> np.ndarray:
    if baseline.method is Method.MODEL:
        parents = fold.data.parents
        assert parents is not None
        names = [f"oof:{baseline.model}:{output}" for output in fold.data.target.outputs]
        positions = [parents.names.index(name) for name in names]
        return np.column_stack(
            [parents.ranges[position].inverse(parents.values[:, position]) for position in positions]
        )
    for generator in fold.custom_generators:
        if isinstance(generator, BaselineFunction):
            return generator.values(fold)
    raise ValueError("its baseline function is gone")


def _forecasts(fold: TrainingFold) -> dict[str, np.ndarray]:
    forecasts: dict[str, np.ndarray] = fold.cached(f"{fold.key}-baselines", partial(_compute_forecasts, fold))
    return forecasts


def _compute_forecasts(fold: TrainingFold) -> dict[str, np.ndarray]:
    targets = fold.statistics
    return {
        Method.FORECAST.value: np.column_stack([target.baseline for target in targets]),
        Method.SEASONAL_NAIVE.value: np.column_stack([target.seasonal_naive for target in targets]),
        Method.SMOOTHING.value: np.column_stack([target.smoothing for target in targets]),
        "scale": np.column_stack([target.scale for target in targets]),
        "has_history": ~np.isnan(targets[0].history.last()),
    }


def _in_row_order(result: Any) -> np.ndarray:
    return np.asarray(result.sort_index() if hasattr(result, "sort_index") else result)
