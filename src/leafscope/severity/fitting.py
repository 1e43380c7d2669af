"""Fitting a severity model to a few masks, with cross-validation."""

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from leafscope.core.errors import DatasetError, ImageError
from leafscope.core.progress import ProgressCallback
from leafscope.core.types import Array
from leafscope.datasets.masks import check_border_codes, count_border_codes, read_mask
from leafscope.imaging.camera import Camera
from leafscope.inference.capture_set import CaptureSet
from leafscope.inference.quality import fit_quality_check
from leafscope.metrics.agreement import MaskOverlap, compute_concordance, compute_pooled_iou
from leafscope.severity.checks import CheckScores
from leafscope.severity.correction import PixelSamples, fit_cross_validated, sample_pixels
from leafscope.severity.manifest import CORRECTION_FILE, SeverityFitMetrics, SeveritySpec
from leafscope.severity.model import SeverityModel
from leafscope.severity.regions import INITIAL_DECODE_PIXELS, RegionReader, read_capture
from leafscope.severity.results import merge_masks
from leafscope.severity.segmentation import SegmentationPipeline
from leafscope.severity.segmenter import UnetSegmenter

TOTAL_SAMPLED_PIXELS = 50_000
MIN_SAMPLED_PIXELS = 500  # per photo
MIN_CONFIRMED_IOU = 0.9  # the leaf IoU from which a mask confirms a segmentation
MAX_CONFIRMED_ERROR = 0.01  # between reference and measured severity, as a fraction of the leaf
# The masks define what a leaf and a symptom look like, even if these checks disagree.
_RELAXABLE_CHECKS = ("too_small", "not_a_leaf", "symptoms_not_outlined")

_Comparison = tuple[MaskOverlap, list[CheckScores]]


class _MaskExample(NamedTuple):
    photo_index: int
    pixels: PixelSamples
    base_overlap: MaskOverlap
    border_counts: Array


def fit_masks(
    masks: Mapping[Path, Path],
    base: SeverityModel,
    name: str,
    camera: Camera | None,
    progress: ProgressCallback,
) -> tuple[SeveritySpec, dict[str, bytes], Sequence[tuple[str, str]]]:
    """Fit `base` to `masks`, which maps photo paths to mask paths.

    Returns:
        The fitted model's manifest and files, and the name and cause of each skipped photo.
    """
    captures = CaptureSet(masks, camera, INITIAL_DECODE_PIXELS, progress)
    pixel_count = max(MIN_SAMPLED_PIXELS, TOTAL_SAMPLED_PIXELS // len(masks))

    def open_photo(index: int) -> tuple[RegionReader, Array]:
        path = Path(captures.get_name(index))
        reader = RegionReader(partial(read_capture, captures.reader, path))
        return reader, read_mask(masks[path], reader.size)

    def read_example(index: int, pipeline: SegmentationPipeline) -> _MaskExample | None:
        try:
            reader, codes = open_photo(index)
            overlap, _ = _compare_with_mask(reader, codes, pipeline)
        except ImageError as error:
            captures.errors[index] = str(error)
            return None
        unet = cast(UnetSegmenter, pipeline.segmenter).session
        pixels = sample_pixels(reader, codes, unet, pipeline.leaf_pixels, pixel_count)
        return _MaskExample(index, pixels, overlap, count_border_codes(codes))

    results = base.workers.map_items(range(len(captures.photos)), read_example)
    examples = list(filter(None, progress(results, len(captures.photos), "Reading the masks")))
    captures.require_min_photos(len(examples))
    # Sorted by severity, so that every fold spans the range.
    examples.sort(key=lambda example: example.base_overlap.severities[0])
    photo_indices, pixels, base_overlaps, border_counts = zip(*examples, strict=True)
    check_border_codes(np.sum(border_counts, axis=0))
    if not base_overlaps[-1].severities[0]:
        raise DatasetError("no mask has a lesion, so there is nothing to fit")
    correction, held_out_corrections = fit_cross_validated(pixels)

    def validate_example(index: int, pipeline: SegmentationPipeline) -> _Comparison:
        unet = cast(UnetSegmenter, pipeline.segmenter).session
        pipeline = replace(pipeline, segmenter=UnetSegmenter(unet, held_out_corrections[index]))
        return _compare_with_mask(*open_photo(photo_indices[index]), pipeline)

    validations = base.workers.map_items(range(len(examples)), validate_example)
    overlaps, scores = zip(*progress(validations, len(examples), "Cross-validating"), strict=True)
    spec = SeveritySpec(
        name=name,
        leaf_pixels=base.spec.leaf_pixels,
        limits=relax_thresholds(base.spec.limits, [leaf for photo in scores for leaf in photo]),
        reader=captures.reader.drop_references(),
        fit=SeverityFitMetrics(
            masks=len(examples),
            concordance=_compute_concordance(overlaps),
            lesion_iou=compute_pooled_iou([overlap.lesion for overlap in overlaps]),
            concordance_before=_compute_concordance(base_overlaps),
            lesion_iou_before=compute_pooled_iou([overlap.lesion for overlap in base_overlaps]),
        ),
    )
    np.save(buffer := io.BytesIO(), correction)
    files = base.files | {CORRECTION_FILE: buffer.getvalue()}
    return spec, files | fit_quality_check(captures.photos, captures.reader), captures.failures


def _compare_with_mask(
    reader: RegionReader, codes: Array, pipeline: SegmentationPipeline
) -> _Comparison:
    """Return the overlap with the mask `codes`, and the scores of the large leaves it confirms."""
    leaves = pipeline.segment_leaves(reader)
    overlap = MaskOverlap.from_masks(codes, merge_masks(leaves, reader.size, codes.shape[::-1]))
    confirmed = leaves if compute_pooled_iou([overlap.leaf]) >= MIN_CONFIRMED_IOU else []
    min_area = max((leaf.area for leaf in confirmed), default=0) / 4
    scores = [leaf.scores for leaf in confirmed if leaf.area > min_area]
    if overlap.severity_error > MAX_CONFIRMED_ERROR:
        # The mask agrees with the diagnosis, so these leaves must not relax that check.
        scores = [each | {"contradicts_diagnosis": 1.0} for each in scores]
    return overlap, scores


def relax_thresholds(thresholds: CheckScores, confirmed: Sequence[CheckScores]) -> CheckScores:
    """Lower `thresholds` until leaves with the `confirmed` scores pass with a 20% margin."""
    relaxed = dict(thresholds)
    for reason in filter(_RELAXABLE_CHECKS.__contains__, thresholds):
        relaxed[reason] = min([thresholds[reason], *(0.8 * scores[reason] for scores in confirmed)])
    lowest = min((scores["contradicts_diagnosis"] for scores in confirmed), default=1)
    return relaxed | {"contradicts_diagnosis": 0.8 * lowest if lowest < 1 else 1.0}


def _compute_concordance(overlaps: Sequence[MaskOverlap]) -> float | None:
    concordance = compute_concordance(np.array([overlap.severities for overlap in overlaps]))
    return None if math.isnan(concordance) else concordance
