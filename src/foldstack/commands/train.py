"""Training one model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from foldstack.commands.options import script_options
from foldstack.commands.reporting import Reporter
from foldstack.competition.loading import load_competition
from foldstack.core.console import say
from foldstack.core.folder import Folder
from foldstack.core.scripts import NUMBERED, release_own_modules, running_script, stage
from foldstack.features.custom import AddFeatures
from foldstack.features.views import View
from foldstack.folds.fold_file import ensure_folds
from foldstack.store.cleanup import tidy
from foldstack.store.results import current_results
from foldstack.training.spec import make_recipe
from foldstack.training.trainer import ComputeOptions, Trainer, score_line


@stage
def train(
    model: Any,
    *,
    name: str | None = None,
    view: View | None = None,
    features: AddFeatures | None = None,
    drop: Sequence[str] = (),
    stack_on: Sequence[str] = (),
    seeds: int = 1,
    refit: bool = False,
    only_fold: int | None = None,
    tuned: bool = False,
    folder: str | Path | Folder | None = None,
    jobs: int | None = None,
    device: str = "cpu",
    scheduler: str | None = None,
) -> dict[str, Any] | None:
    """Train over the shared folds, save to oof/NAME and return the record, or None if the model bows out.

    model      a family from foldstack.models, any estimator or pipeline, or a function (x, y, x_new)
    name       by default the script's, without its number
    view       the form of the features that the model gets
    features   a function that adds columns to the rows, for this model only
    drop       columns to leave out, for this model only
    stack_on   other models, whose saved predictions become features
    seeds      how many seeds to average
    refit      predict test with one model fitted on all rows
    only_fold  try one fold, counted from 0, and save nothing
    tuned      the settings were chosen on the shared folds, so the CV score is a little flattered
    """
    script, where = running_script(), ComputeOptions(jobs, device, scheduler)
    options = script_options(script) if script and NUMBERED.fullmatch(script.name) else {}
    where = ComputeOptions(**vars(where) | {key: options.pop(key) for key in vars(where) if key in options})
    recipe = make_recipe(
        script,
        model,
        name,
        view,
        features=features,
        drop=drop,
        stack_on=stack_on,
        seeds=seeds,
        refit=refit,
        only_fold=only_fold,
        tuned=tuned,
    )
    competition = load_competition(folder, **options)
    release_own_modules(competition.folder)
    folds = ensure_folds(competition)
    with Reporter(competition.folder) as reporter, Trainer(competition, folds, where, reporter.log_results) as trainer:
        if trainer.is_current(recipe):
            say(f"{score_line(recipe.name, trainer.records[recipe.name])}, unchanged since it was trained")
        else:
            if only_fold is None:
                reporter.start_tracking()
            trainer.train_all([recipe], announce_failures=False)
            trainer.close()
            tidy(competition.folder, current_results(competition, folds))
    for fault in trainer.failed.values():
        raise fault
    return trainer.records.get(recipe.name)
