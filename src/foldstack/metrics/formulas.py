"""Metrics of scores and values: (y, predictions, weights) as 2-D arrays, averaged over the target's columns.

They are not scikit-learn's, which are slow to import and check their input on each of a search's many calls.
"""

import numpy as np

Weights = np.ndarray | None

SMALLEST_PROBABILITY = 1e-15  # Kaggle's clip
EPSILON = float(np.finfo(np.float64).eps)


def auc(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    """Columns and classes with one outcome have no AUC and are skipped; NaN when that is all of them."""
    positives = _indicators(y, predictions)
    areas = [
        _area(positive, scores) if weights is None else _weighted_area(positive, scores, weights)
        for positive, scores in zip(positives.T, predictions.T, strict=True)
    ]
    defined = [area for area in areas if not np.isnan(area)]
    return float(np.mean(defined)) if defined else np.nan


def _area(positive: np.ndarray, scores: np.ndarray) -> float:
    # Sorting values is several times faster than sorting indices.
    few, many = np.sort(np.compress(positive, scores)), np.sort(np.compress(~positive, scores))
    if swapped := len(few) > len(many):
        few, many = many, few
    if len(few) == 0:
        return np.nan
    below_twice = int(many.searchsorted(few, "left").sum() + many.searchsorted(few, "right").sum())
    area = below_twice / (2 * len(few) * len(many))
    return 1 - area if swapped else area


def _weighted_area(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(scores)
    scores, positive, weights = scores[order], positive[order], weights[order].astype(np.float64)
    tie = np.concatenate([[0], np.cumsum(scores[1:] != scores[:-1])])
    positives, negatives = np.bincount(tie, weights * positive), np.bincount(tie, weights * ~positive)
    pairs = positives.sum() * negatives.sum()
    return float((positives * (negatives.cumsum() - negatives / 2)).sum() / pairs) if pairs else np.nan


def logloss(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    if _is_multiclass(y, predictions):
        totals = np.einsum("rc->r", predictions, dtype=np.float64)[:, None]
        of_truth = _of_true_class(y, predictions) / np.maximum(totals, SMALLEST_PROBABILITY)
    else:
        of_truth = np.abs(1 - y - np.clip(predictions, 0, 1))
    return _mean(-np.log(np.maximum(of_truth, SMALLEST_PROBABILITY)), weights)


def brier(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    """Summed over the classes of a multiclass target, as Brier defined it."""
    if _is_multiclass(y, predictions):
        squares = np.einsum("rc,rc->r", predictions, predictions, dtype=np.float64)[:, None]
        return _mean(squares - 2 * _of_true_class(y, predictions) + 1, weights)
    return mse(y, predictions, weights)


def map_at(y: np.ndarray, predictions: np.ndarray, weights: Weights, k: int) -> float:
    """Only the true class's place matters, and counting the classes ahead of it needs no sort."""
    of_truth = _of_true_class(y, predictions)
    earlier = np.arange(predictions.shape[1]) < y  # a tie goes to the earlier class, as in the submission
    ahead = np.count_nonzero((predictions > of_truth) | ((predictions == of_truth) & earlier), axis=1, keepdims=True)
    return _mean((ahead < k) / (ahead + 1), weights)


def mse(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    return _mean(np.square(y - predictions), weights)


def rmse(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    return float(np.sqrt(_column_means(np.square(y - predictions), weights)).mean())


def rmsle(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    return rmse(clipped_log1p(y), clipped_log1p(predictions), weights)


def clipped_log1p(values: np.ndarray) -> np.ndarray:
    return np.log1p(np.maximum(values, 0))


def mae(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    return _mean(np.abs(y - predictions), weights)


def medae(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    errors = np.abs(y - predictions)
    if weights is None:
        return float(np.median(errors, axis=0).mean())
    return float(np.mean([_weighted_median(column, weights) for column in errors.T]))


def _weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(values)
    reached = np.cumsum(weights[order], dtype=np.float64)
    # The two differ when exactly half the weight lies on each side.
    middle = reached.searchsorted(reached[-1] / 2 * np.array([1 - 1e-12, 1 + 1e-12]))
    return float(values[order[middle]].mean())


def r2(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    residual = _column_means(np.square(y - predictions), weights)
    spread = _column_means(np.square(y - _column_means(y, weights)), weights)
    varies = (spread > 0) & (np.ptp(y, axis=0) > 0)
    # A constant column scores 1 if predicted exactly and 0 otherwise, as in scikit-learn.
    return float(1 - np.divide(residual, spread, out=np.sign(residual), where=varies).mean())


def mape(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    """A fraction, as in scikit-learn."""
    return _mean(np.abs(y - predictions) / np.maximum(np.abs(y), EPSILON), weights)


def smape(y: np.ndarray, predictions: np.ndarray, weights: Weights) -> float:
    """From 0 to 200, as on Kaggle. Predicting 0 for 0 is no error."""
    return 200 * _mean(np.abs(y - predictions) / np.maximum(np.abs(y) + np.abs(predictions), EPSILON), weights)


def _is_multiclass(y: np.ndarray, predictions: np.ndarray) -> bool:
    return bool(predictions.shape[1] > y.shape[1])


def _indicators(y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    return y == (np.arange(predictions.shape[1]) if _is_multiclass(y, predictions) else 1)


def _of_true_class(y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    return np.take_along_axis(predictions, y.astype(np.intp), axis=1).astype(np.float64)


def _column_means(values: np.ndarray, weights: Weights) -> np.ndarray:
    if weights is None:
        return values.mean(axis=0, dtype=np.float64)
    return np.einsum("r,rc->c", weights, values, dtype=np.float64) / weights.sum(dtype=np.float64)


def _mean(values: np.ndarray, weights: Weights) -> float:
    return float(_column_means(values, weights).mean())
