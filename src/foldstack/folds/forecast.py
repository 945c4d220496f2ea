"""Recognising a forecast: series that are observed at regular steps, and a test set that continues them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.core.errors import listed
from foldstack.core.serialization import stored_as
from foldstack.folds.times import DAY, END_QUANTILE, MIN_LATER_SHARE, STRAY_SHARE, TimeAxis, comes_later

WEEK = 7 * DAY
SHORTEST_MONTH = 28 * DAY - 3600  # less the hour that summer time takes
UNIT_NAMES = ((WEEK, "week"), (DAY, "day"), (3600, "hour"), (60, "minute"), (1, "second"))
COMMON_SEASONS = (4, 7, 12, 24, 52)  # tried on a time that has no calendar
MIN_SEASONAL_CORRELATION = 0.2
MIN_TEST_PERCENTILE = 55  # among train's times, on average; a cheap way out for a test set that was drawn at random
PROBE_ROWS = 100_000
MIN_UNIQUE_SHARE = 0.99  # of the rows, by series and time; a clock change or a faulty export repeats a few
REDUNDANT_SHARE = 0.999  # a column without which this share stays unique is no key
MIN_REGULAR_SHARE = 0.5  # of consecutive rows that are one step apart
MIN_SERIES_LENGTH = 6  # on average
MAX_CELLS_PER_ROW = 10  # a sparser grid of series and steps is a log of events


@stored_as("forecast")
@dataclass(frozen=True, eq=False)
class Forecast:
    """The series and time steps of a forecasting competition. Step 0 is the last of train.

    Attributes:
        axis: The columns that hold the time.
        keys: The columns that name a series; none for a single one.
        series: The keys' values, a row per series of train or test.
        in_months: Whether `step` and `ends` count months. Otherwise they are in the axis's own unit.
        step: The length of a step.
        ends: The time of step 0 for each series, and last for any other. They differ if each ends at its own date.
        length: The number of steps that train covers.
        gap: The steps between train and test.
        horizon: The steps that test covers after train and the gap.
        cycles: The seasons that are shorter than a year, in steps, shortest first.
        year: The steps in a year (of 52 weeks, unless in months), or 0.
    """

    axis: TimeAxis
    keys: tuple[str, ...]
    series: pd.DataFrame
    in_months: bool
    step: float
    ends: np.ndarray
    length: int = 0
    gap: int = 0
    horizon: int = 0
    cycles: tuple[int, ...] = ()
    year: int = 0

    @property
    def has_own_ends(self) -> bool:
        return bool(np.ptp(self.ends) > 0)

    def locate(self, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Each row's series, or -1 for an unknown one, and its step, or NaN for a row without a time."""
        series = pd.Index(_hashes(self.series, self.keys)).get_indexer(_hashes(table, self.keys))
        times = self.axis.read(table)
        if self.in_months:
            times = _months(times)
        return series, np.rint((times - self.ends[series]) / self.step)

    def describe(self) -> str:
        series = f"{len(self.series):,} series by {listed(self.keys)}" if self.keys else "one series"
        ends = ", each ending at its own date" if self.has_own_ends else ""
        gap = f" after a gap of {self.gap:,}" if self.gap else ""
        return f"Forecast: {series}{ends}; steps of {self._step_name()}; {self.horizon:,} ahead{gap}."

    def _step_name(self) -> str:
        if not self.axis.is_calendar:
            return f"{self.step:g}"
        units = ((1, "month"),) if self.in_months else UNIT_NAMES
        length, name = next(((length, name) for length, name in units if self.step % length == 0), units[-1])
        return f"1 {name}" if self.step == length else f"{self.step / length:g} {name}s"


