"""Draws contact sheets: grids of captioned thumbnails."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import PIL.Image
from PIL import ImageDraw, ImageOps

from leafscope.core.types import Array
from leafscope.imaging.bands.bit_depth import quantise_to_uint8
from leafscope.imaging.bands.selection import render_preview
from leafscope.imaging.camera import Camera
from leafscope.imaging.drawing import annotation
from leafscope.imaging.drawing.annotation import BACKGROUND_COLOUR, MARGIN, TEXT_COLOUR, load_font
from leafscope.imaging.types import ImageSource

TILE_PIXELS = 300 * 300
MAX_TILES = 60
_GAP, _HEADER_HEIGHT, _CAPTION_HEIGHT = 10, 96, 50


@dataclass(frozen=True, eq=False)
class SheetTile:
    """8-bit greyscale or RGB pixels, with a two-line caption that `status` colours."""

    pixels: Array
    title: str
    detail: str = ""
    status: str = ""


def draw_contact_sheet(
    tiles: Sequence[SheetTile],
    title: str,
    subtitle: str,
    column_count: int = 6,
    tile_width: int = 260,
) -> PIL.Image.Image:
    """Draw `tiles` in row-major order, in cells that have their median aspect ratio."""
    aspect_ratios = [tile.pixels.shape[0] / tile.pixels.shape[1] for tile in tiles]
    tile_height = round(tile_width * np.clip(np.median(aspect_ratios or [1]), 0.19, 1.4))
    caption_height = _CAPTION_HEIGHT if any(tile.detail for tile in tiles) else _CAPTION_HEIGHT - 20
    x_step, y_step = tile_width + _GAP, tile_height + caption_height + _GAP
    row_count = -(-len(tiles) // column_count)
    width = 2 * MARGIN + column_count * x_step - _GAP
    height = _HEADER_HEIGHT + row_count * y_step + MARGIN - _GAP
    sheet = PIL.Image.new("RGB", (width, height), BACKGROUND_COLOUR)
    draw = ImageDraw.Draw(sheet)
    draw.text((MARGIN, 18), title, font=load_font(30), fill=TEXT_COLOUR)
    draw.text((MARGIN, 58), subtitle, font=load_font(18), fill=annotation.SECONDARY_TEXT_COLOUR)
    for index, tile in enumerate(tiles):
        row, column = divmod(index, column_count)
        x, y = MARGIN + column * x_step, _HEADER_HEIGHT + row * y_step
        rgb_image = PIL.Image.fromarray(tile.pixels).convert("RGB")
        thumbnail = ImageOps.pad(rgb_image, (tile_width, tile_height), color=BACKGROUND_COLOUR)
        sheet.paste(thumbnail, (x, y))
        y += tile_height
        fill, colour = annotation.STATUS_COLOURS.get(tile.status, ("#2a313a", TEXT_COLOUR))
        draw.rectangle((x, y, x + tile_width - 1, y + caption_height), fill=fill)
        for text, font_size, y_offset in ((tile.title, 17, 5), (tile.detail, 14, 28)):
            line = _truncate_text(text, font_size, tile_width - 14)
            draw.text((x + 7, y + y_offset), line, font=load_font(font_size), fill=colour)
    return sheet


def draw_reconstruction_sheet(
    originals: Array, reconstructions: Array, bands: Sequence[str]
) -> PIL.Image.Image:
    """Draw two stacks (bands, height, width) from 0 to 1 and their difference, one band per row."""
    titles = ("original", "reconstruction", "difference x 3")
    tiles = [
        SheetTile(quantise_to_uint8(plane), f"{band}: {title}")
        for band, before, after in zip(bands, originals, reconstructions, strict=True)
        for plane, title in zip((before, after, 3 * abs(before - after)), titles, strict=True)
    ]
    return draw_contact_sheet(tiles, "Original and reconstruction", "As the network sees them", 3)


def read_thumbnail(camera: Camera, photo: ImageSource) -> Array:
    """Read `photo` as 8-bit RGB, downsampled to no fewer than `TILE_PIXELS`."""
    return render_preview(camera.read(photo, TILE_PIXELS))


def _truncate_text(text: str, font_size: int, max_width: int) -> str:
    """Truncate on the left, because file names usually differ at the end."""
    text = suffix = " ".join(text.split())[-200:]
    while suffix and load_font(font_size).getlength(text) > max_width:
        suffix = suffix[1:]
        text = f"...{suffix}"
    return text
