"""Two published baselines.

python benchmarks/baselines.py [OTTO_TRAIN_CSV]
"""

import shutil
import sys

import pandas as pd
from harness import command, hidden_score, measure, new_competition
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

STOCK = {
    "knn": ("neighbors", "KNeighborsClassifier"),
    "random_forest": ("ensemble", "RandomForestClassifier"),
    "tree": ("tree", "DecisionTreeClassifier"),
    "adaboost": ("ensemble", "AdaBoostClassifier"),
}
OTTO_PUBLISHED = {"xgb": 0.7667, "lgbm": 0.7357, "catboost": 0.6964}
OTTO_BUDGET = 25


def breast_cancer() -> None:
    data = load_breast_cancer(as_frame=True)
    rows = data.data.assign(id=range(len(data.data)), y=data.target)
    for label, estimators in {"the shipped scripts": {}, "scikit-learn's defaults": STOCK}.items():
        folder = new_competition(*train_test_split(rows, test_size=0.2, random_state=0), "accuracy")
        (folder / "src").mkdir()
        for name, (module, estimator) in estimators.items():
            (folder / f"src/02_{name}.py").write_text(f"from sklearn.{module} import *\nmodel = {estimator}()\n")
        measure(command(folder, "run", "--folds", 7, "--models", *STOCK))
        print(f"breast cancer, {label}: {hidden_score(folder):.4f} (published 0.9737; one row is 0.0088)")
        shutil.rmtree(folder)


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
