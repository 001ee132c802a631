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


def pack_operands(plan: Plan, planner: Planner, exprs: Expressions) -> list[tuple[Nest, int]]:
    """Point the plan's nest at packed copies. Return their makers, each with its widest vector."""
    packed, makers = dict[Load, Expr](), []
    for load in planner.can_pack:
        if layout := _layout(load, plan, planner):
            maker, packed[load] = _packed(load, plan.nest, *layout, exprs)
            makers.append((maker, layout[1] or plan.lanes))
    if packed:
        plan.nest = exprs.rewrite(plan.nest, replace=packed.get)
    return makers


def _layout(load: Load, plan: Plan, planner: Planner) -> tuple[Axis, int | None] | None:
    """The axis to make contiguous and the width of its panels, if a copy would pay."""
    vector, jam = plan.vector, plan.jam
    if vector is None:
        return None
    if planner.packs(load, vector):
        return vector, plan.lanes if jam and not planner.is_tiled(vector) else None
    if not jam or not _is_spread(load, planner) or planner.reuse(load, vector) < _PANEL_REUSE:
        return None
    if vector in load.axes:
        is_cut = plan.merged[vector] or planner.is_tiled(vector)
        return None if is_cut or vector.extent == plan.lanes else (vector, plan.lanes)
    is_transposed = step_along(load.offset, jam) == 1 and not plan.merged[jam]
    return (jam, plan.native) if is_transposed and estimate(jam.extent) > 4 * plan.native else None


def _is_spread(load: Load, planner: Planner) -> bool:
    steps = ((step_along(load.offset, a), a) for a in planner.folded if a in load.axes)
    reach = sum(abs(estimate(step)) * estimate(a.extent) for step, a in steps if step is not None)
    return reach * load.dtype.itemsize > _PANEL_BYTES


def _packed(
    load: Load, nest: Nest, along: Axis, width: int | None, exprs: Expressions
) -> tuple[Nest, Expr]:
    """A copy that is contiguous `along` an axis: whole, or in panels of `width` of its steps."""
    others = [axis for axis in nest.axes if axis in load.axes and axis is not along]
    outer = [axis for axis in others if axis not in nest.folded]
    axes = (*outer, *(axis for axis in others if axis in nest.folded), along)
    shape = [axis.extent for axis in axes]
    index: list[sizes.Size] = [axis.dim for axis in axes]
    if width:
        shape[-1], index[-1] = width, along.dim % width
        shape.insert(len(outer), sizes.ceil_divide(along.extent, width))
        index.insert(len(outer), along.dim // width)
    array = Array.temporary(load.dtype, tuple(shape))
    maker = Nest(axes, (Write(array, tuple(index), load),), sources=nest.sources)
    return maker, exprs.load(array, tuple(index))
