"""Columns that test withholds, by leaving them blank or by filling them with a placeholder.

A model would rely on such a column in cross-validation, and then not have it. So it is never a feature.
"""

import re
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from foldstack.io.column_types import DATE, NUMBER, RawColumn
from foldstack.io.conventions import MISSING_WORDS
from foldstack.io.raw_table import NA_WORDS, RawTable, to_mask
from foldstack.io.text import words_of

MIN_TEST_ROWS = 20  # in a shorter test file, a column may be blank or constant by chance
MIN_TEST_SHARE = 0.95
MAX_TRAIN_SHARE = 2 / 3  # a value that is more common than this, as 0 is for a rare flag, is what test should hold
PROBE_ROWS = 40
PLACEHOLDER_WORDS = {*MISSING_WORDS, "false", "tbd", "tba", "hidden", "withheld", "pending", "placeholder", "masked"}
PLACEHOLDER_PATTERN = re.compile(
    r"(-?0|-1|-9+|999+)([.,](0*|9+))?|[*?#_-]+|xx+|(0000-00-00|(0001|1900|1970)-01-01|9999-12-31)([ t][0:.]+z?)?"
)
# Test may well lie within one period or one group, also one that is numbered 0.
PERIOD_WORDS = {"year", "quarter", "season", "month", "week", "weekday", "dayofweek", "dow", "day", "hour", "period"}
GROUP_WORDS = {"id", "group", "store", "shop", "site", "region", "batch", "cohort", "fold"}
MAX_CHANGES_IF_SORTED = 0.25  # from row to row, as a share of those in a shuffled file


def blank_columns(train: RawTable, test: RawTable, sample: RawTable | None) -> list[str]:
    """Those that test leaves wholly blank, as it often does the target."""

    def is_withheld(name: str) -> bool:
        if sample is not None and sample.find(name):
            return True
        if len(test) < MIN_TEST_ROWS or name in train.types:
            return False
        return train.text(name).str.lower().isin(NA_WORDS).mean() < 0.5

    return [name for name in test.columns if name in train.frame.columns and test.is_blank(name) and is_withheld(name)]


def placeholder_columns(train: RawTable, test: RawTable, names: list[str]) -> dict[str, str]:
    """Those of `names` that vary in train and hold one placeholder in nearly all of test, each with that value."""
    if len(test) < MIN_TEST_ROWS:
        return {}
    probe = test.frame.iloc[np.linspace(0, len(test) - 1, PROBE_ROWS).astype(int)][names].astype(object).fillna("")
    found = {}
    for name, cells in zip(names, probe.to_numpy().T, strict=True):
        _, count = Counter(map(str, cells)).most_common(1)[0]
        if count < 0.75 * PROBE_ROWS:  # settles most columns at once
            continue
        values, counts = pc.value_counts(RawColumn(test.name, test.frame[name]).text()).flatten()
        most_common = int(counts.to_numpy().argmax())
        value = values[most_common].as_py()
        if counts[most_common].as_py() >= MIN_TEST_SHARE * len(test) and _is_placeholder(train, name, value):
            found[name] = value
    return found


def _is_placeholder(train: RawTable, name: str, value: str) -> bool:
    column = RawColumn(train.name, train.frame[name])
    has_value, holds_numbers = _rows_with_value(column, value)
    if has_value.mean() > MAX_TRAIN_SHARE:
        return False
    n_unique = pc.count_distinct(column.text()).as_py()
    if n_unique == 1:
        return False
    if value.lower() in NA_WORDS:
        return True
    if value.lower() in PLACEHOLDER_WORDS or PLACEHOLDER_PATTERN.fullmatch(value.lower()):
        return not (has_value.any() and _marks_period_or_group(train, name, has_value))
    if not holds_numbers:
        return False  # the next day, or another shop
    if not re.search(r"\d", value):
        return value.lower() != "true"  # a word among numbers
    # Any other number, such as the mean, is a placeholder only for a measurement that differs from row to row.
    return n_unique > max(MIN_TEST_ROWS, len(train) / 10) and not _has_one_value_per_date(train, name)


def _rows_with_value(column: RawColumn, value: str) -> tuple[np.ndarray, bool]:
    """Where train holds the value in any spelling, and whether the column is numbers."""
    if column.may_be(NUMBER):
        numbers = column.parse(NUMBER)
        if not numbers.n_invalid:
            wanted = RawColumn("", pd.Series([value])).parse(NUMBER)
            if not wanted.n_valid and not wanted.n_invalid:
                return np.isnan(numbers.values), True
            return numbers.values == wanted.values[0], True
    spellings = NA_WORDS if value.lower() in NA_WORDS else [value.lower()]
    return to_mask(pc.utf8_lower(column.text()).to_pandas().isin(spellings)), False


def _marks_period_or_group(train: RawTable, name: str, has_value: np.ndarray) -> bool:
    words = words_of(name)
    if words and (words[-1] in PERIOD_WORDS | GROUP_WORDS or words[0] in PERIOD_WORDS):
        return True
    # The rows of one period or group often lie together.
    share = has_value.mean()
    changes_if_shuffled = 2 * share * (1 - share) * len(has_value)
    lie_together = np.count_nonzero(np.diff(has_value)) < MAX_CHANGES_IF_SORTED * changes_if_shuffled
    return lie_together or _has_one_value_per_date(train, name)


def _has_one_value_per_date(train: RawTable, name: str) -> bool:
    """As a holiday or the oil price has."""
    for other in train.columns:
        if other != name and _holds_repeated_dates(train, other):
            return bool(train.text(name).groupby(train.text(other)).nunique().max() == 1)
    return False


def _holds_repeated_dates(train: RawTable, name: str) -> bool:
    column = RawColumn(train.name, train.frame[name])
    if not column.may_be(DATE) or column.parse(DATE).n_invalid:
        return False
    return 1 < pc.count_distinct(column.text()).as_py() <= len(train) / 2
