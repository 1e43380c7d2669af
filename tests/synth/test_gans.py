"""Training of the three GANs."""

import numpy as np
import pytest
import torch
from baselines.fixtures import NO_LOG
from scipy.linalg import sqrtm
from torch.optim.swa_utils import AveragedModel

import leafscope
from leafscope.inference.session import OnnxSession
from leafscope.synth.embeddings import compute_distances
from leafscope.synth.model import GENERATOR_FILE, LATENT_SIZE, convert_to_uint8, create_gan_config
from leafscope.synth.task import GanTask, _update_average

GANS = ["dcgan", "progan", "stylegan"]


def train_gan(dataset, out, method, **options):
    defaults = {"preset": "small", "width": 32, "batch": 4, "side": 64 if method == "dcgan" else 16}
    return leafscope.synth.train(dataset, out=out, method=method, **NO_LOG, **defaults | options)


def generate_paired_images(model, count):
    """Return (labels, count, side, side, 3), with the same noise for each label."""
    session = OnnxSession((model.directory / GENERATOR_FILE).read_bytes(), 1)
    shape = count, LATENT_SIZE + model.spec.grain
    noise = np.random.default_rng(0).standard_normal(shape, np.float32)
    batches = (session(noise=noise, labels=np.full(count, index))[0] for index in range(2))
    return np.array([convert_to_uint8(pixels) for pixels in batches], float)


@pytest.mark.integration
@pytest.mark.usefixtures("stand_in_encoder")
@pytest.mark.parametrize("method", GANS)
def test_every_gan_trains_saves_and_generates(method, lab_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("leafscope.training.trainer.DEFAULT_VALIDATION_COUNT", 2)
    model = train_gan(lab_dataset, tmp_path / "gan", method, steps=20)
    side, label = model.spec.recipe.side, model.spec.labels[0]
    images = model.generate_images(label, range(3), 0)
    assert images.shape == (3, side, side, 3)
    third_image = model.generate_images(label, range(2, 3), 0)[0]
    assert np.abs(third_image - images[2].astype(int)).max() <= 1
    # After so few steps DCGAN's images have little contrast; the slow test sets higher bounds.
    first_class, second_class = generate_paired_images(model, 8)
    assert first_class.std(axis=0).mean() > 0.03, "the noise changes the image"
    assert np.abs(first_class - second_class).mean() > 0.03, "the label changes the image"
    sheets = sorted(path.name for path in (tmp_path / "gan.progress").glob("step-*.jpg"))
    assert sheets == ["step-0000000.jpg", "step-0000010.jpg", "step-0000020.jpg"]
    page = (tmp_path / "gan/curves.html").read_text(encoding="utf-8")
    assert "Fréchet" in page and page.count("<svg") == 3
    resumed = train_gan(lab_dataset, tmp_path / "resumed", method, steps=20)
    assert resumed.spec.sha256 == model.spec.sha256


@pytest.mark.slow
@pytest.mark.parametrize("method", GANS)
def test_every_gan_learns_varied_leaves_of_each_class(method, lab_dataset, tmp_path):
    model = train_gan(lab_dataset, tmp_path / "gan", method, steps=400, batch=8, rate=2e-3)
    images = generate_paired_images(model, 16)
    margin = images.shape[2] // 4
    centres = images[:, :, margin:-margin, margin:-margin]
    red, green, _ = centres[0].mean(axis=(0, 1, 2))
    assert green > red + 30 and images[0, :, 0, 0].mean() > 130, "a green leaf on grey"
    assert images.std(axis=1).mean(axis=(1, 2, 3)).min() > 2, "no class collapses to one image"
    assert np.abs(centres[0] - centres[1]).mean() > 2, "the classes differ"


@pytest.mark.slow
@pytest.mark.parametrize("method", ["dcgan", "stylegan"])
def test_gan_trains_in_two_processes(method, lab_dataset, tmp_path):
    model = train_gan(lab_dataset, tmp_path / "gan", method, steps=18, devices=2)
    assert "2 processes" in model.spec.hardware


@pytest.mark.parametrize("method", GANS)
def test_paper_presets_have_the_published_sizes(method):
    config, sides = create_gan_config(method), []
    assert (config.amsgrad, config.rate, config.batch) == (True, 0.003, 5) or method != "stylegan"
    with torch.device("meta"):
        task, labels = GanTask(config, "", np.arange(2), 0), torch.arange(2)
        for growth in map(task.compute_growth, (0, config.steps // 5, config.steps - 1)):
            pixels = task.modules["generator"].eval()(
                torch.empty(2, task.noise_size), labels, growth
            )
            assert task.discriminator(pixels, labels, growth).shape == (2,)
            sides.append(pixels.shape[3])
    assert sides == ([64] * 3 if method == "dcgan" else [4, 32, 256])


def test_average_has_a_growing_half_life_and_includes_buffers():
    network, expected = torch.nn.BatchNorm1d(1), 0
    average = AveragedModel(network, avg_fn=_update_average, use_buffers=True)
    for step in range(100):
        network.weight.data.fill_(step)
        network.running_mean.fill_(step)
        average.update_parameters(network)
        expected += (step - expected) * (1 - 0.5 ** (1 / (0.05 * (step + 1))))
    actual = [average.module.weight.item(), average.module.running_mean.item()]
    assert actual == pytest.approx([expected] * 2, rel=1e-5)


def test_distances_match_their_definitions():
    first, similar, shifted = np.random.default_rng(0).normal(size=(3, 300, 6))
    shifted = 2 * shifted + 1
    a, b = np.cov(first.T), np.cov(shifted.T)
    mean_term = np.square(first.mean(axis=0) - shifted.mean(axis=0)).sum()
    expected = mean_term + np.trace(a + b - 2 * sqrtm(a @ b).real)
    distances = compute_distances(first, shifted)
    assert distances["frechet"] == pytest.approx(expected, abs=0.06)
    assert abs(compute_distances(first, similar)["kernel"]) < 0.05 < distances["kernel"]
