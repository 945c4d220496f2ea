"""Scoring candidate features by how much they explain of what a quick booster gets wrong."""

from bisect import insort
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from foldstack.features.scaling import Scaler, median_and_spread

SIGNIFICANT = 2.5  # standard errors
SMOOTHING = 5.0  # rows' worth of zero that is added to each level's mean residual
CLIP_STDS = 4
SCORE_DECIMALS = 4  # so that rounding errors do not decide between two candidates that group the rows alike
RESCORE_BELOW = 0.9  # a candidate that has fallen below this share of the next one's score waits for its turn again
QUANTILE_BINS, QUANTILE_SAMPLE_ROWS = 16, 512

BOOSTER_ROUNDS = 30
BOOSTER_PARAMETERS = {
    "learning_rate": 0.25,
    "num_leaves": 16,
    "max_bin": 63,
    "num_threads": 1,
    "verbose": -1,
    "force_col_wise": True,
    "deterministic": True,
    "feature_pre_filter": False,
}
MIN_BOOSTER_ROWS, MAX_BOOSTER_ROWS = 2000, 20_000
MAX_BOOSTER_CELLS = 400_000
MAX_BOOSTER_COLUMNS = 150
SAMPLE_ROWS = 500
TARGET_COMPONENTS = 2
RANKING_ROUNDS, MAX_RANKED_COLUMNS = 70, 600
RANKING_SHARE, MIN_RANKING_COLUMNS = 0.2, 8  # that each tree sees
RANKING_PARAMETERS = {"extra_trees": True, "num_leaves": 24, "min_data_in_leaf": 10, "bin_construct_sample_cnt": 2000}

Candidate = TypeVar("Candidate")


def booster_residuals(x: np.ndarray, y: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The residuals on the first principal components of `y`, and the gain of each column of `x`."""
    fitted = slice(max(MIN_BOOSTER_ROWS, min(MAX_BOOSTER_ROWS, MAX_BOOSTER_CELLS // x.shape[1])))
    gains, used = np.zeros(x.shape[1]), _strongest_columns(x[fitted], y[fitted], MAX_BOOSTER_COLUMNS)
    x, residuals = _centred(x[:, used]), []
    for label in _target_components(y):
        booster = _quick_booster(x[fitted], label[fitted], BOOSTER_ROUNDS, seed=seed)
        residuals.append(label - booster.predict(x, num_threads=1))
        gains[used] += booster.feature_importance("gain")
    return np.array(residuals).T, gains


def booster_gains(x: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """Of each column, in trees that are random enough to give every column a chance."""
    gains, used = np.zeros(x.shape[1]), _strongest_columns(x, y, MAX_RANKED_COLUMNS)
    x, share = _centred(x[:, used]), min(1, max(RANKING_SHARE, MIN_RANKING_COLUMNS / len(used)))
    for label in _target_components(y):
        booster = _quick_booster(x, label, RANKING_ROUNDS, seed=seed, feature_fraction=share, **RANKING_PARAMETERS)
        gains[used] += booster.feature_importance("gain")
    return gains


def _quick_booster(x: np.ndarray, label: np.ndarray, rounds: int, **parameters: Any) -> Any:
    import lightgbm

    return lightgbm.train(BOOSTER_PARAMETERS | parameters, lightgbm.Dataset(x, label), rounds)


def _target_components(y: np.ndarray) -> list[np.ndarray]:
    centred = y - y.mean(axis=0)
    _, eigenvectors = np.linalg.eigh(centred.T @ centred)
    components = centred @ eigenvectors[:, ::-1][:, :TARGET_COMPONENTS]
    return [component / (component.std() or 1) for component in components.T]


def _strongest_columns(x: np.ndarray, y: np.ndarray, count: int) -> np.ndarray:
    """By their covariance with any target, in their own order."""
    if x.shape[1] <= count:
        return np.arange(x.shape[1])
    covariances = (y - y.mean(axis=0)).T @ Scaler.fit(x[:SAMPLE_ROWS]).transform(x)
    return np.sort(np.argsort(-np.abs(covariances).max(axis=0), kind="stable")[:count])


def _centred(x: np.ndarray) -> np.ndarray:
    """LightGBM has a bin edge at 0, so a column's offset would change its bins."""
    return x - np.array([median_and_spread(column)[0] for column in x[:SAMPLE_ROWS].T], np.float32)


class ResidualScorer:
    """Greedy selection of groupings of the rows, each given as a code per row."""

    def __init__(self, residuals: np.ndarray) -> None:
        limit = CLIP_STDS * residuals.std()
        clipped = residuals.clip(-limit, limit)
        self._residuals = np.ascontiguousarray((clipped - clipped.mean(axis=0)).T)
        self._squares = self._residuals**2
        self._variances = self._squares.mean(axis=1)

    @property
    def residuals(self) -> np.ndarray:
        """What is still unexplained, as (row, component)."""
        return self._residuals.T

    def score(self, codes: np.ndarray) -> float:
        """A z-score for whether rows that share a code also share a residual."""
        counts = np.bincount(codes)
        level_weights = 1 / (counts + SMOOTHING)
        statistic = 0.0
        for residual, square in zip(self._residuals, self._squares, strict=True):
            # Twice the sum, over the pairs of rows in each level, of the product of their residuals.
            pair_products = np.bincount(codes, residual) ** 2 - np.bincount(codes, square)
            statistic += level_weights @ pair_products
        null_variance = 2 * (self._variances @ self._variances) * (level_weights**2 @ (counts * (counts - 1.0)))
        if not null_variance:
            return 0.0
        return round(float(statistic / np.sqrt(null_variance)), SCORE_DECIMALS)

    def remove(self, codes: np.ndarray) -> None:
        """Subtract what each level's leave-one-out mean explains."""
        other_rows = (np.bincount(codes) - 1 + SMOOTHING)[codes]
        for residual in self._residuals:
            estimate = (np.bincount(codes, residual)[codes] - residual) / other_rows
            slope = estimate @ residual / (estimate @ estimate + 1e-12)
            residual -= np.clip(slope, 0, 1) * estimate
        self._squares = self._residuals**2

    def select(
        self, candidates: Sequence[Candidate], codes_of: Callable[[Candidate], np.ndarray], max_count: int
    ) -> list[Candidate]:
        """The best, then the best at what that leaves unexplained, and so on, so that no two are redundant."""
        candidates = candidates[::-1]  # the queue is taken from its end, and the first should win a tie
        queue = sorted((self.score(codes_of(candidate)), index) for index, candidate in enumerate(candidates))
        selected: list[Candidate] = []
        while queue and queue[-1][0] > SIGNIFICANT and len(selected) < max_count:
            _, index = queue.pop()
            codes = codes_of(candidates[index])
            score = self.score(codes)
            if queue and score < RESCORE_BELOW * queue[-1][0]:
                insort(queue, (score, index))
            elif score > SIGNIFICANT:
                selected.append(candidates[index])
                self.remove(codes)
        return selected


def quantile_bins(values: np.ndarray) -> np.ndarray:
    """A code per row for its approximate quantile. The rows must be shuffled."""
    sample = np.sort(values[:QUANTILE_SAMPLE_ROWS])
    edges = sample[:: max(1, len(sample) // QUANTILE_BINS)]
    return (values > edges[:, None]).sum(axis=0, dtype=np.uint8).astype(np.intp)
