"""What a meta-model sees: the base models' predictions on a common scale, with the sums that all trials share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.core.serialization import stored_as
from foldstack.metrics.losses import Transform
from foldstack.stacking.losses import AbsoluteLoss, LogisticLoss, SmoothLoss, SoftmaxLoss, smooth_loss

ModelPredictions = Sequence[np.ndarray] | np.ndarray  # (rows, outputs) for each model

SCALE_SAMPLE_CELLS = 4000  # of each model's predictions
MIN_SCALE_SAMPLE_ROWS = 200
QUANTILE_LEVELS = np.linspace(0, 1, 65)
PROBABILITY_FLOOR = 2e-4  # of the mean probability; below it a model's confidence is not believed
MIN_PROBABILITY_FLOOR = 1e-7
MIN_SHARE_OF_ZEROS = 0.005  # with this many exact zeros, a model counts votes
MAX_PASSTHROUGH_COLUMNS = 40
MAX_PASSTHROUGH_LEVELS = 60
PASSTHROUGH_SAMPLE_ROWS = 5000


@stored_as("stack_scale")
@dataclass(frozen=True)
class Scale:
    """Turns predictions into values: probabilities as they are, or numbers transformed by the metric and standardised.

    It is fitted without the target, so every fold may share it.
    """

    loss: SmoothLoss
    transform: Transform
    centre: np.ndarray  # (outputs, 1)
    spread: np.ndarray | float  # (outputs, 1), or one for all
    floors: np.ndarray  # (models, 1), added to probabilities before their logarithm is taken
    quantiles: np.ndarray  # (models, QUANTILE_LEVELS), of the values

    @classmethod
    def fit(cls, competition: Competition, predictions: ModelPredictions, rows: np.ndarray) -> "Scale":
        loss, transform = smooth_loss(competition.target, competition.metric), competition.metric.transform
        n_outputs = len(competition.target.outputs)
        rows = spaced_sample(rows, max(SCALE_SAMPLE_CELLS // n_outputs, MIN_SCALE_SAMPLE_ROWS))
        sample = np.array([model[rows].T for model in predictions], dtype=float)  # (models, outputs, rows)
        centre, spread, floors = np.zeros((n_outputs, 1)), np.ones((n_outputs, 1)), np.zeros((len(sample), 1))
        if isinstance(loss, LogisticLoss):
            floors[:, 0] = [_probability_floor(model) for model in sample]
        else:  # medians over the models, since one of them may be wild
            sample = transform.forward(sample)
            centre = np.median(sample.mean(axis=2), axis=0)[:, None]
            spread = np.array([[_typical_spread(of_output)] for of_output in sample.swapaxes(0, 1)])
        ordered = np.sort(((sample - centre) / spread).reshape(len(sample), -1), axis=1)
        quantiles = ordered[:, (QUANTILE_LEVELS * (ordered.shape[1] - 1)).astype(int)]
        return cls(loss, transform, centre, spread, floors.astype(np.float32), quantiles)

    @property
    def is_classification(self) -> bool:
        return isinstance(self.loss, LogisticLoss)

    @property
    def is_multiclass(self) -> bool:
        return isinstance(self.loss, SoftmaxLoss)

    def to_values(self, predictions: np.ndarray) -> np.ndarray:
        """From (rows, outputs) in the target's own units to (outputs, rows)."""
        if self.is_classification:
            return predictions.T
        return (self.transform.forward(predictions.astype(float)).T - self.centre) / self.spread

    def to_predictions(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `to_values`."""
        values = values.astype(float)
        if self.is_multiclass:
            return (values / values.sum(axis=0)).T
        if self.is_classification:
            return values.T.clip(0, 1)
        return self.transform.inverse((values * self.spread + self.centre).T)

    def model_values(self, predictions: ModelPredictions, rows: np.ndarray) -> np.ndarray:
        """(outputs, models, rows)."""
        values = np.empty((len(self.centre), len(predictions), len(rows)), dtype=np.float32)
        for model, predicted in enumerate(predictions):
            values[:, model] = self.to_values(predicted.take(rows, axis=0))
        return values

    def target_values(self, y: np.ndarray) -> np.ndarray:
        """(outputs, rows), one-hot for a multiclass target."""
        values = np.arange(len(self.centre))[:, None] == y.T if self.is_multiclass else self.to_values(y)
        return np.ascontiguousarray(values, dtype=np.float32)

    def logits(self, values: np.ndarray) -> np.ndarray:
        """Log probabilities for a multiclass target. In regression, the values themselves."""
        if not self.is_classification:
            return values
        odds = values + self.floors
        if not self.is_multiclass:
            odds /= 1 - values + self.floors
        return np.log(odds, out=odds)


def _typical_spread(predictions: np.ndarray) -> float:
    """Of one output's predictions, (models, rows). Constant models say nothing of the target's unit."""
    varies = np.ptp(predictions, axis=1) > 0
    if varies.any():
        return float(np.median(predictions[varies].std(axis=1)))
    return float(np.abs(predictions).max()) or 1.0


def _probability_floor(probabilities: np.ndarray) -> float:
    """A forest's or k-NN's exact zero only means less than one vote, so it counts as half of one."""
    rarer_share = min(probabilities.mean(), 1 - probabilities.mean())
    floor = max(PROBABILITY_FLOOR * rarer_share, MIN_PROBABILITY_FLOOR)
    if (probabilities == 0).mean() < MIN_SHARE_OF_ZEROS:
        return floor
    margins = np.minimum(probabilities, 1 - probabilities)
    one_vote = np.quantile(margins[margins > 0], 0.02) if margins.any() else 1.0
    return max(floor, min(one_vote / 2, rarer_share / 5))  # and always well below the base rate


@stored_as("passthrough")
@dataclass(frozen=True)
class Passthrough:
    """Encodes the first original columns as plain numbers."""

    levels: dict[str, list[str] | None]  # a text column's commonest values; None for a number or a date

    @classmethod
    def fit(cls, train: pd.DataFrame) -> "Passthrough":
        sample = train.iloc[spaced_sample(np.arange(len(train)), PASSTHROUGH_SAMPLE_ROWS), :MAX_PASSTHROUGH_COLUMNS]
        levels: dict[str, list[str] | None] = {}
        for name, column in sample.items():
            if column.dtype.kind in "fM":
                levels[str(name)] = None
            else:
                levels[str(name)] = column.value_counts().index[:MAX_PASSTHROUGH_LEVELS].tolist()
        return cls(levels)

    def encode(self, table: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
        encoded = np.empty((len(rows), len(self.levels)), dtype=np.float32)
        for position, (name, levels) in enumerate(self.levels.items()):
            column = table[name].iloc[rows]
            if levels is not None:
                encoded[:, position] = pd.Index(levels, dtype=object).get_indexer(column.astype(object))
            elif column.dtype.kind == "M":
                encoded[:, position] = (column - pd.Timestamp("2000")) / pd.Timedelta(days=1)
            else:
                encoded[:, position] = column.clip(-1e38, 1e38)  # the range of float32
        return encoded


@dataclass(eq=False)
class Batch:
    """The rows to predict.

    Attributes:
        values: The base models' probabilities or standardised values, (outputs, models, rows).
        logits: Those on the scale of a linear model.
        features: The first original columns as numbers, (rows, columns).
    """

    scale: Scale
    values: np.ndarray
    read_features: Callable[[], np.ndarray]  # deferred, since few meta-models use the features
    _ranks: dict[int, np.ndarray] = field(default_factory=dict, init=False)

    @cached_property
    def logits(self) -> np.ndarray:
        return self.scale.logits(self.values)

    @cached_property
    def features(self) -> np.ndarray:
        return self.read_features()

    def ranks(self, model: int) -> np.ndarray:
        """By stored quantiles, so that a row's rank does not depend on the rows that come with it."""
        if model not in self._ranks:
            self._ranks[model] = np.interp(self.values[:, model], self.scale.quantiles[model], QUANTILE_LEVELS)
        return self._ranks[model]


@dataclass(eq=False)
class Fold(Batch):
    """A batch whose targets are known.

    Attributes:
        y: On the scale of the values, (outputs, rows). NaN where a row lacks one of several targets.
        weights: One per row, with a mean of about 1.
    """

    y: np.ndarray
    weights: np.ndarray

    @classmethod
    def of_rows(
        cls,
        competition: Competition,
        scale: Scale,
        oof: ModelPredictions,
        rows: np.ndarray,
        read_features: Callable[[], np.ndarray],
    ) -> "Fold":
        if competition.weights is None:
            weights = np.ones(len(rows), dtype=np.float32)
        else:
            weights = (competition.weights[rows] / competition.weights.mean()).astype(np.float32)
        y = scale.target_values(competition.y[rows])
        return cls(scale, scale.model_values(oof, rows), read_features, y, weights)

    def row_losses(self, predictions: np.ndarray, loss: SmoothLoss | None = None) -> np.ndarray:
        """Weighted, and by default under the loss that compares blends."""
        by_output = (loss or self.scale.loss).per_output(predictions, self.y)
        return self._where_known(by_output).sum(axis=0) * self.weights

    def total_loss(self, predictions: np.ndarray, loss: SmoothLoss | None = None) -> float:
        return float(self.row_losses(predictions, loss).sum(dtype=float))

    def gradient_and_hessian(self, predictions: np.ndarray, loss: SmoothLoss) -> tuple[np.ndarray, np.ndarray]:
        """Of each output and row, weighted."""
        gradient, hessian = loss.gradient_and_hessian(predictions, self.y)
        return self._where_known(gradient) * self.weights, self._where_known(hessian) * self.weights

    def _where_known(self, by_output: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(self.y), 0, by_output) if self._lacks_targets else by_output

    @cached_property
    def _lacks_targets(self) -> bool:
        return bool(np.isnan(self.y).any())

    @cached_property
    def model_losses(self) -> np.ndarray:
        return np.array([self.total_loss(values) for values in self.values.swapaxes(0, 1)])

    @cached_property
    def error_gram(self) -> np.ndarray:
        """The squared error of a mean with weights w is w @ error_gram @ w."""
        n_models = self.values.shape[1]
        gram = np.zeros((n_models, n_models))
        for values, y in zip(self.values, self.y, strict=True):
            errors, weights = values - y, self.weights
            errors[:, np.isnan(y)] = 0
            if isinstance(self.scale.loss, AbsoluteLoss):  # one step of iteratively reweighted least squares
                sizes = np.abs(errors).mean(axis=0)
                slopes = 1 + self.scale.loss.tilt * np.sign(errors.mean(axis=0))
                weights = weights * slopes / (sizes + sizes.mean() / 20 + 1e-9)
            errors *= np.sqrt(weights)
            gram += errors @ errors.T
        return gram

    @cached_property
    def leverage(self) -> np.ndarray:
        """Rows on which the models disagree say the most about their weights."""
        disagreement = sum(logits.var(axis=0) for logits in self.logits)
        return 1 + disagreement / (np.mean(disagreement) + 1e-12)


@dataclass(eq=False)
class TrainingSet:
    """The folds that a meta-model is fitted on.

    Attributes:
        folds: Each with its `values`, `y` and `weights`.
        search_folds: All the folds of the search that this fit belongs to, each cut to a sample if it is large.
        cache: Lasts for that search. What is computed from `search_folds` alone may be kept here.
        is_trial: Whether the fit is only compared with others, so that an approximation will do.
    """

    folds: list[Fold]
    search_folds: list[Fold] = field(default_factory=list)
    cache: dict[str, Any] = field(default_factory=dict)
    is_trial: bool = False

    @property
    def scale(self) -> Scale:
        return self.folds[0].scale

    @property
    def model_losses(self) -> np.ndarray:
        """Each base model's loss, summed over the rows."""
        return np.sum([fold.model_losses for fold in self.folds], axis=0)

    @property
    def values(self) -> np.ndarray:
        """Of all the folds together, as are `y` and `weights`."""
        return np.concatenate([fold.values for fold in self.folds], axis=-1)

    @property
    def y(self) -> np.ndarray:
        return np.concatenate([fold.y for fold in self.folds], axis=-1)

    @property
    def weights(self) -> np.ndarray:
        return np.concatenate([fold.weights for fold in self.folds], axis=-1)


def best_models(folds: Sequence[Fold], share: float) -> np.ndarray:
    """That share of the models, at least one, the best first."""
    losses = np.sum([fold.model_losses for fold in folds], axis=0)
    return np.argsort(losses, kind="stable")[: max(1, round(share * len(losses)))]


def spaced_sample(rows: np.ndarray, max_rows: int) -> np.ndarray:
    """A random row from each of equal stretches, so that neither a file's order nor its period biases the sample."""
    if len(rows) <= max_rows:
        return rows
    edges = np.linspace(0, len(rows), max_rows + 1).astype(int)
    return rows[np.random.default_rng(0).integers(edges[:-1], edges[1:])]
