"""Value types and constants that every layer shares."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Size = tuple[int, int]
"""Width and height."""

Box = tuple[float, float, float, float]
"""x0, y0, x1, y1 in pixels of the upright photo."""

Setting = Literal["field", "lab", "no_leaf", "synthetic"]
"""The capture conditions of a data source, which determine its role in training."""

RGB = ("red", "green", "blue")

ONLY_LABEL = {"leaves": "leaf", "areas": "infected_area"}
"""The label of a single-class detector, by its training target."""

MASK_BACKGROUND, MASK_LEAF, MASK_LESION = range(3)
"""The pixel values of a segmentation mask."""


@dataclass(frozen=True, eq=False)
class Image:
    """Decoded pixels with the EXIF orientation applied, possibly downscaled.

    Attributes:
        pixels: (height, width, bands), from 0 to `full_scale`.
        full_size: The upright size before downscaling. Boxes use this coordinate system.
        bands: The name of each band.
        full_scale: The pixel value that represents full intensity.
        wavelengths: Empty, or each band's centre in nanometres (None where unknown).
    """

    pixels: Array
    full_size: Size
    bands: tuple[str, ...] = RGB
    full_scale: float = 255.0
    wavelengths: tuple[float | None, ...] = ()


@dataclass(frozen=True, eq=False)
class Boxes:
    """Labelled bounding boxes. `xyxy` is (n, 4): x0, y0, x1, y1 in pixels of the upright photo."""

    xyxy: Array
    labels: tuple[str, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "xyxy", np.asarray(self.xyxy, np.float32).reshape(-1, 4))
        if len(self.xyxy) != len(self.labels):
            raise ValueError(f"xyxy has {len(self.xyxy)} boxes but {len(self.labels)} labels")

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, selection: Array | slice) -> "Boxes":
        indices = np.arange(len(self))[selection]
        return Boxes(self.xyxy[indices], tuple(self.labels[index] for index in indices))


@dataclass(frozen=True, eq=False)
class Sample:
    """One photo of a data set, annotated with either `boxes` or an image-level `label`.

    Attributes:
        path: The photo's file.
        size: Its upright width and height in pixels.
        boxes: The leaf boxes. Empty for a background photo, None for an image-level label.
        label: The main condition of the whole photo.
        grade: The severity grade, as the annotation file spells it.
        secondary_labels: The conditions that the leaf has in addition to `label`.
        synthetic: The image is generated. It is for training only, and may show leaves that
            have no box.
        source: The name of the data set that the sample comes from; empty if unknown.
        mask_path: The file of the photo's segmentation mask, if it has one.
    """

    path: Path
    size: Size
    boxes: Boxes | None = None
    label: str | None = None
    grade: str | None = None
    secondary_labels: tuple[str, ...] = ()
    synthetic: bool = False
    source: str = ""
    mask_path: Path | None = None

    @property
    def labels(self) -> tuple[str, ...]:
        """One label for each box, or the image-level label alone."""
        if self.boxes is not None:
            return self.boxes.labels
        return () if self.label is None else (self.label,)
