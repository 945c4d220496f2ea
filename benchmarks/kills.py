"""Kill a run at a random moment, run it again, and compare the submission with an undisturbed one.

python benchmarks/kills.py [RUNS]
"""

import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from harness import command, measure, new_competition

RUN = ("run", "--models", "lgbm", "linear", "mlp")


def fresh() -> Path:
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(2500, 4))).add_prefix("x").assign(id=range(2500))
    rows["y"] = (rows.x0 * rows.x1 + rng.normal(size=2500) > 0).astype(int)
    return new_competition(rows[:2000], rows[2000:], "auc")


def main(runs: int) -> None:
    os.environ["FOLDSTACK_MLFLOW"] = "0"
    folder = fresh()
    seconds = measure(command(folder, *RUN)).seconds
    expected = (folder / "submissions/submission.csv").read_bytes()
    shutil.rmtree(folder)
    rng, same, killed, survivors = random.Random(0), 0, 0, 0
    while killed < runs:
        folder = fresh()
        process = psutil.Popen(command(folder, *RUN), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            process.wait(rng.uniform(0.1, seconds))
        except psutil.TimeoutExpired:
            children = process.children(recursive=True)
            process.send_signal(signal.SIGKILL if killed % 5 else signal.SIGINT)
            process.wait()
            measure(command(folder, *RUN))
            killed += 1
            survivors += sum(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children)
            same += (folder / "submissions/submission.csv").read_bytes() == expected
        shutil.rmtree(folder)
    print(f"{same} of {killed} killed runs resumed to the same bytes; {survivors} processes were left behind")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50)
