"""A score for each row's free text, which lets trees use it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foldstack.core.serialization import stored_as
from foldstack.features.dataset import Dataset
from foldstack.features.generators.base import EncodedTarget, FeatureGenerator, Generated, TrainingFold
from foldstack.features.preprocessing import Feature, FeatureKind
from foldstack.features.views import View

SMOOTHING = 0.5


@stored_as("text_score")
@dataclass(frozen=True)
class TextScore:
    """The row's TF-IDF, times how far each n-gram shifts the mean target. A column per target."""

    targets: list[EncodedTarget]
    smoothing: float

    def describe(self, data: Dataset) -> list[Feature]:
        columns = tuple(data.text_columns)
        return [Feature(f"text_score{target.suffix(data)}({' & '.join(columns)})", columns) for target in self.targets]

    def transform(self, fold: TrainingFold, rows: np.ndarray) -> np.ndarray:
        return self.fit_predict(fold)(np.ones(len(fold.rows), bool), rows)

    def fit_predict(self, fold: TrainingFold) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        tfidf = fold.data.base.tfidf
        by_ngram = tfidf[fold.rows].T
        y = fold.target_values(self.targets)
        centred = (y - y.mean(axis=0)).astype(np.float32)
        target_weights = np.column_stack([fold.target_weights(target) for target in self.targets]).astype(np.float32)
        if (target_weights == target_weights[:, :1]).all():  # one product then serves all targets
            target_weights = target_weights[:, :1]

        def score(is_fitted: np.ndarray, rows: np.ndarray) -> np.ndarray:
            weights = np.where(is_fitted[:, None], target_weights, 0)
            shifts = (by_ngram @ (centred * weights)) / (by_ngram @ weights + self.smoothing)
            return tfidf[rows] @ shifts

        return score


class TextScores(FeatureGenerator):
    position = 20

    def is_used(self, data: Dataset, view: View) -> bool:
        return view.is_encoded and bool(data.text_columns) and data.preprocessor.makes(FeatureKind.TEXT_SCORE)

    def fit_transform(self, fold: TrainingFold) -> list[Generated]:
        step = TextScore(fold.targets, SMOOTHING)
        return [(step, fold.cross_fit(step.fit_predict(fold)))]


GENERATOR = TextScores()
