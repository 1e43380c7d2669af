import numpy as np
import pytest
from imaging.capture_factory import write_cube
from imaging.image_factory import encode_tiff

from leafscope.core.errors import ImageError
from leafscope.imaging.camera import Camera
from leafscope.imaging.indices import index

# Three pixels: a valid one, one without data, and one whose valid value is 0.
STORED = np.array([[[2000, 3000], [65535, 65535], [0, 0]]], np.uint16)
GAINS, OFFSETS = (1e-4, 2e-4), (-0.1, 0.1)
EXPECTED = np.array([[[0.1, 0.7], [0, 0], [-0.1, 0.1]]])
ENVI_FIELDS = {"band_names": ["red", "nir"], "data_ignore_value": 65535}


def encode_geotiff(pixels, gains, offsets, names=("red", "nir"), no_data=65535):
    items = "".join(
        f'<Item name="{role.upper()}" sample="{sample}" role="{role}">{value}</Item>'
        for role, values in (("scale", gains), ("offset", offsets), ("description", names))
        for sample, value in enumerate(values)
    )
    tags = [(42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>"), (42113, "s", 0, f"{no_data}")]
    planes = {"planarconfig": "contig"} if pixels.ndim == 3 else {}
    return encode_tiff(pixels, photometric="minisblack", extratags=tags, **planes)


@pytest.fixture(params=["geotiff", "band files", "envi", "envi reflectance"])
def scaled_path(request, tmp_path):
    if request.param == "geotiff":
        (path := tmp_path / "a.tif").write_bytes(encode_geotiff(STORED, GAINS, OFFSETS))
    elif request.param == "band files":
        for band, (name, no_data) in enumerate((("red", 65535), ("nir", 9))):
            pixels = np.where(STORED[..., band] == 65535, np.uint16(no_data), STORED[..., band])
            content = encode_geotiff(pixels, [GAINS[band]], [OFFSETS[band]], [name], no_data)
            (path := tmp_path / f"a_{name}.tif").write_bytes(content)
    else:
        fields = {"data_gain_values": GAINS, "data_offset_values": OFFSETS}
        if request.param == "envi reflectance":
            fields = {name.replace("_", "_reflectance_", 1): v for name, v in fields.items()}
            fields["data_gain_values"] = (7, 7)
        path = write_cube(tmp_path / "a.hdr", STORED, **ENVI_FIELDS, **fields)
    return path


def test_gains_and_offsets_give_physical_values(scaled_path):
    image = Camera(align=False).read(scaled_path)
    assert image.full_scale == 1
    assert image.pixels == pytest.approx(EXPECTED, abs=1e-6)
    assert index(image, "ndvi")[0, 0] == pytest.approx(0.75)


def test_revision_1_keeps_the_stored_values(scaled_path):
    image = Camera(align=False, revision=1).read(scaled_path)
    assert (image.pixels[0, 0].tolist(), image.full_scale) == ([2000, 3000], 65535)


def test_scaling_precedes_calibration_and_full_scale_is_a_stored_value(tmp_path):
    (tmp_path / "w.tif").write_bytes(encode_geotiff(np.full_like(STORED, 9000), [1e-4] * 2, []))
    image = Camera(white=tmp_path / "w.tif").read(encode_geotiff(STORED, GAINS, OFFSETS))
    assert image.pixels[0, 0] == pytest.approx([0.1 / 0.9, 0.7 / 0.9])
    assert Camera(full_scale=10000).read(encode_geotiff(STORED, [1e-4] * 2, [])).full_scale == 1


@pytest.mark.parametrize(("gain", "expected"), [(1, 0.2), (2, 0.4), (1e-4, 0.2)])
def test_envi_scale_factor_applies_once_after_the_gains(gain, expected, tmp_path):
    fields = {"reflectance_scale_factor": 10000, "data_gain_values": [gain] * 2}
    image = Camera().read(write_cube(tmp_path / "a.hdr", STORED, **ENVI_FIELDS, **fields))
    assert image.pixels[0, 0, 0] / image.full_scale == pytest.approx(expected)


@pytest.mark.parametrize(
    ("unit", "values", "expected"),
    [
        ("Nanometers", (625, 800), (625, 800)),
        ("Micrometers", (0.625, 0.8), (625, 800)),
        ("Unknown", (0.625, 0.8), (625, 800)),
        ("Angstroms", (6250, 8000), (625, 800)),
        ("mm", (6.25e-4, 8e-4), (625, 800)),
        ("Centimeters", (6.25e-5, 8e-5), (625, 800)),
        ("Meters", (6.25e-7, 8e-7), (625, 800)),
        ("Wavenumber", (16000, 12500), (625, 800)),
        ("GHz", (479667.93, 374740.57), (625, 800)),
        ("MHz", (479667930, 374740570), (625, 800)),
        ("Index", (625, 800), ()),
        ("Unknown", (1, 2), ()),
    ],
)
def test_envi_wavelengths_are_converted_to_nanometres(unit, values, expected, tmp_path):
    path = write_cube(tmp_path / "a.hdr", STORED, wavelength=values, wavelength_units=unit)
    assert Camera().read(path).wavelengths == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("header offset = -2", "header offset is -2"),
        ("header offset = 99999", "header offset is 99999"),
        ("byte order = 2", "byte order is 2"),
        ("reflectance scale factor = -100", "scale factor is -100"),
        ("reflectance scale factor = nan", "scale factor is nan"),
        ("data gain values = {1, 2}", "9 bands but 2 values in 'data gain values'"),
        ("data gain values = {0, 0, 0, 0, 0, 0, 0, 0, 0}", "gains not all 0"),
        ("data offset values = {0, 0, 0, 0, 0, 0, 0, 0, inf}", "must be finite"),
        ("file compression = 1", "file compression is not supported"),
        ("bands = 8", "describes 32000 bytes, but a.raw has 36000"),
        ("lines = 39", "describes 35100 bytes"),
        ("samples = 49", "describes 35280 bytes"),
    ],
)
def test_invalid_envi_field_is_rejected(line, message, tmp_path):
    path = write_cube(tmp_path / "a.hdr", np.ones((40, 50, 9), np.uint16))
    path.write_text(f"{path.read_text()}\n{line}\n")
    with pytest.raises(ImageError, match=message):
        Camera().read(path)
