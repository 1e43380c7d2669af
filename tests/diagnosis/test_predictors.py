"""The contract of `Predictor` and `ImageAnalysis`, which every kind of model must meet."""

import numpy as np
import pytest
from diagnosis.stand_in_models import MODEL_KINDS, build_model, draw_leaf
from inference.stand_in_bundle import write_bundle

import leafscope
from leafscope.core.types import Image
from leafscope.diagnosis.manifest import write_model
from leafscope.diagnosis.predictors.factory import create_predictor
from leafscope.inference.bundle import EncoderBundle

FULL_SIZE = 600, 400  # the image is decoded at a quarter of this size
IMAGE = Image(draw_leaf(), FULL_SIZE)
BOXES = np.array([[0, 0, *FULL_SIZE], [230, 150, 350, 250], [10, 10, 10.5, 10.5]], np.float32)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    write_bundle(directory := tmp_path_factory.mktemp("bundle"))
    return EncoderBundle(directory)


@pytest.fixture(scope="module", params=MODEL_KINDS)
def model(request, bundle, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    write_model(directory, *build_model(request.param, bundle), card="")
    return leafscope.load(directory)


@pytest.fixture(scope="module")
def predictor(model):
    return create_predictor(model.spec, model.files, threads=1)


def test_analysis_reports_size_colour_and_leaf_probability(predictor):
    analysis = predictor.analyse_image(IMAGE)
    assert predictor.min_pixels > 0 and analysis.size == FULL_SIZE and analysis.has_colour is True
    assert 0 <= analysis.predict_leaf_probability() <= 1
    grey_image = Image(IMAGE.pixels[..., [1, 1, 1]], FULL_SIZE)
    assert predictor.analyse_image(grey_image).has_colour is False


@pytest.mark.parametrize("min_score", [0.01, 0.5, 1.0])
def test_detections_are_sorted_in_full_size_pixels_and_never_empty(predictor, min_score):
    xyxy, scores = predictor.analyse_image(IMAGE).detect_leaves(min_score)
    assert xyxy.shape == (len(scores), 4) and len(scores) >= 1
    assert (np.diff(scores) <= 0).all() and (scores[1:] >= min_score).all()
    assert (xyxy >= 0).all() and (xyxy[:, 2:] <= FULL_SIZE).all()
    assert xyxy[0, 3] > IMAGE.pixels.shape[0]


def test_any_box_is_classified_independently_of_the_others(model, predictor):
    analysis = predictor.analyse_image(IMAGE)
    scores = analysis.classify_boxes(BOXES)
    assert scores.probabilities.shape == (len(BOXES), len(model.spec.labels))
    np.testing.assert_allclose(scores.probabilities.sum(axis=1), 1, atol=1e-5)
    assert scores.disease_probability.shape == scores.familiarity.shape == (len(BOXES),)
    assert (abs(scores.disease_probability - 0.5) <= 0.5 + 1e-6).all()
    assert np.isfinite(scores.familiarity).all()
    assert scores.presence is None or scores.presence.shape == scores.probabilities.shape
    single = analysis.classify_boxes(BOXES[1:2])
    np.testing.assert_allclose(single.probabilities[0], scores.probabilities[1], atol=1e-5)


def test_each_leaf_has_an_attribution_grid(model):
    diagnosis, grids = model.explain_photo(IMAGE.pixels)
    assert len(grids) == len(diagnosis.leaves) >= 1
    for grid in grids:
        assert grid.ndim == 2 and ((grid >= 0) & (grid <= 1)).all()
        assert (grid.size == 0) == bool(model.spec.baseline)


def test_a_given_encoder_replaces_the_stored_one_and_runs_once(bundle):
    class CountingEncoder:
        spec, call_count = bundle.spec, 0

        def encode_image(self, pixels):
            self.call_count += 1
            return bundle.create_encoder(threads=1).encode_image(pixels)

    (spec, files), encoder = build_model("fewshot_added", bundle), CountingEncoder()
    analysis = create_predictor(spec, files, 1, encoder).analyse_image(IMAGE)
    analysis.classify_boxes(analysis.detect_leaves(0.3).xyxy)
    assert encoder.call_count == 1
