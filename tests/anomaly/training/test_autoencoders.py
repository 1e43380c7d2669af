import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from anomaly.leaves import CAMERA, generate_leaf

from leafscope import anomaly
from leafscope.anomaly import autoencoder_detector as inference
from leafscope.anomaly.training import ano_ae, autoencoder
from leafscope.anomaly.training.fitting import train_autoencoder
from leafscope.clustering.training import clu_ae
from leafscope.core.progress import ignore_progress
from leafscope.training.onnx_export import export_onnx
from leafscope.training.trainer import Hardware, run_training

IMAGES = [inference.prepare_input(CAMERA.read(generate_leaf(n)), 16).pixels for n in range(8)]
PAPER_FILTERS = {
    "s3": [2, 4, 8, 16, 8, 4, 2],
    "s5": [2, 4, 8, 16, 8, 4, 2],
    "m3": [4, 6, 8, 10, 8, 6, 4],
    "m5": [4, 6, 8, 10, 8, 6, 4],
    "b3": [32, 64, 128, 256, 128, 64, 32],
}


@pytest.fixture(autouse=True)
def short_epochs(tmp_path, monkeypatch):
    monkeypatch.setattr(ano_ae, "MIN_EPOCH_SIZE", 24)
    monkeypatch.setenv("LEAFSCOPE_CACHE", str(tmp_path / "cache"))


def list_filter_counts(architecture, kernel_size):
    modules = autoencoder.Autoencoder(architecture, 4).modules()
    layers = [module for module in modules if isinstance(module, torch.nn.Conv2d)]
    return [layer.out_channels for layer in layers if layer.kernel_size[0] == kernel_size]


def create_task(architecture, images, training_count, epochs):
    indices, options = range(len(images)), inference.AutoencoderOptions(16, epochs, seed=0)
    training, validation = indices[:training_count], indices[training_count:]
    return autoencoder.AutoencoderTask(architecture, images, training, validation, options)


def run_task(task, checkpoint_path, progress=ignore_progress):
    state = run_training(task, checkpoint_path, Hardware(), "", progress, task.steps_per_epoch)
    return autoencoder.get_validation_losses(state)


def test_architectures_match_the_paper():
    for variant, filters in PAPER_FILTERS.items():
        assert list_filter_counts(ano_ae.get_architecture(variant), int(variant[1]))[::2] == filters
    assert list_filter_counts(clu_ae.ARCHITECTURE, 3) == [8, 16, 32, 64, 32, 16, 8]


@pytest.mark.integration
@pytest.mark.parametrize("variant", PAPER_FILTERS)
def test_every_variant_fits_saves_and_scores(variant, stacks, tmp_path):
    anomaly.fit(stacks / "fit", out=tmp_path / "m", method=f"ano-ae-{variant}", side=16, epochs=3)
    model = anomaly.load(tmp_path / "m")
    losses = model.spec.autoencoder.validation_losses
    assert len(losses) == 3 and losses[-1] < losses[0]
    result = model.score(stacks / "test/diseased/26.tif")
    assert result.score == result.scores["s_z"] and result.scores["s_x"] > 0
    assert len(model.spec.healthy_scores) <= 6  # the 30% that are not in the training split


@pytest.mark.integration
def test_exported_scores_match_the_definitions_in_the_paper():
    network = autoencoder.Autoencoder(ano_ae.get_architecture("m3"), 4).eval()
    pixels = torch.tensor(IMAGES[0][None])
    with torch.no_grad():
        latent = network.encoder(pixels)
        output = network.decoder(latent)
        pairs = {"s_x": (pixels, output), "s_z": (latent, network.encoder(output))}
    expected = {name: float((a - b).norm() ** 2 / a.norm() ** 2) for name, (a, b) in pairs.items()}
    graph = export_onnx(network, {"pixels": pixels}, ["reconstruction", "code", "recode"], {}, True)
    settings = inference.AutoencoderSettings(side=16)
    detector = inference.AutoencoderDetector({"autoencoder.onnx": graph}, settings, 1)
    assert detector.compute_scores(IMAGES[0])[0] == pytest.approx(expected, rel=1e-3)


def test_resumed_run_equals_an_uninterrupted_one(tmp_path):
    first_steps = []

    def interrupt_second_epoch(steps, total, title):
        first_steps.append(steps[0])
        if len(first_steps) == 2:
            raise KeyboardInterrupt
        return steps

    interrupted, resumed, uninterrupted = (
        create_task(ano_ae.get_architecture("s3"), IMAGES, 6, epochs=3) for _ in range(3)
    )
    with pytest.raises(KeyboardInterrupt):
        run_task(interrupted, tmp_path / "resumed.pt", interrupt_second_epoch)
    losses = run_task(resumed, tmp_path / "resumed.pt", interrupt_second_epoch)
    assert first_steps == [0, 6, 6, 12]
    assert losses == run_task(uninterrupted, tmp_path / "uninterrupted.pt")
    weights = (task.best_network.state_dict() for task in (resumed, uninterrupted))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.integration
def test_training_stops_early_and_exports_the_best_epoch(tmp_path, monkeypatch):
    monkeypatch.setattr(autoencoder, "EARLY_STOPPING_EPOCHS", 2)
    inverted = 1 - IMAGES[0]
    task = create_task(clu_ae.ARCHITECTURE, [*IMAGES, inverted], 8, epochs=200)
    graph, losses = train_autoencoder(task, tmp_path / "run.pt", ignore_progress)
    assert len(losses) == np.argmin(losses) + 3 < 200
    output = inference.OnnxSession(graph, 1)(pixels=inverted[None])[0]
    assert ((output - inverted) ** 2).mean() == pytest.approx(min(losses), rel=1e-4)


@pytest.mark.integration
def test_autoencoder_scores_and_draws_without_torch(stacks, run_cli, tmp_path):
    options = "--method", "ano-ae-s3", "--score", "s_x", "--side", 16, "--epochs", 1
    assert run_cli("anomaly", "fit", stacks / "fit", "--out", tmp_path / "m", *options)[0] == 0
    program = "import sys; sys.modules['torch'] = None; from leafscope.cli.app import main; main()"
    command = ["anomaly", "score", stacks / "fit/0.tif", "--model", "m", "--json", "--out", "out"]
    process = subprocess.run(
        [sys.executable, "-c", program, *command], cwd=tmp_path, capture_output=True
    )
    assert json.loads(process.stdout)["cue"] == "s_x", process.stderr
    assert len(list(tmp_path.glob("out/*.bands.leafscope.jpg"))) == 1
