"""A small neural net in NumPy, so that the default install needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np

from foldstack.core.errors import InputError
from foldstack.core.serialization import stored_as
from foldstack.features.baselines import AUTO_BASELINE
from foldstack.features.views import View
from foldstack.metrics.losses import Loss
from foldstack.models.base import EarlyStopping, FitContext, FitResult, Fitted, Model, probabilities
from foldstack.models.optimisers import AdamW, Muon

CHECKPOINTS = 12  # evenly spaced points at which the net is validated, and to which it can be truncated
PATIENCE = 3  # in checkpoints
MIN_BATCH_SIZE = 32
# By optimiser: the fewest updates in all, and in an epoch. Without them, little data would barely train.
MIN_UPDATES = {"adamw": (300, 32), "muon": (144, 16)}
WARM_UP = 0.1  # the share of updates in which the learning rate rises
AVERAGE_EVERY = 4  # updates between two steps of the moving average
AVERAGE_SPAN = 1 / 16  # the share of all updates that the moving average remembers
HUBER_DELTA = 0.05  # in standard deviations; below this the absolute loss is smoothed to a parabola
SCALE_RATE = 8  # times the learning rate, for the scales of the inputs
PREDICTION_ROWS = 1024
IMPORTANCE_ROWS = 2000


class MLP(Model):
    """ReLU layers with dropout, a one-cycle schedule, and a moving average of the weights.

    Args:
        view: The form of the features; `View.BINNED` by default.
        hidden: The width of each hidden layer.
        epochs: Passes over the training rows. Little data gets more.
        batch_size: Rows per update. Little data gets fewer.
        learning_rate: The peak of the schedule.
        dropout: The share of hidden units that each row loses in training.
        input_dropout: The same for the inputs.
        weight_decay: Decoupled, as in AdamW.
        optimiser: "adamw", or "muon" for the hidden layers, which needs fewer and larger batches.
        scale_inputs: Learn a scale for each input, quickly, so that the net soon ignores the useless ones.
    """

    view = View.BINNED
    library = "numpy"
    iterative = True
    multi_output = True
    standardises_target = True
    baseline = AUTO_BASELINE

    def __init__(
        self,
        view: View | str | None = None,
        hidden: Sequence[int] = (256, 128),
        epochs: float = 16,
        batch_size: int = 256,
        learning_rate: float = 0.003,
        dropout: float = 0.15,
        input_dropout: float = 0.0,
        weight_decay: float = 0.05,
        optimiser: str = "adamw",
        scale_inputs: bool = False,
    ) -> None:
        if optimiser not in MIN_UPDATES:
            raise InputError(f"MLP has no optimiser {optimiser!r}. Give one of {', '.join(map(repr, MIN_UPDATES))}.")
        super().__init__(
            view,
            hidden=tuple(hidden),
            epochs=epochs,
            batch_size=batch_size,
            learning_rate=learning_rate,
            dropout=dropout,
            input_dropout=input_dropout,
            weight_decay=weight_decay,
        )
        # Only when they are used, since other parameters would outdate the results of earlier releases.
        if optimiser != "adamw":
            self.parameters["optimiser"] = optimiser
        if scale_inputs:
            self.parameters["scale_inputs"] = scale_inputs

    @property
    def optimiser(self) -> str:
        return str(self.parameters.get("optimiser", "adamw"))

    def fit(self, context: FitContext) -> FitResult:
        x, row_weights, rng = context.train.x, context.train.weights, np.random.default_rng(context.seed)
        y = context.train.y.reshape(len(x), -1)
        targets = (y == np.arange(context.n_classes) if context.n_classes > 2 else y).astype(np.float32)
        batch_size, updates = self.schedule(len(x))
        sizes = (x.shape[1], *self.parameters["hidden"], targets.shape[1])
        network = Network(sizes, self.parameters["input_dropout"], self.parameters["dropout"], batch_size, rng)
        if context.n_classes:
            network.layers[-1][1][:] = _prior_logits(targets, context.n_classes)
        optimisers = self._optimisers(network)
        fitted, stopping = FittedMLP(sizes, [], context.n_classes), EarlyStopping(context, PATIENCE)

        unseen, average = np.arange(0), network.weights.copy()
        least_new_share = min(1.0, AVERAGE_EVERY / (AVERAGE_SPAN * updates))
        for update in range(1, updates + 1):
            if len(unseen) < batch_size:
                unseen = rng.permutation(len(x))
            rows, unseen = unseen[:batch_size], unseen[batch_size:]
            outputs = network.forward(x[rows])
            batch_weights = None if row_weights is None else row_weights[rows]
            network.backward(loss_gradient(outputs, targets[rows], batch_weights, context))
            learning_rate = _one_cycle(update, updates) * self.parameters["learning_rate"]
            for optimiser, gradient, factor in optimisers:
                optimiser.step(gradient, factor * learning_rate)
            if update % AVERAGE_EVERY == 0:
                average += max(least_new_share, AVERAGE_EVERY / update) * (network.scaled_weights() - average)
            if update % (updates // CHECKPOINTS) == 0:
                fitted.checkpoints.append(average.copy())
                if stopping.should_stop(context.validation_loss(partial(fitted.predict, precision=np.float32))):
                    break
        importances = np.linalg.norm(network.first_matrix(), axis=1) * x[:IMPORTANCE_ROWS].std(axis=0)
        return FitResult(fitted, stopping, importances)

    def _optimisers(self, network: "Network") -> list[tuple[AdamW | Muon, np.ndarray, float]]:
        """Each with its gradient, and its factor on the learning rate."""
        weight_decay = self.parameters["weight_decay"]
        *hidden, last = zip(
            _blocks(network.weights, network.sizes), _blocks(network.gradient, network.sizes), strict=True
        )
        hidden_optimiser = Muon if self.optimiser == "muon" else AdamW
        optimisers = [(hidden_optimiser(weights, weight_decay), gradient, 1.0) for weights, gradient in hidden]
        optimisers.append((AdamW(last[0], weight_decay), last[1], 1.0))
        if self.parameters.get("scale_inputs"):
            optimisers.append((AdamW(network.scales, weight_decay=0), network.scale_gradient, SCALE_RATE))
        return optimisers

    def schedule(self, rows: int) -> tuple[int, int]:
        """The batch size and the number of updates."""
        min_updates, min_batches = MIN_UPDATES[self.optimiser]
        batch_size = min(self.parameters["batch_size"], max(MIN_BATCH_SIZE, rows // min_batches), rows)
        updates = max(min_updates, self.parameters["epochs"] * rows / batch_size)
        multiple = CHECKPOINTS * AVERAGE_EVERY
        return batch_size, round(updates / multiple) * multiple

    def space(self, trial: Any) -> dict[str, Any]:
        is_muon = self.optimiser == "muon"
        lowest_rate, highest_rate = (0.008, 0.04) if is_muon else (0.001, 0.008)
        width = trial.suggest_int("width", 128, 384, step=64)
        return {
            "hidden": (width, *[width // 2] * trial.suggest_int("more_layers", 1, 2)),
            "learning_rate": trial.suggest_float("learning_rate", lowest_rate, highest_rate, log=True),
            "dropout": trial.suggest_float("dropout", 0.0, 0.4, step=0.05),
            "input_dropout": trial.suggest_float("input_dropout", 0.0, 0.15, step=0.05),
            "weight_decay": trial.suggest_float("weight_decay", 0.3 if is_muon else 0.05, 2.0, log=True),
        }


def loss_gradient(
    outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray | None, context: FitContext
) -> np.ndarray:
    """The gradient of a batch's mean loss with respect to the net's outputs."""
    gradient = (probabilities(outputs, context.n_classes) if context.n_classes else outputs) - targets
    if context.loss in (Loss.ABSOLUTE, Loss.QUANTILE):
        gradient = (gradient * (1 / HUBER_DELTA)).clip(-1, 1)
    if context.loss is Loss.QUANTILE:  # doubled, so that the median's is the absolute loss's
        gradient *= 2 * np.where(gradient > 0, 1 - context.quantile, context.quantile)
    if weights is not None:
        gradient *= weights[:, None]
    return gradient / len(outputs)


def _prior_logits(targets: np.ndarray, n_classes: int) -> np.ndarray:
    shares = targets.mean(axis=0).clip(1e-4, 1 - 1e-4)
    return np.log(shares if n_classes > 2 else shares / (1 - shares))


def _one_cycle(update: int, updates: int) -> float:
    """The share of the peak learning rate: up in a line, then down in a line to 2%."""
    return min(update / (WARM_UP * updates), 1.02 - update / updates)


def _blocks(flat: np.ndarray, sizes: tuple[int, ...]) -> list[np.ndarray]:
    """Each layer's matrix with its bias as the last row, as views of one vector."""
    blocks, start = [], 0
    for inputs, outputs in pairwise(sizes):
        blocks.append(flat[start : start + (inputs + 1) * outputs].reshape(inputs + 1, outputs))
        start += blocks[-1].size
    return blocks


