"""Choosing the target encodings, counts and formulas that are worth a column.

They are chosen in one search, so that each explains something that the others do not. The choice sees the target, so
it is made on a fold's training rows only.
"""

import math
from dataclasses import dataclass, field
from itertools import combinations, islice

import numpy as np

from foldstack.features.generators.base import (
    MAX_ENCODED_COLUMNS,
    MIN_ENCODINGS,
    FeatureGenerator,
    Generated,
    TrainingFold,
)
from foldstack.features.generators.encodings import CountEncoding, fit_target_encoding
from foldstack.features.generators.formulas import Formula, select_formulas
from foldstack.features.generators.residuals import SIGNIFICANT, ResidualScorer, booster_residuals, quantile_bins
from foldstack.features.preprocessing import FEW_LEVELS, Categorical, FeatureKind, Preprocessor

MAX_SEARCH_ROWS = 50_000
MAX_SEARCH_CELLS = 20_000_000
MAX_PAIRED_CATEGORICALS = 14
EXTENDED_PAIRS = 3  # the best pairs, to which a third categorical may be added
MAX_COUNTS = 10
MIN_COUNTED_LEVELS = 500  # the count of a common combination only renames it
MANY_TARGETS = 4
DECISIVE = 8.0  # standard errors
MAX_ID_COLUMNS, MAX_ID_CELLS = 2 * MAX_ENCODED_COLUMNS, 6_000_000  # for the encodings of ids and their pairs
MAX_UNIQUE_SHARE = 0.95

Combination = tuple[int, ...]  # positions among the categoricals, ascending


@dataclass(frozen=True)
class Selection:
    target_encoded: list[Combination] = field(default_factory=list)
    counted: list[Combination] = field(default_factory=list)
    formulas: list[Formula] = field(default_factory=list)


class Interactions(FeatureGenerator):
    position = 10

    def fit_transform(self, fold: TrainingFold) -> list[Generated]:
        return fit_selection(fold, select(fold))


GENERATOR = Interactions()


def fit_selection(fold: TrainingFold, selection: Selection) -> list[Generated]:
    data = fold.data
    generated: list[Generated] = []
    for combination in dict.fromkeys(selection.target_encoded + selection.counted):
        codes = data.preprocessor.combine_codes(data.base.codes, combination)
        if combination in selection.target_encoded:
            generated.append(fit_target_encoding(fold, combination, codes))
        if combination in selection.counted:
            generated.append((CountEncoding(combination), CountEncoding.count(codes, data)))
    for formula in selection.formulas:
        generated.append((formula, formula.evaluate(data.base.numbers)[:, None]))
    return generated


