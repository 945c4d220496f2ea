"""Stratified, grouped and time-ordered splits. Each gives every row a fold, counted from 0 with none empty.

Saved models recompute their target encodings from these splits, so the result for a given seed must never change.
"""

import numpy as np

TARGET_QUANTILES = 20
LARGE_GROUPS = 1000  # placed one at a time; the smaller ones even out by their number
STRATUM_WEIGHT = 2  # how much the balance of a stratum counts against that of the folds' sizes


def target_strata(y: np.ndarray, is_classification: bool) -> np.ndarray:
    """A code per row: its class, its combination of labels, or its target's quantile."""
    if not is_classification:
        edges = np.quantile(y[:, 0], np.linspace(0, 1, TARGET_QUANTILES + 1)[1:-1])
        # Both sides, so that a value which many rows share is a stratum of its own.
        codes = np.searchsorted(edges, y[:, 0], "left") + np.searchsorted(edges, y[:, 0], "right")
    elif y.shape[1] == 1:
        codes = y[:, 0]
    else:
        # The rarest label is the highest bit: its rows then lie together and are spread most evenly.
        rarity_rank = np.argsort(np.argsort(y.sum(axis=0), kind="stable"))
        _, codes = np.unique(y @ 0.5**rarity_rank, return_inverse=True)
    return codes.astype(np.min_scalar_type(int(codes.max())))


def stratified_split(strata: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Round robin through one stratum after another, so that even a class rarer than `count` is spread."""
    shuffled = np.random.default_rng(seed).permutation(len(strata))
    by_stratum = shuffled[np.argsort(strata[shuffled], kind="stable")]
    folds = np.empty(len(strata), np.int64)
    folds[by_stratum] = np.arange(len(strata)) % count
    return folds


def grouped_split(groups: np.ndarray, strata: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Whole groups, balancing the folds' sizes and each group's mean stratum."""
    groups = renumbered(groups)
    sizes = np.bincount(groups)
    count = min(count, len(sizes))
    group_strata = np.rint(np.bincount(groups, strata) / sizes).astype(np.int64)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    largest_first = shuffled[np.argsort(-sizes[shuffled], kind="stable")]
    large, small = np.split(largest_first, [LARGE_GROUPS])

    group_folds = np.empty(len(sizes), np.int64)
    small_by_stratum = small[np.argsort(group_strata[small], kind="stable")]
    group_folds[small_by_stratum] = np.arange(len(small)) % count

    fold_sizes = np.zeros(count)
    stratum_sizes = np.zeros((group_strata.max() + 1, count))
    for group in large:
        stratum = group_strata[group]
        fold = np.argmin(fold_sizes + STRATUM_WEIGHT * stratum_sizes[stratum])
        group_folds[group] = fold
        stratum_sizes[stratum, fold] += sizes[group]
        fold_sizes[fold] += sizes[group]
    return group_folds[groups]


def time_split(times: np.ndarray, count: int, first_share: float) -> np.ndarray:
    """Blocks that count upward in time, with equal times together. Those after the first are of like size."""
    distinct_times, sizes = np.unique(times, return_counts=True)
    count = min(count, len(distinct_times))
    share_before = (np.cumsum(sizes) - sizes) / len(times)
    starts = []
    start, wanted_share = 0, first_share
    for blocks_left in range(count - 1, 0, -1):
        nearest = int(np.abs(share_before - wanted_share).argmin())
        earliest, latest = start + 1, len(distinct_times) - blocks_left  # every block needs a time of its own
        start = min(max(nearest, earliest), latest)
        starts.append(start)
        wanted_share = share_before[start] + (1 - share_before[start]) / blocks_left
    return np.searchsorted(distinct_times[starts], times, side="right")


def renumbered(codes: np.ndarray) -> np.ndarray:
    """The same codes in the same order, counted from 0 with none left out."""
    is_used = np.bincount(codes) > 0
    return (np.cumsum(is_used) - 1)[codes]
