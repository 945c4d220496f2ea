"""A wide pool of generated features, for a model that can ignore the useless ones.

Each round of the search draws random candidates, and keeps those on which a quick booster gains the most, beside the
ones that earlier rounds kept. It sees the target, so it runs on a fold's training rows only.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from foldstack.core.serialization import stored_as
from foldstack.features.dataset import Dataset
from foldstack.features.generators.base import FeatureGenerator, Generated, TrainingFold
from foldstack.features.generators.encodings import TargetEncoding, fit_target_encoding
from foldstack.features.generators.pool_steps import GroupDeviation, LongFormula, Rotation
from foldstack.features.generators.residuals import TARGET_COMPONENTS, booster_gains
from foldstack.features.preprocessing import FeatureKind
from foldstack.features.views import Table, View

FIRST_ROUNDS = 2
# Drawn in each round. A target encoding has a column per class, and counts as that many.
FORMULAS, GROUP_DEVIATIONS, TARGET_ENCODINGS = 160, 40, 40
MAX_OPERANDS, MAX_GROUP_COLUMNS, MAX_ENCODED_COLUMNS = 3, 2, 4
OPERATIONS = {"+": 0.15, "-": 0.2, "*": 0.3, "/": 0.35}  # with the probability of each
KEPT_COLUMNS, MORE_KEPT_PER_ROUND, MAX_KEPT_COLUMNS = 60, 20, 200
MAX_SEARCH_ROWS = 12_000
MAX_COLUMNS = 40  # of each kind, the most useful; a random combination of more would seldom mean anything
UNIFORM_SHARE = 0.2  # of the draws, since a column may matter only in combination
MAX_UNIQUE_SHARE = 0.8  # a combination with more distinct levels has nothing to encode
SEARCH_SECONDS, SEARCH_ROW_SECONDS, ROW_SECONDS = 0.15, 4e-5, 6e-6

PoolStep = LongFormula | GroupDeviation | TargetEncoding


@stored_as("feature_pool")
@dataclass(frozen=True)
class Pool:
    """The state of the search after a round."""

    number_gains: np.ndarray
    categorical_gains: np.ndarray
    kept: list[PoolStep]


class FeaturePool(FeatureGenerator):
    position = 40

    def is_used(self, data: Dataset, view: View) -> bool:
        return View.POOL in view and data.timeline is None

    def key_for(self, fold: TrainingFold) -> str:
        return f"{self.key}-{fold.repeat}"

    def fit_transform(self, fold: TrainingFold) -> list[Generated]:
        pool = fold.cached(f"{fold.key}-pool", partial(_empty_pool, fold))
        for number in range(FIRST_ROUNDS + fold.repeat):
            pool = fold.cached(f"{fold.key}-pool-round{number}", partial(_search_round, fold, pool, number))
        generated = [_with_values(step, fold) for step in pool.kept]
        numbers = _most_useful(pool.number_gains)
        if len(numbers) > 2 and fold.data.preprocessor.makes(FeatureKind.FORMULAS):
            rotation = Rotation.fit(fold, numbers)
            generated.append((rotation, rotation.transform(fold, np.arange(fold.data.row_count))))
        return generated


GENERATOR = FeaturePool()


def pool_seconds(data: Dataset) -> float:
    """The estimated core-seconds for all folds and a refit. A further round takes about half of that."""
    components = min(len(data.target.outputs), TARGET_COMPONENTS)
    searching = components * (SEARCH_SECONDS + SEARCH_ROW_SECONDS * min(data.train_count, MAX_SEARCH_ROWS))
    return (data.folds.count + 1) * (searching + ROW_SECONDS * data.known_count)


def _with_values(step: PoolStep, fold: TrainingFold) -> Generated:
    data = fold.data
    if not isinstance(step, TargetEncoding):
        return step, step.transform(fold, np.arange(data.row_count))
    codes = data.preprocessor.combine_codes(data.base.codes, step.categoricals)
    return fit_target_encoding(fold, step.categoricals, codes)


def _sample(fold: TrainingFold, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Some training rows, and their targets."""
    sample = np.sort(rng.permutation(len(fold.rows))[:MAX_SEARCH_ROWS])
    return fold.rows[sample], fold.target_values(fold.targets)[sample]


