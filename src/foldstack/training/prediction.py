"""Applying saved fold models to new rows."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition, values_digest
from foldstack.competition.ids import positions
from foldstack.competition.loading import read_new_rows
from foldstack.core import serialization
from foldstack.core.errors import InputError
from foldstack.core.files import digest
from foldstack.features.alignment import align_with_training
from foldstack.features.dataset import Dataset
from foldstack.folds.fold_file import ensure_folds
from foldstack.io.raw_table import RawTable, row_numbers
from foldstack.io.schema import Schema
from foldstack.parallel.jobs import Job
from foldstack.parallel.scheduler import Batches, JobGroup, Scheduler
from foldstack.store.migration import fitted_state
from foldstack.store.predictions import read_one
from foldstack.store.results import Result, shared_inputs
from foldstack.training.cv import mean_prediction
from foldstack.training.datasets import (
    Datasets,
    SharedFeatures,
    dataset_path,
    feature_frame,
    prediction_columns,
    with_own_extra_rows,
)
from foldstack.training.fit import predict_saved
from foldstack.training.saved_models import SavedModel, spec_for_predicting
from foldstack.training.spec import TrainSpec

MEMORY_PER_BYTE = 6  # of a job's saved model and its dataset
REBUILT_TOLERANCE = 1e-4  # of the spread of the saved predictions


@dataclass(frozen=True)
class NewRows:
    """Rows to predict, and their place among the rows that the competitor's functions saw in training."""

    ids: pd.Index
    rows: pd.DataFrame
    places_in_test: np.ndarray  # -1 for a row that is not in test

    @classmethod
    def read(cls, competition: Competition, path: Path, schema: Schema) -> "NewRows":
        ids, rows = read_new_rows(competition, path, schema)
        if _has_ids(competition, path, ids):
            return cls(ids, rows, positions(ids, competition.test_ids))
        shared = [column for column in rows if column in competition.test]
        return cls(ids, rows, _row_keys(competition.test[shared]).get_indexer(_row_keys(rows[shared])))

    def among_test(self, competition: Competition) -> tuple[pd.DataFrame, pd.Index, np.ndarray]:
        """Test's rows and ids with these among them, and where each of these is.

        A count or a lag depends on the other rows, so a row of test takes its own place, and others come last.
        """
        test_count, is_new = len(competition.test), self.places_in_test < 0
        places = np.where(is_new, test_count + np.cumsum(is_new) - 1, self.places_in_test)
        order = np.arange(test_count + is_new.sum())
        order[places] = test_count + np.arange(len(places))
        rows = pd.concat([competition.test, self.rows], ignore_index=True).iloc[order]
        return rows, competition.test_ids.append(self.ids[is_new]), places


def _has_ids(competition: Competition, path: Path, ids: pd.Index) -> bool:
    """Row numbers, which stand in for a missing id column, say nothing of which row is which."""
    id_spec = competition.id_spec
    if not id_spec.columns or list(ids) != list(row_numbers(len(ids), id_spec.first_number)):
        return bool(id_spec.columns)
    return all(map(RawTable.read(path, competition.code_page).find, id_spec.columns))


def _row_keys(rows: pd.DataFrame) -> pd.MultiIndex:
    """Each row's content, and how many earlier rows have the same."""
    content = pd.util.hash_pandas_object(rows, index=False)
    return pd.MultiIndex.from_arrays([content, content.groupby(content).cumcount()])


