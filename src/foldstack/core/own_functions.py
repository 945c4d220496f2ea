"""A function of the competitor's that a setting names, as "module:function"."""

import runpy
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foldstack.core.errors import InputError, suggestion
from foldstack.core.folder import PACKAGE, Folder
from foldstack.core.scripts import release_own_modules, working_in


@dataclass(frozen=True)
class OwnFunction:
    name: str  # as "module:function", however the setting spells it
    call: Callable[..., Any]
    path: Path
    imported: list[Path]  # the competitor's other files, which its file imports at the top


def load_function(folder: Folder, key: str, value: str) -> OwnFunction:
    """`value` is the setting under `key`: "module:function" or "src/module.py:function"."""
    module, _, name = (part.strip() for part in value.partition(":"))
    module = module.removesuffix(".py").removeprefix("./").replace("/", ".").removeprefix("src.")
    if not name or not all(module.split(".")):
        raise InputError(f"The {key} {value!r} must name a file in src/ and a function in it, as in my_{key}:function.")
    path = folder.src / f"{module.replace('.', '/')}.py"
    if not path.is_file():
        hint = suggestion(module, (file.stem for file in folder.src.glob("*.py")))
        raise InputError(f"The {key} {value!r} needs the file {path}, which is not there.{hint} Create it there.")
    variables, imported = _run(folder, path)
    functions = {name: value for name, value in variables.items() if callable(value)}
    if name not in functions:
        raise InputError(f"{path} has no function {name!r}.{suggestion(name, functions)} Define it, or correct {key}.")
    return OwnFunction(f"{module}:{name}", functions[name], path, imported)


def explained(fault: Exception, path: Path) -> str:
    """To follow "failed": the file's last line in the traceback, and the exception."""
    lines = [frame.lineno for frame in traceback.extract_tb(fault.__traceback__) if frame.filename == str(path)]
    place = f" at line {lines[-1]}" if lines else ""
    return f"{place}: {type(fault).__name__}: {str(fault).rstrip('.')}"


def _run(folder: Folder, path: Path) -> tuple[dict[str, Any], list[Path]]:
    """The file's variables, and the competitor's files that it imports."""
    release_own_modules(folder)
    before = set(sys.modules)
    with working_in(folder):
        try:
            # Unlike an import, this reads no bytecode cache, which can miss an edit made within the second.
            variables = runpy.run_path(str(path))
        except Exception as fault:
            raise InputError(f"{path} failed to load{explained(fault, path)}. Mend it.") from fault
        files = {Path(getattr(sys.modules[name], "__file__", None) or "") for name in set(sys.modules) - before}
    return variables, sorted(file for file in files if folder.src in file.parents and PACKAGE not in file.parents)
