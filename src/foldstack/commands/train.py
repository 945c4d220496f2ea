"""Training one model."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from foldstack.commands.options import script_options
from foldstack.commands.reporting import warn_about_data
from foldstack.competition.loading import load_competition
from foldstack.core.console import say
from foldstack.core.folder import Folder, script_name
from foldstack.core.scripts import calling_script, stage
from foldstack.core.user_code import find_folder, main_script_path, user_modules_hidden
from foldstack.evaluation.verdicts import RetrainVerdicts
from foldstack.features.custom import AddFeatures
from foldstack.features.views import View
from foldstack.folds.fold_file import ensure_folds
from foldstack.models.base import Model
from foldstack.parallel.options import ComputeOptions
from foldstack.store.cleanup import clean_up
from foldstack.store.records import RunRecord
from foldstack.store.results import current_results
from foldstack.tracking.process import logged_afterwards
from foldstack.training.saving import score_line
from foldstack.training.spec import TrainSpec
from foldstack.training.trainer import Trainer, TrainingQueue


@stage
def train(
    model: Any,
    *,
    name: str | None = None,
    view: View | None = None,
    features: AddFeatures | None = None,
    generators: Sequence[Any] = (),
    drop: Sequence[str] = (),
    stack_on: Sequence[str] = (),
    baseline: Model | Callable[..., Any] | str | bool | None = None,
    extra: str | Sequence[str] | Literal[False] | None = None,
    extra_weight: float = 1.0,
    pseudo: str | None = None,
    seeds: int = 1,
    refit: float = False,
    only_fold: int | None = None,
    tuned: bool = False,
    folder: str | Path | Folder | None = None,
    jobs: int | None = None,
    device: str = "cpu",
    scheduler: str | None = None,
) -> dict[str, Any] | None:
    """Cross-validate a model on the shared folds, and save its predictions to oof/NAME.

    A model whose saved result is current is not trained again.

    Args:
        model: A family from `foldstack.models`, any scikit-learn estimator or pipeline, or a function (x, y, x_new).
        name: That of the result. By default the script's, without its number.
        view: The form in which the model gets the features.
        features: A function that adds columns to the rows, for this model only.
        generators: Feature generators that are fitted inside each training fold, for this model only.
        drop: Columns to leave out, for this model only.
        stack_on: Other models, whose predictions become features.
        baseline: For a numeric target, the model learns only what this leaves unexplained: a function of the rows, the
            name of another model or, in a forecast, `SeasonalNaive()`, `ExponentialSmoothing()` or a function of
            (rows, history). True is a forecast's own, which the built-in families get by default, and False is none.
        extra: Files in input/ of more labelled rows, for this model only, beside those that competition.toml names.
            False leaves those out.
        extra_weight: The weight of a row of these files, where a training row counts 1.
        pseudo: Another model. Each fold also trains on test's rows, labelled by that model's fit on the same fold.
        seeds: How many seeds to average.
        refit: The share of the test prediction that comes from one model fitted on all rows; the rest is the mean
            of the fold models. True is 1.
        only_fold: Try one fold, counted from 0, and save nothing.
        tuned: Marks the CV score as optimistic, because the hyperparameters were chosen on these folds.
        folder: The competition's folder. By default the one above the script, or the working directory.
        jobs: The cores to use. By default all.
        device: "cuda" moves a model that can to the GPU.
        scheduler: The address of a Dask scheduler to train on.

    Returns:
        The content of oof/NAME/run.json, or None if the model was skipped as unsuited to the data.
    """
    arguments = dict(locals())
    home, script, started_on = find_folder(folder), calling_script(), main_script_path()
    if script and script.log.folder != home:
        script = None
    if name is None and script is None and started_on:
        arguments["name"] = script_name(started_on)
    spec = TrainSpec.from_arguments(arguments, script)
    options: dict[str, Any] = {"jobs": jobs, "device": device, "scheduler": scheduler} | script_options()
    compute = ComputeOptions(options.pop("jobs"), options.pop("device"), options.pop("scheduler"))
    competition = load_competition(home, **options)
    folds = ensure_folds(competition)

    with user_modules_hidden(home), logged_afterwards(home):
        verdict = RetrainVerdicts(competition, folds).after_training
        with Trainer(competition, folds, compute, announces_failures=False, on_scored=verdict) as trainer:
            if trainer.is_current(spec):
                record = trainer.records[spec.name]
                say(f"{score_line(spec.name, RunRecord.from_dict(record))}, unchanged since it was trained")
                return record
            trainer.train_all(TrainingQueue([spec]))
        for fault in trainer.failed.values():
            raise fault
        warn_about_data(competition, folds)
        clean_up(home, current_results(competition, folds))
    return trainer.records.get(spec.name)
