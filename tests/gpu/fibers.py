"""Runs a kernel's LLVM IR on the CPU, with a fiber for each thread.

A warp runs until it must wait for another, and warps take turns in an order that the caller
chooses, so a missing barrier changes the result. The GPU's memory model is not simulated.
"""

import ctypes
import functools
import mmap
import re
from ctypes import c_int64, c_void_p

from irjit.codegen.assembler import INT32, POINTER, Local, Module
from irjit.ir.types import BOOL, INDEX
from irjit.runtime import loader
from irjit.runtime.native import Record, as_int, defining, int32, layout

MOST_THREADS = 2048
STACK_BYTES = 2**18
JUMP_BUFFER = c_int64 * 64
BARRIER = layout(arrived=c_int64, generation=c_int64, size=c_int64, values=c_int64 * 64)
FIBER = layout(
    resume=JUMP_BUFFER,
    stack=c_void_p,
    started=c_int64,
    finished=c_int64,
    spins=c_int64,
    thread=c_int64,
    block=c_int64,
    shared=c_void_p,
    warp_barrier=c_void_p,
    block_barrier=c_void_p,
    awaited=c_void_p,
    generation=c_int64,
)
STATE = layout(
    scheduler=JUMP_BUFFER,
    running=c_void_p,
    kernel=c_void_p,
    parameters=c_void_p,
    blocks=c_int64,
    faults=c_int64,
)
CONTEXT = layout(flags=c_int64, link=c_void_p, stack=c_void_p, unused=c_int64, stack_bytes=c_int64)

SWITCH = """
declare i32 @_setjmp(ptr) returns_twice
declare void @_longjmp(ptr, i32) noreturn
declare i32 @setcontext(ptr)
define internal void @switch(ptr %from, ptr %to, i1 %is_new) noinline {
  %again = call i32 @_setjmp(ptr %from) returns_twice
  %first = icmp eq i32 %again, 0
  br i1 %first, label %leave, label %back
leave:
  br i1 %is_new, label %start, label %resume
start:
  call i32 @setcontext(ptr %to)
  unreachable
resume:
  call void @_longjmp(ptr %to, i32 1)
  unreachable
back:
  ret void
}"""


def for_the_cpu(kernels):
    """The same IR, calling the functions here in place of the GPU's intrinsics."""
    text = re.sub(r"@llvm\.nvvm\.([\w.]+)", lambda m: "@irjit_" + m[1].replace(".", "_"), kernels)
    text = re.sub(r"@shared = .*", "declare ptr @irjit_shared()", text)
    text = text.replace("addrspacecast ptr addrspace(3) @shared to ptr", "call ptr @irjit_shared()")
    text = re.sub(r"(?m)^!.*", "", text)
    text = re.sub(r'syncscope\("device"\)', "", text)
    text = re.sub(r"(.* = load atomic .*)", r"call void @irjit_spin()\n\1", text)
    vector_access = r"(?m)^.*(?:load|store) <.*, (ptr \S+), align (\d+)$"
    text = re.sub(vector_access, r"call void @irjit_expect_aligned(\1, i64 \2)\n\g<0>", text)
    text += "declare void @irjit_spin()\ndeclare void @irjit_expect_aligned(ptr, i64)\n"
    for name, signature in re.findall(r"define ptx_kernel void @(\w+)\((.*?)\)", text):
        types = [parameter.split()[0] for parameter in signature.split(",") if parameter]
        text += f"define void @start_{name}(ptr %all) {{\n"
        for k, type in enumerate(types):
            text += f"%at{k} = getelementptr i64, ptr %all, i64 {k}\n"
            text += f"%p{k} = load {type}, ptr %at{k}\n"
        arguments = ", ".join(f"{type} %p{k}" for k, type in enumerate(types))
        text += f"call void @{name}({arguments})\nret void\n}}\n"
        text += f"define i64 @words_{name}() {{ ret i64 {len(types)} }}\n"
    return text.replace("ptx_kernel ", "")


