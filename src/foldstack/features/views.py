"""The forms in which a model can ask for the features.

Saved models depend on each view's columns and their order: add a view rather than change one.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Flag
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from foldstack.core.serialization import stored_as
from foldstack.features.dataset import Dataset
from foldstack.features.preprocessing import (
    FEW_LEVELS,
    MIN_REPEATED_NUMBERS,
    NEIGHBOURS_SOURCE,
    Feature,
    FeatureKind,
    count_levels,
    describe_extractor,
    group_source,
)
from foldstack.features.scaling import Scaler

MAX_INDICATORS = 400  # dense one-hot columns
MIN_INDICATOR_ROWS = 5
ROWS_PER_INDICATOR_ROW = 2000  # in a large table, a level needs one row in so many
MAX_NUMBERS_WITH_INDICATORS = 40
MAX_PAIRS_OF_OLD_MODELS = 45
MAX_PAIRED_CELLS = 3_000_000
MIN_PAIRED_LEVELS = 50
DENSE_WEIGHT = 0.1  # a sparse row has length 1; unscaled columns beside it would be barely regularised
CHUNK_ROWS = 100_000
TYPICAL_ENCODINGS = 20
TYPICAL_LAG_FEATURES = 50
TYPICAL_POOL = 90
SCREENED_NUMBERS = 300
RESERVED_CHARACTERS = str.maketrans(dict.fromkeys('[]{}<":,', "_"))  # LightGBM or XGBoost refuses them in a name
# scikit-learn's encoders and imputers fail on pd.NA.
STRINGS_WITH_NAN = "string[pyarrow_numpy]" if pd.__version__ < "2.3" else pd.StringDtype("pyarrow", np.nan)


@stored_as("view")
class View(Flag):
    """The form in which a model gets its features, as in `train(model, view=View.SCALED)`.

    Attributes:
        PLAIN: An array of numbers, category codes, counts and row statistics. Missing values stay NaN.
        ENCODED: PLAIN, with target encodings and formulas in place of codes that have many levels. For trees.
        SCALED: ENCODED, standardised and one-hot encoded, with no missing values. For distances and gradients.
        BINNED: SCALED, plus a piecewise-linear encoding of each number between its quantiles.
        SPARSE: BINNED, plus the TF-IDF of free text. A sparse matrix if there is any.
        ONE_HOT: A sparse matrix of scaled numbers, a column per level that repeats, and TF-IDF. No target encodings.
        FRAME: SCALED, as a DataFrame with column names.
        RAW: The typed DataFrame as it was read, with your own features.
        NEIGHBOURS: Joins another view, as in `View.SCALED | View.NEIGHBOURS`, and adds each row's distance to the
            nearest training rows of each class.
        POOL: Joins another view, and adds the best of hundreds of random formulas, deviations from a group's mean and
            target encodings, and principal components. Each further seed searches one more round.
        SCREENED: Joins another view. Of a very wide table it keeps the numbers that are most related to the target.
    """

    PLAIN = 1
    ENCODED = 2
    SCALED = 4
    BINNED = 8
    SPARSE = 16
    ONE_HOT = 32
    FRAME = 64
    RAW = 128
    NEIGHBOURS = 256
    POOL = 512
    SCREENED = 1024

    @property
    def form(self) -> "View":
        """Without those that only join another."""
        return self & ~(View.NEIGHBOURS | View.POOL | View.SCREENED) or View.ENCODED

    @property
    def is_encoded(self) -> bool:
        return self.form not in {View.PLAIN, View.ONE_HOT, View.RAW}

    @property
    def is_scaled(self) -> bool:
        return self.form not in {View.PLAIN, View.ENCODED, View.RAW}


def is_screened(data: Dataset, view: View) -> bool:
    """Screening can lose a column that matters only together with another, so it must at least halve the table."""
    is_wide = len(data.preprocessor.numbers) > 2 * SCREENED_NUMBERS
    return View.SCREENED in view and view.form is not View.RAW and is_wide


@dataclass(frozen=True)
class FeatureBlock:
    """Columns that differ from fold to fold, for every row of the dataset."""

    features: list[Feature]
    values: np.ndarray
    scaler: Scaler | None  # None leaves them as they are in every view

    def scaled(self, rows: np.ndarray) -> np.ndarray:
        return self.values[rows] if self.scaler is None else self.scaler.transform(self.values[rows])


@dataclass(frozen=True)
class Table:
    """One view of one fold's features. Without blocks it has those that all folds share."""

    data: Dataset
    view: View
    blocks: Sequence[FeatureBlock] = ()
    dropped: frozenset[str] = frozenset()  # input columns that screening left out

    def take(self, rows: np.ndarray) -> Any:
        """The model's input for the rows at these positions: an array, a DataFrame or a sparse matrix."""
        if self.view.form in {View.RAW, View.FRAME}:
            return self.take_frame(rows)
        matrix = self._take_dense(rows)
        if not self._sparse_parts:
            return matrix
        parts = [part[rows] for part, _ in self._sparse_parts]
        return sparse.hstack([sparse.csr_matrix(matrix * DENSE_WEIGHT), *parts], "csr")

    def take_frame(self, rows: np.ndarray) -> pd.DataFrame:
        """The same with column names, but without the sparse columns."""
        if self.view.form is View.RAW:
            return self._take_raw(rows)
        matrix = self._take_dense(rows)
        return pd.DataFrame(matrix, columns=self.names[: matrix.shape[1]], copy=False)

    @cached_property
    def features(self) -> list[Feature]:
        """What each column is."""
        if self.view.form is View.RAW:
            return [Feature(name, (name,), is_original=True) for name in self._take_raw(np.arange(0))]
        dense = self._dense_features or [Feature("(no feature varies)", ("(no feature varies)",))]
        return dense + [feature for _, features in self._sparse_parts for feature in features]

    @cached_property
    def names(self) -> list[str]:
        """A distinct name for each column. An input column that is passed on keeps its own."""
        if self.data.numbered_names:
            return _made_distinct([" & ".join(feature.sources) for feature in self.features])
        return _made_distinct([feature.name for feature in self.features])

    @property
    def input_columns(self) -> list[tuple[str, ...]]:
        """For each column, all the original columns that it depends on."""
        preprocessor = self.data.preprocessor
        expanded: dict[tuple[str, ...], tuple[str, ...]] = {(NEIGHBOURS_SOURCE,): tuple(self.data.columns)}
        for group, members in preprocessor.column_groups.items():
            expanded[group_source(group),] = tuple(preprocessor.numbers[member].column for member in members)
        return [expanded.get(feature.sources, feature.sources) for feature in self.features]

    def sum_by_source(self, values: np.ndarray) -> dict[str, float]:
        """From a value per column to one per original column. A feature made from several is split equally."""
        positions: dict[tuple[str, ...], int] = {}
        codes = [positions.setdefault(feature.sources, len(positions)) for feature in self.features]
        totals: dict[str, float] = {}
        for sources, total in zip(positions, np.bincount(codes, values), strict=True):
            for source in sources:
                totals[source] = totals.get(source, 0.0) + float(total) / len(sources)
        return totals

    @property
    def categories(self) -> dict[int, int]:
        """The columns that hold category codes, with their number of levels."""
        if self.view.form not in {View.PLAIN, View.ENCODED}:
            return {}
        categoricals = self.data.preprocessor.categoricals
        return {column: categoricals[position].size for column, position in enumerate(self._coded)}

    @property
    def has_text(self) -> bool:
        return self.view.form in {View.SPARSE, View.ONE_HOT} and bool(self.data.preprocessor.texts)

    @property
    def sparse_entries(self) -> int:
        """Non-zeros in the sparse part of a typical row."""
        ngrams = self.data.base.tfidf.nnz // self.data.known_count if self.has_text else 0
        levels = len(_one_hot_groups(self.data)) if self.view.form is View.ONE_HOT else 0
        return ngrams + levels

    @property
    def expected_width(self) -> int:
        """An estimate of the dense columns, before any fold's generators have been fitted."""
        width = len(self._dense_features)
        if is_screened(self.data, self.view):
            width = width * SCREENED_NUMBERS // len(self.data.preprocessor.numbers)
        if View.POOL in self.view:
            width += TYPICAL_POOL
        if self.data.timeline is not None:
            width += TYPICAL_LAG_FEATURES * len(self.data.target.outputs)
        elif self.view.is_encoded:
            width += min(TYPICAL_ENCODINGS, 2 * len(self.data.preprocessor.categoricals))
        if View.NEIGHBOURS in self.view:
            width += 2 * max(3, len(self.data.target.outputs))
        return max(1, width)

    def _take_dense(self, rows: np.ndarray) -> np.ndarray:
        matrix = np.zeros((len(rows), max(1, len(self._dense_features))), np.float32)
        for start in range(0, len(rows), CHUNK_ROWS):  # in chunks, so that the matrix is the only large copy
            chunk = slice(start, start + CHUNK_ROWS)
            parts = [part for part in self._dense_parts(rows[chunk]) if part.size]
            if self.dropped:
                matrix[chunk] = np.hstack(parts, dtype=np.float32, casting="unsafe")[:, self._kept_columns]
            elif parts:
                np.concatenate(parts, axis=1, out=matrix[chunk], casting="unsafe")
        return matrix

    def _take_raw(self, rows: np.ndarray) -> pd.DataFrame:
        assert self.data.frame is not None
        frame = self.data.frame.iloc[rows].reset_index(drop=True)
        for name in frame.select_dtypes("string"):
            frame[name] = frame[name].astype(STRINGS_WITH_NAN)
        for block in self.blocks:
            for feature, values in zip(block.features, block.values[rows].T, strict=True):
                name = " & ".join(feature.sources) if self.data.numbered_names else feature.name
                frame[name] = values
        return frame

    @cached_property
    def _coded(self) -> list[int]:
        """The categoricals that an unscaled view gives as codes."""
        has_encodings = self.view.is_encoded and self.data.preprocessor.makes(FeatureKind.TARGET_ENCODING)
        max_size = FEW_LEVELS + 1 if has_encodings else np.inf
        return [
            position
            for position, categorical in enumerate(self.data.preprocessor.categoricals)
            if categorical.is_string and categorical.overlaps_test and categorical.size <= max_size
        ]

    @property
    def _is_binned(self) -> bool:
        return self.view.form in {View.BINNED, View.SPARSE}

    @cached_property
    def _indicators(self) -> list[tuple[int, int]]:
        """The categorical and the code behind each dense one-hot column of a scaled view."""
        if self.view.form is View.ONE_HOT:
            return []
        preprocessor = self.data.preprocessor
        min_rows = max(MIN_INDICATOR_ROWS, self.data.known_count // ROWS_PER_INDICATOR_ROW)
        includes_numbers = self._is_binned and len(preprocessor.numbers) <= MAX_NUMBERS_WITH_INDICATORS
        indicators = []
        for position, categorical in enumerate(preprocessor.categoricals):
            may_be_codes = includes_numbers and 3 < categorical.size <= FEW_LEVELS
            if categorical.overlaps_test and (categorical.is_string or may_be_codes):
                common_codes = np.flatnonzero(categorical.counts[:FEW_LEVELS] >= min_rows)
                indicators += [(position, int(code)) for code in common_codes]
        return indicators[:MAX_INDICATORS]

    def _dense_parts(self, rows: np.ndarray) -> list[np.ndarray]:
        """In the order of `_unscreened_features`."""
        data = self.data
        numbers, summaries = data.base.numbers[rows], data.base.summaries[rows]
        if not self.view.is_scaled:
            return [self._codes(rows, self._coded), numbers, summaries, *(block.values[rows] for block in self.blocks)]
        indicated_codes = self._codes(rows, [position for position, _ in self._indicators])
        parts = [
            data.scaler.transform(np.hstack([numbers, summaries])),
            *(block.scaled(rows) for block in self.blocks),
            np.isnan(numbers[:, data.numbers_with_missing]),
            indicated_codes == np.array([code for _, code in self._indicators], np.int32),
        ]
        if self._is_binned:
            parts.append(data.piecewise.transform(numbers))
        return parts

    @cached_property
    def _kept_columns(self) -> list[int]:
        """A feature of several columns stays: it was chosen for what it adds."""
        features = enumerate(self._unscreened_features)
        return [index for index, each in features if len(each.sources) > 1 or each.sources[0] not in self.dropped]

    @cached_property
    def _dense_features(self) -> list[Feature]:
        features = self._unscreened_features
        return [features[index] for index in self._kept_columns] if self.dropped else features

    @cached_property
    def _unscreened_features(self) -> list[Feature]:
        preprocessor = self.data.preprocessor
        numbers = preprocessor.describe_numbers()
        features = numbers + preprocessor.describe_summaries()
        for block in self.blocks:
            features += block.features
        if not self.view.is_scaled:
            coded = [preprocessor.categoricals[position].extractor for position in self._coded]
            return [describe_extractor(extractor) for extractor in coded] + features
        for position in self.data.numbers_with_missing:
            features.append(Feature(f"is_missing({numbers[position].name})", numbers[position].sources))
        for position, code in self._indicators:
            categorical = preprocessor.categoricals[position]
            name = f"{categorical.extractor.name}={_level_name(categorical.levels[code])}"
            features.append(Feature(name, (categorical.extractor.column,)))
        if self._is_binned:
            for position, start in zip(self.data.piecewise.columns, self.data.piecewise.starts, strict=True):
                edge = preprocessor.number_ranges[position].inverse(start)
                features.append(Feature(f"bin({numbers[position].name} from {edge:g})", numbers[position].sources))
        return features

    def _codes(self, rows: np.ndarray, positions: list[int]) -> np.ndarray:
        """Gathered once for each distinct categorical, and column by column, as they lie in memory."""
        distinct, inverse = np.unique(np.array(positions, int), return_inverse=True)
        gathered = np.array([self.data.base.codes[:, position][rows] for position in distinct])
        return gathered[inverse].T.reshape(len(rows), len(positions))

    @cached_property
    def _sparse_parts(self) -> list[tuple[sparse.csr_matrix, list[Feature]]]:
        parts = []
        if self.view.form is View.ONE_HOT:
            parts.append(_sparse_one_hot(self.data))
        if self.has_text:
            features = []
            for tfidf in self.data.preprocessor.texts:
                column = tfidf.ngrams.column
                features += [Feature(f"{tfidf.ngrams.analyzer}_tfidf({column})", (column,))] * len(tfidf.vocabulary)
            parts.append((self.data.base.tfidf, features))
        return parts


def _one_hot_groups(data: Dataset) -> list[tuple[int, ...]]:
    """Every categorical, and pairs of those with many levels."""
    categoricals = data.preprocessor.categoricals
    usable = [position for position, categorical in enumerate(categoricals) if categorical.overlaps_test]
    singles: list[tuple[int, ...]] = [(position,) for position in usable]
    pairs = list(combinations([position for position in usable if categoricals[position].size > MIN_PAIRED_LEVELS], 2))
    if len(pairs) * data.known_count > MAX_PAIRED_CELLS or not data.preprocessor.makes(FeatureKind.INTERACTIONS):
        return singles
    if not data.pairs_must_repeat:
        return singles + pairs if len(usable) * (len(usable) - 1) / 2 <= MAX_PAIRS_OF_OLD_MODELS else singles

    def repeats(pair: tuple[int, ...]) -> bool:
        counts = np.bincount(data.preprocessor.combine_codes(data.base.codes[: data.known_count], pair))
        return bool(counts[counts > 1].sum() >= MIN_REPEATED_NUMBERS * data.known_count)

    return singles + list(filter(repeats, pairs))


def _sparse_one_hot(data: Dataset) -> tuple[sparse.csr_matrix, list[Feature]]:
    """A column for every level that repeats. Each row has a length of about 1."""
    groups = _one_hot_groups(data)
    matrices, features = [sparse.csr_matrix((data.row_count, 0), dtype=np.float32)], []
    for group in groups:
        codes = data.preprocessor.combine_codes(data.base.codes, group)
        level_repeats = count_levels(codes, data.known_count, data.duplicate_rows) > 1
        has_entry = level_repeats[codes]
        values = np.full(has_entry.sum(), len(groups) ** -0.5, np.float32)
        columns = (np.cumsum(level_repeats) - 1)[codes[has_entry]]
        row_starts = np.append(0, np.cumsum(has_entry))
        width = int(level_repeats.sum())
        matrices.append(sparse.csr_matrix((values, columns, row_starts), shape=(data.row_count, width)))
        features += [data.preprocessor.describe_categoricals(group, "one_hot")] * width
    return sparse.hstack(matrices, "csr"), features


def _level_name(level: Any) -> str:
    if pd.isna(level):
        return "missing"
    return level.translate(RESERVED_CHARACTERS) if isinstance(level, str) else f"{level:.15g}"


def _made_distinct(names: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        distinct.append(f"{name}#{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return distinct
