"""What a forecaster looks at: levels, trends and seasons of a row's own series and of its groups.

Saved models recompute these columns, so a change of meaning needs a new `Timeline.version`.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from foldstack.forecasting.history import History, Timeline, first_known, nan_mean, nan_median
from foldstack.forecasting.local import exponential_smoothing
from foldstack.forecasting.local import seasonal_naive as repeat_last_season

MEAN_WINDOWS = (2, 4, 12, 26)  # in cycles
TREND_WINDOWS = (1, 3)  # in cycles
SEASON_COUNTS = (1, 4, 12)
TYPICAL_CYCLES = 4  # the one window that groups and the baseline use
MAX_YEARS, MAX_GROUP_YEARS = 5, 2
MAX_GROUP_KEYS = 3
MIN_SCALE_WINDOW = 12
LIFETIME_SHARE = 0.1  # of the scale that is the mean over the whole past, so that a run of zeros leaves it above 0
OVERALL_SHARE = 0.01  # of all series' scale that is added, for the same reason
LARGEST_RATIO = 20
YEAR_SECONDS = 365.2425 * 86_400
HARMONICS = (1, 2)

Columns = Iterator[tuple[str, np.ndarray]]


@dataclass(frozen=True)
class Statistics:
    """Statistics of one target for every row. Most are in units of the series' scale, so that all series look alike.

    Args:
        history: Of the target, on the scale that models are trained on.
        is_logged: That scale is logarithmic, so that differences are already relative.
        max_years: How many earlier years are compared.
    """

    history: History
    is_logged: bool
    max_years: int = MAX_YEARS

    def take(self, rows: np.ndarray) -> "Statistics":
        """For some of the rows."""
        return replace(self, history=self.history.take(rows))

    @cached_property
    def scale(self) -> np.ndarray:
        """The recent size of each row's series."""
        if self.is_logged:
            return np.ones(len(self.history.steps))
        overall = _absolute(self.history.by()).mean(self._lifetime)
        overall = np.where(overall > 0, overall, 1.0)
        return first_known(self._present_size, overall) + OVERALL_SHARE * overall

    @cached_property
    def level(self) -> np.ndarray:
        """The mean of the last cycle. A series without a past takes that of one of its groups."""
        histories = [self.history, *(self.history.by(*keys) for keys in self._groups)]
        return first_known(*(first_known(each.mean(self._cycle), each.last()) for each in histories))

    @cached_property
    def seasonal_naive(self) -> np.ndarray:
        return first_known(repeat_last_season(self.history), self.level)

    @cached_property
    def smoothing(self) -> np.ndarray:
        return first_known(exponential_smoothing(self.history, self.is_logged), self.level)

    @cached_property
    def seasonal_level(self) -> np.ndarray:
        """Today's level, moved as the series moved at this time of earlier years. Without those, the smoothing."""
        history, cycle = self.history, self._cycle
        within_cycle = first_known(self._cycle_index(cycle, TYPICAL_CYCLES), 0.0) if cycle > 1 else 0.0
        otherwise = self.smoothing
        if history.version == 1:
            otherwise = first_known(history.mean(2 * cycle), self.level) + within_cycle
        if not self._year:
            return otherwise
        yearly = {name: usual for name, (_, usual) in self._earlier_years.items()}
        if cycle > 1:
            like_earlier_years = first_known(yearly["around"] + within_cycle, yearly["index"])
        elif self._year > 12:  # a single week is too noisy a level
            like_earlier_years = nan_mean([yearly["from_long"], yearly["index"]])
        else:
            like_earlier_years = yearly["from_short"]
        return first_known(like_earlier_years, otherwise)

    @cached_property
    def baseline(self) -> np.ndarray:
        """The mean of two forecasts that err differently."""
        return (self.smoothing + self.seasonal_level) / 2

    def features(self) -> Columns:
        """Each column with its name."""
        history = self.history
        yield "level", self.level
        yield "known_share", history.count(self._scale_window) / self._scale_window
        # Not relative to the baseline, or a fold without a year of history would learn to undo its season.
        for name, values in self._means():
            yield name, self._relative(values - self.level)
        for name, values in self._forecasts():
            yield name, self._relative(values - self.baseline)
        for name, values in self._changes():
            yield name, self._relative(values)
        for keys in self._groups:
            group = Statistics(history.by(*keys), self.is_logged, MAX_GROUP_YEARS)
            for name, values in group._group_changes():
                yield f"{name} by {' & '.join(keys) or 'all'}", group._relative(values)

    def _means(self) -> Columns:
        history, cycle = self.history, self._cycle
        if cycle > 1:
            yield "last", history.last()
        windows = {cycle * count for count in MEAN_WINDOWS} | {3, *history.forecast.cycles[:-1], self._year}
        for window in sorted(window for window in windows if 1 < window < self._lifetime):
            yield f"mean_{window}", history.mean(window)
        yield "mean_all", history.mean(self._lifetime)

    def _forecasts(self) -> Columns:
        """Values that could each serve as the forecast."""
        yield "smoothing", self.smoothing
        for name, (last_year, usual) in self._earlier_years.items():
            yield f"last_year_{name}", last_year
            yield f"earlier_years_{name}", usual

    def _changes(self) -> Columns:
        history, cycle, year = self.history, self._cycle, self._year
        for window in sorted({1, 3} | {cycle * count for count in TREND_WINDOWS}):
            yield f"trend_{window}", history.mean(window) - history.mean(window, window)
        for period in history.forecast.cycles:
            for count in SEASON_COUNTS:
                yield f"season_{period}_of_{count}", self._cycle_index(period, count)
        for period in (cycle, year) if year else (cycle,):
            yield f"volatility_{period}", replace(history, panel=history.panel.changes(period)).mean(self._scale_window)
        if not year:
            return
        lag = history.seasonal_lag(year)
        year_ago = history.lag(lag)
        yield "year_ago_spike", year_ago - self._around(lag)
        yield "year_ago_before", history.lag(lag + 1) - year_ago  # a fixed date moves by a day, and Easter by weeks
        yield "year_ago_after", history.lag(lag - 1) - year_ago
        for window in sorted({*self._level_windows, year}):
            yield f"yearly_growth_{window}", history.mean(window) - history.mean(window, year)
        yield "three_year_growth", history.mean(year) - history.mean(year, 3 * year)

    def _group_changes(self) -> Columns:
        history, cycle = self.history, self._cycle
        yield "mean", history.mean(TYPICAL_CYCLES * cycle) - self.level
        yield "trend", history.mean(cycle) - history.mean(cycle, cycle)
        for period in history.forecast.cycles:
            yield f"season_{period}", self._cycle_index(period, TYPICAL_CYCLES)
        if self._year:
            for name, (_, usual) in self._earlier_years.items():
                yield f"earlier_years_{name}", usual - self.level
            window = self._level_windows[1]
            yield "yearly_growth", history.mean(window) - history.mean(window, self._year)

    @cached_property
    def _earlier_years(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Ways to repeat an earlier year's move from the origin to the row: by the last year, and the median."""
        history, year, (short, long) = self.history, self._year, self._level_windows
        if not year:
            return {}
        short_level, long_level, year_level = history.mean(short), history.mean(long), history.mean(year)
        nearest = history.seasonal_lag(year)
        forecasts = defaultdict(list)
        for years_back in range(min(self.max_years, math.ceil(self._lifetime / year))):
            lag = nearest + years_back * year
            then, growth, long_level_then = history.lag(lag), self._growth_since(lag), history.mean(long, lag)
            forecasts["from_short"].append(short_level + (then - history.mean(short, lag)) * growth)
            forecasts["from_long"].append(long_level + (then - long_level_then) * growth)
            forecasts["around"].append(long_level + (self._around(lag) - long_level_then) * growth)
            # This one needs no more than a year of history.
            deviation = (then - history.mean(year, years_back * year)) * self._growth_since(years_back * year)
            forecasts["index"].append(year_level + deviation)
        if history.version == 1:
            return {name: (years[0], nan_mean(years)) for name, years in forecasts.items()}
        return {name: (years[0], nan_median(np.column_stack(years), axis=1)) for name, years in forecasts.items()}

    def _around(self, lag: np.ndarray) -> np.ndarray:
        """The mean of a cycle's steps around the one that lies `lag` before the row."""
        window = max(self._cycle, 3)
        return self.history.mean(window, (lag - self.history.horizon - window // 2).clip(0))

    def _cycle_index(self, period: int, count: int) -> np.ndarray:
        return self.history.seasonal(period, count) - self.history.mean(period * count)

    def _growth_since(self, back: np.ndarray | int) -> np.ndarray | float:
        if self.is_logged:
            return 1.0
        now, then = self._present_size, self._size(back)
        ratio = np.divide(now, then, out=np.ones(len(now)), where=then > 0)
        return ratio.clip(max=LARGEST_RATIO)

    @cached_property
    def _present_size(self) -> np.ndarray:
        return self._size(0)

    def _size(self, back: np.ndarray | int) -> np.ndarray:
        absolute = _absolute(self.history)
        recent = first_known(absolute.mean(self._scale_window, back), 0.0)
        lifetime = absolute.mean(self._lifetime, back)
        return (1 - LIFETIME_SHARE) * recent + LIFETIME_SHARE * lifetime

    def _relative(self, values: np.ndarray) -> np.ndarray:
        return (values / self.scale).clip(-LARGEST_RATIO, LARGEST_RATIO)

    @property
    def _cycle(self) -> int:
        """The longest season below a year, over which a mean is free of them all."""
        return max(self.history.forecast.cycles, default=1)

    @property
    def _year(self) -> int:
        year = self.history.forecast.year
        return year if year < self._lifetime else 0

    @property
    def _lifetime(self) -> int:
        return self.history.forecast.length

    @property
    def _level_windows(self) -> tuple[int, int]:
        return (self._cycle, TYPICAL_CYCLES * self._cycle) if self._year > 12 else (1, 3)

    @property
    def _scale_window(self) -> int:
        forecast = self.history.forecast
        return max(TYPICAL_CYCLES * self._cycle, forecast.gap + forecast.horizon, MIN_SCALE_WINDOW)

    @property
    def _groups(self) -> list[tuple[str, ...]]:
        keys = self.history.forecast.keys
        if len(keys) <= 1:
            return [()] if keys else []
        return [*((key,) for key in keys[:MAX_GROUP_KEYS]), ()]


def calendar_features(timeline: Timeline) -> Columns:
    """Each season's phase with its Fourier terms."""
    forecast = timeline.forecast
    if timeline.version == 1:
        yield "step", timeline.steps
    periods = {str(cycle): cycle * forecast.step for cycle in forecast.cycles}
    if forecast.year and forecast.length >= forecast.year:
        periods["year"] = YEAR_SECONDS
    for name, period in periods.items():
        phase = timeline.times % period / period
        yield f"phase_{name}", phase
        for harmonic in HARMONICS:
            yield f"sin{harmonic}_{name}", np.sin(2 * np.pi * harmonic * phase)
            yield f"cos{harmonic}_{name}", np.cos(2 * np.pi * harmonic * phase)


def _absolute(history: History) -> History:
    return replace(history, panel=history.panel.absolute)
