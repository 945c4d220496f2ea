"""Format 1's fitted state. Each `read_` function gives format 2, converting the file first if it must.

They unpickle, so only `predict` and the inference export may call them. The features and the models are imported only
once something has to be converted.
"""

import pickle
import sysconfig
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow

from foldstack.core import serialization
from foldstack.core.files import write_bytes
from foldstack.core.serialization import stored_class
from foldstack.store.migration.old_fitting import fit_scaler, inner_folds
from foldstack.store.migration.unpickling import converted, new, unpickle
from foldstack.store.records import MODELS_DIRECTORY, RunRecord

SIZE_BYTES = 8
FEATURE_FUNCTION_FILE = f"{MODELS_DIRECTORY}/features.pack"  # what a script passed as `features=`


def read_stack(path: Path) -> bytes:
    """submissions/stack.bin, for `serialization.loads`."""

    def convert(old: Any) -> Any:
        old.postprocess = old.postprocess and serialization.dumps(old.postprocess)
        return converted(old)

    return _read_packed(path, convert)


def read_feature_function(path: Path, record: RunRecord) -> Any | None:
    """That of the result in `path`, or None if it does not load here. It has no other form than its pickle."""
    if record.versions.get("python") != sysconfig.get_python_version():  # its bytecode could crash this Python
        return None
    with suppress(Exception):
        content = _read_packed(path / FEATURE_FUNCTION_FILE, lambda function: function)
        return serialization.loads(content, allow_pickle=True)
    return None


def is_format_1(path: Path) -> bool:
    """Whether a file of fitted state has yet to be converted."""
    with path.open("rb") as file:
        return not serialization.is_serialized(file.read(SIZE_BYTES))


def read_fold_models(paths: list[Path], data: Any, generators: Any) -> list[bytes]:
    """The fold models of one result, given the `Dataset` and the custom generators that they were trained with."""
    shared: dict[str, Any] = {}

    def cached(key: str, compute: Callable[[], Any]) -> Any:
        if key not in shared:
            shared[key] = compute()
        return shared[key]

    return [_read_packed(path, lambda old: _fold_model(old, data, generators, cached)) for path in paths]


def read_dataset(path: Path) -> Any:
    """The `Dataset` in a file of oof/.features/."""
    import_module("foldstack.features.dataset")
    if not is_format_1(path):
        return serialization.load(path)
    # The arrays' bytes, then a pickle of the object's own pickle and the arrays' places, then that pickle's size.
    content = memoryview(bytearray(path.read_bytes()))
    size = int.from_bytes(content[-SIZE_BYTES:])
    try:
        skeleton, spans = pickle.loads(content[-SIZE_BYTES - size : -SIZE_BYTES])
        old = unpickle(skeleton, [content[start:stop] for start, stop in spans])
    except Exception as fault:  # unpickling can raise anything
        raise serialization.UnreadableError(f"it is damaged, or from other library versions ({fault!r})") from None
    data = _dataset(old)
    with suppress(OSError):
        serialization.dump(data, path)
    return data


def _read_packed(path: Path, convert: Callable[[Any], Any]) -> bytes:
    """In format 1: the size of a pickle, then its LZ4 frame."""
    content = path.read_bytes()
    if serialization.is_serialized(content):
        return content
    try:
        pickled = pyarrow.decompress(content[SIZE_BYTES:], int.from_bytes(content[:SIZE_BYTES]), "lz4")
    except (OSError, MemoryError, OverflowError, pyarrow.ArrowException):
        raise serialization.UnreadableError(f"{path.name} is damaged") from None
    content = serialization.dumps(convert(unpickle(pickled)))
    with suppress(OSError):  # in a read-only folder it is converted at each use
        write_bytes(path, content)
    return content


def _unchanged(count: int) -> list[Any]:
    """Format 1 cast every column to float32 as it was."""
    return [new("float32_range")] * count


