"""Short ways to add common nodes to the open graph. None of these checks the user's input."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from irjit.ir import ops, sizes
from irjit.ir.graph import Graph, Node, Op, nested_graph
from irjit.ir.index_map import IndexMap, splitting_map
from irjit.ir.sizes import Dim, Shape, Size
from irjit.ir.source import Failure
from irjit.ir.types import INDEX, ArrayType, DType


def const(value: Any, dtype: DType | None = None) -> Node:
    with np.errstate(over="ignore"):
        array = np.array(value, dtype, order="C")
    array.flags.writeable = False
    return ops.CONST(value=array, shape=array.shape)


def full(value: Any, shape: Shape, dtype: DType) -> Node:
    with np.errstate(over="ignore"):
        return ops.CONST(value=np.array(value, dtype), shape=tuple(shape))


def zeros(type: ArrayType) -> Node:
    return full(0, type.shape, type.dtype)


def size_value(size: Size) -> Node:
    """A `Size` as an int64 scalar node; `ops.as_size` is the way back."""
    if not isinstance(size, Dim):
        return full(size, (), INDEX)
    return size.as_variable if isinstance(size.as_variable, Node) else ops.SIZE(size=size)


def filled(x: Any, shape: Shape, dtype: DType) -> Node:
    """A node broadcast to `shape`, or a number or `Dim` as a node of that shape and `dtype`."""
    if isinstance(x, Dim):
        x = cast(size_value(x), dtype)
    return broadcast(x, shape) if isinstance(x, Node) else full(x, shape, dtype)


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype == dtype else Op.by_name["cast"](x, dtype=np.dtype(dtype))


def view(base: Node, map: IndexMap) -> Node:
    if ops.is_fill(base):
        return ops.CONST(value=base.attrs["value"], shape=map.shape)
    if base.op is ops.VIEW:
        base, map = base.operands[0], base.attrs["map"].then(map)
    is_whole = map.shape == base.shape and map == IndexMap.identity(base.shape)
    return base if is_whole else ops.VIEW(base, map=map)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The common shape of shapes whose sizes are equal in form, or 1."""
    rank = max(map(len, shapes), default=0)
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(next((n for n in column if n != 1), 1) for column in zip(*padded))


def broadcast(x: Node, shape: Shape) -> Node:
    if x.shape == shape:
        return x
    ops.require(broadcast_shapes(x.shape, shape) == tuple(shape), "cannot broadcast", x, shape)
    return view(x, IndexMap.broadcast(x.shape, shape))


def expand(x: Node, shape: Shape, axes: Iterable[int]) -> Node:
    """Repeat `x` along new `axes` of `shape`: the reverse of reducing them."""
    new, old = set(axes), iter(range(x.ndim))
    kept = [None if k in new else next(old) for k in range(len(shape))]
    return view(x, IndexMap.of_axes(shape, x.ndim, kept))


def transpose(x: Node, axes: Sequence[int]) -> Node:
    return view(x, IndexMap.identity(x.shape).transpose(axes))


def move_axis(x: Node, source: int, destination: int) -> Node:
    axes = list(range(x.ndim))
    axes.insert(destination % x.ndim, axes.pop(source))
    return transpose(x, axes)


def slice_axis(x: Node, axis: int, start: Size, length: Size, step: Size = 1) -> Node:
    return view(x, IndexMap.identity(x.shape).slice(axis, start, length, step))


def pick(x: Node, axis: int, index: Size) -> Node:
    return view(x, IndexMap.identity(x.shape).pick(axis, index))


def reshape(x: Node, shape: Shape) -> Node:
    shape = tuple(shape)
    if x.op is ops.RESHAPE:
        x = x.operands[0]
    if ops.is_fill(x):
        return ops.CONST(value=x.attrs["value"], shape=shape)
    if 0 in shape:
        return zeros(ArrayType(x.dtype, shape))
    map = splitting_map(x.shape, shape)
    return ops.RESHAPE(x, shape=shape) if map is None else view(x, map)


def iota(shape: Shape, axis: int) -> Node:
    """Each element's index along `axis`."""
    return expand(ops.IOTA(length=shape[axis]), shape, set(range(len(shape))) - {axis})


def update(base: Node, map: IndexMap, value: Node, combine: Op | None = None) -> Node:
    return ops.UPDATE(base, broadcast(value, map.shape), map=map, combine=combine)


def concat(parts: Sequence[Node], axis: int = 0) -> Node:
    return parts[0] if len(parts) == 1 else ops.CONCAT(*parts, axis=axis)


def stack(parts: Sequence[Node], axis: int = 0) -> Node:
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    return concat([expand(part, shape, [axis]) for part in parts], axis)


def reduce(x: Node, axes: Iterable[int], combine: Op, *, arg: bool = False) -> Node:
    axes = tuple(sorted(axes))
    return ops.REDUCE(x, axes=axes, combine=combine, arg=arg) if axes else x


def check(ok: Node, failure: Failure, *values: Node, guard: bool = True) -> None:
    if not (ops.is_fill(ok) and ok.attrs["value"]):
        ops.CHECK(ok, *values, failure=failure, guard=guard)


def loop_body(count: Size | None) -> tuple[Graph, Node]:
    """A nested graph and its first parameter, the index. Add one parameter for each carry."""
    body = nested_graph()
    last = 2**62 if count is None else count - 1
    return body, body.param(ArrayType(INDEX), "i", bounds=(0, last))


def loop(
    count: Size | None,
    inits: Sequence[Node],
    step: Callable[..., Iterable[Node]],
    *,
    conditional: bool = False,
) -> tuple[Node, ...]:
    """Run `step(index, *carries) -> carries`, where the carries keep their shapes."""
    body, index = loop_body(count)
    with body:
        body.finish(step(index.dim, *[body.param(init.type) for init in inits]))
    return ops.LOOP(*inits, body=body, count=count, conditional=conditional).results


def join_branches(
    predicate: Node, bodies: Sequence[Graph], results: Sequence[Sequence[Node]]
) -> tuple[Node, ...]:
    """Finish two nested graphs with `results`, whose sizes may differ, and branch on them."""
    pairs = (pair for a, b in zip(*results) for pair in zip(a.shape, b.shape))
    differing = dict.fromkeys(pair for pair in pairs if pair[0] != pair[1])
    for a, b in zip(*results):
        if a.type == b.type == ArrayType(INDEX):
            differing.pop((ops.as_size(a), ops.as_size(b)), None)
    for side, body in enumerate(bodies):
        with body:
            body.finish([*results[side], *(size_value(pair[side]) for pair in differing)])
    return ops.COND(predicate, then=bodies[0], otherwise=bodies[1]).results[: len(results[0])]


def cond(
    predicate: Node, then: Callable[[], Sequence[Node]], otherwise: Callable[[], Sequence[Node]]
) -> tuple[Node, ...]:
    bodies, results = [nested_graph(), nested_graph()], []
    for body, branch in zip(bodies, (then, otherwise)):
        with body:
            results.append(branch())
    return join_branches(predicate, bodies, results)


def as_length(count: Node) -> Size:
    """An int64 scalar that is known not to be negative, as the size of an axis."""
    size = ops.as_size(count)
    if sizes.known_le(0, size):
        return size
    return ops.ASSUME(count, bounds=sizes.SIZE_BOUNDS).dim
