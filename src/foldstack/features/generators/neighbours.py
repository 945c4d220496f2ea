"""How near each row is to the training rows of each class.

Distances are taken once to each fold of labelled rows. A training fold then uses the folds that it holds, so all folds
together cost one pass over the pairs of rows.
"""

import math
from dataclasses import astuple, dataclass
from functools import partial

import numpy as np

from foldstack.core.errors import ModelSkipped
from foldstack.core.files import digest
from foldstack.core.serialization import stored_as
from foldstack.features.dataset import Dataset
from foldstack.features.generators.base import FeatureGenerator, Generated, TrainingFold
from foldstack.features.preprocessing import AMOUNTS, NEIGHBOURS_SOURCE, Feature
from foldstack.features.scaling import subsample
from foldstack.features.views import Table, View

MAX_REFERENCE_ROWS = 60_000
MAX_ROWS = 300_000
MAX_CLASSES = 30
REGRESSION_CLASSES = 5  # quantile bins of the target
BUCKETS = 8  # per class; the nearest row in each is a cheap approximation of the nearest few
SAMPLE_ROWS = 2000  # on which the two distances are compared
MIN_GAIN = 2  # standard errors
SECONDS_PER_PAIR, SECONDS_PER_PAIR_AND_COLUMN = 1e-9, 1.9e-11
CHUNK_ROWS = 256

# Saved steps depend on these.
AVERAGED_NEIGHBOURS = 4
RADIUS = 1024  # whole-number coordinates this small make float32 sums exact, whatever their order
EXTRA_COORDINATE = 3.0
MIN_DISTANCE = 1e-3
LARGEST_COUNT = 1e15


