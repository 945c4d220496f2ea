"""What the sample submission says: the targets it asks for, and the shape of an answer."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldstack.competition.id_matching import Identity
from foldstack.competition.labels import MAX_CLASSES, find_classes, meaning
from foldstack.core.errors import InputError, listed, suggestion
from foldstack.core.serialization import stored_as
from foldstack.io.raw_table import RawTable
from foldstack.io.text import loose, words_of
from foldstack.metrics.base import Metric, Submits
from foldstack.metrics.target import Target, Task


@stored_as("sample_submission")
@dataclass(frozen=True, eq=False)
class SampleSubmission:
    """The shape of a submission."""

    header: tuple[str, ...]
    given: pd.DataFrame  # the columns that are copied, such as the id, as the sample writes them
    rows: np.ndarray  # the test row behind each of the sample's
    columns: tuple[str, ...]  # the columns to fill
    sources: tuple[int, ...]  # for each, its target or class; -1 for a class that train lacks
    per_class: bool
    spellings: tuple[str, ...]  # of the classes


def answer_columns(sample: RawTable, test: RawTable, identity: Identity) -> list[str]:
    """Those that test has too are copied, unless nothing else is left: test then holds placeholders."""
    ids = {*identity.sample_columns, *map(sample.find, identity.own_columns)}
    others = [name for name in sample.columns if name not in ids]
    if not others:
        raise InputError(f"{sample.name} has no column to predict beside {listed(sample.columns)}. Download it again.")
    return [name for name in others if not test.find(name)] or others


def target_names(sample: RawTable | None, answers: list[str], train: RawTable, candidates: list[str]) -> list[str]:
    """`candidates` are train's columns that test lacks."""
    fix = "Name the target with --target, or as target in competition.toml."
    only = f"Only {train.name} has {listed(candidates)}." if candidates else ""
    if sample is None:
        if len(candidates) == 1:
            return candidates
        raise InputError(f"There is no sample submission in input/ to tell what to predict. {only} {fix}")
    named = [name for answer in answers if (name := train.find(answer))]
    if len(named) == len(answers):
        return named
    if len(candidates) == 1 and not named:
        return candidates
    if len(answers) > 1:
        for name in candidates:
            has_few_values = train.text(name).nunique() <= min(len(answers) + 2, MAX_CLASSES)
            if has_few_values and _class_sources(answers, find_classes(train, [name])):
                return [name]
    else:
        inside = [name for name in candidates if set(words_of(name)) <= set(words_of(answers[0]))]
        usual = inside or [name for name in candidates if loose(name) in {"target", "label", "y", "class"}]
        if len(usual) == 1:
            return usual
    lacking = next(answer for answer in answers if not train.find(answer))
    fault = f"{sample.name} asks for {lacking!r}, which is no column of {train.name}.{suggestion(lacking, candidates)}"
    if named:  # copying it would be a guess: it may be a second answer, or a note that the competition refuses
        raise InputError(f"{fault} Give it train's spelling, or delete it if the competition does not ask for it.")
    raise InputError(f"{fault} {only} {fix}")


def _class_sources(columns: Sequence[str], classes: Sequence[str]) -> tuple[int, ...] | None:
    """The class behind each column, when every class has one. Columns may share a prefix or a suffix."""
    if len(columns) < len(classes) or len(classes) < 2:
        return None
    prefix = len(os.path.commonprefix(list(columns)))
    suffix = len(os.path.commonprefix([column[::-1] for column in columns]))
    for spell in (meaning, lambda label: re.sub(r"\W", "", loose(meaning(label)))):
        index = {spell(label): at for at, label in enumerate(classes)}
        for start in range(prefix + 1):
            for cut in range(suffix + 1):
                sources = tuple(index.get(spell(column[start : len(column) - cut]), -1) for column in columns)
                if sorted(source for source in sources if source >= 0) == list(range(len(classes))):
                    return sources
    return None


def shape_of(
    sample: RawTable | None, answers: list[str], identity: Identity, target: Target, metric: Metric
) -> SampleSubmission:
    needs_classes = target.task == Task.MULTICLASS and metric.submits == Submits.SCORES
    needed = target.classes if needs_classes else target.names
    if sample is None:
        answers = list(needed)
        sample = RawTable("", identity.test_ids.to_frame(identity.column).assign(**dict.fromkeys(answers, "")))

    is_spread = len(target.names) == 1 and len(answers) > 1  # one target over several columns
    per_class = is_spread and metric.submits != Submits.TOP_K
    if per_class:
        sources = _class_sources(answers, target.classes)
    elif is_spread:  # a column for each guess
        sources = tuple(range(len(answers))) if len(answers) == metric.top_k else None
    else:
        sources = None if needs_classes else _target_sources(sample, answers, target.names)
    if sources is None:
        count = f"the {len(needed)} classes " if needs_classes else ""
        raise InputError(
            f"{sample.name} has the columns {listed(answers)} to fill, but {metric.name} needs a column for each of "
            f"{count}{listed(needed)}. Check --metric and --target against the competition's page, and the "
            "labels in the training file."
        )
    given = pd.DataFrame({name: sample.written(name) for name in sample.columns if name not in answers})
    spellings = _in_lists(target.classes, sample.text(answers[0])) if metric.top_k else target.classes
    return SampleSubmission(
        tuple(sample.columns), given, identity.sample_rows, tuple(answers), sources, per_class, spellings
    )


def _target_sources(sample: RawTable, answers: list[str], targets: Sequence[str]) -> tuple[int, ...] | None:
    """The target behind each column: by name, or else in order."""
    if len(answers) != len(targets):
        return None
    named = [sample.find(name) for name in targets]
    return tuple(map(named.index, answers) if set(named) == set(answers) else range(len(answers)))


def _in_lists(classes: tuple[str, ...], lists: pd.Series) -> tuple[str, ...]:
    """A list parts its labels by spaces, so a sample may write the spaces inside them as underscores."""
    shown = set(" ".join(lists.iloc[:1000]).split())
    underscored = tuple(label.replace(" ", "_") for label in classes)
    return underscored if shown & (set(underscored) - set(classes)) else classes
