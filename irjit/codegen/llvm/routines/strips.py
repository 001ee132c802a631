"""Real Cholesky factors, their derivatives and triangular solves, as generated code.

OpenBLAS would run these on threads of its own, which fight ours for the cores. All three are
substitutions, on matrices packed into strips: entry `(i, k)` is lane `i % width` of row `k` of
strip `i // width`. A row is three vectors. Padding to whole strips leaves no tails.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from irjit.codegen.assembler import POINTER, Function, Local, Value
from irjit.codegen.host import HostEmitter
from irjit.codegen.llvm.routines.arrays import Dense, copy, fill, greater, in_chunks, lesser
from irjit.codegen.scalar.floats import fma, sqrt
from irjit.ir.types import BOOL, INDEX, DType

_VECTORS, _TILE_ROWS = 3, 4  # a tile, a row and one coefficient fill 16 registers
_RUN_BYTES = 6144
_ROWS_PER_GROUPED_STRIP = 1024  # beyond the cache, each pass over memory serves several strips


class Strip:
    """`height` rows of `width` lanes."""

    def __init__(self, pointer: Value, dtype: DType, height: Value) -> None:
        self.f, self.pointer, self.dtype, self.height = pointer.function, pointer, dtype, height
        self.width = _width(self.f, dtype)

    def at(self, row: Value, lane: Value | int) -> Value:
        return self.f.offset(self.pointer, row * self.width + lane, self.dtype)

    def entry(self, row: Value, lane: Value) -> Value:
        return self.f.load(self.at(row, lane), self.dtype)

    def __getitem__(self, row: Value) -> list[Value]:
        lanes = self.width // _VECTORS
        return [self.f.load(self.at(row, k * lanes), self.dtype, lanes) for k in range(_VECTORS)]

    def __setitem__(self, row: Value, vectors: Sequence[Value]) -> None:
        for k, vector in enumerate(vectors):
            self.f.store(vector, self.at(row, k * vector.lanes))


def _width(f: Function, dtype: DType) -> int:
    return _VECTORS * (64 if "avx512f" in f.module.features else 32) // dtype.itemsize


def _strip(packed: Dense, index: Value) -> Strip:
    return Strip(packed.item(index, 1).pointer, packed.dtype, packed.shape[1])


def _allocate(host: HostEmitter, dtype: DType, lanes: Value, rows: Value) -> Dense:
    width = host.function.const(_width(host.function, dtype), INDEX)
    shape = ((lanes + width - 1) / width, (rows + width - 1) / width * width, width)
    nbytes = shape[0] * shape[1] * width * dtype.itemsize
    return Dense(host.reserve(host.new_block(), nbytes), dtype, shape)


def _shared(emitter: Callable[..., None]) -> Callable[..., None]:
    """Put `emitter(a, x, *numbers, **options)` in a function that the module holds once."""

    def call(a: Strip, x: Strip, *numbers: Value, **options: Any) -> None:
        name = "_".join(map(str, ["strips" + emitter.__name__, x.dtype, *options.values()]))
        if f"@{name}" not in x.f.module.definitions:
            f = Function(x.f.module)
            height = f.parameter(INDEX)
            strips = [Strip(f.parameter(POINTER), x.dtype, height) for _ in (a, x)]
            emitter(*strips, *(f.parameter(INDEX) for _ in numbers), **options)
            f.ret()
            f.define(name, prefix="internal", suffix="noinline nounwind")
        x.f.call(name, None, x.height, a.pointer, x.pointer, *numbers)

    return call


def _less_products(
    a: Strip, x: Strip, first: Value, count: int, start: Value, stop: Value
) -> list[list[Value]]:
    """Rows `i` of `x` from `first` on, less `a(i, k) x[k]` for each `k` from `start` to `stop`."""
    tile = [[Local(vector) for vector in x[first + r]] for r in range(count)]
    lane = first % x.width
    with x.f.range(start, stop) as k:
        known = x[k]
        for r, row in enumerate(tile):
            coefficient = -a.entry(k, lane + r).splat(known[0].lanes)
            for part, vector in zip(row, known):
                part.set(fma(coefficient, vector, part.get()))
    return [[part.get() for part in row] for row in tile]


@_shared
def _reduce_tile(a: Strip, x: Strip, first: Value, start: Value, stop: Value) -> None:
    for r, row in enumerate(_less_products(a, x, first, _TILE_ROWS, start, stop)):
        x[first + r] = row


@_shared
def _reduce_rows(a: Strip, x: Strip, top: Value, start: Value, stop: Value) -> None:
    """A strip's width of rows. The tiles share each run of the others while it is in cache."""
    run = _RUN_BYTES // (x.width * x.dtype.itemsize)
    with x.f.range(start, stop, run) as k, x.f.range(top, top + x.width, _TILE_ROWS) as first:
        _reduce_tile(a, x, first, k, lesser(k + run, stop))


def _solved_row(a: Strip, x: Strip, i: Value, start: Value, stop: Value) -> list[Value]:
    inverse = 1 / a.entry(i, i % x.width)
    return [vector * inverse for vector in _less_products(a, x, i, 1, start, stop)[0]]


