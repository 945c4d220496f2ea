"""Word and character TF-IDF for any language.

N-grams are hashed on whole arrays, which is about ten times faster than tokenising row by row.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

BUCKETS = 2**22
MIXER = np.uint64(0x9E3779B97F4A7C15)
MAX_TERMS = 300_000
MAX_CHARACTERS = 12_000_000  # per column, read as character n-grams; words get ten times as many


def is_free_text(distinct: pd.Series, rows: int) -> bool:
    if len(distinct) < max(30, min(0.05 * rows, 2000)):
        return False
    sample = distinct.iloc[:: max(1, len(distinct) // 2000)]
    return bool(sample.str.count(r"\s+").mean() >= 1.5 or _is_dense_script(sample) and sample.str.len().mean() >= 8)


def _is_dense_script(texts: pd.Series) -> bool:
    """Scripts such as Chinese, Korean and Thai, where a character or two can be a word."""
    array = pa.array(texts.dropna())
    return bool(pc.sum(pc.binary_length(array)).as_py() > 1.9 * pc.sum(pc.utf8_length(array)).as_py()) and bool(
        pc.sum(pc.count_substring_regex(array, r"\p{Lo}")).as_py() > len(array)
    )


@dataclass
class Terms:
    """The n-grams of one column, of words or of characters."""

    column: str
    of_words: bool
    sizes: range
    length: int
    buckets: np.ndarray | None = None
    rarity: np.ndarray | None = None

    @property
    def width(self) -> int:
        return 0 if self.buckets is None else len(self.buckets)

    def transform(self, frame: pd.DataFrame) -> sparse.csr_matrix:
        """The first call fits the vocabulary."""
        counts = self._count(frame[self.column])
        if self.buckets is None:
            documents = np.bincount(counts.indices, minlength=BUCKETS)
            repeated = np.flatnonzero(documents > 1)
            self.buckets = np.sort(repeated[np.argsort(-documents[repeated], kind="stable")[:MAX_TERMS]])
            self.rarity = (np.log(len(frame) / documents[self.buckets]) + 1).astype(np.float32)
        assert self.rarity is not None
        weights = counts[:, self.buckets]
        weights.data = (np.log(weights.data) + 1) * self.rarity[weights.indices]
        norms = np.sqrt(np.asarray(weights.power(2).sum(axis=1)).ravel())
        weights.data /= np.repeat(norms, np.diff(weights.indptr))
        return weights

    def _count(self, values: pd.Series) -> sparse.csr_matrix:
        texts = pc.utf8_lower(pc.utf8_slice_codeunits(pa.array(values.fillna(""), pa.large_string()), 0, self.length))
        symbols, lengths = _words(texts) if self.of_words else _characters(texts)
        owner = np.repeat(np.arange(len(values), dtype=np.int32), lengths)
        hashes, rows, buckets = np.zeros(len(symbols), np.uint64), [], []
        for size in range(1, self.sizes.stop):
            hashes = (hashes[: max(0, len(symbols) - size + 1)] + symbols[size - 1 :]) * MIXER
            hashes ^= hashes >> np.uint64(29)
            if size in self.sizes:
                within_one_row = owner[: len(hashes)] == owner[size - 1 :]
                rows.append(owner[: len(hashes)][within_one_row])
                buckets.append((hashes[within_one_row] % np.uint64(BUCKETS)).astype(np.int32))
        row, bucket = np.concatenate(rows), np.concatenate(buckets)
        return sparse.csr_matrix((np.ones(len(row), np.float32), (row, bucket)), shape=(len(values), BUCKETS))


def _words(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    words = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, r"[^\pL\pM\pN]+", " ")))
    codes, distinct = pd.factorize(pd.arrays.ArrowStringArray(pc.list_flatten(words).cast(pa.large_string())))
    return pd.util.hash_array(np.asarray(distinct, object))[codes], pc.list_value_length(words).to_numpy()


def _characters(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    padded = [f" {text} " for text in texts.to_pylist()]
    symbols = np.frombuffer("".join(padded).encode("utf-32-le"), np.uint32).astype(np.uint64)
    return symbols, np.fromiter(map(len, padded), int, len(padded))


def text_terms(column: str, values: pd.Series) -> list[Terms]:
    length = max(20, MAX_CHARACTERS // len(values))
    sizes = range(1, 4) if _is_dense_script(values.dropna().iloc[:2000]) else range(2, 6)
    return [Terms(column, True, range(1, 3), 10 * length), Terms(column, False, sizes, length)]
