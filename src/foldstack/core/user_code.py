"""Executing the competitor's code: finding its competition, importing its modules, and logging what it reads."""

import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import ModuleSpec, NamespaceLoader, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from foldstack.core.errors import InputError, suggestion
from foldstack.core.file_log import (
    FileLog,
    active_log,
    is_in_library,
    not_recording,
    record_files,
    recording,
    start_recording,
)
from foldstack.core.fingerprint import Files
from foldstack.core.folder import NUMBERED, PACKAGE, Folder

_working_folders: list[Folder] = []


@dataclass
class UserModule:
    """One of the competitor's files, with its variables and the files that executing it has involved so far."""

    path: Path
    log: FileLog
    variables: dict[str, Any] = field(default_factory=dict)
    source: bytes = b""

    def execute(self, module_name: str) -> None:
        """Call it inside `working_in` and `recording(self.log)`."""
        self.source = self.log.read_code(self.path)
        self.variables |= {"__name__": module_name, "__file__": str(self.path)}
        exec(compile(self.source, str(self.path), "exec", dont_inherit=True), self.variables)


def load_module(folder: Folder, path: Path) -> UserModule:
    """Execute a file such as features.py. Its files also go to the log that is being recorded, if any."""
    module = UserModule(path, FileLog(folder))
    with working_in(folder), recording(module.log):
        module.execute(path.stem)
    record_files(module.log.files)
    return module


def main_script_path() -> Path | None:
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
    if _working_folders:
        return _working_folders[-1]
    script = main_script_path()
    if script and (NUMBERED.fullmatch(script.name) or (script.parent.parent / "input").is_dir()):
        return Folder(script.parent.parent.resolve())
    here = Path.cwd()
    is_subfolder = here.name in {"notebooks", "src"} and not (here / "input").is_dir()
    return Folder(here.parent if is_subfolder else here)


@contextmanager
def working_in(folder: Folder, modules: dict[str, ModuleType] | None = None) -> Iterator[None]:
    """Let the competitor's code find its competition and import its neighbours, which are executed afresh.

    Code that goes on after a pause passes the same `modules` each time, which keeps those that it has imported.
    """
    modules = {} if modules is None else modules
    finder = _SourceFinder(folder)
    _working_folders.append(folder)
    sys.path.insert(0, str(folder.src))
    sys.meta_path.insert(0, finder)
    try:
        with user_modules_hidden(folder):
            sys.modules.update(modules)
            try:
                yield
            finally:
                modules.update({name: sys.modules[name] for name in _user_modules(folder)})
    finally:
        sys.meta_path.remove(finder)
        sys.path.remove(str(folder.src))
        _working_folders.pop()


@contextmanager
def user_modules_hidden(folder: Folder) -> Iterator[None]:
    """While their modules cannot be imported, cloudpickle sends the competitor's classes and functions by value."""
    hidden = {name: sys.modules.pop(name) for name in _user_modules(folder)}
    try:
        yield
    finally:
        for name in _user_modules(folder):
            del sys.modules[name]
        sys.modules.update(hidden)


def _user_modules(folder: Folder) -> dict[str, Path]:
    prefixes = _source_prefixes(folder)
    found: dict[str, Path] = {}
    for name, module in list(sys.modules.items()):
        # Through vars, since an attribute would make a lazy module load.
        variables = vars(module) if isinstance(module, ModuleType) else {}
        file = variables.get("__file__", "")
        if isinstance(variables.get("__loader__"), NamespaceLoader) and name.rpartition(".")[0] in ("", *found):
            file = f"{next(iter(variables['__path__']), '')}/"  # a directory without __init__.py
        if name != "__main__" and _is_user_file(file, name, prefixes):
            found[name] = Path(file)
    return found


def _source_prefixes(folder: Folder) -> tuple[str, ...]:
    """The directories that the competitor's modules are imported from."""
    entries = (_own_directory(folder, entry, Path.cwd()) for entry in sys.path if isinstance(entry, str))
    return f"{folder.src}/", f"{folder.src.resolve()}/", *filter(None, entries)


@cache
def _own_directory(folder: Folder, entry: str, working_directory: Path) -> str | None:
    """An entry of sys.path counts if it is in the competition's folder, or their code added it."""
    directory = working_directory / entry
    if entry in _starting_path() and not directory.resolve().is_relative_to(folder.root):
        return None
    with not_recording():
        has_installed_packages = is_in_library(folder, directory.resolve()) or any(directory.glob("*.dist-info"))
    return None if has_installed_packages else f"{directory}/"


