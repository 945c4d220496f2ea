"""What to train: a script's model with its options, or a variant that the planner derived from one."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from foldstack.core.errors import InputError
from foldstack.core.folder import Folder
from foldstack.core.scripts import read_script, script_name
from foldstack.features.custom import AddFeatures
from foldstack.models.base import Model
from foldstack.models.wrappers import as_model
from foldstack.store.sources import syntax_tree

ABOUT_THE_CALL = ("folder", "jobs", "device", "scheduler")


@dataclass(frozen=True)
class Variant:
    """How a result differs from its script. With the script, this is all that it takes to train it again."""

    parameters: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    row_share: float = 1.0
    limits: dict[str, list[int]] = field(default_factory=dict)  # the steps at which the clock stopped a fold

    def describe(self) -> str | None:
        changes = [f"{name}={value}" for name, value in self.parameters.items()]
        changes += [f"seed +{self.seed}"] * bool(self.seed) + [f"{self.row_share:.0%} of rows"] * (self.row_share < 1)
        return ", ".join(changes + ["cut short by the clock"] * bool(self.limits)) or None


@dataclass(frozen=True)
class TrainSpec:
    name: str
    model: Model
    script: Path | None = None
    features: AddFeatures | None = None
    drop: tuple[str, ...] = ()
    stack_on: tuple[str, ...] = ()
    seeds: int = 1
    refit: bool = False
    only_fold: int | None = None
    tuned: bool = False
    space: Callable[[Any], dict[str, Any]] | None = None
    variant: Variant = Variant()
    written_name: str = ""  # of the recipe that a variant was derived from
    source: bytes = b""  # the script as it was read

    def derived(self, name: str, variant: Variant) -> "TrainSpec":
        model = self.model.changed(**variant.parameters)
        return replace(self, name=name, written_name=self.written_name or self.name, model=model, variant=variant)


def make_recipe(
    script: Path | None, model: Any, name: str | None = None, view: Any = None, **options: Any
) -> TrainSpec:
    """From the arguments of `train`."""
    name = name or (script_name(script) if script else None)
    if not name or name.startswith(".") or "/" in name:
        raise InputError("Give the model a name that can be a folder's, as in train(model, name='deep').")
    for option in ("drop", "stack_on"):
        given = options.get(option) or ()
        options[option] = (given,) if isinstance(given, str) else tuple(given)
    if not isinstance(options.get("seeds", 1), int) or options.get("seeds", 1) < 1:
        raise InputError(f"{name}: seeds is how many seeds to average, such as seeds=3.")
    return TrainSpec(name, as_model(model, view), script, source=script.read_bytes() if script else b"", **options)


def read_recipe(folder: Folder, script: Path) -> TrainSpec:
    reading = read_script(folder, script)
    given = {name: value for name, value in reading.kwargs.items() if name not in ABOUT_THE_CALL}
    model = reading.args[0] if reading.args else given.pop("model", reading.variables.get("model"))
    return replace(make_recipe(script, model, **given), space=reading.variables.get("space"))


def is_model_script(script: Path) -> bool:
    """It assigns `model` and leaves the training to us, once. Told without running it."""
    try:
        tree = syntax_tree(script)
    except SyntaxError:
        return True  # so that reading it reports the fault
    assigned = [node for statement in tree.body for node in _targets(statement)]
    calls = [called(node) for node in ast.walk(tree)]
    loops = [node for node in ast.walk(tree) if isinstance(node, ast.For | ast.While | ast.ListComp)]
    repeats = calls.count("train") > 1 or any(called(node) == "train" for loop in loops for node in ast.walk(loop))
    uses_ours = any(
        isinstance(node, ast.Import | ast.ImportFrom) and "foldstack" in ast.unparse(node) for node in tree.body
    )
    outside_definitions = (part for part in tree.body if not isinstance(part, ast.FunctionDef | ast.ClassDef))
    fits = any(called(node) == "fit" for part in outside_definitions for node in ast.walk(part))
    by_itself = "save_predictions" in calls or (fits and not (uses_ours and "train" in calls))
    return "model" in assigned and not repeats and not by_itself


def _targets(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef):
        return [statement.name]
    targets = getattr(statement, "targets", [getattr(statement, "target", None)])
    return [target.id for target in targets if isinstance(target, ast.Name) and not isinstance(statement, ast.For)]


def called(node: ast.AST) -> str | None:
    if not isinstance(node, ast.Call):
        return None
    if isinstance(node.func, ast.Attribute):  # lightgbm.train is not ours
        ours = node.func.attr != "train" or ast.unparse(node.func.value) in ("foldstack", "fs")
        return node.func.attr if ours else "fit"
    return getattr(node.func, "id", None)
