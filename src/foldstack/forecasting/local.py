"""Local methods, which forecast each series from its own past alone, from each row's origin.

They are written for all series and origins at once. statsmodels fits one series to one origin at a time, and Kaggle's
notebooks do not have statsforecast. Saved models recompute them, so a change needs a new `Timeline.version`.
"""

from collections import deque
from collections.abc import Iterator
from itertools import product

import numpy as np

from foldstack.forecasting.history import History, Panel, first_known, nan_median

# Holt's method is run with every pair, and each series averages the pairs that forecast it best.
ALPHAS, BETAS = np.array(list(product((0.05, 0.15, 0.3, 0.5, 0.75, 1.0), (0.0, 0.05, 0.2, 0.5)))).T
SELECTIVITY = 30  # a pair with 10% more error gets a twentieth of the weight
POOLED_SHARE = {1: 0.3, 2: 0.7}  # by version: of a pair's error that is its mean over all series, which steadies it
JUDGED_BLOCKS = 3  # a pair is judged on forecasts one block ahead, and so many
DAMPING = 0.95  # of the trend, per block
DRIFT_SHARE = 0.3  # of the long-run slope that goes on undamped, as in the Theta method
MEMORY = 0.99  # the weight of a block's error or change against the next one's
BLOCKS_PER_HORIZON = 8  # finer steps are averaged first, or the fit would follow noise that is soon forgotten
SEASON_MEMORY = 0.85  # the weight of a season against the next one
SEASON_SHRINKAGE = 0.6  # 1 would shrink an index in full by its reliability, which is underrated on few seasons
OUTLIER_DISTANCE = 3  # from the median of the seasons, in median distances; two standard deviations of normal noise
MAX_NEGATIVE_SHARE = 0.05  # of a series whose seasons are multiplicative
MIN_FACTOR = 0.1  # of a multiplicative season, which values are divided by
REFITS = 12  # over the history; a row uses the last fit from before its origin
TINY = 1e-300


def seasonal_naive(history: History) -> np.ndarray:
    """The value a year earlier, or else a week or a day earlier, or else the last one."""
    forecast = history.forecast
    periods = [period for period in (forecast.year, *reversed(forecast.cycles)) if period]
    return first_known(*(history.seasonal(period) for period in periods), history.last())


def exponential_smoothing(history: History, is_logged: bool) -> np.ndarray:
    """Seasonal indices, and Holt's damped trend with drift. NaN for a row without any history."""
    length = history.panel.values.shape[1]
    fit_lengths = np.unique(np.linspace(0, length, REFITS + 1).astype(int).clip(1))
    known_lengths = history.origins - history.panel.first_step + 1
    fits = np.searchsorted(fit_lengths, known_lengths, side="right") - 1
    forecasts = np.full(len(fits), np.nan)
    for fit in np.unique(fits[fits >= 0]):
        rows = np.flatnonzero(fits == fit)
        values = history.panel.values[:, : known_lengths[rows].max()]
        forecasts[rows] = _fit_and_forecast(history.take(rows), values, fit_lengths[fit], is_logged)
    return forecasts


