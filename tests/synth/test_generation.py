"""`synth generate`, its quality filter, `synth explain`, and the isolation of synthetic images."""

import shutil

import numpy as np
import pytest
from baselines.fixtures import NO_LOG
from hypothesis import given
from hypothesis import strategies as st
from inference.stand_in_bundle import substitute_bundle
from PIL import Image

import leafscope
from leafscope.core.errors import DatasetError
from leafscope.datasets import read_dataset, train_and_valid
from leafscope.imaging.metadata.provenance import is_synthetic
from leafscope.synth.embeddings import ImageEmbedder, load_leaf_crops
from leafscope.synth.generation import compute_quotas
from leafscope.synth.guided_backpropagation import build_guided_classifier, compute_guided_gradient
from leafscope.synth.quality_filter import QualityFilter
from leafscope.training.onnx_export import read_weights


@pytest.fixture(scope="module")
def output_directory(lab_dataset, tmp_path_factory):
    """Holds an almost untrained generator in `gan`, and six of its images in `leaves`."""
    directory = tmp_path_factory.mktemp("synth")
    with pytest.MonkeyPatch.context() as monkeypatch:
        substitute_bundle(monkeypatch, directory)
        options = {"method": "dcgan", "width": 32, "batch": 4, "steps": 1, "cache": directory}
        leafscope.synth.train(lab_dataset, out=directory / "gan", **options, **NO_LOG)
        options = {"model": directory / "gan", "fewest": 3, "most": 3, "gate": False}
        leafscope.synth.generate(lab_dataset, out=directory / "leaves", **options, **NO_LOG)
    return directory


@given(st.lists(st.integers(1, 5000), min_size=1, max_size=9))
def test_rarer_classes_get_larger_quotas(counts):
    quotas = compute_quotas(dict(zip("abcdefghi", counts, strict=False)), 100, 300)
    ordered = [quota for _, quota in sorted(zip(counts, quotas.values(), strict=True))]
    assert ordered == sorted(ordered, reverse=True) and ordered[0] <= 300 and ordered[-1] == 100


@pytest.mark.integration
def test_quality_filter_reports_each_reason(data):
    labels = ["Grape___Esca_(Black_Measles)", "Blueberry___healthy", "Strawberry___Leaf_scorch"]
    splits = read_dataset(data / "plantvillage").splits
    train, valid = (
        [[sample for sample in splits[split] if sample.label == label] for label in labels]
        for split in ("train", "valid")
    )
    quality_filter = QualityFilter(sum(train, []), ImageEmbedder(64))

    def list_reasons(samples, transform=np.copy):
        images = np.array([transform(pixels) for pixels, _ in load_leaf_crops(samples, 64)])
        return [reasons for _, reasons in quality_filter.check_images(labels[1], images)]

    def add_random_blocks(pixels):
        pixels, blocks = pixels.copy(), np.random.default_rng(0).integers(0, 256, (4, 4, 3))
        pixels[16:48, 16:48] = blocks.repeat(8, 0).repeat(8, 1)
        return pixels

    assert list_reasons(valid[1]).count([]) >= 0.7 * len(valid[1])
    assert all("other_class" in reasons for reasons in list_reasons(valid[2]))
    assert all("unlike" in reasons for reasons in list_reasons(valid[1], add_random_blocks))
    assert all("copy" in reasons for reasons in list_reasons(train[1][:8], np.fliplr))


@pytest.mark.integration
def test_untrained_generator_passes_no_leaf(lab_dataset, output_directory, tmp_path, run_cli):
    command = "synth", "generate", lab_dataset, "--model", output_directory / "gan"
    command += "--out", tmp_path / "out", "--fewest", 2, "--most", 2
    status, _, errors = run_cli(*command)
    assert status == 2 and "passed the quality filter" in errors
    assert not list(tmp_path.glob("*out*"))
    status, output, _ = run_cli(*command, "--no-gate")
    assert status == 0 and "100% were kept" in output and "Fréchet" in output
    assert run_cli(*command, "--no-gate")[0] == 2
    (tmp_path / "out/user.jpg").write_bytes(b"user data")
    assert run_cli(*command, "--no-gate", "--overwrite")[0] == 2
    assert (tmp_path / "out/user.jpg").exists()


def test_synthetic_images_never_reach_validation_or_test(lab_dataset, output_directory, tmp_path):
    paths = sorted(output_directory.glob("leaves/*/*.jpg"))
    assert len(paths) == 6
    assert all(b"trainedAlgorithmicMedia" in path.read_bytes() for path in paths)
    mixed = shutil.copytree(lab_dataset, tmp_path / "mixed")
    for split in ("train", "valid"):
        shutil.copy(paths[0], mixed / split / "fig___healthy/renamed.jpg")
        Image.open(paths[1]).save(mixed / split / "fig___healthy" / f"{paths[1].stem}.png")
    for is_allowed in (False, True):
        splits = read_dataset(mixed, synthetic=is_allowed).splits
        assert (len(splits["train"]), len(splits["valid"])) == (14 + 2 * is_allowed, 4)
    for seed in range(4):
        _, valid = train_and_valid(read_dataset(mixed / "train", synthetic=True), seed)
        assert valid and not any(is_synthetic(sample.path) for sample in valid)
    with pytest.raises(DatasetError, match="synthetic"):
        leafscope.evaluate(output_directory / "leaves")


def test_images_made_from_held_out_photos_are_rejected(lab_dataset, output_directory, tmp_path):
    swapped, options = tmp_path / "swapped", {"out": tmp_path / "out"} | NO_LOG
    shutil.copytree(lab_dataset / "train", swapped / "valid")
    shutil.copytree(lab_dataset / "valid", swapped / "train")
    with pytest.raises(DatasetError, match="14 photos that are held out"):
        leafscope.train(swapped, synthetic=[output_directory / "leaves"], **options)
    with pytest.raises(DatasetError, match="held out"):
        leafscope.synth.generate(swapped, model=output_directory / "gan", **options)


@pytest.mark.integration
def test_guided_gradient_is_largest_on_the_spots(lab_dataset, output_directory, tmp_path, run_cli):
    options = {"preset": "small", "from_scratch": True, "side": 64, "batch": 8, "steps": 30}
    options |= {"method": "test_resnet", "out": tmp_path / "model"}
    model = leafscope.train(lab_dataset, **options, **NO_LOG)
    stored_names = {"network.normalise.mean", "network.normalise.deviation", "network.body.fc.bias"}
    assert stored_names < read_weights(model.files["network.onnx"]).keys()
    photo = min(lab_dataset.glob("valid/*spots/*.png"))
    pixels = np.asarray(Image.open(photo).resize((64, 64)))
    probabilities, gradient = compute_guided_gradient(build_guided_classifier(model), pixels)
    assert probabilities.max() == pytest.approx(model.diagnose(photo).confidence, abs=2e-3)
    assert np.abs(gradient)[16:48, 16:48].mean() > 1.5 * np.abs(gradient).mean()

    command = "synth", "explain", photo, output_directory / "leaves", tmp_path / "absent.jpg"
    status, _, errors = run_cli(*command, "--model", tmp_path / "model", "--out", tmp_path)
    assert status == 1 and "absent.jpg" in errors and (tmp_path / "guided.leafscope.jpg").exists()
    _, _, errors = run_cli(
        "synth", "explain", photo, "--model", "field", "--out", tmp_path / "other"
    )
    assert "not a convolutional" in errors
