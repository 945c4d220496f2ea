"""Choosing a decision rule that holds up on rows it has not seen.

Each search makes two candidates. The cautious one has next to no noise: it is what theory prescribes if the
predictions are calibrated. The free one follows the labels, and is taken only when it wins by more than chance.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from foldstack.metrics.confusion import tally
from foldstack.metrics.decision_rules import ClassWeights, CutPoints, Decision, Thresholds, class_indices, plain_labels
from foldstack.metrics.formulas import Weights
from foldstack.metrics.target import Target, Task

Objective = Callable[[np.ndarray], np.ndarray]  # confusion matrices to scores; greater is better
Rule = TypeVar("Rule", Thresholds, ClassWeights, CutPoints)

MOST_CELLS = 300_000  # of predictions that a search reads; more would barely move a rule
FEWEST_ROWS = 20_000
MOST_FREE_CLASSES = 20  # beyond this, a free number per class is slow to find and mostly noise
THRESHOLDS = 200
PRIOR_POWERS = np.linspace(0, 1, 11)
LOG_STEPS = np.linspace(-2, 2, 41)
STRETCHES = np.geomspace(0.5, 8, 81)
SWEEPS = 2
NEWTON_STEPS = 10
MISCALIBRATED = 4.6  # a gain in log likelihood that two free numbers reach by chance once in a hundred
PROOF = 6  # in squared standard errors; each free number adds one, which is what it gains by chance
BLOCKS = 20
TIE = 1e-9


@dataclass(frozen=True)
class Rows:
    """One target column: class indices, its predictions (rows, outputs), and weights."""

    truth: np.ndarray
    predictions: np.ndarray
    weights: np.ndarray
    classes: int

    def observed(self) -> np.ndarray:
        """Each row's weight under its true class: (rows, classes)."""
        return (self.truth[:, None] == np.arange(self.classes)) * self.weights[:, None]

    def expected(self) -> np.ndarray:
        """Each row's weight shared among the classes as predicted, which leaves out the labels' noise."""
        shares = np.clip(self.predictions, 0, 1)
        return (np.hstack([1 - shares, shares]) if shares.shape[1] == 1 else shares) * self.weights[:, None]


