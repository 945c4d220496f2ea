"""From the target columns and the metric to the task and `y`."""

from dataclasses import replace

import numpy as np

from foldstack.competition.labels import (
    MAX_CLASSES,
    encode_labels,
    find_classes,
    is_fraction,
    normalize_label,
    ordinal_levels,
    to_number,
)
from foldstack.competition.sample import example_values
from foldstack.core.errors import InputError, listed
from foldstack.io.raw_table import RawTable
from foldstack.io.text import words_of
from foldstack.metrics.base import Metric
from foldstack.metrics.builtin import require_task
from foldstack.metrics.losses import LOG1P
from foldstack.metrics.target import Target, Task

FEW_VALUES = 20  # numbers with more different values than this may be continuous
MIN_ROWS_PER_CLASS = 10  # on average; integers that repeat less often are continuous
POSITIVE_LABELS = {"1", "true", "yes"}
MAX_SHARE_DIFFERENCE = 0.05  # between a class's share in train and the constant that the sample predicts for it


def infer_metric_name(train: RawTable, names: list[str], sample: RawTable | None, columns: list[str]) -> str:
    """The metric that the files leave no doubt about. `columns` are the sample's columns to fill."""
    if len(columns) > len(names):
        return "logloss"
    examples = [] if sample is None else [value for value in example_values(sample, columns[0]) if value]
    sample_has_fractions = any(map(is_fraction, examples))
    if any(_is_continuous(train, name, sample_has_fractions) for name in names):
        return "rmse"
    classes = find_classes(train, names)
    if len(classes) == 2 and sample_has_fractions:
        return "auc"
    if examples:
        known = set(map(normalize_label, classes))
        list_length = len(examples[0].split())
        if len(classes) > 2 and normalize_label(examples[0]) not in known and list_length > 1:
            return f"map@{list_length}"
        has_words = any(to_number(label) is None for label in classes)
        if has_words and known.issuperset(map(normalize_label, examples)):
            return "accuracy"
    usual = "auc, logloss, accuracy or f1" if len(classes) <= 2 else "accuracy, macro_f1, qwk or rmse"
    raise InputError(
        f"The files do not show how {listed(names)} is scored, and that decides what to submit. "
        f"Give the metric on the competition's page with --metric, for example {usual}."
    )


def _is_continuous(train: RawTable, name: str, sample_has_fractions: bool) -> bool:
    values = train.values(name)
    uniques = values.dropna().unique()
    if values.dtype.kind != "f" or len(uniques) <= 2:
        return False
    if sample_has_fractions or len(uniques) > min(MAX_CLASSES, max(FEW_VALUES, len(train) / MIN_ROWS_PER_CLASS)):
        return True
    return len(uniques) > FEW_VALUES and bool((uniques % 1).any())


def infer_target(train: RawTable, names: list[str], metric: Metric) -> Target:
    """The task that the metric implies for these columns of train, and its classes."""
    place = f"{train.name}, column {listed(names)}"
    regression = Task.REGRESSION if len(names) == 1 else Task.MULTITARGET
    is_binary = Task.BINARY in metric.tasks and len(names) == 1 and train.values(names[0]).nunique() <= 2
    if regression in metric.tasks and not is_binary:
        return Target(regression, tuple(names))
    if len(names) > 1 and Task.MULTILABEL not in metric.tasks:
        raise InputError(f"{place}: {metric.name} cannot score {len(names)} target columns. Choose another --metric.")

    classes = find_classes(train, names)
    if len(classes) < 2:
        raise _constant_target_error(train, names[0], classes[0] if classes else None)
    task = _classification_task(classes, len(names), metric, place)
    if task == Task.ORDINAL:
        levels = ordinal_levels(classes, place)
        return Target(task, tuple(names), tuple(levels), tuple(levels.values()))
    return Target(task, tuple(names), classes)


def _classification_task(classes: tuple[str, ...], n_targets: int, metric: Metric, place: str) -> Task:
    if len(classes) > FEW_VALUES and any(map(is_fraction, classes)):
        raise InputError(
            f"{place}: values such as {listed(classes, 3)} are a quantity, but {metric.name} scores classes. "
            "Give a metric such as --metric rmse, or another column with --target."
        )
    if n_targets > 1 and len(classes) > 2:
        raise InputError(
            f"{place}: several targets must each hold the same two labels, but these hold {listed(classes)}. "
            "Correct the labels, or for quantities give a metric such as --metric rmse."
        )
    if n_targets > 1:
        possible = [Task.MULTILABEL]
    elif len(classes) == 2:
        possible = [Task.BINARY, Task.MULTICLASS, Task.ORDINAL]
    else:
        possible = [Task.MULTICLASS, Task.ORDINAL]
    task = next((task for task in possible if task in metric.tasks), possible[0])
    try:
        require_task(metric, task)
    except InputError as error:
        raise InputError(f"{place}: {len(classes)} classes ({listed(classes)}). {error}") from None
    return task


