"""A small neural net in NumPy, so that the default install needs no torch."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from foldstack.features.views import View
from foldstack.metrics.losses import Loss
from foldstack.models.base import FitContext, Fitted, FoldSize, Model
from foldstack.models.links import chances

CHECKS = 12  # the run is judged, and can be kept, at this many evenly spaced points
MIN_UPDATES = 300
AVERAGE_EVERY = 4


class MLP(Model):
    """ReLU layers with dropout, AdamW on a one-cycle schedule, and a moving average of the weights."""

    view = View.BINNED
    library = "numpy"
    fits_targets_together = True
    learns_in_steps = True
    has_short_steps = True
    promise = 8

    def __init__(
        self,
        view: View | None = None,
        hidden: tuple[int, ...] = (256, 128),
        epochs: float = 16,
        batch_size: int = 256,
        learning_rate: float = 0.003,
        dropout: float = 0.15,
        input_dropout: float = 0.0,
        weight_decay: float = 0.05,
    ) -> None:
        shape = {"hidden": tuple(hidden), "epochs": epochs, "batch_size": batch_size}
        restraint = {"dropout": dropout, "input_dropout": input_dropout, "weight_decay": weight_decay}
        super().__init__(view, **shape, learning_rate=learning_rate, **restraint)

    def fit(self, lesson: FitContext) -> Fitted:
        x, rng = lesson.train.x, np.random.default_rng(lesson.seed)
        y = lesson.train.y.reshape(len(x), -1)
        centre, spread = (0.0, 1.0) if lesson.classes else (y.mean(axis=0), y.std(axis=0) + 1e-12)
        goal = (y == np.arange(lesson.classes) if lesson.classes > 2 else (y - centre) / spread).astype(np.float32)
        batch_size, updates = self._schedule(len(x))
        sizes = (x.shape[1], *self.parameters["hidden"], goal.shape[1])
        trainer = _Trainer(sizes, self.parameters["input_dropout"], self.parameters["dropout"], batch_size, rng)
        if lesson.classes:
            shares = goal.mean(axis=0).clip(1e-4, 1 - 1e-4)
            trainer.layers[-1][1][:] = np.log(shares if lesson.classes > 2 else shares / (1 - shares))
        fitted = _MLPFit(sizes, [], lesson.classes, centre, spread)

        def error_at(rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
            error = (chances(scores, lesson.classes) if lesson.classes else scores) - goal[rows]
            if lesson.loss is Loss.ABSOLUTE:
                error = (error * 20).clip(-1, 1)
            if lesson.train.weights is not None:
                error *= lesson.train.weights[rows, None]
            return error / len(rows)

        order, average = np.arange(0), trainer.weights.copy()
        pull = min(1.0, AVERAGE_EVERY * 16 / updates)
        for update in range(1, updates + 1):
            if len(order) < batch_size:
                order = rng.permutation(len(x))
            rows, order = order[:batch_size], order[batch_size:]
            trainer.backward(error_at(rows, trainer.forward(x[rows])))
            rate = min(update / (0.1 * updates), 1.02 - update / updates) * self.parameters["learning_rate"]
            trainer.step(update, rate, self.parameters["weight_decay"])
            if update % AVERAGE_EVERY == 0:
                average += max(pull, AVERAGE_EVERY / update) * (trainer.weights - average)
            if update % (updates // CHECKS) == 0:
                fitted.snapshots.append(average.copy())
                if lesson.enough(lesson.watched_loss(fitted.predict_roughly), patience=3):
                    break
        fitted.importances = np.linalg.norm(trainer.layers[0][0], axis=1) * x[:2000].std(axis=0)
        return fitted

    def _schedule(self, rows: int) -> tuple[int, int]:
        """Small data gets small batches and a floor on updates, or it would barely start to learn."""
        batch_size = min(self.parameters["batch_size"], max(32, rows // 32), rows)
        updates = max(MIN_UPDATES, self.parameters["epochs"] * rows / batch_size)
        return batch_size, int(updates // (CHECKS * AVERAGE_EVERY)) * CHECKS * AVERAGE_EVERY

    def seconds(self, size: FoldSize) -> float:
        sizes = (size.columns, *self.parameters["hidden"], size.outputs)
        weights = sum(left * right for left, right in pairwise(sizes))
        batch_size, updates = self._schedule(size.rows)
        per_row = 8e-11 * weights + 2e-9 * sum(sizes)
        per_update = 8e-5 + 2e-9 * weights + batch_size * per_row
        return float(updates * per_update + (size.rows + size.asked) * per_row + 2e-8 * size.rows * size.columns)

    def with_effort(self, effort: float) -> Self:
        """Effort goes half into width and half into epochs."""
        hidden, epochs = self.parameters["hidden"], self.parameters["epochs"]
        widening = min(max(effort ** (1 / 3), 0.25), 3)
        wider = tuple(max(16, 16 * round(width * widening / 16)) for width in hidden)
        return self if effort == 1 else self.changed(hidden=wider, epochs=max(2, round(epochs * min(effort**0.5, 4))))

    def space(self, trial: Any) -> dict[str, Any]:
        width = trial.suggest_int("width", 128, 384, step=64)
        return {
            "hidden": (width, *[width // 2] * trial.suggest_int("more_layers", 1, 2)),
            "learning_rate": trial.suggest_float("learning_rate", 0.001, 0.008, log=True),
            "dropout": trial.suggest_float("dropout", 0.0, 0.4, step=0.05),
            "input_dropout": trial.suggest_float("input_dropout", 0.0, 0.15, step=0.05),
            "weight_decay": trial.suggest_float("weight_decay", 0.05, 2.0, log=True),
        }


def _layers(flat: np.ndarray, sizes: tuple[int, ...]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each layer's matrix and bias, as views of one vector that the optimiser updates in a single pass."""
    layers, start = [], 0
    for inputs, outputs in pairwise(sizes):
        block = flat[start : start + (inputs + 1) * outputs].reshape(inputs + 1, outputs)
        layers.append((block[:-1], block[-1]))
        start += block.size
    return layers