def _dataset(old: Any) -> Any:
    from foldstack.features.extra_rows import ExtraRows

    numbers, categoricals = converted(old.featurizer.numbers), converted(old.featurizer.keys)
    texts = []
    for terms in old.featurizer.terms:
        ngrams = new("ngrams", terms.column, "word" if terms.of_words else "char", terms.sizes, terms.length)
        texts.append(new("tfidf", ngrams, terms.buckets, terms.rarity))
    counted = [index for index, column in enumerate(categoricals) if column.size > (32 if column.is_string else 200)]
    extractors = [*numbers, *(categorical.extractor for categorical in categoricals)]
    ranges = _unchanged(len(numbers)), _unchanged(old.columns.summaries.shape[1])
    parents = old.parents
    if parents is not None:
        scaler = converted(parents.scaler)
        parents = new("parent_predictions", parents.names, parents.values, scaler, _unchanged(len(parents.names)))
    same = ("key", "schema", "target", "folds", "seed", "y", "weights", "scaler", "known_count", "frame")
    return new(
        "dataset",
        **{name: converted(getattr(old, name)) for name in same},
        loss=old.metric.loss,
        transform=converted(old.metric.transform),
        extra=ExtraRows.unrelated(old.barred),
        parents=parents,
        columns=list(dict.fromkeys(extractor.column for extractor in extractors)),
        preprocessor=new("preprocessor", numbers, categoricals, texts, counted, old.featurizer.families, *ranges),
        base=converted(old.columns),
        piecewise=converted(old.ramps),
        numbers_with_missing=old.with_blanks,
        sparse_column_count=old.rare_count,
        test_rows=old.asked,
        numbered_names=True,
    )


def _fold_model(old: Any, data: Any, generators: Any, cached: Any) -> Any:
    """Format 1 kept only which features were selected, and fitted their parameters again at each prediction."""
    from foldstack.features.generators import interactions, neighbours, text_score
    from foldstack.features.generators.base import TrainingFold

    if not data.numbered_names:
        raise ValueError("the features that it was trained on are gone from oof/.features/")
    spec = new("fold_spec", *old.cut.arguments)
    fold = TrainingFold(data, spec, generators, cached)
    fold.inner_folds = inner_folds(data, fold.rows)
    fold.targets = [new("encoded_target", target.column, target.class_index) for target in fold.targets]
    blocks = []
    if old.selection is not None:
        formulas = [new("formula", *formula) for formula in old.selection.formulas]
        selection = interactions.Selection(old.selection.encoded, old.selection.counted, formulas)
        blocks.append(interactions.fit_selection(fold, selection))
    for generator in (text_score.GENERATOR, neighbours.GENERATOR):
        if generator.is_used(data, old.view):
            blocks.append(generator.fit_transform(fold))
    for generator in generators:
        names, values = generator.cross_fit(fold)
        blocks.append([(new("custom_features", generator.index, names, _unchanged(len(names))), values)])
    sample = fold.rows[:: max(1, len(fold.rows) // 10_000)]
    feature_steps = []
    for block in filter(None, blocks):
        values = np.hstack([columns[sample] for _, columns in block], dtype=np.float32)
        feature_steps.append(new("feature_steps", [step for step, _ in block], fit_scaler(values)))
    return new("fold_model", spec, old.view, tuple(feature_steps), [_target_model(head) for head in old.heads])


def _target_model(head: Any) -> Any:
    from foldstack.models.base import FitContext

    old, offset, scale = head.fitted, 0.0, 1.0
    if hasattr(old, "old_name") and hasattr(old, "spread") and not head.classes:
        offset, scale = old.centre, old.spread
    match getattr(old, "old_name", None):
        case "models.cat_boost._CatBoostFit":
            fitted = stored_class("catboost").of(old.booster, old.categories, old.classes)
            fitted = fitted.truncated(getattr(old, "rounds", 0))
        case "models.fine_tuning._TransformerFit":
            fitted = new("transformer", *old.reader.arguments, old.columns, old.weights, old.classes)
        case "models.wrappers._Deferred":
            fitted = old.model.fit(FitContext(old.train, n_classes=old.classes, seed=old.seed)).fitted
        case _:
            fitted = converted(old)
    return new("target_model", fitted, head.outputs, head.classes, head.seen, offset, scale)
