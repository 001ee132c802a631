"""Turns a branch between a few scalar operations into a select, which is never mispredicted."""

from __future__ import annotations

from irjit.ir import build, elementwise as ew, ops
from irjit.ir.copier import Copier
from irjit.ir.graph import Graph, Node
from irjit.passes.hoisting import is_safe_early

_MOST_CYCLES = 24  # of both sides together


def as_select(predicate: Node, then: Graph, otherwise: Graph) -> list[Node] | None:
    """The branch's results, added to the open graph without it; None if it should stay."""
    nodes = then.nodes + otherwise.nodes
    pairs = list(zip(then.results, otherwise.results))
    if (
        not all(map(_is_light, nodes))
        or sum(getattr(x.op, "cost", 0) for x in nodes) > _MOST_CYCLES
    ):
        return None
    if not all(a is b or not a.ndim or _one_write(a, b, then, otherwise) for a, b in pairs):
        return None
    copier = Copier()
    for node in nodes:
        if not node.ndim:
            copier.copy(node)

    def merged(a: Node, b: Node) -> Node:
        if a is b or not a.ndim:
            return ew.SELECT(predicate, copier[a], copier[b]) if a is not b else a
        write = a if a.graph is then else b
        base, map = write.operands[0], copier.sizes(write.attrs["map"])
        sides = (copier[x.operands[1]] if x is not base else build.view(base, map) for x in (a, b))
        return build.update(base, map, ew.SELECT(predicate, *sides))

    return [merged(a, b) for a, b in pairs]


def _is_light(node: Node) -> bool:
    if isinstance(node.type, tuple) or not is_safe_early(node):
        return False
    if node.op is ops.UPDATE:
        is_first_write = node.operands[0].graph is not node.graph
        return is_first_write and node in node.graph.results and not node.operands[1].ndim
    is_simple = isinstance(node.op, ew.Elementwise) or node.op in (ops.VIEW, ops.CONST, ops.SIZE)
    is_scalar = not node.ndim and not any(x.ndim and x.graph is node.graph for x in node.operands)
    return is_simple and is_scalar and not node.op.may_diverge


def _one_write(a: Node, b: Node, then: Graph, otherwise: Graph) -> bool:
    """Whether the sides are one outer array, but for one element that either may write."""
    writes = [x for x in (a, b) if x.graph in (then, otherwise)]
    bases = {x.operands[0] if x in writes else x for x in (a, b)}
    places = {(x.attrs["map"], x.attrs["combine"]) for x in writes}
    return len(bases) == len(places) == 1 and writes[0].attrs["combine"] is None
