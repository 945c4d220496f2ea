"""A lone 02_lgbm.py against a hand-written LightGBM fold loop with the same parameters and features.

    python benchmarks/lone_script.py FOLDER

FOLDER has input/ and a competition.toml with a classification metric. It is only read. The hand-written loop is
handed each fold's finished features, so it pays nothing for reading, encoding, saving or logging. The script is timed
in a new folder, where it pays for them all; then as a copy, which finds the features made; then with nothing changed.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import measure

from foldstack.core import serialization
from foldstack.core.folder import TEMPLATE, Folder
from foldstack.features.dataset import FoldSpec
from foldstack.features.fold_table import fold_table
from foldstack.training.model_script import read_spec


def by_hand(folder: Folder, script: Path) -> float:
    import lightgbm

    model, data = read_spec(folder, script).model, serialization.load(next(folder.fitted_features.glob("*.bin")))
    classes, seconds = len(data.target.classes), 0.0
    goal = {"objective": "binary"} if classes == 2 else {"objective": "multiclass", "num_class": classes}
    for fold in range(data.folds.count):
        table = fold_table(data, FoldSpec(fold), model.view)
        train, valid = data.split(FoldSpec(fold))
        x_train, x_valid, x_test = map(table.take, (train, valid, np.array(data.test_rows)))
        start = time.perf_counter()
        booster = lightgbm.train(
            model.parameters | goal | {"verbose": -1},
            lightgbm.Dataset(x_train, data.y[train, 0]),
            model.max_rounds,
            [lightgbm.Dataset(x_valid, data.y[valid, 0])],
            callbacks=[lightgbm.early_stopping(int(model.patience), verbose=False)],
        )
        booster.predict(x_valid), booster.predict(x_test)
        seconds += time.perf_counter() - start
    return seconds + measure([sys.executable, "-c", "import lightgbm, pandas"]).seconds


def main(source: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Folder(Path(temporary))
        subprocess.run(["cp", "-r", source / "input", source / "competition.toml", temporary], check=True)
        folder.src.mkdir()
        script = Path(shutil.copy(TEMPLATE / "src/02_lgbm.py", folder.src))
        copy = shutil.copy(script, folder.src / "20_copy.py")
        first, second, unchanged = (measure([sys.executable, str(path)]).seconds for path in (script, copy, copy))
        theirs = by_hand(folder, script)
    print(f"{source.name}: by hand {theirs:.1f} s; in a new folder {first:.1f} s ({theirs / first:.2f}x); ", end="")
    print(f"a copy {second:.1f} s ({theirs / second:.2f}x); unchanged {unchanged:.2f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
