"""Cholesky and LU factors and triangular solves, by BLAS and LAPACK.

Fortran reads a C-ordered matrix as its transpose, so triangles and sides trade places.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from irjit.codegen.assembler import Value
from irjit.codegen.host import HostEmitter
from irjit.codegen.llvm.routines import libraries
from irjit.codegen.llvm.routines.arrays import (
    Dense,
    arrays_of,
    copy,
    fill,
    greater,
    lesser,
    release_gil_for,
)
from irjit.codegen.loops import CallExtern
from irjit.ir import linalg
from irjit.ir.types import INDEX, DType, real_dtype

_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}
_TILE = 16  # rows and columns that a transposing copy keeps in cache


class Block(NamedTuple):
    """Part of a C-ordered matrix, whose rows lie `pitch` elements apart."""

    pointer: Value
    dtype: DType
    height: Value
    width: Value
    pitch: Value

    @staticmethod
    def of(matrix: Dense) -> Block:
        height, width = matrix.shape
        return Block(matrix.pointer, matrix.dtype, height, width, width)

    def at(self, row: Value, column: Value | int) -> Value:
        return self.pointer.function.offset(self.pointer, row * self.pitch + column, self.dtype)

    def part(self, row: Value, column: Value, height: Value, width: Value) -> Block:
        return Block(self.at(row, column), self.dtype, height, width, self.pitch)

    @property
    def place(self) -> tuple[Value, Value]:
        return self.pointer, self.pitch


class Lapack:
    """Calls routines for one dtype, and does the copying between them."""

    def __init__(self, host: HostEmitter, dtype: DType) -> None:
        some = libraries.fortran_routine("dpotrf")
        assert some is not None
        self.host, self.f, self.dtype, self.integer = host, host.function, dtype, some.integer

    def call(self, name: str, *arguments: Any) -> None:
        """A string is one option for each letter. Fortran takes their lengths last."""
        name = _PREFIXES[self.dtype.char] + name
        found = libraries.fortran_routine(name)
        assert found is not None
        letters = [c for x in arguments if isinstance(x, str) for c in x]
        references = map(
            self._reference, [*letters, *(x for x in arguments if not isinstance(x, str))]
        )
        self.f.call(
            self.host.symbol(f"fortran_{name}", found.address),
            None,
            *references,
            *[1] * len(letters),
        )

    def _reference(self, x: Any) -> Value:
        if isinstance(x, (str, float)):
            data = x.encode() if isinstance(x, str) else np.array(x, self.dtype).tobytes()
            return self.f.symbol(self.host.module.constant(data))
        x = self.f.operand(x, INDEX)
        return self.host.words([x.to(self.integer)]) if x.dtype == INDEX else x

    def call_for_status(self, name: str, *arguments: Any) -> Value:
        status = self.f.alloca("i64")
        self.call(name, *arguments, status)
        return self.f.load(status, self.integer)

    def solve(
        self, a: Block, x: Block, *, lower: bool, unit: bool = False, transpose: bool = False
    ) -> None:
        """Divide `x` by a triangle of `a` from the left, in place."""
        triangle, diagonal = "LU"[lower], "NU"[unit]
        with self.f.when(x.pitch.eq(1)) as otherwise:
            self.call(
                "trsv", triangle + "TN"[transpose] + diagonal, a.height, *a.place, x.pointer, 1
            )
            otherwise()
            options = "R" + triangle + "NT"[transpose] + diagonal
            self.call("trsm", options, x.width, x.height, 1.0, *a.place, *x.place)

    def _load(self, place: Value) -> Value:
        real = real_dtype(self.dtype)
        return self.f.load(place, real, self.dtype.itemsize // real.itemsize)

    def copy_transposed(self, target: Block, source: Block) -> None:
        f = self.f
        with f.range(0, source.height, _TILE) as top, f.range(0, source.width) as j:
            with f.range(top, lesser(top + _TILE, source.height)) as i:
                f.store(self._load(source.at(i, j)), target.at(j, i))

    def copy_triangle(self, target: Block, source: Block, lower: bool = True) -> None:
        """Zeros fill the rest."""
        n = source.height
        with self.f.range(0, n) as i:
            kept, zeroed = ((0, i + 1), (i + 1, n - i - 1)) if lower else ((i, n - i), (0, i))
            copy(target.at(i, kept[0]), source.at(i, kept[0]), kept[1], self.dtype)
            fill(target.at(i, zeroed[0]), 0, zeroed[1], self.dtype)

    def mirror(self, x: Block) -> None:
        with self.f.range(0, x.height) as i, self.f.range(0, i) as j:
            self.f.store(self._load(x.at(i, j)), x.at(j, i))

    def swap_rows(self, x: Block, pivots: Dense, backwards: bool) -> None:
        f = self.f
        with f.range(0, x.height) as step:
            row = x.height - 1 - step if backwards else step
            other = f.load(pivots.at(row), INDEX)
            with f.when(other.ne(row)), f.range(0, x.width) as j:
                upper, lower = self._load(x.at(row, j)), self._load(x.at(other, j))
                f.store(lower, x.at(row, j))
                f.store(upper, x.at(other, j))

    def scratch(self, count: Value, dtype: DType) -> Value:
        return self.host.reserve(self.host.new_block(), count * dtype.itemsize)


def _cholesky(lapack: Lapack, a: Dense, out: Dense, failed: Dense) -> None:
    factor = Block.of(out)
    lapack.copy_triangle(factor, Block.of(a))
    status = lapack.call_for_status("potrf", "U", factor.height, *factor.place)
    lapack.f.store(status.ne(0), failed.pointer)


def _cholesky_adjoint(lapack: Lapack, factor: Dense, cotangent: Dense, out: Dense) -> None:
    """Undoes a blocked factorisation from its last columns to its first. Until the end, `out`
    holds the result plus its transpose."""
    f, lower, grad, n = lapack.f, Block.of(factor), Block.of(out), out.shape[0]
    lapack.copy_triangle(grad, Block.of(cotangent))
    panel = lesser(greater(n / 64 * 8, 16), 96)
    with f.range(0, n, panel) as done:
        width = lesser(panel, n - done)
        below, left = n - done, n - done - width
        l11, g11 = (x.part(left, left, width, width) for x in (lower, grad))
        with f.when(done > 0):
            l21, g21 = (x.part(below, left, done, width) for x in (lower, grad))
            g22 = grad.part(below, below, done, done)
            lapack.call("symm", "RU", width, done, -1.0, *g22.place, *l21.place, 1.0, *g21.place)
            lapack.call("trsm", "LUNN", width, done, 1.0, *l11.place, *g21.place)
            lapack.call(
                "gemm", "NT", width, width, done, -1.0, *l21.place, *g21.place, 1.0, *g11.place
            )
        lapack.call("trmm", "RUTN", width, width, 1.0, *l11.place, *g11.place)
        lapack.mirror(g11)
        for options in ("RUTN", "LUNN"):
            lapack.call("trsm", options, width, width, 1.0, *l11.place, *g11.place)
        lapack.copy_triangle(g11, g11)
    with f.range(0, n) as i:
        f.store(f.load(grad.at(i, i), out.dtype) * 0.5, grad.at(i, i))


def _lu(lapack: Lapack, a: Dense, out: Dense, pivots: Dense) -> None:
    f, (height, width) = lapack.f, a.shape
    flipped = Block(lapack.scratch(a.elements(), a.dtype), a.dtype, width, height, height)
    rows = lapack.scratch(pivots.elements(), lapack.integer)
    lapack.copy_transposed(flipped, Block.of(a))
    lapack.call_for_status("getrf", height, width, *flipped.place, rows)
    lapack.copy_transposed(Block.of(out), flipped)
    with f.range(0, pivots.elements()) as k:
        row = f.load(f.offset(rows, k, lapack.integer), lapack.integer).to(INDEX) - 1
        f.store(lesser(greater(row, k), height - 1), pivots.at(k))  # NaN can mislead the search


def _lu_solve(
    lapack: Lapack, factors: Dense, pivots: Dense, b: Dense, out: Dense, *, transpose: bool
) -> None:
    a, x = Block.of(factors), Block.of(out)
    copy(out.pointer, b.pointer, b.elements(), b.dtype)
    if not transpose:
        lapack.swap_rows(x, pivots, backwards=False)
    for lower in (not transpose, transpose):
        lapack.solve(a, x, lower=lower, unit=lower, transpose=transpose)
    if transpose:
        lapack.swap_rows(x, pivots, backwards=True)


def _triangular_solve(lapack: Lapack, a: Dense, b: Dense, out: Dense, **form: bool) -> None:
    copy(out.pointer, b.pointer, b.elements(), b.dtype)
    lapack.solve(Block.of(a), Block.of(out), **form)


def _triangular_inverse(lapack: Lapack, a: Dense, out: Dense, *, lower: bool) -> None:
    inverse = Block.of(out)
    lapack.copy_triangle(inverse, Block.of(a), lower)
    lapack.call_for_status("trtri", "LU"[lower] + "N", inverse.height, *inverse.place)


FOR_ONE_MATRIX: dict[Any, Callable[..., None]] = {
    linalg.CHOLESKY: _cholesky,
    linalg.CHOLESKY_ADJOINT: _cholesky_adjoint,
    linalg.LU: _lu,
    linalg.LU_SOLVE: _lu_solve,
    linalg.TRIANGULAR_SOLVE: _triangular_solve,
    linalg.TRIANGULAR_INVERSE: _triangular_inverse,
}


def for_each_matrix(host: HostEmitter, step: CallExtern) -> None:
    """One after another: LAPACK shares a large matrix among its own threads."""
    f, arrays = host.function, arrays_of(host, step)
    first, result = arrays[0], arrays[len(step.inputs)]
    leading, lapack = len(first.shape) - 2, Lapack(host, first.dtype)
    release_gil_for(host, result.elements() * first.shape[-1])
    if step.node.op is linalg.CHOLESKY:
        fill(arrays[-1].pointer, 0, arrays[-1].elements(), arrays[-1].dtype)
    with f.when(result.elements() > 0), f.range(0, first.elements(0, leading)) as index:
        matrices = (x.item(index, leading) for x in arrays)
        FOR_ONE_MATRIX[step.node.op](lapack, *matrices, **step.node.attrs)