def state(f):
    return Record(f.symbol("state"), STATE)


def running(f):
    return Record(state(f).running, FIBER)


def pause(f):
    f.call("switch", None, running(f).pointer, state(f).pointer, f.const(0, BOOL))


def define_intrinsics(module):
    numbers = {"tid": "thread", "ctaid": "block"}
    for name, field in numbers.items():
        with defining(module, f"irjit_read_ptx_sreg_{name}_x", INT32) as (f,):
            f.ret(getattr(running(f), field).to(INT32))
    with defining(module, "irjit_read_ptx_sreg_nctaid_x", INT32) as (f,):
        f.ret(state(f).blocks.to(INT32))
    with defining(module, "irjit_shared", POINTER) as (f,):
        f.ret(running(f).shared)
    with defining(module, "irjit_expect_aligned", None, POINTER, INDEX) as (f, address, width):
        state(f).faults |= as_int(address) % width
        f.ret()
    with defining(module, "irjit_spin", None) as (f,):
        running(f).spins += 1
        pause(f)
        f.ret()

    with defining(module, "meet", None, POINTER) as (f, pointer):
        barrier, fiber = Record(pointer, BARRIER), running(f)
        fiber.awaited, fiber.generation, fiber.spins = pointer, barrier.generation, 0
        barrier.arrived += 1
        with f.when(barrier.arrived.eq(barrier.size)):
            barrier.arrived = 0
            barrier.generation += 1
        pause(f)
        f.ret()

    with defining(module, "irjit_barrier0", None) as (f,):
        f.call("meet", None, running(f).block_barrier)
        f.ret()
    with defining(module, "irjit_bar_warp_sync", None, INT32) as (f, _):
        f.call("meet", None, running(f).warp_barrier)
        f.ret()

    sources = {
        "bfly": lambda lane, n: lane ^ n,
        "idx": lambda lane, n: n & 31,
        "up": lambda lane, n: lane.function.select(lane >= n, lane - n, lane),
    }
    for mode, source in sources.items():
        with defining(module, f"irjit_shfl_sync_{mode}_i32", INT32, *[INT32] * 4) as (f, *given):
            warp, lane = Record(running(f).warp_barrier, BARRIER), running(f).thread & 31
            values = f.offset(warp.at("values"), (warp.generation & 1) * 32, INDEX)
            f.store(given[1], f.offset(values, lane, INDEX))
            f.call("meet", None, warp.pointer)
            f.ret(f.load(f.offset(values, source(lane, given[2].to(INDEX)), INDEX), INT32))


def define_scheduler(module):
    module.definitions["@switch"] = SWITCH
    with defining(module, "fiber_main", None) as (f,):
        with f.forever():
            f.call(state(f).kernel, None, state(f).parameters)
            running(f).finished = 1
            pause(f)
        f.ret()

    with defining(module, "resume", BOOL, POINTER) as (f, pointer):
        fiber = Record(pointer, FIBER)
        with f.when(fiber.finished.ne(0)):
            f.leave(f.const(0, BOOL))
        with f.when(fiber.awaited.ne(0)):
            with f.when(Record(fiber.awaited, BARRIER).generation.eq(fiber.generation)):
                f.leave(f.const(0, BOOL))
        fiber.awaited, state(f).running = 0, pointer
        with f.when(fiber.started.eq(0)) as otherwise:
            fiber.started = 1
            context = Record(f.alloca("[8192 x i8]", 64), CONTEXT)
            f.call("getcontext", INT32, context.pointer)
            context.stack, context.stack_bytes = fiber.stack, STACK_BYTES
            f.call("makecontext", None, context.pointer, f.symbol("fiber_main"), int32(f, 0))
            f.call("switch", None, state(f).pointer, context.pointer, f.const(1, BOOL))
            otherwise()
            f.call("switch", None, state(f).pointer, pointer, f.const(0, BOOL))
        f.ret(fiber.spins < 2)

    # Runs `count` fibers from block `first` on, and gives how many of them are stuck.
    parameters = POINTER, *[INDEX] * 4
    with defining(module, "irjit_run", INDEX, *parameters) as (f, fibers, count, *rest):
        threads, first, backwards = rest

        def fiber_at(k):
            return Record(f.offset(fibers, k * ctypes.sizeof(FIBER)), FIBER)

        with f.range(0, count) as k:
            fiber = fiber_at(k)
            fiber.finished = fiber.awaited = fiber.spins = 0
            fiber.thread, fiber.block = k % threads, first + k / threads
        idle_rounds = Local(f.const(0, INDEX))
        with f.forever() as go_on_if:
            go_on_if(idle_rounds.get() < 2)
            idle_rounds.set(idle_rounds.get() + 1)
            with f.range(0, count, 32) as start, f.forever() as go_on_with_warp:
                moved = Local(f.const(0, BOOL))
                with f.range(start, f.intrinsic("smin", start + 32, count)) as k:
                    chosen = fiber_at(f.select(backwards.ne(0), count - 1 - k, k))
                    moved.set(moved.get() | f.call("resume", BOOL, chosen.pointer))
                go_on_with_warp(moved.get())
                idle_rounds.set(0)
        stuck = Local(f.const(0, INDEX))
        with f.range(0, count) as k, f.when(fiber_at(k).finished.eq(0)):
            fiber_at(k).started = 0
            stuck.set(stuck.get() + 1)
        f.ret(stuck.get())


