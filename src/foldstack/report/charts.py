"""Small SVG charts that stand alone, in the report and in MLflow. Standard library only."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from unicodedata import east_asian_width

from foldstack.core.console import share
from foldstack.report.markup import Markup, tag

BLUE, INK, GREY, FAINT = "#2f6fb5", "#24292f", "#8c959f", "#e7eaee"
COLOURS = (BLUE, "#e08a1e", "#2a9d6f", "#c8453c", "#8a63b8", "#7a5c48", "#d26fb0", "#6b7680")
LETTER = 6.6  # pixels, on average
LONGEST_LABEL = 28


@dataclass(frozen=True)
class Series:
    name: str  # in the legend, unless empty
    xs: Sequence[float]
    ys: Sequence[float]
    dots: bool = False


def bar_chart(values: dict[str, float]) -> Markup:
    left, step = _label_width(list(values)), 20
    reach = max((abs(value) for value in values.values()), default=0) or 1
    parts = []
    for row, (name, value) in enumerate(values.items()):
        top, length = row * step + 4, 240.0 * abs(value) / reach
        parts += [
            _label(name, x=left - 8, y=top + 12, text_anchor="end"),
            tag("rect", x=left, y=top, width=length, height=15, rx=2, fill=BLUE if value >= 0 else COLOURS[3]),
            tag("text", share(value), x=left + length + 6, y=top + 12),
        ]
    return _canvas(left + 305, len(values) * step + 8, parts)


def plot(
    series: Sequence[Series], x_label: str, y_label: str, width: int = 470, height: int = 290, slope: int | None = None
) -> Markup:
    """Lines or dots. `slope` adds a dashed guide through the origin."""
    points = [
        [(float(x), float(y)) for x, y in zip(each.xs, each.ys, strict=True) if math.isfinite(x) and math.isfinite(y)]
        for each in series
    ]
    xs, ys = [x for line in points for x, _ in line], [y for line in points for _, y in line]
    if slope is not None:
        ys += [slope * x for x in xs]
    named = any(each.name for each in series)
    left, right, top, bottom = 68, width - 22, 26 if named else 10, height - 38
    across, up = _scale(xs, left, right), _scale(ys, bottom, top)

    parts = [
        tag("text", x_label, x=(left + right) / 2, y=height - 5, text_anchor="middle"),
        tag("text", y_label, transform=f"translate(12 {(top + bottom) / 2}) rotate(-90)", text_anchor="middle"),
    ]
    for value, text in ticks(xs):
        parts.append(tag("line", x1=across(value), x2=across(value), y1=top, y2=bottom, stroke=FAINT))
        parts.append(tag("text", text, x=across(value), y=bottom + 15, text_anchor="middle", font_size=11))
    for value, text in ticks(ys):
        parts.append(tag("line", x1=left, x2=right, y1=up(value), y2=up(value), stroke=FAINT))
        parts.append(tag("text", text, x=left - 5, y=up(value) + 4, text_anchor="end", font_size=11))
    if slope is not None and xs:
        low, high = min(xs), max(xs)
        guide = f"M{across(low):.1f} {up(slope * low):.1f}L{across(high):.1f} {up(slope * high):.1f}"
        parts.append(tag("path", d=guide, stroke=GREY, stroke_dasharray="4 4"))
    legend = float(left)
    for number, (each, line) in enumerate(zip(series, points, strict=True)):
        colour = COLOURS[number % len(COLOURS)]
        places = [f"{across(x):.1f} {up(y):.1f}" for x, y in line]
        parts.append(_dots(places, colour) if each.dots or len(places) < 2 else _line(places, colour))
        if each.name:
            parts.append(_label(each.name, x=legend, y=14, fill=colour))
            legend += _label_width([each.name])
    return _canvas(width, height, parts)


def heatmap(
    names: Sequence[str], shades: Sequence[Sequence[float]], texts: Sequence[Sequence[str]], caption: str = ""
) -> Markup:
    """A square table, shaded from 0 to 1. Where cells are too small for their text, it shows on hover."""
    margin = _label_width(names)
    roomy = max(38.0, 8 + LETTER * max(len(text) for row in texts for text in row))
    fits = roomy * len(names) <= 780
    cell, head = (roomy if fits else 20.0), margin * 0.75 + 8
    row_height = min(cell, 30.0)
    parts = []
    for row, name in enumerate(names):
        top = head + row * row_height
        slant = f"translate({margin + (row + 0.5) * cell:.1f} {head - 5:.1f}) rotate(-45)"
        parts += [
            _label(name, x=margin - 8, y=top + row_height / 2 + 4, text_anchor="end"),
            _label(name, transform=slant),
        ]
        for column, (shade, text) in enumerate(zip(shades[row], texts[row], strict=True)):
            x, hover = margin + column * cell, tag("title", f"{name} / {names[column]}: {text}")
            parts.append(tag("rect", hover, x=x, y=top, width=cell - 1, height=row_height - 1, fill=_blue(shade)))
            if fits:
                ink, y = "#fff" if shade > 0.6 else INK, top + row_height / 2 + 3
                parts.append(tag("text", text, x=x + cell / 2, y=y, text_anchor="middle", font_size=11, fill=ink))
    bottom = head + len(names) * row_height
    parts.append(tag("text", caption, x=4, y=bottom + 16))
    return _canvas(max(margin + len(names) * cell + head, LETTER * len(caption)), bottom + 24, parts)


def strip(values: Sequence[float], low: float, high: float) -> Markup:
    """Dots on one line, for a table's cell. Values beyond the ends sit on them."""
    across = _scale([low, high], 5, 155)
    places = [f"{across(min(max(value, low), high)):.1f} 7" for value in values]
    return _canvas(160, 14, [_line(["0 7", "160 7"], FAINT), _dots(places, BLUE)])


