"""Copies an operand that a nest reads many times into the order in which it reads it."""

from __future__ import annotations

import math

from irjit.codegen.expressions import Expressions
from irjit.codegen.llvm.plans import Plan, Planner, estimate, step_along
from irjit.codegen.loops import Array, Axis, Expr, Load, Nest, Storage, Write
from irjit.ir import sizes

_PANEL_BYTES = 1 << 14  # An operand spread over more than this is read from packed panels.
_PANEL_REUSE = 24


def packable(nest: Nest, written: set[Storage]) -> list[Load]:
    """The loads that could be copied before the kernel starts, without growing."""

    def is_plain(load: Load) -> bool:
        points = math.prod(estimate(axis.extent) for axis in load.axes)
        has_room = points <= math.prod(map(estimate, load.array.shape))
        return has_room and not load.inputs and load.array.storage not in written

    return list(filter(is_plain, nest.loads))


def pack_operands(plan: Plan, planner: Planner, exprs: Expressions) -> list[Nest]:
    """Point the plan's nest at packed copies, and return the nests that make them."""
    vector, packed, makers = plan.vector, dict[Load, Expr](), []
    for load in planner.can_pack:
        if vector and (planner.packs(load, vector) or _needs_panels(load, plan, planner)):
            in_panels = plan.jam is not None and not planner.is_tiled(vector)
            maker, packed[load] = _packed(load, plan, vector, in_panels, exprs)
            makers.append(maker)
    if packed:
        plan.nest = exprs.rewrite(plan.nest, replace=packed.get)
    return makers


def _needs_panels(load: Load, plan: Plan, planner: Planner) -> bool:
    vector = plan.vector
    if not plan.jam or vector not in load.axes or plan.merged[vector] or planner.is_tiled(vector):
        return False
    steps = ((step_along(load.offset, a), a) for a in planner.folded if a in load.axes)
    reach = sum(abs(estimate(step or 0)) * estimate(axis.extent) for step, axis in steps)
    is_spread = reach * load.dtype.itemsize > _PANEL_BYTES
    return (
        is_spread
        and estimate(vector.extent) != plan.lanes
        and planner.reuse(load, vector) >= _PANEL_REUSE
    )


def _packed(
    load: Load, plan: Plan, vector: Axis, in_panels: bool, exprs: Expressions
) -> tuple[Nest, Expr]:
    nest = plan.nest
    others = [axis for axis in nest.axes if axis in load.axes and axis is not vector]
    outer = [axis for axis in others if axis not in nest.folded]
    inner = [axis for axis in others if axis in nest.folded]
    shape = [axis.extent for axis in (*outer, *inner, vector)]
    index: list[sizes.Size] = [axis.dim for axis in (*outer, *inner, vector)]
    if in_panels:
        shape[-1], index[-1] = plan.lanes, vector.dim % plan.lanes
        shape.insert(len(outer), sizes.ceil_divide(vector.extent, plan.lanes))
        index.insert(len(outer), vector.dim // plan.lanes)
    array = Array.temporary(load.dtype, tuple(shape))
    write = Write(array, tuple(index), load)
    maker = Nest((*outer, *inner, vector), (write,), sources=nest.sources)
    return maker, exprs.load(array, tuple(index))