def select(fold: TrainingFold) -> Selection:
    data = fold.data
    sample_size = min(MAX_SEARCH_ROWS, MAX_SEARCH_CELLS // max(1, data.base.numbers.shape[1]))
    sample = np.random.default_rng(data.seed).permutation(len(fold.rows))[:sample_size]
    rows = fold.rows[sample]
    numbers, codes = data.base.numbers[rows], np.asfortranarray(data.base.codes[rows])
    categoricals = enumerate(data.preprocessor.categoricals)
    strings = [position for position, column in categoricals if column.is_string and column.overlaps_test]
    x = np.hstack([numbers, codes[:, strings]], dtype=np.float32)
    if not x.size:
        return Selection()
    residuals, gains = booster_residuals(x, fold.target_values(fold.targets)[sample], data.seed)

    search = _Search(data.preprocessor, codes, ResidualScorer(residuals), len(fold.targets))
    search.remove_numeric_trends()
    makes = data.preprocessor.makes
    encodes = makes(FeatureKind.TARGET_ENCODING)
    id_combinations = search.id_combinations(min(MAX_ID_COLUMNS, MAX_ID_CELLS // len(fold.rows)))
    singles = search.select_singles() if encodes else []
    candidate_pairs = search.candidate_pairs(singles)
    if not makes(FeatureKind.INTERACTIONS):
        candidate_pairs, id_combinations = [], [single for single in id_combinations if len(single) == 1]
    formulas = []
    if makes(FeatureKind.FORMULAS):
        ranges = data.preprocessor.number_ranges
        formulas = select_formulas(numbers, ranges, search.scorer.residuals, gains[: numbers.shape[1]])
    interactions, target_encoded, counted = [], [], []
    if encodes:
        interactions = search.select_pairs_and_triples(candidate_pairs)
        target_encoded = singles + search.high_cardinality() + interactions + id_combinations
    if makes(FeatureKind.COUNTS):
        counted = search.select_counts(candidate_pairs, interactions)
        counted += [combination for combination in id_combinations if len(combination) > 1]
    return Selection(list(dict.fromkeys(target_encoded)), list(dict.fromkeys(counted)), formulas)


class _Search:
    """The stages of the search among categoricals. Each works on the residuals that the earlier ones left."""

    def __init__(
        self, preprocessor: Preprocessor, codes: np.ndarray, scorer: ResidualScorer, target_count: int
    ) -> None:
        self.preprocessor = preprocessor
        self.categoricals = preprocessor.categoricals
        self.codes = codes
        self.scorer = scorer
        self.target_count = target_count
        self.max_encodings = max(MIN_ENCODINGS, MAX_ENCODED_COLUMNS // target_count)
        self._combined: dict[Combination, np.ndarray] = {}
        usable = [position for position, categorical in enumerate(self.categoricals) if categorical.overlaps_test]
        self.scores = {position: scorer.score(self.combined((position,))) for position in usable}
        self.ranked = sorted(usable, key=lambda position: -self.scores[position])

    def combined(self, combination: Combination) -> np.ndarray:
        if combination not in self._combined:
            self._combined[combination] = self.preprocessor.combine_codes(self.codes, combination)
        return self._combined[combination]

    def remove_numeric_trends(self) -> None:
        """Any model can follow a number's smooth trend, so that is no reason to encode it."""
        for position in self.ranked:
            if self.scores[position] > SIGNIFICANT and not self.categoricals[position].is_string:
                self.scorer.remove(quantile_bins(self.codes[:, position]))

    def id_combinations(self, max_columns: int) -> list[Combination]:
        """When two or more columns prove to be ids (of users, shops, ...): those and their pairs, the best first.

        Each pair is another noisy look at the same effects, so even those that overlap are worth having.
        """
        ids = [position for position in self.ranked if _may_be_id(self.categoricals[position])]
        if sum(self.scorer.score(self.combined((position,))) > DECISIVE for position in ids) < 2:
            return []
        pairs = sorted(combinations(range(len(ids)), 2), key=max)
        candidates = [(each,) for each in ids] + [(ids[first], ids[second]) for first, second in pairs]
        repeating = (
            tuple(sorted(combination))
            for combination in candidates[: 2 * max_columns]
            if len(np.unique(self.combined(combination))) < MAX_UNIQUE_SHARE * len(self.codes)
        )
        return list(islice(repeating, max_columns // self.target_count))

    def select_singles(self) -> list[Combination]:
        candidates: list[Combination] = [(position,) for position in self.scores]
        return self.scorer.select(candidates, self.combined, self.max_encodings // 2)

    def high_cardinality(self) -> list[Combination]:
        """Strings with many levels are always encoded: they have no other way into most views."""
        strings = [position for position in self.ranked if self.categoricals[position].is_string]
        many_levels = [position for position in strings if self.categoricals[position].size > FEW_LEVELS + 1]
        return [(position,) for position in many_levels[: self.max_encodings]]

    def candidate_pairs(self, singles: list[Combination]) -> list[Combination]:
        ranked = self.ranked
        if self.target_count > MANY_TARGETS:  # each encoding is then too wide to spend on ordinary numbers
            encoded = {single[0] for single in singles}
            ranked = [position for position in ranked if self.categoricals[position].is_string or position in encoded]
        return list(combinations(sorted(ranked[:MAX_PAIRED_CATEGORICALS]), 2))

    def select_pairs_and_triples(self, candidate_pairs: list[Combination]) -> list[Combination]:
        pairs = self.scorer.select(candidate_pairs, self.combined, self.max_encodings * 2 // 3)
        members = {position for pair in candidate_pairs for position in pair}
        triples = {tuple(sorted((*pair, third))) for pair in pairs[:EXTENDED_PAIRS] for third in members - set(pair)}
        return pairs + self.scorer.select(sorted(triples), self.combined, self.max_encodings // 6)

    def select_counts(self, candidate_pairs: list[Combination], encoded: list[Combination]) -> list[Combination]:
        """Pairs whose count explains the residuals, and the combinations that are target-encoded."""

        def has_many_levels(combination: Combination) -> bool:
            return math.prod(self.categoricals[position].size for position in combination) > MIN_COUNTED_LEVELS

        def count_bins(combination: Combination) -> np.ndarray:
            codes = self.combined(combination)
            half_octaves = 2 * np.log2(np.bincount(codes).clip(1))
            return half_octaves.astype(np.intp)[codes]

        selected = self.scorer.select(list(filter(has_many_levels, candidate_pairs)), count_bins, MAX_COUNTS)
        return selected + list(filter(has_many_levels, encoded))


def _may_be_id(categorical: Categorical) -> bool:
    """A column of many strings, or of many whole numbers that are not counts of events."""
    if not categorical.extractor.is_whole_column or categorical.size <= FEW_LEVELS:
        return False
    if categorical.is_string:
        return True
    counts = categorical.counts[~categorical.levels.isna()]
    is_count = counts.argmax() == 0 and (np.diff(counts[:4]) < 0).all()  # mostly none, then one, then two
    return not is_count and bool((categorical.levels.dropna() % 1 == 0).all())
