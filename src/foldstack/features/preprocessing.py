"""The features that never see the target: fitted once on train and test, then applied to any rows."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from foldstack.core.errors import InputError, suggestion
from foldstack.core.serialization import stored_as
from foldstack.features.extractors import (
    CalendarField,
    Extractor,
    TextLength,
    Token,
    date_extractors,
    overlaps_test,
    token_extractors,
)
from foldstack.features.scaling import Float32Range, subsample, to_float32
from foldstack.features.text import Tfidf, fit_tfidf, is_free_text

FEW_LEVELS = 32  # up to here, a category is one-hot encoded or given to a booster as it is
MAX_NUMERIC_CATEGORICALS = 100
MIN_REPEATED_STRINGS = 0.05  # the share of rows whose value occurs again; with fewer there is nothing to encode
MIN_REPEATED_NUMBERS = 0.3
MIN_COUNTED_NUMBERS = 200  # distinct values; the count of a common level only renames it
SAMPLE_ROWS = 5000
MIN_GROUP_COLUMNS = 4
MIN_ZERO_SHARE = 0.3  # of a column of amounts
ROW_STATISTICS = ("sum", "max", "std", "nonzero")
AMOUNTS = "amounts"
NEIGHBOURS_SOURCE = "(neighbours)"


@stored_as("feature_kind")
class FeatureKind(StrEnum):
    """The automatic features that `skip_features` in features.py can turn off."""

    CALENDAR = "calendar"
    TOKENS = "tokens"
    COUNTS = "counts"
    ROW_STATISTICS = "row_statistics"
    TFIDF = "tfidf"
    TEXT_SCORE = "text_score"
    TARGET_ENCODING = "target_encoding"
    INTERACTIONS = "interactions"
    FORMULAS = "formulas"
    LAGS = "lags"

    @classmethod
    def parse(cls, names: Any) -> frozenset["FeatureKind"]:
        """From a name, or a list of names."""
        names = names if isinstance(names, list | tuple | set) else [names]
        known = [kind.value for kind in cls]
        for name in names:
            if name not in known:
                hint = suggestion(str(name), known) or f" The kinds are: {', '.join(known)}."
                raise InputError(f"skip_features in features.py holds {name!r}, which is no kind of feature.{hint}")
        return frozenset(map(cls, names))


OPTIONAL_EXTRACTORS = {CalendarField: FeatureKind.CALENDAR, Token: FeatureKind.TOKENS}


class Feature(NamedTuple):
    """What one column of a model's input is."""

    name: str
    sources: tuple[str, ...]  # the original columns, which share its importance
    is_original: bool = False  # the column's own value, or its code


@stored_as("categorical")
@dataclass(frozen=True)
class Categorical:
    """A column whose values repeat: strings, or numbers that may be codes."""

    extractor: Extractor
    levels: pd.Index  # a missing value is a level too
    counts: np.ndarray
    is_string: bool
    overlaps_test: bool

    @property
    def size(self) -> int:
        """The number of codes. The last stands for every value that was not seen."""
        return len(self.levels) + 1

    def encode(self, values: pd.Series) -> np.ndarray:
        positions, distinct = pd.factorize(values, use_na_sentinel=False)
        codes = self.levels.get_indexer(distinct)
        missing_level = np.flatnonzero(self.levels.isna())
        if len(missing_level):  # NaN and pd.NA do not match each other
            codes[pd.isna(distinct)] = missing_level[0]
        codes[codes < 0] = len(self.levels)
        return codes.astype(np.int32)[positions]


@stored_as("base_features")
@dataclass(frozen=True)
class BaseFeatures:
    """What the preprocessor makes of a set of rows."""

    numbers: np.ndarray
    summaries: np.ndarray  # counts, then row statistics
    codes: np.ndarray  # a column per categorical
    tfidf: sparse.csr_matrix

    def append(self, other: "BaseFeatures") -> "BaseFeatures":
        return BaseFeatures(
            np.concatenate([self.numbers, other.numbers]),
            np.concatenate([self.summaries, other.summaries]),
            np.concatenate([self.codes, other.codes]),
            sparse.vstack([self.tfidf, other.tfidf], "csr"),
        )


