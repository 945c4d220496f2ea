"""The model protocol: a family asks for a view of the features, fits on a `FitContext` and returns a `FitResult`."""

import copy
import math
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from foldstack.core.errors import InputError, ModelSkipped, listed
from foldstack.features.baselines import AUTO_BASELINE, NO_BASELINE, Baseline
from foldstack.features.dataset import Dataset
from foldstack.features.views import View
from foldstack.metrics.losses import Loss, training_loss
from foldstack.models.input_columns import InputColumns

DEVICE_PARAMETERS = ("device", "device_type", "task_type", "tree_method", "predictor")
SEED_STRIDE = 1009  # more than there are folds, so that no two fits share a seed
OBJECTIVE_NAME = re.compile("objective(_type)?|app(lication)?|loss(_function)?|criterion")
POSITIVE_TARGET_LOSS = re.compile("poisson|tweedie|gamma|mape|squaredlog|msle|loglin|logistic|entropy", re.IGNORECASE)
MIN_IMPROVEMENT = 1e-4  # relative; without it, a loss that creeps towards its floor would never stop a fit


@dataclass(frozen=True)
class LabelledRows:
    """Training or validation rows.

    Attributes:
        x: The features, in the form that the model's view names.
        y: Class indices or values: a vector, or a column per target for a `multi_output` model. Never NaN.
        weights: A weight per row, or None if all count equally.
    """

    x: Any
    y: np.ndarray
    weights: np.ndarray | None = None

    def with_class_weights(self, class_weights: np.ndarray) -> "LabelledRows":
        """Each row's weight is multiplied by its class's."""
        weights = class_weights[self.y.astype(int)]
        return LabelledRows(self.x, self.y, weights if self.weights is None else weights * self.weights)

    def take(self, rows: np.ndarray) -> "LabelledRows":
        """The rows where a boolean mask is true."""
        return LabelledRows(self.x[rows], self.y[rows], None if self.weights is None else self.weights[rows])


@dataclass(frozen=True)
class FoldSize:
    """One fold's work, for `Model.check` and for estimates of time and memory."""

    rows: int
    predicted_rows: int
    columns: int
    outputs: int  # the number of classes of a multiclass target, else 1
    sparse_entries: int = 0  # per row, in the sparse columns
    rare_columns: int = 0  # of `columns`, those that are nearly always 0
    has_classes: bool = False
    has_text: bool = False
    shared_seconds: float = 0  # for costly features, paid once by all the models that use them
    text_bytes: float = 0  # of free text per row, for a model that reads the raw columns
    on_gpu: bool = False


@dataclass(frozen=True)
class FitContext:
    """The input of one fit.

    Attributes:
        train: The training rows.
        valid: The validation set of an `iterative` model, or None when its number of iterations is already known.
            Use it for `EarlyStopping` only: anything else that is learned from it makes the CV score optimistic.
        n_classes: The number of classes, or 0 for regression.
        loss: The training loss that suits the competition's metric.
        quantile: Of `Loss.QUANTILE`.
        categories: For each column of category codes, its number of levels.
        columns: How the columns of `x` derive from those of the input.
        class_labels: All the competition's classes, as train spells them.
        seen_classes: The indices of those that `y` numbers from 0, if the training rows lack some.
        seed: Differs between folds, and between the fits of `seeds=N`.
        repeat: Counts the fits of `seeds=N`, and the planner's further seeds, from 0.
        threads: How many cores the fit may use.
        device: "cpu" or "cuda:0".
        iterations: Stop after exactly this many. `EarlyStopping` sees to it.
        deadline: When to stop, on `time.monotonic()`. `EarlyStopping` sees to it.
        target_scale: What each target was divided by, if it was standardised.
        report_progress: Shows a short note beside the progress bar.
    """

    train: LabelledRows
    valid: LabelledRows | None = None
    n_classes: int = 0
    loss: Loss = Loss.SQUARED
    categories: dict[int, int] = field(default_factory=dict)
    seed: int = 0
    threads: int = 1
    device: str = "cpu"
    iterations: int | None = None
    deadline: float = math.inf
    target_scale: float | np.ndarray = 1.0
    report_progress: Callable[[str], None] = lambda note: None
    quantile: float = 0.5
    columns: InputColumns = InputColumns((), (), {})
    class_labels: Sequence[str] = ()
    seen_classes: Sequence[int] | None = None
    repeat: int = 0

    def validation_loss(self, predict: Callable[[Any], np.ndarray]) -> float | None:
        """The loss of `predict(valid.x)` in the target's own units, or None if there is no validation set."""
        if self.valid is None:
            return None
        rows = len(self.valid.y)
        y = self.valid.y.reshape(rows, -1) * self.target_scale
        predictions = predict(self.valid.x).reshape(rows, -1) * self.target_scale
        return training_loss(self.loss, y, predictions, self.valid.weights, self.quantile)

    def seed_from(self, given: Any) -> int:
        """The seed for a script that may set its own: that one in the first repeat, and another in each later one."""
        if given is None:
            return self.seed
        if isinstance(given, np.random.RandomState | np.random.Generator):
            given = int.from_bytes(copy.deepcopy(given).bytes(4))
        return (int(given) + SEED_STRIDE * self.repeat) % 2**31

    def class_weights(self, given: Mapping[Any, float] | Sequence[float]) -> np.ndarray:
        """A weight for each class of `y`, from a list of all classes or a dict keyed by their labels or indices."""
        labels = list(self.class_labels)
        if isinstance(given, Mapping):
            by_label = {_comparable(label): weight for label, weight in given.items()}
            if by_label.keys() <= set(map(_comparable, labels)):
                given = [by_label.get(_comparable(label), 1.0) for label in labels]
            elif given.keys() <= set(range(len(labels))):
                given = [given.get(index, 1.0) for index in range(len(labels))]
        if isinstance(given, Mapping) or len(given) != len(labels):
            raise InputError(f"The class weights {given} do not match the classes, which are {listed(labels, 30)}.")
        weights = np.array(given, float)
        return weights if self.seen_classes is None else weights[list(self.seen_classes)]


