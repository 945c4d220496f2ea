"""Building each recipe's dataset once, for all folds, workers and later commands."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.core import mapped
from foldstack.core.errors import InputError, suggestion
from foldstack.core.files import digest, file_digest
from foldstack.core.folder import PACKAGE, Folder
from foldstack.core.packing import pack
from foldstack.core.scripts import read_script, working_in
from foldstack.features.custom import AddFeatures, with_own_features
from foldstack.features.dataset import Dataset, build_dataset
from foldstack.features.generators.custom import CustomGenerator, custom_generators
from foldstack.features.views import View
from foldstack.folds.folds import Folds
from foldstack.models.base import Model
from foldstack.store.predictions import read_one
from foldstack.store.results import list_results, result_identity
from foldstack.store.sources import Sources, features_file
from foldstack.training.spec import TrainSpec


def dataset_path(folder: Folder, key: str) -> Path:
    return folder.fitted_features / f"{key}.bin"


def prediction_columns(competition: Competition, name: str, predictions: np.ndarray) -> dict[str, np.ndarray]:
    """Another model's predictions, as features."""
    values = competition.metric.transform.forward(predictions.astype(float))
    return {f"oof:{name}:{output}": column for output, column in zip(competition.target.outputs, values.T, strict=True)}


def own_frame(
    competition: Competition,
    test: pd.DataFrame,
    test_ids: pd.Index,
    functions: list[AddFeatures],
    drop: tuple[str, ...],
) -> pd.DataFrame:
    """Train's rows, the extra ones and these test rows, with the competitor's features."""
    extra = [] if competition.extra is None else [competition.extra]
    no_ids = pd.Index([None] * sum(map(len, extra)), dtype=competition.train_ids.dtype)
    ids = pd.Series(competition.train_ids.append([no_ids, test_ids]), name=competition.id_column)
    rows = pd.concat([competition.train, *extra, test], ignore_index=True)
    with working_in(competition.folder):
        return with_own_features(rows, ids, functions, drop)


class Datasets:
    def __init__(self, competition: Competition, folds: Folds) -> None:
        self.competition = competition
        self.folds = folds
        self.sources = Sources(competition.folder)
        self._loaded: dict[str, Dataset] = {}

    def parents(self, recipe: TrainSpec) -> dict[str, str | None]:
        return {name: result_identity(self.competition.folder.oof / name) for name in recipe.stack_on}

    def key(self, recipe: TrainSpec) -> str:
        # One script may train several models, each with a function of its own.
        in_script = self.sources.of(recipe.script), recipe.written_name or recipe.name
        own = recipe.features and (in_script if recipe.script else pack(recipe.features).hex())
        shared = self.competition.key, self.folds.key, self.competition.settings.seed, self.sources.of(None)
        return digest(shared, self._library, own, recipe.drop, self.parents(recipe), View.RAW in recipe.model.view)

    def get(self, recipe: TrainSpec) -> Dataset:
        key = self.key(recipe)
        if key not in self._loaded:
            path = dataset_path(self.competition.folder, key)
            self._loaded[key] = mapped.made_once(path, lambda: self._build(key, recipe))
            path.touch()
        return self._loaded[key]

    def functions(self, recipe: TrainSpec) -> list[AddFeatures]:
        return [function for function in (self._shared.get("add_features"), recipe.features) if function]

    def check_shared_features(self) -> None:
        """A features.py that fails should stop a run before it outdates any result. What it builds is used later."""
        assert self._shared
        code, competition = self.sources.of(None).items(), self.competition
        results = list_results(competition.folder, competition.key, self.folds.key)
        if any(result.superseded and not code <= (result.record or {})["sources"].items() for result in results):
            self.get(TrainSpec("", Model()))

    @cached_property
    def generators(self) -> tuple[CustomGenerator, ...]:
        return custom_generators(self._shared)

    @cached_property
    def _shared(self) -> dict[str, Any]:
        return read_script(self.competition.folder, features_file(self.competition.folder), "features").variables

    @cached_property
    def _library(self) -> str:
        """The file is a pickle, so it holds only for the code and the libraries that wrote it."""
        code = [file_digest(path) for path in sorted((PACKAGE / "features").rglob("*.py"))]
        return digest(code, pd.__version__, np.__version__)

    def _build(self, key: str, recipe: TrainSpec) -> Dataset:
        competition = self.competition
        frame = own_frame(competition, competition.test, competition.test_ids, self.functions(recipe), recipe.drop)
        parents = self._parent_columns(recipe, len(frame)) if recipe.stack_on else None
        keep_frame = View.RAW in recipe.model.view or bool(self.generators)
        return build_dataset(key, competition, self.folds, frame, keep_frame, parents)

    def _parent_columns(self, recipe: TrainSpec, count: int) -> dict[str, np.ndarray]:
        competition, columns = self.competition, dict[str, np.ndarray]()
        results = list_results(competition.folder, competition.key, self.folds.key)
        current = {result.name: result for result in results if not result.stale}
        for name in recipe.stack_on:
            if name not in current:
                hint = suggestion(name, current) or " Train it first."
                raise InputError(f"{recipe.name} builds on {name!r}, which has no current predictions.{hint}")
            oof, test = read_one(competition, self.folds, current[name])
            extra = np.full((count - len(oof) - len(test), oof.shape[1]), np.nan)
            columns |= prediction_columns(competition, name, np.concatenate([oof, extra, test]))
        return columns
