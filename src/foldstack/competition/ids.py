"""Which column names the rows, and which test row each row of the sample asks for."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.competition.sheet import Sheet, flags, numbered
from foldstack.core.errors import InputError
from foldstack.reading.cells import TEXT
from foldstack.reading.names import loose, words_of

SEPARATORS = ("_", "-", "|", " ", ":", "/", ".", "#", "__")
MOST_JOINED = 6
ID_WORDS = {"id", "index", "idx", "key", "row"}


@dataclass(frozen=True)
class Naming:
    """How a file's rows get their ids: from one column, from several joined, or else from row numbers."""

    columns: tuple[str, ...] = ()
    separator: str = "_"
    iso_dates: tuple[str, ...] = ()  # joined as 2012-11-02, however the file spells them
    first_number: int = 0

    def ids(self, sheet: Sheet) -> pd.Series:
        if not self.columns or not set(self.columns) <= set(sheet.columns):
            return numbered(len(sheet), self.first_number)
        first, *rest = (_iso(sheet, name) if name in self.iso_dates else sheet.text(name) for name in self.columns)
        for piece in rest:
            first = first + self.separator + piece
        return first

    def describe(self) -> str:
        return self.separator.join(self.columns) or "row number"


@dataclass(frozen=True)
class Identity:
    column: str  # its name in saved files
    naming: Naming
    train_ids: pd.Series
    test_ids: pd.Series
    sample_rows: np.ndarray
    own_columns: tuple[str, ...]  # the input columns that are the id and nothing else


def identify(train: Sheet, test: Sheet, sample: Sheet | None, keys: list[str], given: str | None) -> Identity:
    """`keys` are the sample's id columns, and `given` is the id setting."""
    if sample is None or not keys:
        name = given and (test.find(given) or train.need(given, "id")) or _likely_id(test, train)
        naming, rows = Naming((name,) if name else ()), np.arange(len(test))
        if sample is not None and len(sample) != len(test):
            raise InputError(
                f"{sample.name} has no id column, and its {len(sample)} rows do not pair with the {len(test)} of "
                f"{test.name}. Check that both files are whole, and from one competition."
            )
    else:
        naming, rows = _match(test, sample, keys, given)
        name = naming.columns[0] if len(naming.columns) == 1 else train.find(keys[0]) if len(keys) == 1 else None
    test_ids = checked_ids(naming, test)

    own = [name] if name else []
    if name and name not in train.columns and (first := _likely_id(train)) and first not in test.columns:
        own.append(first)  # train_id beside test_id
    if own and own[-1] in train.columns:
        train_ids = checked_ids(Naming((own[-1],)), train)
    else:
        train_ids = naming.ids(train)
        if naming.columns and not is_unique(train_ids):  # train may repeat a combination that names a test row
            train_ids = numbered(len(train))
    column = name or (keys[0] if len(keys) == 1 else "id")
    return Identity(column, naming, train_ids, test_ids, rows, tuple(own))


def checked_ids(naming: Naming, sheet: Sheet) -> pd.Series:
    ids = naming.ids(sheet)
    fix = "Every row needs an id of its own: mend the row, or name another column with --id."
    if (blank := flags(ids == "")).any():
        raise InputError(f"{sheet.place(int(blank.argmax()), naming.describe())}: the id is blank. {fix}")
    if naming.columns and not is_unique(ids):
        row = int(flags(ids.duplicated()).argmax())
        first = int(flags(ids == ids.iloc[row]).argmax())
        place = sheet.place(row, naming.describe())
        raise InputError(f"{place}: the id {ids.iloc[row]!r} is repeated from data row {first + 1}. {fix}")
    return ids


def is_unique(ids: pd.Series) -> bool:
    cells = pa.array(ids)
    try:  # ids mostly count upward, which is far quicker to see than hashing millions of strings
        if (np.diff(np.asarray(cells.cast(pa.int64()))) > 0).all():
            return True
    except pa.ArrowInvalid:
        pass
    return len(pc.unique(cells)) == len(cells)


def positions(wanted: pd.Series | pd.Index, among: pd.Series | pd.Index) -> np.ndarray:
    """Where each wanted id lies, or -1. Ids are text; another spelling counts only where it is unambiguous."""
    wanted, among = (pd.Series(ids.array, dtype=TEXT) for ids in (wanted, among))
    if wanted.equals(among):
        return np.arange(len(among))
    found = _look_up(wanted, among)
    for respell in (_plain_spelling, _as_moments):
        if (found >= 0).all():
            break
        ours, theirs = respell(wanted), respell(among)
        if (
            is_unique(theirs)
            and is_unique(ours)
            and ((again := _look_up(ours, theirs)) >= 0).sum() > (found >= 0).sum()
        ):
            found = again
    return found


def _look_up(wanted: pd.Series, among: pd.Series) -> np.ndarray:
    return np.asarray(pc.index_in(pa.array(wanted), value_set=pa.array(among)).fill_null(-1)).astype(np.int64)


