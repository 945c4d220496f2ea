"""Training a saved result again without replacing it: with other seeds, on other folds, or for its fold models."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from foldstack.competition.competition import Competition
from foldstack.core.errors import InputError
from foldstack.core.files import digest
from foldstack.core.fingerprint import Fingerprint
from foldstack.core.folder import Folder
from foldstack.core.user_code import user_modules_hidden
from foldstack.evaluation.saved import Saved
from foldstack.folds.folds import Folds
from foldstack.parallel.jobs import JobFailed
from foldstack.parallel.options import ComputeOptions
from foldstack.parallel.scheduler import Batches, JobGroup
from foldstack.store.pickles import read_pickle
from foldstack.store.records import SOURCES_DIRECTORY, UNFITTED_FILE, RunRecord
from foldstack.training.cv import CVOptions, CVResult
from foldstack.training.saved_models import spec_for_refitting, spec_from_script
from foldstack.training.spec import TrainSpec
from foldstack.training.trainer import Trainer

FIRST_FURTHER_SEED = 100  # beyond those of a budget's variants


def was_trained_here(folder: Folder, directory: Path) -> bool:
    """Only then may its code and its pickles be executed."""
    with user_modules_hidden(folder):
        return read_pickle(folder, directory / UNFITTED_FILE, from_anywhere=False) is not None


def read_spec(
    folder: Folder, record: RunRecord, directory: Path | None = None, code: Folder | None = None
) -> TrainSpec:
    """What a result was trained from. For an earlier one, give its directory and a folder with its code."""
    if spec := spec_from_script(code or folder, record):
        return spec.as_variant(record.name, record.variant)
    if spec := spec_for_refitting(folder, record, directory):
        return replace(spec, seeds=record.parameters.get("seeds", 1))
    raise InputError(f"{record.name} has no script, and its model does not load here. Train it again here.")


def run_jobs(trainer: Trainer, spec: TrainSpec, batches: Batches[Any]) -> Any:
    """What `batches` returns."""
    outcomes: list[Any] = []
    groups = [JobGroup(spec.name, batches, outcomes.append)]
    trainer.start(spec, side_by_side=1).run(lambda: groups.pop() if groups else None)
    if isinstance(outcomes[0], Exception):
        raise InputError(f"{spec.name} failed: {outcomes[0]}") if isinstance(outcomes[0], JobFailed) else outcomes[0]
    return outcomes[0]


def fit_folds(trainer: Trainer, spec: TrainSpec) -> CVResult:
    """Its models are those of the folds."""
    trainer.start(spec, side_by_side=1)
    jobs = trainer.fold_jobs(spec, digest(trainer.known_inputs(spec).key, "folds only"))
    result: CVResult = run_jobs(trainer, spec, trainer.cross_validate(spec, jobs, CVOptions(predicts_test=False)))
    shutil.rmtree(jobs.checkpoints, ignore_errors=True)
    return result


def reshuffled(competition: Competition, folds: Folds, count: int) -> list[Folds]:
    """Other splits of the same kind."""
    if count and (folds.times is not None or isinstance(competition.settings.folds, str)):
        kind = "your own" if folds.times is None else "time"
        raise InputError(f"--repeats shuffles the folds, which {kind} folds do not allow. Give --seeds.")
    rows, others = np.flatnonzero(folds.scored), []
    for number in range(count):
        labels = folds.labels.copy()
        labels[rows] = folds.inner_split(rows, folds.count, competition.settings.seed + FIRST_FURTHER_SEED + number)
        others.append(replace(folds, labels=labels, key=digest(folds.key, number)))
    return others


def check_can_retrain(folder: Folder, saved: Saved, on_other_folds: bool) -> RunRecord:
    record = saved.record
    if not isinstance(record, RunRecord) or saved.oof_path is None:
        kind = "a submission" if record else "external"
        raise InputError(f"{saved.name} is {kind}, so it cannot be trained again. Leave out --seeds and --repeats.")
    is_current = _is_current(folder, record, saved.oof_path.parent)
    if record.parents and (on_other_folds or not is_current):
        raise InputError(
            f"{saved.name} builds on other models, which would have to be trained again too. "
            f"Leave out {'--repeats' if is_current else '--seeds and --repeats'}."
        )
    if not is_current and not was_trained_here(folder, saved.oof_path.parent):
        raise InputError(
            f"{saved.name} was trained in another folder or by an earlier version, so its code is not run. "
            "Leave out --seeds and --repeats."
        )
    if not is_current and (
        changed := [each for each in record.inputs.changes(folder, Fingerprint()) if not each.is_code]
    ):
        raise InputError(f"{saved.name} cannot be trained again, since {changed[0]}. Leave out --seeds and --repeats.")
    return record


def further_runs(
    competition: Competition, saved: Saved, splits: list[Folds], compute: ComputeOptions
) -> Iterator[np.ndarray]:
    """Its out-of-fold predictions on each split, each time with a new seed. Call `check_can_retrain` first."""
    assert isinstance(saved.record, RunRecord) and saved.oof_path
    with _with_its_code(competition.folder, saved.record, saved.oof_path.parent) as (folder, spec):
        competition = replace(competition, folder=folder)
        for number, folds in enumerate(splits):
            variant = replace(spec.variant, seed=spec.variant.seed + FIRST_FURTHER_SEED + number)
            with Trainer(competition, folds, compute) as trainer:
                yield fit_folds(trainer, replace(spec, variant=variant)).oof


def _is_current(folder: Folder, record: RunRecord, directory: Path) -> bool:
    return directory == folder.oof / record.name and record.inputs.first_change(folder, Fingerprint()) is None


@contextmanager
def _with_its_code(home: Folder, record: RunRecord, directory: Path) -> Iterator[tuple[Folder, TrainSpec]]:
    """The competition's folder, or for an earlier result a temporary one whose src/ is as it was then."""
    if _is_current(home, record, directory):
        with user_modules_hidden(home):
            yield home, read_spec(home, record)
        return
    home.cache.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="comparing-", dir=home.cache) as scratch:
        folder = Folder(Path(scratch).resolve())
        for path in home.root.iterdir():
            if path not in (home.oof, home.src, home.settings):
                (folder.root / path.name).symlink_to(path)
        folder.src.mkdir()
        if home.src.is_dir():  # for the files beside the code
            shutil.copytree(home.src, folder.src, ignore=shutil.ignore_patterns("*.py", "*.pyc"), dirs_exist_ok=True)
        shutil.copytree(directory / SOURCES_DIRECTORY, folder.root, dirs_exist_ok=True)
        folder.oof.mkdir()
        for path in (home.settings, home.folds, home.folds.with_suffix(".json")):  # a script may load them
            if path.exists():
                shutil.copy(path, folder.root / path.relative_to(home.root))
        with user_modules_hidden(folder):
            yield folder, read_spec(home, record, directory, code=folder)
