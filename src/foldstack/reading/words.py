"""One spelling for each category, whichever file it comes from."""

import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

from foldstack.reading.cells import blank_to_null, distinct

ALWAYS_KEPT = 10_000


def composed(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """macOS writes é as two characters, and Windows breaks lines with two."""
    if pc.any(pc.match_substring(text, "\r")).as_py():
        text = pc.replace_substring_regex(text, r"\r\n?", "\n")
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return text
    words, places = distinct(text)
    # Arrow's own utf8_normalize does not compose in every version.
    words = pa.array([unicodedata.normalize("NFC", word) for word in words.to_pylist()], words.type)
    return pa.chunked_array([words.take(places)])


def vocabulary(text: pa.ChunkedArray) -> pa.Array | None:
    """The spellings to remember, or None for free text and ids, which hardly repeat."""
    words = text.unique()
    return words if len(words) <= max(ALWAYS_KEPT, len(text) / 2) else None


def respelled(text: pa.ChunkedArray, known: pa.Array | None) -> pa.ChunkedArray:
    """A new word that differs from a known one only in letter case takes its spelling. Blanks become missing."""
    if known is not None and not pc.all(pc.is_in(text, known), min_count=0).as_py():
        words, places = distinct(text)
        alike = known.take(pc.index_in(_folded(words), _folded(known)))
        words = pc.if_else(pc.is_in(words, known), words, pc.coalesce(alike, words))
        text = pa.chunked_array([words.take(places)])
    return blank_to_null(text)


def _folded(words: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.utf8_upper(pc.replace_substring(words, "ß", "ss")))