def _plain_spelling(ids: pd.Series) -> pd.Series:
    """What is left after a spreadsheet has been over it: 007 and 7.0 are 7."""
    return ids.str.lower().str.replace(r"^0*(\d+)(?:[.,]0+)?$", r"\1", regex=True)


def _as_moments(ids: pd.Series) -> pd.Series:
    values = Sheet("the ids", ids.to_frame("id")).values("id")
    return values.astype("int64").astype(TEXT) if values.dtype.kind == "M" else ids


def _iso(sheet: Sheet, column: str) -> pd.Series:
    days = pa.array(sheet.values(column)).cast(pa.date32(), safe=False)
    return pd.Series(days.cast(pa.string()).fill_null(""), dtype=TEXT)


def _likely_id(sheet: Sheet, *others: Sheet) -> str | None:
    named_id = [name for name in sheet.columns if loose(name) == "id"]
    for name in named_id or sheet.columns[:1]:
        holders = [each for each in (sheet, *others) if name in each.columns]
        if set(words_of(name)) & ID_WORDS and all(is_unique(each.text(name)) for each in holders):
            return name
    return None


def _match(test: Sheet, sample: Sheet, keys: list[str], given: str | None) -> tuple[Naming, np.ndarray]:
    if len(keys) > 1:
        return _match_columns(test, sample, keys)
    asked = checked_ids(Naming((keys[0],)), sample)
    if given and sample.find(given) is None:
        test.need(given, "id")
    if name := (given and test.find(given)) or test.find(keys[0]):
        naming = Naming((name,))
        return naming, _all_found(positions(asked, checked_ids(naming, test)), asked, sample, test)

    matches = []
    for naming in _guesses(test, asked):
        ids = naming.ids(test)
        if (rows := _look_up(asked, ids)).min() >= 0 and is_unique(ids):
            if (np.diff(rows) > 0).all():
                return naming, rows
            matches.append((naming, rows))
    if not matches:
        raise InputError(
            f"{sample.name} asks for ids such as {asked.iloc[0]!r} in {keys[0]!r}. {test.name} has no such column, "
            "and they are neither its row numbers nor its columns joined. Check that both files are whole and from "
            "one competition, or name the test file's id column with --id."
        )
    return matches[0]


def _match_columns(test: Sheet, sample: Sheet, keys: list[str]) -> tuple[Naming, np.ndarray]:
    ours = tuple(test.need(key, "id") for key in keys)
    naming, asked = Naming(ours), checked_ids(Naming(tuple(keys)), sample)
    rows = positions(asked, checked_ids(naming, test))
    if rows.min() < 0:  # the two files may spell a date differently
        theirs = Naming(tuple(keys), iso_dates=tuple(_date_columns(sample, keys))).ids(sample)
        rows = positions(theirs, Naming(ours, iso_dates=tuple(_date_columns(test, list(ours)))).ids(test))
    return naming, _all_found(rows, asked, sample, test)


def _all_found(rows: np.ndarray, asked: pd.Series, sample: Sheet, test: Sheet) -> np.ndarray:
    if (lacking := np.flatnonzero(rows < 0)).size:
        raise InputError(
            f"{sample.name}, data row {lacking[0] + 1}: the id {asked.iloc[lacking[0]]!r} is not in {test.name} "
            f"({len(lacking)} of {len(rows)} are not). Check that both files are whole, and from one competition."
        )
    return rows


def _date_columns(sheet: Sheet, columns: list[str]) -> list[str]:
    return [name for name in columns if sheet.holds_dates(name)]


def _guesses(test: Sheet, asked: pd.Series) -> Iterator[Naming]:
    """Namings that may give the sample's ids, the plainest first."""
    probe = Sheet(test.name, test.frame.iloc[np.unique(np.linspace(0, len(test) - 1, 20).astype(int))])
    pieces = {(name, False): probe.text(name).tolist() for name in test.columns}
    ordered = sorted(asked.tolist())
    known = set(ordered)
    yield from (Naming((name,)) for (name, _), cells in pieces.items() if known.issuperset(cells))

    if len(asked) == len(test) and flags(asked.str.fullmatch(r"\d{1,15}")).all():
        yield Naming(first_number=int(asked.astype("int64").min()))
        return

    for name in _date_columns(probe, probe.columns):
        pieces[name, True] = _iso(test, name).iloc[probe.frame.index].tolist()

    def begins_an_id(start: str) -> bool:
        at = bisect_left(ordered, start)
        return at < len(ordered) and ordered[at].startswith(start)

    def extend(chosen: list[tuple[str, bool]], starts: list[str], separator: str) -> Iterator[Naming]:
        for piece, cells in pieces.items():
            if piece in chosen:
                continue
            joined, columns = [start + cell for start, cell in zip(starts, cells, strict=True)], [*chosen, piece]
            if chosen and known.issuperset(joined):
                yield Naming(tuple(name for name, _ in columns), separator, tuple(name for name, iso in columns if iso))
            elif len(columns) < MOST_JOINED and all(begins_an_id(start + separator) for start in joined):
                yield from extend(columns, [start + separator for start in joined], separator)

    for separator in SEPARATORS:
        yield from islice(extend([], [""] * len(probe), separator), 12)
