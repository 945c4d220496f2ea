"""Shocks: errors that a whole period shares, as in a recession or a lockdown.

Thousands of training rows may show one shock, but it is one observation. A model would recognise its period by the
calendar or by the groups' statistics, and repeat it in the forecast. No fold can show that if it came in the last one.
"""

import numpy as np
import pandas as pd

from foldstack.forecasting.history import History

BLOCKS_PER_HORIZON = 8  # a period is a block of steps, forecast from a block of horizons
MIN_PERIOD_STEPS = 6  # anything shorter is left to the model, since holidays do repeat
PRIOR_ROWS = 5  # a period with this many rows is believed by half
PRIOR_HORIZONS = 4  # so is the baseline's bias, after a history of this many horizons
HALVING_SHOCK = 3  # times the median one halves a row's weight, as under a Student's t loss
FIRST_YEAR_WEIGHT = 0.1


def find_shocks(history: History, errors: np.ndarray) -> np.ndarray:
    """For each row, how far the median error of its period lies from that of all periods at its horizon."""
    period_steps = max(_block(history), MIN_PERIOD_STEPS)
    by_period = pd.Series(errors).groupby([_horizon_blocks(history), history.steps // period_steps])
    counts = by_period.transform("count")
    shocks = by_period.transform("median") - _median_by_horizon(history, errors)
    return (shocks * counts / (counts + PRIOR_ROWS)).fillna(0).to_numpy()


def chance_bias(history: History, errors: np.ndarray) -> np.ndarray:
    """The part of the median error at each row's horizon that a history of few horizons leaves to chance."""
    horizon_count = history.panel.values.shape[1] / history.forecast.horizon
    return np.nan_to_num(_median_by_horizon(history, errors)) * PRIOR_HORIZONS / (horizon_count + PRIOR_HORIZONS)


def training_weights(history: History, shocks: np.ndarray) -> np.ndarray:
    """Low for rows unlike test's: those in a shock, and those without a year of history, if test has it."""
    usual = _median_by_horizon(history, np.abs(shocks))
    sizes = np.divide(shocks, HALVING_SHOCK * usual, out=np.zeros_like(shocks), where=usual > 0)
    panel, year = history.panel, history.forecast.year
    is_in_first_year = (history.origins - panel.first_step < year - 1) & (0 < year < panel.values.shape[1])
    return np.where(is_in_first_year, FIRST_YEAR_WEIGHT, 1) / (1 + sizes**2)


def _median_by_horizon(history: History, values: np.ndarray) -> np.ndarray:
    return pd.Series(values).groupby(_horizon_blocks(history)).transform("median").to_numpy()


def _block(history: History) -> int:
    return max(1, history.forecast.horizon // BLOCKS_PER_HORIZON)


def _horizon_blocks(history: History) -> np.ndarray:
    return (history.horizon - 1) // _block(history)
