"""Out-of-fold permutation importance, and the columns that a model can do without.

Shuffled rows go through a fold's model as new rows would, so every automatic feature is made anew from them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from foldstack.core.files import read_record_or_empty
from foldstack.evaluation.paired import SIGNIFICANT_ERRORS, PairedTest, loss_metric
from foldstack.evaluation.retraining import fit_folds, run_jobs, was_trained_here
from foldstack.features.dataset import Dataset
from foldstack.features.views import View
from foldstack.models import as_model
from foldstack.parallel.jobs import WorkerContext
from foldstack.stacking.inputs import spaced_sample
from foldstack.store.records import IMPORTANCES_FILE, RunRecord
from foldstack.training.cv import refit_share
from foldstack.training.fit import predict_saved
from foldstack.training.fold_jobs import FoldJob
from foldstack.training.spec import TrainSpec
from foldstack.training.trainer import Trainer

T = TypeVar("T")
Columns = tuple[str, ...]  # that are shuffled together

MIN_ROWS, MAX_ROWS = 4000, 50_000  # that are scored
MAX_CELLS = 1_000_000  # of those rows, so that a wide table gets fewer
MAX_REPEATS, MAX_REPEATED_ROWS = 5, 8000  # a small table is shuffled several times
BATCH_ROWS, BATCH_CELLS = 200_000, 10_000_000  # that are predicted at once
MAX_UNSCREENED = 60  # more columns are first shuffled in this many groups, and singly only if their group matters
MAX_DROP_TRIALS = 16  # sets of columns that are tried; one that does harm is halved
# Two rows that agree by chance in a column count twice, since each is scored once and trained on in the other's fold.
CHANCE_FACTOR = math.sqrt(2)
HARMLESS_ERRORS = 1  # a set of columns is harmless if shuffling it costs no more than so many standard errors


@dataclass(frozen=True)
class Importance:
    """How much worse the score gets when a column is shuffled."""

    value: float
    standard_error: float

    @property
    def is_useful(self) -> bool:
        return self.value > SIGNIFICANT_ERRORS * self.standard_error

    @property
    def is_harmless(self) -> bool:
        return math.isfinite(self.standard_error) and self.value <= HARMLESS_ERRORS * self.standard_error


@dataclass(frozen=True)
class Sample:
    """The held-out rows that are scored."""

    rows: np.ndarray  # their positions in the dataset
    frame: pd.DataFrame  # with the competitor's features
    as_read: pd.DataFrame | None  # for a forecast, whose rows keep their series, time and lags


class PermutationImportance:
    """For one current result, whose specification is `spec`."""

    def __init__(self, trainer: Trainer, spec: TrainSpec, record: RunRecord) -> None:
        self._trainer, self._spec, self._record = trainer, spec, record
        competition, folds = trainer.competition, trainer.folds
        trainer.start(spec, side_by_side=1)
        self._models = self._fold_models()
        frame = trainer.datasets.get(replace(spec, model=as_model(spec.model, View.RAW))).data.frame
        assert frame is not None
        affordable = int(np.clip(MAX_CELLS // max(1, frame.shape[1]), MIN_ROWS, MAX_ROWS))
        self.rows = spaced_sample(np.flatnonzero(folds.scored), affordable)
        # Accuracy and its like move in steps, and would hide a weak column among random ones.
        self.metric = competition.metric if competition.metric.is_smooth else loss_metric(competition)
        as_read = None if folds.forecast is None else competition.train.iloc[self.rows]
        self._sample = Sample(self.rows, frame.iloc[self.rows], as_read)
        self._test = PairedTest(replace(competition, metric=self.metric), folds, self.rows)
        # Across the folds, since a group's or a period's own column may hardly vary within one.
        rng = np.random.default_rng(competition.settings.seed)
        repeats = min(MAX_REPEATS, max(1, min(affordable, MAX_REPEATED_ROWS) // len(self.rows)))
        self._shuffles = np.array([rng.permutation(len(self.rows)) for _ in range(repeats)])
        self._unshuffled = self._test.scored(self._for_all_rows(self._predict([()], self._shuffles[:1])[0, 0]))

    def by_column(self) -> dict[str, Importance]:
        """The useful ones first, and then by importance."""
        folder = self._trainer.competition.folder
        guesses = read_record_or_empty(folder.oof / self._spec.name / IMPORTANCES_FILE).get("importances", {})
        columns = sorted(self._sample.frame, key=lambda column: -guesses.get(column, 0))
        found: dict[str, Importance] = {}
        if len(columns) > 2 * MAX_UNSCREENED:
            size = math.ceil(len(columns) / MAX_UNSCREENED)
            groups = [tuple(columns[start : start + size]) for start in range(0, len(columns), size)]
            for group, together in zip(groups, self._measure(groups), strict=True):
                if together.is_harmless:
                    found |= dict.fromkeys(group, replace(together, value=together.value / len(group)))
        singles = [column for column in columns if column not in found]
        found |= zip(singles, self._measure([(column,) for column in singles]), strict=True)
        return dict(sorted(found.items(), key=lambda item: (not item[1].is_useful, -item[1].value)))

    def safe_to_drop(self, importances: dict[str, Importance]) -> list[str]:
        """As many of the harmless columns as are still harmless together, which two copies of a useful one are not."""
        folds = self._trainer.folds
        least_first = list(importances)[:0:-1]  # a model needs one column
        candidates = [column for column in least_first if importances[column].is_harmless and column != folds.column]
        dropped: list[str] = []
        waiting = [candidates] if candidates else []
        for _ in range(MAX_DROP_TRIALS):
            if not waiting:
                break
            more = waiting.pop()
            if self._measure([(*dropped, *more)])[0].is_harmless:
                dropped += more
            elif len(more) > 1:
                waiting += [more[len(more) // 2 :], more[: len(more) // 2]]
        return [column for column in self._sample.frame if column in dropped]

    def _measure(self, sets: list[Columns]) -> list[Importance]:
        measured = []
        for by_shuffle in self._predict(sets, self._shuffles) if sets else ():
            shuffled = [self._test.scored(self._for_all_rows(predictions)) for predictions in by_shuffle]
            harm = self.metric.sign * (self._unshuffled.score - float(np.mean([each.score for each in shuffled])))
            error = self._test.standard_error([self._unshuffled] * len(shuffled), shuffled)
            measured.append(Importance(harm, CHANCE_FACTOR * error))
        return measured

    def _for_all_rows(self, predictions: np.ndarray) -> np.ndarray:
        spread = np.empty((len(self._trainer.folds.labels), predictions.shape[1]))
        spread[self.rows] = predictions
        return spread

    def _predict(self, sets: list[Columns], shuffles: np.ndarray) -> np.ndarray:
        """(sets, shuffles, rows, outputs)."""
        trainer, spec = self._trainer, self._spec
        jobs, generators = trainer.fold_jobs(spec), trainer.datasets.shared.generators(spec.generators)
        labels = trainer.folds.labels[self.rows]
        fold_jobs, places = [], []
        for fold in np.unique(labels):
            own = np.flatnonzero(labels == fold)
            arguments = self._models[fold], generators, self._sample, own, shuffles[:, own], sets
            fold_jobs.append(FoldJob(replace(jobs.template, function=predict_shuffled, args=arguments)))
            places.append(own)
        by_fold = run_jobs(trainer, spec, jobs.run(fold_jobs))
        return np.concatenate(by_fold, axis=2)[:, :, np.argsort(np.concatenate(places))]

    def _fold_models(self) -> list[bytes]:
        """The saved ones if they will do. With refit=True there are none, and copied ones may not be unpickled."""
        trainer, spec, record = self._trainer, self._spec, self._record
        folder = trainer.competition.folder
        paths = [folder.oof / spec.name / name for name in record.model_files]
        paths = paths[:-1] if refit_share(spec, trainer.folds) else paths
        has_fold_models = len(paths) == trainer.folds.count
        has_same_features = trainer.datasets.get(spec).data.key == record.features_key
        is_whole = all(path.exists() for path in paths)
        if has_fold_models and has_same_features and is_whole and was_trained_here(folder, folder.oof / spec.name):
            return [path.read_bytes() for path in paths]
        return fit_folds(trainer, spec).models


class _Uncached(WorkerContext):
    def cached(self, key: str, compute: Callable[[], T]) -> T:
        """No other job will ask for the features of these rows."""
        return compute()


def predict_shuffled(
    context: WorkerContext,
    data: Dataset,
    model: bytes,
    generators: tuple[Any, ...],
    sample: Sample,
    own: np.ndarray,
    donors: np.ndarray,
    sets: list[Columns],
) -> np.ndarray:
    """One fold's predictions, (sets, shuffles, rows, outputs), with each set of columns taken from other rows.

    Args:
        context: The worker's.
        data: The dataset that the model was fitted on.
        model: The fold's saved model.
        generators: The competitor's.
        sample: The rows of all the folds.
        own: The positions in the sample of this fold's rows.
        donors: For each shuffle, the position in the sample that each of those takes its values from.
        sets: The columns to shuffle.
    """
    frame, kept, moved = sample.frame, np.tile(own, len(donors)), donors.ravel()
    batch_size = max(1, min(BATCH_ROWS, BATCH_CELLS // max(1, frame.shape[1])) // len(kept))
    predictions = []
    for start in range(0, len(sets), batch_size):
        batch = sets[start : start + batch_size]
        columns = {
            name: values.array.take(np.concatenate([moved if name in each else kept for each in batch]))
            for name, values in frame.items()
        }
        unmoved = np.tile(kept, len(batch))
        as_read = None if sample.as_read is None else sample.as_read.iloc[unmoved].reset_index(drop=True)
        shuffled = replace(data, parents=None).with_new_rows(pd.DataFrame(columns, copy=False), data.key, as_read)
        if data.parents is not None:  # other models' predictions stay with their rows
            values = np.vstack([data.parents.values, data.parents.values[sample.rows[unmoved]]])
            shuffled = replace(shuffled, parents=replace(data.parents, values=values))
        predictions.append(predict_saved(_Uncached(**vars(context)), shuffled, model, generators))
    return data.transform.inverse(np.concatenate(predictions)).reshape(len(sets), *donors.shape, -1)
