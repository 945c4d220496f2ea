"""scikit-learn's families, each picking its classifier or regressor to suit the task."""

from dataclasses import dataclass, replace
from importlib import import_module
from itertools import islice
from typing import Any, ClassVar, Self

import numpy as np

from foldstack.features.views import View
from foldstack.metrics.losses import Loss
from foldstack.models.base import FitContext, Fitted, FoldSize, Model, require_at_most
from foldstack.models.links import chances
from foldstack.models.wrappers import fit_estimator


class Classic(Model):
    home: ClassVar[str]
    classifier: ClassVar[str]
    regressor: ClassVar[str]

    def fit(self, lesson: FitContext) -> Fitted:
        return fit_estimator(self.build(lesson), lesson)

    def build(self, lesson: FitContext, **overrides: Any) -> Any:
        estimator = getattr(
            import_module(f"sklearn.{self.home}"), self.classifier if lesson.classes else self.regressor
        )()
        ours = {"random_state": lesson.seed, "n_jobs": lesson.threads}
        ours = {name: value for name, value in ours.items() if name in estimator.get_params()}
        return estimator.set_params(**ours | self.parameters | overrides)


class Forest(Classic):
    home = "ensemble"
    split_seconds: ClassVar[float]  # per row, column and level of a tree

    def check(self, size: FoldSize) -> None:
        require_at_most(size.rows * max(1, size.outputs / 10), 600_000, "rows (fewer with many classes)")

    def fit(self, lesson: FitContext) -> Fitted:
        # Leaves grow with the data, or the kept trees would fill the disk.
        smallest = self.parameters.get("min_samples_leaf", 1)
        leaf = max(smallest, len(lesson.train.y) // 15_000) if isinstance(smallest, int) else smallest
        fitted = fit_estimator(self.build(lesson, min_samples_leaf=leaf), lesson)
        fitted.estimator.n_jobs = 1  # threads would add up the trees in no fixed order
        return fitted

    def seconds(self, size: FoldSize) -> float:
        share = self.parameters.get("max_features", "sqrt")
        columns = size.columns * share if isinstance(share, float) else size.columns**0.5
        per_tree = (size.rows * (columns + 2) * self.split_seconds + 1e-8 * size.asked) * np.log2(size.rows + 1)
        return float(self.parameters.get("n_estimators", 100) * (8e-4 + per_tree))

    def memory(self, size: FoldSize) -> float:
        nodes = self.parameters.get("n_estimators", 100) * min(size.rows, 20_000)
        return float(super().memory(size) + 3 * nodes * (64 + 8 * size.outputs))

    def with_effort(self, effort: float) -> Self:
        trees = self.parameters.get("n_estimators", 100)
        return self.changed(n_estimators=int(np.clip(trees * effort, min(trees, 30), max(trees, 300))))

    def space(self, trial: Any) -> dict[str, Any]:
        return {
            "max_features": trial.suggest_float("max_features", 0.1, 0.7, step=0.05),
            "min_samples_leaf": trial.suggest_int("min_samples_leaf", 1, 10, log=True),
        }


class ExtraTrees(Forest):
    classifier, regressor = "ExtraTreesClassifier", "ExtraTreesRegressor"
    promise = 4
    split_seconds = 7e-9


class RandomForest(Forest):
    classifier, regressor = "RandomForestClassifier", "RandomForestRegressor"
    promise = 1.5
    split_seconds = 2.2e-8


class KNN(Classic):
    view = View.SCALED
    home, classifier, regressor = "neighbors", "KNeighborsClassifier", "KNeighborsRegressor"
    varies_with_seed = False
    promise = 1.2

    def check(self, size: FoldSize) -> None:
        require_at_most(size.rows * size.asked, 1e10, "pairs of rows")

    def fit(self, lesson: FitContext) -> Fitted:
        count = min(self.parameters.get("n_neighbors", 5), len(lesson.train.y))
        return fit_estimator(self.build(lesson, n_neighbors=count, algorithm="brute"), lesson)

    def seconds(self, size: FoldSize) -> float:
        return 0.05 + size.rows * size.asked * (2e-9 + 6e-11 * size.columns)

    def space(self, trial: Any) -> dict[str, Any]:
        return {"n_neighbors": trial.suggest_int("n_neighbors", 3, 100, log=True)}


class SVM(Classic):
    view = View.SCALED
    home, classifier, regressor = "svm", "SVC", "SVR"
    varies_with_seed = False
    promise = 2.5

    def check(self, size: FoldSize) -> None:
        require_at_most(size.rows, 15_000, "rows")
        require_at_most(size.outputs, 30, "classes")

    def fit(self, lesson: FitContext) -> Fitted:
        """Values are standardised, since C and epsilon are in the target's units."""
        train = lesson.train
        centre, spread = (0.0, 1.0) if lesson.classes else (train.y.mean(), train.y.std())
        standard = replace(lesson, train=replace(train, y=(train.y - centre) / spread))
        return _SVMFit(fit_estimator(self.build(lesson), standard).estimator, lesson.classes, centre, spread)

    def seconds(self, size: FoldSize) -> float:
        return 0.02 + size.rows * (size.rows + size.asked) * (2e-8 + 3e-10 * size.columns)

    def space(self, trial: Any) -> dict[str, Any]:
        return {
            "C": trial.suggest_float("C", 0.2, 20, log=True),
            "gamma": trial.suggest_float("gamma", 0.001, 0.1, log=True),
        }


@dataclass
class _SVMFit(Fitted):
    machine: Any
    classes: int
    centre: float
    spread: float

    def predict(self, x: Any) -> np.ndarray:
        """Margins through a fixed link: calibrating them is the stack's job."""
        if self.classes:
            return chances(1.7 * self.machine.decision_function(x), self.classes)
        return np.asarray(self.machine.predict(x) * self.spread + self.centre)


class GradientBoosting(Classic):
    """The histogram kind. Its own early stopping would split rows at random, across groups and time."""

    home, classifier, regressor = "ensemble", "HistGradientBoostingClassifier", "HistGradientBoostingRegressor"
    learns_in_steps = True
    promise = 0.8

    def check(self, size: FoldSize) -> None:
        require_at_most(size.rows * size.outputs, 2e6, "rows times classes")

    def fit(self, lesson: FitContext) -> Fitted:
        absolute = {"loss": "absolute_error"} if lesson.loss is Loss.ABSOLUTE else {}
        booster = self.build(lesson, early_stopping=False, **absolute)
        booster.max_iter = lesson.steps or booster.max_iter
        lesson.stop_at = np.inf  # every round is fitted before any is judged, so a cut would save nothing
        if (is_blank := np.isnan(lesson.train.x).all(axis=0)).any():  # which scikit-learn cannot bin
            lesson.train = replace(lesson.train, x=np.where(is_blank, 0, lesson.train.x))
        fitted = _StagedFit(fit_estimator(booster, lesson).estimator, lesson.classes)
        stages = fitted.stages(lesson.watch.x) if lesson.watch else None
        for _ in range(booster.n_iter_):
            if lesson.enough(lesson.watched_loss(lambda _: next(stages)) if stages else None, patience=np.inf):
                break
        return fitted

    def seconds(self, size: FoldSize) -> float:
        return float(self.parameters.get("max_iter", 100) * size.outputs * (2e-3 + 6e-9 * size.rows * size.columns))

    def space(self, trial: Any) -> dict[str, Any]:
        return {
            "max_leaf_nodes": trial.suggest_int("max_leaf_nodes", 6, 64, log=True),
            "min_samples_leaf": trial.suggest_int("min_samples_leaf", 5, 100, log=True),
            "max_features": trial.suggest_float("max_features", 0.2, 0.8, step=0.1),
        }


@dataclass
class _StagedFit(Fitted):
    booster: Any
    classes: int
    rounds: int = 0

    def stages(self, x: Any) -> Any:
        stages = self.booster.staged_predict_proba(x) if self.classes else self.booster.staged_predict(x)
        return (stage[:, 1] if self.classes == 2 else stage for stage in stages)

    def keep(self, steps: int) -> None:
        self.rounds = steps

    def predict(self, x: Any) -> np.ndarray:
        return np.asarray(next(islice(self.stages(x), (self.rounds or self.booster.n_iter_) - 1, None)))


class Tree(Classic):
    home, classifier, regressor = "tree", "DecisionTreeClassifier", "DecisionTreeRegressor"
    varies_with_seed = False
    promise = 0.1

    def check(self, size: FoldSize) -> None:
        require_at_most(size.rows * size.columns, 1e8, "cells")

    def seconds(self, size: FoldSize) -> float:
        return 0.01 + 4e-7 * size.rows * size.columns

    def space(self, trial: Any) -> dict[str, Any]:
        return {
            "max_depth": trial.suggest_int("max_depth", 3, 14),
            "min_samples_leaf": trial.suggest_int("min_samples_leaf", 2, 100, log=True),
        }


class AdaBoost(Classic):
    """`max_depth` and `max_features` go to its trees."""

    view = View.SCALED  # it takes no blanks
    home, classifier, regressor = "ensemble", "AdaBoostClassifier", "AdaBoostRegressor"
    promise = 0.2

    def check(self, size: FoldSize) -> None:
        require_at_most(size.rows * size.columns, 1e7, "cells")

    def fit(self, lesson: FitContext) -> Fitted:
        of_trees = {name: value for name, value in self.parameters.items() if name in ("max_depth", "max_features")}
        own = {name: value for name, value in self.parameters.items() if name not in of_trees}
        return fit_estimator(AdaBoost(**own).build(lesson, estimator=Tree(**of_trees).build(lesson)), lesson)

    def seconds(self, size: FoldSize) -> float:
        return float(self.parameters.get("n_estimators", 50) * (2e-3 + 4e-8 * size.rows * size.columns))

    def space(self, trial: Any) -> dict[str, Any]:
        return {
            "max_depth": trial.suggest_int("max_depth", 1, 6),
            "learning_rate": trial.suggest_float("learning_rate", 0.03, 1, log=True),
        }
