"""HTML and SVG elements, and the report's page. Every plain string that goes in is escaped."""

import re
from collections.abc import Iterable, Sequence
from html import escape

NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
# Charts are never scaled down, which would shrink their text. One that is too wide for the screen scrolls.
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #24292f; background: #fff; max-width: 1120px; margin: auto;
  padding: 24px 12px; overflow-wrap: break-word }
h1 { margin: 0 } h2 { margin: 36px 0 6px; padding-top: 14px; border-top: 1px solid #e7eaee; font-size: 20px }
nav a { color: #2f6fb5; margin-right: 16px; text-decoration: none; display: inline-block }
p { margin: 6px 0 } .note { color: #57606a; white-space: pre-line }
.warning { background: #fff5e0; border-left: 4px solid #e08a1e; padding: 8px 12px; margin: 10px 0 }
.headline { font-size: 19px }
.row { display: flex; flex-wrap: wrap; gap: 12px 28px; align-items: flex-start; margin-top: 12px }
figure { margin: 0; max-width: 100%; overflow-x: auto }
figcaption { font-weight: 600; margin-bottom: 4px; max-width: 350px }
svg { vertical-align: middle }
.scroll { overflow: auto; max-height: 720px }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: 3px 10px; text-align: right; border-bottom: 1px solid #e7eaee }
th { position: sticky; top: 0; background: #f4f7fb }
th:first-child, td:first-child, .remarks th:last-child, .remarks td:last-child { text-align: left }
th:first-child, td:first-child { max-width: min(420px, 45vw) }
.remarks td:last-child:not(:empty) { min-width: 180px; max-width: 420px }
"""


class Markup(str):
    """Text that is already escaped."""


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """An element. The attributes `class_` and `stroke_width` are written as `class` and `stroke-width`."""
    opening = [name]
    for key, value in attributes.items():
        if isinstance(value, float):
            value = round(value, 1)  # a tenth of a pixel
        opening.append(f'{key.rstrip("_").replace("_", "-")}="{_escaped(value)}"')
    content = "".join(_escaped(child) for child in children)
    return Markup(f"<{' '.join(opening)}>{content}</{name}>")


def _escaped(value: object) -> str:
    if isinstance(value, Markup):
        return value
    return escape(NOT_IN_XML.sub("\ufffd", str(value)))


def html_table(header: Sequence[str], rows: Iterable[Sequence[object]], has_remarks: bool = False) -> Markup:
    """With `has_remarks`, the last column is prose and is aligned to the left."""
    head = tag("tr", *(tag("th", cell) for cell in header))
    body = [tag("tr", *(tag("td", cell) for cell in row)) for row in rows]
    table = tag("table", tag("thead", head), tag("tbody", *body))
    return tag("div", table, class_="scroll remarks" if has_remarks else "scroll")


def note(text: str) -> Markup:
    return tag("p", text, class_="note")


def warning(text: str) -> Markup:
    return tag("p", text, class_="warning")


def figures(charts: dict[str, Markup]) -> Markup:
    """The charts side by side, each under its caption."""
    captioned = [tag("figure", tag("figcaption", caption), chart) for caption, chart in charts.items()]
    return tag("div", *captioned, class_="row")


def page(title: str, summary: Sequence[Markup], sections: dict[str, list[Markup]]) -> str:
    """A whole document, with no script and no link to anything outside it."""
    meta = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{CONTENT_SECURITY_POLICY}">'
        '<link rel="icon" href="data:,">'
    )
    head = tag("head", meta, tag("title", f"{title}: foldstack report"), tag("style", Markup(STYLE)))
    links, content = [], []
    for heading, parts in sections.items():
        anchor = heading.lower().replace(" ", "-")
        links.append(tag("a", heading, href=f"#{anchor}"))
        content.append(tag("section", tag("h2", heading), *parts, id=anchor))
    body = tag("body", tag("h1", title), *summary, tag("nav", *links), *content)
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"
