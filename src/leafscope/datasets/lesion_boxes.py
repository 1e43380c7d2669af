"""Conversion of lesion masks to a data set of boxes around the infected areas."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from scipy import ndimage

from leafscope.core.errors import DatasetError, ImageError
from leafscope.core.types import MASK_LESION, ONLY_LABEL, Array, Boxes, Sample, Size
from leafscope.datasets.dataset import Dataset
from leafscope.datasets.masks import check_border_codes, count_border_codes, pair_masks, read_mask
from leafscope.datasets.notes import UNREADABLE_PHOTO_NOTE
from leafscope.imaging import geometry
from leafscope.imaging.decoder import read_header

# Both are fractions of the square root of the photo's area.
MAX_GAP_FRACTION = 0.02  # lesions closer than this share a box
MIN_SIDE_FRACTION = 0.01  # a box with a shorter side is dropped
_LABELS = (ONLY_LABEL["areas"],)


def compute_lesion_boxes(codes: Array, size: Size) -> Boxes:
    """Return a box for each group of nearby lesions in `codes`, in pixels of a photo of `size`."""
    lesion = codes == MASK_LESION
    dilated = ndimage.maximum_filter(lesion, max(1, round(MAX_GAP_FRACTION * codes.size**0.5)))
    instances, _ = ndimage.label(dilated, np.ones((3, 3)))
    xyxy = geometry.compute_instance_boxes(instances * lesion, geometry.create_frame_box(size)[0])
    xyxy = xyxy[(xyxy[:, 2:] - xyxy[:, :2]).min(axis=1) >= MIN_SIDE_FRACTION * np.prod(size) ** 0.5]
    return Boxes(xyxy, _LABELS * len(xyxy))


def read_lesion_boxes(root: Path) -> Dataset:
    """Read photos with masks as a data set whose samples have lesion boxes and a `mask_path`."""
    pairs, directory = pair_masks(root)
    name, notes = directory.root.name, directory.notes

    def read_sample(photo: Path, mask: Path) -> tuple[Sample, Array] | str:
        try:
            size, _ = read_header(photo, colour_only=True)
            codes = read_mask(mask, size)
        except ImageError as error:
            return str(error)
        sample = Sample(photo, size, compute_lesion_boxes(codes, size), source=name, mask_path=mask)
        return sample, count_border_codes(codes)

    samples: dict[str, list[Sample]] = {}
    border_counts = np.zeros(3, int)
    with ThreadPoolExecutor() as pool:
        for split, masks in pairs.items():
            results = pool.map(read_sample, masks, masks.values())
            for photo, result in zip(masks, results, strict=True):
                if isinstance(result, str):
                    notes.add_case(UNREADABLE_PHOTO_NOTE, photo, result)
                else:
                    samples.setdefault(split, []).append(result[0])
                    border_counts += result[1]
    messages = notes.format_notes()
    if not samples:
        raise DatasetError(" ".join([f"{root} has no usable photo with a mask.", *messages]))
    check_border_codes(border_counts)
    splits = {split: tuple(each) for split, each in samples.items()}
    return Dataset(name, "masks", splits, _LABELS, messages, directory.root, notes.get_cases())
