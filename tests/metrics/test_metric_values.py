import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as reference

from foldstack.core.console import format_score
from foldstack.core.errors import InputError
from foldstack.core.serialization import dumps, loads
from foldstack.metrics.base import Submits
from foldstack.metrics.builtin import METRICS, built_in, require_task
from foldstack.metrics.losses import Loss, training_loss
from foldstack.metrics.target import Target, Task

LEVELS = (3.0, 4.0, 6.0, 7.0)
TARGETS = {
    Task.BINARY: Target(Task.BINARY, ("y",), ("no", "yes")),
    Task.MULTICLASS: Target(Task.MULTICLASS, ("y",), tuple("abcd")),
    Task.MULTILABEL: Target(Task.MULTILABEL, ("a", "b", "c"), ("0", "1")),
    Task.ORDINAL: Target(Task.ORDINAL, ("y",), tuple("3467"), LEVELS),
    Task.REGRESSION: Target(Task.REGRESSION, ("y",)),
    Task.MULTITARGET: Target(Task.MULTITARGET, ("a", "b")),
}


def smape(y, p, sample_weight):
    return 100 * np.average(abs(y - p) / ((abs(y) + abs(p)) / 2), weights=sample_weight)


def map_at_3(y, p, sample_weight):
    guesses = [sorted(range(len(row)), key=lambda label: -row[label])[:3] for row in p]
    gains = [1 / (top.index(label) + 1) if label in top else 0 for label, top in zip(y, guesses, strict=True)]
    return np.average(gains, weights=sample_weight)


def brier(y, p, sample_weight):
    if p.ndim == 1:
        return reference.brier_score_loss(y, p, sample_weight=sample_weight)
    return sum(brier(y == label, p[:, label], sample_weight) for label in range(p.shape[1]))


def average_precision(y, p, sample_weight):
    if p.ndim == 2:
        return np.mean([average_precision(y == label, p[:, label], sample_weight) for label in range(p.shape[1])])
    return reference.average_precision_score(y, p, sample_weight=sample_weight)


def balanced_log_loss(y, p, sample_weight):
    weights, labels = np.ones(len(y)) if sample_weight is None else sample_weight, np.unique(y)
    by_class = [reference.log_loss(y[y == k], p[y == k], sample_weight=weights[y == k], labels=labels) for k in labels]
    return np.mean(by_class)


def pearson(y, p, sample_weight):
    if sample_weight is None:
        return stats.pearsonr(y, p).statistic
    covariances = np.cov(y, p, aweights=sample_weight)
    return covariances[0, 1] / np.sqrt(covariances[0, 0] * covariances[1, 1])


def spearman(y, p, sample_weight):
    if sample_weight is None:
        return stats.spearmanr(y, p).statistic
    return pearson(*(np.sign(values[:, None] - values) @ sample_weight for values in (y, p)), sample_weight)


def gini(y, p, sample_weight):
    if set(y) == {0, 1}:
        return 2 * reference.roc_auc_score(y, p, sample_weight=sample_weight) - 1
    weights = np.ones(len(y)) if sample_weight is None else sample_weight

    def lorenz_area(order):
        across, up = (np.append(0, np.cumsum(part[order])) / part.sum() for part in (weights, weights * y))
        return np.trapezoid(up, across) - 0.5

    return lorenz_area(np.argsort(-p)) / lorenz_area(np.argsort(-y))


