"""Two published baselines.

python benchmarks/baselines.py [OTTO_TRAIN_CSV]
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from harness import command, hidden_score, measure, new_competition
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

PUBLISHED_MODELS = {
    "knn": ("neighbors", "KNeighborsClassifier", "n_neighbors=4"),
    "forest": ("ensemble", "RandomForestClassifier", "100, random_state=0"),
    "tree": ("tree", "DecisionTreeClassifier", ""),
    "adaboost": ("ensemble", "AdaBoostClassifier", "n_estimators=100"),
}
MODEL_SCRIPT = """from sklearn.{0} import {1}
from foldstack import View, train
train({1}({2}), view=View.RAW)
"""
STACK_SCRIPT = """from sklearn.linear_model import LogisticRegression
from foldstack import stack
stack(meta=LogisticRegression(C=10))
"""
SPLITS = 20  # one split of 114 rows is noise; the first is the published one
OTTO_PUBLISHED = {"xgb": 0.7667, "lgbm": 0.7357, "catboost": 0.6964}
OTTO_BUDGET = 25


def write_published_recipe(folder: Path, train: pd.DataFrame) -> None:
    """Four models on the raw columns, seven unshuffled folds, and a logistic regression over them."""
    (folder / "src").mkdir()
    for name, parts in PUBLISHED_MODELS.items():
        (folder / f"src/02_{name}.py").write_text(MODEL_SCRIPT.format(*parts))
    (folder / "src/90_stack.py").write_text(STACK_SCRIPT)
    (folder / "oof").mkdir()
    train[["id"]].assign(fold=np.arange(len(train)) * 7 // len(train)).to_csv(folder / "oof/folds.csv", index=False)


def breast_cancer() -> None:
    data = load_breast_cancer(as_frame=True)
    rows = data.data.assign(id=range(len(data.data)), y=data.target)
    scores: dict[str, list[float]] = {"published recipe": [], "default run": []}
    for seed in range(SPLITS):
        train, test = train_test_split(rows, test_size=0.2, random_state=seed)
        for label, accuracies in scores.items():
            folder = new_competition(train, test, "accuracy")
            if label == "published recipe":
                write_published_recipe(folder, train)
            measure(command(folder, "run"))
            accuracies.append(hidden_score(folder))
            print(f"breast cancer, split {seed}, {label}: {accuracies[-1]:.4f}", flush=True)
            shutil.rmtree(folder)
    for label, accuracies in scores.items():
        print(f"breast cancer, {label}: {accuracies[0]:.4f} (published 0.9737), mean {np.mean(accuracies):.4f}")
    differences = np.subtract(scores["default run"], scores["published recipe"])
    print(f"default minus recipe: {differences.mean():.4f} ± {differences.std(ddof=1) / np.sqrt(SPLITS):.4f}")


def otto(file: str) -> None:
    rows = pd.read_csv(file).rename(columns={"target": "y"})
    for name, published in OTTO_PUBLISHED.items():
        folder = new_competition(*train_test_split(rows, test_size=0.2, random_state=0), "accuracy")
        measure(command(folder, "run", "--models", name, "--budget", OTTO_BUDGET))
        trained = min(folder.glob("oof/[!.]*/run.json"), key=lambda path: path.stat().st_mtime).parent.name
        print(f"otto, {trained}: {hidden_score(folder, trained):.4f} (published {published})")
        shutil.rmtree(folder)


if __name__ == "__main__":
    breast_cancer()
    for file in sys.argv[1:]:
        otto(file)
