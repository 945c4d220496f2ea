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

    logged: np.ndarray
    unit: np.ndarray
    mean: np.ndarray
    spread: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray) -> "Scaler":
        sample = np.ma.masked_invalid(sample_of(values).astype(float))
        standard = (sample - sample.mean(axis=0)) / sample.std(axis=0)
        skewed = (standard * standard * standard).mean(axis=0).filled(0) > SKEWED
        logged = np.flatnonzero(skewed & (sample.min(axis=0).filled(-1) >= 0))
        positives = (sample[:, column].compressed() for column in logged)
        unit = np.array([np.median(column[column > 0]) / 2 for column in positives], np.float32)
        sample[:, logged] = np.ma.log(1 + sample[:, logged] / unit)
        spread = sample.std(axis=0).filled(1)
        return cls(logged, unit, sample.mean(axis=0).filled(0), np.where(spread > 1e-12, spread, 1))

    def transform(self, values: np.ndarray) -> np.ndarray:
        scaled = np.array(values, np.float32)
        scaled[:, self.logged] = np.log1p(np.maximum(scaled[:, self.logged], 0) / self.unit)
        scaled -= self.mean.astype(np.float32)
        with np.errstate(over="ignore"):
            scaled /= (self.spread * SOFT_LIMIT).astype(np.float32)
        scaled[np.isnan(scaled)] = 0
        return np.tanh(scaled, out=scaled) * np.float32(SOFT_LIMIT)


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
