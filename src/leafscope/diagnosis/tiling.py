"""Tiling of canopy photos, whose leaves are too small for one pass of a predictor."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Literal

import numpy as np

from leafscope.core.errors import UsageError
from leafscope.core.types import Array, Image, Size
from leafscope.diagnosis.decisions import HAS_LEAF_FRACTION
from leafscope.diagnosis.predictors.base import ImageAnalysis, Predictor
from leafscope.diagnosis.tile_merging import merge_tile_detections
from leafscope.imaging import geometry
from leafscope.imaging.decoder import decode_image
from leafscope.imaging.types import ImageSource
from leafscope.inference.findings import Leaf
from leafscope.inference.heads import Detections, LeafScores
from leafscope.inference.leaf_decisions import Thresholds

Tiles = Literal["auto", "off"] | int
"""Whether to tile, or the number of tiles along a photo's longer side."""

MAX_TILES_PER_SIDE, MAX_AUTO_TILES_PER_SIDE = 8, 4
TILE_CHOICES: tuple[Tiles, ...] = ("auto", "off", *range(2, MAX_TILES_PER_SIDE + 1))
OVERLAP = 0.15  # of a tile's side
MAX_TILE_ASPECT_RATIO = 4 / 3
MIN_AUTO_PIXEL_RATIO = 4  # of a tile to the predictor's input; a smaller photo has no finer detail
MIN_VISIBLE_FRACTION = 0.6  # of a box in a tile, for that tile to classify it
MIN_CLEAR_SCORE = 0.5
MIN_PROPOSAL_SCORE = 0.02  # of a tile's boxes that are merged; more would only cost time


def parse_tiles(value: object) -> Tiles:
    """Validate `value`, which may be text; 1 is the same as `off`."""
    choices: dict[str, Tiles] = {**{str(choice): choice for choice in TILE_CHOICES}, "1": "off"}
    if (text := str(value).strip().lower()) not in choices:
        raise UsageError(f"tiles must be auto, off or 1 to {MAX_TILES_PER_SIDE}, not '{value}'")
    return choices[text]


def create_windows(size: Size, count: int) -> Array:
    """Return equal, overlapping tiles (n, 4) that cover `size`, `count` along its longer side."""
    starts, sides = [], []
    for length in size:
        tile_count = min(count, max(1, round(count * MAX_TILE_ASPECT_RATIO * length / max(size))))
        sides.append(side := length / (tile_count - OVERLAP * (tile_count - 1)))
        starts.append(np.linspace(0, length - side, tile_count))
    corners = np.array([(x, y) for y, x in product(starts[1], starts[0])])
    return geometry.clip_boxes(np.hstack([corners, corners + sides]).round(2), size)


def read_tiles(photo: ImageSource, size: Size, windows: Array, min_pixels: int) -> Iterator[Image]:
    """Yield the parts of `photo` in `windows` (n, 4), each with at least `min_pixels` if it has.

    The photo is decoded at the smallest scale that gives those, so memory does not follow `size`.
    """
    tile_fraction = geometry.compute_areas(windows)[0] / math.prod(size)
    image = decode_image(photo, math.ceil(min_pixels / tile_fraction))
    boxes = geometry.rescale_boxes(windows, size, image.pixels.shape[1::-1])
    width, height = np.maximum(windows[0, 2:] - windows[0, :2], 1).round().astype(int).tolist()
    return (Image(geometry.crop_box(image.pixels, box), (width, height)) for box in boxes)


def analyse_tile(image: Image, predictor: Predictor) -> ImageAnalysis:
    """Analyse `image`, and detect its leaves already, so that a worker thread does both."""
    analysis = predictor.analyse_image(image)
    analysis.detect_leaves(MIN_PROPOSAL_SCORE)
    return analysis


