"""What the runtime's own native code is written with: records, atomics and shared state."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_int64, c_void_p
from typing import Any

from irjit.codegen.assembler import INT32, POINTER, Function, Module, Value
from irjit.ir.types import BOOL, INDEX, DType

WORD = 8
CACHE_LINE = 64
MAX_IDLE_BLOCKS = 256
PRECISE_CLOCK, COARSE_CLOCK = (4, 5) if sys.platform == "darwin" else (1, 6)


def layout(**fields: Any) -> type[ctypes.Structure]:
    return type("Layout", (ctypes.Structure,), {"_fields_": list(fields.items())})


class Record:
    """A C struct in generated code: reading a field loads it, and assigning stores it."""

    def __init__(self, pointer: Value, layout: type[ctypes.Structure]) -> None:
        vars(self).update(pointer=pointer, _layout=layout)

    def at(self, name: str) -> Value:
        return self.pointer.function.offset(self.pointer, getattr(self._layout, name).offset)

    def _dtype(self, name: str) -> DType:
        ctype = dict(vars(self)["_layout"]._fields_)[name]
        return {c_void_p: POINTER, c_int64: INDEX, ctypes.c_int32: INT32}[ctype]

    def __getattr__(self, name: str) -> Value:
        return self.pointer.function.load(self.at(name), self._dtype(name))

    def __setattr__(self, name: str, value: Value | int) -> None:
        f = self.pointer.function
        f.store(f.operand(value, self._dtype(name)), self.at(name))


def stack_record(f: Function, layout: type[ctypes.Structure]) -> Record:
    return Record(f.alloca(f"[{ctypes.sizeof(layout)} x i8]", 16), layout)


STATE = layout(
    calls=c_int64,  # how many are running; counted under the GIL
    wanted_threads=c_int64,
    workers=c_int64,  # follows `wanted_threads`, but only between calls
    blas_threads=c_void_p,  # a function that gives the thread limit of NumPy's BLAS, or null
    usual_blas_threads=c_int64,
    memory_handler=c_void_p,  # the capsule through which NumPy hands pooled results back
    pool_limit=c_int64,
    pool_lock=c_int64,
    idle_bytes=c_int64,
    idle_count=c_int64,
    idle=c_int64 * 2 * MAX_IDLE_BLOCKS,  # each block's capacity and address, oldest first
)


def shared_state(f: Function) -> Record:
    return Record(f.symbol("irjit_state"), STATE)


@contextmanager
def defining(
    module: Module, name: str, result: DType | None, *parameters: DType, inline: bool = False
) -> Iterator[tuple[Any, ...]]:
    """`with defining(...) as (f, *parameters):`. Only names that start `irjit_` are exported."""
    f = Function(module)
    yield (f, *(f.parameter(dtype) for dtype in parameters))
    linkage = "" if name.startswith("irjit_") else "internal"
    f.define(name, result, prefix=linkage, suffix="nounwind" + " alwaysinline" * inline)


def null(f: Function) -> Value:
    return f.const(0, POINTER)


def int32(f: Function, number: int) -> Value:
    return f.const(number, INT32)


def as_int(pointer: Value) -> Value:
    return pointer.instruction("ptrtoint", INDEX)


def as_pointer(word: Value) -> Value:
    return word.instruction("inttoptr", POINTER)


def item(array: Value, index: Value | int, dtype: DType = INDEX) -> Value:
    """Word `index` of an array."""
    return array.function.load(array.function.offset(array, index, INDEX), dtype)


def set_item(array: Value, index: Value | int, value: Value) -> None:
    array.function.store(value, array.function.offset(array, index, INDEX))


def atomic_load(pointer: Value) -> Value:
    return pointer.function.emit(f"load atomic i64, {pointer} seq_cst, align 8", INDEX)


def atomic_store(pointer: Value, value: Value | int) -> None:
    f = pointer.function
    f.line(f"store atomic {f.operand(value, INDEX)}, {pointer} release, align 8")


def atomic_update(operation: str, pointer: Value, value: Value | int) -> Value:
    """Apply "add" or "xchg", and give the old value."""
    f = pointer.function
    return f.emit(f"atomicrmw {operation} {pointer}, {f.operand(value, INDEX)} seq_cst", INDEX)


def compare_and_swap(pointer: Value, old: Value, new: Value) -> Value:
    f = pointer.function
    pair = f.emit(f"cmpxchg {pointer}, {old}, {new} seq_cst seq_cst", INDEX)
    return f.emit(f"extractvalue {{ i64, i1 }} {pair.ref}, 1", BOOL)


def nanoseconds(f: Function, clock: int) -> Value:
    time = f.alloca("[2 x i64]")
    f.call("clock_gettime", INT32, int32(f, clock), time)
    return item(time, 0) * 10**9 + item(time, 1)


def immortal(thing: Any) -> Any:
    """Keep an object past the interpreter's shutdown, when threads and arrays may still use it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing
