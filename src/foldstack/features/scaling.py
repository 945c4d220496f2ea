"""Numbers on one scale, for models that measure distances or follow gradients."""

from dataclasses import dataclass

import numpy as np

SAMPLE_ROWS = 10_000
SKEWED = 1.5
SOFT_LIMIT = 5.0  # standard deviations


def sample_of(values: np.ndarray) -> np.ndarray:
    return values[:: max(1, len(values) // SAMPLE_ROWS)]


@dataclass(frozen=True)
class Scaler:
    """Shortens long right tails with a log, standardises, fills blanks with the mean and bounds outliers."""

    unit: np.ndarray  # of each column's log, or NaN where it takes none
    mean: np.ndarray
    spread: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray) -> "Scaler":
        """A column at a time, which stays in the cache however wide the table."""
        found = [_unit_mean_spread(column) for column in np.ascontiguousarray(sample_of(values).T)]
        return cls(*np.array(found, np.float32).reshape(-1, 3).T.copy())

    def transform(self, values: np.ndarray) -> np.ndarray:
        scaled = np.array(values, np.float32)
        with np.errstate(over="ignore"):
            if (is_logged := ~np.isnan(self.unit)).any():
                np.copyto(scaled, np.log1p(np.maximum(scaled, 0) / np.where(is_logged, self.unit, 1)), where=is_logged)
            scaled -= self.mean
            scaled /= self.spread * np.float32(SOFT_LIMIT)
        scaled[np.isnan(scaled)] = 0
        return np.multiply(np.tanh(scaled, out=scaled), np.float32(SOFT_LIMIT), out=scaled)


def _unit_mean_spread(column: np.ndarray) -> tuple[float, float, float]:
    known, unit = column[np.isfinite(column)].astype(float), np.nan
    if not len(known):
        return unit, 0, 1
    centred = known - known.mean()
    is_skewed = centred @ (centred * centred) > SKEWED * len(known) * known.std() ** 3
    if is_skewed and known.min() >= 0 and np.ptp(positive := known[known > 0]):  # a flag gains nothing by a log
        unit = np.median(positive) / 2
        known = np.log1p(known / unit)
    return unit, known.mean(), spread if (spread := known.std()) > 1e-12 else 1


@dataclass(frozen=True)
class Ramps:
    """Each number as ramps between its quantiles, so that a linear layer can bend it freely."""

    columns: np.ndarray
    starts: np.ndarray
    widths: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, per_column: int) -> "Ramps":
        columns, starts, widths = [], [], []
        for column, sample in enumerate(sample_of(values).T if per_column > 1 else ()):
            known = sample[~np.isnan(sample)]
            if not len(known):
                continue
            edges = np.unique(np.quantile(known, np.linspace(0.002, 0.998, per_column + 1), method="nearest"))
            if len(edges) > 2:
                columns += [column] * (len(edges) - 1)
                starts += list(edges[:-1])
                widths += list(np.diff(edges))
        return cls(np.array(columns, int), np.array(starts, np.float32), np.array(widths, np.float32))

    def transform(self, values: np.ndarray) -> np.ndarray:
        ramps = values.take(self.columns, axis=1)
        ramps -= self.starts
        with np.errstate(over="ignore"):
            ramps /= self.widths
        np.clip(ramps, 0, 1, out=ramps)
        ramps -= 0.5
        ramps[np.isnan(ramps)] = 0
        return ramps
