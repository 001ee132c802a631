"""Proves that a matrix is triangular, from the way in which it was made."""

from __future__ import annotations

from irjit.ir import elementwise as ew, linalg, ops, sizes
from irjit.ir.graph import Node
from irjit.ir.sizes import Shape, Size
from irjit.ir.types import INDEX

_DEPTH = 12  # how far back to look


def known_triangle(a: Node) -> bool | None:
    """True if `a` is lower triangular, False if it is upper triangular, None if unknown."""
    *batch, near, gap = (sizes.Variable("i", (0, sizes.MAX_SIZE)).dim for _ in a.shape)
    for lower, place in ((True, (near, near + 1 + gap)), (False, (near + 1 + gap, near))):
        if _is_zero(a, (*batch, *place), _DEPTH):
            return lower
    return None


def _is_zero(x: Node, index: Shape, depth: int) -> bool:
    def operand_is_zero(k: int, at: Shape = index) -> bool:
        return depth > 0 and _is_zero(x.operands[k], at, depth - 1)

    if x.op is ops.VIEW:
        return operand_is_zero(0, x.attrs["map"](index))
    if x.op is ew.CAST and x.operands[0].dtype.kind == "b":
        return _decided(x.operands[0], index) is False
    if x.op in (ew.COPY, ew.CAST, ew.NEG):
        return operand_is_zero(0)
    if x.op in (ew.ADD, ew.SUB):
        return operand_is_zero(0) and operand_is_zero(1)
    if x.op is ew.SELECT:
        chosen = _decided(x.operands[0], index)
        return chosen is not None and operand_is_zero(1 if chosen else 2)
    if x.ndim >= 2 and x.op is ops.UPDATE:
        map = x.attrs["map"]
        on_diagonal = all(along[-1] == along[-2] for along in (map.offsets, *map.steps))
        return on_diagonal and sizes.known_different(*index[-2:]) and operand_is_zero(0)
    if x.ndim >= 2 and x.op is ops.RESULT:
        lower = linalg.TRIANGULAR_RESULTS.get((x.operands[0].op, x.attrs["index"]))
        return lower is not None and sizes.known_lt(*index[-2:][:: 1 if lower else -1])
    return ops.is_fill(x) and x.attrs["value"] == 0


def _behind_views(x: Node, index: Shape) -> tuple[Node, Shape]:
    while x.op in (ops.VIEW, ew.COPY):
        x, index = x.operands[0], x.attrs["map"](index) if x.op is ops.VIEW else index
    return x, index


def _decided(mask: Node, index: Shape) -> bool | None:
    """An element of a mask that compares positions, if their bounds settle it."""
    mask, index = _behind_views(mask, index)
    if mask.op not in (ew.LE, ew.LT, ew.EQ) or mask.operands[0].dtype != INDEX:
        return None
    a, b = (_position(x, index) for x in mask.operands)
    if a is None or b is None:
        return None
    if mask.op is ew.EQ:
        return False if sizes.known_different(a, b) else None
    a = a + int(mask.op is ew.LT)
    return True if sizes.known_le(a, b) else False if sizes.known_lt(b, a) else None


def _position(x: Node, index: Shape, subtracts: bool = True) -> Size | None:
    x, index = _behind_views(x, index)
    if x.op is ew.SUB and subtracts:
        a, b = (_position(part, index, subtracts=False) for part in x.operands)
        return None if a is None or b is None else a - b
    if x.op is ops.IOTA:
        return index[0]
    is_small = ops.is_fill(x) and abs(int(x.attrs["value"])) < sizes.MAX_SIZE
    return int(x.attrs["value"]) if is_small else None
