import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from imaging.image_factory import COLOUR_ENCODERS, encode_image, encode_with_orientation
from PIL import Image

import leafscope
from leafscope.core.errors import ImageError, UsageError
from leafscope.imaging.geometry import compute_iou


def get_boxes(result):
    return np.array([leaf.box for leaf in result.leaves])


def assert_similar(result, expected, scale=1):
    assert (result.status, result.label) == (expected.status, expected.label)
    assert (result.width, result.height) == (expected.width * scale, expected.height * scale)
    assert compute_iou(get_boxes(expected)[:1] * scale, get_boxes(result)).max() > 0.85


@pytest.fixture(scope="module")
def image(mildew_photo):
    return Image.open(mildew_photo).convert("RGB")


@pytest.fixture(scope="module")
def expected(mildew_photo):
    result = leafscope.diagnose(mildew_photo)
    assert (result.status, result.conditions) == ("diseased", ("squash/powdery_mildew",))
    return result


def test_every_kind_of_source_gives_the_same_leaves(mildew_photo, image, expected):
    sources = [str(mildew_photo), mildew_photo.read_bytes(), image, np.asarray(image)]
    from_path, from_bytes, from_image, from_array = leafscope.diagnose(sources)
    assert from_path.leaves == from_bytes.leaves == expected.leaves
    # A JPEG file is decoded at a reduced scale, so its pixels differ slightly from resized ones.
    assert from_image.leaves == from_array.leaves and from_image.conditions == expected.conditions
    assert from_image.confidence == pytest.approx(expected.confidence, abs=0.01)
    assert compute_iou(get_boxes(expected)[:1], get_boxes(from_image)).max() > 0.95


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_does_not_change_the_leaves(orientation, image, expected, tmp_path):
    content = encode_with_orientation(image, orientation)
    (tmp_path / "a.jpg").write_bytes(content)
    for result in leafscope.diagnose([content, tmp_path, Image.open(io.BytesIO(content))]):
        assert_similar(result, expected)


@pytest.mark.parametrize("image_format", COLOUR_ENCODERS)
def test_the_format_does_not_change_the_diagnosis(image_format, image, expected):
    assert_similar(leafscope.diagnose(COLOUR_ENCODERS[image_format](image)), expected)


def test_boxes_are_in_full_size_pixels(image, expected):
    large_image = image.resize((image.width * 8, image.height * 8))
    assert_similar(leafscope.diagnose(encode_with_orientation(large_image, 6)), expected, scale=8)


def test_a_grey_photo_is_read_but_not_diagnosed(image):
    result = leafscope.diagnose(encode_image(image.convert("L"), "PNG"))
    assert (result.status, result.reason) == ("uncertain", "no_colour")


@pytest.mark.integration
def test_batching_and_threads_do_not_change_the_result(data):
    photos = sorted((data / "plantdoc/valid/images").iterdir())[::21]
    single_results = [leafscope.diagnose(photo) for photo in photos]
    assert leafscope.diagnose(photos[::-1]) == single_results[::-1]
    with ThreadPoolExecutor(3) as executor:
        assert list(executor.map(leafscope.diagnose, photos[:6])) == single_results[:6]


def test_a_close_up_with_no_edge_is_diagnosed(image, expected):
    x0, y0, x1, y1 = expected.leaves[0].box
    dx, dy = 0.28 * (x1 - x0), 0.28 * (y1 - y0)
    result = leafscope.diagnose(image.crop((x0 + dx, y0 + dy, x1 - dx, y1 - dy)))
    assert result.label == expected.label


def test_two_crops_in_one_photo_are_both_reported(image, rust_photo):
    collage = Image.new("RGB", (800, 400))
    collage.paste(image.resize((400, 400)))
    collage.paste(Image.open(rust_photo).resize((400, 400)), (400, 0))
    result = leafscope.diagnose(collage)
    assert set(result.conditions) == {"squash/powdery_mildew", "apple/rust"}
    for leaf in result.leaves:
        if leaf.status == "diseased":
            assert (leaf.label == "apple/rust") == (leaf.box[0] + leaf.box[2] > 800)


