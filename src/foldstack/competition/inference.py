"""From the input files and the settings to a Competition. Every check on the input happens here, before training."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from foldstack.competition.column_roles import ColumnRoles, assign_roles, no_features_error
from foldstack.competition.competition import Competition, values_digest
from foldstack.competition.input_tables import InputTables, read_input_tables
from foldstack.competition.sample import SampleSubmission, submission_shape
from foldstack.competition.settings import Settings
from foldstack.competition.side_tables import join_side_tables, with_joined_columns
from foldstack.competition.targets import (
    check_not_constant,
    encode_target,
    infer_metric_name,
    infer_target,
    is_labelled,
    with_positive_class,
)
from foldstack.competition.training_rows import sample_weights, with_extra_files
from foldstack.core.errors import InputError, listed
from foldstack.core.files import digest
from foldstack.core.folder import Folder
from foldstack.io.column_types import ColumnTypeError
from foldstack.io.raw_table import RawTable
from foldstack.io.schema import infer_and_convert
from foldstack.metrics.builtin import built_in, find_metric


def infer_competition(folder: Folder, settings: Settings) -> Competition:
    try:
        return _infer(folder, settings)
    except ColumnTypeError as error:
        entries = " or ".join(
            f'{{ {json.dumps(error.column, ensure_ascii=False)} = "{each}" }}' for each in error.choices
        )
        raise InputError(f"{error} Or set its type in competition.toml: types = {entries}.") from None


def _infer(folder: Folder, settings: Settings) -> Competition:
    metric = find_metric(settings.metric, folder) if settings.metric else None
    tables = read_input_tables(folder, settings)
    train, test, sample = tables.train, tables.test, tables.sample
    roles = assign_roles(train, test, sample, settings)
    ids, columns = roles.ids, roles.prediction_columns

    labels = tables.labels  # errors about a target should name the file that holds it
    if labels is None or not set(roles.targets) <= set(labels.columns):
        labels = train
    metric = metric or built_in(infer_metric_name(labels, roles.targets, sample, columns))
    target = infer_target(labels, roles.targets, metric)
    target = with_positive_class(target, labels, sample, columns, settings.positive)
    y = encode_target(labels, target, metric)
    labelled = is_labelled(y)
    check_not_constant(labels, target, y)
    shape = submission_shape(sample, columns, ids, target, metric, y, tables.code_page)
    y = y[labelled]

    files = [(train.name, train.frame), (test.name, test.frame)]
    schema, (features, test_features) = infer_and_convert(files, roles.features, train.types)
    sides = join_side_tables(folder, settings, tables, roles, features)
    features = with_joined_columns(features, sides.train)
    test_features = with_joined_columns(test_features, sides.test)
    if features.columns.empty:
        raise no_features_error(train, test, roles)
    weights = sample_weights(folder, settings.weight, train, features, labelled) if settings.weight else None
    group = _fold_column(train, features, labelled, settings.group, "group")
    time = _fold_column(train, features, labelled, settings.time, "time")
    features, train_ids = _select_rows(features, labelled), _select_rows(ids.train, labelled)
    metric.check(target, y, weights)
    metric, weights = metric.for_target(target, y), metric.row_weights(y, weights)

    competition = Competition(
        folder=folder,
        settings=settings,
        metric=metric,
        target=target,
        id_column=ids.column,
        id_spec=ids.spec,
        id_only_columns=ids.input_columns,
        train_ids=pd.Index(train_ids, name=ids.column),
        test_ids=pd.Index(ids.test, name=ids.column),
        schema=schema,
        train=features,
        test=test_features,
        y=y,
        weights=weights,
        extra_files=(),
        group=group,
        time=time,
        sample=shape,
        code_page=tables.code_page,
        joins=tuple(sides.joins),
        notes=(*_notes(tables, roles, shape, y, settings), *sides.notes),
        key="",
    )
    competition = with_extra_files(competition, settings.extra, settings.extra_weight)

    # Saved results are matched by this key, so the same input must give the same key in every release.
    content = (features, test_features, train_ids, ids.test, y, weights, competition.extra, competition.extra_y)
    key = digest(
        [values_digest(part) for part in content],
        ids.column,
        [target.names, target.task, target.classes],
        metric.training_key,
        settings.extra_weight if settings.extra else None,
    )
    return replace(competition, key=key)


def _fold_column(
    train: RawTable, features: pd.DataFrame, labelled: np.ndarray, name: str | None, key: str
) -> pd.Series | None:
    """The column that the `group` or `time` setting names, typed, whether or not it is a feature."""
    if name is None:
        return None
    column = name if name in features else train.require(name, key)
    return _select_rows(features[column] if column in features else train.values(column), labelled)


def _select_rows(table: Any, mask: np.ndarray) -> Any:
    return table if mask.all() else table[mask].reset_index(drop=True)


def _notes(
    tables: InputTables, roles: ColumnRoles, shape: SampleSubmission, y: np.ndarray, settings: Settings
) -> Iterator[str]:
    if tables.code_page and not settings.encoding:
        yield f"Text is read as {tables.code_page}; encoding in competition.toml changes it."
    if tables.labels is not None:
        yield f"The labels are from {tables.labels.name}."
    if roles.train_only:
        yield f"Only in train, so never a feature: {listed(roles.train_only)}."
    if roles.placeholders:
        values = listed(dict.fromkeys(roles.placeholders.values()))
        yield (
            f"Test holds only a placeholder ({values}), so never a feature: {listed(roles.placeholders)}; "
            "types in competition.toml keeps a column."
        )
    if n_unlabelled := len(tables.train) - len(y):
        yield f"Left out {n_unlabelled:,} train rows without a target."
    if n_incomplete := int(np.isnan(y).any(axis=1).sum()):
        yield f"{n_incomplete:,} train rows lack some of the targets, and count for the others."
    if n_not_asked := len(tables.test) - len(shape.rows):
        yield f"The sample does not ask for {n_not_asked:,} of the test rows."
    if shape.train_rows is not None:
        yield f"The sample also lists {len(shape.train_rows):,} train rows, which get their known targets."
    if not shape.has_header:
        yield "The sample has no header, so the submission has none."
