"""One column's cells as Arrow text, whatever format they came from."""

from collections.abc import Iterable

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
