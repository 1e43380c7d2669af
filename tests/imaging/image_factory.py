"""Synthetic images, and encoders for the photo formats."""

import io

import numpy as np
import pillow_heif
from PIL import Image

# The transpose from upright to stored pixels, by EXIF orientation.
STORED_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def create_test_image(size=(96, 64), seed=0):
    """Return a smooth, asymmetric RGB image."""
    coarse = np.random.default_rng(seed).integers(30, 226, (3, 4, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BILINEAR)


def encode_image(pil_image, image_format="JPEG", **options):
    buffer = io.BytesIO()
    if image_format == "HEIF":
        pillow_heif.from_pillow(pil_image).save(buffer, **options)
    else:
        pil_image.save(buffer, image_format, **options)
    return buffer.getvalue()


def encode_with_orientation(pil_image, orientation, image_format="JPEG"):
    exif = Image.Exif()
    exif[274] = orientation
    stored = (
        pil_image.transpose(STORED_TRANSPOSES[orientation])
        if orientation in STORED_TRANSPOSES
        else pil_image
    )
    quality = {} if image_format == "TIFF" else {"quality": 97}
    return encode_image(stored, image_format, exif=exif.tobytes(), **quality)


def encode_tiff(array, **options):
    import tifffile

    buffer = io.BytesIO()
    tifffile.imwrite(buffer, array, **options)
    return buffer.getvalue()


COLOUR_ENCODERS = {
    "heic": lambda p: encode_image(p, "HEIF", quality=90),
    "webp": lambda p: encode_image(p, "WEBP", quality=95),
    "avif": lambda p: encode_image(p, "AVIF", quality=90, speed=10),
    "bmp": lambda p: encode_image(p, "BMP"),
    "progressive": lambda p: encode_image(p, progressive=True, quality=95),
    "cmyk": lambda p: encode_image(p.convert("CMYK"), quality=95),
    "palette": lambda p: encode_image(p.quantize(256), "PNG"),
    "alpha": lambda p: encode_image(p.convert("RGBA"), "PNG"),
    "lzw tiff": lambda p: encode_image(p, "TIFF", compression="tiff_lzw"),
    "16-bit tiff": lambda p: encode_tiff(np.asarray(p).astype(np.uint16) * 257, photometric="rgb"),
}
