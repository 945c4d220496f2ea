"""Cross-fitted statistics of the target, per level of a key or per term of a text."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

SMOOTHING = 0.5, 8.0  # the least and most rows' worth of the overall mean that is added to every level
STEPS_PER_DEVIATION = 8


@dataclass(frozen=True)
class Teacher:
    """The training rows of one fold, split again so that no row's feature is made from its own target."""

    rows: np.ndarray
    answers: np.ndarray  # a column per encoded target or class
    weights: np.ndarray
    blocks: np.ndarray
    in_time_order: bool
    of_classes: bool

    @property
    def block_count(self) -> int:
        return int(self.blocks.max()) + 1

    def lessons(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Masks over the training rows: those that may be learned from, and those that get the result."""
        for block in range(self.block_count):
            yield (self.blocks < block if self.in_time_order else self.blocks != block), self.blocks == block

    def without_own_block(self, table: np.ndarray) -> np.ndarray:
        """From sums per (level, block) to the sums that each block may use."""
        return (table.cumsum(axis=1) if self.in_time_order else table.sum(axis=1, keepdims=True)) - table


def joint_codes(keys: np.ndarray, sizes: list[int], members: tuple[int, ...]) -> np.ndarray:
    """One code, counted from 0, per combination of the members' levels."""
    codes, size = keys[:, members[0]].astype(np.int64), sizes[members[0]]
    for member in members[1:]:
        codes, size = codes * sizes[member] + keys[:, member], size * sizes[member]
        if size > len(codes):
            codes, distinct = pd.factorize(codes)
            size = len(distinct)
    return codes


def encode_levels(codes: np.ndarray, teacher: Teacher) -> list[np.ndarray]:
    """The smoothed mean target of each row's level, a column per answer, for all rows."""
    shape = int(codes.max()) + 1, teacher.block_count
    cells = codes[teacher.rows] * shape[1] + teacher.blocks

    def sums(values: np.ndarray) -> np.ndarray:
        return np.bincount(cells, values, shape[0] * shape[1]).reshape(shape)

    mass = sums(teacher.weights)
    level_mass, usable_mass = mass.sum(axis=1), teacher.without_own_block(mass).ravel()[cells]
    columns = []
    for answer in teacher.answers.T:
        # Centred on one mean: a mean per block would differ between blocks and so hint at their targets.
        prior = np.average(answer, weights=teacher.weights)
        total = sums((answer - prior) * teacher.weights)
        level_total = total.sum(axis=1)
        smoothing = _smoothing(level_total, level_mass, np.average((answer - prior) ** 2, weights=teacher.weights))
        column = (level_total / (level_mass + smoothing))[codes]
        column[teacher.rows] = teacher.without_own_block(total).ravel()[cells] / (usable_mass + smoothing)
        column = (column + prior).astype(np.float32)
        column = np.log((column + 1e-3) / (1.001 - column)) if teacher.of_classes else column
        # Coarse values are quicker to bin and to split on, and do not let a tree tell the blocks apart.
        step = column[teacher.rows[:: max(1, len(teacher.rows) // 10_000)]].std() / STEPS_PER_DEVIATION or 1
        columns.append(np.round(column / step) * step)
    return columns


def _smoothing(totals: np.ndarray, masses: np.ndarray, variance: float) -> float:
    """The variance within levels over that between them: the more the levels differ, the less they are shrunk."""
    repeated = masses > 1
    excess = (totals[repeated] ** 2 / masses[repeated] - variance).sum()
    between = excess / max(1, (masses[repeated] - 1).sum())
    return float(np.clip((variance - between) / between, *SMOOTHING)) if between > 0 else SMOOTHING[1]


def cross_fit(teacher: Teacher, count: int, learn: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    """For all `count` rows. `learn(known, rows)` gets a mask over the training rows, and the rows to describe."""
    others = np.setdiff1d(np.arange(count), teacher.rows, assume_unique=True)
    described = learn(np.ones(len(teacher.rows), bool), others)
    values = np.full((count, described.shape[1]), np.nan, np.float32)
    values[others] = described
    for known, asked in teacher.lessons():
        if known.any() and asked.any():
            values[teacher.rows[asked]] = learn(known, teacher.rows[asked])
    return values


def encode_text(text: sparse.csr_matrix, teacher: Teacher) -> np.ndarray:
    """Each row's terms, weighted by how their presence shifts the target."""
    training = text[teacher.rows].T
    centred = (teacher.answers - teacher.answers.mean(axis=0)).astype(np.float32)

    def learn(known: np.ndarray, rows: np.ndarray) -> np.ndarray:
        weights = (teacher.weights * known).astype(np.float32)[:, None]
        return text[rows] @ ((training @ (centred * weights)) / (training @ weights + 0.5))

    return cross_fit(teacher, text.shape[0], learn)
