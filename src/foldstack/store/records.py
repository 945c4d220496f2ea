"""run.json: what is known about one trained model. Standard library only."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

from foldstack.core.fingerprint import Fingerprint

RECORD_FILE = "run.json"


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
        values = {each.name: stored[each.name] for each in fields(cls)}
        values["variant"] = Variant(**values["variant"])
        values["inputs"] = Fingerprint(**values["inputs"])
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"derived": self.variant.describe()}
