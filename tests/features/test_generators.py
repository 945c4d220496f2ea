"""The contract of every feature generator, then what each one is for."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from feature_helpers import FOLD, auc, dataset, features
from helpers import Contest, rows
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer

from foldstack import InputError, View
from foldstack.core import serialization
from foldstack.features.dataset import FoldSpec
from foldstack.features.fold_table import fold_table
from foldstack.features.generators import BUILT_IN
from foldstack.features.generators.base import FeatureGenerator, TrainingFold
from foldstack.features.generators.custom import custom_generators
from foldstack.features.generators.lags import Lags
from foldstack.features.generators.screening import Screen


class ShopMean:
    """It would leak if it were not cross-fitted."""

    def fit(self, rows, y):
        self.means = y.groupby(rows["shop"]).mean()

    def transform(self, rows):
        return rows["shop"].map(self.means).to_frame("shop_mean")


def shop_mean(known, y, rows):
    return rows.sort_values("x1")["shop"].map(y.groupby(known["shop"]).mean()).to_frame("shop_mean")


class Leaky(FeatureGenerator):
    """The control: a mean over all labelled rows."""

    def fit_transform(self, fold):
        shops = fold.data.frame["shop"]
        means = pd.Series(fold.data.y[:, 0]).groupby(shops).mean()
        return [(None, shops.map(means).to_numpy()[:, None])]


CUSTOM = custom_generators({"add_target_features": shop_mean, "generators": [ShopMean()]})
# A lag needs a forecast, and is meant to know other rows' targets. tests/forecasting checks which.
# Screening makes no column, and has its own tests.
FOR_TABLES = [generator for generator in BUILT_IN if not isinstance(generator, Lags | Screen)]
GENERATORS = pytest.mark.parametrize("generator", [*FOR_TABLES, *CUSTOM], ids=lambda generator: generator.key[:12])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Every kind of step is selected on it."""
    rng = np.random.default_rng(0)
    table = rows(2500).assign(
        shop=[f"s{shop}" for shop in rng.integers(0, 600, 2500)],
        item=rng.integers(0, 100, 2500) * 7,
        user=rng.integers(0, 100, 2500) * 3,
        note=[f"w{a} w{b} w{c}" for a, b, c in rng.integers(0, 900, (2500, 3))],
    )
    signal = (
        1.5 * rng.normal(size=700)[table.item]
        + 1.5 * rng.normal(size=300)[table.user]
        + 1.5 * np.sign(table.x1 - table.x2)
    )
    return dataset(Contest(tmp_path_factory.mktemp("generators")), table.assign(y=(signal > 0).astype(int)))


def generated_values(generator, data):
    generated = generator.fit_transform(TrainingFold(data, FOLD))
    assert generated
    return np.hstack([values for _, values in generated])


def changes_with_labels(generator, data, rows):
    y = data.y.copy()
    y[rows] = 1 - y[rows]
    before, after = generated_values(generator, data), generated_values(generator, replace(data, y=y))
    return not np.array_equal(before, after, equal_nan=True)


def best_auc_on_noise(generator, data):
    """Of any column, on the training rows themselves."""
    noise = replace(data, y=np.random.default_rng(1).integers(0, 2, data.y.shape).astype(float))
    train, _ = noise.split(FOLD)
    return max(0.5 + abs(auc(noise.y[train], column) - 0.5) for column in generated_values(generator, noise)[train].T)


@GENERATORS
def test_no_feature_changes_with_the_labels_of_the_validation_fold(generator, data):
    train, valid = data.split(FOLD)
    assert not changes_with_labels(generator, data, valid)
    assert changes_with_labels(generator, data, train[:300])


@GENERATORS
def test_no_training_rows_feature_knows_its_own_target(generator, data):
    assert best_auc_on_noise(generator, data) < 0.56


def test_a_leaky_generator_trips_both_checks(data):
    assert changes_with_labels(Leaky(), data, data.split(FOLD)[1])
    assert best_auc_on_noise(Leaky(), data) > 0.7


@GENERATORS
def test_a_saved_step_gives_new_rows_the_values_that_they_had_as_test_rows(generator, data):
    test_rows = np.array(data.test_rows)[::-3]
    extended = data.with_new_rows(data.frame.iloc[test_rows], "new")
    for step, values in generator.fit_transform(TrainingFold(data, FOLD)):
        saved = serialization.loads(serialization.dumps(step, allow_pickle=False))
        transformed = saved.transform(TrainingFold(extended, FOLD, CUSTOM), np.array(extended.test_rows))
        np.testing.assert_allclose(transformed, values[test_rows], atol=1e-6)
        assert values.shape == (data.row_count, len(saved.describe(data)))