def _empty_pool(fold: TrainingFold) -> Pool:
    """The gains say how often each column is drawn. One that cannot be used has a gain of -1."""
    data, categoricals = fold.data, fold.data.preprocessor.categoricals
    rows, y = _sample(fold, np.random.default_rng(data.seed))
    table = Table(data, View.PLAIN)
    by_column = table.sum_by_source(booster_gains(table.take(rows), y, data.seed))
    number_gains = np.array([by_column.get(extractor.column, 0) for extractor in data.preprocessor.numbers], float)
    is_flag = [len(np.unique(column)) <= 2 for column in data.base.numbers[rows].T]
    number_gains[np.array(is_flag, bool)] = -1
    categorical_gains = [by_column.get(each.extractor.column, 0) if each.overlaps_test else -1 for each in categoricals]
    return Pool(number_gains, np.array(categorical_gains, float), [])


def _search_round(fold: TrainingFold, pool: Pool, number: int) -> Pool:
    data, rng = fold.data, np.random.default_rng([fold.data.seed, fold.spec.fold + 1, number])
    rows, y = _sample(fold, rng)
    steps = pool.kept + [step for step in _candidates(fold, pool, rows, rng) if step not in pool.kept]
    if not steps:
        return pool
    blocks = []
    for step in steps:
        is_cross_fitted = isinstance(step, TargetEncoding)
        blocks.append(_with_values(step, fold)[1][rows] if is_cross_fitted else step.transform(fold, rows))
    # Beside the input's own columns, so that a candidate gains only by what they do not already give.
    numbers = data.base.numbers[rows][:, _most_useful(pool.number_gains)]
    codes = data.base.codes[rows][:, _most_useful(pool.categorical_gains)]
    gains = booster_gains(np.hstack([*blocks, numbers, codes], dtype=np.float32), y, data.seed + number)
    widths = np.array([block.shape[1] for block in blocks])
    step_gains = np.add.reduceat(gains[: widths.sum()], np.cumsum(widths) - widths) / widths
    best_first = np.argsort(-step_gains, kind="stable")
    max_columns = min(MAX_KEPT_COLUMNS, KEPT_COLUMNS + MORE_KEPT_PER_ROUND * number)
    is_kept = (np.cumsum(widths[best_first]) <= max_columns) & (step_gains[best_first] > 0)
    return Pool(pool.number_gains, pool.categorical_gains, [steps[index] for index in best_first[is_kept]])


def _candidates(fold: TrainingFold, pool: Pool, rows: np.ndarray, rng: np.random.Generator) -> Iterator[PoolStep]:
    data, makes = fold.data, fold.data.preprocessor.makes
    numbers, categoricals = partial(_draws, pool.number_gains, rng), partial(_draws, pool.categorical_gains, rng)
    if makes(FeatureKind.FORMULAS):
        formulas = []
        for operands in numbers(FORMULAS, range(2, MAX_OPERANDS + 1)):
            drawn = rng.choice(list(OPERATIONS), len(operands) - 1, p=list(OPERATIONS.values()))
            formulas.append((operands, tuple(drawn.tolist())))
        for operands, operations in dict.fromkeys(formulas):
            yield LongFormula.fit(operands, operations, data.base.numbers, rows)
        groups = categoricals(GROUP_DEVIATIONS, range(1, MAX_GROUP_COLUMNS + 1))
        pairs = zip(numbers(len(groups), [1]), groups, strict=False)
        yield from dict.fromkeys(GroupDeviation(number, tuple(sorted(group))) for (number,), group in pairs)
    if makes(FeatureKind.TARGET_ENCODING):
        sizes = range(1, MAX_ENCODED_COLUMNS + 1) if makes(FeatureKind.INTERACTIONS) else [1]
        subsets = categoricals(max(TARGET_ENCODINGS // 4, TARGET_ENCODINGS // len(fold.targets)), sizes)
        for subset in dict.fromkeys(tuple(sorted(subset)) for subset in subsets):
            codes = data.preprocessor.combine_codes(data.base.codes, subset)
            if np.count_nonzero(np.bincount(codes)) < MAX_UNIQUE_SHARE * len(codes):
                yield TargetEncoding(subset, [], [], [], [])  # fitted by `_with_values`


def _most_useful(gains: np.ndarray) -> list[int]:
    best_first = np.argsort(-gains, kind="stable")[:MAX_COLUMNS]
    return best_first[gains[best_first] >= 0].tolist()


def _draws(gains: np.ndarray, rng: np.random.Generator, count: int, sizes: Sequence[int]) -> list[tuple[int, ...]]:
    """Random sets of columns, in which the useful ones are the likelier."""
    columns = _most_useful(gains)
    sizes = [size for size in sizes if size <= len(columns)]
    if not sizes:
        return []
    weights = np.sqrt(gains[columns]) + 1e-9
    probabilities = (1 - UNIFORM_SHARE) * weights / weights.sum() + UNIFORM_SHARE / len(columns)
    return [tuple(rng.choice(columns, size, False, probabilities).tolist()) for size in rng.choice(sizes, count)]