@stored_as("preprocessor")
@dataclass
class Preprocessor:
    """Which features are made from a frame of floats, dates and strings."""

    numbers: list[Extractor] = field(default_factory=list)
    categoricals: list[Categorical] = field(default_factory=list)
    texts: list[Tfidf] = field(default_factory=list)
    counted: list[int] = field(default_factory=list)  # the categoricals that get a count feature
    column_groups: dict[str, list[int]] = field(default_factory=dict)  # the numbers that get row statistics
    number_ranges: list[Float32Range] = field(default_factory=list)
    summary_ranges: list[Float32Range] = field(default_factory=list)
    skipped: frozenset[FeatureKind] = frozenset()
    cyclic_dates: tuple[str, ...] = ()  # the columns that get neither the elapsed time nor the year

    def makes(self, kind: FeatureKind) -> bool:
        return kind not in self.skipped

    def fit_transform(
        self,
        frame: pd.DataFrame,
        labelled_count: int,
        id_column: str,
        forecasting: bool,
        duplicate_rows: np.ndarray | None = None,
    ) -> BaseFeatures:
        """The first `labelled_count` rows are train's, and the others test's. `duplicate_rows` are not counted."""
        matrices = []
        for column, values in frame.items():
            extractors = _choose_extractors(str(column), values, labelled_count, column == id_column, forecasting)
            if column in self.cyclic_dates:
                extractors = [each for each in extractors if isinstance(each, CalendarField) and each.field != "year"]
            for extractor in extractors:
                if OPTIONAL_EXTRACTORS.get(type(extractor)) not in self.skipped:
                    self._add(extractor, extractor.extract(values), labelled_count, duplicate_rows)
            if TextLength(str(column)) in extractors and self.makes(FeatureKind.TFIDF):
                for tfidf, matrix in fit_tfidf(str(column), values):
                    self.texts.append(tfidf)
                    matrices.append(matrix)
        for position, categorical in enumerate(self.categoricals):
            has_many_levels = categorical.size > (FEW_LEVELS if categorical.is_string else MIN_COUNTED_NUMBERS)
            if has_many_levels and self.makes(FeatureKind.COUNTS):
                self.counted.append(position)
        sample = subsample(frame, SAMPLE_ROWS)
        if self.makes(FeatureKind.ROW_STATISTICS):
            self.column_groups = _column_groups(self.numbers, list(self._numbers(sample)))
        self.summary_ranges = [Float32Range()] * len(self.counted)
        self.summary_ranges += map(Float32Range.fit, self._row_statistics(sample))
        return self._assemble(frame, matrices)

    def transform(self, frame: pd.DataFrame) -> BaseFeatures:
        return self._assemble(frame, [tfidf.transform(frame[tfidf.ngrams.column]) for tfidf in self.texts])

    def describe_numbers(self) -> list[Feature]:
        return [describe_extractor(extractor) for extractor in self.numbers]

    def describe_summaries(self) -> list[Feature]:
        features = [self.describe_categoricals((position,), "count") for position in self.counted]
        for group in self.column_groups:
            source = group_source(group)
            features += [Feature(f"row_{statistic}({group})", (source,)) for statistic in ROW_STATISTICS]
        return features

    def describe_categoricals(self, positions: tuple[int, ...], function: str) -> Feature:
        """A function of their combined levels, such as `count(city & shop)`."""
        extractors = [self.categoricals[position].extractor for position in positions]
        arguments = " & ".join(extractor.name for extractor in extractors)
        return Feature(f"{function}({arguments})", tuple(dict.fromkeys(extractor.column for extractor in extractors)))

    def combine_codes(self, codes: np.ndarray, positions: tuple[int, ...]) -> np.ndarray:
        """One code, counted from 0, for each combination of these categoricals' levels."""
        first, *others = positions
        combined, size = codes[:, first].astype(np.int64), self.categoricals[first].size
        for position in others:
            combined = combined * self.categoricals[position].size + codes[:, position]
            size *= self.categoricals[position].size
            if size > len(combined):  # renumbered, so that a table by code is never longer than the data
                combined, distinct = pd.factorize(combined)
                size = len(distinct)
        return combined

    def _add(
        self, extractor: Extractor, values: pd.Series, labelled_count: int, duplicate_rows: np.ndarray | None
    ) -> None:
        """As a number, a categorical, both or neither."""
        codes, levels = pd.factorize(values, use_na_sentinel=False)
        is_constant_in_train = codes[:labelled_count].max() == 0
        if is_constant_in_train:
            return
        counts = count_levels(codes, len(codes), duplicate_rows)
        present_counts = counts[~pd.isna(levels)]
        repeated_share = present_counts[present_counts > 1].sum() / max(1, present_counts.sum())
        is_string = values.dtype.kind != "f"
        if is_string:
            is_categorical = repeated_share >= MIN_REPEATED_STRINGS
        else:
            self.numbers.append(extractor)
            self.number_ranges.append(Float32Range.fit(values.to_numpy()))
            has_room = len(self.categoricals) < MAX_NUMERIC_CATEGORICALS
            is_categorical = repeated_share >= MIN_REPEATED_NUMBERS and has_room
        if not is_categorical:
            return
        # Never in order of appearance, which would leak the order of the file.
        order = _commonest_first(levels, counts) if is_string and len(levels) > FEW_LEVELS else levels.argsort()
        overlaps = overlaps_test(codes, labelled_count)
        self.categoricals.append(Categorical(extractor, levels[order], counts[order], is_string, overlaps))

    def _numbers(self, frame: pd.DataFrame) -> Iterator[np.ndarray]:
        for extractor in self.numbers:
            yield extractor.extract(frame[extractor.column]).to_numpy()

    def _row_statistics(self, frame: pd.DataFrame) -> Iterator[np.ndarray]:
        """For each group of columns, in the order of ROW_STATISTICS."""
        for members in self.column_groups.values():
            values = np.empty((len(members), len(frame)))
            for row, member in zip(values, members, strict=True):
                # Through float32, as the models get them.
                member_range = self.number_ranges[member]
                row[:] = member_range.inverse(member_range.transform(frame[self.numbers[member].column].to_numpy()))
            values[np.isnan(values)] = 0
            yield from (values.sum(axis=0), values.max(axis=0), values.std(axis=0), (values != 0).sum(axis=0))

    def _assemble(self, frame: pd.DataFrame, tfidf_matrices: list[sparse.csr_matrix]) -> BaseFeatures:
        numbers = to_float32(self._numbers(frame), self.number_ranges, len(frame))
        codes = np.empty((len(frame), len(self.categoricals)), np.int32, order="F")
        for position, categorical in enumerate(self.categoricals):
            extractor = categorical.extractor
            codes[:, position] = categorical.encode(extractor.extract(frame[extractor.column]))
        summaries = []
        for position in self.counted:
            counts = np.append(self.categoricals[position].counts, 1)  # an unseen level occurs once
            summaries.append(counts[codes[:, position]])
        summaries += self._row_statistics(frame)
        no_text = sparse.csr_matrix((len(frame), 0), dtype=np.float32)
        tfidf = sparse.hstack([no_text, *tfidf_matrices], "csr")
        return BaseFeatures(numbers, to_float32(summaries, self.summary_ranges, len(frame)), codes, tfidf)


