"""The discrete Fourier transform along one axis, by the pocketfft inside NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.fft import _pocketfft_umath as loops  # type: ignore[attr-defined]

from irjit.ir.graph import Node
from irjit.ir.ops import Array, Extern
from irjit.ir.sizes import Size
from irjit.ir.types import ArrayType, real_dtype


def _type(x: Any, scale: Any, *, kind: str, axis: int, points: Size) -> tuple[ArrayType]:
    dtype = real_dtype(x.dtype) if kind == "irfft" else np.result_type(x.dtype, np.complex64)
    length = points // 2 + 1 if kind == "rfft" else points
    return (ArrayType(dtype, (*x.shape[:axis], length, *x.shape[axis + 1 :])),)


def loop_of(kind: str, odd: bool) -> np.ufunc:
    """`rfft` cannot tell from its output whether the number of points is odd."""
    return getattr(loops, f"rfft_n_{'odd' if odd else 'even'}" if kind == "rfft" else kind)


def _transform(x: Array, scale: Array, *, kind: str, axis: int, points: int) -> tuple[Array]:
    (type,) = _type(x, scale, kind=kind, axis=axis, points=points)
    out = np.empty(type.shape, type.dtype)  # type: ignore[type-var]
    return (loop_of(kind, points % 2 == 1)(x, scale, axes=[(axis,), (), (axis,)], out=out),)


# `kind` is "fft", "ifft", "rfft" or "irfft", with no normalisation but the real scalar `scale`.
# `x` is cut short or padded with zeros to suit `points`, which is at least 1.
FFT = Extern("fft", infer=_type, reference=_transform)


def transform(x: Node, scale: Node, kind: str, axis: int, points: Size) -> Node:
    return FFT(x, scale, kind=kind, axis=axis, points=points).results[0]
