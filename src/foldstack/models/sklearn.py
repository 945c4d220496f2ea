"""scikit-learn's families, each picking its classifier or regressor to suit the task."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import islice
from typing import Any, ClassVar, Self

import numpy as np

from foldstack.core.serialization import stored_as
from foldstack.features.baselines import AUTO_BASELINE
from foldstack.features.views import View
from foldstack.metrics.losses import Loss
from foldstack.models.base import (
    DEFAULT,
    EarlyStopping,
    FitContext,
    FitResult,
    Fitted,
    FoldSize,
    Model,
    given_arguments,
    probabilities,
    require_at_most,
)
from foldstack.models.input_columns import without_columns
from foldstack.models.wrappers import fit_estimator, unweighted_note

MAX_LEAVES = 15_000  # per tree of a forest, or the saved trees would fill the disk
LOGITS_PER_MARGIN = 1.7  # a fixed link from an SVM's margins: calibrating them is the stack's job


class SklearnFamily(Model):
    module: ClassVar[str]  # within sklearn
    classifier: ClassVar[str]
    regressor: ClassVar[str]
    baseline = AUTO_BASELINE

    @property
    def standardises_target(self) -> bool:  # type: ignore[override]
        """Unless a parameter is in the target's units, or needs its sign."""
        has_log_link = self.parameters.get("criterion", self.parameters.get("loss")) in ("poisson", "gamma")
        return not (has_log_link or self.parameters.get("ccp_alpha") or self.parameters.get("min_impurity_decrease"))

    def fit(self, context: FitContext) -> FitResult:
        return self.fit_built(self.build(context), context)

    def build(self, context: FitContext, **defaults: Any) -> Any:
        """The unfitted estimator."""
        name = self.classifier if context.n_classes else self.regressor
        estimator = getattr(import_module(f"sklearn.{self.module}"), name)()
        offered = {"random_state": context.seed_from(self.parameters.get("random_state")), "n_jobs": context.threads}
        fixed = {name: value for name, value in offered.items() if name in estimator.get_params()}
        return estimator.set_params(**defaults | self.parameters | fixed)

    def fit_built(self, estimator: Any, context: FitContext) -> FitResult:
        """Fit it in place, with any monotone constraints carried over to the columns of the view."""
        if self.parameters.get("monotonic_cst") is not None:
            estimator.monotonic_cst, ignored = context.columns.monotone(estimator.monotonic_cst, "monotonic_cst")
            context = replace(context, train=replace(context.train, x=without_columns(context.train.x, ignored)))
        return fit_estimator(estimator, context)


