"""Recording which files the competitor's code executes and reads, for fingerprints. Standard library only.

Python's audit hook reports every file that is opened, however its name was built.
"""

import ast
import os
import site
import sys
import sysconfig
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from glob import escape
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from foldstack.core.fingerprint import GLOB, LISTING, MAX_FILES_HASHED, Files, code_digest, file_name, present_digest
from foldstack.core.folder import PACKAGE, Folder

# These open files in native code, out of the hook's sight, so they are wrapped in order to report their argument.
NATIVE_READERS = {
    "pandas": ("read_parquet", "read_feather", "read_orc", "read_hdf"),
    "pyarrow.parquet": ("read_table",),
    "polars": ("read_csv", "read_parquet", "scan_csv", "scan_parquet"),
}
# These have too many ways to do so. Code that imports one depends on all of input/, and on any file that it names.
NATIVE_LIBRARIES = {"pyarrow", "polars", "duckdb", "h5py", "tables", "cv2"}
# These raise no audit event, and are wrapped so that an optional file counts once it appears.
EXISTENCE_CHECKS = ((os.path, "exists"), (os.path, "isfile"), (Path, "exists"), (Path, "is_file"))
SYSTEM_DIRECTORIES = ("/proc", "/sys", "/dev", "/etc", "/usr", "/lib", "/run", "/System", "/Library")


class FileLog:
    """The files seen while it was `recording`, each with its digest at that moment."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.files: Files = {}
        self.sources: dict[str, bytes] = {}  # of the code among them
        self._started = time.time_ns()
        self._written: set[str] = set()
        self._created_directories: set[Path] = set()
        self._reads_per_directory: Counter[Path] = Counter()

    def add(self, name: str) -> None:
        if name not in self.files and name not in self._written:
            with _unobserved():
                self.files[name] = present_digest(self.folder, name)

    def read_code(self, path: Path) -> bytes:
        """The source of a file that is about to be executed."""
        with _unobserved():
            source = path.read_bytes()
        self.add_code(Path(os.path.normpath(path)), source)
        return source

    def found_code(self, path: Path) -> None:
        """A file that is executed without an import, as by `runpy` or `exec`. Generated code is not an input."""
        if file_name(self.folder, path) not in self.files and path.is_file() and not self._was_just_written(path):
            self.read_code(path)

    def add_code(self, path: Path, source: bytes) -> None:
        name = file_name(self.folder, path)
        self.files[name], self.sources[name] = code_digest(source), source
        with suppress(SyntaxError, ValueError):
            self._add_native_reads(list(ast.walk(ast.parse(source))))

    def opened(self, path: Path, is_writing: bool) -> None:
        name = file_name(self.folder, path)
        if is_writing or self._was_just_written(path):  # its own output, such as a checkpoint, is not an input
            self._written.add(name)
            self.files.pop(name, None)
        elif name not in self.files:
            self._reads_per_directory[path.parent] += 1
            is_one_of_many = self._reads_per_directory[path.parent] > MAX_FILES_HASHED
            self.add(f"{GLOB}{escape(file_name(self.folder, path.parent))}/*" if is_one_of_many else name)

    def creating(self, directory: Path) -> None:
        if not directory.exists():
            self._created_directories.add(directory)

    def listed(self, directory: Path) -> None:
        is_own_output = not self._created_directories.isdisjoint([directory, *directory.parents])
        takes_any_file = directory in (self.folder.root, self.folder.src)
        if not (is_own_output or takes_any_file):
            self.add(LISTING + file_name(self.folder, directory))

    def _was_just_written(self, path: Path) -> bool:
        """Native code writes unseen. A change in input/ is the competitor's, whenever it comes."""
        with suppress(OSError):
            return path.stat().st_ctime_ns > self._started and not path.is_relative_to(self.folder.input)
        return False

    def _add_native_reads(self, nodes: list[ast.AST]) -> None:
        modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        modules += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
        for module in NATIVE_READERS.keys() & modules:
            with suppress(ImportError), _unobserved():
                _wrap_readers(import_module(module))
        if NATIVE_LIBRARIES.isdisjoint(module.partition(".")[0] for module in modules):
            return
        self.add(f"{GLOB}input/**")
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                path = self.folder.root / node.value
                with suppress(OSError, ValueError):
                    if path.is_file():
                        self.add(file_name(self.folder, path))


# Not a context variable, because the competitor's code may read from threads of its own.
_active: list[FileLog | None] = []
_thread = threading.local()


def active_log() -> FileLog | None:
    return _active[-1] if _active else None


def start_recording(log: FileLog | None) -> None:
    """For the rest of the process."""
    _install_hook()
    for name in NATIVE_READERS.keys() & sys.modules.keys():
        _wrap_readers(sys.modules[name])
    _active.append(log)