def _layers(flat: np.ndarray, sizes: tuple[int, ...]) -> list[tuple[np.ndarray, np.ndarray]]:
    return [(block[:-1], block[-1]) for block in _blocks(flat, sizes)]


class Network:
    """The net in training: `forward` remembers what `backward` needs in order to fill `gradient`."""

    def __init__(
        self, sizes: tuple[int, ...], input_dropout: float, dropout: float, batch_size: int, rng: np.random.Generator
    ) -> None:
        count = sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))
        self.weights, self.gradient = np.zeros((2, count), np.float32)
        self.sizes = sizes
        self.scales, self.scale_gradient = np.ones((sizes[0], 1), np.float32), np.zeros((sizes[0], 1), np.float32)
        self.layers, self._layer_gradients = _layers(self.weights, sizes), _layers(self.gradient, sizes)
        for matrix, _ in self.layers:
            matrix[:] = rng.uniform(-1, 1, matrix.shape) / np.sqrt(len(matrix))
        # Slicing dropout masks from one long random vector is far cheaper than drawing new ones.
        draws = rng.random(2 * batch_size * max(sizes), np.float32)
        self._input_masks = (draws >= input_dropout) / np.float32(1 - input_dropout)
        self._hidden_masks = (draws >= dropout) / np.float32(1 - dropout)
        self._drops_inputs = input_dropout > 0
        self.rng = rng
        self._inputs: list[np.ndarray] = []  # of each layer
        self._gates: list[np.ndarray] = []  # of each hidden layer: the ReLU's derivative times the dropout mask

    def first_matrix(self) -> np.ndarray:
        """With the scales of the inputs, which cost less here than on each batch."""
        return np.asarray(self.layers[0][0] * self.scales)

    def scaled_weights(self) -> np.ndarray:
        """Those of the same net without scales."""
        weights = self.weights.copy()
        _layers(weights, self.sizes)[0][0][:] = self.first_matrix()
        return weights

    def forward(self, x: np.ndarray) -> np.ndarray:
        """Overwrites `x`."""
        if self._drops_inputs:
            x *= self._mask(self._input_masks, x)
        self._inputs, self._gates = [x], []
        layers = [(self.first_matrix(), self.layers[0][1]), *self.layers[1:]]
        for matrix, bias in layers[:-1]:
            x = x @ matrix
            x += bias
            gate = (x > 0).astype(np.float32)
            gate *= self._mask(self._hidden_masks, x)
            x *= gate
            self._inputs.append(x)
            self._gates.append(gate)
        matrix, bias = layers[-1]
        return np.asarray(x @ matrix + bias)

    def backward(self, output_gradient: np.ndarray) -> None:
        gradient, ones = output_gradient, np.ones(len(output_gradient), np.float32)
        for layer in reversed(range(len(self.layers))):
            matrix_gradient, bias_gradient = self._layer_gradients[layer]
            np.matmul(self._inputs[layer].T, gradient, out=matrix_gradient)
            np.matmul(ones, gradient, out=bias_gradient)
            if layer > 0:
                gradient = np.dot(gradient, self.layers[layer][0].T)
                gradient *= self._gates[layer - 1]
        np.einsum("io,io->i", matrix_gradient, self.layers[0][0], out=self.scale_gradient[:, 0])
        matrix_gradient *= self.scales

    def _mask(self, masks: np.ndarray, like: np.ndarray) -> np.ndarray:
        start = self.rng.integers(len(masks) - like.size)
        return np.asarray(masks[start : start + like.size].reshape(like.shape))


@stored_as("mlp")
@dataclass(frozen=True)
class FittedMLP(Fitted):
    sizes: tuple[int, ...]  # of the input, each hidden layer, and the output
    checkpoints: list[np.ndarray]  # all the weights as one vector; the last is the one that predicts
    n_classes: int

    def truncated(self, iterations: int) -> Self:
        return replace(self, checkpoints=self.checkpoints[:iterations][-1:])

    def predict(self, x: Any, precision: type = np.float64) -> np.ndarray:
        """In float64, so that a row's prediction does not depend on the rows beside it."""
        *hidden, (last_matrix, last_bias) = _layers(self.checkpoints[-1].astype(precision), self.sizes)
        pieces = []
        for activations in np.array_split(x, 1 + len(x) // PREDICTION_ROWS):
            for matrix, bias in hidden:
                activations = activations @ matrix
                activations += bias
                np.maximum(activations, 0, out=activations)
            pieces.append(activations @ last_matrix + last_bias)
        outputs = np.concatenate(pieces)
        return probabilities(outputs, self.n_classes) if self.n_classes else outputs
