"""Duplicates and near-duplicates among the training rows, as far as test does not have them too.

If train and test are drawn alike, a test row is as close to its nearest training row as a training row is to its
nearest other one, however often equal rows occur by nature. So only an excess of close pairs inside train counts.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.competition.competition import Competition
from foldstack.folds.groups import Groups, excess_share, is_significant

if TYPE_CHECKING:
    from scipy.spatial import KDTree

DIMENSIONS = 12  # of the random projection; a k-d tree is slow in many more
PROBE_ROWS = 1000  # of train and of test, to compare their distances
MAX_BRUTE_FORCE_ROWS = 50_000  # comparing the probes with so many rows is as quick as importing SciPy
BRUTE_FORCE_BLOCK = 16  # probes at a time, to stay in the cache
SAMPLE_ROWS = 5000  # to judge a column by
MIN_WORDS = 5  # shorter text is compared as a whole
MIN_SHARE = 0.02  # of the rows, or of one class; fewer duplicates hardly move a score
RADII = 2.0 ** np.arange(-14, 0.5, 0.5)  # in standard deviations
GAP = 2  # near-duplicates are at least this many times closer than ordinary neighbours
MAX_SHARE_IN_GAP = 0.2  # of the number of near-duplicates
MAX_CLUSTER_SHARE = 0.1  # a larger cluster is a dense region, not copies of one row
LINKED_NEIGHBOURS = 8


@lru_cache(maxsize=1)  # asked when the split is chosen, made and read back
def find_duplicates(competition: Competition) -> Groups | None:
    """The sets of training rows that are copies of one another, or None when test is as close to train."""
    points = _project(competition.train, competition.test)
    if points is None:
        return None
    train_count = len(competition.train)
    codes, _ = pd.factorize(points.sum(axis=1))  # in order of appearance, so train's come first
    train_codes, test_codes = codes[:train_count], codes[train_count:]
    near = _near_duplicates(points[:train_count], points[train_count:], train_codes)
    return near or _exact_duplicates(competition, train_codes, test_codes)


def later_copies(competition: Competition) -> np.ndarray | None:
    """The positions of all but the first row of each set of duplicates, or None when there are no such sets."""
    duplicates = find_duplicates(competition)
    return None if duplicates is None else np.flatnonzero(pd.Series(duplicates.codes).duplicated())


def _exact_duplicates(competition: Competition, train_codes: np.ndarray, test_codes: np.ndarray) -> Groups | None:
    sizes = np.bincount(train_codes)
    has_copy = sizes[train_codes] > 1
    test_share = float(np.mean(test_codes < len(sizes)))
    if not is_significant(has_copy.mean(), len(train_codes) - int(has_copy.sum()) // 2, test_share, len(test_codes)):
        return None
    excess = has_copy.mean() - test_share
    if competition.target.is_classification:  # a rare class may have been oversampled
        y = np.nan_to_num(competition.y[:, 0]).astype(int)
        if excess > test_share:
            excess = max(excess, (np.bincount(y, has_copy) / np.bincount(y).clip(1)).max() - test_share)
    if excess < MIN_SHARE:
        return None
    return Groups(train_codes, excess_share(1 - test_share, 1 - has_copy.mean()))


def _near_duplicates(train: np.ndarray, test: np.ndarray, codes: np.ndarray) -> Groups | None:
    _, first_rows, sizes = np.unique(codes, return_index=True, return_counts=True)
    rng = np.random.default_rng(0)
    train_probes, test_probes = (rng.permutation(len(points))[:PROBE_ROWS] for points in (train, test))
    distances = _two_nearest(train[first_rows], np.vstack([train[train_probes], test[test_probes]]))
    train_distances, test_distances = distances[: len(train_probes), 1], distances[len(train_probes) :, 0]
    train_distances[sizes[codes[train_probes]] > 1] = 0

    radius = _duplicate_radius(train_distances, test_distances)
    if radius is None:
        return None
    clusters = _clusters(train[first_rows], radius * np.sqrt(GAP))[codes]  # mid-gap, to take in the stragglers
    if np.bincount(clusters).max() > MAX_CLUSTER_SHARE * len(clusters):
        return None
    # Neighbours by chance are at least as many again in the gap, whereas copies end before it.
    within, in_gap = np.histogram(test_distances, [0, radius, GAP * radius])[0] / len(test_distances)
    return Groups(clusters, excess_share(1 - max(0, within - in_gap), float(np.mean(train_distances > radius))))


def _two_nearest(points: np.ndarray, probes: np.ndarray) -> np.ndarray:
    """(probes, 2): the distances to each one's nearest and second nearest point."""
    if not 2 <= len(points) <= MAX_BRUTE_FORCE_ROWS:
        # An approximate search is many times quicker, and still finds a neighbour that is far closer than the rest.
        return np.asarray(_tree(points).query(probes, k=2, eps=GAP - 1, distance_upper_bound=GAP * RADII[-1])[0])
    distances, half_norms = [], (points**2).sum(axis=1) / 2
    for block in np.array_split(probes, max(1, len(probes) // BRUTE_FORCE_BLOCK)):
        closeness = block @ points.T - half_norms
        nearest = closeness.argmax(axis=1)
        closeness[np.arange(len(block)), nearest] = -np.inf
        both = np.column_stack([nearest, closeness.argmax(axis=1)])
        distances.append(np.linalg.norm(points[both] - block[:, None], axis=2))
    return np.vstack(distances)


def _tree(points: np.ndarray) -> "KDTree":
    from scipy.spatial import KDTree

    return KDTree(points, balanced_tree=False, compact_nodes=False)


def _duplicate_radius(train_distances: np.ndarray, test_distances: np.ndarray) -> float | None:
    """The distance within which train has the largest excess of neighbours, if a gap follows it."""
    train_shares = (train_distances[:, None] <= RADII).mean(axis=0)
    test_shares = (test_distances[:, None] <= RADII).mean(axis=0)
    excess = train_shares - test_shares
    near_shares = train_shares - np.mean(train_distances == 0)
    # Without a gap, the excess is that of a test set which has drifted from train.
    in_gap = (train_distances[:, None] <= GAP * RADII).mean(axis=0) - train_shares
    is_candidate = (near_shares >= MIN_SHARE) & (in_gap <= MAX_SHARE_IN_GAP * np.minimum(near_shares, excess))
    if not is_candidate.any():
        return None
    best = int(np.where(is_candidate, excess, -np.inf).argmax())
    exact_excess = np.mean(train_distances == 0) - np.mean(test_distances == 0)
    if excess[best] < max(exact_excess, 0) + MIN_SHARE:
        return None
    if not is_significant(train_shares[best], len(train_distances), test_shares[best], len(test_distances)):
        return None
    return float(RADII[best])


def _clusters(points: np.ndarray, radius: float) -> np.ndarray:
    """A code for each point, shared by those that a chain of close neighbours links."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    tree = _tree(points)
    distances, neighbours = tree.query(points, k=LINKED_NEIGHBOURS, distance_upper_bound=radius)
    rows, ranks = np.nonzero(np.isfinite(distances))
    links = sparse.coo_matrix((np.ones(len(rows), bool), (rows, neighbours[rows, ranks])), (tree.n, tree.n))
    return pd.factorize(connected_components(links, directed=False)[1])[0]


def _project(train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray | None:
    """Train's and then test's rows as points. Equal rows give exactly equal points, and like rows close ones."""
    rng = np.random.default_rng(0)
    points = np.zeros((DIMENSIONS, len(train) + len(test)))
    used = 0
    for name in train.columns:
        if _tells_copies_apart(train[name], test[name]):
            continue
        for values in _standardized(pd.concat([train[name], test[name]], ignore_index=True), rng):
            points[used % DIMENSIONS] += rng.choice([-1, 1]) * rng.uniform(0.7, 1.3) * values
            used += 1
    if not used:
        return None
    return np.ascontiguousarray(points[:used].T) / np.sqrt(max(1, used / DIMENSIONS))


def _tells_copies_apart(train: pd.Series, test: pd.Series) -> bool:
    """An id differs between copies of a row. A column that marks the file differs between train and test."""
    train_sample, test_sample = _sample(train), _sample(test)
    if train_sample.nunique(dropna=False) == 1 or test_sample.nunique(dropna=False) == 1:
        return True
    is_fractional = train.dtype.kind == "f" and bool((train_sample % 1 > 0).any())
    if is_fractional or _is_prose(train_sample):
        return False
    return train_sample.is_unique and train.is_unique


def _standardized(column: pd.Series, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """One or more numbers per row, each with a spread of about 1."""
    if column.dtype.kind == "f":
        values = column.to_numpy()
        sample = _sample(column).to_numpy()
        known = sample[np.isfinite(sample)]
        centre, spread = (known.mean(), known.std()) if len(known) else (0, 0)
        scaled = (values - centre) / (spread or 1)
        yield np.where(np.isfinite(scaled), scaled, rng.normal())
    elif _is_prose(_sample(column)):
        yield from _bag_of_words(column, rng)
    else:
        codes, levels = pd.factorize(column, use_na_sentinel=False)
        yield rng.permutation(np.linspace(-2, 2, len(levels)) + rng.normal(0, 0.1, len(levels)))[codes]


def _bag_of_words(column: pd.Series, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """The sum of a random vector per word, so that texts which differ in a word or two are close."""
    texts = pa.chunked_array(pa.array(column.fillna(""), pa.large_string())).combine_chunks()
    words = pc.ascii_split_whitespace(pc.utf8_lower(texts))
    rows = pc.list_parent_indices(words).to_numpy()
    encoded = words.flatten().dictionary_encode()
    codes = encoded.indices.to_numpy()
    lengths = np.sqrt(np.bincount(rows, minlength=len(column)).clip(1))
    for _ in range(DIMENSIONS):
        yield np.bincount(rows, rng.normal(size=len(encoded.dictionary))[codes], len(column)) / lengths


def _is_prose(sample: pd.Series) -> bool:
    return sample.dtype.kind not in "fM" and sample.fillna("").iloc[:200].str.count(" ").mean() >= MIN_WORDS - 1


def _sample(column: pd.Series) -> pd.Series:
    return column.iloc[:: max(1, len(column) // SAMPLE_ROWS)]
