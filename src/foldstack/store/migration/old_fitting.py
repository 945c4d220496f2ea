"""Format 1's own ways of fitting, frozen here so that today's are free to change."""

from typing import Any

import numpy as np

from foldstack.store.migration.unpickling import new


def fit_scaler(sample: Any) -> Any:
    statistics = []
    for column in sample.T:
        values = column[np.isfinite(column)].astype(float)
        if not len(values):
            values = np.zeros(1)
        centred, positive, log_unit = values - values.mean(), values[values > 0], np.nan
        is_skewed = centred @ (centred * centred) > 1.5 * len(values) * values.std() ** 3
        if is_skewed and values.min() >= 0 and np.ptp(positive):
            log_unit = np.median(positive) / 2
            values = np.log1p(values / log_unit)
        statistics.append((log_unit, values.mean(), values.std() if values.std() > 1e-12 else 1))
    return new("scaler", *np.array(statistics, np.float32).reshape(-1, 3).T.copy())


def inner_folds(data: Any, rows: Any) -> Any:
    folds = data.folds
    count = 8 if folds.times is None else 12
    train = rows[rows < data.train_count]
    strata = np.zeros(len(train), int) if folds.strata is None else folds.strata[train]
    parts = np.zeros(len(train), int)
    if folds.times is not None:
        parts = _time_split(folds.times[train], count)
    if folds.groups is not None and not parts.any():
        parts = _grouped_split(folds.groups[train], strata, count, data.seed)
    if not parts.any():
        shuffled = np.random.default_rng(data.seed).permutation(len(train))
        parts[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.arange(len(train)) % count
    extra = np.arange(len(train), len(rows))
    return np.append(parts, extra % count if folds.times is None else np.zeros_like(extra))


def _time_split(times: Any, count: int) -> Any:
    distinct, sizes = np.unique(times, return_counts=True)
    share_before = (np.cumsum(sizes) - sizes) / len(times)
    starts, start, share = [], 0, 1 / count
    for left in range(min(count, len(distinct)) - 1, 0, -1):
        nearest = int(np.abs(share_before - share).argmin())
        start = min(max(nearest, start + 1), len(distinct) - left)
        starts.append(start)
        share = share_before[start] + (1 - share_before[start]) / left
    return np.searchsorted(distinct[starts], times, side="right")


def _grouped_split(groups: Any, strata: Any, count: int, seed: int) -> Any:
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    count = min(count, len(sizes))
    stratum = np.rint(np.bincount(groups, strata) / sizes).astype(int)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    large, small = np.split(shuffled[np.argsort(-sizes[shuffled], kind="stable")], [1000])
    parts = np.empty(len(sizes), int)
    parts[small[np.argsort(stratum[small], kind="stable")]] = np.arange(len(small)) % count
    loads = np.zeros((stratum.max() + 1, count))
    for group in large:
        parts[group] = np.argmin(loads.sum(axis=0) + 2 * loads[stratum[group]])
        loads[stratum[group], parts[group]] += sizes[group]
    return parts[groups]
