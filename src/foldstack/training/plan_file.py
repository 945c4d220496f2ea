"""oof/plan.json: what the clock decided, so that a run with a budget can be repeated exactly."""

from typing import Any

from foldstack.core.errors import InputError
from foldstack.core.files import read_record, write_record
from foldstack.core.folder import Folder
from foldstack.core.scripts import script_name
from foldstack.store.results import Result
from foldstack.training.spec import TrainSpec, Variant


def read_plan(folder: Folder) -> dict[str, Any]:
    empty = {"budget": 0, "scripts": {}, "models": {}, "stack_cuts": []}
    return empty | (read_record(folder.plan) if folder.plan.exists() else {})


def write_plan(
    folder: Folder, budget: float, scripts: dict[str, str], results: list[Result], stack_cuts: list[str]
) -> None:
    """`scripts` has the fingerprint of each script that the budget was shared among."""
    models = {
        result.name: {"script": script_name(folder.src / record["script"]), **record["variant"]}
        for result in results
        if not result.stale and (record := result.record) and record["script"] and record["name"] == result.name
    }
    write_record(folder.plan, {"budget": budget, "scripts": scripts, "models": models, "stack_cuts": stack_cuts})


def planned_recipes(folder: Folder, recipes: list[TrainSpec]) -> list[TrainSpec]:
    if not folder.plan.exists():
        raise InputError(f"There is no {folder.plan} to repeat. A run with --budget writes it.")
    by_script = {script_name(recipe.script): recipe for recipe in recipes if recipe.script}
    planned = []
    for name, entry in read_plan(folder)["models"].items():
        if (script := entry.pop("script")) in by_script:
            # JSON has no tuples, and a list would make another fingerprint.
            entry["parameters"] = {
                key: tuple(v) if isinstance(v, list) else v for key, v in entry["parameters"].items()
            }
            planned.append(by_script[script].derived(name, Variant(**entry)))
    return planned
