"""Conversion of a result stream to the return value of a public function."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

from leafscope.core.errors import ImageError
from leafscope.imaging.sources import check_single_page, get_source_name, is_directory
from leafscope.imaging.types import SOURCE_TYPES, ImageSource


class _PhotoResult(Protocol):
    @property
    def source(self) -> str: ...
    @property
    def error(self) -> str | None: ...


Result = TypeVar("Result", bound=_PhotoResult)


def collect_results(
    photos: ImageSource | Iterable[ImageSource], results: Iterable[Result]
) -> Result | list[Result]:
    """Return all results for a directory or list; for one photo, its result or an `ImageError`."""
    if not isinstance(photos, SOURCE_TYPES) or is_directory(photos):
        return list(results)
    for result in results:
        check_single_page(photos, result.source)
        if result.error:
            raise ImageError(f"{result.source}: {result.error}")
        return result
    raise ImageError(f"{get_source_name(photos)} is a calibration reference, not a leaf")