def with_positive_class(
    target: Target, train: RawTable, sample: RawTable | None, columns: list[str], given: str | None
) -> Target:
    """With its two classes swapped, if the `positive` setting (`given`) or the sample asks for the first."""
    if given is not None:
        is_swapped = _find_positive_class(target, given) == 0
    elif target.task == Task.BINARY and sample is not None and len(columns) == 1:
        is_swapped = _sample_asks_for_first_class(target, train, sample, columns[0])
    else:
        is_swapped = False
    return replace(target, classes=target.classes[::-1]) if is_swapped else target


def _find_positive_class(target: Target, given: str) -> int:
    if target.task not in (Task.BINARY, Task.MULTILABEL):
        raise InputError(
            f"The target is {target.task}, so it has no positive class. Remove positive from competition.toml."
        )
    if given in target.classes:
        return target.classes.index(given)
    for index, label in enumerate(target.classes):
        if normalize_label(label).casefold() == normalize_label(given).casefold():
            return index
    raise InputError(f"positive is {given!r} in competition.toml. Give one of the classes: {listed(target.classes)}.")


def _sample_asks_for_first_class(target: Target, train: RawTable, sample: RawTable, column: str) -> bool:
    """Its column may name a class, or hold the same probability in every row, which is then that class's share."""
    first, second = target.classes
    if _column_names_class(column, target.names[0], first, second):
        return True
    if _column_names_class(column, target.names[0], second, first) or normalize_label(second) in POSITIVE_LABELS:
        return False
    examples = example_values(sample, column)
    probability = to_number(examples[0])
    if len(examples) > 1 or probability is None or not 0 < probability < 1:
        return False
    second_share = np.nanmean(encode_labels(train, target.names[0], target))
    from_first, from_second = abs(probability - (1 - second_share)), abs(probability - second_share)
    return from_first <= MAX_SHARE_DIFFERENCE and from_first < from_second / 4  # clearly nearer, which 0.5 never is


def _column_names_class(column: str, target: str, label: str, other: str) -> bool:
    """Whether the sample's one column, such as is_fraud or Status_D, asks for the probability of this label."""
    column_words = set(words_of(column)) - set(words_of(target))

    def is_named(name: str) -> bool:
        return bool(words_of(name)) and column_words.issuperset(words_of(name))

    return is_named(label) and not is_named(other)


def encode_target(table: RawTable, target: Target, metric: Metric) -> np.ndarray:
    """`y`, with NaN where a row has no target."""
    if target.classes:
        return np.column_stack([encode_labels(table, name, target) for name in target.names])
    advice = f"For classes, give a metric such as --metric accuracy in place of {metric.name}."
    y = np.column_stack([table.numbers(name, advice) for name in target.names])
    if metric.transform == LOG1P and (y < 0).any():
        row, column = np.argwhere(y < 0)[0]
        raise InputError(
            f"{table.place(row, target.names[column])}: {y[row, column]:g} is negative, and {metric.name} takes the "
            "target's logarithm. Correct the value or leave it blank, or give --metric rmse."
        )
    return y


def is_labelled(y: np.ndarray) -> np.ndarray:
    """A row that lacks only some of several targets still trains the others."""
    return ~np.isnan(y).all(axis=1)


def check_not_constant(train: RawTable, target: Target, y: np.ndarray) -> None:
    for name, column in zip(target.names, y.T, strict=True):
        values = column[~np.isnan(column)]
        if not len(values):
            raise _constant_target_error(train, name, None)
        if values.min() == values.max():
            value = target.classes[int(values[0])] if target.is_classification else f"{values[0]:g}"
            raise _constant_target_error(train, name, value)


def _constant_target_error(train: RawTable, name: str, value: str | None) -> InputError:
    problem = "no row has a target" if value is None else f"the target is constant, {value!r} in every row"
    return InputError(
        f"{train.name}, column {name!r}: {problem}, so there is nothing to learn. "
        "Check that the file is whole, or name another column with --target."
    )
