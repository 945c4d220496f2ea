"""Nearest neighbours with a learned distance: an exact Gaussian process on each region of the data.

Large data with little noise has detail on a far finer scale than a few thousand inducing points can follow.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from foldstack.core.serialization import stored_as
from foldstack.features.views import View
from foldstack.models.base import FoldSize, LabelledRows, Model, require_at_most
from foldstack.models.gaussian_process import Covariance, GaussianProcess, Kernel, Posterior, chunks, squared_distances

OVERLAP = 4  # a training row joins this many regions, so that one near a border still has its neighbours
AVERAGED_REGIONS = 2  # for a prediction
MAX_REGION_SIZE = 2  # times the usual one
K_MEANS_STEPS, K_MEANS_ROWS_PER_CENTRE = 4, 40
BATCH_CANDIDATES = 25_000  # rows, among which a batch is the nearest to a random one
MIN_UPDATES, MAX_EPOCHS = 30, 6
JITTER = 1e-3  # keeps a covariance matrix positive definite in float32
MIN_DISTANCE = 1e-3  # below it, the kernel's kink at 0 would blow up the gradient
MAX_ROWS, MAX_CELLS = 400_000, 40_000_000


class LocalGaussianProcess(GaussianProcess):
    """An exponential kernel, whose length scales are learned on batches of rows that lie near each other.

    Args:
        view: The form of the features; `View.SCALED` by default.
        region_rows: About how many rows each Gaussian process is fitted on. With twice that or fewer, there is one.
        updates: Steps of gradient ascent on the marginal likelihood. Little data gets fewer.
        batch_size: Rows per step.
        evenness: How strongly the columns' length scales are pulled towards each other.
    """

    def __init__(
        self,
        view: View | str | None = None,
        region_rows: int = 800,
        updates: int = 300,
        batch_size: int = 200,
        evenness: float = 0.1,
    ) -> None:
        Model.__init__(self, view, region_rows=region_rows, batch_size=batch_size, evenness=evenness, updates=updates)

    def updates(self, rows: int) -> int:
        """With few rows, many updates would overfit the length scales."""
        return min(super().updates(rows), max(MIN_UPDATES, MAX_EPOCHS * rows // self.parameters["batch_size"]))

    @property
    def covariance(self) -> Covariance:
        return _exponential

    def _batch(self, x: np.ndarray, kernel: Kernel, rng: np.random.Generator) -> np.ndarray:
        """Random rows would be too far apart to show which columns matter between neighbours."""
        stride = 1 + len(x) // BATCH_CANDIDATES
        first = rng.integers(stride)
        candidates = x[first::stride]
        differences = candidates - candidates[rng.integers(len(candidates))]
        distances = np.square(differences, out=differences) @ np.square(kernel.scales).astype(x.dtype)
        size = min(len(candidates), self.parameters["batch_size"])
        return np.asarray(first + stride * np.argpartition(distances, size - 1)[:size])

    def _posterior(
        self, kernel: Kernel, centred: LabelledRows, mean: np.ndarray, n_classes: int, rng: np.random.Generator
    ) -> Posterior:
        from scipy.linalg import cho_factor, cho_solve

        assert centred.weights is not None
        points, usual_size = (centred.x * kernel.scales).astype(np.float32), self.parameters["region_rows"]
        max_size = MAX_REGION_SIZE * usual_size
        centres = _k_means(points, OVERLAP * len(points) // usual_size if len(points) > max_size else 1, rng)
        nearest = _nearest_centres(points, centres, OVERLAP)
        regions = []
        for centre, (rows, ranks) in zip(centres, _by_centre(nearest, len(centres)), strict=True):
            rows = rows[np.lexsort((rng.random(len(rows)), ranks))[:max_size]]
            local = points[rows] - centre.astype(float)
            covariance = squared_distances(local, local).astype(np.float32)
            np.sqrt(covariance, out=covariance)
            np.exp(np.negative(covariance, out=covariance), out=covariance)
            np.fill_diagonal(covariance, 1 + JITTER + kernel.noise / centred.weights[rows])
            factor = cho_factor(covariance.T, overwrite_a=True, check_finite=False)
            coefficients = cho_solve(factor, centred.y[rows].astype(np.float32), check_finite=False)
            regions.append((rows.astype(np.int32), coefficients))
        return FittedLocalGaussianProcess(kernel.scales, mean, n_classes, points, centres, regions)

    def check(self, size: FoldSize) -> None:
        require_at_most(size.rows, MAX_ROWS, "rows")
        require_at_most(size.rows * size.columns, MAX_CELLS, "cells")

    def space(self, trial: Any) -> dict[str, Any]:
        return {
            "batch_size": trial.suggest_int("batch_size", 100, 400, log=True),
            "evenness": trial.suggest_float("evenness", 0.02, 1, log=True),
        }


def _exponential(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At a distance d, the kernel is exp(-d)."""
    distance = np.sqrt(squared_distances(left, right))
    covariance = np.exp(-distance)
    return covariance, covariance / (distance + MIN_DISTANCE)


def _k_means(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """A few steps on a sample even out the regions' sizes, in less time than scikit-learn takes to import."""
    sample = points[rng.permutation(len(points))[: K_MEANS_ROWS_PER_CENTRE * count]]
    centres = sample[:count]
    for _ in range(K_MEANS_STEPS):
        members = _by_centre(_nearest_centres(sample, centres, 1), len(centres))
        centres = np.array([sample[rows].mean(axis=0) for rows, _ in members if len(rows)])
    return centres


def _nearest_centres(points: np.ndarray, centres: np.ndarray, count: int) -> np.ndarray:
    """For each point, the nearest first."""
    nearest = np.empty((len(points), min(count, len(centres))), np.intp)
    for chunk in chunks(len(points)):
        distances = squared_distances(points[chunk], centres.astype(points.dtype))
        for rank in range(nearest.shape[1]):
            nearest[chunk, rank] = distances.argmin(axis=1)
            np.put_along_axis(distances, nearest[chunk, rank, None], np.inf, axis=1)
    return nearest


def _by_centre(nearest: np.ndarray, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each centre: the points that list it, and at which rank."""
    ends = np.cumsum(np.bincount(nearest.ravel(), minlength=count))
    entries = np.split(np.argsort(nearest, axis=None, kind="stable"), ends[:-1])
    return [np.divmod(positions, nearest.shape[1]) for positions in entries]


@stored_as("local_gaussian_process")
@dataclass(frozen=True)
class FittedLocalGaussianProcess(Posterior):
    points: np.ndarray  # the training rows, times the scales
    centres: np.ndarray
    regions: list[tuple[np.ndarray, np.ndarray]]  # for each centre: its rows among the points, and their coefficients
    averaged_regions: int = AVERAGED_REGIONS

    def posterior_mean(self, x: np.ndarray) -> np.ndarray:
        """In float64, so that a row's prediction does not depend on the rows beside it."""
        queries = x * self.scales
        nearest = _nearest_centres(queries, self.centres, self.averaged_regions)
        total = np.zeros((len(x), len(self.mean)))
        by_centre = _by_centre(nearest, len(self.centres))
        for centre, (members, coefficients), (rows, _) in zip(self.centres, self.regions, by_centre, strict=True):
            local = self.points[members] - centre.astype(float)
            for chunk in chunks(len(rows)):
                distances = np.sqrt(squared_distances(queries[rows[chunk]] - centre, local))
                total[rows[chunk]] += np.exp(-distances) @ coefficients
        return np.asarray(total / nearest.shape[1] + self.mean)
