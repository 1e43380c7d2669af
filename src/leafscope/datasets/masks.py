"""Data sets of photos with leaf and lesion masks, in the formats that annotation tools write."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageOps
from scipy import ndimage

from leafscope.core.errors import DatasetError, ImageError
from leafscope.core.types import MASK_BACKGROUND, MASK_LEAF, MASK_LESION, Array, Size
from leafscope.datasets.dataset import UNSPLIT, parse_split_name
from leafscope.datasets.directory import (
    DatasetDirectory,
    PathKey,
    build_pairing_key,
    normalise_name,
)
from leafscope.imaging.formats import pillow_reader
from leafscope.imaging.geometry import compute_reduction_factor

MASK_FORMATS = (
    "a mask has 0 for background, 1 for leaf and 2 for lesion; or grey 0, 128 and 255; "
    "or a green leaf with lesions in another colour, on black or white"
)
_MASK_DIRECTORY = re.compile(r"masks?|labels?|annotations?|gt|ground.?truth|segmentation(s|class)?")
_MASK_SUFFIX = re.compile(r"[ _.-](mask|label|gt|seg)$")
_VOC_PALETTE = [0, 0, 0, 128, 0, 0, 0, 128, 0]  # LabelMe's default; its colours are arbitrary
_MIN_REDUCED_PIXELS = 4_000_000  # a larger mask is downsampled, but not below this size


@dataclass(frozen=True)
class MaskPairs:
    """One split of a data set: `masks` maps photo to mask paths, and `notes` list skipped files."""

    name: str
    split: str
    masks: dict[Path, Path]
    notes: tuple[str, ...]


def read_mask_pairs(root: Path, split: str | None, default_split: str) -> MaskPairs:
    """Return the pairs of `split`; if it is None, all of an unsplit data set or `default_split`."""
    splits, directory = pair_masks(root)
    split = split or (UNSPLIT if [*splits] == [UNSPLIT] else default_split)
    if (name := parse_split_name(split) or split.lower()) not in splits:
        raise DatasetError(f"{root} has no {split!r} split, only: {', '.join(splits)}")
    return MaskPairs(root.resolve().name, name, splits[name], directory.notes.format_notes())


def pair_masks(root: Path) -> tuple[dict[str, dict[Path, Path]], DatasetDirectory]:
    """Return each split's mask paths by photo, and the directory with notes on skipped files."""
    if not root.is_dir():
        raise DatasetError(f"{root} is not a directory")
    directory = DatasetDirectory(root.absolute())
    photos: defaultdict[PathKey, list[Path]] = defaultdict(list)
    masks: defaultdict[PathKey, list[Path]] = defaultdict(list)
    for path in directory.photos:
        *parents, stem = map(normalise_name, (*directory.get_parent_names(path), path.stem))
        photo_parents = [name for name in parents if not _MASK_DIRECTORY.fullmatch(name)]
        photo_stem = _MASK_SUFFIX.sub("", stem)
        key = build_pairing_key(Path(*photo_parents, f"{photo_stem}.png"))
        (photos if (photo_parents, photo_stem) == (parents, stem) else masks)[key].append(path)
    splits: defaultdict[str, dict[Path, Path]] = defaultdict(dict)
    for key in sorted(photos.keys() | masks.keys()):
        path = (photos[key] or masks[key])[0]
        if len(photos[key]) == len(masks[key]) == 1:
            splits[directory.get_split(path) or UNSPLIT][path] = masks[key][0]
        elif photos[key] and masks[key]:
            directory.notes.add_case("Skipped, as several photos or masks share the name", path)
        else:
            problem = "Photos with no mask" if photos[key] else "Masks with no photo"
            directory.notes.add_case(problem, path)
    if not splits:
        raise DatasetError(
            f"{root} has no photo with a mask; put images/NAME.jpg beside masks/NAME.png, "
            "or NAME.jpg beside NAME_mask.png"
        )
    return dict(splits), directory


