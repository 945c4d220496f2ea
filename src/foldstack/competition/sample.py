"""What the sample submission says: the targets it asks for, and the shape of an answer."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldstack.competition.identity import Identity
from foldstack.competition.labels import MAX_CLASSES, find_classes, meaning
from foldstack.competition.sheet import Sheet
from foldstack.core.errors import InputError, listed, suggestion
from foldstack.reading.names import loose, words_of
from foldstack.scoring.metrics import Metric, Submits
from foldstack.scoring.target import Target, Task


@dataclass(frozen=True, eq=False)
class Sample:
    """The shape of a submission."""

    header: tuple[str, ...]
    given: pd.DataFrame  # the columns that are copied, such as the id, as the sample writes them
    rows: np.ndarray  # the test row behind each of the sample's
    columns: tuple[str, ...]  # the columns to fill
    sources: tuple[int, ...]  # for each, its target or class; -1 for a class that train lacks
    per_class: bool
    spellings: tuple[str, ...]  # of the classes


def answer_columns(sample: Sheet, test: Sheet, identity: Identity) -> list[str]:
    """Those that test has too are copied, unless nothing else is left: test then holds placeholders."""
    ids = {*identity.sample_columns, *map(sample.find, identity.own_columns)}
    others = [name for name in sample.columns if name not in ids]
    if not others:
        raise InputError(f"{sample.name} has no column to predict beside {listed(sample.columns)}. Download it again.")
    return [name for name in others if not test.find(name)] or others


def target_names(sample: Sheet | None, answers: list[str], train: Sheet, candidates: list[str]) -> list[str]:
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


def shape_of(sample: Sheet | None, answers: list[str], identity: Identity, target: Target, metric: Metric) -> Sample:
    needs_classes = target.task == Task.MULTICLASS and metric.submits == Submits.SCORES
    if sample is None:
        answers = list(target.classes if needs_classes else target.names)
        sample = Sheet("", identity.test_ids.to_frame(identity.column).assign(**dict.fromkeys(answers, "")))

    per_class = len(target.names) == 1 and len(answers) > 1
    if per_class:
        sources = None if metric.submits == Submits.TOP_K else _class_sources(answers, target.classes)
        if sources is None and metric.submits == Submits.TOP_K and len(answers) == metric.top_k:
            sources, per_class = tuple(range(len(answers))), False  # a column for each guess
    elif len(answers) == len(target.names) and not needs_classes:
        named = [sample.find(name) for name in target.names]
        in_order = set(named) != set(answers)
        sources = tuple(at if in_order else named.index(answer) for at, answer in enumerate(answers))
    else:
        sources = None
    if sources is None:
        wanted = f"the {len(target.classes)} classes {listed(target.classes)}" if needs_classes else ""
        raise InputError(
            f"{sample.name} has the columns {listed(answers)} to fill, but {metric.name} needs a column for each of "
            f"{wanted or listed(target.names)}. Check --metric and --target against the competition's page, and the "
            "labels in the training file."
        )
    given = pd.DataFrame({name: sample.written(name) for name in sample.columns if name not in answers})
    spellings = target.classes
    if metric.submits == Submits.TOP_K:  # a list parts its labels by spaces, so samples write theirs with underscores
        shown = set(" ".join(sample.text(answers[0]).iloc[:1000]).split())
        if any(" " in label and label.replace(" ", "_") in shown for label in spellings):
            spellings = tuple(label.replace(" ", "_") for label in spellings)
    return Sample(tuple(sample.columns), given, identity.sample_rows, tuple(answers), sources, per_class, spellings)
