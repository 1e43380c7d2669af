"""The diagnosis pipeline from photo to `Diagnosis`, which every interface calls."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from leafscope.core.errors import ImageError, UsageError
from leafscope.core.types import Array
from leafscope.diagnosis import decisions, tiling
from leafscope.diagnosis.canopy import discount_false_alarms
from leafscope.diagnosis.manifest import ModelFiles, ModelSpec
from leafscope.diagnosis.predictors.base import ImageAnalysis, Predictor
from leafscope.diagnosis.predictors.factory import create_predictor
from leafscope.diagnosis.results import Diagnosis, PreviewReader
from leafscope.imaging.bands.composites import read_preview
from leafscope.imaging.camera import Camera
from leafscope.imaging.decoder import decode_image
from leafscope.imaging.geometry import rescale_boxes
from leafscope.imaging.sources import get_source_name
from leafscope.imaging.types import ImageSource
from leafscope.inference import model_directory
from leafscope.inference.encoder import Encoder
from leafscope.inference.findings import REASON_CODES, Leaf, PhotoIssue, Status
from leafscope.inference.leaf_decisions import DecisionRules
from leafscope.inference.quality import QualityChecker, select_issue
from leafscope.inference.streaming import collect_results
from leafscope.inference.workers import WorkerPool


class Model:
    """A loaded diagnosis model. It is thread-safe; create one with `leafscope.load`.

    Attributes:
        spec: The manifest.
        files: The content of the model's files, by file name.
        workers: The pool that supplies the `Predictor` for `analyse_photo` and `diagnose_photo`.
        quality_checker: The photo quality network.
        quality_thresholds: Its thresholds (labels, issues), selected by the best leaf's label.
    """

    def __init__(
        self,
        spec: ModelSpec,
        files: ModelFiles,
        camera: Camera | None = None,
        encoder: Encoder | None = None,
    ) -> None:
        self.spec, self.files = spec, files
        self.workers = WorkerPool(partial(create_predictor, spec, files, encoder=encoder))
        self.quality_checker = QualityChecker(files)
        self.quality_thresholds = np.tile(self.quality_checker.thresholds, (len(spec.labels), 1))
        # The labels of a shipped classifier keep the shipped threshold, 0.
        if spec.taught:
            self.quality_thresholds[: -len(spec.taught.classes)] = 0
        elif model_directory.is_shipped_file(spec.sha256.get(model_directory.CLASSIFIER_FILE)):
            self.quality_thresholds[:] = 0
        create_rules = partial(DecisionRules, spec.labels, spec.thresholds, tiers=spec.label_tiers)
        self._get_rules = lru_cache(32)(lambda crop: create_rules(crop, spec.is_healthy))
        self._reader = spec.taught.reader if spec.taught else None
        if self._reader and camera:
            self._reader = self._reader.override_camera(camera)
        elif camera not in (None, Camera()):
            raise UsageError(
                f"{spec.name} reads colour photos; the camera options are for a model that was "
                "taught or fitted with them"
            )

    def diagnose(
        self,
        photos: ImageSource | Iterable[ImageSource],
        *,
        crop: str | None = None,
        min_score: float | None = None,
        severity: bool | str | Path = False,
        tiles: tiling.Tiles = "auto",
    ) -> Diagnosis | list[Diagnosis]:
        """Diagnose one photo or several; `leafscope.diagnose` documents arguments and result."""
        results = self.stream(
            photos, crop=crop, min_score=min_score, severity=severity, tiles=tiles
        )
        return collect_results(photos, results)

    def stream(
        self,
        photos: ImageSource | Iterable[ImageSource],
        *,
        crop: str | None = None,
        min_score: float | None = None,
        severity: bool | str | Path = False,
        tiles: tiling.Tiles = "auto",
    ) -> Iterator[Diagnosis]:
        """Diagnose any number of photos lazily, in bounded memory.

        Args:
            photos: A file, directory, encoded bytes, array or PIL image, or an iterable of them.
            crop: Restricts the labels to those of this crop.
            min_score: The lowest detection score of a listed leaf, from 0 to 1.
            severity: True, or a severity model's directory, to measure each leaf's diseased area.
            tiles: `auto`, `off`, or the number of tiles along a photo's longer side.

        Returns:
            The diagnoses in input order. An unreadable photo has the status `error`.

        Raises:
            ModelError: If the severity model cannot be loaded.
            UsageError: If the model does not know `crop`, or `min_score` or `tiles` is invalid.
        """
        rules, tiles = self.get_rules(crop), self.check_tiles(tiles)
        if min_score is not None and not 0 <= min_score <= 1:
            raise UsageError(f"the minimum score must be from 0 to 1, not {min_score}")

        def diagnose_source(
            photo: ImageSource, predictor: Predictor
        ) -> tuple[ImageSource, Diagnosis]:
            return photo, self.diagnose_photo(predictor, photo, rules, min_score, tiles)

        results = self.workers.map_items(self.expand_sources(photos), diagnose_source)
        return self._add_severity(results, severity) if severity else (r for _, r in results)

    def explain_photo(
        self, photo: ImageSource, *, crop: str | None = None, tiles: tiling.Tiles = "auto"
    ) -> tuple[Diagnosis, list[Array]]:
        """Return a diagnosis and each leaf's attribution grid; empty if tiled or a baseline's."""
        rules, tiles = self.get_rules(crop), self.check_tiles(tiles)

        def explain_source(predictor: Predictor) -> tuple[Diagnosis, list[Array]]:
            analysis = self.analyse_photo(photo, predictor, tiles)
            diagnosis = self.prepare_diagnosis(photo, analysis)(rules)
            return diagnosis, analysis.compute_attributions(diagnosis.leaves)

        return self.workers.run_task(explain_source)

    def expand_sources(self, photos: ImageSource | Iterable[ImageSource]) -> Iterator[ImageSource]:
        """Yield one source for each photo or multispectral capture in `photos`."""
        return (self._reader.camera if self._reader else Camera()).expand(photos)

    def get_rules(self, crop: str | None = None) -> DecisionRules:
        """Return the decision rules for the labels of `crop`, or for all labels."""
        return self._get_rules(crop)

    def check_tiles(self, tiles: object) -> tiling.Tiles:
        """Return the parsed option `tiles`; raise `UsageError` if it is invalid for this model."""
        if isinstance(parsed := tiling.parse_tiles(tiles), int) and self._reader:
            raise UsageError(f"{self.spec.name} has camera settings, and cannot tile its captures")
        return parsed

    def create_preview_reader(self, photo: ImageSource) -> PreviewReader:
        """Return a function that reads `photo` for display."""
        read = self._reader.camera.read if self._reader else decode_image
        return partial(read_preview, partial(read, photo))

    def analyse_photo(
        self, photo: ImageSource, predictor: Predictor, tiles: tiling.Tiles = "auto"
    ) -> ImageAnalysis:
        """Read `photo` and pass it to `predictor`; raise `ImageError` if it is unreadable."""
        if self._reader:
            return predictor.analyse_image(self._reader(photo))
        thresholds, min_pixels = self.spec.thresholds, predictor.min_pixels
        frame = predictor.analyse_image(decode_image(photo, min_pixels))
        if (count := tiling.choose_tile_count(frame, tiles, thresholds, min_pixels)) == 1:
            return frame
        windows = tiling.create_windows(frame.size, count)
        images = tiling.read_tiles(photo, frame.size, windows, min_pixels)
        if predictor is self.workers.get_single_threaded():  # other photos occupy the other cores
            analyses = [*map(predictor.analyse_image, images)]
        else:
            analyses = [*self.workers.map_items(images, tiling.analyse_tile)]
        return tiling.TiledAnalysis(frame, windows, analyses, thresholds.has_leaf)

    def diagnose_photo(
        self,
        predictor: Predictor,
        photo: ImageSource,
        rules: DecisionRules,
        min_score: float | None = None,
        tiles: tiling.Tiles = "auto",
    ) -> Diagnosis:
        """Diagnose one photo in the calling thread; an unreadable one gets the status `error`."""
        try:
            analysis = self.analyse_photo(photo, predictor, tiles)
        except ImageError as error:
            return self._create_result(photo, "error", error=str(error))
        return self.prepare_diagnosis(photo, analysis, min_score)(rules)

    def prepare_diagnosis(
        self, photo: ImageSource, analysis: ImageAnalysis, min_score: float | None = None
    ) -> Callable[[DecisionRules], Diagnosis]:
        """Run the networks on the `analysis` of `photo`; the result applies any decision rules."""
        thresholds, (width, height) = self.spec.thresholds, analysis.size
        tile_count = analysis.tile_count if isinstance(analysis, tiling.TiledAnalysis) else 0
        blank = self._create_result(photo, "no_leaf", width=width, height=height, tiles=tile_count)
        leaf_probability = analysis.predict_leaf_probability()
        if leaf_probability < decisions.HAS_LEAF_FRACTION * thresholds.has_leaf:
            return lambda _: blank  # no photo issue could change this, so skip the other networks
        lowest_score = min(thresholds.leaf_score, 1 if min_score is None else min_score)
        xyxy, box_scores = analysis.detect_leaves(lowest_score)
        scores = analysis.classify_boxes(xyxy)
        issue = self._find_photo_issue(analysis, xyxy, box_scores, scores.probabilities[0].argmax())
        issue_code = REASON_CODES[issue]
        if not decisions.decide_has_leaf(leaf_probability, box_scores[0], issue_code, thresholds):
            return lambda _: blank
        if self.spec.is_class_agnostic and min_score is None:
            min_score = lowest_score  # such a model does not list its best box if that is weak

        def apply_rules(rules: DecisionRules) -> Diagnosis:
            leaves = rules.build_leaves(xyxy, box_scores, scores, issue)
            result = decisions.aggregate_leaves(blank, leaves, min_score, self.spec.is_healthy)
            if tile_count:
                result = discount_false_alarms(result, leaves)
            return replace(result, reason="not_named") if self.spec.is_class_agnostic else result

        return apply_rules

    def classify_leaves(
        self, analysis: ImageAnalysis, rules: DecisionRules, xyxy: Array, scores: Array
    ) -> tuple[Leaf, ...]:
        """Return a leaf for each box in full-size pixels, without the photo's quality check."""
        issue: PhotoIssue | None = None if analysis.has_colour else "no_colour"
        return rules.build_leaves(xyxy, scores, analysis.classify_boxes(xyxy), issue)

    def _find_photo_issue(
        self, analysis: ImageAnalysis, xyxy: Array, scores: Array, label_index: int
    ) -> PhotoIssue | None:
        """Check the photo against the quality thresholds of its best leaf's label."""
        thresholds = self.quality_thresholds[label_index]
        if not analysis.has_colour:
            return "no_colour"
        if analysis.preprocessed is None or np.isinf(thresholds).all():
            return None
        # Boxes that only a low `min_score` admits must not change the photo's status.
        count = max(1, int(np.count_nonzero(scores >= self.spec.thresholds.leaf_score)))
        boxes = rescale_boxes(xyxy[:count], analysis.size, (1, 1))
        margins = self.quality_checker.compute_margins(analysis.preprocessed, boxes, scores[:count])
        return select_issue(margins - thresholds)

    def _add_severity(
        self, results: Iterable[tuple[ImageSource, Diagnosis]], model: bool | str | Path
    ) -> Iterator[Diagnosis]:
        """Measure the severity of every leaf, with the severity model's own workers."""
        from leafscope import severity  # imports SciPy, which is slow to load

        severity_model = severity.load() if isinstance(model, bool) else severity.load(model)
        camera = self._reader.camera if self._reader else None

        def measure_leaves(result: tuple[ImageSource, Diagnosis], pipeline: Any) -> Diagnosis:
            photo, diagnosis = result
            if not diagnosis.leaves:
                return diagnosis
            try:
                severities = severity_model.measure_boxes(photo, diagnosis.leaves, pipeline, camera)
            except ImageError as error:
                return self._create_result(photo, "error", error=str(error))
            pairs = zip(diagnosis.leaves, severities, strict=True)
            leaves = tuple(replace(leaf, **asdict(measured)) for leaf, measured in pairs)
            return replace(diagnosis, leaves=leaves)

        return severity_model.workers.map_items(results, measure_leaves)

    def _create_result(self, photo: ImageSource, status: Status, **fields: Any) -> Diagnosis:
        fields["read_preview"] = None if status == "error" else self.create_preview_reader(photo)
        source = get_source_name(photo)
        return Diagnosis(source=source, model=self.spec.name, status=status, **fields)
