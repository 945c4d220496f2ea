"""Which files in input/ are train, test and the sample submission."""

import ast
import io
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from foldstack.core.errors import InputError, suggestion
from foldstack.core.folder import NUMBERED, Folder
from foldstack.io.sources import Source, is_table, refusing_damage, unpack

MAX_NESTED_ZIPS = 3
MAX_LISTED = 12
ROLES = {"train": "has the rows to learn from", "test": "has the rows to predict", "sample": "shows what to submit"}
# Best first: a file is a candidate only when no file matches an earlier pattern.
PATTERNS = {
    "sample": (
        r"^samples? ?submissions?$",
        r"(sample|example).*(sub|entry|solution)|submi.*(sample|example|format)",
        r"submission|submit",
        r"^(sample|sub|ss)$|benchmark",
    ),
    "train": (r"^train(ing)?$", r"^train(ing)? ?(data|set|data ?set)$", r"\bx?train(ing)?(set|data)?\b"),
    "test": (r"^test(ing)?$", r"^test(ing)? ?(data|set|data ?set)$", r"\bx?test(ing)?(set|data)?\b"),
}
LABELS_PATTERN = r"\b(labels?|targets?|y|answers?|solutions?|outcomes?|truth)\b|train(labels?|y)\b|\bytrain"


@dataclass(frozen=True)
class Inputs:
    train: Source
    test: Source
    sample: Source | None
    labels: tuple[Source, ...]  # files that are named as if they held the labels of train


def has_inputs(folder: Folder) -> bool:
    """Whether input/ holds anything beyond notes, readable or not: real data must never give way to the demo."""
    return any(path.suffix.lower() != ".md" for path in files_below(folder.input))


def find_inputs(folder: Folder, train: str | None = None, test: str | None = None, sample: str | None = None) -> Inputs:
    """The files that the arguments name, and the others by their usual names."""
    directory = folder.input
    sources = list_sources(folder)
    given = {"sample": sample, "train": train, "test": test}
    found = {role: find_source(folder, name) for role, name in given.items() if name}
    for role in [role for role in PATTERNS if role not in found]:
        taken = {source.stem for source in found.values()}
        remaining = [source for source in sources if source.stem not in taken]
        if match := _find_by_pattern(role, remaining, directory):
            found[role] = match
    for role in ("train", "test"):
        if role not in found:
            raise InputError(
                f"{directory} has no {role} file (tables there: {_listed(sources, directory)}). Add {role}.csv or "
                f'{role}.parquet, or name the file in competition.toml: {role} = "FILE". Save a spreadsheet as CSV.'
            )
    if found["train"] == found["test"]:
        raise InputError(f"competition.toml gives {found['train'].name} as both train and test. Name two files.")
    unused = [source for source in sources if source not in found.values()]
    labels = tuple(source for source in unused if _is_labels(source) and "test" not in _words(source))
    return Inputs(found["train"], found["test"], found.get("sample"), labels)


def list_sources(folder: Folder) -> list[Source]:
    """Every table in input/. An archive's copy of a file that also lies unpacked is left out."""
    sources = [source for path in files_below(folder.input) for source in _tables_in(Source(path))]
    by_stem = defaultdict(list)
    for source in sources:
        by_stem[source.stem].append(source)
    return [source for source in sources if not any(_is_packed_copy(source, other) for other in by_stem[source.stem])]


def find_source(folder: Folder, name: str) -> Source:
    """The table that the user means by a path below input/, a file name, or a name without its endings."""
    directory = folder.input
    for path in (directory / name, folder.root / name):
        if path.is_file():
            return Source(path)
    sources = list_sources(folder)
    matches = [source for source in sources if relative_name(source, directory).lower() == name.lower()]
    matches = matches or [source for source in sources if source.name.lower() == name.lower()]
    matches = matches or [source for source in sources if source.stem == Source(Path(name)).stem]
    if not matches:
        hint = suggestion(name, [source.name for source in sources])
        raise InputError(f"{directory} has no table {name!r} (tables there: {_listed(sources, directory)}).{hint}")
    if len(matches) > 1:
        raise InputError(f"{name!r} could be any of {_listed(matches, directory)}. Give one of these in full.")
    return matches[0]


