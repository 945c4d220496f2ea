"""External predictions as others save them: as bare arrays, under other column names, or as labels or logits."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foldstack.competition.competition import Competition
from foldstack.competition.labels import encode_labels
from foldstack.core.errors import InputError, listed
from foldstack.io.raw_table import RawTable
from foldstack.io.text import find_name
from foldstack.metrics.losses import LOG1P
from foldstack.metrics.target import Target, Task

ROUNDING = 1e-3  # how far a file's number may be off: absolutely for a probability, else of the target's spread
LOGITS_REACH = -0.5  # a regression on 0 and 1 strays less far, and ranks or percentages are never negative
MAX_LOGIT = 60  # exp() of it is finite in float32
ROWS_TO_RECOGNISE_LABELS = 500
SPELLINGS_PER_CLASS = 4  # with more distinct values than this, a column holds scores
LOG_ERROR_RATIO = 4  # predictions this many times closer to log(y) than to y are logarithms


def prediction_dtype(target: Target) -> type[np.floating]:
    """float32 is enough for probabilities, but would round a target such as a timestamp to minutes."""
    return np.float32 if target.is_classification else np.float64


def with_ids(competition: Competition, name: str, given: Any, ids: pd.Index) -> pd.DataFrame:
    """A table with the id column. Without one, the rows are taken to be in the order of `ids`.

    Args:
        competition: Gives the id column and the outputs.
        name: What an error calls it.
        given: A table or an array. Unnamed columns are in the order of the outputs, or of the two classes.
        ids: Those of train or of test.
    """
    id_column, target = competition.id_column, competition.target
    is_named = isinstance(given, pd.DataFrame) and not isinstance(given.columns, pd.RangeIndex)
    if np.ndim(given) not in (1, 2):
        raise InputError(f"{name} has the shape {np.shape(given)}, not (rows,) or (rows, outputs).")
    table = pd.DataFrame(given).rename(columns=str)
    table = table.reset_index(drop=table.index.name != id_column)
    if id_column in table:
        return table
    if len(table) != len(ids):
        raise InputError(
            f"{name} has {len(table):,} rows, not {len(ids):,}. Give a table with an {id_column!r} column."
        )
    if not is_named and table.shape[1] == len(target.outputs):
        table.columns = list(target.outputs)
    elif not is_named and table.shape[1] == len(target.classes):
        table.columns = list(target.classes)
    elif not is_named and table.shape[1] > 1:
        raise InputError(f"{name} has {table.shape[1]} columns, but needs {listed(target.outputs)}.")
    table.insert(0, id_column, ids.array)
    return table


def read_npy(competition: Competition, path: Path, ids: pd.Index) -> RawTable:
    try:
        array = np.load(path, allow_pickle=False)
    except (ValueError, EOFError):
        array = None
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiubU":
        raise InputError(f"{path.name} is damaged, or is not an array of numbers or text. Save it with numpy.save.")
    if array.dtype.kind == "f":
        array = array.astype(np.float64)  # from float16, which pandas handles poorly
    return RawTable(path.name, with_ids(competition, path.name, array, ids))


def read_outputs(
    competition: Competition, table: RawTable, columns: list[str], train_rows: np.ndarray | None
) -> np.ndarray:
    """A column per output, in the file's row order.

    Args:
        competition: Gives the outputs.
        table: The file.
        columns: Those that may hold predictions.
        train_rows: In an oof file, the position of each of train's rows, or -1.
    """
    target = competition.target
    if train_rows is not None and len(columns) > len(target.names):
        columns = [name for name in columns if not _is_true_target(competition, table, name, train_rows)]
    is_multiclass = target.task is Task.MULTICLASS
    if is_multiclass and len(columns) == 1:
        return _one_hot_labels(target, table, columns[0])
    values = np.empty((len(table), len(target.outputs)), dtype=prediction_dtype(target))
    with np.errstate(over="ignore"):
        for position, name in enumerate(_output_columns(target, table, columns)):
            values[:, position] = _numbers(table, name) if is_multiclass else _labels_or_numbers(target, table, name)
    return values


def in_saved_form(competition: Competition, oof: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Probabilities, or values in the target's own units."""
    target = competition.target
    if not target.is_classification:
        if competition.metric.transform == LOG1P and _are_logarithms(competition.y, oof):
            raise InputError("its values look like logarithms. Save them in the target's own units.")
        return oof, test
    oof, test = as_probabilities(target, oof, test)
    return oof, test


