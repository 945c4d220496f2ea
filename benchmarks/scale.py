"""Time and peak memory on large made-up competitions.

python benchmarks/scale.py growth budget wide classes levels
"""

import shutil
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from harness import command, hidden_score, measure, new_competition

FIXED = "from foldstack.models import LightGBM\nmodel = LightGBM(learning_rate=0.2, n_estimators=20)\n"
rng = np.random.default_rng(0)


def with_tenth_as_test(rows: pd.DataFrame, metric: str) -> Path:
    cut = round(len(rows) / 1.1)
    rows.insert(0, "id", np.arange(len(rows)))
    return new_competition(rows[:cut], rows[cut:], metric)


def words(codes: np.ndarray) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, [f"v{code}" for code in range(codes.max() + 1)])


@cache
def mixed(train_rows: int) -> Path:
    """30 columns: 16 measurements, 7 whole numbers and 7 categories."""
    count = round(train_rows * 1.1)
    rows = pd.DataFrame(rng.normal(size=(count, 16)).round(4)).add_prefix("x")
    signal = rows.x0 * rows.x1 + np.sin(2 * rows.x2)
    for place, levels in enumerate((2, 5, 12, 40, 300, 2000, 20_000)):
        codes = rng.integers(0, levels, count)
        rows[f"c{place}"], rows[f"n{place}"] = words(codes), rng.integers(0, levels, count)
        signal += rng.normal(0, 0.4, levels)[codes]
    return with_tenth_as_test(rows.assign(y=(signal + rng.logistic(size=count) > 0).astype(int)), "auc")


def report(label: str, folder: Path, *options: object) -> tuple[float, float]:
    found = measure(command(folder, "run", *options), watch_memory=True)
    print(found.output, file=sys.stderr)
    print(
        f"{label}: {found.seconds:.1f} s, {found.gigabytes:.2f} GB, hidden score {hidden_score(folder):.4f}", flush=True
    )
    for made in ("oof", "submissions", "src"):
        shutil.rmtree(folder / made, ignore_errors=True)
    return found.seconds, found.gigabytes


def growth() -> None:
    found = []
    for count in (500_000, 5_000_000):
        (mixed(count) / "src").mkdir()
        (mixed(count) / "src/02_fixed.py").write_text(FIXED)
        found.append(report(f"{count:,} rows, 20 rounds", mixed(count)))
    print("growth of time and of memory:", *(f"{large / small:.1f}x" for small, large in zip(*found, strict=True)))


def budget() -> None:
    report("5,000,000 rows, --budget 600", mixed(5_000_000), "--budget", 600)


def wide() -> None:
    rows = pd.DataFrame(rng.normal(size=(3300, 5000)).round(3)).add_prefix("x")
    rows = rows.assign(y=(rows.iloc[:, :8].sum(axis=1) > 0).astype(int))
    report("5,000 columns, --budget 40", with_tenth_as_test(rows, "auc"), "--budget", 40)


def classes() -> None:
    y = rng.integers(0, 300, 33_000)
    rows = pd.DataFrame(rng.normal(size=(300, 20))[y] + rng.normal(size=(len(y), 20))).add_prefix("x")
    report("300 classes, --budget 30", with_tenth_as_test(rows.assign(y=words(y)), "accuracy"), "--budget", 30)


def levels() -> None:
    codes = rng.permutation(np.arange(2_200_000) % 1_000_000)
    rows = pd.DataFrame({"user": words(codes), "x": rng.normal(size=len(codes)).round(4)})
    rows["y"] = (rng.normal(0, 2, 1_000_000)[codes] + rows.x + rng.logistic(size=len(codes)) > 0).astype(int)
    report("a million levels, --budget 60", with_tenth_as_test(rows, "auc"), "--budget", 60)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        {case.__name__: case for case in (growth, budget, wide, classes, levels)}[name]()
