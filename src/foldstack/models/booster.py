"""What LightGBM, XGBoost and CatBoost share: rounds, patience and the rate as their effort."""

from typing import Any, ClassVar, Self

from foldstack.metrics.losses import Loss
from foldstack.models.base import FitContext, Fitted, FoldSize, Model, rounded

MAX_ROUNDS = 20_000
ROUND_NAMES = ("n_estimators", "num_boost_round", "num_iterations", "num_round", "num_rounds", "iterations")


class Booster(Model):
    is_booster = True
    learns_in_steps = True
    has_short_steps = True
    objectives: ClassVar[tuple[Any, Any, Any, Any]]  # binary, multiclass, squared, absolute
    fastest_rate: ClassVar[float] = 0.3

    @property
    def rate(self) -> float:
        return float(self.parameters.get("learning_rate", self.parameters.get("eta", 0.1)))

    @property
    def patience(self) -> float:
        return float(self.parameters.get("early_stopping_rounds") or 6 + 1.6 / self.rate)

    @property
    def max_rounds(self) -> int:
        return int(next((self.parameters[name] for name in ROUND_NAMES if name in self.parameters), MAX_ROUNDS))

    def library_parameters(self) -> dict[str, Any]:
        ours = {*ROUND_NAMES, "early_stopping_rounds", "eta"}
        return {name: value for name, value in self.parameters.items() if name not in ours} | {
            "learning_rate": self.rate
        }

    def objective(self, lesson: FitContext) -> Any:
        return self.objectives[int(lesson.classes > 2) if lesson.classes else 2 + (lesson.loss is Loss.ABSOLUTE)]

    def promise_on(self, size: FoldSize) -> float:
        """It costs a tree per class, so with many classes a second buys less of it."""
        return float(self.promise / size.outputs**0.2)

    def expected_rounds(self, size: FoldSize) -> float:
        """More rows support more rounds, and so do small trees and features that leave more to be learned."""
        leaves = self.parameters.get("num_leaves") or 2 ** (self.parameters.get("max_depth") or 5)
        distance = (5 + 0.25 * size.rows ** (1 / 3)) * (32 / leaves) ** 0.7 * (1 if self.view.is_encoded else 1.4)
        return float(min(self.max_rounds, self.patience + distance / self.rate))

    def predicting(self, size: FoldSize) -> float:
        """A test set larger than train can take as long as the fit did."""
        return super().predicting(size) + 0.45 * max(0, size.asked / size.rows - 0.8)

    def binning_seconds(self, size: FoldSize) -> float:
        return size.columns * (7e-8 * size.rows + 6e-4)

    def with_effort(self, effort: float) -> Self:
        rate = min(max(self.rate / effort, min(self.rate, 0.008)), max(self.rate, self.fastest_rate))
        return self if rate == self.rate else self.changed(learning_rate=rounded(rate))


class BoosterFit(Fitted):
    rounds = 0  # to predict with; all three libraries take 0 for all

    def keep(self, steps: int) -> None:
        self.rounds = steps
