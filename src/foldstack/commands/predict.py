"""Applying the saved models and the stack to new rows, without training."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from threadpoolctl import threadpool_limits

from foldstack.commands.stack import script_arguments
from foldstack.competition.competition import Competition
from foldstack.competition.loading import load_competition
from foldstack.competition.submission import submission_bytes
from foldstack.core.console import say
from foldstack.core.errors import InputError
from foldstack.core.file_log import not_recording
from foldstack.core.files import read_record_or_empty, write_bytes
from foldstack.core.folder import Folder
from foldstack.core.user_code import find_folder, user_modules_hidden
from foldstack.features.dataset import Dataset
from foldstack.parallel.options import ComputeOptions
from foldstack.stacking.fitted import FittedStack, Postprocess, final_table, load_stack
from foldstack.store.submissions import is_stack_script_unchanged
from foldstack.training.fit import predict_saved
from foldstack.training.prediction import NewRows, Predictor
from foldstack.training.saved_models import SavedModel, saved_models


def predict(
    file: str | Path,
    out: str | Path | None = None,
    folder: str | Path | Folder | None = None,
    jobs: int | None = None,
    device: str = "cpu",
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Predict new rows with the saved fold models and the stack.

    Args:
        file: A table with the test file's columns.
        out: A CSV file to write the predictions to.
        folder: The competition's folder. By default the working directory.
        jobs: The cores to use. By default all.
        device: "cuda" lets the transformer predict on the GPU.
        scheduler: The address of a Dask scheduler to predict on.

    Returns:
        A table with the submission's columns, and the file's ids.
    """
    home, compute, path = find_folder(folder), ComputeOptions(jobs, device, scheduler), Path(file).expanduser()
    destination = None if out is None else _checked_destination(home, path, Path(out).expanduser())
    with not_recording(), user_modules_hidden(home):
        stack = load_stack(home)
        models = saved_models(home, stack.needs)
        _say_what_differs(models)
        competition = load_competition(home)
        home.fold_features.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix="predict-", dir=home.fold_features) as scratch, threadpool_limits(1):
            predictor = Predictor(competition, Path(scratch))
            data = predictor.dataset(models[0])
            _check_same_task(competition, data)
            new = NewRows.read(competition, path, data.schema)
            workers = compute.open_scheduler(Path(scratch), [predict_saved.__module__, *_libraries(models)])
            with closing(workers.pool):
                predictions = predictor.predict(models, new, workers)
            decided = stack.decision.apply(stack.predict(predictions, new.rows))
        is_test = list(new.ids) == list(competition.test_ids)  # which then gets the sample's columns and order
        table = final_table(competition, decided, _postprocess(home, stack), new.rows, None if is_test else new.ids)
    if destination:
        write_bytes(destination, submission_bytes(competition, table))
        say(f"Wrote {len(table):,} rows to {destination}, from {', '.join(stack.needs)}.")
    return table


def _libraries(models: list[SavedModel]) -> list[str]:
    """Those that the workers should import before their first job."""
    return sorted({name for saved in models for name in saved.record.versions} & {"lightgbm", "xgboost", "catboost"})


def _postprocess(folder: Folder, stack: FittedStack) -> Postprocess | None:
    """From the stack's script if that is unchanged, since a pickled function needs the same version of Python."""
    if stack.postprocess is None:
        return None
    if is_stack_script_unchanged(folder):
        function: Postprocess = script_arguments(folder)["postprocess"]
        return function
    return stack.load_postprocess()


def _checked_destination(folder: Folder, file: Path, out: Path) -> Path:
    if out.is_dir():
        raise InputError(f"--out {out} is a folder. Name a file, such as {out / 'predictions.csv'}.")
    inputs = [path for path in (file, *folder.input.glob("*")) if path.exists()]
    is_an_input = out.exists() and any(map(out.samefile, inputs))
    if is_an_input or out.parent.resolve().is_relative_to(folder.input.resolve()):
        raise InputError(f"--out {out} is among the files that foldstack only reads. Try --out predictions.csv.")
    return out


def _check_same_task(competition: Competition, data: Dataset) -> None:
    """The decision rule was fitted for one metric, and the models for one target."""
    metric = competition.metric.name
    stacked_under = read_record_or_empty(competition.folder.submission_record).get("metric", metric)
    if data.target != competition.target or stacked_under != metric:
        raise InputError("The target or the metric has changed since the stack was made. Run `foldstack run` first.")


def _say_what_differs(models: list[SavedModel]) -> None:
    if versions := sorted({text for saved in models for text in saved.other_versions}):
        say(f"Some models were trained with {', '.join(versions)}.")
    if tables := sorted({name for saved in models for name in saved.changed_data_files}):
        say(f"Changed since training, and read as it is now: {', '.join(tables)}.")
