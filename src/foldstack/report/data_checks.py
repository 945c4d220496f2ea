"""What each raw column gives away: which file a row is from, and the target.

Columns are binned, and every figure is fitted on one half of a sample and scored on the other.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.folds.folds import Folds
from foldstack.metrics.classification import BINARY_TASKS
from foldstack.metrics.target import Task
from foldstack.report.limits import before, sample_rows

MOST_ROWS, FEWEST_ROWS, MOST_CELLS = 10_000, 600, 500_000  # per file
QUANTILES = 100
MOST_LEVELS = 400  # a number with no more values than this is binned by value
BLANK = 0
ROW_ORDER = "(row order in train)"


@dataclass(frozen=True)
class ColumnChecks:
    rows: int  # sampled from train
    shift: float  # AUC of telling test from train by all columns
    shifts: dict[str, float]  # the same by each column alone
    measure: str  # of `strengths`
    strengths: dict[str, float]  # how well each column alone predicts the target
    suspects: dict[str, str]  # column -> why it may be a leak


def check_columns(competition: Competition, folds: Folds, deadline: float | None = None) -> ColumnChecks:
    train, test = competition.train, competition.test
    most = int(np.clip(MOST_CELLS // max(train.shape[1], 1), FEWEST_ROWS, MOST_ROWS))
    rows, test_rows = sample_rows(len(train), most), sample_rows(len(test), most)
    binned = {name: bins(_sampled(train[name], rows, test[name], test_rows)) for name in before(deadline, train)}
    is_test = np.arange(len(rows) + len(test_rows)) >= len(rows)
    shift, shifts = adversarial(before(deadline, binned.items()), is_test)

    task = competition.target.task
    measure, strong, certain = ("AUC", 0.75, 0.98) if task in BINARY_TASKS else ("R²", 0.3, 0.95)
    half = folds.inner_split(rows, 2, 0) == 1  # keeps groups and times apart, as the folds do
    strength_of = _strength_measure(task, competition.y[rows], half)
    strengths, suspects = {ROW_ORDER: strength_of(bins(rows * 1.0))}, {}
    if strengths[ROW_ORDER] >= strong:
        suspects[ROW_ORDER] = "train's order follows the target; models never see the order"
    for name, codes in before(deadline, binned.items()):
        strengths[name] = strength_of(codes[: len(rows)])
        if strengths[name] >= strong and np.mean(codes[is_test] == BLANK) - np.mean(codes[~is_test] == BLANK) > 0.5:
            suspects[name] = "strong in train, but mostly blank in test"
        elif strengths[name] >= certain:
            suspects[name] = "predicts the target almost perfectly on its own"
    return ColumnChecks(len(rows), shift, shifts, measure, strengths, suspects)


def _sampled(train: pd.Series, rows: np.ndarray, test: pd.Series, test_rows: np.ndarray) -> np.ndarray | pd.Series:
    if train.dtype.kind in "fM":
        return np.concatenate([train.to_numpy()[rows], test.to_numpy()[test_rows]])
    return pd.concat([train.take(rows), test.take(test_rows)])


def bins(values: np.ndarray | pd.Series) -> np.ndarray:
    """Small integers, with BLANK below the rest. Text is numbered from its commonest value."""
    if isinstance(values, pd.Series):
        codes = values.factorize()[0]
        places = np.argsort(np.argsort(-np.bincount(codes[codes >= 0], minlength=1), kind="stable"))
        return np.where(codes < 0, BLANK, places[codes] + 1)
    known = ~np.isnan(values)
    ordered = np.sort(values[known])
    edges = np.unique(ordered)
    if len(edges) > MOST_LEVELS:
        edges = np.unique(ordered[np.arange(QUANTILES) * len(ordered) // QUANTILES])
    return np.where(known, np.searchsorted(edges, values, side="right"), BLANK)


def adversarial(binned: Iterable[tuple[str, np.ndarray]], is_test: np.ndarray) -> tuple[float, dict[str, float]]:
    """The AUC of naive Bayes over the columns that differ, and of each column alone."""
    half = np.random.default_rng(0).random(len(is_test)) < 0.5
    cell = 2 * half + is_test
    evidence, alone = np.zeros(len(is_test)), {}
    for name, codes in binned:
        counts = _counts(codes, cell, 4).reshape(2, 2, -1)
        alone[name] = _crossed_auc(counts)
        # Thousands of columns of noise would drown one real difference. Each half chooses for the other.
        for fitted, held in zip(counts, (half, ~half), strict=True):
            if _differs(fitted):
                evidence[held] += _log_odds(fitted)[codes[held]]
    halves = [
        _auc(_counts(np.unique(evidence[rows], return_inverse=True)[1], is_test[rows], 2)) for rows in (half, ~half)
    ]
    return float(np.mean(halves)), alone


def _strength_measure(task: Task, y: np.ndarray, half: np.ndarray) -> Callable[[np.ndarray], float]:
    """A function of a column's bins. With several targets, it takes the one that the column predicts best."""
    if task in BINARY_TASKS:
        cells = [2 * half + label.astype(np.intp) for label in y.T]
        return lambda codes: max(_crossed_auc(_counts(codes, cell, 4).reshape(2, 2, -1)) for cell in cells)
    if task is Task.MULTICLASS:
        classes = int(y.max()) + 1
        cell = classes * half + y[:, 0].astype(np.intp)

        def of_classes(codes: np.ndarray) -> float:
            counts = _counts(np.minimum(codes, MOST_LEVELS), cell, 2 * classes).reshape(2, classes, -1)
            return _crossed_r2(counts, counts.sum(1), len(codes))

        return of_classes
    ranks = pd.DataFrame(y).rank(pct=True).to_numpy().T  # so that a few huge values do not decide
    return lambda codes: max(
        _crossed_r2(_counts(codes, half, 2, rank)[:, None], _counts(codes, half, 2), rank @ rank) for rank in ranks
    )


