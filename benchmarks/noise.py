"""Mean CV AUC on 3,000 rows that nothing predicts: 0.5, unless something leaks.

    python benchmarks/noise.py [SEEDS]

The control encodes a category with the target of all rows, as many notebooks do, and must fail.
"""

import contextlib
import io
import json
import os
import shutil
import sys

import numpy as np
import pandas as pd
from harness import new_competition

import foldstack
from foldstack.core.console import table
from foldstack.metrics.classification import auc

BOOSTERS = ["lgbm", "xgb", "catboost"]


def scores(seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(3300, 6))).add_prefix("x")
    rows = rows.assign(id=range(3300), code=rng.integers(0, 300, 3300), y=rng.integers(0, 2, 3300))
    rows["shop"] = [f"s{number}" for number in rng.integers(0, 1000, 3300)]
    train = rows[:3000]
    folder = new_competition(train, rows[3000:], "auc")
    with contextlib.redirect_stdout(io.StringIO()):
        foldstack.run(folder, models=BOOSTERS)
    record = json.loads((folder / "submissions/submission.json").read_text())
    shutil.rmtree(folder)
    leaky = train.groupby("shop")["y"].transform("mean").to_numpy()
    control = auc(train[["y"]].to_numpy(float), leaky[:, None], None)
    return record["model_scores"] | {"stack": record["cv_score"], "leaky control": control}


if __name__ == "__main__":
    os.environ["FOLDSTACK_MLFLOW"] = "0"
    found = pd.DataFrame(map(scores, range(int(sys.argv[1]) if sys.argv[1:] else 30)))
    lines = [
        [name, f"{values.mean():.4f}", f"{values.sem():.4f}", "honest" if abs(values.mean() - 0.5) < 0.01 else "LEAKS"]
        for name, values in found.items()
    ]
    print(table(["model", "mean CV AUC", "standard error", "verdict"], lines))
