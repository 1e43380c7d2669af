"""Synthetic multispectral scenes, and writers for the file formats of cameras."""

import numpy as np
import tifffile
from PIL import Image, TiffImagePlugin
from scipy import ndimage

FOUR_BANDS = (("blue", "green", "red", "nir"), (430.0, 530.0, 685.0, 740.0))
LEAF_SPECTRUM = (0.04, 0.12, 0.05, 0.5)
LESION_SPECTRUM = (0.1, 0.14, 0.16, 0.07)
GROUND_SPECTRUM = (0.05, 0.05, 0.05, 0.05)
TARGET_BOXES = {0.02: (10, 10, 40, 40), 0.5: (10, 55, 40, 85), 0.99: (10, 100, 40, 130)}
REDEDGE_WAVELENGTHS = {"Blue": 475, "Green": 560, "Red": 668, "NIR": 840, "Red edge": 717}


def create_counts(shape, dtype=np.uint16, seed=0):
    """Return random values, so that any confusion of axes or byte order is detected."""
    values = np.random.default_rng(seed).uniform(0.01, 0.99, shape)
    return (values * (1 if np.dtype(dtype).kind == "f" else np.iinfo(dtype).max)).astype(dtype)


def create_scene(seed=0, targets=False, size=(240, 180)):
    """Return reflectance in `FOUR_BANDS`, and the mask of a lobed leaf with one lesion."""
    rng = np.random.default_rng(seed)
    y, x = np.indices(size[::-1])
    dx, dy = x - 0.6 * size[0], y - 0.5 * size[1]
    lobes = 1 + 0.15 * np.sin(5 * np.arctan2(dy, dx) + rng.uniform(0, 6))
    leaf = np.hypot(dx, 1.2 * dy) < 0.33 * size[1] * lobes
    pixels = np.where(leaf[..., None], LEAF_SPECTRUM, GROUND_SPECTRUM)
    pixels[np.hypot(dx - 10, dy + 8) < 9] = LESION_SPECTRUM
    texture = ndimage.gaussian_filter(rng.normal(size=leaf.shape), 2)
    pixels *= 1 + 0.05 * (texture / texture.std())[..., None]
    for reflectance, (x0, y0, x1, y1) in TARGET_BOXES.items() if targets else ():
        pixels[y0:y1, x0:x1] = reflectance
    pixels = ndimage.gaussian_filter(pixels, (0.7, 0.7, 0))
    return (pixels + rng.normal(0, 0.001, pixels.shape)).astype(np.float32), leaf


def write_planes(path, pixels, **options):
    tifffile.imwrite(path, np.moveaxis(pixels, 2, 0), photometric="minisblack", **options)
    return path


def create_xmp(**properties):
    def format_value(value):
        if not isinstance(value, tuple | list):
            return value
        return "<rdf:Seq>" + "".join(f"<rdf:li>{item}</rdf:li>" for item in value) + "</rdf:Seq>"

    body = "".join(
        f"<c:{name}>{format_value(value)}</c:{name}>" for name, value in properties.items()
    )
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:c="http://pix4d.com/1.0" '
        'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f"<rdf:Description>{body}</rdf:Description></rdf:RDF></x:xmpmeta>"
    ).encode()


def write_micasense(directory, number, reflectance, milliseconds=1, iso=100):
    """Write five band files by inverting MicaSense's sensor model; return the first path."""
    directory.mkdir(parents=True, exist_ok=True)
    y, x = np.indices(reflectance.shape[:2])
    a1, a2, a3, seconds = 2e-4, 1e-7, -2e-4, milliseconds / 1000
    attenuation = (1 - 1e-5 * np.hypot(x - 100, y - 80) ** 2) * (1 + a2 * y / seconds - a3 * y)
    for index, (name, wavelength) in enumerate(REDEDGE_WAVELENGTHS.items()):
        radiance = reflectance[..., min(index, 3)] * (0.04 + 0.002 * index)
        values = 4800 + radiance * attenuation * seconds * iso / 100 * 65536 / a1
        tags = TiffImagePlugin.ImageFileDirectory_v2()
        tags[700] = create_xmp(
            BandName=name,
            CentralWavelength=wavelength,
            RadiometricCalibration=(a1, a2, a3),
            VignettingCenter=(100, 80),
            VignettingPolynomial=(0, -1e-5),
        )
        tags[50714] = (4800,) * 4
        tags[34665] = {33434: TiffImagePlugin.IFDRational(milliseconds, 1000), 34867: iso}
        pil_image = Image.fromarray(values.clip(0, 65520).astype(np.uint16))
        pil_image.save(directory / f"IMG_{number:04}_{index + 1}.tif", tiffinfo=tags)
    return directory / f"IMG_{number:04}_1.tif"


def write_cube(path, pixels, interleave="bil", byteorder=0, **fields):
    """Write an ENVI cube with Spectral Python, which is independent of the reader under test."""
    from spectral.io import envi

    fields = {key.replace("_", " "): value for key, value in fields.items()}
    options = {"interleave": interleave, "byteorder": byteorder, "ext": ".raw", "force": True}
    envi.save_image(str(path), pixels, metadata=fields, **options)
    return path


def write_band_files(directory, pattern, suffixes, pixels):
    """Write one file per band, named by formatting `pattern` with each suffix."""
    for index, suffix in enumerate(suffixes):
        Image.fromarray(pixels[..., index]).save(directory / pattern.format(suffix))
    return [directory / pattern.format(suffix) for suffix in suffixes]
