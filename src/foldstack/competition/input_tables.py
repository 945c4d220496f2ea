"""Reading train, test, the sample submission and any file of labels, in the layouts that competition sites use."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from foldstack.competition.id_matching import ID_WORDS, likely_id_column
from foldstack.competition.ids import IdSpec, checked_ids, is_unique, positions
from foldstack.competition.repeated_rows import RepeatedRows, find_repeated_rows
from foldstack.competition.settings import Settings
from foldstack.core.errors import InputError, listed, suggestion
from foldstack.core.folder import Folder
from foldstack.io.discovery import find_inputs, find_source
from foldstack.io.raw_table import RawTable, row_numbers, to_mask
from foldstack.io.sources import Source
from foldstack.io.text import TEXT, words_of


@dataclass(frozen=True)
class InputTables:
    train: RawTable  # with the columns of `labels`
    test: RawTable
    sample: RawTable | None
    labels: RawTable | None  # in the order of train's rows
    code_page: str | None  # of the files that are not Unicode
    repeated: RepeatedRows | None  # if train and test had several rows for each id
    sources: list[Source]  # the files that were used


def read_input_tables(folder: Folder, settings: Settings) -> InputTables:
    inputs = find_inputs(folder, settings.train, settings.test, settings.sample)
    # The longest file shows the code page best, and the same words must read the same in every file.
    train = RawTable.read(inputs.train, settings.encoding)
    code_page = settings.encoding or train.code_page
    test = RawTable.read(inputs.test, code_page).match_columns(train.columns)
    code_page = code_page or test.code_page

    sample = _read_sample(inputs.sample, code_page, train, test, settings.id) if inputs.sample else None
    code_page = code_page or (None if sample is None else sample.code_page)
    labels: RawTable | None
    label_files = (find_source(folder, settings.labels),) if settings.labels else inputs.labels
    if settings.labels:
        labels = _read_labels(label_files[0], code_page, train)
    else:
        labels = _find_labels(label_files, code_page, train, test, sample, settings)
    if labels is not None:
        code_page = code_page or labels.code_page
        labels = _align_labels(labels, train, settings.id)
        train = train.with_columns(labels.frame.reset_index(drop=True))
        test = test.match_columns(train.columns)

    types = {_typed_column(train, name): column_type for name, column_type in settings.types.items()}
    train, test = replace(train, types=types), replace(test, types=types)
    sources = [source for source in (inputs.train, inputs.test, inputs.sample) if source]
    if labels is not None:
        sources += [source for source in label_files if source.name == labels.name]
        labels = replace(labels, types=types)
    repeated = find_repeated_rows(train, test, sample, settings.id)
    if repeated:
        train, test, labels = repeated.train, repeated.test, None
    return InputTables(train, test, sample, labels, code_page, repeated, sources)


def _typed_column(train: RawTable, name: str) -> str:
    column = train.find(name)
    if column is None:
        hint = suggestion(name, train.columns) or f" It has {listed(train.columns)}."
        raise InputError(f"{train.name} has no column {name!r}.{hint} Correct types in competition.toml.")
    return column


def _read_sample(
    source: Source, code_page: str | None, train: RawTable, test: RawTable, given_id: str | None
) -> RawTable:
    sample = None
    with suppress(InputError):  # a first row of data may repeat a value, which a header must not
        sample = RawTable.read(source, code_page, allow_empty=True)
    if sample is None or not any(train.find(name) or test.find(name) for name in sample.columns):
        with suppress(InputError):
            without_header = RawTable.read(source, code_page, has_header=False)
            if _starts_with_data(without_header, test):
                return without_header
    if sample is None:
        sample = RawTable.read(source, code_page, allow_empty=True)  # raises the error again
    return sample if len(sample) else _with_test_rows(sample, test, given_id)


def _starts_with_data(sample: RawTable, test: RawTable) -> bool:
    """Whether the first cell looks like the ids below it, and not like a column's name."""
    if len(sample) == len(test) + 1:
        return False
    first, *below = sample.text(sample.columns[0]).iloc[:2]
    if below and re.sub(r"\d+", "0", first) == re.sub(r"\d+", "0", below[0]):
        return True
    if len(sample.columns) == 1:
        return len(sample) == len(test) > 1
    return first != "" and any(to_mask(test.text(name) == first).any() for name in test.columns)


