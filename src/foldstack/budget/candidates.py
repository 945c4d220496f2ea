"""A script's model as the planner sees it: what it costs, and which variant of it would come next."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from foldstack.budget.costs import CostModel, cost_model, two_digits
from foldstack.budget.portfolio import Entry, portfolio_entry
from foldstack.features.views import View
from foldstack.models.base import FoldSize, Model
from foldstack.store.records import Variant

# Effort is a model's cost as a multiple of the script's.
EFFORTS = 2.0 ** (np.arange(-12, 13) / 2)
MAX_EFFORT_GROWTH = 3  # from one variant to the next
# A booster gains little from a learning rate below its script's; a net keeps gaining from size.
MAX_BOOSTER_EFFORT, MAX_EFFORT = 0.9, 5
RANDOM_SETTINGS_MIN_EFFORT, RANDOM_SETTINGS_MAX_BOOSTER_EFFORT = 0.5, 1.5
# Of the highest effort so far. Another seed of a net is worth having; of a booster, only at a lower learning rate.
NEXT_BOOSTER_EFFORT, NEXT_EFFORT = 1.4, 0.7
MORE_EFFORT_EVERY = 3  # variants; those in between try random settings
# On few rows, the best of many variants is only the luckiest, and the stack would lean on it.
MIN_VARIANTS, ROWS_PER_VARIANT = 2, 2000

# Priorities are on the scale of weights in a stack.
OWN_PRIORITY = 0.4  # of a script outside the portfolio: whoever wrote one wants to see its score
TEXT_PRIORITY = 0.3  # at least, of a model that reads free text, which the others see only as a score


@dataclass(eq=False)
class Candidate:
    name: str
    model: Model
    size: FoldSize
    jobs: int  # fits for one result: the folds, and any refit on all rows
    fits_per_job: int = 1  # seeds and targets
    space: Callable[[Any], dict[str, Any]] | None = None  # the script's own
    min_priority: float = 0  # above 0, it is not left out of the portfolio
    results: list[str] = field(default_factory=list)
    started: int = 0
    running: int = 0
    top_effort: float = 0.0
    is_closed: bool = False  # it failed, was skipped or ran out of time
    can_afford_more_effort: bool = True

    @property
    def cost(self) -> CostModel:
        return cost_model(self.model)

    @property
    def family(self) -> str:
        """A model on the one-hot view errs so differently that it counts as a family of its own."""
        name = type(self.model).__name__
        return f"{name} one-hot" if View.ONE_HOT in self.model.view else name

    @cached_property
    def entry(self) -> Entry | None:
        return portfolio_entry(self.name, self.model)

    @property
    def priority(self) -> float:
        if self.entry is None:
            return OWN_PRIORITY
        return max(self.entry.priority(self.size), self.min_priority, TEXT_PRIORITY if self.size.has_text else 0)

    @property
    def has_more_variants(self) -> bool:
        if self.started > MIN_VARIANTS + self.size.rows // ROWS_PER_VARIANT:
            return False
        # An iterative model without a seed, such as the linear one, has already tried its whole path.
        return self.cost.varies_with_seed or (bool(self._random_settings()) and not self.model.iterative)

    @property
    def min_effort(self) -> float:
        """At which its next variant is worth training."""
        if self._next_has_random_settings:
            return RANDOM_SETTINGS_MIN_EFFORT
        return self.top_effort * (NEXT_BOOSTER_EFFORT if self.cost.is_booster else NEXT_EFFORT)

    def estimate(self, model: Model | None = None, row_share: float = 1.0) -> float:
        """Core-seconds for all folds of the script's model or a variant, before any correction."""
        size = replace(self.size, rows=int(self.size.rows * row_share))
        cost, factor = cost_model(model or self.model), self.entry.cost_factor if self.entry else 1
        return factor * cost.seconds(size) * self.fits_per_job * self.jobs

    def next_models(self) -> list[Model]:
        """What it could train next, from the least effort to the most."""
        model = self.model.changed(**self._random_settings()) if self._next_has_random_settings else self.model
        limit = self._max_effort()
        efforts = [effort for effort in EFFORTS if effort <= limit or np.isclose(effort, limit, rtol=1e-3)]
        return [cost_model(model).with_effort(effort) for effort in efforts]

    def as_variant(self, model: Model, row_share: float) -> tuple[str, Variant]:
        """One of `next_models`, under a name that says how it differs from the script."""
        written = self.model.parameters
        changes = {name: value for name, value in model.parameters.items() if written.get(name) != value}
        parts = [self.name]
        if self._next_has_random_settings:
            parts.append(f"try{self.started}")
        else:
            parts += _effort_label(changes)
            if self.started:
                parts.append(f"seed{self.started}")
        if row_share < 1:
            parts.append(f"rows{row_share:.2g}")
        return "-".join(parts), Variant(changes, self.started, row_share)

    def count_variant(self, variant: Variant) -> float:
        """Note that it was started, in this run or an earlier one. Returns its estimate."""
        estimate = self.estimate(self.model.changed(**variant.parameters), variant.row_share)
        self.started = max(self.started, variant.seed + 1)
        self.top_effort = max(self.top_effort, estimate / self.estimate())
        return estimate

    def _max_effort(self) -> float:
        if not self.started:
            return 1.0
        if not self._next_has_random_settings:
            return MAX_EFFORT_GROWTH * self.top_effort
        return RANDOM_SETTINGS_MAX_BOOSTER_EFFORT if self.cost.is_booster else max(1.0, self.top_effort)

    @property
    def _next_has_random_settings(self) -> bool:
        if not self.started:
            return False
        ceiling = MAX_BOOSTER_EFFORT if self.cost.is_booster else MAX_EFFORT
        can_grow = self.cost.varies_with_seed and self.top_effort < ceiling and self.can_afford_more_effort
        if can_grow and self.started % MORE_EFFORT_EVERY == 1:
            return False
        return bool(self._random_settings())

    def _random_settings(self) -> dict[str, Any]:
        trial = RandomTrial(np.random.default_rng([self.started, *self.name.encode()]))
        return (self.space or self.model.space)(trial)


def _effort_label(changes: dict[str, Any]) -> list[str]:
    if not changes:
        return []
    name, value = list(changes.items())[-1]
    short_name = {"learning_rate": "lr", "n_estimators": "trees"}.get(name, name)
    return [f"{short_name}{value}".replace(" ", "")]


@dataclass
class RandomTrial:
    """Answers like an Optuna trial, at random: a stack gains more from varied settings than from the best one."""

    rng: np.random.Generator

    def suggest_float(self, name: str, low: float, high: float, step: float | None = None, log: bool = False) -> float:
        value = np.exp(self.rng.uniform(np.log(low), np.log(high))) if log else self.rng.uniform(low, high)
        value = round(low + step * round((value - low) / step), 8) if step else two_digits(value)
        return float(np.clip(value, low, high))

    def suggest_int(self, name: str, low: int, high: int, step: int = 1, log: bool = False) -> int:
        return round(self.suggest_float(name, low, high, step, log))

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        return choices[int(self.rng.integers(len(choices)))]
