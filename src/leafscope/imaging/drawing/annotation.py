"""Draws labelled boxes and a caption on an image, and defines the colours that all plots share."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import PIL.Image
from PIL import ImageDraw, ImageFont

from leafscope.core.types import Array, Image
from leafscope.imaging import geometry

PLOT_PIXELS = 1200 * 900
MAX_PLOT_SIDE = 1600
MIN_WIDTH = 720  # leaves space for the caption under a narrow image
MARGIN = 28
BACKGROUND_COLOUR, TEXT_COLOUR, SECONDARY_TEXT_COLOUR = "#15191e", "#ffffff", "#c5ccd4"
# Fill and text colour by status. The fills also differ in lightness, for colour-blind readers.
STATUS_COLOURS = {
    "diseased": ("#d7301f", "#ffffff"),
    "healthy": ("#56b4e9", "#0b1620"),
    "uncertain": ("#f7e463", "#201c00"),
}
STATUS_COLOURS |= {"anomalous": STATUS_COLOURS["diseased"], "normal": STATUS_COLOURS["healthy"]}
DEFAULT_STATUS_COLOURS = ("#8b949e", "#0b1620")


@dataclass(frozen=True)
class BoxAnnotation:
    """A box in full-size pixels, coloured by `status`. The first of `labels` that fits is drawn."""

    box: tuple[float, float, float, float]
    status: str
    labels: tuple[str, ...]


def annotate_image(
    image: Image, boxes: Sequence[BoxAnnotation], status: str, title: str, caption: Sequence[str]
) -> PIL.Image.Image:
    """Draw `boxes` on an 8-bit RGB `image`, above `title`, `caption` and a `status` colour bar."""
    area_scale = math.sqrt(PLOT_PIXELS / math.prod(image.full_size))
    scale = min(area_scale, MAX_PLOT_SIDE / max(image.full_size))
    size = geometry.scale_size(image.full_size, scale)
    width = max(size[0], MIN_WIDTH)
    left = (width - size[0]) // 2

    paragraphs = [(title, 36, TEXT_COLOUR), *((t, 21, SECONDARY_TEXT_COLOUR) for t in caption)]
    lines = [
        (line, font_size, colour)
        for text, font_size, colour in paragraphs
        for line in textwrap.wrap(text, int((width - 2 * MARGIN) / (0.51 * font_size)))
    ]
    height = size[1] + 2 * MARGIN + sum(round(font_size * 1.45) for _, font_size, _ in lines) - 8
    canvas = PIL.Image.new("RGB", (width, height), BACKGROUND_COLOUR)
    canvas.paste(PIL.Image.fromarray(geometry.resize_pixels(image.pixels, size)), (left, 0))
    draw = ImageDraw.Draw(canvas)

    xyxy = np.array([annotation.box for annotation in boxes]).reshape(-1, 4)
    xyxy = geometry.rescale_boxes(xyxy, image.full_size, size) + [left, 0, left, 0]
    _draw_boxes(draw, boxes, xyxy, width)

    draw.rectangle((0, size[1], 9, height), fill=_get_status_colours(status)[0])
    top = size[1] + MARGIN
    for line, font_size, colour in lines:
        draw.text((MARGIN + 6, top), line, font=load_font(font_size), fill=colour)
        top += round(font_size * 1.45)
    return canvas


def _draw_boxes(
    draw: ImageDraw.ImageDraw, annotations: Sequence[BoxAnnotation], xyxy: Array, width: int
) -> None:
    """Draw the outlines, then each label at the top or bottom edge, whichever overlaps less."""
    for annotation, box in reversed(list(zip(annotations, xyxy.tolist(), strict=True))):
        draw.rounded_rectangle(box, 10, outline=BACKGROUND_COLOUR, width=6)
        draw.rounded_rectangle(box, 10, outline=_get_status_colours(annotation.status)[0], width=4)
    font, occupied = load_font(21), np.empty((0, 4))
    for annotation, (x0, y0, x1, y1) in zip(annotations, xyxy, strict=True):
        for label in annotation.labels:
            label_width = font.getlength(label) + 18
            x = max(0, min(x0, width - label_width))
            candidates = np.array([[x, y, x + label_width, y + 32] for y in (y0, max(y0, y1 - 32))])
            overlaps = geometry.compute_intersections(candidates, occupied).sum(axis=1)
            if label_width <= 1.15 * (x1 - x0) and not overlaps.all():
                break
        label_box = candidates[overlaps.argmin()]
        occupied = np.vstack([occupied, label_box])
        fill, colour = _get_status_colours(annotation.status)
        draw.rounded_rectangle(label_box.tolist(), 8, fill=fill)
        draw.text((label_box[0] + 9, label_box[1] + 16), label, font=font, fill=colour, anchor="lm")


def _get_status_colours(status: str) -> tuple[str, str]:
    return STATUS_COLOURS.get(status, DEFAULT_STATUS_COLOURS)


@cache
def load_font(font_size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Return Pillow's default font at `font_size`."""
    return ImageFont.load_default(font_size)
