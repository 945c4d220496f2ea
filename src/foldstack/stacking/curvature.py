"""The Hessian of a linear blend, from a sample of rows. With exact gradients, Newton's minimum stays exact."""

import numpy as np

from foldstack.stacking.batches import Fold
from foldstack.stacking.losses import Softmax

FEWEST_ROWS = 600
ROWS_PER_MODEL = 25


def hessian(fold: Fold, leaders: np.ndarray, values: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
    """In the order of Linear.vector. It is float64, because near-duplicate models differ in the last digits."""
    outputs, models, _ = fold.values.shape
    importance = curvatures.sum(axis=0) * fold.weights * fold.leverage
    rows, repeats = _important_rows(importance, FEWEST_ROWS + ROWS_PER_MODEL * models)
    competing = isinstance(fold.scale.loss, Softmax)
    roots = np.sqrt((values if competing else curvatures)[:, rows] * (fold.weights[rows] * repeats))[:, None]
    shared = fold.signals.take(rows, axis=2) * roots
    own = np.concatenate([shared[:, leaders], roots], axis=1)

    size = models + outputs * own.shape[1]
    matrix = np.zeros((size, size))
    places = np.arange(models, size).reshape(outputs, -1)
    matrix[:models, :models] = (shared @ shared.swapaxes(1, 2)).sum(axis=0)
    matrix[models:, :models] = (own @ shared.swapaxes(1, 2)).reshape(-1, models)
    matrix[:models, models:] = matrix[models:, :models].T
    matrix[places[:, :, None], places[:, None]] = own @ own.swapaxes(1, 2)
    if competing:
        chances = values[:, rows].astype(float)
        chances = np.sqrt(chances / chances.sum(axis=0))
        means = np.vstack(
            [np.einsum("kmr,kr->mr", shared, chances), (own * chances[:, None]).reshape(size - models, -1)]
        )
        matrix -= means @ means.T
    return matrix


def _important_rows(importance: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows drawn in proportion to their importance, and how many rows each stands for."""
    if len(importance) <= count:
        return np.arange(len(importance)), np.ones(len(importance))
    expected = importance.astype(float) + 1e-30
    expected = np.minimum(expected * (count / expected.sum()), 1)
    rows = np.flatnonzero(np.diff(np.floor(expected.cumsum() + 0.5), prepend=0))
    return rows, 1 / expected[rows]
