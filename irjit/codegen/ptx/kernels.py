"""Emits one launch as a kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from irjit.codegen import loops
from irjit.codegen.assembler import INT32, POINTER, Function, Local, Module, Value
from irjit.codegen.loops import Array, Storage
from irjit.codegen.ptx import abi
from irjit.codegen.ptx.barriers import Barrier, Unswap
from irjit.codegen.ptx.launches import Launch
from irjit.codegen.ptx.layout import Span
from irjit.codegen.ptx.machine import SHARED_BYTES, VECTOR_BYTES
from irjit.codegen.ptx.memory import Memory
from irjit.codegen.ptx.nests import FoldOverRows, NestEmitter
from irjit.codegen.ptx.products import Product, ProductEmitter
from irjit.codegen.ptx.residence import Residence
from irjit.codegen.ptx.stages import MOST_PRIVATE, Rows, Spread
from irjit.codegen.ptx.threads import EXCHANGE_BYTES, Team, only_if, special_register
from irjit.codegen.ptx.tiles import coordinates, load_elements, store_elements
from irjit.ir import sizes
from irjit.ir.types import INDEX

CHECK_VALUE_BYTES = 16  # in the mailbox


@dataclass
class Signature:
    """A kernel's parameters, each of one word, in this order.

    Before them come the block of scalars' slots, and the frame's status and mailbox.
    """

    name: str
    arrays: list[Storage] = field(default_factory=list)
    values: list[Storage] = field(default_factory=list)  # the host's scalars, in whole words
    shared_bytes: int = 0


class Slots:
    """Where the device's scalars lie between launches: bytes from the start of a call's arena."""

    def __init__(self, where: Residence) -> None:
        self.offsets: dict[Storage, int] = {}
        self.total = 0
        for storage in where.in_order(where.scalars - where.on_host):
            self.offsets[storage] = self.total
            self.total += -(-words_of(storage) // 2) * VECTOR_BYTES


class Kernels:
    """What a program's kernels have in common."""

    def __init__(self, module: Module, where: Residence, unaligned: set[Storage]) -> None:
        self.module, self.where, self.unaligned = module, where, unaligned
        self.slots = Slots(where)
        self.signatures: list[Signature] = []
        self.checks: list[loops.Check] = []
        self.promises: list[str] = []

    def promise(self, kernel: str, name: str, number: int) -> None:
        """A bound that limits a kernel's registers. Older LLVMs ignore it as an attribute."""
        label = f"!{len(self.promises)}"
        self.promises.append(label)
        self.module.definitions[label] = f'{label} = !{{ptr @{kernel}, !"{name}", i32 {number}}}'
        self.module.definitions["!"] = f"!nvvm.annotations = !{{{', '.join(self.promises)}}}"

    def emit(self, launch: Launch, heeds_status: bool) -> Signature:
        """With `heeds_status`, the kernel does nothing if an earlier one's check has failed."""
        self.module.definitions["@shared"] = (
            f"@shared = external addrspace(3) global [0 x i8], align {VECTOR_BYTES}"
        )
        self.signatures.append(Signature(f"kernel{len(self.signatures)}"))
        _KernelEmitter(self, launch, self.signatures[-1]).emit(heeds_status)
        return self.signatures[-1]


