"""The Hessian of a linear blend, from a sample of rows. With exact gradients, Newton's minimum stays exact."""

import numpy as np

from foldstack.stacking.batches import Fold
from foldstack.stacking.losses import Softmax

FEWEST_ROWS = 400
ROWS_PER_MODEL = 10


def hessian(
    fold: Fold, bent: np.ndarray, leaders: np.ndarray, values: np.ndarray, curvatures: np.ndarray
) -> np.ndarray:
    """In the order of Linear.vector. It is float64, because near-duplicate models differ in the last digits."""
    outputs, models = len(values), fold.values.shape[1] + len(bent)
    importance = curvatures.sum(axis=0) * fold.weights * fold.leverage
    rows, repeats = _important_rows(importance, FEWEST_ROWS + ROWS_PER_MODEL * models)
    competing = isinstance(fold.scale.loss, Softmax)
    columns = np.ones((outputs, models + 1, len(rows)))  # the signals, the bent probabilities and the intercept
    columns[:, : models - len(bent)] = fold.signals.take(rows, axis=2)
    for place, model in enumerate(bent, start=models - len(bent)):
        columns[:, place] = fold.values[:, model].take(rows, axis=1)
    chances = values.take(rows, axis=1).astype(float)
    columns *= np.sqrt((chances if competing else curvatures.take(rows, axis=1)) * fold.weights[rows] * repeats)[
        :, None
    ]
    grams, own = columns @ columns.swapaxes(1, 2), np.append(leaders, models)

    size = models + outputs * len(own)
    matrix = np.zeros((size, size))
    places = np.arange(models, size).reshape(outputs, -1)
    matrix[:models, :models] = grams[:, :-1, :-1].sum(axis=0)
    matrix[models:, :models] = grams[:, own, :-1].reshape(-1, models)
    matrix[:models, models:] = matrix[models:, :models].T
    matrix[places[:, :, None], places[:, None]] = grams[:, own[:, None], own]
    if competing:
        columns *= np.sqrt(chances / chances.sum(axis=0))[:, None]
        means = np.vstack([columns[:, :-1].sum(axis=0), columns.take(own, axis=1).reshape(size - models, -1)])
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
