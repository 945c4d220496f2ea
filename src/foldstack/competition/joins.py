"""How one side table is joined: finding its key and its time, and making its columns for any rows."""

import hashlib
from dataclasses import dataclass, replace
from itertools import chain, combinations

import numpy as np
import pandas as pd

from foldstack.competition.aggregates import Aggregate, Windows, key_codes
from foldstack.competition.settings import TableOptions
from foldstack.core.errors import InputError, listed
from foldstack.core.serialization import stored_as
from foldstack.io.column_types import DATE, STRING
from foldstack.io.numbers import all_integers
from foldstack.io.raw_table import RawTable
from foldstack.io.schema import Schema, infer_and_convert
from foldstack.io.text import normalize_name

MAX_KEY_COLUMNS = 4
MIN_COVERAGE = 0.1  # the share of rows that find their key, in train and in test
MIN_COVERAGE_RATIO = 0.5  # between test and train, and between a key of more columns and the best of fewer
MIN_DATED_COVERAGE_RATIO = 0.9  # a date is part of a key only in a table that has a row for nearly every date

Pair = tuple[RawTable, RawTable]  # for train, and for test


class NotJoined(Exception):
    """The message is the reason."""


@stored_as("join")
@dataclass(frozen=True)
class Join:
    """Everything that is needed to make a side table's columns for new rows.

    Attributes:
        prefix: Of the new columns' names.
        file: The side table for test, by its name in input/; "" for further rows of the test file itself.
        keys: The key columns of train and test.
        side_keys: The same columns in the side table.
        time: The column of train and test before which side rows count, or "" if all do.
        side_time: The column that orders the side table's rows, or "".
        schema: Of `keys` and `time`.
        side_schema: Of the side table.
        aggregates: One for each new column.
    """

    prefix: str
    file: str
    keys: tuple[str, ...]
    side_keys: tuple[str, ...]
    time: str
    side_time: str
    schema: Schema
    side_schema: Schema
    aggregates: tuple[Aggregate, ...] = ()

    def apply(self, rows: RawTable, side: RawTable) -> pd.DataFrame:
        """The new columns for `rows`."""
        typed_side = self.side_schema.convert(side.frame, side.name)
        return self.columns(self.windows(self.schema.convert(rows.frame, rows.name), typed_side))

    def windows(self, rows: pd.DataFrame, side: pd.DataFrame) -> Windows:
        cutoffs = rows[self.time] if self.time else None
        return Windows(rows[list(self.keys)], side, list(self.side_keys), self.side_time, cutoffs)

    def columns(self, windows: Windows) -> pd.DataFrame:
        return pd.DataFrame({each.name(self.prefix): windows.compute(each) for each in self.aggregates}, copy=False)

    def describe(self) -> str:
        count = "1 column" if len(self.aggregates) == 1 else f"{len(self.aggregates)} columns"
        is_aggregated = any(each.statistic != "value" for each in self.aggregates)
        how = ", aggregated" if is_aggregated else ""
        if self.time:
            how += f" over its rows before {self.time!r}"
        return f"by {listed(self.keys)} ({count}{how})"


def fit_join(
    prefix: str, file: str, main: Pair, sides: Pair, options: TableOptions, times: list[str]
) -> tuple[Join, pd.DataFrame, pd.DataFrame]:
    """The join, and its columns for train and for test. `times` are their time columns, the likeliest first."""
    shared = _shared_columns(prefix, main, sides[0], options)
    side_schema, typed_sides = _convert(sides, sides[0].columns, sides[0].types)
    main_times = [_required(main[1], options.time)] if isinstance(options.time, str) else times
    main_columns = list(dict.fromkeys([*shared, *main_times]))
    schema, typed_main = _convert(main, main_columns, main[0].types)
    if mismatched := [name for name in shared if schema.types[name] != side_schema.types[shared[name]]]:
        schema, typed_main = _convert(main, main_columns, main[0].types | dict.fromkeys(mismatched, STRING))
        as_strings: dict[str, str] = {shared[name]: STRING for name in mismatched}
        side_schema, typed_sides = _convert(sides, sides[0].columns, sides[0].types | as_strings)

    keys = tuple(shared) if options.key else _best_key(shared, typed_main, typed_sides, main_times)
    side_keys = tuple(shared[name] for name in keys)
    time, side_time = "", ""
    if any(side.duplicated(list(side_keys)).any() for side in typed_sides):
        time, side_time = _time_columns(
            keys, shared_names(prefix, main, sides[0].columns) | shared, main_times, schema, side_schema
        )
    if options.time is False:
        time = ""
    join = Join(prefix, file, keys, side_keys, time, side_time, schema.subset([*keys, time]), side_schema)

    windows = join.windows(typed_main[0], typed_sides[0])
    if not (windows.end > windows.start).any():
        raise NotJoined(f"no row of it is earlier than {time!r}" if time else "no row of train has its keys")
    names = [name for name in side_schema.types if name not in side_keys and normalize_name(name) != "id"]
    in_train = _informative_columns(windows, names)
    windows = join.windows(typed_main[1], typed_sides[-1])
    in_test = {aggregate: windows.compute(aggregate) for aggregate in in_train}
    # What only train's rows have was recorded after their outcome, and is of no use for test.
    kept = [
        each for each in in_train if in_test[each].notna().mean() >= MIN_COVERAGE_RATIO * in_train[each].notna().mean()
    ]
    if not kept:
        raise NotJoined("it adds nothing that varies in train and is known for test")
    train, test = (
        pd.DataFrame({each.name(prefix): part[each] for each in kept}, copy=False) for part in (in_train, in_test)
    )
    return replace(join, aggregates=tuple(kept)), train, test


