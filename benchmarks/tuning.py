"""One model's error on a hidden test set, before and after `foldstack tune`.

    python benchmarks/tuning.py FOLDER --model lgbm --budget 120 --metric auc

FOLDER has input/, perhaps a competition.toml, and hidden.csv: test's ids with their true targets. It is only read.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from harness import hidden_answers

from foldstack import load_competition
from foldstack.core.console import format_score, table
from foldstack.metrics.losses import training_loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="lgbm")
    parser.add_argument("--budget", default="120")
    args, options = parser.parse_known_args()  # the rest, such as --metric and --jobs, go to foldstack

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        shutil.copytree(args.folder / "input", folder / "input")
        for settings in args.folder.glob("competition.toml"):
            shutil.copyfile(settings, folder / settings.name)

        def foldstack(*words: str) -> None:
            line = [sys.executable, "-m", "foldstack", *words, "--dir", temporary, *options]
            subprocess.run(line, check=True, env=os.environ | {"FOLDSTACK_MLFLOW": "0"})

        start = time.monotonic()
        foldstack("tune", args.model, "--budget", args.budget)
        seconds = time.monotonic() - start
        names = [args.model, *(f"{args.model}_tuned" for _ in folder.glob("src/*_tuned.py"))]
        foldstack("run", "--models", *names)

        study = json.loads(next(folder.glob("oof/.tuning/[!.]*.json")).read_bytes())
        print(f"\n{len(study['trials'])} trials in {seconds:.1f} s, at effort {study['effort']}")
        header = ["model", f"CV {study['metric']}", f"hidden {study['metric']}", "hidden training loss"]
        print(table(header, [[name, *map(format_score, scores(folder, name, args.folder))] for name in names]))


def scores(folder: Path, name: str, source: Path) -> tuple[float, float, float]:
    """Of the model alone, with the plain decision rule."""
    competition, y = load_competition(folder), hidden_answers(folder, source / "hidden.csv")
    metric, forward = competition.metric, competition.metric.transform.forward
    found = pd.read_parquet(folder / "oof" / name / "test.parquet").iloc[:, 1:].to_numpy(float)
    cv_score = json.loads((folder / "oof" / name / "run.json").read_bytes())["cv_score"]
    return cv_score, metric.score(competition.target, y, found), training_loss(metric.loss, forward(y), forward(found))


if __name__ == "__main__":
    main()
