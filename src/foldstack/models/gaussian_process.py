"""A Gaussian process that learns which columns matter. scikit-learn's needs rows² × columns of memory for that."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from foldstack.features.views import View
from foldstack.models.base import FitContext, Fitted, FoldSize, Model, require_at_most

CHUNK_ROWS = 512
LEAST_NOISE = 1e-4  # of the kernel's height
LEAST_CHANCE = 0.003
SHARPNESS = (0.8, 1, 1.2, 1.5, 2, 2.5, 3.2, 4)


class GaussianProcess(Model):
    """A Matérn 3/2 kernel. Classes are fitted as values of 0 and 1, and their chances are then sharpened.

    centres     rows that the fit is built on; with at least as many as there are rows, it is exact
    updates     steps up the marginal likelihood, each on `batch_size` random rows
    evenness    how strongly the columns' scales are pulled together
    """

    view = View.SCALED
    library = "scipy.linalg"
    fits_targets_together = True
    learns_in_steps = True
    promise = 7

    def __init__(
        self,
        view: View | None = None,
        centres: int = 1500,
        updates: int = 30,
        batch_size: int = 400,
        evenness: float = 0.3,
    ) -> None:
        super().__init__(view, updates=updates, batch_size=batch_size, evenness=evenness, centres=centres)

    def fit(self, lesson: FitContext) -> Fitted:
        x, rng = lesson.train.x, np.random.default_rng(lesson.seed)
        y = lesson.train.y.reshape(len(x), -1)
        y = y == np.arange(lesson.classes) if lesson.classes > 2 else y
        weights = np.ones(len(x)) if lesson.train.weights is None else lesson.train.weights
        mean = np.average(y, axis=0, weights=weights)
        spread = (y - mean).std(axis=None if lesson.classes else 0) + 1e-12
        goal = (y - mean) / spread

        kernel = self._learn_kernel(x, goal, rng)
        centres = x[rng.permutation(len(x))[: self.parameters["centres"]]]
        coefficients = kernel.solve(x, goal, weights, centres) * spread
        fitted = _ProcessFit(kernel.scales, centres, coefficients, mean, lesson.classes)
        fitted.importances = kernel.scales * x[:2000].std(axis=0)

        lesson.stop_at = np.inf  # the work is done, so a cut would save nothing
        watched = fitted.values(lesson.watch.x) if lesson.watch else np.empty(0)
        for fitted.sharpness in SHARPNESS if lesson.classes else (1,):
            if lesson.enough(lesson.watched_loss(lambda _: fitted.linked(watched)), patience=np.inf):
                break
        return fitted

    def _learn_kernel(self, x: np.ndarray, goal: np.ndarray, rng: np.random.Generator) -> "_Kernel":
        """Adam, on the logs of the columns' scales and of the noise."""
        (rows, columns), updates = x.shape, self.parameters["updates"]
        unit = 0.7 / np.sqrt(x[:5000].var(axis=0, dtype=float).sum() + 1e-6)
        logs = np.log(np.append(np.full(columns, unit), 0.1))
        momentum, energy = np.zeros((2, len(logs)))
        for update in range(1, updates + 1):
            batch = rng.choice(rows, min(rows, self.parameters["batch_size"]), replace=False)
            slopes = _Kernel.at(logs).slopes(x[batch], goal[batch])
            slopes[:-1] -= self.parameters["evenness"] * (logs[:-1] - logs[:-1].mean())
            momentum, energy = 0.7 * momentum + 0.3 * slopes, 0.9 * energy + 0.1 * slopes**2
            size = np.sqrt(energy / (1 - 0.9**update))
            size += 0.3 * np.median(size) + 1e-9  # so that a scale which the data says little about stays put
            logs += 0.25 * (1.1 - update / updates) * momentum / (1 - 0.7**update) / size
        return _Kernel.at(logs)

    def promise_on(self, size: FoldSize) -> float:
        """Trees and nets overtake it as rows grow, and sooner with classes."""
        return float(self.promise * min(1, (4000 if size.has_classes else 20_000) / size.rows) ** 0.7)

    def check(self, size: FoldSize) -> None:
        require_at_most(size.rows, 200_000, "rows")

    def seconds(self, size: FoldSize) -> float:
        centres, batch = (min(size.rows, self.parameters[name]) for name in ("centres", "batch_size"))
        per_pair = 8e-9 + 4e-11 * (size.columns + size.outputs)
        learning = self.parameters["updates"] * batch**2 * (3 * per_pair + 3e-11 * batch)
        return float(learning + centres * ((size.rows + 1.5 * size.asked) * per_pair + 2e-11 * centres * size.rows))

    def memory(self, size: FoldSize) -> float:
        return float(super().memory(size) + 40 * min(size.rows, self.parameters["centres"]) ** 2)

    def with_effort(self, effort: float) -> Self:
        centres = round(self.parameters["centres"] * np.clip(effort**0.6, 0.2, 3), -1)
        updates = round(self.parameters["updates"] * np.clip(effort**0.7, 0.4, 6))
        return self if effort == 1 else self.changed(updates=updates, centres=max(10, int(centres)))

    def space(self, trial: Any) -> dict[str, Any]:
        return {
            "updates": trial.suggest_int("updates", 15, 90, log=True),
            "evenness": trial.suggest_float("evenness", 0.03, 3, log=True),
        }


