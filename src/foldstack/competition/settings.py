"""competition.toml: the one home of what defines the competition. Imports the standard library only."""

import codecs
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from foldstack.core.console import say
from foldstack.core.errors import InputError, suggestion
from foldstack.core.files import write_bytes
from foldstack.core.folder import Folder

MAX_FOLDS = 100
MAX_SEED = 2**31 - 1  # the boosters take a signed 32-bit seed
TYPE_NAMES = (
    "number",
    "decimal point",
    "decimal comma",
    "date",
    "day first",
    "month first",
    "string",
    "category",
    "text",
)


@dataclass(frozen=True)
class TableOptions:
    """How a side table is joined, where that should not be inferred."""

    key: tuple[str, ...] = ()  # each a column's name, or "name in train = name in the table"
    time: str | bool = True  # the column of train before which its rows count; False counts all of them


@dataclass(frozen=True)
class Settings:
    """The keys of competition.toml. Where one is not given, it is inferred from the input files.

    Attributes:
        metric: A built-in metric's name, or "module:function" in src/.
        id: The column that identifies the rows.
        target: The columns to predict.
        positive: Of two classes, the one whose probability is submitted.
        weight: Sample weights: a column of train, or "module:function" in src/.
        group: Rows that share a value in this column stay in one fold.
        time: Each fold trains only on rows that come earlier in this column.
        folds: The number of folds, or a file of ids and folds. By default it depends on the number of rows.
        seed: For the folds and the models.
        train: The training file in input/.
        test: The test file in input/.
        sample: The sample submission in input/.
        labels: The file in input/ that holds the targets, when train does not.
        encoding: The code page of the files that are not Unicode.
        types: A type for each column that should not be inferred: one of TYPE_NAMES, or a date format.
        tables: False joins no side table, a list joins only those, and a table corrects some.
        exclude: Models to leave out of the stack.
        trust: External predictions to stack although they score implausibly well.
        extra: Files of more labelled rows, which join the training folds and are never scored.
        extra_weight: The weight of an extra row, where a training row counts 1.
    """

    metric: str | None = None
    id: str | None = None
    target: tuple[str, ...] = ()
    positive: str | None = None
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    folds: int | str | None = None
    seed: int = 0
    train: str | None = None
    test: str | None = None
    sample: str | None = None
    labels: str | None = None
    encoding: str | None = None
    types: dict[str, str] = field(default_factory=dict)
    tables: bool | tuple[str, ...] | dict[str, Any] = True
    exclude: tuple[str, ...] = ()
    trust: tuple[str, ...] = ()
    extra: tuple[str, ...] = ()
    extra_weight: float = 1.0

    @property
    def table_options(self) -> dict[str, TableOptions | None]:
        """For each side table that `tables` names; None for one that it turns off."""
        if isinstance(self.tables, dict):
            return {name: _table_options(entry) for name, entry in self.tables.items()}
        return {} if isinstance(self.tables, bool) else dict.fromkeys(self.tables, TableOptions())


KEYS = tuple(each.name for each in fields(Settings))


def read_settings(folder: Folder, options: dict[str, Any] | None = None) -> Settings:
    """As in the file, or as they would be with these options."""
    values = _file_values(folder) | _option_values(options or {})
    return Settings(**{key: value for key, value in values.items() if value is not None})


def update_settings(folder: Folder, options: dict[str, Any]) -> None:
    """Write the options that differ from the file. Call it once they are known to fit the data."""
    stored, given = _file_values(folder), _option_values(options)
    changed = {key: value for key, value in given.items() if value != stored.get(key)}
    if changed:
        import tomlkit  # keeps the competitor's comments

        document = tomlkit.parse(_file_text(folder))
        for key, value in changed.items():
            if value is None:
                del document[key]
                say(f"Removed {key} from {folder.settings.name}.")
            else:
                written = tomlkit.item(list(value) if isinstance(value, tuple) else value)
                document[key] = written
                say(f"Saved {key} = {written.as_string()} in {folder.settings.name}.")
        write_bytes(folder.settings, document.as_string().encode())


def _file_text(folder: Folder) -> str:
    return folder.settings.read_text(encoding="utf-8-sig") if folder.settings.is_file() else ""


