"""Importing a model's library no slower than it must be."""

import sys
from functools import cache
from importlib import import_module
from typing import Any


@cache
def import_library(name: str) -> Any:
    """LightGBM comes without its scikit-learn wrappers, which are nine tenths of its import time."""
    if name != "lightgbm" or {name, "sklearn"} & sys.modules.keys():
        return import_module(name)
    sys.modules["sklearn"] = None  # type: ignore[assignment]
    try:
        return import_module(name)
    finally:  # this copy stays ours, so that the competitor's `import lightgbm` gets a whole one
        for module in [module for module in sys.modules if module.partition(".")[0] in (name, "sklearn")]:
            del sys.modules[module]
