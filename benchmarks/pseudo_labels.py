"""Do pseudo-labels leak, and do they help?

    python benchmarks/pseudo_labels.py            mean CV AUC on noise: 0.5, unless something leaks
    python benchmarks/pseudo_labels.py FOLDER...  CV and hidden scores, with and without them

Each folder is a competition, with test's answers in hidden.csv. The control on noise labels test with the mean of all
the fold models, as many notebooks do, and must fail.
"""

import contextlib
import io
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from harness import hidden_score, new_competition
from sklearn.neighbors import KNeighborsClassifier

import foldstack
from foldstack.core.console import table
from foldstack.metrics.classification import auc
from foldstack.models import LightGBM

SEEDS = 10


def cv_score(model: object, folder: Path, name: str, pseudo: str | None = None) -> float:
    with contextlib.redirect_stdout(io.StringIO()):
        return foldstack.train(model, name=name, pseudo=pseudo, folder=folder, jobs=1)["cv_score"]


def on_noise(seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"id": range(3000), "a": rng.normal(size=3000), "b": rng.normal(size=3000)})
    rows["y"] = rng.integers(0, 2, 3000)
    folder, model = new_competition(rows[:1000], rows[1000:], "auc"), KNeighborsClassifier(3)
    scores = {"plain": cv_score(model, folder, "plain"), "pseudo": cv_score(model, folder, "pseudo", "plain")}

    x, y, oof = rows[["a", "b"]].to_numpy(), rows["y"].to_numpy(copy=True), np.zeros(1000)
    y[1000:] = pd.read_parquet(folder / "oof/plain/test.parquet")["y"].round()
    for train, valid in foldstack.load_folds(folder).splits():
        known = np.concatenate([train, np.arange(1000, 3000)])
        oof[valid] = model.fit(x[known], y[known]).predict_proba(x[valid])[:, 1]
    shutil.rmtree(folder)
    return scores | {"leaky control": auc(y[:1000, None].astype(float), oof[:, None], None)}


def on_competition(folder: Path) -> list[str]:
    cv = [cv_score(LightGBM(), folder, "plain"), cv_score(LightGBM(), folder, "pseudo", "plain")]
    hidden = [hidden_score(folder, name) for name in ("plain", "pseudo")]
    return [folder.name, foldstack.load_competition(folder).metric.name, *(f"{score:.4f}" for score in cv + hidden)]


if __name__ == "__main__":
    os.environ["FOLDSTACK_MLFLOW"] = "0"
    if folders := sys.argv[1:]:
        header = ["competition", "metric", "CV", "CV, pseudo", "hidden", "hidden, pseudo"]
        print(table(header, [on_competition(Path(folder).resolve()) for folder in folders]))
    else:
        found = pd.DataFrame(map(on_noise, range(SEEDS)))
        lines = [[name, f"{values.mean():.4f}", f"{values.sem():.4f}"] for name, values in found.items()]
        print(table(["model", "mean CV AUC", "standard error"], lines))
