"""The features that see the target, fitted on one fold's training rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldstack.core.errors import InputError
from foldstack.features.base import as_matrix
from foldstack.features.dataset import Dataset, FoldSpec
from foldstack.features.scaling import Scaler, sample_of
from foldstack.features.selection import Selection, apply_formula, select
from foldstack.features.target_encoding import Teacher, cross_fit, encode_levels, encode_text, joint_codes
from foldstack.metrics.target import Task

JOINED = " & "  # between the names of the columns that a feature was made from
MAX_ANSWERS = 9
BLOCKS, TIME_BLOCKS = 8, 12  # with time, the first block has no past, so it should be small


@dataclass(frozen=True)
class FoldFeatures:
    """A row for every row of the dataset."""

    values: np.ndarray
    origins: list[str]
    scaler: Scaler
    selection: Selection | None = None


def encoded_features(data: Dataset, cut: FoldSpec, selection: Selection | None = None) -> FoldFeatures:
    """A kept model passes the selection that it was trained with."""
    teacher, keys, numbers = _teacher(data, cut), data.featurizer.keys, data.featurizer.numbers
    selection = selection or select(data.columns, keys, teacher, data.seed)
    columns, origins = [], []
    for members in dict.fromkeys(selection.encoded + selection.counted):
        codes = joint_codes(data.columns.keys, [key.size for key in keys], members)
        made = encode_levels(codes, teacher) if members in selection.encoded else []
        if members in selection.counted:
            counts = np.bincount(codes[: data.known_count], minlength=codes.max() + 1)
            made.append(counts.clip(1).astype(np.float32)[codes])
        columns += made
        origins += [JOINED.join(dict.fromkeys(keys[member].part.column for member in members))] * len(made)
    for formula in selection.formulas:
        columns.append(apply_formula(data.columns.numbers, formula))
        origins.append(JOINED.join((numbers[formula[0]].column, numbers[formula[2]].column)))
    if data.featurizer.terms:
        columns += list(encode_text(data.columns.text, teacher).T)
        origins += [
            JOINED.join(dict.fromkeys(terms.column for terms in data.featurizer.terms))
        ] * teacher.answers.shape[1]
    values = as_matrix(columns, len(data.columns.numbers))
    return FoldFeatures(values, origins, Scaler.fit(values[sample_of(teacher.rows)]), selection)


def own_target_features(data: Dataset, cut: FoldSpec) -> FoldFeatures:
    """The competitor's `add_target_features`, cross-fitted like the built-in encodings."""
    teacher, frame, function = _teacher(data, cut), data.frame, data.target_features
    assert frame is not None and function is not None
    y = pd.DataFrame(data.y, columns=list(data.target.names)).squeeze(axis="columns")
    names: list[str] = []

    def learn(known: np.ndarray, rows: np.ndarray) -> np.ndarray:
        fitted = teacher.rows[known]
        made = pd.DataFrame(function(frame.iloc[fitted], y.iloc[fitted], frame.iloc[rows]))
        if len(made) != len(rows) or any(kind.kind not in "biuf" for kind in made.dtypes):
            raise InputError("add_target_features must return only new numeric columns, with one row per row given.")
        names[:] = map(str, made.columns)
        return made.to_numpy(np.float32, na_value=np.nan)

    values = cross_fit(teacher, len(frame), learn)
    values[np.isinf(values)] = np.nan
    return FoldFeatures(values, names, Scaler.fit(values[sample_of(teacher.rows)]))


def _teacher(data: Dataset, cut: FoldSpec) -> Teacher:
    rows, in_time_order = data.split(cut)[0], data.folds.times is not None
    answers = data.metric.transform.forward(data.y[rows])
    if data.target.task is Task.MULTICLASS:
        commonest = np.argsort(-np.bincount(answers[:, 0].astype(int)), kind="stable")[:MAX_ANSWERS]
        answers = (answers == commonest).astype(np.float32)
    return Teacher(
        rows=rows,
        answers=answers[:, :MAX_ANSWERS],
        weights=np.ones(len(rows)) if (weights := data.weights_of(rows)) is None else weights,
        blocks=data.blocks(rows, TIME_BLOCKS if in_time_order else BLOCKS),
        in_time_order=in_time_order,
        of_classes=data.target.is_classification,
    )
