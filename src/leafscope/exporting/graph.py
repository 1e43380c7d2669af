"""Traces `Model.prepare_diagnosis`, from pixels on, into one ONNX graph.

The grid size, colour check, embeddings, few-shot head and decision rules are the functions that
`diagnose` executes, called with symbolic ndonnx arrays.
"""

from collections.abc import Iterable
from types import SimpleNamespace

import ndonnx as nd
import numpy as np
import onnx
import spox

from leafscope.diagnosis import decisions
from leafscope.diagnosis.manifest import FEW_SHOT_FILE
from leafscope.diagnosis.model import Model
from leafscope.diagnosis.predictors.fewshot import FewShotHead
from leafscope.exporting import operators
from leafscope.inference import findings, model_directory, quality
from leafscope.inference.arrays import AnyArray, to_float
from leafscope.inference.embeddings import compute_embeddings
from leafscope.inference.encoder import BLOCK_COUNT, OnnxEncoder
from leafscope.inference.heads import LeafScores
from leafscope.inference.leaf_decisions import MAX_CANDIDATES, PRESENCE_THRESHOLD
from leafscope.inference.tissue import TissueMap

EXPORT_FORMAT = 1
OPSET_VERSION = 21
_PARTIAL_ANSWER_OUTPUTS = ("crop", "health", "leaf_crop", "leaf_health")


def build_graph(model: Model) -> bytes:
    """Return the serialised graph; docs/export.md lists its input and outputs."""
    spec, files = model.spec, model.files
    pixels = nd.argument(shape=("height", "width", "bands"), dtype=nd.uint8)
    size = nd.flip(pixels.dynamic_shape[:2])
    grid = spec.preprocessing.compute_grid_size(size)
    resized = operators.resize_pixels(pixels[:, :, :3], grid * spec.preprocessing.patch)
    patches, summary = _inline_graph(files[model_directory.ENCODER_FILE], pixels=resized[None, ...])
    (leaf_probability,) = _inline_graph(files[model_directory.PRESENCE_HEAD_FILE], summary=summary)
    xyxy, box_scores = _inline_graph(files[model_directory.DETECTOR_FILE], patches=patches)
    grid_extent, min_score = to_float(nd.tile(grid, (2,))), spec.thresholds.leaf_score
    xyxy = nd.minimum(nd.maximum(xyxy[0, ...], 0.0), grid_extent)
    xyxy, box_scores = operators.merge_boxes(xyxy, box_scores[0, :], min_score)
    scores = _classify_boxes(model, xyxy, grid, patches, summary)

    quality_inputs = {"pixels": resized, "boxes": xyxy / grid_extent, "scores": box_scores}
    (margins,) = _inline_graph(model.quality_checker.graph, **quality_inputs)
    best_label = nd.argmax(scores.probabilities[:1, :], axis=1)
    thresholds = nd.take(nd.asarray(model.quality_thresholds), best_label, axis=0)[0, :]
    issue_code = quality.select_issue_code(margins - thresholds)
    no_colour = findings.REASON_CODES["no_colour"]
    issue_code = nd.where(quality.is_colourful(resized), issue_code, no_colour)
    xyxy = xyxy / grid_extent * to_float(nd.tile(size, (2,)))
    outputs = trace_outputs(model, xyxy, box_scores, scores, leaf_probability[0], issue_code)
    # New outputs go last, since programs may read the others by index.
    partial_answers = {name: outputs.pop(name) for name in _PARTIAL_ANSWER_OUTPUTS}
    outputs |= {"resized": resized, **partial_answers}
    results = {name: array.unwrap_spox() for name, array in outputs.items()}
    graph = spox.build({"pixels": pixels.unwrap_spox()}, results)
    graph.producer_name = "Leafscope"
    metadata = {"format": str(EXPORT_FORMAT), "licence": spec.licence}
    onnx.helper.set_model_props(graph, metadata | {"manifest": spec.model_dump_json()})
    return bytes(graph.SerializeToString())