@dataclass(frozen=True)
class _Kernel:
    scales: np.ndarray
    noise: float

    @classmethod
    def at(cls, logs: np.ndarray) -> "_Kernel":
        return cls(np.exp(logs[:-1]), float(np.exp(logs[-1])) + LEAST_NOISE)

    def slopes(self, x: np.ndarray, goal: np.ndarray) -> np.ndarray:
        """Of the log marginal likelihood by the logs, at the kernel's best height."""
        from scipy.linalg import lapack

        points = x * self.scales
        likeness, decay = _matern(points, points)
        likeness[np.diag_indices(len(x))] += self.noise
        half = lapack.dpotri(lapack.dpotrf(likeness.T, overwrite_a=True)[0], overwrite_c=True)[0]
        inverse = half + half.T - np.diag(half.diagonal())
        pull = inverse @ goal
        by_likeness = pull @ (pull.T / ((pull * goal).mean() * goal.shape[1] + 1e-12)) - inverse
        by_noise = by_likeness.trace() * self.noise / 2
        by_likeness *= decay
        by_points = by_likeness @ points - by_likeness.sum(axis=1, keepdims=True) * points
        return np.append((points * by_points).sum(axis=0), by_noise)

    def solve(self, x: np.ndarray, goal: np.ndarray, weights: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """The posterior mean, as a sum over the centres, from all the rows."""
        from scipy.linalg import blas, cho_factor, cho_solve

        anchors, roots = centres * self.scales, np.sqrt(weights)[:, None]
        matrix, vector = (self.noise * _matern(anchors, anchors)[0]).T, np.zeros((len(anchors), goal.shape[1]))
        for chunk in _chunks(len(x)):
            likeness = _matern(x[chunk] * self.scales, anchors)[0]
            likeness *= roots[chunk]
            matrix = blas.dsyrk(1.0, likeness.T, 1.0, matrix, overwrite_c=True)
            vector += likeness.T @ (goal[chunk] * roots[chunk])
        matrix[np.diag_indices(len(matrix))] += 1e-13 * matrix.trace()  # centres may coincide
        return np.asarray(cho_solve(cho_factor(matrix, overwrite_a=True), vector))


def _matern(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each pair at a distance d: (1 + d) exp(-d), and exp(-d), which its slopes need."""
    distance = (-2 * left) @ right.T
    distance += np.square(left).sum(axis=1, keepdims=True)
    distance += np.square(right).sum(axis=1)
    np.sqrt(np.abs(distance, out=distance), out=distance)
    decay = np.negative(distance)
    np.exp(decay, out=decay)
    distance += 1
    distance *= decay
    return distance, decay


def _chunks(rows: int) -> list[slice]:
    return [slice(start, start + CHUNK_ROWS) for start in range(0, max(1, rows), CHUNK_ROWS)]


@dataclass
class _ProcessFit(Fitted):
    scales: np.ndarray
    centres: np.ndarray
    coefficients: np.ndarray
    mean: np.ndarray
    classes: int
    sharpness: float = 1

    def keep(self, steps: int) -> None:
        self.sharpness = SHARPNESS[steps - 1]

    def predict(self, x: Any) -> np.ndarray:
        return self.linked(self.values(x))

    def values(self, x: np.ndarray) -> np.ndarray:
        anchors = self.centres * self.scales
        pieces = [_matern(x[chunk] * self.scales, anchors)[0] @ self.coefficients for chunk in _chunks(len(x))]
        return np.asarray(np.concatenate(pieces) + self.mean)

    def linked(self, values: np.ndarray) -> np.ndarray:
        """A sum of squares pulls every chance towards the middle; a power undoes that."""
        if not self.classes:
            return values
        powers = values.clip(LEAST_CHANCE, 1) ** self.sharpness
        if self.classes > 2:
            return np.asarray(powers / powers.sum(axis=1, keepdims=True))
        return np.asarray(powers / (powers + (1 - values).clip(LEAST_CHANCE, 1) ** self.sharpness))
