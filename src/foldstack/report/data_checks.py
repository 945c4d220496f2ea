"""Checks of each column for target leakage and for a shift between train and test.

Columns are binned, and every statistic is fitted on one half of a sample of rows and scored on the other.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pandas as pd

from foldstack.core.serialization import stored_as
from foldstack.folds.folds import Folds
from foldstack.metrics.target import Task
from foldstack.store.feature_samples import FeatureSample

QUANTILE_BINS = 100
MAX_DISTINCT_VALUES = 400  # a numeric column with no more gets a bin for each
MISSING_BIN = 0
ROW_ORDER = "(row order in train)"
# By measure, the scores of a single column that count as strong, and as too good to be true.
STRONG = {"AUC": 0.75, "R²": 0.3}
NEARLY_PERFECT = {"AUC": 0.98, "R²": 0.95}
MISSING_IN_TEST = 0.5  # the rise in the share of missing values at which test "mostly" lacks a column

T = TypeVar("T")
BinScorer = Callable[[np.ndarray], float]


class DeadlinePassed(Exception):
    """The budget leaves no time for this part of the report."""


def until(deadline: float | None, items: Iterable[T]) -> Iterator[T]:
    """The items, for as long as there is time."""
    for item in items:
        check_deadline(deadline)
        yield item


def check_deadline(deadline: float | None) -> None:
    if deadline is not None and time.monotonic() >= deadline:
        raise DeadlinePassed


@stored_as("column_checks")
@dataclass(frozen=True)
class ColumnChecks:
    rows: int  # sampled from train
    adversarial_auc: float  # of telling test from train by all columns
    column_aucs: dict[str, float]  # the same by each column alone
    missing_in_test: list[str]
    measure: str  # of `target_scores`
    target_scores: dict[str, float]  # how well each column alone predicts the target
    leaks: dict[str, str]  # the columns that may leak, each with the reason


def check_columns(
    sample: FeatureSample, y: np.ndarray, task: Task, folds: Folds, deadline: float | None = None
) -> ColumnChecks:
    """`y` has all of train's rows."""
    rows = sample.train_rows
    is_test = np.arange(len(sample.table)) >= len(rows)
    binned = {str(name): to_bins(column) for name, column in until(deadline, sample.table.items())}
    adversarial_auc, column_aucs = _adversarial_validation(until(deadline, binned.items()), is_test)

    measure = "AUC" if task in (Task.BINARY, Task.MULTILABEL) else "R²"
    half = folds.inner_split(rows, 2, 0) == 1  # keeps groups and times apart, as the folds do
    scorers = _target_scorers(task, y[rows], half)

    def target_score(bins: np.ndarray) -> float:
        return max((scorer(bins) for scorer in scorers), default=0.0)

    scores = {ROW_ORDER: target_score(to_bins(pd.Series(rows, dtype=float)))}
    leaks, missing_in_test = {}, []
    if scores[ROW_ORDER] >= STRONG[measure]:
        leaks[ROW_ORDER] = "train's order follows the target; models never see the order"
    for name, bins in until(deadline, binned.items()):
        scores[name] = target_score(bins[~is_test])
        is_missing = bins == MISSING_BIN
        is_missing_in_test = is_missing[is_test].mean() - is_missing[~is_test].mean() > MISSING_IN_TEST
        if is_missing_in_test:
            missing_in_test.append(name)
        if is_missing_in_test and scores[name] >= STRONG[measure]:
            leaks[name] = "strong in train, but mostly blank in test"
        elif scores[name] >= NEARLY_PERFECT[measure]:
            leaks[name] = "predicts the target almost perfectly on its own"
    if folds.forecast is not None:  # a series' name and the time are meant to tell its level
        for name in (ROW_ORDER, *folds.forecast.keys, *folds.forecast.axis.columns):
            leaks.pop(name, None)
    return ColumnChecks(len(rows), adversarial_auc, column_aucs, missing_in_test, measure, scores, leaks)


