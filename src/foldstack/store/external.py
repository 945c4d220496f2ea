"""Predictions as others save them: under other column names, or as labels or logits."""

import re
from contextlib import suppress

import numpy as np

from foldstack.competition.competition import Competition
from foldstack.competition.labels import encode_labels
from foldstack.core.errors import InputError, listed
from foldstack.io.raw_table import RawTable
from foldstack.io.text import find_name
from foldstack.metrics.losses import LOG1P
from foldstack.metrics.target import Target, Task

ROUNDING = 1e-3


def read_outputs(
    competition: Competition, sheet: RawTable, columns: list[str], train_rows: np.ndarray | None
) -> np.ndarray:
    """A column per output, in the file's row order. `train_rows` are the places of train's rows in an oof file."""
    target = competition.target
    if train_rows is not None and len(columns) > len(target.names):
        columns = [name for name in columns if not _is_the_answer(competition, sheet, name, train_rows)]
    if target.task == Task.MULTICLASS and len(columns) == 1:
        labels = _labels(target, sheet, columns[0])
        if labels is None:
            raise InputError(f"{sheet.name} has the single column {columns[0]!r}, and it does not hold class labels.")
        return np.where(np.isnan(labels), np.nan, labels == np.arange(len(target.classes))[:, None]).T.astype("f4")
    values = np.empty((len(sheet), len(target.outputs)), dtype=np.float32)
    with np.errstate(over="ignore"):
        for place, name in enumerate(_output_columns(target, sheet, columns)):
            values[:, place] = _floats(sheet, name) if target.task == Task.MULTICLASS else _numbers(target, sheet, name)
    return values


def in_saved_form(competition: Competition, oof: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Probabilities, or values in the target's own units."""
    target = competition.target
    if not target.is_classification:
        if competition.metric.transform == LOG1P and _are_logs(competition.y, oof):
            raise InputError("its values look like logarithms. Save them in the target's own units.")
        return oof, test
    ranges = [(np.nanmin(part), np.nanmax(part)) for part in (oof, test)]
    within = [least >= -ROUNDING and most <= 1 + ROUNDING for least, most in ranges]
    if all(within):
        oof, test = oof.clip(0, 1), test.clip(0, 1)
    # A regression on 0 and 1 strays a little outside them, and ranks or percentages are never negative.
    elif np.min(ranges) < -0.5 and not any(within):
        oof, test = (_from_logits(target, part) for part in (oof, test))
    else:
        spans = " and ".join(f"from {least:.3g} to {most:.3g}" for least, most in ranges)
        raise InputError(f"oof and test run {spans}, which is not clearly probabilities or logits.")
    if target.task == Task.MULTICLASS:
        oof, test = ((part + 1e-30) / (part + 1e-30).sum(axis=1, keepdims=True) for part in (oof, test))
    return oof, test


def _from_logits(target: Target, logits: np.ndarray) -> np.ndarray:
    if target.task == Task.MULTICLASS:
        return np.exp(logits - logits.max(axis=1, keepdims=True))
    return 1 / (1 + np.exp(np.minimum(-logits, 60)))


def _are_logs(y: np.ndarray, oof: np.ndarray) -> bool:
    return bool(np.nanmean(np.abs(oof - LOG1P.forward(y))) < np.nanmean(np.abs(oof - y)) / 4)


def _output_columns(target: Target, sheet: RawTable, columns: list[str]) -> list[str]:
    if set(target.outputs) <= set(columns):
        return list(target.outputs)
    if len(columns) == len(target.outputs) == 1:
        return columns
    found = [_column_for(output, columns) for output in target.outputs]
    if target.task == Task.BINARY and found == [None]:
        found = [_column_for(target.classes[1], columns)]
    named = [name for name in dict.fromkeys(found) if name is not None]
    if len(named) < len(target.outputs):
        raise InputError(f"{sheet.name} has the columns {listed(columns)}, but needs {listed(target.outputs)}.")
    return named


def _column_for(output: str, columns: list[str]) -> str | None:
    """Its own name, or the only one that ends in it, as `Status_CL` and `prob 2` do."""
    ending = [name for name in columns if re.search(rf"[\W_]{re.escape(output)}$", name, re.IGNORECASE)]
    return find_name(output, columns) or (ending[0] if len(ending) == 1 else None)


def _numbers(target: Target, sheet: RawTable, column: str) -> np.ndarray:
    cells = sheet.frame[column]
    # Probabilities that happen to be all 0 or 1 must not be read as labels: 1 may name the negative class.
    are_chances = target.is_classification and cells.dtype.kind == "f" and cells.min() >= 0 and cells.max() <= 1
    labels = None if are_chances else _labels(target, sheet, column)
    return _floats(sheet, column) if labels is None else labels


def _floats(sheet: RawTable, column: str) -> np.ndarray:
    cells = sheet.frame[column]
    return cells.to_numpy() if cells.dtype.kind == "f" else sheet.numbers(column, "")


def _labels(target: Target, sheet: RawTable, column: str) -> np.ndarray | None:
    """None unless every cell is a class or blank. A glance rules out a column of scores."""
    if target.classes and sheet.frame[column].iloc[:500].nunique() <= 4 * len(target.classes):
        with suppress(InputError):
            return encode_labels(sheet, column, target)
    return None


def _is_the_answer(competition: Competition, sheet: RawTable, column: str, train_rows: np.ndarray) -> bool:
    """Many oof files carry the true target beside the prediction."""
    target, present = competition.target, train_rows >= 0
    if (name := find_name(column, target.names)) is None:
        return False
    truth = competition.y[present, target.names.index(name)]
    return np.allclose(_numbers(target, sheet, column)[train_rows[present]], truth, rtol=1e-6, atol=0)
