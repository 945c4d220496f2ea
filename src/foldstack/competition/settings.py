"""competition.toml: the one home of what defines the competition. Imports the standard library only."""

import tomllib
from dataclasses import dataclass, fields
from typing import Any

from foldstack.core.console import say
from foldstack.core.errors import InputError, suggestion
from foldstack.core.files import write_bytes
from foldstack.core.folder import Folder

MAX_FOLDS = 100
MAX_SEED = 2**31 - 1  # the boosters take a signed 32-bit seed


@dataclass(frozen=True)
class Settings:
    metric: str | None = None
    id: str | None = None
    target: tuple[str, ...] = ()
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    folds: int | str = 5
    seed: int = 0
    train: str | None = None
    test: str | None = None
    sample: str | None = None
    exclude: tuple[str, ...] = ()
    trust: tuple[str, ...] = ()
    extra: str | None = None
    extra_weight: float = 1.0


KEYS = tuple(field.name for field in fields(Settings))


def read_settings(folder: Folder, options: dict[str, Any] | None = None) -> Settings:
    """As in the file, or as they would be with these options."""
    values = _stored(folder) | _given(options or {})
    return Settings(**{key: value for key, value in values.items() if value is not None})


def update_settings(folder: Folder, options: dict[str, Any]) -> None:
    """Write the options that differ from the file. Call it once they are known to fit the data."""
    stored, given = _stored(folder), _given(options)
    changed = {key: value for key, value in given.items() if value != stored.get(key)}
    if changed:
        import tomlkit  # keeps the competitor's comments

        document = tomlkit.parse(_text(folder))
        for key, value in changed.items():
            if value is None:
                del document[key]
                say(f"Removed {key} from {folder.settings.name}.")
            else:
                document[key] = written = tomlkit.item(list(value) if isinstance(value, tuple) else value)
                say(f"Saved {key} = {written.as_string()} in {folder.settings.name}.")
        write_bytes(folder.settings, document.as_string().encode())


def _text(folder: Folder) -> str:
    return folder.settings.read_text(encoding="utf-8-sig") if folder.settings.is_file() else ""


def _stored(folder: Folder) -> dict[str, Any]:
    try:
        stored = tomllib.loads(_text(folder))
    except ValueError as fault:
        raise InputError(
            f'{folder.settings.name} is not valid TOML: {fault}. Save it as UTF-8, with lines like metric = "auc".'
        ) from None
    return {key: _checked(key, value, folder.settings.name) for key, value in stored.items()}


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {key: _checked(key, value, "The options") for key, value in options.items() if value is not None}


def _checked(key: str, value: Any, place: str) -> Any:
    """The value in the type that Settings holds. An empty one becomes None, which unsets its key."""
    if key not in KEYS:
        raise InputError(f"{place}: unknown key {key!r}.{suggestion(key, KEYS)} The keys are {', '.join(KEYS)}.")
    if key in {"folds", "seed"} and isinstance(value, str) and value.removeprefix("-").isdecimal():
        value = int(value)
    whole = isinstance(value, int) and not isinstance(value, bool)
    if key in {"target", "exclude", "trust"}:
        names = [value] if isinstance(value, str) else value
        if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
            return tuple(dict.fromkeys(name for name in names if name)) or None
        wanted = "a name in quotes, or a list of names"
    elif key == "folds":
        if (whole and 2 <= value <= MAX_FOLDS) or (isinstance(value, str) and value):
            return value
        wanted = f"a count from 2 to {MAX_FOLDS}, or the name of your own fold file"
    elif key == "seed":
        if whole and 0 <= value <= MAX_SEED:
            return value
        wanted = f"a whole number from 0 to {MAX_SEED}"
    elif key == "extra_weight":
        if (whole or isinstance(value, float)) and 0 < value < float("inf"):
            return float(value)
        wanted = "a number above 0"
    elif isinstance(value, str):
        return value or None
    else:
        wanted = "a name in quotes"
    raise InputError(f"{place}: {key} is {value!r}. Give {wanted}.")
