"""A column for every level that repeats, of every key and, when the keys are few, of every pair of them."""

from itertools import combinations

import numpy as np
from scipy import sparse

from foldstack.features.dataset import Dataset
from foldstack.features.target_encoding import joint_codes

MAX_PAIRS = 45
MAX_PAIRED_CELLS = 3_000_000
MANY_LEVELS = 50


def one_hot_members(data: Dataset) -> list[tuple[int, ...]]:
    keys = data.featurizer.keys
    usable = [place for place, key in enumerate(keys) if key.carries_over]
    pairs = list(combinations([place for place in usable if keys[place].size > MANY_LEVELS], 2))
    are_few = len(usable) * (len(usable) - 1) / 2 <= MAX_PAIRS and len(pairs) * data.known_count <= MAX_PAIRED_CELLS
    return [*((place,) for place in usable), *(pairs if are_few else [])]


def one_hot(data: Dataset) -> tuple[sparse.csr_matrix, list[str]]:
    """For all rows, each of length about 1, with the original column behind each column."""
    keys, members, count = data.featurizer.keys, one_hot_members(data), len(data.columns.keys)
    blocks, origins = [sparse.csr_matrix((count, 0), dtype=np.float32)], []
    for group in members:
        codes = joint_codes(data.columns.keys, [key.size for key in keys], group)
        repeats = np.bincount(codes[: data.known_count], minlength=codes.max() + 1) > 1
        present = repeats[codes]
        values = np.full(present.sum(), len(members) ** -0.5, np.float32)
        columns, starts = (np.cumsum(repeats) - 1)[codes[present]], np.append(0, np.cumsum(present))
        blocks.append(sparse.csr_matrix((values, columns, starts), shape=(count, repeats.sum())))
        origins += [keys[group[0]].part.column] * int(repeats.sum())
    return sparse.hstack(blocks, "csr"), origins
