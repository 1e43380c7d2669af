"""Type aliases shared by the imaging package and its callers."""

import os

import numpy as np
import PIL.Image

from leafscope.core.types import Array

FilePath = str | os.PathLike[str]
ImageSource = FilePath | bytes | bytearray | memoryview | Array | PIL.Image.Image
"""A path, the content of an image file, an array of (height, width, bands) or a Pillow image."""

SOURCE_TYPES = (str, os.PathLike, bytes, bytearray, memoryview, np.ndarray, PIL.Image.Image)
"""The members of `ImageSource` in the form that `isinstance` accepts."""

PixelBox = tuple[int, int, int, int]
"""x0, y0, x1, y1 in whole pixels."""
