"""Factorisations and solves of small real matrices, as loops of whole-matrix steps.

Such a loop runs inside one kernel with its neighbours, a stack of matrices side by side. A library
would take several launches for each matrix.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from irjit.ir import build, elementwise as ew, linalg, matrices, ops, sizes
from irjit.ir.graph import Node, Op
from irjit.ir.index_map import IndexMap
from irjit.ir.matrices import as_column, as_row
from irjit.ir.sizes import Size
from irjit.ir.types import BOOL, INDEX

LARGEST = 64


def expanded(op: Op, operands: Sequence[Node], attrs: dict[str, bool]) -> Sequence[Node] | None:
    """The results of `op`, if it is one of those here and its matrices are small."""
    if op not in _EXPANSIONS or operands[0].dtype.kind != "f":
        return None
    is_small = all(isinstance(n, int) and 0 < n <= LARGEST for n in operands[0].shape[-2:])
    return _EXPANSIONS[op](*operands, **attrs) if is_small else None


def _row(x: Node, i: Size) -> Node:
    return build.pick(x, x.ndim - 2, i)


def _last(x: Node, j: Size) -> Node:
    return build.pick(x, x.ndim - 1, j)


def _numbers(x: Node) -> tuple[Node, Node]:
    """The row and the column of each element."""
    return build.iota(x.shape, x.ndim - 2), build.iota(x.shape, x.ndim - 1)


def _cholesky(a: Node) -> Sequence[Node]:
    def step(j: Size, work: Node, failed: Node) -> list[Node]:
        pivot, (row, column) = _last(_row(work, j), j), _numbers(work)
        root = as_column(ew.SQRT(pivot))
        scaled = _last(work, j) * (1 / root)
        finished = ew.SELECT(ew.EQ(row, j), as_column(root), as_column(scaled))
        rest = ew.SELECT(column > j, work - as_column(scaled) * as_row(scaled), work)
        return [ew.SELECT(ew.EQ(column, j), finished, rest), failed | (pivot <= 0)]

    factor, failed = build.loop(a.shape[-1], [a, build.full(False, a.shape[:-2], BOOL)], step)
    return matrices.triangle(factor, lower=True), failed


def _triangular_solve(
    a: Node, b: Node, *, lower: bool, unit: bool = False, transpose: bool = False
) -> Sequence[Node]:
    a, lower, n = matrices.transposed(a) if transpose else a, lower != transpose, a.shape[-1]

    def step(done: Size, x: Node) -> list[Node]:
        j, (row, _) = done if lower else n - 1 - done, _numbers(x)
        known = as_row(_row(x, j) if unit else _row(x, j) / as_column(_last(_row(a, j), j)))
        rest = ew.SELECT(row > j if lower else row < j, x - as_column(_last(a, j)) * known, x)
        return [ew.SELECT(ew.EQ(row, j), known, rest)]

    return build.loop(n, [b], step)


def _triangular_inverse(a: Node, *, lower: bool) -> Sequence[Node]:
    (inverse,) = _triangular_solve(a, matrices.identity(a.shape, a.dtype), lower=lower)
    return [matrices.triangle(inverse, lower)]


def _exchanged(x: Node, j: Size, other: Node) -> Node:
    """`x` with row `j` and, in each matrix, row `other` in each other's place."""
    stack, (row, _) = x.shape[:-2], _numbers(x)
    chosen = ops.GATHER(x, *(build.iota(stack, axis) for axis in range(len(stack))), other)
    lowered = ew.SELECT(ew.EQ(row, as_column(as_column(other))), as_row(_row(x, j)), x)
    return ew.SELECT(ew.EQ(row, j), as_row(chosen), lowered)


def _lu(a: Node) -> Sequence[Node]:
    last = a.ndim - 2

    def step(j: Size, work: Node, pivots: Node) -> list[Node]:
        rivals = ew.SELECT(build.iota(a.shape[:-1], last) >= j, ew.ABS(_last(work, j)), -1)
        largest = build.reduce(rivals, [last], ew.MAXIMUM, arg=True)
        work, (row, column) = _exchanged(work, j, largest), _numbers(work)
        pivot = _last(_row(work, j), j)
        factors = as_column(_last(work, j) * as_column(ew.SELECT(ew.EQ(pivot, 0), 1, 1 / pivot)))
        rest = ew.SELECT(column > j, work - factors * as_row(_row(work, j)), work)
        below = ew.SELECT(ew.EQ(column, j), factors, rest)
        place = IndexMap.identity(pivots.shape).pick(last, j)
        return [ew.SELECT(row > j, below, work), build.update(pivots, place, largest)]

    count = sizes.minimum(*a.shape[-2:])
    return build.loop(count, [a, build.full(0, (*a.shape[:-2], count), INDEX)], step)


def _lu_solve(factors: Node, pivots: Node, b: Node, *, transpose: bool) -> Sequence[Node]:
    n = factors.shape[-1]

    def exchange(done: Size, x: Node) -> list[Node]:
        j = n - 1 - done if transpose else done
        return [_exchanged(x, j, _last(pivots, j))]

    (x,) = (b,) if transpose else build.loop(n, [b], exchange)
    for lower in (not transpose, transpose):
        (x,) = _triangular_solve(factors, x, lower=lower, unit=lower, transpose=transpose)
    return build.loop(n, [x], exchange) if transpose else (x,)


_EXPANSIONS: dict[Op, Callable[..., Sequence[Node]]] = {
    linalg.CHOLESKY: _cholesky,
    linalg.LU: _lu,
    linalg.LU_SOLVE: _lu_solve,
    linalg.TRIANGULAR_INVERSE: _triangular_inverse,
    linalg.TRIANGULAR_SOLVE: _triangular_solve,
}
