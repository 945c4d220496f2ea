"""How often is a verdict wrong, and what does it cost?

    python benchmarks/verdicts.py FOLDER [FOLDER ...] [--rows 3000] [--trials 4] [--drops 8] [--seed 1]

Each folder is a competition with one target. A sample of its train is trained on, and other rows stay hidden. Each of
two models is compared with itself after a random column is added, after one is copied, and after one is dropped.
A column is useful if dropping it raises the error on the hidden rows, which no verdict sees, by at least 5%.
"""

import argparse
import io
import shutil
import time
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from harness import hidden_score, new_competition

import foldstack
from foldstack.evaluation.verdicts import RetrainVerdicts
from foldstack.folds.fold_file import ensure_folds
from foldstack.models import LightGBM, Linear
from foldstack.parallel.options import ComputeOptions
from foldstack.training.spec import TrainSpec
from foldstack.training.trainer import Trainer, TrainingQueue

MODELS = {"lgbm": LightGBM(learning_rate=0.1, num_leaves=16, feature_fraction=0.5), "linear": Linear()}
HIDDEN_ROWS = 8000
USEFUL_RISE = 0.05
RISES = [-np.inf, 0.01, 0.02, USEFUL_RISE, 0.1, np.inf]


def sampled(source: Path, rows: int, rng: np.random.Generator) -> Path:
    competition = foldstack.load_competition(source)
    y, target = competition.y[:, 0], competition.target
    table = competition.train.assign(y=np.array(target.classes)[y.astype(int)] if target.is_classification else y)
    table = table.sample(frac=1, random_state=rng).assign(id=np.arange(len(table)))
    rows = min(rows, len(table) * 2 // 3)
    train, hidden = table[:rows], table[rows : rows + HIDDEN_ROWS]
    if target.classes:
        hidden = hidden[hidden["y"].isin(train["y"])]
    folder = new_competition(train, hidden, competition.metric.name)
    (folder / "input/sample_submission.csv").unlink()
    with (folder / "competition.toml").open("a") as settings:
        settings.write('id = "id"\ntarget = "y"\n')
    return folder


def add_random(seed: int, rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(random=np.random.default_rng(seed).normal(size=len(rows)))


def add_copy(column: str, rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(copy=rows[column])


def train_trials(folder: Path, trials: int, drops: int, rng: np.random.Generator) -> list[str]:
    """Returns the names of the changed models, as MODEL-CHANGE-NUMBER."""
    competition = foldstack.load_competition(folder)
    columns = list(competition.train)
    specs = []
    for name, model in MODELS.items():
        specs.append(TrainSpec(name, model))
        for number, column in enumerate(rng.choice(columns, trials, replace=False).tolist()):
            specs.append(TrainSpec(f"{name}-random-{number}", model, features=partial(add_random, rng.integers(2**31))))
            specs.append(TrainSpec(f"{name}-copy-{number}", model, features=partial(add_copy, column)))
        for number, column in enumerate(rng.permutation(columns)[:drops].tolist()):
            specs.append(TrainSpec(f"{name}-drop-{number}", model, drop=(column,)))
    with Trainer(competition, ensure_folds(competition), ComputeOptions(jobs=1)) as trainer:
        trainer.train_all(TrainingQueue(list(specs)))
    return [spec.name for spec in specs if spec.name not in MODELS]


def judge(folder: Path, name: str) -> dict[str, object]:
    model, change, _ = name.split("-")
    found = foldstack.compare(model, name, folder=folder)
    scores = np.array([hidden_score(folder, each) for each in (model, name)])
    before, after = 1 - scores if foldstack.load_competition(folder).metric.greater_is_better else scores
    return {"model": model, "change": change, "verdict": found["verdict"], "hidden_rise": after / before - 1}


def verdict_share(folder: Path) -> float:
    """Of the CPU time of retraining the quickest model, with the libraries already imported."""
    spent = []
    original = RetrainVerdicts.after_training

    def timed(*arguments: object) -> None:
        start = time.process_time()
        original(*arguments)
        spent.append(time.process_time() - start)

    column = foldstack.load_competition(folder).train.columns[0]
    start = time.process_time()
    with patch.object(RetrainVerdicts, "after_training", timed):
        record = foldstack.train(MODELS["linear"], name="linear", drop=[column], folder=folder, jobs=1)
    return spent[0] / (time.process_time() - start + record["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--rows", type=int, default=3000, help="to train on, at most")
    parser.add_argument("--trials", type=int, default=4, help="random columns, and copies, for each folder and model")
    parser.add_argument("--drops", type=int, default=8, help="columns to drop in turn, for each folder and model")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()

    found = []
    for source in args.folders:
        rng = np.random.default_rng(args.seed)
        with redirect_stdout(io.StringIO()):
            folder = sampled(source, args.rows, rng)
            names = train_trials(folder, args.trials, args.drops, rng)
            found += [judge(folder, name) | {"competition": source.name} for name in names]
            share = verdict_share(folder)
        print(f"{source.name}: {len(names)} trials; the verdict is {share:.1%} of a linear model's retrain", flush=True)
        shutil.rmtree(folder)

    trials = pd.DataFrame(found)
    for change in ("random", "copy"):
        verdicts = trials.loc[trials["change"] == change, "verdict"]
        print(f"{change}: called better or worse in {(verdicts != 'noise').sum()} of {len(verdicts)}")
    drops = trials[trials["change"] == "drop"].assign(caught=lambda each: each["verdict"] == "worse")
    useful = drops[drops["hidden_rise"] >= USEFUL_RISE]
    print(f"useful column dropped: called worse in {useful['caught'].sum()} of {len(useful)}")
    print(useful.groupby("competition")["caught"].agg(["sum", "count"]))
    print(
        drops.groupby(pd.cut(drops["hidden_rise"], RISES, right=False), observed=True)["caught"].agg(["sum", "count"])
    )


if __name__ == "__main__":
    main()
