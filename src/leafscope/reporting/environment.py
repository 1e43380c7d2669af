"""The Jinja environment. HTML templates escape every value that is not `Markup`."""

import base64
import io
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import PIL.Image
from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape

from leafscope.knowledge.labels import describe
from leafscope.reporting.metric_titles import METRIC_TITLES


def format_percent(fraction: float | None) -> str:
    """Format `fraction` as a percentage with one decimal and no sign, or None as `-`."""
    return "-" if fraction is None else f"{100 * fraction:.1f}"


def format_interval(bounds: Iterable[float | None]) -> str:
    """Format two fractions as a range of percentages."""
    return " to ".join(map(format_percent, bounds))


def encode_base64_jpeg(image: PIL.Image.Image, max_side: int = 640) -> str:
    """Shrink `image` in place to at most `max_side` pixels, and return it as a base64 JPEG."""
    image.thumbnail((max_side, max_side))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=80)
    return base64.b64encode(buffer.getvalue()).decode()


def render_template(template_name: str, /, **values: Any) -> str:
    """Render the template of that file name from any package's `templates` directory.

    Templates have the filters `percent` and `describe`, and the mapping `metric_titles`.
    An undefined variable raises `jinja2.UndefinedError`.
    """
    return _create_environment().get_template(template_name).render(values)


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(sorted(Path(__file__).parents[1].rglob("templates"))),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"percent": format_percent, "describe": describe}
    environment.globals["metric_titles"] = METRIC_TITLES
    return environment
