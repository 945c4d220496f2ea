"""A small made-up competition, for a folder whose input/ is empty."""

from pathlib import Path

import numpy as np
import pandas as pd

from foldstack.core.files import locked, write_bytes
from foldstack.core.folder import Folder

TRAIN_ROWS, TEST_ROWS = 2000, 500


def demo_folder(folder: Folder) -> Folder:
    """The demo's own folder under this one. It runs this one's scripts, and changes nothing else."""
    demo = folder.demo
    with locked(demo.root / ".lock"):
        _write_if_missing(demo.root / ".gitignore", "*\n")
        for name, table in _tables().items():
            _write_if_missing(demo.input / f"{name}.csv", table.to_csv(index=False))
        if not demo.settings.exists():
            write_bytes(demo.settings, b'metric = "auc"\n')
        if folder.src.is_dir() and not demo.src.is_symlink() and not demo.src.exists():
            demo.src.symlink_to(Path("..") / folder.src.name, target_is_directory=True)
    return demo


def _write_if_missing(path: Path, text: str) -> None:
    if not path.exists():
        write_bytes(path, text.encode())


def _tables() -> dict[str, pd.DataFrame]:
    """Which subscribers leave?"""
    rng, count = np.random.default_rng(0), TRAIN_ROWS + TEST_ROWS
    days = rng.integers(0, 1000, count)
    table = pd.DataFrame(
        {
            "id": np.arange(count),
            "joined": np.datetime64("2021-01-01") + days,
            "plan": rng.choice(["basic", "plus", "family"], count, p=[0.5, 0.3, 0.2]),
            "region": rng.choice(["north", "south", "east", "west"], count),
            "age": rng.integers(18, 80, count),
            "monthly_fee": rng.lognormal(3, 0.4, count).round(2),
            "hours_a_week": rng.gamma(2, 4, count).round(1),
            "complaints": rng.poisson(0.7, count),
        }
    )
    risk = (
        0.6 * table.complaints
        + table.monthly_fee / (table.hours_a_week + 4)
        + 1.5 * ((table.plan == "basic") & (table.age < 35))
        - 0.7 * (table.region == "north")
        + days / 600
    )
    table["left"] = (risk + rng.logistic(size=count) > 4.5).astype(int)
    table["hours_a_week"] = table.hours_a_week.mask(rng.random(count) < 0.05)
    train, test = table[:TRAIN_ROWS], table[TRAIN_ROWS:].drop(columns="left")
    return {"train": train, "test": test, "sample_submission": test[["id"]].assign(left=0.5)}
