"""How near each row is to the training rows of each class.

Distances are taken once per fold of labelled rows. A training fold then uses the folds that it holds, so
all folds together cost one pass over the pairs of rows.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from foldstack.core.errors import ModelSkipped
from foldstack.features.dataset import Dataset, FoldSpec
from foldstack.features.fold_features import FoldFeatures
from foldstack.features.scaling import Scaler, sample_of
from foldstack.features.views import Table, View

MAX_REFERENCE_ROWS = 60_000
MAX_ROWS = 300_000
MAX_CLASSES = 30
VALUE_BANDS = 5  # stand in for classes in regression
BUCKETS = 8  # per class; the nearest row in each is a cheap stand-in for the nearest few
RADIUS = 1024  # whole-number coordinates this small make float32 sums exact, whatever their order
LIFT = 3.0
MOSTLY = 0.8
CHUNK_ROWS = 256


def check_neighbours(data: Dataset) -> None:
    if data.folds.times is not None:
        raise ModelSkipped("neighbours would come from the future, with time folds")
    if len(data.target.names) > 1 or _class_count(data) > MAX_CLASSES:
        raise ModelSkipped(f"neighbour features need one target, of at most {MAX_CLASSES} classes")
    if data.known_count > MAX_ROWS:
        raise ModelSkipped(f"neighbour features take too long on more than {MAX_ROWS:,} rows")


def neighbour_seconds(data: Dataset) -> float:
    pairs = data.known_count * min(data.train_count, MAX_REFERENCE_ROWS)
    return pairs * (1e-9 + 1.9e-11 * Table(data, View.SCALED, []).expected_width)


def neighbour_features(data: Dataset, cut: FoldSpec, remember: Callable[[str, Callable[[], Any]], Any]) -> FoldFeatures:
    count, held_out = data.folds.count, (cut.fold, *cut.others)
    # Starting after its own fold, each worker first computes a part that the others are not at.
    folds = [fold % count for fold in range(2 * cut.fold + 1, 2 * cut.fold + 1 + count) if fold % count not in held_out]
    parts = {fold: remember(f"{data.key}-near{fold}", partial(_nearest, data, fold)) for fold in folds}
    distances = np.sort(np.concatenate([parts[fold] for fold in sorted(parts)], axis=2), axis=2)
    columns = []
    for nearness in (distances[:, :, 0], distances[:, :, :4].mean(axis=2)):
        first, second = np.sort(nearness, axis=1)[:, :2].T[:, :, None]
        rival = np.where(nearness == first, second, first)
        columns += [(nearness - rival) / (first + second + 1e-3), first]
    values = np.hstack(columns)
    return FoldFeatures(values, ["(neighbours)"] * values.shape[1], Scaler.fit(values[sample_of(data.split(cut)[0])]))


def _class_count(data: Dataset) -> int:
    return len(data.target.classes) if data.target.is_classification else VALUE_BANDS


def _nearest(data: Dataset, fold: int) -> np.ndarray:
    """(row, class, bucket): the distance to the nearest row of that fold, other than itself or one of its group."""
    classes, buckets = _class_count(data), math.ceil(BUCKETS / (data.folds.count - 1))
    members = np.random.default_rng(fold).permutation(data.folds.split(fold)[1])[
        : MAX_REFERENCE_ROWS // data.folds.count
    ]
    y = data.y[members, 0]
    if not data.target.is_classification:
        y = np.searchsorted(np.quantile(y, np.arange(1, classes) / classes), y)
    cells = y.astype(int) * buckets + np.arange(len(members)) % buckets
    members = members[np.argsort(cells, kind="stable")]
    filled, starts = np.unique(np.sort(cells), return_index=True)

    points = _on_a_sphere(_coordinates(data))
    squares = (points * points).sum(axis=1, keepdims=True)
    left = np.hstack([points, np.ones_like(squares)])
    right = np.ascontiguousarray(np.hstack([-2 * points[members], squares[members]]).T)
    kin = np.arange(data.train_count) if data.folds.groups is None else data.folds.groups
    place = np.full(len(points), -1)
    place[members] = np.arange(len(members))

    nearest = np.full((len(points), classes * buckets), np.inf, np.float32)
    for start in range(0, len(points), CHUNK_ROWS):
        chunk = slice(start, start + CHUNK_ROWS)
        squared = left[chunk] @ right
        if len(inside := np.flatnonzero(place[chunk] >= 0)) and data.folds.groups is None:
            squared[inside, place[chunk][inside]] = np.inf
        elif data.folds.groups is not None:
            squared[: len(kin[chunk])][kin[chunk, None] == kin[members]] = np.inf
        nearest[chunk, filled] = np.minimum.reduceat(squared, starts, axis=1)
    return (np.sqrt(nearest + squares) / RADIUS).clip(max=2).reshape(len(points), classes, buckets)


def _coordinates(data: Dataset) -> np.ndarray:
    """Rows of tallies are alike when their shares are, which the angle between their roots measures (Hellinger)."""
    numbers, amounts = data.columns.numbers, data.featurizer.families.get("amounts", [])
    columns = numbers.shape[1] + sum(key.is_category for key in data.featurizer.keys)
    if len(amounts) > MOSTLY * columns and not (numbers[: min(1000, data.known_count), amounts] % 1 > 0).any():
        return np.sqrt(np.nan_to_num(numbers[:, amounts]).clip(0, 1e15))
    return Table(data, View.SCALED, []).take(np.arange(len(numbers)))


def _on_a_sphere(x: np.ndarray) -> np.ndarray:
    """With many columns, distance then acts like the angle between rows; with few, it stays nearly as it was."""
    lifted = np.hstack([x, np.full((len(x), 1), LIFT)])
    return np.round(lifted * (RADIUS / np.linalg.norm(lifted, axis=1, keepdims=True))).astype(np.float32)
