"""One column's cells as Arrow text, whatever format they came from."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pd.StringDtype("pyarrow")
PADDING = "\0 \t\r\n\u00a0\u202f\u3000\u200b\ufeff"


def to_arrow(column: pd.Series) -> pa.ChunkedArray:
    try:
        values = pa.array(column, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # Python objects of several types
        values = pa.array(column.astype(TEXT))
    values = values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
    return values.cast(values.type.value_type) if pa.types.is_dictionary(values.type) else values


def to_series(text: pa.ChunkedArray | pa.Array, index: pd.Index | None = None, name: object = None) -> pd.Series:
    return pd.Series(TEXT.__from_arrow__(text), index=index, name=name, copy=False)


def trimmed_text(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without padding, and "" for what is missing. Typed values are spelled as in a CSV file."""
    if pa.types.is_boolean(values.type):
        values = pc.if_else(values, "True", "False")
    elif pa.types.is_timestamp(values.type) or pa.types.is_nested(values.type) or pa.types.is_binary(values.type):
        column = values.to_pandas()
        values = to_arrow((column.map(str) if column.dtype == object else column.astype(str)).where(column.notna()))
    elif pa.types.is_floating(values.type):
        # Arrow spells 12345678901.0 as 1.2345678901e+10, which would no longer match the same id in a CSV file.
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**53))
        digits = pc.if_else(whole, values, None).cast(pa.int64()).cast(pa.string())
        values = pc.coalesce(digits, values.cast(pa.string()))
    text = values.cast(pa.large_string())
    return pc.utf8_trim(text.fill_null("") if text.null_count else text, PADDING)


def as_text(column: pd.Series) -> pd.Series:
    """The cells as text without padding; "" for a missing one."""
    return to_series(trimmed_text(to_arrow(column)), column.index, column.name)


def blank_to_null(text: pa.ChunkedArray) -> pa.ChunkedArray:
    lengths = pc.binary_length(text)
    return pc.if_else(pc.equal(lengths, 0), None, text) if pc.min(lengths).as_py() == 0 else text


def distinct(text: pa.ChunkedArray) -> tuple[pa.Array, pa.Array]:
    """The different values in order of appearance, and each row's place among them."""
    encoded = text.dictionary_encode().combine_chunks()
    return encoded.dictionary, encoded.indices


def is_ascii(text: pa.ChunkedArray | pa.Array) -> bool:
    return bool(pc.all(pc.string_is_ascii(text), min_count=0).as_py())


def rewritten(words: pa.Array, rewrites: Iterable[tuple[str, str]]) -> pa.Array:
    for pattern, replacement in rewrites:
        words = pc.replace_substring_regex(words, pattern, replacement)
    return words


def loose(name: str) -> str:
    """A name without its case, spacing and underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def find_name(name: str, known: Iterable[str]) -> str | None:
    """The name itself, or else the only one that differs from it in case or spacing alone."""
    alike = [other for other in known if loose(other) == loose(name)]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def match_columns(table: pd.DataFrame, wanted: Iterable[str]) -> pd.DataFrame:
    """Rename the headers that differ from a wanted one only in letter case or spacing."""
    wanted, present = set(wanted), set(table.columns)
    absent, spare = wanted - present, present - wanted
    absent_counts, spare_counts = Counter(map(loose, absent)), Counter(map(loose, spare))
    unambiguous = {loose(name): name for name in absent if absent_counts[loose(name)] == spare_counts[loose(name)] == 1}
    renames = {name: unambiguous[loose(name)] for name in spare if loose(name) in unambiguous}
    return table.rename(columns=renames) if renames else table


def words_of(name: str) -> list[str]:
    return [word.casefold() for word in re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*", name)]


ALWAYS_KEPT = 10_000
# In keys only: what typing and autocorrection vary.
REWRITES = (("ß", "ss"), ("[‘’]", "'"), ("[“”„]", '"'), ("[–—]", "-"), (r"\s+", " "), (r"(\pL)\.$", r"\1"))


def composed(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """macOS writes é as two characters, Windows breaks lines with two, and spreadsheets use no-break spaces."""
    if pc.any(pc.match_substring(text, "\r")).as_py():
        text = pc.replace_substring_regex(text, r"\r\n?", "\n")
    if is_ascii(text):
        return text
    words, places = distinct(text)
    # Arrow's own utf8_normalize does not compose in every version.
    plain = [unicodedata.normalize("NFC", word).replace("\u00a0", " ") for word in words.to_pylist()]
    return pa.chunked_array([pa.array(plain, words.type).take(places)])


def vocabulary(text: pa.ChunkedArray) -> pa.Array | None:
    """The spellings to use, commonest first, or None for free text and ids, which hardly repeat."""
    words, counts = pc.value_counts(text).flatten()
    if len(words) > max(ALWAYS_KEPT, len(text) / 2):
        return None
    words = words.take(np.argsort(-counts.to_numpy(), kind="stable"))
    keys = _keys(words)
    commonest = pc.index_in(keys, keys).to_numpy()
    is_first = commonest == np.arange(len(words))
    rivals = words.filter(np.isin(commonest, commonest[~is_first]))
    return words.filter(is_first) if all(map(_is_word, rivals.to_pylist())) else words


def respelled(text: pa.ChunkedArray, known: pa.Array | None) -> pa.ChunkedArray:
    """A new word takes the spelling of a known one that differs only in letter case or typography."""
    if known is None or pc.all(pc.is_in(text, known), min_count=0).as_py():
        return text
    words, places = distinct(text)
    alike = known.take(pc.index_in(_keys(words), _keys(known)))
    return pa.chunked_array([pc.if_else(pc.is_in(words, known), words, pc.coalesce(alike, words)).take(places)])


def _is_word(spelling: str) -> bool:
    """Male, male and MALE are one word. In codes such as Aa beside aa, or xYz, the case is part of the value."""
    parts = "".join(letter if letter.isalpha() else " " for letter in spelling).split()
    ordinary = all(part.isupper() or part[1:] == part[1:].lower() for part in parts)
    return ordinary and max(map(len, parts), default=0) >= 3


def _keys(words: pa.Array) -> pa.Array:
    keys = pc.ascii_lower(words) if is_ascii(words) else pc.utf8_lower(pc.utf8_normalize(words, "NFKD"))
    if pc.any(pc.match_substring_regex(keys, r"[^ -~]|  |\.$")).as_py():
        keys = rewritten(keys, REWRITES)
    return keys
