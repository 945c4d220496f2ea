"""From the input files and the settings to a Competition. Every check on the input happens here, before training."""

from typing import Any

import numpy as np
import pandas as pd

from foldstack.competition.column_roles import assign_roles
from foldstack.competition.competition import Competition, values_digest
from foldstack.competition.sample import submission_shape
from foldstack.competition.settings import Settings
from foldstack.competition.targets import (
    check_not_constant,
    encode_target,
    infer_metric_name,
    infer_target,
    is_labelled,
)
from foldstack.competition.training_rows import read_extra_rows, sample_weights
from foldstack.core.errors import listed
from foldstack.core.files import digest
from foldstack.core.folder import Folder
from foldstack.io.discovery import find_inputs, find_source
from foldstack.io.raw_table import RawTable
from foldstack.io.schema import infer_and_convert
from foldstack.metrics.builtin import built_in, find_metric


def infer_competition(folder: Folder, settings: Settings) -> Competition:
    inputs = find_inputs(folder, settings.train, settings.test, settings.sample)
    metric = find_metric(settings.metric, folder) if settings.metric else None
    train = RawTable.read(inputs.train)
    test = RawTable.read(inputs.test).match_columns(train.columns)
    sample = RawTable.read(inputs.sample) if inputs.sample else None
    roles = assign_roles(train, test, sample, settings)
    ids = roles.ids

    metric = metric or built_in(infer_metric_name(train, roles.targets, sample, roles.prediction_columns))
    target = infer_target(train, roles.targets, metric, roles.prediction_columns)
    y = encode_target(train, target, metric)
    labelled = is_labelled(y)
    y = y[labelled]
    check_not_constant(train, target, y)
    shape = submission_shape(sample, roles.prediction_columns, ids, target, metric)

    files = [(train.name, train.frame), (test.name, test.frame)]
    schema, (features, test_features) = infer_and_convert(files, roles.features)
    extra = read_extra_rows(find_source(folder, settings.extra), schema, target, metric) if settings.extra else None
    extra_features, extra_y = (extra.features, extra.y) if extra else (None, None)
    weights = sample_weights(folder, settings.weight, train, features, labelled) if settings.weight else None
    group = _fold_column(train, features, labelled, settings.group, "group")
    time = _fold_column(train, features, labelled, settings.time, "time")
    features, train_ids = _select_rows(features, labelled), _select_rows(ids.train, labelled)
    metric.check(target, y, weights)

    # Saved results are matched by this key, so the same input must give the same key in every release.
    content = (features, test_features, train_ids, ids.test, y, weights, extra_features, extra_y)
    key = digest(
        [values_digest(part) for part in content],
        ids.column,
        [target.names, target.task, target.classes],
        [metric.loss, metric.transform.name],
        settings.extra_weight if settings.extra else None,
    )
    return Competition(
        folder=folder,
        settings=settings,
        metric=metric,
        target=target,
        id_column=ids.column,
        id_spec=ids.spec,
        train_ids=pd.Index(train_ids, name=ids.column),
        test_ids=pd.Index(ids.test, name=ids.column),
        schema=schema,
        train=features,
        test=test_features,
        y=y,
        weights=weights,
        extra=extra_features,
        extra_y=extra_y,
        group=group,
        time=time,
        extra_group=extra.column_like(group) if extra else None,
        extra_time=extra.column_like(time) if extra else None,
        sample=shape,
        notes=_notes(roles.train_only, n_unlabelled=len(train) - len(y), n_not_asked=len(test) - len(shape.rows)),
        key=key,
    )


def _fold_column(
    train: RawTable, features: pd.DataFrame, labelled: np.ndarray, name: str | None, key: str
) -> pd.Series | None:
    """The column that the `group` or `time` setting names, typed, whether or not it is a feature."""
    if name is None:
        return None
    column = train.require(name, key)
    return _select_rows(features[column] if column in features else train.values(column), labelled)


def _select_rows(table: Any, mask: np.ndarray) -> Any:
    return table if mask.all() else table[mask].reset_index(drop=True)


def _notes(train_only: list[str], n_unlabelled: int, n_not_asked: int) -> tuple[str, ...]:
    notes = []
    if train_only:
        notes.append(f"Only in train, so never a feature: {listed(train_only)}.")
    if n_unlabelled:
        notes.append(f"Left out {n_unlabelled:,} train rows without a target.")
    if n_not_asked:
        notes.append(f"The sample does not ask for {n_not_asked:,} of the test rows.")
    return tuple(notes)
