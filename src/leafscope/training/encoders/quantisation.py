"""Eight-bit quantisation of a transformer.

One operand of every product has seven bits. The products then cannot saturate on processors
without VNNI, so that all processors give the same result.
"""

import logging
from pathlib import Path
from typing import Any

import torch
from onnx import TensorProto
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor, nn

from leafscope.core.temporary import create_temporary_directory

HEAD_CHANNELS = 64
MAX_SEVEN_BIT_LEVEL = 63
SMOOTHING_ALPHA = 0.6  # how much of the variation in channel range moves from inputs to weights

QuantisedValue = tuple[Any, Any, Any]
"""Graph values for the levels, their scale and their zero point."""


def quantise_graph(graph: bytes) -> bytes:
    """Quantise every multiplication by a weight matrix."""
    with create_temporary_directory() as directory:
        source, target = Path(directory, "float.onnx"), Path(directory, "quantised.onnx")
        source.write_bytes(graph)
        logging.disable(logging.WARNING)  # it mistakes `IntegerAttention` for a second quantisation
        try:
            quantize_dynamic(source, target, ["MatMul"], per_channel=True, reduce_range=True)
        finally:
            logging.disable(logging.NOTSET)
        return target.read_bytes()


def compute_channel_ranges(extremes: Tensor) -> tuple[Tensor, Tensor]:
    """Return each channel's centre and span from minima and maxima (photos, 2, channels)."""
    low, high = extremes.mean(dim=0)
    return (low + high) / 2, (high - low).clamp(min=1e-3)


def rescale_outputs(weight: Tensor, bias: Tensor, shift: Tensor, scale: Tensor) -> None:
    """Change a normalisation or linear layer in place to return (outputs - shift) / scale."""
    bias.sub_(shift).div_(scale)
    weight.div_(scale if weight.ndim == 1 else scale[:, None])


def smooth_channels(weight: Tensor, bias: Tensor, next_layer: nn.Linear, extremes: Tensor) -> None:
    """Equalise the ranges of a layer's output channels (SmoothQuant, Xiao et al. 2023).

    The weights of `next_layer` compensate, so that its outputs do not change.
    """
    centre, span = compute_channel_ranges(extremes)
    rows = next_layer.weight / next_layer.weight.abs().amax(dim=1, keepdim=True).clamp(min=1e-9)
    weight_rms = rows.pow(2).mean(dim=0).sqrt().clamp(min=1e-3)
    scale = span**SMOOTHING_ALPHA / weight_rms ** (1 - SMOOTHING_ALPHA)
    next_layer.bias.add_(next_layer.weight @ centre)
    next_layer.weight.mul_(scale)
    rescale_outputs(weight, bias, centre, scale)


def compute_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Apply attention to tensors (1, heads, tokens, channels); `key` is already transposed."""
    return (query @ key).softmax(dim=3) @ value


class IntegerAttention(torch.autograd.Function):
    """`compute_attention`, with both matrix products exported as integer operations."""

    @staticmethod
    def forward(_: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Compute attention in floating point."""
        return compute_attention(query, key, value)

    @staticmethod
    def symbolic(graph: Any, query: Any, key: Any, value: Any) -> Any:
        """Add the ONNX nodes of quantised attention to `graph`."""
        op = graph.op

        def add_constant(value: Any, dtype: torch.dtype | None = None) -> Any:
            return op("Constant", value_t=torch.tensor(value, dtype=dtype))

        def quantise_signed(values: Any) -> QuantisedValue:
            largest = op("ReduceMax", op("Abs", values), keepdims_i=0)
            scale = op("Div", largest, add_constant(float(MAX_SEVEN_BIT_LEVEL)))
            zero = add_constant(0, torch.int8)
            return op("QuantizeLinear", values, scale, zero), scale, zero

        def multiply_matrices(left: QuantisedValue, right: QuantisedValue) -> Any:
            levels = op("MatMulInteger", left[0], right[0], left[2], right[2])
            floats = op("Cast", levels, to_i=TensorProto.FLOAT)
            return op("Mul", floats, op("Mul", left[1], right[1]))

        quantised_query = op("DynamicQuantizeLinear", query, outputs=3)
        scores = multiply_matrices(quantised_query, quantise_signed(key))
        # Softmax weights over some 400 tokens would round to 0, so each row's maximum is made 1.
        weights = op("Exp", op("Sub", scores, op("ReduceMax", scores, axes_i=[3])))
        scale, zero = add_constant(1 / 255), add_constant(0, torch.uint8)
        quantised_weights = op("QuantizeLinear", weights, scale, zero), scale, zero
        # A column of ones yields the sum of the quantised weights in the same product.
        levels, value_scale, value_zero = quantise_signed(value)
        padded = op("Pad", levels, add_constant([0] * 7 + [1]), add_constant(1, torch.int8))
        product = multiply_matrices(quantised_weights, (padded, value_scale, value_zero))
        sums, total = op("Split", product, add_constant([HEAD_CHANNELS, 1]), axis_i=3, outputs=2)
        return op("Div", sums, op("Div", total, value_scale))