def tables_in_own_code(folder: Folder) -> list[str]:
    """Patterns for the stems of the tables that features.py, or a module beside it, names.

    That code gets the joined columns, so this must be known before it can run.
    """
    patterns = []
    for path in sorted(folder.src.glob("*.py")):
        if not NUMBERED.fullmatch(path.name):
            with suppress(OSError, SyntaxError, ValueError):
                patterns += _file_patterns(ast.parse(path.read_bytes()))
    return sorted(set(patterns))


def _file_patterns(code: ast.AST) -> list[str]:
    """The stems of the tables that the code names, with * for a part that it computes."""
    patterns, reads_by_variable, words = [], False, []
    for node in ast.walk(code):
        text = _string_pattern(node)
        if text is not None:
            stem = Source(Path(text or "*")).stem
            if is_table(text):
                patterns.append(stem)
            else:
                words.append(stem)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("read_input") and node.args:
            name = _string_pattern(node.args[0])  # it also takes a name without its ending
            reads_by_variable |= name is None
            if name:
                patterns.append(Source(Path(name)).stem)
    return patterns + [word for word in words if reads_by_variable and "*" not in word]


def _string_pattern(node: ast.AST) -> str | None:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return re.sub(r"\{\w*\}|%[sd]", "*", node.value)
    if isinstance(node, ast.JoinedStr):
        return "".join(_string_pattern(part) or "*" for part in node.values)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return "".join(_string_pattern(part) or "*" for part in (node.left, node.right))
    return None


def _is_packed_copy(source: Source, other: Source) -> bool:
    """Archives unpack beside themselves, and a zip also into a folder of its name."""
    beside = source.path.parent
    unpacked_to = (beside, beside.joinpath(*source.members[-1:]).parent)
    is_near = other.path.parent in unpacked_to or other.path.is_relative_to(source.path.with_suffix(""))
    return is_near and other.n_layers < source.n_layers


def _find_by_pattern(role: str, sources: list[Source], directory: Path) -> Source | None:
    for pattern in PATTERNS[role]:
        matches = [source for source in sources if re.search(pattern, _words(source))]
        matches = [source for source in matches if not _is_labels(source)] or matches
        if len(matches) > 1:
            choices = " or ".join(f'{role} = "{relative_name(match, directory)}"' for match in matches[:MAX_LISTED])
            raise InputError(
                f"{directory} has several files that could be the {role} file: {_listed(matches, directory)}. "
                f"In competition.toml, name the one that {ROLES[role]}: {choices}."
            )
        if matches:
            return matches[0]
    return None


def _is_labels(source: Source) -> bool:
    return re.search(LABELS_PATTERN, _words(source)) is not None


def _words(source: Source) -> str:
    """'sampleSubmission_v2.csv' gives 'sample submission v'."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", source.name[: len(source.stem)])
    return " ".join(re.findall(r"[a-z]+", spaced.lower()))


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$", "__MACOSX"))


def files_below(directory: Path) -> Iterator[Path]:
    seen = set()
    for parent, folders, names in os.walk(directory, followlinks=True):
        real = Path(parent).resolve()
        if real in seen:  # a link that leads in a circle, or to the same place
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        yield from (Path(parent, name) for name in sorted(names) if not _is_hidden(name))


def _tables_in(source: Source) -> Iterator[Source]:
    if is_table(source.name):
        yield source
    elif source.name.lower().endswith(".zip") and len(source.members) < MAX_NESTED_ZIPS:
        content = io.BytesIO(unpack(source, keep_zip=True)) if source.member else source.path
        with refusing_damage(source), zipfile.ZipFile(content) as archive:
            members = sorted(name for name in archive.namelist() if not any(map(_is_hidden, PurePosixPath(name).parts)))
        for member in members:
            yield from _tables_in(Source(source.path, (*source.members, member)))


def relative_name(source: Source, directory: Path) -> str:
    return "/".join([source.path.relative_to(directory).as_posix(), *source.members])


def _listed(sources: list[Source], directory: Path) -> str:
    return ", ".join(relative_name(source, directory) for source in sources[:MAX_LISTED]) or "none"