def test_a_table_from_saved_steps_equals_the_fitted_one(data):
    view = View.BINNED | View.NEIGHBOURS
    fitted = fold_table(data, FOLD, view, CUSTOM)
    kinds = {type(step).__name__ for block in fitted.steps for step in block.steps}
    assert kinds >= {"TargetEncoding", "CountEncoding", "Formula", "TextScore", "NeighbourDistances", "CustomFeatures"}
    steps = serialization.loads(serialization.dumps(fitted.steps, allow_pickle=False))
    test_rows = np.array(data.test_rows)
    np.testing.assert_array_equal(
        fold_table(data, FOLD, view, CUSTOM, steps=steps).take(test_rows), fitted.take(test_rows)
    )


def test_with_time_a_feature_knows_only_the_past(contest):
    day = np.arange(1250)
    table = rows(1250).assign(day=day, shop=[f"s{n % 40}" for n in day], y=10.0 * (day >= 920) + 0.01 * (day % 3))
    data = dataset(contest, table.assign(day=day**2), "rmse", time="day")  # irregular, or it would be a forecast
    frame = features(data, View.ENCODED, CUSTOM[:1], FoldSpec(-1))
    for name in ("target_mean(shop)", "shop_mean"):
        before_the_jump, after_it = frame[name][400:1000], frame[name][1000:]
        assert after_it.min() - before_the_jump.max() > 0.05


def test_integer_codes_and_their_pairs_are_found_without_a_hint(contest):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 40, (2, 10_000))
    data = dataset(contest, rows(10_000).assign(a=a * 31 + 7, b=b, y=rng.integers(0, 2, (40, 40))[a, b]))
    _, valid = data.split(FOLD)
    assert auc(data.y[valid], features(data, View.ENCODED)["target_mean(a & b)"][valid]) > 0.95


def test_neighbours_in_a_rows_own_group_are_not_seen(contest):
    people = rows(300).assign(y=np.random.default_rng(3).integers(0, 2, 300), person=lambda t: "p" + t.id.astype(str))
    table = people.loc[people.index.repeat(4)].reset_index(drop=True).assign(id=range(1200))
    data = dataset(contest, table, group="person")
    train, _ = data.split(FOLD)
    assert auc(data.y[train], features(data, View.PLAIN | View.NEIGHBOURS)["knn1_margin(class 0)"][train]) < 0.62


def event_counts(count=3000):
    """Each class has its own shares of twelve kinds of event, and each row its own number of them."""
    rng = np.random.default_rng(0)
    y, shares = rng.integers(0, 2, count), rng.dirichlet(np.full(12, 0.7), 2)
    events = rng.poisson(shares[y] * rng.lognormal(1, 1.7, (count, 1)))
    return pd.DataFrame(events).add_prefix("kind").assign(id=range(count), y=y)


def test_rows_of_counts_are_near_when_their_shares_are(contest):
    table = event_counts()
    kinds = table.columns[:12]
    table.loc[2998, kinds] = np.arange(12) * 4
    table.loc[2999, kinds] = np.arange(12) * 400
    distances = features(dataset(contest, table), View.PLAIN | View.NEIGHBOURS).filter(like="knn")
    assert (distances.loc[2998] - distances.loc[2999]).abs().max() < 0.2


def test_counts_are_not_taken_for_ids(contest):
    encodings = features(dataset(contest, event_counts(12_000)), View.ENCODED).filter(like="target_mean")
    assert encodings.shape[1] < 15


def test_target_features_are_matched_by_index(data):
    def with_function(function):
        return features(data, View.PLAIN, custom_generators({"add_target_features": function}))["shop_mean"]

    def merged(known, y, rows):
        means = y.groupby(known["shop"]).mean().rename("shop_mean").reset_index()
        return rows.merge(means, how="left", on="shop")[["shop_mean"]]

    pd.testing.assert_series_equal(with_function(shop_mean), with_function(merged))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda known, y, rows: rows[["shop"]], "numeric columns, but returned 'shop'"),
        (lambda known, y, rows: rows[["x1"]][1:], "Return one for each"),
        (lambda known, y, rows: rows.set_index("shop")[["x1"]], "Keep the index"),
    ],
)
def test_target_features_that_cannot_be_matched_are_refused(data, function, message):
    with pytest.raises(InputError, match=message):
        fold_table(data, FOLD, View.PLAIN, custom_generators({"add_target_features": function}))


@pytest.mark.parametrize(("given", "message"), [(ShopMean, r"ShopMean\(\)"), (shop_mean, "needs the methods")])
def test_a_generator_of_the_wrong_kind_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        custom_generators({}, [given])


def test_an_unsupervised_transformer_is_fitted_once_and_repeatably(data):
    clusters = make_column_transformer((KMeans(3, n_init=1), ["x1", "x2"]))
    clusters.uses_target = False
    first, second = (features(data, View.PLAIN, custom_generators({}, [clusters])) for _ in range(2))
    pd.testing.assert_frame_equal(first, second)
    # One centre for all rows: the squared distance to it is the same quadratic everywhere.
    linear_part = first["ColumnTransformer_0"] ** 2 - first.x1**2 - first.x2**2
    assert np.linalg.lstsq(first[["x1", "x2"]].assign(one=1), linear_part)[1] < 1e-3
