"""The thread pool behind `irjit_parallel`.

A region's tasks are dealt out as one contiguous share for each thread, the same on every region,
so data stays in that thread's cache. A thread works through its share from the front, then steals
from the back of the others'. The caller works too, and waits for tasks, never for threads.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_char, c_int64, c_void_p

from irjit.codegen.assembler import INT32, POINTER, Function, Local, Module, Value
from irjit.ir.types import BOOL, INDEX
from irjit.runtime import native
from irjit.runtime.loader import IS_X86
from irjit.runtime.native import (
    Record,
    atomic_load,
    atomic_store,
    atomic_update,
    defining,
    int32,
    null,
)

MAX_THREADS = 256
_BATCHES_PER_THREAD = 32  # Tasks are claimed in batches, if there are more than this.
_STACK_BYTES = 2**23
_SPINS_BEFORE_YIELD = 1024
_HOT_NANOSECONDS = 1_000_000  # How long an idle worker waits before it sleeps.
_VICTIMS = 8  # How many neighbours a worker tries to steal from. The caller tries all.
_CAN_PLACE = sys.platform == "linux"
_CPU_BYTES = 128  # of a `cpu_set_t`
_CPU_SET = f"[{_CPU_BYTES // 8} x i64]"

# `claims` packs the region's number, the end of the share and its next batch, so that one
# compare-and-swap claims a batch, and a thread that wakes late cannot claim one of a later region.
_REGION_SHIFT, _END_SHIFT, _BATCH_MASK = 32, 16, 0xFFFF
_SHARE = native.layout(
    claims=c_int64,
    task=c_void_p,
    data=c_void_p,
    count=c_int64,
    batch_size=c_int64,
    threads=c_int64,
    asleep=c_int64,
    thread=c_int64,  # 0 if it could not be started
    placement=c_int64,
    padding=c_char * 56,
)
POOL = native.layout(
    shares=_SHARE * MAX_THREADS,
    done=c_int64,  # batches
    padding=c_char * 120,
    busy=c_int64,
    region=c_int64,
    started=c_int64,
    caller_cpu=c_int64,  # plus 1, as of the last placement
    mutex=c_int64 * 16,
    condition=c_int64 * 16,
)


def define(module: Module) -> None:
    _define_work(module)
    _define_worker(module)
    _define_start(module)
    if _CAN_PLACE:
        _define_place(module)
    _define_parallel(module)
    with defining(module, "irjit_reset_pool", None) as (f,):
        pool = _pool(f)
        f.call("memset", POINTER, pool.pointer, int32(f, 0), ctypes.sizeof(POOL))
        f.call("pthread_mutex_init", INT32, pool.at("mutex"), null(f))
        f.call("pthread_cond_init", INT32, pool.at("condition"), null(f))
        f.ret()


def _pool(f: Function) -> Record:
    return Record(f.symbol("irjit_pool"), POOL)


def _share(thread: Value) -> Record:
    f = thread.function
    return Record(f.offset(_pool(f).at("shares"), thread * ctypes.sizeof(_SHARE)), _SHARE)


def _region_of(share: Record) -> Value:
    return atomic_load(share.at("claims")) >> _REGION_SHIFT


@contextmanager
def _relax(f: Function, spins: Local) -> Iterator[None]:
    """One turn of a waiting loop. A long wait gives the core away, and runs the block."""
    spins.set(spins.get() + 1)
    with f.when(spins.get() < _SPINS_BEFORE_YIELD) as otherwise:
        if IS_X86:
            f.call("llvm.x86.sse2.pause", None)
        otherwise()
        f.call("sched_yield", INT32)
        yield


@contextmanager
def _mutex(f: Function) -> Iterator[None]:
    f.call("pthread_mutex_lock", INT32, _pool(f).at("mutex"))
    yield
    f.call("pthread_mutex_unlock", INT32, _pool(f).at("mutex"))


def _define_work(module: Module) -> None:
    with defining(module, "drain", None, INDEX, INDEX, INDEX) as (f, region, owner, me):
        share, finished = _share(owner), Local(f.const(0, INDEX))
        with f.forever() as go_on_if:
            claims = atomic_load(share.at("claims"))
            front, end = claims & _BATCH_MASK, (claims >> _END_SHIFT) & _BATCH_MASK
            go_on_if((claims >> _REGION_SHIFT).eq(region) & (front < end))
            claimed = f.select(owner.eq(me), claims + 1, claims - (1 << _END_SHIFT))
            with f.when(native.compare_and_swap(share.at("claims"), claims, claimed)):
                task, data, size = share.task, share.data, share.batch_size
                first = f.select(owner.eq(me), front, end - 1) * size
                with f.range(first, f.intrinsic("smin", first + size, share.count)) as index:
                    f.call(task, None, data, index, me)
                finished.set(finished.get() + 1)
        with f.when(finished.get() > 0):
            atomic_update("add", _pool(f).at("done"), finished.get())
        f.ret()


def _define_worker(module: Module) -> None:
    with defining(module, "sleep", None, INDEX, INDEX) as (f, me, seen):
        share, pool = _share(me), _pool(f)
        with _mutex(f), f.forever() as go_on_if:
            atomic_update("xchg", share.at("asleep"), 1)
            go_on_if(_region_of(share).eq(seen))
            f.call("pthread_cond_wait", INT32, pool.at("condition"), pool.at("mutex"))
        atomic_store(share.at("asleep"), 0)
        f.ret()

    with defining(module, "worker", POINTER, POINTER) as (f, argument):
        me, region = native.as_int(argument), Local(f.const(0, INDEX))
        with f.forever():
            spins, bedtime = Local(f.const(0, INDEX)), Local(f.const(0, INDEX))
            with f.forever() as go_on_if:
                go_on_if(_region_of(_share(me)).eq(region.get()))
                with _relax(f, spins):
                    now = native.nanoseconds(f, native.PRECISE_CLOCK)
                    with f.when(bedtime.get().eq(0)):
                        bedtime.set(now + _HOT_NANOSECONDS)
                    with f.when(now > bedtime.get()):
                        f.call("sleep", None, me, region.get())
            region.set(_region_of(_share(me)))
            threads = atomic_load(_share(me).at("threads"))
            with f.range(0, f.intrinsic("smin", threads, _VICTIMS + 1)) as step:
                f.call("drain", None, region.get(), (me + step) % threads, me)
        f.ret(null(f))


def _define_start(module: Module) -> None:
    """A worker that cannot be started costs only speed, since the others steal its share."""
    with defining(module, "start", None, INDEX) as (f, number):
        attributes, thread = f.alloca("[32 x i64]"), _share(number).at("thread")
        f.call("pthread_attr_init", INT32, attributes)
        f.call("pthread_attr_setstacksize", INT32, attributes, _STACK_BYTES)
        argument = native.as_pointer(number)
        error = f.call("pthread_create", INT32, thread, attributes, f.symbol("worker"), argument)
        with f.when(error.ne(0)):
            _share(number).thread = 0
        f.call("pthread_attr_destroy", INT32, attributes)
        f.ret()


def _define_place(module: Module) -> None:
    """Deal the caller's CPUs into one group for each thread, and keep each worker in its own.

    Left alone, Linux may wake a worker on its caller's CPU and leave it there beside idle ones.
    The caller is never pinned: the worker of the group that it is in takes group 0 instead.
    """
    with defining(module, "place", None, INDEX) as (f, cpu):
        pool, allowed, mask = _pool(f), f.alloca(_CPU_SET), f.alloca(_CPU_SET)
        pool.caller_cpu = cpu + 1
        with f.when(f.call("sched_getaffinity", INT32, int32(f, 0), _CPU_BYTES, allowed).ne(0)):
            f.leave()
        count, below_caller = Local(f.const(0, INDEX)), Local(f.const(0, INDEX))
        with _each_cpu(f, allowed, count) as other:
            below_caller.set(below_caller.get() + (other < cpu).to(INDEX))
        groups = f.intrinsic("smin", pool.started + 1, count.get())
        with f.range(1, pool.started + 1) as worker:
            share, own = _share(worker), worker % groups
            group = f.select(own.eq(below_caller.get() % groups), 0, own)
            placement = (count.get() * MAX_THREADS + groups) * MAX_THREADS + group
            with f.when(share.placement.ne(placement) & share.thread.ne(0)):
                share.placement, rank = placement, Local(f.const(0, INDEX))
                f.call("memset", POINTER, mask, int32(f, 0), _CPU_BYTES)
                with _each_cpu(f, allowed, rank) as other:
                    bit = (rank.get() % groups).eq(group).to(INDEX) << (other & 63)
                    native.set_item(mask, other >> 6, native.item(mask, other >> 6) | bit)
                f.call("pthread_setaffinity_np", INT32, share.thread, _CPU_BYTES, mask)
        f.ret()


@contextmanager
def _each_cpu(f: Function, cpus: Value, rank: Local) -> Iterator[Value]:
    with f.range(0, _CPU_BYTES * 8) as cpu:
        with f.when(((native.item(cpus, cpu >> 6) >> (cpu & 63)) & 1).ne(0)):
            yield cpu
            rank.set(rank.get() + 1)


def _thread_limit(f: Function) -> Value:
    state = native.shared_state(f)
    limit = Local(f.intrinsic("smin", state.workers, state.wanted_threads))
    with f.when(state.blas_threads.ne(0)):  # threadpoolctl sets its limits on the BLAS
        blas = f.call(state.blas_threads, INT32).to(INDEX)
        with f.when(blas < state.usual_blas_threads):
            limit.set(f.intrinsic("smin", limit.get(), blas))
    return limit.get()


def _define_parallel(module: Module) -> None:
    parameters = POINTER, POINTER, INDEX
    with defining(module, "irjit_parallel", None, *parameters) as (f, task, data, count):
        pool, threads = _pool(f), f.intrinsic("smin", _thread_limit(f), count)
        with f.when(threads > 1), f.when(atomic_update("xchg", pool.at("busy"), 1).eq(0)):
            size = (count - 1) / (threads * _BATCHES_PER_THREAD) + 1
            batches = (count - 1) / size + 1
            region = pool.region = pool.region % (2**31 - 1) + 1
            atomic_store(pool.at("done"), 0)
            with f.range(0, threads) as thread:
                share = _share(thread)
                share.task, share.data, share.count, share.batch_size = task, data, count, size
                atomic_store(share.at("threads"), threads)
                front, end = (batches * k / threads for k in (thread, thread + 1))
                claims = (region << _REGION_SHIFT) | (end << _END_SHIFT) | front
                atomic_store(share.at("claims"), claims)
            _wake(f, threads)
            with f.range(0, threads) as owner:
                f.call("drain", None, region, owner, 0)
            spins = Local(f.const(0, INDEX))
            with f.forever() as go_on_if:
                go_on_if(atomic_load(pool.at("done")) < batches)
                with _relax(f, spins):
                    pass
            atomic_store(pool.at("busy"), 0)
            f.leave()
        with f.range(0, count) as index:  # alone, or beside another call that has the pool
            f.call(task, None, data, index, 0)
        f.ret()


def _wake(f: Function, threads: Value) -> None:
    pool, any_asleep = _pool(f), Local(f.const(False, BOOL))
    with f.range(pool.started + 1, threads) as thread:
        f.call("start", None, thread)
        pool.started, pool.caller_cpu = thread, 0
    if _CAN_PLACE:
        cpu = f.call("sched_getcpu", INT32).to(INDEX)
        with f.when((cpu + 1).ne(pool.caller_cpu), likely=False):
            f.call("place", None, cpu)
    f.line("fence seq_cst")  # a worker either sees its share or is seen to be asleep
    with f.range(1, threads) as thread:
        asleep = _share(thread).at("asleep")
        with f.when(atomic_load(asleep).ne(0), likely=False):
            atomic_update("xchg", asleep, 0)
            any_asleep.set(True)
    with f.when(any_asleep.get(), likely=False):
        with _mutex(f):
            pass  # whoever said that it would sleep now does
        f.call("pthread_cond_broadcast", INT32, pool.at("condition"))
