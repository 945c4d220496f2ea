"""Choosing which keys, pairs, triples and formulas are worth a column.

The choice sees the target, so it is made on a fold's training rows only. A candidate is judged by how
much it explains of what a quick booster on the plain features gets wrong.
"""

from bisect import insort
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations, islice
from typing import TypeVar

import numpy as np

from foldstack.core.libraries import import_library
from foldstack.features.base import FEW_LEVELS, LARGEST, Columns, Key
from foldstack.features.parts import Part
from foldstack.features.scaling import Scaler
from foldstack.features.target_encoding import Teacher, joint_codes

MAX_ROWS = 50_000
MAX_CELLS = 20_000_000
MAX_BOOSTER_CELLS = 400_000
MAX_BOOSTER_COLUMNS = 150
MAX_PAIRED_KEYS = 14
MAX_ENCODED_COLUMNS = 36
MAX_FORMULA_NUMBERS = 10
MAX_FORMULAS = 6
MAX_COUNTS = 10
MANY_ANSWERS = 4
FORMULA_ROWS = 15_000
CLEAR = 2.5  # standard errors
DECISIVE = 8.0
MAX_IDENTITIES, MAX_IDENTITY_ROWS = 9, 300_000
SMOOTHING = 5.0
OPERATIONS = {"/": np.divide, "-": np.subtract, "*": np.multiply}

T = TypeVar("T")
Members = tuple[int, ...]
Formula = tuple[int, str, int]


@dataclass(frozen=True)
class Selection:
    encoded: list[Members]
    counted: list[Members]
    formulas: list[Formula]


def apply_formula(numbers: np.ndarray, formula: Formula) -> np.ndarray:
    left, operation, right = formula
    with np.errstate(all="ignore"):
        return OPERATIONS[operation](numbers[:, left], numbers[:, right]).clip(-LARGEST, LARGEST)


