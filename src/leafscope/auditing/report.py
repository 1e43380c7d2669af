"""Writes an audit as JSON and as a self-contained HTML report."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL.Image
from PIL import ImageDraw

from leafscope.auditing.features import AuditFeatures
from leafscope.auditing.results import AuditResult
from leafscope.auditing.samples import AuditSample
from leafscope.core.files import write_text
from leafscope.core.types import Box, Sample
from leafscope.imaging import geometry
from leafscope.imaging.bands.selection import render_preview
from leafscope.imaging.camera import Camera
from leafscope.imaging.drawing.annotation import BACKGROUND_COLOUR, STATUS_COLOURS
from leafscope.reporting.environment import encode_base64_jpeg, render_template

REPORT_JSON, REPORT_HTML = "report.json", "report.html"
THUMBNAIL_SIDE = 320
BACKGROUNDS_PER_CLASS = 8
_BOX_MARGIN = 0.25  # of a box's longer side
_BOX_COLOUR = STATUS_COLOURS["uncertain"][0]


@dataclass(frozen=True)
class AuditGallery:
    """Renders the report's images as base64 JPEG.

    Attributes:
        samples: The readable samples.
        features: The features of each sample.
        background_indices: For each class, the samples that the background bias test used.
        camera: Reads the photos.
    """

    samples: Sequence[AuditSample]
    features: Sequence[AuditFeatures]
    background_indices: Mapping[str, Sequence[int]]
    camera: Camera

    def render_photo(self, path: str, box: Box | None = None) -> str:
        """Render the photo at the relative `path`, or only `box` with a margin."""
        sample = next(item.sample for item in self.samples if item.path == path)
        image = self._read_image(sample, THUMBNAIL_SIDE if box is None else 4 * THUMBNAIL_SIDE)
        if box is not None:
            xyxy = geometry.rescale_boxes(np.array([box]), sample.size, image.size)
            margin = max(_BOX_MARGIN * (xyxy[0, 2:] - xyxy[0, :2]).max(), 8)
            region = geometry.clip_boxes(xyxy + margin * np.array([-1, -1, 1, 1]), image.size)[0]
            scale = THUMBNAIL_SIDE / (region[2:] - region[:2]).max()
            width, height = np.ceil((region[2:] - region[:2]) * scale).astype(int).tolist()
            image = image.resize((width, height), box=tuple(region.tolist()))
            outline = (xyxy[0] - np.tile(region[:2], 2)) * scale
            ImageDraw.Draw(image).rectangle(outline.tolist(), outline=_BOX_COLOUR, width=2)
        return encode_base64_jpeg(image, THUMBNAIL_SIDE)

    def render_backgrounds(self, label: str) -> str:
        """Render a row of the class's photos, masked to the cells that the bias test used."""
        side, stride = THUMBNAIL_SIDE // 4, THUMBNAIL_SIDE // 4 + 4
        strip = PIL.Image.new("RGB", (BACKGROUNDS_PER_CLASS * stride - 4, side), BACKGROUND_COLOUR)
        for column, index in enumerate(self.background_indices[label][:BACKGROUNDS_PER_CLASS]):
            mask = PIL.Image.fromarray(self.features[index].background_mask).resize((side, side))
            image = self._read_image(self.samples[index].sample, side).resize((side, side))
            strip.paste(image, (column * stride, 0), mask)
        return encode_base64_jpeg(strip, strip.width)

    def _read_image(self, sample: Sample, min_side: int) -> PIL.Image.Image:
        return PIL.Image.fromarray(render_preview(self.camera.read(sample.path, min_side**2)))


def write_report(result: AuditResult, gallery: AuditGallery, directory: Path) -> None:
    """Write `REPORT_JSON` and `REPORT_HTML` into `directory`."""
    write_text(directory / REPORT_JSON, json.dumps(result.to_dict(), indent=1))
    html = render_template("audit.html", audit=result, gallery=gallery, notes=())
    write_text(directory / REPORT_HTML, html)
