"""Charts as inline SVG. Matplotlib is imported when the first one is created."""

import io
import re
import warnings
from typing import TYPE_CHECKING, Any

from markupsafe import Markup, escape

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, FigureBase

# The Okabe-Ito palette, which is distinguishable with any colour vision deficiency.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#1c232b", "#e69f00", "#56b4e9")
_DASHES = ((), (3.5, 2), (1, 1.5), (5, 1.5, 1, 1.5), (7, 2.5))  # in line widths
REFERENCE_LINE_STYLE: dict[str, Any] = {"color": "#8b949e", "dashes": (5, 5), "linewidth": 1}
TOOLTIP = "tooltip:"
"""Prefix of an artist's `gid` that makes the rest its hover text: `gid=TOOLTIP + name`."""

# Text stays text, so the browser selects a font for any script. The salt makes IDs deterministic.
_SVG_SETTINGS: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "leafscope"}
_NO_METADATA = dict.fromkeys(("Date", "Creator", "Format", "Type"))

AxisRange = tuple[float, float] | None


def create_figure(size: tuple[float, float]) -> "Figure":
    """Return an empty figure of `size` (width, height) in inches."""
    from matplotlib.figure import Figure

    return Figure(size, layout="constrained")


def create_axes(
    x_label: str,
    y_label: str,
    x_range: AxisRange = (0, 100),
    y_range: AxisRange = (0, 100),
    *,
    diagonal: bool = False,
    figure: "FigureBase | None" = None,
) -> "Axes":
    """Return labelled Matplotlib axes with a grid.

    Args:
        x_label: The title of the x axis, with its unit.
        y_label: The title of the y axis, with its unit.
        x_range: The limits of the x axis, or None to fit the data.
        y_range: The limits of the y axis, or None to fit the data.
        diagonal: Draw the reference line y = x.
        figure: The figure or subfigure to draw in; by default a new square one.
    """
    axes = (figure or create_figure((4, 3.8))).add_subplot(xlabel=x_label, ylabel=y_label)
    axes.set(axisbelow=True, frame_on=False)
    axes.grid(color="#e4e8ec", clip_on=False)
    axes.tick_params(length=0, pad=6)
    if x_range:
        axes.set_xlim(x_range)
    if y_range:
        axes.set_ylim(y_range)
    if diagonal:
        axes.axline((0, 0), slope=1, **REFERENCE_LINE_STYLE)
    return axes


def get_line_style(colour_index: int = 0, dash_index: int = 0) -> dict[str, Any]:
    """Return keywords for `Axes.plot`. Both indices wrap around.

    The line is not clipped, so that a marker on an axis limit is drawn whole.
    """
    colour, dashes = COLOURS[colour_index % len(COLOURS)], _DASHES[dash_index % len(_DASHES)]
    return {"color": colour, "dashes": dashes, "markersize": 5, "clip_on": False}


def render_line_key(colour_index: int = 0, dash_index: int = 0) -> Markup:
    """Return a sample of `get_line_style`'s line as inline SVG, for a legend in an HTML table."""
    style = get_line_style(colour_index, dash_index)
    dashes = " ".join(str(2 * length) for length in style["dashes"]) or "none"
    stroke = f'stroke="{style["color"]}" stroke-width="3" stroke-dasharray="{dashes}"'
    return Markup(f'<svg width="40" height="10"><path d="M0 5h34" {stroke}/></svg>')


def render_svg(axes: "Axes", *, standalone: bool = False) -> Markup:
    """Return the whole figure of `axes` as deterministic SVG, with every label as literal text.

    The result is an element that fills its HTML container or, if `standalone`, a complete file.
    """
    from matplotlib import rc_context
    from matplotlib.text import Text

    figure = axes.get_figure(root=True)
    assert figure is not None
    for text in figure.findobj(Text):
        # Matplotlib rejects the lone surrogates that a non-UTF-8 file name is decoded to.
        escaped_text = text.get_text().encode(errors="backslashreplace").decode()
        text.set(text=escaped_text, parse_math=False, usetex=False)
    with rc_context(_SVG_SETTINGS), warnings.catch_warnings():
        # Matplotlib's font only measures the text, so a glyph that it lacks is harmless.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        buffer = io.StringIO()
        figure.savefig(buffer, format="svg", metadata=_NO_METADATA, transparent=not standalone)
    svg = re.sub(rf"<g id=(.){TOOLTIP}([^>]*)\1>", r"<g><title>\2</title>", buffer.getvalue())
    svg = re.sub('<g id="[^"]*"', "<g", svg)  # These would repeat in a page of several charts.
    if standalone:
        return Markup(svg)
    view_box, content = re.findall(r'<svg [^>]*(viewBox="[^"]*")[^>]*>(.*)', svg, re.DOTALL)[0]
    description = escape(" against ".join(filter(None, (axes.get_ylabel(), axes.get_xlabel()))))
    return Markup(f'<svg {view_box} role="img" aria-label="{description}">{content}')