REFERENCES = {
    "average_precision": average_precision,
    "balanced_logloss": balanced_log_loss,
    "micro_f1": lambda y, p, **w: reference.f1_score(y, p, average="micro", **w),
    "weighted_f1": lambda y, p, **w: reference.f1_score(y, p, average="weighted", **w),
    "msle": reference.mean_squared_log_error,
    "pinball@0.8": lambda y, p, **w: reference.mean_pinball_loss(y, p, alpha=0.8, **w),
    "pearson": pearson,
    "spearman": spearman,
    "gini": gini,
    "auc": lambda y, p, **w: reference.roc_auc_score(y, p, multi_class="ovr", **w),
    "logloss": reference.log_loss,
    "brier": brier,
    "accuracy": reference.accuracy_score,
    "balanced_accuracy": reference.balanced_accuracy_score,
    "f1": reference.f1_score,
    "macro_f1": lambda y, p, **w: reference.f1_score(y, p, average="macro", **w),
    "mcc": reference.matthews_corrcoef,
    "qwk": lambda y, p, **w: reference.cohen_kappa_score(y, p, weights="quadratic", **w),
    "map@3": map_at_3,
    "rmse": reference.root_mean_squared_error,
    "mse": reference.mean_squared_error,
    "rmsle": reference.root_mean_squared_log_error,
    "mae": reference.mean_absolute_error,
    "medae": reference.median_absolute_error,
    "r2": reference.r2_score,
    "mape": reference.mean_absolute_percentage_error,
    "smape": smape,
}
NAMES = [metric.name.replace("@K", "@3").replace("@Q", "@0.8") for metric in METRICS]
CASES = [(name, task) for name in NAMES for task in built_in(name).tasks]
seeded = settings(max_examples=10, derandomize=True, deadline=None, database=None)


def draw(task, seed, rows):
    """Every class occurs, and the predictions have ties."""
    random, target = np.random.default_rng(seed), TARGETS[task]
    shape = (rows, len(target.outputs))
    if not target.classes:
        return target, random.lognormal(size=shape), random.lognormal(size=shape)
    y = random.integers(len(target.classes), size=(rows, len(target.names)))
    y[: len(target.classes)] = np.arange(len(target.classes))[:, None]
    if task is Task.ORDINAL:
        return target, np.array(LEVELS)[y], random.uniform(2, 8, shape)
    p = random.integers(1, 10, shape) / 10
    return target, y.astype(float), p / p.sum(axis=1, keepdims=True) if task is Task.MULTICLASS else p


def expected(name, task, y, p, weights):
    labels = built_in(name).submits is Submits.LABELS
    if task is Task.MULTICLASS:
        return REFERENCES[name](y[:, 0], p.argmax(axis=1) if labels else p, sample_weight=weights)
    if labels:
        p = np.array(LEVELS)[abs(p - LEVELS).argmin(axis=1, keepdims=True)] if task is Task.ORDINAL else 1.0 * (p > 0.5)
    if name.endswith("_f1") and task is Task.MULTILABEL:
        return REFERENCES[name](y, p, sample_weight=weights)
    return np.mean([REFERENCES[name](*pair, sample_weight=weights) for pair in zip(y.T, p.T, strict=True)])


@pytest.mark.parametrize(("name", "task"), CASES)
@seeded
@given(seed=st.integers(0, 10**6), rows=st.integers(5, 80), weighted=st.booleans())
def test_a_metric_agrees_with_its_reference(name, task, seed, rows, weighted):
    target, y, p = draw(task, seed, rows)
    weights = np.random.default_rng(seed).uniform(0.1, 3, rows) if weighted else None
    assert built_in(name).score(target, y, p, weights) == pytest.approx(expected(name, task, y, p, weights))


@pytest.mark.parametrize(("name", "task"), CASES)
@seeded
@given(seed=st.integers(0, 10**6))
def test_a_weight_counts_as_repeated_rows(name, task, seed):
    target, y, p = draw(task, seed, 40)
    counts, p, metric = np.random.default_rng(seed).integers(0, 4, 40), p.astype(np.float32), built_in(name)
    repeated = metric.score(target, y.repeat(counts, axis=0), p.repeat(counts, axis=0))
    assert metric.score(target, y, p, counts.astype(float)) == pytest.approx(repeated)


