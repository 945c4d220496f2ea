"""What the linear meta-model's own solver and the booster meta-model gain: nested CV score and CPU time.

python benchmarks/meta_models.py [COMPETITION_FOLDER ...]

A folder needs saved predictions, and is not changed. Without one, the predictions are simulated.
"""

import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import new_competition
from optuna.distributions import FloatDistribution
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from threadpoolctl import threadpool_limits

from foldstack import load_competition, load_predictions, save_predictions
from foldstack.folds.fold_file import ensure_folds
from foldstack.stacking import Family
from foldstack.stacking.nested import Stacker
from foldstack.stacking.scores import Scores
from foldstack.stacking.search import TrialBudget
from foldstack.stacking.space import Space

TRIALS = 10


def simulated_folder(rows: int = 10_000, models: int = 12) -> Path:
    """Five classes. Half of the models are better where x is negative, and half where it is positive."""
    rng = np.random.default_rng(0)
    logits, x = rng.normal(0, 2, (rows + 100, 5)), rng.normal(size=rows + 100)
    table = pd.DataFrame({"id": range(len(x)), "x": x, "y": (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)})
    folder = new_competition(table[:rows], table[rows:], "logloss")
    sample = table[rows:][["id"]].assign(**dict.fromkeys("01234", 0.2))
    sample.to_csv(folder / "input/sample_submission.csv", index=False)
    for model in range(models):
        noise = np.where((x < 0) == (model % 2 == 0), 1.0, 3.0)[:, None]
        save_predictions(f"m{model}", *np.split(rng.normal(logits, noise), [rows]), folder)
    return folder


def compare(folder: Path) -> None:
    competition, oof = load_competition(folder), load_predictions(folder).oof
    folds = ensure_folds(competition)

    def logits(probabilities: np.ndarray) -> np.ndarray:
        clipped = probabilities.clip(1e-5, 1 - 1e-5)
        return np.log(clipped if len(competition.target.classes) > 2 else clipped / (1 - clipped))

    # Like ours, it tries ten penalties by cross-validation within each set of folds.
    if competition.target.is_classification:
        regression = LogisticRegressionCV(Cs=TRIALS, cv=folds.count - 1, scoring="neg_log_loss", max_iter=300)
        reference = make_pipeline(FunctionTransformer(logits), regression)
    else:
        reference = RidgeCV(np.geomspace(0.1, 1e4, TRIALS))
    spaces = {
        "scikit-learn": Space.parse({}, meta=reference),
        "linear": Space.parse({"shrink": FloatDistribution(2, 2000, log=True)}, meta=Family.LINEAR),
        "booster": Space.parse({"passthrough": True}, meta=Family.BOOSTER),
    }
    print(f"{folder.name}: {oof.shape[1]:,} rows, {len(oof)} models, {competition.metric.name}")
    for name, space in spaces.items():
        started = time.process_time()
        with threadpool_limits(1):
            nested = Stacker(competition, folds, oof, TrialBudget(space, TRIALS)).nested_predictions()
        seconds = time.process_time() - started
        score = Scores(competition, folds, nested).overall
        print(f"  {name:<12} {score:.5f} in {seconds:.1f} s of CPU")


if __name__ == "__main__":
    for given in sys.argv[1:]:
        compare(Path(given))
    if len(sys.argv) == 1:
        compare(temporary := simulated_folder())
        shutil.rmtree(temporary)
