"""`Camera`: the settings that turn a user's files into bands comparable between captures."""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, model_validator

from leafscope.core.errors import ImageError, UsageError
from leafscope.core.types import RGB, Image
from leafscope.imaging import sources
from leafscope.imaging.bands.band_names import assign_band_names, parse_band_label
from leafscope.imaging.bands.encoding import guess_encoding, is_untagged_colour, set_encoding
from leafscope.imaging.bands.selection import collapse_grey_channels, create_band_mismatch_error
from leafscope.imaging.bands.stack import BandStack, Encoding
from leafscope.imaging.calibration import correction
from leafscope.imaging.formats.captures import list_capture_files
from leafscope.imaging.formats.pages import parse_page_name
from leafscope.imaging.formats.reader import read_bands
from leafscope.imaging.types import ImageSource, PixelBox

if TYPE_CHECKING:
    from leafscope.imaging.calibration.references import CalibrationReference

DEFAULT_TARGETS = (0.02, 0.50, 0.99)

# These settings depend on the illumination of one session, so a manifest omits them.
_REFERENCE_FIELDS = {"panel", "panel_box", "white", "dark"}
_reference_lock = Lock()


class Camera(BaseModel):
    """Settings for naming, aligning and calibrating the bands of a capture.

    Boxes are x0, y0, x1, y1 in pixels of the green band. Reflectances are fractions from 0 to 1.
    Use at most one calibration method: `targets`, `panel` or `white`. Invalid or inconsistent
    settings raise `UsageError`. Model manifests store the fields under these names.

    Attributes:
        bands: Band names in file order, which replace the names in the file.
        wavelengths: The centre wavelength of each band in nanometres; None where unknown.
        full_scale: The stored value of white in measured bands: 4095 for 12 bits stored in 16.
        align: Whether to register the bands. By default, only bands from separate files are.
        targets: Reflectances of the calibration targets that appear in every frame. Defaults to
            0.02, 0.5 and 0.99 if only `target_boxes` is given.
        target_boxes: A box inside each target. By default the targets are detected.
        panel: A capture of a reflectance panel.
        panel_box: A box inside the panel. By default the panel is detected.
        panel_reflectance: One value for all bands, a value for each band in file order, or a
            mapping from band name to value.
        white: A white reference frame.
        dark: A dark reference frame, which requires `white`.
        white_reflectance: The reflectance of the white reference. Defaults to 1.
        needs_references: Set in the manifest of a model that was fitted with `panel` or `white`,
            because a manifest stores no reference files.
        encoding: The transfer curve that calibration inverts, `linear` or `srgb`. By default it is
            read from the file, or inferred from the values.
        revision: The version of the rules that convert stored values. A model keeps the version
            that it was fitted with.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    bands: tuple[str, ...] = ()
    wavelengths: tuple[float | None, ...] = ()
    full_scale: float | None = None
    align: bool | None = None
    targets: tuple[float, ...] = ()
    target_boxes: tuple[PixelBox, ...] = ()
    panel: Path | None = None
    panel_box: PixelBox | None = None
    panel_reflectance: tuple[float, ...] | dict[str, float] = ()
    white: Path | None = None
    dark: Path | None = None
    white_reflectance: float | None = None
    needs_references: bool = False
    encoding: Encoding | None = None
    revision: Literal[1, 2] = 2

    @property
    def is_calibrated(self) -> bool:
        """Whether `read` converts values to reflectance."""
        return bool(self._target_reflectances or self.panel or self.white or self.needs_references)

    def read(
        self, source: ImageSource, min_pixels: int | None = None, *, merge_pages: bool = True
    ) -> Image:
        """Read every band of one capture, then name, align and calibrate the bands.

        Args:
            source: A path, the content of a file, an array or a Pillow image. The path of any file
                of a multi-file capture reads the whole capture; `FILE#page=N` selects one page.
            min_pixels: If given, a large image is downsampled to no fewer pixels than this.
            merge_pages: Whether to read the pages of a TIFF as bands when neither the file nor
                this camera names them. If false, such a file is rejected as ambiguous.

        Returns:
            The upright image, with `pixels` of (height, width, bands) from 0 to `full_scale`, and
            its `bands` and `wavelengths`. Pixels without data are 0.

        Raises:
            ImageError: `source` cannot be read, aligned or calibrated, or has other bands.
            UsageError: The settings are incomplete, or a reference file is unusable.
        """
        self._check_complete()
        reference = self._get_reference() if self.panel or self.white else None
        stack, *alternatives = self._read_stacks(source, min_pixels, reference)
        if stack.has_unnamed_pages and not (merge_pages or self.bands or stack.image.wavelengths):
            raise ImageError(
                f"its {stack.page_count} pages could be separate images or one capture's bands; "
                "select each page as FILE#page=N, or name the bands with --bands"
            )
        # A decoded photo is already downsampled; an array is not.
        is_decoded_photo = stack.is_photo and not isinstance(source, np.ndarray)
        if is_decoded_photo and not (self.is_calibrated or self._should_align(stack)):
            return stack.image
        # Three or more targets are collinear under only one of the two encodings.
        results, errors = [], []
        for candidate in [stack, *alternatives] if len(self._target_reflectances) > 2 else [stack]:
            try:
                results.append(self._correct_stack(candidate, min_pixels, reference))
            except ImageError as error:
                errors.append(error)
        if not results:
            raise errors[0]
        return min(results, key=lambda result: result[1])[0]

    def expand(
        self, photos: ImageSource | Iterable[ImageSource], split_pages: bool = True
    ) -> Iterator[ImageSource]:
        """Yield one source for each capture, omitting this camera's reference files.

        Args:
            photos: One source or several. A directory is searched recursively.
            split_pages: Whether a multi-page file yields `FILE#page=N` for each page. If false, it
                is yielded as one source, which `read` rejects.

        Yields:
            Sources for `read`. A multi-file capture is represented by one of its files.

        Raises:
            UsageError: An item of `photos` is not a path, bytes, an array or a Pillow image.
        """
        excluded = {
            file.resolve()
            for path in self._reference_paths
            for file in (list_capture_files(path) if path.exists() else [path])
        }
        if split_pages and not isinstance(photos, sources.ExpandedSources):
            expanded = sources.expand_sources(photos, self._prefers_bands)
        else:
            expanded = sources.expand_files(photos)
        for photo in expanded:
            if not (excluded and sources.is_path(photo) and Path(photo).resolve() in excluded):
                yield photo

    def drop_references(self) -> "Camera":
        """Return the settings for a manifest: without reference files, but recording their need."""
        needs_references = bool(self._reference_paths) or self.needs_references
        settings = self.model_dump(exclude=_REFERENCE_FIELDS)
        return Camera.model_validate(settings | {"needs_references": needs_references})

    def apply_overrides(self, overrides: "Camera") -> "Camera":
        """Return a model's stored settings, updated with the non-default fields of `overrides`."""
        if overrides.is_calibrated and not self.is_calibrated:
            raise UsageError(
                "the model was fitted on values that were not calibrated, so reflectance would "
                "not be comparable with them; omit the calibration options, or refit the model"
            )
        excluded: set[str] = set()
        if overrides._reference_paths or overrides._target_reflectances:
            excluded |= _REFERENCE_FIELDS | {"needs_references"}
        if overrides._reference_paths:
            excluded |= {"targets", "target_boxes"}
        if overrides.targets:
            excluded |= {"target_boxes"}  # The stored boxes belong to the stored reflectances.
        if overrides.bands or overrides.wavelengths:
            excluded |= {"bands", "wavelengths"}
        settings = self.model_dump(exclude=excluded) | overrides.model_dump(exclude_defaults=True)
        camera = Camera(**settings)
        camera._check_complete()
        return camera

    @property
    def _target_reflectances(self) -> tuple[float, ...]:
        return self.targets or (DEFAULT_TARGETS if self.target_boxes else ())

    @property
    def _reference_paths(self) -> list[Path]:
        return [path for path in (self.panel, self.white, self.dark) if path]

    @property
    def _prefers_bands(self) -> bool:
        """Whether TIFF pages that could be either a scan or one capture are read as bands."""
        return len(self.bands or self.wavelengths) > 1 or self.revision == 1

    def _should_align(self, stack: BandStack) -> bool:
        is_enabled = stack.separate_lenses if self.align is None else self.align
        return is_enabled and len(stack.image.bands) > 1

    def _correct_stack(
        self, stack: BandStack, min_pixels: int | None, reference: "CalibrationReference | None"
    ) -> tuple[Image, float]:
        """Return the corrected image and the residual of its targets, which is 0 without any."""
        should_align, targets, residual = self._should_align(stack), self._target_reflectances, 0.0
        if not self.is_calibrated:
            stack = self._infer_photo_scale(stack)
        line = reference.get_line(stack) if reference else None
        # Scale a cube block by block, unless registration or target detection needs all of it.
        scaling = None if should_align or targets else stack.scaling
        image = stack.image if scaling else correction.linearise_stack(stack, self.is_calibrated)
        counts = stack.image
        if should_align:
            # Flat-field correction is per detector, so it must precede the warp.
            if line:
                image, line = correction.finalise_image(image, stack.no_data, line, None), None
            align_bands = correction.create_aligner(image, stack.no_data)
            image = replace(image, pixels=align_bands(image.pixels))
            counts = replace(counts, pixels=align_bands(counts.pixels)) if targets else counts
        if targets:
            from leafscope.imaging.calibration.fitting import calibrate_from_targets

            line, residual = calibrate_from_targets(image, counts, targets, self.target_boxes)
        image = correction.finalise_image(image, stack.no_data, line, min_pixels, scaling)
        if not (self.is_calibrated or stack.has_sensor_model):
            correction.check_full_scale(image)
        return image, residual

    def _infer_photo_scale(self, stack: BandStack) -> BandStack:
        """Infer the bit depth of an RGB photo.

        Measured bands keep the full scale of their data type, so that captures stay comparable.
        """
        image = stack.image
        if self.full_scale or image.bands != RGB or image.wavelengths or stack.scaling:
            return stack
        full_scale = stack.infer_full_scale(image.pixels)
        # One measured band may be saved as three equal channels.
        if full_scale == image.full_scale or not np.ptp(image.pixels, axis=2).any():
            return stack
        if self.revision == 1:
            raise ImageError(
                f"its values have {int(full_scale).bit_length()} significant bits, and the model "
                f"does not record those of its own photos; give --full-scale {full_scale:g}, or "
                f"--full-scale {image.full_scale:g} if it was fitted on files like this one"
            )
        return stack.replace_image(full_scale=full_scale)

    def _read_stacks(
        self,
        source: ImageSource,
        min_pixels: int | None = None,
        reference: "CalibrationReference | None" = None,
    ) -> list[BandStack]:
        """Return the stack with its encoding, then with the other encoding if that was a guess."""
        band_count = len(self.bands or self.wavelengths)
        min_pixels = None if self.is_calibrated else min_pixels
        stored = read_bands(source, min_pixels, band_count or None, self._prefers_bands)
        if self.revision == 1:
            stored = replace(stored, sensors=stored.common_sensors, scaling=None, encoding="linear")
        stack = self._name_bands(self._set_full_scale(stored), band_count)
        if not self.is_calibrated:
            return [stack]
        known = self.encoding or ("srgb" if stack.is_photo else stack.encoding)
        if not known and not all(map(is_untagged_colour, (stored, stack))):
            known = "linear"
        if reference:
            # The bit depth cannot be inferred from a dark frame or a dark leaf.
            white_level = reference.full_scale if reference.full_scale > 255 else None
            known = known or reference.encoding or "linear"
            return [set_encoding(stack, known, self.full_scale or white_level)]
        first = known or guess_encoding(stack)
        others: list[Encoding] = [] if known else ["linear" if first == "srgb" else "srgb"]
        return [set_encoding(stack, encoding, self.full_scale) for encoding in (first, *others)]

    def _set_full_scale(self, stack: BandStack) -> BandStack:
        if not self.full_scale or stack.is_photo:
            return stack
        if scaling := stack.scaling:
            scaling = replace(scaling, full_scale=scaling.convert_full_scale(self.full_scale))
        return replace(stack, scaling=scaling).replace_image(full_scale=self.full_scale)

    def _name_bands(self, stack: BandStack, band_count: int) -> BandStack:
        if not band_count:
            return stack
        image = collapse_grey_channels(stack.image) if band_count == 1 else stack.image
        bands, centres = assign_band_names(self.bands or [""] * band_count, self.wavelengths)
        if len(image.bands) != band_count:
            raise create_band_mismatch_error(image, bands, centres)
        if set(image.bands) == set(bands) and image.bands != RGB and not stack.names_assumed:
            # The file names the same set of bands, so its order takes precedence.
            centres = tuple(centres[bands.index(name)] for name in image.bands) if centres else ()
            bands = image.bands
        centres = centres or image.wavelengths
        return replace(stack, image=replace(image, bands=bands, wavelengths=centres))

    def _get_reference(self) -> "CalibrationReference":
        file_signatures = tuple(
            (os.path.abspath(file), file.stat().st_mtime_ns if file.exists() else 0)
            for file, _ in map(parse_page_name, self._reference_paths)
        )
        with _reference_lock:
            return _read_reference(self.model_dump_json(), file_signatures)

    def _check_complete(self) -> None:
        """Check the settings at the time of use; before that, a model's may complete them."""
        if self.needs_references and not self._reference_paths:
            raise UsageError(
                "the model was fitted on reflectance, so it needs references taken under the same "
                "illumination as these captures: give --panel, or --white and --dark"
            )
        target_count, box_count = len(self._target_reflectances), len(self.target_boxes)
        if box_count not in (0, target_count):
            raise UsageError(f"there are {target_count} targets but {box_count} boxes")
        if (self.panel_reflectance or self.white_reflectance) and not self.is_calibrated:
            raise UsageError("--panel-reflectance or --white-reflectance needs --panel or --white")

    @model_validator(mode="after")
    def _validate_settings(self) -> Self:
        if message := next(self._iterate_errors(), None):
            raise UsageError(message)
        return self

    def _iterate_errors(self) -> Iterator[str]:
        names = [name for label in self.bands if (name := parse_band_label(label)[0])]
        if len(set(names)) < len(names):
            yield f"the band names must differ: {', '.join(self.bands)}"
        if self.bands and len(self.wavelengths) not in (0, len(self.bands)):
            yield f"there are {len(self.bands)} bands but {len(self.wavelengths)} wavelengths"
        if not all(centre is None or 100 <= centre <= 20_000 for centre in self.wavelengths):
            yield f"wavelengths must be from 100 to 20000 nanometres, found {self.wavelengths}"
        if self.full_scale is not None and not 0 < self.full_scale < math.inf:
            yield f"--full-scale must be finite and above 0, found {self.full_scale:g}"
        if sum(map(bool, (self._target_reflectances, self.panel, self.white))) > 1:
            yield "choose one way to calibrate: --targets, --panel or --white"
        if self.dark and not self.white:
            yield "--dark needs --white"
        if self.panel_box and not self.panel:
            yield "--panel-box needs --panel"
        panel = self.panel_reflectance
        panel_values = panel.values() if isinstance(panel, dict) else panel
        for value in (*self.targets, *panel_values, self.white_reflectance):
            if value is not None and not 0 < value <= 1:
                yield f"a reflectance is above 0 and at most 1, not {value:g}: write 0.5 for 50%"
        if len(set(self.targets)) < len(self.targets):
            yield f"the reflectances of --targets must differ, found {self.targets}"
        if 0 < len(self.targets) < 3 and not self.target_boxes:
            yield "fewer than three targets cannot be detected automatically; give --target-box"
        for x0, y0, x1, y1 in (*self.target_boxes, *filter(None, [self.panel_box])):
            if not (0 <= x0 < x1 and 0 <= y0 < y1):
                yield f"a box is x0,y0,x1,y1 from its top left corner, not {x0},{y0},{x1},{y1}"


@lru_cache(maxsize=2)
def _read_reference(
    settings_json: str, file_signatures: tuple[tuple[str, int], ...]
) -> "CalibrationReference":
    """Read a camera's reference files; `file_signatures` invalidates the cache when they change."""
    from leafscope.imaging.calibration.references import FlatFieldReference, PanelReference

    camera = Camera.model_validate_json(settings_json)
    path = camera._reference_paths[0]  # the panel or the white frame
    # No capture can be read without its reference, so a failure is a usage error of the whole run.
    try:
        stack = camera._read_stacks(path)[0]
        if camera.panel:
            should_align = camera._should_align(stack)
            return PanelReference(stack, should_align, camera.panel_box, camera.panel_reflectance)
        dark = None
        if camera.dark:
            white = FlatFieldReference(stack, None, 1.0)
            dark = camera._read_stacks(path := camera.dark, reference=white)[0]
        path = camera._reference_paths[0]
        return FlatFieldReference(stack, dark, camera.white_reflectance or 1.0)
    except ImageError as error:
        raise UsageError(f"cannot calibrate with {path}: {error}") from error
