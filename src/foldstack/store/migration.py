"""Reading what earlier releases stored. Nothing else in the library knows their formats.

Format 1 differs in two ways. Its JSON records describe their inputs in other terms; any command upgrades those as it
reads them, and unpickles nothing. Its fitted state is pickles of the library's classes, which only `predict` converts.
"""

import ast
import io
import pickle
import sysconfig
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from glob import escape
from importlib import import_module
from pathlib import Path
from typing import Any

from foldstack.competition.settings import read_settings
from foldstack.core.files import digest, file_digest, read_record_or_empty, write_bytes
from foldstack.core.fingerprint import GLOB, SCRIPT, Files, Fingerprint, file_path, files_now, present_digest
from foldstack.core.folder import NUMBERED, Folder, script_name
from foldstack.store.records import MODELS_DIRECTORY, PREDICTION_FILES, RECORD_FILE, RunRecord, Variant, model_key

OUTDATED = "outdated"  # stands for an input that is no longer what the record says, and so has no digest of today's
PARQUET_END = b"PAR1"


def upgrade_run_record(folder: Folder, path: Path, stored: dict[str, Any]) -> dict[str, Any]:
    """A result's run.json in the present format. It may be written back once the result proves to be current."""
    if "inputs" in stored:
        return stored
    variant = Variant(**stored["variant"])
    values = {
        "data": stored["data_key"],
        "folds": stored["folds_key"],
        "seed": _seed(folder, stored),
        "model": model_key(stored["family"], stored["parameters"], variant),
    }
    files = _source_files(folder, stored)
    for parent, identity in stored.get("parents", {}).items():
        files |= _parent_files(folder, parent, identity)
    outputs = {name: _parquet_checksum(path / name) for name in PREDICTION_FILES}
    outputs |= {f"{MODELS_DIRECTORY}/{number:03}.bin": "" for number in range(stored["kept_models"])}
    if stored["fingerprint"] == "prior":  # the target's mean, which stood in when no model finished
        files["the stand-in for a model"] = OUTDATED
    upgraded = {"inputs": {"values": values, "files": files}, "outputs": outputs, "base_name": _base_name(stored)}
    return {"features_key": ""} | stored | upgraded


def was_trained_here(folder: Folder, record: RunRecord) -> bool:
    """Format 1 kept no note of it. A result whose script is not here stays in the stack, as it did then."""
    is_format_1 = record.fingerprint != record.inputs.key
    scripts = [name for name in record.inputs.files if name.startswith(SCRIPT)]
    return is_format_1 and all(file_path(folder, name) for name in scripts)


def _seed(folder: Folder, stored: dict[str, Any]) -> str:
    """The seed was only one part of the old fingerprint, so the present one is tried in it."""
    seed = read_settings(folder).seed
    shared = stored["data_key"], stored["folds_key"], seed
    model = stored["family"], stored["parameters"], stored["variant"]
    matches = digest(shared, stored["sources"], None, model, stored.get("parents")) == stored["fingerprint"]
    return str(seed) if matches or not stored["script"] else OUTDATED


def _source_files(folder: Folder, stored: dict[str, Any]) -> Files:
    files: Files = {}
    for old_name, old_digest in stored["sources"].items():
        if old_name != "the script":
            name = old_name if old_name.startswith("input/") else f"src/{old_name}"
        elif NUMBERED.fullmatch(stored["script"]):
            name = SCRIPT + script_name(Path(stored["script"]))
        elif (folder.src / stored["script"]).exists():
            name = f"src/{stored['script']}"
        else:  # it lay outside src/, where no script is watched
            continue
        is_unchanged = _old_digest(folder, name) == old_digest
        files[name] = present_digest(folder, name) if is_unchanged else OUTDATED
    return files


def _old_digest(folder: Folder, name: str) -> str | None:
    path = file_path(folder, name)
    if path is None or not path.is_file():
        return None
    if name.startswith("input/"):
        return present_digest(folder, name)
    with suppress(SyntaxError):
        tree = ast.parse(path.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node) is not None:
                node.body = node.body[1:]
        return digest(ast.unparse(tree))
    return file_digest(path)


def _parent_files(folder: Folder, parent: str, old_identity: str | None) -> Files:
    path = folder.oof / parent
    if (path / RECORD_FILE).exists():
        identity = read_record_or_empty(path / RECORD_FILE).get("fingerprint")
    else:
        identity = digest([file_digest(file) for file in sorted(path.glob("*.*")) if file.is_file()])
    files = files_now(folder, (f"{GLOB}oof/{escape(parent)}/{part}.*" for part in ("oof", "test")))
    return files if identity == old_identity else dict.fromkeys(files, OUTDATED)


