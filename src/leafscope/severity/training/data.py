"""The U-Net's training photos, with a full or partial label for each pixel."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL.Image
from scipy import ndimage

from leafscope.core.types import MASK_BACKGROUND, MASK_LEAF, MASK_LESION, Array, Sample
from leafscope.imaging.decoder import decode_image
from leafscope.knowledge.labels import is_healthy
from leafscope.training.backgrounds import extract_backgrounds

# Partial labels that extend the mask codes: leaf that may be healthy or not, and no label at all.
ANY_LEAF, UNKNOWN = 3, 4
_NECROTIC_LABEL = re.compile("blight|spot|rust|rot|scorch")


class LabelledImage:
    """A photo with a mask code or partial label for each pixel.

    Attributes:
        image: The RGB photo.
        codes: The labels, as an 8-bit image.
        leaf_area: The area of one leaf in pixels.
        leaf_points: Positions (n, 2) on leaves, as x and y, on which a view can be centred.
        lesion_points: The same for lesions.
    """

    def __init__(self, pixels: Array, codes: Array, leaf_count: float = 1) -> None:
        self.image, self.codes = map(PIL.Image.fromarray, (pixels, codes.astype(np.uint8)))
        leaf = get_leaf_mask(codes)
        self.leaf_area = leaf.sum() / leaf_count
        points = (np.argwhere(mask[::4, ::4])[:, ::-1] * 4 for mask in (leaf, codes == MASK_LESION))
        self.leaf_points, self.lesion_points = (each.astype(np.int16) for each in points)


@dataclass(frozen=True)
class SegmentationData:
    """Decoded training photos, by the kind of their labels.

    Attributes:
        annotated: Photos with masks of leaf and lesion.
        lab: Photos with leaf masks only.
        field: Photos with leaf boxes only.
        backgrounds: RGB crops without leaves.
    """

    annotated: list[LabelledImage]
    lab: list[LabelledImage]
    field: list[LabelledImage]
    backgrounds: list[Array]


def load_segmentation_data(
    masks: Mapping[Path, Path], lab: Sequence[Sample], field: Sequence[Sample]
) -> SegmentationData:
    """Decode and label the training photos.

    Args:
        masks: For each photo's path, the path of a mask with the codes 0, 1 and 2.
        lab: Photos of one leaf. Those with a binary leaf mask in `mask_path` are used.
        field: Photos with leaf boxes.
    """
    return SegmentationData(
        [
            LabelledImage(decode_image(photo).pixels, np.asarray(PIL.Image.open(mask)))
            for photo, mask in masks.items()
        ],
        list(filter(None, map(_label_from_leaf_mask, lab))),
        list(filter(None, map(_label_from_boxes, field))),
        [pixels for _, pixels in extract_backgrounds(field, np.random.default_rng(0))],
    )


def get_leaf_mask(codes: Array) -> Array:
    """Return where `codes` are known to be leaf, whether healthy or not."""
    return np.asarray((codes != MASK_BACKGROUND) & (codes != UNKNOWN))


def _label_from_leaf_mask(sample: Sample) -> LabelledImage | None:
    if not sample.mask_path:
        return None
    leaf = ndimage.binary_fill_holes(np.asarray(PIL.Image.open(sample.mask_path).convert("L")) > 0)
    # These masks are automatic; a ragged one has lost a shaded part of the leaf.
    if not leaf.any() or (ndimage.grey_closing(leaf, 21) & ~leaf).sum() > 0.025 * leaf.sum():
        return None
    pixels = decode_image(sample.path).pixels
    codes = _label_by_colour(pixels, sample.labels[0])
    if not is_healthy(sample.labels[0]):
        codes[~ndimage.minimum_filter(leaf, 5)] = ANY_LEAF
    return LabelledImage(pixels, np.where(leaf, codes, MASK_BACKGROUND))


def _label_from_boxes(sample: Sample) -> LabelledImage | None:
    """Label the centre of each box as leaf, and non-green pixels far from any as background."""
    if not sample.boxes or len(set(sample.labels)) > 1:
        return None
    pixels = decode_image(sample.path).pixels
    y, x = np.ogrid[: len(pixels), : pixels.shape[1]]
    distance = np.full(pixels.shape[:2], np.inf)
    for x0, y0, x1, y1 in sample.boxes.xyxy:
        radius = np.hypot((2 * x - x0 - x1) / (x1 - x0 + 1), (2 * y - y0 - y1) / (y1 - y0 + 1))
        distance = np.minimum(distance, radius)
    red, green, blue = pixels.astype(np.int16).transpose(2, 0, 1)
    is_green = ndimage.maximum_filter((green > 0.95 * red) & (green > blue + 6), 5)
    regions = [distance < 0.5, (distance > 1.3) & ~is_green]
    if regions[0].sum() < 400 * len(sample.boxes):
        return None
    labels = [_label_by_colour(pixels, sample.labels[0]), np.array(MASK_BACKGROUND)]
    # The labelled centre is about a quarter of a leaf.
    return LabelledImage(pixels, np.select(regions, labels, UNKNOWN), len(sample.boxes) / 4)


def _label_by_colour(pixels: Array, label: str) -> Array:
    """Apply a colour rule: on a necrotic leaf, clear brown is lesion and clear green is healthy."""
    if is_healthy(label) or not _NECROTIC_LABEL.search(label.partition("/")[2]):
        return np.full(pixels.shape[:2], MASK_LEAF if is_healthy(label) else ANY_LEAF)
    smoothed = PIL.Image.fromarray(ndimage.uniform_filter(pixels, (3, 3, 1)))
    hue, saturation, value = np.asarray(smoothed.convert("HSV"), np.float32).transpose(2, 0, 1)
    hue *= 360 / 255
    is_brown = ((hue < 46) | (hue > 335)) & (saturation > 40) & (value > 40)
    is_green = (hue > 72) & (hue < 160) & (saturation > 45) & (value > 50)
    return np.select([is_brown, is_green], [MASK_LESION, MASK_LEAF], ANY_LEAF)
