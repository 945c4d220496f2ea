"""Which columns identify the rows, and which test row each row of the sample submission asks for."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from foldstack.competition.ids import IdSpec, checked_ids, exact_positions, is_unique, iso_dates, positions
from foldstack.core.errors import InputError
from foldstack.io.raw_table import RawTable, row_numbers, to_mask
from foldstack.io.text import normalize_name, words_of

ID_WORDS = {"id", "index", "idx", "key", "row"}
# The search for an id that is several columns joined.
ID_SEPARATORS = ("_", "-", "|", " ", ":", "/", ".", "#", "__")
MAX_JOINED_COLUMNS = 6
MAX_CANDIDATES_PER_SEPARATOR = 12
PROBE_ROWS = 20  # candidates are tried on these before all of test


@dataclass(frozen=True)
class RowIds:
    column: str  # the id's name in saved files
    spec: IdSpec
    train: pd.Series
    test: pd.Series
    sample_rows: np.ndarray  # the test row behind each of the sample's
    sample_columns: tuple[str, ...]  # those that say which row is meant
    input_columns: tuple[str, ...]  # the columns of train and test that are the id and nothing else


def find_ids(
    train: RawTable, test: RawTable, sample: RawTable | None, given_id: str | None, targets: Sequence[str]
) -> RowIds:
    """`given_id` and `targets` are what the settings name."""
    keys = [] if sample is None else _sample_id_columns(sample, test, given_id, targets)
    if sample is not None and keys:
        spec, sample_rows = _match_sample(test, sample, keys, given_id)
    else:
        spec, sample_rows = _match_by_position(train, test, sample, given_id)
    test_ids = checked_ids(spec, test)

    key = keys[0] if len(keys) == 1 else None
    name = None
    if len(spec.columns) == 1:
        name = spec.columns[0]
    elif key:
        name = train.find(key)
    input_columns, train_ids = _train_ids(train, test, spec, name)
    return RowIds(name or key or "id", spec, train_ids, test_ids, sample_rows, tuple(keys), input_columns)


def likely_id_column(table: RawTable, *others: RawTable) -> str | None:
    """The column named id, or else a first column named like one, if it is unique in every table that has it."""
    named_id = [name for name in table.columns if normalize_name(name) == "id"]
    for name in named_id or table.columns[:1]:
        tables = [each for each in (table, *others) if name in each.columns]
        if ID_WORDS.intersection(words_of(name)) and all(is_unique(each.text(name)) for each in tables):
            return name
    return None


def _train_ids(train: RawTable, test: RawTable, spec: IdSpec, name: str | None) -> tuple[tuple[str, ...], pd.Series]:
    """The columns that are only the id, and train's ids. `name` is the id column, if there is a single one."""
    if name:
        if name in train.columns:
            return (name,), checked_ids(IdSpec((name,)), train)
        train_name = likely_id_column(train)
        if train_name and train_name not in test.columns:  # train_id beside test_id
            return (name, train_name), checked_ids(IdSpec((train_name,)), train)
    ids = spec.ids(train)
    if not is_unique(ids):  # train may repeat what identifies one row of test
        ids = row_numbers(len(train))
    return (name,) if name else (), ids


def _sample_id_columns(sample: RawTable, test: RawTable, given_id: str | None, targets: Sequence[str]) -> list[str]:
    if given_id and (named := sample.find(given_id)):
        return [named]
    target_columns = {sample.find(name) for name in targets}
    candidates = [name for name in sample.columns if name not in target_columns]
    if len(sample.columns) == 1 or not candidates:
        return []
    in_test = [name for name in candidates if test.find(name)]
    if in_test and (in_test[0] == candidates[0] or is_unique(sample.text(in_test[0]))):
        return _shortest_unique_prefix(sample, in_test[: len(sample.columns) - 1])
    for name in (candidates[0], candidates[-1]):
        if "id" in words_of(name):
            return [name]
    is_mostly_unique = sample.text(candidates[0]).nunique() > len(sample) / 2
    return candidates[:1] if is_mostly_unique else []


def _shortest_unique_prefix(sample: RawTable, columns: list[str]) -> list[str]:
    if len(columns) > 1:
        for count in range(1, len(columns) + 1):
            if is_unique(IdSpec(tuple(columns[:count])).ids(sample)):
                return columns[:count]
    return columns[:1]


def _match_by_position(
    train: RawTable, test: RawTable, sample: RawTable | None, given_id: str | None
) -> tuple[IdSpec, np.ndarray]:
    name = (test.find(given_id) or train.require(given_id, "id")) if given_id else likely_id_column(test, train)
    if sample is not None and len(sample) != len(test):
        raise InputError(
            f"{sample.name} has no id column, and its {len(sample)} rows do not pair with the {len(test)} of "
            f"{test.name}. Check that both files are whole, and from one competition."
        )
    return IdSpec((name,) if name else ()), np.arange(len(test))