def read_mask(path: Path, photo_size: Size) -> Array:
    """Return the mask codes (height, width), upright; a very large mask is downsampled.

    Raises:
        ImageError: The file is unreadable, has another aspect ratio than `photo_size`, or is in
            none of `MASK_FORMATS`.
    """
    try:
        with pillow_reader.open_image(path) as image:
            size = pillow_reader.get_upright_size(image)
            if abs(size[0] / size[1] * photo_size[1] / photo_size[0] - 1) > 0.02:
                raise ImageError(
                    f"{size[0]} x {size[1]} pixels, but the upright photo is "
                    f"{photo_size[0]} x {photo_size[1]}"
                )
            factor = compute_reduction_factor(size, _MIN_REDUCED_PIXELS)
            size = size[0] // factor, size[1] // factor
            upright = PIL.ImageOps.exif_transpose(image)
            return _decode_mask(upright.resize(size, PIL.Image.Resampling.NEAREST))
    except ImageError as error:
        raise ImageError(f"its mask {path.name}: {error}") from error


def _decode_mask(image: PIL.Image.Image) -> Array:
    values = np.asarray(image)
    if values.ndim == 2 and image.mode != "P":
        return _decode_grey_levels(values.astype(np.int32) * (255 if image.mode == "1" else 1))
    colours = np.asarray(image.convert("RGBA"), np.int16)
    colours = colours[..., :3] * (colours[..., 3:] > 0)
    red, green, blue = colours.transpose(2, 0, 1)
    has_colour = np.ptp(colours, axis=2) > 48
    is_green = has_colour & (green > red + 24) & (green > blue + 24)
    if image.mode == "P" and values.max() <= MASK_LESION:
        # Editors reorder palettes, so meaningful colours take precedence over palette indices.
        is_voc = (image.getpalette() or [])[:9] == _VOC_PALETTE
        if is_voc or not is_green.any():
            return values
    if not has_colour.any():
        return _decode_grey_levels(green)
    _, counts = np.unique((colours[::3, ::3] // 16) @ [256, 16, 1], return_counts=True)
    if np.sort(counts)[-8:].sum() < 0.9 * counts.sum():
        raise ImageError(f"it has continuous shades like a photo; {MASK_FORMATS}")
    if not is_green.any():
        raise ImageError(f"it has no green for the leaf; {MASK_FORMATS}")
    # The filter removes anti-aliased brush edges, but not regions painted in another grey.
    greys = [ndimage.minimum_filter(~has_colour & (green // 86 == k), 5).any() for k in range(3)]
    if sum(greys) > 1:
        raise ImageError(f"several of black, grey and white could be background; {MASK_FORMATS}")
    codes = np.select([is_green, has_colour], [MASK_LEAF, MASK_LESION], MASK_BACKGROUND)
    return codes.astype(np.uint8)


def _decode_grey_levels(values: Array) -> Array:
    levels = set(np.unique(values).tolist())
    if levels <= {MASK_BACKGROUND, MASK_LEAF, MASK_LESION}:
        return values.astype(np.uint8)
    if levels <= {0, 127, 128, 255} and levels & {127, 128}:
        return np.asarray((values + 1) // 128, np.uint8)
    level_text = ", ".join(map(str, sorted(levels)[:8])) + (" and more" if len(levels) > 8 else "")
    raise ImageError(f"its values {level_text} do not tell leaf from lesion; {MASK_FORMATS}")


def count_border_codes(codes: Array) -> Array:
    """Return the number of pixels (3,) with each mask code, among those next to the background."""
    return np.bincount(codes[ndimage.maximum_filter(codes == MASK_BACKGROUND, 3)], minlength=3)


def check_border_codes(border_counts: Array) -> None:
    """Raise DatasetError if a data set's summed `count_border_codes` suggest swapped codes.

    One leaf may be necrotic along its whole border, but most of a data set's border is healthy.
    """
    if border_counts[MASK_LESION] > 3 * border_counts[MASK_LEAF]:
        raise DatasetError(f"leaf and lesion seem to be swapped in these masks; {MASK_FORMATS}")