def _file_values(folder: Folder) -> dict[str, Any]:
    try:
        stored = tomllib.loads(_file_text(folder))
    except ValueError as error:
        raise InputError(
            f'{folder.settings.name} is not valid TOML: {error}. Save it as UTF-8, with lines like metric = "auc".'
        ) from None
    return {key: _validate(key, value, folder.settings.name) for key, value in stored.items()}


def _option_values(options: dict[str, Any]) -> dict[str, Any]:
    return {key: _validate(key, value, "The options") for key, value in options.items() if value is not None}


def _validate(key: str, value: Any, place: str) -> Any:
    """The value in the type that Settings holds. An empty one becomes None, which unsets its key."""
    if key not in KEYS:
        raise InputError(f"{place}: unknown key {key!r}.{suggestion(key, KEYS)} The keys are {', '.join(KEYS)}.")
    try:
        return VALIDATORS.get(key, _name)(value)
    except ValueError as expected:
        raise InputError(f"{place}: {key} is {value!r}. Give {expected}.") from None


# Each validator returns the value for Settings, or raises a ValueError that says what it expects.


def _name(value: Any) -> str | None:
    if not isinstance(value, str):
        raise ValueError("a name in quotes")
    return value or None


def _names(value: Any) -> tuple[str, ...] | None:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ValueError("a name in quotes, or a list of names")
    return tuple(dict.fromkeys(name for name in names if name)) or None


def _folds(value: Any) -> int | str:
    count = _to_integer(value)
    if count is not None and 2 <= count <= MAX_FOLDS:
        return count
    if count is None and isinstance(value, str) and value:
        return value
    raise ValueError(f"a count from 2 to {MAX_FOLDS}, or the name of your own fold file")


def _seed(value: Any) -> int:
    seed = _to_integer(value)
    if seed is None or not 0 <= seed <= MAX_SEED:
        raise ValueError(f"a whole number from 0 to {MAX_SEED}")
    return seed


def _positive_number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < float("inf"):
        raise ValueError("a number above 0")
    return float(value)


def _label(value: Any) -> str | None:
    return _name(str(value) if isinstance(value, int | float) else value)


def _encoding(value: Any) -> str | None:
    try:
        return codecs.lookup(value).name.replace("-", "_") if _name(value) else None
    except LookupError:
        raise ValueError('an encoding that Python knows, such as "cp1251", "shift_jis" or "gbk"') from None


def _types(value: Any) -> dict[str, str] | None:
    if not isinstance(value, dict) or not all(map(_is_type, value.values())):
        names = ", ".join(f'"{name}"' for name in TYPE_NAMES)
        raise ValueError(f'a table like {{ zip = "string" }}, with the types {names}, or a format such as "%Y%m%d"')
    return dict(value) or None


def _is_type(name: Any) -> bool:
    if name in TYPE_NAMES:
        return True
    return isinstance(name, str) and re.fullmatch(r"[^%]*(%[aAbBdfHIjmMpSUwWyYzZ][^%]*)+", name) is not None


def _tables(value: Any) -> bool | tuple[str, ...] | dict[str, Any] | None:
    if isinstance(value, bool):
        return value
    try:
        if not isinstance(value, dict):
            return _names(value) or False
        for entry in value.values():
            _table_options(entry)
    except ValueError:
        raise ValueError(
            'false, a list of files, or a table like { "notes.csv" = false, "shops.csv" = "shop_id", '
            '"visits.csv" = { key = ["shop_id"], time = "date" } }'
        ) from None
    return dict(value) or None


def _table_options(entry: Any) -> TableOptions | None:
    if isinstance(entry, bool):
        return TableOptions() if entry else None
    if not isinstance(entry, dict):
        entry = {"key": entry}
    time = entry.get("time", True)
    if not set(entry) <= {"key", "time"} or not isinstance(time, str | bool):
        raise ValueError("key or time")
    return TableOptions(_names(entry.get("key", [])) or (), time)


def _to_integer(value: Any) -> int | None:
    """The command line gives its numbers as text."""
    if isinstance(value, str) and value.removeprefix("-").isdecimal():
        return int(value)
    return value if isinstance(value, int) and not isinstance(value, bool) else None


VALIDATORS: dict[str, Callable[[Any], Any]] = {
    "target": _names,
    "exclude": _names,
    "trust": _names,
    "extra": _names,
    "positive": _label,
    "encoding": _encoding,
    "types": _types,
    "tables": _tables,
    "folds": _folds,
    "seed": _seed,
    "extra_weight": _positive_number,
}
