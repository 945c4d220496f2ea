"""The built-in meta-models, and those of them that average. To add one, define it here and list it at the end."""

from dataclasses import dataclass

import numpy as np

from foldstack.competition.competition import Competition
from foldstack.core.serialization import stored_as
from foldstack.stacking.booster import BoosterMetaModel
from foldstack.stacking.inputs import QUANTILE_LEVELS, Batch, TrainingSet, best_models
from foldstack.stacking.linear import LinearMetaModel, non_negative_minimum
from foldstack.stacking.losses import SquaredLoss
from foldstack.stacking.meta_model import MetaModel, normalised

N_CLIMBING_STEPS = 30
PERIOD_DECAY = 0.25  # each time fold counts this much of the next, since the latest is the most like test
ERROR_TOLERANCE = 0.2  # a model with 10% more error than the best keeps 80% of its weight, and with 35% more a tenth
CLIMBED_SHARE = 1 / 3  # of the weights, so that a model that is always the best is not outvoted by many others
MIN_WEIGHT = 0.1  # of the largest; a model with less need not be run on new rows
TRIMMED_SHARE = 0.25  # of the weight, at each end


@stored_as("mean_blend")
@dataclass(frozen=True)
class MeanBlend:
    """A weighted mean of the base models' probabilities or values.

    Args:
        weights: One per model, summing to 1.
    """

    weights: np.ndarray

    def predict(self, batch: Batch) -> np.ndarray:
        return self.weights.astype(np.float32) @ batch.values


@stored_as("rank_mean_blend")
class RankMeanBlend(MeanBlend):
    """The mean rank is mapped back through the models' quantiles, so that it can be scored like a prediction."""

    def predict(self, batch: Batch) -> np.ndarray:
        ranks = sum(self.weights[model] * batch.ranks(model) for model in np.flatnonzero(self.weights).tolist())
        return normalised(batch, np.interp(ranks, QUANTILE_LEVELS, self.weights @ batch.scale.quantiles))


@stored_as("trimmed_mean_blend")
class TrimmedMeanBlend(MeanBlend):
    """The weighted mean of each row's middle predictions."""

    def predict(self, batch: Batch) -> np.ndarray:
        used = np.flatnonzero(self.weights)
        values = batch.values[:, used]
        order = values.argsort(axis=1, kind="stable")
        cumulative = self.weights[used][order].cumsum(axis=1).clip(TRIMMED_SHARE, 1 - TRIMMED_SHARE)
        kept_weights = np.diff(cumulative, axis=1, prepend=TRIMMED_SHARE) / (1 - 2 * TRIMMED_SHARE)
        return normalised(batch, (np.take_along_axis(values, order, axis=1) * kept_weights).sum(axis=1))


class BestSingle(MetaModel):
    name = "best single"

    def fit(self, train: TrainingSet) -> MeanBlend:
        return MeanBlend(_spread_over(train, best_models(train.folds, share=0), 1.0))

    def first_trials(self) -> list[MetaModel]:
        return []  # the search considers it anyway


class PlainMean(MetaModel):
    name = "plain mean"

    def fit(self, train: TrainingSet) -> MeanBlend:
        return MeanBlend(_spread_over(train, best_models(train.folds, share=1), 1.0))

    def first_trials(self) -> list[MetaModel]:
        return []


@dataclass(frozen=True)
class WeightedMean(MetaModel):
    """Non-negative weights that sum to 1 and minimise the squared error, shrunk towards each other."""

    name = "weighted mean"
    keep: float = 1.0
    shrink: float = 100.0

    def fit(self, train: TrainingSet) -> MeanBlend:
        kept = best_models(train.folds, self.keep)
        gram = _error_gram(train, kept)
        n_rows = sum(len(fold.weights) for fold in train.folds)
        noise_variance = gram.diagonal().min() / n_rows + 1e-9
        # Once normalised, this solution is also the one under the constraint that the weights sum to 1.
        weights = non_negative_minimum(gram / noise_variance + self.shrink * np.eye(len(kept)), np.ones(len(kept)))
        return MeanBlend(_spread_over(train, kept, weights))


@dataclass(frozen=True)
class HillClimbing(MetaModel):
    name = "hill climbing"
    keep: float = 1.0

    def fit(self, train: TrainingSet) -> MeanBlend:
        kept = best_models(train.folds, self.keep)
        return MeanBlend(_spread_over(train, kept, hill_climb(_error_gram(train, kept))))


