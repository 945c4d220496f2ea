"""run.json: what is known about one trained model. Standard library only."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from foldstack.core.files import digest
from foldstack.core.fingerprint import SCRIPT, Fingerprint
from foldstack.core.folder import NUMBERED, script_name

RECORD_FILE = "run.json"
PREDICTION_FILES = ("oof.parquet", "test.parquet")
MODELS_DIRECTORY = "models"
CURVES_FILE, IMPORTANCES_FILE = "curves.json", "importances.json"
SCRIPT_FILE, SOURCES_DIRECTORY = "script.py", "sources"
UNFITTED_FILE = "unfitted.bin"  # the model as the script made it, for when another builds on it
FUNCTIONS_FILE = "functions.bin"  # its own `features` and `generators`, which new rows need too


@dataclass(frozen=True)
class Variant:
    """How a result differs from its script. With the script, this is all that it takes to train it again."""

    parameters: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    row_share: float = 1.0
    limits: dict[str, list[int]] = field(default_factory=dict)  # by fit: the iterations at which the budget stopped it

    def describe(self) -> str | None:
        """None for the script as it is written."""
        changes = [f"{name}={value}" for name, value in self.parameters.items()]
        if self.seed:
            changes.append(f"seed +{self.seed}")
        if self.row_share < 1:
            changes.append(f"{self.row_share:.0%} of rows")
        if self.limits:
            changes.append("stopped early by the budget")
        return ", ".join(changes) or None


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    name: str
    script: str | None  # its file's name; None for a model trained from a notebook
    base_name: str  # the name that the script gives it, which a variant's own name begins with
    family: str
    metric: str
    metric_key: str
    cv_score: float | None
    fold_scores: list[float | None]
    parameters: dict[str, Any]
    seconds: float  # summed over the folds
    tuned: bool
    stack_on: list[str]
    drop: list[str]
    extra: list[str] | None = None  # its own files of extra rows; [] leaves out the shared ones
    extra_weight: float = 1.0
    pseudo: str | None = None  # the model that labelled test's rows for it
    refit_share: float = 0.0  # of the test prediction; the fit on all rows is then the last of its models
    variant: Variant
    created: str
    commit: str | None
    versions: dict[str, str | None]
    fingerprint: str  # identifies the result; the key of `inputs`, except in a migrated record
    inputs: Fingerprint
    features_key: str  # names its file in oof/.features/
    outputs: dict[str, str]  # a checksum for each of its own files, by path, so that damage is noticed

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "RunRecord":
        """Raises KeyError or TypeError if it is not whole."""
        values = {each.name: stored[each.name] for each in fields(cls) if each.name in stored}
        values["variant"] = Variant(**values["variant"])
        values["inputs"] = Fingerprint(**values["inputs"])
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"derived": self.variant.describe()}

    @property
    def parents(self) -> tuple[str, ...]:
        """The models that must be trained before it."""
        return (*self.stack_on, self.pseudo) if self.pseudo else tuple(self.stack_on)

    @property
    def script_input(self) -> str | None:
        """The name of its script among the files of `inputs`."""
        if self.script is None:
            return None
        return SCRIPT + script_name(Path(self.script)) if NUMBERED.fullmatch(self.script) else f"src/{self.script}"

    @property
    def model_files(self) -> list[str]:
        """The fold models whose mean is the test prediction."""
        return sorted(name for name in self.outputs if name.startswith(f"{MODELS_DIRECTORY}/"))


def model_key(family: str, parameters: dict[str, Any], variant: Variant) -> str:
    """The "model" value of a result's fingerprint."""
    return digest(family, parameters, asdict(variant))
