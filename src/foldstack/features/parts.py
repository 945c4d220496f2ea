"""Breaking dates and structured strings into parts that a model can use."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

CALENDAR = ("year", "month", "day", "day_of_week", "day_of_year", "hour", "minute")
FINE_TO_COARSE = ("s", "D", "W", "M")
PIECES = (0, 1, 2, -1)
SHARED_ENOUGH = 0.5


def test_shares_values(codes: np.ndarray, labelled: int) -> bool:
    """Whether test rows meet values known from train about as often as validation rows do.

    When they do not, what a model learns per value helps the CV score and nothing else.
    """
    counts = np.bincount(codes[:labelled], minlength=codes.max() + 1)
    in_validation = (counts[codes[:labelled]] > 1).mean()
    in_test = (counts[codes[labelled:]] > 0).mean()
    return bool(in_test >= SHARED_ENOUGH * in_validation)


@dataclass(frozen=True)
class Part:
    """A column as it is."""

    column: str

    @property
    def name(self) -> str:
        return self.column

    def take(self, values: pd.Series) -> pd.Series:
        return values


@dataclass(frozen=True)
class CalendarPart(Part):
    field: str

    @property
    def name(self) -> str:
        return f"{self.column}:{self.field}"

    def take(self, values: pd.Series) -> pd.Series:
        return getattr(values.dt, self.field).astype(float)


@dataclass(frozen=True)
class Elapsed(Part):
    unit: str
    origin: int = 0

    @property
    def name(self) -> str:
        return f"{self.column}:elapsed"

    def take(self, values: pd.Series) -> pd.Series:
        ticks = values.to_numpy().astype(f"datetime64[{self.unit}]").astype(np.int64)
        return pd.Series(np.where(values.isna(), np.nan, ticks - float(self.origin)))


@dataclass(frozen=True)
class Piece(Part):
    """One run of letters or digits in a string such as `B/45/P` or `C85`."""

    position: int
    as_number: bool = False

    @property
    def name(self) -> str:
        return f"{self.column}:piece{self.position}"

    def take(self, values: pd.Series) -> pd.Series:
        codes, distinct = pd.factorize(values)
        run, gap = r"(?:\pN+|[\pL\pM]+)", r"[^\pL\pM\pN]*"
        pattern = rf"^{gap}(?:{run}{gap}){{{self.position}}}(?P<piece>{run})"
        if self.position < 0:
            pattern = rf"(?P<piece>{run}){gap}$"
        # The marks stop the pattern from cutting a run in two in order to reach a later position.
        marked = pc.replace_substring_regex(pa.array(distinct, pa.large_string()), f"({run})", r"\1 ")
        pieces = pc.struct_field(pc.extract_regex(marked, pattern.replace(f"{run}{gap})", f"{run} {gap})")), 0)
        if self.as_number:
            pieces = pc.if_else(pc.match_substring_regex(pieces, "^[0-9]{1,15}$"), pieces, None).cast(pa.float64())
        taken = pieces.take(pa.array(codes, mask=codes < 0))
        return pd.Series(taken.to_numpy(zero_copy_only=False) if self.as_number else pd.arrays.ArrowStringArray(taken))


@dataclass(frozen=True)
class Length(Part):
    @property
    def name(self) -> str:
        return f"{self.column}:length"

    def take(self, values: pd.Series) -> pd.Series:
        return values.str.len().astype(float)


def date_parts(column: str, values: pd.Series, labelled: int, forecasting: bool) -> list[Part]:
    """Only parts that carry over to test: the day of the month is no use when test holds other days."""

    def carries_over(part: Part) -> bool:
        return forecasting or test_shares_values(pd.factorize(part.take(values), use_na_sentinel=False)[0], labelled)

    if values.isna().all():
        return []
    # A fine clock would let a model recognise each day, which pays only if test shares those days.
    units = FINE_TO_COARSE if carries_over(Elapsed(column, "D")) else FINE_TO_COARSE[2:]
    unit = next((unit for unit in units if carries_over(Elapsed(column, unit))), FINE_TO_COARSE[-1])
    if unit == "W":
        unit = unit if carries_over(CalendarPart(column, "day")) else "M"
    elapsed = Elapsed(column, unit, int(Elapsed(column, unit).take(values).min()))
    return [elapsed, *filter(carries_over, (CalendarPart(column, field) for field in CALENDAR))]


def string_pieces(column: str, distinct: pd.Series, is_id: bool) -> list[Part]:
    """The pieces that say something which neither the whole string nor an earlier piece does."""
    parts: list[Part] = []
    seen = [distinct.reset_index(drop=True)]
    for position in PIECES:
        pieces = Piece(column, position).take(distinct)
        if pieces.nunique() < 2 or any((pieces == earlier).fillna(False).mean() > 0.9 for earlier in seen):
            continue
        seen.append(pieces)
        # An id's digits give a row's place in the file, which may be sorted by the target.
        number = Piece(column, position, as_number=True)
        is_number = not is_id and number.take(distinct).count() > 0.95 * pieces.count()
        parts.append(number if is_number else Piece(column, position))
    return parts
