"""The lower bound on latency: decoding, plus the encoder's products at the peak rate."""

import math
import timeit
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from common import MODELS, format_table

import leafscope
from leafscope.imaging.decoder import decode_image
from leafscope.inference.model_directory import ENCODER_FILE
from leafscope.inference.session import OnnxSession, count_usable_cores

SIDE = 1536
OPERAND_KINDS = {"MatMulInteger": "integer", "MatMul": "float", "Conv": "float"}


def measure_peak_rate(kind: str) -> float:
    """Return operations per second on all cores, for the fastest of many large products."""
    operator, input_type, output_type, weight_type = {
        "integer": ("MatMulInteger", "uint8", "int32", np.int8),
        "float": ("MatMul", "float", "float", np.float32),
    }[kind]
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> peak ({input_type}[N, N] x)'
        f" => ({output_type}[N, N] y) {{ y = {operator}(x, w) }}"
    )
    weights = onnx.numpy_helper.from_array(np.ones((SIDE, SIDE), weight_type), "w")
    model.graph.initializer.append(weights)
    network = OnnxSession(model.SerializeToString(), count_usable_cores())
    values = np.ones((SIDE, SIDE), np.uint8 if kind == "integer" else np.float32)
    return 2 * SIDE**3 / min(timeit.repeat(lambda: network(x=values), number=1, repeat=30))


def count_operations(encoder: bytes, pixels: np.ndarray) -> Counter:
    """Count the multiplications and additions of each kind, from the shapes in a real run."""
    model = onnx.load_from_string(encoder)
    products = [node for node in model.graph.node if node.op_type in OPERAND_KINDS]
    names = {name for node in products for name in (node.input[1], node.output[0])}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    values = OnnxSession(model.SerializeToString(), 1).run_named(pixels=pixels[None])
    counts = Counter()
    for node in products:
        shape = values[node.input[1]].shape
        depth = math.prod(shape[1:]) if node.op_type == "Conv" else shape[-2]
        counts[OPERAND_KINDS[node.op_type]] += 2 * depth * values[node.output[0]].size
    return counts


def measure_lower_bound(small: list[Path], large: list[Path]) -> str:
    """Return the table of each model's operation counts and minimum milliseconds."""
    peaks, rows = {kind: measure_peak_rate(kind) for kind in ("integer", "float")}, []
    for model in map(leafscope.load, MODELS):
        preprocess = model.spec.preprocessing

        def time_decoding(photo: Path, pixels: int = preprocess.pixel_count) -> float:
            seconds = timeit.repeat(lambda: decode_image(photo, pixels), number=1, repeat=3)
            return 1000 * min(seconds)

        counts = count_operations(
            model.files[ENCODER_FILE], preprocess(decode_image(small[0]).pixels)
        )
        arithmetic = 1000 * sum(counts[kind] / peaks[kind] for kind in peaks)
        decodes = [np.median([*map(time_decoding, photos)]) for photos in (small, large)]
        billions = [counts[kind] / 1e9 for kind in peaks]
        cells = *billions, arithmetic, *(arithmetic + np.array(decodes))
        rows.append((f"`{model.spec.name}`", *(f"{cell:.1f}" for cell in cells)))
    header = [f"Billions, {kind} (peak {peaks[kind] / 1e9:.0f} per second)" for kind in peaks]
    header = ["Lower bound", *header, "ms", "With a small photo's decoding", "With 12 MP"]
    return format_table(header, rows)
