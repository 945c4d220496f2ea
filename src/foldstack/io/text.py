"""Text in tables: cells as Arrow strings, column names, and the spelling of categories."""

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
MAX_EXACT_INTEGER = 2.0**53  # of a float64
# A column with more different values than this, most of which occur once, is free text or an id.
MAX_UNREPEATED_CATEGORIES = 10_000
# What typing and autocorrection vary. These apply when categories are compared, never to the values themselves.
TYPOGRAPHY = (("ß", "ss"), ("[‘’]", "'"), ("[“”„]", '"'), ("[–—]", "-"), (r"\s+", " "), (r"(\pL)\.$", r"\1"))


def to_arrow(column: pd.Series) -> pa.ChunkedArray:
    try:
        values = pa.array(column, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # Python objects of several types
        values = pa.array(column.astype(TEXT))
    if not isinstance(values, pa.ChunkedArray):
        values = pa.chunked_array([values])
    return values.cast(values.type.value_type) if pa.types.is_dictionary(values.type) else values


def to_series(text: pa.ChunkedArray | pa.Array, index: pd.Index | None = None, name: object = None) -> pd.Series:
    return pd.Series(TEXT.__from_arrow__(text), index=index, name=name, copy=False)


def as_text(column: pd.Series) -> pd.Series:
    """The cells as text without padding; "" for a missing one."""
    return to_series(trimmed_text(to_arrow(column)), column.index, column.name)


def trimmed_text(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without padding, and "" for what is missing. Typed values are spelled as in a CSV file."""
    if pa.types.is_boolean(values.type):
        values = pc.if_else(values, "True", "False")
    elif pa.types.is_timestamp(values.type) or pa.types.is_nested(values.type) or pa.types.is_binary(values.type):
        column = values.to_pandas()
        spelled = column.map(str) if column.dtype == object else column.astype(str)
        values = to_arrow(spelled.where(column.notna()))
    elif pa.types.is_floating(values.type):
        # Arrow spells 12345678901.0 as 1.2345678901e+10, which would no longer match the same id in a CSV file.
        is_integer = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), MAX_EXACT_INTEGER))
        digits = pc.if_else(is_integer, values, None).cast(pa.int64()).cast(pa.string())
        values = pc.coalesce(digits, values.cast(pa.string()))
    text = values.cast(pa.large_string())
    if text.null_count:
        text = text.fill_null("")
    return pc.utf8_trim(text, PADDING)


def blank_to_null(text: pa.ChunkedArray) -> pa.ChunkedArray:
    lengths = pc.binary_length(text)
    has_blanks = pc.min(lengths).as_py() == 0
    return pc.if_else(pc.equal(lengths, 0), None, text) if has_blanks else text


def factorize(text: pa.ChunkedArray) -> tuple[pa.Array, pa.Array]:
    """The unique values in order of appearance, and each row's index among them."""
    encoded = text.dictionary_encode().combine_chunks()
    return encoded.dictionary, encoded.indices


def is_ascii(text: pa.ChunkedArray | pa.Array) -> bool:
    return bool(pc.all(pc.string_is_ascii(text), min_count=0).as_py())


def any_match(text: pa.ChunkedArray | pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def all_match(text: pa.ChunkedArray | pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(text, pattern)).as_py())


def replace_all(text: pa.Array, replacements: Iterable[tuple[str, str]]) -> pa.Array:
    for pattern, replacement in replacements:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def normalize_name(name: str) -> str:
    """A column's name without its letter case, spacing and underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def find_name(name: str, known: Iterable[str]) -> str | None:
    """The name itself, or else the only one that differs from it in case or spacing alone."""
    normalized = normalize_name(name)
    similar = [other for other in known if normalize_name(other) == normalized]
    if name in similar:
        return name
    return similar[0] if len(similar) == 1 else None


def match_columns(table: pd.DataFrame, wanted: Iterable[str]) -> pd.DataFrame:
    """Rename the headers that differ from a wanted one only in letter case or spacing, where that is unambiguous."""
    wanted, present = set(wanted), set(table.columns)
    missing, unmatched = _by_normalized_name(wanted - present), _by_normalized_name(present - wanted)
    renames = {name: missing[normalized] for normalized, name in unmatched.items() if normalized in missing}
    return table.rename(columns=renames) if renames else table


def _by_normalized_name(names: set[str]) -> dict[str, str]:
    """Names that would collide are left out."""
    counts = Counter(map(normalize_name, names))
    return {normalize_name(name): name for name in names if counts[normalize_name(name)] == 1}


def words_of(name: str) -> list[str]:
    """'customerID_2' gives customer and id."""
    return [word.casefold() for word in re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*", name)]


def normalize_unicode(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """macOS writes é as two characters, Windows breaks lines with two, and spreadsheets use no-break spaces."""
    if pc.any(pc.match_substring(text, "\r")).as_py():
        text = pc.replace_substring_regex(text, r"\r\n?", "\n")
    if is_ascii(text):
        return text
    uniques, codes = factorize(text)
    # Arrow's own utf8_normalize does not compose in every version.
    composed = [unicodedata.normalize("NFC", value).replace("\u00a0", " ") for value in uniques.to_pylist()]
    return pa.chunked_array([pa.array(composed, uniques.type).take(codes)])


def find_categories(text: pa.ChunkedArray) -> pa.Array | None:
    """Each category in its most common spelling, the most common first. None for free text and ids."""
    values, counts = pc.value_counts(text).flatten()
    if len(values) > max(MAX_UNREPEATED_CATEGORIES, len(text) / 2):
        return None
    values = values.take(np.argsort(-counts.to_numpy(), kind="stable"))
    keys = _comparison_keys(values)
    most_common_spelling = pc.index_in(keys, keys).to_numpy()
    is_most_common = most_common_spelling == np.arange(len(values))
    with_several_spellings = values.filter(np.isin(most_common_spelling, most_common_spelling[~is_most_common]))
    is_case_sensitive = not all(map(_is_ordinary_word, with_several_spellings.to_pylist()))
    return values if is_case_sensitive else values.filter(is_most_common)


def match_categories(text: pa.ChunkedArray, categories: pa.Array | None) -> pa.ChunkedArray:
    """A new value takes the spelling of a category from which it differs only in letter case or typography."""
    if categories is None or pc.all(pc.is_in(text, categories), min_count=0).as_py():
        return text
    uniques, codes = factorize(text)
    similar = categories.take(pc.index_in(_comparison_keys(uniques), _comparison_keys(categories)))
    matched = pc.if_else(pc.is_in(uniques, categories), uniques, pc.coalesce(similar, uniques))
    return pa.chunked_array([matched.take(codes)])


def _is_ordinary_word(spelling: str) -> bool:
    """Male, male and MALE are one word. In codes such as Aa beside aa, or xYz, the case is part of the value."""
    parts = "".join(letter if letter.isalpha() else " " for letter in spelling).split()
    has_ordinary_case = all(part.isupper() or part[1:] == part[1:].lower() for part in parts)
    return has_ordinary_case and any(len(part) >= 3 for part in parts)


def _comparison_keys(values: pa.Array) -> pa.Array:
    keys = pc.ascii_lower(values) if is_ascii(values) else pc.utf8_lower(pc.utf8_normalize(values, "NFKD"))
    return replace_all(keys, TYPOGRAPHY) if any_match(keys, r"[^ -~]|  |\.$") else keys
