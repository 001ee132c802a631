"""Cholesky and LU factors and triangular solves: by BLAS and LAPACK, where `strips` has none.

Fortran reads a C-ordered matrix as its transpose, so triangles and sides trade places.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from irjit.codegen.assembler import Value
from irjit.codegen.host import HostEmitter
from irjit.codegen.llvm.routines import libraries, strips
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
_LARGEST_IN_STRIPS = 2048  # a larger triangle does not stay in cache from one strip to the next
_TILE = 16  # rows and columns that a transposing copy keeps in cache


def _at(matrix: Dense, row: Value, column: Value | int) -> Value:
    return matrix.at(row * matrix.shape[1] + column)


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

    def solve(self, a: Dense, x: Dense, *, lower: bool, unit: bool, transpose: bool) -> None:
        """Divide `x` by a triangle of `a` from the left, in place."""
        n, sides = x.shape
        triangle, diagonal = "LU"[lower], "NU"[unit]
        if sides.known == 1:
            self.call("trsv", triangle + "TN"[transpose] + diagonal, n, a.pointer, n, x.pointer, 1)
        elif self.dtype.kind == "f" and (n.known or 0) <= _LARGEST_IN_STRIPS:
            strips.solve(self.host, a, x, lower=lower, unit=unit, transpose=transpose)
        else:
            options = "R" + triangle + "NT"[transpose] + diagonal
            self.call("trsm", options, sides, n, 1.0, a.pointer, n, x.pointer, sides)

    def _load(self, place: Value) -> Value:
        real = real_dtype(self.dtype)
        return self.f.load(place, real, self.dtype.itemsize // real.itemsize)

    def copy_transposed(self, target: Dense, source: Dense) -> None:
        f = self.f
        with f.range(0, source.shape[0], _TILE) as top, f.range(0, source.shape[1]) as j:
            with f.range(top, lesser(top + _TILE, source.shape[0])) as i:
                f.store(self._load(_at(source, i, j)), _at(target, j, i))

    def copy_triangle(self, target: Dense, source: Dense, lower: bool = True) -> None:
        """Zeros fill the rest."""
        n = source.shape[0]
        with self.f.range(0, n) as i:
            kept, zeroed = ((0, i + 1), (i + 1, n - i - 1)) if lower else ((i, n - i), (0, i))
            copy(_at(target, i, kept[0]), _at(source, i, kept[0]), kept[1], self.dtype)
            fill(_at(target, i, zeroed[0]), 0, zeroed[1], self.dtype)

    def swap_rows(self, x: Dense, pivots: Dense, backwards: bool) -> None:
        f = self.f
        with f.range(0, x.shape[0]) as step:
            row = x.shape[0] - 1 - step if backwards else step
            other = f.load(pivots.at(row), INDEX)
            with f.when(other.ne(row)), f.range(0, x.shape[1]) as j:
                upper, lower = self._load(_at(x, row, j)), self._load(_at(x, other, j))
                f.store(lower, _at(x, row, j))
                f.store(upper, _at(x, other, j))

    def scratch(self, count: Value, dtype: DType) -> Value:
        return self.host.reserve(self.host.new_block(), count * dtype.itemsize)


def _cholesky(lapack: Lapack, a: Dense, out: Dense, failed: Dense) -> None:
    if a.dtype.kind == "f":
        strips.cholesky(lapack.host, a, out, failed)
        return
    lapack.copy_triangle(out, a)
    status = lapack.call_for_status("potrf", "U", a.shape[0], out.pointer, a.shape[0])
    lapack.f.store(status.ne(0), failed.pointer)


def _lu(lapack: Lapack, a: Dense, out: Dense, pivots: Dense) -> None:
    f, (height, width) = lapack.f, a.shape
    flipped = Dense(lapack.scratch(a.elements(), a.dtype), a.dtype, (width, height))
    rows = lapack.scratch(pivots.elements(), lapack.integer)
    lapack.copy_transposed(flipped, a)
    lapack.call_for_status("getrf", height, width, flipped.pointer, height, rows)
    lapack.copy_transposed(out, flipped)
    with f.range(0, pivots.elements()) as k:
        row = f.load(f.offset(rows, k, lapack.integer), lapack.integer).to(INDEX) - 1
        f.store(lesser(greater(row, k), height - 1), pivots.at(k))  # NaN can mislead the search


def _lu_solve(
    lapack: Lapack, factors: Dense, pivots: Dense, b: Dense, out: Dense, *, transpose: bool
) -> None:
    copy(out.pointer, b.pointer, b.elements(), b.dtype)
    if not transpose:
        lapack.swap_rows(out, pivots, backwards=False)
    for lower in (not transpose, transpose):
        lapack.solve(factors, out, lower=lower, unit=lower, transpose=transpose)
    if transpose:
        lapack.swap_rows(out, pivots, backwards=True)


def _triangular_solve(lapack: Lapack, a: Dense, b: Dense, out: Dense, **form: bool) -> None:
    copy(out.pointer, b.pointer, b.elements(), b.dtype)
    lapack.solve(a, out, **form)


def _triangular_inverse(lapack: Lapack, a: Dense, out: Dense, *, lower: bool) -> None:
    lapack.copy_triangle(out, a, lower)
    lapack.call_for_status("trtri", "LU"[lower] + "N", a.shape[0], out.pointer, a.shape[0])


FOR_ONE_MATRIX: dict[Any, Callable[..., None]] = {
    linalg.CHOLESKY: _cholesky,
    linalg.CHOLESKY_ADJOINT: lambda lapack, *parts: strips.cholesky_adjoint(lapack.host, *parts),
    linalg.LU: _lu,
    linalg.LU_SOLVE: _lu_solve,
    linalg.TRIANGULAR_SOLVE: _triangular_solve,
    linalg.TRIANGULAR_INVERSE: _triangular_inverse,
}


def for_each_matrix(host: HostEmitter, step: CallExtern) -> None:
    """One after another: a large matrix is itself shared among threads."""
    f, arrays = host.function, arrays_of(host, step)
    first, result = arrays[0], arrays[len(step.inputs)]
    leading, lapack = len(first.shape) - 2, Lapack(host, first.dtype)
    release_gil_for(host, result.elements() * first.shape[-1])
    if step.node.op is linalg.CHOLESKY:
        fill(arrays[-1].pointer, 0, arrays[-1].elements(), arrays[-1].dtype)
    with f.when(result.elements() > 0), f.range(0, first.elements(0, leading)) as index:
        matrices = (x.item(index, leading) for x in arrays)
        FOR_ONE_MATRIX[step.node.op](lapack, *matrices, **step.node.attrs)
