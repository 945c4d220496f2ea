"""Building each model's dataset once, for all folds, workers and later commands."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition, values_digest
from foldstack.competition.training_rows import with_extra_files
from foldstack.core import serialization
from foldstack.core.cache import cached_with_fingerprint
from foldstack.core.errors import InputError, suggestion
from foldstack.core.file_log import not_recording
from foldstack.core.files import digest
from foldstack.core.fingerprint import (
    Files,
    Fingerprint,
    file_path,
    fingerprint_of,
    is_code,
    library_code,
    present_digest,
)
from foldstack.core.folder import Folder
from foldstack.core.user_code import UserModule, load_module, working_in
from foldstack.features.custom import AddFeatures, with_own_features
from foldstack.features.dataset import Dataset, build_dataset
from foldstack.features.generators.custom import custom_generators
from foldstack.features.generators.lags import without_vanishing_columns
from foldstack.features.preprocessing import FeatureKind
from foldstack.features.views import View
from foldstack.folds.folds import Folds
from foldstack.metrics.losses import Transform
from foldstack.store.feature_samples import save_feature_sample
from foldstack.store.predictions import read_one
from foldstack.store.results import Result, list_results, prediction_files, shared_inputs
from foldstack.training.spec import TrainSpec


def dataset_path(folder: Folder, key: str) -> Path:
    return folder.fitted_features / f"{key}.bin"


def prediction_columns(
    name: str, outputs: Sequence[str], transform: Transform, predictions: np.ndarray
) -> dict[str, np.ndarray]:
    """Another model's predictions, as features."""
    values = transform.forward(predictions.astype(float))
    return {f"oof:{name}:{output}": column for output, column in zip(outputs, values.T, strict=True)}


def feature_frame(
    competition: Competition,
    test: pd.DataFrame,
    test_ids: pd.Index,
    functions: list[AddFeatures],
    drop: tuple[str, ...] = (),
) -> pd.DataFrame:
    """Train's rows, the extra ones and these test rows, with the competitor's features."""
    extra = [file.features for file in competition.extra_files]
    extra_ids = pd.Index([None] * sum(map(len, extra)), dtype=competition.train_ids.dtype)
    ids = pd.Series(competition.train_ids.append([extra_ids, test_ids]), name=competition.id_column)
    rows = pd.concat([competition.train, *extra, test], ignore_index=True)
    with working_in(competition.folder):
        return with_own_features(rows, ids, functions, drop)


def with_own_extra_rows(competition: Competition, spec: TrainSpec) -> Competition:
    """The competition as this model sees it."""
    if spec.extra == ():
        return replace(competition, extra_files=())
    return with_extra_files(competition, spec.extra or (), spec.extra_weight)


class SharedFeatures:
    """src/features.py, executed once for a command."""

    def __init__(self, folder: Folder) -> None:
        self.module: UserModule = load_module(folder, folder.features_file)
        self.skipped = FeatureKind.parse(self.module.variables.get("skip_features", []))

    def functions(self, of_script: AddFeatures | None) -> list[AddFeatures]:
        return [function for function in (self.module.variables.get("add_features"), of_script) if function]

    def generators(self, of_script: Sequence[Any]) -> tuple[Any, ...]:
        return custom_generators(self.module.variables, of_script)


@dataclass(frozen=True)
class BuiltDataset:
    data: Dataset
    path: Path
    files: Files  # that building it executed or read


