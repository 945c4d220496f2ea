"""Keeping extra labelled rows out of the folds and inner folds that they would leak into."""

from dataclasses import astuple, dataclass

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition, ExtraFile
from foldstack.core.console import say
from foldstack.core.serialization import stored_as
from foldstack.features.scaling import Float32Range, subsample
from foldstack.folds.folds import Folds
from foldstack.folds.groups import is_timestamp
from foldstack.folds.time_folds import named_axis

COMPARED_BITS = 14  # of a fraction: about four digits
MAX_DECIMALS = 6  # a file that was rounded further matches within those bits


@stored_as("extra_rows")
@dataclass(frozen=True)
class ExtraRows:
    """How the extra rows relate to train and test. Each array has an entry per extra row."""

    leak_mask: np.ndarray  # (fold, extra row): that fold must not train on it
    in_test: np.ndarray  # it is a test row, so nothing trains on it
    anchors: np.ndarray  # a train row that it copies, shares a group with or just precedes in time; or -1
    groups: np.ndarray  # a code that extra rows of one group share

    @classmethod
    def unrelated(cls, leak_mask: np.ndarray) -> "ExtraRows":
        count = leak_mask.shape[1]
        return cls(leak_mask, np.zeros(count, bool), np.full(count, -1), np.arange(count))


def place_extra_rows(competition: Competition, folds: Folds) -> ExtraRows:
    """File by file, since each may have other columns and decimals. Says in a line what is left out of each."""
    if not competition.extra_files:
        return ExtraRows.unrelated(np.zeros((folds.count, 0), bool))
    by_file = [astuple(_place_file(competition, file, folds)) for file in competition.extra_files]
    return ExtraRows(*(np.hstack(arrays) for arrays in zip(*by_file, strict=True)))


def _place_file(competition: Competition, file: ExtraFile, folds: Folds) -> ExtraRows:
    train_hashes, extra_hashes, test_hashes = _row_hashes(competition, file.features)
    anchors, groups = _first_match(extra_hashes, train_hashes), pd.factorize(extra_hashes)[0]
    # Pseudo-labels come from a model that saw every validation fold, and pass its targets on.
    in_test = extra_hashes.isin(test_hashes).to_numpy() & (anchors < 0)
    splits = [folds.split(fold) for fold in range(folds.count)]
    leaks = np.array([extra_hashes.isin(train_hashes.iloc[valid]) for _, valid in splits])

    in_train, in_extra = _split_values(competition, file, folds)
    if in_train is not None and in_extra is not None:
        is_known = in_extra.notna().to_numpy()
        if folds.times is None:
            related = _first_match(in_extra, in_train.mask(_is_divided(in_train, folds)))
            groups = np.where(is_known, len(groups) + pd.factorize(in_extra)[0], groups)
            leaks |= [(related >= 0) & np.isin(related, valid) for _, valid in splits]
        else:
            related = np.where(is_known, _next_in_time(in_extra, in_train), -1)
            leaks |= [(in_extra > in_train.iloc[train].max()).to_numpy() for train, _ in splits]
        anchors = np.where(related >= 0, related, anchors)

    extra = ExtraRows(leaks | in_test, in_test, anchors, groups)
    _report(file.name, extra, folds, lacks_column=in_train is not None and in_extra is None)
    return extra


def _report(file_name: str, extra: ExtraRows, folds: Folds, lacks_column: bool) -> None:
    remarks = []
    if extra.in_test.any():
        remarks.append(
            f"{extra.in_test.sum():,} rows are test's own and are left out, since pseudo-labels make the CV score "
            "optimistic"
        )
    leaking_count = (extra.leak_mask.any(axis=0) & ~extra.in_test).sum()
    if leaking_count:
        relation = "or share a group with" if folds.times is None else "or do not come before"
        remarks.append(
            f"{leaking_count:,} rows copy {relation} a fold's validation rows, and are left out of that fold"
        )
    if lacks_column:
        remarks.append(f"it lacks {folds.column!r}, by which the folds are split, so its rows count as unrelated")
    if remarks:
        say(f"Extra data {file_name}: {'; '.join(remarks)}.")


