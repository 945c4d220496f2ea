"""Base models over shared folds, and a stack over their saved predictions."""

import sys
from importlib import import_module
from typing import Any

__version__ = "0.1.0"

if sys.platform == "win32":  # every entry point imports this first; the workers need fork() and process groups
    raise SystemExit("error: foldstack needs Linux or macOS. On Windows, use WSL: `wsl --install` sets it up.")

# Loaded on first use, so that `--help` and `status` import no data library.
_HOMES = {
    "InputError": "core.errors",
    "Split": "folds.folds",
    "SplitKind": "folds.folds",
    "View": "features.views",
    "init": "commands.init",
    "load_competition": "competition.loading",
    "load_predictions": "commands.predictions",
    "make_folds": "commands.folds",
    "metric": "metrics.custom",
    "predict": "commands.predict",
    "read_input": "competition.loading",
    "run": "commands.run",
    "save_predictions": "commands.predictions",
    "stack": "commands.stack",
    "train": "commands.train",
    "tune": "commands.tune",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'foldstack' has no attribute {name!r}")
    return getattr(import_module(f"foldstack.{_HOMES[name]}"), name)
