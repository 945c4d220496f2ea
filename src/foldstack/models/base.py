"""What a model is: it names a view of the features, fits, and predicts."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from foldstack.core.errors import ModelSkipped
from foldstack.features.views import View
from foldstack.metrics.losses import Loss, training_loss

SMALL_GAIN = 1e-4


@dataclass(frozen=True)
class Batch:
    x: Any
    y: np.ndarray  # class indices or values: a vector, or a column per target for a model that fits them together
    weights: np.ndarray | None


@dataclass(frozen=True)
class FoldSize:
    """One fold's work, for estimates of time and memory."""

    rows: int
    asked: int  # rows to predict
    columns: int
    outputs: int  # classes, or 1
    terms: int = 0  # entries per row in the sparse columns
    rare_columns: int = 0  # of `columns`, those that are nearly always 0
    has_classes: bool = False
    has_text: bool = False
    shared_seconds: float = 0  # for costly features, paid once by all the models that use them
    text_bytes: float = 0  # of free text per row, for a model that reads the raw columns
    on_gpu: bool = False


@dataclass
class FitContext:
    """One fit. A model that learns in steps (rounds, epochs) calls `enough` after each."""

    train: Batch
    watch: Batch | None  # for `enough` only; the step that is kept is chosen from other rows
    classes: int  # 0 for regression
    loss: Loss
    categories: dict[int, int]  # column -> levels
    seed: int
    threads: int = 1
    device: str = "cpu"
    steps: int | None = None  # stop after exactly this many
    stop_at: float = np.inf  # on time.monotonic()
    tell: Callable[[str], None] = lambda note: None  # shown beside the progress bar
    curve: list[float] = field(default_factory=list)
    taken: int = 0
    best: int = 0
    out_of_time: bool = False

    def enough(self, watched_loss: float | None, patience: float) -> bool:
        self.taken += 1
        if watched_loss is not None:
            self.curve.append(float(watched_loss))
            # Without a margin, a loss that creeps towards its floor would never stop the fit.
            if watched_loss < self.curve[self.best] * (1 - SMALL_GAIN) - self.curve[0] * SMALL_GAIN / 2:
                self.best = self.taken - 1
        if self.taken == self.steps or self.curve and self.taken - 1 - self.best >= patience:
            return True
        self.out_of_time = time.monotonic() > self.stop_at
        return self.out_of_time

    def watched_loss(self, predict: Callable[[Any], np.ndarray]) -> float | None:
        if self.watch is None:
            return None
        y, predictions = (part.reshape(len(part), -1) for part in (self.watch.y, predict(self.watch.x)))
        return training_loss(self.loss, y, predictions, self.watch.weights)


class Fitted:
    importances: np.ndarray | None = None  # per column of the view
    device = "cpu"  # where to predict, for a model that has the choice

    def predict(self, x: Any) -> np.ndarray:
        """Values, the chance of class 1, or with more classes a column for each."""
        raise NotImplementedError

    def keep(self, steps: int) -> None:
        """Go back to the state after this many steps. Only for models that learn in steps."""


class Model:
    """Only `fit` is required. The rest lets the planner and `foldstack tune` do more with a family."""

    view = View.ENCODED
    parameters: dict[str, Any] = {}  # never changed in place
    library: ClassVar[str] = "sklearn"  # the module that it needs
    extra: ClassVar[str | None] = None  # foldstack's optional extra that brings it
    fits_targets_together: ClassVar[bool] = False
    learns_in_steps: ClassVar[bool] = False
    has_short_steps: ClassVar[bool] = False  # so the clock can stop it in good time
    is_booster: ClassVar[bool] = False
    uses_gpu: ClassVar[bool] = False
    same_with_any_threads: ClassVar[bool] = False
    varies_with_seed: ClassVar[bool] = True
    promise: ClassVar[float] = 1.0  # how much the family usually adds to a stack; orders the planner's first round

    def __init__(self, view: View | None = None, **parameters: Any) -> None:
        self.view = View[view.upper()] if isinstance(view, str) else view or self.view
        self.parameters = parameters

    def fit(self, lesson: FitContext) -> Fitted:
        raise NotImplementedError

    def runs_unasked(self) -> bool:
        """Whether `foldstack run` includes it when --models does not name it."""
        return True

    def lacking(self, module: str) -> ModelSkipped:
        fix = f"; `pip install 'foldstack[{self.extra}]'` adds it" if self.extra else ""
        return ModelSkipped(f"it needs {module}, which is not installed{fix}")

    def promise_on(self, size: FoldSize) -> float:
        return self.promise

    def check(self, size: FoldSize) -> None:
        """Raise ModelSkipped to bow out."""

    def seconds(self, size: FoldSize) -> float:
        """A rough cost of one fold on one core. The planner corrects it by what it measures."""
        return 0.1 + 1e-6 * size.rows * size.columns

    def predicting(self, size: FoldSize) -> float:
        """How long a fold's predictions take, as a share of its fit."""
        return 0.2

    def memory(self, size: FoldSize) -> float:
        """Rough bytes for one fold."""
        return 12.0 * (size.rows + size.asked) * (size.columns + 2 * size.terms + 2 * size.outputs)

    def with_effort(self, effort: float) -> Self:
        """About `effort` times as costly, or as near to that as still makes sense."""
        return self

    def space(self, trial: Any) -> dict[str, Any]:
        """Parameters to try, suggested by an Optuna trial."""
        return {}

    def changed(self, **parameters: Any) -> Self:
        twin = copy.copy(self)
        twin.parameters = self.parameters | parameters
        return twin

    def describe(self) -> dict[str, Any]:
        return {"view": str(self.view.name).lower(), **self.parameters}


def require_at_most(count: float, limit: float, what: str) -> None:
    if count > limit:
        raise ModelSkipped(f"it takes too long on more than {limit:,.0f} {what}, and a fold has {count:,.0f}")


def rounded(value: float) -> float:
    """To two digits, so that a derived setting reads well."""
    return float(f"{value:.2g}")