def ticks(values: Sequence[float]) -> list[tuple[float, str]]:
    """A few round numbers within the values' range, each with the digits that tell it from its neighbours."""
    if not values:
        return []
    low, high = min(values), max(values)
    size = max(abs(low), abs(high))
    if not size * 1e-9 + 1e-300 < high - low < math.inf:
        return [(low, f"{low:.4g}")]
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 6 >= high - low)
    if step < 1 and all(value % 1 == 0 for value in values):  # there is no epoch or trial 0.5
        step = 1.0
    digits = math.floor(math.log10(size)) - math.floor(math.log10(step)) + 1
    rounds = [number * step for number in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return [(value, f"{value:,.{max(digits, 7)}g}") for value in rounds]


def _scale(values: Sequence[float], start: float, end: float) -> Callable[[float], float]:
    low, high = min(values, default=0.0), max(values, default=0.0)
    if not 0 < high - low < math.inf:
        return lambda _: (start + end) / 2
    return lambda value: start + (value - low) / (high - low) * (end - start)


def _line(places: Sequence[str], colour: str) -> Markup:
    return tag("path", d="M" + "L".join(places), fill="none", stroke=colour, stroke_width=1.6)


def _dots(places: Sequence[str], colour: str) -> Markup:
    """One path of zero-length strokes is far smaller than a circle per point."""
    size, opacity = (7, "0.7") if len(places) < 200 else (4, "0.35")
    path = "".join(f"M{place}h0" for place in places)
    return tag("path", d=path, stroke=colour, stroke_width=size, stroke_linecap="round", stroke_opacity=opacity)


def _blue(shade: float) -> str:
    depth = min(max(shade, 0.0), 1.0) if math.isfinite(shade) else 0.0
    return "#" + "".join(
        f"{round(pale + (deep - pale) * depth):02x}" for pale, deep in ((244, 28), (247, 84), (251, 150))
    )


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST_LABEL else f"{text[: LONGEST_LABEL - 1]}…"


def _label(text: str, **attributes: object) -> Markup:
    short = _shortened(text)
    return tag("text", short, tag("title", text) if short != text else None, **attributes)


def _label_width(texts: Sequence[str]) -> float:
    def width(letter: str) -> float:
        return 12 if east_asian_width(letter) in "WF" else LETTER * (1.3 if letter.isupper() else 1)

    return 16.0 + max((sum(map(width, _shortened(text))) for text in texts), default=0)


def _canvas(width: float, height: float, parts: Sequence[Markup]) -> Markup:
    return tag(
        "svg",
        *parts,
        xmlns="http://www.w3.org/2000/svg",
        width=round(width),
        height=round(height),
        viewBox=f"0 0 {round(width)} {round(height)}",
        font_family="system-ui, sans-serif",
        font_size=12,
        fill=INK,
    )
