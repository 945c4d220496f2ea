"""Choosing which keys, pairs, triples and formulas are worth a column.

The choice sees the target, so it is made on a fold's training rows only. A candidate is judged by how
much it explains of what a quick booster on the plain features gets wrong.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from foldstack.features.columns import LARGEST, Columns, Key
from foldstack.features.target_encoding import SMOOTHING, Teacher, joint_codes

MAX_ROWS = 50_000
MAX_BOOSTER_CELLS = 400_000
MAX_PAIRED_KEYS = 14
MAX_ENCODED_COLUMNS = 36
MAX_FORMULA_NUMBERS = 10
MAX_FORMULAS = 6
FORMULA_ROWS = 15_000
CLEAR = 3.0  # standard errors
OPERATIONS = {"/": np.divide, "-": np.subtract, "*": np.multiply}

Members = tuple[int, ...]
Formula = tuple[int, str, int]


@dataclass(frozen=True)
class Selection:
    encoded: list[Members]
    formulas: list[Formula]


def apply_formula(numbers: np.ndarray, formula: Formula) -> np.ndarray:
    left, operation, right = formula
    with np.errstate(all="ignore"):
        return OPERATIONS[operation](numbers[:, left], numbers[:, right]).clip(-LARGEST, LARGEST)


def select(columns: Columns, keys: list[Key], teacher: Teacher, seed: int) -> Selection:
    chosen = np.random.default_rng(seed).permutation(len(teacher.rows))[:MAX_ROWS]
    rows = teacher.rows[chosen]
    numbers, codes = columns.numbers[rows], np.asfortranarray(columns.keys[rows])
    usable = [place for place, key in enumerate(keys) if key.carries_over]
    categories = [place for place in usable if keys[place].is_category]
    plain = np.hstack([numbers, codes[:, categories]], dtype=np.float32)
    if not plain.size:
        return Selection([], [])
    errors, gains = _booster_errors(plain, teacher.answers[chosen], seed)
    judge = _Judge(errors)

    sizes = [key.size for key in keys]
    strength = {(place,): judge(codes[:, place]) for place in usable}
    paired = sorted(usable, key=lambda place: -strength[(place,)])[:MAX_PAIRED_KEYS]

    def weigh(candidates: set[Members]) -> None:
        strength.update({members: judge(joint_codes(codes, sizes, members)) for members in sorted(candidates)})

    def strongest(size: int, count: int) -> list[Members]:
        clear = (members for members, z in strength.items() if len(members) == size and z > CLEAR)
        return sorted(clear, key=lambda members: -strength[members])[:count]

    room = max(4, MAX_ENCODED_COLUMNS // teacher.answers.shape[1])
    weigh(set(combinations(sorted(paired), 2)))
    weigh({tuple(sorted({*pair, third})) for pair in strongest(2, 4) for third in paired if third not in pair})
    always = sorted((place for place in categories if sizes[place] > 5), key=lambda place: -sizes[place])
    singles = list(dict.fromkeys([*strongest(1, room // 2), *((place,) for place in always[:room])]))
    encoded = singles + strongest(2, room * 2 // 3) + strongest(3, room // 6)
    return Selection(encoded, _formulas(numbers[-FORMULA_ROWS:], errors[-FORMULA_ROWS:], gains[: numbers.shape[1]]))


def _booster_errors(plain: np.ndarray, answers: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Residuals on the two main directions of the answers, and each column's gain."""
    import lightgbm

    centred = answers - answers.mean(axis=0)
    directions = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :2]
    fitted = slice(max(2000, min(20_000, MAX_BOOSTER_CELLS // plain.shape[1])))
    parameters = {"learning_rate": 0.25, "num_leaves": 16, "max_bin": 63, "num_threads": 1, "verbose": -1}
    parameters |= {"seed": seed, "force_col_wise": True, "deterministic": True, "feature_pre_filter": False}
    errors, gains = [], np.zeros(plain.shape[1])
    for goal in (centred @ directions).T:
        goal = goal / (goal.std() or 1)
        booster = lightgbm.train(parameters, lightgbm.Dataset(plain[fitted], goal[fitted]), 30)
        errors.append(goal - booster.predict(plain, num_threads=1))
        gains += booster.feature_importance("gain")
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


def _formulas(numbers: np.ndarray, errors: np.ndarray, gains: np.ndarray) -> list[Formula]:
    useful = [int(place) for place in np.argsort(-gains, kind="stable") if len(np.unique(numbers[:500, place])) > 8]
    judge, best = _Judge(errors), {}
    for left, right in combinations(useful[:MAX_FORMULA_NUMBERS], 2):
        options = [(left, operation, right) for operation in OPERATIONS]
        z, formula = max((judge(_rank_bins(apply_formula(numbers, option))), option) for option in options)
        best[formula] = z
    return [formula for formula in sorted(best, key=lambda f: -best[f])[:MAX_FORMULAS] if best[formula] > CLEAR]


def _rank_bins(values: np.ndarray, count: int = 16) -> np.ndarray:
    sample = np.sort(values[:512])
    return (values > sample[:: max(1, len(sample) // count), None]).sum(axis=0, dtype=np.uint8).astype(np.intp)