@pytest.mark.parametrize(("name", "task"), CASES)
def test_right_answers_score_better_and_all_of_it_can_be_saved(name, task):
    target, y, p = draw(task, 0, 60)
    metric = built_in(name)
    right = np.eye(4)[y[:, 0].astype(int)] if task is Task.MULTICLASS else y
    decision = loads(dumps(metric.fit_decision(target, y, right), allow_pickle=False))
    assert loads(dumps(metric.transform, allow_pickle=False)) == metric.transform and decision.describe()
    assert (metric.score(target, y, right, None, decision) > metric.score(target, y, p)) == metric.greater_is_better


def test_auc_skips_what_has_one_outcome():
    y, p = np.array([[0.0, 0, 1], [1, 0, 1]]), np.array([[0.1, 0.5, 0.5], [0.9, 0.2, 0.2]])
    assert built_in("auc").score(TARGETS[Task.MULTILABEL], y, p) == 1
    assert np.isnan(built_in("auc").score(TARGETS[Task.BINARY], y[:, 1:2], p[:, 1:2]))


def test_extreme_predictions_score_finitely():
    one, zero = np.ones((2, 1)), np.zeros((2, 1), np.float32)
    assert built_in("logloss").score(TARGETS[Task.BINARY], one, zero) == pytest.approx(-np.log(1e-15))
    assert built_in("rmsle").score(TARGETS[Task.REGRESSION], one, -5 * one) == pytest.approx(np.log(2))
    assert built_in("smape").score(TARGETS[Task.REGRESSION], 0 * one, zero) == 0
    assert built_in("r2").score(TARGETS[Task.REGRESSION], one, zero) == 0


def test_the_top_classes_are_those_that_map_scores():
    target, y, p = draw(Task.MULTICLASS, 1, 200)
    top = built_in("map@3").fit_decision(target, y, p).apply(p)
    assert ((top == y) / [1, 2, 3]).sum(axis=1).mean() == pytest.approx(built_in("map@3").score(target, y, p))
    assert built_in("map@10").fit_decision(target, y, p).apply(p).shape == (200, 4)


@pytest.mark.parametrize(("loss", "name"), [(Loss.LOG, "logloss"), (Loss.SQUARED, "mse"), (Loss.ABSOLUTE, "mae")])
def test_a_training_loss_is_its_metric(loss, name):
    for task in built_in(name).tasks:
        _, y, p = draw(task, 2, 30)
        assert training_loss(loss, y, p, None) == pytest.approx(expected(name, task, y, p, None))


@pytest.mark.parametrize("name", ["rmse", "rmsle", "mape"])
@seeded
@given(value=st.floats(-1e12, 1e12))
def test_a_transform_is_undone(name, value):
    transform = built_in(name).transform
    undone = transform.inverse(transform.forward(np.array([value])))
    assert undone == pytest.approx([max(value, 0) if name == "rmsle" else value])


@pytest.mark.parametrize(
    ("spelling", "name"),
    [("AUC", "auc"), ("roc_auc_score", "auc"), ("Log Loss", "logloss"), ("F1-macro", "macro_f1"), ("R^2", "r2")]
    + [("MAP@5", "map@5"), (" rmse ", "rmse")]
    + [("pinball", "pinball@0.5"), ("Quantile@.90", "pinball@0.9"), ("MCRMSE", "rmse")]
    + [(alias, metric.name) for metric in METRICS for alias in metric.aliases if "@" not in alias],
)
def test_other_spellings(spelling, name):
    assert built_in(spelling).name == name


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("acuracy", "Did you mean 'accuracy'"),
        ("map@0", "map@3"),
        ("pinball@90", "pinball@0.9"),
        ("pinball@.0", "pinball@0.9"),
        ("map@K", "map@3"),
        ("auc@3", "auc"),
        ("", "one of"),
    ],
)
def test_a_wrong_name_is_refused_with_advice(name, advice):
    with pytest.raises(InputError, match=advice):
        built_in(name)


