"""What the sample submission says: the targets that it asks for, and the shape of a submission."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd

from foldstack.competition.id_matching import RowIds
from foldstack.competition.labels import MAX_CLASSES, find_classes, label_sort_key, normalize_label
from foldstack.core.errors import InputError, listed, suggestion
from foldstack.core.serialization import stored_as
from foldstack.io.raw_table import RawTable
from foldstack.io.text import normalize_name, words_of
from foldstack.metrics.base import Metric, Submits
from foldstack.metrics.decision_rules import class_indices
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
        has_header: Whether the file starts with its header.
        encoding: That of the file.
        train_rows: The rows of train that the sample also lists, filled in, and indexed by their place in it.
    """

    header: tuple[str, ...]
    given: pd.DataFrame
    rows: np.ndarray
    columns: tuple[str, ...]
    sources: tuple[int, ...]
    per_class: bool
    spellings: tuple[str, ...]
    has_header: bool = True
    encoding: str = "utf_8"
    train_rows: pd.DataFrame | None = None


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
    else:
        fix = (
            f"Every column of {train.name} is also in test. If the targets are in a file of their own, name it as "
            "labels in competition.toml; if one of these is the target, name it with --target."
        )
    if sample is None:
        if len(train_only) == 1:
            return train_only
        raise InputError(f"There is no sample submission in input/ to tell what to predict. {fix}")

    if not sample.has_header:
        return _targets_without_header(sample, columns, train_only, fix)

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


def _targets_without_header(sample: RawTable, columns: list[str], train_only: list[str], fix: str) -> list[str]:
    if len(train_only) in (1, len(columns)):
        return train_only
    usual = [name for name in train_only if normalize_name(name) in USUAL_TARGET_NAMES]
    if len(usual) != 1:
        raise InputError(f"{sample.name} has no header to tell what to predict. {fix}")
    return usual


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
    sample: RawTable | None,
    columns: list[str],
    ids: RowIds,
    target: Target,
    metric: Metric,
    y: np.ndarray,
    code_page: str | None,
) -> SampleSubmission:
    """`columns` are the sample's columns to fill. Without a sample, they are the targets or the classes.

    `y` has every row of train, and `code_page` is that of the input files, if they are not Unicode.
    """
    needs_classes = target.task == Task.MULTICLASS and metric.submits == Submits.SCORES
    needed = target.classes if needs_classes else target.names
    if sample is None:
        columns = list(needed)
        sample = RawTable("", ids.test.to_frame(ids.column).assign(**dict.fromkeys(columns, "")))
    elif not sample.has_header:
        sample, columns = _with_names(sample, columns, ids, target)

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
        hint = " One column takes a metric of labels, such as accuracy." if needs_classes and len(columns) == 1 else ""
        raise InputError(
            f"{sample.name} has the columns {listed(columns)} to fill, but {metric.name} needs a column for each of "
            f"{count}{listed(needed)}. Check --metric and --target against the competition's page, and the "
            f"labels in the training file.{hint}"
        )
    given = pd.DataFrame({name: sample.verbatim(name) for name in sample.columns if name not in columns})
    is_test = ids.sample_rows >= 0
    shape = SampleSubmission(
        header=tuple(sample.columns),
        given=given[is_test].reset_index(drop=True),
        rows=ids.sample_rows[is_test],
        columns=tuple(columns),
        sources=sources,
        per_class=per_class,
        spellings=_class_spellings(target.classes, example_values(sample, columns[0]), metric),
        has_header=sample.has_header,
        # A sample in plain ASCII shows no encoding, so the labels go back as they came.
        encoding=(code_page if sample.encoding == "ascii" else sample.code_page) or "utf_8",
    )
    if is_test.all():
        return shape
    known = y[ids.sample_train_rows]
    if np.isnan(known).any():
        row = np.flatnonzero(~is_test)[np.isnan(known).any(axis=1).argmax()]
        raise InputError(
            f"{sample.name}, data row {row + 1}: this is a row of the training file that lacks a target. "
            "To have it predicted, move it to the test file."
        )
    return replace(shape, train_rows=given[~is_test].assign(**_known_targets(shape, target, metric, known)))


def _with_names(sample: RawTable, columns: list[str], ids: RowIds, target: Target) -> tuple[RawTable, list[str]]:
    """Name the columns of a sample without a header. Its classes are in sort order."""
    names = dict.fromkeys(ids.sample_columns[:1], ids.column)
    if len(columns) == len(target.names):
        names.update(zip(columns, target.names, strict=True))
    elif len(columns) == len(target.classes):
        names.update(zip(columns, sorted(target.classes, key=label_sort_key), strict=True))
    return sample.renamed(names), [names.get(name, name) for name in columns]


def _known_targets(shape: SampleSubmission, target: Target, metric: Metric, y: np.ndarray) -> dict[str, np.ndarray]:
    """The columns to fill, for rows whose targets are `y`."""
    sources = dict(zip(shape.columns, shape.sources, strict=True))
    if shape.per_class:
        return {name: (y[:, 0] == source).astype(np.int64) for name, source in sources.items()}
    if metric.submits == Submits.SCORES:
        return {name: y[:, source] for name, source in sources.items()}
    labels = np.array(shape.spellings, dtype=object)[class_indices(target, y)]
    return {name: labels[:, 0 if metric.top_k else source] for name, source in sources.items()}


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


def _class_spellings(classes: tuple[str, ...], examples: list[str], metric: Metric) -> tuple[str, ...]:
    """As in train, unless the sample's values show that the competition writes them otherwise."""
    if metric.top_k:  # a list separates its labels by spaces, so those inside a label may be underscores
        shown = set(" ".join(examples).split())
        underscored = tuple(label.replace(" ", "_") for label in classes)
        return underscored if shown & (set(underscored) - set(classes)) else classes
    if set(map(normalize_label, classes)) == {"no", "yes"} and set(examples) <= {"0", "1"}:
        return tuple("1" if normalize_label(label) == "yes" else "0" for label in classes)
    return classes
