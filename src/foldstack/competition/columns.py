"""Which columns are features, and whether one that test lacks was withheld or has gone missing."""

import re
from difflib import get_close_matches

from foldstack.competition.identity import ID_WORDS
from foldstack.competition.ids import is_unique
from foldstack.competition.sheet import GAP_WORDS, NUMERAL, Sheet, flags
from foldstack.core.errors import InputError, listed
from foldstack.reading.cells import as_text
from foldstack.reading.names import loose, words_of

ROWS_TO_TRUST_A_BLANK = 20  # in a shorter test file, a column may be blank by chance
PROBE_ROWS = 10_000


def blanked_columns(train: Sheet, test: Sheet, sample: Sheet | None) -> list[str]:
    """Those that test leaves wholly blank, as it often does the target. They count as columns only train has."""

    def is_withheld(name: str) -> bool:
        if sample and sample.find(name):
            return True
        return len(test) >= ROWS_TO_TRUST_A_BLANK and bool(train.text(name).str.lower().isin(GAP_WORDS).mean() < 0.5)

    return [name for name in test.columns if name in train.frame.columns and test.is_blank(name) and is_withheld(name)]


def feature_columns(train: Sheet, test: Sheet, targets: list[str], ids: tuple[str, ...]) -> list[str]:
    shared = [name for name in train.columns if name in test.frame.columns and name not in targets]
    columns = [name for name in shared if not _numbers_the_rows(train, name, name in ids)]
    if not columns:
        lacking = [name for name in train.columns if name not in {*shared, *targets, *ids}]
        named = f": it lacks {listed(lacking)}" if lacking else ""
        raise InputError(
            f"{test.name} shares no feature column with {train.name}{named}. "
            "Check that both have their whole header, and are from one competition."
        )
    return columns


def _numbers_the_rows(train: Sheet, name: str, is_id: bool) -> bool:
    """Such a column is no feature: in a file sorted by the target, it gives the answer away."""
    words = set(words_of(name))
    is_named_like_one = bool(words) and words <= {*ID_WORDS, "no", "number"}
    if not (is_id or is_named_like_one):
        return False
    first_cells = as_text(train.frame[name].iloc[:PROBE_ROWS])
    if is_id:
        return bool(flags(first_cells.str.fullmatch(NUMERAL)).all())
    return bool(flags(first_cells.str.isdigit()).all()) and is_unique(train.text(name))


def check_none_missing(train: Sheet, test: Sheet, lacking: list[str], ids: tuple[str, ...]) -> None:
    """Refuse a test file that lacks a column which it plainly should have."""
    shared = set(train.columns) & set(test.columns)
    spare = {loose(name): name for name in test.columns if name not in shared and name not in ids}
    ours, theirs = _places(train, shared), _places(test, shared)
    series = {_series(name): name for name in sorted(shared, reverse=True)}
    for name in lacking:
        fault = f"{test.name} lacks the feature {name!r} of {train.name}"
        alike = [spare[close] for close in get_close_matches(loose(name), spare, n=1, cutoff=0.7)]
        if instead := alike or [other for other in spare.values() if theirs[other] == ours[name]]:
            raise InputError(
                f"{fault}, and has {instead[0]!r} instead. "
                "Give the column one name in both headers, or delete it if the two are not the same."
            )
        if _series(name) != name and (sibling := series.get(_series(name))):
            raise InputError(
                f"{fault}, though it has {sibling!r}. Download it again; or, if only train should have "
                f"{name!r}, add it to {test.name} as a blank column."
            )


def _places(sheet: Sheet, shared: set[str]) -> dict[str, str | None]:
    """Each column's place, as the shared column that comes before it."""
    places: dict[str, str | None] = {}
    before = None
    for name in sheet.columns:
        places[name] = before
        before = name if name in shared else before
    return places


def _series(name: str) -> str:
    """The same for feat_1 and feat_17."""
    return re.sub(r"\d+$", "#", name)
