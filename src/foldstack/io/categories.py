"""One spelling for each category, however it was typed and whichever file it comes from."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.io.cells import distinct, is_ascii, rewritten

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