@pytest.mark.parametrize(
    "name",
    ["rmspe", "wmae", "f2", "micro_recall", "median_squared_error", "wlogloss", "linear_kappa", "ndcg@5", "mase"],
)
def test_another_metric_is_not_suggested_as_a_spelling(name):
    with pytest.raises(InputError) as refusal:
        built_in(name)
    assert "Did you mean" not in str(refusal.value)


def test_f1_on_many_classes_lists_its_averages():
    with pytest.raises(InputError, match="macro_f1, micro_f1, weighted_f1 can, and they differ"):
        require_task(built_in("f1"), Task.MULTICLASS)


@pytest.mark.parametrize(("name", "task"), [case for case in CASES if len(TARGETS[case[1]].names) > 1])
@seeded
@given(seed=st.integers(0, 10**6))
def test_a_missing_target_is_neither_scored_nor_costs_its_row_the_others(name, task, seed):
    target, y, p = draw(task, seed, 60)
    metric, weights = built_in(name), np.random.default_rng(seed).uniform(0.1, 3, 60)
    whole = metric.score(target, y, p, weights)
    # Each row is split in two, and each half lacks the targets that the other has.
    halves = np.where(np.arange(y.shape[1]) == 0, y, np.nan), np.where(np.arange(y.shape[1]) > 0, y, np.nan)
    split_y, split_weights = np.vstack(halves), np.tile(weights, 2)
    split_p = np.where(np.isnan(split_y), 0.123, np.vstack([p, p]))
    assert metric.score(target, split_y, split_p, split_weights) == pytest.approx(whole)
    if metric.submits is Submits.LABELS:
        rule = metric.fit_decision(target, split_y, split_p, split_weights)
        assert rule == metric.fit_decision(target, split_y, np.vstack([p, p]), split_weights)


@pytest.mark.parametrize("name", ["r2", "pearson", "spearman", "gini", "mape", "smape"])
@seeded
@given(seed=st.integers(0, 10**6), power=st.integers(-30, 30))
def test_a_relative_metric_and_its_transform_ignore_the_unit(name, seed, power):
    target, y, p = draw(Task.REGRESSION, seed, 50)
    y[: seed % 3], unit = 0, 10.0**power
    plain, scaled = (built_in(name).for_target(target, values) for values in (y, unit * y))
    assert scaled.score(target, unit * y, unit * p) == pytest.approx(plain.score(target, y, p))
    if name.endswith("mape"):
        assert scaled.transform.forward(unit * y) == pytest.approx(plain.transform.forward(y))
        assert scaled.transform.inverse(scaled.transform.forward(unit * y)) / unit == pytest.approx(y)


def test_mape_neither_scores_zeros_nor_trains_on_them():
    metric, y = built_in("mape"), np.array([[0.0], [2], [4]])
    assert metric.score(TARGETS[Task.REGRESSION], y, np.full((3, 1), 3.0)) == pytest.approx((1 / 2 + 1 / 4) / 2)
    assert metric.row_weights(y, None).tolist() == [0, 1, 1] and metric.row_weights(y + 1, None) is None


def test_training_on_balanced_weights_is_training_on_balanced_log_loss():
    target, y, p = draw(Task.MULTICLASS, 0, 50)
    metric = built_in("balanced_logloss")
    weights = metric.row_weights(y, None)
    assert training_loss(metric.loss, y, p, weights) == pytest.approx(metric.score(target, y, p))
    assert metric.score(target, y, p, weights) == pytest.approx(metric.score(target, y, p))


def test_another_quantile_needs_other_models():
    assert built_in("pinball@0.1").training_key != built_in("pinball@0.9").training_key
    assert built_in("rmse").training_key == built_in("r2").training_key


@pytest.mark.parametrize(
    ("score", "text"), [(0.8, "0.80000"), (0, "0.00000"), (0.0012, "0.001200"), (-1.23456e-9, "-1.235e-09")]
)
def test_a_tiny_score_keeps_its_digits(score, text):
    assert format_score(score) == text
