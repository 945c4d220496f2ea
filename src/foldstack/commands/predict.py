"""Applying the kept models and the stack to new rows, without training."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from threadpoolctl import threadpool_limits

from foldstack.competition.competition import Competition
from foldstack.competition.loading import load_competition
from foldstack.competition.submission import csv_bytes
from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.files import read_record, write_bytes
from foldstack.core.folder import Folder
from foldstack.core.scripts import find_folder
from foldstack.features.dataset import Dataset
from foldstack.stacking.fitted import final_table, load_stack
from foldstack.training.new_rows import NewRows
from foldstack.training.prediction import Predictor, stored_dataset
from foldstack.training.saved_models import Kept, kept_models
from foldstack.training.trainer import ComputeOptions


def predict(
    file: str | Path,
    out: str | Path | None = None,
    folder: str | Path | Folder | None = None,
    jobs: int | None = None,
    device: str = "cpu",
    scheduler: str | None = None,
) -> pd.DataFrame:
    """The submission's table for the rows of `file`, which is laid out like test. It is written to `out`, if given."""
    home, where, path = find_folder(folder), ComputeOptions(jobs, device, scheduler), Path(file).expanduser()
    destination = None if out is None else _checked_destination(home, path, Path(out).expanduser())
    stack = load_stack(home)
    models = kept_models(home, stack.needs)
    _say_what_differs(models)
    competition = load_competition(home)
    data = stored_dataset(competition, models[0])
    _check_same_question(competition, data)
    new = NewRows.read(competition, path, data.schema)

    (home.cache / "folds").mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="predict-", dir=home.cache / "folds") as scratch, threadpool_limits(1):
        queue = where.scheduler_for(Path(scratch), ["foldstack.training.prediction"])
        with closing(queue.pool):
            predictions = Predictor(competition, new, Path(scratch)).run(models, queue)
        blended = stack.predict(predictions, new.rows)
    is_test = list(new.ids) == list(competition.test_ids)  # which then gets the sample's columns and order
    decided = stack.decision.apply(blended)
    table = final_table(competition, decided, stack.load_postprocess(), new.rows, None if is_test else new.ids)
    if destination:
        write_bytes(destination, csv_bytes(table))
        say(f"Wrote {len(table):,} rows to {destination}, from {', '.join(stack.needs)}.")
    return table


def _checked_destination(folder: Folder, file: Path, out: Path) -> Path:
    if out.is_dir():
        raise InputError(f"--out {out} is a folder. Name a file, such as {out / 'predictions.csv'}.")
    inputs = [path for path in (file, *folder.input.glob("*")) if path.exists()]
    if out.parent.resolve().is_relative_to(folder.input.resolve()) or out.exists() and any(map(out.samefile, inputs)):
        raise InputError(f"--out {out} is among the files that foldstack only reads. Try --out predictions.csv.")
    return out


def _check_same_question(competition: Competition, data: Dataset) -> None:
    """The decision rule was fitted for one metric, and the models for one target."""
    record, metric = competition.folder.submission_record, competition.metric.name
    if data.target != competition.target or record.exists() and read_record(record)["metric"] != metric:
        raise InputError("The target or the metric has changed since the stack was made. Run `foldstack run` first.")


def _say_what_differs(models: list[Kept]) -> None:
    if versions := sorted({text for kept in models for text in kept.other_versions.values()}):
        say(f"Some models were trained with {', '.join(versions)}.")
    if tables := sorted({name for kept in models for name in kept.changed}):
        say(f"Changed since training, and read as it is now: {', '.join(tables)}.")
