"""Leafscope's own training method: from labelled photos to a model directory."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from leafscope.core.errors import DatasetError, UsageError
from leafscope.core.progress import ProgressCallback, ignore_progress
from leafscope.diagnosis.api import load
from leafscope.diagnosis.evaluation.api import evaluate_samples
from leafscope.diagnosis.manifest import DEFAULT_MODEL, ModelSpec, write_model
from leafscope.diagnosis.model import Model
from leafscope.diagnosis.training.base_model import BaseNetworks
from leafscope.diagnosis.training.head_training import train_heads
from leafscope.imaging.decoder import decode_image
from leafscope.inference.encoder import OnnxEncoder
from leafscope.inference.model_directory import (
    CLASSIFIER_FILE,
    ENCODER_FILE,
    reserve_model_directory,
)
from leafscope.inference.quality import fit_quality_check
from leafscope.knowledge.labels import is_healthy
from leafscope.reporting.environment import render_template
from leafscope.training import sources as data_sources
from leafscope.training.feature_cache import CachedEncoder, get_cache_directory
from leafscope.training.sources import DataSource, collect_labels, read_source

LOW_ANSWER_RATE = 0.25


def train(
    dataset: str | Path | Sequence[DataSource],
    *,
    out: str | Path,
    lab: str | Path | None = None,
    synthetic: Sequence[str | Path] = (),
    no_leaf: str | Path | None = None,
    healthy: str | Sequence[str] = (),
    no_healthy: bool = False,
    base: str | Path | BaseNetworks | None = DEFAULT_MODEL,
    backbone_weights: str | Path | None = None,
    views: int = 6,
    epochs: int = 4,
    seed: int = 0,
    licence: str | None = None,
    credits: str = "",
    cache: str | Path | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
    log: Callable[[str], None] = print,
) -> Model:
    """Train the heads of a diagnosis model on a frozen encoder, and write the model to `out`.

    Args:
        dataset: A data set of field photos, or several sources, at least one with the setting
            `field`. Each source is validated separately. If two field sources have a label in
            common, the thresholds are set by leaving sources out.
            A file whose content is in any source's `valid` or `test` is not trained on.
        out: The model directory to create.
        lab: A data set of single leaves on plain backgrounds.
        synthetic: Directories of generated leaves or scenes, which train only the classifier.
        no_leaf: A data set of images without leaves, which trains the leaf-presence head.
        healthy: The healthy classes, if their names do not say so.
        no_healthy: Declares that no class is healthy.
        base: The model that supplies the encoder, and any head that the data cannot train. With
            None, the encoder is built from DINOv2's pretrained weights.
        backbone_weights: A local file with those weights.
        views: The number of views of each field photo, including the unaugmented one.
        epochs: The number of epochs of the leaf detector.
        seed: Determines the views, the validation hold-out and the initial weights.
        licence: The licence of the weights; by default that of `base`.
        credits: Text for the model card.
        cache: The directory for features and checkpoints.
        overwrite: Replace a model in `out`.
        progress: Receives the items of each long stage.
        log: Receives messages.

    Returns:
        The model, loaded from `out`.

    Raises:
        UsageError: An option is invalid.
        DatasetError: The data cannot train or validate a model.
        ModelError: `base` cannot be read, or `out` cannot be replaced.
    """
    if min(views, epochs) < 1 or seed < 0:
        message = "views and epochs must be at least 1, and the seed at least 0"
        raise UsageError(f"{message}; got views={views}, epochs={epochs} and seed={seed}")
    if backbone_weights and base is not None:
        raise UsageError("backbone weights apply only without a base model; add --base none")
    with reserve_model_directory(out := Path(out), overwrite):
        base = BaseNetworks.from_model(base)
        if isinstance(dataset, str | PathLike):
            dataset = [read_source(dataset, "field", seed, log)]
        elif any(source.setting == "synthetic" for source in dataset):
            raise UsageError("pass generated images as synthetic=, which checks their origins")
        sources = [*dataset, *([read_source(lab, "lab", seed, log)] if lab else [])]
        sources = data_sources.remove_held_out_photos(sources, log)
        sources += data_sources.read_synthetic_sources(synthetic, sources, log)
        sources += [read_source(no_leaf, "no_leaf", seed, log)] if no_leaf else []
        sources = data_sources.mark_healthy_classes(sources, healthy, no_healthy)
        labels = collect_labels(sources)
        sources = [source.restrict_validation(labels) for source in _make_names_unique(sources)]
        _check_sources(sources, labels, has_base=CLASSIFIER_FILE in base.files)
        log(f"{len(labels)} labels; healthy are: {', '.join(filter(is_healthy, labels)) or 'none'}")
        cache, device = get_cache_directory(cache), "cuda" if torch.cuda.is_available() else "cpu"
        log(f"Training on {device}; features and checkpoints are in {cache}")

        photos = [s for source in sources if source.setting == "field" for s in source.train]
        base = base if base.files else base.add_new_encoder(photos, backbone_weights)
        options = views, epochs, seed, cache, progress
        heads = train_heads(base, sources, *options)
        min_pixels = base.preprocessing.pixel_count
        files = heads.files | fit_quality_check(
            photos, lambda s: decode_image(s.path, min_pixels), base.preprocessing
        )
        spec = ModelSpec(
            name=out.resolve().name,
            labels=labels,
            preprocessing=base.preprocessing,
            thresholds=heads.thresholds,
            licence=licence or base.licence,
            encoder=base.encoder,
            encoder_saw_labels=base.encoder_saw_labels,
            base=base.name,
            training_data=tuple(source.summarise_training_data() for source in sources),
            label_tiers=heads.tiers,
        )
        encoder = CachedEncoder(cache, OnnxEncoder(files[ENCODER_FILE], spec.preprocessing, 1))
        model, reports = Model(spec, files, encoder=encoder), {}
        for name, samples in ((source.name, source.valid) for source in sources if source.valid):
            reports[name] = evaluate_samples(model, samples, name, "valid", (), progress).to_dict()
        values = {"credits": credits, "heads": heads, "reports": reports}
        values["label_results"] = {x: _summarise_label(x, spec, reports.values()) for x in labels}
        write_model(out, spec, files, render_template("card.md", spec=spec, **values), overwrite)
    field_reports = [reports[source.name] for source in sources if source.setting == "field"]
    rate = fmean(report["metrics"]["answered"]["value"] for report in field_reports)
    if rate < LOW_ANSWER_RATE:
        log(
            f"The model answers only {rate:.0%} of the validation photos. It needs more photos to "
            "be sure; with few, `leafscope teach` does better."
        )
    return load(out.resolve())


def _summarise_label(label: str, spec: ModelSpec, reports: Iterable[Any]) -> dict[str, Any]:
    """Return the label's leaf count in each source, and its top-1 over all validation leaves."""
    rows = [row for x in reports for row in x["classes"] if row["label"] == label and row["leaves"]]
    counts = [row["leaves"] for row in rows]
    return {
        "training_counts": [x.leaves[label] for x in spec.training_data if label in x.leaves],
        "leaves": sum(counts),
        "top1": fmean([row["top1"] for row in rows], counts) if rows else None,
    }


def _make_names_unique(sources: Sequence[DataSource]) -> list[DataSource]:
    """Number the sources whose directories have the same name, since names key the results."""
    by_name: dict[str, DataSource] = {}
    for source in sources:
        name, number = source.name, 1
        while name in by_name:
            name = f"{source.name} ({(number := number + 1)})"
        by_name[name] = replace(source, name=name)
    return list(by_name.values())


def _check_sources(sources: Sequence[DataSource], labels: Sequence[str], has_base: bool) -> None:
    """Raise, before any encoding, for data on which a later stage would fail."""
    if not (field := [source for source in sources if source.setting == "field"]):
        raise DatasetError("training needs a source with the setting `field`")
    for source in field:
        data_sources.check_classes(source, labels)
    requirements = {
        "leaf boxes": any(s.boxes and not s.synthetic for source in field for s in source.train),
        "images with no leaf (--no-leaf)": any(source.setting == "no_leaf" for source in sources),
        "both healthy and diseased leaves": len(set(map(is_healthy, labels))) == 2,
    }
    if not has_base and (missing := [text for text, is_met in requirements.items() if not is_met]):
        raise DatasetError(f"without a base model, training needs {' and '.join(missing)}")
