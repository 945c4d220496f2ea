"""Folds that train only on earlier rows. Those of a forecast mirror test's horizon and gap."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.core.errors import InputError, listed
from foldstack.folds.folds import NEVER_SCORED, Folds
from foldstack.folds.forecast import Forecast, find_forecast
from foldstack.folds.splitters import time_split
from foldstack.folds.times import TimeAxis, TimeForm, as_times, column_axis, comes_later, count_times, time_axes

FIRST_BLOCK_SHARE = 0.4  # trains the first time fold; with less, its score says little about a model of all the rows
MIN_VALIDATION_ROWS = 20  # a fold of a forecast covers more steps than test does, if it must to have as many


def find_time_axis(competition: Competition) -> TimeAxis | None:
    """The time on which test comes after train: a forecast's, or else a date if there is one, and the finest."""
    axes = time_axes(competition.train)
    times = {axis: (axis.read(competition.train), axis.read(competition.test)) for axis in axes}
    fineness = {axis: count_times(times[axis][0]) for axis in axes}
    axes.sort(key=lambda axis: (axis.form == TimeForm.DATE, fineness[axis]), reverse=True)

    later = [axis for axis in axes if len(axis.columns) == 1 and comes_later(*times[axis], may_overlap=False)]
    later = later or [axis for axis in axes if comes_later(*times[axis], may_overlap=True)]
    reference = (later or axes)[:1]
    # Nothing coarser: daily rows are not a yearly forecast of 365 series.
    for axis in sorted(axes, key=lambda axis: (axis.is_calendar, fineness[axis]), reverse=True):
        if fineness[axis] >= fineness[reference[0]] and _forecast_along(competition, axis):
            return axis
    return later[0] if later else None


def time_labels(competition: Competition, column: str, count: int) -> tuple[np.ndarray, str]:
    """Each row's fold, and a remark on where the folds fall short of what was asked for."""
    forecast = _forecast(competition, column)
    if forecast is not None:
        return _forecast_labels(forecast, _steps(competition, forecast), count)
    labels = time_split(_times(competition, column), count + 1, FIRST_BLOCK_SHARE) - 1
    if labels.max() < 1:
        raise InputError(
            f"The training file has too few different times in {column!r} to make two folds. Name another column."
        )
    return labels, "" if labels.max() + 1 == count else f"; there are too few different times for {count} folds"


def with_times(competition: Competition, folds: Folds) -> Folds:
    """The folds with each row's time and, if they are in its order, the forecast."""
    column = str(folds.column)
    folds = replace(folds, times=_times(competition, column))
    forecast = _forecast(competition, column)
    if forecast is None:
        return folds
    steps = _steps(competition, forecast)
    if not is_time_ordered(steps, folds.labels):
        return folds
    if forecast.has_own_ends:
        folds = replace(folds, times=steps)
    # Folds that the competitor or an earlier release made train on all earlier rows.
    is_mirrored = np.array_equal(folds.labels, _forecast_labels(forecast, steps, folds.count)[0])
    return replace(folds, forecast=forecast, steps=steps, gap=forecast.gap if is_mirrored else 0)


def is_time_ordered(times: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the folds count upward in time, after some rows that are never scored."""
    times_by_fold = pd.Series(times).groupby(labels)
    starts, ends = times_by_fold.min().to_numpy(), times_by_fold.max().to_numpy()
    return bool(labels.min() == NEVER_SCORED and (ends[:-1] <= starts[1:]).all())


def named_axis(competition: Competition, name: str) -> TimeAxis | None:
    """The axis with this name in train's columns."""
    if name in competition.train:
        return column_axis(competition.train[name])
    return next((axis for axis in time_axes(competition.train) if axis.name == name), None)


def _forecast_labels(forecast: Forecast, steps: np.ndarray, count: int) -> tuple[np.ndarray, str]:
    """Blocks of the horizon's length, back from the end of train for as long as enough history is left."""
    history_end = max(np.quantile(steps, FIRST_BLOCK_SHARE, method="lower"), steps.min() + 1)
    room = int(-history_end)
    block = max(forecast.horizon, 1 - int(np.sort(steps)[-MIN_VALIDATION_ROWS:][0]))
    if block + forecast.gap > room:
        block = min(block, room - min(forecast.gap, room // 2))
    made_count = int(np.clip((room - forecast.gap) // max(block, 1), 1, count))
    blocks_from_end = -steps // max(block, 1)
    used = np.unique(-blocks_from_end[blocks_from_end < made_count])  # a period without rows is no fold
    labels = np.where(blocks_from_end < made_count, np.searchsorted(used, -blocks_from_end), NEVER_SCORED)

    if forecast.gap + forecast.horizon > room:
        return labels, f"; train is too short to mirror it, so the CV score is optimistic ({block:,} steps are scored)"
    if len(used) < count:
        return labels, f"; train is too short for {count} periods like it"
    return labels, ""


def _forecast(competition: Competition, column: str) -> Forecast | None:
    axis = named_axis(competition, column)
    return None if axis is None else _forecast_along(competition, axis)


@lru_cache(maxsize=1)  # asked when the split is chosen, made and read back
def _forecast_along(competition: Competition, axis: TimeAxis) -> Forecast | None:
    return find_forecast(competition, axis)


def _steps(competition: Competition, forecast: Forecast) -> np.ndarray:
    """A row without a time, or with one that is far out, counts as earliest."""
    steps = forecast.locate(competition.train)[1]
    return np.where(steps <= 0, steps, 1 - forecast.length).clip(1 - forecast.length)


def _times(competition: Competition, column: str) -> np.ndarray:
    values = competition.train.get(column)
    if competition.time is not None and competition.time.name == column:
        values = competition.time
    if values is None:
        axis = named_axis(competition, column)
        assert axis is not None
        times = axis.read(competition.train)
    else:
        times = _column_times(values)
    return np.nan_to_num(times, nan=np.nanmin(times))  # an undated row counts as earliest, and is never scored


def _column_times(values: pd.Series) -> np.ndarray:
    times = as_times(values)
    if times is None or np.isnan(times).all():
        raise InputError(
            f"The training file's column {values.name!r} holds neither dates nor numbers ({listed(values.iloc[:3])}), "
            "so it cannot order the folds. Write it as dates, or name another column with --time."
        )
    return times
