"""Which columns name the rows, and which test row each row of the sample asks for."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd

from foldstack.competition.ids import IdSpec, checked_ids, exact_positions, is_unique, iso_days, positions
from foldstack.core.errors import InputError
from foldstack.io.raw_table import RawTable, row_numbers, to_mask
from foldstack.io.text import loose, words_of

SEPARATORS = ("_", "-", "|", " ", ":", "/", ".", "#", "__")
MOST_JOINED = 6
ID_WORDS = {"id", "index", "idx", "key", "row"}


@dataclass(frozen=True)
class Identity:
    column: str  # its name in saved files
    id_spec: IdSpec
    train_ids: pd.Series
    test_ids: pd.Series
    sample_rows: np.ndarray  # the test row behind each of the sample's
    sample_columns: tuple[str, ...]  # those that say which row is meant
    own_columns: tuple[str, ...]  # the input columns that are the id and nothing else


def identify(
    train: RawTable, test: RawTable, sample: RawTable | None, given: str | None, targets: Sequence[str]
) -> Identity:
    """`given` and `targets` are what the settings name."""
    keys = [] if sample is None else _key_columns(sample, test, given, targets)
    if sample is None or not keys:
        name = (test.find(given) or train.require(given, "id")) if given else _likely_id(test, train)
        id_spec, rows = IdSpec((name,) if name else ()), np.arange(len(test))
        if sample is not None and len(sample) != len(test):
            raise InputError(
                f"{sample.name} has no id column, and its {len(sample)} rows do not pair with the {len(test)} of "
                f"{test.name}. Check that both files are whole, and from one competition."
            )
    else:
        id_spec, rows = _match(test, sample, keys, given)
        in_train = train.find(keys[0]) if len(keys) == 1 else None
        name = id_spec.columns[0] if len(id_spec.columns) == 1 else in_train
    test_ids = checked_ids(id_spec, test)

    own, train_ids = _train_ids(train, test, id_spec, name)
    column = name or (keys[0] if len(keys) == 1 else "id")
    return Identity(column, id_spec, train_ids, test_ids, rows, tuple(keys), own)


def _train_ids(train: RawTable, test: RawTable, id_spec: IdSpec, name: str | None) -> tuple[tuple[str, ...], pd.Series]:
    """The columns that are only the id, and train's ids. `name` is the id column, if there is a single one."""
    own = (name,) if name else ()
    if name in train.columns:
        return own, checked_ids(IdSpec(own), train)
    if name and (other := _likely_id(train)) and other not in test.columns:  # train_id beside test_id
        return (name, other), checked_ids(IdSpec((other,)), train)
    ids = id_spec.ids(train)
    return own, ids if is_unique(ids) else row_numbers(len(train))  # train may repeat what names one row of test


def _key_columns(sample: RawTable, test: RawTable, given_id: str | None, targets: Sequence[str]) -> list[str]:
    """The sample's columns that say which row is meant."""
    if given_id and (named := sample.find(given_id)):
        return [named]
    others = [name for name in sample.columns if name not in map(sample.find, targets)]
    shared = [name for name in others if test.find(name)]
    if len(sample.columns) == 1 or not others:
        return []
    if shared and (shared[0] == others[0] or is_unique(sample.text(shared[0]))):
        most = min(len(shared), len(sample.columns) - 1)
        for count in range(1, most + 1):
            if most == 1 or is_unique(IdSpec(tuple(shared[:count])).ids(sample)):
                return shared[:count]
        return shared[:1]
    for name in (others[0], others[-1]):
        if "id" in words_of(name):
            return [name]
    first = sample.text(others[0])
    return others[:1] if first.nunique() > len(first) / 2 else []


def _likely_id(sheet: RawTable, *others: RawTable) -> str | None:
    named_id = [name for name in sheet.columns if loose(name) == "id"]
    for name in named_id or sheet.columns[:1]:
        holders = [each for each in (sheet, *others) if name in each.columns]
        if set(words_of(name)) & ID_WORDS and all(is_unique(each.text(name)) for each in holders):
            return name
    return None


