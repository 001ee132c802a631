"""Which storages each step of a program reads and writes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from irjit.codegen.loops import (
    Allocate,
    Array,
    Branch,
    CallExtern,
    Check,
    Kernel,
    Loop,
    Nest,
    Program,
    Step,
    Storage,
    Swap,
    blocks_of,
    walk,
)
from irjit.ir.graph import Node, size_nodes

Usage = tuple[set[Storage], set[Storage]]  # read, written


def own_usage(step: Step, scalars: Mapping[Node, Array]) -> Usage:
    """Leaves out the steps inside it. A size is a read of its `scalars`, if those are given."""
    if own := getattr(step, "uses", None):  # a target's own kind of step
        return set(own.reads), set(own.writes)
    arrays: tuple[Array | None, ...] = ()
    reads: set[Storage] = set()
    writes: set[Storage] = set()
    sizes: Any = ()
    if isinstance(step, Nest | Kernel):
        nests = step.nests if isinstance(step, Kernel) else [step]
        reads = reads.union(*(nest.reads for nest in nests))
        writes = writes.union(*(nest.written for nest in nests))
        sizes = tuple(node.dim for nest in nests for node in nest.scalars) if scalars else ()
    elif isinstance(step, Allocate):
        writes, sizes = {step.array.storage}, (step.array.shape, step.keep)
    elif isinstance(step, Swap):
        writes = {step.first, step.second}
    elif isinstance(step, Loop):
        arrays, writes, sizes = (step.keep_going,), {step.index.storage}, step.count
        reads = {storage for storage in step.carried if storage.size != 1}
    elif isinstance(step, Branch):
        arrays = (step.predicate,)
    elif isinstance(step, Check):
        arrays = (step.ok, *step.values)
    elif isinstance(step, CallExtern):
        arrays, writes = step.inputs, {array.storage for array in step.outputs}
        shapes = (array.shape for array in (*step.inputs, *step.outputs))
        sizes = (*shapes, *(node.dim for node in step.node.sizes))
    arrays += tuple(scalars.get(node) for node in size_nodes(sizes))
    return reads | {array.storage for array in arrays if array}, writes


def usage(step: Step, scalars: Mapping[Node, Array]) -> Usage:
    reads, writes = zip(*(own_usage(inner, scalars) for inner in walk([step])))
    return set().union(*reads), set().union(*writes)


def is_effect(step: Step) -> bool:
    """Whether the caller can tell that it ran: it may raise, or it writes to an argument."""
    for inner in walk([step]):
        if isinstance(inner, Check) or (isinstance(inner, CallExtern) and inner.node.effect):
            return True
        if any(storage.kind == "argument" for storage in own_usage(inner, {})[1]):
            return True
    return False


def lifetimes(program: Program) -> dict[Storage, tuple[int, int]]:
    """The first and last step at which each storage holds anything, counting steps in order."""
    spans: dict[Storage, tuple[int, int]] = {}
    clock = 0

    def scan(steps: list[Step]) -> set[Storage]:
        nonlocal clock
        seen: set[Storage] = set()
        for step in steps:
            start = clock = clock + 1
            used = set().union(*own_usage(step, program.scalars))
            spans.update((s, (start, start)) for s in used if s not in spans)
            inside = set().union(*map(scan, blocks_of(step)))
            # What a loop takes from before it must last through every trip.
            lasting = (
                {s for s in inside if spans[s][0] <= start} if isinstance(step, Loop) else set()
            )
            spans.update((s, (spans[s][0], clock)) for s in used | lasting)
            seen |= used | inside
        return seen

    scan(program.steps)
    return spans


def drop_unused_allocations(program: Program) -> Program:
    """Fusion leaves them behind, for values that no longer go through memory."""
    steps = list(walk(program.steps))
    users = (own_usage(step, {}) for step in steps if not isinstance(step, Allocate))
    used = {array.storage for array in program.results}.union(*(r | w for r, w in users))
    for block in (program.steps, *(block for step in steps for block in blocks_of(step))):
        block[:] = [s for s in block if not isinstance(s, Allocate) or s.array.storage in used]
    return program
