"""Settling what 1,234 and 01/02/2024 mean. Each file may follow its own convention."""

from collections.abc import Iterable

import numpy as np

from foldstack.core.errors import InputError
from foldstack.io.column_types import Column
from foldstack.io.dates import NO_DATE, OUT_OF_RANGE
from foldstack.io.parsed import Convention, Parsed

Evidence = frozenset[Convention]


def proven_by(columns: Iterable[Parsed]) -> Evidence:
    return frozenset().union(*(parsed.proven for parsed in columns))


def chosen_values(
    part: Column, parsed: Parsed, in_file: Evidence, elsewhere: Evidence, whole: bool | None
) -> np.ndarray:
    """The column's values. `whole` tells whether it holds only whole numbers in the other files, if any is sure."""
    values = parsed.readings[_choose(part, parsed, in_file, elsewhere, whole)] if parsed.readings else parsed.values
    if values.dtype.kind == "M":
        return np.where(values == OUT_OF_RANGE, NO_DATE, values)
    if (infinite := np.isinf(values)).any():
        return np.where(infinite, np.nan, values)
    return np.require(values, requirements="W")  # Arrow's memory is read-only, and the competitor may edit the table


def _choose(part: Column, parsed: Parsed, in_file: Evidence, elsewhere: Evidence, whole: bool | None) -> Convention:
    """The nearest evidence decides: the column, then its file, then the other files."""
    options = frozenset(parsed.readings)
    dated = Convention.DAY_FIRST in options
    clues = [in_file, elsewhere] if dated else [in_file, _by_size(parsed, whole), _usual(part, parsed), elsewhere]
    for clue in [parsed.proven] if parsed.proven else clues:
        if len(clue & options) == 1:
            return min(clue & options)
    row = parsed.first_unsure_row
    one, other = (str(values[row])[: 10 if dated else None] for values in parsed.readings.values())
    fix = "dates as year-month-day (2024-01-31)" if dated else "numbers without thousands separators, like 1234.5"
    raise InputError(
        f"{part.place(row)} could be {one} or {other}, and the other values do not settle it. Write the column's {fix}."
    )


def _by_size(parsed: Parsed, whole: bool | None) -> Evidence:
    """The mark groups thousands when the same column is whole elsewhere, and starts the decimals when it is not."""
    if whole is None:
        return frozenset()
    row = parsed.first_unsure_row
    return frozenset([(max if whole else min)(parsed.readings, key=lambda option: abs(parsed.readings[option][row]))])


def _usual(part: Column, parsed: Parsed) -> Evidence:
    """1.234 is a decimal unless something says otherwise; 1,234 is thousands where commas part the fields."""
    row = parsed.first_unsure_row
    has_point = abs(parsed.readings[Convention.POINT][row]) < abs(parsed.readings[Convention.COMMA][row])
    return frozenset([Convention.POINT] if has_point or part.cells.attrs.get("separator") == "," else [])
