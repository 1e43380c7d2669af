"""The camera settings and bands with which a model reads its captures."""

from typing import Any, Self

from pydantic import SerializerFunctionWrapHandler, field_serializer, field_validator

from leafscope.core.types import Image
from leafscope.imaging.bands.selection import match_bands
from leafscope.imaging.camera import Camera
from leafscope.imaging.types import ImageSource
from leafscope.inference.model_directory import FrozenModel


class CaptureReader(FrozenModel):
    """Reads every capture with the same bands in the same order. It is stored in manifests."""

    camera: Camera
    bands: tuple[str, ...]
    wavelengths: tuple[float | None, ...] = ()
    min_pixels: int

    @field_validator("camera", mode="before")
    @classmethod
    def _add_revision(cls, camera: Any) -> Any:
        """Default to revision 1: manifests written by 0.5.0 state no revision."""
        return {"revision": 1, **camera} if isinstance(camera, dict) else camera

    @field_serializer("camera", mode="wrap")
    def _serialise_camera(self, camera: Camera, serialise: SerializerFunctionWrapHandler) -> Any:
        """Omit revision 1, because a 0.5.0 manifest's JSON is a cache key; state any other."""
        fields = serialise(camera) | {"revision": camera.revision}
        if camera.revision == 1:
            del fields["revision"]
        return fields

    def __call__(self, photo: ImageSource) -> Image:
        """Read `photo`, or raise `ImageError` if it lacks one of `bands`."""
        return match_bands(self.camera.read(photo, self.min_pixels), self.bands, self.wavelengths)

    def with_camera(self, camera: Camera) -> Self:
        """Return a copy that uses `camera`."""
        return self.model_copy(update={"camera": camera})

    def drop_references(self) -> Self:
        """Return a copy without the calibration references, which apply to one day only."""
        return self.with_camera(self.camera.drop_references())

    def override_camera(self, overrides: Camera | None) -> Self:
        """Return a copy in which the settings of `overrides` replace the stored ones."""
        return self.with_camera(self.camera.apply_overrides(overrides or Camera()))
