"""Every path inside an exported kernel's folder, defined once."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foldstack.core.errors import InputError
from foldstack.core.files import read_record


@dataclass(frozen=True)
class Export:
    root: Path

    @property
    def code(self) -> Path:
        return self.root / "kernel.py"

    @property
    def metadata(self) -> Path:
        return self.root / "kernel-metadata.json"

    @property
    def dataset(self) -> Path:
        return self.root / "models"

    @property
    def dataset_metadata(self) -> Path:
        return self.dataset / "dataset-metadata.json"

    @property
    def record(self) -> Path:
        """The local submission at the time of export, and the kernel's version once it is pushed."""
        return self.root / ".foldstack.json"

    def read(self) -> dict[str, Any]:
        if not self.record.exists():
            raise InputError(f"{self.root} holds no exported kernel. Make one with `foldstack kaggle export`.")
        return read_record(self.record)
