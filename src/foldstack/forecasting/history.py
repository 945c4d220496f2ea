"""The target's past, as each row may know it. Every lag goes through here, so that none can see past its origin."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from foldstack.core.errors import InputError, listed
from foldstack.core.serialization import stored_as
from foldstack.folds.forecast import Forecast

# Of how features and baselines are computed. Saved models recompute them, in the version that they were trained with.
# 2 made them robust to abnormal periods.
VERSION = 2


class Panel:
    """Values with a row per series and a column per step, NaN where there is none. Series -1 is one without any."""

    def __init__(self, values: np.ndarray, first_step: int) -> None:
        self.values = values
        self.first_step = first_step
        self._rolling_means: dict[int, Panel] = {}
        self._groups: dict[tuple[str, ...], tuple[Panel, np.ndarray]] = {}

    @classmethod
    def from_rows(cls, forecast: Forecast, series: np.ndarray, steps: np.ndarray, y: np.ndarray) -> "Panel":
        """Rows of the same series and step are averaged."""
        first_step = 1 - forecast.length
        is_used = (series >= 0) & (steps >= first_step) & (steps <= 0) & ~np.isnan(y)
        width = int(steps[is_used].max(initial=first_step)) - first_step + 1
        shape = (len(forecast.series) + 1, width)
        cells = series[is_used] * width + steps[is_used] - first_step
        totals, counts = (np.bincount(cells, each, shape[0] * width) for each in (y[is_used], None))
        return cls(_ratio(totals, counts).reshape(shape), first_step)

    def at(self, series: np.ndarray, steps: np.ndarray) -> np.ndarray:
        columns = (steps - (self.first_step - 1)).clip(0, self._padded.shape[1] - 1)
        return np.asarray(self._padded.take(series * self._padded.shape[1] + columns))

    def rolling_mean(self, window: int) -> "Panel":
        """The mean of the `window` steps that end at each step."""
        if window not in self._rolling_means:
            series, steps = np.arange(len(self.values))[:, None], np.arange(self.first_step, self.last_step + 1)
            self._rolling_means[window] = Panel(self.mean(series, steps, window), self.first_step)
        return self._rolling_means[window]

    def count(self, series: np.ndarray, ends: np.ndarray, window: int) -> np.ndarray:
        return self._window_sums(self._counts, series, ends, window)

    def mean(self, series: np.ndarray, ends: np.ndarray, window: int) -> np.ndarray:
        return _ratio(self._window_sums(self._totals, series, ends, window), self.count(series, ends, window))

    def grouped(self, forecast: Forecast, keys: tuple[str, ...]) -> tuple["Panel", np.ndarray]:
        """The mean of the series that share these keys, and each series' group."""
        if keys not in self._groups:
            groups = np.zeros(len(self.values) - 1, np.int64)
            if keys:
                groups = forecast.series.groupby(list(keys), dropna=False, sort=False).ngroup().to_numpy()
            means = pd.DataFrame(self.values[:-1]).groupby(groups).mean().to_numpy()
            panel = Panel(np.vstack([means, self.values[-1:]]), self.first_step)
            self._groups[keys] = panel, np.append(groups, -1 if keys else 0)
        return self._groups[keys]

    @property
    def last_step(self) -> int:
        return self.first_step + self.values.shape[1] - 1

    @cached_property
    def filled(self) -> "Panel":
        """With each missing value replaced by the last one before it."""
        return Panel(pd.DataFrame(self.values.T).ffill().to_numpy().T, self.first_step)

    @cached_property
    def absolute(self) -> "Panel":
        return Panel(np.abs(self.values), self.first_step)

    def changes(self, lag: int) -> "Panel":
        """The absolute differences between values that lie `lag` steps apart."""
        differences = np.full_like(self.values, np.nan)
        differences[:, lag:] = np.abs(self.values[:, lag:] - self.values[:, :-lag])
        return Panel(differences, self.first_step)

    @cached_property
    def _padded(self) -> np.ndarray:
        return np.pad(self.values, ((0, 0), (1, 1)), constant_values=np.nan)

    @cached_property
    def _totals(self) -> np.ndarray:
        return np.pad(np.nancumsum(self.values, axis=1), ((0, 0), (1, 0)))

    @cached_property
    def _counts(self) -> np.ndarray:
        return np.pad(np.cumsum(~np.isnan(self.values), axis=1, dtype=np.int32), ((0, 0), (1, 0)))

    def _window_sums(self, sums: np.ndarray, series: np.ndarray, ends: np.ndarray, window: int) -> np.ndarray:
        stops, width = ends - self.first_step + 1, self.values.shape[1]
        return sums[series, stops.clip(0, width)] - sums[series, (stops - window).clip(0, width)]


