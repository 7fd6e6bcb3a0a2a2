"""Small charts as HTML and inline SVG. They need no script or style sheet, and take theme.css's colours if it is there.

Colour is never the only signal: bars stand under their series' name, and each series has its own shape and dash.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup

from actionproof.render.report_text import Metrics, format_condition
from actionproof.render.templating import get_macros

WIDTH, HEIGHT = 520, 360
LEFT, RIGHT, TOP, BOTTOM = 58, WIDTH - 16, 12, HEIGHT - 46

GOOD, BAD, ACCENT = "var(--ap-good, #14966c)", "var(--ap-bad, #d9482f)", "var(--ap-accent, #5b6ee1)"
COLOURS = [ACCENT, "var(--ap-warn, #c08a1e)", "#1f9fb5", "#c558a8", "var(--ap-muted, #80858f)"]
SHAPES = [
    "M-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0",
    "M0-6 6 5H-6z",
    "M-4.5-4.5h9v9h-9z",
    "M0-6.5 6 0 0 6.5-6 0z",
    "M-2-6h4v4h4v4H2v4h-4V2h-4v-4h4z",
    "M0 6 6-5H-6z",
]
DASHES = ["none", "7 4", "2 4", "10 3 2 3"]

MAX_TICK_COUNT = 6


class Point(NamedTuple):
    """A data point, with a label for its tooltip."""

    x: float
    y: float
    label: str = ""


type Series = Mapping[str, Sequence[Point]]  # the points of each series, by its name


class SeriesStyle(NamedTuple):
    colour: str
    shape: str
    dash: str


class Axis(NamedTuple):
    """Maps the values from `low` to `high` onto the SVG coordinates from `start` to `end`."""

    label: str
    low: float
    high: float
    ticks: list[float]
    start: float
    end: float

    def to_coordinate(self, value: float) -> float:
        fraction = (value - self.low) / (self.high - self.low)
        return round(self.start + fraction * (self.end - self.start), 1)


def render_bar(metrics: Metrics, name: str, value_range: tuple[float, float] = (0, 1)) -> Markup:
    """Render one metric as a horizontal bar from zero, with a whisker for its confidence interval.

    Args:
        metrics: An object of a summary that has `name` and `intervals`.
        name: The metric.
        value_range: The values at the left and right edges.

    Returns:
        An SVG element, or empty markup if the metric has no value.
    """
    low, high = value_range

    def to_percent(value: float) -> float:
        return round(100 * min(1, max(0, (value - low) / (high - low))), 2)

    if metrics[name] is None:
        return Markup()
    zero = to_percent(0)
    left, right = sorted([zero, to_percent(metrics[name])])
    whisker = [to_percent(bound) for bound in metrics["intervals"][name] or ()]
    is_signed = low < 0
    rate_colour = GOOD if name == "success" else BAD
    colour = ACCENT if is_signed else rate_colour
    return Markup(get_macros("charts.html").render_bar(left, right, whisker, colour, zero if is_signed else None))


def render_scatter_plot(series: Series, x_label: str, y_label: str, diagonal: bool = False) -> Markup:
    """Render a scatter plot. With `diagonal`, the axes share a scale and a line marks x = y."""
    x_values, y_values = _list_coordinates(series)
    if diagonal:
        x_values = y_values = x_values + y_values
    x_axis = _build_axis(x_label, x_values, LEFT, RIGHT)
    y_axis = _build_axis(y_label, y_values, BOTTOM, TOP)
    return _render_plot(series, x_axis, y_axis, diagonal=diagonal)


def render_line_chart(series: Series, x_label: str, y_label: str, y_range: Iterable[float] = ()) -> Markup:
    """Render a line for each series. The y axis includes every point and `y_range`, such as (0, 1) for a rate."""
    x_values, y_values = _list_coordinates(series)
    min_step = 1 if all(value % 1 == 0 for value in x_values) else 0
    x_axis = _build_axis(x_label, x_values, LEFT, RIGHT, min_step)
    y_axis = _build_axis(y_label, [*y_values, *y_range], BOTTOM, TOP)
    return _render_plot(series, x_axis, y_axis, draw_lines=True)


def get_points_by_fault(policy_metrics: Metrics, x_metric: str, y_metric: str) -> list[Point]:
    """Return a point for each fault condition under which a policy has episodes."""
    return [
        Point(metrics[x_metric], metrics[y_metric], format_condition(condition))
        for condition, metrics in policy_metrics["by_fault"].items()
        if metrics["episodes"]
    ]


def _list_coordinates(series: Series) -> tuple[list[float], list[float]]:
    points = list(itertools.chain.from_iterable(series.values()))
    return [point.x for point in points], [point.y for point in points]


def _build_axis(label: str, values: list[float], start: float, end: float, min_step: float = 0) -> Axis:
    """Return an axis that extends a little past `values`, with ticks at 1, 2 or 5 times a power of ten."""
    low, high = min(values, default=0), max(values, default=0)
    margin = (high - low) / 20 if high - low > 1e-9 else 1
    low, high = low - margin, high + margin
    magnitude = 10.0 ** math.floor(math.log10((high - low) / MAX_TICK_COUNT))
    steps = [magnitude * factor for factor in (1, 2, 5, 10)]
    step = max(min_step, next(step for step in steps if (high - low) / step <= MAX_TICK_COUNT))
    ticks = [round(index * step, 12) for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return Axis(label, low, high, ticks, start, end)


def _render_plot(series: Series, x_axis: Axis, y_axis: Axis, **options: bool) -> Markup:
    styles = map(SeriesStyle, itertools.cycle(COLOURS), itertools.cycle(SHAPES), itertools.cycle(DASHES))
    styled_series = [(name, points, next(styles)) for name, points in series.items()]
    return Markup(get_macros("charts.html").render_plot(styled_series, x_axis, y_axis, WIDTH, HEIGHT, **options))
