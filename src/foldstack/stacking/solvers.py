"""Small quadratic problems, with one unknown per model."""

import numpy as np

CLIMBING_STEPS = 30
PATIENCE = 3


def non_negative_minimum(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """The w >= 0 that minimises w @ matrix @ w / 2 - vector @ w, by block principal pivoting."""
    size = len(vector)
    free = np.ones(size, dtype=bool)
    tolerance = 1e-10 * np.abs(vector).max()
    fewest, patience = size + 1, PATIENCE
    for _ in range(20 * size):
        weights = np.zeros(size)
        weights[free] = np.linalg.solve(matrix[free][:, free], vector[free])
        wrong = np.flatnonzero(np.where(free, weights < 0, matrix @ weights - vector < -tolerance))
        if not len(wrong):
            break
        fewest, patience = (len(wrong), PATIENCE) if len(wrong) < fewest else (fewest, patience - 1)
        free[wrong if patience > 0 else wrong[-1]] ^= True  # swapping all is fast, swapping one cannot cycle
    return weights.clip(0)


def climb(gram: np.ndarray) -> np.ndarray:
    """Add the model that helps most, repeats allowed, and keep the best mean that was seen."""
    own_errors = gram.diagonal()
    overlap, error = np.zeros(len(gram)), 0.0
    picks, errors = [], []
    for count in range(1, CLIMBING_STEPS + 1):
        with_each = own_errors + 2 * overlap
        pick = with_each.argmin()
        error += with_each[pick]
        overlap += gram[pick]
        picks.append(pick)
        errors.append(error / count**2)
    best = picks[: np.argmin(errors) + 1]
    return np.bincount(best, minlength=len(gram)) / len(best)
