"""Constant folding, with each op's NumPy reference."""

from __future__ import annotations

import numpy as np

from irjit.ir import build, ops, sizes
from irjit.ir.elementwise import Elementwise
from irjit.ir.graph import Node

# A larger array is quicker to compute inside the kernel that uses it than to load.
_LARGEST_MADE = 64


def fold_constants(node: Node) -> Node | None:
    reference = node.op.reference
    if not node.operands or reference is None or node.effect:
        return None
    if any(x.op is not ops.CONST for x in node.operands):
        return None
    values = [x.attrs["value"] for x in node.operands]
    with np.errstate(all="ignore"):
        if isinstance(node.op, Elementwise) and all(map(ops.is_fill, node.operands)):
            value = node.op.fold(values, node.dtype)
            return None if value is None else build.full(value, node.shape, node.dtype)
        if set(node.inputs) != set(node.operands) or not _is_worth_storing(node):
            return None
        arrays = [np.broadcast_to(value, x.type.shape) for value, x in zip(values, node.operands)]
        try:
            result = np.asarray(reference(*arrays, **node.attrs), node.dtype)
        except (IndexError, ValueError):  # It stands behind a check that will fail.
            return None
    first = result.reshape(-1)[:1]
    if result.size and result.tobytes() == first.tobytes() * result.size:
        return build.full(first[0], node.shape, node.dtype)
    return build.const(result)


def _is_worth_storing(node: Node) -> bool:
    if not all(sizes.is_static(x.shape) for x in (node, *node.operands)):
        return False
    limit = max(_LARGEST_MADE, *(x.attrs["value"].size for x in node.operands))
    if node.op in (ops.UPDATE, ops.SCATTER):  # Folding each of many writes would copy each time.
        limit = _LARGEST_MADE
    if node.op is ops.VIEW and node.attrs["map"].repeated_axes:
        return False
    return all(x.type.size <= limit for x in (node, *node.operands))
