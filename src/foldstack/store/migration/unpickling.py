"""Loading format 1's pickles of classes that the library no longer has, and making today's objects of them."""

import io
import pickle
import warnings
from importlib import import_module
from typing import Any

from foldstack.core.serialization import stored_class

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


def unpickle(content: Any, buffers: list[memoryview] | None = None) -> Any:
    for module in ("training.fit", "stacking.fitted"):  # they register the kinds
        import_module(f"foldstack.{module}")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # `predict` names the library versions that differ, once
        return _Unpickler(io.BytesIO(content), buffers=buffers).load()


def new(kind: str, /, *arguments: Any, **fields: Any) -> Any:
    return stored_class(kind)(*arguments, **fields)


def converted(old: Any) -> Any:
    if type(old) is list:
        return [converted(item) for item in old]
    if not isinstance(old, _Old) or old.old_name not in RENAMED:
        return old
    kind, field_names = RENAMED[old.old_name]
    fields = {}
    for names in field_names.split():
        new_name, _, old_name = names.partition("=")
        if hasattr(old, old_name or new_name):  # a field with a default may be absent
            fields[new_name] = converted(getattr(old, old_name or new_name))
    return new(kind, **fields)
