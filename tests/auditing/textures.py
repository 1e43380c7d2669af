"""Small generated images with enough detail for keypoint matching."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

SIZE = (192, 144)


def create_texture(seed, size=SIZE):
    rng = np.random.default_rng(seed)
    shape = (*size[::-1], 3)
    noise = sum(s * ndimage.gaussian_filter(rng.normal(size=shape), (s, s, 1)) for s in (2, 5))
    return Image.fromarray((128 + 45 * noise / noise.std()).clip(0, 255).astype(np.uint8))


def add_caption(image):
    image = image.copy()
    ImageDraw.Draw(image).rectangle((10, 120, 70, 132), "white")
    return image


def save_image(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path
