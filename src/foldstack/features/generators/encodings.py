"""Target and count encodings of a categorical, or of a combination of several. `interactions` chooses which."""

from dataclasses import dataclass

import numpy as np

from foldstack.core.serialization import stored_as
from foldstack.features.dataset import Dataset
from foldstack.features.generators.base import EncodedTarget, Generated, TrainingFold
from foldstack.features.preprocessing import Feature, as_matrix, count_levels
from foldstack.features.scaling import subsample

MIN_SMOOTHING, MAX_SMOOTHING = 0.5, 8.0  # rows' worth of the prior that is added to every level
ROUNDING_STEPS_PER_STD = 8
LOGIT_MARGIN = 1e-3  # keeps the logit of a pure level finite


@stored_as("target_encoding")
@dataclass(frozen=True)
class TargetEncoding:
    """The smoothed mean target of each row's level; for classes, its logit. The lists have an entry per column."""

    categoricals: tuple[int, ...]
    targets: list[EncodedTarget]
    priors: list[float]
    smoothings: list[float]
    rounding_steps: list[float]

    def describe(self, data: Dataset) -> list[Feature]:
        functions = [f"target_mean{target.suffix(data)}" for target in self.targets]
        return [data.preprocessor.describe_categoricals(self.categoricals, function) for function in functions]

    def transform(self, fold: TrainingFold, rows: np.ndarray) -> np.ndarray:
        data = fold.data
        codes = data.preprocessor.combine_codes(data.base.codes, self.categoricals)
        train_codes, level_count = codes[fold.rows], int(codes.max()) + 1
        columns = []
        for index, y in enumerate(fold.target_values(self.targets).T):
            prior, weights = self.priors[index], fold.target_weights(self.targets[index])
            level_weights = np.bincount(train_codes, weights, level_count)
            level_sums = np.bincount(train_codes, (y.astype(float) - prior) * weights, level_count)
            level_means = prior + level_sums / (level_weights + self.smoothings[index])
            column = _on_output_scale(level_means[codes[rows]], data)
            columns.append(_rounded(column, self.rounding_steps[index]))
        return as_matrix(columns, len(rows))


def fit_target_encoding(fold: TrainingFold, categoricals: tuple[int, ...], codes: np.ndarray) -> Generated:
    """Cross-fitted in one pass, from sums by level and inner fold. `codes` are the combined ones of all rows."""
    level_count, inner_count = int(codes.max()) + 1, int(fold.inner_folds.max()) + 1
    cells = codes[fold.rows] * inner_count + fold.inner_folds

    def sums(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each level; and for each training row, over the rows of its level that it may learn from."""
        by_cell = np.bincount(cells, values, level_count * inner_count).reshape(level_count, inner_count)
        by_level = by_cell.sum(axis=1)
        with_own_fold = by_cell.cumsum(axis=1) if fold.is_time_ordered else by_level[:, None]
        return by_level, (with_own_fold - by_cell).ravel()[cells]

    weight_sums = sums(fold.weights)
    priors, smoothings, rounding_steps, columns = [], [], [], []
    for target, y in zip(fold.targets, fold.target_values(fold.targets).T, strict=True):
        weights = fold.target_weights(target)
        level_weights, out_of_fold_weights = weight_sums if weights is fold.weights else sums(weights)
        # One prior for all: a mean per inner fold would differ between them, and so leak their targets.
        prior = float(np.average(y, weights=weights))
        centred = y.astype(float) - prior
        level_sums, out_of_fold_sums = sums(centred * weights)
        smoothing = _smoothing(level_sums, level_weights, np.average(centred**2, weights=weights))
        deviations = (level_sums / (level_weights + smoothing))[codes]
        deviations[fold.rows] = out_of_fold_sums / (out_of_fold_weights + smoothing)
        column = _on_output_scale(prior + deviations, fold.data)
        # Coarse values are quicker to bin and to split on, and do not let a tree tell the inner folds apart.
        rounding_step = float(column[subsample(fold.rows)].std() / ROUNDING_STEPS_PER_STD) or 1.0
        columns.append(_rounded(column, rounding_step))
        priors.append(prior)
        smoothings.append(smoothing)
        rounding_steps.append(rounding_step)
    step = TargetEncoding(categoricals, fold.targets, priors, smoothings, rounding_steps)
    return step, as_matrix(columns, len(codes))


def _smoothing(level_sums: np.ndarray, level_weights: np.ndarray, variance: float) -> float:
    """The variance within levels over that between them: the more the levels differ, the less they are shrunk."""
    repeats = level_weights > 1
    excess = (level_sums[repeats] ** 2 / level_weights[repeats] - variance).sum()
    between = excess / max(1, (level_weights[repeats] - 1).sum())
    if between <= 0:
        return MAX_SMOOTHING
    return float(np.clip((variance - between) / between, MIN_SMOOTHING, MAX_SMOOTHING))


def _on_output_scale(means: np.ndarray, data: Dataset) -> np.ndarray:
    means = means.astype(np.float32)
    if not data.target.is_classification:
        return means
    return np.log((means + LOGIT_MARGIN) / (1 + LOGIT_MARGIN - means))


def _rounded(values: np.ndarray, step: float) -> np.ndarray:
    return np.round(values / step) * step


@stored_as("count_encoding")
@dataclass(frozen=True)
class CountEncoding:
    """How many rows of train and test have the row's combination of levels. A new one counts as 1."""

    categoricals: tuple[int, ...]

    def describe(self, data: Dataset) -> list[Feature]:
        return [data.preprocessor.describe_categoricals(self.categoricals, "count")]

    def transform(self, fold: TrainingFold, rows: np.ndarray) -> np.ndarray:
        codes = fold.data.preprocessor.combine_codes(fold.data.base.codes, self.categoricals)
        return self.count(codes, fold.data)[rows]

    @staticmethod
    def count(codes: np.ndarray, data: Dataset) -> np.ndarray:
        return count_levels(codes, data.known_count, data.duplicate_rows).astype(np.float32)[codes, None]
