"""Wall-clock seconds of each verb, through each interface, on made-up data of 30 mixed columns.

python benchmarks/timings.py [ROWS ...]
"""

import shutil
import sys
from collections.abc import Iterator

from harness import command, measure
from scale import mixed

from foldstack.core.console import table

MODEL = "from foldstack import train\nfrom foldstack.models import LightGBM\nmodel = LightGBM(n_estimators=30)\n"


def timings(rows: int) -> Iterator[tuple[str, float]]:
    folder = mixed(rows)
    (folder / "src").mkdir()
    for script in ("02_first.py", "03_second.py"):
        (folder / "src" / script).write_text(f"{MODEL}train(model)\n")
    python, script = [sys.executable, "-c"], [sys.executable, str(folder / "src/03_second.py")]
    lines = {
        "--help": [sys.executable, "-m", "foldstack", "--help"],
        "run, first time": command(folder, "run", "--models", "first"),
        "run, nothing changed": command(folder, "run", "--models", "first"),
        "a model, by its script": script,
        "the same, nothing changed": script,
        "a model, from Python": [*python, f"{MODEL}train(model, name='third')"],
        "stack": command(folder, "stack"),
        "status": command(folder, "status"),
        "report": command(folder, "report"),
        "predict": command(folder, "predict", "input/test.csv", "--out", "new.csv"),
        "load_predictions, from Python": [*python, "import foldstack; foldstack.load_predictions()"],
        "tune, 2 trials": command(folder, "tune", "first", "--trials", 2),
        "kaggle export": command(folder, "kaggle", "export", "--competition", "example", "--owner", "you"),
        "init": [sys.executable, "-m", "foldstack", "init", "another"],
    }
    for label, line in lines.items():
        yield label, measure(line, directory=folder).seconds
    shutil.rmtree(folder)


if __name__ == "__main__":
    sizes = [int(rows) for rows in sys.argv[1:]] or [2000, 100_000]
    found = [dict(timings(rows)) for rows in sizes]
    lines = [[label, *(f"{each[label]:.2f}" for each in found)] for label in found[0]]
    print(table(["seconds", *(f"{rows:,} rows" for rows in sizes)], lines))