def _match(test: RawTable, sample: RawTable, keys: list[str], given: str | None) -> tuple[IdSpec, np.ndarray]:
    if len(keys) > 1:
        return _match_columns(test, sample, keys)
    asked = checked_ids(IdSpec((keys[0],)), sample)
    if given and sample.find(given) is None:
        test.require(given, "id")
    if name := (given and test.find(given)) or test.find(keys[0]):
        id_spec = IdSpec((name,))
        return id_spec, _all_found(positions(asked, checked_ids(id_spec, test)), asked, sample, test)

    matches = []
    for id_spec in _guesses(test, asked):
        ids = id_spec.ids(test)
        if (rows := exact_positions(asked, ids)).min() >= 0 and is_unique(ids):
            if (np.diff(rows) > 0).all():
                return id_spec, rows
            matches.append((id_spec, rows))
    if not matches:
        raise InputError(
            f"{sample.name} asks for ids such as {asked.iloc[0]!r} in {keys[0]!r}. {test.name} has no such column, "
            "and they are neither its row numbers nor its columns joined. Check that both files are whole and from "
            "one competition, or name the test file's id column with --id."
        )
    return matches[0]


def _match_columns(test: RawTable, sample: RawTable, keys: list[str]) -> tuple[IdSpec, np.ndarray]:
    ours = tuple(test.require(key, "id") for key in keys)
    id_spec, asked = IdSpec(ours), checked_ids(IdSpec(tuple(keys)), sample)
    rows = positions(asked, checked_ids(id_spec, test))
    if rows.min() < 0:  # the two files may spell a date differently
        theirs = IdSpec(tuple(keys), iso_dates=tuple(_date_columns(sample, keys))).ids(sample)
        rows = positions(theirs, IdSpec(ours, iso_dates=tuple(_date_columns(test, list(ours)))).ids(test))
    return id_spec, _all_found(rows, asked, sample, test)


def _all_found(rows: np.ndarray, asked: pd.Series, sample: RawTable, test: RawTable) -> np.ndarray:
    if (lacking := np.flatnonzero(rows < 0)).size:
        raise InputError(
            f"{sample.name}, data row {lacking[0] + 1}: the id {asked.iloc[lacking[0]]!r} is not in {test.name} "
            f"({len(lacking)} of {len(rows)} are not). Check that both files are whole, and from one competition."
        )
    return rows


def _date_columns(sheet: RawTable, columns: list[str]) -> list[str]:
    return [name for name in columns if sheet.holds_dates(name)]


def _guesses(test: RawTable, asked: pd.Series) -> Iterator[IdSpec]:
    """Namings that may give the sample's ids, the plainest first."""
    probe = RawTable(test.name, test.frame.iloc[np.unique(np.linspace(0, len(test) - 1, 20).astype(int))])
    pieces = {(name, False): probe.text(name).tolist() for name in test.columns}
    ordered = sorted(asked.tolist())
    known = set(ordered)
    yield from (IdSpec((name,)) for (name, _), cells in pieces.items() if known.issuperset(cells))

    if len(asked) == len(test) and to_mask(asked.str.fullmatch(r"\d{1,15}")).all():
        yield IdSpec(first_number=int(asked.astype("int64").min()))
        return

    for name in _date_columns(probe, probe.columns):
        pieces[name, True] = iso_days(test, name).iloc[probe.frame.index].tolist()

    def begins_an_id(start: str) -> bool:
        at = bisect_left(ordered, start)
        return at < len(ordered) and ordered[at].startswith(start)

    def extend(chosen: list[tuple[str, bool]], starts: list[str], separator: str) -> Iterator[IdSpec]:
        for piece, cells in pieces.items():
            if piece in chosen:
                continue
            joined, columns = [start + cell for start, cell in zip(starts, cells, strict=True)], [*chosen, piece]
            if chosen and known.issuperset(joined):
                yield IdSpec(tuple(name for name, _ in columns), separator, tuple(name for name, iso in columns if iso))
            elif len(columns) < MOST_JOINED and all(begins_an_id(start + separator) for start in joined):
                yield from extend(columns, [start + separator for start in joined], separator)

    for separator in SEPARATORS:
        yield from islice(extend([], [""] * len(probe), separator), 12)
