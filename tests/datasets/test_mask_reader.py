"""Reading masks in the formats that annotation tools write, and pairing them with photos."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from leafscope.core.errors import DatasetError, ImageError
from leafscope.datasets.lesion_boxes import read_lesion_boxes
from leafscope.datasets.masks import (
    check_border_codes,
    count_border_codes,
    read_mask,
    read_mask_pairs,
)

CODES = np.zeros((40, 60), np.uint8)
CODES[5:35, 8:50] = 1
CODES[12:20, 15:30] = 2


def create_colour_mask(*colours, codes=CODES):
    return Image.fromarray(np.array(colours, np.uint8)[codes])


def create_palette_mask(codes, *colours):
    image = Image.fromarray(codes)
    image.putpalette(np.ravel(colours).tolist())
    return image


MASK_ENCODERS = {
    "grey": lambda c: Image.fromarray(c),
    "16-bit": lambda c: Image.fromarray(c.astype(np.uint16)),
    "grey saved in colour": lambda c: Image.fromarray(c).convert("RGB"),
    "three greys": lambda c: create_colour_mask(0, 128, 255, codes=c),
    "palette": lambda c: create_palette_mask(c, (0, 0, 0), (0, 176, 0), (255, 0, 0)),
    "labelme": lambda c: create_palette_mask(c, (0, 0, 0), (128, 0, 0), (0, 128, 0)),
    "reordered palette": lambda c: create_palette_mask(2 - c, (255, 0, 0), (0, 176, 0), (0, 0, 0)),
    "on white": lambda c: create_colour_mask(
        (255, 255, 255), (40, 200, 60), (255, 255, 0), codes=c
    ),
    "transparent": lambda c: create_colour_mask(
        (9, 99, 9, 0), (0, 255, 0, 255), (0, 0, 255, 255), codes=c
    ),
}


@pytest.mark.parametrize("encoding", MASK_ENCODERS)
@given(seed=st.integers(0, 999), max_code=st.sampled_from([1, 2]))
def test_every_encoding_gives_the_same_codes(tmp_path_factory, encoding, seed, max_code):
    codes = np.random.default_rng(seed).integers(max_code + 1, size=(4, 6), dtype=np.uint8)
    codes[0, 0] = 1
    codes = codes.repeat(6, 0).repeat(6, 1)
    MASK_ENCODERS[encoding](codes).save(path := tmp_path_factory.getbasetemp() / "mask.png")
    assert np.array_equal(read_mask(path, (360, 240)), codes)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (create_colour_mask(0, 0, 255), "0, 255 do not tell leaf from lesion"),
        (Image.fromarray(CODES > 0), "do not tell leaf from lesion"),
        (create_colour_mask((0, 0, 0), (255, 255, 255), (255, 0, 0)), "no green"),
        (create_colour_mask((255, 255, 255), (0, 200, 0), (0, 0, 0)), "could be background"),
        (Image.fromarray(CODES.T), "40 x 60 pixels, but the upright photo is 60 x 40"),
        (
            Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 60, 3), dtype="u1")),
            "shades",
        ),
    ],
)
def test_ambiguous_mask_is_rejected(tmp_path, image, message):
    image.save(tmp_path / "m.png")
    with pytest.raises(ImageError, match=f"m.png.*{message}"):
        read_mask(tmp_path / "m.png", (60, 40))


def test_swapped_codes_are_rejected():
    check_border_codes(count_border_codes(CODES))
    with pytest.raises(DatasetError, match="swapped"):
        check_border_codes(count_border_codes(np.array([0, 2, 1])[CODES]))


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("images/a.JPG", "masks/A.png"),
        ("a.jpg", "a_mask.png"),
        ("train/images/a.jpg", "train/labels/a.png"),
        ("images/train/a.jpg", "Masks/train/a-mask.tif"),
        ("JPEGImages/a.jpg", "SegmentationClass/a.png"),
    ],
)
def test_photos_are_paired_with_masks(tmp_path, photo, mask):
    for name in (photo, mask, photo.replace("a.", "unpaired.")):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    pairs = read_mask_pairs(tmp_path, None, "train")
    assert pairs.masks == {tmp_path / photo: tmp_path / mask}
    assert "Photos with no mask (1)" in pairs.notes[0]
    with pytest.raises(DatasetError, match="no 'valid' split"):
        read_mask_pairs(tmp_path, "valid", "train")


def test_lesion_box_samples_keep_their_mask_path(tmp_path):
    Image.new("RGB", (60, 40)).save(tmp_path / "a.jpg")
    Image.fromarray(CODES).save(tmp_path / "a_mask.png")
    (sample,) = read_lesion_boxes(tmp_path).split("all")
    assert (sample.mask_path, sample.source) == (tmp_path / "a_mask.png", tmp_path.name)
    assert sample.boxes.xyxy.tolist() == [[15, 12, 30, 20]]
