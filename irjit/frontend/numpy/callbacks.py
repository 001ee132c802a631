"""Functions that call the user's own. Their loops are plain Python, for the interpreter."""

from __future__ import annotations

from typing import Any

import numpy as np

from irjit.frontend.calling import call_function
from irjit.frontend.errors import Unsupported, at_most, check
from irjit.frontend.lowering import call, lowers
from irjit.frontend.numpy.convert import asarray, to_axis
from irjit.frontend.numpy.views import reshaped
from irjit.frontend.tracer import Tracer
from irjit.ir import sizes


@lowers(np.fromfunction, own_errors=True)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **options: Any) -> Any:
    return call_function(function, *call(np.indices, shape, dtype), **options)


@lowers(np.piecewise, own_errors=True)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **options: Any) -> Tracer:
    x = asarray(x)
    conditions = [asarray(c, bool) for c in (condlist if type(condlist) is list else [condlist])]
    if not x.ndim or any(c.ndim != x.ndim for c in conditions):
        raise Unsupported("piecewise with conditions of another rank than x")
    if len(funclist) == len(conditions) + 1:
        conditions.append(~call(np.any, conditions, 0))
    if len(funclist) != len(conditions):
        raise ValueError(f"with {len(conditions)} condition(s), as many functions are expected")
    y = call(np.zeros_like, x)
    for condition, piece in zip(conditions, funclist):
        is_function = callable(piece)
        y[condition] = (
            call_function(piece, x[condition], *args, **options) if is_function else piece
        )
    return y


def _each_row(function: Any, rows: Any, args: Any, options: Any) -> Any:
    first = np.copy(function(rows[0], *args, **options))
    results = np.empty_like(first, shape=(len(rows), *first.shape))
    results[0] = first
    for k in range(1, len(rows)):
        results[k] = function(rows[k], *args, **options)
    return results


@lowers(np.apply_along_axis, own_errors=True)
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **options: Any) -> Tracer:
    a = asarray(arr)
    axis = to_axis(axis, a.ndim)
    lines = call(np.moveaxis, a, axis, -1)
    *outer, length = lines.sizes
    message = "Cannot apply_along_axis when any iteration dimensions are 0"
    check(at_most(1, sizes.product(outer)), ValueError, message)
    rows = reshaped(lines, (sizes.product(outer), length))
    if rows.cell is not a.cell:  # A copy would swallow the function's writes.
        rows.writeable = False
    results = call_function(_each_row, func1d, rows, args, options)
    results = reshaped(results, (*outer, *results.sizes[1:]))
    own = range(len(outer), results.ndim)
    return call(np.moveaxis, results, tuple(own), tuple(range(axis, axis + len(own))))
