"""Numbers as they are written: decimal points or commas, grouped thousands, currency, percent, true and false."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.io.parsed import FIRST_CELLS, LONG_COLUMN, Convention, Parsed, missing_to_null, parse_distinct
from foldstack.io.text import blank_to_null, is_ascii, rewritten

EXACT_INTEGERS = 2.0**53
WORDS = {
    **dict.fromkeys(("true", "wahr", "vrai", "verdadero"), 1.0),
    **dict.fromkeys(("false", "falsch", "faux", "falso"), 0.0),
    **dict.fromkeys(("inf", "+inf", "-inf", "infinity", "+infinity", "-infinity", "∞", "-∞"), np.inf),
}
# Each leaves a sign in front of bare digits.
REWRITES = (
    (r"[−–]", "-"),
    (r"^'| ?[$€£¥₹₩%] ?", ""),
    (r"^\((.*)\)$|^([\d.,' ]+)-$", r"-\1\2"),
    (r"^\+", ""),
)
MARKS = {Convention.POINT: (r"\.", ","), Convention.COMMA: (",", r"\.")}
GROUPED = r"^-?[1-9]\d{0,2}\.\d{3}$"


def may_be_number(cell: str) -> bool:
    return cell in WORDS or not re.search(r"[^\W\de]", cell)


def parse_numbers(text: pa.ChunkedArray) -> Parsed:
    plain = _plain(text)
    if plain is None or _could_be_grouped(text, plain):
        return parse_distinct(text, _read)
    proven = frozenset([] if is_whole(plain) else [Convention.POINT])
    return Parsed(plain, int((~np.isnan(plain)).sum()), proven=proven)


def is_whole(values: np.ndarray) -> bool:
    return not (values > np.floor(values)).any()


def is_code(text: pa.ChunkedArray, values: np.ndarray) -> bool:
    """Whether digits would lose something as numbers: 007 beside 7, or more of them than a float holds."""
    huge = np.abs(values) >= EXACT_INTEGERS
    padded = pc.and_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 1))
    if not huge.any() and not pc.any(padded).as_py():
        return False
    digits = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
    rows = digits.to_numpy()
    if huge[rows].sum() > rows.sum() / 2:
        return True
    return pc.count_distinct(text.filter(digits)).as_py() > len(np.unique(values[rows]))


def _plain(text: pa.ChunkedArray) -> np.ndarray | None:
    """The fast path. Arrow is slow to fail, so the first cells are tried alone."""
    for without_missing in (blank_to_null, missing_to_null):
        with suppress(pa.ArrowInvalid):
            if len(text) > LONG_COLUMN:
                without_missing(text[:FIRST_CELLS]).cast(pa.float64())
            return without_missing(text).cast(pa.float64()).to_numpy()
    return None


def _could_be_grouped(text: pa.ChunkedArray, values: np.ndarray) -> bool:
    """Whether every point could part thousands, as in 1.234."""
    if any("." in cell and not re.match(GROUPED, cell) for cell in text[:10].to_pylist()):
        return False
    if (np.abs(values) >= 1000).any() or not pc.any(pointed := pc.match_substring(text, ".")).as_py():
        return False
    return bool(pc.all(pc.match_substring_regex(text.filter(pointed), GROUPED)).as_py())


def _read(words: pa.Array) -> dict[Convention, np.ndarray]:
    if not is_ascii(words):
        words = pc.utf8_normalize(words, "NFKC")  # full-width digits, and every kind of space
    spelled = pc.index_in(pc.utf8_lower(words), pa.array(list(WORDS), words.type))
    named = pa.array(list(WORDS.values())).take(spelled)
    percent = pc.ends_with(words, "%")
    if pc.any(pc.match_substring_regex(words, r"[^\d.,a-zA-Z-]|\d-$")).as_py():
        words = rewritten(words, REWRITES)
    return {
        convention: pc.coalesce(_digits(words, percent, *marks), named).to_numpy(zero_copy_only=False)
        for convention, marks in MARKS.items()
    }


def _digits(words: pa.Array, percent: pa.Array, decimal: str, group: str) -> pa.Array:
    group = f"[{group} '’]"
    whole = rf"\d+|[1-9]\d{{0,2}}({group}\d{{3}})+"
    if "," in group:
        whole += r"|[1-9]\d?(,\d\d)+,\d{3}"  # India: 12,34,567
    fits = pc.match_substring_regex(words, rf"^-?(({whole})({decimal}\d*)?|{decimal}\d+)([eE][-+]?\d+)?$")
    bare = pc.replace_substring(pc.replace_substring_regex(pc.if_else(fits, words, None), group, ""), ",", ".")
    values = bare.cast(pa.float64())
    return pc.if_else(percent, pc.divide(values, 100.0), values)