def _fit_and_forecast(history: History, values: np.ndarray, fitted: int, is_logged: bool) -> np.ndarray:
    """Parameters come from the first `fitted` steps. The level and the trend run on to each row's origin."""
    forecast, positions = history.forecast, history.steps - history.panel.first_step
    known = values[:, :fitted]
    is_positive = (known < 0).sum(axis=1, keepdims=True) <= MAX_NEGATIVE_SHARE * (known >= 0).sum(axis=1, keepdims=True)
    is_multiplicative = is_positive & (not is_logged)
    factors, offsets, smoothing = 1.0, 0.0, 1
    for period in (*forecast.cycles[-1:], forecast.year):
        if not 1 < period < fitted:
            continue
        indices = _seasonal_indices(values[:, :fitted], period, smoothing, is_multiplicative, history.version)
        phase_factors = np.where(is_multiplicative, np.maximum(1 + indices, MIN_FACTOR), 1)
        phase_offsets = np.where(is_multiplicative, 0, indices)
        phases, own_phases = np.arange(values.shape[1]) % period, (history.series, positions % period)
        values = (values - phase_offsets[:, phases]) / phase_factors[:, phases]
        factors, offsets, smoothing = factors * phase_factors[own_phases], offsets + phase_offsets[own_phases], period

    block = max(1, (forecast.gap + forecast.horizon) // BLOCKS_PER_HORIZON)
    block_ends = np.arange((fitted - 1) % block, values.shape[1], block)
    fitted_blocks = int((block_ends < fitted).sum())
    blocks = Panel(values, 0).mean(np.arange(len(values))[:, None], block_ends, block)
    drifts = DRIFT_SHARE * _slopes(blocks[:, :fitted_blocks])
    levels, trends = _holt(blocks - drifts[:, None] * np.arange(len(block_ends)), fitted_blocks, history.version)

    last_block = np.searchsorted(block_ends, history.origins - history.panel.first_step, side="right") - 1
    blocks_ahead = (positions - block_ends[last_block] + (block - 1) / 2) / block
    state = (history.series, last_block - fitted_blocks + 1)
    adjusted = levels[state] + _damped(blocks_ahead) * trends[state]
    return (adjusted + drifts[history.series] * (last_block + blocks_ahead)) * factors + offsets


def _seasonal_indices(
    values: np.ndarray, period: int, smoothing: int, is_relative: np.ndarray, version: int
) -> np.ndarray:
    """(series, phase): the usual deviation from a centred moving average, smoothed over `smoothing` steps."""
    level, size = _centred_level(values, period, is_relative)
    deviations = (values - level) / size
    if version == 1:
        return _shrunk_mean(_centred_mean(deviations, smoothing), period, SEASON_SHRINKAGE)

    # An abnormal stretch also drags the moving average, so that is taken again without it.
    values = values - size * _abnormal_part(_centred_mean(deviations, smoothing), period)
    level, size = _centred_level(values, period, is_relative)
    deviations = (values - level) / size
    smooth = _centred_mean(deviations, smoothing)
    indices = _shrunk_mean(smooth, period, SEASON_SHRINKAGE)
    if smoothing == 1:
        return indices
    return indices + _shrunk_mean(deviations - smooth, period, 1)  # single days, such as holidays


def _centred_level(values: np.ndarray, period: int, is_relative: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the season around each step, and what a deviation from it is divided by."""
    panel, length = Panel(values, 0), values.shape[1]
    series, ends = np.arange(len(values))[:, None], (np.arange(length) + period // 2).clip(period - 1, length - 1)
    size = np.where(is_relative, np.maximum(panel.absolute.mean(series, ends, period), TINY), 1)
    return panel.mean(series, ends, period), size


def _centred_mean(values: np.ndarray, window: int) -> np.ndarray:
    if window == 1:
        return values
    series, steps = np.arange(len(values))[:, None], np.arange(values.shape[1])
    return Panel(values, 0).mean(series, steps + window // 2, window)


def _by_season(values: np.ndarray, period: int) -> np.ndarray:
    """(series, season, phase)."""
    padded = np.pad(values, ((0, 0), (0, -values.shape[1] % period)), constant_values=np.nan)
    return padded.reshape(len(values), -1, period)


def _abnormal_part(deviations: np.ndarray, period: int) -> np.ndarray:
    """What winsorising would take off each deviation, against those of the same phase in the other seasons."""
    seasons = _by_season(deviations, period)
    counts = (~np.isnan(seasons)).sum(axis=1, keepdims=True)
    tie_breakers = np.where(counts == 2, 0, np.nan)  # of two seasons, the calmer is taken for the normal one
    medians = nan_median(np.concatenate([seasons, tie_breakers], axis=1), axis=1)
    distances = np.where(counts > 1, seasons - medians[:, None], np.nan).reshape(len(seasons), -1)
    limits = OUTLIER_DISTANCE * nan_median(np.where(distances != 0, np.abs(distances), np.nan), axis=1)[:, None]
    return np.nan_to_num(distances - distances.clip(-limits, limits))[:, : deviations.shape[1]]


def _shrunk_mean(deviations: np.ndarray, period: int, shrinkage: float) -> np.ndarray:
    """(series, phase): the mean over the seasons, shrunk as far as the deviations do not repeat."""
    seasons = _by_season(deviations, period)
    weights = SEASON_MEMORY ** np.arange(seasons.shape[1])[::-1, None] * ~np.isnan(seasons)
    total_weights = weights.sum(axis=1)
    indices = np.nansum(seasons * weights, axis=1) / np.maximum(total_weights, TINY)

    earlier, later = deviations[:, :-period], deviations[:, period:]
    variance = np.nansum((earlier**2 + later**2) / 2, axis=1, keepdims=True)
    correlation = (np.nansum(earlier * later, axis=1, keepdims=True) / np.maximum(variance, TINY)).clip(0, 1)
    signal = correlation * total_weights**2 / np.maximum((weights**2).sum(axis=1), TINY)
    reliability = signal / np.maximum(signal + 1 - correlation, TINY)  # the Spearman-Brown formula
    return indices * reliability**shrinkage


def _slopes(blocks: np.ndarray) -> np.ndarray:
    changes = np.diff(Panel(blocks, 0).filled.values, axis=1)
    weights = MEMORY ** np.arange(changes.shape[1])[::-1] * ~np.isnan(changes)
    return np.nansum(changes * weights, axis=1) / (weights.sum(axis=1) + 1)


def _holt(blocks: np.ndarray, fitted: int, version: int) -> tuple[np.ndarray, np.ndarray]:
    """(series, block): the level and the trend after the last of the `fitted` blocks, and after each later one."""
    states = _holt_states(blocks)
    errors = np.zeros((len(blocks), len(ALPHAS)))
    earlier_forecasts: deque[np.ndarray] = deque(maxlen=JUDGED_BLOCKS)
    for observed in blocks.T[:fitted, :, None]:
        level, trend, error = next(states)
        errors = MEMORY * errors + np.abs(error)
        if len(earlier_forecasts) == JUDGED_BLOCKS:
            errors += np.nan_to_num(np.abs(observed - earlier_forecasts[0]))
        earlier_forecasts.append(level + _damped(JUDGED_BLOCKS) * trend)

    excess = (np.log(errors + TINY) - np.log(errors.min(axis=1, keepdims=True) + TINY)).clip(max=3)
    pooled_share = POOLED_SHARE[version]
    weights = np.exp(-SELECTIVITY * ((1 - pooled_share) * excess + pooled_share * excess.mean(axis=0)))
    weights /= weights.sum(axis=1, keepdims=True)
    levels, trends = [(level * weights).sum(axis=1)], [(trend * weights).sum(axis=1)]
    for level, trend, _ in states:
        levels.append((level * weights).sum(axis=1))
        trends.append((trend * weights).sum(axis=1))
    return np.column_stack(levels), np.column_stack(trends)


def _holt_states(blocks: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """After each block, as (series, pair of parameters): the level, the trend and the error of its forecast."""
    level = np.full((len(blocks), len(ALPHAS)), np.nan)
    trend = np.zeros_like(level)
    for observed in blocks.T[:, :, None]:
        expected = first_known(level + DAMPING * trend, observed)
        error = first_known(observed - expected, 0.0)
        level, trend = expected + ALPHAS * error, DAMPING * trend + ALPHAS * BETAS * error
        yield level, trend, error


def _damped(blocks_ahead: np.ndarray | int) -> np.ndarray:
    """How many blocks' worth of the present trend lie ahead."""
    return np.asarray(DAMPING * (1 - DAMPING**blocks_ahead) / (1 - DAMPING))
