"""Images without leaves: negative examples, and backgrounds for composed scenes."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.random import Generator

from leafscope.core.types import Array, Sample, Size
from leafscope.imaging.decoder import decode_image
from leafscope.imaging.geometry import compute_intersections, resize_pixels

NamedImage = tuple[str, Array]
"""The name of the original, which determines the split, and uint8 RGB pixels."""


def sample_square(size: Size, side: int, rng: Generator) -> tuple[Array, tuple[slice, slice]]:
    """Return a random square in an image of `size`, as a box (1, 4) and as an array index."""
    x, y = rng.integers(np.subtract(size, side) + 1)
    return np.array([[x, y, x + side, y + side]]), np.s_[y : y + side, x : x + side]


def extract_backgrounds(samples: Sequence[Sample], rng: Generator) -> Iterator[NamedImage]:
    """Yield up to one crop of soil, hands or benches from each photo that has boxes.

    Many leaves have no box, so green or yellow crops are rejected.
    """
    for sample in samples:
        if not sample.boxes:
            continue
        pixels = decode_image(sample.path).pixels
        for side in np.linspace(260, 84, 60).astype(int).clip(max=min(sample.size)):
            box, region = sample_square(sample.size, side, rng)
            if compute_intersections(box, sample.boxes.xyxy).any():
                continue
            red, green, blue = pixels[region].astype(float).transpose(2, 0, 1)
            is_leaf_coloured = (green > 0.97 * red) & (green > blue + 8) | (green > red + 15)
            if is_leaf_coloured.mean() < 0.04 and green.std() > 12:
                yield sample.path.name, pixels[region]
                break


def generate_noise_images(rng: Generator) -> Iterator[NamedImage]:
    """Yield gradients and noise, a third of them leaf green, and then blank frames."""
    for index in range(90):
        low, high = ([20, 90, 10], [120, 190, 80]) if index % 3 == 0 else ([0] * 3, [255] * 3)
        colour, side = rng.uniform(low, high), int(rng.choice([1, 2, 4, 24, 100, 300]))
        noise = rng.normal(0, rng.choice([2, 15, 60]), (side, side, rng.choice([1, 3])))
        pixels = (colour + noise).clip(0, 255).astype(np.uint8)
        yield f"generated {index}", resize_pixels(pixels, (400, 300))
    for level in (0, 128, 255):
        yield "blank", np.full((300, 400, 3), level, np.uint8)


def generate_plain_background(rng: Generator) -> Array:
    """Return uint8 pixels (3, 3, 3) that resize to unevenly lit paper or cloth, black to white."""
    shades = rng.choice([15, 60, 170, 215, 235]) * rng.uniform(0.8, 1.08, (3, 3, 1))
    return np.asarray(shades * rng.uniform(0.94, 1.0, 3)).astype(np.uint8)
