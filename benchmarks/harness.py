"""What the benchmarks share: laying out a competition, and measuring a command."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from foldstack import load_competition
from foldstack.competition.ids import positions
from foldstack.competition.targets import encode_target
from foldstack.io.raw_table import RawTable
from foldstack.stacking.fitted import load_stack


@dataclass(frozen=True)
class Measure:
    seconds: float
    gigabytes: float  # the peak over all processes; a shared page counts once
    output: str


def new_competition(train: pd.DataFrame, test: pd.DataFrame, metric: str) -> Path:
    """Both tables have `id` and `y`. Test's answers go to hidden.csv."""
    import pyarrow as pa
    import pyarrow.csv

    folder = Path(tempfile.mkdtemp(prefix="foldstack-benchmark-"))
    (folder / "input").mkdir()
    sample = test[["id"]].assign(y=train["y"].iloc[0])
    files = {"input/train": train, "input/test": test.drop(columns="y"), "input/sample_submission": sample}
    for name, table in (files | {"hidden": test[["id", "y"]]}).items():
        pyarrow.csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), folder / f"{name}.csv")
    (folder / "competition.toml").write_text(f'metric = "{metric}"\n')
    return folder


def command(folder: Path, *words: object) -> list[str]:
    return [sys.executable, "-m", "foldstack", *map(str, words), "--dir", str(folder)]


def measure(line: list[str], watch_memory: bool = False, directory: Path | None = None) -> Measure:
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(line, stdout=log, stderr=subprocess.STDOUT, cwd=directory)
        while watch_memory and process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_full_info().pss for each in (process, *process.children(True))))
            time.sleep(0.5)
        status, seconds = process.wait(), time.perf_counter() - start
        log.seek(0)
        output = log.read()
    if status:
        raise SystemExit(f"{' '.join(line)} ended with status {status}:\n{output}")
    return Measure(seconds, peak / 1e9, output)


def hidden_answers(folder: Path, hidden: Path) -> np.ndarray:
    """The true targets, in test's order."""
    competition, sheet = load_competition(folder), RawTable.read(hidden)
    order = positions(competition.test_ids, competition.id_spec.ids(sheet))
    return encode_target(sheet, competition.target, competition.metric)[order]


def hidden_score(folder: Path, model: str | None = None, hidden: Path | None = None) -> float:
    """Of one model's saved test predictions, or of the stack's."""
    competition = load_competition(folder)

    def saved(name: str) -> np.ndarray:
        return pd.read_parquet(folder / "oof" / name / "test.parquet").iloc[:, 1:].to_numpy()

    y = hidden_answers(folder, hidden or folder / "hidden.csv")
    if model:
        return competition.metric.score(competition.target, y, saved(model).astype(float))
    stack = load_stack(competition.folder)
    blended = stack.predict({name: saved(name) for name in stack.needs}, competition.test)
    return competition.metric.score(competition.target, y, blended, None, stack.decision)