def _counts(codes: np.ndarray, kind: np.ndarray, kinds: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Shaped (kinds, bins)."""
    width = int(codes.max(initial=0)) + 1
    return np.bincount(kind * width + codes, weights, minlength=kinds * width).reshape(kinds, width)


def _log_odds(counts: np.ndarray) -> np.ndarray:
    """Per bin, shrunk by two rows at the overall rate. An empty bin gets 0."""
    prior = 2 * (counts.sum(1, keepdims=True) + 1) / (counts.sum() + 2)
    no, yes = np.log1p(counts / prior)
    return yes - no


def _differs(counts: np.ndarray) -> bool:
    """A chi-squared statistic three standard deviations above what chance gives."""
    expected = counts.sum(1, keepdims=True) * counts.sum(0) / max(counts.sum(), 1)
    freedom = max(int(np.count_nonzero(counts.sum(0))) - 1, 1)
    statistic = ((counts - expected) ** 2 / np.maximum(expected, 1e-9)).sum()
    return bool(statistic > freedom + 3 * np.sqrt(2 * freedom))


def _auc(counts: np.ndarray) -> float:
    """From the (no, yes) counts of bins in rising order of score."""
    no, yes = counts
    pairs = no.sum() * yes.sum()
    return float(yes @ (no.cumsum() - no / 2) / pairs) if pairs else 0.5


def _crossed_auc(counts: np.ndarray) -> float:
    """`counts` is (half, no or yes, bins)."""
    total = 0.0
    for fitted, held in (counts, counts[::-1]):
        place = np.unique(_log_odds(fitted), return_inverse=True)[1]  # bins with equal odds tie
        total += _auc(np.array([np.bincount(place, side) for side in held]))
    return total / 2


def _crossed_r2(sums: np.ndarray, sizes: np.ndarray, squares: float) -> float:
    """`sums` is the target's total per (half, output, bin), `sizes` the rows per (half, bin)."""
    mean = sums.sum((0, 2))[:, None] / sizes.sum()
    centred = sums - sizes[:, None] * mean
    guess = (centred / (sizes[:, None] + 0.5))[::-1]
    spread = squares - sizes.sum() * (mean**2).sum()
    return float((2 * centred * guess - sizes[:, None] * guess**2).sum() / spread) if spread > 1e-9 else 0.0
