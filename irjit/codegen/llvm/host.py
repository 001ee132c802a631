"""The CPU's host function: each kernel is a task for the thread pool, or stands inline."""

from __future__ import annotations

from collections.abc import Callable

from irjit.codegen.assembler import POINTER, Function, Local, Module, Value
from irjit.codegen.evaluator import ORIGIN, Evaluator
from irjit.codegen.host import HostEmitter
from irjit.codegen.llvm import routines
from irjit.codegen.llvm.machine import Machine
from irjit.codegen.llvm.nest_emitter import NestEmitter, Span, counting
from irjit.codegen.llvm.tiled_kernel import TiledKernel
from irjit.codegen.loops import Array, CallExtern, Kernel, Program, Storage, walk
from irjit.ir import sizes
from irjit.ir.sizes import Size, Variable
from irjit.ir.types import INDEX

_INLINE_CYCLES = 300  # Such a kernel costs less than a call, and keeps its arrays in registers.
_MOST_INLINED = 200  # kernels, since LLVM's time grows faster than a function's length
_GIL_CYCLES = 50_000
_STACK_SCRATCH = 1 << 15  # bytes


def _padded_bytes(array: Array) -> Size:
    return sizes.ceil_divide(array.size * array.dtype.itemsize, 64) * 64


class CpuHost(HostEmitter):
    def __init__(self, program: Program, module: Module, machine: Machine) -> None:
        super().__init__(program, module)
        self.machine = machine
        self.kernel_names: dict[str, str] = {}  # by code, so that equal kernels share it
        self.inlined = 0
        self.scratch_block: Local | None = None

    def attributes(self) -> str:
        bits = self.machine.vector_bytes * 8
        return f'nounwind "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'

    def place_temporaries(self, spans: dict[Storage, tuple[int, int]]) -> None:
        kernels = (step for step in walk(self.program.steps) if isinstance(step, Kernel))
        scratch = set().union(*(kernel.scratch for kernel in kernels))
        super().place_temporaries({s: span for s, span in spans.items() if s not in scratch})

    def call_routine(self, step: CallExtern) -> bool:
        return routines.call_routine(self, step)

    def launch(self, kernel: Kernel) -> None:
        assert isinstance(kernel, TiledKernel)
        f, work = self.function, kernel.work
        if (
            not kernel.extents
            and isinstance(work, int)
            and work <= _INLINE_CYCLES
            and self.inlined < _MOST_INLINED
        ):
            self.inlined += 1
            _emit_task(self.evaluator, kernel, self.machine, f.const(0, INDEX))
            return
        name, words = self._task_function(kernel)
        data = self.words(words)
        if kernel.tasks == 1:
            if not sizes.known_lt(work, _GIL_CYCLES):
                with f.when(self.size(work) >= _GIL_CYCLES):
                    self.release_gil()
            f.call(name, None, data, 0, 0)
            return
        tasks = self.size(kernel.tasks)
        with f.when(tasks > 1) as otherwise:
            self.release_gil()
            f.call("irjit_parallel", None, f.symbol(name), data, tasks)
            otherwise()
            f.call(name, None, data, 0, 0)

    def _task_function(self, kernel: TiledKernel) -> tuple[str, list[Value]]:
        """Write `task(data, index, worker)`, and return its name and the words of its data."""
        f, words = Function(self.module), list[Value]()
        data, task, worker = f.parameter(POINTER), f.parameter(INDEX), f.parameter(INDEX)
        passed: dict[object, Value] = {}

        def receive(key: object, value: Callable[[], Value]) -> Value:
            if key not in passed:
                words.append(value())
                with f.at_entry():
                    passed[key] = f.load(f.offset(data, len(words) - 1, INDEX), words[-1].dtype)
            return passed[key]

        def scalar(node: Variable) -> Value:
            return receive(node, lambda: self.scalar(node))

        evaluator = Evaluator(f, lambda s: receive(s, lambda: self.pointer(s)), scalar)
        total = sum(map(_padded_bytes, kernel.scratch_arrays))
        if total != 0:
            if sizes.known_le(total, _STACK_SCRATCH) and isinstance(total, int):
                start = f.alloca(f"[{total} x i8]", 64)
            else:
                shared = receive("scratch", lambda: self._reserve_scratch(kernel, total))
                start = f.offset(shared, worker * evaluator.size(total))
            for array in kernel.scratch_arrays:
                passed[array.storage] = start
                start = f.offset(start, evaluator.size(_padded_bytes(array)))
        _emit_task(evaluator, kernel, self.machine, task)
        if any(plan.streamed for plan in kernel.plans):
            f.line("fence seq_cst")  # Nothing else orders stores that pass the cache by.
        f.ret()
        name = self.kernel_names.setdefault(f.body(), f"kernel{len(self.kernel_names)}")
        return f.define(name, prefix="internal", suffix=f"noinline {self.attributes()}"), words

    def _reserve_scratch(self, kernel: TiledKernel, total: Size) -> Value:
        self.scratch_block = self.scratch_block or self.new_block()
        workers = 1 if kernel.tasks == 1 else self.function.call("irjit_workers", INDEX)
        return self.reserve(self.scratch_block, self.size(total) * workers)


def _emit_task(evaluator: Evaluator, kernel: TiledKernel, machine: Machine, task: Value) -> None:
    evaluator.define(kernel.task, task)
    for plan in kernel.opening:
        NestEmitter(evaluator, plan, machine).emit(ORIGIN, {})
    if kernel.tiled is None:
        for plan in kernel.plans:
            NestEmitter(evaluator, plan, machine).emit(ORIGIN, {})
        return

    def named(size: Size, low: int = 0, high: Size | None = None) -> Size:
        """A variable in place of a long formula."""
        return size if isinstance(size, int) else evaluator.bind(evaluator.size(size), (low, high))

    *outer, (row, extent) = kernel.extents.items()
    tile, tasks = named(kernel.tile, 1), named(kernel.tasks, 1)
    across = named(sizes.ceil_divide(extent, tile), 1)
    tiles = named(sizes.product(n for _, n in outer) * across)
    index = 0 if tasks == 1 else kernel.task.dim
    first, last = (named(k * tiles // tasks) for k in (index, index + 1))
    with counting(evaluator, last - first) as offset:
        number = named(first + offset)
        start, point = named(number % across if outer else number) * tile, ORIGIN
        number //= across
        for axis, n in reversed(outer):
            point, number = point.moved(axis, named(number % n)), number // n
        for axis in kernel.absorbed:
            point = point.moved(axis, 0)
        evaluator.define(kernel.start, evaluator.size(start))
        count = (
            tile
            if tile == 1 or extent % tile == 0
            else named(sizes.minimum(extent - start, tile), 1, tile)
        )
        span = Span(kernel.start.dim, count, extent)
        for plan in kernel.plans:
            NestEmitter(evaluator, plan, machine).emit(point, {row: span})
