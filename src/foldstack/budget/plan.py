"""oof/plan.json: what runs with a budget chose, so that they can be built on or repeated exactly."""

from dataclasses import asdict, dataclass, field
from typing import Any

from foldstack.core.files import read_record_or_empty, write_record
from foldstack.core.folder import Folder
from foldstack.store.migration.records import upgrade_plan
from foldstack.store.records import Variant
from foldstack.store.results import Result


@dataclass(frozen=True)
class PlannedModel:
    base_name: str
    variant: Variant


@dataclass(frozen=True)
class Plan:
    budget: float = 0
    scripts: dict[str, str] = field(default_factory=dict)  # the key of each model that the budget was shared among
    models: dict[str, PlannedModel] = field(default_factory=dict)
    stack_cuts: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Folder) -> "Plan":
        """Empty when the file is missing or damaged."""
        stored = upgrade_plan(read_record_or_empty(folder.plan))
        try:
            models = {name: _planned_model(**entry) for name, entry in stored["models"].items()}
            return cls(stored["budget"], stored["scripts"], models, stored["stack_cuts"])
        except (KeyError, TypeError):
            return cls()

    def write(self, folder: Folder) -> None:
        models = {name: {"base_name": each.base_name, **asdict(each.variant)} for name, each in self.models.items()}
        write_record(folder.plan, asdict(self) | {"models": models})

    def unchanged(self, scripts: dict[str, str]) -> set[str]:
        """Those that the budget was shared among, as they are now."""
        return {name for name, key in scripts.items() if self.scripts.get(name) == key}

    def was_spent(self, budget: float, scripts: dict[str, str], current_results: set[str]) -> bool:
        """Whether at least this budget has been spent here, and what it bought is still there."""
        unchanged = self.unchanged(scripts)
        is_intact = all(name in current_results for name, each in self.models.items() if each.base_name in unchanged)
        return bool(unchanged and current_results) and is_intact and budget <= self.budget

    def after_run(self, budget: float, scripts: dict[str, str], results: list[Result], stack_cuts: list[str]) -> "Plan":
        models = {
            result.name: PlannedModel(result.record.base_name, result.record.variant)
            for result in results
            if result.record and result.record.script and not result.stale
        }
        spent = max(budget, self.budget) if self.unchanged(scripts) else budget
        return Plan(spent, self.scripts | scripts, models, stack_cuts)


def _planned_model(base_name: str, parameters: dict[str, Any], **others: Any) -> PlannedModel:
    # JSON has no tuples, and a list would make another fingerprint.
    restored = {name: tuple(value) if isinstance(value, list) else value for name, value in parameters.items()}
    return PlannedModel(base_name, Variant(restored, **others))
