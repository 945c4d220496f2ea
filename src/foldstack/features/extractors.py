"""Values that a model can use, extracted from one column: the parts of a date or of a structured string."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.core.serialization import stored_as

CALENDAR_FIELDS = ("year", "month", "day", "day_of_week", "day_of_year", "hour", "minute")
TOKEN_POSITIONS = (0, 1, 2, -1)
TOKEN = r"(?:\pN+|[\pL\pM]+)"  # a run of digits, or of letters in any script
SEPARATOR = r"[^\pL\pM\pN]*"
MIN_TEST_OVERLAP = 0.5  # of the overlap that validation rows have with train
DUPLICATE_SHARE = 0.9  # a token that equals an earlier one this often adds nothing
NUMERIC_SHARE = 0.95


@stored_as("column_values")
@dataclass(frozen=True)
class Extractor:
    """Takes a column as it is. Subclasses take a part of it."""

    column: str

    @property
    def name(self) -> str:
        return self.column

    @property
    def is_whole_column(self) -> bool:
        return type(self) is Extractor

    def extract(self, values: pd.Series) -> pd.Series:
        return values


@stored_as("calendar_field")
@dataclass(frozen=True)
class CalendarField(Extractor):
    field: str

    @property
    def name(self) -> str:
        return f"{self.column}.{self.field}"

    def extract(self, values: pd.Series) -> pd.Series:
        return getattr(values.dt, self.field).astype(float)


@stored_as("elapsed_time")
@dataclass(frozen=True)
class ElapsedTime(Extractor):
    unit: str  # NumPy's code for it
    origin: int = 0

    @property
    def name(self) -> str:
        return f"{self.column}.elapsed"

    def extract(self, values: pd.Series) -> pd.Series:
        ticks = values.to_numpy().astype(f"datetime64[{self.unit}]").astype(np.int64)
        return pd.Series(np.where(values.isna(), np.nan, ticks - float(self.origin)))


@stored_as("string_token")
@dataclass(frozen=True)
class Token(Extractor):
    """One run of letters or digits in a string such as `B/45/P` or `C85`."""

    position: int  # from 0, or -1 for the last
    as_number: bool = False

    @property
    def name(self) -> str:
        return f"{self.column}.last_token" if self.position < 0 else f"{self.column}.token{self.position + 1}"

    def extract(self, values: pd.Series) -> pd.Series:
        codes, distinct = pd.factorize(values)
        # The space after each token stops the pattern from splitting one in order to reach a later position.
        spaced = pc.replace_substring_regex(pa.array(distinct, pa.large_string()), f"({TOKEN})", r"\1 ")
        if self.position < 0:
            pattern = f"(?P<token>{TOKEN}){SEPARATOR}$"
        else:
            pattern = f"^{SEPARATOR}(?:{TOKEN} {SEPARATOR}){{{self.position}}}(?P<token>{TOKEN})"
        tokens = pc.struct_field(pc.extract_regex(spaced, pattern), 0)
        positions = pa.array(codes, mask=codes < 0)
        if not self.as_number:
            return pd.Series(pd.arrays.ArrowStringArray(tokens.take(positions)))
        fits_a_float = pc.match_substring_regex(tokens, "^[0-9]{1,15}$")
        numbers = pc.if_else(fits_a_float, tokens, None).cast(pa.float64())
        return pd.Series(numbers.take(positions).to_numpy(zero_copy_only=False))


@stored_as("text_length")
@dataclass(frozen=True)
class TextLength(Extractor):
    @property
    def name(self) -> str:
        return f"{self.column}.length"

    def extract(self, values: pd.Series) -> pd.Series:
        return values.str.len().astype(float)


def overlaps_test(codes: np.ndarray, labelled_count: int) -> bool:
    """Whether test rows have values known from train about as often as validation rows do.

    When they do not, what a model learns per value helps the CV score and nothing else.
    """
    train, test = codes[:labelled_count], codes[labelled_count:]
    counts = np.bincount(train, minlength=codes.max() + 1)
    known_in_validation = (counts[train] > 1).mean()
    known_in_test = (counts[test] > 0).mean()
    return bool(known_in_test >= MIN_TEST_OVERLAP * known_in_validation)


def date_extractors(column: str, values: pd.Series, labelled_count: int, forecasting: bool) -> list[Extractor]:
    """Only the parts that are of use in test: the day of the month is not, when test holds other days."""
    if values.isna().all():
        return []

    def is_useful(extractor: Extractor) -> bool:
        if forecasting:
            return True
        codes, _ = pd.factorize(extractor.extract(values), use_na_sentinel=False)
        return overlaps_test(codes, labelled_count)

    # A fine unit lets a model recognise each day, which pays only if test has the same days.
    if is_useful(ElapsedTime(column, "D")):
        unit = "s" if is_useful(ElapsedTime(column, "s")) else "D"
    elif is_useful(ElapsedTime(column, "W")) and is_useful(CalendarField(column, "day")):
        unit = "W"
    else:
        unit = "M"
    origin = int(ElapsedTime(column, unit).extract(values).min())
    fields = [CalendarField(column, field) for field in CALENDAR_FIELDS]
    return [ElapsedTime(column, unit, origin), *filter(is_useful, fields)]


def token_extractors(column: str, distinct: pd.Series, is_id: bool) -> list[Extractor]:
    """The tokens that say something which neither the whole string nor an earlier token does."""
    extractors: list[Extractor] = []
    taken = [distinct.reset_index(drop=True)]
    for position in TOKEN_POSITIONS:
        as_text, as_number = Token(column, position), Token(column, position, as_number=True)
        tokens = as_text.extract(distinct)
        is_duplicate = any((tokens == earlier).fillna(False).mean() > DUPLICATE_SHARE for earlier in taken)
        if tokens.nunique() < 2 or is_duplicate:
            continue
        taken.append(tokens)
        # An id's digits give a row's place in the file, which may be sorted by the target.
        is_numeric = not is_id and as_number.extract(distinct).count() > NUMERIC_SHARE * tokens.count()
        extractors.append(as_number if is_numeric else as_text)
    return extractors
