"""Numbers on one scale, for models that measure distances or follow gradients."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from foldstack.core.serialization import stored_as

SAMPLE_ROWS = 10_000
MAX_SKEWNESS = 1.5  # a column with a longer right tail is logged
SOFT_LIMIT = 5.0  # standard deviations
OUTER_QUANTILE = 0.002  # the first and last bins ignore outliers beyond it


def subsample(values: Any, count: int = SAMPLE_ROWS) -> Any:
    """Evenly spaced rows of an array, Series or DataFrame: all of them, or from `count` to twice as many."""
    rows = getattr(values, "iloc", values)
    return rows[:: max(1, len(values) // count)]


@stored_as("scaler")
@dataclass(frozen=True)
class Scaler:
    """Shortens long right tails with a log, standardises, imputes the mean and bounds outliers."""

    log_unit: np.ndarray  # NaN for a column that is not logged
    mean: np.ndarray
    std: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray) -> "Scaler":
        # A column at a time, which stays in the CPU's cache however wide the table.
        columns = np.ascontiguousarray(subsample(values).T)
        statistics = np.array([_column_statistics(column) for column in columns], np.float32).reshape(-1, 3)
        return cls(*statistics.T.copy())

    def transform(self, values: np.ndarray) -> np.ndarray:
        scaled = np.array(values, np.float32)
        is_logged = ~np.isnan(self.log_unit)
        with np.errstate(over="ignore"):
            if is_logged.any():
                logs = np.log1p(np.maximum(scaled, 0) / np.where(is_logged, self.log_unit, 1))
                np.copyto(scaled, logs, where=is_logged)
            scaled -= self.mean
            scaled /= self.std * np.float32(SOFT_LIMIT)
        scaled[np.isnan(scaled)] = 0
        np.tanh(scaled, out=scaled)
        scaled *= np.float32(SOFT_LIMIT)
        return scaled


def _column_statistics(column: np.ndarray) -> tuple[float, float, float]:
    values = column[np.isfinite(column)].astype(float)
    log_unit = np.nan
    if not len(values):
        return log_unit, 0, 1
    centred = values - values.mean()
    is_skewed = centred @ (centred * centred) > MAX_SKEWNESS * len(values) * values.std() ** 3
    if is_skewed and values.min() >= 0:
        positive = values[values > 0]
        if np.ptp(positive) > 0:  # a flag gains nothing by a log
            log_unit = np.median(positive) / 2
            values = np.log1p(values / log_unit)
    std = values.std()
    return log_unit, values.mean(), std if std > 1e-12 else 1


@stored_as("piecewise_linear_encoder")
@dataclass(frozen=True)
class PiecewiseLinearEncoder:
    """A column per quantile bin of each number, rising from -0.5 to 0.5 across the bin.

    A linear layer on these can fit any piecewise-linear function of the number.
    """

    columns: np.ndarray  # for each bin, the number that it belongs to
    starts: np.ndarray
    widths: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, bins_per_column: int) -> "PiecewiseLinearEncoder":
        columns, starts, widths = [], [], []
        quantiles = np.linspace(OUTER_QUANTILE, 1 - OUTER_QUANTILE, bins_per_column + 1)
        for column, sample in enumerate(subsample(values).T):
            if bins_per_column < 2 or np.isnan(sample).all():
                continue
            edges = np.unique(np.quantile(sample[~np.isnan(sample)], quantiles, method="nearest"))
            if len(edges) > 2:
                columns += [column] * (len(edges) - 1)
                starts += list(edges[:-1])
                widths += list(np.diff(edges))
        return cls(np.array(columns, int), np.array(starts, np.float32), np.array(widths, np.float32))

    def transform(self, values: np.ndarray) -> np.ndarray:
        encoded = values.take(self.columns, axis=1)
        encoded -= self.starts
        with np.errstate(over="ignore"):
            encoded /= self.widths
        np.clip(encoded, 0, 1, out=encoded)
        encoded -= 0.5
        encoded[np.isnan(encoded)] = 0
        return encoded