def words_of(storage: Storage) -> int:
    return -(-(storage.size or 0) * storage.dtype.itemsize // abi.WORD)


class _KernelEmitter:
    def __init__(self, kernels: Kernels, launch: Launch, signature: Signature) -> None:
        self.kernels, self.where = kernels, kernels.where
        self.launch, self.signature = launch, signature
        function = self.function = Function(kernels.module)
        self.slots, self.status, self.mailbox = (function.parameter(POINTER) for _ in range(3))
        self.shared = function.emit("addrspacecast ptr addrspace(3) @shared to ptr", POINTER)
        thread, block = special_register(function, "tid"), special_register(function, "ctaid")
        thread &= launch.threads - 1
        self.lone = Team(function, launch.threads, thread, self.shared, launch.threads)
        self.team, self.is_leader = self.lone, thread.eq(0) if launch.threads > 1 else None
        if launch.blocks != 1:
            peers = function.const(launch.blocks, INDEX) if launch.meeting == "grid" else None
            self.team = replace(self.lone, block=block, peers=peers)
            self.lone = replace(self.lone, active=block.eq(0))
            self.is_leader = thread.eq(0) & block.eq(0)
        self.block = block
        self.memory = Memory(function, self.where.program.scalars, kernels.unaligned, self.meet)
        self.memory.has_one_thread = launch.threads == 1 and launch.blocks == 1
        self.own_memory: dict[Storage, Value] = {}  # of the storages that are swapped
        self.group = self.lone  # how far a barrier reaches, short of the grid

    def emit(self, heeds_status: bool) -> None:
        launch, function = self.launch, self.function
        scalars = self.place_storages()
        swap_flags = [x.were_swapped.storage for x in launch.steps if isinstance(x, Unswap)]
        if heeds_status:
            with function.when(function.load(self.status, INT32).ne(0), likely=False):
                function.leave()
        self.emit_steps(launch.steps)
        with only_if(self.is_leader):
            # In a launch by rows, a block that starts late must still find the old values.
            for storage in scalars if launch.meeting != "row" else swap_flags:
                if storage in launch.uses.writes and storage not in launch.private:
                    _copy(storage, self.slot(storage), self.memory.pointer(storage))
        function.ret()
        function.define(self.signature.name, prefix="ptx_kernel")
        self.kernels.promise(self.signature.name, "maxntidx", launch.threads)
        if launch.blocks == 1 or launch.meeting == "grid":
            self.kernels.promise(self.signature.name, "minctasm", 1)

    def slot(self, storage: Storage) -> Value:
        return self.function.offset(self.slots, self.kernels.slots.offsets[storage])

    def take_shared(self, size: int) -> Value:
        start = self.signature.shared_bytes
        self.signature.shared_bytes += -(-size // VECTOR_BYTES) * VECTOR_BYTES
        return self.function.offset(self.shared, start)

    def place_storages(self) -> list[Storage]:
        """Give every storage a pointer, and return the scalars that have slots."""
        launch, function, memory = self.launch, self.function, self.memory
        steps = list(launch.walk())
        spreads = [
            x for step in steps for x in (step.spreads if isinstance(step, Rows) else [step])
        ]
        if any(isinstance(x, Spread) and x.nest.folded for x in spreads) and launch.threads > 32:
            self.take_shared(EXCHANGE_BYTES)
        self.place_scratch([step for step in steps if isinstance(step, Rows)])
        swapped = {s for x in steps if isinstance(x, loops.Swap) for s in (x.first, x.second)}
        storages = self.where.in_order(launch.uses.all - launch.on_chip)
        scalars = [s for s in storages if s in self.where.scalars]
        arrays = [s for s in storages if s not in self.where.scalars]
        for storage in sorted(arrays, key=lambda storage: storage.size or 0):
            size = (storage.size or SHARED_BYTES) * storage.dtype.itemsize
            is_own = launch.blocks == 1 and storage in launch.private
            if is_own and memory.has_one_thread and (storage.size or size) <= MOST_PRIVATE:
                pointer = memory.on_stack(size)
                memory.own.add(storage)
            elif is_own and self.signature.shared_bytes + size <= SHARED_BYTES - VECTOR_BYTES:
                pointer = self.take_shared(size)
            else:
                # `noalias` would let LLVM move a write, or a read of one, across a barrier.
                promise = "" if storage in launch.uses.writes else "noalias readonly"
                pointer = function.parameter(POINTER, promise)
                self.signature.arrays.append(storage)
            memory.pointers[storage] = pointer
            if storage in swapped:
                self.own_memory[storage], memory.pointers[storage] = pointer, Local(pointer)
        for storage in scalars:
            register = memory.pointers[storage] = memory.on_stack(words_of(storage) * abi.WORD)
            memory.registers.add(storage)
            if storage in self.where.on_host:
                self.signature.values.append(storage)
                for k in range(words_of(storage)):
                    function.store(function.parameter(INDEX), function.offset(register, k, INDEX))
            elif storage not in launch.private:
                _copy(storage, register, self.slot(storage))
        return [storage for storage in scalars if storage not in self.where.on_host]

    def place_scratch(self, stages: Sequence[Rows]) -> None:
        """In a launch by rows, all stages have the same scratch. Else each has the room in turn."""
        start, most = self.signature.shared_bytes, self.signature.shared_bytes
        self.scratch: dict[Rows, dict[Storage, Value]] = {}
        for stage in stages:
            if self.launch.meeting == "row" and self.scratch:
                self.scratch[stage] = self.scratch[stages[0]]
                continue
            self.signature.shared_bytes = start
            self.scratch[stage] = {
                storage: self.place_row(storage, stage.scratch[storage], stage.group)
                for storage in self.where.in_order(stage.scratch)
            }
            most = max(most, self.signature.shared_bytes)
        self.signature.shared_bytes = most
        if self.launch.meeting == "row":
            self.group = self.lone.group(stages[0].group)

    def place_row(self, storage: Storage, size: int, group: int) -> Value:
        if size == 1 or group == 1:
            return self.memory.on_stack(size * storage.dtype.itemsize)
        pitch = -(-size * storage.dtype.itemsize // VECTOR_BYTES) * VECTOR_BYTES
        rows = self.take_shared(pitch * (self.launch.threads // group))
        return self.function.offset(rows, (self.team.thread >> group.bit_length() - 1) * pitch)

    def meet(self, team: Team | None = None) -> None:
        """A barrier for a group that has a row, or else for all who may share memory."""
        if team is not None and team is not self.lone:
            team.barrier()
        elif self.launch.meeting == "grid":
            self.team.grid_barrier(self.function.offset(self.status, abi.ARRIVALS_OFFSET))
        else:
            self.group.barrier()

    def read(self, array: Array) -> Value:
        return self.function.load(self.memory.pointer(array.storage), array.dtype)

    def emit_steps(self, steps: Sequence[Any]) -> None:
        for step in steps:
            with self.memory.scope():
                self.emit_step(step)

    def emit_step(self, step: Any) -> None:
        function, memory = self.function, self.memory
        match step:
            case Barrier():
                self.meet()
            case Spread():
                team = self.lone if step.everywhere else self.team
                NestEmitter(memory, step).emit(team, memory.origin())
            case Rows():
                self.emit_rows(step)
            case Product():
                shared = self.take_shared(step.shared_bytes)
                team = replace(self.team, block=self.block)
                ProductEmitter(memory, step, team, shared).emit(memory.origin())
            case loops.Loop():
                self.emit_loop(step)
            case loops.Branch():
                with function.when(self.read(step.predicate)) as otherwise:
                    self.emit_steps(step.then)
                    otherwise()
                    self.emit_steps(step.otherwise)
            case loops.Check():
                self.emit_check(step)
            case loops.Swap():
                first, second = memory.pointer(step.first), memory.pointer(step.second)
                memory.move(step.first, second)
                memory.move(step.second, first)
            case Unswap():
                were_swapped = memory.pointer(step.first).ne(self.own_memory[step.first])
                function.store(were_swapped, memory.pointer(step.were_swapped.storage))
                for storage in (step.first, step.second):
                    memory.move(storage, self.own_memory[storage])

    def emit_loop(self, loop: loops.Loop) -> None:
        function = self.function
        with self.memory.scope():
            count = None if loop.count is None else self.memory.size(loop.count)
        counter = Local(function.const(0, INDEX))
        with function.forever() as go_on_if:
            index = counter.get()
            if count is not None:
                go_on_if(index < count)
            if loop.keep_going is not None:
                go_on_if(self.read(loop.keep_going))
            function.store(index, self.memory.pointer(loop.index.storage))
            self.emit_steps(loop.body)
            counter.set(index + 1)

    def emit_check(self, check: loops.Check) -> None:
        """All threads agree on it. They finish what came before, and then one reports."""
        function = self.function
        self.kernels.checks.append(check)
        with function.when(~self.read(check.ok), likely=False):
            self.meet()
            with only_if(self.is_leader):
                for k, value in enumerate(check.values, 1):
                    target = function.offset(self.mailbox, k * CHECK_VALUE_BYTES)
                    _copy(value.storage, target, self.memory.pointer(value.storage))
                function.store(function.const(len(self.kernels.checks), INDEX), self.mailbox)
                function.store(function.const(1, INT32), self.status)
            function.leave()

    def emit_rows(self, stage: Rows) -> None:
        function, groups = self.function, self.launch.threads // stage.group
        memory = self.memory.with_rows(stage, self.scratch[stage])
        origin, idle = memory.origin(), self.lone.group(stage.group)
        emitters = {
            spread: FoldOverRows(memory, spread, idle, origin)
            if stage.spans_rows(spread)
            else NestEmitter(memory, spread)
            for spread in stage.spreads
        }
        space = tuple(Span((axis,), axis.extent) for axis in stage.rows)
        count = sizes.product(axis.extent for axis in stage.rows)
        turns = sizes.ceil_divide(count, groups)
        repeats = self.launch.meeting != "row" and turns != stage.blocks
        blocks = replace(
            self.team, block=self.block, peers=origin.size(stage.blocks) if repeats else None
        )
        with blocks.units(origin.size(turns)) as turn, memory.scope():
            row, active = turn * groups + (idle.thread >> stage.group.bit_length() - 1), None
            if count % groups != 0:
                active = row < origin.size(count)
                row = function.intrinsic("umin", row, origin.size(count - 1))
            team, axes = idle.group(stage.group, active), coordinates(origin, space, row)
            for step in stage.steps:
                if isinstance(step, Barrier):
                    team.barrier()
                    continue
                with memory.scope():
                    emitters[step].emit(team, origin.at(axes))
            if repeats and any(size > 1 for size in stage.scratch.values()):
                team.barrier()
        for emitter in emitters.values():
            if isinstance(emitter, FoldOverRows):
                emitter.finish(self.block)
        if self.launch.meeting == "grid":  # the next stage may use the same shared memory
            self.lone.barrier()


def _copy(storage: Storage, target: Value, source: Value) -> None:
    function, dtype = target.function, storage.dtype
    for k in range(storage.size or 0):
        elements = load_elements(function.offset(source, k, dtype), dtype, 1)
        store_elements(function.offset(target, k, dtype), elements)
