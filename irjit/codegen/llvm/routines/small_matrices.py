"""LU factors and solves of small real matrices, as loops that hold each row in registers.

At these sizes a call to LAPACK costs more than its arithmetic.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from irjit.codegen.assembler import Local, Value
from irjit.codegen.host import HostEmitter
from irjit.codegen.llvm.routines.arrays import Dense, arrays_of, in_chunks
from irjit.codegen.loops import CallExtern
from irjit.codegen.scalar.floats import fma, magnitude
from irjit.ir import linalg
from irjit.ir.graph import Node
from irjit.ir.types import INDEX

_LARGEST = 32


class Rows:
    """A matrix whose width is known when compiling.

    A row is several vectors, since LLVM keeps one whole only if its length is a power of two.
    """

    def __init__(self, matrix: Dense, width: int) -> None:
        self.matrix, self.width = matrix, width
        self.f, self.height = matrix.pointer.function, matrix.shape[0]
        lengths = [1 << bit for bit in reversed(range(width.bit_length())) if width >> bit & 1]
        self.spans = list(
            itertools.starmap(range, itertools.pairwise(itertools.accumulate([0, *lengths])))
        )

    def __getitem__(self, i: Value) -> list[Value]:
        places = (self.matrix.at(i * self.width + span.start) for span in self.spans)
        return [
            self.f.load(at, self.matrix.dtype, len(span)) for at, span in zip(places, self.spans)
        ]

    def __setitem__(self, i: Value, row: Sequence[Value]) -> None:
        for span, part in zip(self.spans, row):
            self.f.store(part, self.matrix.at(i * self.width + span.start))

    def entry(self, i: Value, j: Value) -> Value:
        return self.f.load(self.matrix.at(i * self.width + j), self.matrix.dtype)

    def fill_from(self, source: Rows) -> None:
        with self.f.range(0, self.height) as i:
            self[i] = source[i]

    def swap(self, i: Value, j: Value) -> None:
        self[i], self[j] = self[j], self[i]


def _lu(a: Rows, out: Rows, pivots: Dense) -> None:
    f = a.f
    out.fill_from(a)
    columns = [f.vector(span, out.matrix.dtype) for span in out.spans]
    with f.range(0, pivots.shape[0]) as j:
        best, largest = Local(j), Local(magnitude(out.entry(j, j)))
        with f.range(j + 1, out.height) as i:
            size = magnitude(out.entry(i, j))
            best.set(f.select(size > largest.get(), i, best.get()))
            largest.set(f.select(size > largest.get(), size, largest.get()))
        f.store(best.get(), pivots.at(j))
        pivot, top, here = out.entry(best.get(), j), out[best.get()], j.to(out.matrix.dtype)
        out.swap(j, best.get())
        inverse = f.select(pivot.eq(0), 1, 1 / pivot)
        with f.range(j + 1, out.height) as i:
            share = out.entry(i, j) * inverse
            out[i] = [
                f.select(column > here, fma(-share, above, x), f.select(column.eq(here), share, x))
                for column, above, x in zip(columns, top, out[i])
            ]


def _substitute(a: Rows, x: Rows, *, lower: bool, unit: bool, transpose: bool) -> None:
    def row_at(step: Value) -> Value:
        return step if lower != transpose else x.height - 1 - step

    with x.f.range(0, x.height) as step:
        i = row_at(step)
        rest = [Local(part) for part in x[i]]
        with x.f.range(0, step) as earlier:
            j = row_at(earlier)
            coefficient = -(a.entry(j, i) if transpose else a.entry(i, j))
            for part, known in zip(rest, x[j]):
                part.set(fma(coefficient, known, part.get()))
        inverse = 1 if unit else 1 / a.entry(i, i)
        x[i] = [part.get() * inverse for part in rest]


def _triangular_solve(a: Rows, b: Rows, out: Rows, **form: bool) -> None:
    out.fill_from(b)
    _substitute(a, out, **form)


def _lu_solve(factors: Rows, pivots: Dense, b: Rows, out: Rows, *, transpose: bool) -> None:
    def exchange_rows() -> None:
        with out.f.range(0, out.height) as step:
            row = out.height - 1 - step if transpose else step
            out.swap(row, out.f.load(pivots.at(row), INDEX))

    out.fill_from(b)
    if not transpose:
        exchange_rows()
    for lower in (not transpose, transpose):
        _substitute(factors, out, lower=lower, unit=lower, transpose=transpose)
    if transpose:
        exchange_rows()


_FOR_ONE_MATRIX: dict[Any, Callable[..., None]] = {
    linalg.LU: _lu,
    linalg.LU_SOLVE: _lu_solve,
    linalg.TRIANGULAR_SOLVE: _triangular_solve,
}


def applies_to(node: Node) -> bool:
    if node.op not in _FOR_ONE_MATRIX or node.operands[0].dtype.kind != "f":
        return False
    return all(isinstance(n, int) and 0 < n <= _LARGEST for n in node.results[0].shape[-2:])


def for_each_matrix(host: HostEmitter, step: CallExtern) -> None:
    shapes = [array.shape for array in (*step.inputs, *step.outputs)]
    leading = len(shapes[0]) - 2

    def emit_one(arrays: list[Dense]) -> None:
        parts: list[Any] = []
        for array, shape in zip(arrays, shapes):
            known: Any = shape[leading:]
            array = array._replace(
                shape=tuple(array.pointer.function.const(n, INDEX) for n in known)
            )
            parts.append(Rows(array, known[1]) if len(known) == 2 else array)
        _FOR_ONE_MATRIX[step.node.op](*parts, **step.node.attrs)

    def emit_some(arrays: list[Dense], start: Value, stop: Value) -> None:
        with start.function.range(start, stop) as index:
            emit_one([x.item(index, leading) for x in arrays])

    arrays = arrays_of(host, step)
    if leading:
        work = arrays[0].elements(leading) * 10
        in_chunks(host, arrays, arrays[0].elements(0, leading), work, emit_some)
    else:
        emit_one(arrays)
