"""Initial weights, for a `shape` of (outputs, inputs, *taps)."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from irjit import random

Array = Any
Shape = tuple[int, ...]
RELU_GAIN = math.sqrt(2)


def _fans(shape: Shape) -> tuple[int, int]:
    """How many inputs feed one output, and how many outputs one input feeds."""
    if len(shape) < 2:
        raise ValueError("a weight needs at least two axes: outputs and inputs")
    taps = math.prod(shape[2:])
    return max(shape[1] * taps, 1), max(shape[0] * taps, 1)


def _uniform(key: Array, shape: Shape, dtype: Any, deviation: float) -> Array:
    bound = math.sqrt(3) * deviation
    return random.uniform(key, shape, dtype, -bound, bound)


def xavier_uniform(key: Array, shape: Shape, dtype: Any = np.float32, gain: float = 1.0) -> Array:
    return _uniform(key, shape, dtype, gain * math.sqrt(2 / sum(_fans(shape))))


def xavier_normal(key: Array, shape: Shape, dtype: Any = np.float32, gain: float = 1.0) -> Array:
    return random.normal(key, shape, dtype) * (gain * math.sqrt(2 / sum(_fans(shape))))


def kaiming_uniform(
    key: Array, shape: Shape, dtype: Any = np.float32, gain: float = RELU_GAIN
) -> Array:
    return _uniform(key, shape, dtype, gain / math.sqrt(_fans(shape)[0]))


def kaiming_normal(
    key: Array, shape: Shape, dtype: Any = np.float32, gain: float = RELU_GAIN
) -> Array:
    return random.normal(key, shape, dtype) * (gain / math.sqrt(_fans(shape)[0]))


def orthogonal(key: Array, shape: Shape, dtype: Any = np.float32, gain: float = 1.0) -> Array:
    """Orthonormal rows, or columns if there are fewer of those."""
    rows, columns = shape[0], _fans(shape)[0]
    q, r = np.linalg.qr(random.normal(key, (max(rows, columns), min(rows, columns))))
    q = gain * q * np.sign(np.diag(r))
    return (q.T if rows < columns else q).reshape(shape).astype(dtype, order="C")
