"""From the target columns and the metric to the task and `y`."""

import numpy as np

from foldstack.competition.labels import MAX_CLASSES, encode_labels, find_classes, meaning, number_in, ordinal_levels
from foldstack.core.errors import InputError, listed
from foldstack.io.raw_table import RawTable
from foldstack.io.text import words_of
from foldstack.metrics.base import Metric
from foldstack.metrics.builtin import require_task
from foldstack.metrics.losses import LOG1P
from foldstack.metrics.target import Target, Task

FEW_VALUES = 20  # whole numbers with more different values than this look like a quantity


def obvious_metric(train: RawTable, names: list[str], sample: RawTable | None, answers: list[str]) -> str:
    """The metric that the files leave no doubt about."""
    cells = [] if sample is None else sample.text(answers[0]).iloc[:1000].unique().tolist()
    fractions = any((number_in(cell) or 0) % 1 for cell in cells)
    if len(answers) > len(names):
        return "logloss"
    if _is_quantity(train, names, fractions):
        return "rmse"
    classes = find_classes(train, names)
    known = set(map(meaning, classes))
    worded = any(number_in(label) is None for label in classes)
    if cells and len(classes) > 2 and meaning(cells[0]) not in known and len(guesses := cells[0].split()) > 1:
        return f"map@{len(guesses)}"
    if len(classes) == 2 and fractions:
        return "auc"
    if cells and worded and known >= set(map(meaning, cells)):
        return "accuracy"
    usual = "auc, logloss, accuracy or f1" if len(classes) <= 2 else "accuracy, macro_f1, qwk or rmse"
    raise InputError(
        f"The files do not show how {listed(names)} is scored, and that decides what to submit. "
        f"Give the metric on the competition's page with --metric, for example {usual}."
    )


def _is_quantity(train: RawTable, names: list[str], sample_has_fractions: bool) -> bool:
    for name in names:
        values = train.values(name)
        distinct = values.dropna().unique()
        if values.dtype.kind == "f" and len(distinct) > 2:
            many = len(distinct) > min(MAX_CLASSES, max(FEW_VALUES, len(train) / 10))
            if many or sample_has_fractions or (len(distinct) > FEW_VALUES and (distinct % 1).any()):
                return True
    return False


def settle_target(train: RawTable, names: list[str], metric: Metric, answers: list[str]) -> Target:
    several = len(names) > 1
    place = f"{train.name}, column {listed(names)}"
    quantity = Task.MULTITARGET if several else Task.REGRESSION
    if several and not {Task.MULTILABEL, quantity} & set(metric.tasks):
        raise InputError(f"{place}: {metric.name} cannot score {len(names)} target columns. Choose another --metric.")
    if quantity in metric.tasks:
        return Target(quantity, tuple(names))

    classes = find_classes(train, names)
    if len(classes) < 2:
        raise _constant(train, names[0], classes[0] if classes else None)
    if len(classes) > FEW_VALUES and any((number_in(label) or 0) % 1 for label in classes):
        raise InputError(
            f"{place}: values such as {listed(classes, 3)} are a quantity, but {metric.name} scores classes. "
            "Give a metric such as --metric rmse, or another column with --target."
        )
    if several and len(classes) > 2:
        raise InputError(
            f"{place}: several targets must each hold the same two labels, but these hold {listed(classes)}. "
            "Mend the labels, or for quantities give a metric such as --metric rmse."
        )
    fitting = [Task.MULTILABEL] if several else [Task.BINARY] * (len(classes) == 2) + [Task.MULTICLASS, Task.ORDINAL]
    task = next((task for task in fitting if task in metric.tasks), fitting[0])
    try:
        require_task(metric, task)
    except InputError as fault:
        raise InputError(f"{place}: {len(classes)} classes ({listed(classes)}). {fault}") from None
    if task == Task.BINARY and len(answers) == 1 and _names_class(answers[0], names[0], *classes):
        classes = classes[::-1]
    if task == Task.ORDINAL:
        levels = ordinal_levels(classes, place)
        return Target(task, tuple(names), tuple(levels), tuple(levels.values()))
    return Target(task, tuple(names), classes)


def _names_class(answer: str, target: str, label: str, other: str) -> bool:
    """Whether the sample's one column, such as is_fraud or Status_D, asks for the chance of this label."""
    asked = set(words_of(answer)) - set(words_of(target))
    named, rival = (bool(words_of(each)) and set(words_of(each)) <= asked for each in (label, other))
    return named and not rival


def encode_target(sheet: RawTable, target: Target, metric: Metric) -> np.ndarray:
    """`y`, with NaN where a row has no target."""
    if target.classes:
        return np.column_stack([encode_labels(sheet, name, target) for name in target.names])
    purpose = f"For classes, give a metric such as --metric accuracy in place of {metric.name}."
    y = np.column_stack([sheet.numbers(name, purpose) for name in target.names])
    if metric.transform == LOG1P and (y < 0).any():
        row, column = np.argwhere(y < 0)[0]
        raise InputError(
            f"{sheet.place(row, target.names[column])}: {y[row, column]:g} is negative, and {metric.name} takes the "
            "target's logarithm. Mend the value or leave it blank, or give --metric rmse."
        )
    return y


def is_labelled(y: np.ndarray) -> np.ndarray:
    return ~np.isnan(y).any(axis=1)


def check_varies(train: RawTable, target: Target, y: np.ndarray) -> None:
    """`y` holds only the rows that are kept."""
    for name, values in zip(target.names, y.T, strict=True):
        if not len(values):
            raise _constant(train, name, None)
        if values.min() == values.max():
            value = target.classes[int(values[0])] if target.is_classification else f"{values[0]:g}"
            raise _constant(train, name, value)


def _constant(train: RawTable, name: str, value: str | None) -> InputError:
    fault = "no row has a target" if value is None else f"the target is constant, {value!r} in every row"
    return InputError(
        f"{train.name}, column {name!r}: {fault}, so there is nothing to learn. "
        "Check that the file is whole, or name another column with --target."
    )
