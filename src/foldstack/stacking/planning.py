"""What the stack will cost, for the budget."""

import time

from foldstack.competition.competition import Competition
from foldstack.stacking.search import search_rows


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
