"""Finding the numbered scripts, and reading what they ask for without doing it."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from inspect import getfullargspec
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from foldstack.core.errors import InputError, exit_on_mistake, suggestion
from foldstack.core.folder import PACKAGE, TEMPLATE, Folder

NUMBERED = re.compile(r"(\d+)_(.+)\.py")
FIRST_STAGE, LAST_STAGE = "folds", "stack"

P = ParamSpec("P")
R = TypeVar("R")

_reading: ContextVar[bool] = ContextVar("reading", default=False)
_folder: ContextVar[Folder | None] = ContextVar("folder", default=None)


def script_name(path: Path) -> str:
    match = NUMBERED.fullmatch(path.name)
    return match[2] if match else path.stem


def numbered_scripts(folder: Folder) -> dict[str, Path]:
    """By name, in order of number. A folder with none of its own gets the shipped ones."""
    return _numbered_in(folder.src) or shipped_scripts()


def stage_script(folder: Folder, name: str) -> Path:
    """The first or last stage, which no folder can do without."""
    return numbered_scripts(folder).get(name) or shipped_scripts()[name]


def shipped_scripts() -> dict[str, Path]:
    return _numbered_in(TEMPLATE / "src")


def _numbered_in(directory: Path) -> dict[str, Path]:
    found = [(int(match[1]), path) for path in directory.glob("*.py") if (match := NUMBERED.fullmatch(path.name))]
    scripts: dict[str, Path] = {}
    for _, path in sorted(found):
        if (twin := scripts.setdefault(script_name(path), path)) != path:
            raise InputError(f"{twin.name} and {path.name} both name the model {script_name(path)!r}. Rename one.")
    return scripts


def running_script() -> Path | None:
    """The file that Python was started on, unless that is a tool such as pytest or a notebook."""
    main = sys.modules["__main__"]
    file = getattr(main, "__file__", None)
    if file is None or main.__spec__ is not None or not file.endswith(".py"):
        return None
    return Path(file).absolute()


def find_folder(given: str | Path | Folder | None = None) -> Folder:
    """The one given, else the one being worked in, else the one above the script, else the current one."""
    if given is not None:
        return given if isinstance(given, Folder) else Folder(Path(given).expanduser().resolve())
    if active := _folder.get():
        return active
    script = running_script()
    if script and (NUMBERED.fullmatch(script.name) or (script.parent.parent / "input").is_dir()):
        return Folder(script.parent.parent.resolve())
    here = Path.cwd()
    return Folder(here.parent if here.name in {"notebooks", "src"} and not (here / "input").is_dir() else here)


@contextmanager
def working_in(folder: Folder) -> Iterator[None]:
    """Let the competitor's code import its neighbours and find its competition, then release what it imported."""
    token = _folder.set(folder)
    sys.path.insert(0, str(folder.src))
    try:
        yield
    finally:
        sys.path.remove(str(folder.src))
        _folder.reset(token)
        release_own_modules(folder)


@dataclass(frozen=True)
class Reading:
    """A script's variables, and the arguments of its call to a stage if it made one."""

    variables: dict[str, Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class _StageReached(BaseException):
    """Not an Exception, so that a script's own `except Exception` lets it through."""


def stage(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a function that numbered scripts end on, such as `train`."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if _reading.get():
            _check_arguments(function, kwargs)
            raise _StageReached(args, kwargs)
        script = running_script()
        if script is None or not NUMBERED.fullmatch(script.name):
            return function(*args, **kwargs)
        with exit_on_mistake():
            _check_arguments(function, kwargs)
            return function(*args, **kwargs)

    return call


def _check_arguments(function: Callable[..., Any], names: Iterable[str]) -> None:
    spec = getfullargspec(function)
    known = spec.args + spec.kwonlyargs
    for name in names:
        if name not in known and not spec.varkw:
            hint = f"{suggestion(name, known)} It takes: {', '.join(known)}."
            raise InputError(f"{function.__name__}() has no argument {name!r}.{hint}")


def read_script(folder: Folder, path: Path, module: str = "__main__") -> Reading:
    """Run a script up to its call to a stage, so that it means the same alone and in `foldstack run`."""
    variables: dict[str, Any] = {"__name__": module, "__file__": str(path)}
    args, kwargs = (), {}
    token = _reading.set(True)
    try:
        with working_in(folder):
            exec(compile(path.read_bytes(), path, "exec"), variables)
    except _StageReached as reached:
        args, kwargs = reached.args
    finally:
        _reading.reset(token)
    return Reading(variables, args, kwargs)


def release_own_modules(folder: Folder) -> None:
    """Forget the competitor's modules: they then travel to workers by value, and an edit is read afresh."""
    prefix, library = f"{folder.src}/", f"{PACKAGE}/"
    for name, module in list(sys.modules.items()):
        file = str(vars(module).get("__file__")) if hasattr(module, "__dict__") else ""
        if name != "__main__" and file.startswith(prefix) and not file.startswith(library):
            del sys.modules[name]
