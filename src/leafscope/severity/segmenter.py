"""The interface of a leaf and lesion segmenter, and the shipped U-Net's implementation of it."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import PIL.Image

from leafscope.core.types import Array
from leafscope.inference.session import OnnxSession


class Segmenter(Protocol):
    """Maps uint8 RGB pixels, with sides in multiples of 16, to logits of leaf, lesion and edge.

    Implementations are thread-safe.
    """

    def segment_image(self, pixels: Array) -> Array:
        """Return logits (3, height, width), from which areas are measured."""

    def segment_coarsely(self, pixels: Array) -> Array:
        """Return logits (3, rows, columns) at any resolution. They only locate the leaves."""


@dataclass(frozen=True, eq=False)
class UnetSegmenter:
    """A `Segmenter` that runs the exported `LesionUnet`.

    Attributes:
        session: Outputs logits and features, both at half the resolution of its input.
        correction: Weights (3, features + 1), bias last, of a linear function of the features
            that is added to the logits. Only a fitted model has them.
    """

    session: OnnxSession
    correction: Array | None = None

    def segment_coarsely(self, pixels: Array) -> Array:
        """Return logits (3, height / 2, width / 2) from one forward pass."""
        logits, features = self.session(pixels=pixels[None])
        if self.correction is not None:
            logits += np.einsum("ok,kyx->oyx", self.correction[:, :-1], features)
            logits += self.correction[:, -1, None, None]
        return logits

    def segment_image(self, pixels: Array) -> Array:
        """Return logits (3, height, width), averaged over rotations by 0 and 180 degrees."""
        rotated = self.segment_coarsely(pixels[::-1, ::-1])[:, ::-1, ::-1]
        planes = map(PIL.Image.fromarray, (self.segment_coarsely(pixels) + rotated) / 2)
        size, bilinear = pixels.shape[1::-1], PIL.Image.Resampling.BILINEAR
        return np.stack([np.asarray(plane.resize(size, bilinear)) for plane in planes])
