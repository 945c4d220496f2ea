"""Writing a trained model's folder."""

import os
import re
import shutil
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from foldstack import __version__
from foldstack.competition.competition import Competition
from foldstack.core.files import read_record, write_record
from foldstack.core.packing import pack
from foldstack.core.provenance import git_commit, installed_version, now
from foldstack.folds.folds import Folds
from foldstack.store.predictions import read_one, write_predictions
from foldstack.store.results import RECORD, Result, install
from foldstack.training.cv import Outcome
from foldstack.training.spec import TrainSpec

KEPT_MODELS = "models"
KEPT_RECIPE = "unfitted.pack"  # the model and its steps, for when another one builds on it
KEPT_FUNCTION = "features.pack"  # beside the models: the features of their script, which new rows need too


def parameters_of(recipe: TrainSpec) -> dict[str, Any]:
    """Flat and the same in every process: an object is shown without its address."""
    options = {"seeds": recipe.seeds, "refit": recipe.refit, "drop": recipe.drop}
    usual = {"seeds": 1, "refit": False, "drop": ()}
    given = recipe.model.describe() | {name: value for name, value in options.items() if value != usual[name]}
    plain = (str, int, float, bool, type(None))
    return {
        name: value if isinstance(value, plain) else re.sub(r" at 0x\w+", "", repr(value))
        for name, value in given.items()
    }


def versions_of(libraries: Iterable[str]) -> dict[str, str | None]:
    ours = {"foldstack": __version__, "python": sysconfig.get_python_version()}
    return ours | {name: installed_version(name) for name in libraries if name not in ours}


def scores_of(competition: Competition, folds: Folds, oof: np.ndarray) -> dict[str, Any]:
    """Over the rows that have a prediction. Labels come from the plain rule, so nothing here is fitted."""

    def score(rows: np.ndarray) -> float | None:
        weights = None if competition.weights is None else competition.weights[rows]
        found = competition.metric.score(competition.target, competition.y[rows], oof[rows], weights)
        return found if np.isfinite(found) else None

    predicted = folds.scored & ~np.isnan(oof[:, 0])
    by_fold = [rows for fold in range(folds.count) if (rows := predicted & (folds.labels == fold)).any()]
    metric = {"metric": competition.metric.name, "metric_key": competition.metric.key}
    return metric | {"cv_score": score(predicted), "fold_scores": list(map(score, by_fold))}


def save_result(
    competition: Competition, folds: Folds, recipe: TrainSpec, outcome: Outcome, identity: dict[str, Any]
) -> dict[str, Any]:
    """`identity` says what the result was made from. The folder appears whole or not at all."""
    folder, oof = competition.folder, outcome.oof.astype(np.float32)
    libraries = ("numpy", "pandas", "sklearn", recipe.model.library)
    record = {
        "name": recipe.name,
        "script": recipe.script and recipe.script.name,
        "family": type(recipe.model).__name__,
        **scores_of(competition, folds, oof),
        "parameters": parameters_of(recipe),
        "seconds": round(outcome.seconds, 2),
        "tuned": recipe.tuned,
        "stack_on": recipe.stack_on,
        "drop": recipe.drop,
        "kept_models": len(outcome.kept),
        "derived": recipe.variant.describe(),
        "variant": vars(recipe.variant),
        "created": now(),
        "commit": git_commit(folder.root),
        "versions": versions_of(libraries),
        **identity,
    }
    staged = folder.unfinished / f"saving-{os.getpid()}"
    shutil.rmtree(staged, ignore_errors=True)
    try:
        (staged / KEPT_MODELS).mkdir(parents=True)
        write_predictions(staged, competition, oof, outcome.test)
        for number, kept in enumerate(outcome.kept):
            (staged / KEPT_MODELS / f"{number:03}.bin").write_bytes(kept)
        if outcome.kept:
            (staged / KEPT_RECIPE).write_bytes(pack((recipe.model, outcome.steps)))
        if recipe.features:
            (staged / KEPT_MODELS / KEPT_FUNCTION).write_bytes(pack(recipe.features))
        if recipe.script:
            (staged / "script.py").write_bytes(recipe.source)
        write_record(staged / "importances.json", {"importances": outcome.importances})
        if outcome.curves:
            curves = [[float(f"{loss:.6g}") for loss in curve] for curve in outcome.curves]
            write_record(staged / "curves.json", {"curves": curves, "rounds": outcome.steps})
        write_record(staged / RECORD, record)
        install(folder, recipe.name, staged)
    finally:
        shutil.rmtree(staged, ignore_errors=True)
    return record


def current_record(competition: Competition, folds: Folds, path: Path) -> dict[str, Any]:
    """A result's record, scored again if the metric has changed since: its predictions still hold."""
    record = read_record(path / RECORD)
    if record.get("metric_key") != competition.metric.key:
        record |= scores_of(competition, folds, read_one(competition, folds, Result(path.name, path, record))[0])
        write_record(path / RECORD, record)
    return record
