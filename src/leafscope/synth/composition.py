"""`synth compose`: field scenes with boxes and masks, made from lab or generated leaves."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from pycocotools import mask as coco_masks

from leafscope.core.errors import DatasetError, UsageError
from leafscope.core.files import write_text
from leafscope.core.progress import ProgressCallback, ignore_progress
from leafscope.core.types import Array, Sample
from leafscope.datasets.origins import SyntheticOrigins
from leafscope.imaging.decoder import decode_image
from leafscope.imaging.discovery import find_photos
from leafscope.imaging.geometry import resize_pixels
from leafscope.imaging.metadata.provenance import save_synthetic
from leafscope.imaging.segmentation.colour_mask import extract_leaf_rgba, segment_leaf_by_colour
from leafscope.inference.workers import map_in_threads
from leafscope.knowledge.labels import NO_LEAF, get_crop
from leafscope.synth.output import ANNOTATIONS_FILE, reserve_dataset_directory, write_dataset
from leafscope.synth.scenes import ComposedScene, compose_scene
from leafscope.training.augmentation import load_view, rotate_and_flip
from leafscope.training.sources import check_origins, read_source, remove_held_out_photos

SAME_CROP_PROBABILITY = 0.8  # that the background shows the leaves' crop, if such a photo exists
RANDOM_LABEL_PROBABILITY = 0.15  # that a leaf's label is drawn from all labels of the scene's crop
MAX_SEGMENTATION_ATTEMPTS = 30
DESCRIPTION = (
    "Synthetic scenes from leafscope synth compose, for training only. Masks are model-labelled. "
    "Only pasted leaves are annotated: do not take the rest of a picture for background."
)


def compose(
    leaves: str | Path | Sequence[str | Path],
    *,
    backgrounds: str | Path,
    out: str | Path,
    masks: str | Path | None = None,
    count: int = 1000,
    seed: int = 0,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
    log: Callable[[str], None] = print,
) -> dict[str, int]:
    """Paste leaves on field photos, and write the scenes as a COCO data set.

    Only the training splits are used.

    Args:
        leaves: One or more data sets of single leaves, from the lab or generated.
        backgrounds: A data set of field photos.
        out: The directory to write.
        masks: A directory of leaf masks with the photos' names, black outside the leaf. A leaf
            without a mask is segmented by colour.
        count: Number of scenes.
        seed: Seed of the scenes and of an automatic split.
        overwrite: Replace synthetic images in `out`.
        progress: Wraps long iterations, to report their progress.
        log: Receives messages.

    Returns:
        The number of pasted leaves of each label.

    Raises:
        UsageError: `count` or `seed` is out of range.
        DatasetError: A data set is unsuitable, no leaf of a class can be segmented, or `out`
            cannot be replaced.
    """
    if count < 1 or seed < 0:
        raise UsageError(f"count ({count}) must be at least 1, and seed ({seed}) at least 0")
    with reserve_dataset_directory(out := Path(out), overwrite):
        paths = [Path(leaves)] if isinstance(leaves, str | Path) else [*map(Path, leaves)]
        field = read_source(backgrounds, "field", seed, log)
        sources = [read_source(path, "lab", seed, log) for path in paths]
        field, *sources = remove_held_out_photos([field, *sources], log)
        origins = [check_origins(path, [field, *sources]) for path in paths]
        pool = LeafPool([sample for source in sources for sample in source.train], masks, origins)
        if masks:
            log(f"{len(pool.masks)} leaves have a mask in {masks}; the rest are cut out by colour.")
        return write_scenes(pool, field.train, out, count, progress, seed, overwrite)


class LeafPool:
    """Photos of single leaves, by label.

    Attributes:
        masks: The path of the mask of each photo that has one.
        origins: The real photos behind any generated leaves.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        mask_directory: str | Path | None,
        origins: Sequence[SyntheticOrigins] = (),
    ) -> None:
        self.samples = [sample for sample in samples if sample.label not in (None, NO_LEAF)]
        if not self.samples:
            raise DatasetError("leaves must be photos of one leaf each, with a label and no box")
        self._samples_by_label: defaultdict[str, list[Sample]] = defaultdict(list)
        for sample in self.samples:
            self._samples_by_label[sample.labels[0]].append(sample)
        self.labels, self.origins = sorted(self._samples_by_label), origins
        self.masks = _match_masks(self.samples, Path(mask_directory)) if mask_directory else {}

    def sample_leaf(self, label: str, rng: np.random.Generator) -> PIL.Image.Image:
        """Return a random leaf of `label` as an RGBA image."""
        samples = self._samples_by_label[label]
        for index in rng.integers(len(samples), size=MAX_SEGMENTATION_ATTEMPTS):
            pixels, path = load_view(samples[index]).pixels, self.masks.get(samples[index].path)
            mask = _read_mask(path, pixels) if path else segment_leaf_by_colour(pixels)
            if mask is not None:
                return extract_leaf_rgba(pixels, mask)
        raise DatasetError(f"no leaf of {label} can be segmented; give masks with --masks")


