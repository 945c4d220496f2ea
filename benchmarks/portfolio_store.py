"""Store the out-of-fold and hidden predictions of many scripts on many competitions, for portfolio.py.

    python benchmarks/portfolio_store.py FOLDER STORE [--scripts MORE_SCRIPTS] [--only otto loan]

Each competition in FOLDER has input/, a competition.toml with the metric, and hidden.csv: test's ids with their true
targets. Keep both folders outside the repository. It uses one core, skips what is stored, and may be started twice.
"""

import argparse
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from threadpoolctl import threadpool_limits

from foldstack import load_competition
from foldstack.budget.candidates import EFFORTS
from foldstack.budget.costs import cost_model
from foldstack.core.folder import shipped_scripts
from foldstack.features.dataset import FoldSpec
from foldstack.features.fold_table import fold_table
from foldstack.folds.fold_file import ensure_folds
from foldstack.parallel.jobs import WorkerContext
from foldstack.parallel.options import ComputeOptions
from foldstack.training.cv import REFIT, best_iterations
from foldstack.training.fit import FitSpec, fit_fold, predict_fold
from foldstack.training.model_script import read_spec, trains_inside_a_run
from foldstack.training.trainer import Trainer

ENOUGH_VALIDATION_ROWS = 8000  # large data is fitted on only as many folds as give these
FIT_SECONDS, MAX_FIT_SECONDS = 1.2, 4  # a slower model gets less effort, as in a budget, or is left out


def predictions(context, data, model) -> dict:
    count = int(np.clip(np.ceil(ENOUGH_VALIDATION_ROWS * data.folds.count / data.train_count), 2, data.folds.count))
    folds = [FoldSpec(number) for number in range(count)]
    for fold in folds:  # the features that models share are nobody's cost
        fold_table(data, fold, model.view, cached=context.cached)
    start = time.process_time()
    fits = [fit_fold(context, data, FitSpec(model, fold, range(1))) for fold in folds]
    iterations = best_iterations(fits) if model.iterative else None
    if model.iterative:
        chosen = [best_iterations(fits[:index] + fits[index + 1 :]) for index in range(count)]
        fits = [
            predict_fold(context, data, fit, list(map(min, fit.iterations, best)), predicts_test=True)
            for fit, best in zip(fits, chosen, strict=True)
        ]
    seconds = (time.process_time() - start) / count
    refit = fit_fold(context, data, FitSpec(model, REFIT, range(1), iterations=iterations))
    oof = np.full((data.train_count, fits[0].valid.shape[1]), np.nan)
    for fold, fit in zip(folds, fits, strict=True):
        oof[data.split(fold)[1]] = fit.valid
    arrays = {"oof": oof, "test": np.mean([fit.test for fit in fits], axis=0), "refit": refit.test}
    return {name: data.transform.inverse(values) for name, values in arrays.items()} | {"seconds": seconds}


def store(folder: Path, scripts: list[Path], out: Path) -> None:
    competition = load_competition(folder)
    trainer = Trainer(competition, ensure_folds(competition), ComputeOptions(1, "cpu", None))
    with tempfile.TemporaryDirectory() as scratch:
        context = WorkerContext(1, "cpu", Path(scratch), lambda note: None)
        for script in scripts:
            spec = read_spec(competition.folder, script)
            path = out / f"{spec.name}.npz"
            if path.exists() or not spec.model.runs_by_default or not (size := trainer.size(spec)):
                continue
            data = trainer.datasets.get(spec).data
            efforts = [cost_model(spec.model.for_data(data)).with_effort(effort) for effort in EFFORTS if effort <= 1]
            quick = [model for model in efforts if cost_model(model).seconds(size) <= FIT_SECONDS]
            model = quick[-1] if quick else efforts[0]
            if (estimate := cost_model(model).seconds(size)) <= MAX_FIT_SECONDS:
                stored = predictions(context, data, model) | asdict(replace(size, shared_seconds=0))
                np.savez(path, **stored, estimate=estimate, family=spec.family)
                print(folder.name, spec.name, f"{stored['seconds']:.2f} s a fold, estimated {estimate:.2f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("store", type=Path)
    parser.add_argument("--scripts", type=Path, help="a folder of numbered scripts to try beside the shipped ones")
    parser.add_argument("--only", nargs="+", help="these competitions")
    args = parser.parse_args()
    paths = [*shipped_scripts().values(), *(sorted(args.scripts.glob("*.py")) if args.scripts else [])]
    for name in args.only or sorted(path.parent.name for path in args.folder.glob("*/hidden.csv")):
        (args.store / name).mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(args.store / name / ".lock", timeout=0), threadpool_limits(1):
                store(args.folder / name, list(filter(trains_inside_a_run, paths)), args.store / name)
        except Timeout:
            continue
