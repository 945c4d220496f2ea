"""From the input files and the settings to a Competition. Every check on the input happens here, before training."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from foldstack.competition.column_roles import assign_roles
from foldstack.competition.competition import Competition, values_digest
from foldstack.competition.sample import shape_of
from foldstack.competition.settings import Settings
from foldstack.competition.targets import check_varies, encode_target, is_labelled, obvious_metric, settle_target
from foldstack.competition.training_rows import read_extra, row_weights
from foldstack.core.errors import listed
from foldstack.core.files import digest
from foldstack.core.folder import Folder
from foldstack.io.discovery import find_inputs, find_source
from foldstack.io.raw_table import RawTable
from foldstack.io.schema import infer_and_convert
from foldstack.metrics.builtin import built_in, find_metric


def infer_competition(folder: Folder, settings: Settings, stamp: str) -> Competition:
    inputs = find_inputs(folder, settings.train, settings.test, settings.sample)
    metric = find_metric(settings.metric, folder) if settings.metric else None
    train = RawTable.read(inputs.train)
    test = RawTable.read(inputs.test).match_columns(train.columns)
    sample = RawTable.read(inputs.sample) if inputs.sample else None
    roles = assign_roles(train, test, sample, settings)
    identity = roles.identity

    metric = metric or built_in(obvious_metric(train, roles.targets, sample, roles.answers))
    target = settle_target(train, roles.targets, metric, roles.answers)
    y = encode_target(train, target, metric)
    kept = is_labelled(y)
    check_varies(train, target, y[kept])
    shape = shape_of(sample, roles.answers, identity, target, metric)

    files = [(train.name, train.frame), (test.name, test.frame)]
    schema, (features, test_features) = infer_and_convert(files, roles.features)
    extra, extra_y = None, None
    if settings.extra:
        extra, extra_y = read_extra(find_source(folder, settings.extra), schema, target, metric)

    def split_column(name: str | None, key: str) -> pd.Series | None:
        if name is None:
            return None
        column = train.require(name, key)
        return _rows(features[column] if column in features else train.values(column), kept)

    weights = row_weights(folder, settings.weight, train, features, kept) if settings.weight else None
    group, time = split_column(settings.group, "group"), split_column(settings.time, "time")
    features, train_ids, y = _rows(features, kept), _rows(identity.train_ids, kept), y[kept]
    metric.check(target, y, weights)
    content = [
        values_digest(part)
        for part in (features, test_features, train_ids, identity.test_ids, y, weights, extra, extra_y)
    ]
    return Competition(
        folder=folder,
        settings=settings,
        metric=metric,
        target=target,
        id_column=identity.column,
        id_spec=identity.id_spec,
        train_ids=pd.Index(train_ids, name=identity.column),
        test_ids=pd.Index(identity.test_ids, name=identity.column),
        schema=schema,
        train=features,
        test=test_features,
        y=y,
        weights=weights,
        extra=extra,
        extra_y=extra_y,
        group=group,
        time=time,
        sample=shape,
        stamp=stamp,
        notes=tuple(_notes(roles.unused, int((~kept).sum()), len(test) - len(shape.rows))),
        key=digest(
            content,
            identity.column,
            [target.names, target.task, target.classes],
            [metric.loss, metric.transform.name],
            settings.extra and settings.extra_weight,
        ),
    )


def _rows(table: Any, kept: np.ndarray) -> Any:
    return table if kept.all() else table[kept].reset_index(drop=True)


def _notes(unused: list[str], unlabelled: int, unasked: int) -> Iterator[str]:
    if unused:
        yield f"Only in train, so never a feature: {listed(unused)}."
    if unlabelled:
        yield f"Left out {unlabelled:,} train rows without a target."
    if unasked:
        yield f"The sample does not ask for {unasked:,} of the test rows."
