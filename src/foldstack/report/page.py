"""The frame of the report: one file with no script and no address in it."""

from collections.abc import Sequence

from foldstack.report.markup import Markup, tag

POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
STYLE = Markup("""
body { font: 15px/1.5 system-ui, sans-serif; color: #24292f; background: #fff; max-width: 1120px; margin: auto;
  padding: 24px; overflow-wrap: break-word }
h1 { margin: 0 } h2 { margin: 36px 0 6px; padding-top: 14px; border-top: 1px solid #e7eaee; font-size: 20px }
nav a { color: #2f6fb5; margin-right: 16px; text-decoration: none; display: inline-block }
p { margin: 6px 0 } .note { color: #57606a; white-space: pre-line }
.warning { background: #fff5e0; border-left: 4px solid #e08a1e; padding: 8px 12px; margin: 10px 0 }
.headline { font-size: 19px }
.row { display: flex; flex-wrap: wrap; gap: 12px 28px; align-items: flex-start; margin-top: 12px }
figure { margin: 0; max-width: 100% } figcaption { font-weight: 600; margin-bottom: 4px }
svg { max-width: 100%; height: auto; vertical-align: middle } td svg { max-width: none }
.scroll { overflow: auto; max-height: 720px }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: 3px 10px; text-align: right; border-bottom: 1px solid #e7eaee }
th { position: sticky; top: 0; background: #f4f7fb }
th:first-child, td:first-child, .remarks th:last-child, .remarks td:last-child { text-align: left; max-width: 420px }
""")


def page(title: str, opening: Sequence[Markup], sections: dict[str, list[Markup]]) -> str:
    anchors = {name: name.lower().replace(" ", "-") for name in sections}
    head = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}"><link rel="icon" href="data:,">'
    )
    body = [
        tag("h1", title),
        *opening,
        tag("nav", *(tag("a", name, href=f"#{anchor}") for name, anchor in anchors.items())),
        *(tag("section", tag("h2", name), *parts, id=anchors[name]) for name, parts in sections.items()),
    ]
    head = tag("head", head, tag("title", f"{title}: foldstack report"), tag("style", STYLE))
    return f"<!doctype html>\n{tag('html', head, tag('body', *body), lang='en')}\n"


def note(text: str) -> Markup:
    return tag("p", text, class_="note")


def warning(text: str) -> Markup:
    return tag("p", text, class_="warning")


def figures(charts: dict[str, Markup]) -> Markup:
    """Side by side, each under its caption."""
    return tag("div", *(tag("figure", tag("figcaption", name), chart) for name, chart in charts.items()), class_="row")


def with_remarks(table: Markup) -> Markup:
    """For a table whose last column is prose."""
    return tag("div", table, class_="remarks")
