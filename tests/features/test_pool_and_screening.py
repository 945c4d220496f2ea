"""The searched pool of features, and the screening of very wide tables."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from feature_helpers import FOLD, auc, dataset, features
from helpers import Contest

from foldstack import View
from foldstack.core import serialization
from foldstack.features.fold_table import fold_table
from foldstack.features.views import SCREENED_NUMBERS, Table

POOL, SCREENED = View.PLAIN | View.POOL, View.PLAIN | View.SCREENED


def numbers(count, columns):
    values = np.random.default_rng(0).lognormal(size=(count, columns)).round(3)
    return pd.DataFrame(values, columns=[f"n{column}x" for column in range(columns)]).assign(id=range(count))


def best_auc(data, frame):
    _, valid = data.split(FOLD)
    return max(0.5 + abs(auc(data.y[valid], frame[name][valid]) - 0.5) for name in frame)


def test_the_pool_finds_a_formula_of_three_numbers(contest):
    data = dataset(contest, numbers(2000, 4).assign(y=lambda t: (t.n0x * t.n1x / t.n2x > 1).astype(int)))
    assert best_auc(data, features(data, View.ENCODED)) < 0.95
    assert best_auc(data, features(data, POOL)) > 0.999


def test_the_pool_finds_a_number_relative_to_its_group(contest):
    table, shop = numbers(2500, 1), np.random.default_rng(1).integers(0, 25, 2500)
    table = table.assign(shop=[f"s{each}" for each in shop], y=(table.n0x > 1.6).astype(int), n0x=table.n0x + 50 * shop)
    data = dataset(contest, table)
    assert best_auc(data, features(data, POOL).filter(like="n0x - mean_by(shop)")) > 0.98


def test_a_further_seed_searches_on_and_a_saved_pool_gives_the_same_columns(contest):
    data = dataset(contest, numbers(800, 8).assign(y=lambda t: (t.n0x * t.n1x > t.n2x + t.n3x).astype(int)))
    first, further = (fold_table(data, FOLD, POOL, repeat=repeat) for repeat in (0, 2))
    assert set(first.names) < set(first.names) | set(further.names) and len(first.names) < len(further.names)
    steps, rows = serialization.loads(serialization.dumps(further.steps, allow_pickle=False)), np.array(data.test_rows)
    np.testing.assert_allclose(fold_table(data, FOLD, POOL, steps=steps).take(rows), further.take(rows), atol=1e-6)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    table = numbers(500, 3 * SCREENED_NUMBERS).assign(kind=np.resize(list("abcde"), 500))
    table["n700x"] = np.log(table.n700x)
    y = (table.n700x.abs() + np.log(table.n5x) > 0.8).astype(int)
    return dataset(Contest(tmp_path_factory.mktemp("wide")), table.assign(y=y))


@pytest.mark.parametrize("view", [View.PLAIN, View.BINNED, View.FRAME])
def test_screening_keeps_the_columns_that_matter_with_their_values(wide, view):
    screened, whole = features(wide, view | View.SCREENED), features(wide, view)
    assert {"n5x", "n700x"} <= set(screened) and screened.filter(like="kind").shape[1]
    assert SCREENED_NUMBERS <= screened.shape[1] < whole.shape[1] / 2
    pd.testing.assert_frame_equal(screened, whole[list(screened)])
    assert Table(wide, view | View.SCREENED).expected_width == pytest.approx(screened.shape[1], rel=0.15)


def test_screening_sees_only_the_training_rows_and_is_saved(wide):
    def flipped(rows):
        y = wide.y.copy()
        y[rows] = 1 - y[rows]
        return fold_table(replace(wide, y=y), FOLD, SCREENED).names

    (train, valid), table = wide.split(FOLD), fold_table(wide, FOLD, SCREENED)
    assert flipped(valid) == table.names != flipped(train[:50])
    steps = serialization.loads(serialization.dumps(table.steps, allow_pickle=False))
    np.testing.assert_array_equal(fold_table(wide, FOLD, SCREENED, steps=steps).take(valid), table.take(valid))


def test_a_narrow_table_is_not_screened(contest):
    data = dataset(contest, numbers(300, 20).assign(y=lambda t: (t.n0x > 1).astype(int)))
    pd.testing.assert_frame_equal(features(data, SCREENED), features(data, View.PLAIN))
