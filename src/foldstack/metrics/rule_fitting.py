"""Fitting a decision rule that holds up on new rows.

Each search makes two candidates. The plug-in rule has next to no variance: it is the best one if the predictions are
calibrated. The empirical rule follows the labels, and is taken only when it wins by more than chance.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from foldstack.metrics.decision_rules import (
    ClassWeights,
    CutPoints,
    DecisionRule,
    Thresholds,
    class_indices,
    confusion_matrix,
    default_label_rule,
)
from foldstack.metrics.losses import Weights
from foldstack.metrics.target import Target, Task

Objective = Callable[[np.ndarray], np.ndarray]  # from confusion matrices to scores; greater is better
Rule = TypeVar("Rule", Thresholds, ClassWeights, CutPoints)

MAX_SAMPLE_CELLS = 300_000  # of predictions; more would barely move a rule
MIN_SAMPLE_ROWS = 20_000
MAX_EMPIRICAL_CLASSES = 20  # beyond this, a parameter per class is slow to fit and mostly noise
N_THRESHOLDS = 200
PRIOR_POWERS = np.linspace(0, 1, 11)  # 0 is best for accuracy, 1 for balanced accuracy; F1 and MCC lie between
LOG_WEIGHT_STEPS = np.linspace(-2, 2, 41)
STRETCH_FACTORS = np.geomspace(0.5, 8, 81)
N_CUT_CANDIDATES = 41
N_SWEEPS = 2  # of coordinate ascent
N_NEWTON_STEPS = 10
CALIBRATION_GAIN = 4.6  # in log likelihood: what two parameters gain by chance once in a hundred times
SIGNIFICANCE = 6  # in squared standard errors; each fitted parameter adds one, which is what it gains by chance
N_JACKKNIFE_BLOCKS = 20
TIE = 1e-9


@dataclass(frozen=True)
class Column:
    """One target column's class indices, with its predictions (rows, outputs) and the row weights."""

    y: np.ndarray
    predictions: np.ndarray
    weights: np.ndarray
    n_classes: int

    def observed_counts(self) -> np.ndarray:
        """Each row's weight under its true class: (rows, classes)."""
        return (self.y[:, None] == np.arange(self.n_classes)) * self.weights[:, None]

    def expected_counts(self) -> np.ndarray:
        """Each row's weight shared among the classes as predicted, which leaves out the labels' noise."""
        probabilities = np.clip(self.predictions, 0, 1)
        if probabilities.shape[1] == 1:
            probabilities = np.hstack([1 - probabilities, probabilities])
        return probabilities * self.weights[:, None]


class SortedCounts:
    """Class counts summed in the order of the predictions, so that any cut points are scored without a pass."""

    def __init__(self, counts: np.ndarray, scores: np.ndarray, order: np.ndarray) -> None:
        self.scores = scores[order].astype(np.float64)
        self.cumulative = np.vstack([np.zeros(counts.shape[1]), counts.take(order, axis=0).cumsum(axis=0)])

    def confusion_matrices(self, cuts: np.ndarray) -> np.ndarray:
        """One for each row of cut points."""
        inner_edges = self.scores.searchsorted(cuts, "right")
        edges = np.pad(inner_edges, ((0, 0), (1, 1)), constant_values=(0, len(self.scores)))
        return np.diff(self.cumulative[edges], axis=1).swapaxes(1, 2)


