"""The nearest-neighbour search as an ONNX graph.

NumPy is not used for it, because idle BLAS threads would compete with the encoder for the cores.
"""

import onnx.parser

_SEARCH_GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
nearest (float[N, D] cells, float[P, D, K] bank) => (float[P, N] best) {
    products = MatMul(cells, bank)
    best = ReduceMax <axes = [2], keepdims = 0> (products)
}
"""


def build_search_graph() -> bytes:
    """Build the graph of the largest dot product between each of N cells and a photo's K cells."""
    return bytes(onnx.parser.parse_model(_SEARCH_GRAPH).SerializeToString())
