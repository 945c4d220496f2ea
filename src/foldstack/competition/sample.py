"""What the sample submission says: the targets that it asks for, and the shape of a submission."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from foldstack.competition.id_matching import RowIds
from foldstack.competition.labels import MAX_CLASSES, find_classes, normalize_label
from foldstack.core.errors import InputError, listed, suggestion
from foldstack.core.serialization import stored_as
from foldstack.io.raw_table import RawTable
from foldstack.io.text import normalize_name, words_of
from foldstack.metrics.base import Metric, Submits
from foldstack.metrics.target import Target, Task

USUAL_TARGET_NAMES = {"target", "label", "y", "class"}
EXAMPLE_ROWS = 1000  # of the sample, which show how it writes its values


@stored_as("sample_submission")
@dataclass(frozen=True, eq=False)
class SampleSubmission:
    """The shape of a submission.

    Attributes:
        header: All of its columns, in order.
        given: The columns that are copied, such as the id, as the sample writes them.
        rows: The test row behind each row of `given`.
        columns: The columns to fill.
        sources: For each of those, the index of its target, class or rank; -1 for a class that train lacks.
        per_class: Whether there is a column for each class.
        spellings: The classes as the submission writes them.
    """

    header: tuple[str, ...]
    given: pd.DataFrame
    rows: np.ndarray
    columns: tuple[str, ...]
    sources: tuple[int, ...]
    per_class: bool
    spellings: tuple[str, ...]


def find_prediction_columns(sample: RawTable, test: RawTable, ids: RowIds) -> list[str]:
    """The columns to fill. Those that test has too are copied, unless nothing else is left to predict."""
    id_columns = {*ids.sample_columns, *map(sample.find, ids.input_columns)}
    others = [name for name in sample.columns if name not in id_columns]
    if not others:
        raise InputError(f"{sample.name} has no column to predict beside {listed(sample.columns)}. Download it again.")
    return [name for name in others if not test.find(name)] or others


def find_target_columns(
    sample: RawTable | None, columns: list[str], train: RawTable, train_only: list[str]
) -> list[str]:
    """The columns of train that the sample's `columns` ask for."""
    fix = "Name the target with --target, or as target in competition.toml."
    if train_only:
        fix = f"Only {train.name} has {listed(train_only)}. {fix}"
    if sample is None:
        if len(train_only) == 1:
            return train_only
        raise InputError(f"There is no sample submission in input/ to tell what to predict. {fix}")

    in_train = [name for name in map(train.find, columns) if name]
    if len(in_train) == len(columns):
        return in_train
    if len(train_only) == 1 and not in_train:
        return train_only
    guess = _target_of_classes(columns, train, train_only) if len(columns) > 1 else _named_like(columns[0], train_only)
    if guess:
        return [guess]

    unknown = next(name for name in columns if not train.find(name))
    problem = f"{sample.name} asks for {unknown!r}, which is no column of {train.name}."
    if in_train:  # copying it would be a guess: it may be a second target, or a note that the competition refuses
        fix = "Give it train's spelling, or delete it if the competition does not ask for it."
    raise InputError(f"{problem}{suggestion(unknown, train_only)} {fix}")


def _target_of_classes(columns: list[str], train: RawTable, candidates: list[str]) -> str | None:
    """The candidate whose classes the sample's columns are named after."""
    max_values = min(len(columns) + 2, MAX_CLASSES)  # with room for blanks and second spellings
    for name in candidates:
        if train.text(name).nunique() <= max_values and _match_classes(columns, find_classes(train, [name])):
            return name
    return None


def _named_like(column: str, candidates: list[str]) -> str | None:
    """The one candidate whose name is part of the column's, as in predicted_price, or else is usual for a target."""
    matches = [name for name in candidates if set(words_of(name)) <= set(words_of(column))]
    matches = matches or [name for name in candidates if normalize_name(name) in USUAL_TARGET_NAMES]
    return matches[0] if len(matches) == 1 else None


def _match_classes(columns: Sequence[str], classes: Sequence[str]) -> tuple[int, ...] | None:
    """The class behind each column, when every class has one. Columns may share a prefix or a suffix."""
    if len(columns) < len(classes) or len(classes) < 2:
        return None
    max_prefix = len(os.path.commonprefix(list(columns)))
    max_suffix = len(os.path.commonprefix([column[::-1] for column in columns]))
    for normalize in (normalize_label, _letters_and_digits):
        class_index = {normalize(label): index for index, label in enumerate(classes)}
        for prefix, suffix in product(range(max_prefix + 1), range(max_suffix + 1)):
            labels = [normalize(column[prefix : len(column) - suffix]) for column in columns]
            sources = tuple(class_index.get(label, -1) for label in labels)
            if sorted(source for source in sources if source >= 0) == list(range(len(classes))):
                return sources
    return None


def _letters_and_digits(label: str) -> str:
    return re.sub(r"\W", "", normalize_name(normalize_label(label)))


def submission_shape(
    sample: RawTable | None, columns: list[str], ids: RowIds, target: Target, metric: Metric
) -> SampleSubmission:
    """`columns` are the sample's columns to fill. Without a sample, they are the targets or the classes."""
    needs_classes = target.task == Task.MULTICLASS and metric.submits == Submits.SCORES
    needed = target.classes if needs_classes else target.names
    if sample is None:
        columns = list(needed)
        sample = RawTable("", ids.test.to_frame(ids.column).assign(**dict.fromkeys(columns, "")))

    has_spread_target = len(target.names) == 1 and len(columns) > 1
    per_class = has_spread_target and metric.submits != Submits.TOP_K
    sources = None
    if per_class:
        sources = _match_classes(columns, target.classes)
    elif has_spread_target and len(columns) == metric.top_k:  # a column for each rank
        sources = tuple(range(len(columns)))
    elif not has_spread_target and not needs_classes:
        sources = _match_targets(sample, columns, target.names)
    if sources is None:
        count = f"the {len(needed)} classes " if needs_classes else ""
        raise InputError(
            f"{sample.name} has the columns {listed(columns)} to fill, but {metric.name} needs a column for each of "
            f"{count}{listed(needed)}. Check --metric and --target against the competition's page, and the "
            "labels in the training file."
        )
    return SampleSubmission(
        header=tuple(sample.columns),
        given=pd.DataFrame({name: sample.verbatim(name) for name in sample.columns if name not in columns}),
        rows=ids.sample_rows,
        columns=tuple(columns),
        sources=sources,
        per_class=per_class,
        spellings=_spelled_for_lists(target.classes, sample, columns[0]) if metric.top_k else target.classes,
    )


def _match_targets(sample: RawTable, columns: list[str], targets: Sequence[str]) -> tuple[int, ...] | None:
    """The target behind each column: by name, or else in order."""
    if len(columns) != len(targets):
        return None
    in_sample = [sample.find(name) for name in targets]
    if set(in_sample) == set(columns):
        return tuple(map(in_sample.index, columns))
    return tuple(range(len(columns)))


def example_values(sample: RawTable, column: str) -> list[str]:
    return sample.text(column).iloc[:EXAMPLE_ROWS].unique().tolist()


def _spelled_for_lists(classes: tuple[str, ...], sample: RawTable, column: str) -> tuple[str, ...]:
    """A list separates its labels by spaces, so a sample may write the spaces inside them as underscores."""
    shown = set(" ".join(example_values(sample, column)).split())
    underscored = tuple(label.replace(" ", "_") for label in classes)
    return underscored if shown & (set(underscored) - set(classes)) else classes
