"""Seeing what a model gets, from Python."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from foldstack.competition.loading import load_competition
from foldstack.core.errors import InputError, suggestion
from foldstack.core.folder import Folder
from foldstack.core.user_code import user_modules_hidden, working_in
from foldstack.features.dataset import ALL_ROWS, FoldSpec
from foldstack.features.fold_table import fold_table
from foldstack.features.views import View
from foldstack.folds.fold_file import ensure_folds
from foldstack.models import as_model
from foldstack.models.base import Model
from foldstack.training.datasets import Datasets
from foldstack.training.model_script import read_spec, trains_inside_a_run
from foldstack.training.spec import TrainSpec


def load_features(
    name: str | None = None,
    *,
    fold: int | None = 0,
    view: View | None = None,
    folder: str | Path | Folder | None = None,
) -> pd.DataFrame:
    """The features that a model gets in one fold, without the sparse ones. Nothing is trained.

    Args:
        name: A model script's, without its number. Its view, features, generators, extra rows and other options apply.
        fold: The fold, counted from 0, on whose training rows the target-based features are fitted. None for all rows.
        view: The form of the features. By default the model's, or without a name `View.FRAME`.
        folder: The competition's folder. By default the working directory.

    Returns:
        A table indexed by part ("train", "extra", "valid" or "test") and id. Extra rows are numbered from 0.
    """
    competition = load_competition(folder)
    home, folds = competition.folder, ensure_folds(competition)
    if fold is not None and fold not in range(folds.count):
        raise InputError(f"There is no fold {fold!r}. Give one from 0 to {folds.count - 1}, or None for all rows.")
    fold_spec = FoldSpec(ALL_ROWS if fold is None else fold)
    with user_modules_hidden(home):
        spec = TrainSpec("features", Model(View.FRAME)) if name is None else _script_spec(home, name)
        spec = replace(spec, model=as_model(spec.model, view))
        datasets = Datasets(competition, folds)
        data = datasets.get(spec).data
        with working_in(home):
            model, generators = spec.model, datasets.shared.generators(spec.generators)
            table = fold_table(
                data, fold_spec, model.view, generators, unscaled_parents=model.unscaled_parents, repeat=spec.seeds - 1
            )

    extra_ids = pd.RangeIndex(len(data.y) - data.train_count).astype(competition.train_ids.dtype)
    ids = competition.train_ids.append([extra_ids, competition.test_ids])
    train, valid = data.split(fold_spec)
    is_extra = train >= data.train_count
    parts = {"train": train[~is_extra], "extra": train[is_extra], "valid": valid, "test": np.array(data.test_rows)}
    frames = {part: table.take_frame(rows).set_axis(ids[rows]) for part, rows in parts.items() if len(rows)}
    return pd.concat(frames, names=["part", competition.id_column])


def _script_spec(folder: Folder, name: str) -> TrainSpec:
    scripts = {each: path for each, path in folder.scripts().items() if trains_inside_a_run(path)}
    spec = read_spec(folder, scripts[name]) if name in scripts else None
    if spec is None:
        hint = suggestion(name, scripts) or f" There are: {', '.join(scripts)}."
        raise InputError(f"No script in {folder.src} trains a model named {name!r}.{hint}")
    return spec
