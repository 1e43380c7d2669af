"""Rebuild the tissue head, which predicts for each cell whether it is leaf and has symptoms.

Usage: python recipes/tissue.py DATA WORK    WORK/tissue.onnx is the result; run again to resume.
"""

import sys
from dataclasses import replace
from pathlib import Path

from leafscope.core.files import write_atomically
from leafscope.core.types import Sample
from leafscope.datasets import read_dataset
from leafscope.inference.bundle import load_encoder_bundle
from leafscope.inference.model_directory import TISSUE_HEAD_FILE
from leafscope.knowledge.labels import LabelMatcher, load_catalogue
from leafscope.training.tissue_head import train_tissue_head


def read_training_samples(data: Path, name: str) -> list[Sample]:
    """Read the training split of DATA/name, with any leaf masks in DATA/name-leaf-masks."""
    samples = []
    for sample in read_dataset(data / name, LabelMatcher(load_catalogue())).split("train"):
        relative_path = sample.path.relative_to(data / name).with_suffix(".png")
        mask = data / f"{name}-leaf-masks" / relative_path
        samples.append(replace(sample, mask_path=mask if mask.exists() else None))
    return samples


def rebuild_tissue_head(data: Path, work: Path, step_count: int = 2500) -> None:
    """Train on PlantDoc and PlantVillage."""
    field, lab = (read_training_samples(data, name) for name in ("plantdoc", "plantvillage"))
    graph = train_tissue_head(field, lab, load_encoder_bundle(), work, step_count)
    with write_atomically(work / TISSUE_HEAD_FILE) as temporary_path:
        temporary_path.write_bytes(graph)


if __name__ == "__main__":
    rebuild_tissue_head(*(Path(argument).absolute() for argument in sys.argv[1:]))
