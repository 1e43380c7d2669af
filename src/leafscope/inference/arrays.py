"""Array functions that NumPy executes and that ndonnx traces for `export`.

Code that serves both takes `xp = get_namespace(array)` and uses only the array API standard, plus
the methods `astype`, `any`, `max`, `min` and `sum`, which both libraries have. It never branches on
array values, indexes every axis, and multiplies matrices with `multiply_matrices`.
"""

from functools import singledispatch
from typing import Any, TypeAlias

import numpy as np

AnyArray: TypeAlias = Any
"""A NumPy array, or a symbolic ndonnx array."""


def get_namespace(array: AnyArray) -> Any:
    """Return the module that implements the array API for `array`."""
    return np if isinstance(array, np.generic) else array.__array_namespace__()


def to_float(array: AnyArray) -> AnyArray:
    """Cast to float64 in NumPy, and to float32 in ONNX, where many operators lack float64."""
    xp = get_namespace(array)
    return array.astype(xp.float64 if xp is np else xp.float32)


@singledispatch
def multiply_matrices(left: AnyArray, right: AnyArray) -> AnyArray:
    """Return `left @ right` for two matrices; `exporting` registers the ndonnx implementation.

    For the few rows of one photo, `@` would leave BLAS threads spinning while the encoder runs.
    """
    return np.einsum("ij,jk->ik", left, right, optimize=len(left) > 100)


def apply_linear(points: AnyArray, weights: AnyArray) -> AnyArray:
    """Apply a linear layer whose bias is the last row of `weights`."""
    return multiply_matrices(points, weights[:-1, :]) + weights[-1, :]


def normalise_rows(points: AnyArray) -> AnyArray:
    """Scale each row to unit length."""
    lengths = get_namespace(points).sqrt((points * points).sum(axis=1, keepdims=True))
    return points / (lengths + 1e-9)


def compute_cosine_distances(points: AnyArray, unit_vectors: AnyArray) -> AnyArray:
    """Return cosine distances (points, unit_vectors)."""
    return 1 - multiply_matrices(normalise_rows(points), unit_vectors.T)


# SciPy has both functions, but importing it takes longer than diagnosing a photo.
def apply_sigmoid(logits: AnyArray) -> AnyArray:
    """Return the logistic sigmoid of `logits`."""
    return 0.5 + 0.5 * get_namespace(logits).tanh(logits / 2)


def apply_softmax(logits: AnyArray) -> AnyArray:
    """Return the softmax of each row of `logits`."""
    exponentials = get_namespace(logits).exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)