class Scheduler:
    def __init__(self):
        module = Module()
        define_intrinsics(module)
        define_scheduler(module)
        self.state = STATE()
        code = loader.object_code(str(module), loader.host(), level=1)
        self.library = loader.Library(code, {"state": ctypes.addressof(self.state)})
        self.run = ctypes.PYFUNCTYPE(c_int64, c_void_p, *[c_int64] * 4)(self.library["irjit_run"])
        self.stacks = mmap.mmap(-1, MOST_THREADS * STACK_BYTES, flags=mmap.MAP_PRIVATE)
        self.fibers = (FIBER * MOST_THREADS)()
        bottom = ctypes.addressof(ctypes.c_char.from_buffer(self.stacks))
        for k, fiber in enumerate(self.fibers):
            fiber.stack = bottom + k * STACK_BYTES
        self.arrangement = None

    def load(self, kernels):
        # At level 0, LLVM may read a whole vector to select one float, into a guard page.
        code = loader.object_code(for_the_cpu(kernels), loader.host(), level=1)
        ours = [name for name in loader.undefined_symbols(code) if name.startswith("irjit_")]
        return loader.Library(code, {name: self.library[name] for name in ours})

    def arrange(self, threads, shared):
        """Give the fibers their barriers, for one block beside each address in `shared`."""
        if self.arrangement != (threads, shared):
            self.arrangement, self.barriers = (threads, shared), []
            for block, address in enumerate(shared):
                whole, *warps = barriers = [BARRIER(size=threads)] + [
                    BARRIER(size=32) for _ in range(0, threads, 32)
                ]
                self.barriers += barriers
                for thread in range(threads):
                    fiber = self.fibers[block * threads + thread]
                    fiber.shared, fiber.block_barrier = address, ctypes.addressof(whole)
                    fiber.warp_barrier = ctypes.addressof(warps[thread // 32])

    def launch(self, kernel, parameters, blocks, threads, shared, shared_bytes, backwards):
        """Run as many blocks at once as `shared` has addresses. False if any got stuck or made an
        unaligned vector access."""
        self.arrange(threads, shared)
        self.state.kernel, self.state.blocks, self.state.faults = kernel, blocks, 0
        self.state.parameters = ctypes.addressof(parameters)
        for first in range(0, blocks, len(shared))[:: -1 if backwards else 1]:
            for address in shared:
                ctypes.memset(address, 0xFF, shared_bytes)
            if self.run(self.fibers, threads * len(shared), threads, first, backwards):
                self.arrangement = None
                return False
        return not self.state.faults


scheduler = functools.cache(Scheduler)