def _comparable(label: Any) -> float | str:
    """Equal for 1, 1.0 and "1"."""
    try:
        return float(label)
    except ValueError:
        return str(label)


class EarlyStopping:
    """Counts the iterations (rounds, epochs) of a fit, records its validation curve, and says when to stop.

    Args:
        context: The fit's context, which may fix the number of iterations or set a deadline.
        patience: How many iterations without improvement end the fit.
        obey_deadline: False where all the work is done before the first iteration is scored.
    """

    def __init__(self, context: FitContext, patience: float = math.inf, obey_deadline: bool = True) -> None:
        self.patience = patience
        self.curve: list[float] = []
        self.iterations = 0
        self.timed_out = False
        self._limit = context.iterations
        self._deadline = context.deadline if obey_deadline else math.inf
        self._best = 0  # an index into the curve

    def should_stop(self, validation_loss: float | None) -> bool:
        """Call once after each iteration, with None if there is no validation set."""
        self.iterations += 1
        if validation_loss is not None:
            self._record(float(validation_loss))
        since_best = len(self.curve) - 1 - self._best
        if self.iterations == self._limit or since_best >= self.patience:
            return True
        self.timed_out = time.monotonic() > self._deadline
        return self.timed_out

    def _record(self, loss: float) -> None:
        self.curve.append(loss)
        margin = MIN_IMPROVEMENT * (abs(self.curve[self._best]) + abs(self.curve[0]) / 2)
        if loss < self.curve[self._best] - margin:
            self._best = len(self.curve) - 1


class Fitted:
    """A fitted model. A dataclass marked `@stored_as` is saved as data; any other subclass is pickled."""

    def predict(self, x: Any) -> np.ndarray:
        """Values, the probability of class 1, or with more than two classes a column of probabilities for each."""
        raise NotImplementedError

    def truncated(self, iterations: int) -> "Fitted":
        """The model as it was after this many iterations. An `iterative` family must define it."""
        raise NotImplementedError(f"{type(self).__name__} comes from an iterative model, so it needs `truncated`")

    def on_device(self, device: str) -> "Fitted":
        """The same model, predicting on this device if it has the choice."""
        return self


@dataclass(frozen=True)
class FitResult:
    """The output of one fit.

    Attributes:
        fitted: The fitted model.
        stopping: The `EarlyStopping` that the fit used, if any.
        importances: A non-negative number per column of `x`, if the family has any.
    """

    fitted: Fitted
    stopping: EarlyStopping | None = None
    importances: np.ndarray | None = None


