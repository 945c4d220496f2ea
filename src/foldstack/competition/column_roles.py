"""What each column of the input files is for: id, target, feature, or none of them."""

import re
from dataclasses import dataclass
from difflib import get_close_matches

from foldstack.competition.id_matching import ID_WORDS, Identity, identify
from foldstack.competition.ids import is_unique
from foldstack.competition.sample import answer_columns, target_names
from foldstack.competition.settings import Settings
from foldstack.core.errors import InputError, listed
from foldstack.io.raw_table import GAP_WORDS, NUMERAL, RawTable, to_mask
from foldstack.io.text import as_text, loose, words_of


@dataclass(frozen=True)
class Roles:
    identity: Identity
    answers: list[str]  # the sample's columns to fill
    targets: list[str]
    features: list[str]
    unused: list[str]  # only train has them, and no setting names them


def assign_roles(train: RawTable, test: RawTable, sample: RawTable | None, settings: Settings) -> Roles:
    blanked = blanked_columns(train, test, sample)
    test = test.without(blanked)
    targets = [train.require(name, "target") for name in settings.target]
    identity = identify(train, test, sample, settings.id, targets)
    answers = answer_columns(sample, test, identity) if sample else []

    in_settings = [train.find(name) for name in (settings.weight, settings.group, settings.time) if name]
    explained = {*test.columns, *identity.own_columns, *in_settings}
    train_only = [name for name in train.columns if name not in explained]
    targets = targets or target_names(sample, answers, train, train_only)
    if both := set(identity.own_columns) & set(targets):
        raise InputError(f"{listed(both)} cannot be both the id and a target. Correct --id or --target.")

    unused = [name for name in train_only if name not in targets]
    check_none_missing(train, test, [name for name in unused if name not in blanked], identity.own_columns)
    return Roles(identity, answers, targets, feature_columns(train, test, targets, identity.own_columns), unused)


ROWS_TO_TRUST_A_BLANK = 20  # in a shorter test file, a column may be blank by chance
PROBE_ROWS = 10_000


def blanked_columns(train: RawTable, test: RawTable, sample: RawTable | None) -> list[str]:
    """Those that test leaves wholly blank, as it often does the target. They count as columns only train has."""

    def is_withheld(name: str) -> bool:
        if sample and sample.find(name):
            return True
        return len(test) >= ROWS_TO_TRUST_A_BLANK and bool(train.text(name).str.lower().isin(GAP_WORDS).mean() < 0.5)

    return [name for name in test.columns if name in train.frame.columns and test.is_blank(name) and is_withheld(name)]


def feature_columns(train: RawTable, test: RawTable, targets: list[str], ids: tuple[str, ...]) -> list[str]:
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


def _numbers_the_rows(train: RawTable, name: str, is_id: bool) -> bool:
    """Such a column is no feature: in a file sorted by the target, it gives the answer away."""
    words = set(words_of(name))
    is_named_like_one = bool(words) and words <= {*ID_WORDS, "no", "number"}
    if not (is_id or is_named_like_one):
        return False
    first_cells = as_text(train.frame[name].iloc[:PROBE_ROWS])
    if is_id:
        return bool(to_mask(first_cells.str.fullmatch(NUMERAL)).all())
    return bool(to_mask(first_cells.str.isdigit()).all()) and is_unique(train.text(name))


def check_none_missing(train: RawTable, test: RawTable, lacking: list[str], ids: tuple[str, ...]) -> None:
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


def _places(sheet: RawTable, shared: set[str]) -> dict[str, str | None]:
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
