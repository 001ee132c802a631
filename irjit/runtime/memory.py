"""The pool of memory blocks behind temporaries and large results.

A block that is given back stays mapped, so the next call neither allocates nor faults pages in.
"""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_char, c_int64, c_uint8, c_void_p

from irjit.codegen.assembler import INT32, POINTER, Function, Module, Value
from irjit.ir.types import INDEX
from irjit.runtime import cpython, native
from irjit.runtime.loader import Library
from irjit.runtime.native import CACHE_LINE, WORD, Record, as_int, defining, item, null

# Lies just before a block. The links chain together the blocks that one call holds.
HEADER = native.layout(allocation=c_void_p, link_to_it=c_void_p, next=c_void_p, capacity=c_int64)
MAX_BYTES = 2**56
_HUGE_PAGES_FROM = 2**22
_STAGGERED_FROM = 2**16
_PAGE = 4096
_SLOTS = ("malloc", "calloc", "realloc", "free")
_HANDLER = native.layout(
    name=c_char * 127, version=c_uint8, context=c_void_p, **dict.fromkeys(_SLOTS, c_void_p)
)


def header(block: Value) -> Record:
    return Record(block.function.offset(block, -ctypes.sizeof(HEADER)), HEADER)


def take(f: Function, size: Value, largest: Value | None = None) -> Value:
    """A block of at least `size` bytes, or null. An idle one serves if it is not too large."""
    return f.call("take", POINTER, size, size + (size >> 2) + 256 if largest is None else largest)


def give(block: Value) -> None:
    block.function.call("give", None, block)


def free(block: Value) -> None:
    block.function.call("free", None, header(block).allocation)


def copy(target: Value, source: Value, size: Value) -> None:
    target.function.call("memmove", POINTER, target, source, size)


def define(module: Module) -> None:
    _define_idle_list(module)
    _define_allocate(module)
    _define_take_and_give(module)
    _define_handler(module)


@contextmanager
def _locked(f: Function) -> Iterator[Record]:
    state = native.shared_state(f)
    with f.forever() as go_on_if:
        go_on_if(native.atomic_update("xchg", state.at("pool_lock"), 1).ne(0))
        f.call("sched_yield", INT32)
    yield state
    native.atomic_store(state.at("pool_lock"), 0)


def _define_idle_list(module: Module) -> None:
    with defining(module, "remove_idle", POINTER, INDEX) as (f, position):
        state = native.shared_state(f)
        pair = f.offset(state.at("idle"), position * 2, INDEX)
        block = item(pair, 1, POINTER)
        state.idle_bytes -= item(pair, 0)
        state.idle_count -= 1
        with f.when(position < state.idle_count):
            copy(pair, f.offset(pair, 2, INDEX), (state.idle_count - position) * (2 * WORD))
        f.ret(block)

    with defining(module, "irjit_trim", None, INDEX) as (f, limit):
        with _locked(f) as state, f.forever() as go_on_if:
            go_on_if(state.idle_bytes > limit)
            free(f.call("remove_idle", POINTER, 0))
        f.ret()


def _define_allocate(module: Module) -> None:
    with defining(module, "allocate", POINTER, INDEX) as (f, size):
        capacity = (size + (CACHE_LINE - 1)) & -CACHE_LINE
        stagger = f.select(size >= _STAGGERED_FROM, f.const(_PAGE, INDEX), 0)
        total = capacity + stagger + 2 * CACHE_LINE
        start = f.call("malloc", POINTER, total)
        with f.when(start.eq(0)):
            f.leave(null(f))
        if hasattr(mmap, "MADV_HUGEPAGE"):
            with f.when(size >= _HUGE_PAGES_FROM):
                page = f.offset(start, -as_int(start) & (mmap.PAGESIZE - 1))
                advice = native.int32(f, mmap.MADV_HUGEPAGE)
                f.call("madvise", INT32, page, total - mmap.PAGESIZE, advice)
        # Large allocations all start at one offset in a page, where their streams would contend
        # for the same cache sets and their loads would seem to depend on each other's stores.
        scattered = ((as_int(start) * 0x9E3779B97F4A7C1) >> 40) & (_PAGE // 2 - CACHE_LINE)
        shift = f.select(stagger.ne(0), scattered + _PAGE // 4, 0)
        block = f.offset(start, (-as_int(start) & (CACHE_LINE - 1)) + CACHE_LINE + shift)
        header(block).allocation = start
        header(block).capacity = capacity
        f.ret(block)


def _define_take_and_give(module: Module) -> None:
    with defining(module, "take", POINTER, INDEX, INDEX) as (f, size, largest):
        with f.when((size < 0) | (size > MAX_BYTES)):
            f.leave(null(f))
        with _locked(f) as state, f.range(0, state.idle_count) as age:
            position = state.idle_count - 1 - age
            capacity = item(state.at("idle"), position * 2)
            with f.when((capacity >= size) & (capacity <= largest)):
                block = f.call("remove_idle", POINTER, position)
                native.atomic_store(state.at("pool_lock"), 0)
                f.leave(block)
        block = f.call("allocate", POINTER, size)
        with f.when(block.ne(0)):
            f.leave(block)
        f.call("irjit_trim", None, 0)
        f.ret(f.call("allocate", POINTER, size))

    with defining(module, "give", None, POINTER) as (f, block):
        capacity, limit = header(block).capacity, native.shared_state(f).pool_limit
        with f.when(capacity > limit):
            free(block)
            f.leave()
        with _locked(f) as state:
            with f.forever() as go_on_if:
                full = state.idle_count.eq(native.MAX_IDLE_BLOCKS)
                go_on_if(full | (state.idle_bytes + capacity > limit))
                free(f.call("remove_idle", POINTER, 0))
            native.set_item(state.at("idle"), state.idle_count * 2, capacity)
            native.set_item(state.at("idle"), state.idle_count * 2 + 1, block)
            state.idle_count += 1
            state.idle_bytes += capacity
        f.ret()


def _define_handler(module: Module) -> None:
    """NumPy's allocator interface, so that a pooled result is an array that owns its data."""
    with defining(module, "irjit_malloc", POINTER, POINTER, INDEX) as (f, _, size):
        f.ret(take(f, size))

    with defining(module, "irjit_calloc", POINTER, POINTER, INDEX, INDEX) as (f, _, count, size):
        block = take(f, count * size)
        with f.when(block.ne(0)):
            f.call("memset", POINTER, block, native.int32(f, 0), count * size)
        f.ret(block)

    with defining(module, "irjit_realloc", POINTER, POINTER, POINTER, INDEX) as (f, _, old, size):
        block = take(f, size)
        with f.when(block.ne(0) & old.ne(0)):
            copy(block, old, f.intrinsic("smin", size, header(old).capacity))
            give(old)
        f.ret(block)

    with defining(module, "irjit_free", None, POINTER, POINTER, INDEX) as (f, _, block, _):
        with f.when(block.ne(0)):
            give(block)
        f.ret()


def handler(library: Library) -> object:
    slots = [library[f"irjit_{slot}"] for slot in _SLOTS]
    table = native.immortal(_HANDLER(b"irjit_pool", 1, None, *slots))
    return native.immortal(cpython.capsule(ctypes.addressof(table), b"mem_handler"))
