"""One recurrent layer over a sequence.

`xs` is (steps, batch, inputs), `w_ih` is (gates * hidden, inputs) and `w_hh` is (gates * hidden,
hidden). Each function returns the hidden states of all steps, and the final state.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import expit

from irjit.function import jit
from irjit.nn.activations import relu
from irjit.nn.layers import linear

Array = Any


def _gates(z: Array, count: int) -> list[Array]:
    width = z.shape[-1] // count
    return [z[..., k * width : (k + 1) * width] for k in range(count)]


def _prepare(xs: Array, h: Array, w_ih: Array, w_hh: Array, b_ih: Array, gates: int) -> Any:
    """Every step's input term at once, the state in the result's dtype, and room for the rest."""
    if w_hh.shape != (gates * h.shape[-1], h.shape[-1]) or len(w_ih) != len(w_hh):
        raise ValueError("the weights need one row for each gate of each hidden unit")
    drives = linear(xs, w_ih, b_ih)
    dtype = np.result_type(drives, h, w_hh)
    return drives, h.astype(dtype), np.empty((len(xs), *h.shape), dtype)


@jit
def rnn(
    xs: Array,
    h: Array,
    w_ih: Array,
    w_hh: Array,
    b_ih: Array = None,
    b_hh: Array = None,
    nonlinearity: str = "tanh",
) -> tuple[Array, Array]:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError('nonlinearity is "tanh" or "relu"')
    drives, h, hs = _prepare(xs, h, w_ih, w_hh, b_ih, 1)
    for t in range(len(xs)):
        z = drives[t] + linear(h, w_hh, b_hh)
        h = np.tanh(z) if nonlinearity == "tanh" else relu(z)
        hs[t] = h
    return hs, h


@jit
def gru(
    xs: Array, h: Array, w_ih: Array, w_hh: Array, b_ih: Array = None, b_hh: Array = None
) -> tuple[Array, Array]:
    """The gates are ordered reset, update, new."""
    drives, h, hs = _prepare(xs, h, w_ih, w_hh, b_ih, 3)
    for t in range(len(xs)):
        x_reset, x_update, x_new = _gates(drives[t], 3)
        h_reset, h_update, h_new = _gates(linear(h, w_hh, b_hh), 3)
        new = np.tanh(x_new + expit(x_reset + h_reset) * h_new)
        h = new + expit(x_update + h_update) * (h - new)
        hs[t] = h
    return hs, h


@jit
def lstm(
    xs: Array,
    state: tuple[Array, Array],
    w_ih: Array,
    w_hh: Array,
    b_ih: Array = None,
    b_hh: Array = None,
) -> tuple[Array, tuple[Array, Array]]:
    """The state is (hidden, cell). The gates are ordered input, forget, cell, output."""
    drives, h, hs = _prepare(xs, state[0], w_ih, w_hh, b_ih, 4)
    c = state[1].astype(h.dtype)
    for t in range(len(xs)):
        admit, forget, candidate, output = _gates(drives[t] + linear(h, w_hh, b_hh), 4)
        c = expit(forget) * c + expit(admit) * np.tanh(candidate)
        h = expit(output) * np.tanh(c)
        hs[t] = h
    return hs, (h, c)
