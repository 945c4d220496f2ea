"""Choosing the meta-model from a set of folds, and from nothing else."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldstack.folds.folds import Folds
from foldstack.stacking.families import BestSingle, PlainMean
from foldstack.stacking.inputs import Fold, TrainingSet
from foldstack.stacking.linear import search_approximation
from foldstack.stacking.meta_model import Blend, MetaModel
from foldstack.stacking.space import MIN_PERIODS, Space

BEST_SINGLE, PLAIN_MEAN = BestSingle(), PlainMean()

# Margins are gains in standard errors. The search picks the luckiest of many, so its margin is the higher.
SEARCH_MARGIN = 0.5  # of the best trial over the first
BLEND_MARGIN = 0.25  # of a fitted blend over the best single model or the plain mean
FEW_ROWS = 1500  # with this many, the search needs one more standard error
DOMINANT_SHARE = 0.8  # of the linear blend's weight

# How submission.json lists what the clock left out.
CUT_SLOW_FAMILIES = "the booster family"
CUT_TRIALS = "its trials after number "


def search_rows(n_outputs: int, n_models: int) -> int:
    """Trials see at most this many rows. The meta-model that wins is fitted on all."""
    affordable = min(50_000, 2_000_000 // (n_outputs * (n_models + 10)))
    informative = min(10_000, 500_000 // n_outputs)
    return max(affordable, informative)


@dataclass(frozen=True)
class SearchLimits:
    """What a budget allows the stack.

    Args:
        deadline: The time.monotonic() at which trials stop.
        skip_slow: Whether to leave out the slow meta-models, such as the booster.
        max_trials: Counted over the searches of all the folds.
    """

    deadline: float | None = None
    skip_slow: bool = False
    max_trials: int | None = None

    @classmethod
    def from_cut(cls, cut: Sequence[str]) -> "SearchLimits":
        """The limits that repeat a run, from its record's `cut`."""
        counts = [int(part.removeprefix(CUT_TRIALS)) for part in cut if part.startswith(CUT_TRIALS)]
        return cls(skip_slow=CUT_SLOW_FAMILIES in cut, max_trials=min(counts, default=None))


class TrialBudget:
    """Applies the limits to all the searches of one stack, and notes what they cut, so that it can be repeated."""

    def __init__(self, space: Space, n_trials: int, limits: SearchLimits | None = None) -> None:
        self._n_trials, self._limits = n_trials, limits or SearchLimits()
        self.space = space.filtered(lambda model: not (model.is_slow and self._limits.skip_slow))
        self._skipped_families = len(self.space.families) < len(space.families)
        self._n_done, self._stopped_early = 0, False

    def trials(self) -> Iterator[int]:
        """Those of one search."""
        deadline, max_trials = self._limits.deadline, self._limits.max_trials
        for number in range(self._n_trials):
            is_late = deadline is not None and time.monotonic() >= deadline
            if is_late or self._n_done == max_trials:
                self._stopped_early = True
                return
            self._n_done += 1
            yield number

    @property
    def cut(self) -> list[str]:
        cut = []
        if self._skipped_families:
            cut.append(CUT_SLOW_FAMILIES)
        if self._stopped_early:
            cut.append(f"{CUT_TRIALS}{self._n_done}")
        return cut


