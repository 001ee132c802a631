"""`irjit.top_k`, in plain NumPy, so that it works inside and outside compiled code."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from irjit.frontend.calling import direct
from irjit.frontend.errors import at_most, check
from irjit.frontend.numpy.creation import counting
from irjit.frontend.tracer import NumpyValue
from irjit.ir import elementwise as ew

_FEW = 8  # Up to here, a search for each winner beats a sort.


@direct
def top_k(operand: Any, k: int, *, axis: int = -1) -> tuple[Any, Any]:
    """The `k` largest entries along `axis`, largest first, and their indices.

    NaN counts as the largest value. Of equal entries, the one with the lower index comes first.
    """
    is_traced = isinstance(operand, NumpyValue)
    x: Any = np.moveaxis(operand if is_traced else np.asarray(operand), axis, -1)
    k = operator.index(k)
    length = x.sizes[-1] if is_traced else x.shape[-1]
    message = "top_k cannot take {} entries from an axis of length {}"
    check(k >= 0 and at_most(k, length), ValueError, message, k, length)
    if 0 < k <= _FEW:
        indices = _one_by_one(x, k)
    else:
        ascending = np.argsort(x[..., ::-1], stable=True)
        indices = x.shape[-1] - 1 - ascending[..., ::-1][..., :k]
    values = np.take_along_axis(x, indices, -1)
    return np.moveaxis(values, -1, axis), np.moveaxis(indices, -1, axis)


def _one_by_one(x: Any, k: int) -> Any:
    lowest = x.dtype.type(ew.MAXIMUM.identity(x.dtype))  # type: ignore[misc]
    positions = np.arange(x.shape[-1]) if isinstance(x, np.ndarray) else counting(x.sizes[-1])
    winners = [np.argmax(x, -1, keepdims=True)]
    is_left = True
    while len(winners) < k:
        is_left = is_left & (positions != winners[-1])
        best = np.max(np.where(is_left, x, lowest), -1, keepdims=True)
        winners.append(np.argmax(is_left & ((x == best) | (x != x)), -1, keepdims=True))
    return np.concatenate(winners, -1)
