"""Rebuild the shipped severity model.

Usage: python recipes/severity.py DATA WORK    WORK/severity is the result; run again to resume.

The first stage uses no coffee leaves. Its model, WORK/no-coffee, shows what `severity fit` achieves
on a crop that the network has never seen.
"""

import sys
from dataclasses import replace
from pathlib import Path

import torch
from tissue import read_training_samples

from leafscope.cli.console import log_progress
from leafscope.inference.model_directory import write_model_directory
from leafscope.severity.manifest import SEGMENTER_FILE, SeveritySpec
from leafscope.severity.training.data import SegmentationData, load_segmentation_data
from leafscope.severity.training.task import SegmentationTask
from leafscope.severity.training.unet import LesionUnet, export_unet
from leafscope.training.trainer import Hardware, get_checkpoint_path, run_training

HOLD_OUT_INTERVAL = 6  # Every sixth coffee leaf is held out for tuning, and is never trained on.
LESION_BIAS = 1.2  # a logit; without it, the lesions of the held-out leaves were 10% too small
STAGES = {"no-coffee": (900, 3e-3), "severity": (3200, 2e-3)}  # step count and learning rate


def select_data(data: Path) -> SegmentationData:
    """Load the coffee masks, PlantVillage with its leaf masks, and every second PlantDoc photo."""
    field, lab = (read_training_samples(data, name) for name in ("plantdoc", "plantvillage"))
    coffee = data / "coffee-masks/train"
    photos = sorted(coffee.glob("images/*.jpg"))
    del photos[::HOLD_OUT_INTERVAL]
    masks = {photo: coffee / "masks" / f"{photo.stem}.png" for photo in photos}
    return load_segmentation_data(masks, lab, field[::2])


def rebuild_severity_model(data: Path, work: Path) -> None:
    """Train the `STAGES` in turn, and write a model directory for each."""
    torch.manual_seed(0)
    network, all_data = LesionUnet().to(memory_format=torch.channels_last), select_data(data)
    card = Path(__file__).with_name("severity-card.md").read_text(encoding="utf-8")
    for name, (step_count, rate) in STAGES.items():
        stage_data = replace(all_data, annotated=[]) if name == "no-coffee" else all_data
        task = SegmentationTask(network, stage_data, step_count, rate)
        run_training(task, get_checkpoint_path(work, name), Hardware(), name, log_progress)
        network.output.bias.data[1] += LESION_BIAS * bool(stage_data.annotated)
        files = {SEGMENTER_FILE: export_unet(network)}
        write_model_directory(work / name, SeveritySpec(name=name), files, card, overwrite=True)


if __name__ == "__main__":
    rebuild_severity_model(*(Path(argument).absolute() for argument in sys.argv[1:]))
