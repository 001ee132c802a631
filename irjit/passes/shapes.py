"""Shape inference: sizes that have become constant, and comparisons that their bounds settle.

Types follow by themselves, since each copied node is typed afresh from its new operands.
"""

from __future__ import annotations

from irjit.ir import build, elementwise as ew, ops, sizes
from irjit.ir.graph import Node
from irjit.ir.types import BOOL, INDEX, ArrayType
from irjit.passes.rewriting import Rules

infer_shapes = Rules()


@infer_shapes.on(ops.SIZE)
def plain_size(node: Node) -> Node | None:
    size = node.attrs["size"]
    is_plain = isinstance(size, int) or isinstance(size.as_variable, Node)
    return build.size_value(size) if is_plain else None


@infer_shapes.on(ops.ASSUME)
def proved_assumption(node: Node) -> Node | None:
    (value,), (low, high) = node.operands, node.attrs["bounds"]
    size = ops.as_size(value)
    above = low is None or sizes.known_le(low, size)
    return value if above and (high is None or sizes.known_le(size, high)) else None


def _range_of(node: Node) -> sizes.Size | None:
    """A size that takes every value of an int64 node, if its values are known that well."""
    if node.type == ArrayType(INDEX):
        return ops.as_size(node)
    if node.dtype != INDEX:
        return None
    if node.op is ops.VIEW:
        return _range_of(node.operands[0])
    if node.op is ops.IOTA:
        return sizes.Variable("i", (0, node.shape[0] - 1)).dim
    return int(node.attrs["value"]) if ops.is_fill(node) else None


@infer_shapes.on(ew.LT, ew.LE, ew.EQ, ew.NE)
def proved_comparison(node: Node) -> Node | None:
    """This is what removes a bounds check."""
    a, b = map(_range_of, node.operands)
    if a is None or b is None:
        return None
    if node.op is ew.LT:
        holds, fails = sizes.known_lt(a, b), sizes.known_le(b, a)
    elif node.op is ew.LE:
        holds, fails = sizes.known_le(a, b), sizes.known_lt(b, a)
    else:
        holds, fails = (a == b, sizes.known_different(a, b))[:: 1 if node.op is ew.EQ else -1]
    return build.full(holds, node.shape, BOOL) if holds or fails else None


@infer_shapes.on(ops.REDUCE)
def extreme_of_a_range(node: Node) -> Node | None:
    """The ends of `arange(n)`, which the check of such an index asks for."""
    (x,), combine = node.operands, node.attrs["combine"]
    if x.op is not ops.IOTA or combine not in (ew.MAXIMUM, ew.MINIMUM):
        return None
    if not sizes.known_lt(0, x.shape[0]):
        return None
    return build.size_value(x.shape[0] - 1 if combine is ew.MAXIMUM else 0)
