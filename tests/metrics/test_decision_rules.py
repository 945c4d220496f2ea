import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldstack.metrics.base import Submits
from foldstack.metrics.builtin import METRICS, built_in
from foldstack.metrics.decision_rules import Thresholds
from foldstack.metrics.target import Target, Task

ORDINAL = Target(Task.ORDINAL, ("y",), tuple("34567"), (3.0, 4.0, 5.0, 6.0, 7.0))


def classes(count, rows, seed, bias=0.0):
    """Uneven classes and their true probabilities. A bias of 1 is a model trained with balanced weights."""
    random, rarity = np.random.default_rng(seed), np.linspace(0, 2.5, count)
    logits = 1.3 * random.normal(size=(rows, count)) - rarity
    y = (logits + random.gumbel(size=logits.shape)).argmax(axis=1, keepdims=True).astype(float)
    p = np.exp(logits + bias * rarity)
    p = (p / p.sum(axis=1, keepdims=True)).astype(np.float32)
    target = Target(Task.BINARY if count == 2 else Task.MULTICLASS, ("y",), tuple(map(str, range(count))))
    return target, y, p[:, 1:] if count == 2 else p


def grades(rows, seed):
    random = np.random.default_rng(seed)
    mean = random.normal(4.7, 0.5, (rows, 1))
    return ORDINAL, np.clip(np.rint(random.normal(mean, 0.7)), 3, 7), mean


def gain(name, seen, hidden):
    metric = built_in(name)
    return metric.score(*hidden, decision=metric.fit_decision(*seen)) - metric.score(*hidden)


@pytest.mark.parametrize("count", [2, 5, 30])
def test_accuracy_keeps_the_plain_rule_for_calibrated_probabilities(count):
    metric, samples = built_in("accuracy"), [classes(count, 600, seed) for seed in range(100)]
    assert sum(metric.fit_decision(*sample) == metric.default_decision(sample[0]) for sample in samples) >= 95


@pytest.mark.parametrize("count", [2, 5])
def test_accuracy_corrects_a_biased_model(count):
    assert gain("accuracy", classes(count, 5000, 0, bias=1), classes(count, 20000, 1, bias=1)) > 0.05


@pytest.mark.parametrize(
    ("name", "count"),
    [("f1", 2), ("mcc", 2), ("macro_f1", 2), ("macro_f1", 5), ("macro_f1", 30)]
    + [("balanced_accuracy", count) for count in (2, 5, 30)],
)
def test_a_fitted_rule_gains_on_hidden_rows(name, count):
    assert gain(name, classes(count, 2000, 0), classes(count, 30000, 1)) > 0.005


def test_a_threshold_beats_the_raw_peak_on_hidden_rows():
    metric, hidden, ours, peaks = built_in("f1"), classes(2, 30000, 99), [], []
    for seed in range(15):
        seen = classes(2, 400, seed)
        peak = max(
            (Thresholds((value,)) for value in np.linspace(0, 1, 100)), key=lambda at: metric.score(*seen, decision=at)
        )
        ours.append(metric.score(*hidden, decision=metric.fit_decision(*seen)))
        peaks.append(metric.score(*hidden, decision=peak))
    assert np.mean(ours) > np.mean(peaks) + 0.005


@pytest.mark.parametrize("distort", [lambda p: 0.499 + p / 1000, lambda p: p**4, lambda p: 50 * p - 20])
def test_a_threshold_is_found_on_any_scale(distort):
    metric, (target, y, p) = built_in("f1"), classes(2, 10000, 0)
    best = metric.score(target, y, p, decision=metric.fit_decision(target, y, p))
    assert metric.score(target, y, distort(p), decision=metric.fit_decision(target, y, distort(p))) > best - 0.015


def test_each_label_gets_its_own_threshold():
    _, y, p = classes(2, 3000, 0)
    target = Target(Task.MULTILABEL, ("rare", "common"), ("0", "1"))
    rare, common = built_in("balanced_accuracy").fit_decision(target, np.c_[y, 1 - y], np.c_[p, 1 - p]).values
    assert (rare, common) == pytest.approx((y.mean(), 1 - y.mean()), abs=0.03)


def test_weights_move_the_threshold():
    target, y, p = classes(2, 5000, 0)
    (threshold,) = built_in("accuracy").fit_decision(target, y, p, 1 + 3 * y[:, 0]).values
    assert threshold == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize("distort", [lambda p: p, lambda p: np.exp(p) / 10])
def test_cut_points_gain_on_hidden_rows(distort):
    metric, (target, y, p), (_, hidden_y, hidden_p) = built_in("qwk"), grades(3000, 0), grades(20000, 1)
    decision = metric.fit_decision(target, y, distort(p))
    rounded = metric.score(target, hidden_y, hidden_p)
    assert metric.score(target, hidden_y, distort(hidden_p), decision=decision) > rounded + 0.04


def test_a_subsampled_search_is_repeatable():
    metric, sample = built_in("macro_f1"), classes(5, 70000, 0)
    assert metric.fit_decision(*sample) == metric.fit_decision(*sample)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "metric", [metric for metric in METRICS if metric.submits is Submits.LABELS], ids=lambda m: m.name
)
@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(rows=st.integers(1, 12), count=st.sampled_from([2, 4]), seed=st.integers(0, 999), hard=st.booleans())
def test_few_rows_missing_classes_and_hard_predictions_give_a_valid_rule(metric, rows, count, seed, hard):
    target, y, p = grades(rows, seed) if Task.ORDINAL in metric.tasks else classes(count, rows, seed)
    if target.task not in metric.tasks:
        return
    p, weights = p.round() if hard else p, np.random.default_rng(seed).integers(3, size=rows).astype(float)
    decision = metric.fit_decision(target, y, p, weights)
    labels = decision.apply(p)
    assert np.isfinite(decision.values).all()
    assert labels.shape == y.shape and set(labels.flat) <= set(range(len(target.classes)))
    assert target.task is not Task.ORDINAL or list(decision.values) == sorted(decision.values)


def test_micro_f1_gives_all_labels_the_one_threshold_that_is_best_together():
    _, y, p = classes(2, 3000, 0)
    sample = Target(Task.MULTILABEL, ("rare", "common"), ("0", "1")), np.c_[y, 1 - y], np.c_[p, 1 - p]
    metric = built_in("micro_f1")
    decision = metric.fit_decision(*sample)
    assert decision.values == pytest.approx([metric.score(*sample, decision=decision) / 2] * 2, abs=0.03)