@cache
def _starting_path() -> frozenset[str]:
    return frozenset(sys.path)


def _is_user_file(file: object, module: str, prefixes: tuple[str, ...]) -> bool:
    if not isinstance(file, str) or not file.startswith(prefixes) or file.startswith(f"{PACKAGE}/"):
        return False
    # Another library may lie further down in the same directory, as in .venv/.
    package = module.partition(".")[0]
    beginnings = tuple(f"{prefix}{package}{separator}" for prefix in prefixes for separator in "./")
    return file.startswith((*prefixes[:2], *beginnings))


class _SourceFinder:
    """Imports the competitor's modules from their source. Cached bytecode can miss an edit, and hides the read."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._prefixes: dict[tuple[str, ...], tuple[str, ...]] = {}  # by sys.path, which their code may change

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        search_path = tuple(sys.path)
        if search_path not in self._prefixes:
            self._prefixes[search_path] = _source_prefixes(self.folder)
        prefixes = self._prefixes[search_path]
        if path is not None and not any(_is_user_file(f"{entry}/", name, prefixes) for entry in path):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        if not _is_user_file(spec.origin, name, prefixes) or name.partition(".")[0] == PACKAGE.name:
            return None
        spec.loader = _SourceLoader(name, spec.loader.path)
        return spec


class _SourceLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        log, path = active_log(), Path(self.path)
        source = log.read_code(path) if log else path.read_bytes()
        return compile(source, self.path, "exec", dont_inherit=True)


_main_script: list[UserModule] = []


def main_script() -> UserModule | None:
    """The script in src/ that Python was started on."""
    return _main_script[0] if _main_script else None


def watch_main_script(path: Path) -> UserModule:
    """Log what a script that is already running executes and reads from here on."""
    folder = Folder(path.parent.parent.resolve())
    script = UserModule(path, FileLog(folder), vars(sys.modules["__main__"]))
    script.source = script.log.read_code(path)
    if _was_edited_since_it_started(script):
        script.log.add_code(path, b"edited while it was starting")
    for imported in filter(Path.is_file, _user_modules(folder).values()):
        script.log.read_code(imported)
    sys.meta_path.insert(0, _SourceFinder(folder))
    start_recording(script.log)
    _main_script[:] = [script]
    return script


def _was_edited_since_it_started(script: UserModule) -> bool:
    frames = [frame for frame, _ in traceback.walk_stack(None) if frame.f_globals is script.variables]
    running = [frame.f_code for frame in frames if frame.f_code.co_filename.endswith(script.path.name)]
    if not running:
        return False
    try:
        return running[-1] != compile(script.source, running[-1].co_filename, "exec", dont_inherit=True)
    except SyntaxError:
        return True


@dataclass(frozen=True)
class UserFunction:
    """A function that a setting names."""

    name: str  # as "module:function", however the setting spells it
    call: Callable[..., Any]
    path: Path
    files: Files  # that loading it executed or read


def load_function(folder: Folder, key: str, value: str) -> UserFunction:
    """`value` is the setting under `key`: "module:function" or "src/module.py:function"."""
    module_name, _, name = (part.strip() for part in value.partition(":"))
    module_name = module_name.removesuffix(".py").removeprefix("./").replace("/", ".").removeprefix("src.")
    if not name or not all(module_name.split(".")):
        raise InputError(f"The {key} {value!r} must name a file in src/ and a function in it, as in my_{key}:function.")
    path = folder.src / f"{module_name.replace('.', '/')}.py"
    if not path.is_file():
        hint = suggestion(module_name, (file.stem for file in folder.src.glob("*.py")))
        raise InputError(f"The {key} {value!r} needs the file {path}, which is not there.{hint} Create it there.")
    try:
        module = load_module(folder, path)
    except Exception as fault:
        raise InputError(f"{path} failed to load{explained(fault, path)}. Mend it.") from fault
    functions = {name: value for name, value in module.variables.items() if callable(value)}
    if name not in functions:
        raise InputError(f"{path} has no function {name!r}.{suggestion(name, functions)} Define it, or correct {key}.")
    return UserFunction(f"{module_name}:{name}", functions[name], path, module.log.files)


def explained(fault: Exception, path: Path) -> str:
    """To follow "failed": the file's last line in the traceback, and the exception."""
    lines = [frame.lineno for frame in traceback.extract_tb(fault.__traceback__) if frame.filename == str(path)]
    place = f" at line {lines[-1]}" if lines else ""
    return f"{place}: {type(fault).__name__}: {str(fault).rstrip('.')}"
