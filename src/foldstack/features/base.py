"""The features that never see the target: fitted once on train and test, then applied to any rows."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import sparse

from foldstack.features.parts import Length, Part, date_parts, string_pieces, test_shares_values
from foldstack.features.text import Terms, is_free_text, text_terms

FEW_LEVELS = 32
MAX_NUMBER_KEYS = 100
MIN_REPEATED = 0.05  # the share of rows whose value occurs again; with fewer there is nothing to count or encode
MIN_REPEATED_NUMBERS = 0.3
LARGEST = 1e30  # leaves room in float32


@dataclass(frozen=True)
class Key:
    """A part whose values repeat: a category, or a number that may be a code."""

    part: Part
    levels: pd.Index
    counts: np.ndarray
    is_category: bool
    carries_over: bool

    @property
    def size(self) -> int:
        """The last code stands for every value that was not seen."""
        return len(self.levels) + 1

    def codes(self, values: pd.Series) -> np.ndarray:
        own, distinct = pd.factorize(values, use_na_sentinel=False)
        found = self.levels.get_indexer(distinct)
        return np.where(found < 0, len(self.levels), found).astype(np.int32)[own]


@dataclass(frozen=True)
class Columns:
    """Features for a set of rows. Featurizer says what each column is."""

    numbers: np.ndarray
    summaries: np.ndarray
    keys: np.ndarray
    text: sparse.csr_matrix

    def followed_by(self, other: "Columns") -> "Columns":
        pairs = ((self.numbers, other.numbers), (self.summaries, other.summaries), (self.keys, other.keys))
        numbers, summaries, keys = map(np.concatenate, pairs)
        return Columns(numbers, summaries, keys, sparse.vstack([self.text, other.text], "csr"))


@dataclass
class Featurizer:
    numbers: list[Part] = field(default_factory=list)
    keys: list[Key] = field(default_factory=list)
    terms: list[Terms] = field(default_factory=list)
    families: dict[str, list[int]] = field(default_factory=dict)  # numbers that are summarised per row

    @classmethod
    def fit(cls, frame: pd.DataFrame, labelled: int, id_column: str, forecasting: bool) -> "Featurizer":
        """The first `labelled` rows are train's; the others are test's."""
        featurizer = cls()
        for column, values in frame.items():
            for part in featurizer._parts(str(column), values, labelled, column == id_column, forecasting):
                featurizer._add(part, part.take(values), labelled)
        sample = frame.iloc[:: max(1, len(frame) // 5000)]
        featurizer.families = _families(featurizer.numbers, featurizer._numbers(sample))
        return featurizer

    def transform(self, frame: pd.DataFrame) -> Columns:
        numbers = self._numbers(frame)
        keys = np.empty((len(frame), len(self.keys)), np.int32, order="F")
        for place, key in enumerate(self.keys):
            keys[:, place] = key.codes(key.part.take(frame[key.part.column]))
        summaries = [np.append(self.keys[place].counts, 1)[keys[:, place]] for place in self._counted()]
        for members in self.families.values():
            summaries += _row_statistics(numbers[:, members])
        blank = sparse.csr_matrix((len(frame), 0), dtype=np.float32)
        text = sparse.hstack([blank, *(terms.transform(frame) for terms in self.terms)], "csr")
        return Columns(numbers, as_matrix(summaries, len(frame)), keys, text)

    @property
    def summary_origins(self) -> list[str]:
        counted = [self.keys[place].part.column for place in self._counted()]
        return counted + [f"(row statistics of {name})" for name in self.families for _ in range(ROW_STATISTICS)]

    def _parts(self, column: str, values: pd.Series, labelled: int, is_id: bool, forecasting: bool) -> list[Part]:
        if values.dtype.kind == "M":
            return date_parts(column, values, labelled, forecasting)
        if values.dtype.kind == "f":
            return [Part(column)]
        distinct = pd.Series(values.dropna().unique())
        if not is_id and is_free_text(distinct, len(values)):
            self.terms += text_terms(column, values)
            return [Part(column), Length(column)]
        if len(distinct) <= FEW_LEVELS:
            return [Part(column)]
        return [Part(column), *string_pieces(column, distinct.iloc[:: max(1, len(distinct) // 5000)], is_id)]

    def _add(self, part: Part, values: pd.Series, labelled: int) -> None:
        is_number = values.dtype.kind == "f"
        codes, levels = pd.factorize(values, use_na_sentinel=False)
        if codes[:labelled].max() == 0:
            return
        counts = np.bincount(codes)
        known = ~pd.isna(levels)
        repeated = counts[known & (counts > 1)].sum() / max(1, counts[known].sum())
        if is_number:
            self.numbers.append(part)
            if repeated < MIN_REPEATED_NUMBERS or len(self.keys) >= MAX_NUMBER_KEYS:
                return
        elif repeated < MIN_REPEATED:
            return
        # Never in order of appearance, which would give away the order of the file.
        order = levels.argsort() if is_number or len(levels) <= FEW_LEVELS else _commonest_first(levels, counts)
        self.keys.append(Key(part, levels[order], counts[order], not is_number, test_shares_values(codes, labelled)))

    def _counted(self) -> list[int]:
        """The count of a common level only renames it."""
        return [place for place, key in enumerate(self.keys) if key.size > (FEW_LEVELS if key.is_category else 200)]

    def _numbers(self, frame: pd.DataFrame) -> np.ndarray:
        numbers = np.empty((len(frame), len(self.numbers)), np.float32)
        for place, part in enumerate(self.numbers):
            numbers[:, place] = part.take(frame[part.column]).to_numpy().clip(-LARGEST, LARGEST)
        return numbers


def as_matrix(columns: list[np.ndarray], rows: int) -> np.ndarray:
    matrix = np.empty((rows, len(columns)), np.float32)
    for place, column in enumerate(columns):
        matrix[:, place] = column
    return matrix


def _commonest_first(levels: pd.Index, counts: np.ndarray) -> np.ndarray:
    return np.lexsort((pd.util.hash_array(np.asarray(levels.fillna(""), object), categorize=False), -counts))


def _families(parts: list[Part], sample: np.ndarray) -> dict[str, list[int]]:
    """Columns that look like the same kind of thing, so that their sum means something."""
    families = defaultdict(list)
    for place, (part, values) in enumerate(zip(parts, sample.T, strict=True)):
        known = values[~np.isnan(values)]
        stem = re.sub(r"\d+$", "", part.name)
        if type(part) is not Part or not len(known):
            continue
        if np.isin(known, (0, 1)).all():
            families["flags"].append(place)
        elif known.min() == 0 and (known == 0).mean() > 0.3:
            families["amounts"].append(place)
        elif stem != part.name:
            families[f"{stem}*"].append(place)
    return {name: members for name, members in families.items() if len(members) >= 4}


ROW_STATISTICS = 4


def _row_statistics(values: np.ndarray) -> list[np.ndarray]:
    filled = np.nan_to_num(values.astype(float), copy=False)
    return [filled.sum(axis=1), filled.max(axis=1), filled.std(axis=1), (filled != 0).sum(axis=1)]