def as_probabilities(target: Target, *parts: np.ndarray) -> list[np.ndarray]:
    """The parts are one model's, so either all hold probabilities or all hold logits."""
    ranges = [(np.nanmin(part), np.nanmax(part)) for part in parts]
    are_probabilities = [low >= -ROUNDING and high <= 1 + ROUNDING for low, high in ranges]
    if all(are_probabilities):
        return [_normalised(target, part.clip(0, 1)) for part in parts]
    if np.min(ranges) < LOGITS_REACH and not any(are_probabilities):
        return [_from_logits(target, part) for part in parts]
    spans = " and ".join(f"from {low:.3g} to {high:.3g}" for low, high in ranges)
    raise InputError(f"its values run {spans}, which is not clearly probabilities or logits.")


def _normalised(target: Target, probabilities: np.ndarray) -> np.ndarray:
    if target.task is not Task.MULTICLASS:
        return probabilities
    positive = probabilities + 1e-30  # a row of zeros becomes uniform
    return positive / positive.sum(axis=1, keepdims=True)


def _from_logits(target: Target, logits: np.ndarray) -> np.ndarray:
    if target.task is Task.MULTICLASS:
        return _normalised(target, np.exp(logits - logits.max(axis=1, keepdims=True)))
    return 1 / (1 + np.exp(np.minimum(-logits, MAX_LOGIT)))


def _are_logarithms(y: np.ndarray, oof: np.ndarray) -> bool:
    error_as_logarithms = np.nanmean(np.abs(oof - LOG1P.forward(y)))
    return bool(LOG_ERROR_RATIO * error_as_logarithms < np.nanmean(np.abs(oof - y)))


def _output_columns(target: Target, table: RawTable, columns: list[str]) -> list[str]:
    if set(target.outputs) <= set(columns):
        return list(target.outputs)
    if len(columns) == len(target.outputs) == 1:
        return columns
    matches = [_column_for(output, columns) for output in target.outputs]
    if target.task is Task.BINARY and matches == [None]:
        matches = [_column_for(target.classes[1], columns)]
    found = [name for name in dict.fromkeys(matches) if name is not None]
    if len(found) < len(target.outputs):
        raise InputError(f"{table.name} has the columns {listed(columns)}, but needs {listed(target.outputs)}.")
    return found


def _column_for(output: str, columns: list[str]) -> str | None:
    """Its own name, or the only one that ends in it, as `Status_CL` and `prob 2` do."""
    if name := find_name(output, columns):
        return name
    ending_in_it = [name for name in columns if re.search(rf"[\W_]{re.escape(output)}$", name, re.IGNORECASE)]
    return ending_in_it[0] if len(ending_in_it) == 1 else None


def _one_hot_labels(target: Target, table: RawTable, column: str) -> np.ndarray:
    labels = _labels(target, table, column)
    if labels is None:
        raise InputError(f"{table.name} has the single column {column!r}, and it does not hold class labels.")
    one_hot = (labels[:, None] == np.arange(len(target.classes))).astype(np.float32)
    one_hot[np.isnan(labels)] = np.nan
    return one_hot


def _labels_or_numbers(target: Target, table: RawTable, column: str) -> np.ndarray:
    cells = table.frame[column]
    # Probabilities that happen to be all 0 or 1 must not be read as labels: 1 may name the negative class.
    if target.is_classification and cells.dtype.kind == "f" and cells.min() >= 0 and cells.max() <= 1:
        return _numbers(table, column)
    labels = _labels(target, table, column)
    return _numbers(table, column) if labels is None else labels


def _numbers(table: RawTable, column: str) -> np.ndarray:
    cells = table.frame[column]
    return cells.to_numpy() if cells.dtype.kind == "f" else table.numbers(column, "")


def _labels(target: Target, table: RawTable, column: str) -> np.ndarray | None:
    """None unless every cell is a class or blank."""
    if not target.classes:
        return None
    n_distinct = table.frame[column].iloc[:ROWS_TO_RECOGNISE_LABELS].nunique()
    if n_distinct <= SPELLINGS_PER_CLASS * len(target.classes):
        with suppress(InputError):
            return encode_labels(table, column, target)
    return None


def _is_true_target(competition: Competition, table: RawTable, column: str, train_rows: np.ndarray) -> bool:
    """Many oof files carry the true target beside the prediction."""
    target, is_present = competition.target, train_rows >= 0
    name = find_name(column, target.names)
    if name is None:
        return False
    y = competition.y[is_present, target.names.index(name)]
    values = _labels_or_numbers(target, table, column)[train_rows[is_present]]
    is_known = ~np.isnan(y)
    values, y = values[is_known], y[is_known]
    is_rounded_to_float32 = values == y.astype(np.float32)
    return bool((is_rounded_to_float32 | (np.abs(values - y) <= ROUNDING * y.std())).all())
