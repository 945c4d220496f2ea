"""The scales on which predictions are blended. They are fitted without the target, so every fold may share them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldstack.competition.competition import Competition
from foldstack.stacking.losses import Logistic, SmoothLoss, Softmax, smooth_loss

Models = Sequence[np.ndarray] | np.ndarray  # the predictions of each model, (rows, outputs)

SAMPLE_CELLS = 4000  # of each model
KNOTS = np.linspace(0, 1, 65)
FLOOR = 2e-4  # of the mean probability; below it a model's confidence is not believed


@dataclass(frozen=True)
class Scale:
    """Values are probabilities, or standardised numbers in the metric's own space. Signals are their logits."""

    loss: SmoothLoss
    transform: Any
    centre: np.ndarray  # (outputs, 1)
    spread: float
    floors: np.ndarray  # (models, 1)
    quantiles: np.ndarray  # (models, knots), of the values

    @classmethod
    def fitted(cls, competition: Competition, predictions: Models, rows: np.ndarray) -> "Scale":
        loss, transform = smooth_loss(competition.target, competition.metric.loss), competition.metric.transform
        outputs = len(competition.target.outputs)
        rows = evenly(rows, max(SAMPLE_CELLS // outputs, 200))
        sample = np.array([model[rows].T for model in predictions], dtype=float)
        centre, spread, floors = np.zeros((outputs, 1)), 1.0, np.zeros((len(sample), 1))
        if isinstance(loss, Logistic):
            floors[:, 0] = [_floor(model) for model in sample]
        else:
            sample = transform.forward(sample)
            centre = np.median(sample.mean(axis=2), axis=0)[:, None]
            spread = float(np.median((sample - centre).std(axis=(1, 2)))) or 1.0
        ordered = np.sort(((sample - centre) / spread).reshape(len(sample), -1), axis=1)
        quantiles = ordered[:, (KNOTS * (ordered.shape[1] - 1)).astype(int)]
        return cls(loss, transform, centre, spread, floors.astype(np.float32), quantiles)

    def values(self, predictions: np.ndarray) -> np.ndarray:
        if isinstance(self.loss, Logistic):
            return predictions.T
        return (self.transform.forward(predictions.astype(float)).T - self.centre) / self.spread

    def targets(self, y: np.ndarray) -> np.ndarray:
        values = np.arange(len(self.centre))[:, None] == y.T if isinstance(self.loss, Softmax) else self.values(y)
        return np.ascontiguousarray(values, dtype=np.float32)

    def signals(self, values: np.ndarray) -> np.ndarray:
        if not isinstance(self.loss, Logistic):
            return values
        signals = values + self.floors
        if not isinstance(self.loss, Softmax):
            signals /= 1 - values + self.floors
        return np.log(signals, out=signals)

    def predictions(self, values: np.ndarray) -> np.ndarray:
        """Back to (rows, outputs) in the target's own units."""
        values = values.astype(float)
        if isinstance(self.loss, Softmax):
            return (values / values.sum(axis=0)).T
        if isinstance(self.loss, Logistic):
            return values.T.clip(0, 1)
        return self.transform.inverse((values * self.spread + self.centre).T)


def _floor(probabilities: np.ndarray) -> float:
    """A forest's or k-NN's exact zero only means less than one vote, so it counts as part of one."""
    doubt = np.minimum(probabilities, 1 - probabilities)
    mean = min(probabilities.mean(), 1 - probabilities.mean())
    floor = max(FLOOR * mean, 1e-7)
    if (probabilities == 0).mean() < 0.005:
        return floor
    vote = np.quantile(doubt[doubt > 0], 0.02) if doubt.any() else 1.0
    return max(floor, min(vote / 2, mean / 5))


def evenly(rows: np.ndarray, most: int) -> np.ndarray:
    """At most so many of the rows. The jitter keeps a file's own period from biasing the sample."""
    if len(rows) <= most:
        return rows
    edges = np.linspace(0, len(rows), most + 1).astype(int)
    return rows[np.random.default_rng(0).integers(edges[:-1], edges[1:])]