class Search:
    """Compares meta-models by cross-validation within the given folds.

    Args:
        folds: A sample of each fold, by its number.
        split: Says which folds may be learnt from when one is predicted.
        space: The candidates.
        unsampled_share: The share of the rows that the samples leave out.
    """

    def __init__(self, folds: dict[int, Fold], split: Folds, space: Space, unsampled_share: float) -> None:
        self.trials: list[dict[str, Any]] = []
        self._folds, self._space, self._unsampled_share = list(folds.values()), space, unsampled_share
        self._cache: dict[str, Any] = {}
        self._losses: dict[str, np.ndarray] = {}
        self._splits = []
        for number, validation in folds.items():
            training = [folds[other] for other in split.other_folds(number) if other in folds]
            if training:
                self._splits.append((training, validation))

    def choose(self, trials: Iterable[int], seed: int) -> MetaModel:
        """The first trial, unless another clearly beats it or a simple blend is as good."""
        chosen = self._space.first_trials()[0]
        if not self._splits or (self._space.is_fixed and not self._space.has_choices):
            return chosen
        if self._space.period_default:
            return self._choose_by_period(chosen, trials, seed)
        best = min([chosen, *self._run_trials(trials, seed)], key=self._mean_loss)
        # A sample favours meta-models with few parameters, so the smaller it is, the more it must show.
        margin = SEARCH_MARGIN + self._unsampled_share + FEW_ROWS / len(self._row_losses(chosen))
        if self._beats(best, chosen, margin):
            chosen = best
        if self._space.is_fixed:
            return chosen
        simple = min(self._sound_simple_blends(chosen, margin), key=self._mean_loss, default=chosen)
        return chosen if self._beats(chosen, simple, BLEND_MARGIN - 2 * self._unsampled_share) else simple

    def _choose_by_period(self, default: MetaModel, trials: Iterable[int], seed: int) -> MetaModel:
        """The rows of a period are not independent, so their standard error means little. Only periods won count."""
        if len(self._splits) < MIN_PERIODS:
            return default
        candidates = [*self._run_trials(trials, seed), BEST_SINGLE, PLAIN_MEAN]
        winners = [model for model in candidates if (self._fold_losses(model) < self._fold_losses(default)).all()]
        return min(winners, key=self._mean_loss, default=default)

    def fit(self, model: MetaModel, folds: list[Fold], is_trial: bool = False) -> Blend:
        return model.fit(self._training_set(folds, is_trial))

    def _training_set(self, folds: list[Fold], is_trial: bool) -> TrainingSet:
        return TrainingSet(folds, self._folds, self._cache, is_trial)

    def _sound_simple_blends(self, chosen: MetaModel, margin: float) -> list[MetaModel]:
        sound: list[MetaModel] = []
        # The best of many close models is often only the luckiest, so it must either dominate or clearly win.
        weights = search_approximation(self._training_set(self._folds, is_trial=True)).around.weights
        dominates = weights.max() >= DOMINANT_SHARE * weights.sum()
        if dominates or self._beats(BEST_SINGLE, chosen, margin + np.log(len(weights)) / 2):
            sound.append(BEST_SINGLE)
        # A mean that is worse than its best member is weighed down by poor models, however noisy the evidence.
        if self._training_loss(PLAIN_MEAN) <= self._training_loss(BEST_SINGLE):
            sound.append(PLAIN_MEAN)
        return sound

    def _run_trials(self, trials: Iterable[int], seed: int) -> list[MetaModel]:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        first_trials = self._space.first_trials()
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=len(first_trials), seed=seed))
        for model in first_trials:
            study.enqueue_trial(_parameters(model))
        tried = []
        for _ in trials:
            trial = study.ask()
            model = self._space.suggest(trial)
            loss = self._mean_loss(model)
            study.tell(trial, loss)
            tried.append(model)
            self.trials.append({"number": trial.number, "value": loss, "parameters": _parameters(model)})
        return tried

    def _row_losses(self, model: MetaModel) -> np.ndarray:
        """Each row's, predicted by a fit without its fold."""
        key = repr(_parameters(model))
        if key not in self._losses:
            by_fold = []
            for training, validation in self._splits:
                blend = self.fit(model, training, is_trial=True)
                by_fold.append(validation.row_losses(blend.predict(validation)))
            self._losses[key] = np.concatenate(by_fold)
        return self._losses[key]

    def _fold_losses(self, model: MetaModel) -> np.ndarray:
        fold_ends = np.cumsum([len(validation.weights) for _, validation in self._splits])
        return np.array([losses.sum(dtype=float) for losses in np.split(self._row_losses(model), fold_ends[:-1])])

    def _mean_loss(self, model: MetaModel) -> float:
        return float(self._row_losses(model).mean(dtype=float))

    def _training_loss(self, model: MetaModel) -> float:
        blend = self.fit(model, self._folds, is_trial=True)
        return sum(fold.total_loss(blend.predict(fold)) for fold in self._folds)

    def _beats(self, challenger: MetaModel, incumbent: MetaModel, margin: float) -> bool:
        gains = self._row_losses(incumbent) - self._row_losses(challenger)
        standard_error = gains.std() / np.sqrt(len(gains))
        return bool(gains.mean() > margin * standard_error)


def _parameters(model: MetaModel) -> dict[str, Any]:
    return {"family": model.name, **model.settings}