class Predictor:
    """Models that share their features also share the work of making them for the new rows."""

    def __init__(self, competition: Competition, scratch: Path) -> None:
        self.competition = competition
        self.scratch = scratch
        self.shared = SharedFeatures(competition.folder)
        self._datasets: dict[str, tuple[Dataset, Path]] = {}
        self._with_new_rows: dict[str, Path] = {}
        self._predictions: dict[str, np.ndarray] = {}

    def dataset(self, saved: SavedModel) -> Dataset:
        """The features as the model saw them."""
        key = saved.record.features_key
        if key not in self._datasets:
            path = dataset_path(self.competition.folder, key)
            try:
                self._datasets[key] = fitted_state.read_dataset(path), path
            except (OSError, serialization.UnreadableError):
                self._datasets[key] = self._rebuild(saved, path)
        return self._datasets[key][0]

    def predict(self, models: list[SavedModel], new: NewRows, scheduler: Scheduler) -> dict[str, np.ndarray]:
        waiting = list(models)

        def next_group() -> JobGroup | None:
            for saved in waiting:
                if self._predictions.keys() >= set(saved.record.stack_on):
                    waiting.remove(saved)
                    return JobGroup(saved.name, self._batches(saved, new, scheduler), partial(self._receive, saved))
            return None

        scheduler.run(next_group, progress=lambda: len(self._predictions) / len(models))
        return self._predictions

    def _rebuild(self, saved: SavedModel, lost: Path) -> tuple[Dataset, Path]:
        competition, folder = self.competition, self.competition.folder
        if folder.folds.exists():
            folds = ensure_folds(competition)
            changes = saved.record.inputs.changes(folder, shared_inputs(competition, folds))
            if all(change.is_code for change in changes):  # its code has been checked already
                built = Datasets(competition, folds).get(spec_for_predicting(folder, saved))
                return built.data, built.path
        raise saved.unusable(f"{lost.relative_to(folder.root)} is gone or damaged, and the data has changed since")

    def _batches(self, saved: SavedModel, new: NewRows, scheduler: Scheduler) -> Batches[np.ndarray]:
        spec, data = spec_for_predicting(self.competition.folder, saved), self.dataset(saved)
        key = saved.record.features_key
        if data.key != key:  # rebuilt by other code, or from a source that has changed unseen
            again = mean_prediction(
                data, (yield self._jobs(saved, spec, self._datasets[key][1], scheduler)), saved.record.refit_share
            )
            self._check_reproduces(saved, data, again)
        if key not in self._with_new_rows:
            self._with_new_rows[key] = self.scratch / f"{key}.bin"
            serialization.dump(self._add_new_rows(saved, spec, data, new), self._with_new_rows[key])
        predictions = yield self._jobs(saved, spec, self._with_new_rows[key], scheduler)
        return mean_prediction(data, predictions, saved.record.refit_share)

    def _jobs(self, saved: SavedModel, spec: TrainSpec, data: Path, scheduler: Scheduler) -> list[Job]:
        generators = self.shared.generators(spec.generators)
        return [
            Job(
                function=predict_saved,
                data=data,
                args=(model, generators),
                memory=MEMORY_PER_BYTE * (len(model) + data.stat().st_size),
                wants_gpu=bool(scheduler.gpus) and "torch" in saved.record.versions,  # trees are quick on a core
                folder=self.competition.folder if scheduler.is_local else None,
            )
            for model in saved.read_models(self.competition.folder, self.dataset(saved), generators)
        ]

    def _check_reproduces(self, saved: SavedModel, data: Dataset, again: np.ndarray) -> None:
        _, test = read_one(self.competition, data.folds, Result(saved.name, saved.path, saved.record))
        if np.abs(again - test).max() > REBUILT_TOLERANCE * np.ptp(test) + 1e-6 * np.abs(test).max():
            raise saved.unusable("its file in oof/.features/ is gone, and the features now come out differently")

    def _add_new_rows(self, saved: SavedModel, spec: TrainSpec, data: Dataset, new: NewRows) -> Dataset:
        rows, ids, places = new.among_test(self.competition)
        competition = with_own_extra_rows(self.competition, spec)  # the feature functions saw those rows too
        frame = feature_frame(competition, rows, ids, self.shared.functions(spec.features))
        labelled = len(frame) - len(rows)
        try:
            if labelled == len(data.y):  # or train itself has been replaced, and no row is known
                # A test file that replaced the first may leave a column blank, and train is then read without it.
                unread = [column for column in new.rows if column not in self.competition.train and column in frame]
                aligned = align_with_training(
                    data, frame.drop(columns=unread), self.competition.train, bool(saved.changed_data_files)
                )
                frame = aligned.join(frame[unread])
            frame = frame.iloc[labelled + places].reset_index(drop=True)
            for parent in saved.record.stack_on:
                predictions = self._predictions[parent]
                frame = frame.assign(**prediction_columns(parent, data.target.outputs, data.transform, predictions))
            # Workers on a cluster keep each fold's features by this key.
            return data.with_new_rows(frame, digest(data.key, values_digest(frame), values_digest(new.rows)), new.rows)
        except KeyError as fault:
            raise saved.unusable(f"the feature {fault} is no longer made") from None

    def _receive(self, saved: SavedModel, outcome: Any) -> None:
        if isinstance(outcome, InputError):
            raise outcome
        if isinstance(outcome, Exception):
            raise saved.unusable(outcome)
        self._predictions[saved.name] = outcome
