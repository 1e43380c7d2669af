import pytest
from hypothesis import given
from hypothesis import strategies as st

from leafscope.imaging.bands.band_names import assign_band_names


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ("430,530,685,740", "blue,green,red,nir"),
        ("475nm,560nm,668nm,840nm,740nm", "blue,green,red,nir,red_edge"),
        ("B,GRE,Red (668 nm),Red-Edge,Near IR", "blue,green,red,red_edge,nir"),
        ("Band 1,Channel:0:1,UV", "band_1,band_2,uv"),
        ("leaf.tif,leaf.tif", "band_1,band_2"),
        ("Blue,Blue-444,450 nm", "blue,blue_444,450nm"),
        ("", "grey"),
    ],
)
def test_labels_map_to_canonical_band_names(labels, names):
    assert assign_band_names(labels.split(","))[0] == tuple(names.split(","))


LABELS = st.sampled_from(["", "Red", "r", "NIR", "Band 2", "550 nm", "É x"])


@given(st.lists(st.tuples(LABELS, st.none() | st.floats(549, 551)), min_size=1, max_size=20))
def test_band_names_are_unique_and_lower_case(bands):
    names, wavelengths = assign_band_names(*zip(*bands, strict=True))
    assert len({name.lower() for name in names} & set(names)) == len(bands)
    assert len(wavelengths) in (0, len(bands))