class _Trainer:
    def __init__(
        self, sizes: tuple[int, ...], input_dropout: float, dropout: float, batch_size: int, rng: np.random.Generator
    ) -> None:
        count = sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))
        self.weights, self.gradient, self.momentum, self.energy, self.scratch = np.zeros((5, count), np.float32)
        self.layers, self.gradients = _layers(self.weights, sizes), _layers(self.gradient, sizes)
        for matrix, _ in self.layers:
            matrix[:] = rng.uniform(-1, 1, matrix.shape) / np.sqrt(len(matrix))
        # Cutting masks from one random strip is far cheaper than drawing new ones.
        chance = rng.random(2 * batch_size * max(sizes), np.float32)
        self.strips = [(chance >= rate) / np.float32(1 - rate) for rate in (input_dropout, dropout)]
        self.rng = rng
        self.inputs: list[np.ndarray] = []
        self.gates: list[np.ndarray] = []

    def forward(self, x: np.ndarray) -> np.ndarray:
        x *= self._mask(0, x)
        self.inputs, self.gates = [x], []
        for matrix, bias in self.layers[:-1]:
            x = x @ matrix
            x += bias
            gate = (x > 0).astype(np.float32)
            gate *= self._mask(1, x)
            x *= gate
            self.inputs.append(x)
            self.gates.append(gate)
        return np.asarray(x @ self.layers[-1][0] + self.layers[-1][1])

    def _mask(self, strip: int, like: np.ndarray) -> np.ndarray:
        start = self.rng.integers(len(self.strips[strip]) - like.size)
        return np.asarray(self.strips[strip][start : start + like.size].reshape(like.shape))

    def backward(self, error: np.ndarray) -> None:
        ones = np.ones(len(error), np.float32)
        for place in reversed(range(len(self.layers))):
            np.matmul(self.inputs[place].T, error, out=self.gradients[place][0])
            np.matmul(ones, error, out=self.gradients[place][1])
            if place:
                error = np.dot(error, self.layers[place][0].T)
                error *= self.gates[place - 1]

    def step(self, update: int, rate: float, decay: float) -> None:
        self.momentum *= 0.9
        self.momentum += self.gradient
        self.energy *= 0.99
        self.energy += np.square(self.gradient, out=self.gradient)
        if update % 64 == 1:  # dead units would decay into subnormal floats, which are very slow
            self.momentum[np.abs(self.momentum) < 1e-20] = 0
            np.maximum(self.energy, 1e-13, out=self.energy)
        np.sqrt(self.energy, out=self.scratch)
        np.divide(self.momentum, self.scratch, out=self.scratch)
        self.scratch *= rate * (1 - 0.99**update) ** 0.5 / (1 - 0.9**update)
        self.weights *= 1 - rate * decay
        self.weights -= self.scratch


@dataclass
class _MLPFit(Fitted):
    sizes: tuple[int, ...]
    snapshots: list[np.ndarray]
    classes: int
    centre: Any
    spread: Any

    def keep(self, steps: int) -> None:
        self.snapshots = self.snapshots[:steps][-1:]

    def predict(self, x: Any) -> np.ndarray:
        """In float64, so that a row's prediction does not depend on the rows beside it."""
        return self.predict_roughly(x, np.float64)

    def predict_roughly(self, x: np.ndarray, precision: type = np.float32) -> np.ndarray:
        *hidden, (last, last_bias) = _layers(self.snapshots[-1].astype(precision), self.sizes)
        pieces = []
        for piece in np.array_split(x, 1 + len(x) // 1024):
            for matrix, bias in hidden:
                piece = piece @ matrix
                piece += bias
                np.maximum(piece, 0, out=piece)
            pieces.append(piece @ last + last_bias)
        scores = np.concatenate(pieces)
        return chances(scores, self.classes) if self.classes else scores * self.spread + self.centre
