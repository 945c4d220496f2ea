"""Writing a trained model's folder."""

import os
import shutil
import sysconfig
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from foldstack import __version__
from foldstack.competition.competition import Competition
from foldstack.core.console import format_score
from foldstack.core.files import write_bytes, write_record
from foldstack.core.fingerprint import SCRIPT, Fingerprint
from foldstack.core.provenance import git_commit, installed_version, now
from foldstack.folds.folds import Folds
from foldstack.store import records
from foldstack.store.pickles import write_pickle
from foldstack.store.predictions import read_one, write_predictions
from foldstack.store.records import RECORD_FILE, RunRecord
from foldstack.store.results import Result, checksum, install
from foldstack.training.cv import CVResult
from foldstack.training.spec import TrainSpec


@dataclass(frozen=True)
class Scores:
    metric: str
    metric_key: str
    cv_score: float | None
    fold_scores: list[float | None]


def score_predictions(competition: Competition, folds: Folds, oof: np.ndarray) -> Scores:
    """Over the rows that have a prediction. Labels come from the plain rule, so nothing here is fitted."""

    def score(rows: np.ndarray) -> float | None:
        weights = None if competition.weights is None else competition.weights[rows]
        found = competition.metric.score(competition.target, competition.y[rows], oof[rows], weights)
        return found if np.isfinite(found) else None

    predicted = folds.scored & ~np.isnan(oof[:, 0])
    by_fold = [predicted & (folds.labels == fold) for fold in range(folds.count)]
    fold_scores = [score(rows) for rows in by_fold if rows.any()]
    return Scores(competition.metric.name, competition.metric.key, score(predicted), fold_scores)


def score_line(name: str, scores: Scores | RunRecord) -> str:
    shown = ["-" if score is None else format_score(score) for score in (scores.cv_score, *scores.fold_scores)]
    return f"{name}: {scores.metric} {shown[0]} (folds {' '.join(shown[1:])})"


def versions_of(libraries: Iterable[str]) -> dict[str, str | None]:
    ours = {"foldstack": __version__, "python": sysconfig.get_python_version()}
    return ours | {name: installed_version(name) for name in libraries if name not in ours}


def save_result(
    competition: Competition,
    folds: Folds,
    spec: TrainSpec,
    result: CVResult,
    inputs: Fingerprint,
    features_key: str,
    sources: dict[str, bytes],
) -> RunRecord:
    """The folder appears whole or not at all. `sources` are the competitor's code, by its name in `inputs`."""
    folder = competition.folder
    staged = folder.unfinished / f"saving-{os.getpid()}"
    shutil.rmtree(staged, ignore_errors=True)
    try:
        outputs = _write_files(staged, competition, spec, result)
        _write_sources(staged, spec, sources)
        as_saved = result.oof.astype(np.float32) if competition.target.is_classification else result.oof
        record = RunRecord(
            name=spec.name,
            script=spec.script.path.name if spec.script else None,
            base_name=spec.base_name,
            family=spec.family,
            **asdict(score_predictions(competition, folds, as_saved)),
            parameters=spec.parameters(),
            seconds=round(result.seconds, 2),
            tuned=spec.tuned,
            stack_on=list(spec.stack_on),
            drop=list(spec.drop),
            extra=None if spec.extra is None else list(spec.extra),
            extra_weight=spec.extra_weight,
            pseudo=spec.pseudo,
            refit_share=result.refit_share,
            variant=spec.variant,
            created=now(),
            commit=git_commit(folder.root),
            versions=versions_of(("numpy", "pandas", "sklearn", spec.model.library)),
            fingerprint=inputs.key,
            inputs=inputs,
            features_key=features_key,
            outputs={name: checksum(folder, staged / name) for name in outputs},
        )
        write_record(staged / RECORD_FILE, record.to_dict())
        install(folder, spec.name, staged)
    finally:
        shutil.rmtree(staged, ignore_errors=True)
    return record


def _write_files(directory: Path, competition: Competition, spec: TrainSpec, result: CVResult) -> list[str]:
    """Returns the names of those that predictions rest on."""
    models = {f"{records.MODELS_DIRECTORY}/{number:03}.bin": model for number, model in enumerate(result.models)}
    for name, model in models.items():
        write_bytes(directory / name, model)
    write_predictions(directory, competition, result.oof, result.test)
    write_pickle(competition.folder, directory / records.UNFITTED_FILE, spec.model)
    if spec.has_own_features:
        write_pickle(competition.folder, directory / records.FUNCTIONS_FILE, (spec.features, spec.generators))
    write_record(directory / records.IMPORTANCES_FILE, {"importances": result.importances})
    if result.curves:
        curves = [[float(f"{loss:.6g}") for loss in curve] for curve in result.curves]
        write_record(directory / records.CURVES_FILE, {"curves": curves, "rounds": result.iterations})
    return [*records.PREDICTION_FILES, *models]


def _write_sources(directory: Path, spec: TrainSpec, sources: dict[str, bytes]) -> None:
    for name, source in sources.items():
        if not name.startswith((SCRIPT, "/")):
            write_bytes(directory / records.SOURCES_DIRECTORY / name, source)
        elif name.startswith(SCRIPT) and spec.script and source == spec.script.source:
            write_bytes(directory / records.SOURCES_DIRECTORY / "src" / spec.script.path.name, source)
    if spec.script:
        write_bytes(directory / records.SCRIPT_FILE, spec.script.source)


def rescored(competition: Competition, folds: Folds, record: RunRecord) -> RunRecord:
    """If the metric has changed but not the training loss, its predictions still hold, and only the scores change."""
    if record.metric_key == competition.metric.key:
        return record
    path = competition.folder.oof / record.name
    oof, _ = read_one(competition, folds, Result(record.name, path, record))
    record = replace(record, **asdict(score_predictions(competition, folds, oof)))
    write_record(path / RECORD_FILE, record.to_dict())
    return record
