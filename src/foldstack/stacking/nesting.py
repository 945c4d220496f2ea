"""Fitting the stack, and scoring it on rows that took no part in its search, its fit or its decision rule."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from foldstack.competition.competition import Competition
from foldstack.folds.folds import Folds
from foldstack.stacking.allowance import Allowance
from foldstack.stacking.batches import Blend, Fold, make_fold
from foldstack.stacking.means import Median
from foldstack.stacking.passthrough import Passthrough
from foldstack.stacking.planning import search_rows
from foldstack.stacking.scales import Scale, evenly
from foldstack.stacking.search import Search
from foldstack.stacking.space import Family, Settings

MOST_FOLDS = 10  # the work grows with their square, so neighbours are merged beyond this

T = TypeVar("T")


@dataclass(frozen=True)
class Choice:
    settings: Settings
    blend: Blend
    trials: list[dict[str, Any]]


def cross_fit(folds: Folds, fit: Callable[[list[int]], T]) -> list[tuple[np.ndarray, T]]:
    """Each fold's rows, with what `fit` made of that fold's advisers."""
    return [(np.flatnonzero(folds.labels == k), fit(folds.other_folds(k))) for k in range(folds.count)]


def merged(folds: Folds) -> Folds:
    if folds.count <= MOST_FOLDS:
        return folds
    return replace(folds, labels=np.where(folds.scored, folds.labels * MOST_FOLDS // folds.count, folds.labels))


class Stacker:
    def __init__(self, competition: Competition, folds: Folds, oof: np.ndarray, allowance: Allowance) -> None:
        self._competition, self._folds, self._oof = competition, merged(folds), oof
        self._allowance = allowance
        self.scale = Scale.fitted(competition, oof, np.flatnonzero(folds.scored))
        self.passthrough = Passthrough.fitted(competition.train)
        rows = [np.flatnonzero(self._folds.labels == k) for k in range(self._folds.count)]
        self._whole = [self._fold(each) for each in rows]
        most = search_rows(oof.shape[2], len(oof)) // len(rows)
        self._samples = [
            whole if len(each) <= most else self._fold(evenly(each, most))
            for whole, each in zip(self._whole, rows, strict=True)
        ]
        self._unseen = max(0, 1 - most * len(rows) / sum(map(len, rows)))

    def final(self) -> Choice:
        return self._choose(list(range(self._folds.count)))

    def nested_predictions(self) -> np.ndarray:
        """NaN for the rows that are never scored."""
        predictions = np.full(self._oof.shape[1:], np.nan)
        for fold, (rows, choice) in zip(self._whole, cross_fit(self._folds, self._choose), strict=True):
            predictions[rows] = self.scale.predictions(choice.blend.apply(fold))
        return predictions

    def _choose(self, advisers: list[int]) -> Choice:
        if not advisers:
            return Choice(Settings(Family.MEAN), Median(np.ones(len(self._oof))), [])
        search = Search(
            {k: self._samples[k] for k in advisers}, self._folds.other_folds, self._allowance.space, self._unseen
        )
        settings = search.choose(self._allowance.trials(), self._competition.settings.seed)
        return Choice(settings, search.fit(settings, [self._whole[k] for k in advisers], exact=True), search.trials)

    def _fold(self, rows: np.ndarray) -> Fold:
        read_features = partial(self.passthrough.encode, self._competition.train, rows)
        return make_fold(self._competition, self.scale, self._oof, rows, read_features)