def _split_values(competition: Competition, file: ExtraFile, folds: Folds) -> tuple[pd.Series | None, pd.Series | None]:
    """The group or time that the folds go by, of train's rows and of the extra rows."""
    extra, named = file.features, [(competition.time, file.time), (competition.group, file.group)]
    in_train, in_extra = competition.train.get(folds.column), extra.get(folds.column)
    for of_train, of_extra in named:
        if of_train is not None and of_train.name == folds.column:
            in_train, in_extra = of_train, of_extra
    if folds.forecast is not None:  # in steps, since each series may end at its own date
        in_train, in_extra = (pd.Series(folds.forecast.locate(rows)[1]) for rows in (competition.train, extra))
    elif in_train is None and folds.times is not None and (axis := named_axis(competition, str(folds.column))):
        in_train, in_extra = (pd.Series(axis.read(rows)) for rows in (competition.train, extra))
    if in_train is None or in_extra is None or in_extra.isna().all():
        return in_train, None
    if folds.times is None and is_timestamp(in_train):
        return in_train.dt.normalize(), in_extra.dt.normalize()
    return in_train, in_extra


def _is_divided(groups: pd.Series, folds: Folds) -> np.ndarray:
    """Folds that mirror a test set with known groups divide some. Other rows of such a group leak nothing new."""
    fold_counts = pd.Series(folds.labels).groupby(groups.to_numpy()).transform("nunique")
    return (fold_counts > 1).to_numpy()


def _first_match(values: pd.Series, known: pd.Series) -> np.ndarray:
    """For each value, the position of the first equal one in `known`, or -1. Missing values match nothing."""
    first = known.reset_index(drop=True).dropna().drop_duplicates()
    return np.append(first.index, -1)[pd.Index(first).get_indexer(values)]


def _next_in_time(times: pd.Series, known: pd.Series) -> np.ndarray:
    """For each time, the position of the earliest known one that is not before it, or else of the latest."""
    ascending = known.reset_index(drop=True).dropna().sort_values()
    ranks = ascending.searchsorted(times.fillna(ascending.iloc[0]))
    return ascending.index.to_numpy()[ranks.clip(max=len(ascending) - 1)]


def _row_hashes(competition: Competition, extra: pd.DataFrame) -> tuple[pd.Series, pd.Series, pd.Series]:
    """Of train, the extra rows and test. Equal for copies of a row, in the columns that the extra file has."""
    shared = [column for column in extra if column != competition.id_column and extra[column].notna().any()]
    rows = pd.concat([competition.train[shared], extra[shared], competition.test[shared]], ignore_index=True)
    for column in shared:
        if rows[column].dtype.kind == "f":
            rows[column] = _rounded(rows[column].to_numpy(), extra[column].dropna().to_numpy())
    hashes = pd.util.hash_pandas_object(rows, index=False) if shared else pd.Series(rows.index)
    start, stop = len(competition.train), len(competition.train) + len(extra)
    return hashes.iloc[:start], hashes.iloc[start:stop], hashes.iloc[stop:]


def _rounded(values: np.ndarray, in_extra: np.ndarray) -> np.ndarray:
    """So that copies stay equal where one file was written with fewer digits."""
    sample = subsample(in_extra)
    for decimals in range(1, MAX_DECIMALS + 1):
        if (sample % 1 > 0).any() and (sample.round(decimals) == sample).all():
            values = values.round(decimals)
            break
    mantissa, exponent = np.frexp(values - Float32Range.fit(values).offset)
    rounded = np.ldexp(np.round(mantissa * 2**COMPARED_BITS), exponent - COMPARED_BITS)
    return np.where(values % 1 == 0, values, rounded) + 0.0  # adding 0 turns -0 into 0