def find_forecast(competition: Competition, axis: TimeAxis) -> Forecast | None:
    """The forecast along this axis, or None when the data is none."""
    if competition.target.is_classification:
        return None
    train, test = competition.train, competition.test
    train_times, test_times = axis.read(train), axis.read(test)
    if max(np.isnan(train_times).mean(), np.isnan(test_times).mean()) > STRAY_SHARE:
        return None
    percentiles = np.nanpercentile(train_times, range(1, 100))
    if np.searchsorted(percentiles, test_times).mean() <= MIN_TEST_PERCENTILE:
        return None
    others = train.drop(columns=list(axis.columns))
    keys = _find_keys(others, train_times)
    if keys is None:
        return None
    candidates = [keys]
    if not keys and not comes_later(train_times, test_times, may_overlap=False):
        # Series that never share a time need no key to tell their rows apart, but each has its own end.
        candidates = [*((name,) for name, values in others.items() if _may_be_key(values)), keys]
    forecasts = (_of_series(competition, axis, tuple(map(str, keys)), train_times, test_times) for keys in candidates)
    return next(filter(None, forecasts), None)


def _of_series(
    competition: Competition, axis: TimeAxis, keys: tuple[str, ...], train_times: np.ndarray, test_times: np.ndarray
) -> Forecast | None:
    train, test = competition.train, competition.test
    both = pd.concat([train[list(keys)], test[list(keys)]], ignore_index=True)
    codes, _ = pd.factorize(_hashes(both, keys))
    series = both.iloc[np.unique(codes, return_index=True)[1]].reset_index(drop=True)
    train_series, test_series = codes[: len(train)], codes[len(train) :]
    known_count = train_series.max() + 1
    if len(train) < MIN_SERIES_LENGTH * known_count or np.mean(test_series < known_count) < 0.5:
        return None

    in_months = axis.is_calendar and _commonest_step(train_series, train_times)[0] >= SHORTEST_MONTH
    times = _months(train_times) if in_months else train_times
    step, regular_share = _commonest_step(train_series, times)
    if regular_share < MIN_REGULAR_SHARE:
        return None
    ends = np.full(len(series) + 1, _last_time(times, step))
    if not comes_later(train_times, test_times, may_overlap=False):
        own_ends = pd.Series(train_times).groupby(train_series).max().reindex(range(len(series))).to_numpy()
        if np.mean(test_times <= own_ends[test_series]) <= STRAY_SHARE:
            ends[:known_count] = pd.Series(times).groupby(train_series).max().fillna(ends[-1])
        elif not comes_later(train_times, test_times, may_overlap=True):
            return None
    return _with_horizon(competition, Forecast(axis, keys, series, in_months, step, ends))


def _with_horizon(competition: Competition, forecast: Forecast) -> Forecast | None:
    train_series, train_steps = forecast.locate(competition.train)
    test_steps = forecast.locate(competition.test)[1]
    later = test_steps[test_steps > 0]
    if len(later) < MIN_LATER_SHARE * len(test_steps):
        return None
    length = 1 + int(_last_time(-train_steps, 1))
    if length * len(forecast.series) > MAX_CELLS_PER_ROW * len(train_steps):
        return None
    gap = int(later.min()) - 1
    horizon = int(_last_time(later, 1)) - gap
    if forecast.axis.is_calendar:
        cycles, year = _calendar_seasons(forecast)
    else:
        cycles, year = _observed_seasons(train_series, train_steps, competition.y[:, 0]), 0
    return replace(forecast, length=length, gap=gap, horizon=horizon, cycles=cycles, year=year)


