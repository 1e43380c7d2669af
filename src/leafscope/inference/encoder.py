"""The image encoder, which maps pixels to a grid of patch features."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
from pydantic import PositiveInt

from leafscope.core.files import hash_bytes
from leafscope.core.types import Array, Size
from leafscope.imaging.geometry import resize_pixels
from leafscope.inference.arrays import AnyArray, get_namespace
from leafscope.inference.model_directory import FrozenModel
from leafscope.inference.session import OnnxSession

BLOCK_COUNT = 4  # equally wide groups of channels in an encoder's output, from shallow to deep
SHALLOW_BLOCK_COUNT = 2  # the blocks that the tissue head reads and a truncated encoder keeps
MIN_GRID_SIDE = 4  # cells


class Preprocessing(FrozenModel):
    """Resizes an image to at most `cells` patches of `patch` pixels, keeping its aspect ratio.

    The defaults belong to manifest format 1. New code starts from `EncoderBundle.preprocessing`.
    """

    patch: PositiveInt = 14
    cells: PositiveInt = 441

    @property
    def pixel_count(self) -> int:
        """The largest area of a preprocessed image."""
        return self.cells * self.patch**2

    def compute_grid_size(self, image_size: AnyArray) -> AnyArray:
        """Return the grid's (columns, rows) for the integer array (width, height)."""
        xp = get_namespace(image_size)
        sides = image_size.astype(xp.float64)
        short_side = xp.round(xp.sqrt(self.cells * sides.min() / sides.max())).astype(xp.int64)
        short_side = xp.minimum(xp.maximum(short_side, MIN_GRID_SIDE), math.isqrt(self.cells))
        is_long_side = (image_size[0] >= image_size[1]) == xp.asarray([True, False])
        return xp.where(is_long_side, self.cells // short_side, short_side)

    def __call__(self, pixels: Array) -> Array:
        """Resize `pixels` (height, width, 3) to a whole number of patches."""
        columns, rows = self.compute_grid_size(np.array(pixels.shape[1::-1])).tolist()
        return resize_pixels(pixels, (columns * self.patch, rows * self.patch))


@dataclass(frozen=True)
class EncoderSpec:
    """An encoder's dimensions and identity. It is derived at load time and is never stored.

    Attributes:
        patch_size: The side of a grid cell in pixels.
        max_cells: The default limit on the number of grid cells.
        block_channels: The channel count of each of the `BLOCK_COUNT` blocks.
        graph: The serialised ONNX graph.
    """

    patch_size: int
    max_cells: int
    block_channels: int
    graph: bytes = field(repr=False)

    @cached_property
    def sha256(self) -> str:
        """The hash of `graph`."""
        return hash_bytes(self.graph)

    @property
    def shallow_channels(self) -> int:
        """The number of leading channels that the tissue head reads."""
        return SHALLOW_BLOCK_COUNT * self.block_channels


@dataclass(frozen=True)
class FeatureMap:
    """An encoder's output for one image.

    Attributes:
        patches: Patch features (rows, columns, channels).
        summary: Features (channels,) of the whole image.
        block_count: The number of blocks in the channels; fewer for a truncated encoder.
    """

    patches: Array
    summary: Array
    block_count: int = BLOCK_COUNT

    @property
    def grid(self) -> Size:
        """The number of columns and rows."""
        return self.patches.shape[1], self.patches.shape[0]

    @property
    def cells(self) -> Array:
        """The patch features as (rows * columns, channels)."""
        return self.patches.reshape(-1, self.patches.shape[2])

    @property
    def block_channels(self) -> int:
        """The encoder's `EncoderSpec.block_channels`."""
        return int(self.patches.shape[2]) // self.block_count


class Encoder(Protocol):
    """Maps preprocessed pixels to features. Implementations are thread-safe."""

    @property
    def spec(self) -> EncoderSpec:
        """The encoder's dimensions."""

    def encode_image(self, pixels: Array) -> FeatureMap:
        """Encode uint8 RGB `pixels` that `Preprocessing` has resized."""


class OnnxEncoder:
    """An `Encoder` that runs an ONNX graph with the outputs `patches` and `summary`."""

    def __init__(
        self, graph: bytes, preprocessing: Preprocessing, threads: int, truncated: bool = False
    ) -> None:
        self.preprocessing, self._graph = preprocessing, graph
        self._session = OnnxSession(graph, threads)
        self._block_count = SHALLOW_BLOCK_COUNT if truncated else BLOCK_COUNT

    @cached_property
    def spec(self) -> EncoderSpec:
        """The dimensions, measured on a blank image because a graph need not declare its width."""
        patch_size, max_cells = self.preprocessing.patch, self.preprocessing.cells
        side = MIN_GRID_SIDE * patch_size
        features = self.encode_image(np.zeros((side, side, 3), np.uint8))
        return EncoderSpec(patch_size, max_cells, features.block_channels, self._graph)

    def encode_image(self, pixels: Array) -> FeatureMap:
        """Encode uint8 RGB `pixels` that `Preprocessing` has resized."""
        patches, summary = self._session(pixels=pixels[None])
        return FeatureMap(patches[0], summary[0], self._block_count)
