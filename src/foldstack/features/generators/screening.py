"""Screening a very wide table down to the numbers that are most related to the target, on a fold's training rows."""

from dataclasses import dataclass

import numpy as np

from foldstack.core.serialization import stored_as
from foldstack.features.dataset import Dataset
from foldstack.features.generators.base import FeatureGenerator, Generated, TrainingFold
from foldstack.features.preprocessing import Feature
from foldstack.features.scaling import subsample
from foldstack.features.views import SCREENED_NUMBERS, View, is_screened

MAX_CELLS = 20_000_000


@stored_as("screening")
@dataclass(frozen=True)
class Screening:
    """It adds no column. The table leaves out those that it names."""

    dropped: list[str]

    def describe(self, data: Dataset) -> list[Feature]:
        return []

    def transform(self, fold: TrainingFold, rows: np.ndarray) -> np.ndarray:
        return np.empty((len(rows), 0), np.float32)


class Screen(FeatureGenerator):
    position = 0

    def is_used(self, data: Dataset, view: View) -> bool:
        return is_screened(data, view)

    def fit_transform(self, fold: TrainingFold) -> list[Generated]:
        data, numbers = fold.data, fold.data.preprocessor.numbers
        sample = subsample(np.arange(len(fold.rows)), MAX_CELLS // len(numbers))
        rows, y = fold.rows[sample], fold.target_values(fold.targets)[sample]
        y = (y - y.mean(axis=0)).astype(np.float32)
        values = data.base.numbers[rows]
        scaled = data.scaler.transform(np.hstack([values, data.base.summaries[rows]]))[:, : len(numbers)]
        # The square catches a U shape, in which a line sees nothing.
        scores = sum(_explained(x, y) for x in (scaled, scaled**2, np.isnan(values).astype(np.float32)))
        kept = {numbers[position].column for position in np.argsort(-scores, kind="stable")[:SCREENED_NUMBERS]}
        kept |= {each.extractor.column for each in data.preprocessor.categoricals if each.is_string}
        step = Screening(sorted({number.column for number in numbers} - kept))
        return [(step, step.transform(fold, np.arange(data.row_count)))]


GENERATOR = Screen()


def _explained(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For each column, the sum of squares of the centred targets that a line in it explains."""
    centred = x - x.mean(axis=0)
    return np.asarray(np.square(centred.T @ y).sum(axis=1) / (np.square(centred).sum(axis=0) + 1e-6))