def select(columns: Columns, keys: list[Key], teacher: Teacher, seed: int) -> Selection:
    chosen = np.random.default_rng(seed).permutation(len(teacher.rows))[
        : min(MAX_ROWS, MAX_CELLS // max(1, columns.numbers.shape[1]))
    ]
    rows = teacher.rows[chosen]
    numbers, codes = columns.numbers[rows], np.asfortranarray(columns.keys[rows])
    usable = [place for place, key in enumerate(keys) if key.carries_over]
    categories = [place for place in usable if keys[place].is_category]
    plain = np.hstack([numbers, codes[:, categories]], dtype=np.float32)
    if not plain.size:
        return Selection([], [], [])
    errors, gains = _booster_errors(plain, teacher.answers[chosen], seed)
    judge, sizes = _Judge(errors), [key.size for key in keys]
    room = max(3, MAX_ENCODED_COLUMNS // teacher.answers.shape[1])

    @cache
    def levels(members: Members) -> np.ndarray:
        return joint_codes(codes, sizes, members)

    def commonness(members: Members) -> np.ndarray:
        return (2 * np.log2(np.bincount(levels(members)).clip(1))).astype(np.intp)[levels(members)]

    strength: dict[int, float] = {place: judge(levels((place,))) for place in usable}
    by_strength = sorted(usable, key=lambda place: -strength[place])
    for place in by_strength:
        if strength[place] > CLEAR and place not in categories:
            judge.explain(_rank_bins(codes[:, place]))  # any model can follow a number's smooth trend
    identities = [place for place in by_strength if _may_be_identity(keys[place])]
    is_about_identities = sum(judge(levels((place,))) > DECISIVE for place in identities) >= 2
    singles: list[Members] = judge.pick([(place,) for place in usable], levels, room // 2)
    if teacher.answers.shape[1] > MANY_ANSWERS:  # each encoding is then too wide to spend on ordinary numbers
        by_strength = [place for place in by_strength if place in categories or (place,) in singles]
    paired = sorted(by_strength[:MAX_PAIRED_KEYS])
    # A category with many levels has no other way into most views.
    many = sorted((place for place in categories if sizes[place] > FEW_LEVELS + 1), key=lambda place: -strength[place])
    singles += [(place,) for place in many[:room] if (place,) not in singles]
    formulas = _formulas(numbers[-FORMULA_ROWS:], judge.errors.T[-FORMULA_ROWS:], gains[: numbers.shape[1]])
    candidates: list[Members] = [*combinations(paired, 2)]
    pairs = judge.pick(candidates, levels, room * 2 // 3)
    wider = sorted({tuple(sorted({*pair, third})) for pair in pairs[:3] for third in paired if third not in pair})
    triples = judge.pick(wider, levels, room // 6)
    counted = judge.pick([pair for pair in candidates if sizes[pair[0]] * sizes[pair[1]] > 500], commonness, MAX_COUNTS)
    counted += [pair for pair in pairs + triples if pair not in counted and np.prod([sizes[m] for m in pair]) > 500]
    encoded = singles + pairs + triples
    if is_about_identities and len(teacher.rows) <= MAX_IDENTITY_ROWS:
        # Each pair of them is another noisy look at the same effects, so even those that overlap are worth having.
        every = [members for size in (1, 2) for members in combinations(identities[:MAX_IDENTITIES], size)]
        every = [tuple(sorted(members)) for members in every if len(np.unique(levels(members))) < 0.95 * len(rows)]
        every = every[: 1 + 45 // teacher.answers.shape[1]]
        encoded, counted = encoded + every, counted + [members for members in every if len(members) > 1]
    return Selection(list(dict.fromkeys(encoded)), list(dict.fromkeys(counted)), formulas)


def _may_be_identity(key: Key) -> bool:
    is_varied_column = type(key.part) is Part and key.size > FEW_LEVELS
    if key.is_category or not is_varied_column:
        return is_varied_column
    is_tally = key.levels[0] == 0 and (np.diff(key.counts[:4]) < 0).all()  # of events: mostly none, then one, two
    return not is_tally and bool((key.levels.dropna() % 1 == 0).all())


def _booster_errors(plain: np.ndarray, answers: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Residuals on the two main directions of the answers, and each column's gain."""
    lightgbm = import_library("lightgbm")
    centred = answers - answers.mean(axis=0)
    directions = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :2]
    fitted = slice(max(2000, min(20_000, MAX_BOOSTER_CELLS // plain.shape[1])))
    parameters = {"learning_rate": 0.25, "num_leaves": 16, "max_bin": 63, "num_threads": 1, "verbose": -1}
    parameters |= {"seed": seed, "force_col_wise": True, "deterministic": True, "feature_pre_filter": False}
    errors, gains = [], np.zeros(plain.shape[1])
    shown = np.arange(plain.shape[1])
    if len(shown) > MAX_BOOSTER_COLUMNS:
        covariances = centred[fitted].T @ Scaler.fit(plain[:500]).transform(plain[fitted])
        shown = np.sort(np.argsort(-np.abs(covariances).max(axis=0), kind="stable")[:MAX_BOOSTER_COLUMNS])
        plain = plain[:, shown]
    for goal in (centred @ directions).T:
        goal = goal / (goal.std() or 1)
        booster = lightgbm.train(parameters, lightgbm.Dataset(plain[fitted], goal[fitted]), 30)
        errors.append(goal - booster.predict(plain, num_threads=1))
        gains[shown] += booster.feature_importance("gain")
    return np.array(errors).T, gains


class _Judge:
    """A z-score for whether rows that share a level also share an error."""

    def __init__(self, errors: np.ndarray) -> None:
        bounded = errors.clip(-4 * errors.std(), 4 * errors.std())
        self.errors = np.ascontiguousarray((bounded - bounded.mean(axis=0)).T)
        self.squares = self.errors**2
        self.variance = self.squares.mean(axis=1)

    def __call__(self, codes: np.ndarray) -> float:
        counts = np.bincount(codes)
        trust = 1 / (counts + SMOOTHING)
        agreement = sum(
            trust @ (np.bincount(codes, error) ** 2 - np.bincount(codes, square))
            for error, square in zip(self.errors, self.squares, strict=True)
        )
        noise = 2 * (self.variance @ self.variance) * (trust**2 @ (counts * (counts - 1.0)))
        return float(agreement / np.sqrt(noise)) if noise else 0.0

    def pick(self, candidates: Sequence[T], codes_of: Callable[[T], np.ndarray], most: int) -> list[T]:
        """The best, then the best at what that leaves unexplained, and so on: no two say the same thing."""
        queue = sorted((self(codes_of(candidate)), place) for place, candidate in enumerate(candidates))
        picked: list[T] = []
        while queue and queue[-1][0] > CLEAR and len(picked) < most:
            place = queue.pop()[1]
            codes = codes_of(candidates[place])
            z = self(codes)
            if queue and z < 0.9 * queue[-1][0]:
                insort(queue, (z, place))
            elif z > CLEAR:
                picked.append(candidates[place])
                self.explain(codes)
        return picked

    def explain(self, codes: np.ndarray) -> None:
        others = (np.bincount(codes) - 1 + SMOOTHING)[codes]
        for error in self.errors:
            guess = (np.bincount(codes, error)[codes] - error) / others
            error -= np.clip(guess @ error / (guess @ guess + 1e-12), 0, 1) * guess
        self.squares = self.errors**2


def _formulas(numbers: np.ndarray, errors: np.ndarray, gains: np.ndarray) -> list[Formula]:
    ranked = (int(place) for place in np.argsort(-gains, kind="stable"))
    useful = islice((place for place in ranked if len(np.unique(numbers[:500, place])) > 8), MAX_FORMULA_NUMBERS)
    candidates = [(left, operation, right) for left, right in combinations(useful, 2) for operation in OPERATIONS]
    numbers = np.asfortranarray(numbers)
    return _Judge(errors).pick(candidates, lambda formula: _rank_bins(apply_formula(numbers, formula)), MAX_FORMULAS)


def _rank_bins(values: np.ndarray, count: int = 16) -> np.ndarray:
    sample = np.sort(values[:512])
    return (values > sample[:: max(1, len(sample) // count), None]).sum(axis=0, dtype=np.uint8).astype(np.intp)
