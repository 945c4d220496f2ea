"""A script as the planner sees it: what it costs, and what could be trained from it next."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from foldstack.budget.costs import cost_model, two_digits
from foldstack.features.views import View
from foldstack.models.base import FoldSize, Model
from foldstack.training.spec import TrainSpec, Variant

MOST_EFFORT = 5
# On few rows, the best of many tries is only the luckiest, and the stack would lean on it.
FEWEST_FOLLOW_UPS, ROWS_PER_FOLLOW_UP = 2, 2000
OWN_SCRIPT = 3  # whoever wrote one wants to see its score
EFFORTS = 2.0 ** (np.arange(-12, 13) / 2)


@dataclass
class Line:
    recipe: TrainSpec
    size: FoldSize
    fits: int  # jobs for one model
    heads: int  # fits inside each job
    is_own: bool = False  # rather than one of the shipped scripts
    results: list[str] = field(default_factory=list)
    started: int = 0
    running: int = 0
    top_effort: float = 0.0
    closed: bool = False
    is_stuck: bool = False  # more effort no longer fits

    @property
    def family(self) -> str:
        """A one-hot view errs so differently that it counts as a family of its own."""
        return type(self.recipe.model).__name__ + " one-hot" * (View.ONE_HOT in self.recipe.model.view)

    @property
    def aptness(self) -> float:
        """How much more than usual its features promise on this kind of data."""
        if self.size.has_text:
            return 5
        if self.size.shared_seconds:
            return 2.5 if self.size.outputs > 3 and self.size.columns > 50 else 0.4
        return 1

    @property
    def promise(self) -> float:
        return cost_model(self.recipe.model).priority(self.size) * self.aptness * (OWN_SCRIPT if self.is_own else 1)

    @property
    def predicting(self) -> float:
        return cost_model(self.recipe.model).predict_share(self.size)

    @property
    def has_more(self) -> bool:
        model = self.recipe.model
        if self.started > FEWEST_FOLLOW_UPS + self.size.rows // ROWS_PER_FOLLOW_UP:
            return False
        # One that learns in steps and has no seed has already tried its whole path.
        return cost_model(model).varies_with_seed or bool(self._settings() and not model.iterative)

    @property
    def least_effort(self) -> float:
        """For a follow-up. Another seed of a net is worth having; of a booster, only with a lower rate."""
        if self._explores:
            return 0.5
        return self.top_effort * (1.4 if cost_model(self.recipe.model).is_booster else 0.7)

    def guess(self, model: Model, row_share: float = 1.0) -> float:
        """Core-seconds for all folds, before any correction."""
        return (
            cost_model(model).seconds(replace(self.size, rows=int(self.size.rows * row_share))) * self.fits * self.heads
        )

    def options(self) -> dict[float, Model]:
        """The next model at each effort: first the script, then with more effort, then with other settings."""
        model = self.recipe.model.changed(**self._settings()) if self._explores else self.recipe.model
        most = (
            1.0
            if not self.started
            else (1.5 if cost_model(model).is_booster else max(1.0, self.top_effort))
            if self._explores
            else 3 * self.top_effort
        )
        return {effort: cost_model(model).with_effort(effort) for effort in EFFORTS[most * 1.001 >= EFFORTS]}

    def variant(self, model: Model, row_share: float) -> TrainSpec:
        """The recipe for that model, under a name that says how it differs from the script."""
        written = self.recipe.model.parameters
        changes = {name: value for name, value in model.parameters.items() if written.get(name) != value}
        variant = Variant(changes, self.started, row_share)
        marks = [f"try{self.started}"] if self._explores else [_effort_mark(changes)] if changes else []
        marks += [f"seed{self.started}"] * bool(self.started and not self._explores)
        marks += [f"rows{row_share:.2g}"] * (row_share < 1)
        return self.recipe.derived("-".join([self.recipe.name, *marks]), variant)

    @property
    def _explores(self) -> bool:
        """Whether the next model has other settings. The first follow-up, and every third, has more effort."""
        model = self.recipe.model
        # A booster gains little from a rate below its script's; a net keeps gaining from size.
        can_grow = (
            cost_model(model).varies_with_seed
            and self.top_effort < (0.9 if cost_model(model).is_booster else MOST_EFFORT)
            and not self.is_stuck
        )
        return self.started > 0 and not (can_grow and self.started % 3 == 1) and bool(self._settings())

    def _settings(self) -> dict[str, Any]:
        draw = _Draw(np.random.default_rng([self.started, *self.recipe.name.encode()]))
        return (self.recipe.space or self.recipe.model.space)(draw)


def _effort_mark(changes: dict[str, Any]) -> str:
    name, value = list(changes.items())[-1]
    return {"learning_rate": f"lr{value}", "n_estimators": f"trees{value}"}.get(name, f"{name}{value}".replace(" ", ""))


@dataclass
class _Draw:
    """Answers like an Optuna trial, at random: a stack gains more from varied settings than from the best one."""

    rng: np.random.Generator

    def suggest_float(self, name: str, low: float, high: float, step: float | None = None, log: bool = False) -> float:
        value = np.exp(self.rng.uniform(np.log(low), np.log(high))) if log else self.rng.uniform(low, high)
        return float(
            np.clip(round(low + step * round((value - low) / step), 8) if step else two_digits(value), low, high)
        )

    def suggest_int(self, name: str, low: int, high: int, step: int = 1, log: bool = False) -> int:
        return round(self.suggest_float(name, low, high, step, log))

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        return choices[int(self.rng.integers(len(choices)))]
