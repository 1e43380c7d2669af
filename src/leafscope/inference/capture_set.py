"""A set of captures that are all read with the same bands."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TypeVar

from leafscope.core.errors import DatasetError, ImageError
from leafscope.core.progress import ProgressCallback, ignore_progress
from leafscope.core.types import Image
from leafscope.imaging.bands.selection import collapse_grey_channels
from leafscope.imaging.camera import Camera
from leafscope.imaging.sources import get_source_name
from leafscope.imaging.types import ImageSource
from leafscope.inference.capture_reader import CaptureReader
from leafscope.inference.workers import Resources, WorkerPool

MIN_PHOTOS = 5
_BAND_SAMPLE_SIZE = 5  # photos that are read to determine the bands
_INVERSE_GOLDEN_RATIO = 0.6180339887

Result = TypeVar("Result")


class CaptureSet:
    """The photos that a model is fitted on, addressed by index.

    The bands are the most frequent ones in a sample, so one stray file cannot exclude the rest.

    Attributes:
        photos: One source for each capture.
        errors: The error message of each photo that could not be read, by index.
        reader: Reads a photo with the set's bands.
    """

    def __init__(
        self,
        photos: ImageSource | Iterable[ImageSource],
        camera: Camera | None,
        min_pixels: int,
        progress: ProgressCallback = ignore_progress,
    ) -> None:
        camera = camera or Camera()
        self.photos, self.progress = list(camera.expand(photos)), progress
        self.errors: dict[int, str] = {}
        band_counts: Counter[tuple[tuple[str, ...], tuple[float | None, ...]]] = Counter()
        for index in self.get_sampling_order():
            try:
                image = collapse_grey_channels(camera.read(self.photos[index], min_pixels))
                band_counts[image.bands, image.wavelengths] += 1
            except ImageError as error:
                self.errors[index] = str(error)
            if band_counts.total() == _BAND_SAMPLE_SIZE:
                break
        self.require_min_photos(band_counts.total())
        bands, wavelengths = band_counts.most_common(1)[0][0]
        self.reader = CaptureReader(
            camera=camera, bands=bands, wavelengths=wavelengths, min_pixels=min_pixels
        )

    def get_sampling_order(self) -> list[int]:
        """Return all indices in a low-discrepancy order: any prefix samples the set evenly."""
        return sorted(range(len(self.photos)), key=lambda index: index * _INVERSE_GOLDEN_RATIO % 1)

    def map_images(
        self,
        indices: Sequence[int],
        workers: WorkerPool[Resources],
        function: Callable[[Resources, Image], Result],
        title: str,
    ) -> Iterator[tuple[int, Result]]:
        """Yield `(index, function(resources, image))`; unreadable photos are added to `errors`."""

        def process_photo(index: int, resources: Resources) -> tuple[int, Result] | None:
            try:
                return index, function(resources, self.reader(self.photos[index]))
            except ImageError as error:
                self.errors[index] = str(error)
                return None

        results = workers.map_items(indices, process_photo)
        return filter(None, self.progress(results, len(indices), title))

    def get_name(self, index: int) -> str:
        """Return the photo's path, or a placeholder for one in memory."""
        return get_source_name(self.photos[index])

    def get_short_name(self, index: int) -> str:
        """Return the name without the common parent directory, which a model must not store."""
        name, start = self.get_name(index), self._prefix_length
        return f"photo {index + 1}" if name.startswith("<") else name[start:].lstrip("/\\")

    @cached_property
    def _prefix_length(self) -> int:
        """The length of the common parent directory's path."""
        return len(os.path.dirname(os.path.commonprefix([*map(get_source_name, self.photos)])))

    @property
    def failures(self) -> tuple[tuple[str, str], ...]:
        """The name and error message of each unreadable photo."""
        return tuple((self.get_name(index), self.errors[index]) for index in sorted(self.errors))

    def require_min_photos(self, usable_count: int) -> None:
        """Raise `DatasetError` if `usable_count` is below `MIN_PHOTOS`."""
        if usable_count < MIN_PHOTOS:
            causes = "".join(f" {name}: {cause}." for name, cause in self.failures[:3])
            raise DatasetError(
                f"at least {MIN_PHOTOS} different photos are needed, and a few dozen are "
                f"better; found {usable_count}.{causes}"
            )
