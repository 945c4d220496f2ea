"""The forms in which a model can ask for the features."""

from dataclasses import dataclass
from enum import Flag
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from foldstack.features.base import FEW_LEVELS
from foldstack.features.dataset import Dataset
from foldstack.features.fold_features import FoldFeatures
from foldstack.features.one_hot import one_hot, one_hot_members

MAX_ONE_HOT = 400
BESIDE_SPARSE = 0.1  # a sparse row has length 1; unscaled columns beside it would be barely regularised
CHUNK_ROWS = 100_000


class View(Flag):
    """Kept models store these numbers: give a new view a new one."""

    PLAIN = 1  # numbers, category codes, counts and row statistics; blanks stay NaN
    ENCODED = 2  # PLAIN, with target encodings and formulas in place of many-level codes
    SCALED = 4  # ENCODED, standardised and one-hot, with no blanks
    BINNED = 8  # SCALED, with each number also as ramps between its quantiles
    SPARSE = 16  # BINNED, with TF-IDF of free text; a sparse matrix when there is any
    ONE_HOT = 32  # a sparse matrix: scaled numbers, a column per level that repeats, and TF-IDF; no encodings
    FRAME = 64  # SCALED, as a DataFrame with names
    RAW = 128  # the DataFrame as it was read, with the competitor's own features
    NEIGHBOURS = 256  # joins another, as in SCALED | NEIGHBOURS: the nearness of each class's training rows

    @property
    def form(self) -> "View":
        return self & ~View.NEIGHBOURS or View.ENCODED

    @property
    def is_encoded(self) -> bool:
        return self.form not in {View.PLAIN, View.ONE_HOT, View.RAW}

    @property
    def is_scaled(self) -> bool:
        return self.form not in {View.PLAIN, View.ENCODED, View.RAW}


@dataclass(frozen=True)
class Table:
    """One view of one fold's features."""

    data: Dataset
    view: View
    fitted: list[FoldFeatures]

    def take(self, rows: np.ndarray) -> Any:
        if self.view.form is View.RAW:
            assert self.data.frame is not None
            added = {name: part.values[rows, n] for part in self.fitted for n, name in enumerate(part.origins)}
            return self.data.frame.iloc[rows].reset_index(drop=True).assign(**added)
        matrix = np.zeros((len(rows), max(1, len(self._dense_origins()))), np.float32)
        for start in range(0, len(rows), CHUNK_ROWS):  # in chunks, so that the matrix is the only large copy
            chunk = slice(start, start + CHUNK_ROWS)
            if blocks := [block for block in self._blocks(rows[chunk]) if block.size]:
                np.concatenate(blocks, axis=1, out=matrix[chunk], casting="unsafe")
        if self.view.form is View.FRAME:
            return pd.DataFrame(matrix, columns=_numbered_when_repeated(self.origins), copy=False)
        if parts := [part[rows] for part, _ in self._sparse_parts]:
            return sparse.hstack([sparse.csr_matrix(matrix * BESIDE_SPARSE), *parts], "csr")
        return matrix

    @property
    def has_text(self) -> bool:
        return self.view.form in {View.SPARSE, View.ONE_HOT} and bool(self.data.featurizer.terms)

    @property
    def sparse_entries(self) -> int:
        """In a typical row."""
        terms = self.data.columns.text.nnz // self.data.known_count if self.has_text else 0
        return terms + (len(one_hot_members(self.data)) if self.view.form is View.ONE_HOT else 0)

    @cached_property
    def _sparse_parts(self) -> list[tuple[sparse.csr_matrix, list[str]]]:
        parts = [one_hot(self.data)] if self.view.form is View.ONE_HOT else []
        if self.has_text:
            origins = [terms.column for terms in self.data.featurizer.terms for _ in range(terms.width)]
            parts.append((self.data.columns.text, origins))
        return parts

    @property
    def origins(self) -> list[str]:
        """For each column, the original column or columns that it was made from."""
        if self.view.form is View.RAW:
            return list(self.take(np.arange(0)))
        origins = self._dense_origins() or ["(no feature varies)"]
        return origins + [origin for _, names in self._sparse_parts for origin in names]

    @property
    def expected_width(self) -> int:
        """Before any fold's encodings have been chosen."""
        encoded = min(20, 2 * len(self.data.featurizer.keys)) if self.view.is_encoded else 0
        near = 2 * max(3, len(self.data.target.outputs)) if View.NEIGHBOURS in self.view else 0
        return len(self._dense_origins()) + encoded + near or 1

    @property
    def categories(self) -> dict[int, int]:
        """The columns that hold category codes, with their number of levels."""
        if self.view.form not in {View.PLAIN, View.ENCODED}:
            return {}
        return {column: self.data.featurizer.keys[place].size for column, place in enumerate(self._coded())}

    def _coded(self) -> list[int]:
        most = np.inf if self.view.form is View.PLAIN else FEW_LEVELS + 1
        keys = enumerate(self.data.featurizer.keys)
        return [place for place, key in keys if key.is_category and key.carries_over and key.size <= most]

    def _one_hot(self) -> tuple[list[int], list[int]]:
        """Keys and their codes. Numbers with a few levels count too: they may be codes."""
        pairs = [
            (place, code)
            for place, key in enumerate(self.data.featurizer.keys)
            if key.carries_over
            and self.view.form is not View.ONE_HOT
            and (key.is_category or self._wants_levels(key.size))
            for code in np.flatnonzero(key.counts[:FEW_LEVELS] >= max(5, self.data.known_count // 2000))
        ][:MAX_ONE_HOT]
        return [place for place, _ in pairs], [int(code) for _, code in pairs]

    def _wants_levels(self, size: int) -> bool:
        return self._has_ramps and 3 < size <= FEW_LEVELS and len(self.data.featurizer.numbers) <= 40

    @property
    def _has_ramps(self) -> bool:
        return self.view.form in {View.BINNED, View.SPARSE}

    def _blocks(self, rows: np.ndarray) -> list[np.ndarray]:
        data = self.data
        numbers, summaries = data.columns.numbers[rows], data.columns.summaries[rows]

        def codes(places: list[int]) -> np.ndarray:
            distinct, back = np.unique(np.array(places, int), return_inverse=True)
            return np.array([data.columns.keys[:, place][rows] for place in distinct])[back].T.reshape(len(rows), -1)

        if not self.view.is_scaled:
            return [codes(self._coded()), numbers, summaries, *(part.values[rows] for part in self.fitted)]
        places, levels = self._one_hot()
        return [
            data.scaler.transform(np.hstack([numbers, summaries])),
            *(part.scaler.transform(part.values[rows]) for part in self.fitted),
            np.isnan(numbers[:, data.with_blanks]),
            codes(places) == np.array(levels, np.int32),
            *([data.ramps.transform(numbers)] if self._has_ramps else []),
        ]

    def _dense_origins(self) -> list[str]:
        featurizer = self.data.featurizer
        numbers = [part.column for part in featurizer.numbers]
        origins = numbers + featurizer.summary_origins + [name for part in self.fitted for name in part.origins]
        if not self.view.is_scaled:
            return [featurizer.keys[place].part.column for place in self._coded()] + origins
        origins += [numbers[column] for column in self.data.with_blanks]
        origins += [featurizer.keys[place].part.column for place in self._one_hot()[0]]
        return origins + [numbers[column] for column in self.data.ramps.columns if self._has_ramps]


def _numbered_when_repeated(names: list[str]) -> list[str]:
    repeats = pd.Series(names).groupby(names).cumcount()
    return [f"{name}#{repeat}" if repeat else name for name, repeat in zip(names, repeats, strict=True)]