class Model:
    """A family of models with its parameters. A subclass must define `fit`; the rest is optional.

    Args:
        view: The form of the features, if not the family's own.
        **parameters: Stored in `self.parameters`, recorded with the result, and replaced by `changed`.

    Attributes:
        library: The module that the family needs.
        extra: The optional dependency group of this project that installs it.
        iterative: It uses `EarlyStopping`, and its `Fitted` can be truncated.
        multi_output: It fits several targets at once.
        standardises_target: It is given a regression target with mean 0 and standard deviation 1.
        centres_target: It is given one with mean 0, in the target's own units.
        fits_classes: It is a classifier, so the values of a numeric target are given to it as classes.
        needs_holdout: `FitContext.valid` is a part of the fold's training rows, which it may use as it likes.
        uses_gpu: It can train on `FitContext.device`.
        runs_by_default: `foldstack run` trains it even when `--models` does not name it.
        forecasts_only: It is skipped when the data is no forecast.
        baseline: What it learns the difference from; `train(model, baseline=...)` sets it. The built-in families
            have `AUTO_BASELINE`, which is a forecast's own.
    """

    view = View.ENCODED
    parameters: dict[str, Any] = {}  # never changed in place
    library: ClassVar[str] = "sklearn"
    extra: ClassVar[str | None] = None
    iterative = False
    multi_output = False
    standardises_target = False
    centres_target = False
    fits_classes = False
    needs_holdout = False
    uses_gpu = False
    runs_by_default = True
    forecasts_only = False
    baseline = NO_BASELINE

    def __init__(self, view: View | str | None = None, **parameters: Any) -> None:
        self.view = as_view(view) or self.view
        self.parameters = parameters

    def fit(self, context: FitContext) -> FitResult:
        """Fit on `context.train`, changing neither the model nor the context."""
        raise NotImplementedError

    def for_data(self, data: Dataset) -> Self:
        """With any parameter that is left to the size of the data filled in. It is the same for all folds."""
        return self

    def check(self, size: FoldSize) -> None:
        """Raise `ModelSkipped` if the family does not suit data of this size."""

    @property
    def unscaled_parents(self) -> bool:
        """Whether it gets the `stack_on` columns in the target's units."""
        return not self.view.is_scaled

    @property
    def usable_baseline(self) -> Baseline:
        """A Poisson loss, the script's own objective and monotone constraints are about the target, not a residual."""
        for name, value in self.parameters.items():
            is_of_target = not isinstance(value, str) or POSITIVE_TARGET_LOSS.search(value)
            if (OBJECTIVE_NAME.fullmatch(name) and is_of_target) or name.startswith("monoton"):
                return NO_BASELINE if self.baseline == AUTO_BASELINE else self.baseline
        return self.baseline

    def notes(self, is_weighted: bool) -> list[str]:
        """What the competitor should know before it trains, such as that it cannot use the rows' weights."""
        return []

    def space(self, trial: Any) -> dict[str, Any]:
        """Parameters for `foldstack tune` and the planner to try, suggested by an Optuna trial."""
        return {}

    def changed(self, **parameters: Any) -> Self:
        """A copy with these parameters added or replaced."""
        changed = copy.copy(self)
        changed.parameters = self.parameters | parameters
        return changed

    def describe(self) -> dict[str, Any]:
        """The settings that are recorded with a result."""
        return {"view": str(self.view.name).lower(), **self.parameters}

    def missing_library(self, module: str) -> ModelSkipped:
        """The reason to give when `module` is not installed."""
        fix = f"; `pip install -e '.[{self.extra}]'` in a clone of foldstack adds it" if self.extra else ""
        return ModelSkipped(f"it needs {module}, which is not installed{fix}")


def as_view(view: View | str | None) -> View | None:
    return View[view.upper()] if isinstance(view, str) else view


class _Default:
    def __repr__(self) -> str:
        return "<default>"


DEFAULT: Any = _Default()  # an argument that was left out; None will not do, since libraries give it a meaning


def given_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """From a constructor's `locals()`, the arguments that its caller gave, with those in `**parameters`."""
    not_arguments = ("self", "__class__", "parameters")
    named = {name: value for name, value in arguments.items() if name not in not_arguments and value is not DEFAULT}
    return named | arguments["parameters"]


def require_gpu(context: FitContext) -> None:
    """For a script that asks for a GPU, which the fit may not have been given."""
    if context.device == "cpu":
        raise InputError("Its parameters ask for a GPU. Run with --device cuda, or remove that parameter.")


def asks_for_gpu(parameters: Mapping[str, Any]) -> bool:
    """In any of the boosters' words, also inside a pipeline."""
    for name, value in parameters.items():
        name = name.rpartition("__")[2]
        if name in DEVICE_PARAMETERS and str(value).lower().startswith(("gpu", "cuda")):
            return True
        if name == "gpu_id" and value not in (None, -1):
            return True
    return False


def require_at_most(count: float, limit: float, what: str) -> None:
    """For `Model.check`: skip the model if a fold has more than `limit` of `what`."""
    if count > limit:
        raise ModelSkipped(f"it takes too long on more than {limit:,.0f} {what}, and a fold has {count:,.0f}")


def probabilities(logits: np.ndarray, n_classes: int) -> np.ndarray:
    """Softmax with more than two classes, else the sigmoid of each logit."""
    largest = 30  # keeps every probability above 0, and so its logarithm finite
    if n_classes <= 2:
        return 1 / (1 + np.exp(-logits.clip(-largest, largest)))
    powers = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -largest))
    return powers / powers.sum(axis=1, keepdims=True)