@_shared
def _substitute(a: Strip, x: Strip, index: Value, *, forward: bool) -> None:
    """Solve for the rows of `x` that strip `index` of a triangle stands for."""
    f, top = x.f, index * x.width
    bottom = top + x.width
    _reduce_rows(a, x, top, *((f.const(0, INDEX), top) if forward else (bottom, x.height)))
    with f.range(0, x.width, _TILE_ROWS) as done:
        first = top + done if forward else bottom - _TILE_ROWS - done
        end = first + _TILE_ROWS
        _reduce_tile(a, x, first, *((top, first) if forward else (end, bottom)))
        for r in range(_TILE_ROWS):
            i = first + r if forward else end - 1 - r
            x[i] = _solved_row(a, x, i, *((first, i) if forward else (i + 1, end)))


def _pack(
    strip: Strip, index: Value, source: Dense, *, flipped: bool, lower: bool, unit: bool = False
) -> None:
    """Fill strip `index` from one triangle of `source`, or if `flipped`, of its transpose.
    The padding continues it as the identity."""
    f, top, n = strip.f, index * strip.width, source.shape[0]
    start, stop = (0, top + strip.width) if lower else (top, strip.height)
    present = lesser(n - top, strip.width)
    # Rows outside the triangle are never read, and most rows inside it are copied whole.
    cleared = f.select(present < strip.width, f.const(0, INDEX), top)
    fill(strip.at(cleared, 0), 0, (top - cleared + strip.width) * strip.width, strip.dtype)
    fill(strip.at(n, 0), 0, (strip.height - n) * strip.width, strip.dtype)
    with f.range(0, strip.width) as lane:
        f.store(f.const(1, strip.dtype), strip.at(top + lane, lane))
    with f.range(start, lesser(n, stop)) as k:
        first = greater(k - top + int(unit), 0) if lower else 0
        with f.range(first, present if lower else lesser(present, k - top + int(not unit))) as lane:
            place = k * n + top + lane if flipped else (top + lane) * n + k
            f.store(f.load(source.at(place), strip.dtype), strip.at(k, lane))


def _move_columns(strip: Strip, index: Value, x: Dense, *, inward: bool) -> None:
    """Copy a strip's width of the columns of `x` into it, or back."""
    f, left = strip.f, index * strip.width
    present = lesser(x.shape[1] - left, strip.width)
    with f.range(0, x.shape[0]) as k:
        ends = strip.at(k, 0), x.at(k * x.shape[1] + left)
        target, source = ends if inward else ends[::-1]
        with f.when(present.eq(strip.width)) as otherwise:
            f.store(f.load(source, x.dtype, strip.width), target)
            otherwise()
            copy(target, source, present, x.dtype)


def _unpack_lower(strip: Strip, index: Value, out: Dense, diagonal_weight: float) -> None:
    f, top, n = strip.f, index * strip.width, out.shape[0]
    with f.range(top, lesser(top + strip.width, n)) as i:
        with f.range(0, i) as k:
            f.store(strip.entry(k, i - top), out.at(i * n + k))
        f.store(strip.entry(i, i - top) * diagonal_weight, out.at(i * n + i))
        fill(out.at(i * n + i + 1), 0, n - i - 1, out.dtype)


def _each_strip(
    host: HostEmitter, count: Value, work: Value, body: Callable[..., None], *given: Any
) -> None:
    """`body(index, *given)` for each index below `count`, on any thread."""

    def some(inside: list[Any], start: Value, stop: Value) -> None:
        with start.function.range(start, stop) as index:
            body(index, *inside)

    in_chunks(host, given, count, work, some)


def _tile_cycles(packed: Dense, rows: Value) -> Value:
    """For a strip's width of rows, each of which takes from `rows` others."""
    return rows * packed.shape[2] * _VECTORS / 2


def _factor_diagonal(x: Strip, index: Value, failed: Value) -> None:
    f, top = x.f, index * x.width
    _reduce_rows(x, x, top, f.const(0, INDEX), top)
    with f.range(top, top + x.width, _TILE_ROWS) as first:
        _reduce_tile(x, x, first, top, first)
        with f.range(first, first + _TILE_ROWS) as i:
            x[i] = row = _less_products(x, x, i, 1, first, i)[0]
            pivot = x.entry(i, i - top)
            f.store(f.load(failed, BOOL) | (pivot <= 0), failed)
            root = sqrt(pivot)
            inverse = 1 / root
            x[i] = [vector * inverse for vector in row]
            f.store(root, x.at(i, i - top))