def to_bins(column: pd.Series) -> np.ndarray:
    """Small integers above MISSING_BIN. Numbers and dates keep their order; text is numbered from its commonest."""
    if column.dtype.kind not in "fM":
        codes = column.factorize()[0]
        counts = np.bincount(codes[codes >= 0], minlength=1)
        ranks = np.argsort(np.argsort(-counts, kind="stable"))
        return np.where(codes < 0, MISSING_BIN, ranks[codes] + 1)
    values = column.to_numpy()
    is_known = ~np.isnan(values)
    ordered = np.sort(values[is_known])
    edges = np.unique(ordered)
    if len(edges) > MAX_DISTINCT_VALUES:
        edges = np.unique(ordered[np.arange(QUANTILE_BINS) * len(ordered) // QUANTILE_BINS])
    return np.where(is_known, np.searchsorted(edges, values, side="right"), MISSING_BIN)


def _adversarial_validation(
    binned: Iterable[tuple[str, np.ndarray]], is_test: np.ndarray
) -> tuple[float, dict[str, float]]:
    """The AUC of naive Bayes over the columns that differ between train and test, and of each column alone."""
    half = np.random.default_rng(0).random(len(is_test)) < 0.5
    halves = (~half, half)
    group = 2 * half + is_test
    log_odds, column_aucs = np.zeros(len(is_test)), {}
    for name, bins in binned:
        counts = _contingency_table(group, 4, bins).reshape(2, 2, -1)
        column_aucs[name] = _cross_fitted_auc(counts)
        # Thousands of columns of noise would drown one real difference, so each half selects for the other.
        for fit_counts, held_out in zip(counts, reversed(halves), strict=True):
            if _is_significant(fit_counts):
                log_odds[held_out] += _log_odds(fit_counts)[bins[held_out]]
    aucs = [_auc(_contingency_table(is_test[rows], 2, _dense_ranks(log_odds[rows]))) for rows in halves]
    return float(np.mean(aucs)), column_aucs


def _target_scorers(task: Task, y: np.ndarray, half: np.ndarray) -> list[BinScorer]:
    """For each target, a function that scores a column's bins on the rows that have that target."""
    scorers = {Task.BINARY: _binary_scorer, Task.MULTILABEL: _binary_scorer, Task.MULTICLASS: _multiclass_scorer}
    make_scorer = scorers.get(task, _regression_scorer)

    def on_labelled_rows(target: np.ndarray) -> BinScorer:
        is_labelled = ~np.isnan(target)
        scorer = make_scorer(target[is_labelled], half[is_labelled])
        return scorer if is_labelled.all() else lambda bins: scorer(bins[is_labelled])

    return [on_labelled_rows(target) for target in y.T if not np.isnan(target).all()]


def _binary_scorer(y: np.ndarray, half: np.ndarray) -> BinScorer:
    group = 2 * half + y.astype(np.intp)
    return lambda bins: _cross_fitted_auc(_contingency_table(group, 4, bins).reshape(2, 2, -1))


def _multiclass_scorer(y: np.ndarray, half: np.ndarray) -> BinScorer:
    """The R² of the one-hot encoded classes."""
    n_classes = int(y.max()) + 1
    group = n_classes * half + y.astype(np.intp)

    def score(bins: np.ndarray) -> float:
        bins = np.minimum(bins, MAX_DISTINCT_VALUES)  # rare values share a bin, which bounds the table's size
        counts = _contingency_table(group, 2 * n_classes, bins).reshape(2, n_classes, -1)
        return _cross_fitted_r2(counts, counts.sum(axis=1), sum_of_squares=len(y))

    return score


def _regression_scorer(y: np.ndarray, half: np.ndarray) -> BinScorer:
    """The R² of the target's ranks, so that neither its unit nor a few huge values decide."""
    ranks = pd.Series(y).rank(pct=True).to_numpy()
    sum_of_squares = float(ranks @ ranks)

    def score(bins: np.ndarray) -> float:
        sums = _contingency_table(half, 2, bins, weights=ranks)
        return _cross_fitted_r2(sums[:, None], _contingency_table(half, 2, bins), sum_of_squares)

    return score


def _contingency_table(
    group: np.ndarray, n_groups: int, bins: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Shaped (groups, bins)."""
    n_bins = int(bins.max(initial=0)) + 1
    return np.bincount(group * n_bins + bins, weights, minlength=n_groups * n_bins).reshape(n_groups, n_bins)


def _dense_ranks(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def _log_odds(counts: np.ndarray) -> np.ndarray:
    """Of each bin against the overall rate, smoothed by two rows at that rate. An empty bin gets 0."""
    prior = 2 * (counts.sum(axis=1, keepdims=True) + 1) / (counts.sum() + 2)
    negative, positive = np.log1p(counts / prior)
    return positive - negative


def _is_significant(counts: np.ndarray) -> bool:
    """Whether the chi-squared statistic is three standard deviations above what chance gives."""
    bin_sizes = counts.sum(axis=0)
    expected = counts.sum(axis=1, keepdims=True) * bin_sizes / max(counts.sum(), 1)
    degrees_of_freedom = max(int(np.count_nonzero(bin_sizes)) - 1, 1)
    statistic = ((counts - expected) ** 2 / np.maximum(expected, 1e-9)).sum()
    return bool(statistic > degrees_of_freedom + 3 * np.sqrt(2 * degrees_of_freedom))


def _auc(counts: np.ndarray) -> float:
    """From the negative and positive counts of bins, in rising order of score."""
    negatives, positives = counts
    pairs = negatives.sum() * positives.sum()
    if not pairs:
        return 0.5
    return float(positives @ (negatives.cumsum() - negatives / 2) / pairs)


def _cross_fitted_auc(counts: np.ndarray) -> float:
    """`counts` is shaped (halves, negative and positive, bins)."""
    total = 0.0
    for fit_counts, held_out_counts in (counts, counts[::-1]):
        ranks = _dense_ranks(_log_odds(fit_counts))  # bins with equal odds tie
        total += _auc(np.array([np.bincount(ranks, class_counts) for class_counts in held_out_counts]))
    return total / 2


def _cross_fitted_r2(sums: np.ndarray, sizes: np.ndarray, sum_of_squares: float) -> float:
    """`sums` is the target's total by (half, output, bin), and `sizes` the number of rows by (half, bin)."""
    n_rows = sizes.sum()
    means = sums.sum(axis=(0, 2))[:, None] / n_rows
    total_variation = sum_of_squares - n_rows * (means**2).sum()
    if total_variation < 1e-9:
        return 0.0
    sizes = sizes[:, None]
    centred_sums = sums - sizes * means
    predictions = (centred_sums / (sizes + 0.5))[::-1]  # each half gets the other's smoothed means
    explained = 2 * centred_sums * predictions - sizes * predictions**2
    return float(explained.sum() / total_variation)
