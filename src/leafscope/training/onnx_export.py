"""Export of PyTorch networks to ONNX, and loading of their weights from an exported graph.

Initialiser names are a stored format, because `train --base` and `synth explain` read them. A
module whose attribute was renamed therefore declares the class attribute `stored_names`, a table
from attribute name to stored name, such as `{"convolution": "spread"}`.
"""

import io
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from leafscope.core.errors import ModelError
from leafscope.core.types import Array
from leafscope.inference.session import OnnxSession

MIN_ENCODER_COSINE = 0.9  # mean similarity of exact and quantised features
MIN_HALF_PRECISION_SIZE = 10_000  # values; smaller tensors stay float32

_are_close = partial(np.allclose, rtol=1e-2, atol=1e-2)


def export_onnx(
    network: nn.Module,
    inputs: dict[str, Tensor],
    output_names: list[str],
    dynamic_axes: dict[str, dict[int, str]],
    fold_constants: bool = False,
    normalise_outputs: Callable[[list[Array]], list[Array]] = list,
    transform_graph: Callable[[bytes], bytes] = bytes,
    half_precision: bool = False,
    outputs_match: Callable[[Array, Array], bool] = _are_close,
) -> bytes:
    """Export `network`, and check the graph against it.

    Args:
        network: Is moved to the CPU and set to evaluation mode.
        inputs: Example inputs by name, for the trace and the check.
        output_names: One name for each element of the tuple that `network` returns.
        dynamic_axes: For each input or output, the names of its variable axes by index.
        fold_constants: Folding discards weight names, which `load_weights` needs.
        normalise_outputs: Makes outputs comparable if a rounding error could change their order.
        transform_graph: Changes the serialised graph before the check.
        half_precision: Store large weights as float16, and round those of `network` to match.
        outputs_match: Compares an output of the network with that of the graph.

    Raises:
        ModelError: An output of the graph differs from the network's.
    """
    network = network.cpu().eval()
    for weights in network.state_dict().values() if half_precision else ():
        if weights.numel() >= MIN_HALF_PRECISION_SIZE:
            weights.copy_(weights.half())
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        # The tracing exporter, because the newer one writes source paths into the file.
        torch.onnx.export(
            network,
            tuple(inputs.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=output_names,
            dynamic_axes=dynamic_axes,
            do_constant_folding=fold_constants,
            opset_version=17,
            dynamo=False,
        )
        expected = normalise_outputs([output.numpy() for output in network(*inputs.values())])
    model = onnx.load_from_string(transform_graph(buffer.getvalue()))
    _rename_values(model.graph, get_stored_names(network))
    if half_precision:
        _store_in_half_precision(model.graph)
    graph: bytes = model.SerializeToString()
    actual = OnnxSession(graph, threads=1)(**{name: x.numpy() for name, x in inputs.items()})
    for name, *outputs in zip(output_names, expected, normalise_outputs(actual), strict=True):
        if not outputs_match(*outputs):
            raise ModelError(f"the exported network's `{name}` differs from the trained network's")
    return graph


def export_encoder(network: nn.Module, pixels: Array, **options: Any) -> bytes:
    """Export an encoder for any image size. `options` are passed to `export_onnx`."""
    inputs, axes = {"pixels": torch.tensor(pixels[None])}, {"pixels": {1: "height", 2: "width"}}
    options |= {"fold_constants": True, "outputs_match": _have_similar_directions}
    return export_onnx(network, inputs, ["patches", "summary"], axes, **options)


def _have_similar_directions(expected: Array, actual: Array) -> bool:
    norms = np.linalg.norm(expected, axis=-1) * np.linalg.norm(actual, axis=-1)
    return bool(((expected * actual).sum(axis=-1) / norms).mean() >= MIN_ENCODER_COSINE)


def get_stored_names(network: nn.Module) -> dict[str, str]:
    """Map each key of the state dictionary to its initialiser name, by the `stored_names`."""
    names = {}
    for key in network.state_dict():
        owner, parts = network, []
        for attribute in key.split("."):
            parts.append(getattr(owner, "stored_names", {}).get(attribute, attribute))
            owner = getattr(owner, attribute, owner)
        names[key] = ".".join(parts)
    return names


def read_weights(graph: bytes) -> dict[str, Tensor]:
    """Return the initialisers of `graph` by stored name."""
    stored = onnx.load_from_string(graph).graph
    weights = {w.name: torch.tensor(numpy_helper.to_array(w)) for w in stored.initializer}
    # The exporter stores equal weights once, and refers to the others by Identity nodes.
    aliases = (node for node in stored.node if node.op_type == "Identity")
    return weights | {n.output[0]: weights[n.input[0]] for n in aliases if n.input[0] in weights}


def load_weights(network: nn.Module, graph: bytes, prefix: str = "") -> None:
    """Load `network` from the initialisers of `graph` whose stored names start with `prefix`.

    Raises:
        ModelError: The graph lacks a weight of the network.
    """
    weights, names = read_weights(graph), get_stored_names(network)
    state = {key: weights[prefix + name] for key, name in names.items() if prefix + name in weights}
    if missing := network.load_state_dict(state, strict=False).missing_keys:
        raise ModelError(f"the ONNX graph lacks the weights {prefix}{names[missing[0]]}")


def _rename_values(graph: onnx.GraphProto, new_names: dict[str, str]) -> None:
    for tensor in graph.initializer:
        tensor.name = new_names.get(tensor.name, tensor.name)
    for node in graph.node:
        node.input[:] = [new_names.get(name, name) for name in node.input]
        node.output[:] = [new_names.get(name, name) for name in node.output]


def _store_in_half_precision(graph: onnx.GraphProto) -> None:
    """Store large weights as float16 under the same names, with a cast to float32 for each."""
    cast_names = {}
    for tensor in graph.initializer:
        values = numpy_helper.to_array(tensor)
        if values.dtype == np.float32 and values.size >= MIN_HALF_PRECISION_SIZE:
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), tensor.name))
            cast_names[tensor.name] = f"{tensor.name}.wide"
    for node in graph.node:
        node.input[:] = [cast_names.get(name, name) for name in node.input]
    for name, cast_name in cast_names.items():
        cast = onnx.helper.make_node("Cast", [name], [cast_name], to=onnx.TensorProto.FLOAT)
        graph.node.insert(0, cast)
    del graph.value_info[:]
