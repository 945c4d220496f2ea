"""What LightGBM, XGBoost and CatBoost share: aliases, rounds, early stopping, and defaults that yield to the script."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from foldstack.features.baselines import AUTO_BASELINE
from foldstack.features.dataset import Dataset
from foldstack.features.views import Table
from foldstack.metrics.losses import Loss
from foldstack.models.base import FitContext, Fitted, Model

MAX_ROUNDS = 20_000
LIBRARY_ROUNDS = 100  # the libraries' own default, for a fit that cannot stop early
LEARNING_RATE = 0.1
# learning_rate="auto" rises with the square root of rows × columns × outputs, once that is past this many.
AUTO_RATE_CELLS, MAX_AUTO_RATE = 4e6, 0.3
MIN_COLUMNS = 3  # of the input's; trees that see fewer cannot learn how they interact
FEW_CATEGORY_LEVELS = 3  # with no more than these, splits on the code do as well as splits on the category


class Objective(NamedTuple):
    """A library's names for a training objective, and for the metric that early stopping follows."""

    name: str
    metric: str
    is_squared: bool = False  # the metric is in the square of the target's units


class Names(NamedTuple):
    """A library's main names for what all three have."""

    rounds: str
    patience: str
    objective: str
    metric: str


class Booster(Model):
    """A subclass describes its library in the class variables and in `aliases`."""

    iterative = True
    names: ClassVar[Names]
    objectives: ClassVar[dict[str, Objective]]  # for "binary", "multiclass", and each regression `Loss`
    class_objectives: ClassVar[tuple[str, ...]]  # all that are for classes
    scale_free_objectives: ClassVar[tuple[str, ...]]  # those whose fit follows the target's unit and offset
    shift_free_objectives: ClassVar[tuple[str, ...]]  # those whose fit follows its offset only
    in_target_units: ClassVar[tuple[str, ...]]  # parameters that a scaled target would change the meaning of
    from_classifier = False  # made from the library's classifier, so it fits classes even to a numeric target
    baseline = AUTO_BASELINE
    auto_rate: ClassVar[float] = 0.05  # on small data

    @classmethod
    def aliases(cls, names: Iterable[str]) -> dict[str, str]:
        """The library's main name for each of these names that it knows."""
        raise NotImplementedError

    @classmethod
    def main_names(cls, names: Iterable[str]) -> dict[str, str]:
        """The constructor's own arguments need no look-up, which spares the driver the library's import."""
        main = {name: name for name in names}
        if "n_estimators" in main:
            main["n_estimators"] = cls.names.rounds
        unfamiliar = main.keys() - {*inspect.signature(cls.__init__).parameters, *cls.names}
        return main | cls.aliases(unfamiliar) if unfamiliar else main

    @property
    def settings(self) -> dict[str, Any]:
        """The parameters that are set, under their main names. Given twice, the main name wins, else the later."""
        main = self.main_names(self.parameters)
        given = {name: value for name, value in self.parameters.items() if value is not None}
        by_alias = {main[name]: value for name, value in given.items()}
        return by_alias | {name: value for name, value in given.items() if name == main[name]}

    def changed(self, **parameters: Any) -> Self:
        """A parameter replaces the same one under any other name."""
        main = self.main_names([*self.parameters, *parameters])
        replaced = {main[name] for name in parameters}
        changed = super().changed(**parameters)
        changed.parameters = {
            name: value
            for name, value in changed.parameters.items()
            if name in parameters or main[name] not in replaced
        }
        return changed

    @property
    def learning_rate(self) -> float:
        given = self.settings.get("learning_rate", LEARNING_RATE)
        return self.auto_rate if given == "auto" else float(given)

    def for_data(self, data: Dataset) -> Self:
        if self.settings.get("learning_rate") != "auto":
            return self
        cells = len(data.y) * Table(data, self.view).expected_width * len(data.target.outputs)
        rate = min(MAX_AUTO_RATE, self.auto_rate * max(1, cells / AUTO_RATE_CELLS) ** 0.5)
        return self.changed(learning_rate=round(rate, 2))

    @property
    def max_rounds(self) -> int:
        return int(self.settings.get(self.names.rounds, MAX_ROUNDS if self.iterative else LIBRARY_ROUNDS))

    @property
    def patience(self) -> float:
        """A lower learning rate makes for a flatter curve, which needs more rounds to show that it has turned."""
        given = self.settings.get(self.names.patience, 0)
        return float(given if given > 0 else 6 + 1.6 / self.learning_rate)

    @property
    def stopping_metric(self) -> Any:
        """The script's metric. As in the libraries, it matters only if the script also asks for early stopping."""
        settings = self.settings
        return settings.get(self.names.metric) if settings.get(self.names.patience, 0) > 0 else None

    @property
    def fits_classes(self) -> bool:  # type: ignore[override]
        return self.from_classifier or self._objective_is_among(self.class_objectives)

    @property
    def centres_target(self) -> bool:  # type: ignore[override]
        settings = self.settings
        starts_from_a_constant = "base_score" in settings or not settings.get("boost_from_average", True)
        if starts_from_a_constant or settings.get("reg_sqrt") or self.stopping_metric:
            return False
        invariant = (*self.scale_free_objectives, *self.shift_free_objectives)
        return self.names.objective not in settings or self._objective_is_among(invariant)

    @property
    def standardises_target(self) -> bool:  # type: ignore[override]
        if self._objective_is_among(self.shift_free_objectives) or not self.centres_target:
            return False
        settings = self.settings
        return not any(np.any(settings.get(name, 0)) for name in self.in_target_units)

    def _objective_is_among(self, objectives: tuple[str, ...]) -> bool:
        objective = self.settings.get(self.names.objective)
        return isinstance(objective, str) and objective.partition(":alpha")[0].partition(":delta")[0] in objectives

    def default_objective(self, context: FitContext, needs_hessian: bool = False) -> Objective:
        """The one that suits the metric. Some options of the libraries work only with the squared loss."""
        if context.n_classes:
            return self.objectives["multiclass" if context.n_classes > 2 else "binary"]
        return self.objectives[Loss.SQUARED if needs_hessian else context.loss]

    def column_share(self, name: str, context: FitContext) -> float:
        """That parameter, raised where the input has so few columns that a tree would miss their interactions."""
        settings, used = self.settings, context.columns.used_count
        least = min(1.0, settings.get("min_columns", MIN_COLUMNS) / used) if used else 0.0
        return float(max(settings.get(name, 1.0), least))


