"""Training views for the photo quality network: benign variations and labelled issues."""

import numpy as np
from numpy.random import Generator

from leafscope.core.types import Array
from leafscope.imaging.geometry import resize_pixels
from leafscope.training import degradations

# RGB gains of each illuminant.
ILLUMINANTS = {
    "purple": (1.3, 0.6, 1.7),
    "magenta": (1.6, 0.6, 1.3),
    "red": (1.6, 0.6, 0.6),
    "blue": (0.6, 0.8, 1.6),
    "sodium": (1.5, 0.9, 0.3),
    "tungsten": (1.3, 1.0, 0.6),
    "yellow": (1.2, 1.2, 0.5),
    "green": (0.6, 1.3, 0.6),
    "cyan": (0.5, 1.1, 1.2),
}
ILLUMINANT_WEIGHTS = np.array([4, 4, 3, 3, 3, 2, 1, 1, 1]) / 22
LEAF_COLOURS = [(1, 0.55, 0.9), (1, 0.4, 0.5), (1, 0.9, 0.25), (1, 0.65, 0.3), (0.9, 1, 0.9)]
UNLABELLED = np.nan


def create_quality_view(
    pixels: Array, leaf_mask: Array, is_exact: bool, rng: Generator
) -> tuple[Array, Array]:
    """Return pixels and targets (4,) in the order of `QUALITY_ISSUES`; NaN is unlabelled.

    `leaf_mask` is (height, width, 1), from 0 to 1. It follows the leaf's edge if `is_exact`.
    """
    targets = np.zeros(4, np.float32)
    if is_exact:
        pixels = _vary_scene(pixels, leaf_mask, rng)
    if rng.random() < 0.2:
        targets[3] = 1
        blurred = _apply_random_blur(pixels, _sample_log_uniform(rng, 1.6, 10), rng)
        is_background_sharp = rng.random() < 0.15
        pixels = _blend_images(blurred, pixels, leaf_mask) if is_background_sharp else blurred
    elif rng.random() < 0.2:
        blurred = _apply_random_blur(pixels, rng.uniform(2, 10), rng)
        pixels = _blend_images(pixels, blurred, leaf_mask)
    elif rng.random() < 0.15:
        pixels = _apply_random_blur(pixels, rng.uniform(0.3, 0.7), rng)

    if rng.random() < 0.3:
        pixels, targets[0] = _apply_colour_cast(pixels, rng), 1
    elif rng.random() < 0.02:
        pixels = pixels[..., [1, 1, 1]]
    elif rng.random() < 0.5:
        pixels = degradations.apply_gains(pixels, np.exp(rng.normal(0, 0.04, 3)))

    exposure = rng.random()
    if exposure < 0.11:
        pixels, targets[1] = _underexpose_image(pixels, rng), 1
    elif exposure < 0.24:
        pixels, targets[2] = _overexpose_image(pixels, leaf_mask, rng)
    elif exposure < 0.55:
        pixels = degradations.apply_gains(pixels, rng.uniform(0.6, 1.2))
    if rng.random() < 0.2:
        noise = rng.standard_normal((*pixels.shape[:2], 1), np.float32)
        pixels = degradations.round_to_uint8(pixels + noise * np.float32(rng.uniform(0.5, 4)))
    if rng.random() < 0.5:
        pixels = degradations.compress_jpeg(pixels, int(rng.integers(35, 96)))
    return pixels, targets


def _vary_scene(pixels: Array, leaf_mask: Array, rng: Generator) -> Array:
    """Recolour the leaf or replace the background; neither is a quality issue."""
    choice = rng.random()
    if choice < 0.2:
        colour = rng.choice(LEAF_COLOURS) * rng.uniform(0.7, 1.3)
        # The leaf's darkest channel approximates its surface reflection, which stays neutral.
        gloss = pixels.min(axis=2, keepdims=True) * np.float32(0.4)
        pigment = (pixels[..., 1:2] - gloss) * np.asarray(colour, np.float32)
        return _blend_images(degradations.round_to_uint8(gloss + pigment), pixels, leaf_mask)
    if choice < 0.7:
        levels = [rng.uniform(0, 25, 1), rng.uniform(235, 270, 1), rng.uniform(0, 255, 3)]
        shading = rng.normal(1, rng.uniform(0, 0.08), (3, 3, 1))
        background = shading * np.ones(3) * levels[rng.choice(3, p=(0.25, 0.25, 0.5))]
        background = resize_pixels(degradations.round_to_uint8(background), pixels.shape[1::-1])
        return _blend_images(pixels, background, leaf_mask)
    return pixels


def _apply_colour_cast(pixels: Array, rng: Generator) -> Array:
    direction = np.log(ILLUMINANTS[rng.choice(list(ILLUMINANTS), p=ILLUMINANT_WEIGHTS)])
    direction += rng.normal(0, 0.12, 3)
    direction -= direction.mean()
    direction /= np.linalg.norm(direction)
    # Yellow to blue is the axis of daylight, along which the models tolerate more.
    is_daylight = abs(direction[2] - direction[0]) > 1.15
    gains = np.exp(direction * _sample_log_uniform(rng, 0.38 if is_daylight else 0.27, 1.5))
    if rng.random() < 0.12:
        colour = 255 * (gains / gains.max()) ** 4
        return degradations.blend_colour(pixels, colour, rng.uniform(0.3, 0.55))
    return degradations.apply_gains(pixels, gains / gains.max() ** rng.uniform(-0.2, 0.8))


def _underexpose_image(pixels: Array, rng: Generator) -> Array:
    if rng.random() < 0.2:
        curve = np.linspace(0, 1, 256) ** rng.uniform(2, 3.5) * 255 * rng.uniform(0.3, 0.7)
        return degradations.round_to_uint8(curve)[pixels]
    return degradations.apply_gains(pixels, rng.uniform(0.05, 0.36))


def _overexpose_image(pixels: Array, leaf_mask: Array, rng: Generator) -> tuple[Array, float]:
    """Return pixels and the target, which is NaN for a dark leaf that is not clipped."""
    if rng.random() < 0.2:
        return degradations.blend_colour(pixels, (255, 255, 255), rng.uniform(0.55, 0.8)), 1
    pixels = degradations.apply_gains(pixels, _sample_log_uniform(rng, 1.6, 4.5))
    clipped = np.average(pixels[::4, ::4, 1] >= 250, weights=leaf_mask[::4, ::4, 0] + 1e-6)
    return pixels, 1 if clipped > 0.35 else UNLABELLED


def _apply_random_blur(pixels: Array, sigma: float, rng: Generator) -> Array:
    """Apply Gaussian, defocus or motion blur, about as strong as a Gaussian of `sigma`."""
    choice = rng.random()
    if choice < 0.4:
        return degradations.apply_gaussian_blur(pixels, sigma)
    if choice < 0.6:
        return degradations.apply_defocus_blur(pixels, 1.8 * sigma)
    angle = rng.uniform(0, 180) if rng.random() < 0.7 else 90 * int(rng.integers(2))
    return degradations.apply_motion_blur(pixels, 4.5 * sigma, angle)


def _blend_images(foreground: Array, background: Array, mask: Array) -> Array:
    return degradations.round_to_uint8(foreground * mask + background * (1 - mask))


def _sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
