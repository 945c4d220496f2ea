"""Metrics of labels, from weighted confusion matrices shaped (..., true class, predicted class).

The leading axes let a search for a decision rule score all its candidates in one call.
"""

import numpy as np

from foldstack.metrics.formulas import Weights


def tally(truth: np.ndarray, labels: np.ndarray, classes: int, weights: Weights) -> np.ndarray:
    cells = np.bincount(truth * classes + labels, weights, minlength=classes * classes)
    return cells.reshape(classes, classes).astype(np.float64)


def accuracy(matrix: np.ndarray) -> np.ndarray:
    right, actual, _ = _margins(matrix)
    return _ratio(right.sum(-1), actual.sum(-1))


def balanced_accuracy(matrix: np.ndarray) -> np.ndarray:
    right, actual, _ = _margins(matrix)
    return _mean_ratio(right, actual)


def f1(matrix: np.ndarray) -> np.ndarray:
    right, actual, predicted = _margins(matrix)
    return _ratio(2 * right, actual + predicted)[..., 1]


def macro_f1(matrix: np.ndarray) -> np.ndarray:
    right, actual, predicted = _margins(matrix)
    return _mean_ratio(2 * right, actual + predicted)


def mcc(matrix: np.ndarray) -> np.ndarray:
    right, actual, predicted = _margins(matrix)

    def spread(counts: np.ndarray) -> np.ndarray:
        return (counts * (counts.sum(-1, keepdims=True) - counts)).sum(-1)

    covariance = right.sum(-1) * actual.sum(-1) - (actual * predicted).sum(-1)
    return _ratio(covariance, np.sqrt(np.maximum(spread(actual) * spread(predicted), 0)))


def qwk(matrix: np.ndarray) -> np.ndarray:
    _, actual, predicted = _margins(matrix)
    places = np.arange(matrix.shape[-1], dtype=np.float64)
    cost = np.square(places[:, None] - places)
    observed = (matrix * cost).sum((-2, -1)) * actual.sum(-1)
    by_chance = (actual @ cost * predicted).sum(-1)
    return _ratio(by_chance - observed, by_chance)


def _margins(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per class: the weight predicted rightly, the weight there is, and the weight predicted."""
    return np.diagonal(matrix, axis1=-2, axis2=-1), matrix.sum(-1), matrix.sum(-2)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros(np.shape(below)), where=below > 0)


def _mean_ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Over the classes that occur."""
    return _ratio(_ratio(above, below).sum(-1), (below > 0).sum(-1))
