"""Factorisations and solves of tiny real matrices, as straight-line elementwise code.

The steps are LAPACK's, so the same matrices fail. Each entry is a node with the stack's shape.
Each function is the `expand` of an op in `linalg`, and gives None where it does not apply.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from irjit.ir import build, elementwise as ew
from irjit.ir.graph import Node
from irjit.ir.matrices import as_column
from irjit.ir.types import INDEX, ArrayType

# Beyond these sizes the code takes too long to compile for what it gains over a routine.
_LARGEST, _LARGEST_CHOLESKY = 4, 6

Entry = Node | None  # None is a zero that is known when compiling
Entries = list[list[Entry]]


def is_tiny(a: Node, largest: int = _LARGEST) -> bool:
    small = all(isinstance(n, int) and 0 < n <= largest for n in a.shape[-2:])
    return small and a.dtype.kind == "f"


def _count(x: Node, axis: int) -> int:
    return operator.index(x.shape[axis])  # type: ignore[arg-type]


def _items(x: Node, axis: int = -1) -> list[Node]:
    return [build.pick(x, x.ndim + axis, k) for k in range(_count(x, axis))]


def entries(a: Node) -> list[list[Node]]:
    return [_items(row) for row in _items(a, -2)]


def assembled(rows: Sequence[Sequence[Entry]], like: Node) -> Node:
    zero = build.zeros(ArrayType(like.dtype, like.shape[:-2]))
    flat = [entry or zero for row in rows for entry in row]
    return build.reshape(build.stack(flat, zero.ndim), like.shape)


def _less_products(start: Entry, pairs: Iterable[tuple[Entry, Entry]]) -> Entry:
    for a, b in pairs:
        if a and b:
            start = start - a * b if start else -(a * b)
    return start


def _times(a: Entry, b: Node) -> Entry:
    return a and a * b


def cholesky(a: Node) -> tuple[Node, Node] | None:
    if not is_tiny(a, _LARGEST_CHOLESKY):
        return None
    given, n = entries(a), _count(a, -1)
    factor: Entries = [[None] * n for _ in range(n)]
    failures = []
    for j in range(n):
        rest = [_less_products(given[i][j], zip(factor[i], factor[j])) for i in range(j, n)]
        failures.append(ew.LE(rest[0], 0))
        factor[j][j] = root = ew.SQRT(rest[0])
        inverse = 1 / root
        for i in range(j + 1, n):
            factor[i][j] = _times(rest[i - j], inverse)
    return assembled(factor, a), functools.reduce(ew.OR, failures)


def cholesky_adjoint(factor: Node, cotangent: Node) -> tuple[Node] | None:
    """Undoes the columns from the last to the first."""
    if not is_tiny(factor, _LARGEST_CHOLESKY):
        return None
    lower, given, n = entries(factor), entries(cotangent), _count(factor, -1)
    doubled: Entries = [[None] * n for _ in range(n)]  # the result plus its transpose
    for j in reversed(range(n)):
        inverse, below = 1 / lower[j][j], range(j + 1, n)
        for i in (*below, j):
            pulled = _less_products(given[i][j], ((doubled[i][k], lower[k][j]) for k in below))
            doubled[i][j] = doubled[j][i] = _times(pulled, inverse)
    half = build.full(0.5, (), factor.dtype)
    rows = [[*x[:i], _times(x[i], half), *[None] * (n - 1 - i)] for i, x in enumerate(doubled)]
    return (assembled(rows, factor),)


def _swap(rows: list[list[Node]], j: int, pivot: Node) -> None:
    """Exchange row `j` with row `pivot`, which is not above it."""
    for i in range(j + 1, len(rows)):
        chosen, upper = ew.EQ(pivot, i), rows[j]
        rows[j] = [ew.SELECT(chosen, new, old) for new, old in zip(rows[i], upper)]
        rows[i] = [ew.SELECT(chosen, new, old) for new, old in zip(upper, rows[i])]


def lu(a: Node) -> tuple[Node, Node] | None:
    """Rounds as OpenBLAS does, so that the same singular matrices get a pivot of exactly 0."""
    if not is_tiny(a):
        return None
    rows, pivots = entries(a), []
    for j in range(len(rows[0])):
        for i, row in enumerate(rows):
            if products := [row[k] * rows[k][j] for k in range(min(i, j))]:
                row[j] = row[j] - functools.reduce(operator.add, products)
        if j >= len(rows):
            continue
        pivot, largest = build.full(j, a.shape[:-2], INDEX), ew.ABS(rows[j][j])
        for i in range(j + 1, len(rows)):
            size = ew.ABS(rows[i][j])
            larger = size > largest
            pivot, largest = ew.SELECT(larger, i, pivot), ew.SELECT(larger, size, largest)
        pivots.append(pivot)
        _swap(rows, j, pivot)
        inverse = ew.SELECT(ew.EQ(rows[j][j], 0), 1, 1 / rows[j][j])
        for row in rows[j + 1 :]:
            row[j] = row[j] * inverse
    return assembled(rows, a), build.stack(pivots, a.ndim - 2)


def _substitute(
    a: Sequence[Sequence[Node]], b: Sequence[Sequence[Entry]], lower: bool, unit: bool
) -> Entries:
    """Solves with one triangle of `a`."""
    order = list(range(len(a)))[:: 1 if lower else -1]
    x = [list(row) for row in b]
    for done, i in enumerate(order):
        x[i] = [
            _less_products(entry, ((a[i][k], x[k][column]) for k in order[:done]))
            for column, entry in enumerate(x[i])
        ]
        if not unit:
            inverse = 1 / a[i][i]
            x[i] = [_times(entry, inverse) for entry in x[i]]
    return x


class _System:
    """A matrix and right-hand sides. If those are many, each of their rows is one entry."""

    def __init__(self, a: Node, b: Node, transpose: bool) -> None:
        self.b, self.by_rows = b, not is_tiny(b)
        matrix = [list(row) for row in zip(*entries(a))] if transpose else entries(a)
        self.matrix = [[self.spread(entry) for entry in row] for row in matrix]
        self.sides = [[row] for row in _items(b, -2)] if self.by_rows else entries(b)

    def spread(self, x: Node) -> Node:
        return as_column(x) if self.by_rows else x

    def result(self, x: Sequence[Sequence[Entry]]) -> tuple[Node]:
        if self.by_rows:
            return (build.stack([row[0] for row in x if row[0]], self.b.ndim - 2),)
        return (assembled(x, self.b),)


def triangular_inverse(a: Node, *, lower: bool) -> tuple[Node] | None:
    if not is_tiny(a):
        return None
    one, n = build.full(1, a.shape[:-2], a.dtype), _count(a, -1)
    identity = [[one if i == j else None for j in range(n)] for i in range(n)]
    return (assembled(_substitute(entries(a), identity, lower, unit=False), a),)


def triangular_solve(
    a: Node, b: Node, *, lower: bool, unit: bool, transpose: bool
) -> tuple[Node] | None:
    if not is_tiny(a):
        return None
    system = _System(a, b, transpose)
    return system.result(_substitute(system.matrix, system.sides, lower != transpose, unit))


def lu_solve(factors: Node, pivots: Node, b: Node, *, transpose: bool) -> tuple[Node] | None:
    if not is_tiny(factors):
        return None
    system = _System(factors, b, transpose)
    swaps = list(enumerate(map(system.spread, _items(pivots))))
    x: Any = system.sides
    for j, pivot in [] if transpose else swaps:
        _swap(x, j, pivot)
    x = _substitute(system.matrix, x, lower=True, unit=not transpose)
    x = _substitute(system.matrix, x, lower=False, unit=transpose)
    for j, pivot in reversed(swaps) if transpose else []:
        _swap(x, j, pivot)
    return system.result(x)


def cofactors(a: Node) -> Node | None:
    """The derivative of the determinant. As a polynomial it is right at singular matrices too."""
    if not is_tiny(a) or _count(a, -1) > 3:
        return None
    x, n = entries(a), _count(a, -1)

    def cofactor(i: int, j: int) -> Node:
        if n == 2:
            return x[1 - i][1 - j] if i == j else -x[1 - i][1 - j]
        (p, q), (r, s) = ([x[(i + u) % 3][(j + v) % 3] for v in (1, 2)] for u in (1, 2))
        return p * s - q * r

    if n == 1:
        return build.full(1, a.shape, a.dtype)
    return assembled([[cofactor(i, j) for j in range(n)] for i in range(n)], a)