class Datasets:
    def __init__(self, competition: Competition, folds: Folds) -> None:
        self.competition = competition
        self.folds = folds
        self._built: dict[str, BuiltDataset] = {}
        self._rebuilt: set[str] = set()

    @cached_property
    def shared(self) -> SharedFeatures:
        return SharedFeatures(self.competition.folder)

    def known_files(self, spec: TrainSpec) -> Files:
        """Those that any model on these features depends on, as far as is known before they are built."""
        files = dict(self.shared.module.log.files)
        for parent in spec.stack_on:
            files |= prediction_files(self.competition.folder, parent)
        return files

    def parent_result(self, spec: TrainSpec, name: str) -> Result:
        """The current result of a model that it builds on."""
        with not_recording():  # its predictions are in the fingerprint already
            results = list_results(self.competition.folder, shared_inputs(self.competition, self.folds))
        current = {result.name: result for result in results if not result.stale}
        if name not in current:
            hint = suggestion(name, current) or " Train it first."
            raise InputError(f"{spec.name} builds on {name!r}, which has no current predictions.{hint}")
        return current[name]

    def trusted_parents(self, spec: TrainSpec) -> list[str]:
        return [name for name in spec.stack_on if name in self.competition.settings.trust]

    def sources(self, spec: TrainSpec, inputs: Fingerprint) -> dict[str, bytes]:
        """The code that a result was made from. A module that was imported late is read now, if it is unchanged."""
        folder = self.competition.folder
        found = self.shared.module.log.sources | (spec.script.sources if spec.script else {})
        for name, expected in inputs.files.items():
            if is_code(name) and name not in found and present_digest(folder, name) == expected:
                path = file_path(folder, name)
                assert path is not None
                found[name] = path.read_bytes()
        return found

    def get(self, spec: TrainSpec, afresh: bool = False) -> BuiltDataset:
        """`afresh` calls the feature functions again, for a source that no fingerprint sees, such as a database."""
        inputs = self._inputs(spec)
        # The cache holds only the dataset's key. The dataset is in oof/.features/, since saved models need it.
        entry = self.competition.folder.cache / "datasets" / f"{inputs.key}.bin"
        if afresh and inputs.key not in self._rebuilt:
            self._rebuilt.add(inputs.key)
            self._built.pop(inputs.key, None)
            entry.unlink(missing_ok=True)
        if inputs.key not in self._built:
            try:
                self._built[inputs.key] = self._load(spec, inputs, entry)
            except (FileNotFoundError, serialization.UnreadableError):
                if not entry.exists():  # so it is the competitor's code that failed
                    raise
                entry.unlink()
                self._built[inputs.key] = self._load(spec, inputs, entry)
        return self._built[inputs.key]

    def _inputs(self, spec: TrainSpec) -> Fingerprint:
        files = self.known_files(spec)
        if spec.script and spec.has_own_features:
            files |= spec.script.files
        parents, extra = (spec.stack_on, self.trusted_parents(spec)), (spec.extra, spec.extra_weight)
        options = spec.features_key(), spec.drop, parents, extra, self._keeps_frame(spec)
        shared = shared_inputs(self.competition, self.folds).values
        return fingerprint_of(files, **shared, options=options, library=library_code("features", "forecasting"))

    def _keeps_frame(self, spec: TrainSpec) -> bool:
        return View.RAW in spec.model.view or bool(self.shared.generators(spec.generators))

    def _load(self, spec: TrainSpec, inputs: Fingerprint, entry: Path) -> BuiltDataset:
        folder = self.competition.folder
        fingerprint, key = cached_with_fingerprint(folder, entry, inputs, lambda: self._build(spec, inputs))
        path = dataset_path(folder, key)
        data = serialization.load(path)
        path.touch()  # marks it as in use, for the clean-up
        return BuiltDataset(data, path, fingerprint.files)

    def _build(self, spec: TrainSpec, inputs: Fingerprint) -> str:
        competition, folder = with_own_extra_rows(self.competition, spec), self.competition.folder
        functions = self.shared.functions(spec.features)
        frame = feature_frame(competition, competition.test, competition.test_ids, functions, spec.drop)
        frame = without_vanishing_columns(frame, competition, self.folds)
        # By content, so that features which come out differently never replace those of a saved model.
        key = digest(inputs.key, values_digest(frame), values_digest(competition.extra_y))
        parents = self._parent_columns(spec, len(frame)) if spec.stack_on else None
        data = build_dataset(key, competition, self.folds, frame, self._keeps_frame(spec), parents, self.shared.skipped)
        serialization.dump(data, dataset_path(folder, key))
        if functions:
            save_feature_sample(competition, key, frame)
        if inputs.key in self._rebuilt and self.shared.generators(spec.generators):
            for path in folder.fold_features.glob(f"{key}-*.bin"):
                path.unlink(missing_ok=True)
        return key

    def _parent_columns(self, spec: TrainSpec, rows: int) -> dict[str, np.ndarray]:
        """An external model cannot be fitted again without a validation fold, so its column would leak."""
        competition = self.competition
        columns: dict[str, np.ndarray] = {}
        for name in spec.stack_on:
            result = self.parent_result(spec, name)
            if result.is_external and self.folds.times is None and name not in self.trusted_parents(spec):
                continue
            with not_recording():  # `known_files` has them already
                oof, test = read_one(competition, self.folds, result)
            extra = np.full((rows - len(oof) - len(test), oof.shape[1]), np.nan)
            predictions = np.concatenate([oof, extra, test])
            columns |= prediction_columns(name, competition.target.outputs, competition.metric.transform, predictions)
        return columns