def describe_extractor(extractor: Extractor) -> Feature:
    return Feature(extractor.name, (extractor.column,), extractor.is_whole_column)


def group_source(group: str) -> str:
    """Row statistics have an importance of their own."""
    return f"(row statistics of {group})"


def count_levels(codes: np.ndarray, known_count: int, duplicate_rows: np.ndarray | None) -> np.ndarray:
    """At least 1. Without the duplicates, whose counts would give away which class was oversampled."""
    counts = np.bincount(codes[:known_count], minlength=codes.max() + 1)
    if duplicate_rows is not None:
        counts -= np.bincount(codes[duplicate_rows], minlength=len(counts))
    return counts.clip(1)


def as_matrix(columns: list[np.ndarray], row_count: int) -> np.ndarray:
    matrix = np.empty((row_count, len(columns)), np.float32)
    for position, column in enumerate(columns):
        matrix[:, position] = column
    return matrix


def _choose_extractors(
    column: str, values: pd.Series, labelled_count: int, is_id: bool, forecasting: bool
) -> list[Extractor]:
    if values.dtype.kind == "M":
        return date_extractors(column, values, labelled_count, forecasting)
    if values.dtype.kind == "f":
        return [Extractor(column)]
    distinct = pd.Series(values.dropna().unique())
    if not is_id and is_free_text(distinct, len(values)):
        return [Extractor(column), TextLength(column)]
    if len(distinct) <= FEW_LEVELS:
        return [Extractor(column)]
    return [Extractor(column), *token_extractors(column, subsample(distinct, SAMPLE_ROWS), is_id)]


def _commonest_first(levels: pd.Index, counts: np.ndarray) -> np.ndarray:
    """Ties go by hash: alphabetical order could follow the order of the file."""
    hashes = pd.util.hash_array(np.asarray(levels.fillna(""), object), categorize=False)
    return np.lexsort((hashes, -counts))


def _column_groups(extractors: list[Extractor], sample: list[np.ndarray]) -> dict[str, list[int]]:
    """Columns that look like the same kind of thing, so that their sum means something."""
    groups = defaultdict(list)
    for position, (extractor, column) in enumerate(zip(extractors, sample, strict=True)):
        values = column[~np.isnan(column)]
        if not extractor.is_whole_column or not len(values):
            continue
        stem = re.sub(r"\d+$", "", extractor.name)
        if np.isin(values, (0, 1)).all():
            groups["flags"].append(position)
        elif values.min() == 0 and (values == 0).mean() > MIN_ZERO_SHARE:
            groups[AMOUNTS].append(position)
        elif stem != extractor.name:
            groups[f"{stem}*"].append(position)
    return {name: members for name, members in groups.items() if len(members) >= MIN_GROUP_COLUMNS}