def _find_keys(train: pd.DataFrame, times: np.ndarray) -> tuple[str, ...] | None:
    """The fewest columns that tell apart the rows of one time, or None when no columns do."""
    time_codes, distinct_times = pd.factorize(times)
    is_probed = np.random.default_rng(0).random(len(distinct_times)) < PROBE_ROWS / len(times)
    is_probed[0] = True
    rows = np.flatnonzero(is_probed[time_codes] & (time_codes >= 0))
    time_hashes = pd.util.hash_array(times[rows])
    time_count = _distinct(time_hashes)
    if time_count >= REDUNDANT_SHARE * len(rows):
        return ()

    hashes: dict[str, np.ndarray] = {}
    coverage = {}
    for name in train.columns:
        values = train[name].iloc[rows]
        if not _may_be_key(values):
            continue
        hashes[name] = _hashes(pd.DataFrame({"place": len(hashes), "value": values}), ("place", "value"))
        # A key has each of its values at nearly every time. A count or a price does not.
        coverage[name] = _distinct(time_hashes + hashes[name]) / (time_count * _distinct(hashes[name]))
    combined = sum(hashes.values(), time_hashes)
    unique_count = _distinct(combined)
    if unique_count < MIN_UNIQUE_SHARE * len(rows):
        return None
    last_first = list(coverage)[::-1]  # of two columns that say the same, the first is kept
    for name in sorted(last_first, key=coverage.__getitem__):
        if _distinct(combined - hashes[name]) >= REDUNDANT_SHARE * unique_count:
            combined = combined - hashes.pop(name)
    return tuple(hashes)


def _may_be_key(values: pd.Series) -> bool:
    return values.dtype.kind != "f" or not (values.dropna() % 1).any()


def _commonest_step(series: np.ndarray, times: np.ndarray) -> tuple[float, float]:
    """The commonest difference between a series' consecutive times, and its share of the differences."""
    order = np.lexsort((times, series))
    differences = np.diff(times[order])[np.diff(series[order]) == 0]
    counts = pd.Series(differences[differences > 0]).round(9).value_counts()
    if counts.empty:
        return 1.0, 0.0
    return float(counts.index[0]), float(counts.iloc[0] / counts.sum())


def _last_time(times: np.ndarray, step: float) -> float:
    """The latest time, apart from a few mistyped ones that lie far beyond the rest."""
    earliest, end = np.nanquantile(times, [1 - END_QUANTILE, END_QUANTILE], method="higher")
    return float(times[times <= end + step + (end - earliest) / 10].max())


def _calendar_seasons(forecast: Forecast) -> tuple[tuple[int, ...], int]:
    def steps_in(period: int) -> int:
        steps = period / forecast.step
        return int(steps) if steps > 1 and steps % 1 == 0 else 0

    if forecast.in_months:
        return (), steps_in(12)
    return tuple(steps for steps in (steps_in(DAY), steps_in(WEEK)) if steps), steps_in(52 * WEEK)


def _observed_seasons(series: np.ndarray, steps: np.ndarray, y: np.ndarray) -> tuple[int, ...]:
    """The common season at which the changes repeat most clearly, judged on early rows, which are never scored."""
    is_early = steps < np.nanquantile(steps, 1 / 3)
    table = pd.DataFrame({"series": series, "step": steps, "y": y})[is_early].sort_values(["series", "step"])
    changes = table.groupby("series")["y"].diff().groupby(table["series"]).rank(pct=True) - 0.5
    by_series = changes.groupby(table["series"])
    products = pd.Series({season: (changes * by_series.shift(season)).mean() for season in COMMON_SEASONS}).dropna()
    if products.empty or not products.max() > MIN_SEASONAL_CORRELATION * (changes**2).mean():
        return ()
    return (int(products.idxmax()),)


def _months(seconds: np.ndarray) -> np.ndarray:
    months = np.nan_to_num(seconds).astype(np.int64).astype("datetime64[s]").astype("datetime64[M]")
    return np.where(np.isnan(seconds), np.nan, months.astype(np.int64))


def _hashes(table: pd.DataFrame, keys: tuple[str, ...]) -> np.ndarray:
    if not keys:
        return np.zeros(len(table), np.uint64)
    return pd.util.hash_pandas_object(table[list(keys)], index=False).to_numpy()


def _distinct(hashes: np.ndarray) -> int:
    return len(pd.unique(hashes))
