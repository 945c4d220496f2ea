"""The difference between two cross-validation scores, with its standard error, under any metric.

The metric is a black box, so the variance over rows comes from scoring both sides on the same random blocks of rows
(the method of batch means). That costs about one more evaluation of the metric, where a bootstrap would cost hundreds.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

import numpy as np

from foldstack.competition.competition import Competition
from foldstack.core.errors import InputError
from foldstack.folds.folds import Folds
from foldstack.metrics.base import Metric
from foldstack.metrics.builtin import built_in
from foldstack.metrics.decision_rules import DecisionRule
from foldstack.metrics.losses import Loss
from foldstack.metrics.target import Task

SIGNIFICANT_ERRORS = 2  # a verdict needs a difference of so many standard errors
CLOSE_CALL_ERRORS = 1  # or of so many, if the loss differs significantly in the same direction
BLOCKS = 25  # little data is split into fewer, several times over, for the same degrees of freedom
MIN_BLOCK_ROWS = 50
MIN_BLOCK_MINORITY = 5  # rows of a rare class, without which a block has no AUC or F1
MAX_BLOCK_ROWS = 8000  # beyond this, the blocks cover only a sample of the rows
PERIODS_PER_FOLD = 4  # with time folds, a block is made of whole periods
# Of the standard error of the score itself. A deterministic model can differ reliably by less, to no purpose.
NEGLIGIBLE_SHARE = 0.01


class Verdict(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    NOISE = "noise"


@dataclass(frozen=True)
class Scored:
    """What a comparison needs of one set of out-of-fold predictions. NaN stands for an undefined score."""

    score: float
    by_fold: np.ndarray
    by_block: np.ndarray  # (splits, blocks)
    in_loss: Callable[[], "Scored"]  # the same for the loss, which only a close call needs


@dataclass(frozen=True)
class Difference:
    before: float
    after: float
    standard_error: float  # infinite if the rows hold only one group or time
    verdict: Verdict
    confirmed_by: str | None = None  # the loss that settled a close call

    @property
    def value(self) -> float:
        return self.after - self.before

    def __str__(self) -> str:
        remark = f" ({self.confirmed_by} confirms it)" if self.confirmed_by else ""
        return f"{with_error(self.value, self.standard_error)}, {self.verdict}{remark}"


def with_error(value: float, standard_error: float) -> str:
    """With enough decimals for two digits of the standard error."""
    if not math.isfinite(standard_error):
        return f"{value:+.5g} ± unknown"
    decimals = max(0, 1 - math.floor(math.log10(standard_error))) if standard_error else 0
    return f"{value:+.{decimals}f} ± {standard_error:.{decimals}f}"


def finite_or_none(value: float) -> float | None:
    """JSON has no NaN or infinity."""
    return value if math.isfinite(value) else None


class PairedTest:
    """Scores predictions on fixed blocks of rows, and compares them.

    Args:
        competition: Gives the metric, the targets and the weights.
        folds: The shared folds. A block never splits one of their groups or periods.
        rows: The positions of the rows that predictions are given for. By default all, of which the scored ones count.
    """

    def __init__(self, competition: Competition, folds: Folds, rows: np.ndarray | None = None) -> None:
        self.competition, self.folds = competition, folds
        self.rows = np.flatnonzero(folds.scored) if rows is None else rows

    def score(self, predictions: np.ndarray, rows: np.ndarray, rule: DecisionRule | None = None) -> float:
        """NaN where the metric is undefined on these rows."""
        competition = self.competition
        weights = None if competition.weights is None else competition.weights[rows]
        if len(rows) == 0 or (weights is not None and not weights.any()):
            return math.nan
        y, chosen = competition.y.take(rows, axis=0), predictions.take(rows, axis=0)
        try:  # the competitor's own metric may refuse a block or warn about it, such as one with a single class
            with warnings.catch_warnings(action="ignore"):
                return competition.metric.score(competition.target, y, chosen, weights, rule)
        except InputError:
            return math.nan

    def scored(
        self,
        predictions: np.ndarray,
        known: tuple[float | None, Sequence[float | None]] | None = None,
        rule: DecisionRule | None = None,
    ) -> Scored:
        """`known` are its score and those of the folds, if they have been computed already."""
        score, by_fold = known or (
            self.score(predictions, self.rows, rule),
            [self.score(predictions, rows, rule) for rows in self._fold_rows],
        )
        by_block = [[self.score(predictions, rows, rule) for rows in split] for split in self._blocks]
        # A metric that is a total, not a mean, grows with the rows. Each part's score is scaled up to the whole.
        power = self._power_of_size(predictions, rule)
        return Scored(
            score=math.nan if score is None else score,
            by_fold=np.array(by_fold, float) / self._fold_shares.clip(min=1e-12) ** power,
            by_block=np.array(by_block) / self._block_shares.clip(min=1e-12) ** power,
            in_loss=lambda: self._loss_test.scored(predictions),
        )

    def compare(self, before: Sequence[Scored], after: Sequence[Scored]) -> Difference:
        """Each side has one entry for each time that it was trained; they are paired in order."""
        first, second = (float(np.mean([each.score for each in side])) for side in (before, after))
        metric, target = self.competition.metric, self.competition.target
        error, gain = self.standard_error(before, after), metric.sign * (second - first)
        direction = Verdict.BETTER if gain > 0 else Verdict.WORSE
        if abs(gain) > SIGNIFICANT_ERRORS * error:
            return Difference(first, second, error, direction)
        # Ranks and labels discard part of what the predictions say, so the loss shows the same change on fewer rows.
        loss = loss_metric(self.competition)
        has_finer_loss = metric.name != loss.name and (target.is_classification or not metric.is_smooth)
        if has_finer_loss and abs(gain) > CLOSE_CALL_ERRORS * error:
            in_loss = self._loss_test.compare(*([each.in_loss() for each in side] for side in (before, after)))
            if in_loss.verdict is direction:
                return Difference(first, second, error, direction, loss.name)
        return Difference(first, second, error, Verdict.NOISE)

    def standard_error(self, before: Sequence[Scored], after: Sequence[Scored]) -> float:
        """Of the difference between their mean scores."""
        pairs = list(zip(before, after, strict=True))
        by_block = np.mean([second.by_block - first.by_block for first, second in pairs], axis=0)
        rows_variance = self._variance_over_rows(by_block)
        by_fold = np.array([second.by_fold - first.by_fold for first, second in pairs])
        # Training randomness that differs from row to row is in that variance already. What moves a whole fit, or a
        # whole forecast, shows as a spread between the fits beyond what their rows explain: each has its own seed.
        fits = [(by_fold.mean(axis=0), self._fold_shares)]
        fits.append((by_fold.ravel(), np.tile(self._fold_shares, len(pairs)) / len(pairs)))
        excesses = [(_variance_of_mean(*each) - rows_variance) * _t_factor(len(each[0])) ** 2 for each in fits]
        variance = rows_variance * _t_factor(int(self._clusters.max()) + 1) ** 2 + np.fmax.reduce([0, *excesses])
        negligible = NEGLIGIBLE_SHARE**2 * self._variance_over_rows(before[0].by_block)
        return math.sqrt(np.fmax(variance, negligible)) if np.isfinite(variance) else math.inf

    def _variance_over_rows(self, by_block: np.ndarray) -> float:
        variances = [_variance_of_mean(*split) for split in zip(by_block, self._block_shares, strict=True)]
        defined = [variance for variance in variances if np.isfinite(variance)]
        return float(np.mean(defined)) if defined else math.nan

    def _power_of_size(self, predictions: np.ndarray, rule: DecisionRule | None) -> float:
        """0 for a mean, 1 for a sum, 0.5 for a norm."""
        rows = max(self._blocks[0], key=len)[:MAX_BLOCK_ROWS]
        once, twice = (self.score(predictions, np.tile(rows, count), rule) for count in (1, 2))
        ratio = twice / once if once else math.nan
        return next((power for power in (0.5, 1) if math.isclose(ratio, 2**power, rel_tol=1e-3)), 0)

    @cached_property
    def _loss_test(self) -> "PairedTest":
        return PairedTest(replace(self.competition, metric=loss_metric(self.competition)), self.folds, self.rows)

    @cached_property
    def _clusters(self) -> np.ndarray:
        """A code from 0 for each of the rows. Only rows with different codes count as independent."""
        folds, rows = self.folds, self.rows
        if folds.times is not None:
            times = folds.times[rows]
            sample = times[:: 1 + len(times) // (BLOCKS * MAX_BLOCK_ROWS)]
            edges = np.quantile(sample, np.linspace(0, 1, PERIODS_PER_FOLD * folds.count, endpoint=False))
            return _renumbered(np.searchsorted(edges, times, side="right"))
        return np.arange(len(rows)) if folds.groups is None else _renumbered(folds.groups[rows])

    @cached_property
    def _blocks(self) -> list[list[np.ndarray]]:
        """For each split, the rows of each block."""
        clusters, rows, rng = self._clusters, self.rows, np.random.default_rng(0)
        cluster_count = int(clusters.max()) + 1
        supported = min(len(rows) // MIN_BLOCK_ROWS, _minority_rows(self.competition, rows) // MIN_BLOCK_MINORITY)
        parts = max(2, min(supported, cluster_count, max(BLOCKS, len(rows) // MAX_BLOCK_ROWS)))
        used = min(parts, BLOCKS)
        splits = []
        for _ in range(round((BLOCKS - 1) / (used - 1))):
            blocks = (rng.permutation(cluster_count) % parts)[clusters]
            is_used = blocks < used
            used_rows, used_blocks = rows[is_used], blocks[is_used]
            splits.append([used_rows[used_blocks == block] for block in range(used)])
        return splits

    @cached_property
    def _fold_rows(self) -> list[np.ndarray]:
        labels = self.folds.labels[self.rows]
        return [self.rows[labels == fold] for fold in range(self.folds.count)]

    @cached_property
    def _weights(self) -> np.ndarray:
        """Each training row's share of the score."""
        weights = self.competition.weights
        weights = np.ones(len(self.folds.labels)) if weights is None else weights
        return weights / weights[self.rows].sum()

    @cached_property
    def _fold_shares(self) -> np.ndarray:
        return np.bincount(self.folds.labels[self.rows], self._weights[self.rows], self.folds.count)

    @cached_property
    def _block_shares(self) -> np.ndarray:
        return np.array([[self._weights[rows].sum() for rows in split] for split in self._blocks])


