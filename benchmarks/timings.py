"""Wall-clock seconds of each step through each interface, and of each shipped script, on 30 made-up mixed columns.

python benchmarks/timings.py [ROWS ...]
"""

import shutil
import sys
import tempfile
from pathlib import Path

from harness import measure
from scale import mixed

from foldstack.core.console import table
from foldstack.core.folder import shipped_scripts

MODEL = "from foldstack import train\nfrom foldstack.models import LightGBM\nmodel = LightGBM(n_estimators=30)\n"
INTERFACES = ("script", "command", "Python")
# In order, each interface in a folder of its own. The command makes folds only within `run`, which also stacks.
STEPS = {
    "folds": ("src/01_folds.py", None, "make_folds()"),
    "a first model": ("src/02_first.py", "run --models first", "run(models=['first'])"),
    "the same, nothing changed": ("src/02_first.py", "run --models first", "run(models=['first'])"),
    "another model": ("src/03_second.py", "run --models second", "train(model, name='second')"),
    "stack": ("src/90_stack.py", "stack --metric logloss", "stack()"),
    "predict": (None, "predict input/test.csv --out new.csv", "predict('input/test.csv')"),
    "tune, 2 trials": (None, "tune first --trials 2", "tune('first', trials=2)"),
    "load_predictions": (None, None, "load_predictions()"),
    **{verb: (None, verb, None) for verb in ("--help", "status", "report", "init another")},
    "kaggle export": (None, "kaggle export --competition example --owner you", None),
}


def line_for(interface: str, step: str) -> list[str]:
    if interface == "Python":
        return [sys.executable, "-c", f"{MODEL}import foldstack\nfoldstack.{step}"]
    return [sys.executable, *["-m", "foldstack"] * (interface == "command"), *step.split()]


def with_scripts(rows: int) -> Path:
    folder = Path(shutil.copytree(mixed(rows), tempfile.mkdtemp(), dirs_exist_ok=True))
    (folder / "src").mkdir()
    for script in shipped_scripts().values():
        shutil.copy(script, folder / "src")
    for name in ("02_first.py", "03_second.py"):
        (folder / "src" / name).write_text(f"{MODEL}train(model)\n")
    return folder


def time_steps(rows: int, interface: str) -> dict[str, float]:
    folder, place = with_scripts(rows), INTERFACES.index(interface)
    steps = {label: ways[place] for label, ways in STEPS.items() if ways[place]}
    found = {label: measure(line_for(interface, step), directory=folder).seconds for label, step in steps.items()}
    shutil.rmtree(folder)
    return found


def time_scripts(rows: int) -> dict[str, float]:
    folder = with_scripts(rows)
    names = [path.name for name, path in shipped_scripts().items() if name != "transformer"]
    found = {name: measure(line_for("script", f"src/{name}"), directory=folder).seconds for name in sorted(names)}
    shutil.rmtree(folder)
    return found


def show(columns: dict[str, dict[str, float]], labels: list[str]) -> None:
    lines = [[label, *(f"{each[label]:.2f}" if label in each else "" for each in columns.values())] for label in labels]
    print(table(["seconds", *columns], lines), flush=True)


if __name__ == "__main__":
    sizes = [int(rows) for rows in sys.argv[1:]] or [2000, 10_000]
    show({f"{way}, {rows:,}": time_steps(rows, way) for rows in sizes for way in INTERFACES}, list(STEPS))
    by_size = {f"{rows:,} rows": time_scripts(rows) for rows in sizes}
    show(by_size, list(next(iter(by_size.values()))))