def fit_label_rule(
    objective: Objective, target: Target, y: np.ndarray, predictions: np.ndarray, weights: Weights, is_pooled: bool
) -> DecisionRule:
    """Thresholds, class weights or cut points, as the task needs, that maximise the objective.

    If `is_pooled`, the columns of a multi-label target are scored as one, and share a threshold.
    """
    sample = _sample_rows(len(y), max(MAX_SAMPLE_CELLS // predictions.shape[1], MIN_SAMPLE_ROWS))
    y, predictions = class_indices(target, y[sample]), predictions[sample]
    weights = np.ones(len(y)) if weights is None else weights[sample].astype(np.float64)
    default = default_label_rule(target)
    if not weights.any():
        return default
    if target.task is Task.MULTICLASS:
        return _fit_class_weights(objective, Column(y[:, 0], predictions, weights, len(target.classes)))
    if isinstance(default, CutPoints):
        column = Column(y[:, 0], predictions, weights, len(target.levels))
        return _fit_cut_points(objective, column, default, np.array(target.levels))
    n_labels = y.shape[1]
    if is_pooled:
        threshold = _fit_threshold(objective, y.ravel(), predictions.ravel(), weights.repeat(n_labels))
        return Thresholds((threshold,) * n_labels)
    by_label = (_fit_threshold(objective, y[:, label], predictions[:, label], weights) for label in range(n_labels))
    return Thresholds(tuple(by_label))


def _fit_threshold(objective: Objective, y: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> float:
    is_known = y >= 0
    column = Column(y[is_known], probabilities[is_known, None], weights[is_known], n_classes=2)
    if not column.weights.any():
        return 0.5
    scores = column.predictions[:, 0]
    order = np.argsort(scores)
    observed = SortedCounts(column.observed_counts(), scores, order)
    expected = SortedCounts(column.expected_counts(), scores, order)
    candidates = _threshold_candidates(observed, expected)

    observed_bins = observed.confusion_matrices(candidates[None])[0].T
    expected_bins = expected.confusion_matrices(candidates[None])[0].T
    calibrated_bins = _platt_scaled(observed_bins, expected_bins, column.weights)
    if calibrated_bins is None:
        with_default = np.append(0.5, candidates)
        curve = objective(expected.confusion_matrices(with_default[:, None]))
        plug_in = with_default[_argmax(curve, preferred=0)]
    else:
        below = calibrated_bins.cumsum(axis=0)
        matrices = np.stack([below[:-1], below[-1] - below[:-1]], axis=2)
        plug_in = candidates[objective(matrices).argmax()]

    # The raw curve is jagged on a scale that shrinks with the cube root of the rarer class's count.
    bandwidth = N_THRESHOLDS / 6 / np.cbrt(1 + np.bincount(column.y, minlength=2).min())
    curve = objective(observed.confusion_matrices(candidates[:, None]))
    empirical = candidates[_smoothed(curve, bandwidth).argmax()]
    chosen = _choose(objective, column, Thresholds((float(plug_in),)), Thresholds((float(empirical),)), n_parameters=1)
    return chosen.values[0]


def _threshold_candidates(observed: SortedCounts, expected: SortedCounts) -> np.ndarray:
    """Evenly spaced in each class's weight, so that a rare class gets as many candidates as a common one."""
    scores = observed.scores
    by_class = (*observed.cumulative.T, *expected.cumulative.T)
    progress = np.sum([counts / counts[-1] for counts in by_class if counts[-1] > 0], axis=0)
    lower = scores[progress[1:].searchsorted(np.linspace(0, progress[-1], N_THRESHOLDS, endpoint=False))]
    upper = scores[np.minimum(scores.searchsorted(lower, "right"), len(scores) - 1)]
    return (lower + upper) / 2


def _platt_scaled(observed: np.ndarray, expected: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    """Each bin's (negative, positive) weight after Platt scaling, or None when the predictions look calibrated.

    The likelihood detects a bias on far fewer rows than the metric itself could. The two parameters are fitted here
    because importing a library's optimiser takes longer than a whole small stack: see `non_negative_minimum`.
    """
    rows_per_weight = weights.sum() / np.square(weights).sum()  # uneven weights hold less evidence
    totals = observed.sum(axis=1)
    log_expected = np.log(np.maximum(expected, totals[:, None] * 1e-6 + 1e-300))
    logits = log_expected[:, 1] - log_expected[:, 0]
    design = np.stack([np.ones_like(logits), logits], axis=1)

    def log_probabilities(correction: np.ndarray) -> np.ndarray:
        return -np.logaddexp(0, np.outer(logits + design @ correction, [1, -1]))

    def log_posterior(correction: np.ndarray) -> float:
        log_likelihood = rows_per_weight * (observed * log_probabilities(correction)).sum()
        return float(log_likelihood - correction @ correction / 2)

    correction = np.zeros(2)  # of the intercept and the slope
    for _ in range(N_NEWTON_STEPS):
        negative, positive = np.exp(log_probabilities(correction)).T
        gradient = rows_per_weight * design.T @ (observed[:, 1] - totals * positive) - correction
        hessian = rows_per_weight * design.T * (totals * negative * positive) @ design + np.eye(2)
        step = np.linalg.solve(hessian, gradient)
        correction = max((correction + step / divisor for divisor in (1, 4, 16, 64, 256)), key=log_posterior)
    if log_posterior(correction) - log_posterior(np.zeros(2)) < CALIBRATION_GAIN:
        return None
    return totals[:, None] * np.exp(log_probabilities(correction))


def _fit_class_weights(objective: Objective, column: Column) -> ClassWeights:
    expected = column.expected_counts()
    priors = expected.sum(axis=0)
    priors = np.where(priors > 0, priors, column.weights.sum())
    rules = [_class_weights(-power * np.log(priors)) for power in PRIOR_POWERS]
    matrices = [_binned(expected, rule.apply(column.predictions)[:, 0], column.n_classes).T for rule in rules]
    plug_in = rules[_argmax(np.array([objective(matrix) for matrix in matrices]), preferred=0)]
    if column.n_classes > MAX_EMPIRICAL_CLASSES:
        return plug_in
    plug_in = _coordinate_ascent(objective, column, expected, plug_in, bandwidth=0, n_sweeps=1)
    empirical = _coordinate_ascent(objective, column, column.observed_counts(), plug_in, bandwidth=2, n_sweeps=N_SWEEPS)
    return _choose(objective, column, plug_in, empirical, n_parameters=column.n_classes - 1)


def _coordinate_ascent(
    objective: Objective, column: Column, counts: np.ndarray, start: ClassWeights, bandwidth: float, n_sweeps: int
) -> ClassWeights:
    """Move one class's weight at a time. One pass over the rows scores every step that it could take."""
    log_weights = np.log(start.values)
    scores = np.log(np.maximum(column.predictions, 1e-30)) + log_weights
    n_steps, n_classes = len(LOG_WEIGHT_STEPS), column.n_classes
    step_size = LOG_WEIGHT_STEPS[1] - LOG_WEIGHT_STEPS[0]
    for moved in list(range(n_classes)) * n_sweeps:
        own_scores = scores[:, moved].copy()
        scores[:, moved] = -np.inf
        rival = scores.argmax(axis=1)
        deficit = scores[np.arange(len(scores)), rival] - own_scores
        first_winning_step = np.clip((deficit - LOG_WEIGHT_STEPS[0]) / step_size + 1, 0, n_steps).astype(np.intp)
        binned = _binned(counts, first_winning_step * n_classes + rival, (n_steps + 1) * n_classes)
        won = binned.reshape(n_steps + 1, n_classes, n_classes).swapaxes(1, 2).cumsum(axis=0)  # (step, true, rival)
        matrices = won[-1] - won[:-1]
        matrices[:, :, moved] = won[:-1].sum(axis=2)
        step = LOG_WEIGHT_STEPS[_argmax(_smoothed(objective(matrices), bandwidth), preferred=n_steps // 2)]
        scores[:, moved] = own_scores + step
        log_weights[moved] += step
    return _class_weights(log_weights)


def _class_weights(log_weights: np.ndarray) -> ClassWeights:
    return ClassWeights(tuple(np.exp(log_weights - log_weights.min()).tolist()))


def _fit_cut_points(objective: Objective, column: Column, midpoints: CutPoints, levels: np.ndarray) -> CutPoints:
    order = np.argsort(column.predictions[:, 0])
    observed = SortedCounts(column.observed_counts(), column.predictions[:, 0], order)
    scores = observed.scores

    # A regression shrinks towards the mean, and the best rule for kappa stretches it back out by one factor.
    offsets = np.array(midpoints.values) - np.average(levels[column.y], weights=column.weights)
    stretched = np.average(scores, weights=column.weights[order]) + offsets / STRETCH_FACTORS[:, None]
    curve = np.array([objective(observed.confusion_matrices(cuts[None]))[0] for cuts in stretched])
    cuts = stretched[_smoothed(curve, bandwidth=30 / np.cbrt(len(scores))).argmax()]
    plug_in = CutPoints(tuple(cuts.tolist()))
    if column.n_classes > MAX_EMPIRICAL_CLASSES:
        return plug_in

    for moved in list(range(len(cuts))) * N_SWEEPS:
        edges = np.concatenate([[min(scores[0], cuts[0])], cuts, [max(scores[-1], cuts[-1])]])
        candidates = np.tile(cuts, (N_CUT_CANDIDATES, 1))
        # From the cut below to the cut above, with the present place in the middle.
        candidates[:, moved] = np.interp(np.linspace(-1, 1, N_CUT_CANDIDATES), [-1, 0, 1], edges[moved : moved + 3])
        curve = _smoothed(objective(observed.confusion_matrices(candidates)), bandwidth=1.5)
        cuts = candidates[_argmax(curve, preferred=N_CUT_CANDIDATES // 2)]
    return _choose(objective, column, plug_in, CutPoints(tuple(cuts.tolist())), n_parameters=len(cuts))


def _choose(objective: Objective, column: Column, plug_in: Rule, empirical: Rule, n_parameters: int) -> Rule:
    """The empirical rule only if its gain is significant. It was fitted to these rows, so each parameter costs."""
    if empirical == plug_in:
        return plug_in
    block_of_row = np.random.default_rng(0).integers(N_JACKKNIFE_BLOCKS, size=len(column.y))
    blocks = [np.flatnonzero(block_of_row == block) for block in range(N_JACKKNIFE_BLOCKS)]

    def jackknife_scores(rule: Rule) -> np.ndarray:
        labels = rule.apply(column.predictions)[:, 0]
        matrices = np.stack(
            [confusion_matrix(column.y[rows], labels[rows], column.n_classes, column.weights[rows]) for rows in blocks]
        )
        return objective(matrices.sum(axis=0) - matrices)

    gains = jackknife_scores(empirical) - jackknife_scores(plug_in)
    standard_error = gains.std() * np.sqrt(N_JACKKNIFE_BLOCKS - 1)
    is_significant = gains.mean() > np.sqrt(SIGNIFICANCE + n_parameters) * standard_error + TIE
    return empirical if is_significant else plug_in


def _sample_rows(n_rows: int, max_rows: int) -> np.ndarray | slice:
    if n_rows <= max_rows:
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(n_rows, max_rows, replace=False, shuffle=False))


def _binned(counts: np.ndarray, bins: np.ndarray, n_bins: int) -> np.ndarray:
    """Each class's count in each bin: (bins, classes)."""
    return np.stack([np.bincount(bins, of_class, minlength=n_bins) for of_class in counts.T], axis=1)


def _smoothed(curve: np.ndarray, bandwidth: float) -> np.ndarray:
    """With a Gaussian kernel, whose bandwidth is in points of the curve."""
    if bandwidth == 0:
        return curve
    positions = np.arange(len(curve))
    kernel = np.exp(-0.5 * np.square((positions[:, None] - positions) / bandwidth))
    return kernel @ curve / kernel.sum(axis=1)


def _argmax(curve: np.ndarray, preferred: int) -> int:
    """`preferred` wins a tie."""
    return preferred if curve[preferred] >= curve.max() - TIE else int(curve.argmax())
