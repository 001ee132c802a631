"""The structural primitives, each with its type rule and its NumPy reference."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from irjit.ir import sizes
from irjit.ir.graph import PARAM, RESULT, Graph, Node, Op
from irjit.ir.index_map import IndexMap
from irjit.ir.sizes import Shape, Size
from irjit.ir.source import Failure
from irjit.ir.types import BOOL, INDEX, ArrayType, Sibling

__all__ = ["PARAM", "RESULT"]

Array = np.ndarray[Any, Any]


class IRError(Exception):
    """A node breaks its op's type rule. That is a fault in irjit, never in the user's code."""


def require(holds: bool, message: str, *nodes: Any) -> None:
    if not holds:
        raise IRError(f"{message}: {', '.join(map(repr, nodes))}")


def as_size(node: Node) -> Size:
    """An int64 scalar node as a `Size`."""
    require(node.type == ArrayType(INDEX), "a size is an int64 scalar", node)
    if node.op is CONST:
        return int(node.attrs["value"])
    return node.attrs["size"] if node.op is SIZE else node.dim


# `value` is a whole array, or a 0-d array that fills `shape`.
CONST = Op(
    "const",
    infer=lambda *, value, shape: ArrayType(value.dtype, shape),
    reference=lambda *, value, shape: np.broadcast_to(value, shape),
)
# Unspecified contents, for arrays that are about to be overwritten.
EMPTY = Op(
    "empty", infer=lambda *, type: type, reference=lambda *, type: np.zeros(type.shape, type.dtype)
)
IOTA = Op(
    "iota",
    infer=lambda *, length: ArrayType(INDEX, (length,)),
    reference=lambda *, length: np.arange(length, dtype=INDEX),
)
# The value of a `Dim`.
SIZE = Op("size", infer=lambda *, size: ArrayType(INDEX), reference=lambda *, size: np.int64(size))
# Its operand, which a check or a branch before it has shown to lie within `bounds`.
ASSUME = Op("assume", infer=lambda x, *, bounds: x.type, reference=lambda x, *, bounds: x)


def _positions(map: Any) -> tuple[Array, ...]:
    """The indices of the elements that an `IndexMap` of ints picks."""
    grid = np.indices(map.shape, sparse=True)
    moves = ((i * step[b] for i, step in zip(grid, map.steps)) for b in range(len(map.offsets)))
    return tuple(np.broadcast_to(sum(m, start), map.shape) for m, start in zip(moves, map.offsets))


def _view_type(base: Node, *, map: IndexMap) -> ArrayType:
    require(len(map.offsets) == base.ndim, "a view maps every axis of its base", base, map)
    return ArrayType(base.dtype, map.shape)


# Every index lies inside the base, by proof or by a guarding check before it.
VIEW = Op(
    "view",
    infer=_view_type,
    reference=lambda base, *, map: np.broadcast_to(base[_positions(map)], map.shape),
)
# The same elements in C order. `build.reshape` makes a view instead where it can.
RESHAPE = Op(
    "reshape",
    infer=lambda x, *, shape: ArrayType(x.dtype, shape),
    reference=lambda x, *, shape: x.reshape(shape),
)


def _write(base: Array, where: tuple[Array, ...], value: Array, combine: Op | None) -> Array:
    out = base.copy()
    target, where = out[None], (np.zeros(np.shape(where[0] if where else value), int), *where)
    if combine is None:
        target[where] = value
    else:
        combine.reference.at(target, where, value)  # type: ignore[union-attr]
    return out


def _update_type(base: Node, value: Node, *, map: IndexMap, combine: Op | None) -> ArrayType:
    require(value.type == _view_type(base, map=map), "an update fills its view", base, value, map)
    return base.type


# `base` with `value` written to a view of it, or merged in by the elementwise op `combine`.
# The view may repeat elements only if there is a `combine`.
UPDATE = Op(
    "update",
    infer=_update_type,
    reference=lambda base, value, *, map, combine: _write(base, _positions(map), value, combine),
)


def _concat_type(*parts: Node, axis: int) -> ArrayType:
    others = {(p.dtype, p.shape[:axis], p.shape[axis + 1 :]) for p in parts}
    require(len(others) == 1, "joined arrays differ only along the axis", *parts)
    ((dtype, before, after),) = others
    return ArrayType(dtype, (*before, sum(p.shape[axis] for p in parts), *after))


# Along axis 0, a loop carry grows in place at amortised constant cost, and taking a prefix of
# it is free. Lists and gradient tapes of unknown length are carries of this kind.
CONCAT = Op(
    "concat", infer=_concat_type, reference=lambda *parts, axis: np.concatenate(parts, axis)
)


def _gather_type(base: Node, *indices: Node) -> ArrayType:
    wanted = ArrayType(INDEX, indices[0].shape)
    require(all(i.type == wanted for i in indices), "indices are int64 of one shape", *indices)
    return ArrayType(base.dtype, wanted.shape + base.shape[len(indices) :])


def _gather(base: Array, *indices: Array) -> Array:
    return base[tuple(np.clip(i, 0, n - 1) for i, n in zip(indices, base.shape))]


# `base[indices]` on the leading axes. An index out of range is clamped, so that its check need
# not come first. An indexed axis may be empty only if the indices are.
GATHER = Op("gather", infer=_gather_type, reference=_gather)


def _scatter_type(base: Node, value: Node, *indices: Node, combine: Op | None) -> ArrayType:
    require(value.type == _gather_type(base, *indices), "a scatter fills its gather", base, value)
    return base.type


def _scatter(base: Array, value: Array, *indices: Array, combine: Op | None) -> Array:
    inside = np.logical_and.reduce([(i >= 0) & (i < n) for i, n in zip(indices, base.shape)])
    return _write(base, tuple(i[inside] for i in indices), value[inside], combine)


# `base[indices] = value`, or `combine.at`. The last write wins; one out of range is skipped.
SCATTER = Op("scatter", infer=_scatter_type, reference=_scatter)


def _reduce_type(x: Node, *, axes: tuple[int, ...], combine: Op, arg: bool) -> ArrayType:
    require(not arg or len(axes) == 1, "a position is found along one axis", x)
    shape = tuple(n for k, n in enumerate(x.shape) if k not in axes)
    return ArrayType(INDEX if arg else x.dtype, shape)


def _reduce(x: Array, *, axes: tuple[int, ...], combine: Any, arg: bool) -> Array:
    if arg:
        return (np.argmax if combine.reference is np.maximum else np.argmin)(x, axes[0])
    return combine.reference.reduce(x, axes, dtype=x.dtype, initial=combine.identity(x.dtype))


# Folds `axes` away with an elementwise op that has an identity, in any order.
# With `arg`, gives the position of the first maximum or minimum instead.
REDUCE = Op("reduce", infer=_reduce_type, reference=_reduce)
CUMULATIVE = Op(
    "cumulative",
    infer=lambda x, *, axis, combine: x.type,
    reference=lambda x, *, axis, combine: combine.reference.accumulate(x, axis, dtype=x.dtype),
)


def _matmul_type(a: Node, b: Node) -> ArrayType:
    matched = a.ndim >= 2 and (a.dtype, a.shape[:-2], a.shape[-1:]) == (
        b.dtype,
        b.shape[:-2],
        b.shape[-2:-1],
    )
    require(matched, "matmul takes [..., m, k] and [..., k, n]", a, b)
    return ArrayType(a.dtype, (*a.shape[:-1], b.shape[-1]))


MATMUL = Op("matmul", infer=_matmul_type, reference=np.matmul)


def _with_sizes(type: ArrayType, lookup: Callable[[Node], Size | None]) -> ArrayType:
    return type.map_sizes(lambda dim: sizes.substitute(dim, lookup))


def _loop_type(
    *inits: Node, body: Graph, count: Size | None, conditional: bool
) -> tuple[ArrayType, ...]:
    carries = body.params[1:]
    require(len(inits) == len(carries) == len(body.results), "a loop keeps its carries", *inits)
    require(inits[0].type == ArrayType(BOOL) if conditional else count is not None, "a loop ends")
    for values in (inits, body.results):
        counts = {c: as_size(x) for c, x in zip(carries, values) if x.type == ArrayType(INDEX)}
        for carry, value in zip(carries, values):
            wanted = _with_sizes(carry.type, counts.get)
            require(value.type == wanted, "a carry keeps its type", carry, value)
    siblings = {carry: Sibling(k).dim for k, carry in enumerate(carries)}
    return tuple(_with_sizes(carry.type, siblings.get) for carry in carries)


# `body(index, *carries) -> carries`, for at most `count` trips (none if that is negative) and,
# if `conditional`, while the first carry is true. A carry's sizes may be earlier carries.
LOOP = Op("loop", infer=_loop_type)


def _cond_type(predicate: Node, *, then: Graph, otherwise: Graph) -> tuple[ArrayType, ...]:
    require(predicate.type == ArrayType(BOOL), "a branch tests a bool scalar", predicate)
    pairs = list(zip(then.results, otherwise.results, strict=True))
    held = {
        (as_size(a), as_size(b)): Sibling(k).dim
        for k, (a, b) in enumerate(pairs)
        if a.type == b.type == ArrayType(INDEX)
    }

    def merge(a: Node, b: Node) -> Shape:
        require((a.dtype, a.ndim) == (b.dtype, b.ndim), "branches agree on types", a, b)
        return tuple(m if m == n else held[m, n] for m, n in zip(a.shape, b.shape))

    return tuple(ArrayType(a.dtype, merge(a, b)) for a, b in pairs)


# Runs one of two bodies, which have no parameters. A size on which they differ is a result too.
COND = Op("cond", infer=_cond_type)


def _check_type(ok: Node, *values: Node, failure: Failure, guard: bool) -> tuple[()]:
    require(ok.type == ArrayType(BOOL), "a check tests a bool scalar", ok)
    return ()


# Raises unless `ok`. With `guard`, the nodes after it are safe only once it has passed.
CHECK = Op("check", infer=_check_type, effect=True)


def _store_type(param: Node, value: Node) -> tuple[()]:
    require(param.op is PARAM and param.type == value.type, "a store fills an argument", value)
    return ()


# From here on the caller's array holds `value`. The `param` node keeps its first value.
STORE = Op("store", infer=_store_type, effect=True)


class Extern(Op):
    """A routine outside the generated kernels, with a tuple of results.

    A back end calls its native version if it has one, and otherwise `reference`, in Python.
    """


def _call(*arrays: Array, function: Callable[..., Any], types: Any, name: str) -> Any:
    return function(*arrays)


# `function(*arrays)` returns one value for each of `types`; a `Sibling` is a size found then.
HOST_CALL = Extern(
    "host_call", infer=lambda *_, function, types, name: types, reference=_call, effect=True
)


def is_fill(node: Node) -> bool:
    """Whether this is a constant with one value throughout."""
    return node.op is CONST and node.attrs["value"].ndim == 0
