"""Anomaly detection on real photos, from the training and validation splits only."""

import numpy as np
import pytest
from imaging.image_factory import encode_with_orientation
from PIL import Image, ImageDraw
from scipy.ndimage import distance_transform_edt
from sklearn.metrics import roc_auc_score

import leafscope
from leafscope import anomaly

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def bean_model(data, tmp_path_factory):
    healthy = sorted((data / "beans/train/healthy").iterdir())[:30]
    return anomaly.fit(healthy, out=tmp_path_factory.mktemp("beans"))


def test_diseased_field_photos_score_higher(data, bean_model):
    summary = leafscope.evaluate(data / "beans", model=bean_model, split="valid").summary
    assert summary["metrics"]["auroc"]["value"] > 0.94


def test_diseased_training_photos_are_reported_as_outliers_and_excluded(data, tmp_path):
    coffee = {path.name: sorted(path.iterdir()) for path in (data / "coffee/train").iterdir()}
    mislabelled = [*coffee["rust"][:2], coffee["miner"][0], coffee["phoma"][0]]
    model = anomaly.fit([*coffee["healthy"][:36], *mislabelled], out=tmp_path)
    outliers = {outlier.source for outlier in model.spec.suspects}
    assert len(outliers & {f"{photo.parent.name}/{photo.name}" for photo in mislabelled}) >= 3
    healthy, diseased = model.score(coffee["healthy"][36:56]), model.score(coffee["rust"][2:22])
    assert roc_auc_score([0] * 20 + [1] * 20, [r.score for r in healthy + diseased]) > 0.97
    assert sum(r.anomalous for r in diseased) >= 18 and sum(r.anomalous for r in healthy) <= 3


def test_lesion_counts_on_the_leaf_and_not_on_the_background(data, bean_model):
    photo = Image.open(sorted((data / "beans/train/healthy").iterdir())[35])
    original = bean_model.score(photo)

    def score_with_lesion(mask):
        innermost_cell = np.unravel_index(distance_transform_edt(mask).argmax(), mask.shape)
        y, x = (np.array(innermost_cell) + 0.5) * 400 / 21
        ImageDraw.Draw(copy := photo.copy()).circle((x, y), 18, (90, 50, 30), (190, 180, 60), 5)
        return bean_model.score(copy)

    background = np.isnan(original.heat)
    assert score_with_lesion(~background).anomalous
    assert not original.anomalous and not score_with_lesion(background).anomalous


def test_exif_orientation_does_not_change_the_score(data, bean_model):
    photo = Image.open(sorted((data / "beans/valid/bean_rust").iterdir())[0])
    upright, rotated = bean_model.score([encode_with_orientation(photo, tag) for tag in (1, 6)])
    assert rotated.score == pytest.approx(upright.score, abs=0.5)


@pytest.mark.parametrize("colour", ["black", "white", "saddlebrown"])
def test_blank_frame_has_no_leaf(bean_model, colour):
    assert bean_model.score(Image.new("RGB", (400, 300), colour)).status == "no_leaf"
