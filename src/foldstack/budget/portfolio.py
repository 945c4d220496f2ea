"""What each shipped script is worth in a budget, and what it costs, as benchmarks/portfolio.py has learned them."""

from dataclasses import dataclass

import numpy as np

from foldstack.budget.learned import SCRIPTS
from foldstack.models.base import FoldSize, Model

TASKS = ("regression", "binary", "multiclass")
ROWS = (1000, 10_000, 100_000)


@dataclass(frozen=True)
class Entry:
    """One script of the portfolio.

    Attributes:
        family: The class of its model.
        cost_factor: Its measured time over its family's estimate.
        weights: What it earns in a stack, for each of `TASKS` at each of `ROWS`. At 0, a budget leaves it out.
    """

    family: str
    cost_factor: float
    weights: tuple[tuple[float, ...], ...]

    def priority(self, size: FoldSize) -> float:
        by_rows = self.weights[TASKS.index(task_of(size.has_classes, size.outputs))]
        return float(np.interp(np.log(max(1, size.rows)), np.log(ROWS), by_rows))


def task_of(has_classes: bool, outputs: int) -> str:
    return TASKS[0] if not has_classes else TASKS[1 if outputs == 1 else 2]


def portfolio_entry(name: str, model: Model) -> Entry | None:
    """None for any other script, also one that has only kept a shipped script's name."""
    entry = Entry(*SCRIPTS[name]) if name in SCRIPTS else None
    return entry if entry and entry.family == type(model).__name__ else None
