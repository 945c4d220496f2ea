"""The pool's features that never see the target."""

from dataclasses import dataclass, replace

import numpy as np

from foldstack.core.serialization import stored_as
from foldstack.features.dataset import Dataset
from foldstack.features.generators.base import TrainingFold
from foldstack.features.generators.formulas import OPERATIONS
from foldstack.features.preprocessing import Feature
from foldstack.features.scaling import LARGEST, RANGE_SAMPLE_ROWS, Float32Range, Scaler, subsample

MAX_COMPONENTS = 16


@stored_as("long_formula")
@dataclass(frozen=True)
class LongFormula:
    """Numbers at face value, combined from left to right."""

    operands: tuple[int, ...]  # positions among the numbers
    operations: tuple[str, ...]
    output_range: Float32Range = Float32Range()

    @classmethod
    def fit(
        cls, operands: tuple[int, ...], operations: tuple[str, ...], numbers: np.ndarray, rows: np.ndarray
    ) -> "LongFormula":
        formula = cls(operands, operations)
        return replace(
            formula, output_range=Float32Range.fit(formula._result(numbers, subsample(rows, RANGE_SAMPLE_ROWS)))
        )

    def describe(self, data: Dataset) -> list[Feature]:
        first, *others = extractors = [data.preprocessor.numbers[operand] for operand in self.operands]
        name = first.name
        for operation, operand in zip(self.operations, others, strict=True):
            name = f"({name} {operation} {operand.name})"
        return [Feature(name[1:-1], tuple(dict.fromkeys(extractor.column for extractor in extractors)))]

    def transform(self, fold: TrainingFold, rows: np.ndarray) -> np.ndarray:
        return self.output_range.transform(self._result(fold.data.base.numbers, rows))[:, None]

    def _result(self, numbers: np.ndarray, rows: np.ndarray) -> np.ndarray:
        result = numbers[rows, self.operands[0]].astype(float)
        with np.errstate(all="ignore"):
            for operation, operand in zip(self.operations, self.operands[1:], strict=True):
                result = OPERATIONS[operation](result, numbers[rows, operand])
        return result


@stored_as("group_deviation")
@dataclass(frozen=True)
class GroupDeviation:
    """A number, less its mean over the rows of train and test in the same group. A new group gives NaN."""

    number: int
    categoricals: tuple[int, ...]

    def describe(self, data: Dataset) -> list[Feature]:
        number = data.preprocessor.numbers[self.number]
        group = data.preprocessor.describe_categoricals(self.categoricals, "mean_by")
        return [Feature(f"{number.name} - {group.name}", tuple(dict.fromkeys((number.column, *group.sources))))]

    def transform(self, fold: TrainingFold, rows: np.ndarray) -> np.ndarray:
        data = fold.data
        codes = data.preprocessor.combine_codes(data.base.codes, self.categoricals)
        values = data.base.numbers[:, self.number].astype(float)
        is_counted = np.abs(values) < LARGEST
        is_counted[data.known_count :] = False
        if data.duplicate_rows is not None:  # they would give away which class was oversampled
            is_counted[data.duplicate_rows] = False
        with np.errstate(invalid="ignore"):
            means = np.bincount(codes, np.where(is_counted, values, 0)) / np.bincount(codes, is_counted)
        return (values[rows] - means[codes[rows]]).astype(np.float32)[:, None]


@stored_as("rotation")
@dataclass(frozen=True)
class Rotation:
    """Principal components of some scaled numbers, along which a tree can split obliquely."""

    numbers: list[int]
    scaler: Scaler
    axes: np.ndarray  # (numbers, components)

    @classmethod
    def fit(cls, fold: TrainingFold, numbers: list[int]) -> "Rotation":
        sample = fold.data.base.numbers[subsample(fold.rows)[:, None], numbers]
        scaler = Scaler.fit(sample)
        scaled = scaler.transform(sample).astype(float)
        _, eigenvectors = np.linalg.eigh(scaled.T @ scaled)
        return cls(numbers, scaler, np.ascontiguousarray(eigenvectors[:, ::-1][:, :MAX_COMPONENTS]))

    def describe(self, data: Dataset) -> list[Feature]:
        columns = tuple(dict.fromkeys(data.preprocessor.numbers[number].column for number in self.numbers))
        return [Feature(f"principal_component{index + 1}", columns) for index in range(self.axes.shape[1])]

    def transform(self, fold: TrainingFold, rows: np.ndarray) -> np.ndarray:
        scaled = self.scaler.transform(fold.data.base.numbers[rows[:, None], self.numbers])
        return np.asarray(scaled @ self.axes, np.float32)
