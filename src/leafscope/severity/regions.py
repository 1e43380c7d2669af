"""Reading regions of a photo at the segmenter's scale, and resampling maps between regions.

A window is a box (4,) in full-size pixels of the photo. A view is the resized content of a window.
"""

import math
from collections.abc import Callable

import numpy as np
import PIL.Image

from leafscope.core.types import RGB, Array, Box, Image, Size
from leafscope.imaging import geometry
from leafscope.imaging.bands.composites import create_encoder_views
from leafscope.imaging.types import ImageSource
from leafscope.inference.capture_reader import CaptureReader

INITIAL_DECODE_PIXELS = 500_000
MAX_DECODE_PIXELS = 16_000_000
MAX_VIEW_PIXELS = 1_000_000
MAX_ZOOM = 1.7
MARGIN_FRACTION = 0.08  # padding around a leaf, relative to the square root of its box's area
_STRIDE = 16  # the segmenter's input sides are multiples of this


class RegionReader:
    """Reads views of one photo, which is decoded again only if a view needs more resolution.

    Args:
        read_image: Decodes the photo with at least the given number of pixels.

    Attributes:
        size: The photo's full width and height.
        frame: The window that covers the whole photo.
        is_rgb: Whether the photo has ordinary RGB bands.
    """

    def __init__(self, read_image: Callable[[int], Image]) -> None:
        self._read_image = read_image
        self._decode_image(INITIAL_DECODE_PIXELS)
        self.frame: Array = geometry.create_frame_box(self.size)[0]

    def _decode_image(self, min_pixels: int) -> None:
        image = self._read_image(min_pixels)
        self.size, self._at_max_size = image.full_size, min_pixels >= MAX_DECODE_PIXELS
        self.is_rgb = image.bands == RGB and not image.wavelengths
        self._image = PIL.Image.fromarray(next(iter(create_encoder_views(image).values())))

    def read_view(self, window: Array, pixel_count: int, area: float | None = None) -> Array:
        """Return `window` as uint8 RGB, scaled so that `area` covers about `pixel_count` pixels.

        `area` is in full-size pixels, and defaults to the area of `window`.
        """
        sides = window[2:] - window[:2]
        zoom = math.sqrt(pixel_count / (area or float(sides.prod())))
        zoom = min(zoom, MAX_ZOOM, math.sqrt(MAX_VIEW_PIXELS / sides.prod()))
        if self._image.width < min(zoom, 1) * self.size[0] - 1 and not self._at_max_size:
            # Twice the required resolution, so that a smaller leaf does not decode it once more.
            required_pixels = math.ceil(4 * zoom**2 * math.prod(self.size))
            self._decode_image(min(MAX_DECODE_PIXELS, required_pixels))
        width, height = (max(2, round(side * zoom / _STRIDE)) * _STRIDE for side in sides)
        box = rescale_window(window, self.size, self._image.size)
        bicubic = PIL.Image.Resampling.BICUBIC
        return np.asarray(self._image.resize((width, height), bicubic, box, reducing_gap=3))

    def pad_box(self, box: Array) -> Array:
        """Return a leaf's `box` with a margin, in whole pixels and clipped to the photo."""
        margin = MARGIN_FRACTION * math.sqrt((box[2:] - box[:2]).prod()) + 1
        return geometry.clip_boxes((box + np.array([-1, -1, 1, 1]) * margin).round(), self.size)


def read_capture(reader: CaptureReader, source: ImageSource, min_pixels: int) -> Image:
    """Read `source` with the bands of `reader`, overriding its `min_pixels`."""
    return reader.model_copy(update={"min_pixels": min_pixels})(source)


def rescale_window(window: Array, old_size: Size, new_size: Size) -> Box:
    """Convert `window` from an image of `old_size` to one of `new_size`, and clip it."""
    rescaled = geometry.rescale_boxes(window, old_size, new_size)
    return tuple(geometry.clip_boxes(rescaled, new_size).tolist())


def resample_map(values: Array, window: Array, new_window: Array, size: Size) -> Array:
    """Resample integer `values` that span `window` to a map of `size` that spans `new_window`.

    Interpolation is by nearest neighbour, and pixels outside `window` are 0.
    """
    scale = np.tile(values.shape[::-1] / (window[2:] - window[:2]), 2)
    extent = (new_window - np.tile(window[:2], 2)) * scale
    image = PIL.Image.fromarray(values)
    return np.asarray(image.transform(size, PIL.Image.Transform.EXTENT, extent.tolist()))


def compute_cell_area(values: Array, window: Array) -> float:
    """Return the area in full-size pixels of one element of `values`, which spans `window`."""
    return float((window[2:] - window[:2]).prod(dtype=float) / values.size)
