"""Draws the preview, bands, indices and leaf mask of one capture in a grid."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import PIL.Image
from PIL import ImageDraw

from leafscope.core.types import Array, Image
from leafscope.imaging.bands.band_names import MAX_COLOUR_NAMED_BANDS, format_band
from leafscope.imaging.bands.bit_depth import tone_map_to_uint8
from leafscope.imaging.bands.selection import render_preview
from leafscope.imaging.drawing.annotation import BACKGROUND_COLOUR, TEXT_COLOUR, load_font
from leafscope.imaging.geometry import resize_pixels, scale_size

_TILE_SIDE, _CAPTION_HEIGHT, _GAP, _MAX_COLUMNS = 400, 30, 8, 4
_CUBE_TILE_COUNT = 7  # bands that are sampled from a hyperspectral cube
# A diverging colour map from brown through white to teal, which suits colour-blind readers.
_COLOURS = np.array([(110, 60, 8), (216, 179, 101), (245, 245, 245), (90, 180, 172), (1, 90, 82)])


def draw_band_sheet(
    image: Image, index_maps: Mapping[str, Array], mask: Array | None
) -> PIL.Image.Image:
    """Draw the sheet; each of `index_maps`, keyed by name, and `mask` is (height, width)."""
    tiles = list(_iterate_tiles(image, index_maps, mask))
    height, width, _ = image.pixels.shape
    size = scale_size((width, height), _TILE_SIDE / max(width, height))
    x_step, y_step = _TILE_SIDE + _GAP, size[1] + _CAPTION_HEIGHT + _GAP
    columns = min(len(tiles), _MAX_COLUMNS)
    rows = math.ceil(len(tiles) / columns)
    sheet = PIL.Image.new("RGB", (columns * x_step + _GAP, rows * y_step + _GAP), BACKGROUND_COLOUR)
    for index, (caption, pixels) in enumerate(tiles):
        x, y = _GAP + index % columns * x_step, _GAP + index // columns * y_step
        ImageDraw.Draw(sheet).text((x, y + 4), caption, font=load_font(17), fill=TEXT_COLOUR)
        sheet.paste(PIL.Image.fromarray(resize_pixels(pixels, size)), (x, y + _CAPTION_HEIGHT))
    return sheet


def _iterate_tiles(
    image: Image, index_maps: Mapping[str, Array], mask: Array | None
) -> Iterator[tuple[str, Array]]:
    preview = render_preview(image)
    yield "preview", preview
    band_count = len(image.bands)
    tile_count = band_count if band_count <= MAX_COLOUR_NAMED_BANDS else _CUBE_TILE_COUNT
    band_indices = np.linspace(0, band_count - 1, tile_count).round().astype(int)
    planes = tone_map_to_uint8(image.pixels[..., band_indices])
    for plane_index, band_index in enumerate(band_indices):
        wavelength = image.wavelengths[band_index] if image.wavelengths else None
        yield format_band(image.bands[band_index], wavelength), planes[..., [plane_index] * 3]
    has_data = np.asarray(image.pixels.any(axis=2))
    for name, values in index_maps.items():
        low, high = np.quantile(values[has_data], [0.01, 0.99]) if has_data.any() else (0, 0)
        stops = np.linspace(low, high, len(_COLOURS))
        colours = np.stack([np.interp(values, stops, channel) for channel in _COLOURS.T], axis=2)
        caption = f"{name}: {low:.2f} (brown) to {high:.2f} (teal)"
        yield caption, (colours * has_data[..., None]).astype(np.uint8)
    if mask is not None:
        yield "leaf mask", np.where(mask[..., None], preview, np.array([70, 40, 110], np.uint8))