@dataclass(frozen=True)
class History:
    """What is known of the target at each row's forecast origin. Each method returns a number per row, or NaN.

    Lengths are counted in the forecast's time steps. A value from after a row's origin is never returned.

    Attributes:
        steps: Each row's own time step; the last of train is 0.
        origins: The last step that each row may know.
    """

    forecast: Forecast
    panel: Panel
    series: np.ndarray
    steps: np.ndarray
    origins: np.ndarray
    version: int = VERSION

    @cached_property
    def horizon(self) -> np.ndarray:
        """How many steps after its origin each row lies."""
        return self.steps - self.origins

    def lag(self, steps: int | np.ndarray) -> np.ndarray:
        """The value so many steps before the row, or NaN where that is after the origin."""
        wanted = self.steps - steps
        return np.where(wanted <= self.origins, self.panel.at(self.series, wanted), np.nan)

    def last(self, back: int | np.ndarray = 0) -> np.ndarray:
        """The latest value that is known at the origin, or `back` steps before it."""
        return self.panel.filled.at(self.series, self._end(back))

    def mean(self, window: int, back: int | np.ndarray = 0) -> np.ndarray:
        """The mean of the `window` steps that end at the origin, or `back` steps before it."""
        return self.panel.rolling_mean(window).at(self.series, self._end(back))

    def count(self, window: int, back: int | np.ndarray = 0) -> np.ndarray:
        """How many of those steps have a value."""
        return self.panel.count(self.series, self._end(back), window)

    def seasonal(self, period: int, count: int = 1) -> np.ndarray:
        """The mean of the latest `count` known values that lie a whole number of periods before the row."""
        nearest = self.seasonal_lag(period)
        return nan_mean([self.lag(nearest + earlier * period) for earlier in range(count)])

    def seasonal_lag(self, period: int) -> np.ndarray:
        """The fewest whole periods, in steps, that lead from each row back to its origin or before."""
        return -(-self.horizon // period) * period

    def by(self, *keys: str) -> "History":
        """The history of the mean over all series that share these keys with the row's, or over all series."""
        if not set(keys) <= set(self.forecast.keys):
            known = listed(self.forecast.keys) or "none"
            raise InputError(f"history.by got {listed(keys)}. Give it some of the series' keys: {known}.")
        panel, groups = self.panel.grouped(self.forecast, keys)
        return replace(self, forecast=replace(self.forecast, keys=()), panel=panel, series=groups[self.series])

    def take(self, rows: np.ndarray) -> "History":
        """For some of the rows."""
        return replace(self, series=self.series[rows], steps=self.steps[rows], origins=self.origins[rows])

    def _end(self, back: int | np.ndarray) -> np.ndarray:
        if np.min(back, initial=0) < 0:
            raise InputError("back is negative, which would look past the forecast origin. Give 0 or more.")
        return self.origins - back


@stored_as("timeline")
@dataclass(frozen=True)
class Timeline:
    """Where each row of a dataset lies in a forecast.

    Attributes:
        series: Its position in `forecast.series`, or -1.
        steps: Its time step. A row without a time counts as earliest.
        times: Its time as the forecast's axis reads it.
        version: See `VERSION`. The first was saved without one.
    """

    forecast: Forecast
    series: np.ndarray
    steps: np.ndarray
    times: np.ndarray
    version: int = 1

    @classmethod
    def of(cls, forecast: Forecast, rows: pd.DataFrame) -> "Timeline":
        series, steps = forecast.locate(rows)
        steps = np.nan_to_num(steps, nan=-forecast.length).astype(np.int64)
        return cls(forecast, series, steps, forecast.axis.read(rows), VERSION)

    def append(self, rows: pd.DataFrame) -> "Timeline":
        new = Timeline.of(self.forecast, rows)
        pairs = ((self.series, new.series), (self.steps, new.steps), (self.times, new.times))
        series, steps, times = map(np.concatenate, pairs)
        return replace(self, series=series, steps=steps, times=times)

    def history(self, training_rows: np.ndarray, y: np.ndarray, seed: int) -> History:
        """The history of every row, given the target of the training rows.

        The other rows are forecast from the end of the training rows. Each training row gets a random origin at one
        of test's horizons, so that a model learns from rows which know as little as those that it will predict.
        """
        forecast, series, steps = self.forecast, self.series[training_rows], self.steps[training_rows]
        panel = Panel.from_rows(forecast, series, steps, y)
        first_steps = panel.first_step + np.argmax(~np.isnan(panel.values), axis=1)
        longest = (steps - first_steps[series]).clip(1, forecast.gap + forecast.horizon)
        shortest = np.minimum(forecast.gap + 1, longest)
        draws = np.random.default_rng(seed).random(len(training_rows))
        origins = np.minimum(self.steps - 1, panel.last_step)  # a test row may lie inside train
        horizons = shortest + (draws * (longest - shortest + 1)).astype(np.int64)
        origins[training_rows] = np.minimum(steps - horizons, panel.last_step)
        return History(forecast, panel, self.series, self.steps, origins, self.version)


def nan_mean(arrays: list[np.ndarray]) -> np.ndarray:
    """Element by element, over the arrays that have a value there."""
    stacked = np.stack(arrays)
    return _ratio(np.nansum(stacked, axis=0), (~np.isnan(stacked)).sum(axis=0))


def nan_median(values: np.ndarray, axis: int) -> np.ndarray:
    """NaN where there is no value. `np.nanmedian` warns of that, and is several times slower along a short axis."""
    ordered, counts = np.sort(values, axis), (~np.isnan(values)).sum(axis, keepdims=True)
    lower, upper = (np.take_along_axis(ordered, middle, axis) for middle in ((counts - 1) // 2, counts // 2))
    return np.squeeze((lower + upper) / 2, axis)


def first_known(*arrays: np.ndarray | float) -> np.ndarray:
    """Element by element, the first that is not NaN."""
    result = np.asarray(arrays[0])
    for array in arrays[1:]:
        result = np.where(np.isnan(result), array, result)
    return result


def _ratio(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.divide(totals, counts, out=np.full(totals.shape, np.nan), where=counts > 0)
