import re

import pandas as pd
from helpers import rows, split
from workflows.workflow_helpers import RIDGE

from foldstack.core.folder import TEMPLATE


def test_the_examples_in_features_py_work_once_uncommented(contest):
    table = rows().assign(price=lambda t: t.x1, rooms=lambda t: 1 + t.id % 4, Store=lambda t: t.id % 9)
    contest.write(*split(table.assign(date=pd.date_range("2020", periods=len(table), freq="h"))))
    pd.DataFrame({"Store": range(9), "size": range(9)}).to_csv(contest.folder / "input/stores.csv", index=False)
    code = re.sub(r"(?m)^( *)# (?![A-Z])", r"\1", (TEMPLATE / "src/features.py").read_text())
    (contest.folder / "src").mkdir()
    (contest.folder / "src/features.py").write_text(code)
    (contest.folder / "src/02_ridge.py").write_text(f"{RIDGE}train(model, drop=['price_per_room', 'hour', 'size'])")
    done = contest.cli("run", "--metric", "rmse", "--jobs", "1")
    assert done.returncode == 0, done.stdout + done.stderr
