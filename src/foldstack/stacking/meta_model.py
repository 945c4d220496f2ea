"""The protocol of a meta-model, and its implementation for any scikit-learn estimator."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Protocol

import numpy as np

from foldstack.competition.competition import Competition
from foldstack.core.errors import InputError
from foldstack.core.serialization import stored_as
from foldstack.stacking.inputs import Batch, TrainingSet, spaced_sample

SENSITIVITY_ROWS = 300  # on which an estimator's reliance on each model is measured
MIN_CLASS_PROBABILITY = 1e-9  # so that a row's probabilities never sum to 0


class Blend(Protocol):
    """A fitted meta-model."""

    @property
    def weights(self) -> np.ndarray:
        """How much it relies on each model, in any unit. A model with weight 0 need not be run on new rows."""

    def predict(self, batch: Batch) -> np.ndarray:
        """On the scale of `batch.values`, (outputs, rows). A row's prediction must not depend on the other rows."""


class MetaModel(ABC):
    """A way to combine the base models. Only `fit` is required.

    If the subclass is a dataclass, its fields are its settings, which the stack's space can search by name.
    """

    is_slow = False  # if so, a budget that is running out skips it

    @abstractmethod
    def fit(self, train: TrainingSet) -> Blend:
        """Learn from the base models' out-of-fold predictions. It is called many times, and must not change `train`."""

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)} if is_dataclass(self) else {}

    def first_trials(self) -> Sequence["MetaModel"]:
        """The settings to try before Optuna samples any."""
        return [self]

    def suits(self, competition: Competition) -> bool:
        """Whether it is worth a trial on this data, when the space has others."""
        return True


def as_meta_model(given: Any) -> MetaModel:
    if isinstance(given, MetaModel):
        return given
    if not isinstance(given, type) and all(hasattr(given, method) for method in ("fit", "predict", "get_params")):
        return EstimatorMetaModel(given)
    raise InputError(
        f"{given!r} cannot be the stack's meta-model. Give a scikit-learn estimator, such as LogisticRegression(), "
        "or an instance of a subclass of foldstack.stacking.MetaModel."
    )


class EstimatorMetaModel(MetaModel):
    """A multiclass classifier sees every model's probability of every class. Otherwise each output gets a clone."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    @property
    def name(self) -> str:
        return type(self.estimator).__name__

    def fit(self, train: TrainingSet) -> "EstimatorBlend":
        from sklearn.base import is_classifier

        values, y, weights = train.values.astype(float), train.y.astype(float), train.weights.astype(float)
        classifies = is_classifier(self.estimator)
        if classifies and not train.scale.is_classification:
            raise InputError(f"The meta-model {self.name} is a classifier, but the target is a number. Try Ridge().")
        is_joint = classifies and train.scale.is_multiclass
        if is_joint:
            estimators = [self._fit_clone(_side_by_side(values), y.argmax(axis=0), weights)]
        else:
            estimators = [self._fit_clone(x.T, column, weights) for x, column in zip(values, y, strict=True)]
        blend = EstimatorBlend(estimators, is_joint, weights=np.ones(values.shape[1]))
        if train.is_trial:
            return blend
        return EstimatorBlend(estimators, is_joint, _sensitivities(blend, train.folds[-1]))

    def _fit_clone(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Any:
        """None for an output that none of these rows has."""
        from sklearn.base import clone, is_classifier
        from sklearn.dummy import DummyClassifier
        from sklearn.utils.validation import has_fit_parameter

        is_known = ~np.isnan(y)
        if not is_known.any():
            return None
        x, y, weights = x[is_known], y[is_known], weights[is_known]
        estimator = clone(self.estimator)
        if is_classifier(estimator):
            y = y.astype(int)
        if is_classifier(estimator) and np.ptp(y) == 0:  # most classifiers refuse a single class
            return DummyClassifier().fit(x, y)
        parameters = estimator.get_params()
        unseeded = [name for name, value in parameters.items() if name.endswith("random_state") and value is None]
        estimator.set_params(**dict.fromkeys(unseeded, 0))
        if np.ptp(weights) == 0:
            return estimator.fit(x, y)
        last_step, prefix = estimator, ""
        if hasattr(estimator, "steps"):
            step_name, last_step = estimator.steps[-1]
            prefix = f"{step_name}__"
        if not has_fit_parameter(last_step, "sample_weight"):
            raise InputError(
                f"The meta-model {self.name} takes no sample_weight, but the rows have weights. "
                "Give stack() one that does, such as LogisticRegression() or Ridge()."
            )
        return estimator.fit(x, y, **{f"{prefix}sample_weight": weights})


@stored_as("estimator_blend")
@dataclass(frozen=True)
class EstimatorBlend:
    estimators: list[Any]
    is_joint: bool  # one multiclass classifier, rather than an estimator per output
    weights: np.ndarray

    def predict(self, batch: Batch) -> np.ndarray:
        values = batch.values.astype(float)
        if self.is_joint:
            predictions = _class_probabilities(self.estimators[0], _side_by_side(values), len(values)).T
        else:
            pairs = zip(self.estimators, values, strict=True)
            predictions = np.array([_predict_output(estimator, x.T) for estimator, x in pairs])
        if batch.scale.is_classification:
            return normalised(batch, predictions.clip(0, 1))
        return predictions


def normalised(batch: Batch, values: np.ndarray) -> np.ndarray:
    """Multiclass probabilities made to sum to 1. Other values are unchanged."""
    if not batch.scale.is_multiclass:
        return values
    positive = values + MIN_CLASS_PROBABILITY
    return positive / positive.sum(axis=0)


def _side_by_side(values: np.ndarray) -> np.ndarray:
    """From (outputs, models, rows) to (rows, models * outputs)."""
    return values.T.reshape(values.shape[2], -1)


def _predict_output(estimator: Any, x: np.ndarray) -> np.ndarray:
    if estimator is None:
        return x.mean(axis=1)
    if hasattr(estimator, "classes_"):
        return _class_probabilities(estimator, x, n_classes=2)[:, 1]
    return np.ravel(estimator.predict(x))


def _class_probabilities(classifier: Any, x: np.ndarray, n_classes: int) -> np.ndarray:
    """(rows, classes), with 0 for a class that it never saw."""
    from scipy.special import softmax

    if hasattr(classifier, "predict_proba"):
        of_seen_classes = classifier.predict_proba(x)
    elif hasattr(classifier, "decision_function"):
        scores = classifier.decision_function(x)
        if scores.ndim == 1:
            scores = np.column_stack([np.zeros(len(x)), scores])
        of_seen_classes = softmax(scores, axis=1)
    else:
        of_seen_classes = classifier.predict(x)[:, None] == classifier.classes_
    probabilities = np.zeros((len(x), n_classes))
    probabilities[:, classifier.classes_] = of_seen_classes
    return probabilities


def _sensitivities(blend: Blend, batch: Batch) -> np.ndarray:
    """How far the predictions move when each model is replaced by its mean. Never 0, since the estimator reads all."""
    rows = spaced_sample(np.arange(batch.values.shape[2]), SENSITIVITY_ROWS)
    values = batch.values[:, :, rows]

    def predict(values: np.ndarray) -> np.ndarray:
        return blend.predict(Batch(batch.scale, values, lambda: batch.features[rows]))

    unchanged = predict(values)
    sensitivities = np.empty(values.shape[1])
    for model in range(values.shape[1]):
        changed = values.copy()
        changed[:, model] = values[:, model].mean(axis=1, keepdims=True)
        sensitivities[model] = np.abs(predict(changed) - unchanged).mean()
    return sensitivities + np.finfo(float).eps