def _parquet_checksum(path: Path) -> str:
    """None was kept, so a file only has to end as Parquet does. An empty checksum is not compared."""
    with suppress(OSError), path.open("rb") as file:
        file.seek(-len(PARQUET_END), 2)
        if file.read() == PARQUET_END:
            return ""
    return OUTDATED


def _base_name(stored: dict[str, Any]) -> str:
    name: str = stored["name"]
    if not stored["derived"]:
        return name
    by_script = script_name(Path(stored["script"] or ""))
    return by_script if name.startswith(f"{by_script}-") else name.partition("-")[0]


def upgrade_plan(stored: dict[str, Any]) -> dict[str, Any]:
    """oof/plan.json named each model by its script. Its budget counts as spent on other fingerprints than today's."""
    for entry in stored.get("models", {}).values():
        if "script" in entry:
            entry["base_name"] = entry.pop("script")
    return stored


def format_1_fingerprint(folder: Folder, inputs: Fingerprint, family: str, parameters: dict[str, Any]) -> str:
    """What format 1 called a script with these inputs. Its studies are named after that."""
    sources = {}
    for name in inputs.files:
        if name.startswith((SCRIPT, "src/", "input/")):
            old_name = "the script" if name.startswith(SCRIPT) else name.removeprefix("src/")
            sources[old_name] = _old_digest(folder, name)
    shared = inputs.values["data"], inputs.values["folds"], int(inputs.values["seed"])
    return digest(shared, sources, None, (family, parameters, asdict(Variant())), {})


# Format 1's fitted state. Each `read_` function gives format 2, converting the file first if it must. They unpickle,
# so only `predict` and the inference export may call them.

SIZE_BYTES = 8
FEATURE_FUNCTION_FILE = f"{MODELS_DIRECTORY}/features.pack"  # what a script passed as `features=`
# Old classes that only lost their pickle: the kind that each is stored as, and its fields as "new=old" or "same".
RENAMED = {
    "reading.schema.Schema": ("schema", "types=kinds categories=spellings conventions is_integer=whole"),
    "scoring.target.Target": ("target", "task names classes levels"),
    "scoring.losses.Transform": ("target_transform", "name"),
    "competition.folds.Folds": ("folds", "labels kind column groups times key reason strata"),
    "features.parts.Part": ("column_values", "column"),
    "features.parts.CalendarPart": ("calendar_field", "column field"),
    "features.parts.Elapsed": ("elapsed_time", "column unit origin"),
    "features.parts.Piece": ("string_token", "column position as_number"),
    "features.parts.Length": ("text_length", "column"),
    "features.columns.Key": (
        "categorical",
        "extractor=part levels counts is_string=is_category overlaps_test=carries_over",
    ),
    "features.columns.Columns": ("base_features", "numbers summaries codes=keys tfidf=text"),
    "features.scaling.Scaler": ("scaler", "log_unit=unit mean std=spread"),
    "features.scaling.Ramps": ("piecewise_linear_encoder", "columns starts widths"),
    "training.heads.Constant": ("constant", "value"),
    "models.light_gbm._LightGBMFit": ("lightgbm", "text n_classes=classes is_plain_sum rounds"),
    "models.xg_boost._XGBoostFit": ("xgboost", "ubj=raw rounds"),
    "models.linear._LinearFit": ("linear", "path n_classes=classes"),
    "models.mlp._MLPFit": ("mlp", "sizes checkpoints=snapshots n_classes=classes"),
    "models.gaussian_process._ProcessFit": (
        "gaussian_process",
        "scales centres coefficients mean n_classes=classes sharpness",
    ),
    "models.wrappers.EstimatorFit": ("estimator", "estimator n_classes=classes"),
    "models.classic._SVMFit": ("svm", "estimator=machine n_classes=classes"),
    "models.classic._StagedFit": ("gradient_boosting", "estimator=booster n_classes=classes rounds"),
    "stacking.fitted.FittedStack": ("stack", "names needs scale blend passthrough decision postprocess"),
    "stacking.scales.Scale": ("stack_scale", "loss transform centre spread floors quantiles"),
    "stacking.losses.Squared": ("squared_loss", "noise"),
    "stacking.losses.Absolute": ("absolute_loss", "noise"),
    "stacking.losses.Logistic": ("logistic_loss", ""),
    "stacking.losses.Softmax": ("softmax_loss", ""),
    "stacking.linear.Linear": (
        "linear_blend",
        "shared_weights=shared calibration_weights=bends output_weights=own calibrated_models=bent "
        "leading_models=leaders",
    ),
    "stacking.means.Mean": ("mean_blend", "weights=usage"),
    "stacking.means.RankMean": ("rank_mean_blend", "weights=usage"),
    "stacking.booster.Boosted": ("boosted_blend", "base passthrough trees"),
    "stacking.passthrough.Passthrough": ("passthrough", "levels"),
    "scoring.decisions.Unchanged": ("no_rule", ""),
    "scoring.decisions.Thresholds": ("thresholds", "values"),
    "scoring.decisions.ClassWeights": ("class_weights", "values"),
    "scoring.decisions.CutPoints": ("cut_points", "values"),
    "scoring.decisions.TopK": ("top_k", "k"),
}
# What a pickle may refer to directly, as it is today: enums, and names that a competitor's own code may hold.
MOVED = {
    "reading.columns.Kind": "io.column_types.ColumnType",
    "reading.parsed.Convention": "io.conventions.Convention",
    "scoring.target.Task": "metrics.target.Task",
    "scoring.losses.Loss": "metrics.losses.Loss",
    "competition.folds.SplitKind": "folds.folds.SplitKind",
    "models.protocol.Model": "models.base.Model",
    "models.protocol.Fitted": "models.base.Fitted",
    "models.protocol.Batch": "models.base.LabelledRows",
    "models.links.chances": "models.base.probabilities",
    "models.wrappers.Function": "models.wrappers.Function",
}


