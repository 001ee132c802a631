"""Moves what does not change from trip to trip out of its loop."""

from __future__ import annotations

from irjit.ir import ops, sizes
from irjit.ir.graph import Node


def hoist_invariants(node: Node) -> Node | None:
    body = node.graph
    is_loop_body = body.parent is not None and bool(body.params)
    if not is_loop_body or any(x.graph is body for x in node.inputs) or not is_safe_early(node):
        return None
    assert body.parent is not None
    with body.parent:
        return node.op(*node.operands, **node.attrs)


def is_safe_early(node: Node) -> bool:
    """Whether it may run ahead of the loop's checks, and when the loop makes no trip."""
    if node.effect or node.op.may_diverge or node.bodies or node.op is ops.ASSUME:
        return False
    if not all(sizes.known_le(0, size) for size in node.shape):
        return False
    if node.op in (ops.VIEW, ops.UPDATE):
        return node.attrs["map"].fits(node.operands[0].shape)
    if node.op is ops.RESHAPE:
        return node.type.size == node.operands[0].type.size
    if node.op is ops.GATHER:
        return all(sizes.known_lt(0, size) for size in node.operands[0].shape)
    return True
