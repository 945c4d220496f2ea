"""The built-in metrics of classification. To add one, write its formula and add a record to `METRICS` below.

Metrics of probabilities take (y, predictions, weights). Metrics of labels take weighted confusion matrices shaped
(..., true class, predicted class), so that the search for a decision rule scores all its candidates in one call.
"""

from functools import partial

import numpy as np

from foldstack.metrics.base import Average, Metric, Submits
from foldstack.metrics.losses import (
    Loss,
    Weights,
    is_multiclass,
    log_loss,
    mean_of_defined,
    mean_squared_error,
    true_class_probability,
    weighted_mean,
)
from foldstack.metrics.target import Task

BINARY_TASKS = (Task.BINARY, Task.MULTILABEL)
CLASSIFICATION_TASKS = (Task.BINARY, Task.MULTICLASS, Task.MULTILABEL)


def auc(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    """Columns and classes with one outcome have no AUC and are skipped; NaN when that is all of them."""
    areas = []
    for is_positive, scores in zip(_one_vs_rest(y, predictions).T, predictions.T, strict=True):
        if weights is None:
            areas.append(_binary_auc(is_positive, scores))
        else:
            areas.append(_weighted_binary_auc(is_positive, scores, weights))
    return mean_of_defined(areas)


def _binary_auc(is_positive: np.ndarray, scores: np.ndarray) -> float:
    # Sorting values is several times faster than sorting indices.
    positives = np.sort(np.compress(is_positive, scores))
    negatives = np.sort(np.compress(~is_positive, scores))
    if len(positives) == 0 or len(negatives) == 0:
        return np.nan
    if len(positives) > len(negatives):  # looking up the smaller class is quicker
        return 1 - _share_of_pairs_above(negatives, positives)
    return _share_of_pairs_above(positives, negatives)


def _share_of_pairs_above(values: np.ndarray, sorted_others: np.ndarray) -> float:
    """A tie counts as half."""
    below = sorted_others.searchsorted(values, "left").sum()
    below_or_tied = sorted_others.searchsorted(values, "right").sum()
    return int(below + below_or_tied) / (2 * len(values) * len(sorted_others))


def _weighted_binary_auc(is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    positives, negatives = _weights_by_score(is_positive, scores, weights)
    pairs = positives.sum() * negatives.sum()
    if pairs == 0:
        return np.nan
    negatives_below = negatives.cumsum() - negatives / 2
    return float((positives * negatives_below).sum() / pairs)


def _weights_by_score(
    is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The positive and the negative weight at each distinct score, ascending."""
    order = np.argsort(scores)
    scores, is_positive, weights = scores[order], is_positive[order], weights[order].astype(np.float64)
    score_number = np.concatenate([[0], np.cumsum(scores[1:] != scores[:-1])])
    return np.bincount(score_number, weights * is_positive), np.bincount(score_number, weights * ~is_positive)


def _one_vs_rest(y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """For each column of the predictions, whether each row is positive."""
    if is_multiclass(y, predictions):
        return y == np.arange(predictions.shape[1])
    return y == 1


def average_precision(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    """Columns and classes with no positive are skipped."""
    weights = np.ones(len(y)) if weights is None else weights
    averages = []
    for is_positive, scores in zip(_one_vs_rest(y, predictions).T, predictions.T, strict=True):
        positives, negatives = _weights_by_score(is_positive, -scores, weights)
        if positives.any():
            precisions = _ratio(positives.cumsum(), (positives + negatives).cumsum())
            averages.append(np.average(precisions, weights=positives))
    return mean_of_defined(averages)


def balanced_log_loss(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    """The mean over the classes of each one's log loss."""
    return log_loss(y, predictions, balanced_weights(y, weights))


def balanced_weights(y: np.ndarray, weights: Weights) -> np.ndarray:
    """Row weights with a mean of 1, under which each class has the same total."""
    classes = y[:, 0].astype(np.intp)
    weights = np.ones(len(y)) if weights is None else weights
    balanced = _ratio(weights, np.bincount(classes, weights)[classes])
    return balanced / balanced.mean()


def brier(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    """Summed over the classes of a multiclass target, as Brier defined it."""
    if not is_multiclass(y, predictions):
        return mean_squared_error(y, predictions, weights)
    sum_of_squares = np.einsum("rc,rc->r", predictions, predictions, dtype=np.float64)[:, None]
    return weighted_mean(sum_of_squares - 2 * true_class_probability(y, predictions) + 1, weights)


def map_at_k(y: np.ndarray, predictions: np.ndarray, weights: Weights, k: int) -> float:
    """Only the true class's rank matters, and counting the classes ahead of it needs no sort."""
    true_probability = true_class_probability(y, predictions)
    wins_ties = np.arange(predictions.shape[1]) < y  # the earlier class does, as in the submission
    is_ahead = (predictions > true_probability) | ((predictions == true_probability) & wins_ties)
    rank = 1 + np.count_nonzero(is_ahead, axis=1, keepdims=True)
    return weighted_mean((rank <= k) / rank, weights)


def accuracy(matrix: np.ndarray) -> np.ndarray:
    correct, support, _ = _class_totals(matrix)
    return _ratio(correct.sum(-1), support.sum(-1))


def balanced_accuracy(matrix: np.ndarray) -> np.ndarray:
    correct, support, _ = _class_totals(matrix)
    return _macro_ratio(correct, support)


def f1(matrix: np.ndarray) -> np.ndarray:
    correct, support, predicted = _class_totals(matrix)
    return _ratio(2 * correct, support + predicted)[..., 1]


def macro_f1(matrix: np.ndarray) -> np.ndarray:
    correct, support, predicted = _class_totals(matrix)
    return _macro_ratio(2 * correct, support + predicted)


def weighted_f1(matrix: np.ndarray) -> np.ndarray:
    correct, support, predicted = _class_totals(matrix)
    by_class = _ratio(2 * correct, support + predicted)
    return _ratio((by_class * support).sum(-1), support.sum(-1))


def mcc(matrix: np.ndarray) -> np.ndarray:
    correct, support, predicted = _class_totals(matrix)

    def variance(counts: np.ndarray) -> np.ndarray:
        return (counts * (counts.sum(-1, keepdims=True) - counts)).sum(-1)

    covariance = correct.sum(-1) * support.sum(-1) - (support * predicted).sum(-1)
    return _ratio(covariance, np.sqrt(np.maximum(variance(support) * variance(predicted), 0)))


def quadratic_kappa(matrix: np.ndarray) -> np.ndarray:
    _, support, predicted = _class_totals(matrix)
    positions = np.arange(matrix.shape[-1], dtype=np.float64)
    cost = np.square(positions[:, None] - positions)
    observed_cost = (matrix * cost).sum((-2, -1)) * support.sum(-1)
    chance_cost = (support @ cost * predicted).sum(-1)
    return _ratio(chance_cost - observed_cost, chance_cost)


def _class_totals(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per class: the weight predicted correctly, the true weight, and the predicted weight."""
    return np.diagonal(matrix, axis1=-2, axis2=-1), matrix.sum(-1), matrix.sum(-2)


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """0 where the denominator is."""
    return np.divide(numerator, denominator, out=np.zeros(np.shape(denominator)), where=denominator > 0)


def _macro_ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """The mean over the classes that occur."""
    return _ratio(_ratio(numerator, denominator).sum(-1), (denominator > 0).sum(-1))


_loss = partial(Metric, tasks=CLASSIFICATION_TASKS, greater_is_better=False)
_of_ranks = partial(Metric, tasks=CLASSIFICATION_TASKS, greater_is_better=True, is_rank_based=True)
_of_labels = partial(Metric, tasks=CLASSIFICATION_TASKS, greater_is_better=True, submits=Submits.LABELS)

METRICS = (
    _of_ranks("auc", auc, aliases=("roc_auc", "auc_roc", "auroc", "roc_auc_ovr")),
    _of_ranks("average_precision", average_precision, aliases=("ap", "auprc", "aucpr", "pr_auc")),
    _loss("logloss", log_loss, aliases=("cross_entropy", "mlogloss", "multi_logloss", "binary_logloss")),
    _loss(
        "balanced_logloss",
        balanced_log_loss,
        tasks=(Task.BINARY, Task.MULTICLASS),
        weighting=balanced_weights,
        aliases=("balanced_logarithmic_loss",),
    ),
    _loss("brier", brier, aliases=("brier_score_loss",)),
    _of_labels("accuracy", accuracy, aliases=("acc", "categorization_accuracy")),
    _of_labels("balanced_accuracy", balanced_accuracy, aliases=("balanced_acc", "macro_recall")),
    _of_labels("f1", f1, tasks=BINARY_TASKS, aliases=("binary_f1",)),
    # The classes of a multi-label target are its columns, so the mean over them is already the macro average.
    _of_labels("macro_f1", macro_f1, multilabel_formula=f1, aliases=("f1_macro",)),
    # With one label per row, each error is one false positive and one false negative, so this is the accuracy.
    _of_labels("micro_f1", accuracy, multilabel_formula=f1, average=Average.MICRO, aliases=("f1_micro",)),
    _of_labels("weighted_f1", weighted_f1, multilabel_formula=f1, average=Average.WEIGHTED, aliases=("f1_weighted",)),
    _of_labels("mcc", mcc, aliases=("matthews", "matthews_corrcoef", "matthews_correlation_coefficient")),
    _of_labels(
        "qwk",
        quadratic_kappa,
        tasks=(Task.ORDINAL,),
        loss=Loss.SQUARED,
        aliases=("quadratic_kappa", "quadratic_weighted_kappa"),
    ),
    Metric("map@K", map_at_k, greater_is_better=True, tasks=(Task.MULTICLASS,), submits=Submits.TOP_K),
)
