"""Which other tables in input/ are joined to train and test, and why the rest are not."""

import re
from collections import Counter
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import chain, count

import numpy as np
import pandas as pd

from foldstack.competition.column_roles import ColumnRoles
from foldstack.competition.competition import Competition
from foldstack.competition.input_tables import InputTables
from foldstack.competition.joins import MAX_KEY_COLUMNS, Join, NotJoined, fit_join, is_measurement, shared_names
from foldstack.competition.repeated_rows import first_rows
from foldstack.competition.settings import Settings, TableOptions
from foldstack.core.errors import InputError, listed
from foldstack.core.file_log import not_recording, record_file
from foldstack.core.folder import Folder
from foldstack.io.discovery import find_source, list_sources, relative_name, tables_in_own_code
from foldstack.io.raw_table import RawTable, read_header, to_mask
from foldstack.io.sources import Source
from foldstack.io.text import as_text, normalize_name, words_of

MAX_TABLES_IN_A_FOLDER = 30  # more are a file for each row or series
PREDICTION_WORDS = {"submission", "submit", "sub", "oof", "pred", "preds", "predictions", "solution", "folds"}
MIN_TARGET_AGREEMENT = 0.99  # of a column that is the target under another name


@dataclass
class SideTables:
    """The joins that were made, their columns for train and test, and a line on each table."""

    joins: list[Join] = field(default_factory=list)
    train: list[pd.DataFrame] = field(default_factory=list)
    test: list[pd.DataFrame] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, join: Join, train: pd.DataFrame, test: pd.DataFrame, subject: str) -> None:
        self.joins.append(join)
        self.train.append(train)
        self.test.append(test)
        self.notes.append(f"Joined {subject} {join.describe()}.")


def join_side_tables(
    folder: Folder, settings: Settings, tables: InputTables, roles: ColumnRoles, features: pd.DataFrame
) -> SideTables:
    """`features` are train's own, typed."""
    found = SideTables()
    main = tables.train, tables.test
    if tables.repeated is not None:
        by_id = TableOptions(key=tables.repeated.key, time=False)
        found.add(*fit_join("rows", "", main, tables.repeated.sides, by_id, []), "the several rows of each id")
    if settings.tables is False:
        return found

    times = _time_columns(tables, features, settings)
    given = {find_source(folder, name): options for name, options in settings.table_options.items()}
    left: dict[str, list[str]] = {}
    for sources, reason in _candidates(folder, settings, tables, given):
        names = list(dict.fromkeys(source.name for source in sources))
        options = given.get(sources[0]) or given.get(sources[1])
        try:
            if reason:
                raise NotJoined(reason)
            prefix = _prefix(sources)
            sides = _read_sides(prefix, sources, tables, roles, features, is_given=options is not None)
            file = relative_name(sources[1], folder.input)
            join, train, test = fit_join(prefix, file, main, sides, options or TableOptions(), times)
            _check_no_column_is_a_target(join, train, tables.train, roles.targets)
            found.add(join, train, test, " and ".join(names))
        except NotJoined as fault:
            if options is not None:
                raise InputError(
                    f"{names[0]} cannot be joined: {fault}. Correct or remove it in tables, in competition.toml."
                ) from None
            left.setdefault(str(fault), []).extend(names)
        except InputError as error:  # a table that nobody asked for must not stop the run
            if options is not None:
                raise InputError(str(error)) from None
            left.setdefault(str(error).rstrip("."), []).extend(names)
    found.notes += [f"Not joined: {listed(names)}: {reason}." for reason, names in left.items()]
    return found


def join_new_rows(
    folder: Folder, joins: tuple[Join, ...], table: RawTable, code_page: str | None
) -> tuple[RawTable, list[pd.DataFrame]]:
    """A file that is laid out like test, with one row for each id, and the columns of each join for those rows."""
    rows = table
    if joins and not joins[0].file:
        rows = first_rows(table.match_columns(joins[0].keys), joins[0].keys[0])
    sides = [RawTable.read(find_source(folder, join.file), code_page) if join.file else table for join in joins]
    return rows, [join.apply(rows, side) for join, side in zip(joins, sides, strict=True)]


def join_extra_rows(competition: Competition, rows: RawTable) -> list[pd.DataFrame]:
    """The joined columns are missing where the extra file lacks the key, or the key is the id, which is not its own."""
    joined = []
    start = competition.train.shape[1] - sum(len(join.aggregates) for join in competition.joins)
    for join in competition.joins:
        stop = start + len(join.aggregates)
        if set(join.keys).isdisjoint(competition.id_only_columns) and all(map(rows.find, join.schema.types)):
            with not_recording():  # the other files in input/ are no concern of a result
                source = find_source(competition.folder, join.file)
            record_file(source.path)
            joined.append(join.apply(rows, RawTable.read(source, competition.code_page)))
        else:
            joined.append(competition.train.iloc[:0, start:stop].reindex(range(len(rows))))
        start = stop
    return joined


