"""Rebuild `field` from DINOv2's weights, the shipped tissue head and the training sources.

DATA and CORPUS are as in corpus.py. WORK/field is the result; run the command again to resume.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import corpus
from no_leaf import build_no_leaf_dataset

from leafscope.cli.console import log_message, log_progress
from leafscope.diagnosis.manifest import write_model
from leafscope.diagnosis.training.base_model import BaseNetworks
from leafscope.diagnosis.training.pipeline import train
from leafscope.inference.bundle import load_encoder_bundle
from leafscope.inference.model_directory import TISSUE_HEAD_FILE
from leafscope.inference.quality import QUALITY_FILES
from leafscope.training.feature_cache import get_cache_directory
from leafscope.training.sources import DataSource

CELLS = 256
FIELD_VIEW_COUNT = 2
# A third view replaces a plain background, which many photos of these field sources have.
MIXED_SOURCES = "apple_atldsd", "blackgram_bpld", "cashew_ccmt", "potato_ethiopia"
VIEW_COUNTS = {"plantdoc": 4} | dict.fromkeys(MIXED_SOURCES, 3)
DETECTOR_EPOCHS = 4


def create_parser(description: str) -> argparse.ArgumentParser:
    """Return a parser of the arguments that the recipes of both diagnosis models take."""
    parser = argparse.ArgumentParser(description=description)
    for name in ("data", "corpus", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--exclude", nargs="+", default=[], help="sources to leave out")
    return parser


def read_sources(options: argparse.Namespace) -> list[DataSource]:
    """Return the training sources, each with its number of views."""
    sources = corpus.read_leaf_sources(options.data, options.corpus)
    if unknown := set(options.exclude) - {source.name for source in sources}:
        raise SystemExit(f"no such source: {', '.join(sorted(unknown))}")
    sources = [
        replace(s, view_count=VIEW_COUNTS.get(s.name, FIELD_VIEW_COUNT))
        if s.setting == "field"
        else s
        for s in sources
        if s.name not in options.exclude
    ]
    directory = get_cache_directory(None) / "no-leaf"
    build_no_leaf_dataset(options.data / "plantdoc", directory)
    return sources + corpus.read_no_leaf_sources(options.corpus, directory)


def train_shipped_model(
    sources: list[DataSource], base: BaseNetworks, directory: Path, epochs: int, appendix: str = ""
) -> None:
    """Train the heads, and write the model without a quality check; `appendix` ends its card."""
    model = train(
        sources,
        base=base,
        out=directory,
        epochs=epochs,
        licence="CC-BY-SA-4.0",
        credits=Path(__file__).with_name("credits.md").read_text(encoding="utf-8"),
        overwrite=True,
        progress=log_progress,
        log=log_message,
    )
    files = {name: content for name, content in model.files.items() if name not in QUALITY_FILES}
    card = (directory / "README.md").read_text(encoding="utf-8") + appendix
    write_model(directory, model.spec.model_copy(update={"sha256": {}}), files, card, True)


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--backbone-weights", type=Path, help="replaces the download")
    options = parser.parse_args()
    sources = read_sources(options)
    # Quantisation is calibrated on PlantDoc alone, so the encoder depends on no other crop.
    base = BaseNetworks({}).add_new_encoder(sources[0].train, options.backbone_weights)
    files = {**base.files, TISSUE_HEAD_FILE: load_encoder_bundle().files[TISSUE_HEAD_FILE]}
    preprocessing = base.preprocessing.model_copy(update={"cells": CELLS})
    base = replace(base, files=files, preprocessing=preprocessing)
    ablations = Path(__file__).with_name("field-ablations.md").read_text(encoding="utf-8")
    train_shipped_model(sources, base, options.work / "field", DETECTOR_EPOCHS, f"\n{ablations}")
