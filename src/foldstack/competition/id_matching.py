"""Which columns identify the rows, and which test row each row of the sample submission asks for."""

import re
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
MAX_SEPARATOR_LENGTH = 10  # of any other, such as " x " or "_and_"
MAX_JOINED_COLUMNS = 6
MAX_CANDIDATES_PER_SEPARATOR = 12
PROBE_ROWS = 20  # candidates are tried on these before all of test


@dataclass(frozen=True)
class RowIds:
    column: str  # the id's name in saved files
    spec: IdSpec
    train: pd.Series
    test: pd.Series
    sample_rows: np.ndarray  # the test row behind each of the sample's, or -1
    sample_train_rows: np.ndarray  # for those with -1, the row of train
    sample_columns: tuple[str, ...]  # those that say which row is meant
    input_columns: tuple[str, ...]  # the columns of train and test that are the id and nothing else


def find_ids(
    train: RawTable, test: RawTable, sample: RawTable | None, given_id: str | None, targets: Sequence[str]
) -> RowIds:
    """`given_id` and `targets` are what the settings name."""
    keys = [] if sample is None else _sample_id_columns(sample, test, given_id, targets)
    if sample is not None and keys:
        match = _match_sample(train, test, sample, keys, given_id)
    else:
        match = _match_by_position(train, test, sample, given_id)
    spec = match.spec
    test_ids = checked_ids(spec, test)

    key = keys[0] if sample is not None and sample.has_header and len(keys) == 1 else None
    name = None
    if len(spec.columns) == 1:
        name = spec.columns[0]
    elif key and not test.find(key):
        name = train.find(key)
    input_columns, train_ids = _train_ids(train, test, spec, name)
    column = name or key or "id"
    return RowIds(column, spec, train_ids, test_ids, match.test_rows, match.train_rows, tuple(keys), input_columns)


class _Match(NamedTuple):
    spec: IdSpec
    test_rows: np.ndarray  # for each row of the sample, or -1
    train_rows: np.ndarray  # for each of those with -1, or -1

    @classmethod
    def of(cls, spec: IdSpec, test_rows: np.ndarray, sample_ids: pd.Series, train: RawTable) -> "_Match":
        """Some samples list the rows of train as well."""
        others = sample_ids[test_rows < 0]
        if 0 < len(others) < len(sample_ids) and spec.columns and spec.applies_to(train):
            return cls(spec, test_rows, positions(others, spec.ids(train)))
        return cls(spec, test_rows, np.full(len(others), -1))

    @property
    def unknown_rows(self) -> np.ndarray:
        """Those of the sample that neither file has."""
        return np.flatnonzero(self.test_rows < 0)[self.train_rows < 0]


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
            return (name,), checked_ids(IdSpec((name,)), train, "delete the column, and the rows are numbered")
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


def _match_by_position(train: RawTable, test: RawTable, sample: RawTable | None, given_id: str | None) -> _Match:
    name = (test.find(given_id) or train.require(given_id, "id")) if given_id else likely_id_column(test, train)
    if sample is not None and len(sample) != len(test):
        raise InputError(
            f"{sample.name} has no id column, and its {len(sample)} rows do not pair with the {len(test)} of "
            f"{test.name}. Check that both files are whole, and from one competition."
        )
    return _Match(IdSpec((name,) if name else ()), np.arange(len(test)), np.empty(0, np.int64))


def _match_sample(train: RawTable, test: RawTable, sample: RawTable, keys: list[str], given_id: str | None) -> _Match:
    if len(keys) > 1:
        return _match_several_columns(train, test, sample, keys)
    sample_ids = checked_ids(IdSpec((keys[0],)), sample, "download the file again")
    if given_id and sample.find(given_id) is None:
        test.require(given_id, "id")
    name = (given_id and test.find(given_id)) or test.find(keys[0])
    if not name:
        if match := _search_id_spec(train, test, sample_ids):
            return match
        raise InputError(
            f"{sample.name} asks for ids such as {sample_ids.iloc[0]!r} in {keys[0]!r}. {test.name} has no such "
            "column, and they are neither its row numbers nor its columns joined. Check that both files are whole and "
            f"from one competition, or add those ids to {test.name} as a column."
        )
    try:
        spec = IdSpec((name,))
        match = _Match.of(spec, positions(sample_ids, checked_ids(spec, test)), sample_ids, train)
        return _checked(match, sample_ids, sample, test)
    except InputError:
        # The column of that name may be only a part of the sample's id.
        joined = _search_id_spec(train, test, sample_ids)
        if joined is None or len(joined.spec.columns) < 2:
            raise
        return joined


def _match_several_columns(train: RawTable, test: RawTable, sample: RawTable, keys: list[str]) -> _Match:
    spec = IdSpec(tuple(test.require(key, "id") for key in keys))
    sample_ids = checked_ids(IdSpec(tuple(keys)), sample)
    match = _Match.of(spec, positions(sample_ids, checked_ids(spec, test)), sample_ids, train)
    if len(match.unknown_rows):  # the two files may spell a date differently
        rows = positions(_ids_with_iso_dates(sample, keys), _ids_with_iso_dates(test, spec.columns))
        match = _Match.of(spec, rows, sample_ids, train)
    return _checked(match, sample_ids, sample, test)


def _ids_with_iso_dates(table: RawTable, columns: Sequence[str]) -> pd.Series:
    return IdSpec(tuple(columns), iso_dates=tuple(filter(table.holds_dates, columns))).ids(table)


def _checked(match: _Match, sample_ids: pd.Series, sample: RawTable, test: RawTable) -> _Match:
    unknown = match.unknown_rows
    if len(match.train_rows) and not len(unknown) and (match.test_rows >= 0).sum() < len(test):
        unknown = np.flatnonzero(match.test_rows < 0)  # train's ids stand in the place of test's, not beside them
    if len(unknown):
        raise InputError(
            f"{sample.name}, data row {unknown[0] + 1}: the id {sample_ids.iloc[unknown[0]]!r} is not in {test.name} "
            f"({len(unknown)} of {len(sample)} are not). Check that both files are whole, and from one competition."
        )
    return match


def _search_id_spec(train: RawTable, test: RawTable, sample_ids: pd.Series) -> _Match | None:
    """Of the specs that give every id of the sample, the first that also keeps test's order, or else the first."""
    matches = []
    for spec in _candidate_specs(test, sample_ids):
        test_ids = spec.ids(test)
        match = _Match.of(spec, exact_positions(sample_ids, test_ids), sample_ids, train)
        if not len(match.unknown_rows) and is_unique(test_ids):
            if (np.diff(match.test_rows[match.test_rows >= 0]) > 0).all():
                return match
            matches.append(match)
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
    for separator in dict.fromkeys([*ID_SEPARATORS, *_common_infixes(sample_ids)]):
        yield from islice(search.extend([], parts, separator), MAX_CANDIDATES_PER_SEPARATOR)


def _common_infixes(sample_ids: pd.Series) -> list[str]:
    """Stretches of text inside all of a few ids, the longest first. Any of them may be the separator."""
    ids = sample_ids.iloc[np.linspace(0, len(sample_ids) - 1, PROBE_ROWS).astype(int)].tolist()
    inside = min(ids, key=len)[1:-1]
    lengths = range(MAX_SEPARATOR_LENGTH, 0, -1)
    infixes = dict.fromkeys(inside[start : start + length] for length in lengths for start in range(len(inside)))
    return [infix for infix in infixes if not re.search(r"\d", infix) and all(infix in each for each in ids)]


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
