"""A Gaussian process with a length scale per column. scikit-learn's needs rows² × columns of memory to learn those.

benchmarks/gaussian_process.py compares the two.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from foldstack.core.serialization import stored_as
from foldstack.features.baselines import AUTO_BASELINE
from foldstack.features.views import View
from foldstack.models.base import (
    EarlyStopping,
    FitContext,
    FitResult,
    Fitted,
    FoldSize,
    LabelledRows,
    Model,
    require_at_most,
)

CHUNK_ROWS = 512
SAMPLE_ROWS = 5000
IMPORTANCE_ROWS = 2000
MIN_NOISE = 1e-4  # as a share of the kernel's variance
INITIAL_NOISE = 0.1
INITIAL_DISTANCE = 0.7  # of a typical row from the mean, in length scales
LEARNING_RATE, BETA_1, BETA_2 = 0.25, 0.7, 0.9  # Adam's, with short memories since there are few updates
MIN_PROBABILITY = 0.003
SHARPNESS = (0.8, 1, 1.2, 1.5, 2, 2.5, 3.2, 4)  # the exponents that are tried on the probabilities

# For each pair of points: the kernel, and minus its derivative by the distance over the distance.
Covariance = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class GaussianProcess(Model):
    """A Matérn 3/2 kernel. Classes are fitted as values of 0 and 1, and the probabilities are then sharpened.

    Args:
        view: The form of the features; `View.SCALED` by default.
        centres: The number of inducing points. With at least as many as there are rows, the fit is exact.
        updates: Steps of gradient ascent on the marginal likelihood.
        batch_size: Random rows per step.
        evenness: How strongly the columns' length scales are pulled towards each other.
    """

    view = View.SCALED
    library = "scipy.linalg"
    iterative = True
    multi_output = True
    standardises_target = True
    baseline = AUTO_BASELINE

    def __init__(
        self,
        view: View | str | None = None,
        centres: int = 1500,
        updates: int = 30,
        batch_size: int = 400,
        evenness: float = 0.3,
    ) -> None:
        super().__init__(view, updates=updates, batch_size=batch_size, evenness=evenness, centres=centres)

    def fit(self, context: FitContext) -> FitResult:
        x, rng = context.train.x, np.random.default_rng(context.seed)
        y = context.train.y.reshape(len(x), -1)
        if context.n_classes > 2:
            y = y == np.arange(context.n_classes)
        weights = np.ones(len(x)) if context.train.weights is None else context.train.weights
        mean = np.average(y, axis=0, weights=weights)
        scale = (y - mean).std() + 1e-12 if context.n_classes else 1.0
        targets = (y - mean) / scale

        kernel = self._learn_kernel(x, targets, rng)
        fitted = self._posterior(kernel, LabelledRows(x, targets * scale, weights), mean, context.n_classes, rng)

        # An iteration is one exponent. The posterior mean is the costly part, and is the same for all of them.
        stopping = EarlyStopping(context, obey_deadline=False)
        valid_mean = fitted.posterior_mean(context.valid.x) if context.valid else None
        for sharpness in SHARPNESS if context.n_classes else (1,):
            fitted = replace(fitted, sharpness=sharpness)
            if stopping.should_stop(context.validation_loss(partial(fitted.predict, posterior_mean=valid_mean))):
                break
        return FitResult(fitted, stopping, kernel.scales * x[:IMPORTANCE_ROWS].std(axis=0))

    def _learn_kernel(self, x: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> "Kernel":
        """Adam, on the logarithms of the columns' scales and of the noise."""
        columns, updates = x.shape[1], self.updates(len(x))
        initial_scale = INITIAL_DISTANCE / np.sqrt(x[:SAMPLE_ROWS].var(axis=0, dtype=float).sum() + 1e-6)
        logs = np.log(np.append(np.full(columns, initial_scale), INITIAL_NOISE))
        first_moment, second_moment = np.zeros((2, len(logs)))
        for update in range(1, updates + 1):
            kernel = Kernel.from_logs(logs)
            batch = self._batch(x, kernel, rng)
            gradient = kernel.likelihood_gradient(x[batch], targets[batch], self.covariance)
            gradient[:-1] -= self.parameters["evenness"] * (logs[:-1] - logs[:-1].mean())
            first_moment = BETA_1 * first_moment + (1 - BETA_1) * gradient
            second_moment = BETA_2 * second_moment + (1 - BETA_2) * gradient**2
            magnitude = np.sqrt(second_moment / (1 - BETA_2**update))
            magnitude += 0.3 * np.median(magnitude) + 1e-9  # so that a scale which the data says little about stays put
            learning_rate = LEARNING_RATE * (1.1 - update / updates)
            logs += learning_rate * first_moment / (1 - BETA_1**update) / magnitude
        return Kernel.from_logs(logs)

    def updates(self, rows: int) -> int:
        return int(self.parameters["updates"])

    @property
    def covariance(self) -> "Covariance":
        return _matern

    def _batch(self, x: np.ndarray, kernel: "Kernel", rng: np.random.Generator) -> np.ndarray:
        """The rows for one update."""
        return rng.choice(len(x), min(len(x), self.parameters["batch_size"]), replace=False)

    def _posterior(
        self, kernel: "Kernel", centred: LabelledRows, mean: np.ndarray, n_classes: int, rng: np.random.Generator
    ) -> "Posterior":
        assert centred.weights is not None
        centres = centred.x[rng.permutation(len(centred.x))[: self.parameters["centres"]]]
        coefficients = kernel.solve(centred.x, centred.y, centred.weights, centres)
        return FittedGaussianProcess(kernel.scales, mean, n_classes, centres, coefficients)

    def check(self, size: FoldSize) -> None:
        require_at_most(size.rows, 200_000, "rows")

    def space(self, trial: Any) -> dict[str, Any]:
        return {
            "updates": trial.suggest_int("updates", 15, 90, log=True),
            "evenness": trial.suggest_float("evenness", 0.03, 3, log=True),
        }


