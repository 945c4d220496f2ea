"""Word and character TF-IDF for any language.

N-grams are hashed on whole arrays. `benchmarks/tfidf.py` compares this with scikit-learn, which tokenises row by row.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from foldstack.core.serialization import stored_as
from foldstack.features.scaling import subsample

# The hash is part of the stored format: a saved vocabulary is a list of buckets.
HASH_BUCKETS = 2**22
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
HASH_SHIFT = np.uint64(29)

MAX_VOCABULARY = 300_000
MAX_CHARACTERS = 12_000_000  # per column, read as character n-grams; words get ten times as many
MIN_CHARACTERS_PER_ROW = 20
SAMPLE_TEXTS = 2000
MIN_DISTINCT_TEXTS = 30
MIN_DISTINCT_SHARE = 0.05  # with fewer, the texts are the names of categories
MIN_MEAN_SPACES = 1.5
MIN_MEAN_DENSE_LENGTH = 8
DENSE_BYTES_PER_CHARACTER = 1.9  # in UTF-8


def is_free_text(distinct: pd.Series, row_count: int) -> bool:
    """Whether a column with these distinct values holds sentences, as opposed to names or codes."""
    if len(distinct) < max(MIN_DISTINCT_TEXTS, min(MIN_DISTINCT_SHARE * row_count, SAMPLE_TEXTS)):
        return False
    sample = subsample(distinct, SAMPLE_TEXTS)
    if sample.str.count(r"\s+").mean() >= MIN_MEAN_SPACES:
        return True
    return _is_dense_script(sample) and bool(sample.str.len().mean() >= MIN_MEAN_DENSE_LENGTH)


def _is_dense_script(texts: pd.Series) -> bool:
    """Scripts such as Chinese, Korean and Thai, where a character or two can be a word."""
    array = pa.array(texts.dropna())
    byte_count = pc.sum(pc.binary_length(array)).as_py()
    character_count = pc.sum(pc.utf8_length(array)).as_py()
    if byte_count <= DENSE_BYTES_PER_CHARACTER * character_count:
        return False
    caseless_letters = pc.sum(pc.count_substring_regex(array, r"\p{Lo}")).as_py()
    return bool(caseless_letters > len(array))


@stored_as("ngrams")
@dataclass(frozen=True)
class Ngrams:
    """Counts the hashed n-grams of one column."""

    column: str
    analyzer: str  # "word" or "char"
    sizes: range
    max_length: int  # characters that are read of each text

    def count(self, values: pd.Series) -> sparse.csr_matrix:
        texts = pa.array(values.fillna(""), pa.large_string())
        texts = pc.utf8_lower(pc.utf8_slice_codeunits(texts, 0, self.max_length))
        symbols, lengths = _hashed_words(texts) if self.analyzer == "word" else _code_points(texts)
        row_of_symbol = np.repeat(np.arange(len(values), dtype=np.int32), lengths)
        hashes = np.zeros(len(symbols), np.uint64)
        rows, buckets = [], []
        for size in range(1, self.sizes.stop):
            # Each n-gram's hash extends that of the shorter one which starts at the same place.
            ngram_count = max(0, len(symbols) - size + 1)
            hashes = (hashes[:ngram_count] + symbols[size - 1 :]) * HASH_MULTIPLIER
            hashes ^= hashes >> HASH_SHIFT
            if size in self.sizes:
                first_row = row_of_symbol[:ngram_count]
                within_one_row = first_row == row_of_symbol[size - 1 :]
                rows.append(first_row[within_one_row])
                buckets.append((hashes[within_one_row] % np.uint64(HASH_BUCKETS)).astype(np.int32))
        row, bucket = np.concatenate(rows), np.concatenate(buckets)
        return sparse.csr_matrix((np.ones(len(row), np.float32), (row, bucket)), shape=(len(values), HASH_BUCKETS))


def _hashed_words(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The words of all texts in one array, and how many each text has."""
    spaced = pc.replace_substring_regex(texts, r"[^\pL\pM\pN]+", " ")
    words = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(spaced))
    codes, distinct = pd.factorize(pd.arrays.ArrowStringArray(pc.list_flatten(words).cast(pa.large_string())))
    return pd.util.hash_array(np.asarray(distinct, object))[codes], pc.list_value_length(words).to_numpy()


def _code_points(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    padded = [f" {text} " for text in texts.to_pylist()]
    symbols = np.frombuffer("".join(padded).encode("utf-32-le"), np.uint32).astype(np.uint64)
    return symbols, np.fromiter(map(len, padded), int, len(padded))


@stored_as("tfidf")
@dataclass(frozen=True)
class Tfidf:
    """Sublinear TF-IDF of the n-grams that occur in two or more texts. Each row has length 1."""

    ngrams: Ngrams
    vocabulary: np.ndarray  # hash buckets
    idf: np.ndarray

    @classmethod
    def fit(cls, ngrams: Ngrams, counts: sparse.csr_matrix) -> "Tfidf":
        document_counts = np.bincount(counts.indices, minlength=HASH_BUCKETS)
        repeated = np.flatnonzero(document_counts > 1)
        commonest_first = repeated[np.argsort(-document_counts[repeated], kind="stable")]
        vocabulary = np.sort(commonest_first[:MAX_VOCABULARY])
        idf = np.log(counts.shape[0] / document_counts[vocabulary]) + 1
        return cls(ngrams, vocabulary, idf.astype(np.float32))

    def transform(self, values: pd.Series) -> sparse.csr_matrix:
        return self.weigh(self.ngrams.count(values))

    def weigh(self, counts: sparse.csr_matrix) -> sparse.csr_matrix:
        weights = counts[:, self.vocabulary]
        weights.data = (np.log(weights.data) + 1) * self.idf[weights.indices]
        norms = np.sqrt(np.asarray(weights.power(2).sum(axis=1)).ravel())
        weights.data /= np.repeat(norms, np.diff(weights.indptr))
        return weights


def fit_tfidf(column: str, values: pd.Series) -> list[tuple[Tfidf, sparse.csr_matrix]]:
    """The TF-IDF of a column's words and that of its characters, each with its matrix for these rows."""
    max_length = max(MIN_CHARACTERS_PER_ROW, MAX_CHARACTERS // len(values))
    is_dense = _is_dense_script(values.dropna().iloc[:SAMPLE_TEXTS])
    words = Ngrams(column, "word", range(1, 3), 10 * max_length)
    characters = Ngrams(column, "char", range(1, 4) if is_dense else range(2, 6), max_length)
    fitted = []
    for ngrams in (words, characters):
        counts = ngrams.count(values)
        tfidf = Tfidf.fit(ngrams, counts)
        fitted.append((tfidf, tfidf.weigh(counts)))
    return fitted
