"""`AnomalyModel`, through which every interface scores photos."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import PIL.Image

from leafscope.anomaly.autoencoder_detector import AutoencoderDetector
from leafscope.anomaly.detector import AnomalyDetector
from leafscope.anomaly.manifest import AnomalySpec
from leafscope.anomaly.patch_detector import PatchDetector
from leafscope.anomaly.results import Anomaly, AnomalyStatus
from leafscope.anomaly.thresholds import compute_threshold, round_score
from leafscope.core.errors import ImageError, ModelError, UsageError
from leafscope.imaging.bands.composites import read_preview
from leafscope.imaging.camera import Camera
from leafscope.imaging.drawing.contact_sheet import draw_reconstruction_sheet
from leafscope.imaging.sources import get_source_name
from leafscope.imaging.types import ImageSource
from leafscope.inference.quality import QualityChecker
from leafscope.inference.streaming import collect_results
from leafscope.inference.workers import WorkerPool


class AnomalyModel:
    """A loaded anomaly model. It is thread-safe.

    Attributes:
        spec: The manifest.
    """

    def __init__(self, spec: AnomalySpec, files: Mapping[str, bytes]) -> None:
        self.spec, self._quality_checker = spec, QualityChecker(files)
        self._workers: WorkerPool[AnomalyDetector]
        if spec.autoencoder:
            self._workers = WorkerPool(partial(AutoencoderDetector, files, spec.autoencoder))
        elif spec.preprocessing:
            self._workers = WorkerPool(partial(PatchDetector, files, spec.preprocessing))
        else:
            raise ModelError(f"this release has no method '{spec.method}'; upgrade Leafscope")

    def score(
        self,
        photos: ImageSource | Iterable[ImageSource],
        *,
        camera: Camera | None = None,
        false_alarm: float | None = None,
    ) -> Anomaly | list[Anomaly]:
        """Score one photo or several.

        Args:
            photos: A file, directory, bytes, array or PIL image, or several.
            camera: Settings that override the model's, such as the day's calibration references.
            false_alarm: A false-alarm rate that overrides the model's.

        Returns:
            An `Anomaly` for one photo, or a list for a directory or an iterable.

        Raises:
            ImageError: `photos` is one photo, and it is unreadable or lacks the model's bands.
            UsageError: `false_alarm` is out of range, or calibration references are missing.
        """
        return collect_results(photos, self.stream(photos, camera=camera, false_alarm=false_alarm))

    def stream(
        self,
        photos: ImageSource | Iterable[ImageSource],
        *,
        camera: Camera | None = None,
        false_alarm: float | None = None,
    ) -> Iterator[Anomaly]:
        """Score photos lazily, in bounded memory.

        Args:
            photos: A file, directory, bytes, array or PIL image, or several.
            camera: Settings that override the model's, such as the day's calibration references.
            false_alarm: A false-alarm rate that overrides the model's.

        Returns:
            The results in input order. An unreadable photo has the status `error`.

        Raises:
            UsageError: `false_alarm` is out of range, or calibration references are missing.
        """
        spec, threshold = self.spec, self.spec.threshold
        reader = spec.reader.override_camera(camera)
        if false_alarm is not None:
            threshold = compute_threshold(spec.healthy_scores, false_alarm)
        create_result = partial(Anomaly, model=spec.name, threshold=threshold)

        def score_photo(photo: ImageSource, detector: AnomalyDetector) -> Anomaly:
            try:
                output = detector(image := reader(photo))
            except ImageError as error:
                return create_result(get_source_name(photo), "error", error=str(error))
            score, issue = round_score(output.score), None
            status: AnomalyStatus = "anomalous" if score > threshold else "normal"
            if spec.finds_leaves and not output.leaf_found:
                status = "no_leaf"
            elif issue := self._quality_checker.find_issue(image):
                status = "uncertain"
            return create_result(
                get_source_name(photo),
                status,
                reason=issue,
                score=score,
                cue=output.component,
                scores={name: round_score(value) for name, value in output.scores.items()},
                width=image.full_size[0],
                height=image.full_size[1],
                heat=output.heat,
                read_preview=partial(read_preview, partial(reader.camera.read, photo)),
            )

        return self._workers.map_items(reader.camera.expand(photos), score_photo)

    def draw_reconstruction(
        self, photo: ImageSource, *, camera: Camera | None = None
    ) -> PIL.Image.Image:
        """Draw an autoencoder's input beside its reconstruction, with a row for each band."""

        def draw_sheet(detector: AnomalyDetector) -> PIL.Image.Image:
            if not isinstance(detector, AutoencoderDetector):
                raise UsageError(f"only ano-ae methods reconstruct photos, not {self.spec.method}")
            image = self.spec.reader.override_camera(camera)(photo)
            prepared, reconstruction = detector.reconstruct_image(image)
            return draw_reconstruction_sheet(prepared.pixels, reconstruction, prepared.bands)

        return self._workers.run_task(draw_sheet)
