"""The unit and offset of a feature or of the target make no difference."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from feature_helpers import FOLD, dataset, features
from helpers import Contest, rows
from hypothesis import example, given, settings
from hypothesis import strategies as st

from foldstack import View
from foldstack.features.baselines import Baseline, Method
from foldstack.features.fold_table import fold_table
from foldstack.features.generators.custom import custom_generators
from foldstack.features.scaling import Float32Range, Scaler
from foldstack.metrics.target import Target, Task

units = st.integers(-40, 40).map(lambda exponent: 1.7 * 10.0**exponent)
offsets = st.sampled_from([0, -3, 250, 1.7e8, -4e9])  # in units


def shops(count=1500):
    rng = np.random.default_rng(0)
    shop = rng.integers(0, 60, count)
    table = rows(count).assign(shop=[f"s{number}" for number in shop])
    return table.assign(y=rng.normal(size=60)[shop] + 0.3 * rng.normal(size=count))


@given(units, offsets, st.sampled_from(["normal", "lognormal", "rare"]))
def test_a_scaled_number_is_the_same_in_any_unit(unit, offset, kind):
    rng = np.random.default_rng(0)
    values = {"normal": rng.normal(size=4000), "lognormal": rng.lognormal(size=4000), "rare": np.zeros(4000)}[kind]
    values[[1, 7]] = 2, np.nan

    def scaled(column):
        stored = Float32Range.fit(column).transform(column)[:, None]
        return Scaler.fit(stored).transform(stored)

    np.testing.assert_allclose(scaled((values + offset) * unit), scaled(values), atol=2e-3)


@settings(max_examples=6)
@given(unit=units, offset=offsets)
@example(unit=10, offset=1.7e8)
def test_target_features_are_the_same_in_any_unit_of_the_target(tmp_path_factory, unit, offset):
    def shop_median(known, y, rows):
        return rows["shop"].map(y.groupby(known["shop"]).median()).to_frame("shop_median")

    def scaled(table):
        data = dataset(Contest(tmp_path_factory.mktemp("units")), table, "rmse")
        return features(data, View.SCALED, custom_generators({"add_target_features": shop_median}))

    before, after = scaled(shops()), scaled(shops().assign(y=lambda table: (table.y + offset) * unit))
    assert "target_mean(shop)" in before
    pd.testing.assert_frame_equal(before, after, atol=2e-3)


@pytest.mark.parametrize(
    ("truth", "unit", "offset"),
    [
        (lambda a, b: np.sign(a * b) * np.sqrt(np.abs(a * b)), 10, 1.7e9),
        (lambda a, b: np.sign(a * b) * np.sqrt(np.abs(a * b)), 1e-30, 2e-28),
        (lambda a, b: np.sign(a - b), 1e-9, 0),
    ],
)
def test_a_formula_is_found_though_one_operand_has_another_unit(contest, truth, unit, offset):
    table = rows(3000).assign(y=lambda t: truth(t.x1, t.x2), x1=lambda t: t.x1 * unit + offset)
    formulas = features(dataset(contest, table, "rmse"), View.ENCODED).filter(regex=" [-*/] ").astype(float)
    assert formulas.corrwith(table.y).abs().max() > 0.75


def test_a_difference_of_two_timestamps_keeps_its_seconds(contest):
    rng = np.random.default_rng(0)
    start, duration = 1.7e9 + rng.uniform(0, 2000, 3000), rng.uniform(0, 100, 3000)
    table = pd.DataFrame({"id": range(3000), "start": start, "end": start + duration, "y": duration})
    differences = features(dataset(contest, table, "rmse"), View.ENCODED).filter(like=" - ")
    assert differences.corrwith(table.y).abs().max() > 0.9999


def test_another_models_predictions_keep_their_precision_as_a_feature_and_as_a_baseline(contest):
    table = rows().assign(y=lambda t: 1.7e9 + 10 * t.x1)
    data = dataset(contest, table, "rmse", parent_predictions={"oof:first:y": table.y.to_numpy()})
    assert features(data, View.SCALED)["oof:first:y"].corr(table.x1) > 0.99
    offsets = fold_table(data, FOLD, View.PLAIN, baseline=Baseline(Method.MODEL, "first")).baseline_values.offsets
    np.testing.assert_allclose(offsets[:, 0], table.y, rtol=0, atol=1e-4)


def test_a_row_that_lacks_one_target_counts_for_the_others(contest):
    table = shops().assign(note=lambda t: "at the " + t.shop + " number " + t.id.astype(str))
    data = dataset(contest, table, "rmse")
    partial = np.where(np.arange(len(data.y))[:, None] % 3 == 0, data.y, np.nan)
    y = np.hstack([data.y, partial, np.full_like(partial, np.nan)])
    frame = features(replace(data, y=y, target=Target(Task.MULTITARGET, ("y", "z", "none"))), View.ENCODED)
    _, valid = data.split(FOLD)
    assert np.isfinite(frame.filter(like="(")).all(axis=None)
    for name in ("target_mean_y(shop)", "target_mean_z(shop)", "text_score_z(note)"):
        assert frame[name][valid].corr(table.y) > 0.7
    assert frame["target_mean_z(shop)"][valid].std() > 0.7  # not shrunk by the rows that lack it
