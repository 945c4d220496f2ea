"""Competitions of every task, with simulated models whose errors are partly independent."""

import numpy as np
import pandas as pd

from foldstack import load_competition
from foldstack.folds.fold_file import ensure_folds
from foldstack.stacking.submit import StackOptions, fit_and_submit
from foldstack.store.predictions import write_predictions
from foldstack.store.results import current_results

CLASSES = np.array(["ant", "bee", "cat", "dog"])


def sigmoid(scores):
    return 1 / (1 + np.exp(-scores))


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)


def _draw(probabilities, rng):
    return (probabilities.cumsum(axis=1) < rng.random((len(probabilities), 1))).sum(axis=1, keepdims=True)


# Outputs, the link from the hidden signal to predictions, and the targets given those.
TASKS = {
    "binary": (1, sigmoid, lambda p, rng: rng.binomial(1, p)),
    "multiclass": (4, softmax, lambda p, rng: CLASSES[_draw(p, rng)]),
    "multilabel": (3, sigmoid, lambda p, rng: rng.binomial(1, p)),
    "ordinal": (1, lambda s: 5 + s / 2, lambda v, rng: rng.normal(v, 0.4).round().clip(3, 7).astype(int)),
    "regression": (1, lambda s: 1000 + 30 * s, lambda v, rng: v + 10 * rng.standard_t(3, v.shape)),
    "skewed": (1, lambda s: np.exp(6 + s), lambda v, rng: v * rng.lognormal(0, 0.3, v.shape)),
    "multitarget": (2, lambda s: s * [1, 5], lambda v, rng: rng.normal(v, [0.4, 2])),
}


class Simulation:
    def __init__(
        self, contest, task="binary", metric="auc", rows=1500, hidden=1000, columns=None, unit=None, offset=0, **options
    ):
        self.rng, self.rows, self.folder = np.random.default_rng(0), rows, contest.folder
        outputs, self.link, draw = TASKS[task]
        self.signal = self.rng.normal(0, 1.5, (rows + hidden, outputs))
        targets = draw(self.link(self.signal), self.rng)
        if unit is not None:
            targets = targets * unit + offset
        names = ["y"] if targets.shape[1] == 1 else [f"y{n}" for n in range(outputs)]
        self.table = pd.DataFrame(
            {"id": range(len(targets)), "x": self.rng.normal(size=len(targets))} | (columns or {})
        )
        self.table[names] = targets
        self.train, self.test = self.table[:rows], self.table[rows:]
        sample = self.test[["id"]].assign(**self.train[names].iloc[0])
        if task == "multiclass" and metric == "logloss":
            sample = self.test[["id"]].assign(**dict.fromkeys(CLASSES, 0.25))
        contest.write(self.train, self.test.drop(columns=names), sample)
        self.competition = load_competition(self.folder, metric=metric, **options)
        self.folds = ensure_folds(self.competition)
        self.hidden_y = CLASSES.searchsorted(targets[rows:]) if task == "multiclass" else targets[rows:]

    def model(self, noise=1.0):
        return self.link(self.signal + self.rng.normal(0, noise, self.signal.shape))

    def save(self, name, predictions):
        write_predictions(self.folder / "oof" / name, self.competition, *np.split(predictions, [self.rows]))
        return predictions

    def save_models(self, noises=(0.8, 1.0, 1.2, 3.0)):
        return [self.save(f"m{number}", self.model(noise)) for number, noise in enumerate(noises)]

    def stack(self, space=None, **options):
        """Without the script and the report, which take longer than the stack."""
        competition = load_competition(self.folder)
        results = current_results(competition, self.folds)
        return fit_and_submit(competition, self.folds, results, StackOptions(space, **options)).to_dict()

    def submission(self):
        return pd.read_csv(self.folder / "submissions/submission.csv")

    def hidden_error(self, predictions):
        metric = self.competition.metric
        score = metric.score(self.competition.target, self.hidden_y.astype(float), predictions[-len(self.test) :])
        return 1 - score if metric.greater_is_better else score
