"""What each column of the input files is for: id, target, feature, or none of them."""

from dataclasses import dataclass

from foldstack.competition.columns import blanked_columns, check_none_missing, feature_columns
from foldstack.competition.identity import Identity, identify
from foldstack.competition.sample import answer_columns, target_names
from foldstack.competition.settings import Settings
from foldstack.competition.sheet import Sheet
from foldstack.core.errors import InputError, listed


@dataclass(frozen=True)
class Roles:
    identity: Identity
    answers: list[str]  # the sample's columns to fill
    targets: list[str]
    features: list[str]
    unused: list[str]  # only train has them, and no setting names them


def assign_roles(train: Sheet, test: Sheet, sample: Sheet | None, settings: Settings) -> Roles:
    blanked = blanked_columns(train, test, sample)
    test = test.without(blanked)
    targets = [train.need(name, "target") for name in settings.target]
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
