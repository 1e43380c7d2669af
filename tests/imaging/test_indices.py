import numpy as np
import pytest
from imaging.capture_factory import FOUR_BANDS, LEAF_SPECTRUM

from leafscope.core.errors import ImageError, UsageError
from leafscope.imaging import indices
from leafscope.imaging.bands.stack import create_image


def test_indices_match_their_formulas():
    image = create_image(
        (np.array([[LEAF_SPECTRUM, (0, 0, 0, 0)]]) * 60000).round().astype(np.uint16), *FOUR_BANDS
    )
    for name, value in {"NIR/R": 10, "ndvi": 0.45 / 0.55, "gndvi": 0.38 / 0.62}.items():
        assert indices.index(image, name).tolist() == [[pytest.approx(value), 0]]
    assert {
        indices.index(image, name).dtype.name for name in indices.list_available_indices(image)
    } == {"float32"}
    assert "ndre" not in indices.list_available_indices(image)
    with pytest.raises(ImageError, match="ndre needs the bands nir and red_edge, found 4 bands"):
        indices.index(image, "ndre")
    with pytest.raises(UsageError, match="choose from nir_r, ndvi"):
        indices.index(image, "nvdi")