def write_scenes(
    pool: LeafPool,
    backgrounds: Sequence[Sample],
    out: Path,
    count: int,
    progress: ProgressCallback,
    seed: int = 0,
    overwrite: bool = False,
) -> dict[str, int]:
    """Write `count` scenes, whose main label cycles through the pool's; return the leaf counts."""
    if not (backgrounds := [sample for sample in backgrounds if not sample.synthetic]):
        raise DatasetError("backgrounds must be real photos")
    backgrounds_by_crop = defaultdict(list)
    for sample in backgrounds:
        for crop in {*map(get_crop, sample.labels)}:
            backgrounds_by_crop[crop].append(sample)
    category_ids = {label: index for index, label in enumerate(pool.labels, start=1)}

    def write_scene(index: int) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        rng = np.random.default_rng([seed, index])
        crop = get_crop(main_label := pool.labels[index % len(pool.labels)])
        crop_labels = [label for label in pool.labels if get_crop(label) == crop]
        uses_same_crop = rng.random() < SAME_CROP_PROBABILITY and crop in backgrounds_by_crop
        candidates = backgrounds_by_crop[crop] if uses_same_crop else backgrounds
        view = load_view(candidates[rng.integers(len(candidates))])

        def sample_leaf() -> tuple[PIL.Image.Image, str]:
            is_random = rng.random() < RANDOM_LABEL_PROBABILITY
            label = str(rng.choice(crop_labels)) if is_random else main_label
            return pool.sample_leaf(label, rng), label

        scene = compose_scene(rotate_and_flip(view, rng.random() < 0.5, 0), sample_leaf, rng)
        path = save_synthetic(scene.pixels, staging / "images", index, is_composite=True)
        height, width = scene.instance_map.shape
        image = {"id": index, "file_name": f"images/{path.name}", "width": width, "height": height}
        return image | {"not_exhaustive": True}, [*_create_annotations(scene, index, category_ids)]

    real_samples = [sample for sample in (*backgrounds, *pool.samples) if not sample.synthetic]
    origins = SyntheticOrigins.from_samples(real_samples, *pool.origins)
    with write_dataset(out, origins, overwrite) as staging:
        scenes = list(progress(map_in_threads(write_scene, range(count)), count, "Composing"))
        leaves = [leaf for _, annotations in scenes for leaf in annotations]
        document = {
            "info": {"description": DESCRIPTION},
            "images": [image for image, _ in scenes],
            "annotations": [leaf | {"id": index} for index, leaf in enumerate(leaves, start=1)],
            "categories": [{"id": index, "name": label} for label, index in category_ids.items()],
        }
        write_text(staging / ANNOTATIONS_FILE, json.dumps(document))
    counts = Counter(leaf["category_id"] for leaf in leaves)
    return {label: counts[index] for label, index in category_ids.items()}


def _create_annotations(
    scene: ComposedScene, image_id: int, category_ids: dict[str, int]
) -> Iterator[dict[str, Any]]:
    for index, (x0, y0, x1, y1) in enumerate(scene.boxes.xyxy.tolist()):
        rle = coco_masks.encode(np.asfortranarray(scene.instance_map == index + 1, np.uint8))
        yield {
            "image_id": image_id,
            "category_id": category_ids[scene.boxes.labels[index]],
            "bbox": [x0, y0, x1 - x0, y1 - y0],
            "area": int(coco_masks.area(rle)),
            "segmentation": {"size": rle["size"], "counts": rle["counts"].decode()},
            "iscrowd": 0,
        }


def _match_masks(samples: Sequence[Sample], directory: Path) -> dict[Path, Path]:
    """Map photos to masks by the longest path suffix, of up to three parts, unique among both."""
    if not directory.is_dir():
        raise DatasetError(f"{directory} is not a directory of masks")

    def list_suffixes(path: Path) -> list[tuple[str, ...]]:
        parts = tuple(name.casefold() for name in (*path.parent.parts[-2:], path.stem))
        return [parts[-1:], parts[-2:], parts]

    photo_counts = Counter(suffix for sample in samples for suffix in list_suffixes(sample.path))
    masks = defaultdict(list)
    for path in find_photos(directory):
        for suffix in list_suffixes(path):
            masks[suffix].append(path)
    return {
        sample.path: masks[suffix][0]
        for sample in samples
        for suffix in list_suffixes(sample.path)
        if photo_counts[suffix] == len(masks[suffix]) == 1
    }


def _read_mask(path: Path, pixels: Array) -> Array | None:
    values = decode_image(path).pixels.max(axis=2)
    # A relative threshold accepts masks of 0 and 1, and ignores JPEG artefacts.
    mask = values > values.max() / 3
    return resize_pixels(mask.astype(np.uint8) * 255, pixels.shape[1::-1]) if mask.any() else None
