"""Digests of the competitor's code, and of the side files that it names. Standard library only."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from foldstack.core.errors import InputError
from foldstack.core.files import digest, file_digest, read_record, stamp, write_record
from foldstack.core.folder import TEMPLATE, Folder
from foldstack.core.scripts import NUMBERED, numbered_scripts, script_name
from foldstack.io.discovery import files_below, list_sources
from foldstack.io.sources import Source

SCRIPT = "the script"
LISTS_A_FOLDER = {"glob", "rglob", "iterdir", "listdir", "scandir", "walk"}


def features_file(folder: Folder) -> Path:
    own = folder.src / "features.py"
    return own if own.exists() else TEMPLATE / "src/features.py"


def syntax_tree(path: Path) -> ast.Module:
    """Without comments, layout or docstrings, since editing those changes no result."""
    return _parsed(path.read_bytes(), str(path))


@cache
def _parsed(source: bytes, name: str) -> ast.Module:
    tree = ast.parse(source, name)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    return tree


class Sources:
    """The competitor's files as they are at this moment."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._by_file: dict[Path, dict[str, str]] = {}

    def find(self, file_name: str) -> Path | None:
        """A script may have been renumbered since."""
        if NUMBERED.fullmatch(file_name):
            return self._scripts.get(script_name(Path(file_name)))
        return path if (path := self.folder.src / file_name).exists() else None

    def of(self, script: Path | None) -> dict[str, str]:
        """All that a model trained by this script depends on, by name."""
        shared = self._reached_from(features_file(self.folder), "features.py")
        return shared | (self._reached_from(script, SCRIPT) if script else {})

    def _reached_from(self, start: Path, label: str) -> dict[str, str]:
        if start not in self._by_file:
            found, waiting = {}, [(label, start)]
            while waiting:
                name, path = waiting.pop()
                try:
                    tree = syntax_tree(path)
                except SyntaxError:
                    found[name] = file_digest(path)
                    continue
                found[name] = digest(ast.unparse(tree))
                for file in sorted(self._side_files(tree)):
                    found[file.relative_to(self.folder.root).as_posix()] = self._content(file)
                imported = {str(file.relative_to(self.folder.src)): file for file in self._own_imports(tree)}
                waiting += [item for item in imported.items() if item[0] not in found]
            self._by_file[start] = found
        return self._by_file[start]

    def _own_imports(self, tree: ast.Module) -> Iterator[Path]:
        for node in ast.walk(tree):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
            for top in {name.partition(".")[0] for name in names} - {"foldstack", ""}:
                yield from self.folder.src.glob(f"{top}.py")
                yield from self.folder.src.glob(f"{top}/**/*.py")

    def _side_files(self, tree: ast.Module) -> set[Path]:
        """Those that the code names; an unrelated file dropped into input/ must not outdate weeks of work."""
        nodes = list(ast.walk(tree))
        texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
        found = {path for text in texts for path in self._inputs.get(_stem(text), ())}
        if LISTS_A_FOLDER & {getattr(node, "attr", getattr(node, "id", None)) for node in nodes}:
            # Not every file below: a folder of images would take minutes to digest.
            found |= {source.path for source in list_sources(self.folder)}
            found |= set(self.folder.input.glob("[!.]*"))
        return set(filter(Path.is_file, found))

    @cached_property
    def _scripts(self) -> dict[str, Path]:
        return numbered_scripts(self.folder)

    @cached_property
    def _inputs(self) -> dict[str, set[Path]]:
        """The files in input/ by stem. An archive is also under those of its tables."""
        by_stem = defaultdict(set)
        for source in (*map(Source, files_below(self.folder.input)), *list_sources(self.folder)):
            by_stem[_stem(source.name)].add(source.path)
        return by_stem

    def _content(self, path: Path) -> str:
        memo = self.folder.cache / f"digest-{digest(stamp(path))}.json"
        with suppress(OSError, InputError):
            return str(read_record(memo)["digest"])
        found = file_digest(path)
        with suppress(OSError):
            write_record(memo, {"digest": found})
        return found


def _stem(path: str) -> str:
    """'shops' for 'more/Shops.v2.csv'."""
    return path.lower().rpartition("/")[2].partition(".")[0]