def _match_sample(test: RawTable, sample: RawTable, keys: list[str], given_id: str | None) -> tuple[IdSpec, np.ndarray]:
    if len(keys) > 1:
        return _match_several_columns(test, sample, keys)
    sample_ids = checked_ids(IdSpec((keys[0],)), sample)
    if given_id and sample.find(given_id) is None:
        test.require(given_id, "id")
    if name := (given_id and test.find(given_id)) or test.find(keys[0]):
        spec = IdSpec((name,))
        rows = positions(sample_ids, checked_ids(spec, test))
        _check_all_found(rows, sample_ids, sample, test)
        return spec, rows
    if match := _search_id_spec(test, sample_ids):
        return match
    raise InputError(
        f"{sample.name} asks for ids such as {sample_ids.iloc[0]!r} in {keys[0]!r}. {test.name} has no such column, "
        "and they are neither its row numbers nor its columns joined. Check that both files are whole and from "
        "one competition, or name the test file's id column with --id."
    )


def _match_several_columns(test: RawTable, sample: RawTable, keys: list[str]) -> tuple[IdSpec, np.ndarray]:
    spec = IdSpec(tuple(test.require(key, "id") for key in keys))
    sample_ids = checked_ids(IdSpec(tuple(keys)), sample)
    rows = positions(sample_ids, checked_ids(spec, test))
    if rows.min() < 0:  # the two files may spell a date differently
        rows = positions(_ids_with_iso_dates(sample, keys), _ids_with_iso_dates(test, spec.columns))
    _check_all_found(rows, sample_ids, sample, test)
    return spec, rows


def _ids_with_iso_dates(table: RawTable, columns: Sequence[str]) -> pd.Series:
    return IdSpec(tuple(columns), iso_dates=tuple(filter(table.holds_dates, columns))).ids(table)


def _check_all_found(rows: np.ndarray, sample_ids: pd.Series, sample: RawTable, test: RawTable) -> None:
    missing = np.flatnonzero(rows < 0)
    if len(missing):
        raise InputError(
            f"{sample.name}, data row {missing[0] + 1}: the id {sample_ids.iloc[missing[0]]!r} is not in {test.name} "
            f"({len(missing)} of {len(rows)} are not). Check that both files are whole, and from one competition."
        )


def _search_id_spec(test: RawTable, sample_ids: pd.Series) -> tuple[IdSpec, np.ndarray] | None:
    """Of the specs that give every id of the sample, the first that also keeps test's order, or else the first."""
    matches = []
    for spec in _candidate_specs(test, sample_ids):
        test_ids = spec.ids(test)
        rows = exact_positions(sample_ids, test_ids)
        if rows.min() >= 0 and is_unique(test_ids):
            if (np.diff(rows) > 0).all():
                return spec, rows
            matches.append((spec, rows))
    return matches[0] if matches else None


class _Part(NamedTuple):
    """A column as one part of a joined id."""

    column: str
    is_iso_date: bool
    cells: list[str]  # of the probe rows


def _candidate_specs(test: RawTable, sample_ids: pd.Series) -> Iterator[IdSpec]:
    """The simplest first: one column, row numbers, then several columns joined."""
    probe_rows = np.unique(np.linspace(0, len(test) - 1, PROBE_ROWS).astype(int))
    probe = RawTable(test.name, test.frame.iloc[probe_rows])
    parts = [_Part(name, False, probe.text(name).tolist()) for name in test.columns]
    search = _JoinSearch(sample_ids.tolist())
    yield from (IdSpec((part.column,)) for part in parts if search.ids.issuperset(part.cells))

    if len(sample_ids) == len(test) and to_mask(sample_ids.str.fullmatch(r"\d{1,15}")).all():
        yield IdSpec(first_number=int(sample_ids.astype("int64").min()))
        return

    for name in filter(probe.holds_dates, probe.columns):
        parts.append(_Part(name, True, iso_dates(test, name).iloc[probe_rows].tolist()))
    for separator in ID_SEPARATORS:
        yield from islice(search.extend([], parts, separator), MAX_CANDIDATES_PER_SEPARATOR)


class _JoinSearch:
    """A depth-first search for parts which, joined, give one of the sample's ids in every probe row."""

    def __init__(self, sample_ids: list[str]) -> None:
        self.ids = set(sample_ids)
        self.sorted_ids = sorted(sample_ids)

    def extend(self, chosen: list[_Part], parts: list[_Part], separator: str) -> Iterator[IdSpec]:
        for part in parts:
            if part in chosen:
                continue
            extended = [*chosen, part]
            joined = [separator.join(cells) for cells in zip(*(each.cells for each in extended), strict=True)]
            if chosen and self.ids.issuperset(joined):
                dates = tuple(each.column for each in extended if each.is_iso_date)
                yield IdSpec(tuple(each.column for each in extended), separator, dates)
            elif len(extended) < MAX_JOINED_COLUMNS and all(self._is_prefix(start + separator) for start in joined):
                yield from self.extend(extended, parts, separator)

    def _is_prefix(self, start: str) -> bool:
        index = bisect_left(self.sorted_ids, start)
        return index < len(self.sorted_ids) and self.sorted_ids[index].startswith(start)
