"""Near-duplicate detection, and how the audit classifies each pair."""

import numpy as np
import pytest
from PIL import Image, ImageOps

import leafscope
from leafscope.datasets import read_dataset, train_and_valid
from leafscope.datasets.twins import (
    compute_fingerprint,
    find_duplicate_pairs,
    group_duplicates,
    twin_groups,
)

from .textures import add_caption, create_texture, save_image

EDITS = {
    ("identical",): lambda image: image,
    ("resaved",): lambda image: image.resize((128, 96)),
    ("mirrored",): ImageOps.mirror,
    ("rotated",): lambda image: image.rotate(90, expand=True),
    ("rotated", "cropped"): lambda image: image.rotate(20, Image.Resampling.BICUBIC).crop(
        (25, 20, 165, 125)
    ),
    ("cropped",): lambda image: image.crop((30, 10, 180, 120)),
    ("retouched",): add_caption,
}


def test_each_kind_of_near_duplicate_is_classified(tmp_path):
    for seed, edit in enumerate(EDITS.values()):
        save_image(tmp_path / f"train/rust/{seed}.jpg", create_texture(seed))
        save_image(tmp_path / f"test/rust/copy{seed}.jpg", edit(create_texture(seed)))
    save_image(tmp_path / "train/rust/7.jpg", create_texture(7))
    save_image(tmp_path / "train/spot/7.png", create_texture(7).rotate(180))
    save_image(tmp_path / "test/spot/8.jpg", create_texture(8))
    result = leafscope.audit(tmp_path)
    *across, within = result.twins
    assert [(group.kinds, *(photo.path for photo in group.photos)) for group in across] == [
        (kinds, f"train/rust/{seed}.jpg", f"test/rust/copy{seed}.jpg")
        for seed, kinds in enumerate(EDITS)
    ]
    assert within.kinds == ("rotated",) and not within.across_splits
    assert [(c.first.label, c.second.label) for c in result.conflicts] == [("rust", "spot")]
    assert result.checks["across"][1:] == (7, "7 of 8 test photos are in train")


@pytest.mark.parametrize("seed", range(2))
def test_automatic_splits_keep_edited_copies_together(tmp_path, seed):
    for index, edit in enumerate(EDITS.values()):
        save_image(tmp_path / f"rust/{index}.jpg", create_texture(index))
        save_image(tmp_path / f"rust/{index}.png", edit(create_texture(index)))
    train, valid = train_and_valid(read_dataset(tmp_path), seed)
    assert valid
    assert not {s.path.stem for s in train} & {s.path.stem for s in valid}


@pytest.mark.parametrize(("photo_count", "corner"), [(3, (50, 35)), (20, (75, 55))])
def test_leaves_on_one_background_are_not_near_duplicates(photo_count, corner):
    fingerprints = []
    for seed in range(photo_count):
        image = create_texture(99)
        image.paste(create_texture(seed, (192 - 2 * corner[0], 144 - 2 * corner[1])), corner)
        fingerprints.append(compute_fingerprint(np.asarray(image)))
    assert len(group_duplicates(photo_count, find_duplicate_pairs(fingerprints))) == photo_count


def test_blank_and_thin_images_are_grouped(tmp_path):
    sizes = {"black": (1, 1), "white": (3000, 2), "green": (2, 900), "red": (64, 64)}
    paths = [
        save_image(tmp_path / f"{name}.png", Image.new("RGB", sizes[name], name)) for name in sizes
    ]
    assert twin_groups([*paths, paths[3]]) == [[0], [1], [2], [3, 4]]
    assert twin_groups([]) == []


@pytest.mark.integration
def test_only_the_injected_copy_is_found_among_real_photos(data, tmp_path):
    paths = sorted((data / "beans/valid").glob("*/*.jpg"))[::2]
    with Image.open(paths[3]) as image:
        copy = ImageOps.mirror(image).rotate(15).crop((40, 30, 360, 350))
    groups = twin_groups([*paths, save_image(tmp_path / "copy.jpg", copy, quality=60)])
    assert [group for group in groups if group[1:]] == [[3, len(paths)]]
