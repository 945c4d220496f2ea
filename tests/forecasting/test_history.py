"""No feature or baseline of a row knows anything from after its origin."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldstack import InputError
from foldstack.folds.forecast import Forecast
from foldstack.folds.times import TimeAxis, TimeForm
from foldstack.forecasting.history import History, Timeline, nan_median
from foldstack.forecasting.local import exponential_smoothing, seasonal_naive
from foldstack.forecasting.shocks import chance_bias, find_shocks
from foldstack.forecasting.statistics import Statistics, calendar_features

SERIES = pd.DataFrame({"store": list("aabb"), "item": list("xyxy")})


def timeline_of(length=60, horizon=9, gap=0, cycles=(4,), year=16):
    axis = TimeAxis(("t",), TimeForm.COUNT)
    forecast = Forecast(axis, ("store", "item"), SERIES, False, 1, np.zeros(5), length, gap, horizon, cycles, year)
    return Timeline.of(forecast, SERIES.merge(pd.DataFrame({"t": np.arange(1.0 - length, horizon + 1)}), how="cross"))


def history_of(timeline, y, seed=0):
    training = np.flatnonzero(timeline.steps <= 0)
    return timeline.history(training, y[training], seed)


def everything(history, is_logged):
    statistics = Statistics(history, is_logged)
    baselines = [statistics.baseline, statistics.smoothing, statistics.seasonal_naive, statistics.scale]
    return np.column_stack([*(values for _, values in statistics.features()), *baselines])


def sees_past_its_origin(timeline, cut, seed, is_logged, make_history=history_of):
    rng = np.random.default_rng(seed)
    y = np.where(rng.random(len(timeline.steps)) < 0.1, np.nan, rng.gamma(2, size=len(timeline.steps)))
    changed = np.where(timeline.steps > cut, -100 * y, y)
    before, after = (everything(make_history(timeline, values, seed), is_logged) for values in (y, changed))
    rows = history_of(timeline, y, seed).origins <= cut
    assert not np.array_equal(before[~rows], after[~rows], equal_nan=True)
    return not np.array_equal(before[rows], after[rows], equal_nan=True)


@settings(max_examples=25, deadline=None)
@given(
    cut=st.integers(-58, -2),
    seed=st.integers(0, 1000),
    is_logged=st.booleans(),
    horizon=st.sampled_from([1, 9, 20]),
    gap=st.sampled_from([0, 3]),
    seasons=st.sampled_from([((), 0), ((), 12), ((), 26), ((4,), 16), ((2, 6), 0)]),
)
def test_changing_any_target_after_a_rows_origin_changes_none_of_its_features(
    cut, seed, is_logged, horizon, gap, seasons
):
    assert not sees_past_its_origin(timeline_of(60, horizon, gap, *seasons), cut, seed, is_logged)


def test_the_check_trips_on_features_that_know_one_step_more():
    def leaky(timeline, y, seed):
        history = history_of(timeline, y, seed)
        return replace(history, origins=np.minimum(history.origins + 1, 0))

    assert sees_past_its_origin(timeline_of(), -20, 0, False, leaky)


def test_training_rows_are_forecast_from_the_horizons_of_test():
    timeline = timeline_of(length=300, horizon=5, gap=2)
    history = history_of(timeline, np.ones(len(timeline.steps)))
    assert set(history.horizon[(timeline.steps > -290) & (timeline.steps <= 0)]) == {3, 4, 5, 6, 7}
    assert set(history.origins[timeline.steps > 0]) == {0}


def test_what_each_method_returns():
    timeline = timeline_of()
    y = timeline.steps + 100.0 * timeline.series
    history: History = history_of(timeline, y).take(np.flatnonzero((timeline.series == 1) & (timeline.steps == 5)))
    assert np.isnan(history.lag(4)) and history.lag(5) == 100 and history.lag(7) == 98
    assert history.last() == 100 and history.last(back=2) == 98 and history.mean(3, back=1) == 98
    assert history.seasonal(4) == 97 and history.seasonal(4, count=2) == 95 and history.count(1000) == 60
    assert history.by("item").last() == 200 and history.by().last() == 150
    with pytest.raises(InputError, match="past the forecast origin"):
        history.mean(3, back=-1)
    with pytest.raises(InputError, match="'store', 'item'"):
        history.by("city")


@pytest.mark.parametrize("is_logged", [False, True])
def test_smoothing_continues_a_trend_and_a_season(is_logged):
    timeline = timeline_of(length=96, horizon=12, cycles=(), year=12)
    season = np.sin(timeline.steps * np.pi / 6)
    y = 200 + timeline.steps + (20 * season if is_logged else (200 + timeline.steps) * season / 10)
    ahead = np.flatnonzero(timeline.steps > 0)
    history = history_of(timeline, y).take(ahead)
    assert np.abs(exponential_smoothing(history, is_logged) - y[ahead]).mean() < 4
    assert np.abs(seasonal_naive(history) - y[ahead]).mean() == pytest.approx(12)


@pytest.mark.parametrize("is_logged", [False, True])
@pytest.mark.parametrize("length", [156, 208])
def test_one_abnormal_year_does_not_become_the_season(is_logged, length):
    timeline = timeline_of(length=length, horizon=52, cycles=(), year=52)
    normal = 100 + 20 * np.sin(timeline.steps * np.pi / 26)
    is_hit = (timeline.steps % 52 >= 12) & (timeline.steps % 52 < 18)
    y = normal + np.random.default_rng(0).normal(size=len(normal)) - 40 * (is_hit & (timeline.steps > -52))
    year_later = np.flatnonzero(is_hit & (timeline.steps > 0))

    def bias(timeline):
        history = history_of(timeline, y).take(year_later)
        return np.abs(np.mean(Statistics(history, is_logged).smoothing - normal[year_later]))

    assert bias(timeline) < 0.5 * bias(replace(timeline, version=1))


@pytest.mark.parametrize(("length", "share"), [(36, 0.5), (324, 0.1)])
def test_a_steady_error_is_no_shock_and_is_believed_as_the_history_grows(length, share):
    timeline = timeline_of(length=length, horizon=9)
    history = history_of(timeline, np.ones(len(timeline.steps))).take(np.flatnonzero(timeline.steps <= 0))
    errors = 1.0 * history.horizon
    assert not find_shocks(history, errors).any()
    assert np.allclose(chance_bias(history, errors), share * errors)


@given(st.lists(st.lists(st.none() | st.integers(-9, 9), min_size=4, max_size=4), min_size=1, max_size=5))
@settings(max_examples=25, deadline=None)
def test_the_median_skips_missing_values(rows):
    table = pd.DataFrame(rows, dtype=float)
    assert np.array_equal(nan_median(table.to_numpy(), axis=0), table.median(), equal_nan=True)


def test_a_timeline_that_was_saved_without_a_version_gives_the_features_of_that_time():
    new = timeline_of()
    saved = Timeline(new.forecast, new.series, new.steps, new.times)
    y = 10 + np.sin(np.arange(len(saved.steps)) ** 2)
    assert np.nansum(np.abs(everything(history_of(saved, y), False))) == pytest.approx(14260.420394554163)
    assert "step" in dict(calendar_features(saved.append(SERIES.assign(t=1.0))))
