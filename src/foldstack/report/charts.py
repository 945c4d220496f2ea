"""Small SVG charts that stand alone, for the report and for MLflow. Standard library only. Sizes are in pixels."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from os.path import commonprefix
from unicodedata import east_asian_width

from foldstack.core.console import share
from foldstack.report.markup import Markup, tag

BLUE, RED, BLACK, GREY, LIGHT_GREY = "#2f6fb5", "#c8453c", "#24292f", "#8c959f", "#e7eaee"
COLOURS = (BLUE, "#e08a1e", "#2a9d6f", RED, "#8a63b8", "#7a5c48", "#d26fb0", "#6b7680")
PALEST_CELL, DARKEST_CELL = (244, 247, 251), (28, 84, 150)

WIDTH = 350  # fits a phone's screen, and three fit side by side on a laptop's
ROW_HEIGHT = 20
LETTER_WIDTH = 6.6  # on average
MAX_LABEL_LENGTH = 28
MAX_BARS = 25
MAX_CURVE_POINTS = 60
MAX_HEATMAP_WIDTH = 780

Point = tuple[float, float]


@dataclass(frozen=True)
class Series:
    xs: Sequence[float]
    ys: Sequence[float]
    name: str = ""  # for the legend
    is_scatter: bool = False

    def finite_points(self) -> list[Point]:
        pairs = zip(self.xs, self.ys, strict=True)
        return [(float(x), float(y)) for x, y in pairs if math.isfinite(x) and math.isfinite(y)]


def bar_chart(shares: dict[str, float]) -> Markup:
    """The largest shares, as percentages."""
    names = sorted((name for name in shares if shares[name]), key=lambda name: -abs(shares[name]))[:MAX_BARS]
    labels = short_labels(names)
    left = _text_width(labels) + 12
    longest_bar = max(WIDTH - left - 56, 60.0)
    parts = []
    for row, (name, label) in enumerate(zip(names, labels, strict=True)):
        top = row * ROW_HEIGHT + 4
        length = longest_bar * abs(shares[name] / shares[names[0]])
        parts += [
            _label(label, name, x=left - 8, y=top + 12, text_anchor="end"),
            tag("rect", x=left, y=top, width=length, height=15, rx=2, fill=BLUE if shares[name] >= 0 else RED),
            tag("text", share(shares[name]), x=left + length + 6, y=top + 12),
        ]
    return _svg(left + longest_bar + 56, len(names) * ROW_HEIGHT + 8, parts)


def plot(series: Sequence[Series], x_label: str, y_label: str, guide_slope: int | None = None) -> Markup:
    """Lines or dots. `guide_slope` adds a dashed line through the origin."""
    points = [each.finite_points() for each in series]
    xs = [x for line in points for x, _ in line]
    ys = [y for line in points for _, y in line]
    guide = []
    if guide_slope is not None and xs:
        guide = [(x, guide_slope * x) for x in (min(xs), max(xs))]
        ys += [y for _, y in guide]

    legend = _legend(series)
    x_ticks, y_ticks = ticks(xs), ticks(ys)
    x_tick_width = _text_width([text for _, text in x_ticks])
    left, right = 24 + _text_width([text for _, text in y_ticks]), WIDTH - max(x_tick_width / 2, 8)
    top = 10 + 16 * len(legend)
    bottom = top + 200
    to_x, to_y = _linear_scale(xs, left, right), _linear_scale(ys, bottom, top)

    parts = [
        *legend,
        tag("text", x_label, x=(left + right) / 2, y=bottom + 33, text_anchor="middle"),
        tag("text", y_label, transform=f"translate(12 {(top + bottom) / 2}) rotate(-90)", text_anchor="middle"),
    ]
    last_label_x = -math.inf
    for value, text in x_ticks:
        x = to_x(value)
        parts.append(tag("line", x1=x, x2=x, y1=top, y2=bottom, stroke=LIGHT_GREY))
        if x - last_label_x > x_tick_width:
            parts.append(tag("text", text, x=x, y=bottom + 15, text_anchor="middle", font_size=11))
            last_label_x = x
    for value, text in y_ticks:
        y = to_y(value)
        parts.append(tag("line", x1=left, x2=right, y1=y, y2=y, stroke=LIGHT_GREY))
        parts.append(tag("text", text, x=left - 5, y=y + 4, text_anchor="end", font_size=11))
    if guide:
        parts.append(_line([(to_x(x), to_y(y)) for x, y in guide], GREY, stroke_dasharray="4 4"))
    for number, (each, line) in enumerate(zip(series, points, strict=True)):
        draw = _dots if each.is_scatter or len(line) < 2 else _line
        parts.append(draw([(to_x(x), to_y(y)) for x, y in line], _colour(number)))
    return _svg(WIDTH, bottom + 38, parts)


def learning_curves_chart(curves: list[list[float]]) -> Markup:
    series = [Series(list(points), list(points.values())) for points in map(subsample_curve, curves)]
    return plot(series, "step", "validation loss")


def subsample_curve(curve: Sequence[float]) -> dict[int, float]:
    """The values at evenly spaced steps, which include the first and the last."""
    stride = (len(curve) - 1) / (MAX_CURVE_POINTS - 1)
    steps = sorted({round(point * stride) for point in range(MAX_CURVE_POINTS)})
    return {step: curve[step] for step in steps}


def trials_chart(values: dict[int, float], objective: str, maximize: bool) -> Markup:
    """`values` has each finished trial's objective, by its number."""
    numbers = list(values)
    best_so_far = list(accumulate(values.values(), max if maximize else min))
    trials = Series(numbers, list(values.values()), "trials", is_scatter=True)
    return plot([trials, Series(numbers, best_so_far, "best so far")], "trial", objective)