def read_stack(path: Path) -> bytes:
    """submissions/stack.bin, for `serialization.loads`."""

    def convert(old: Any) -> Any:
        from foldstack.core import serialization

        old.postprocess = old.postprocess and serialization.dumps(old.postprocess)
        return _converted(old)

    return _read_packed(path, convert)


def read_feature_function(path: Path, record: RunRecord) -> Any | None:
    """That of the result in `path`, or None if it does not load here. It has no other form than its pickle."""
    from foldstack.core import serialization

    if record.versions.get("python") != sysconfig.get_python_version():  # its bytecode could crash this Python
        return None
    with suppress(Exception):
        content = _read_packed(path / FEATURE_FUNCTION_FILE, lambda function: function)
        return serialization.loads(content, allow_pickle=True)
    return None


def is_format_1(path: Path) -> bool:
    """Whether a file of fitted state has yet to be converted."""
    from foldstack.core import serialization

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
    from foldstack.core import serialization

    import_module("foldstack.features.dataset")
    if not is_format_1(path):
        return serialization.load(path)
    # The arrays' bytes, then a pickle of the object's own pickle and the arrays' places, then that pickle's size.
    content = memoryview(bytearray(path.read_bytes()))
    size = int.from_bytes(content[-SIZE_BYTES:])
    try:
        skeleton, spans = pickle.loads(content[-SIZE_BYTES - size : -SIZE_BYTES])
        old = _unpickle(skeleton, [content[start:stop] for start, stop in spans])
    except Exception as fault:  # unpickling can raise anything
        raise serialization.UnreadableError(f"it is damaged, or from other library versions ({fault!r})") from None
    data = _dataset(old)
    with suppress(OSError):
        serialization.dump(data, path)
    return data


def _read_packed(path: Path, convert: Callable[[Any], Any]) -> bytes:
    """In format 1: the size of a pickle, then its LZ4 frame."""
    import pyarrow

    from foldstack.core import serialization

    content = path.read_bytes()
    if serialization.is_serialized(content):
        return content
    try:
        pickled = pyarrow.decompress(content[SIZE_BYTES:], int.from_bytes(content[:SIZE_BYTES]), "lz4")
    except (OSError, MemoryError, OverflowError, pyarrow.ArrowException):
        raise serialization.UnreadableError(f"{path.name} is damaged") from None
    content = serialization.dumps(convert(_unpickle(pickled)))
    with suppress(OSError):  # in a read-only folder it is converted at each use
        write_bytes(path, content)
    return content