def in_target_units(loss: float, objective: Objective, context: FitContext) -> float:
    """A loss that the library measured on the standardised target."""
    return float(loss * context.target_scale ** (2 if objective.is_squared else 1))


def as_loss(score: float, greater_is_better: bool) -> float:
    """The libraries' scores in which greater is better, such as AUC, have a maximum of 1."""
    return 1 - score if greater_is_better else score


def weighted_objective(function: Callable[..., Any]) -> Callable[[np.ndarray, Any], tuple[np.ndarray, np.ndarray]]:
    """From a scikit-learn-style objective `(y_true, y_pred)` to the native `(predictions, data)`, with row weights."""
    arguments = inspect.signature(function).parameters
    required = [name for name, argument in arguments.items() if argument.default is argument.empty]
    weight_name = next((name for name in ("sample_weight", "weight", *required[2:3]) if name in arguments), None)

    def objective(predictions: np.ndarray, data: Any) -> tuple[np.ndarray, np.ndarray]:
        weights = data.get_weight()
        if weights is not None and not len(weights):
            weights = None
        if weight_name:
            others = dict.fromkeys(required[3:])  # LightGBM's groups
            gradient, hessian = function(data.get_label(), predictions, **others | {weight_name: weights})
            return gradient, hessian
        gradient, hessian = function(data.get_label(), predictions)
        if weights is None:
            return gradient, hessian
        return (np.transpose(gradient) * weights).T, (np.transpose(hessian) * weights).T

    return objective


@dataclass(frozen=True)
class FittedBooster(Fitted):
    rounds: int = field(default=0, kw_only=True)  # to predict with; all three libraries take 0 to mean all
    levels: dict[int, np.ndarray] = field(default_factory=dict, kw_only=True)  # of the columns given as codes

    def truncated(self, iterations: int) -> Self:
        return replace(self, rounds=iterations)
