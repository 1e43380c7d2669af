"""Generated leaves, in RGB and in the four bands of Benfenati et al. (2023)."""

import numpy as np
import PIL.Image
from imaging.capture_factory import FOUR_BANDS, GROUND_SPECTRUM, LEAF_SPECTRUM
from scipy import ndimage

from leafscope import Camera
from leafscope.core.types import Image
from leafscope.imaging.formats.tiff import write_tiff

CAMERA = Camera(bands=FOUR_BANDS[0], wavelengths=FOUR_BANDS[1])
SIDE = 168
BROWN_SPOT, PALE_SPOT = (150, 70, 30), (225, 215, 120)


def generate_leaf(seed, spot=None, spot_gains=(1, 1, 1, 0.75)):
    """Return reflectances. Around `spot`, (x, y), each band is multiplied by its gain."""
    rng = np.random.default_rng(seed)
    y, x = np.indices((SIDE, SIDE)) - SIDE / 2 - rng.uniform(-5, 5, (2, 1, 1))
    lobes = 1 + 0.12 * np.sin(5 * np.arctan2(y, x) + rng.uniform(0, 6))
    mask = np.hypot(x, y) < rng.uniform(0.34, 0.4) * SIDE * lobes
    pixels = np.where(mask[..., None], LEAF_SPECTRUM * rng.normal(1, 0.03, 4), GROUND_SPECTRUM)
    texture = ndimage.gaussian_filter(rng.normal(size=mask.shape), 2)
    pixels *= rng.uniform(0.9, 1.1) + 0.04 * (texture / texture.std())[..., None]
    if spot:
        y, x = np.indices(mask.shape)
        pixels[np.hypot(x - spot[0], y - spot[1]) < 9] *= spot_gains
    pixels = ndimage.gaussian_filter(pixels, (0.7, 0.7, 0))
    return (pixels + rng.normal(0, 0.001, pixels.shape)).astype(np.float32)


def generate_rgb_leaf(seed, spot_colour=None):
    """Return a textured green leaf on grey, with an optional spot at `choose_spot(seed)`."""
    rng = np.random.default_rng(seed)
    y, x = np.indices((SIDE, SIDE))
    mask = np.hypot(x - SIDE / 2, y - SIDE / 2) < rng.uniform(0.38, 0.45) * SIDE
    pixels = np.where(mask[..., None], rng.normal((60, 140, 50), 3), 130)
    if spot_colour:
        spot_x, spot_y = choose_spot(seed)
        pixels[np.hypot(x - spot_x, y - spot_y) < 16] = spot_colour
    texture = ndimage.gaussian_filter(rng.normal(size=mask.shape), 4)
    pixels *= 1 + 0.12 * (texture / texture.std())[..., None]
    pixels += rng.normal(0, 4, pixels.shape)
    return PIL.Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def choose_spot(seed):
    return tuple(np.random.default_rng(seed).integers(60, 108, 2))


def convert_to_uint16(pixels):
    return (pixels.clip(0, 1) * 65535).astype(np.uint16)


def write_stack(path, reflectances):
    """Write a 16-bit TIFF with named bands."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = convert_to_uint16(reflectances)
    write_tiff(path, Image(pixels, pixels.shape[1::-1], FOUR_BANDS[0], 65535, FOUR_BANDS[1]))


def write_stack_dataset(root):
    """Write healthy leaves to `fit` and `test`. The diseased ones differ in near-infrared alone."""
    parts = {"fit": range(20), "test/healthy": range(20, 26), "test/diseased": range(26, 32)}
    for part, seeds in parts.items():
        for seed in seeds:
            spot = choose_spot(seed) if "diseased" in part else None
            write_stack(root / part / f"{seed}.tif", generate_leaf(seed, spot))
    return root
