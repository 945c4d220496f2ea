"""Small competitions and scripts for the tests of predict, tune and the recipes."""

import textwrap

import numpy as np
import pandas as pd

from foldstack import load_competition
from foldstack.commands.stack import last_stage
from foldstack.folds.fold_file import ensure_folds
from foldstack.parallel.options import ComputeOptions
from foldstack.training.scripts import ScriptQueue, Scripts
from foldstack.training.trainer import Trainer

# A model that needs no library, so that a worker starts at once.
RIDGE = """
import numpy as np
from foldstack import train

def model(x, y, x_new, sample_weight=None, alpha=1.0):
    x, x_new = (np.c_[np.ones(len(part)), part].astype(float) for part in (x, x_new))
    weighted = x.T * (1 if sample_weight is None else sample_weight)
    return x_new @ np.linalg.solve(weighted @ x + alpha * np.eye(x.shape[1]), weighted @ y)
"""


def mixed(count=300, seed=0):
    """Numbers with blanks, categories, a date and free text, with a continuous `y`."""
    rng = np.random.default_rng(seed)
    words = np.array([f"word{number}" for number in range(40)])
    table = pd.DataFrame(
        {
            "id": np.arange(1000, 1000 + count),
            "x1": rng.normal(size=count),
            "x2": np.where(rng.random(count) < 0.1, np.nan, rng.normal(size=count)),
            "shop": rng.choice([f"s{number}" for number in range(12)], count),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 90, count), "D"),
            "note": [" ".join(rng.choice(words, 6)) for _ in range(count)],
        }
    )
    return table.assign(y=table["x1"] + (table["shop"] == "s1") + 0.5 * rng.normal(size=count))


def write(contest, name, text):
    path = contest.folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))
    return path


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def finish(contest):
    """The last stage alone. The report is left out: it takes longer than these tests."""
    competition = load_competition(contest.folder)
    return last_stage(competition, ensure_folds(competition)).to_dict()


def train_scripts(contest, *names):
    """As `foldstack run --models` does, over one worker."""
    competition = load_competition(contest.folder)
    queue = ScriptQueue(competition.folder, Scripts.find(competition.folder, list(names) or None))
    queue.start(competition.settings.exclude, "cpu")
    with Trainer(competition, ensure_folds(competition), ComputeOptions(jobs=1)) as trainer:
        queue.report_to(trainer)
        trainer.train_all(queue)
    assert not trainer.failed
    return trainer.records


def saved(contest, name, part="oof"):
    return pd.read_parquet(contest.folder / "oof" / name / f"{part}.parquet").iloc[:, 1:].to_numpy()