def with_joined_columns(features: pd.DataFrame, joined: list[pd.DataFrame]) -> pd.DataFrame:
    """A joined column whose name is taken gets a number after it."""
    if not joined:
        return features
    columns = dict(features.items())
    for name, values in (column for frame in joined for column in frame.items()):
        names = chain([name], (f"{name}_{number}" for number in count(2)))
        columns[next(each for each in names if each not in columns)] = values
    return pd.DataFrame(columns, copy=False)


def _time_columns(tables: InputTables, features: pd.DataFrame, settings: Settings) -> list[str]:
    """The `time` setting's column, then the dates. The latest come first: a sale is later than a birth."""
    dates = [name for name in features if features[name].dtype.kind == "M" and features[name].notna().any()]
    dates.sort(key=lambda name: features[name].median(), reverse=True)
    given = tables.test.find(settings.time) if settings.time else None
    return list(dict.fromkeys([given, *dates])) if given else dates


def _candidates(
    folder: Folder, settings: Settings, tables: InputTables, given: dict[Source, TableOptions | None]
) -> list[tuple[tuple[Source, Source], str]]:
    """Each side table's file for train and for test, with the reason to leave it unread, if there is one."""
    used = {*tables.sources, *(find_source(folder, name) for name in settings.extra)}
    if isinstance(settings.folds, str) and (fold_file := folder.own_fold_file(settings.folds)):
        used |= {Source(fold_file)} - given.keys()
    sources = [source for source in list_sources(folder) if source not in used]
    by_stem = {source.stem: source for source in sources}
    per_folder = Counter(relative_name(source, folder.input).rpartition("/")[0] for source in sources)
    patterns = tables_in_own_code(folder)

    candidates = []
    for source in sources:
        pair = source, source
        if "train" in source.stem:  # train_identity.csv goes with test_identity.csv
            pair = source, by_stem.get(source.stem.replace("train", "test"), source)
        is_second_of_pair = "test" in source.stem and source.stem.replace("test", "train") in by_stem
        if is_second_of_pair:
            continue
        options = [given[each] for each in pair if each in given]
        if None in options or (isinstance(settings.tables, tuple) and not options):
            continue
        reason = ""
        if not options:
            if any(fnmatchcase(each.stem, pattern) for each in pair for pattern in patterns):
                reason = "your own code reads it"
            elif per_folder[relative_name(source, folder.input).rpartition("/")[0]] > MAX_TABLES_IN_A_FOLDER:
                reason = "one of many files in a folder"
            elif PREDICTION_WORDS.intersection(words_of(source.stem)):
                reason = "named like predictions or folds"
        candidates.append((pair, reason))
    return candidates


def _prefix(sources: tuple[Source, Source]) -> str:
    stem = sources[0].stem if sources[0] == sources[1] else sources[0].stem.replace("train", "")
    return re.sub(r"\W+", "_", stem).strip("_") or "side"


def _read_sides(
    prefix: str,
    sources: tuple[Source, Source],
    tables: InputTables,
    roles: ColumnRoles,
    features: pd.DataFrame,
    is_given: bool,
) -> tuple[RawTable, RawTable]:
    """The header rules out most tables, however large, before they are read."""
    header = read_header(sources[0], tables.code_page)
    targets = {normalize_name(name) for name in (*roles.targets, *roles.prediction_columns)}
    if carried := [name for name in header if normalize_name(name) in targets]:
        raise NotJoined(f"it holds the target, {carried[0]!r}")
    if not is_given:
        shared = shared_names(prefix, (tables.train, tables.test), header)
        if not shared:
            raise NotJoined("it has no column of train and test; tables in competition.toml can name a key")
        has_all_features = set(features.columns) <= set(shared)
        is_like_train = len(shared) == len(header) or any(
            is_measurement(features[name]) for name in shared if name in features
        )
        if len(shared) > MAX_KEY_COLUMNS or (has_all_features and is_like_train):
            raise NotJoined("it has the columns of train; extra in competition.toml adds labelled rows")
        if {"fold", "kfold"}.intersection(map(normalize_name, header)):
            raise NotJoined("it holds folds")
    for_train = RawTable.read(sources[0], tables.code_page)
    if sources[0] == sources[1]:
        return for_train, for_train
    return for_train, RawTable.read(sources[1], tables.code_page).match_columns(for_train.columns)


def _check_no_column_is_a_target(join: Join, columns: pd.DataFrame, train: RawTable, targets: list[str]) -> None:
    for aggregate in join.aggregates:
        if aggregate.statistic != "value":
            continue
        values = columns[aggregate.name(join.prefix)]
        is_known = values.notna().to_numpy()
        for target in targets:
            if values.dtype.kind == "f":
                truth = pd.to_numeric(train.text(target), errors="coerce").to_numpy(np.float64, na_value=np.nan)
                agrees = np.isclose(values, truth, rtol=1e-6, atol=0)
            else:
                agrees = to_mask(as_text(values) == train.text(target))
            # A rare flag agrees with any rare class on their zeros, so the other values must agree too.
            is_telling = is_known & ~to_mask(values == values.mode()[0])
            if is_telling.any() and min(agrees[is_known].mean(), agrees[is_telling].mean()) >= MIN_TARGET_AGREEMENT:
                raise NotJoined(f"its column {aggregate.column!r} is the target")
