"""What the stack will cost and roughly what it will find, for those who plan around it."""

import time

import numpy as np

from foldstack.competition.competition import Competition
from foldstack.folds.folds import Folds
from foldstack.stacking.batches import make_fold
from foldstack.stacking.linear import expand_shared
from foldstack.stacking.scales import Scale, evenly
from foldstack.stacking.space import Family, Settings, Space

BOOSTER_ROWS = 10_000  # with fewer, trees find only noise in what the linear blend leaves
BOOSTER_OUTPUTS = 20
QUICK_CELLS = 1_000_000


def search_rows(outputs: int, models: int) -> int:
    """Trials see at most this many rows. The blend that wins is fitted on all."""
    return max(min(50_000, 2_000_000 // (outputs * (models + 10))), min(10_000, 500_000 // outputs))


def estimate_seconds(rows: int, outputs: int, models: int, test_rows: int) -> float:
    """The whole last stage on one core, without the booster."""
    cells = (rows + test_rows / 2) * outputs * (models + 10)
    newton = 0.005 * min(outputs * models, 90) * min(1, rows / 4000) if outputs > 1 else 0
    return 0.38 + 0.008 * models + 8e-8 * cells + 1e-6 * rows + newton


def finishing_seconds(competition: Competition, models: int) -> float:
    """What is left to do once the trials stop. Running a little late is better than not searching."""
    return estimate_seconds(len(competition.y), len(competition.target.outputs), models, len(competition.test_ids)) / 10


def booster_fits(competition: Competition, models: int, deadline: float) -> bool:
    """Whether there is time for the whole stack, even if the booster wins in every fold."""
    rows, outputs = len(competition.y), len(competition.target.outputs)
    booster = 2.5 + 8e-5 * outputs * min(rows, search_rows(outputs, models)) + 2e-5 * outputs * rows
    needed = estimate_seconds(rows, outputs, models, len(competition.test_ids)) + booster
    return time.monotonic() + needed < deadline


def suited_space(space: Space, competition: Competition) -> Space:
    """Without the families that cannot pay on this data."""
    if competition.metric.name != "auc":
        space = space.without(Family.RANK_MEAN)
    if len(competition.y) < BOOSTER_ROWS or len(competition.target.outputs) > BOOSTER_OUTPUTS:
        space = space.without(Family.BOOSTER)
    return space


def quick_blend(competition: Competition, folds: Folds, oofs: list[np.ndarray]) -> tuple[float, np.ndarray]:
    """A non-negative linear blend on a sample: its loss, and each model's share.

    The loss is in-sample. It is comparable between calls, since it is on the same rows and in the metric's space.
    """
    outputs = len(competition.target.outputs)
    rows = evenly(np.flatnonzero(folds.scored), max(2000, QUICK_CELLS // (25 * outputs)))
    scale = Scale.fitted(competition, oofs, rows)
    fold = make_fold(competition, scale, oofs, rows, lambda: np.empty((len(rows), 0)))
    blend = expand_shared(Settings(), [fold]).fit(Settings(), [fold])
    loss = scale.loss.per_row(blend.apply(fold) * scale.spread, fold.y * scale.spread) @ fold.weights / len(rows)
    shares = blend.shared + 1e-12
    return float(loss), shares / shares.sum()