class Forest(SklearnFamily):
    module = "ensemble"

    def __init__(
        self,
        view: View | str | None = None,
        *,
        n_estimators: int = DEFAULT,
        max_features: float | str | None = DEFAULT,
        min_samples_leaf: float = DEFAULT,
        max_depth: int | None = DEFAULT,
        **parameters: Any,
    ) -> None:
        """
        Args:
            view: The form of the features; `View.ENCODED` by default.
            n_estimators: The number of trees.
            max_features: The columns that a split sees.
            min_samples_leaf: The fewest rows in a leaf. It is raised to a 15,000th of the rows.
            max_depth: The greatest depth of a tree.
            **parameters: Any other parameter of scikit-learn's forest.
        """
        super().__init__(**given_arguments(locals()))

    def check(self, size: FoldSize) -> None:
        require_at_most(size.rows * max(1, size.outputs / 10), 600_000, "rows (fewer with many classes)")

    def fit(self, context: FitContext) -> FitResult:
        forest = self.build(context)
        if isinstance(forest.min_samples_leaf, int):
            forest.min_samples_leaf = max(forest.min_samples_leaf, len(context.train.y) // MAX_LEAVES)
        result = self.fit_built(forest, context)
        forest.n_jobs = 1  # threads would add up the trees' predictions in no fixed order
        return result

    def space(self, trial: Any) -> dict[str, Any]:
        return {
            "max_features": trial.suggest_float("max_features", 0.1, 0.7, step=0.05),
            "min_samples_leaf": trial.suggest_int("min_samples_leaf", 1, 10, log=True),
        }


class ExtraTrees(Forest):
    """scikit-learn's extremely randomised trees."""

    classifier, regressor = "ExtraTreesClassifier", "ExtraTreesRegressor"


class RandomForest(Forest):
    """scikit-learn's random forest."""

    classifier, regressor = "RandomForestClassifier", "RandomForestRegressor"


class KNN(SklearnFamily):
    """k-nearest neighbours.

    Args:
        view: The form of the features; `View.SCALED` by default.
        n_neighbors: How many neighbours vote.
        weights: "uniform" or "distance".
        **parameters: Any other parameter of `KNeighborsClassifier` or `KNeighborsRegressor`.
    """

    view = View.SCALED
    module, classifier, regressor = "neighbors", "KNeighborsClassifier", "KNeighborsRegressor"

    def __init__(
        self, view: View | str | None = None, *, n_neighbors: int = DEFAULT, weights: str = DEFAULT, **parameters: Any
    ) -> None:
        super().__init__(**given_arguments(locals()))

    def check(self, size: FoldSize) -> None:
        require_at_most(size.rows * size.predicted_rows, 1e10, "pairs of rows")

    def notes(self, is_weighted: bool) -> list[str]:
        return [unweighted_note("k-nearest neighbours")] if is_weighted else []

    def fit(self, context: FitContext) -> FitResult:
        neighbours = self.build(context, algorithm="brute")
        neighbours.n_neighbors = min(neighbours.n_neighbors, len(context.train.y))
        return fit_estimator(neighbours, context)

    def space(self, trial: Any) -> dict[str, Any]:
        return {"n_neighbors": trial.suggest_int("n_neighbors", 3, 100, log=True)}


class SVM(SklearnFamily):
    """A support vector machine. For regression, `C` and `epsilon` are in standard deviations of the target.

    Args:
        view: The form of the features; `View.SCALED` by default.
        C: The inverse of the regularisation strength.
        kernel: Such as "rbf" or "linear".
        gamma: The kernel's coefficient, or "scale".
        **parameters: Any other parameter of `SVC` or `SVR`.
    """

    view = View.SCALED
    module, classifier, regressor = "svm", "SVC", "SVR"

    def __init__(
        self,
        view: View | str | None = None,
        *,
        C: float = DEFAULT,
        kernel: str = DEFAULT,
        gamma: float | str = DEFAULT,
        **parameters: Any,
    ) -> None:
        super().__init__(**given_arguments(locals()))

    def check(self, size: FoldSize) -> None:
        require_at_most(size.rows, 15_000, "rows")
        require_at_most(size.outputs, 30, "classes")

    def fit(self, context: FitContext) -> FitResult:
        svm = self.build(context)
        result = fit_estimator(svm, context)
        return result if self.parameters.get("probability") is True else FitResult(FittedSVM(svm, context.n_classes))

    def space(self, trial: Any) -> dict[str, Any]:
        return {
            "C": trial.suggest_float("C", 0.2, 20, log=True),
            "gamma": trial.suggest_float("gamma", 0.001, 0.1, log=True),
        }


@stored_as("svm")
@dataclass(frozen=True)
class FittedSVM(Fitted):
    estimator: Any
    n_classes: int

    def predict(self, x: Any) -> np.ndarray:
        if self.n_classes:
            return probabilities(LOGITS_PER_MARGIN * self.estimator.decision_function(x), self.n_classes)
        return np.asarray(self.estimator.predict(x))


class GradientBoosting(SklearnFamily):
    """scikit-learn's histogram gradient boosting, with our early stopping: its own splits across groups and time.

    Args:
        view: The form of the features; `View.ENCODED` by default.
        learning_rate: The shrinkage of each tree.
        max_iter: An upper limit on the rounds.
        max_leaf_nodes: The most leaves in a tree.
        max_features: The share of columns that a split sees.
        **parameters: Any other parameter of `HistGradientBoostingClassifier` or its regressor.
    """

    module, classifier, regressor = "ensemble", "HistGradientBoostingClassifier", "HistGradientBoostingRegressor"
    iterative = True

    def __init__(
        self,
        view: View | str | None = None,
        *,
        learning_rate: float = DEFAULT,
        max_iter: int = DEFAULT,
        max_leaf_nodes: int | None = DEFAULT,
        max_features: float = DEFAULT,
        **parameters: Any,
    ) -> None:
        super().__init__(**given_arguments(locals()))

    def check(self, size: FoldSize) -> None:
        require_at_most(size.rows * size.outputs, 2e6, "rows times classes")

    def fit(self, context: FitContext) -> FitResult:
        booster = self.build(context, **self._loss_parameters(context))
        booster.set_params(early_stopping=False, max_iter=context.iterations or booster.max_iter)
        named = self.parameters.get("categorical_features")
        if named is not None and not isinstance(named, str):
            references = np.flatnonzero(named) if np.asarray(named).dtype == bool else named
            booster.categorical_features = context.columns.positions(references, "categorical_features") or None
        if isinstance(booster.interaction_cst, list | tuple):
            booster.interaction_cst = context.columns.groups(booster.interaction_cst, "interaction_cst")
        train = context.train
        is_blank = np.isnan(train.x).all(axis=0)
        if is_blank.any():  # which scikit-learn cannot bin
            train = replace(train, x=np.where(is_blank, 0, train.x))
        self.fit_built(booster, replace(context, train=train))

        fitted = FittedGradientBoosting(booster, context.n_classes)
        stopping = EarlyStopping(context, obey_deadline=False)
        stages = fitted.staged_predict(context.valid.x) if context.valid else iter(())
        for _ in range(booster.n_iter_):
            stopping.should_stop(context.validation_loss(lambda _: next(stages)))
        return FitResult(fitted, stopping)

    def _loss_parameters(self, context: FitContext) -> dict[str, Any]:
        if context.loss is Loss.QUANTILE:
            return {"loss": "quantile", "quantile": context.quantile}
        return {"loss": "absolute_error"} if context.loss is Loss.ABSOLUTE else {}

    def space(self, trial: Any) -> dict[str, Any]:
        return {
            "max_leaf_nodes": trial.suggest_int("max_leaf_nodes", 6, 64, log=True),
            "min_samples_leaf": trial.suggest_int("min_samples_leaf", 5, 100, log=True),
            "max_features": trial.suggest_float("max_features", 0.2, 0.8, step=0.1),
        }


@stored_as("gradient_boosting")
@dataclass(frozen=True)
class FittedGradientBoosting(Fitted):
    estimator: Any
    n_classes: int
    rounds: int = 0  # to predict with; 0 for all

    def staged_predict(self, x: Any) -> Iterator[np.ndarray]:
        stages = self.estimator.staged_predict_proba(x) if self.n_classes else self.estimator.staged_predict(x)
        return (stage[:, 1] if self.n_classes == 2 else stage for stage in stages)

    def truncated(self, iterations: int) -> Self:
        return replace(self, rounds=iterations)

    def predict(self, x: Any) -> np.ndarray:
        rounds = self.rounds or self.estimator.n_iter_
        return next(islice(self.staged_predict(x), rounds - 1, None))


class Tree(SklearnFamily):
    """One decision tree.

    Args:
        view: The form of the features; `View.ENCODED` by default.
        max_depth: The greatest depth.
        min_samples_leaf: The fewest rows in a leaf.
        **parameters: Any other parameter of `DecisionTreeClassifier` or its regressor.
    """

    module, classifier, regressor = "tree", "DecisionTreeClassifier", "DecisionTreeRegressor"

    def __init__(
        self,
        view: View | str | None = None,
        *,
        max_depth: int | None = DEFAULT,
        min_samples_leaf: float = DEFAULT,
        **parameters: Any,
    ) -> None:
        super().__init__(**given_arguments(locals()))

    def check(self, size: FoldSize) -> None:
        require_at_most(size.rows * size.columns, 1e8, "cells")

    def space(self, trial: Any) -> dict[str, Any]:
        return {
            "max_depth": trial.suggest_int("max_depth", 3, 14),
            "min_samples_leaf": trial.suggest_int("min_samples_leaf", 2, 100, log=True),
        }


class AdaBoost(SklearnFamily):
    """AdaBoost on decision trees.

    Args:
        view: The form of the features; `View.SCALED` by default, since AdaBoost takes no blanks.
        n_estimators: The number of trees.
        learning_rate: The shrinkage of each tree.
        max_depth: The greatest depth of a tree.
        max_features: The columns that a split sees.
        **parameters: Any other parameter of `AdaBoostClassifier` or its regressor.
    """

    view = View.SCALED
    module, classifier, regressor = "ensemble", "AdaBoostClassifier", "AdaBoostRegressor"

    def __init__(
        self,
        view: View | str | None = None,
        *,
        n_estimators: int = DEFAULT,
        learning_rate: float = DEFAULT,
        max_depth: int | None = DEFAULT,
        max_features: float | str | None = DEFAULT,
        **parameters: Any,
    ) -> None:
        super().__init__(**given_arguments(locals()))

    def check(self, size: FoldSize) -> None:
        require_at_most(size.rows * size.columns, 1e7, "cells")

    def fit(self, context: FitContext) -> FitResult:
        of_trees = {name: value for name, value in self.parameters.items() if name in ("max_depth", "max_features")}
        own = {name: value for name, value in self.parameters.items() if name not in of_trees}
        tree = Tree(**of_trees).build(context)
        return fit_estimator(AdaBoost(**own).build(context, estimator=tree), context)

    def space(self, trial: Any) -> dict[str, Any]:
        return {
            "max_depth": trial.suggest_int("max_depth", 1, 6),
            "learning_rate": trial.suggest_float("learning_rate", 0.03, 1, log=True),
        }