def test_crop_and_min_score_restrict_the_result(mildew_photo, expected):
    tomato = leafscope.diagnose(mildew_photo, crop="tomato")
    assert tomato.status == "uncertain"
    assert all(c.label.startswith("tomato/") for leaf in tomato.leaves for c in leaf.candidates)
    unfiltered = leafscope.diagnose(mildew_photo, min_score=0.002)
    assert len(unfiltered.leaves) > len(expected.leaves)
    assert (unfiltered.status, unfiltered.conditions) == (expected.status, expected.conditions)


@pytest.mark.integration
def test_diseased_leaves_of_an_unknown_crop_are_not_healthy(data):
    photos = sorted((data / "coffee/train").glob("*/*"))[::10]
    results = leafscope.diagnose([photo for photo in photos if photo.parent.name != "healthy"])
    assert results and all(result.status in ("uncertain", "diseased") for result in results)


@pytest.mark.integration
def test_a_bean_photo_is_answered_correctly_or_not_at_all(data):
    photos = sorted((data / "beans/valid").glob("*/*"))[::2]
    pairs = zip(photos, leafscope.diagnose(photos), strict=True)
    answers = [(photo, result) for photo, result in pairs if result.status != "uncertain"]
    expected = [f"bean/{photo.parent.name.removeprefix('bean_')}" for photo, _ in answers]
    assert len(answers) >= 15 and [result.label for _, result in answers] == expected


@pytest.mark.parametrize("name", ["astronaut", "gravel", "horse", "text"])
def test_a_face_stones_and_drawings_have_no_leaf(name):
    from skimage import data, img_as_ubyte

    result = leafscope.diagnose(img_as_ubyte(getattr(data, name)()))
    assert (result.status, result.label, result.leaves) == ("no_leaf", None, ())


@pytest.mark.parametrize("colour", ["black", "white", "green", "saddlebrown"])
@pytest.mark.parametrize("size", [(640, 480), (1, 1), (3000, 2)])
def test_a_blank_frame_has_no_leaf(colour, size):
    result = leafscope.diagnose(Image.new("RGB", size, colour))
    assert result.status == "no_leaf"
    assert result.plot().width >= 720


def test_the_plot_marks_the_leaf(expected):
    pixels = np.asarray(expected.plot())
    assert (pixels == (0xD7, 0x30, 0x1F)).all(axis=2)[:600, 20:].sum() > 2000


def test_a_single_unreadable_photo_raises_but_one_in_a_list_is_reported():
    with pytest.raises(ImageError, match="missing.jpg: no such file"):
        leafscope.diagnose("missing.jpg")
    results = leafscope.diagnose(["missing.jpg", np.zeros((9, 9, 3), np.uint8)])
    assert [result.status for result in results] == ["error", "no_leaf"]
    with pytest.raises(UsageError, match="not int"):
        leafscope.diagnose([3])


@pytest.mark.integration
def test_the_fast_model_detects_classifies_and_abstains(data, rust_photo, mildew_photo):
    fast = leafscope.load("fast")
    assert sum(map(len, fast.files.values())) < 10e6
    assert fast.spec.labels == leafscope.load("field").spec.labels
    for photo in (rust_photo, mildew_photo):
        result, expected = fast.diagnose(photo), leafscope.diagnose(photo)
        assert result.label == expected.label and result.status in ("diseased", "uncertain")
        assert compute_iou(get_boxes(expected)[:1], get_boxes(result)).max() > 0.75
    assert fast.diagnose(Image.new("RGB", (333, 7), "green")).status == "no_leaf"
    results = fast.diagnose(data / "beans/valid")  # its encoder learnt no label of this crop
    is_correct = np.array([x.label.split("/")[1] in Path(x.source).parent.name for x in results])
    is_answered = np.array([result.status != "uncertain" for result in results])
    assert is_correct.mean() >= 0.75 and is_correct[is_answered].all() and not is_answered.all()
