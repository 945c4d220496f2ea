"""A later test period is recognised however it is written, and the folds mirror it."""

import shutil

import numpy as np
import pandas as pd
import pytest

from foldstack import load_competition
from foldstack.core.folder import Folder
from foldstack.folds.fold_file import ensure_folds


def panel(times, shops=("a", "b", "c")):
    table = pd.MultiIndex.from_product([times, shops], names=["date", "shop"]).to_frame(index=False)
    return table.assign(id=table.index, y=np.random.default_rng(0).normal(size=len(table)))


def folds_of(contest, train, test, metric="rmse"):
    contest.write(train.sample(frac=1, random_state=0), test)
    competition = load_competition(contest.folder, metric=metric)
    folds = ensure_folds(competition)
    shutil.rmtree(Folder(contest.folder).cache)
    assert ensure_folds(load_competition(contest.folder)).key == folds.key
    return folds


def seconds(dates):
    return dates.astype("datetime64[s]").astype("int64")


FORMS = {
    "year, month, day": ("D", "1 day", lambda d: {"year": d.dt.year, "month": d.dt.month, "day": d.dt.day}),
    "with a prefix": ("MS", "1 month", lambda d: {"SaleYr": d.dt.year, "SaleMonth": d.dt.strftime("%B")}),
    "year and quarter": ("QS", "3 months", lambda d: {"year": d.dt.year, "quarter": d.dt.quarter}),
    "year and week": ("W-MON", "1 week", lambda d: dict(d.dt.isocalendar()[["year", "week"]])),
    "date and hour": ("h", "1 hour", lambda d: {"when": d.dt.date, "hour": d.dt.hour}),
    "a zone's name": ("D", "1 day", lambda d: {"when": d.dt.strftime("%Y-%m-%d 14:00:00 EDT")}),
    "epoch seconds": ("D", "1 day", lambda d: {"created_at": seconds(d) + 7}),
    "epoch milliseconds": ("30min", "30 minutes", lambda d: {"x": 1000 * seconds(d)}),
    "eight digits": ("D", "1 day", lambda d: {"date_key": d.dt.strftime("%Y%m%d")}),
    "six digits": ("MS", "1 month", lambda d: {"period": d.dt.strftime("%Y%m")}),
    "quarters as text": ("QS", "3 months", lambda d: {"when": d.dt.to_period("Q").astype(str)}),
    "ends of months": ("ME", "1 month", lambda d: {"when": d}),
    "a counter": ("D", "1", lambda d: {"t": d.rank(method="dense")}),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_series_step_and_horizon_are_found_however_time_is_written(contest, form):
    frequency, step, write = FORMS[form]
    table = panel(pd.date_range("2001-11-01", periods=130, freq=frequency))
    table = table.assign(**write(table.date)).drop(columns="date")
    folds = folds_of(contest, table[:-30], table[-30:])
    assert folds.describe().startswith(f"Forecast: 3 series by 'shop'; steps of {step}; 10 ahead.")
    assert np.bincount(folds.labels + 1).tolist() == [210, 30, 30, 30, 30, 30]


def test_keys_are_told_from_attributes_and_covariates(contest):
    table = panel(pd.date_range("2024-01-01", periods=80), range(12))
    rng = np.random.default_rng(1)
    table = table.assign(
        promotion=rng.integers(0, 2, 960),
        visitors=rng.integers(0, 5000, 960),
        store=table.shop // 3,
        item=table.shop % 3,
        floor_area=table.shop // 3 * 100,
    ).drop(columns="shop")
    assert folds_of(contest, table[:-120], table[-120:]).forecast.keys == ("store", "item")


def test_each_fold_has_the_gap_and_the_horizon_of_test(contest):
    table = panel(pd.date_range("2024-01-01", periods=150))
    folds = folds_of(contest, table[:390], table[-42:])
    assert (folds.forecast.gap, folds.forecast.horizon, folds.count) == (6, 14, 5)
    for training, validation in [*map(folds.split, range(5)), folds.inner_holdout(0, seed=0)]:
        assert sorted(set(folds.steps[validation] - folds.steps[training].max())) == list(range(7, 21))


@pytest.mark.parametrize(("days", "count", "steps"), [(100, 2, 30), (60, 1, 30), (30, 1, 18)])
def test_a_short_history_gives_fewer_folds_and_then_a_shorter_one(contest, days, count, steps):
    table = panel(pd.date_range("2024-01-01", periods=days + 30))
    folds = folds_of(contest, table[:-90], table[-90:])
    assert (folds.count, (folds.labels == 0).sum() / 3) == (count, steps)
    assert ("optimistic" in folds.reason) == (steps < 30)


def test_test_may_begin_inside_train(contest):
    table = panel(pd.date_range("2024-01-01", periods=120))
    folds = folds_of(contest, table[:300], table[270:].eval("id = id + 1000"))
    assert (folds.forecast.gap, folds.forecast.horizon) == (0, 20)


@pytest.mark.parametrize("weeks_apart", [70, 300])
def test_each_series_may_end_at_its_own_date(contest, weeks_apart):
    table = panel(pd.date_range("2020-01-05", periods=200, freq="W"))
    table["date"] += pd.to_timedelta(table.shop.map({"a": 0, "b": 1, "c": 2}) * weeks_apart, "W")
    folds = folds_of(contest, table[:-60], table[-60:])
    assert "its own date" in folds.describe() and np.bincount(folds.labels + 1)[1:].tolist() == [60] * 5


def test_a_mistyped_date_moves_nothing(contest):
    table = panel(pd.date_range("2020-01-01", periods=900))
    table.loc[[5, 9], "date"] = pd.to_datetime(["2202-01-02", "1920-01-04"])
    forecast = folds_of(contest, table[:-90], table[-90:]).forecast
    assert (forecast.length, forecast.gap, forecast.horizon) == (870, 0, 30)


def test_the_season_of_a_counter_is_read_from_the_data(contest):
    table = panel(np.arange(400)).rename(columns={"date": "t"})
    table["y"] += 5 * (table.t % 7 == 3)
    assert folds_of(contest, table[:-60], table[-60:]).forecast.cycles == (7,)


@pytest.mark.parametrize("form", ["events", "rows of one day", "classes"])
def test_later_rows_that_continue_no_series_get_plain_time_folds(contest, form):
    table, rng = panel(pd.date_range("2024-01-01", periods=200)), np.random.default_rng(2)
    if form == "events":
        table["date"] += pd.to_timedelta(rng.integers(0, 86_400, 600), "s")
    elif form == "rows of one day":
        table["shop"] = rng.integers(0, 100_000, 600)
    else:
        table["y"] = (table.y > 0).astype(int)
    folds = folds_of(contest, table[:-60], table[-60:], "auc" if form == "classes" else "rmse")
    assert folds.kind == "time" and folds.forecast is None and (~folds.scored).mean() == pytest.approx(0.4, abs=0.02)


def test_irregular_epoch_times_are_found_under_any_name(contest):
    table = panel(np.arange(200)).drop(columns="date")
    table["posted"] = 1_600_000_000 + np.random.default_rng(0).integers(1, 99_999, 600).cumsum()
    assert folds_of(contest, table[:-60], table[-60:]).column == "posted"


def test_ids_that_look_like_epoch_times_are_none(contest):
    table = panel(np.arange(200)).assign(date=lambda t: 1_500_000_001 + 7 * t.id).rename(columns={"date": "ticket"})
    assert folds_of(contest, table[:-60], table[-60:]).kind == "stratified"
