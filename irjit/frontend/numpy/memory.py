"""What an array tells of its type and its memory, and views that are given by strides."""

from __future__ import annotations

import functools
from typing import Any, NoReturn

import numpy as np

from irjit.frontend.cell import View
from irjit.frontend.errors import all_of, any_of, at_most, check, equal, refuse
from irjit.frontend.lowering import lowers
from irjit.frontend.numpy.convert import (
    asarray,
    need,
    operand,
    shape_of,
    to_axes,
    to_shape,
    to_size,
)
from irjit.frontend.tracer import Tracer, from_size
from irjit.ir import sizes
from irjit.ir.index_map import IndexMap, contiguous_strides
from irjit.ir.sizes import Shape, Size
from irjit.ir.source import TraceError


def _size(a: Any, axis: Any = None) -> Any:
    shape = shape_of(operand(a))
    return from_size(sizes.product(shape[k] for k in to_axes(axis, len(shape))))


def _result_type(*args: Any) -> Any:
    return np.result_type(*(_typical(x) for x in args))


def _typical(x: Any) -> Any:
    """Something plain of the same type, for functions that look at nothing more."""
    if isinstance(x, Tracer):
        return np.empty((0,) * x.ndim, x.dtype)
    return x.python_type(0) if hasattr(type(x), "stand_in") else x


lowers(np.ndarray.itemsize)(lambda a: a.dtype.itemsize)
lowers(np.ndarray.nbytes)(lambda a: from_size(a.type.size * a.dtype.itemsize))
lowers(np.shape)(lambda a: tuple(map(from_size, shape_of(operand(a)))))
lowers(np.ndim)(lambda a: len(shape_of(operand(a))))
lowers(np.size)(_size)
lowers(np.result_type)(_result_type)
lowers(np.isscalar)(lambda element: np.isscalar(_typical(element)))
lowers(np.iscomplexobj)(lambda x: asarray(x).dtype.kind == "c")
lowers(np.isrealobj)(lambda x: asarray(x).dtype.kind != "c")


def _unknowable(what: str, *args: Any, **options: Any) -> NoReturn:
    """A host call would answer for a copy."""
    refuse(f"compiled code cannot tell {what}", "Ask before the call, and pass the answer in.")


for _name in ("base", "ctypes", "data", "flags", "resize", "setflags"):
    lowers(getattr(np.ndarray, _name))(functools.partial(_unknowable, f"an array's .{_name}"))
lowers(np.shares_memory, np.may_share_memory)(functools.partial(_unknowable, "what shares memory"))


@lowers(np.ndarray.strides)
def strides(a: Any) -> tuple[Any, ...]:
    a = asarray(a)
    steps = a.window.strides
    if 1 in a.sizes or 0 in a.sizes:
        if 0 in a.sizes or a.window != View.whole(a.sizes):
            _unknowable("the strides of an empty array, or of a view with an axis of length 1")
        steps = contiguous_strides(a.sizes)
    return tuple(from_size(step * a.dtype.itemsize) for step in steps)


@lowers(np.lib.stride_tricks.as_strided)
def as_strided(x: Any, shape: Any = None, strides: Any = None, *, writeable: bool = True) -> Tracer:
    x = asarray(x)
    shape, size = x.sizes if shape is None else to_shape(shape), x.dtype.itemsize
    given = [to_size(n) for n in (x.strides if strides is None else strides)]
    need(len(given) == len(shape) and (strides is not None or shape == x.sizes))
    steps = [sizes.floor_divide(n, size) for n in given]
    whole = x.window
    while whole.inner is not None:
        whole = whole.inner
    base = View.whole(whole.base_shape)
    if whole.base_strides != base.base_strides or any(sizes.modulo(n, size) != 0 for n in given):
        refuse("as_strided needs whole elements of a contiguous array", "Use sliding_window_view.")
    moves = tuple(_along_axes(step, base.base_strides) for step in steps)
    map = IndexMap(shape, _along_axes(x.window.offset, base.base_strides), moves)
    if base.base_shape and map.fits(base.base_shape):
        view = base.with_map(map)
    else:
        length = sizes.product(base.base_shape)
        _check_inside(x.window.offset, shape, steps, length)
        row = base.reshaped((length,))
        assert row is not None
        view = row.then(IndexMap(shape, (x.window.offset,), tuple((step,) for step in steps)))
    return Tracer(x.cell, view, writeable=writeable and x.writeable)


def _along_axes(step: Size, strides: Shape) -> Shape:
    """A move in memory as moves along the axes."""
    moves = []
    for stride in strides[:-1]:
        move = sizes.floor_divide(step, stride)
        moves.append(move if isinstance(move, int) else 0)
        step = step - moves[-1] * stride
    return (*moves, step)[: len(strides)]


def _check_inside(offset: Size, shape: Shape, steps: list[Size], length: Size) -> None:
    reaches = [step * (n - 1) for step, n in zip(steps, shape)]
    first = offset + sum(sizes.minimum(reach, 0) for reach in reaches)
    last = offset + sum(sizes.maximum(reach, 0) for reach in reaches)
    inside = all_of(at_most(0, first), at_most(last + 1, length))
    message = "as_strided reaches outside its array. Shorten the shape or the strides."
    check(any_of(equal(sizes.product(shape), 0), inside), TraceError, message)
