"""What to train: a model with the options of its call to `train`, or a variant that the planner derived from one."""

import copy
import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cloudpickle

from foldstack.core.errors import InputError
from foldstack.core.files import bytes_digest, digest
from foldstack.core.fingerprint import Files
from foldstack.core.folder import script_name
from foldstack.core.scripts import Arguments
from foldstack.core.user_code import UserModule
from foldstack.features.baselines import AUTO_BASELINE, NO_BASELINE, Baseline, BaselineFunction, Method
from foldstack.features.custom import AddFeatures
from foldstack.models import as_model
from foldstack.models.base import Model
from foldstack.models.forecasters import LocalForecaster
from foldstack.store.records import Variant, model_key
from foldstack.store.results import without_own_result


@dataclass(frozen=True)
class ScriptState:
    """A script as it was when it called `train`."""

    path: Path
    source: bytes
    files: Files  # that it had executed or read
    sources: dict[str, bytes]  # of the code among them

    @classmethod
    def of(cls, script: UserModule, name: str) -> "ScriptState":
        return cls(script.path, script.source, without_own_result(script.log.files, name), dict(script.log.sources))


@dataclass(frozen=True, eq=False)
class TrainSpec:
    """The fields from `features` to `tuned` are the arguments of `train`."""

    name: str
    model: Model
    script: ScriptState | None = None  # None in a notebook
    features: AddFeatures | None = None
    generators: tuple[Any, ...] = ()
    drop: tuple[str, ...] = ()
    stack_on: tuple[str, ...] = ()
    extra: tuple[str, ...] | None = None  # () leaves out the shared extra rows
    extra_weight: float = 1.0
    pseudo: str | None = None
    seeds: int = 1
    refit: float = False
    only_fold: int | None = None
    tuned: bool = False
    space: Callable[[Any], dict[str, Any]] | None = None  # the script's variable of that name
    variant: Variant = field(default_factory=Variant)
    variant_of: str | None = None

    @classmethod
    def from_arguments(cls, arguments: Arguments, script: UserModule | None) -> "TrainSpec":
        name = arguments["name"] or (script_name(script.path) if script else None)
        if not isinstance(name, str) or name.startswith(".") or "/" in name:
            raise InputError("Give the model a name that can be a folder's, as in train(model, name='deep').")
        if not isinstance(arguments["seeds"], int) or arguments["seeds"] < 1:
            raise InputError(f"{name}: seeds is how many seeds to average, such as seeds=3.")
        if not isinstance(arguments["refit"], int | float) or not 0 <= arguments["refit"] <= 1:
            raise InputError(f"{name}: refit is True, False, or the refit's share of the test prediction, such as 0.5.")
        extra, weight = _extra_files(name, arguments["extra"]), arguments["extra_weight"]
        if not isinstance(weight, int | float) or not 0 < weight < math.inf:
            raise InputError(f"{name}: extra_weight is {_plain(weight)}. Give a number above 0.")
        if weight != 1 and not extra:
            raise InputError(f"{name}: extra_weight is for the files that extra names. Add extra='original.csv'.")
        if not isinstance(arguments["pseudo"], str | None) or arguments["pseudo"] == name:
            raise InputError(f"{name}: pseudo is the name of another model, such as pseudo='lgbm'.")
        spec = cls(
            name=name,
            model=as_model(arguments["model"], arguments["view"]),
            script=ScriptState.of(script, name) if script else None,
            features=arguments["features"],
            generators=_as_tuple(arguments["generators"]),
            drop=_as_tuple(arguments["drop"]),
            stack_on=_as_tuple(arguments["stack_on"]),
            extra=extra,
            extra_weight=float(weight),
            pseudo=arguments["pseudo"],
            seeds=arguments["seeds"],
            refit=arguments["refit"],
            only_fold=arguments["only_fold"],
            tuned=arguments["tuned"],
            space=script.variables.get("space") if script else None,
        )
        return spec if arguments["baseline"] is None else spec._with_baseline(arguments["baseline"])

    def _with_baseline(self, given: Any) -> "TrainSpec":
        spec = replace(self, model=copy.copy(self.model))
        if isinstance(given, bool):
            spec.model.baseline = AUTO_BASELINE if given else NO_BASELINE
        elif isinstance(given, LocalForecaster):
            spec.model.baseline = given.baseline
        elif isinstance(given, str):
            spec.model.baseline = Baseline(Method.MODEL, given)
            spec = replace(spec, stack_on=tuple(dict.fromkeys((*spec.stack_on, given))))
        elif callable(given) and not isinstance(given, type):
            spec.model.baseline = Baseline(Method.FUNCTION)
            spec = replace(spec, generators=(*spec.generators, BaselineFunction(given)))
        else:
            raise InputError(
                f"{self.name}: baseline is {_plain(given)}. Give a function of the rows, the name of a model that "
                "another script trains, SeasonalNaive(), ExponentialSmoothing(), True or False."
            )
        return spec

    @property
    def base_name(self) -> str:
        return self.variant_of or self.name

    @property
    def family(self) -> str:
        return type(self.model).__name__

    @property
    def parents(self) -> tuple[str, ...]:
        """The models that must be trained before it."""
        return (*self.stack_on, self.pseudo) if self.pseudo else tuple(self.stack_on)

    @property
    def has_own_features(self) -> bool:
        return bool(self.features or self.generators)

    def as_variant(self, name: str, variant: Variant) -> "TrainSpec":
        model = self.model.changed(**variant.parameters)
        return replace(self, name=name, variant_of=self.base_name, model=model, variant=variant)

    def parameters(self) -> dict[str, Any]:
        """Flat, and the same in every process: an object is shown without its address."""
        described = self.model.describe()
        for option in ("seeds", "refit", "drop", "extra", "extra_weight", "pseudo"):
            if getattr(self, option) != getattr(TrainSpec, option):
                described[option] = getattr(self, option)
        if self.model.baseline != type(self.model).baseline:
            described["baseline"] = self.model.baseline.model or self.model.baseline.method.value
        return {name: _plain(value) for name, value in described.items()}

    def model_key(self) -> str:
        """A script's code is in the fingerprint. Without one, the objects themselves must stand for it."""
        key = model_key(self.family, self.parameters(), self.variant)
        return key if self.script else digest(key, _pickle_digest(self.model), self.features_key(), self.stack_on)

    def features_key(self) -> str | None:
        """Tells its own features from those of other models, given the files of its script."""
        if not self.has_own_features:
            return None
        return self.base_name if self.script else _pickle_digest((self.features, self.generators))


def _as_tuple(given: Any) -> tuple[Any, ...]:
    if given is None:
        return ()
    return tuple(given) if hasattr(given, "__iter__") and not isinstance(given, str) else (given,)


def _extra_files(name: str, given: Any) -> tuple[str, ...] | None:
    if given is None:
        return None
    files = () if given is False else _as_tuple(given)
    if not all(isinstance(file, str | os.PathLike) for file in files) or hasattr(given, "columns"):
        raise InputError(f"{name}: extra takes the name of a file in input/, a list of them, or False.")
    return tuple(map(str, files))


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float | bool):
        return value
    return re.sub(r" at 0x\w+", "", repr(value))


def _pickle_digest(value: object) -> str:
    return bytes_digest(cloudpickle.dumps(value))
