"""Tiny competitions for tests."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd


def rows(count=500, seed=0):
    """An id, two normal features, and a 0/1 target `y` that `x1` decides."""
    x1, x2 = np.random.default_rng(seed).normal(size=(2, count))
    return pd.DataFrame({"id": np.arange(count), "x1": x1, "x2": x2, "y": (x1 > 0).astype(int)})


def split(table, hidden=100):
    """Train, and the last rows as test."""
    cut = len(table) - hidden
    return table[:cut].copy(), table[cut:].copy()


def run_examples(examples, folder):
    """Run (language, code) blocks in one shell. Python code is saved as the file that its first line names."""
    steps = [f'python() {{ "{sys.executable}" "$@"; }}; foldstack() {{ python -m foldstack "$@"; }}\n']
    for language, code in examples:
        name = code.splitlines()[0].removeprefix("# ")
        steps.append(code if language == "sh" else f"cat > {name} <<'END'\n{code}END\n")
    done = subprocess.run(["bash", "-ec", "".join(steps)], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@dataclass
class Contest:
    folder: Path

    def write(self, train, test, sample=None):
        """Test's answers in `y` are left out. The default sample is `id` and `y`; False writes none."""
        if sample is None:
            sample = pd.DataFrame({"id": test["id"], "y": train["y"].dropna().iloc[0]})
        inputs = self.folder / "input"
        inputs.mkdir(parents=True, exist_ok=True)
        train.to_csv(inputs / "train.csv", index=False)
        test.drop(columns="y", errors="ignore").to_csv(inputs / "test.csv", index=False)
        if sample is not False:
            sample.to_csv(inputs / "sample_submission.csv", index=False)

    def cli(self, *args):
        """Run `foldstack ARGS` inside the competition's folder."""
        self.folder.mkdir(parents=True, exist_ok=True)
        line = [sys.executable, "-m", "foldstack", *map(str, args)]
        return subprocess.run(line, cwd=self.folder, capture_output=True, text=True, timeout=300)
