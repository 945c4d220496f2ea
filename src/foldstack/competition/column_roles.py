"""What each column of the input files is for: id, target, feature, or none of them."""

import re
from dataclasses import dataclass
from difflib import get_close_matches

from foldstack.competition.id_matching import ID_WORDS, RowIds, find_ids
from foldstack.competition.ids import is_unique
from foldstack.competition.sample import find_prediction_columns, find_target_columns
from foldstack.competition.settings import Settings
from foldstack.competition.withheld import blank_columns, placeholder_columns
from foldstack.core.errors import InputError, listed
from foldstack.io.raw_table import NUMERAL, RawTable, to_mask
from foldstack.io.text import as_text, normalize_name, words_of

ROW_COUNTER_WORDS = {*ID_WORDS, "no", "number"}
ROW_COUNTER_PROBE_ROWS = 10_000
MIN_NAME_SIMILARITY = 0.7  # of a column that test seems to have misspelled


@dataclass(frozen=True)
class ColumnRoles:
    ids: RowIds
    prediction_columns: list[str]  # the sample's columns to fill
    targets: list[str]
    features: list[str]
    train_only: list[str]  # those that no setting names
    placeholders: dict[str, str]  # the columns that test fills with one, and its value


def assign_roles(train: RawTable, test: RawTable, sample: RawTable | None, settings: Settings) -> ColumnRoles:
    blank = blank_columns(train, test, sample)
    test = test.without(blank)
    targets = [train.require(name, "target") for name in settings.target]
    ids = find_ids(train, test, sample, settings.id, targets)
    prediction_columns = [] if sample is None else find_prediction_columns(sample, test, ids)

    in_settings = [train.find(name) for name in (settings.weight, settings.group, settings.time) if name]
    explained = {*test.columns, *ids.input_columns, *in_settings}
    train_only = [name for name in train.columns if name not in explained]
    targets = targets or find_target_columns(sample, prediction_columns, train, train_only)
    if both := set(ids.input_columns) & set(targets):
        raise InputError(f"{listed(both)} cannot be both the id and a target. Correct --id or --target.")

    train_only = [name for name in train_only if name not in targets]
    _check_no_feature_is_lost(train, test, [name for name in train_only if name not in blank], ids.input_columns)
    features = _feature_columns(train, test, targets, ids.input_columns)
    exempt = {*train.types, *ids.spec.columns, *(train.find(name) for name in (settings.group, settings.time) if name)}
    placeholders = placeholder_columns(train, test, [name for name in features if name not in exempt])
    features = [name for name in features if name not in placeholders]
    return ColumnRoles(ids, prediction_columns, targets, features, train_only, placeholders)


def _feature_columns(train: RawTable, test: RawTable, targets: list[str], ids: tuple[str, ...]) -> list[str]:
    shared = [name for name in train.columns if name in test.frame.columns and name not in targets]
    features = [name for name in shared if not _is_row_counter(train, name, is_id=name in ids)]
    has_only_labels = set(train.columns) <= {*ids, *targets} and not set(test.columns) <= {*ids, *targets}
    if has_only_labels and not any(map(train.holds_dates, features)):
        raise InputError(
            f"{train.name} has only the id and the target, and {test.name} has features. In competition.toml, "
            f'name the file with the training features as train, and set labels = "{train.name}".'
        )
    return features


def no_features_error(train: RawTable, test: RawTable, roles: ColumnRoles) -> InputError:
    if roles.placeholders:
        return InputError(
            f"{test.name} holds only placeholders in {listed(roles.placeholders)}, so no feature is left. "
            "Download it again, or name the columns that are real in types, in competition.toml."
        )
    detail = f": it lacks {listed(roles.train_only)}" if roles.train_only else ""
    return InputError(
        f"{test.name} shares no feature column with {train.name}{detail}. "
        "Check that both have their whole header, and are from one competition."
    )


def _is_row_counter(train: RawTable, name: str, is_id: bool) -> bool:
    """Such a column is no feature: in a file sorted by the target, it leaks the target."""
    words = set(words_of(name))
    is_named_like_one = bool(words) and words <= ROW_COUNTER_WORDS
    if not (is_id or is_named_like_one):
        return False
    first_cells = as_text(train.frame[name].iloc[:ROW_COUNTER_PROBE_ROWS])
    if is_id:
        return bool(to_mask(first_cells.str.fullmatch(NUMERAL)).all())
    return bool(to_mask(first_cells.str.isdigit()).all()) and is_unique(train.text(name))


def _check_no_feature_is_lost(train: RawTable, test: RawTable, lacking: list[str], ids: tuple[str, ...]) -> None:
    """Refuse a test file that lacks a column which it plainly should have."""
    shared = set(train.columns) & set(test.columns)
    test_only = {normalize_name(name): name for name in test.columns if name not in shared and name not in ids}
    before_in_train, before_in_test = _preceding_columns(train, shared), _preceding_columns(test, shared)
    by_pattern = {_numbered_pattern(name): name for name in sorted(shared, reverse=True)}
    for name in lacking:
        problem = f"{test.name} lacks the feature {name!r} of {train.name}"
        close_names = get_close_matches(normalize_name(name), test_only, n=1, cutoff=MIN_NAME_SIMILARITY)
        replacements = [test_only[close] for close in close_names]
        replacements += [other for other in test_only.values() if before_in_test[other] == before_in_train[name]]
        if replacements:
            raise InputError(
                f"{problem}, and has {replacements[0]!r} instead. "
                "Give the column one name in both headers, or delete it if the two are not the same."
            )
        pattern = _numbered_pattern(name)
        if pattern != name and pattern in by_pattern:
            raise InputError(
                f"{problem}, though it has {by_pattern[pattern]!r}. Download it again; or, if only train should have "
                f"{name!r}, delete it from {train.name}."
            )


def _preceding_columns(table: RawTable, shared: set[str]) -> dict[str, str | None]:
    """For each column, the last shared column before it."""
    preceding: dict[str, str | None] = {}
    last_shared = None
    for name in table.columns:
        preceding[name] = last_shared
        if name in shared:
            last_shared = name
    return preceding


def _numbered_pattern(name: str) -> str:
    """The same for feat_1 and feat_17."""
    return re.sub(r"\d+$", "#", name)
