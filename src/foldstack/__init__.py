"""Base models over shared cross-validation folds, and a stack over their saved predictions."""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from foldstack.core.imports import import_without_gc

__version__ = "0.2.0"

if sys.platform == "win32":  # every entry point imports this first; the workers need fork() and process groups
    raise SystemExit("error: foldstack needs Linux or macOS. On Windows, use WSL: `wsl --install` sets it up.")

if TYPE_CHECKING:
    from foldstack.commands.compare import compare
    from foldstack.commands.features import load_features
    from foldstack.commands.folds import load_folds, make_folds
    from foldstack.commands.importance import importance
    from foldstack.commands.init import init
    from foldstack.commands.predict import predict
    from foldstack.commands.predictions import load_predictions, save_predictions
    from foldstack.commands.restore import restore
    from foldstack.commands.run import run
    from foldstack.commands.stack import stack
    from foldstack.commands.status import status
    from foldstack.commands.train import train
    from foldstack.commands.tune import tune
    from foldstack.competition.loading import load_competition, read_input
    from foldstack.core.errors import InputError
    from foldstack.features.views import View
    from foldstack.folds.folds import Split, SplitKind
    from foldstack.metrics.custom import metric

# Imported on first use, so that `--help` and `status` load no data library.
_MODULES = {
    "InputError": "core.errors",
    "Split": "folds.folds",
    "SplitKind": "folds.folds",
    "View": "features.views",
    "compare": "commands.compare",
    "importance": "commands.importance",
    "init": "commands.init",
    "load_competition": "competition.loading",
    "load_features": "commands.features",
    "load_folds": "commands.folds",
    "load_predictions": "commands.predictions",
    "make_folds": "commands.folds",
    "metric": "metrics.custom",
    "predict": "commands.predict",
    "read_input": "competition.loading",
    "restore": "commands.restore",
    "run": "commands.run",
    "save_predictions": "commands.predictions",
    "stack": "commands.stack",
    "status": "commands.status",
    "train": "commands.train",
    "tune": "commands.tune",
}
__all__ = [
    "InputError",
    "Split",
    "SplitKind",
    "View",
    "compare",
    "importance",
    "init",
    "load_competition",
    "load_features",
    "load_folds",
    "load_predictions",
    "make_folds",
    "metric",
    "predict",
    "read_input",
    "restore",
    "run",
    "save_predictions",
    "stack",
    "status",
    "train",
    "tune",
]


def __dir__() -> list[str]:
    return [*__all__, "__version__", "models"]


if not TYPE_CHECKING:  # so that an editor still flags a misspelt name

    def __getattr__(name: str) -> Any:
        if name == "models":
            return import_module("foldstack.models")
        if name not in _MODULES:
            raise AttributeError(f"module 'foldstack' has no attribute {name!r}")
        if name == "train" and _IS_SCRIPT:
            import_module("foldstack.parallel.fork_server").start_workers_early()
        load = import_without_gc if _IS_SCRIPT else import_module
        return getattr(load(f"foldstack.{_MODULES[name]}"), name)


def _watch_script() -> bool:
    """A script's result depends on the files that it reads, also before it calls `train`."""
    file = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    if os.path.basename(os.path.dirname(os.path.abspath(file))) != "src":  # noqa: PTH100, PTH119, PTH120
        return False
    from foldstack.core.user_code import main_script_path, watch_main_script

    if path := main_script_path():
        watch_main_script(path)
    return path is not None


_IS_SCRIPT = _watch_script()