class _Old:
    """Stands in for an object of a class of format 1, or a call of one of its functions. It only holds the state."""

    old_name = ""
    arguments: tuple[Any, ...]

    def __new__(cls, *arguments: Any) -> "_Old":
        self = super().__new__(cls)
        self.arguments = arguments
        return self

    def __reduce__(self) -> Any:
        raise ValueError(
            f"its own code relies on foldstack.{self.old_name}, which this release no longer has; "
            "the changelog says how to update the script"
        )


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        package, _, submodule = module.partition(".")
        if package != "foldstack":
            return super().find_class(module, name)
        old_name = f"{submodule}.{name}"
        if old_name in MOVED:
            new_module, _, new_name = MOVED[old_name].rpartition(".")
            return getattr(import_module(f"foldstack.{new_module}"), new_name)
        public = import_module("foldstack.models" if submodule.startswith("models.") else "foldstack")
        if name in public.__all__ and old_name not in RENAMED:
            return getattr(public, name)
        stand_in: Any = type(name, (_Old,), {"old_name": old_name})
        stand_in.refusal = stand_in()  # so that not even the class can be saved again inside the competitor's code
        return stand_in


def _unpickle(content: Any, buffers: list[memoryview] | None = None) -> Any:
    for module in ("training.fit", "stacking.fitted"):  # they register the kinds
        import_module(f"foldstack.{module}")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # `predict` names the library versions that differ, once
        return _Unpickler(io.BytesIO(content), buffers=buffers).load()


def _new(kind: str, /, *arguments: Any, **fields: Any) -> Any:
    from foldstack.core.serialization import stored_class

    return stored_class(kind)(*arguments, **fields)


def _converted(old: Any) -> Any:
    if type(old) is list:
        return [_converted(item) for item in old]
    if not isinstance(old, _Old) or old.old_name not in RENAMED:
        return old
    kind, field_names = RENAMED[old.old_name]
    fields = {}
    for names in field_names.split():
        new_name, _, old_name = names.partition("=")
        if hasattr(old, old_name or new_name):  # a field with a default may be absent
            fields[new_name] = _converted(getattr(old, old_name or new_name))
    return _new(kind, **fields)


def _unchanged(count: int) -> list[Any]:
    """Format 1 cast every column to float32 as it was."""
    return [_new("float32_range")] * count


def _dataset(old: Any) -> Any:
    from foldstack.features.extra_rows import ExtraRows

    numbers, categoricals = _converted(old.featurizer.numbers), _converted(old.featurizer.keys)
    texts = []
    for terms in old.featurizer.terms:
        ngrams = _new("ngrams", terms.column, "word" if terms.of_words else "char", terms.sizes, terms.length)
        texts.append(_new("tfidf", ngrams, terms.buckets, terms.rarity))
    counted = [index for index, column in enumerate(categoricals) if column.size > (32 if column.is_string else 200)]
    extractors = [*numbers, *(categorical.extractor for categorical in categoricals)]
    ranges = _unchanged(len(numbers)), _unchanged(old.columns.summaries.shape[1])
    parents = old.parents
    if parents is not None:
        scaler = _converted(parents.scaler)
        parents = _new("parent_predictions", parents.names, parents.values, scaler, _unchanged(len(parents.names)))
    same = ("key", "schema", "target", "folds", "seed", "y", "weights", "scaler", "known_count", "frame")
    return _new(
        "dataset",
        **{name: _converted(getattr(old, name)) for name in same},
        loss=old.metric.loss,
        transform=_converted(old.metric.transform),
        extra=ExtraRows.unrelated(old.barred),
        parents=parents,
        columns=list(dict.fromkeys(extractor.column for extractor in extractors)),
        preprocessor=_new("preprocessor", numbers, categoricals, texts, counted, old.featurizer.families, *ranges),
        base=_converted(old.columns),
        piecewise=_converted(old.ramps),
        numbers_with_missing=old.with_blanks,
        sparse_column_count=old.rare_count,
        test_rows=old.asked,
        numbered_names=True,
    )


