"""Tiny networks with the interfaces of the shipped ones, which keep the release fixtures small."""

import hashlib
import json

import numpy as np
import onnx.parser
from onnx import numpy_helper

BLOCK_COUNT, BLOCK_CHANNELS, PATCH_SIZE = 4, 384, 14
PERIOD = 128  # Channels repeat, so that arrays fitted to them compress.

_HEADER = '<ir_version: 8, opset_import: ["" : 17]>'
_COLOURS = """
    floats = Cast <to = 1> (pixels)
    scaled = Div(floats, full_scale)
    planes = Transpose <perm = [0, 3, 1, 2]> (scaled)
"""
_ENCODER = f"""
encoder (uint8[1, H, W, 3] pixels) => (float[1, R, C, K] patches, float[1, K] summary) {{
    {_COLOURS}
    means = AveragePool <kernel_shape = [P, P], strides = [P, P]> (planes)
    maxima = MaxPool <kernel_shape = [P, P], strides = [P, P]> (planes)
    pooled = Concat <axis = 1> (means, maxima)
    grid = Transpose <perm = [0, 2, 3, 1]> (pooled)
    cells = Reshape(grid, cell_shape)
    class_token = ReduceMean <axes = [1]> (cells)
    tokens = Concat <axis = 1> (class_token, cells)
    projected = MatMul(tokens, projection)
    block = Identity(projected)
    blocks = Concat <axis = 2> ({", ".join(["block"] * BLOCK_COUNT)})
    summary = Gather <axis = 1> (blocks, zero)
    patch_tokens = Slice(blocks, one, end, one)
    grid_shape = Shape <end = 3> (grid)
    patch_shape = Concat <axis = 0> (grid_shape, rest)
    patches = Reshape(patch_tokens, patch_shape)
}}
""".replace("[P, P]", f"[{PATCH_SIZE}, {PATCH_SIZE}]")
_PRESENCE_HEAD = """
gate (float[1, K] summary) => (float[1] chance) {
    largest = ReduceMax <axes = [1], keepdims = 0> (summary)
    logit = Add(largest, offset)
    chance = Sigmoid(logit)
}
"""
_DETECTOR = """
finder (float[1, R, C, K] patches) => (float[1, 1, 4] boxes, float[1, 1] scores) {
    shape = Shape(patches)
    corners = Gather(shape, corner_axes)
    extent = Cast <to = 1> (corners)
    boxes = Mul(extent, fractions)
    scores = Identity(score)
}
"""
_CLASSIFIER = """
namer (float[1, R, C, K] patches, float[1, K] summary, float[1, N, 4] boxes)
    => (float[N, L] probabilities, float[N] sick, float[N] familiarity) {
    rows = Squeeze(boxes, first_axis)
    logits = MatMul(rows, weights)
    probabilities = Softmax(logits)
    sick = ReduceMax <axes = [1], keepdims = 0> (probabilities)
    familiarity = Exp(sick)
}
"""
_TISSUE_HEAD = """
tissue (float[N, K] cells) => (float[N] leaf, float[N] symptom) {
    greenness = Gather <axis = 1> (cells, zero)
    leaf_logit = Sub(greenness, offset)
    leaf = Sigmoid(leaf_logit)
    symptom = Gather <axis = 1> (cells, one)
}
"""
_SEGMENTER = f"""
outliner (uint8[1, H, W, 3] pixels) => (float[3, R, C] odds, float[3, R, C] features) {{
    {_COLOURS}
    pooled = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (planes)
    logits = Conv(pooled, weights, biases)
    odds = Squeeze(logits, first_axis)
    features = Squeeze(pooled, first_axis)
}}
"""


def build_graph(text, **constants):
    """Serialise ONNX text, with `constants` as its float32 or int64 initialisers."""
    model = onnx.parser.parse_model(_HEADER + text)
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model.SerializeToString()


def install_stand_ins(models_directory):
    """Replace the networks in a copy of the package's `models` directory."""
    rng = np.random.default_rng(0)
    projection = rng.normal(size=(6, PERIOD))
    projection[:, 0] = 0, 30, -30, 0, 0, 0  # green over blue: leaf
    projection[:, 1] = 20, -20, 0, 0, 0, 0  # red over green: symptom
    labels = json.loads((models_directory / "field/manifest.json").read_text())["labels"]
    graphs = {
        "field/encoder.onnx": build_graph(
            _ENCODER,
            full_scale=255.0,
            cell_shape=[1, -1, 6],
            projection=np.tile(projection, BLOCK_CHANNELS // PERIOD),
            zero=0,
            one=[1],
            end=[2**31],
            rest=[-1],
        ),
        "field/gate.onnx": build_graph(_PRESENCE_HEAD, offset=2.0),
        "field/finder.onnx": build_graph(
            _DETECTOR, corner_axes=[[[2, 1, 2, 1]]], fractions=[0.1, 0.1, 0.9, 0.9], score=[[0.9]]
        ),
        "field/namer.onnx": build_graph(
            _CLASSIFIER, first_axis=[0], weights=rng.normal(size=(4, len(labels))) / 8
        ),
        "tissue/tissue.onnx": build_graph(_TISSUE_HEAD, zero=0, one=1, offset=2.0),
        "severity/outliner.onnx": build_graph(
            _SEGMENTER,
            full_scale=255.0,
            weights=np.reshape([0.0, 0, -40, 30, -30, -30, 0, 0, 0], (3, 3, 1, 1)),
            biases=[18.0, 0, -9],
            first_axis=[0],
        ),
    }
    for name, graph in graphs.items():
        if (path := models_directory / name).exists():
            path.write_bytes(graph)
    for path in models_directory.glob("*/manifest.json"):
        manifest = json.loads(path.read_text())
        for name in manifest["sha256"]:
            manifest["sha256"][name] = hashlib.sha256(path.with_name(name).read_bytes()).hexdigest()
        path.write_text(json.dumps(manifest))
    if (path := models_directory / "tissue/known-leaves.npz").exists():
        arrays = dict(np.load(path))
        for name in ("codes", "mean", "step"):
            arrays[name] = np.tile(arrays[name][..., :PERIOD], arrays[name].shape[-1] // PERIOD)
        np.savez(path, **arrays)