def heatmap(names: Sequence[str], shades: Sequence[Sequence[float]], texts: Sequence[Sequence[str]]) -> Markup:
    """A square table, shaded from 0 to 1. Where the cells are too small for their text, it shows on hover."""
    labels = short_labels(names)
    left = _text_width(labels) + 12
    top = 0.75 * left + 8  # the column labels are slanted
    width_with_text = max(38.0, 8 + _text_width([text for row in texts for text in row]))
    shows_text = width_with_text * len(names) <= MAX_HEATMAP_WIDTH
    width, height = (width_with_text, 30.0) if shows_text else (20.0, 20.0)
    parts = []
    for row, (name, label) in enumerate(zip(names, labels, strict=True)):
        y = top + row * height
        slant = f"translate({left + (row + 0.5) * width:.1f} {top - 5:.1f}) rotate(-45)"
        parts.append(_label(label, name, x=left - 8, y=y + height / 2 + 4, text_anchor="end"))
        parts.append(_label(label, name, transform=slant))
        for column, (shade, text) in enumerate(zip(shades[row], texts[row], strict=True)):
            x = left + column * width
            tooltip = tag("title", f"{name} / {names[column]}: {text}")
            parts.append(tag("rect", tooltip, x=x, y=y, width=width - 1, height=height - 1, fill=_cell_colour(shade)))
            if shows_text:
                centre = {"x": x + width / 2, "y": y + height / 2 + 3, "text_anchor": "middle"}
                parts.append(tag("text", text, **centre, font_size=11, fill="#fff" if shade > 0.6 else BLACK))
    return _svg(left + len(names) * width + top, top + len(names) * height + 4, parts)


def strip_plot(values: Sequence[float], low: float, high: float) -> Markup:
    """Dots on one line, for a table's cell. Values beyond the ends are drawn at the ends."""
    to_x = _linear_scale([low, high], 5, 155)
    dots = [(to_x(min(max(value, low), high)), 7.0) for value in values]
    return _svg(160, 14, [_line([(0, 7), (160, 7)], LIGHT_GREY), _dots(dots, BLUE)])