def fit_labels(
    objective: Objective, target: Target, y: np.ndarray, predictions: np.ndarray, weights: Weights
) -> Decision:
    chosen = _sample(len(y), max(MOST_CELLS // predictions.shape[1], FEWEST_ROWS))
    truth, predictions = class_indices(target, y[chosen]), predictions[chosen]
    weights = np.ones(len(truth)) if weights is None else weights[chosen].astype(np.float64)
    plain = plain_labels(target)
    if not weights.any():
        return plain
    if target.task is Task.MULTICLASS:
        return _class_weights(objective, Rows(truth[:, 0], predictions, weights, len(target.classes)))
    if isinstance(plain, CutPoints):
        rows = Rows(truth[:, 0], predictions, weights, len(target.levels))
        return _cut_points(objective, rows, plain, np.array(target.levels))
    labels = [Rows(truth[:, label], predictions[:, [label]], weights, 2) for label in range(truth.shape[1])]
    return Thresholds(tuple(_threshold(objective, rows).values[0] for rows in labels))


def _threshold(objective: Objective, rows: Rows) -> Thresholds:
    order = np.argsort(rows.predictions[:, 0])
    scores = rows.predictions[order, 0].astype(np.float64)
    observed, expected = _running(rows.observed(), order), _running(rows.expected(), order)

    # Evenly spaced in each class's weight, so that a rare class gets as many candidates as a common one.
    progress = sum(column / column[-1] for column in (*observed.T, *expected.T) if column[-1] > 0)
    assert isinstance(progress, np.ndarray)
    lower = scores[progress[1:].searchsorted(np.linspace(0, progress[-1], THRESHOLDS, endpoint=False))]
    upper = scores[np.minimum(scores.searchsorted(lower, "right"), len(scores) - 1)]
    candidates = (lower + upper) / 2

    seen, foreseen = (_cut(running, scores, candidates[None])[0].T for running in (observed, expected))
    recalibrated = _recalibrated(seen, foreseen, rows.weights)
    if recalibrated is None:
        with_plain = np.append(0.5, candidates)
        cautious = with_plain[_peak(objective(_cut(expected, scores, with_plain[:, None])), preferred=0)]
    else:
        below = recalibrated.cumsum(axis=0)
        cautious = candidates[objective(np.stack([below[:-1], below[-1] - below[:-1]], axis=2)).argmax()]
    # The raw curve is jagged on a scale that shrinks with the cube root of the rarer class's count.
    width = THRESHOLDS / 6 / np.cbrt(1 + np.bincount(rows.truth, minlength=2).min())
    free = candidates[_smoothed(objective(_cut(observed, scores, candidates[:, None])), width).argmax()]
    return _safer(objective, rows, Thresholds((float(cautious),)), Thresholds((float(free),)), freedom=1)


def _recalibrated(observed: np.ndarray, expected: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    """Each bin's (negative, positive) weight after Platt scaling, or None when the predictions look calibrated.

    The likelihood detects a bias on far fewer rows than the metric itself could.
    """
    rows_per_weight = weights.sum() / np.square(weights).sum()  # uneven weights hold less evidence
    totals = observed.sum(axis=1)
    logits = np.diff(np.log(np.maximum(expected, totals[:, None] * 1e-6 + 1e-300)), axis=1)[:, 0]
    design = np.stack([np.ones_like(logits), logits], axis=1)

    def log_shares(change: np.ndarray) -> np.ndarray:
        return -np.logaddexp(0, np.outer(logits + design @ change, [1, -1]))

    def likelihood(change: np.ndarray) -> float:
        return float(rows_per_weight * (observed * log_shares(change)).sum() - change @ change / 2)

    change = np.zeros(2)
    for _ in range(NEWTON_STEPS):
        negative, positive = np.exp(log_shares(change)).T
        slope = rows_per_weight * design.T @ (observed[:, 1] - totals * positive) - change
        curvature = rows_per_weight * design.T * (totals * negative * positive) @ design + np.eye(2)
        step = np.linalg.solve(curvature, slope)
        change = max((change + step / 4**cut for cut in range(5)), key=likelihood)
    if likelihood(change) - likelihood(np.zeros(2)) < MISCALIBRATED:
        return None
    return totals[:, None] * np.exp(log_shares(change))


def _class_weights(objective: Objective, rows: Rows) -> ClassWeights:
    expected = rows.expected()
    priors = expected.sum(axis=0)
    priors = np.where(priors > 0, priors, rows.weights.sum())
    # Power 0 is the best rule for accuracy, power 1 for balanced accuracy; F1 and MCC lie between.
    rules = [_as_weights(-power * np.log(priors)) for power in PRIOR_POWERS]
    curve = [objective(_binned(expected, rule.apply(rows.predictions)[:, 0], rows.classes).T) for rule in rules]
    cautious = rules[_peak(np.array(curve), preferred=0)]
    if rows.classes > MOST_FREE_CLASSES:
        return cautious
    cautious = _climb_weights(objective, rows, expected, cautious, width=0, sweeps=1)
    free = _climb_weights(objective, rows, rows.observed(), cautious, width=2, sweeps=SWEEPS)
    return _safer(objective, rows, cautious, free, freedom=rows.classes - 1)


def _climb_weights(
    objective: Objective, rows: Rows, masses: np.ndarray, start: ClassWeights, width: float, sweeps: int
) -> ClassWeights:
    """Move one class's weight at a time. One pass over the rows scores every step that it could take."""
    shifts = np.log(start.values)
    logs = np.log(np.maximum(rows.predictions, 1e-30)) + shifts
    steps, classes = len(LOG_STEPS), rows.classes
    for moving in list(range(classes)) * sweeps:
        own = logs[:, moving].copy()
        logs[:, moving] = -np.inf
        rival = logs.argmax(axis=1)
        lead = logs[np.arange(len(logs)), rival] - own
        first_win = np.clip((lead - LOG_STEPS[0]) / (LOG_STEPS[1] - LOG_STEPS[0]) + 1, 0, steps).astype(np.intp)
        binned = _binned(masses, first_win * classes + rival, (steps + 1) * classes)
        won = binned.reshape(steps + 1, classes, classes).swapaxes(1, 2).cumsum(axis=0)  # step, truth, rival
        matrices = won[-1] - won[:-1]
        matrices[:, :, moving] = won[:-1].sum(axis=2)
        step = LOG_STEPS[_peak(_smoothed(objective(matrices), width), preferred=steps // 2)]
        logs[:, moving] = own + step
        shifts[moving] += step
    return _as_weights(shifts)


def _as_weights(logs: np.ndarray) -> ClassWeights:
    return ClassWeights(tuple(np.exp(logs - logs.min()).tolist()))


def _cut_points(objective: Objective, rows: Rows, plain: CutPoints, levels: np.ndarray) -> CutPoints:
    order = np.argsort(rows.predictions[:, 0])
    scores = rows.predictions[order, 0].astype(np.float64)
    running = _running(rows.observed(), order)

    # A regression shrinks towards the mean, and the best rule for kappa stretches it back out by one factor.
    from_mean = np.array(plain.values) - np.average(levels[rows.truth], weights=rows.weights)
    stretched = np.average(scores, weights=rows.weights[order]) + from_mean / STRETCHES[:, None]
    curve = np.array([objective(_cut(running, scores, cuts[None]))[0] for cuts in stretched])
    cuts = stretched[_smoothed(curve, width=30 / np.cbrt(len(scores))).argmax()]
    cautious = CutPoints(tuple(cuts.tolist()))
    if rows.classes > MOST_FREE_CLASSES:
        return cautious

    for moving in list(range(len(cuts))) * SWEEPS:
        fences = np.concatenate([[min(scores[0], cuts[0])], cuts, [max(scores[-1], cuts[-1])]])
        candidates = np.tile(cuts, (len(LOG_STEPS), 1))
        candidates[:, moving] = np.interp(np.linspace(-1, 1, len(candidates)), [-1, 0, 1], fences[moving : moving + 3])
        curve = _smoothed(objective(_cut(running, scores, candidates)), width=1.5)
        cuts = candidates[_peak(curve, preferred=len(candidates) // 2)]
    return _safer(objective, rows, cautious, CutPoints(tuple(cuts.tolist())), freedom=len(cuts))


def _safer(objective: Objective, rows: Rows, cautious: Rule, free: Rule, freedom: int) -> Rule:
    """The free rule only if its gain is clear. It was fitted to these rows, so more freedom needs more proof."""
    if free == cautious:
        return cautious
    block = np.random.default_rng(0).integers(BLOCKS, size=len(rows.truth))
    members = [np.flatnonzero(block == number) for number in range(BLOCKS)]

    def without_each_block(rule: Rule) -> np.ndarray:
        labels = rule.apply(rows.predictions)[:, 0]
        blocks = np.stack([tally(rows.truth[at], labels[at], rows.classes, rows.weights[at]) for at in members])
        return objective(blocks.sum(axis=0) - blocks)

    gains = without_each_block(free) - without_each_block(cautious)
    error = gains.std() * np.sqrt(BLOCKS - 1)  # the jackknife's
    return free if gains.mean() > np.sqrt(PROOF + freedom) * error + TIE else cautious


def _sample(rows: int, most: int) -> np.ndarray | slice:
    if rows <= most:
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False, shuffle=False))


def _running(masses: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Each class's weight in the first n rows of `order`, from n = 0."""
    return np.vstack([np.zeros(masses.shape[1]), masses.take(order, axis=0).cumsum(axis=0)])


def _cut(running: np.ndarray, scores: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """A confusion matrix for each row of cut points, without another pass over the sorted scores."""
    ends = np.pad(scores.searchsorted(cuts, "right"), ((0, 0), (1, 1)), constant_values=(0, len(scores)))
    return np.diff(running[ends], axis=1).swapaxes(1, 2)


def _binned(masses: np.ndarray, bins: np.ndarray, count: int) -> np.ndarray:
    """Each class's weight in each bin: (count, classes)."""
    return np.stack([np.bincount(bins, column, minlength=count) for column in masses.T], axis=1)


def _smoothed(curve: np.ndarray, width: float) -> np.ndarray:
    if width == 0:
        return curve
    places = np.arange(len(curve))
    kernel = np.exp(-0.5 * np.square((places[:, None] - places) / width))
    return kernel @ curve / kernel.sum(axis=1)


def _peak(curve: np.ndarray, preferred: int) -> int:
    return preferred if curve[preferred] >= curve.max() - TIE else int(curve.argmax())
