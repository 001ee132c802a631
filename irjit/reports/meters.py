"""Host functions that measure each of their kernels and calls, and the memory that they ask for."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from irjit.codegen.abi import NativeCode
from irjit.codegen.assembler import Local, Value
from irjit.codegen.host import HostEmitter
from irjit.codegen.llvm.host import CpuHost
from irjit.codegen.loops import Array, Program
from irjit.codegen.ptx.host import GpuHostEmitter
from irjit.codegen.ptx.target import GpuProgram
from irjit.ir.sizes import Size
from irjit.ir.types import INDEX
from irjit.reports.kernels import Call, Kernel
from irjit.runtime import native

NANOSECONDS, RUNS, BYTES, FLOPS = range(4)


class Meters:
    """`code` adds to one row of `readings` for each of `parts`, and to `memory`."""

    def __init__(self, program: Program, parts: Mapping[Any, Kernel | Call], target: Any) -> None:
        self.parts, self.rows = parts, {step: k for k, step in enumerate(parts)}
        self.words = np.zeros(4 * len(parts) + 1, INDEX)
        self.readings, self.memory = self.words[:-1].reshape(-1, 4), self.words[-1:]
        host = _GpuHost if isinstance(program, GpuProgram) else _CpuHost
        self.code: NativeCode = target.emit(program, functools.partial(host, self))


class _Metered(HostEmitter):
    def __init__(self, meters: Meters, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.meters = meters

    def add_to(self, word: int, amount: Value | int) -> None:
        f, words = self.function, self.meters.words
        address = f.offset(self.symbol("meters", words.ctypes.data, words), word, INDEX)
        f.store(f.load(address, INDEX) + amount, address)

    def now(self) -> Value:
        return native.nanoseconds(self.function, native.PRECISE_CLOCK)

    def amount(self, size: Size) -> Value:
        return self.size(size)

    def step(self, step: Any) -> None:
        part = self.meters.parts.get(step)
        if part is None:
            return super().step(step)
        row = 4 * self.meters.rows[step]
        if isinstance(part, Kernel):  # It may overwrite its sizes, whereas a call may find them.
            self.add_to(row + BYTES, self.amount(part.bytes_moved))
            self.add_to(row + FLOPS, self.amount(part.flops))
        start = self.now()
        super().step(step)
        self.add_to(row + NANOSECONDS, self.now() - start)
        self.add_to(row + RUNS, 1)
        if isinstance(part, Call):
            self.add_to(row + BYTES, self.amount(part.bytes_moved))


class _CpuHost(_Metered, CpuHost):
    """Blocks last the whole call and only grow, so the sum of their sizes is the peak."""

    def __init__(self, meters: Meters, *arguments: Any) -> None:
        super().__init__(meters, *arguments)
        self.largest: dict[Local, Local] = {}

    def reserve(self, block: Local, nbytes: Value, keep: int | Value = 0) -> Value:
        f = self.function
        if block not in self.largest:
            with f.at_entry():
                self.largest[block] = Local(f.const(0, INDEX))
        before = self.largest[block].get()
        after = f.intrinsic("smax", before, nbytes)
        self.largest[block].set(after)
        self.add_to(len(self.meters.words) - 1, after - before)
        return super().reserve(block, nbytes, keep)

    def make_result(self, array: Array) -> Value:
        self.add_to(len(self.meters.words) - 1, self.nbytes(array))
        return super().make_result(array)


class _GpuHost(_Metered, GpuHostEmitter):
    """It waits for each launch, and so replays none from a recording."""

    def now(self) -> Value:
        self.cuda("wait")
        return super().now()

    def amount(self, size: Size) -> Value:
        self.fetch(self.where.of_sizes([size]))
        return super().amount(size)

    def _can_be_recorded(self, step: Any) -> bool:
        return False
