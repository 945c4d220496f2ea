"""From the input files and the settings to a Competition. Every check on the input happens here, before training."""

from typing import Any

import numpy as np
import pandas as pd

from foldstack.competition.columns import blanked_columns, check_none_missing, feature_columns
from foldstack.competition.competition import Competition
from foldstack.competition.content import content_digest
from foldstack.competition.ids import identify
from foldstack.competition.sample import answer_columns, key_columns, shape_of, target_names
from foldstack.competition.settings import Settings
from foldstack.competition.sheet import Sheet
from foldstack.competition.targets import check_varies, encode_target, obvious_metric, settle_target
from foldstack.competition.weights import row_weights
from foldstack.core.errors import InputError, listed, suggestion
from foldstack.core.files import digest
from foldstack.core.folder import Folder
from foldstack.reading.inputs import find_inputs, find_source
from foldstack.reading.schema import infer_and_convert
from foldstack.reading.sources import Source
from foldstack.scoring.metrics import Metric, find_metric
from foldstack.scoring.target import Target


def settle(folder: Folder, settings: Settings, stamp: str) -> Competition:
    inputs = find_inputs(folder, settings.train, settings.test, settings.sample)
    metric = find_metric(settings.metric, folder) if settings.metric else None
    train = Sheet.read(inputs.train)
    test = Sheet.read(inputs.test).spelled_like(train.columns)
    sample = Sheet.read(inputs.sample) if inputs.sample else None
    blanked = blanked_columns(train, test, sample)
    test = test.without(blanked)

    names = [train.need(name, "target") for name in settings.target]
    keys = key_columns(sample, train, test, settings.id, names) if sample else []
    answers = answer_columns(sample, test, keys) if sample else []
    identity = identify(train, test, sample, keys, settings.id)
    in_settings = [train.find(name) for name in (settings.weight, settings.group, settings.time) if name]
    explained = {*test.columns, *identity.own_columns, *in_settings}
    train_only = [name for name in train.columns if name not in explained]
    names = names or target_names(sample, answers, train, train_only)
    if both := set(identity.own_columns) & set(names):
        raise InputError(f"{listed(both)} cannot be both the id and a target. Correct --id or --target.")

    metric = metric or find_metric(obvious_metric(train, names, sample, answers), folder)
    target = settle_target(train, names, metric, answers)
    y = encode_target(train, target, metric)
    kept = ~np.isnan(y).any(axis=1)
    check_varies(train, target, y[kept])
    shape = shape_of(sample, answers, identity, target, metric)

    train_only = [name for name in train_only if name not in names]
    check_none_missing(train, test, [name for name in train_only if name not in blanked], identity.own_columns)
    columns = feature_columns(train, test, names, identity.own_columns)
    schema, (features, test_features) = infer_and_convert({train.name: train.frame, test.name: test.frame}, columns)
    extra, extra_y = None, None
    if settings.extra:
        sheet, extra_y = _read_extra(find_source(folder, settings.extra), columns, target, metric)
        extra = schema.convert(sheet.frame, sheet.name)

    def split_column(name: str | None, key: str) -> pd.Series | None:
        if name is None:
            return None
        column = train.need(name, key)
        return _rows(features[column] if column in columns else train.values(column), kept)

    weights = row_weights(folder, settings.weight, train, features, kept) if settings.weight else None
    group, time = split_column(settings.group, "group"), split_column(settings.time, "time")
    features, train_ids, y = _rows(features, kept), _rows(identity.train_ids, kept), y[kept]
    metric.check(target, y, weights)
    content = [
        content_digest(part)
        for part in (features, test_features, train_ids, identity.test_ids, y, weights, extra, extra_y)
    ]
    return Competition(
        folder=folder,
        settings=settings,
        metric=metric,
        target=target,
        id_column=identity.column,
        naming=identity.naming,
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
        notes=_notes(train_only, int((~kept).sum()), len(test) - len(shape.rows)),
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


def _read_extra(source: Source, columns: list[str], target: Target, metric: Metric) -> tuple[Sheet, np.ndarray]:
    sheet = Sheet.read(source).spelled_like([*columns, *target.names])
    for name in target.names:
        if name not in sheet.columns:
            raise InputError(
                f"{sheet.name}, the extra data, has no column {name!r}.{suggestion(name, sheet.columns)} "
                "Name its target as the training file does."
            )
    if not set(columns) & set(sheet.columns):
        raise InputError(
            f"{sheet.name}, the extra data, has none of the features {listed(columns)}. Rename its columns."
        )
    y = encode_target(sheet, target, metric)
    kept = ~np.isnan(y).any(axis=1)
    if not kept.any():
        raise InputError(f"{sheet.name}, the extra data, has no row with a target. Remove extra from competition.toml.")
    lacking = {
        name: pd.Series("", sheet.frame.index, "string[pyarrow]") for name in columns if name not in sheet.columns
    }
    return Sheet(sheet.name, _rows(sheet.frame.assign(**lacking), kept)), y[kept]


def _notes(train_only: list[str], unlabelled: int, unasked: int) -> tuple[str, ...]:
    notes = {
        f"Only in train, so never a feature: {listed(train_only)}.": train_only,
        f"Left out {unlabelled:,} train rows without a target.": unlabelled,
        f"The sample does not ask for {unasked:,} of the test rows.": unasked,
    }
    return tuple(note for note, applies in notes.items() if applies)
