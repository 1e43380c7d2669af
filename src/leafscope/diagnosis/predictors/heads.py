"""The predictor of shipped and trained models: one encoder pass, then small heads."""

from collections.abc import Sequence
from functools import cache, partial

from leafscope.core.types import RGB, Array, Image
from leafscope.diagnosis.attribution import compute_attribution
from leafscope.diagnosis.manifest import ModelFiles, ModelSpec
from leafscope.imaging import geometry
from leafscope.imaging.bands.composites import create_encoder_views
from leafscope.inference.embeddings import LeafEmbeddings, compute_embeddings
from leafscope.inference.encoder import Encoder, OnnxEncoder
from leafscope.inference.findings import Leaf
from leafscope.inference.heads import Detections, HeadNetworks, LeafScores
from leafscope.inference.model_directory import ENCODER_FILE
from leafscope.inference.quality import is_colourful
from leafscope.inference.tissue import TissueMap


class HeadsPredictor:
    """A `Predictor` made of an encoder and its heads; `create_predictor` lists the arguments."""

    def __init__(
        self, spec: ModelSpec, files: ModelFiles, threads: int, encoder: Encoder | None = None
    ) -> None:
        self.spec, self.min_pixels = spec, spec.preprocessing.pixel_count
        self.encoder = encoder or OnnxEncoder(files[ENCODER_FILE], spec.preprocessing, threads)
        self.heads = HeadNetworks(files, threads)

    def analyse_image(self, image: Image) -> "HeadsAnalysis":
        """Encode `image`."""
        return HeadsAnalysis(image, self)

    def classify_boxes(self, analysis: "HeadsAnalysis", xyxy: Array) -> LeafScores:
        """Run the classifier on boxes `xyxy` (n, 4) in full-size pixels."""
        return self.heads.classify_boxes(analysis.features, analysis.to_cells(xyxy))


class HeadsAnalysis:
    """An `ImageAnalysis` that holds the encoder's features, from which any box can be classified.

    A multispectral image may have two encoder views. `features` is that of the first.
    """

    def __init__(self, image: Image, predictor: HeadsPredictor) -> None:
        self._predictor, self._heads, self._spec = predictor, predictor.heads, predictor.spec
        inputs = list(map(self._spec.preprocessing, create_encoder_views(image).values()))
        self._views = list(map(predictor.encoder.encode_image, inputs))
        self._image, self.size, self.features = image, image.full_size, self._views[0]
        self.preprocessed = inputs[0] if image.bands == RGB else None
        self.has_colour = image.bands != RGB or bool(is_colourful(inputs[0]))
        self._tissues: list[TissueMap] = []
        # Cached, because the decision to tile and the diagnosis ask for the same boxes.
        self._detect_cells = cache(partial(self._heads.detect_leaves, self.features))

    def predict_leaf_probability(self) -> float:
        """Return the probability that the image shows any leaf."""
        return self._heads.predict_leaf_probability(self.features)

    def detect_leaves(self, min_score: float) -> Detections:
        """Return the boxes that reach `min_score`, and always the best box."""
        cell_boxes, scores = self._detect_cells(min_score)
        xyxy = geometry.rescale_boxes(cell_boxes, self.features.grid, self.size)
        return Detections(geometry.clip_boxes(xyxy, self.size), scores)

    def detect_main_leaf(self) -> Array:
        """Return the box (1, 4) that a photo-level label refers to: the largest score x area."""
        xyxy, scores = self.detect_leaves(self._spec.thresholds.leaf_score)
        return xyxy[[int((scores * geometry.compute_areas(xyxy)).argmax())]]

    def classify_boxes(self, xyxy: Array) -> LeafScores:
        """Classify the leaves in `xyxy` (n, 4)."""
        return self._predictor.classify_boxes(self, xyxy)

    def embed_boxes(self, xyxy: Array) -> LeafEmbeddings:
        """Embed the leaves in `xyxy` (n, 4). The model's files must include a tissue head."""
        image, spectra = self._image, None
        if image.bands != RGB:
            cell_means = geometry.resize_by_area(image.pixels, self.features.grid).clip(0)
            spectra = (cell_means / image.full_scale).reshape(-1, len(image.bands))
        self._tissues = self._tissues or list(map(self._heads.predict_tissue, self._views))
        return compute_embeddings(self.to_cells(xyxy), self._views, self._tissues, spectra)

    def compute_attributions(self, leaves: Sequence[Leaf]) -> list[Array]:
        """Return a grid (rows, columns) for each leaf, by classifying every cell as a box."""
        grid = self.features.grid
        xyxy = geometry.rescale_boxes(geometry.create_cell_boxes(grid), grid, self.size)
        scores = self.classify_boxes(xyxy)
        attributions = (compute_attribution(leaf, xyxy, scores, self._spec) for leaf in leaves)
        return [values.reshape(grid[::-1]) for values in attributions]

    def to_cells(self, xyxy: Array) -> Array:
        """Convert boxes from full-size pixels to grid cells."""
        return geometry.rescale_boxes(xyxy, self.size, self.features.grid)