class PeriodMean(MetaModel):
    """Hill climbing on each fold alone, averaged with more weight on the later folds.

    The rows of one period share its shocks, so a time fold is one observation rather than thousands. Pooled, the most
    turbulent period would decide the weights, and a free intercept and scale would carry its shock into the future.
    """

    name = "period mean"

    def fit(self, train: TrainingSet) -> MeanBlend:
        recency = PERIOD_DECAY ** np.arange(len(train.folds))[::-1]
        by_period = [hill_climb(fold.error_gram) for fold in train.folds]
        return MeanBlend(np.average(by_period, axis=0, weights=recency))


class TrimmedMean(MetaModel):
    """An interquartile mean, in which the models that are about as good as the best weigh about the same.

    A few periods tell a poor forecaster from a good one, but not a good one from another. And any of them can go far
    astray in the next period, which trimming survives.
    """

    name = "trimmed mean"

    def fit(self, train: TrainingSet) -> TrimmedMeanBlend:
        losses = np.array([fold.model_losses for fold in train.folds])
        errors = np.sqrt(losses) if type(train.scale.loss) is SquaredLoss else losses
        log_errors = np.log(errors.clip(np.finfo(float).tiny)).mean(axis=0)  # so that a turbulent period counts no more
        closeness = np.exp(-np.square((log_errors - log_errors.min()) / ERROR_TOLERANCE))
        climbed = np.mean([hill_climb(fold.error_gram) for fold in train.folds], axis=0)
        weights = (1 - CLIMBED_SHARE) * closeness / closeness.sum() + CLIMBED_SHARE * climbed
        kept = np.flatnonzero(weights >= MIN_WEIGHT * weights.max())
        return TrimmedMeanBlend(_spread_over(train, kept, weights[kept]))


@dataclass(frozen=True)
class RankMean(MetaModel):
    name = "rank mean"
    keep: float = 1.0

    def fit(self, train: TrainingSet) -> RankMeanBlend:
        return RankMeanBlend(_spread_over(train, best_models(train.folds, self.keep), 1.0))

    def first_trials(self) -> list[MetaModel]:
        return [RankMean(keep=0.3)]  # its weights are equal, so weak models must stay out

    def suits(self, competition: Competition) -> bool:
        return competition.metric.is_rank_based


def hill_climb(error_gram: np.ndarray) -> np.ndarray:
    """Add the model that helps most, repeats allowed, and return the weights of the best mean that was seen."""
    overlap = np.zeros(len(error_gram))  # of each model's errors with the summed errors of those picked
    summed_error = 0.0
    picks, mean_errors = [], []
    for count in range(1, N_CLIMBING_STEPS + 1):
        increases = error_gram.diagonal() + 2 * overlap
        pick = increases.argmin()
        summed_error += increases[pick]
        overlap += error_gram[pick]
        picks.append(pick)
        mean_errors.append(summed_error / count**2)
    best_picks = picks[: np.argmin(mean_errors) + 1]
    return np.bincount(best_picks, minlength=len(error_gram)) / len(best_picks)


def _error_gram(train: TrainingSet, models: np.ndarray) -> np.ndarray:
    return np.sum([fold.error_gram for fold in train.folds], axis=0)[models][:, models]


def _spread_over(train: TrainingSet, models: np.ndarray, weights: np.ndarray | float) -> np.ndarray:
    """A weight for every model, summing to 1, from those of some."""
    all_weights = np.zeros(train.folds[0].values.shape[1])
    all_weights[models] = weights
    return all_weights / all_weights.sum()


# Their first trials run in this order, and the very first is the one that the others must beat.
BUILT_IN: tuple[MetaModel, ...] = (
    BestSingle(),
    PlainMean(),
    LinearMetaModel(),
    WeightedMean(),
    HillClimbing(),
    PeriodMean(),
    TrimmedMean(),
    RankMean(),
    BoosterMetaModel(),
)


class Family:
    """The names of the built-in meta-models, for the "family" of the stack's space."""

    BEST_SINGLE = BestSingle.name
    MEAN = PlainMean.name
    LINEAR = LinearMetaModel.name
    WEIGHTED_MEAN = WeightedMean.name
    HILL_CLIMBING = HillClimbing.name
    PERIOD_MEAN = PeriodMean.name
    TRIMMED_MEAN = TrimmedMean.name
    RANK_MEAN = RankMean.name
    BOOSTER = BoosterMetaModel.name