def trace_outputs(
    model: Model,
    xyxy: nd.Array,
    box_scores: nd.Array,
    scores: LeafScores,
    leaf_probability: nd.Array,
    issue_code: nd.Array,
) -> dict[str, nd.Array]:
    """Apply the decision rules with default options, and return the graph's outputs by name."""
    rules, labels, thresholds = model.get_rules(), model.spec.labels, model.spec.thresholds
    leaves = rules.decide_leaves(box_scores, scores, issue_code)
    probabilities = leaves.probabilities
    label_index, confidence = nd.argmax(probabilities, axis=1), probabilities.max(axis=1)
    lowest_candidate = nd.sort(probabilities, axis=1)[:, -min(MAX_CANDIDATES, len(labels)), None]
    candidates = nd.where(probabilities >= lowest_candidate, probabilities, 0.0)
    candidate_decisions = leaves._replace(probabilities=candidates)
    healthy_mask = nd.asarray(rules.healthy_mask)
    photo = decisions.decide_photo(box_scores, label_index, candidate_decisions, healthy_mask)
    has_leaf = decisions.decide_has_leaf(leaf_probability, box_scores[0], issue_code, thresholds)
    has_leaf = has_leaf[None]

    is_condition = label_index[:, None] == nd.arange(len(labels))
    if leaves.presence is not None:
        is_condition = is_condition | (leaves.presence >= PRESENCE_THRESHOLD)
    is_condition = (is_condition & (leaves.status == findings.DISEASED)[:, None]).any(axis=0)
    photo_confidence = nd.take(confidence, photo.leaf_index[None])
    is_uncertain = photo.status == findings.UNCERTAIN
    photo_confidence = nd.where(is_uncertain, photo.probabilities.max(), photo_confidence)
    label_names, status_names = _to_strings([*labels, None]), _to_strings(findings.STATUSES)
    crop_names = _to_strings([*rules.crops, None])
    health_names = _to_strings(findings.HEALTH_VALUES)
    leaf_outputs = {
        "boxes": xyxy,
        "scores": box_scores,
        "leaf_status": nd.take(status_names, leaves.status),
        "leaf_label": nd.take(label_names, label_index),
        "leaf_confidence": confidence,
        "leaf_abnormal": leaves.abnormal,
        "probabilities": probabilities,
        "leaf_crop": nd.take(crop_names, leaves.crop_index),
        "leaf_health": nd.take(health_names, leaves.health),
    }
    is_listed = (box_scores >= 0) & has_leaf
    issue_code = nd.where(has_leaf, issue_code, findings.NO_REASON)
    return {
        "status": nd.take(status_names, nd.where(has_leaf, photo.status, findings.NO_LEAF_STATUS)),
        "label": nd.take(label_names, nd.where(has_leaf, nd.argmax(photo.probabilities), -1)),
        "confidence": photo_confidence * to_float(has_leaf),
        "conditions": operators.select_rows(label_names[:-1], is_condition & has_leaf),
        "abnormal": photo.abnormal & has_leaf,
        "crop": nd.take(crop_names, nd.where(has_leaf, photo.crop_index, findings.NO_CROP)),
        "health": nd.take(health_names, nd.where(has_leaf, photo.health, findings.UNCERTAIN)),
        "photo_issue": nd.take(_to_strings(findings.REASONS), issue_code),
        **{name: operators.select_rows(rows, is_listed) for name, rows in leaf_outputs.items()},
        "labels": label_names[:-1],
    }


def _classify_boxes(
    model: Model, xyxy: nd.Array, grid: nd.Array, patches: nd.Array, summary: nd.Array
) -> LeafScores:
    """Trace `HeadsPredictor.classify_boxes` or its few-shot override, for boxes in grid cells."""
    spec, files, scores = model.spec, model.files, None
    if spec.has_classifier:
        inputs = {"patches": patches, "summary": summary, "boxes": xyxy[None, ...]}
        scores = LeafScores(*_inline_graph(files[model_directory.CLASSIFIER_FILE], **inputs))
    if spec.taught:
        encoder = OnnxEncoder(files[model_directory.ENCODER_FILE], spec.preprocessing, 1).spec
        cells = nd.reshape(patches, (-1, BLOCK_COUNT * encoder.block_channels))
        tissue_head = files[model_directory.TISSUE_HEAD_FILE]
        tissue = TissueMap(*_inline_graph(tissue_head, cells=cells[:, : encoder.shallow_channels]))
        # A `FeatureMap` reads these from static shapes, which symbolic arrays lack.
        dimensions = {"grid": (grid[0], grid[1]), "block_channels": encoder.block_channels}
        features: AnyArray = SimpleNamespace(cells=cells, **dimensions)
        head = FewShotHead.from_bytes(files[FEW_SHOT_FILE], lambda x: to_float(nd.asarray(x)))
        embeddings = compute_embeddings(xyxy, [features], [tissue], None)
        scores = head.classify_embeddings(embeddings, spec, scores)
    assert scores is not None
    return scores


def _inline_graph(graph: bytes, **inputs: nd.Array) -> list[AnyArray]:
    """Apply a serialised graph to symbolic `inputs`, and return its outputs."""
    model = onnx.version_converter.convert_version(onnx.load_from_string(graph), OPSET_VERSION)
    # A graph exported from PyTorch declares the sizes of the example that it was traced with.
    del model.graph.value_info[:]
    for value in (*model.graph.input, *model.graph.output):
        for dimension in value.type.tensor_type.shape.dim:
            dimension.Clear()
    outputs = spox.inline(model)(**{name: array.unwrap_spox() for name, array in inputs.items()})
    return [nd.asarray(output) for output in outputs.values()]


def _to_strings(values: Iterable[str | None]) -> nd.Array:
    return nd.asarray(np.array([value or "" for value in values]))
