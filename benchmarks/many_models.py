"""The stack alone, on many simulated models whose errors are shared within eight families.

python benchmarks/many_models.py [CLASSES [ROWS [MODELS]]]
"""

import json
import resource
import shutil
import sys

import numpy as np
import pandas as pd
from harness import command, measure, new_competition

from foldstack import load_competition
from foldstack.models.base import probabilities
from foldstack.store.predictions import write_predictions


def main(classes: int = 2, rows: int = 500_000, models: int = 100) -> None:
    rng = np.random.default_rng(0)
    shape = rows + rows // 2, classes if classes > 2 else 1
    signal = 2 * rng.standard_normal(shape, np.float32)
    y = (signal + rng.gumbel(size=shape)).argmax(axis=1) if classes > 2 else signal[:, 0] > rng.logistic(size=shape[0])
    table = pd.DataFrame({"id": range(shape[0]), "x": rng.normal(size=shape[0]), "y": y.astype(int)})
    folder = new_competition(table[:rows], table[rows:], "logloss" if classes > 2 else "auc")
    if classes > 2:
        sample = table[rows:][["id"]].assign(**{str(label): 1 / classes for label in range(classes)})
        sample.to_csv(folder / "input/sample_submission.csv", index=False)
    competition = load_competition(folder)
    families = [rng.uniform(0.4, 1.5) * rng.standard_normal(shape, np.float32) for _ in range(8)]
    for number in range(models):
        scores = signal + families[number % 8] + rng.uniform(0.2, 1) * rng.standard_normal(shape, np.float32)
        predictions = probabilities(scores * rng.uniform(0.6, 1.2), classes)
        write_predictions(folder / f"oof/m{number}", competition, predictions[:rows], predictions[rows:])
    found = measure(command(folder, "stack"), watch_memory=True)
    busy = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    score = json.loads((folder / "submissions/submission.json").read_text())["cv_score"]
    print(f"{found.seconds:.1f} s ({busy:.1f} s of CPU), {found.gigabytes:.2f} GB, CV score {score:.5f}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
