"""Ratios, differences and products of two numbers.

They take numbers at face value, since a price per room needs the true zero of both, and an age the common unit of two
dates. Where that would give little more than a copy of one operand, the operands are centred or put on one scale.
"""

from dataclasses import dataclass, replace
from itertools import combinations, islice

import numpy as np

from foldstack.core.serialization import stored_as
from foldstack.features.dataset import Dataset
from foldstack.features.generators.base import TrainingFold
from foldstack.features.generators.residuals import ResidualScorer, quantile_bins
from foldstack.features.preprocessing import Feature
from foldstack.features.scaling import Float32Range, median_and_spread

OPERATIONS = {"/": np.divide, "-": np.subtract, "*": np.multiply, "+": np.add}
MAX_OPERANDS = 10
MAX_FORMULAS = 6
MAX_ROWS = 15_000
SAMPLE_ROWS, MIN_DISTINCT = 500, 9  # a number with fewer values in so many rows is left to the encodings
MAX_IMBALANCE = 50  # of a median to its spread, or of two spreads


@stored_as("formula")
@dataclass(frozen=True)
class Formula:
    """(left - left_centre) OPERATION (right - right_centre) * right_factor"""

    left: int  # positions among the numbers
    operation: str
    right: int
    left_centre: float = 0.0
    right_centre: float = 0.0
    right_factor: float = 1.0
    output_range: Float32Range = Float32Range()

    def describe(self, data: Dataset) -> list[Feature]:
        left, right = data.preprocessor.numbers[self.left], data.preprocessor.numbers[self.right]
        name = f"{left.name} {self.operation} {right.name}"
        if self.left_centre or self.right_centre or self.right_factor != 1:
            name = f"rescaled({name})"
        return [Feature(name, (left.column, right.column))]

    def transform(self, fold: TrainingFold, rows: np.ndarray) -> np.ndarray:
        return self.evaluate(fold.data.base.numbers)[rows, None]

    def evaluate(self, numbers: np.ndarray) -> np.ndarray:
        return self.output_range.transform(self.result(numbers))

    def result(self, numbers: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            left = numbers[:, self.left] - self.left_centre
            right = (numbers[:, self.right] - self.right_centre) * self.right_factor
            return OPERATIONS[self.operation](left, right)


def select_formulas(
    numbers: np.ndarray, ranges: list[Float32Range], residuals: np.ndarray, gains: np.ndarray
) -> list[Formula]:
    """Of the numbers with the highest gains, the formulas that explain the residuals."""
    # The last rows, because the booster that left the residuals was fitted on the first.
    numbers, residuals = np.asfortranarray(numbers[-MAX_ROWS:]), residuals[-MAX_ROWS:]
    by_gain = np.argsort(-gains, kind="stable").tolist()
    continuous = (position for position in by_gain if len(np.unique(numbers[:SAMPLE_ROWS, position])) >= MIN_DISTINCT)
    operands = list(islice(continuous, MAX_OPERANDS))
    centres, spreads = {}, {}
    for position in operands:
        median, spreads[position] = median_and_spread(numbers[:SAMPLE_ROWS, position])
        centres[position] = median if abs(median) > MAX_IMBALANCE * spreads[position] else 0.0

    candidates = []
    for left, right in combinations(operands, 2):
        factor, spread_ratio = ranges[right].unit / ranges[left].unit, spreads[left] / spreads[right]
        if not 1 / MAX_IMBALANCE <= spread_ratio / factor <= MAX_IMBALANCE:
            factor = spread_ratio
        candidates += [
            Formula(left, "/", right, centres[left], centres[right]),
            Formula(left, "-", right, right_factor=factor),
            Formula(left, "*", right, centres[left], centres[right]),
        ]
    scorer = ResidualScorer(residuals)
    selected = scorer.select(candidates, lambda formula: quantile_bins(formula.result(numbers)), MAX_FORMULAS)
    return [replace(formula, output_range=Float32Range.fit(formula.result(numbers))) for formula in selected]
