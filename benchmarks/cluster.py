"""A real Dask scheduler and two workers on loopback against a local run, then again with a worker killed mid-fit.

    python benchmarks/cluster.py [ROWS]

One of the models is a class that exists only in the competitor's script.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "tests/parallel")]
from helpers import Contest, rows, split  # noqa: E402
from loopback import OWN_MODEL, Loopback, until  # noqa: E402


def start(folder: Path, signals: Path, count: int, *options: str) -> subprocess.Popen:
    table = rows(count)
    table["x1"] += table["x2"] ** 2 + np.random.default_rng(1).normal(size=count)
    Contest(folder).write(*split(table, count // 5))
    (folder / "src").mkdir()
    for script in ("02_lgbm.py", "03_xgb.py", "05_linear.py", "06_mlp.py"):
        shutil.copy(ROOT / "src" / script, folder / "src")
    (folder / "src/20_own.py").write_text(OWN_MODEL.format(signals=str(signals)))
    line = [sys.executable, "-m", "foldstack", "run", "--metric", "auc", *options]
    return subprocess.Popen(line, cwd=folder, stdout=subprocess.DEVNULL, env=os.environ | {"FOLDSTACK_MLFLOW": "0"})


def predictions(folder: Path) -> np.ndarray:
    tables = [pd.read_parquet(path) for path in sorted(folder.glob("oof/[!.]*/*.parquet"))]
    tables.append(pd.read_csv(folder / "submissions/submission.csv"))
    return np.concatenate([table["y"] for table in tables])


def main(count: int = 20_000) -> None:
    with tempfile.TemporaryDirectory() as temporary, Loopback(Path(temporary) / "cluster") as cluster:
        home, workers = Path(temporary), cluster.add_workers(2)
        for name in ("local", "cluster", "one worker killed"):
            signals, folder = home / f"{name} signals", home / f"{name} run"
            signals.mkdir()
            options = ("--jobs", "2") if name == "local" else ("--scheduler", cluster.address)
            began, driver = time.monotonic(), start(folder, signals, count, *options)
            if "killed" in name:
                (signals / "hold").touch()
                until(lambda signals=signals: list(signals.glob(f"fit-{workers[0].pid}-*")), 600)
                cluster.end(workers[0])
                (signals / "hold").unlink()
            assert driver.wait() == 0
            seconds, found = time.monotonic() - began, predictions(folder)
            difference = np.abs(found - predictions(home / "local run")).max()
            print(f"{name:18} {seconds:5.1f} s, {len(found):,} predictions, largest difference {difference:g}")
        print(f"Scratch folders left on living workers: {len(cluster.leftovers())}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