def _fold_model(old: Any, data: Any, generators: Any, cached: Any) -> Any:
    """Format 1 kept only which features were selected, and fitted their parameters again at each prediction."""
    import numpy as np

    from foldstack.features.generators import interactions, neighbours, text_score
    from foldstack.features.generators.base import TrainingFold

    if not data.numbered_names:
        raise ValueError("the features that it was trained on are gone from oof/.features/")
    spec = _new("fold_spec", *old.cut.arguments)
    fold = TrainingFold(data, spec, generators, cached)
    fold.inner_folds = _inner_folds(data, fold.rows)
    fold.targets = [_new("encoded_target", target.column, target.class_index) for target in fold.targets]
    blocks = []
    if old.selection is not None:
        formulas = [_new("formula", *formula) for formula in old.selection.formulas]
        selection = interactions.Selection(old.selection.encoded, old.selection.counted, formulas)
        blocks.append(interactions.fit_selection(fold, selection))
    for generator in (text_score.GENERATOR, neighbours.GENERATOR):
        if generator.is_used(data, old.view):
            blocks.append(generator.fit_transform(fold))
    for generator in generators:
        names, values = generator.cross_fit(fold)
        blocks.append([(_new("custom_features", generator.index, names, _unchanged(len(names))), values)])
    sample = fold.rows[:: max(1, len(fold.rows) // 10_000)]
    feature_steps = []
    for block in filter(None, blocks):
        values = np.hstack([columns[sample] for _, columns in block], dtype=np.float32)
        feature_steps.append(_new("feature_steps", [step for step, _ in block], _scaler(values)))
    return _new("fold_model", spec, old.view, tuple(feature_steps), [_target_model(head) for head in old.heads])


def _target_model(head: Any) -> Any:
    from foldstack.core.serialization import stored_class
    from foldstack.models.base import FitContext

    old, offset, scale = head.fitted, 0.0, 1.0
    if hasattr(old, "old_name") and hasattr(old, "spread") and not head.classes:
        offset, scale = old.centre, old.spread
    match getattr(old, "old_name", None):
        case "models.cat_boost._CatBoostFit":
            fitted = stored_class("catboost").of(old.booster, old.categories, old.classes)
            fitted = fitted.truncated(getattr(old, "rounds", 0))
        case "models.fine_tuning._TransformerFit":
            fitted = _new("transformer", *old.reader.arguments, old.columns, old.weights, old.classes)
        case "models.wrappers._Deferred":
            fitted = old.model.fit(FitContext(old.train, n_classes=old.classes, seed=old.seed)).fitted
        case _:
            fitted = _converted(old)
    return _new("target_model", fitted, head.outputs, head.classes, head.seen, offset, scale)


# Format 1's own ways of fitting, frozen here so that today's are free to change.


def _scaler(sample: Any) -> Any:
    import numpy as np

    statistics = []
    for column in sample.T:
        values = column[np.isfinite(column)].astype(float)
        if not len(values):
            values = np.zeros(1)
        centred, positive, log_unit = values - values.mean(), values[values > 0], np.nan
        is_skewed = centred @ (centred * centred) > 1.5 * len(values) * values.std() ** 3
        if is_skewed and values.min() >= 0 and np.ptp(positive):
            log_unit = np.median(positive) / 2
            values = np.log1p(values / log_unit)
        statistics.append((log_unit, values.mean(), values.std() if values.std() > 1e-12 else 1))
    return _new("scaler", *np.array(statistics, np.float32).reshape(-1, 3).T.copy())


def _inner_folds(data: Any, rows: Any) -> Any:
    import numpy as np

    folds = data.folds
    count = 8 if folds.times is None else 12
    train = rows[rows < data.train_count]
    strata = np.zeros(len(train), int) if folds.strata is None else folds.strata[train]
    parts = np.zeros(len(train), int)
    if folds.times is not None:
        parts = _time_split(folds.times[train], count)
    if folds.groups is not None and not parts.any():
        parts = _grouped_split(folds.groups[train], strata, count, data.seed)
    if not parts.any():
        shuffled = np.random.default_rng(data.seed).permutation(len(train))
        parts[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.arange(len(train)) % count
    extra = np.arange(len(train), len(rows))
    return np.append(parts, extra % count if folds.times is None else np.zeros_like(extra))


def _time_split(times: Any, count: int) -> Any:
    import numpy as np

    distinct, sizes = np.unique(times, return_counts=True)
    share_before = (np.cumsum(sizes) - sizes) / len(times)
    starts, start, share = [], 0, 1 / count
    for left in range(min(count, len(distinct)) - 1, 0, -1):
        nearest = int(np.abs(share_before - share).argmin())
        start = min(max(nearest, start + 1), len(distinct) - left)
        starts.append(start)
        share = share_before[start] + (1 - share_before[start]) / left
    return np.searchsorted(distinct[starts], times, side="right")


def _grouped_split(groups: Any, strata: Any, count: int, seed: int) -> Any:
    import numpy as np

    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    count = min(count, len(sizes))
    stratum = np.rint(np.bincount(groups, strata) / sizes).astype(int)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    large, small = np.split(shuffled[np.argsort(-sizes[shuffled], kind="stable")], [1000])
    parts = np.empty(len(sizes), int)
    parts[small[np.argsort(stratum[small], kind="stable")]] = np.arange(len(small)) % count
    loads = np.zeros((stratum.max() + 1, count))
    for group in large:
        parts[group] = np.argmin(loads.sum(axis=0) + 2 * loads[stratum[group]])
        loads[stratum[group], parts[group]] += sizes[group]
    return parts[groups]
