"""Ratios, differences and products of two numbers."""

from dataclasses import dataclass
from itertools import combinations, islice

import numpy as np

from foldstack.core.serialization import stored_as
from foldstack.features.dataset import Dataset
from foldstack.features.generators.base import TrainingFold
from foldstack.features.generators.residuals import ResidualScorer, quantile_bins
from foldstack.features.preprocessing import LARGEST, Feature

OPERATIONS = {"/": np.divide, "-": np.subtract, "*": np.multiply}
MAX_OPERANDS = 10
MAX_FORMULAS = 6
MAX_ROWS = 15_000
SAMPLE_ROWS, MIN_DISTINCT = 500, 9  # a number with fewer values in so many rows is left to the encodings


@stored_as("formula")
@dataclass(frozen=True)
class Formula:
    left: int  # positions among the numbers
    operation: str
    right: int

    def describe(self, data: Dataset) -> list[Feature]:
        left, right = data.preprocessor.numbers[self.left], data.preprocessor.numbers[self.right]
        return [Feature(f"{left.name} {self.operation} {right.name}", (left.column, right.column))]

    def transform(self, fold: TrainingFold, rows: np.ndarray) -> np.ndarray:
        return self.evaluate(fold.data.base.numbers)[rows, None]

    def evaluate(self, numbers: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return OPERATIONS[self.operation](numbers[:, self.left], numbers[:, self.right]).clip(-LARGEST, LARGEST)


def select_formulas(numbers: np.ndarray, residuals: np.ndarray, gains: np.ndarray) -> list[Formula]:
    """Of the numbers with the highest gains, the formulas that explain the residuals."""
    # The last rows, because the booster that left the residuals was fitted on the first.
    numbers, residuals = np.asfortranarray(numbers[-MAX_ROWS:]), residuals[-MAX_ROWS:]
    by_gain = np.argsort(-gains, kind="stable").tolist()
    continuous = (position for position in by_gain if len(np.unique(numbers[:SAMPLE_ROWS, position])) >= MIN_DISTINCT)
    pairs = combinations(islice(continuous, MAX_OPERANDS), 2)
    candidates = [Formula(left, operation, right) for left, right in pairs for operation in OPERATIONS]
    scorer = ResidualScorer(residuals)
    return scorer.select(candidates, lambda formula: quantile_bins(formula.evaluate(numbers)), MAX_FORMULAS)