def ticks(values: Sequence[float]) -> list[tuple[float, str]]:
    """A few round numbers within the values' range, each with the digits that tell it from its neighbours."""
    if not values:
        return []
    low, high = min(values), max(values)
    spread, magnitude = high - low, max(abs(low), abs(high))
    smallest_spread = magnitude * 1e-9 + 1e-300  # anything less is rounding error
    if not smallest_spread < spread < math.inf:
        return [(low, f"{low:.4g}")]
    power = 10.0 ** math.floor(math.log10(spread / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 6 >= spread)
    if step < 1 and all(value % 1 == 0 for value in values):  # there is no epoch or trial 0.5
        step = 1.0
    digits = math.floor(math.log10(magnitude)) - math.floor(math.log10(step)) + 1
    multiples = range(math.ceil(low / step), math.floor(high / step) + 1)
    return [(multiple * step, f"{multiple * step:,.{max(digits, 7)}g}") for multiple in multiples]


def short_labels(names: Sequence[str]) -> list[str]:
    """Labels that fit a chart and still differ from each other."""
    labels = [_shortened(name, [other for other in names if other != name]) for name in names]
    seen: Counter[str] = Counter()
    for position, label in enumerate(labels):
        seen[label] += 1
        if seen[label] > 1:
            labels[position] = f"{label} ({seen[label]})"
    return labels


def _shortened(name: str, others: Sequence[str]) -> str:
    """Its beginning, and the place where it parts from the most similar of the others."""
    if len(name) <= MAX_LABEL_LENGTH:
        return name
    context, head = 4, 8
    shared = max((len(commonprefix([name, other])) for other in others), default=0)
    if shared < MAX_LABEL_LENGTH - context:
        return f"{name[: MAX_LABEL_LENGTH - 1]}…"
    room = MAX_LABEL_LENGTH - head - 1
    start = shared - context
    if start + room >= len(name):
        return f"{name[:head]}…{name[-room:]}"
    return f"{name[:head]}…{name[start : start + room - 1]}…"


def _legend(series: Sequence[Series]) -> list[Markup]:
    named = {number: each.name for number, each in enumerate(series) if each.name}
    labels = short_labels(list(named.values()))
    return [
        _label(labels[row], name, x=WIDTH - 8, y=14 + 16 * row, text_anchor="end", fill=_colour(number))
        for row, (number, name) in enumerate(named.items())
    ]


def _label(label: str, full_name: str, **attributes: object) -> Markup:
    tooltip = "" if label == full_name else tag("title", full_name)
    return tag("text", label, tooltip, **attributes)


def _text_width(texts: Sequence[str]) -> float:
    """An estimate for the widest of them."""
    return max((sum(map(_letter_width, text)) for text in texts), default=0.0)


def _letter_width(letter: str) -> float:
    if east_asian_width(letter) in "WF" or letter == "…":
        return 12
    return 1.3 * LETTER_WIDTH if letter.isupper() else LETTER_WIDTH


def _linear_scale(values: Sequence[float], start: float, end: float) -> Callable[[float], float]:
    """Maps the range of the values to the pixels from `start` to `end`."""
    low, high = min(values, default=0.0), max(values, default=0.0)
    if not 0 < high - low < math.inf:
        return lambda _: (start + end) / 2
    return lambda value: start + (value - low) / (high - low) * (end - start)


def _line(points: Sequence[Point], colour: str, **attributes: object) -> Markup:
    path = "M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in points)
    return tag("path", d=path, fill="none", stroke=colour, stroke_width=1.6, **attributes)


def _dots(points: Sequence[Point], colour: str) -> Markup:
    """One path of zero-length strokes is far smaller than a circle per point."""
    size, opacity = (7, "0.7") if len(points) < 200 else (4, "0.35")
    path = "".join(f"M{x:.1f} {y:.1f}h0" for x, y in points)
    return tag("path", d=path, stroke=colour, stroke_width=size, stroke_linecap="round", stroke_opacity=opacity)


def _colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def _cell_colour(shade: float) -> str:
    shade = min(max(shade, 0.0), 1.0) if math.isfinite(shade) else 0.0
    channels = [round(pale + (dark - pale) * shade) for pale, dark in zip(PALEST_CELL, DARKEST_CELL, strict=True)]
    return "#" + bytes(channels).hex()


def _svg(width: float, height: float, parts: Sequence[Markup]) -> Markup:
    size = {"width": round(width), "height": round(height), "viewBox": f"0 0 {round(width)} {round(height)}"}
    font = {"font_family": "system-ui, sans-serif", "font_size": 12, "fill": BLACK}
    return tag("svg", *parts, xmlns="http://www.w3.org/2000/svg", **size, **font)
