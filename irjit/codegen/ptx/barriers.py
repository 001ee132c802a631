"""Puts a barrier wherever a step of a launch touches memory that an earlier one may still use."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

from irjit.codegen import loops
from irjit.codegen.loops import Array, Storage
from irjit.codegen.ptx.products import Product
from irjit.codegen.ptx.residence import Residence, Uses, joined
from irjit.codegen.ptx.stages import Rows, Spread

NOTHING = Uses(frozenset(), frozenset())


@dataclass(eq=False)
class Barrier:
    pass


@dataclass(eq=False)
class Unswap:
    """Give two storages their own memory back, and say whether they had each other's."""

    first: Storage
    second: Storage
    were_swapped: Array


def uses_of(step: Any, where: Residence) -> Uses:
    """What any step of a launch reads and writes, apart from the steps inside a loop or branch."""
    match step:
        case Spread():
            carries = frozenset(total.array.storage for total in step.carries.values())
            return joined([where.own_uses(step.nest), Uses(carries, frozenset())])
        case Product():
            return where.own_uses(step.nest)
        case Rows():
            return joined(uses_of(spread, where) for spread in step.steps)
        case Unswap():
            return Uses(frozenset(), frozenset([step.were_swapped.storage]))
        case Barrier():
            return NOTHING
    return where.own_uses(step)


def with_barriers(steps: Sequence[Any], where: Residence) -> list[Any]:
    return _Placer(where, where.scalars).place(steps, NOTHING)[0]


@dataclass(frozen=True)
class _Placer:
    where: Residence
    registers: Set[Storage]

    def place(self, steps: Sequence[Any], since: Uses) -> tuple[list[Any], Uses]:
        """`since` is the memory used since the last barrier: before the steps, and after them."""
        placed: list[Any] = []
        for step in steps:
            if isinstance(step, loops.Swap | Unswap):
                pair = frozenset((step.first, step.second))
                since = Uses(*(part | pair if part & pair else part for part in since))
                placed.append(step)
                continue
            placer = self
            if isinstance(step, Rows):
                scalars = {storage for storage, size in step.scratch.items() if size == 1}
                placer = _Placer(self.where, self.registers | scalars)
                step = replace(step, steps=placer.place(step.spreads, NOTHING)[0])
            own = Uses(*(part - placer.registers for part in uses_of(step, self.where)))
            if not (own.all.isdisjoint(since.writes) and own.writes.isdisjoint(since.reads)):
                placed.append(Barrier())
                since = NOTHING
            since = joined([since, own])
            if isinstance(step, loops.Loop):
                step, since = self._loop(step, since, own)
            elif isinstance(step, loops.Branch):
                sides = [self.place(block, since) for block in loops.blocks_of(step)]
                step = replace(step, then=sides[0][0], otherwise=sides[1][0])
                since = joined(after for _, after in sides)
            placed.append(step)
        return placed, since

    def _loop(self, loop: loops.Loop, since: Uses, head: Uses) -> tuple[loops.Loop, Uses]:
        while True:
            body, after = self.place(loop.body, since)
            if not head.reads.isdisjoint(after.writes):
                body, after = [*body, Barrier()], head
            if after.reads <= since.reads and after.writes <= since.writes:
                return replace(loop, body=body), since
            since = joined([since, after])
