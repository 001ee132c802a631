"""Partitions by NumPy's own vectorised selection, and the positions at which a mask is true."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from irjit.codegen.assembler import BYTE, INT32, POINTER, Local, Value
from irjit.codegen.host import HostEmitter
from irjit.codegen.llvm.routines import libraries
from irjit.codegen.llvm.routines.arrays import (
    Dense,
    arrays_of,
    copy,
    greater,
    in_chunks,
    lesser,
    release_gil_for,
)
from irjit.codegen.loops import CallExtern
from irjit.ir import selection
from irjit.ir.graph import Node
from irjit.ir.types import BOOL, INDEX, DType

_CORE: Any = np._core._multiarray_umath  # type: ignore[attr-defined]
_VECTOR_TARGETS = ("X86_V4", "X86_V3", "AVX512_SKX", "AVX2")  # best first, by NumPy's names
_CYCLES_PER_SELECTED = 6
_SPARSE = 24  # With fewer than one in this many true, visiting each is quickest.
_WORD, _GROUP = 64, 8  # how many elements of a sparse and of a dense mask are read at once


def routine_for(node: Node) -> Callable[[HostEmitter, CallExtern], None] | None:
    if node.op is selection.TRUE_POSITIONS:
        return _true_positions
    if node.op is selection.PARTITION or node.op is selection.ARGPARTITION:
        dtype, indirect = node.operands[0].dtype, node.op is selection.ARGPARTITION
        if _select_function(dtype, indirect) or libraries.sort_function(dtype, indirect, False):
            return _partition
    return None


@functools.cache
def _select_function(dtype: DType, indirect: bool) -> int | None:
    """`select(data, count, kth)`, or `select(data, positions, count, kth)`, by its C++ name."""
    item = {"f8": "d", "f4": "f", "i8": "l", "u8": "m", "i4": "i", "u4": "j"}.get(dtype.str[1:])
    stem, parameters = ("ArgQSelect", "Plll") if indirect else ("QSelect", "ll")
    library = ctypes.CDLL(_CORE.__file__)
    for target in filter(_CORE.__cpu_features__.get, _VECTOR_TARGETS if item else ()):
        name = f"{stem}_{target}"
        symbol = f"_ZN2np10qsort_simd{len(name)}{name}I{item}EEvPT_{parameters}"
        if function := getattr(library, symbol, None):
            return ctypes.cast(function, ctypes.c_void_p).value
    return None


def _partition(host: HostEmitter, step: CallExtern) -> None:
    """Where NumPy shows no selection for the dtype, its sort stands in."""
    dtype, indirect = step.inputs[0].dtype, step.node.op is selection.ARGPARTITION
    select = _select_function(dtype, indirect)
    address = select or libraries.sort_function(dtype, indirect, False)
    assert address is not None
    symbol = host.symbol(f"numpy_{step.node.op.name}_{dtype}", address)

    def partition_rows(given: list[Any], start: Value, stop: Value) -> Value:
        *arrays, kth = given
        f, length = start.function, arrays[0].shape[-1]
        status = Local(f.const(0, INT32))
        with f.range(start, stop) as row:
            keys, out = (x.item(row, len(x.shape) - 1) for x in arrays)
            data = _prepared(keys, out, indirect)
            with f.when(length > 1):
                if select:
                    f.call(symbol, None, *data, length, lesser(greater(kth, 0), length - 1))
                else:
                    status.set(
                        status.get() | f.call(symbol, INT32, *data, length, f.const(0, POINTER))
                    )
        return status.get()

    x, kth, out = arrays_of(host, step)
    given: list[Dense | Value] = [x, out, host.function.load(kth.pointer, INDEX)]
    in_chunks(host, given, x.elements(0, -1), x.shape[-1] * _CYCLES_PER_SELECTED, partition_rows)


def _prepared(keys: Dense, out: Dense, indirect: bool) -> list[Value]:
    """Fill `out` with what is to be rearranged, and give the pointers that NumPy takes."""
    f, (length,) = keys.pointer.function, keys.shape
    if not indirect:
        copy(out.pointer, keys.pointer, length, keys.dtype)
        return [out.pointer]
    with f.range(0, length) as k:
        f.store(k, out.at(k))
    return [keys.pointer, out.pointer]


def _true_positions(host: HostEmitter, step: CallExtern) -> None:
    f, (mask, out) = host.function, arrays_of(host, step)
    (length,), (count,) = mask.shape, out.shape
    read, written = Local(f.const(0, INDEX)), Local(f.const(0, INDEX))
    release_gil_for(host, length)

    def bits(width: int, dtype: DType) -> Value:
        return f.load(mask.at(read.get()), BOOL, width).bitcast(dtype, 1)

    def advance(local: Local, amount: Value | int) -> None:
        local.set(local.get() + amount)

    with f.when(count * _SPARSE < length) as otherwise:
        with f.forever() as go_on_if:
            go_on_if(read.get() + _WORD <= length)
            left = Local(bits(_WORD, INDEX))
            with f.forever() as go_on_in_word_if:
                go_on_in_word_if(left.get().ne(0) & (written.get() < count))
                lowest = f.call("llvm.cttz.i64", INDEX, left.get(), f.const(1, BOOL))
                f.store(read.get() + lowest, out.at(written.get()))
                advance(written, 1)
                left.set(left.get() & (left.get() - 1))
            advance(read, _WORD)
        otherwise()
        # A whole group is written, and the next one overwrites what was too much.
        table = Value(f, host.module.constant(_set_bits()), POINTER)
        with f.forever() as go_on_if:
            go_on_if((read.get() + _GROUP <= length) & (written.get() + _GROUP <= count))
            pattern = bits(_GROUP, BYTE).to(INDEX)
            offsets = f.load(f.offset(table, pattern * _GROUP), BYTE, _GROUP)
            f.store(offsets.to(INDEX) + read.get(), out.at(written.get()))
            advance(written, f.intrinsic("ctpop", pattern))
            advance(read, _GROUP)
    with f.forever() as go_on_if:
        go_on_if((read.get() < length) & (written.get() < count))
        f.store(read.get(), out.at(written.get()))
        advance(written, f.load(mask.at(read.get()), BOOL).to(INDEX))
        advance(read, 1)


@functools.cache
def _set_bits() -> bytes:
    """For each byte, the numbers of its bits that are set, and then those of the others."""
    is_set = np.arange(256)[:, None] >> np.arange(_GROUP) & 1
    return np.argsort(-is_set, stable=True).astype(BYTE).tobytes()
