"""Line charts, as reproducible SVG images."""

import io
from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from numpy.typing import ArrayLike
from PIL import Image

from veilmatch.report.blocks import InlineImage, LineStyle
from veilmatch.report.methods import Methods
from veilmatch.report.style import (
    BLUE,
    BORDER_COLOR,
    FONT,
    GREEN,
    MUTED_COLOR,
    ORANGE,
    PINK,
    SKY,
    TEXT_COLOR,
    VERMILION,
    format_rate,
)

RC_PARAMS = {
    "font.family": [FONT, "sans-serif"],
    "font.size": 8.5,
    "text.color": TEXT_COLOR,
    "text.parse_math": False,
    "axes.labelcolor": MUTED_COLOR,
    "axes.edgecolor": MUTED_COLOR,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlesize": 9.5,
    "axes.titley": 1.01,
    "grid.color": BORDER_COLOR,
    "grid.linewidth": 0.6,
    "xtick.color": MUTED_COLOR,
    "ytick.color": MUTED_COLOR,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.scale_dashes": False,
    "svg.hashsalt": "veilmatch",
}
COLORS = (GREEN, PINK, SKY, VERMILION, TEXT_COLOR)
DASHES = ((), (6, 2, 1.5, 2), (1.5, 2), (8, 3))


@dataclass(frozen=True)
class Axis:
    label: str
    limits: tuple[float | None, float | None] = (None, None)
    log: bool = False
    format_tick: Callable[[float], str] = "{:,g}".format
    integer_ticks: bool = False


@dataclass(frozen=True, eq=False)
class Line:
    style: LineStyle
    x: ArrayLike
    y: ArrayLike
    marker: str = ""
    interval: tuple[ArrayLike, ArrayLike] | None = None


def build_rate_axis(
    label: str, low: float | None = None, high: float | None = None, *, log: bool = False
) -> Axis:
    return Axis(label, (low, high), log, format_rate)


def build_tpr_axis(label: str, min_tpr: float) -> Axis:
    """Span `min_tpr` to 100%, with a margin at both ends."""
    span = max(1 - min_tpr, 0.01)
    return build_rate_axis(label, max(0, 1 - 1.05 * span), 1 + 0.02 * span)


def assign_styles(names: Sequence[str], methods: Methods) -> dict[str, LineStyle]:
    """Give each method a color and a dash pattern."""
    fixed: dict[str | None, tuple[str, tuple[float, ...], float]] = {
        "dgr": (BLUE, (), 2.4),
        "backbone": (MUTED_COLOR, (4, 2), 1.6),
        methods.control: (ORANGE, (), 1.6),
    }
    remaining = zip(cycle(COLORS), cycle(DASHES), cycle([1.6]))
    return {
        name: LineStyle(methods.get_label(name), *(fixed.get(name) or next(remaining)))
        for name in names
    }


def draw_chart(
    title: str, lines: Sequence[Line], x: Axis, y: Axis, min_reliable_x: float = 0
) -> InlineImage:
    """Draw thin lines on top, so that ties are visible, and shade x below `min_reliable_x`."""
    with matplotlib.style.context(["default", RC_PARAMS]):
        figure = Figure((3.7, 2.95))
        axes = figure.add_axes((0.185, 0.155, 0.755, 0.745), title=title)
        if y.limits[0] is not None:  # makes the top margin relative to the full range
            axes.update_datalim([(1, y.limits[0])], updatex=False)
        for line in sorted(lines, key=lambda line: line.style.width)[::-1]:
            axes.plot(
                line.x,
                line.y,
                marker=line.marker,
                markersize=3.5 if line.style.width else 7,
                color=line.style.color,
                linewidth=line.style.width,
                dashes=line.style.dashes,
            )
            if line.interval:
                axes.fill_between(
                    line.x, *line.interval, color=line.style.color, alpha=0.13, linewidth=0
                )
        axes.set(xscale="log" if x.log else "linear", yscale="log" if y.log else "linear")
        axes.set(xlabel=x.label, ylabel=y.label, xlim=x.limits, ylim=y.limits)
        for plot_axis, axis in ((axes.xaxis, x), (axes.yaxis, y)):
            linear_locator = MaxNLocator(6, steps=[1, 2, 5, 10], integer=axis.integer_ticks)
            low, high = plot_axis.get_view_interval()
            log_locator = LogLocator(subs=(1, 3) if high < 150 * low else (1,), numticks=6)
            plot_axis.set_major_locator(log_locator if axis.log else linear_locator)
            plot_axis.set_minor_locator(NullLocator())
            plot_axis.set_major_formatter(
                FuncFormatter(lambda value, _, axis=axis: axis.format_tick(value))
            )
        if min_reliable_x > (left := axes.get_xlim()[0]) > 0:
            axes.axvspan(
                left, min_reliable_x, color=BORDER_COLOR, alpha=0.45, linewidth=0, zorder=0
            )
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    uri = encode_data_uri("svg+xml", svg.getvalue())
    return InlineImage(f"{title}: {y.label} against {x.label}", uri)


def encode_webp(description: str, image: Image.Image) -> InlineImage:
    image.save(webp := io.BytesIO(), "WEBP", quality=85, method=2)
    return InlineImage(description, encode_data_uri("webp", webp.getvalue()))


def encode_data_uri(subtype: str, image: bytes) -> str:
    return f"data:image/{subtype};base64,{b64encode(image).decode()}"
