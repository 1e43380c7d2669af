"""The severity model, which every interface calls to turn a photo into a `Severity`."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from leafscope.core.errors import ImageError
from leafscope.core.types import Image
from leafscope.imaging.bands.composites import read_preview
from leafscope.imaging.camera import Camera
from leafscope.imaging.sources import get_source_name
from leafscope.imaging.types import ImageSource
from leafscope.inference import model_directory
from leafscope.inference.bundle import load_encoder_bundle
from leafscope.inference.findings import Leaf, LeafSeverity
from leafscope.inference.model_directory import ENCODER_FILE, PRESENCE_HEAD_FILE, TISSUE_HEAD_FILE
from leafscope.inference.quality import QUALITY_ISSUES, QualityChecker
from leafscope.inference.session import OnnxSession
from leafscope.inference.streaming import collect_results
from leafscope.inference.workers import WorkerPool
from leafscope.severity.checks import SegmentationChecker, find_failed_check
from leafscope.severity.consistency import score_consistency
from leafscope.severity.lighting import find_lighting_issue
from leafscope.severity.manifest import CORRECTION_FILE, SEGMENTER_FILE, SeveritySpec
from leafscope.severity.regions import RegionReader, read_capture
from leafscope.severity.results import MeasuredLeaf, Severity
from leafscope.severity.scale import create_pixel_area_reader
from leafscope.severity.segmentation import SegmentationPipeline
from leafscope.severity.segmenter import UnetSegmenter

DEFAULT_MODEL = "severity"
# An object that scores below this fraction of the `not_a_leaf` threshold, such as a ruler or a
# label, is omitted instead of being listed as a withheld leaf.
MIN_LISTED_FRACTION = 0.125
# The shipped model takes these from the encoder bundle. A fitted model stores its own copies.
_BUNDLE_FILES = (ENCODER_FILE, PRESENCE_HEAD_FILE, TISSUE_HEAD_FILE)


class SeverityModel:
    """A loaded severity model. It is thread-safe; create one with `leafscope.severity.load`.

    Attributes:
        spec: The manifest.
        files: The content of the model's files, by file name.
        workers: The pool that supplies the `SegmentationPipeline` for `measure_boxes`.
    """

    def __init__(self, spec: SeveritySpec, files: Mapping[str, bytes]) -> None:
        shared = {} if spec.fit else {n: load_encoder_bundle().files[n] for n in _BUNDLE_FILES}
        self.spec, self.files = spec, {**shared, **files}
        self._quality_checker = QualityChecker(files, np.inf if spec.fit else 0)
        self.workers = WorkerPool(partial(_create_pipeline, self.files, spec.leaf_pixels))

    def measure(
        self,
        photos: ImageSource | Iterable[ImageSource],
        *,
        dpi: float | str | None = None,
        pixels_per_mm: float | None = None,
        camera: Camera | None = None,
    ) -> Severity | list[Severity]:
        """Measure one photo or several; `leafscope.severity.measure` documents the arguments."""
        results = self.stream(photos, dpi=dpi, pixels_per_mm=pixels_per_mm, camera=camera)
        return collect_results(photos, results)

    def stream(
        self,
        photos: ImageSource | Iterable[ImageSource],
        *,
        dpi: float | str | None = None,
        pixels_per_mm: float | None = None,
        camera: Camera | None = None,
    ) -> Iterator[Severity]:
        """Measure any number of photos lazily, in input order and in bounded memory.

        The arguments are those of `measure`. An unreadable photo has the status `error`.
        """
        read_pixel_area = create_pixel_area_reader(dpi, pixels_per_mm)
        resolved_camera = self.resolve_camera(camera)

        def measure_photo(source: ImageSource, pipeline: SegmentationPipeline) -> Severity:
            result = Severity(source=get_source_name(source), model=self.spec.name)
            read_image = self._create_image_reader(resolved_camera, source)
            try:
                reader, pixel_area = RegionReader(read_image), read_pixel_area(source)
                leaves = self._measure_leaves(reader, pipeline, pixel_area)
            except ImageError as error:
                return replace(result, error=str(error))
            (width, height), preview = reader.size, partial(read_preview, read_image)
            result = replace(result, width=width, height=height, read_preview=preview)
            return replace(result, leaves=leaves, mm2_per_pixel=pixel_area)

        return self.workers.map_items(resolved_camera.expand(photos), measure_photo)

    def measure_boxes(
        self,
        photo: ImageSource,
        leaves: Sequence[Leaf],
        pipeline: SegmentationPipeline,
        camera: Camera | None,
    ) -> list[LeafSeverity]:
        """Measure the severity of each of a diagnosis's `leaves`, within its box.

        `pipeline` comes from `workers`. Raises ImageError if `photo` cannot be read.
        """
        reader = RegionReader(self._create_image_reader(self.resolve_camera(camera), photo))
        return [self._measure_box(reader, pipeline, leaf) for leaf in leaves]

    def resolve_camera(self, overrides: Camera | None) -> Camera:
        """Return the camera settings stored in a fitted model, if any, with `overrides` applied."""
        overrides = overrides or Camera()
        return self.spec.reader.camera.apply_overrides(overrides) if self.spec.reader else overrides

    def _create_image_reader(self, camera: Camera, source: ImageSource) -> Callable[[int], Image]:
        if self.spec.reader:
            return partial(read_capture, self.spec.reader.with_camera(camera), source)
        # Merged as bands, the unnamed pages of a grey TIFF scan would average its leaves.
        return partial(camera.read, source, merge_pages=False)

    def _measure_leaves(
        self, reader: RegionReader, pipeline: SegmentationPipeline, mm2_per_pixel: float | None
    ) -> tuple[MeasuredLeaf, ...]:
        min_score = MIN_LISTED_FRACTION * self.spec.limits["not_a_leaf"]
        listed = [s for s in pipeline.segment_leaves(reader) if s.scores["not_a_leaf"] >= min_score]
        xyxy = np.reshape([segmentation.box for segmentation in listed], (-1, 4))
        issue, leaves = find_lighting_issue(reader, xyxy, self._quality_checker), []
        for segmentation, box in zip(listed, xyxy, strict=True):
            reason = issue or find_failed_check(segmentation.scores, self.spec.limits)
            is_whole = bool(min(*box[:2], *(reader.size - box[2:])) > 0)
            leaves.append(MeasuredLeaf(segmentation, reason, is_whole, mm2_per_pixel))
        return tuple(leaves)

    def _measure_box(
        self, reader: RegionReader, pipeline: SegmentationPipeline, leaf: Leaf
    ) -> LeafSeverity:
        if leaf.reason in QUALITY_ISSUES:
            return LeafSeverity(severity_reason=leaf.reason)
        if (segmentation := pipeline.segment_box(reader, np.array(leaf.box))) is None:
            return LeafSeverity(severity_reason="unclear_outline")
        scores, consistency = segmentation.scores, score_consistency(segmentation.percent, leaf)
        # A confident diagnosis by the user's model overrides the shipped classifier's.
        if leaf.status != "uncertain" or consistency < 1:
            scores = scores | {"contradicts_diagnosis": consistency}
        if reason := find_failed_check(scores, self.spec.limits):
            return LeafSeverity(severity_reason=reason)
        return LeafSeverity(round(segmentation.percent, 3), len(segmentation.lesion_areas))


def load(model: str | Path = DEFAULT_MODEL) -> SeverityModel:
    """Load a severity model. The shipped model is read once and then cached.

    Args:
        model: The shipped model's name, or a directory that `fit` wrote.

    Returns:
        The model, which can be reused for any number of photos.

    Raises:
        ModelError: If `model` does not exist, is damaged, or is a model for another task.
    """
    directory = model_directory.locate_model(model)
    is_shipped = directory.parent == model_directory.SHIPPED_DIRECTORY
    return (_read_cached_model if is_shipped else _read_model)(directory)


def _read_model(directory: Path) -> SeverityModel:
    return SeverityModel(*model_directory.read_model_directory(directory, SeveritySpec))


_read_cached_model = cache(_read_model)


def _create_pipeline(
    files: Mapping[str, bytes], leaf_pixels: int, threads: int
) -> SegmentationPipeline:
    correction = np.load(io.BytesIO(files[CORRECTION_FILE])) if CORRECTION_FILE in files else None
    segmenter = UnetSegmenter(OnnxSession(files[SEGMENTER_FILE], threads), correction)
    return SegmentationPipeline(segmenter, SegmentationChecker(files, threads), leaf_pixels)
