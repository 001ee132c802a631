"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.special

from irjit.function import jit

Array = Any


@jit
def relu(x: Array) -> Array:
    """`max(x, 0)`, whose slope at 0 is 0."""
    return np.where(x <= 0, 0, x)


@jit
def leaky_relu(x: Array, negative_slope: float = 0.01) -> Array:
    return np.where(x <= 0, negative_slope * x, x)


@jit
def elu(x: Array, alpha: float = 1.0) -> Array:
    return np.where(x <= 0, alpha * np.expm1(x), x)


@jit
def gelu(x: Array, approximate: str = "none") -> Array:
    if approximate == "tanh":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    if approximate != "none":
        raise ValueError('approximate is "none" or "tanh"')
    return 0.5 * x * (1 + scipy.special.erf(x * math.sqrt(0.5)))


@jit
def sigmoid(x: Array) -> Array:
    return scipy.special.expit(x)


@jit
def silu(x: Array) -> Array:
    return x * scipy.special.expit(x)


@jit
def softplus(x: Array, beta: float = 1.0) -> Array:
    return np.logaddexp(beta * x, 0) / beta


@jit
def log_sigmoid(x: Array) -> Array:
    return -np.logaddexp(-x, 0)


@jit
def softmax(x: Array, axis: int = -1) -> Array:
    return scipy.special.softmax(x, axis=axis)


@jit
def log_softmax(x: Array, axis: int = -1) -> Array:
    return scipy.special.log_softmax(x, axis=axis)