def cholesky(host: HostEmitter, a: Dense, out: Dense, failed: Dense) -> None:
    """Strips are finished in order. Each group that is finished advances all the later ones."""
    f, n = host.function, a.shape[0]
    packed = _allocate(host, a.dtype, n, n)
    count, group = packed.shape[0], n / _ROWS_PER_GROUPED_STRIP + 1

    def advance(index: Value, packed: Dense, start: Value, stop: Value) -> None:
        with index.function.range(start, stop) as done:
            _substitute(_strip(packed, done), _strip(packed, stop + index), done, forward=True)

    def pack(index: Value, packed: Dense, a: Dense) -> None:
        _pack(_strip(packed, index), index, a, flipped=False, lower=True)

    def unpack(index: Value, packed: Dense, out: Dense) -> None:
        _unpack_lower(_strip(packed, index), index, out, 1)

    _each_strip(host, count, n * packed.shape[2], pack, packed, a)
    with f.range(0, count, group) as start:
        stop = lesser(start + group, count)
        with f.range(start, stop) as index:
            advance(f.const(0, INDEX), packed, start, index)
            _factor_diagonal(_strip(packed, index), index, failed.pointer)
        work = _tile_cycles(packed, stop * packed.shape[2]) * group
        _each_strip(host, count - stop, work, advance, packed, start, stop)
    _each_strip(host, count, n * packed.shape[2], unpack, packed, out)


def _undo_columns(factor: Dense, grad: Dense, index: Value, columns: Value) -> None:
    """Find where strip `index` of the symmetric `grad` meets an earlier one, and mirror that."""
    f, x, mirror = index.function, _strip(grad, index), _strip(grad, columns)
    _substitute(_strip(factor, columns), x, columns, forward=False)
    with f.range(0, x.width) as i:
        for j in range(x.width):
            f.store(x.entry(columns * x.width + j, i), mirror.at(index * x.width + i, j))


def _undo_diagonal(a: Strip, x: Strip, index: Value) -> None:
    f, top = x.f, index * x.width
    end = top + x.width
    _reduce_rows(a, x, top, end, x.height)
    with f.range(0, x.width) as done:
        j = end - 1 - done
        rest = Local(x.entry(j, j - top))
        x[j] = _solved_row(a, x, j, j + 1, end)
        with f.range(j + 1, end) as i:
            found = x.entry(j, i - top)
            f.store(found, x.at(i, j - top))
            rest.set(fma(-found, a.entry(i, j - top), rest.get()))
        f.store(rest.get() / a.entry(j, j - top), x.at(j, j - top))


def cholesky_adjoint(host: HostEmitter, factor: Dense, cotangent: Dense, out: Dense) -> None:
    """Undoes the columns from the last to the first, for the result plus its transpose."""
    f, n = host.function, out.shape[0]
    upper, grad = (_allocate(host, out.dtype, n, n) for _ in range(2))
    count, group = grad.shape[0], n / _ROWS_PER_GROUPED_STRIP + 1

    def pack(index: Value, upper: Dense, grad: Dense, factor: Dense, cotangent: Dense) -> None:
        _pack(_strip(upper, index), index, factor, flipped=True, lower=False)
        _pack(_strip(grad, index), index, cotangent, flipped=False, lower=True)

    def advance(index: Value, upper: Dense, grad: Dense, start: Value, stop: Value) -> None:
        with index.function.range(0, stop - start) as done:
            _undo_columns(upper, grad, stop + index, stop - 1 - done)

    def unpack(index: Value, grad: Dense, out: Dense) -> None:
        _unpack_lower(_strip(grad, index), index, out, 0.5)

    _each_strip(host, count, n * grad.shape[2], pack, upper, grad, factor, cotangent)
    with f.range(0, count, group) as finished:
        stop = count - finished
        start, work = greater(stop - group, 0), _tile_cycles(grad, finished * grad.shape[2]) * group
        _each_strip(host, finished, work, advance, upper, grad, start, stop)
        with f.range(0, stop - start) as done:
            columns = stop - 1 - done
            with f.range(columns + 1, stop) as index:
                _undo_columns(upper, grad, index, columns)
            _undo_diagonal(_strip(upper, columns), _strip(grad, columns), columns)
    _each_strip(host, count, n * grad.shape[2], unpack, grad, out)


def solve(
    host: HostEmitter, a: Dense, x: Dense, *, lower: bool, unit: bool, transpose: bool
) -> None:
    """Divide `x` by a triangle of `a`, in place. Each strip of its columns is a job of its own."""
    n, forward = a.shape[0], lower != transpose
    triangle, sides = _allocate(host, a.dtype, n, n), _allocate(host, a.dtype, x.shape[1], n)

    def pack(index: Value, triangle: Dense, a: Dense) -> None:
        _pack(_strip(triangle, index), index, a, flipped=transpose, lower=forward, unit=unit)

    def solve_strip(index: Value, triangle: Dense, sides: Dense, x: Dense) -> None:
        f, strip, count = index.function, _strip(sides, index), triangle.shape[0]
        fill(strip.pointer, 0, strip.height * strip.width, strip.dtype)
        _move_columns(strip, index, x, inward=True)
        with f.range(0, count) as done:
            rows = done if forward else count - 1 - done
            _substitute(_strip(triangle, rows), strip, rows, forward=forward)
        _move_columns(strip, index, x, inward=False)

    _each_strip(host, triangle.shape[0], n * triangle.shape[2], pack, triangle, a)
    work = _tile_cycles(triangle, n / 2) * triangle.shape[0]
    _each_strip(host, sides.shape[0], work, solve_strip, triangle, sides, x)
