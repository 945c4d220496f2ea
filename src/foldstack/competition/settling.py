"""From the input files and the settings to a Competition. Every check on the input happens here, before training."""

import hashlib
import re
from difflib import get_close_matches
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.competition.competition import Competition
from foldstack.competition.ids import Identity, identify
from foldstack.competition.sample import answer_columns, key_columns, shape_of, target_names
from foldstack.competition.settings import Settings
from foldstack.competition.sheet import MISSING_WORDS, NUMERAL, Sheet, flags, listed, loose
from foldstack.competition.targets import check_varies, encode_target, obvious_metric, settle_target
from foldstack.core.errors import InputError, suggestion
from foldstack.core.files import digest
from foldstack.core.folder import Folder
from foldstack.core.scripts import release_own_modules, working_in
from foldstack.reading.inputs import Source, find_inputs, find_source
from foldstack.reading.schema import infer_and_convert
from foldstack.scoring.metrics import Metric, find_metric
from foldstack.scoring.target import Target

ROWS_TO_TRUST_A_BLANK = 20  # in a shorter test file, a column may be blank by chance


def settle(folder: Folder, settings: Settings, stamp: str) -> Competition:
    inputs = find_inputs(folder, settings.train, settings.test, settings.sample)
    metric = find_metric(settings.metric, folder) if settings.metric else None
    train = Sheet.read(inputs.train)
    test = Sheet.read(inputs.test).spelled_like(train.columns)
    sample = Sheet.read(inputs.sample) if inputs.sample else None
    test = _without_blank_columns(test, train, sample)

    names = [train.need(name, "target") for name in settings.target]
    keys = key_columns(sample, train, test, settings.id, names) if sample else []
    answers = answer_columns(sample, test, keys) if sample else []
    identity = identify(train, test, sample, keys, settings.id)
    in_settings = [train.find(name) for name in (settings.weight, settings.group, settings.time) if name]
    explained = {*test.columns, identity.own_column, *in_settings}
    train_only = [name for name in train.columns if name not in explained]
    names = names or target_names(sample, answers, train, train_only)
    if identity.own_column in names:
        raise InputError(f"{identity.own_column!r} cannot be both the id and a target. Correct --id or --target.")

    metric = metric or find_metric(obvious_metric(train, names, sample, answers), folder)
    target = settle_target(train, names, metric, answers)
    y = encode_target(train, target, metric)
    kept = ~np.isnan(y).any(axis=1)
    check_varies(train, target, y[kept])
    shape = shape_of(sample, answers, identity, target, metric)

    train_only = [name for name in train_only if name not in names]
    columns = _feature_columns(train, test, names, train_only, identity)
    schema, (features, test_features) = infer_and_convert({train.name: train.frame, test.name: test.frame}, columns)
    extra, extra_y = None, None
    if settings.extra:
        sheet, extra_y = _read_extra(find_source(folder, settings.extra), columns, target, metric)
        extra = schema.convert(sheet.frame, sheet.name)

    def split_column(name: str | None, key: str) -> pd.Series | None:
        if name is None:
            return None
        column = train.need(name, key)
        return _rows(features[column] if column in columns else train.typed(column)[1], kept)

    weights = _weights(folder, settings.weight, train, features, kept) if settings.weight else None
    group, time = split_column(settings.group, "group"), split_column(settings.time, "time")
    features, train_ids, y = _rows(features, kept), _rows(identity.train_ids, kept), y[kept]
    metric.check(target, y, weights)
    content = [
        _content(part) for part in (features, test_features, train_ids, identity.test_ids, y, weights, extra, extra_y)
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


def _without_blank_columns(test: Sheet, train: Sheet, sample: Sheet | None) -> Sheet:
    """A column that test leaves wholly blank, as it often does the target, is one that only train has."""
    blank = [name for name in test.columns if name in train.frame.columns and test.is_blank(name)]
    return test.without(
        [name for name in blank if (sample and sample.find(name)) or _surely_withheld(name, train, test)]
    )


def _surely_withheld(name: str, train: Sheet, test: Sheet) -> bool:
    blank_share = flags(train.text(name).str.lower().isin(MISSING_WORDS)).mean()
    return bool(len(test) >= ROWS_TO_TRUST_A_BLANK and blank_share < 0.5)


def _feature_columns(
    train: Sheet, test: Sheet, names: list[str], train_only: list[str], identity: Identity
) -> list[str]:
    in_train, in_test = set(train.columns), set(test.columns)
    test_only = {loose(name): name for name in test.columns if name not in in_train and name != identity.own_column}
    for name in train_only:
        for close in get_close_matches(loose(name), test_only, n=1, cutoff=0.66):
            raise InputError(
                f"{test.name} lacks the feature {name!r} of {train.name}, and has {test_only[close]!r} instead. "
                "Give the column one name in both headers, or delete it if the two are not the same."
            )
    columns = [name for name in train.columns if name in in_test and name not in names]
    if (own := identity.own_column) in columns and flags(train.text(own).iloc[:10_000].str.fullmatch(NUMERAL)).all():
        columns.remove(own)  # its order can give the target away
    if not columns:
        lacking = f"It lacks {listed(train_only)}. " if train_only else ""
        raise InputError(
            f"{test.name} shares no feature column with {train.name}. {lacking}"
            "Check that both have their whole header, and are from one competition."
        )
    return columns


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


def _weights(folder: Folder, weight: str, train: Sheet, features: pd.DataFrame, kept: np.ndarray) -> np.ndarray:
    if train.find(weight) or not re.fullmatch(r"[\w.]+:\w+", weight):
        source = train.need(weight, "weight")
        weights = train.numbers(source, "Mend the cell, or name another column with --weight.")
    else:
        others = [name for name in train.columns if name not in features.columns]
        whole = pd.concat([features, *infer_and_convert({train.name: train.frame}, others)[1]], axis=1)
        source, weights = weight, _call_weight_function(folder, weight, whole[train.columns])
    if (wrong := kept & ~(np.isfinite(weights) & (weights >= 0))).any():
        row = int(wrong.argmax())
        raise InputError(f"{train.place(row, source)}: the weight is {weights[row]:g}. Make it a number, 0 or more.")
    if not weights[kept].any():
        raise InputError(f"{train.name}, column {source!r}: every weight is 0. Name another column with --weight.")
    return weights[kept]


def _call_weight_function(folder: Folder, weight: str, train: pd.DataFrame) -> np.ndarray:
    module, name = weight.split(":")
    path = folder.src / f"{module.replace('.', '/')}.py"
    if not path.is_file():
        raise InputError(f"weight is {weight!r}, but there is no {path}. Write it, or correct the setting.")
    try:
        with working_in(folder):
            variables = vars(import_module(module))
            if name not in variables:
                raise InputError(f"{path.name} has no function {name!r}.{suggestion(name, variables)} Correct weight.")
            weights = np.asarray(variables[name](train), dtype=np.float64)
    finally:
        release_own_modules(folder)
    if weights.shape != (len(train),):
        raise InputError(f"{weight} gave the shape {weights.shape}. Return one weight for each of {len(train)} rows.")
    return weights


def _notes(train_only: list[str], unlabelled: int, unasked: int) -> tuple[str, ...]:
    notes = {
        f"Only in train, so never a feature: {listed(train_only)}.": train_only,
        f"Left out {unlabelled:,} train rows without a target.": unlabelled,
        f"The sample does not ask for {unasked:,} of the test rows.": unasked,
    }
    return tuple(note for note, applies in notes.items() if applies)


def _content(part: pd.DataFrame | pd.Series | np.ndarray | None) -> object:
    """A digest of the values, so that saving the same data in another form keeps every result."""
    if part is None:
        return None
    if isinstance(part, pd.DataFrame):
        return [(name, _content(part[name])) for name in part.columns]
    if isinstance(part.dtype, np.dtype):
        return hashlib.sha256(np.ascontiguousarray(part).view(np.uint8).data).hexdigest()
    cells = pa.table({"cells": part})["cells"].cast(pa.large_string()).fill_null("").combine_chunks()
    lengths = np.asarray(pc.binary_length(cells))
    start = int(np.frombuffer(cells.buffers()[1], np.int64)[cells.offset])
    return _content(lengths), hashlib.sha256(
        (cells.buffers()[2] or b"")[start : start + int(lengths.sum())]
    ).hexdigest()