@dataclass(frozen=True)
class Kernel:
    scales: np.ndarray  # the inverse length scale of each column
    noise: float

    @classmethod
    def from_logs(cls, logs: np.ndarray) -> "Kernel":
        return cls(np.exp(logs[:-1]), float(np.exp(logs[-1])) + MIN_NOISE)

    def likelihood_gradient(self, x: np.ndarray, targets: np.ndarray, function: Covariance) -> np.ndarray:
        """Of the log marginal likelihood per target, by the logs of the scales and noise, at the best variance."""
        from scipy.linalg import lapack

        points = x * self.scales
        points -= points.mean(axis=0)  # so that rounding spoils no short distance
        covariance, decay = function(points, points)
        covariance[np.diag_indices(len(x))] += self.noise
        cholesky = lapack.dpotrf(covariance.T, overwrite_a=True)[0]
        triangle = lapack.dpotri(cholesky, overwrite_c=True)[0]
        precision = triangle + triangle.T - np.diag(triangle.diagonal())
        alpha = precision @ targets
        variance = (alpha * targets).mean()
        by_covariance = alpha @ (alpha.T / (variance * targets.shape[1] + 1e-12)) - precision
        by_noise = by_covariance.trace() * self.noise / 2
        by_covariance *= decay
        by_points = by_covariance @ points - by_covariance.sum(axis=1, keepdims=True) * points
        return np.append((points * by_points).sum(axis=0), by_noise)

    def solve(self, x: np.ndarray, targets: np.ndarray, weights: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """Each centre's coefficients in the posterior mean, from all the rows (subset of regressors)."""
        from scipy.linalg import blas, cho_factor, cho_solve

        points, root_weights = centres * self.scales, np.sqrt(weights)[:, None]
        gram = (self.noise * _matern(points, points)[0]).T
        moments = np.zeros((len(points), targets.shape[1]))
        for chunk in chunks(len(x)):
            covariance = _matern(x[chunk] * self.scales, points)[0]
            covariance *= root_weights[chunk]
            gram = blas.dsyrk(1.0, covariance.T, 1.0, gram, overwrite_c=True)
            moments += covariance.T @ (targets[chunk] * root_weights[chunk])
        gram[np.diag_indices(len(gram))] += 1e-13 * gram.trace()  # centres may coincide
        return np.asarray(cho_solve(cho_factor(gram, overwrite_a=True), moments))


def squared_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Between all pairs of rows."""
    squares = (-2 * left) @ right.T
    squares += np.square(left).sum(axis=1, keepdims=True)
    squares += np.square(right).sum(axis=1)
    return np.asarray(np.abs(squares, out=squares))


def _matern(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At a distance d, the kernel is (1 + d) exp(-d)."""
    distance = squared_distances(left, right)
    np.sqrt(distance, out=distance)
    decay = np.negative(distance)
    np.exp(decay, out=decay)
    distance += 1
    distance *= decay
    return distance, decay


def chunks(rows: int) -> list[slice]:
    return [slice(start, start + CHUNK_ROWS) for start in range(0, max(1, rows), CHUNK_ROWS)]


@dataclass(frozen=True)
class Posterior(Fitted):
    scales: np.ndarray
    mean: np.ndarray
    n_classes: int
    sharpness: float = field(default=1, kw_only=True)

    def posterior_mean(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def truncated(self, iterations: int) -> Self:
        return replace(self, sharpness=SHARPNESS[iterations - 1])

    def predict(self, x: Any, posterior_mean: np.ndarray | None = None) -> np.ndarray:
        values = self.posterior_mean(x) if posterior_mean is None else posterior_mean
        if not self.n_classes:
            return values
        # Least squares pulls every probability towards the middle; an exponent undoes that.
        powers = values.clip(MIN_PROBABILITY, 1) ** self.sharpness
        if self.n_classes > 2:
            return np.asarray(powers / powers.sum(axis=1, keepdims=True))
        return np.asarray(powers / (powers + (1 - values).clip(MIN_PROBABILITY, 1) ** self.sharpness))


@stored_as("gaussian_process")
@dataclass(frozen=True)
class FittedGaussianProcess(Posterior):
    centres: np.ndarray
    coefficients: np.ndarray

    def posterior_mean(self, x: np.ndarray) -> np.ndarray:
        points = self.centres * self.scales
        pieces = [_matern(x[chunk] * self.scales, points)[0] @ self.coefficients for chunk in chunks(len(x))]
        return np.asarray(np.concatenate(pieces) + self.mean)