@contextmanager
def recording(log: FileLog | None) -> Iterator[None]:
    start_recording(log)
    try:
        yield
    finally:
        _active.pop()


@contextmanager
def not_recording() -> Iterator[None]:
    """For the library's own reads, when the competitor's code calls into it."""
    with recording(None):
        yield


@contextmanager
def _unobserved() -> Iterator[None]:
    """Hides this thread's reads only, so that those of other threads are still seen while a file is hashed."""
    before, _thread.is_unobserved = getattr(_thread, "is_unobserved", False), True
    try:
        yield
    finally:
        _thread.is_unobserved = before


def record_file(path: Path) -> None:
    if log := active_log():
        log.add(file_name(log.folder, path))


def record_files(files: Files) -> None:
    """What a cached value was made from also goes into whatever is made from that value."""
    if log := active_log():
        log.files = files | log.files


@cache
def _install_hook() -> None:
    _library_directories()  # which imports, and so must not happen inside the hook
    sys.addaudithook(_audit)
    for owner, name in EXISTENCE_CHECKS:
        setattr(owner, name, _reporting_absence(getattr(owner, name)))


def _reporting_absence(check: Callable[..., bool]) -> Callable[..., bool]:
    @wraps(check)
    def exists(path: Any, *args: Any, **kwargs: Any) -> bool:
        found = check(path, *args, **kwargs)
        if not found and isinstance(path, str | Path):
            _record_absent(path, caller=sys._getframe(1).f_code.co_filename)
        return found

    return exists


def _record_absent(path: str | Path, caller: str) -> None:
    """Only in input/, where the code does not go on to create what it missed."""
    if log := active_log():
        missing = Path(os.path.abspath(path))  # noqa: PTH100
        if missing.is_relative_to(log.folder.input) and not is_in_library(log.folder, Path(caller)):
            record_file(missing)


def _wrap_readers(module: ModuleType) -> None:
    for name in NATIVE_READERS[module.__name__]:
        reader = getattr(module, name, None)
        if reader and not hasattr(reader, "reports_its_file"):
            setattr(module, name, _reporting(reader))


def _reporting(reader: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(reader)
    def read(*args: Any, **kwargs: Any) -> Any:
        source = next(iter((*args, *kwargs.values())), None)
        for path in source if isinstance(source, list | tuple) else [source]:
            if isinstance(path, str | os.PathLike):
                for file in sorted(Path(path).rglob("*")) if Path(path).is_dir() else [path]:
                    sys.audit("open", file, "rb", os.O_RDONLY)
        return reader(*args, **kwargs)

    vars(read)["reports_its_file"] = True
    return read


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "exec", "os.listdir", "os.scandir", "os.mkdir", "sqlite3.connect"):
        return
    log, file = active_log(), getattr(arguments[0], "co_filename", None) if event == "exec" else arguments[0]
    if log is None or getattr(_thread, "is_unobserved", False) or not isinstance(file, str | os.PathLike):
        return
    caller = sys._getframe(1).f_code.co_filename
    if event != "exec" and ("importlib" in caller or caller.endswith("tokenize.py")):
        return  # looking for a module, or for the lines of a traceback
    name = os.path.abspath(file)  # noqa: PTH100 (links are kept: input/ may be one)
    is_code = name.endswith(".py") and name.startswith(f"{log.folder.root}/")
    if not is_code and (event == "exec" or name.endswith((".py", ".pyc", ":memory:"))):
        return
    path = Path(name)
    with _unobserved():
        if not _is_input(log.folder, path):
            return
        if is_code:
            log.found_code(path)
            return
        if event == "open" and arguments[1] is None and not path.exists():
            return  # os.open, as in shutil.rmtree, may count from a directory that the event does not name
        if event == "open" and not path.is_dir():
            log.opened(path, is_writing=bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)))
        elif event == "sqlite3.connect":
            log.opened(path, is_writing=False)
        elif event == "os.mkdir":
            log.creating(path)
        elif event != "open":
            log.listed(path)


def _is_input(folder: Folder, path: Path) -> bool:
    """Libraries, their caches and the system's files do not count."""
    is_inside = path.is_relative_to(folder.root)
    parts = path.relative_to(folder.root).parts if is_inside else path.parts
    if any(part.startswith((".", "__pycache__")) or part.endswith((".egg-info", ".dist-info")) for part in parts):
        return False
    return not is_in_library(folder, path)


def is_in_library(folder: Folder, path: Path) -> bool:
    libraries = [directory for directory in _library_directories() if not folder.root.is_relative_to(directory)]
    return any(path.is_relative_to(directory) for directory in libraries)


@cache
def _library_directories() -> list[Path]:
    python = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return [PACKAGE, *map(Path, python), *map(Path, SYSTEM_DIRECTORIES)]
