"""Fitting the stack, and predicting each fold by a stack in whose search and fit it took no part."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from foldstack.competition.competition import Competition
from foldstack.core.errors import InputError
from foldstack.folds.folds import Folds
from foldstack.stacking.families import BestSingle, MeanBlend, PlainMean
from foldstack.stacking.inputs import Fold, Passthrough, Scale, best_models, spaced_sample
from foldstack.stacking.meta_model import Blend, MetaModel
from foldstack.stacking.outliers import clipped
from foldstack.stacking.search import Search, TrialBudget, search_rows

MAX_FOLDS = 10  # the work grows with their square, so neighbours are merged beyond this


@dataclass(frozen=True)
class Selection:
    """What one search chose and fitted."""

    meta_model: MetaModel
    blend: Blend
    trials: list[dict[str, Any]]


@dataclass(frozen=True)
class SampledFold:
    whole: Fold
    sample: Fold  # for the trials


@dataclass(frozen=True)
class NestedSplit:
    rows: np.ndarray  # those that are predicted
    training: dict[int, np.ndarray]  # those that may be learnt from, by fold
    fold: int | None = None  # its number, if it and the training folds are whole

    @property
    def training_rows(self) -> np.ndarray:
        return np.sort(np.concatenate([self.rows[:0], *self.training.values()]))


class Stacker:
    """Searches and fits the meta-model on out-of-fold predictions, (models, rows, outputs).

    `trained_here` are the positions of the models that can predict new rows. Their median limits a regression's blend.
    """

    def __init__(
        self,
        competition: Competition,
        folds: Folds,
        oof: np.ndarray,
        budget: TrialBudget,
        trained_here: Sequence[int] = (),
    ) -> None:
        # With time folds, extrapolating is the point. And a competitor who names the meta-model gets exactly that.
        is_clipped = not (
            competition.target.is_classification or folds.times is not None or len(budget.space.families) == 1
        )
        self._median_of = np.array(trained_here if is_clipped else (), np.intp)
        self._competition, self._folds, self._oof, self._budget = competition, merged_folds(folds), oof, budget
        self.scale = Scale.fit(competition, oof, np.flatnonzero(folds.scored))
        self.passthrough = Passthrough.fit(competition.train)
        self._max_rows = search_rows(n_outputs=oof.shape[2], n_models=len(oof)) // self._folds.count
        self._unsampled_share = max(0, 1 - self._max_rows * self._folds.count / int(folds.scored.sum()))
        self._whole_folds = [self._sampled_fold(rows) for rows in rows_by_fold(self._folds)]

    @property
    def ranking(self) -> np.ndarray:
        """The models by their smooth loss, the best first."""
        return best_models([fold.whole for fold in self._whole_folds], share=1)

    def fit(self) -> Selection:
        """On all the folds."""
        return self._select(dict(enumerate(self._whole_folds)))

    def nested_predictions(self) -> np.ndarray:
        """Each fold's by a search and a fit without it. NaN for the rows that are never scored."""
        predictions = np.full(self._oof.shape[1:], np.nan)
        for split in nested_splits(self._folds):
            if split.fold is None:
                fold = self._fold(split.rows)
                selection = self._select({number: self._sampled_fold(rows) for number, rows in split.training.items()})
            else:
                fold = self._whole_folds[split.fold].whole
                selection = self._select({number: self._whole_folds[number] for number in split.training})
            values = np.asarray(selection.blend.predict(fold))
            if values.shape != fold.y.shape or not np.isfinite(values).all():
                raise InputError(
                    f"The meta-model {selection.meta_model.name} predicted an array of shape {values.shape}. "
                    f"Make it return finite numbers of shape (outputs, rows), here {fold.y.shape}."
                )
            predictions[split.rows] = self.scale.to_predictions(values)
        return predictions

    def _select(self, folds: dict[int, SampledFold]) -> Selection:
        if not folds:
            return Selection(PlainMean(), MeanBlend(np.full(len(self._oof), 1 / len(self._oof))), [])
        samples = {number: fold.sample for number, fold in folds.items()}
        search = Search(samples, self._folds, self._budget.space, self._unsampled_share)
        meta_model = search.choose(self._budget.trials(), self._competition.settings.seed)
        blend = search.fit(meta_model, [fold.whole for fold in folds.values()])
        if not isinstance(meta_model, BestSingle):
            blend = clipped(blend, list(samples.values()), self._median_of)
        return Selection(meta_model, blend, search.trials)

    def _sampled_fold(self, rows: np.ndarray) -> SampledFold:
        whole = self._fold(rows)
        if len(rows) <= self._max_rows:
            return SampledFold(whole, whole)
        return SampledFold(whole, self._fold(spaced_sample(rows, self._max_rows)))

    def _fold(self, rows: np.ndarray) -> Fold:
        read_features = partial(self.passthrough.encode, self._competition.train, rows)
        return Fold.of_rows(self._competition, self.scale, self._oof, rows, read_features)


def nested_splits(folds: Folds) -> list[NestedSplit]:
    """Each fold, with the folds that may be learnt from when it is predicted.

    The first time fold has none, and a single holdout is all that there is. So each half of it learns from the other.
    """
    rows = rows_by_fold(folds)
    splits = []
    for number in range(folds.count):
        if others := folds.other_folds(number):
            splits.append(NestedSplit(rows[number], {other: rows[other] for other in others}, number))
            continue
        in_order = rows[number]
        if folds.times is not None:
            in_order = in_order[np.argsort(folds.times[in_order], kind="stable")]
        first, second = np.array_split(in_order, 2)
        if len(second):
            splits += [NestedSplit(first, {number: second}), NestedSplit(second, {number: first})]
        else:
            splits.append(NestedSplit(first, {}))
    return splits


def rows_by_fold(folds: Folds) -> list[np.ndarray]:
    return [np.flatnonzero(folds.labels == number) for number in range(folds.count)]


def merged_folds(folds: Folds) -> Folds:
    if folds.count <= MAX_FOLDS:
        return folds
    return replace(folds, labels=np.where(folds.scored, folds.labels * MAX_FOLDS // folds.count, folds.labels))
