"""Feature generators: features that are fitted inside each training fold, and so may see the target.

`base` has the protocol. To build one in, add a module here that assigns an instance to `GENERATOR`.
"""

from importlib import import_module
from pkgutil import iter_modules

from foldstack.features.generators.base import FeatureGenerator

_modules = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
BUILT_IN: list[FeatureGenerator] = [module.GENERATOR for module in _modules if hasattr(module, "GENERATOR")]
BUILT_IN.sort(key=lambda generator: generator.position)
