"""Three ways to deal rows into parts. Each returns a part per row, counted from 0 with none empty."""

import numpy as np

QUANTILES = 20
PLACED_WITH_CARE = 1000  # the largest groups; smaller ones even out by their number


def strata_of(y: np.ndarray, is_classification: bool) -> np.ndarray:
    """A code per row: its class, its combination of labels, or its target's quantile."""
    if not is_classification:
        edges = np.quantile(y[:, 0], np.linspace(0, 1, QUANTILES + 1)[1:-1])
        # Both sides, so that a value which many rows share is a stratum of its own.
        codes = np.searchsorted(edges, y[:, 0], "left") + np.searchsorted(edges, y[:, 0], "right")
    elif y.shape[1] == 1:
        codes = y[:, 0]
    else:
        # The rarest label is the highest bit: its rows then lie together and are spread most evenly.
        rarity = np.argsort(np.argsort(y.sum(axis=0), kind="stable"))
        codes = np.unique(y @ 0.5**rarity, return_inverse=True)[1]
    return codes.astype(np.min_scalar_type(int(codes.max())))


def deal_rows(strata: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Like cards, one stratum after another, so that even a class rarer than `count` is spread."""
    shuffled = np.random.default_rng(seed).permutation(len(strata))
    parts = np.empty(len(strata), np.int64)
    parts[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.arange(len(strata)) % count
    return parts


def deal_groups(groups: np.ndarray, strata: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Whole groups, balancing the parts' sizes and strata."""
    groups = (np.cumsum(np.bincount(groups) > 0) - 1)[groups]
    sizes = np.bincount(groups)
    count = min(count, len(sizes))
    typical = np.rint(np.bincount(groups, strata) / sizes).astype(np.int64)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    large, small = np.split(shuffled[np.argsort(-sizes[shuffled], kind="stable")], [PLACED_WITH_CARE])

    parts = np.empty(len(sizes), np.int64)
    parts[small[np.argsort(typical[small], kind="stable")]] = np.arange(len(small)) % count
    loads, totals = np.zeros((typical.max() + 1, count)), np.zeros(count)
    for group in large:
        part = parts[group] = np.argmin(totals + 2 * loads[typical[group]])
        loads[typical[group], part] += sizes[group]
        totals[part] += sizes[group]
    return parts[groups]


def time_blocks(times: np.ndarray, count: int, first_share: float) -> np.ndarray:
    """Blocks that count upward in time, with equal times together. Those after the first are of like size."""
    moments, sizes = np.unique(times, return_counts=True)
    count = min(count, len(moments))
    shares_before = (np.cumsum(sizes) - sizes) / len(times)
    starts, start, share = [], 0, first_share
    for left in range(count - 1, 0, -1):
        nearest = int(np.abs(shares_before - share).argmin())
        start = min(max(nearest, start + 1), len(moments) - left)
        starts.append(start)
        share = shares_before[start] + (1 - shares_before[start]) / left
    return np.searchsorted(moments[starts], times, side="right")
