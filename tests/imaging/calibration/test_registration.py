import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from imaging.capture_factory import FOUR_BANDS, create_counts, create_scene, write_band_files
from scipy import ndimage

from leafscope.core.errors import ImageError
from leafscope.imaging.bands.stack import create_image
from leafscope.imaging.calibration import registration
from leafscope.imaging.camera import Camera


@pytest.mark.integration
@settings(max_examples=12)
@given(st.floats(-25, 25), st.floats(-25, 25), st.floats(-2, 2), st.floats(0.98, 1.02))
def test_displaced_band_with_different_contrast_is_registered(y_shift, x_shift, degrees, scale):
    pixels, _ = create_scene()
    cos, sin = scale * np.cos(np.radians(degrees)), scale * np.sin(np.radians(degrees))
    matrix, centre = np.array([[cos, -sin], [sin, cos]]), np.array([90, 120])
    offset = centre - matrix @ centre + [y_shift, x_shift]
    displaced = pixels.copy()
    displaced[..., 3] = ndimage.affine_transform(pixels[..., 3], matrix, offset, mode="mirror")
    aligned = registration.apply_homographies(
        displaced, registration.estimate_homographies(create_image(displaced, FOUR_BANDS[0]))
    )
    has_data = aligned.any(axis=2)
    assert has_data.mean() > 0.7
    assert np.array_equal(aligned[has_data][:, 1], pixels[has_data][:, 1])
    # Half a pixel of error along the outline alone would give 0.002.
    assert np.abs(aligned - pixels)[has_data][:, 3].mean() < 0.002


def test_registered_bands_are_not_resampled(tmp_path):
    pixels = (create_scene()[0] * 60000).astype(np.uint16)
    image = Camera().read(write_band_files(tmp_path, "a_{}.tif", FOUR_BANDS[0], pixels)[0])
    assert np.array_equal(image.pixels, pixels)


def test_single_file_stack_is_aligned_only_on_request():
    pixels, _ = create_scene()
    displaced = pixels.copy()
    displaced[..., 3] = np.roll(pixels[..., 3], 9, axis=1)
    assert np.array_equal(Camera().read(displaced).pixels, displaced)
    aligned = Camera(bands=FOUR_BANDS[0], align=True).read(displaced).pixels
    assert np.abs(aligned - pixels)[5:-5, 5:-15].mean() < 0.001
    assert not aligned[:, -8:].any()


@pytest.mark.parametrize("pixels", [create_counts((200, 300, 2)), np.full((1, 1, 2), 9, np.uint16)])
def test_uncorrelated_bands_are_rejected(pixels, tmp_path):
    with pytest.raises(ImageError, match="cannot align red with nir.*--no-align"):
        Camera().read(write_band_files(tmp_path, "a_{}.tif", ("red", "nir"), pixels)[0])
