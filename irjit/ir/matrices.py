"""Short ways to take apart and build stacks of matrices, which lie on the last two axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from irjit.ir import build, elementwise as ew, ops, sizes
from irjit.ir.graph import Graph, Node
from irjit.ir.index_map import IndexMap
from irjit.ir.sizes import Shape, Size
from irjit.ir.types import ArrayType, DType


def transposed(x: Node) -> Node:
    return build.move_axis(x, -1, -2)


def conjugate(x: Node) -> Node:
    return ew.COMPLEX(ew.REAL(x), -ew.IMAG(x)) if x.dtype.kind == "c" else x


def adjoint(x: Node) -> Node:
    return conjugate(transposed(x))


def real_part(x: Node) -> Node:
    return ew.REAL(x) if x.dtype.kind == "c" else x


def product(first: Node, *others: Node) -> Node:
    for factor in others:
        first = ops.MATMUL(first, factor)
    return first


def _indices(shape: Shape) -> tuple[Node, Node]:
    return build.iota(shape, len(shape) - 2), build.iota(shape, len(shape) - 1)


def on_diagonal(shape: Shape) -> Node:
    return ew.EQ(*_indices(shape))


def identity(shape: Shape, dtype: DType) -> Node:
    return build.cast(on_diagonal(shape), dtype)


def in_triangle(shape: Shape, lower: bool, strict: bool = False) -> Node:
    row, column = _indices(shape)[:: 1 if lower else -1]
    return row > column if strict else row >= column


def triangle(x: Node, lower: bool, strict: bool = False) -> Node:
    """`x` with zeros outside one triangle, and if `strict` on the diagonal too."""
    return ew.SELECT(in_triangle(x.shape, lower, strict), x, 0)


def halved_diagonal(x: Node) -> Node:
    """The lower triangle, which sums with its adjoint to `x` if that is Hermitian."""
    return ew.SELECT(on_diagonal(x.shape), x * 0.5, triangle(x, lower=True))


def mirrored(x: Node) -> Node:
    """The Hermitian matrix that has the lower triangle of `x`."""
    whole = ew.SELECT(in_triangle(x.shape, lower=True), x, adjoint(x))
    if x.dtype.kind != "c":
        return whole
    return ew.SELECT(on_diagonal(x.shape), build.cast(ew.REAL(x), x.dtype), whole)


def diagonal(x: Node) -> Node:
    whole = IndexMap.identity(x.shape)
    both = tuple(a + b for a, b in zip(*IndexMap.identity((2,) * x.ndim).steps[-2:]))
    shape = (*x.shape[:-2], sizes.minimum(*x.shape[-2:]))
    return build.view(x, IndexMap(shape, whole.offsets, (*whole.steps[:-2], both)))


def as_row(x: Node) -> Node:
    return build.expand(x, (*x.shape[:-1], 1, x.shape[-1]), [x.ndim - 1])


def as_column(x: Node) -> Node:
    return build.expand(x, (*x.shape, 1), [x.ndim])


def rows(x: Node, start: Size, count: Size) -> Node:
    return build.slice_axis(x, x.ndim - 2, start, count)


def columns(x: Node, start: Size, count: Size) -> Node:
    return build.slice_axis(x, x.ndim - 1, start, count)


def resized(x: Node, axis: int, length: Size) -> Node:
    """`x` cut short along `axis`, or padded with zeros."""
    if sizes.known_le(length, x.shape[axis]):
        return build.slice_axis(x, axis, 0, length)
    zeros = build.full(0, (*x.shape[:axis], length, *x.shape[axis + 1 :]), x.dtype)
    kept = sizes.minimum(length, x.shape[axis])
    place = IndexMap.identity(zeros.shape).slice(axis, 0, kept)
    return build.update(zeros, place, build.slice_axis(x, axis, 0, kept))


def take_along_rows(x: Node, positions: Node) -> Node:
    """`x[..., positions[..., k]]`. Axes of `x` beyond those of `positions` come along whole."""
    leading = [build.iota(positions.shape, axis) for axis in range(positions.ndim - 1)]
    return ops.GATHER(x, *leading, positions)


def total(x: Node, count: int = 1) -> Node:
    """The sum over the last `count` axes."""
    return build.reduce(x, range(x.ndim - count, x.ndim), ew.ADD)


def evaluating(formula: Callable[..., Any]) -> Callable[..., Any]:
    """The `reference` of an op that `formula` defines in terms of other ops."""

    def reference(*arrays: Any, **attrs: Any) -> Any:
        with Graph() as graph:
            built = formula(*(graph.param(ArrayType(x.dtype, x.shape)) for x in arrays), **attrs)
        several = isinstance(built, Sequence)
        results = graph.finish(built if several else [built])(*arrays)
        return results if several else results[0]

    return reference
