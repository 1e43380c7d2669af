"""`teach`: fits a few-shot model to labelled photos and writes its directory."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from leafscope.core.errors import DatasetError, UsageError
from leafscope.core.progress import ProgressCallback, ignore_progress, print_skipped_photo
from leafscope.core.types import RGB, Sample
from leafscope.datasets import read_dataset
from leafscope.datasets.dataset import UNSPLIT
from leafscope.diagnosis.api import load
from leafscope.diagnosis.manifest import FEW_SHOT_FILE, FewShotSpec, ModelSpec, write_model
from leafscope.diagnosis.model import Model
from leafscope.fewshot.evaluation import compute_accuracy, evaluate_classes, predict_labels
from leafscope.fewshot.examples import create_predictor_pool, embed_samples
from leafscope.fewshot.fitting import fit_head, fit_routing
from leafscope.fewshot.normalisation import fit_normaliser
from leafscope.fewshot.novelty import fit_novelty_check
from leafscope.fewshot.options import FewShotOptions, assign_labels, select_new_labels
from leafscope.imaging.camera import Camera
from leafscope.imaging.formats.captures import hash_capture
from leafscope.inference.bundle import EncoderBundle, load_encoder_bundle
from leafscope.inference.capture_set import MIN_PHOTOS, CaptureSet
from leafscope.inference.leaf_decisions import Thresholds
from leafscope.inference.model_directory import reserve_model_directory
from leafscope.inference.quality import fit_quality_check
from leafscope.knowledge.labels import NO_LEAF, LabelMatcher, is_healthy
from leafscope.metrics.proportions import compute_wilson_interval
from leafscope.reporting.environment import render_template


def teach(
    dataset: str | Path,
    *,
    out: str | Path,
    add: bool = False,
    crop: str | None = None,
    healthy: str | Sequence[str] = (),
    no_healthy: bool = False,
    camera: Camera | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
    log: Callable[[str], None] = print,
    on_skip: Callable[[str, str], None] = print_skipped_photo,
) -> Model:
    """Fit a diagnosis model to a few labelled photos of each class, and write it to a directory.

    Args:
        dataset: A data set in any layout that `read_dataset` reads. If it has splits, `train` is
            used, without any photo that is also in `test`.
        out: The model directory to write.
        add: Add the classes to those of the shipped model. It needs ordinary RGB photos. If it
            already has all of them, they replace its labels.
        crop: The crop of the classes whose names include none.
        healthy: The healthy class or classes, if their names are not recognised.
        no_healthy: Declare that every class is a disease.
        camera: How multispectral files are read. The model stores these settings.
        overwrite: Replace a model that is already in `out`.
        progress: Receives each long iteration.
        log: Receives remarks on the data set.
        on_skip: Receives the name and error message of each unreadable photo.

    Returns:
        The model, loaded from `out`. `spec.taught` has its cross-validated accuracy.

    Raises:
        DatasetError: There are fewer than five different photos, or too few new classes.
        UsageError: The healthy class is unknown, or `add` is used with multispectral captures.
        ModelError: `out` holds other files, or holds a model and `overwrite` is false.
    """
    options = FewShotOptions(
        Path(out), add, crop, healthy, no_healthy, camera, overwrite, progress, on_skip, log
    )
    with reserve_model_directory(options.out, overwrite):
        data = read_dataset(dataset)
        for note in data.notes:
            log(note)
        samples = data.splits.get(UNSPLIT) or data.split("train")
        test_hashes = {hash_capture(sample.path) for sample in data.splits.get("test", ())}
        kept = [s for s in samples if not test_hashes or hash_capture(s.path) not in test_hashes]
        if len(kept) < len(samples):
            log(f"Left out {len(samples) - len(kept)} photos that are in the test split too.")
        return teach_samples(kept, load_encoder_bundle(), options)


def teach_samples(samples: list[Sample], bundle: EncoderBundle, options: FewShotOptions) -> Model:
    """Fit and write a model. The caller holds `reserve_model_directory` for `options.out`."""
    base = ModelSpec.from_bundle(bundle)
    known_labels, match_no_leaf = base.labels if options.add else (), LabelMatcher([NO_LEAF])
    samples = [s for s in samples if s.labels and NO_LEAF not in map(match_no_leaf, s.labels)]
    classes = {name for sample in samples for name in (*sample.labels, *sample.secondary_labels)}
    known_embeddings, sampled_labels = bundle.known_leaves
    assignment = assign_labels(classes, known_labels, set(sampled_labels), options)
    label_by_class, healthy_labels, replacements = assignment
    known_labels = tuple(label for label in known_labels if label not in replacements)
    # At any other resolution, the answers for the base model's labels would change.
    preprocessing = base.preprocessing if options.add else bundle.preprocessing
    paths, min_pixels = [sample.path for sample in samples], preprocessing.pixel_count
    captures = CaptureSet(paths, options.camera, min_pixels, options.progress)
    reader = captures.reader
    is_plain_rgb = reader.bands == RGB and not reader.wavelengths and reader.camera == Camera()
    if options.add and not is_plain_rgb:
        raise UsageError("only ordinary colour photos can be added to the shipped model")

    workers = create_predictor_pool(bundle, preprocessing)
    examples, leaf_probabilities, failures = embed_samples(samples, workers, captures)
    renamed = [tuple(dict.fromkeys(label_by_class[n] for n in names)) for names in examples.labels]
    labels = select_new_labels({label for row in renamed for label in row}, known_labels)
    examples = replace(examples, labels=renamed)
    is_new = np.asarray(examples.encode_labels(labels).any(axis=1))
    if missing := sorted(set(replacements.values()).difference(labels)):
        raise DatasetError(f"these classes have no readable photo: {', '.join(missing)}")
    new_labels = [tuple(label for label in row if label in labels) for row in renamed]
    new = replace(examples, labels=new_labels)[is_new]
    if (count := new.group_count) < MIN_PHOTOS:
        raise DatasetError(f"new classes need at least {MIN_PHOTOS} different photos, not {count}")
    normaliser = fit_normaliser(new.embeddings.values, bundle)
    result = fit_head(new, labels, partial(is_healthy, declared=healthy_labels), normaliser)

    # A known leaf of a taught class must not be a negative example of that class.
    taught_labels = [*replacements, *map(LabelMatcher(base.labels), labels)]
    is_other = ~np.isin(sampled_labels, taught_labels)
    # The regression needs negative examples, even if every sampled label is taught.
    is_other |= not is_other.any()
    known_leaves = known_embeddings[is_other], sampled_labels[is_other]
    head = replace(result.head, novelty=fit_novelty_check(new, labels, normaliser, known_leaves))
    routing, kept_fraction, thresholds = np.ones(1), None, base.thresholds
    if options.add:
        weights, routing, kept_fraction = fit_routing(head, new, examples[~is_new], known_leaves)
        head = replace(head, routing_weights=weights)
        kept_labels = set(known_labels).intersection(thresholds.label_confidences)
        confidences = {x: thresholds.label_confidences[x] for x in sorted(kept_labels)}
        thresholds = thresholds.model_copy(update={"label_confidences": confidences})
        if replacements:
            targets = np.array([replacements.get(label, label) for label in base.labels])
            mapping = targets[:, None] == np.array([*known_labels, *labels])
            head = replace(head, base_mapping=mapping.astype(np.float32))
            options.log(f"Your classes replace these shipped labels: {', '.join(replacements)}.")
    else:
        thresholds = _fit_thresholds(thresholds, leaf_probabilities, result.confidence_threshold)
    predictions = predict_labels(result.probabilities, labels, routing)
    few_shot_spec = FewShotSpec(
        classes=tuple(evaluate_classes(new, predictions, result.presence_probabilities, labels)),
        photos=new.group_count,
        accuracy=(accuracy := compute_accuracy(new, predictions)),
        interval=compute_wilson_interval(accuracy, new.group_count),
        healthy=healthy_labels,
        kept=kept_fraction,
        reader=None if is_plain_rgb else reader.drop_references(),
    )
    spec = ModelSpec(
        name=options.out.resolve().name,
        labels=(*known_labels, *labels),
        bands=reader.bands,
        preprocessing=preprocessing,
        thresholds=thresholds,
        licence=base.licence,
        encoder=base.encoder,
        base=base.name,
        training_data=base.training_data if options.add else (),
        taught=few_shot_spec,
        label_tiers={x: tier for x, tier in base.label_tiers.items() if x in known_labels},
    )
    files = bundle.files | fit_quality_check(captures.photos, reader, preprocessing)
    files[FEW_SHOT_FILE], card = head.to_bytes(), render_template("few_shot_card.md", spec=spec)
    write_model(options.out, spec, files, card, options.overwrite)
    for photo, cause in failures:
        options.on_skip(photo, cause)
    return load(options.out.resolve(), None if is_plain_rgb else options.camera)


def _fit_thresholds(base: Thresholds, leaf_presence: list[float], confidence: float) -> Thresholds:
    """Lower `has_leaf` if the leaf-presence head scores most photos low, as in near-infrared."""
    decile, median = np.quantile(leaf_presence, [0.1, 0.5]).tolist()
    has_leaf = min(base.has_leaf, decile / 2) if median < 0.9 else base.has_leaf
    if median < base.has_leaf:  # such probabilities vary by orders of magnitude
        has_leaf = min(leaf_presence) / 100
    inherited = base.model_dump(include={"leaf_score", "tile_below"})
    return Thresholds(has_leaf=has_leaf, confidence=confidence, **inherited)
