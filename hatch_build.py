"""Put the project's own scripts and notebooks in the wheel, so that no second copy is kept by hand."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class TemplateHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # which finds the files in place
            return
        root = Path(self.root)
        for pattern in (root / "src/foldstack/template.txt").read_text().split():
            for path in root.glob(pattern):
                build_data["force_include"][str(path)] = f"foldstack/template/{path.relative_to(root)}"
