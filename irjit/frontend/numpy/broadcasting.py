"""Broadcasting, also where only the run tells whether a size is 1."""

from __future__ import annotations

from irjit.frontend.errors import all_of, any_of, as_condition, check, equal
from irjit.ir import build, elementwise as ew, ops, sizes
from irjit.ir.graph import Node
from irjit.ir.index_map import IndexMap
from irjit.ir.sizes import Dim, Shape, Size

_OPERANDS = "operands could not be broadcast together with shapes"
_ASSIGNMENT = "could not broadcast input array from shape {} into shape {}"


def shape_text(shape: Shape) -> str:
    """A format string with a place for each size, as NumPy prints shapes in errors."""
    return f"({','.join(['{}'] * len(shape))}{',' if len(shape) == 1 else ''})"


def common_shape(
    *shapes: Shape, error: type[Exception] = ValueError, message: str = _OPERANDS
) -> Shape:
    distinct = [shape for shape in dict.fromkeys(shapes) if shape]
    if len(distinct) < 2:
        return distinct[0] if distinct else ()
    rank = max(map(len, distinct))
    result, conditions = [], []
    for column in zip(*((1,) * (rank - len(shape)) + shape for shape in distinct)):
        candidates = [n for n in dict.fromkeys(column) if n != 1] or [1]
        size = _common_size(candidates)
        conditions += [_stretches(n, size) for n in candidates]
        result.append(size)
    text = f"{message} {' '.join(map(shape_text, shapes))} "
    check(all_of(*conditions), error, text, *(n for shape in shapes for n in shape))
    return tuple(result)


def _common_size(candidates: list[Size]) -> Size:
    settled = [n for n in candidates if sizes.known_different(n, 1)]
    if settled or len(candidates) == 1:
        return min(settled or candidates, key=lambda n: isinstance(n, Dim))
    size = build.size_value(candidates[0])
    for other in candidates[1:]:
        size = ew.SELECT(ew.EQ(size, 1), build.size_value(other), size)
    return ops.ASSUME(size, bounds=sizes.SIZE_BOUNDS).dim


def _stretches(n: Size, target: Size) -> Node | bool:
    return n == 1 or n == target or any_of(equal(n, target), equal(n, 1))


def stretching_map(shape: Shape, target: Shape) -> IndexMap:
    """The view that broadcasts `shape` to `target`, once a check has shown that it can."""
    map = IndexMap.broadcast(shape, target)
    extra = len(target) - len(shape)
    for axis, n in enumerate(shape, extra):
        if isinstance(n, Dim) and n != target[axis]:
            map = map.slice(axis, 0, target[axis], sizes.minimum(n, 2) - 1)
    return map


def stretched(x: Node, target: Shape) -> Node:
    return x if x.shape == target else build.view(x, stretching_map(x.shape, target))


def check_stretches(shape: Shape, target: Shape, message: str = _ASSIGNMENT) -> None:
    """`message` has a place for each of the two shapes."""
    if shape != target and shape:
        ok = len(shape) <= len(target) and all_of(*map(_stretches, shape[::-1], target[::-1]))
        text = message.format(shape_text(shape), shape_text(target))
        check(ok, ValueError, text, *shape, *target)


def fitted(value: Node, target: Shape, message: str = _ASSIGNMENT) -> Node:
    """`value` broadcast for assignment, which also drops leading axes of length 1."""
    while value.ndim > len(target) and (is_one := equal(value.shape[0], 1)) is not False:
        text = message.format(shape_text(value.shape), shape_text(target))
        check(as_condition(is_one), ValueError, text, *value.shape, *target)
        value = build.pick(value, 0, 0)
    check_stretches(value.shape, target, message)
    return stretched(value, target)
