"""Dense, embedding, dropout and normalisation layers. Channels are axis 1."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from irjit import random
from irjit.function import jit

Array = Any


@jit
def linear(x: Array, weight: Array, bias: Array = None) -> Array:
    """`weight` is (outputs, inputs)."""
    return _affine(x @ weight.T, None, bias)


@jit
def embedding(indices: Array, weight: Array) -> Array:
    return weight[indices]


@jit
def dropout(key: Array, x: Array, p: float = 0.5, training: bool = True) -> Array:
    """Zero each element with probability `p`, and scale the others to keep the mean."""
    if not 0 <= p <= 1:
        raise ValueError("a dropout probability lies between 0 and 1")
    if not training:
        return x
    kept = random.uniform(key, x.shape, np.float32) >= p
    return np.where(kept, x * (1 / max(1 - p, 1e-30)), 0)


def _affine(x: Array, weight: Array, bias: Array) -> Array:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def per_channel(values: Array, x: Array) -> Array:
    """One value for each channel, shaped to broadcast against `x`."""
    return None if values is None else values[(slice(None),) + (None,) * (x.ndim - 2)]


def _across_batch(x: Array) -> tuple[int, ...]:
    return (0, *range(2, x.ndim))


@jit
def batch_norm(
    x: Array,
    mean: Array = None,
    var: Array = None,
    weight: Array = None,
    bias: Array = None,
    eps: float = 1e-5,
) -> Array:
    """Normalise each channel by `mean` and `var` or, without them, by the batch's own."""
    if (mean is None) != (var is None):
        raise ValueError("give both mean and var, or neither")
    if mean is None:
        mean, var = x.mean(axis=_across_batch(x)), x.var(axis=_across_batch(x))
    scale = _affine(1 / np.sqrt(var + eps), weight, None)
    return _affine(x - per_channel(mean, x), per_channel(scale, x), per_channel(bias, x))


@jit
def running_statistics(
    x: Array, mean: Array, var: Array, momentum: float = 0.1
) -> tuple[Array, Array]:
    """The `mean` and `var` for `batch_norm` at test time, moved towards those of batch `x`."""
    new_mean, new_var = x.mean(axis=_across_batch(x)), x.var(axis=_across_batch(x), ddof=1)
    return mean + momentum * (new_mean - mean), var + momentum * (new_var - var)


@jit
def layer_norm(
    x: Array, normalized_shape: Any, weight: Array = None, bias: Array = None, eps: float = 1e-5
) -> Array:
    """Normalise over the last axes, which have `normalized_shape`."""
    is_sequence = isinstance(normalized_shape, (tuple, list))
    shape = tuple(normalized_shape) if is_sequence else (normalized_shape,)
    if x.shape[-len(shape) :] != shape:
        raise ValueError("the input's shape must end in normalized_shape")
    axes = tuple(range(-len(shape), 0))
    centred = x - x.mean(axis=axes, keepdims=True)
    var = (centred * centred).mean(axis=axes, keepdims=True)
    return _affine(centred * (1 / np.sqrt(var + eps)), weight, bias)


@jit
def local_response_norm(
    x: Array, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Array:
    """Divide by a power of the mean square over `size` neighbouring channels."""
    widths = [(0, 0), (size // 2, (size - 1) // 2)] + [(0, 0)] * (x.ndim - 2)
    squares = sliding_window_view(np.pad(x * x, widths), size, axis=1)
    return x / (k + alpha * squares.mean(axis=-1)) ** beta
