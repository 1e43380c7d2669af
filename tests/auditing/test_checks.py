"""The label and background checks, on generated features and on real photos."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import leafscope
from leafscope.auditing import background_bias
from leafscope.auditing.features import AuditFeatures
from leafscope.auditing.label_noise import find_mislabels
from leafscope.auditing.samples import AuditSample
from leafscope.core.types import Boxes, Sample

LABELS = ("apple/healthy", "apple/scab", "tomato/healthy", "tomato/mold")


def create_sample(index, **annotation):
    sample = Sample(Path(f"{index}.jpg"), (100, 100), **annotation)
    return AuditSample(sample.path.name, "all", sample)


def create_features(class_indices, rng, background_offset=0):
    centres = 8 * np.eye(4).repeat(8, axis=1)[class_indices]
    embeddings = centres + rng.normal(size=centres.shape)
    statistics = rng.normal(background_offset, 1, 12)
    return AuditFeatures(None, embeddings, np.ones((4, 4), bool), statistics)


def create_singleton_groups(samples):
    return [[index] for index in range(len(samples))]


def test_near_duplicates_do_not_confirm_a_wrong_label():
    rng = np.random.default_rng(0)
    samples = [create_sample(n, label=LABELS[n % 4]) for n in range(80)]
    features = [create_features([n % 4], rng) for n in range(80)]
    assert find_mislabels(samples, features, create_singleton_groups(samples)) == ([], 80)
    groups = [*create_singleton_groups(samples), list(range(80, 90))]
    samples += [create_sample(n, label="tomato/mold") for n in range(80, 90)]
    mislabels, _ = find_mislabels(samples, features + [create_features([0], rng)] * 10, groups)
    assert [(s.path, s.model_label) for s in mislabels] == [
        (f"{n}.jpg", "apple/healthy") for n in range(80, 90)
    ]


def test_mislabelled_box_is_reported_and_tiny_box_is_skipped():
    rng = np.random.default_rng(0)
    xyxy = [[0, 0, 40, 40], [50, 50, 90, 90], [95, 95, 99, 99]]
    class_indices = [[n % 4, (n + 1) % 4, 0] for n in range(40)]
    samples = [
        create_sample(n, boxes=Boxes(xyxy, (LABELS[first], LABELS[second], "tomato/mold")))
        for n, (first, second, _) in enumerate(class_indices)
    ]
    class_indices[6][1] = 1
    features = [create_features(indices, rng) for indices in class_indices]
    (mislabel,), checked_count = find_mislabels(samples, features, create_singleton_groups(samples))
    assert (mislabel.path, mislabel.box, checked_count) == ("6.jpg", (50, 50, 90, 90), 80)
    assert (mislabel.label, mislabel.model_label) == ("tomato/mold", "apple/scab")


def test_background_bias_is_attributed_to_its_crop():
    rng = np.random.default_rng(0)
    samples = [create_sample(n, label=LABELS[n % 4]) for n in range(120)]
    features = [create_features([0], rng, background_offset=2 * (n % 4 == 3)) for n in range(120)]
    groups = create_singleton_groups(samples)
    indices = background_bias.select_background_photos(samples, features, groups)
    bias_tests = background_bias.measure_background_bias(indices, features)
    expected = {None: False, "apple": False, "tomato": True}
    assert {test.crop: test.found for test in bias_tests} == expected


def test_macro_auroc_matches_scikit_learn():
    rng = np.random.default_rng(0)
    targets, scores = rng.integers(3, size=50), rng.dirichlet(np.ones(3), 10).repeat(5, axis=0)
    expected = roc_auc_score(targets, scores, multi_class="ovr")
    assert background_bias._compute_macro_auroc(targets, scores) == pytest.approx(expected)


def copy_photos(directories, root, count):
    for directory in directories:
        (root / directory.name).mkdir()
        photos = sorted(directory.iterdir())
        for photo in photos[:: len(photos) // count][:count]:
            shutil.copy(photo, root / directory.name)
    return root


@pytest.mark.integration
def test_plantvillage_cherry_has_background_bias(data, tmp_path):
    root = copy_photos((data / "plantvillage/train").glob("Cherry*"), tmp_path, 14)
    (bias_test,) = leafscope.audit(root).shortcuts
    assert bias_test.found


@pytest.mark.integration
def test_beans_have_only_the_injected_mislabel(data, tmp_path):
    root = copy_photos((data / "beans/train").iterdir(), tmp_path, 16)
    moved = sorted((root / "healthy").iterdir())[0]
    moved.rename(root / "angular_leaf_spot" / moved.name)
    result = leafscope.audit(root)
    assert [(Path(s.path).name, s.model_label) for s in result.suspects] == [
        (moved.name, "healthy")
    ]
    assert not (result.twins or result.problems or result.shortcuts[0].found)
