"""Whether the input, the settings or the folds have changed, told without reading them. Standard library only."""

from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from foldstack.competition.settings import Settings, read_settings
from foldstack.core.errors import InputError
from foldstack.core.files import digest, read_record, stamp, write_record
from foldstack.core.folder import PACKAGE, Folder
from foldstack.core.scripts import NUMBERED
from foldstack.io.discovery import find_source, list_sources


def input_stamp(folder: Folder, settings: Settings) -> str:
    """Covers all that a Competition is made from, the code that makes it included."""
    named = [name for name in (settings.train, settings.test, settings.sample, settings.extra) if name]
    files = [source.path for source in (*list_sources(folder), *(find_source(folder, name) for name in named))]
    files += [path for layer in ("io", "metrics", "competition", "folds") for path in (PACKAGE / layer).glob("*.py")]
    if ":" in f"{settings.metric}{settings.weight}":  # the competitor's function may import any of its neighbours
        files += [path for path in folder.src.rglob("*.py") if _is_own_module(path)]
    return digest(sorted(map(stamp, files)), asdict(replace(settings, exclude=(), trust=())))


def _is_own_module(path: Path) -> bool:
    return not NUMBERED.fullmatch(path.name) and PACKAGE not in path.parents


def remember_keys(folder: Folder, inputs: str, data_key: str, folds_key: str) -> None:
    """`inputs` is the input stamp from before the files were read."""
    record = {"inputs": inputs, "folds": digest(stamp(folder.folds)), "keys": [data_key, folds_key]}
    with suppress(OSError):  # only ever a short cut
        write_record(folder.cache / "keys.json", record)


def known_keys(folder: Folder) -> tuple[str, str] | None:
    """The data's and the folds' key, if nothing has changed since they were last worked out."""
    with suppress(OSError, InputError):
        record = read_record(folder.cache / "keys.json")
        now = input_stamp(folder, read_settings(folder)), digest(stamp(folder.folds))
        if (record["inputs"], record["folds"]) == now:
            data_key, folds_key = record["keys"]
            return data_key, folds_key
    return None
