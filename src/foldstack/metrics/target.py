"""What is predicted, and how it is held in arrays.

`y` is float64 (rows, len(names)): the class index for classification, the level for ordinal, else the value.
`predictions` is (rows, len(outputs)): P(positive), class probabilities, or values in the target's own units.
"""

from dataclasses import dataclass
from enum import StrEnum

from foldstack.core.serialization import stored_as


@stored_as("task")
class Task(StrEnum):
    BINARY = "binary"
    MULTICLASS = "multiclass"
    ORDINAL = "ordinal"
    REGRESSION = "regression"
    MULTILABEL = "multi-label"
    MULTITARGET = "multi-target"


@stored_as("target")
@dataclass(frozen=True)
class Target:
    task: Task
    names: tuple[str, ...]
    classes: tuple[str, ...] = ()  # as spelled in train; (negative, positive) where there are two
    levels: tuple[float, ...] = ()  # ordinal only: each class's number, ascending

    @property
    def outputs(self) -> tuple[str, ...]:
        """The columns of saved predictions."""
        return self.classes if self.task is Task.MULTICLASS else self.names

    @property
    def is_classification(self) -> bool:
        return self.task in {Task.BINARY, Task.MULTICLASS, Task.MULTILABEL}
