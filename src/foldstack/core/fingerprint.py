"""The one rule for whether saved work is current. Standard library only.

Everything that is saved (the parsed input, the folds, features, results, the submission) carries a Fingerprint of what
it was made from: named values, and the files that were really executed or read, as `file_log.py` saw them. It is
current for as long as `first_change` finds none.
"""

import ast
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from foldstack.core.errors import InputError
from foldstack.core.files import bytes_digest, digest, file_digest, read_record, stamp, write_record
from foldstack.core.folder import NUMBERED, PACKAGE, Folder, script_name

# A file is named by its path from the competition's folder. Three other kinds of name:
SCRIPT = "script:"  # a numbered script by its name, so that renumbering it changes nothing
LISTING = "listing:"  # the names in a directory
GLOB = "glob:"  # all the files that match a pattern
# Past this many files or bytes in a pattern, sizes and times stand in for the content.
MAX_FILES_HASHED, MAX_BYTES_HASHED = 100, 200e6
MEMO_BYTES = 200_000  # a smaller file is quicker to hash again than to look up

Files = dict[str, str | None]  # a digest by name; None for a file that was looked for and not there


@dataclass(frozen=True)
class Change:
    name: str
    is_file: bool
    is_missing: bool

    @property
    def is_code(self) -> bool:
        return self.is_file and is_code(self.name)

    @property
    def subject(self) -> str:
        if self.name.startswith(SCRIPT):
            return "the script"
        return self.name.removeprefix(LISTING).removeprefix(GLOB).removeprefix("src/")

    def __str__(self) -> str:
        return f"{self.subject} {'was deleted' if self.is_missing else 'has changed'}"


@dataclass(frozen=True)
class Fingerprint:
    values: dict[str, str] = field(default_factory=dict)
    files: Files = field(default_factory=dict)

    @property
    def key(self) -> str:
        return digest(self.values, self.files)

    def with_files(self, files: Files) -> "Fingerprint":
        return Fingerprint(self.values, files | self.files)

    def changes(self, folder: Folder, now: "Fingerprint") -> list[Change]:
        """`now` holds what the caller knows of the present inputs. The other files are read from disk."""
        found = [Change(name, False, False) for name, value in now.values.items() if self.values.get(name) != value]
        for name in self.files | now.files:
            present = now.files[name] if name in now.files else present_digest(folder, name)
            if present != self.files.get(name):
                found.append(Change(name, True, present is None))
        return found

    def first_change(self, folder: Folder, now: "Fingerprint") -> Change | None:
        return next(iter(self.changes(folder, now)), None)


def fingerprint_of(files: Mapping[str, str | None] | None = None, **values: Any) -> Fingerprint:
    """Strings are kept as they are, and other values as their digests."""
    named = {name: value if isinstance(value, str) else digest(value) for name, value in values.items()}
    return Fingerprint(named, dict(files or {}))


def files_now(folder: Folder, names: Iterable[str]) -> Files:
    return {name: present_digest(folder, name) for name in names}


def library_code(*packages: str) -> str:
    """For caches, which hold only for the code that filled them."""
    return digest([file_digest(path) for package in packages for path in sorted((PACKAGE / package).rglob("*.py"))])


def is_code(name: str) -> bool:
    return name.startswith(SCRIPT) or name.endswith(".py")


def file_name(folder: Folder, path: Path) -> str:
    """The name under which a fingerprint lists this file."""
    if NUMBERED.fullmatch(path.name) and path.parent.name == "src":
        return SCRIPT + script_name(path)
    if path == folder.features_file:  # which may be the shipped one
        return "src/features.py"
    if path.is_relative_to(source := folder.src.resolve()):
        return f"src/{path.relative_to(source).as_posix()}"
    return path.relative_to(folder.root).as_posix() if path.is_relative_to(folder.root) else str(path)


def file_path(folder: Folder, name: str) -> Path | None:
    """Where a single file is now."""
    if name.startswith(SCRIPT):
        return folder.script(name.removeprefix(SCRIPT))
    return folder.features_file if name == "src/features.py" else folder.root / name


def present_digest(folder: Folder, name: str) -> str | None:
    try:
        if name.startswith(LISTING):
            entries = (folder.root / name.removeprefix(LISTING)).iterdir()
            return digest(sorted(path.name for path in entries if not path.name.startswith((".", "__pycache__"))))
        if name.startswith(GLOB):
            return _pattern_digest(folder, folder.root / name.removeprefix(GLOB))
        path = file_path(folder, name)
        if path is None:
            return None
        return code_digest(path.read_bytes()) if is_code(name) else content_digest(folder, path)
    except OSError:
        return None


def _pattern_digest(folder: Folder, pattern: Path) -> str:
    from glob import glob  # which, unlike pathlib's, skips hidden files

    root = str(folder.root)
    relative = str(pattern.relative_to(root) if pattern.is_relative_to(root) else pattern)
    names = sorted(name for name in glob(relative, root_dir=root, recursive=True) if Path(root, name).is_file())  # noqa: PTH207
    stamps = [(name, *stamp(Path(root, name))[1:3]) for name in names]
    if len(stamps) > MAX_FILES_HASHED or sum(size for _, size, _ in stamps) > MAX_BYTES_HASHED:
        return digest(stamps)
    return digest([(name, content_digest(folder, Path(root, name))) for name in names])


def content_digest(folder: Folder, path: Path) -> str:
    """Of a file's bytes. That of a large file is remembered until the file's size or times change."""
    if path.stat().st_size < MEMO_BYTES:
        return file_digest(path)
    memo = folder.cache / "digests" / f"{digest(str(path), stamp(path))}.json"
    with suppress(OSError, InputError, KeyError):
        return str(read_record(memo)["digest"])
    found = file_digest(path)
    with suppress(OSError):
        write_record(memo, {"digest": found})
    return found


@lru_cache(maxsize=1000)
def code_digest(source: bytes) -> str:
    """Comments, docstrings, layout and the version of Python do not count, since they change no result."""
    try:
        return digest(_as_lists(ast.parse(source)))
    except (SyntaxError, ValueError):
        return bytes_digest(source)


def _as_lists(node: Any) -> Any:
    """A syntax tree without its empty fields, of which each version of Python has others."""
    if isinstance(node, list):
        return [_as_lists(item) for item in node if not _is_bare_string(item)]
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.AST):
        children = {name: _as_lists(value) for name, value in ast.iter_fields(node)}
        return [type(node).__name__, {name: child for name, child in children.items() if child not in (None, [])}]
    return node


def _is_bare_string(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
