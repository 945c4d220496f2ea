"""The net's optimisers. Each updates its weights in place, and may overwrite the gradient."""

import numpy as np

BETA_1, BETA_2 = 0.9, 0.99  # Adam's decay rates; the step relies on 1 - BETA_1 == sqrt(1 - BETA_2)
MUON_MOMENTUM = 0.9
MUON_STEP_SIZE = 0.2  # the root mean square of an update, which is about Adam's, so that one learning rate suits both
# Odd quintics that, one after another, take any singular value from 0.01 to 1 to somewhere near 1.
NEWTON_SCHULZ = ((4.08, -6.89, 2.93), (3.95, -6.3, 2.64), (3.74, -5.59, 2.3), (2.88, -3.14, 1.2))
SMALLEST_MOMENT, FLUSH_EVERY = 1e-20, 64  # a dead unit's would decay into subnormal floats, which are very slow


class AdamW:
    """The moments are sums, not means: their constant factors cancel in the step."""

    def __init__(self, weights: np.ndarray, weight_decay: float) -> None:
        self.weights = weights
        self.weight_decay = weight_decay
        self.first_moment, self.second_moment, self._step = np.zeros((3, *weights.shape), np.float32)
        self.updates = 0

    def step(self, gradient: np.ndarray, learning_rate: float) -> None:
        self.updates += 1
        self.first_moment *= BETA_1
        self.first_moment += gradient
        self.second_moment *= BETA_2
        self.second_moment += np.square(gradient, out=gradient)
        if self.updates % FLUSH_EVERY == 1:
            self.first_moment[np.abs(self.first_moment) < SMALLEST_MOMENT] = 0
            np.maximum(self.second_moment, 1e-13, out=self.second_moment)
        np.sqrt(self.second_moment, out=self._step)
        np.divide(self.first_moment, self._step, out=self._step)
        self._step *= learning_rate * (1 - BETA_2**self.updates) ** 0.5 / (1 - BETA_1**self.updates)
        self.weights *= 1 - learning_rate * self.weight_decay
        self.weights -= self._step


class Muon:
    """Momentum, orthogonalised (Jordan and others, 2024), so that a matrix learns as fast in every direction.

    On tables it needs a fraction of Adam's updates, since one-hot and piecewise-linear columns are highly correlated.
    """

    def __init__(self, weights: np.ndarray, weight_decay: float) -> None:
        self.weights = weights
        self.weight_decay = weight_decay
        self.momentum = np.zeros_like(weights)

    def step(self, gradient: np.ndarray, learning_rate: float) -> None:
        self.momentum *= MUON_MOMENTUM
        self.momentum += gradient
        gradient += MUON_MOMENTUM * self.momentum  # Nesterov's look-ahead
        update = orthogonalised(gradient)
        update *= learning_rate * MUON_STEP_SIZE * max(update.shape) ** 0.5
        self.weights *= 1 - learning_rate * self.weight_decay
        self.weights -= update


def orthogonalised(matrix: np.ndarray) -> np.ndarray:
    """With the same singular vectors, and singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (np.linalg.norm(matrix) + np.float32(1e-12))
    for linear, cubic, quintic in NEWTON_SCHULZ:
        gram = matrix @ matrix.T
        polynomial = gram @ gram
        polynomial *= quintic
        polynomial += cubic * gram
        polynomial.flat[:: len(gram) + 1] += linear
        matrix = polynomial @ matrix
    return matrix