@stored_as("neighbour_distances")
@dataclass(frozen=True)
class NeighbourDistances:
    """For the nearest row and for the mean of the nearest few: each class's margin over its rival, and the distance."""

    class_count: int
    buckets_per_fold: int
    reference_rows_per_fold: int
    count_columns: list[int]  # if any, rows are compared by their shares of these; otherwise in View.SCALED

    def describe(self, data: Dataset) -> list[Feature]:
        kind = "class" if data.target.is_classification else "quantile"
        names = []
        for neighbours in (1, AVERAGED_NEIGHBOURS):
            names += [f"knn{neighbours}_margin({kind} {index})" for index in range(self.class_count)]
            names.append(f"knn{neighbours}_distance")
        return [Feature(name, (NEIGHBOURS_SOURCE,)) for name in names]

    def transform(self, fold: TrainingFold, rows: np.ndarray) -> np.ndarray:
        data = fold.data
        # Each worker starts at another fold, so that it computes what the others are not waiting for.
        order = np.roll(np.arange(data.folds.count), -(2 * fold.spec.fold + 1)).tolist()
        by_fold = {}
        for other in order:
            if other not in fold.spec.held_out:
                key = f"{data.key}-neighbours-{digest(astuple(self), other)}"
                by_fold[other] = fold.cached(key, partial(self._distances_to_fold, data, other))[rows]
        distances = np.sort(np.concatenate(list(by_fold.values()), axis=2), axis=2)
        columns = []
        for by_class in (distances[:, :, 0], distances[:, :, :AVERAGED_NEIGHBOURS].mean(axis=2)):
            ascending = np.sort(by_class, axis=1)
            nearest, second = ascending[:, :1], ascending[:, 1:2]
            rival = np.where(by_class == nearest, second, nearest)
            columns += [(by_class - rival) / (nearest + second + MIN_DISTANCE), nearest]
        return np.hstack(columns)

    def _distances_to_fold(self, data: Dataset, fold: int) -> np.ndarray:
        """(row, class, bucket): the distance to the nearest row of that fold, other than itself or one of its group."""
        references, buckets = self._reference_rows(data, fold)
        filled_buckets, bucket_starts = np.unique(buckets, return_index=True)

        # |a - b|² = |a|² - 2ab + |b|². One product gives the last two terms; the first does not affect the minimum.
        points = _on_a_sphere(_coordinates(data, self.count_columns, np.arange(data.row_count)))
        squared_norms = (points * points).sum(axis=1, keepdims=True)
        left = np.hstack([points, np.ones_like(squared_norms)])
        right = np.ascontiguousarray(np.hstack([-2 * points[references], squared_norms[references]]).T)
        reference_index = np.full(len(points), -1)
        reference_index[references] = np.arange(len(references))
        # An extra row is treated as the training row that it copies, or whose group it shares.
        anchors, groups = data.extra.anchors, data.folds.groups
        reference_index[data.train_count : len(data.y)] = np.where(anchors >= 0, reference_index[anchors], -1)
        if groups is not None:
            groups = np.concatenate([groups, np.where(anchors >= 0, groups[anchors], -1)])

        nearest = np.full((len(points), self.class_count * self.buckets_per_fold), np.inf, np.float32)
        for start in range(0, len(points), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            squared = left[chunk] @ right
            if groups is None:
                own = np.flatnonzero(reference_index[chunk] >= 0)
                squared[own, reference_index[chunk][own]] = np.inf
            else:
                same_group = groups[chunk, None] == groups[references]
                squared[: len(same_group)][same_group] = np.inf
            nearest[chunk, filled_buckets] = np.minimum.reduceat(squared, bucket_starts, axis=1)
        distances = np.sqrt(nearest + squared_norms) / RADIUS
        return distances.clip(max=2).reshape(len(points), self.class_count, self.buckets_per_fold)

    def _reference_rows(self, data: Dataset, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """A sample of the fold's rows, and each one's bucket, sorted by bucket."""
        _, rows = data.folds.split(fold)
        rows = np.random.default_rng(fold).permutation(rows)[: self.reference_rows_per_fold]
        y = data.y[rows, 0]
        if not data.target.is_classification:
            y = np.searchsorted(np.quantile(y, np.arange(1, self.class_count) / self.class_count), y)
        buckets = y.astype(int) * self.buckets_per_fold + np.arange(len(rows)) % self.buckets_per_fold
        order = np.argsort(buckets, kind="stable")
        return rows[order], buckets[order]


def _coordinates(data: Dataset, count_columns: list[int], rows: np.ndarray) -> np.ndarray:
    if not count_columns:
        return Table(data, View.SCALED).take(rows)
    # Rows of counts are alike when their shares are, which the angle between their roots measures (Hellinger).
    return np.sqrt(np.nan_to_num(data.base.numbers[rows[:, None], count_columns]).clip(0, LARGEST_COUNT))


def _on_a_sphere(x: np.ndarray) -> np.ndarray:
    """With many columns, distance then acts like the angle between rows; with few, it stays nearly as it was."""
    extended = np.hstack([x, np.full((len(x), 1), EXTRA_COORDINATE)])
    return np.round(extended * (RADIUS / np.linalg.norm(extended, axis=1, keepdims=True))).astype(np.float32)


class Neighbours(FeatureGenerator):
    position = 30

    def is_used(self, data: Dataset, view: View) -> bool:
        return View.NEIGHBOURS in view

    def fit_transform(self, fold: TrainingFold) -> list[Generated]:
        data = fold.data
        step = NeighbourDistances(
            class_count=_class_count(data),
            buckets_per_fold=math.ceil(BUCKETS / (data.folds.count - 1)),
            reference_rows_per_fold=MAX_REFERENCE_ROWS // data.folds.count,
            count_columns=_count_columns(fold),
        )
        # No row is its own neighbour, so the training rows need no cross-fitting.
        return [(step, step.transform(fold, np.arange(data.row_count)))]


GENERATOR = Neighbours()


def check_neighbours(data: Dataset) -> None:
    """Raises ModelSkipped for data that cannot have these features."""
    if data.folds.times is not None:
        raise ModelSkipped("neighbours would come from the future, with time folds")
    if len(data.target.names) > 1 or _class_count(data) > MAX_CLASSES:
        raise ModelSkipped(f"neighbour features need one target, of at most {MAX_CLASSES} classes")
    if data.known_count > MAX_ROWS:
        raise ModelSkipped(f"neighbour features take too long on more than {MAX_ROWS:,} rows")


def neighbour_seconds(data: Dataset) -> float:
    """The estimated core-seconds for all folds."""
    pairs = data.known_count * min(data.train_count, MAX_REFERENCE_ROWS)
    return pairs * (SECONDS_PER_PAIR + SECONDS_PER_PAIR_AND_COLUMN * Table(data, View.SCALED).expected_width)


def _class_count(data: Dataset) -> int:
    return len(data.target.classes) if data.target.is_classification else REGRESSION_CLASSES


def _count_columns(fold: TrainingFold) -> list[int]:
    """The sparse amounts, if neighbours by their shares clearly predict the target better than the usual ones."""
    amounts = fold.data.preprocessor.column_groups.get(AMOUNTS, [])
    sample = subsample(np.arange(len(fold.rows)), SAMPLE_ROWS)
    if not amounts or len(sample) <= AVERAGED_NEIGHBOURS:
        return []
    y, errors = fold.target_values(fold.targets)[sample], []
    for columns in ([], amounts):
        points = _on_a_sphere(_coordinates(fold.data, columns, fold.rows[sample]))
        similarities = points @ points.T
        np.fill_diagonal(similarities, -np.inf)
        nearest = np.argpartition(similarities, -AVERAGED_NEIGHBOURS, axis=1)[:, -AVERAGED_NEIGHBOURS:]
        errors.append(np.square(y[nearest].mean(axis=1) - y).sum(axis=1))
    gains = errors[0] - errors[1]
    return amounts if gains.mean() > MIN_GAIN * gains.std() / np.sqrt(len(gains)) else []