def _with_test_rows(header: RawTable, test: RawTable, given_id: str | None) -> RawTable:
    """A sample that is only a header asks for every row of test."""
    in_test = {name: test.find(name) for name in header.columns}
    columns = {name: test.verbatim(column) for name, column in in_test.items() if column}
    first = header.columns[0]
    if not columns and len(header.columns) > 1:
        id_column = test.require(given_id, "id") if given_id else likely_id_column(test)
        if id_column:
            columns[first] = test.verbatim(id_column)
        elif ID_WORDS.intersection(words_of(first)):
            columns[first] = row_numbers(len(test))
    blank = pd.Series("", test.frame.index, TEXT)
    frame = pd.DataFrame({name: columns.get(name, blank) for name in header.columns})
    frame.attrs = header.frame.attrs
    return replace(header, frame=frame)


def _find_labels(
    candidates: tuple[Source, ...],
    code_page: str | None,
    train: RawTable,
    test: RawTable,
    sample: RawTable | None,
    settings: Settings,
) -> RawTable | None:
    """The file of labels among those named like one, if train does not hold the target itself."""
    wanted = list(settings.target)
    if not wanted and sample is not None:
        wanted = [name for name in sample.columns if not test.find(name)]
    if not candidates or (wanted and all(map(train.find, wanted))):
        return None
    train_has_own_columns = not set(train.columns) <= set(test.columns)
    tables = []
    for source in candidates:
        try:
            tables.append(_read_labels(source, code_page, train))
        except InputError:
            if not train_has_own_columns:  # otherwise it may be a note on the labels, which nothing needs
                raise
    if train_has_own_columns:  # a table that only names the classes is short, and shares no column with train
        tables = [each for each in tables if len(each) == len(train) or _shared_id_columns(each, train, settings.id)]
    with_target = [table for table in tables if any(table.find(name) and not train.find(name) for name in wanted)]
    if with_target or train_has_own_columns:
        tables = with_target
    if len(tables) > 1:
        raise InputError(
            f"{train.name} lacks the target, which could be in any of {listed(table.name for table in tables)}. "
            f'Choose one in competition.toml: labels = "{tables[0].name}".'
        )
    return tables[0] if tables else None


def _read_labels(source: Source, code_page: str | None, train: RawTable) -> RawTable:
    labels = RawTable.read(source, code_page).match_columns(train.columns)
    if len(labels.columns) == 1 and len(labels) == len(train) - 1:  # what was read as its header is the first label
        labels = RawTable.read(source, code_page, has_header=False)
        return labels.renamed({labels.columns[0]: "target"})
    return labels


def _shared_id_columns(labels: RawTable, train: RawTable, given_id: str | None) -> tuple[str, ...]:
    """The columns of both files that identify a row: one, or else all of them together."""
    shared = tuple(name for name in labels.columns if name in train.frame.columns)
    given = labels.find(given_id) if given_id else None
    candidates = [(name,) for name in (given, *shared) if name in shared] + [shared]
    for table in (train, labels):  # train may have several rows for each label
        for columns in filter(None, candidates):
            if is_unique(IdSpec(columns).ids(table)):
                return columns
    return ()


def _align_labels(labels: RawTable, train: RawTable, given_id: str | None) -> RawTable:
    """The columns that train lacks, with a row for each of train's. The index keeps their rows in the file."""
    shared = [name for name in labels.columns if name in train.frame.columns]
    if len(shared) == len(labels.columns):
        raise InputError(f"{labels.name} has no column that {train.name} lacks. Remove labels from competition.toml.")
    id_spec = IdSpec(_shared_id_columns(labels, train, given_id))
    if id_spec.columns:
        rows = positions(id_spec.ids(train), checked_ids(id_spec, labels, "give each target a column of its own"))
        if (rows < 0).all():
            raise InputError(
                f"{labels.name} shares no id with {train.name} in the column {listed(id_spec.columns)}. "
                "Check that both are from one competition, or name another file as labels in competition.toml."
            )
    elif len(labels) == len(train) and all(labels.text(name).equals(train.text(name)) for name in shared):
        rows = np.arange(len(train))
    else:
        raise InputError(
            f"The {len(labels):,} rows of {labels.name} do not pair with the {len(train):,} of {train.name}. "
            "Give both files an id column of the same name, with a different value in each row."
        )
    return replace(labels, frame=labels.frame.drop(columns=shared).reindex(rows))
