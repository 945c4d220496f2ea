"""What LightGBM, XGBoost and CatBoost share: rounds, patience, and the objective that suits the metric."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

from foldstack.metrics.losses import Loss
from foldstack.models.base import FitContext, Fitted, Model

MAX_ROUNDS = 20_000
ROUND_NAMES = ("n_estimators", "num_boost_round", "num_iterations", "num_round", "num_rounds", "iterations")


class Objective(NamedTuple):
    """A library's names for a training objective, and for the metric that early stopping follows."""

    name: str
    metric: str


class Booster(Model):
    iterative = True
    objectives: ClassVar[dict[str, Objective]]  # "binary", "multiclass", and each regression `Loss`

    @property
    def learning_rate(self) -> float:
        return float(self.parameters.get("learning_rate", self.parameters.get("eta", 0.1)))

    @property
    def patience(self) -> float:
        """A lower learning rate makes for a flatter curve, which needs more rounds to show that it has turned."""
        return float(self.parameters.get("early_stopping_rounds") or 6 + 1.6 / self.learning_rate)

    @property
    def max_rounds(self) -> int:
        return int(next((self.parameters[name] for name in ROUND_NAMES if name in self.parameters), MAX_ROUNDS))

    def library_parameters(self) -> dict[str, Any]:
        ours = {*ROUND_NAMES, "early_stopping_rounds", "eta"}
        theirs = {name: value for name, value in self.parameters.items() if name not in ours}
        return theirs | {"learning_rate": self.learning_rate}

    def default_objective(self, context: FitContext) -> Objective:
        if context.n_classes:
            return self.objectives["multiclass" if context.n_classes > 2 else "binary"]
        return self.objectives.get(context.loss, self.objectives[Loss.SQUARED])


@dataclass(frozen=True)
class FittedBooster(Fitted):
    rounds: int = field(default=0, kw_only=True)  # to predict with; all three libraries take 0 to mean all

    def truncated(self, iterations: int) -> Self:
        return replace(self, rounds=iterations)