def shared_names(prefix: str, main: Pair, side_columns: list[str]) -> dict[str, str]:
    """Each column of train and test that the side table has too, with its name there."""
    by_name = {normalize_name(name): name for name in side_columns}
    table = normalize_name(prefix)
    if "id" in by_name:  # the id of shops.csv is shop_id in train
        for alias in (table, table.removesuffix("s"), table.removesuffix("es"), table.removesuffix("ies") + "y"):
            if main[0].find(f"{alias}id") and "id" in by_name:
                by_name.setdefault(f"{alias}id", by_name.pop("id"))
    in_both = [name for name in main[0].columns if name in main[1].frame.columns]
    return {name: by_name[normalize_name(name)] for name in in_both if normalize_name(name) in by_name}


def is_measurement(column: pd.Series) -> bool:
    """Such a column is no key."""
    return column.dtype.kind == "f" and not all_integers(column.to_numpy())


def _shared_columns(prefix: str, main: Pair, side: RawTable, options: TableOptions) -> dict[str, str]:
    if not options.key:
        return shared_names(prefix, main, side.columns)
    shared = {}
    for entry in options.key:
        ours, _, theirs = (part.strip() for part in entry.partition("="))
        shared[_required(main[1], ours)] = _required(side, theirs or ours)
    return shared


def _required(table: RawTable, name: str) -> str:
    column = table.find(name)
    if column is None:
        raise InputError(
            f"{table.name} has no column {name!r}. It has {listed(table.columns)}. Correct tables in competition.toml; "
            'a key with two names is written "name in train = name in the table".'
        )
    return column


def _convert(tables: Pair, columns: list[str], types: dict[str, str]) -> tuple[Schema, list[pd.DataFrame]]:
    distinct = tables[:1] if tables[0] is tables[1] else tables
    return infer_and_convert([(table.name, table.frame) for table in distinct], columns, types)


def _best_key(
    shared: dict[str, str], main: list[pd.DataFrame], sides: list[pd.DataFrame], times: list[str]
) -> tuple[str, ...]:
    """The most shared columns by which most rows of train and of test are found."""
    usable = [name for name in shared if not is_measurement(main[0][name])]
    usable.sort(key=lambda name: normalize_name(shared[name]) == "id")  # a table's own row counter comes last
    pairs = list(zip(main, (sides[0], sides[-1]), strict=True))
    found = {}  # each key's coverage, and the share of the best coverage that it needs
    for keys in chain.from_iterable(combinations(usable, size) for size in range(len(usable), 0, -1)):
        names = [shared[name] for name in keys]
        is_dated = len(keys) > 1 and any(name in times for name in keys)
        if is_dated and sides[0].duplicated(names).any():
            continue  # events, of which only the earlier ones count
        shares = [_coverage(rows[list(keys)], side[names]) for rows, side in pairs]
        if min(shares) >= max(MIN_COVERAGE, MIN_COVERAGE_RATIO * max(shares)):
            found[keys] = min(shares), MIN_DATED_COVERAGE_RATIO if is_dated else MIN_COVERAGE_RATIO
        if min(shares) == 1:  # no later key can do better
            break
    if not found:
        raise NotJoined(f"too few rows of train or test are in it, by {listed(shared)}")
    best = max(coverage for coverage, _ in found.values())
    return next(keys for keys, (coverage, ratio) in found.items() if coverage >= ratio * best)


def _coverage(keys: pd.DataFrame, side_keys: pd.DataFrame) -> float:
    codes, side_codes = key_codes(keys, side_keys)
    is_in_side = np.bincount(side_codes + 1, minlength=codes.max() + 2) > 0
    return float((is_in_side[codes + 1] & (codes >= 0)).mean())


def _time_columns(
    keys: tuple[str, ...], shared: dict[str, str], times: list[str], schema: Schema, side_schema: Schema
) -> tuple[str, str]:
    """The time of train's rows and that of the side table's. Either is "" if there is none."""
    if any(name in keys for name in times):
        return "", ""
    for name in times:
        if name in shared and schema.types[name] is side_schema.types[shared[name]] is not STRING:
            return name, shared[name]
    side_keys = [shared[name] for name in keys]
    side_dates = [name for name, kind in side_schema.types.items() if kind is DATE and name not in side_keys]
    if not side_dates:
        return "", ""
    return next((name for name in times if schema.types[name] is DATE), ""), side_dates[0]


def _informative_columns(windows: Windows, names: list[str]) -> dict[Aggregate, pd.Series]:
    """Without the aggregates that are constant, or the same as an earlier one."""
    columns, seen = {}, set()
    for aggregate in windows.propose(names):
        values = windows.compute(aggregate)
        hashes = pd.util.hash_pandas_object(values, index=False).to_numpy()
        digest = hashlib.sha256(hashes.tobytes()).digest()
        if digest not in seen and (hashes != hashes[0]).any():
            columns[aggregate] = values
            seen.add(digest)
    return columns
