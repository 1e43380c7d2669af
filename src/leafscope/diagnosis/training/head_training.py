"""The sequence in which a model's heads are trained and calibrated."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from leafscope.core.progress import ProgressCallback
from leafscope.diagnosis.training import detector_training
from leafscope.diagnosis.training.base_model import BaseNetworks
from leafscope.diagnosis.training.calibration import calibrate_classifier
from leafscope.diagnosis.training.classifier_training import export_classifier, train_classifier
from leafscope.diagnosis.training.detector_training import add_proposed_boxes
from leafscope.diagnosis.training.folds import Fold, assign_tiers, create_source_folds
from leafscope.diagnosis.training.health_check import measure_health_errors
from leafscope.diagnosis.training.held_out import predict_held_out
from leafscope.diagnosis.training.held_out_report import describe_held_out, measure_recall
from leafscope.diagnosis.training.leaf_features import collect_leaf_features
from leafscope.diagnosis.training.validation import ValidationSet
from leafscope.inference.heads import HeadNetworks
from leafscope.inference.leaf_decisions import LabelTier, Thresholds
from leafscope.inference.model_directory import CLASSIFIER_FILE, DETECTOR_FILE, PRESENCE_HEAD_FILE
from leafscope.inference.workers import map_in_threads
from leafscope.knowledge.labels import NO_LEAF
from leafscope.training.examples import AUXILIARY_VIEW_COUNT, EncodedExample, encode_source
from leafscope.training.sources import DataSource, collect_labels

LAB_VIEW_COUNT = 3  # the photo, a crop, and the leaf on a field background


class TrainedHeads(NamedTuple):
    """The result of `train_heads`.

    Attributes:
        files: The ONNX graphs by stored file name.
        thresholds: The calibrated thresholds.
        tiers: Each label's evidence tier.
        findings: Paragraphs for the model card.
        unseen_recall: For each label that was tested on left-out sources, its top-1 accuracy.
    """

    files: dict[str, bytes]
    thresholds: Thresholds
    tiers: dict[str, LabelTier]
    findings: list[str]
    unseen_recall: dict[str, float]


def train_heads(
    base: BaseNetworks,
    sources: Sequence[DataSource],
    view_count: int,
    epochs: int,
    seed: int,
    cache_directory: Path,
    progress: ProgressCallback,
) -> TrainedHeads:
    """Train every head for which `sources` have data, and keep the others from `base`."""
    files, thresholds, labels = dict(base.files), base.thresholds, collect_labels(sources)
    cache, preprocessing = base.open_feature_cache(cache_directory), base.preprocessing
    backgrounds = next(source.train for source in sources if source.setting == "field")
    view_counts, encoded = {"field": view_count, "lab": LAB_VIEW_COUNT}, {}
    for source in sources:
        count = source.view_count or view_counts.get(source.setting, AUXILIARY_VIEW_COUNT)
        settings = count, backgrounds, cache, preprocessing, seed, progress
        encoded[source.name] = encode_source(source, *settings)
    field = [encoded[source.name] for source in sources if source.setting == "field"]

    real = [example for each in encoded.values() for example in each.real]
    if negatives := [example for example in real if example.sample.label == NO_LEAF]:
        positives = [example for example in real if set(example.sample.labels) - {NO_LEAF}]
        files[PRESENCE_HEAD_FILE] = detector_training.train_presence_head(positives, negatives)
    annotated = [each for each in field if any(e.sample.boxes is not None for e in each.real)]
    if examples := [e for each in annotated for e in each.real if e.sample.boxes is not None]:
        schedule = files.get(DETECTOR_FILE), epochs, seed, cache_directory, progress
        files[DETECTOR_FILE] = detector_training.train_detector(examples, *schedule)
    networks = HeadNetworks(files, threads=1)
    if examples := [example for each in annotated for example in each.valid]:
        leaf_score = detector_training.find_leaf_score(examples, networks)
        thresholds = thresholds.model_copy(update={"leaf_score": leaf_score})

    def add_boxes(splits: Iterable[list[EncodedExample]]) -> list[EncodedExample]:
        examples = [example for split in splits for example in split]
        proposals = map_in_threads(partial(add_proposed_boxes, networks=networks), examples)
        return list(progress(proposals, len(examples), "Detecting leaves"))

    others = [encoded[source.name] for source in sources if source.setting != "field"]
    train, valid = add_boxes(each.real for each in field), add_boxes(each.valid for each in field)
    lab = add_boxes(each.real for each in others)
    auxiliary = lab + [example for each in encoded.values() for example in each.synthetic]
    options = labels, cache_directory, seed, progress, base.load_tissue_head()
    leaves = collect_leaf_features(train, auxiliary, *options)
    retrain = partial(train_classifier, leaves, base_graph=files.get(CLASSIFIER_FILE), seed=seed)
    classifier, source_folds = retrain(Fold()), create_source_folds(sources)
    # Lab photos validate only a classifier that has not seen their source.
    lab_photos = add_boxes(each.valid for each in others) + lab if source_folds else []
    photos = valid, train + lab_photos
    validation = ValidationSet(*photos, networks, thresholds.leaf_score, base.labelled_sources)
    held_out = predict_held_out(sources, source_folds, validation, retrain, progress)
    tiers = assign_tiers(sources, source_folds)
    is_leaky = base.encoder_saw_labels and not base.labelled_sources
    thresholds = calibrate_classifier(
        classifier, tiers, thresholds, validation, held_out, is_leaky, base.max_confidence
    )
    findings = describe_held_out(held_out, labels, thresholds, is_leaky)
    if not source_folds:
        arguments = classifier, labels, thresholds, validation, retrain, progress
        findings += measure_health_errors(*arguments)
    files[CLASSIFIER_FILE] = export_classifier(classifier, validation.examples[0])
    return TrainedHeads(files, thresholds, tiers, findings, measure_recall(held_out, labels))
