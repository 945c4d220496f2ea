import textwrap

import numpy as np
import pandas as pd
import pytest
from helpers import split

# It needs no library, so that a worker starts at once. Its seed matters a little.
SCRIPT = """
import numpy as np
from foldstack import View, train

def model(x, y, x_new, seed):
    x, x_new = (np.c_[np.ones(len(part)), np.nan_to_num(part)].astype(float) for part in (x, x_new))
    weighted = x.T * np.random.default_rng(seed).uniform(0.5, 1.5, len(y))
    return x_new @ np.linalg.solve(weighted @ x + 0.1 * np.eye(x.shape[1]), weighted @ y)

"""


@pytest.fixture
def table():
    strong, weak, useless, noise = np.random.default_rng(1).normal(size=(4, 700))
    columns = {"id": np.arange(700), "useless": useless, "weak": weak, "strong": strong}
    return pd.DataFrame(columns | {"y": 2 * strong + 0.5 * weak + noise})


@pytest.fixture
def write(contest, table):
    """Lays out the competition, and returns a function that writes a model's script, or another file in src/."""
    contest.write(*split(table))
    (contest.folder / "competition.toml").write_text('metric = "rmse"\n')
    (contest.folder / "src").mkdir()

    def write(name, text="train(model, view=View.PLAIN)"):
        (contest.folder / "src" / name).write_text((SCRIPT if name[0].isdigit() else "") + textwrap.dedent(text))

    return write
