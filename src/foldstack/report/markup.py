"""HTML and SVG elements. Every plain string that goes in is escaped."""

import re
from collections.abc import Iterable, Sequence
from html import escape

UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")  # XML has no way to write these


class Markup(str):
    """Text that is already safe."""


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """`class_` and `stroke_width` become `class` and `stroke-width`. None is left out, as a child too."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_safe(round(value, 1) if isinstance(value, float) else value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{written}>{''.join(_safe(child) for child in children if child is not None)}</{name}>")


def _safe(value: object) -> str:
    return value if isinstance(value, Markup) else escape(UNPRINTABLE.sub("\ufffd", str(value)))


def html_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    head = tag("tr", *(tag("th", cell) for cell in header))
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("div", tag("table", tag("thead", head), tag("tbody", *body)), class_="scroll")
