"""Stratified, grouped and time-ordered splits. Each gives every row a fold, counted from 0 with none empty.

Saved models recompute their target encodings from `stratified_split`, `grouped_split` and `time_split`, so their
results for a given seed must never change.
"""

import warnings

import numpy as np

TARGET_QUANTILES = 20
LARGE_GROUPS = 1000  # placed one at a time; the smaller ones even out by their number
MAX_SKLEARN_GROUPS = 1000  # StratifiedGroupKFold takes 0.2 s per 1,000 groups; ours takes 0.03 s for 100,000
STRATUM_WEIGHT = 2  # how much the balance of a stratum counts against that of the folds' sizes


def target_strata(y: np.ndarray, is_classification: bool) -> np.ndarray:
    """A code per row: its class, its combination of labels, or its target's quantile."""
    if np.isnan(y).any():  # a row that lacks one of several targets counts as negative, or as lowest
        y = np.where(np.isnan(y), 0 if is_classification else np.nanmin(y) - 1, y)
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


def grouped_split(
    groups: np.ndarray, strata: np.ndarray, count: int, seed: int, rare_first: bool = False
) -> np.ndarray:
    """Whole groups, balancing the folds' sizes and each group's mean stratum.

    The largest groups are placed first or, with `rare_first`, those that hold the largest share of their stratum.
    """
    groups = renumbered(groups)
    sizes = np.bincount(groups)
    count = min(count, len(sizes))
    group_strata = np.rint(np.bincount(groups, strata) / sizes).astype(np.int64)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    priority = sizes / np.bincount(group_strata, sizes)[group_strata] if rare_first else sizes
    largest_first = shuffled[np.argsort(-priority[shuffled], kind="stable")]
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


def stratified_grouped_split(groups: np.ndarray, classes: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Whole groups, spreading even a class that is a minority inside each of its groups."""
    groups, classes = renumbered(groups), renumbered(classes)
    group_count, class_sizes = groups.max() + 1, np.bincount(classes)
    if count < group_count <= MAX_SKLEARN_GROUPS and class_sizes.max() >= count:
        folds = _stratified_group_k_fold(groups, classes, count, seed)
        if len(np.unique(folds)) == count:
            return folds
    rarity_rank = np.argsort(np.argsort(class_sizes, kind="stable"))
    rarest_class = np.full(group_count, len(class_sizes))
    np.minimum.at(rarest_class, groups, rarity_rank[classes])
    return grouped_split(groups, rarest_class[groups], count, seed, rare_first=group_count > count)


def _stratified_group_k_fold(groups: np.ndarray, classes: np.ndarray, count: int, seed: int) -> np.ndarray:
    from sklearn.model_selection import StratifiedGroupKFold

    # Its own shuffle=True loses the stratification in scikit-learn 1.6, so the groups are renamed at random instead.
    shuffled = np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
    folds = np.empty(len(groups), np.int64)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        for fold, (_, validation) in enumerate(StratifiedGroupKFold(count).split(groups, classes, shuffled)):
            folds[validation] = fold
    return folds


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