def loss_metric(competition: Competition) -> Metric:
    """A smooth stand-in for the competition's metric."""
    if competition.target.is_classification:
        return built_in("logloss")
    return built_in("mae" if competition.metric.loss is Loss.ABSOLUTE else "rmse")


def _variance_of_mean(values: np.ndarray, shares: np.ndarray) -> float:
    """Of the mean over all the rows, from its value on parts that hold these shares of them."""
    is_defined = np.isfinite(values) & (shares > 0)
    values, shares = values[is_defined], shares[is_defined]
    if len(values) < 2:
        return math.nan
    deviations = shares * (values - np.average(values, weights=shares))
    return float(np.square(deviations).sum() / shares.sum() * len(values) / (len(values) - 1))


def _t_factor(observations: int) -> float:
    """Student's t over the normal quantile, by its series. A few observations tell their own spread badly."""
    degrees_of_freedom = max(1, observations - 1)
    return 1 + 1.2 / degrees_of_freedom + 2.6 / degrees_of_freedom**2


def _minority_rows(competition: Competition, rows: np.ndarray) -> int:
    """How many rows the rarer outcome has, for a typical class or column."""
    target = competition.target
    if not target.is_classification:
        return len(rows)
    y = competition.y[rows]
    counts = np.bincount(y[:, 0].astype(int)) if target.task is Task.MULTICLASS else (y == 1).sum(axis=0)
    return int(np.median(np.minimum(counts, len(rows) - counts)))


def _renumbered(codes: np.ndarray) -> np.ndarray:
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
