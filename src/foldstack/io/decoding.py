"""From a file's bytes to UTF-8, through charset-normalizer."""

import re
from typing import Any

from charset_normalizer import CharsetMatch, from_bytes

from foldstack.core.errors import InputError

UNICODE = ["ascii", "utf_8", "utf_16", "utf_32"]
# Left open, the library's choice for a table of numbers with a few accents often falls on a Cyrillic or an Asian code
# page. So those are candidates only for a file with whole words outside ASCII. Ties go to the earlier one.
FEW_LETTERS = ["cp949", "cp1252"]
WHOLE_WORDS = ["euc_kr", "cp932", "cp949", "gb18030", "big5", "euc_jp", "cp1251", "cp1253", "cp1255", "cp1256"]
WHOLE_WORDS += ["cp874", "koi8_r", "cp866", "cp1252"]
EXAMINED_BYTES = 2**18


def to_utf8(content: bytes, name: str, code_page: str | None = None) -> tuple[bytes, str]:
    """The content as UTF-8, and the encoding that it had. If that is not Unicode, it is `code_page`, when given."""
    candidates = [code_page] if code_page else _candidate_code_pages(content)
    # Where the bytes that decode settle it, the library's test for prose gets only a few letters, which is far quicker.
    sampling: dict[str, Any] = {} if candidates is WHOLE_WORDS else {"steps": 1, "chunk_size": 4}
    preference = UNICODE + candidates
    matches = from_bytes(
        content, threshold=float("inf"), cp_isolation=preference, preemptive_behaviour=False, **sampling
    )
    if not matches:
        raise InputError(
            f"{name} is not text in {code_page or 'a known encoding'}. Save it as CSV in UTF-8, or name its code page "
            'in competition.toml, as in encoding = "cp1250".'
        )

    def rank(match: CharsetMatch) -> int:
        return min((preference.index(each) for each in match.could_be_from_charset if each in preference), default=-1)

    ranked = sorted(matches, key=rank)
    best = ranked[0] if ranked[0].encoding in UNICODE else min(ranked)
    encoding = preference[rank(best)]
    return best.output(), "cp949" if encoding == "euc_kr" else encoding  # which extends it


def _candidate_code_pages(content: bytes) -> list[str]:
    runs = re.findall(rb"[\x80-\xff]+", content[:EXAMINED_BYTES])
    has_whole_words = sum(map(len, runs)) > 2 * len(runs)  # accents come alone or in pairs
    return WHOLE_WORDS if has_whole_words else FEW_LETTERS
