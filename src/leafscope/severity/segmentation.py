"""Two-pass segmentation: a coarse pass locates the leaves, then each is segmented at one scale."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from leafscope.core.errors import ImageError
from leafscope.core.types import Array
from leafscope.imaging import geometry
from leafscope.severity import regions
from leafscope.severity.checks import SegmentationChecker
from leafscope.severity.instances import fill_from_nearest, get_reading_order, label_instances
from leafscope.severity.regions import RegionReader, compute_cell_area, resample_map
from leafscope.severity.results import LeafSegmentation
from leafscope.severity.segmenter import Segmenter

COARSE_PIXELS = 120_000
MIN_COARSE_WIDTH = 8  # median of leaf area over length, in cells; less needs a finer coarse pass
MIN_LESION_PIXELS = 8  # in a leaf's view
MAX_LEAVES = 300
MIN_BOX_IOU = 0.6  # between a detector's box and the leaf that is measured for it


@dataclass(frozen=True, eq=False)
class CoarseSegmentation:
    """An instance map that spans `window`; leaf k has the ID k + 1 and the box `boxes[k]`."""

    window: Array
    instances: Array
    boxes: Array


@dataclass(frozen=True, eq=False)
class SegmentationPipeline:
    """Segments and scores leaves, each resized to an area of `leaf_pixels`."""

    segmenter: Segmenter
    checker: SegmentationChecker
    leaf_pixels: int

    def segment_leaves(self, reader: RegionReader) -> list[LeafSegmentation]:
        """Segment every leaf, in reading order; raise ImageError if there are too many."""
        coarse = self._locate_leaves(reader, reader.frame)
        if len(coarse.boxes) > MAX_LEAVES:
            raise ImageError(f"found {len(coarse.boxes)} leaves, over the limit of {MAX_LEAVES}")
        order = get_reading_order(coarse.boxes)
        return list(filter(None, (self._segment_leaf(reader, coarse, index) for index in order)))

    def segment_box(self, reader: RegionReader, box: Array) -> LeafSegmentation | None:
        """Segment the leaf that fills a detector's `box`, if there is one."""
        coarse = self._locate_leaves(reader, reader.pad_box(reader.pad_box(box)))
        ious = geometry.compute_iou(box[None], coarse.boxes)[0]
        if ious.max(initial=0) < MIN_BOX_IOU:
            return None
        return self._segment_leaf(reader, coarse, int(ious.argmax()))

    def _locate_leaves(self, reader: RegionReader, window: Array) -> CoarseSegmentation:
        for pixel_count in (COARSE_PIXELS, regions.MAX_VIEW_PIXELS):
            leaf, _, edge = self.segmenter.segment_coarsely(reader.read_view(window, pixel_count))
            ids = label_instances(leaf, edge)
            xyxy = geometry.compute_instance_boxes(ids, np.array([0, 0, *ids.shape[::-1]]))
            widths = np.bincount(ids.ravel())[1:] / np.hypot(*(xyxy[:, 2:] - xyxy[:, :2]).T)
            is_resolved = len(widths) and np.median(widths) > MIN_COARSE_WIDTH
            # With cells this small, the photo has little more resolution to offer.
            if is_resolved or compute_cell_area(ids, window) < 8:
                break
        return CoarseSegmentation(window, ids, geometry.compute_instance_boxes(ids, window))

    def _segment_leaf(
        self, reader: RegionReader, coarse: CoarseSegmentation, index: int
    ) -> LeafSegmentation | None:
        leaf_id, window = index + 1, reader.pad_box(coarse.boxes[index])
        cell_area = compute_cell_area(coarse.instances, coarse.window)
        coarse_area = (coarse.instances == leaf_id).sum() * cell_area
        pixels = reader.read_view(window, self.leaf_pixels, coarse_area)
        logits = self.segmenter.segment_image(pixels)
        instances = resample_map(coarse.instances, coarse.window, window, logits.shape[:0:-1])
        coarse_mask, leaf = instances == leaf_id, logits[0] > 0
        if (instances != coarse_mask * leaf_id).any():  # another leaf is in the window
            leaf &= fill_from_nearest(instances) == leaf_id
        components, _ = ndimage.label(leaf)
        leaf &= np.isin(components, np.unique(components[coarse_mask]))
        if not leaf.any():
            return None
        lesion_ids, _ = ndimage.label(leaf & (logits[1] > 0), np.ones((3, 3)))
        sizes = np.bincount(lesion_ids.ravel())
        sizes[0] = 0
        is_kept, pixel_area = sizes >= MIN_LESION_PIXELS, compute_cell_area(leaf, window)
        lesion, areas = is_kept[lesion_ids], np.sort(sizes[is_kept])[::-1] * pixel_area
        scores = self.checker.compute_scores(pixels, logits, leaf, lesion, reader.is_rgb)
        scores["too_small"] = float(leaf.sum() * pixel_area)
        codes = leaf.astype(np.uint8) + lesion
        return LeafSegmentation(window, codes, tuple(areas.tolist()), scores)
