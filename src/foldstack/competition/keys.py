"""The keys of the data and the folds, noted so that `status` need not read the data. Standard library only."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from foldstack.competition.settings import Settings, read_settings
from foldstack.core.files import read_record_or_empty, write_record
from foldstack.core.fingerprint import Fingerprint, fingerprint_of, library_code
from foldstack.core.folder import Folder
from foldstack.io.discovery import tables_in_own_code


@dataclass(frozen=True)
class Keys:
    data: str
    folds: str
    metric: str
    metric_key: str
    greater_is_better: bool


def settings_fingerprint(folder: Folder, settings: Settings) -> Fingerprint:
    """What a Competition is made from, beside the files that it reads."""
    of_the_data = replace(settings, exclude=(), trust=())  # those two concern only the stack
    return fingerprint_of(
        settings=asdict(of_the_data),
        own_tables=tables_in_own_code(folder),
        library=library_code("io", "metrics", "competition", "folds"),
    )


def remember_keys(folder: Folder, inputs: Fingerprint, keys: Keys) -> None:
    with suppress(OSError):  # only ever a short cut
        write_record(folder.cache / "keys.json", {"inputs": asdict(inputs), "keys": asdict(keys)})


def known_keys(folder: Folder) -> Keys | None:
    """None if anything has changed since they were worked out."""
    stored = read_record_or_empty(folder.cache / "keys.json")
    with suppress(KeyError, TypeError):
        if (
            Fingerprint(**stored["inputs"]).first_change(folder, settings_fingerprint(folder, read_settings(folder)))
            is None
        ):
            return Keys(**stored["keys"])
    return None
