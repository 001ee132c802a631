"""Boolean masks. `x[mask]` is gathered, but remembers the whole array that it came from.

Elementwise results keep that memory, so a reduction becomes a masked one and `y[mask] = ...` a
select. The gather is then dead code.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from irjit.frontend.constants import known_value
from irjit.frontend.numpy.convert import flat
from irjit.frontend.tracer import Tracer, from_node
from irjit.ir import build, ops
from irjit.ir import elementwise as ew
from irjit.ir.graph import Graph, Node, current_graph
from irjit.ir.sizes import Size
from irjit.ir.types import INDEX, ArrayType

_RECENT = 16  # masks that each graph remembers
_DEPTH = 5  # how far back two masks are compared


@dataclass(frozen=True, eq=False)
class Selection:
    mask: Node
    positions: Node  # of the true elements, in the flattened mask

    def gather(self, whole: Node) -> Node:
        rows = (self.mask.type.size, *whole.shape[self.mask.ndim :])
        return ops.GATHER(build.reshape(whole, rows), self.positions)

    def spread(self, shape: tuple[Size, ...]) -> Node:
        """The mask, repeated along the trailing axes of `shape`."""
        return build.expand(self.mask, shape, range(self.mask.ndim, len(shape)))


@dataclass(frozen=True, eq=False)
class Selected:
    """`value` is `whole[selection.mask]`."""

    selection: Selection
    whole: Node
    value: Node


def selection_of(mask: Node) -> Selection:
    """Equal masks share a selection, so that what they select has one size."""
    graph: Graph | None = current_graph()
    while graph is not None:
        for known in _recent(graph):
            if _same_value(known.mask, mask, _DEPTH):
                return known
        graph = graph.parent
    selection = Selection(mask, _true_positions(mask))
    recent = _recent(current_graph())
    recent[:] = [selection, *recent[: _RECENT - 1]]
    return selection


def _true_positions(mask: Node) -> Node:
    known = known_value(mask)
    if known is not None:
        return build.const(np.flatnonzero(known), INDEX)
    marks = build.cast(flat(mask), INDEX)
    count = ops.ASSUME(build.reduce(marks, [0], ew.ADD), bounds=(0, mask.type.size)).dim
    # Every element is written, with no branch to mispredict. The last in each slot is a true one.
    slots = ops.CUMULATIVE(marks, axis=0, combine=ew.ADD) - marks
    blank = ops.EMPTY(type=ArrayType(INDEX, (count,)))
    return ops.SCATTER(blank, build.iota(marks.shape, 0), slots, combine=None)


def _same_value(a: Node, b: Node, depth: int) -> bool:
    if a is b:
        return True
    if not depth or a.op is not b.op or a.type != b.type:
        return False
    if a.op is ops.CONST:
        return (
            ops.is_fill(a) and a.attrs["value"].tobytes() == np.asarray(b.attrs["value"]).tobytes()
        )
    is_plain = isinstance(a.op, ew.Elementwise) or a.op in (ops.VIEW, ops.RESHAPE, ops.SIZE)
    pairs = zip(a.operands, b.operands)
    return is_plain and a.attrs == b.attrs and all(_same_value(x, y, depth - 1) for x, y in pairs)


def select(whole: Node, selection: Selection) -> Tracer:
    return remember(from_node(selection.gather(whole)), selection, whole)


def remember(x: Tracer, selection: Selection, whole: Node) -> Tracer:
    """Note that `x`, which is all of its cell, now equals `whole[selection.mask]`."""
    if x.window.whole_axes == tuple(range(x.ndim)):
        x.cell.selected = Selected(selection, whole, x.cell.node)
    return x


def selected(x: Any) -> Selected | None:
    """What `x` was selected from, unless it has been written to since."""
    if not isinstance(x, Tracer) or (found := x.cell.selected) is None:
        return None
    is_whole = x.window.whole_axes == tuple(range(x.ndim))
    return found if is_whole and x.cell.value is found.value else None


def _recent(graph: Graph) -> list[Selection]:
    # Kept on the graph itself: a table outside it would keep it alive through these nodes.
    return vars(graph).setdefault("recent_selections", [])