def choose_tile_count(
    analysis: ImageAnalysis, tiles: Tiles, thresholds: Thresholds, min_pixels: int
) -> int:
    """Return the tiles along the longer side, given the first pass `analysis`; 1 is none.

    That pass cannot tell how small the leaves that it misses are, so `auto` tiles a photo as
    finely as its resolution allows, or not at all.
    """
    if tiles != "auto" or not thresholds.tile_below:
        return tiles if isinstance(tiles, int) else 1
    counts = [
        count
        for count in range(2, MAX_AUTO_TILES_PER_SIDE + 1)
        if geometry.compute_areas(create_windows(analysis.size, count))[0]
        >= MIN_AUTO_PIXEL_RATIO * min_pixels
    ]
    if not counts:
        return 1
    xyxy, scores = analysis.detect_leaves(thresholds.leaf_score)
    # The leaf-presence head can miss many small leaves, so a clear box overrules it.
    is_plausible = analysis.predict_leaf_probability() >= HAS_LEAF_FRACTION * thresholds.has_leaf
    if not is_plausible and scores[0] < MIN_CLEAR_SCORE:
        return 1
    sides = np.sqrt(geometry.compute_areas(xyxy) / math.prod(analysis.size))
    # Weighted towards the large and clear leaves, which a photographer aims at.
    side = np.average(sides, weights=scores**2 * sides + 1e-12)
    return counts[-1] if side < thresholds.tile_below else 1


class TiledAnalysis:
    """An `ImageAnalysis` of the whole `frame` and of the `tiles` in `windows` (n, 4).

    A tile whose leaf probability is under `has_leaf` contributes no boxes.
    """

    def __init__(
        self, frame: ImageAnalysis, windows: Array, tiles: Sequence[ImageAnalysis], has_leaf: float
    ) -> None:
        self.size, self.has_colour, self.preprocessed = (
            frame.size,
            frame.has_colour,
            frame.preprocessed,
        )
        self.tile_count = len(tiles)
        self._views = [frame, *tiles]
        self._windows = np.vstack([geometry.create_frame_box(frame.size), windows])
        self._probabilities = np.array([view.predict_leaf_probability() for view in self._views])
        indices = np.flatnonzero(
            (self._probabilities >= has_leaf) | (np.arange(len(self._views)) == 0)
        )
        detections = []
        for index in indices:
            xyxy, scores = self._views[index].detect_leaves(MIN_PROPOSAL_SCORE)
            detections.append(Detections(xyxy + np.tile(self._windows[index, :2], 2), scores))
        xyxy, scores = merge_tile_detections(self._windows[indices], detections)
        self._detections = Detections(geometry.clip_boxes(xyxy, self.size), scores)

    def predict_leaf_probability(self) -> float:
        """Return the highest of the frame's and the tiles'."""
        return float(self._probabilities.max())

    def detect_leaves(self, min_score: float) -> Detections:
        """Return the merged boxes that reach `min_score`, and always the best box."""
        xyxy, scores = self._detections
        count = max(1, int(np.count_nonzero(scores >= min_score)))
        return Detections(xyxy[:count], scores[:count])

    def classify_boxes(self, xyxy: Array) -> LeafScores:
        """Classify each box in the tile that shows most of it, or in the frame if it fits none."""
        visible = geometry.compute_intersections(xyxy, self._windows)
        visible /= geometry.compute_areas(xyxy)[:, None] + 1e-9
        visible[:, 0] = MIN_VISIBLE_FRACTION
        view_indices, parts = visible.argmax(axis=1), []
        for index in np.unique(view_indices):
            boxes = xyxy[view_indices == index] - np.tile(self._windows[index, :2], 2)
            view = self._views[index]
            parts.append(view.classify_boxes(geometry.clip_boxes(boxes, view.size)))
        rows = np.argsort(np.argsort(view_indices, kind="stable"))
        fields = (
            x[0] if x[0] is None else np.concatenate(x)[rows] for x in zip(*parts, strict=True)
        )
        return LeafScores(*fields)

    def compute_attributions(self, leaves: Sequence[Leaf]) -> list[Array]:
        """Return empty grids, because that of the frame is coarser than a small leaf."""
        return [np.empty((0, 0))] * len(leaves)
