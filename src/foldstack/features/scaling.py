"""Numbers on a workable scale: any model's, and that of models which measure distances or follow gradients."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldstack.core.serialization import stored_as

SAMPLE_ROWS = 10_000
RANGE_SAMPLE_ROWS = 1000
MAX_SKEWNESS = 1.5  # a column with a longer right tail is logged
SOFT_LIMIT = 5.0  # standard deviations
OUTER_QUANTILE = 0.002  # the first and last bins ignore outliers beyond it
LARGEST = 1e30  # leaves room in float32
MAX_OFFSET = 2.0**13  # spreads; float32 then still resolves a 2,000th of the spread
MIN_SPREAD, MAX_SPREAD = 2.0**-10, 2.0**30  # scikit-learn's trees take values within 1e-7 for equal


def subsample(values: Any, count: int = SAMPLE_ROWS) -> Any:
    """Evenly spaced rows of an array, Series or DataFrame: all of them, or from `count` to twice as many."""
    rows = getattr(values, "iloc", values)
    return rows[:: max(1, len(values) // count)]


def median_and_spread(values: np.ndarray) -> tuple[float, float]:
    """The spread is the median distance from the median, among the values that differ from it; 1 if none do."""
    finite = np.sort(values[np.isfinite(values)].astype(float))
    if not len(finite):
        return 0.0, 1.0
    median = finite[len(finite) // 2]
    distances = np.abs(finite[finite != median] - median)
    return float(median), float(np.median(distances)) if len(distances) else 1.0


@stored_as("float32_range")
@dataclass(frozen=True)
class Float32Range:
    """Brings a column into float32 without loss. Only one with an extreme offset or unit is changed."""

    offset: float = 0.0
    unit: float = 1.0

    @classmethod
    def fit(cls, values: np.ndarray) -> "Float32Range":
        sample = subsample(values, RANGE_SAMPLE_ROWS)
        distinct = np.unique(sample[np.isfinite(sample)])
        if len(distinct) < 2:  # the rare values, which the sample lacks, set the scale
            rare = values[np.isfinite(values) & ~np.isin(values, distinct)]
            sample = np.append(sample, subsample(rare, RANGE_SAMPLE_ROWS))
        median, spread = median_and_spread(sample)
        offset = median if abs(median) > MAX_OFFSET * spread else 0.0
        # A power of two, which rounds nothing.
        unit = 1.0 if MIN_SPREAD <= spread <= MAX_SPREAD else 2.0 ** int(np.log2(spread))
        return cls(offset, unit)

    def transform(self, values: np.ndarray) -> np.ndarray:
        if self != Float32Range():
            with np.errstate(over="ignore"):
                values = (values.astype(float) - self.offset) / self.unit
        return values.clip(-LARGEST, LARGEST).astype(np.float32)

    def inverse(self, values: np.ndarray) -> np.ndarray:
        return values.astype(float) * self.unit + self.offset


def to_float32(columns: Iterable[np.ndarray], ranges: Sequence[Float32Range], row_count: int) -> np.ndarray:
    """The columns as a matrix, each through its range."""
    matrix = np.empty((row_count, len(ranges)), np.float32)
    for position, (column, column_range) in enumerate(zip(columns, ranges, strict=True)):
        matrix[:, position] = column_range.transform(column)
    return matrix


@stored_as("scaler")
@dataclass(frozen=True)
class Scaler:
    """Shortens long right tails with a log, standardises, imputes the mean and bounds outliers.

    A column's unit and offset make no difference to the result.
    """

    log_unit: np.ndarray  # NaN for a column that is not logged
    mean: np.ndarray
    std: np.ndarray
    log_origin: np.ndarray | float = 0.0

    @classmethod
    def fit(cls, values: np.ndarray) -> "Scaler":
        # A column at a time, which stays in the CPU's cache however wide the table.
        columns = np.ascontiguousarray(subsample(values).T)
        statistics = np.array([_column_statistics(column) for column in columns], np.float32).reshape(-1, 4)
        return cls(*statistics.T.copy())

    def transform(self, values: np.ndarray) -> np.ndarray:
        scaled = np.array(values, np.float32)
        is_logged = ~np.isnan(self.log_unit)
        with np.errstate(over="ignore"):
            if is_logged.any():
                logs = np.log1p(np.maximum(scaled - self.log_origin, 0) / np.where(is_logged, self.log_unit, 1))
                np.copyto(scaled, logs, where=is_logged)
            scaled -= self.mean
            scaled /= self.std * np.float32(SOFT_LIMIT)
        scaled[np.isnan(scaled)] = 0
        np.tanh(scaled, out=scaled)
        scaled *= np.float32(SOFT_LIMIT)
        return scaled


def _column_statistics(column: np.ndarray) -> tuple[float, float, float, float]:
    values = column[np.abs(column) < LARGEST].astype(float)  # without NaN, and without ratios to 0
    if not len(values):
        return np.nan, 0, 1, 0
    log_unit, minimum = np.nan, values.min()
    if minimum == values.max():
        return log_unit, minimum, 1, minimum
    centred = values - values.mean()
    is_skewed = centred @ (centred * centred) > MAX_SKEWNESS * len(values) * values.std() ** 3
    if is_skewed:
        excess = values[values > minimum] - minimum
        if np.ptp(excess) > 0:  # a flag gains nothing by a log
            log_unit = np.median(excess) / 2
            values = np.log1p((values - minimum) / log_unit)
    return log_unit, values.mean(), values.std(), minimum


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
