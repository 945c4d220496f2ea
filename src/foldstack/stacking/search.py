"""Choosing the meta-model from a set of folds, and from nothing else."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from foldstack.stacking.batches import Blend, Fold
from foldstack.stacking.booster import fit_booster
from foldstack.stacking.linear import Expansion, descend, expand
from foldstack.stacking.means import fit_mean
from foldstack.stacking.space import Family, Settings, Space

MEAN, SINGLE = Settings(Family.MEAN), Settings(Family.BEST_SINGLE)
DOMINANT = 0.8  # of the linear blend
# The gain, in standard errors, that a blend needs. The search picks the luckiest of many, so its bar is higher.
SEARCH_MARGIN = 0.5
BLEND_MARGIN = 0.25
FEW_ROWS = 1500  # with this many, the search needs one more standard error


@dataclass
class Search:
    folds: dict[int, Fold]  # a sample of each
    advisers: Callable[[int], list[int]]
    space: Space
    unseen: float = 0.0  # the share of the rows that the sample leaves out
    trials: list[dict[str, Any]] = field(default_factory=list)
    _losses: dict[Settings, np.ndarray] = field(default_factory=dict)

    def choose(self, trials: Iterable[int], seed: int) -> Settings:
        """The first start, unless the search clearly beats it or a simple blend is as good."""
        chosen = self.space.starts()[0]
        if not self._splits:
            return chosen
        best = min([chosen, *self._study(trials, seed)], key=self._mean_loss)
        # A sample favours blends with few parameters, so the smaller it is, the more it must show.
        margin = SEARCH_MARGIN + self.unseen + FEW_ROWS / len(self._row_losses(chosen))
        if self._beats(best, chosen, margin):
            chosen = best
        # The best of many close models is often only the luckiest, so it must either dominate or clearly win.
        usage = self._expansion.around.usage
        clear_win = margin + np.log(len(usage)) / 2
        stands_out = usage.max() >= DOMINANT * usage.sum() or self._beats(SINGLE, chosen, clear_win)
        # A mean that is worse than its best member is weighed down by poor models, however noisy the evidence.
        mean_is_sound = self._pooled_loss(MEAN) <= self._pooled_loss(SINGLE)
        simple = min([SINGLE] * bool(stands_out) + [MEAN] * mean_is_sound, key=self._mean_loss, default=chosen)
        return chosen if self._beats(chosen, simple, BLEND_MARGIN - 2 * self.unseen) else simple

    def fit(self, settings: Settings, folds: Sequence[Fold], exact: bool = False) -> Blend:
        """Trials take the linear blend from the expansion. An exact fit goes on from there, on any rows."""
        if settings.family not in (Family.LINEAR, Family.BOOSTER):
            return fit_mean(settings, folds)
        expansion = self._expansion
        sample = list(self.folds.values())
        if exact and (folds != sample or settings != Settings()):
            expansion = descend(expansion.fit(settings, sample), expansion.loss, settings, folds)
        linear = expansion.fit(settings, folds)
        if settings.family == Family.LINEAR:
            return linear
        return fit_booster(linear, expansion.loss, settings.passthrough, folds)

    @cached_property
    def _expansion(self) -> Expansion:
        return expand(Settings(), list(self.folds.values()))

    @cached_property
    def _splits(self) -> list[tuple[list[Fold], Fold]]:
        splits = (
            ([self.folds[n] for n in self.advisers(k) if n in self.folds], fold) for k, fold in self.folds.items()
        )
        return [(train, valid) for train, valid in splits if train]

    def _study(self, trials: Iterable[int], seed: int) -> list[Settings]:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        starts = self.space.starts()
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=len(starts), seed=seed))
        for start in starts:
            study.enqueue_trial({"family": start.family, **start.parameters()})
        tried: list[Settings] = []
        for _ in trials:
            trial = study.ask()
            tried.append(settings := self.space.suggest(trial))
            study.tell(trial, value := self._mean_loss(settings))
            self.trials.append({"number": trial.number, "value": value, "parameters": trial.params})
        return tried

    def _row_losses(self, settings: Settings) -> np.ndarray:
        if settings not in self._losses:
            self._losses[settings] = np.concatenate(
                [
                    valid.scale.loss.per_row(self.fit(settings, train).apply(valid), valid.y) * valid.weights
                    for train, valid in self._splits
                ]
            )
        return self._losses[settings]

    def _pooled_loss(self, settings: Settings) -> float:
        folds = list(self.folds.values())
        blend = self.fit(settings, folds)
        return sum(float(fold.scale.loss.per_row(blend.apply(fold), fold.y) @ fold.weights) for fold in folds)

    def _mean_loss(self, settings: Settings) -> float:
        return float(self._row_losses(settings).mean(dtype=float))

    def _beats(self, challenger: Settings, holder: Settings, margin: float) -> bool:
        gains = self._row_losses(holder) - self._row_losses(challenger)
        return bool(gains.mean() > margin * gains.std() / np.sqrt(len(gains)))
