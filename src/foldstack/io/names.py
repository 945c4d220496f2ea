"""Column names, which match whatever their letter case and spacing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

import pandas as pd


def loose(name: str) -> str:
    """A name without its case, spacing and underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def find_name(name: str, known: Iterable[str]) -> str | None:
    """The name itself, or else the only one that differs from it in case or spacing alone."""
    alike = [other for other in known if loose(other) == loose(name)]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def match_columns(table: pd.DataFrame, wanted: Iterable[str]) -> pd.DataFrame:
    """Rename the headers that differ from a wanted one only in letter case or spacing."""
    wanted, present = set(wanted), set(table.columns)
    absent, spare = wanted - present, present - wanted
    absent_counts, spare_counts = Counter(map(loose, absent)), Counter(map(loose, spare))
    unambiguous = {loose(name): name for name in absent if absent_counts[loose(name)] == spare_counts[loose(name)] == 1}
    renames = {name: unambiguous[loose(name)] for name in spare if loose(name) in unambiguous}
    return table.rename(columns=renames) if renames else table


def words_of(name: str) -> list[str]:
    return [word.casefold() for word in re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*", name)]
