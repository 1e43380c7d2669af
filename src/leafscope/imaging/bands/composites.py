"""Renders any set of bands as 8-bit RGB, for display or as input to the encoder."""

from collections.abc import Callable

import numpy as np

from leafscope.core.types import RGB, Array, Image
from leafscope.imaging.bands.bit_depth import tone_map_to_uint8
from leafscope.imaging.bands.selection import find_band, render_preview

COLOUR_VIEW, OTHER_BANDS_VIEW = "colour", "other_bands"


def create_encoder_views(image: Image) -> dict[str, Array]:
    """Return the encoder's 8-bit RGB inputs: the colour bands, and the others' mean in grey."""
    if image.bands == RGB and image.pixels.dtype == np.uint8:
        return {COLOUR_VIEW: image.pixels}
    red, green, blue = (find_band(image, name) for name in RGB)
    views, colour_indices = {}, []
    if red is not None and green is not None:
        # Leaves absorb blue and red similarly, so red substitutes for a missing blue band.
        colour_indices = [red, green, red if blue is None else blue]
        pixels = image.pixels[..., colour_indices]
        if image.bands == RGB and not image.wavelengths and image.full_scale > 1:  # a photo
            scaled = (pixels * (255 / image.full_scale)).clip(0, 255)
            views[COLOUR_VIEW] = scaled.round().astype(np.uint8)
        else:
            views[COLOUR_VIEW] = tone_map_to_uint8(pixels)
    if other_indices := [index for index in range(len(image.bands)) if index not in colour_indices]:
        grey = tone_map_to_uint8(image.pixels[..., other_indices].mean(axis=2, dtype=np.float32))
        views[OTHER_BANDS_VIEW] = np.dstack([grey] * 3)
    return views


def read_preview(read_image: Callable[[int], Image], min_pixels: int) -> Image:
    """Call `read_image(min_pixels)` and render the result as 8-bit RGB for display."""
    image = read_image(min_pixels)
    return Image(render_preview(image), image.full_size)
